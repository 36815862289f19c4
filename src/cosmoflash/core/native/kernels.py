"""Compile a program's forward pass, with its range checks, for any number of points."""

import hashlib
import itertools
import pickle
import secrets
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import njit, types
from numba.core import bytecode, compiler, registry, runtime, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from cosmoflash.core import portable
from cosmoflash.core.caches import cache_folder
from cosmoflash.core.compiler import code_for, is_child
from cosmoflash.core.native.arena import OPTIONS, address_of, floats_at, opened
from cosmoflash.core.native.linking import defer_inner_functions
from cosmoflash.core.native.loops import register_loop
from cosmoflash.core.native.primitives import copy_into
from cosmoflash.core.native.records import RecordType
from cosmoflash.core.native.sources import sources_of
from cosmoflash.core.portable import Floats
from cosmoflash.core.program import Forward

# Numba numbers its symbols from 1 in each process, so code from two processes could give two functions one name.
bytecode.FunctionIdentity._unique_ids = itertools.count(secrets.randbits(48))
_ARGUMENTS = types.Bytes(types.uint8, 1, "C", readonly=True), types.float64[:, ::1], types.float64[::1]


@register_jitable(**OPTIONS)
def _within(values: Floats, bounds: Floats) -> bool:
    inside = len(values) == len(bounds)
    for index in range(min(len(values), len(bounds))):
        low, value, high = bounds[index, 0], values[index], bounds[index, 1]
        inside &= (low <= value <= high) & ((bounds[index, 2] == 0.0) | (value == low) | (value == high))
    return inside


def _rows(forward: Callable[..., Any]) -> Callable[..., Any]:
    def rows(weights: Any, bounds: Any, packed: bytes, results: Floats, scratch: Floats) -> int:
        inputs = len(bounds.inputs)
        thetas = floats_at(address_of(packed), (len(packed) // (8 * inputs), inputs))
        size = results.size // max(len(thetas), 1)
        for row in range(len(thetas)):
            if not _within(thetas[row], bounds.inputs):
                return row
            result = address_of(results) + 8 * row * size
            values, derived = forward(opened(scratch, result, size), weights, thetas[row])
            if values.size != size or not _within(derived, bounds.derived):
                return row
            if address_of(values) != result:
                copy_into(floats_at(result, (size,)), 0, floats_at(address_of(values), (size,)))
        return len(thetas)

    return rows


def _machine_code(forward: Forward, weights: RecordType, bounds: RecordType) -> bytes:
    while portable.JITABLE:
        register_jitable(**OPTIONS)(portable.JITABLE.pop())
    while portable.ELEMENTWISE:
        register_loop(portable.ELEMENTWISE.pop())
    dispatcher = njit(nogil=True, **OPTIONS | {"_nrt": False})(_rows(forward))
    if is_child():
        defer_inner_functions(dispatcher.__qualname__)
    dispatcher.compile((weights, bounds, *_ARGUMENTS))
    (result,) = dispatcher.overloads.values()
    code: bytes = serialize.dumps(result._reduce())
    return code


@cache
class Kernel:
    """One forward pass for one type of weights.

    Numba's own cache would miss an edit to a function in another file, and takes a second to open.
    """

    def __init__(self, forward: Forward, weights: RecordType, bounds: RecordType) -> None:
        self._make = partial(_machine_code, forward, weights, bounds)
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        machine = registry.cpu_target.target_context.codegen().magic_tuple()
        described = repr((forward.__module__, weights.name, bounds.name, versions, machine))
        digest = hashlib.sha256(sources_of(forward) + described.encode()).hexdigest()[:24]
        self._path = cache_folder() / "native" / f"{forward.__name__}-{digest}.npz"
        self._loaded: Any = None

    def entry(self, *, wait: bool) -> Callable[..., Any] | None:
        """Return the entry point once it is compiled. It takes the records' addresses, and checks no types.

        It then takes the points as a buffer of float64 bytes, ``results`` to fill, and a ``scratch`` array. It returns
        how many points it accepted before the first refusal, or raises `MemoryError` if it needs more scratch.
        """
        if not self._loaded and (code := code_for(self._path, self._make, wait=wait)):
            with global_compiler_lock:
                runtime.rtsys.initialize(context := registry.cpu_target.target_context)
                self._loaded = compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return self._loaded.entry_point if self._loaded else None

"""Compile a program's forward pass, with its range checks, for one point or for many."""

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
from cosmoflash.core.compiler import code_for
from cosmoflash.core.native import primitives as xp
from cosmoflash.core.native.loops import OPTIONS, register_loop
from cosmoflash.core.native.records import RecordType
from cosmoflash.core.native.sources import sources_of
from cosmoflash.core.portable import Floats
from cosmoflash.core.program import Forward

# Numba numbers its symbols from 1 in each process, so code from two processes could give two functions one name.
bytecode.FunctionIdentity._unique_ids = itertools.count(secrets.randbits(48))
_MATRIX = types.Array(types.float64, 2, "C")


@register_jitable
def _within(values: Floats, bounds: Floats) -> bool:
    inside = len(values) == len(bounds)
    for index in range(min(len(values), len(bounds))):
        low, value, high = bounds[index, 0], values[index], bounds[index, 1]
        inside &= (low <= value <= high) & ((bounds[index, 2] == 0.0) | (value == low) | (value == high))
    return inside


def _one(forward: Callable[..., Any]) -> Callable[..., Any]:
    def one(weights: Any, bounds: Any, packed: bytes) -> Floats | None:
        theta = xp.concatenate((np.frombuffer(packed, np.float64),))
        if not _within(theta, bounds.inputs):
            return None
        values, derived = forward(xp, weights, theta)
        return values if _within(derived, bounds.derived) else None

    return one


def _many(forward: Callable[..., Any]) -> Callable[..., Any]:
    def many(weights: Any, bounds: Any, thetas: Floats, results: Floats) -> int:
        for row in range(len(thetas)):
            if not _within(thetas[row], bounds.inputs):
                return row
            values, derived = forward(xp, weights, thetas[row])
            if values.size != results.shape[1] or not _within(derived, bounds.derived):
                return row
            xp.copy_into(results[row], 0, values.reshape(values.size))
        return len(thetas)

    return many


def _machine_code(forward: Forward, weights: RecordType, bounds: RecordType, *, batch: bool) -> bytes:
    while portable.JITABLE:
        register_jitable(**OPTIONS)(portable.JITABLE.pop())
    while portable.ELEMENTWISE:
        register_loop(portable.ELEMENTWISE.pop(), 1)
    arguments = (_MATRIX, _MATRIX) if batch else (types.Bytes(types.uint8, 1, "C", readonly=True),)
    dispatcher = njit(nogil=batch, no_cfunc_wrapper=True, **OPTIONS)((_many if batch else _one)(forward))
    dispatcher.compile((weights, bounds, *arguments))
    (result,) = dispatcher.overloads.values()
    code: bytes = serialize.dumps(result._reduce())
    return code


@cache
class Kernel:
    """One forward pass for one type of weights, for a point or for a batch.

    Numba's own cache would miss an edit to a function in another file, and takes a second to open.
    """

    def __init__(self, forward: Forward, weights: RecordType, bounds: RecordType, *, batch: bool) -> None:
        self._make = partial(_machine_code, forward, weights, bounds, batch=batch)
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        machine = registry.cpu_target.target_context.codegen().magic_tuple()
        described = repr((forward.__module__, weights.name, bounds.name, batch, versions, machine))
        digest = hashlib.sha256(sources_of(forward) + described.encode()).hexdigest()[:24]
        self._path = cache_folder() / "native" / f"{forward.__name__}-{digest}.npz"
        self._loaded: Any = None

    def entry(self, *, wait: bool) -> Callable[..., Any] | None:
        """Return the entry point once it is compiled. It takes the records' addresses, and checks no types.

        For one point it takes packed float64 bytes and returns the values, or None for a refused point. For a batch it
        fills ``results`` and returns how many rows it accepted before the first refusal.
        """
        if not self._loaded and (code := code_for(self._path, self._make, wait=wait)):
            with global_compiler_lock:
                runtime.rtsys.initialize(context := registry.cpu_target.target_context)
                self._loaded = compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return self._loaded.entry_point if self._loaded else None

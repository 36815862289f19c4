"""Compile a program's forward pass, with its range checks, for one point or for many."""

import hashlib
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import register_jitable

from cosmoflash.core import portable
from cosmoflash.core.native import primitives as xp
from cosmoflash.core.native.loops import OPTIONS, register_loop
from cosmoflash.core.native.records import RecordType
from cosmoflash.core.portable import Floats

_LOCK = threading.Lock()
_DISPATCHERS: list[Any] = []  # an entry point lives only as long as its dispatcher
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


@cache
def _sources(folder: Path) -> bytes:
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*.py")))


def _compiled(function: Callable[..., Any], signature: tuple[Any, ...], *, nogil: bool) -> Any:
    """Return a dispatcher that holds the signature. A disk cache that is damaged, full or read-only costs only time."""
    decorate = njit(nogil=nogil, no_cfunc_wrapper=True, **OPTIONS)
    dispatcher = decorate(function)
    for emptied in (False, True):
        with suppress(Exception):  # unpickling a damaged file can raise anything; a real fault shows again below
            dispatcher.enable_caching()
            if emptied:
                dispatcher.recompile()  # with nothing compiled yet, this only empties the cache's index
            dispatcher.compile(signature)
        if dispatcher.signatures:  # also if only the writing failed
            return dispatcher
    dispatcher = decorate(function)
    dispatcher.compile(signature)
    return dispatcher


@cache
def kernel(forward: Callable[..., Any], weights: RecordType, bounds: RecordType, *, batch: bool) -> Callable[..., Any]:
    """Return the compiled entry point, which takes the records' addresses and checks no types.

    For one point it takes packed float64 bytes and returns the values, or None for a refused point. For a batch it
    fills ``results`` and returns how many rows it accepted before the first refusal.
    """
    function = (_many if batch else _one)(forward)
    arguments = (_MATRIX, _MATRIX) if batch else (types.Bytes(types.uint8, 1, "C", readonly=True),)
    # Numba's disk cache sees only the kernel's own file, so the cache file is named after all that it depends on.
    sources = _sources(Path(portable.__file__).parent) + _sources(Path(inspect.getfile(forward)).parent)
    digest = hashlib.sha256(sources + f"{forward.__module__}{weights}".encode()).hexdigest()[:16]
    function.__qualname__ = f"{function.__name__}_{forward.__name__}_{digest}"
    with _LOCK:
        while portable.JITABLE:
            register_jitable(**OPTIONS)(portable.JITABLE.pop())
        while portable.ELEMENTWISE:
            register_loop(portable.ELEMENTWISE.pop(), 1)
        dispatcher = _compiled(function, (weights, bounds, *arguments), nogil=batch)
        _DISPATCHERS.append(dispatcher)
    entry: Callable[..., Any] = dispatcher.get_overload((weights, bounds, *arguments))
    return entry

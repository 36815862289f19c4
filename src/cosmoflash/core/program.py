"""A forward pass with its constants and its limits, and the two ways to run it without JAX."""

import os
from collections import deque
from collections.abc import Buffer, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core import compiler
from cosmoflash.core.parameters import Limit, bounds_of
from cosmoflash.core.portable import NUMPY, Array, Band, Dense, Floats, Namespace

Forward = Callable[[Namespace, Any, Array], tuple[Array, Array]]
"""``forward(xp, weights, theta)`` returns the values, and the derived quantities that the limits apply to."""

COMPILED: set[Forward] = set()
"""The forward passes that this process has already paid to compile or to load."""
_ROWS_FOR_A_THREAD = 128
_FIRST_SCRATCH, _MOST_KEPT = 2**13, 2**16  # numbers


def _for_numpy(record: Any) -> Any:
    """Return a record whose matrices NumPy need not convert or reorder in every product."""
    if isinstance(record, Dense):
        return Dense(np.asarray(record.values, float))
    if isinstance(record, Band):
        by_tap = np.ascontiguousarray(np.moveaxis(record.values, -1, 0), float)
        return record._replace(values=np.moveaxis(by_tap, 0, -1))
    if isinstance(record, tuple):
        return getattr(record, "_make", tuple)(map(_for_numpy, record))
    return record


@dataclass(frozen=True, eq=False)
class Program:
    """What one set of options computes. ``when_given`` holds the programs for calls that name some parameter."""

    forward: Forward
    weights: Any
    limits: tuple[Limit, ...] = ()
    when_given: Mapping[str, Program] = field(default_factory=dict)

    def interpret(self, theta: Floats) -> Floats:
        """Run on NumPy, and raise if a limit is broken."""
        with np.errstate(all="ignore"), compiler.on_numpy():
            values, derived = self.forward(NUMPY, self._widened, theta)
        for limit, value in zip(self.limits, derived, strict=True):
            limit.refuse(value)
        return np.asarray(values)

    @cached_property
    def _widened(self) -> Any:
        return _for_numpy(self.weights)

    @cached_property
    def pinned(self) -> Any:
        """The weights, laid out for compiled code."""
        from cosmoflash.core.native.records import Pinned

        return Pinned(self.weights)


class Bounds(NamedTuple):
    """The results of `bounds_of`."""

    inputs: Floats
    derived: Floats


def core_count() -> int:
    """Return how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """Return how many threads a batch may use: ``OMP_NUM_THREADS`` if it is set, or else every core."""
    cores, wanted = core_count(), os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores, int(wanted))) if wanted.isdecimal() else cores


class Compiled:
    """A program in machine code, with the bounds of one layout."""

    def __init__(self, program: Program, inputs: Floats) -> None:
        self._program, self._inputs = program, inputs
        self._entry: Any = None
        self._scratch = _FIRST_SCRATCH
        self._spare: deque[Floats] = deque()

    @cached_property
    def _bounds(self) -> Any:
        from cosmoflash.core.native.records import Pinned

        return Pinned(Bounds(self._inputs, bounds_of(self._program.limits)))

    def _load(self, *, wait: bool) -> None:
        from cosmoflash.core.native.kernels import Kernel

        weights = self._program.pinned
        if entry := Kernel(self._program.forward, weights.type, self._bounds.type).entry(wait=wait):
            COMPILED.add(self._program.forward)
            self._entry = partial(entry, weights.address, self._bounds.address)

    def ready(self, *, wait: bool = False) -> bool:
        """Return whether `run` and `fill` can be used, after a step towards that."""
        if not self._entry:
            wait = wait or compiler.always_waits()
            compiler.in_turn(partial(self._load, wait=wait), wait=wait)
        return bool(self._entry)

    def run(self, packed: Buffer, results: Floats) -> int:
        """Fill a contiguous matrix from packed points, and return the first refused one, or their number."""
        while True:
            try:
                scratch = self._spare.pop()  # which no other thread can then have
            except IndexError:
                scratch = np.empty(self._scratch)
            try:
                accepted: int = self._entry(packed, results, scratch)
            except MemoryError:
                self._scratch = max(self._scratch, 2 * len(scratch))
                continue
            if len(scratch) <= _MOST_KEPT:
                self._spare.append(scratch)
            return accepted

    def fill(self, thetas: Floats, results: Floats) -> int:
        """Return `run` of some rows, on as many threads as they are worth. The two must not overlap."""
        threads = min(thread_count(), len(thetas) // _ROWS_FOR_A_THREAD)
        parts = np.array_split(thetas, max(threads, 1))
        packed = [part.ravel().view(np.uint8).data for part in parts]
        if threads < 2:
            return self.run(packed[0], results)
        with ThreadPoolExecutor(threads) as pool:
            done = list(pool.map(self.run, packed, np.array_split(results, threads)))
        short = [count < len(part) for count, part in zip(done, parts, strict=True)]
        return sum(done[: short.index(True) + 1] if any(short) else done)

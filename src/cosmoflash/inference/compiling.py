"""Compile the JAX functions of a fit, where compilation can take longer than sampling."""

import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from threadpoolctl import threadpool_limits

from cosmoflash.core.caches import cache_folder
from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.program import thread_count

_BATCH = 16
_MOST_BYTES = 6e8
"""That one batch may move. Its scratch memory then stays under the 32 MiB that glibc reuses without page faults."""
_CACHE = {"jax_persistent_cache_min_compile_time_secs": 0.2, "jax_compilation_cache_max_size": 2**30}
_QUICKER = {"xla_backend_optimization_level": 1, "xla_cpu_experimental_ynn_fusion_type": ""}
"""Each shortens the compilation, and none slows the result."""


def _configure(settings: dict[str, Any]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    reset_cache()


@contextmanager
def keep_compiled_code() -> Iterator[None]:
    """Let a later run reuse what JAX compiles meanwhile, unless the user has set its cache up."""
    folder = cache_folder() / "jax"
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if jax.config.values["jax_compilation_cache_dir"] or not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield
        return
    ours = {"jax_compilation_cache_dir": str(folder), **_CACHE}
    theirs = {name: jax.config.values[name] for name in ours}
    show = warnings.showwarning

    def rebuild_or_show(message: Any, *rest: Any) -> None:
        """JAX compiles again after it fails to read or write an entry, but never replaces it; so remove it."""
        if not (failed := re.match(r"Error \w+ persistent compilation cache entry for '(\w+)'", str(message))):
            return show(message, *rest)
        with suppress(OSError):
            for file in folder.glob(f"{failed[1]}-*"):
                file.unlink()

    _configure(ours)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = rebuild_or_show  # type: ignore[assignment]
            yield
    finally:
        _configure(theirs)


@contextmanager
def on_batches() -> Iterator[None]:
    """Keep compiled code, and hold BLAS to one thread. Its idle ones spin, which halves the speed of the batches."""
    with keep_compiled_code(), threadpool_limits(1, "blas"):
        yield


@cache
def quick_options() -> dict[str, Any]:
    """Return those of `_QUICKER` that this release of XLA has, or none on an accelerator."""
    trial, known = jax.jit(lambda: 0).lower(), {}
    for name, value in _QUICKER.items() if jax.default_backend() == "cpu" else ():
        with suppress(jax.errors.JaxRuntimeError):
            trial.compile({name: value})
            known[name] = value
    return known


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Return the threads of a process. A forked one needs its own."""
    return ThreadPoolExecutor(threads)


class Batched:
    """A JAX function of one vector, compiled once, and run in float64 on any number of NumPy rows."""

    def __init__(self, function: Callable[[Array], Any], width: int) -> None:
        self._function, self._width = function, width
        self.batch = _BATCH
        self._compiling: Future[Any] | None = None

    def start_compiling(self) -> Future[Any]:
        """Trace the function, and leave the compilation to another thread."""
        if self._compiling is None:
            with jax.enable_x64(True):
                function = jax.jit(jax.vmap(self._function))
                lowered = function.lower(np.zeros((_BATCH, self._width)))
                if (moved := (lowered.cost_analysis() or {}).get("bytes accessed", 0)) > _MOST_BYTES:
                    self.batch = max(1, _BATCH >> math.ceil(math.log2(1.3 * moved / _MOST_BYTES)))
                    lowered = function.lower(np.zeros((self.batch, self._width)))
            self._compiling = _pool(os.getpid(), thread_count()).submit(lowered.compile, quick_options())
        return self._compiling

    def __call__(self, rows: Floats) -> Any:
        """Return the function's results, each with a leading axis for the rows."""
        compiled = self.start_compiling().result()

        def run(batch: Floats) -> Any:
            with jax.enable_x64(True):
                return jax.tree.map(np.asarray, compiled(batch))

        batches = np.resize(rows, (-(-len(rows) // self.batch), self.batch, self._width))
        threads = thread_count()
        results = (_pool(os.getpid(), threads).map if min(len(batches), threads) > 1 else map)(run, batches)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *results)

"""Compile the outermost JAX functions of a fit, where compilation can take longer than sampling."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import jax
import numpy as np

from cosmoflash.core.portable import Array, Floats
from cosmoflash.readers.folder import cache_folder


@cache
def _options() -> dict[str, Any]:
    """Return XLA's option that saves a third of the compilation at no cost in speed, if this release still has it."""
    options: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


@contextmanager
def keep_compiled_code() -> Iterator[None]:
    """Let a later run reuse JAX's compilations, unless the user has set its cache up, or no folder is writable."""
    folder = cache_folder() / "jax"
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not jax.config.values["jax_compilation_cache_dir"] and nearest.is_dir() and os.access(nearest, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        jax.config.update("jax_compilation_cache_max_size", 2**30)
    show = warnings.showwarning

    def rebuild_or_show(message: Any, *rest: Any) -> None:
        """JAX compiles again after it fails to read or write an entry, but never replaces it; so remove it."""
        if not (failed := re.match(r"Error \w+ persistent compilation cache entry for '(\w+)'", str(message))):
            return show(message, *rest)
        with suppress(OSError):
            for file in folder.glob(f"{failed[1]}-*"):
                file.unlink()

    with warnings.catch_warnings():
        warnings.showwarning = rebuild_or_show  # type: ignore[assignment]
        yield


def outermost(function: Callable[..., Any]) -> Any:
    """Return ``jax.jit(function)``, for a function that is never called under another transformation."""
    return jax.jit(function, compiler_options=_options())


def slope_of(density: Callable[..., Array]) -> Callable[..., tuple[float, Floats]]:
    """Return the function that gives a density and its gradient on NumPy, in float64."""
    compiled = outermost(jax.value_and_grad(density))

    def slope(u: Floats, softness: Floats, jacobian: float = 1.0) -> tuple[float, Floats]:
        with jax.enable_x64(True):
            value, gradient = compiled(u, softness, np.float64(jacobian))
        return float(value), np.asarray(gradient)

    return slope

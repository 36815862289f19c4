"""Compile the outermost JAX functions of a fit, where compilation can take longer than sampling."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

from cosmoflash.core.portable import Array, Floats


@cache
def _options() -> dict[str, Any]:
    """Return XLA's option that saves a third of the compilation at no cost in speed, if this release still has it."""
    options: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options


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

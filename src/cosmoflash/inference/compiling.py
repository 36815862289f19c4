"""Compile the outermost JAX functions of a fit, where compilation can take longer than sampling."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax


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

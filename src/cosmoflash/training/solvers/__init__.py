"""The exact codes.

A built-in solver is called as ``solve(slow, fast, **settings)``, and returns arrays whose first axis runs over the
rows of ``fast`` (one row when there is none), beside any axes such as ``ell`` or ``k``.
"""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError, needs_extra
from cosmoflash.core.portable import Floats

Solve = Callable[..., Mapping[str, Floats]]
GRIDS = ("ell", "k", "mu", "x")
"""Outputs with these names are axes: the same in every run, and without an axis of rows."""
PACKAGES = ("camb", "velocileptors", "classy", "cobaya")
SOLVERS = {
    "camb-cmb": "camb:cmb",
    "camb-matter": "camb:matter",
    "camb-background": "camb:background",
    "camb": "camb:whole",
    "class": "classy:whole",
    "class-cmb": "classy:cmb",
    "class-matter": "classy:matter",
    "velocileptors-rsd": "velocileptors:rsd_tables",
    "velocileptors-multipoles": "velocileptors:multipoles",
    "velocileptors-cleft": "velocileptors:cleft_tables",
    "recon": "recon:tables",
    "recon-multipoles": "recon:multipoles",
    "aemulus": "aemulus:spectra",
    "cobaya": "cobaya:theory",
}


def _adapted(function: Callable[..., Any]) -> Solve:
    """Wrap a user's ``function(parameters, **settings)``, which gets the fast parameters as arrays."""

    def solve(slow: Mapping[str, float], fast: Mapping[str, Floats], **settings: Any) -> dict[str, Floats]:
        result = function({**slow, **fast}, **settings)
        outputs = result if isinstance(result, Mapping) else {"y": result}
        return {
            name: np.asarray(value, float)[... if fast or name in GRIDS else None] for name, value in outputs.items()
        }

    return solve


def _one_row(solver: Solve) -> Solve:
    """Wrap a solver that has no fast parameters."""

    def solve(slow: Mapping[str, float], fast: Mapping[str, Floats], **settings: Any) -> Mapping[str, Floats]:
        if fast:
            raise InputError(f"{', '.join(fast)} cannot be fast with this solver.")
        return solver(slow, fast, **settings)

    return solve


def find_solver(name: str) -> Solve:
    """Return a built-in solver, or a user's ``module:function``."""
    if name in SOLVERS:
        module, function = SOLVERS[name].split(":")
        with needs_extra("train"):
            solver: Solve = getattr(importlib.import_module(f"{__name__}.{module}"), function)
        if function == "whole":
            return _adapted(solver)
        return solver if module in ("camb", "classy", "cobaya", "aemulus") else _one_row(solver)
    module, _, function = name.partition(":")
    if not module or not function:
        raise InputError(f"the solver {name!r} is neither module:function nor one of {', '.join(SOLVERS)}.")
    try:
        return _adapted(getattr(importlib.import_module(module), function))
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot load the solver {name}: {error}") from None

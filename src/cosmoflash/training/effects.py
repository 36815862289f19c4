"""Find a parameter that changes no output, which means that the solver dropped it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError, MissingExtraError
from cosmoflash.training.dataset import Table
from cosmoflash.training.recipe import Recipe
from cosmoflash.training.schemes import scheme_for
from cosmoflash.training.validate import rows_inside
from cosmoflash.training.worker import evaluate, job_of

_ROWS = 40
_SUSPECT, _UNRESOLVED = 10.0, 1.5  # times the emulator's own error
_ROUNDING = 1e-10


def _effects(emulator: Any, recipe: Recipe, held_out: Table) -> dict[str, float]:
    """Return by what factor the error grows, in the output where it grows most, if one parameter is given wrongly."""
    scheme, rng = scheme_for(recipe, emulator), np.random.default_rng(0)
    rows = held_out[rows_inside(scheme, held_out)]
    rows = rows[rng.permutation(len(rows))[:_ROWS]]

    def errors(table: Table) -> Any:
        return (
            np.array([np.ma.compressed(residual.errors).mean() for residual in scheme.residuals(emulator, table, None)])
            + 1e-300
        )

    effects, own_error = {}, errors(rows)
    for name, (low, high) in recipe.parameters.items():
        moved = low + (rows.parameters[name] - low + (high - low) / 2) % (high - low)
        wrong = replace(rows, parameters=rows.parameters | {name: moved})
        with suppress(InputError):  # the change breaks one of the model's limits, so it matters
            if (inside := rows_inside(scheme, wrong)).any():
                effects[name] = float((errors(wrong[inside]) / own_error).max())
    return effects


def _changes_the_solver(recipe: Recipe, training: Table, name: str) -> bool | None:
    """Return whether two runs that differ in one parameter differ at all, or None if they cannot be made here."""
    column, points = training.parameters[name], []
    for value in np.quantile(column, [0.25, 0.75]):
        row = {other: float(value if other == name else values[0]) for other, values in training.parameters.items()}
        slow = {other: value for other, value in row.items() if other not in recipe.fast_names}
        points.append((slow, {other: np.array([row[other]]) for other in recipe.fast_names}))
    try:
        first, second = evaluate(job_of(recipe.solver, name), points).outcomes
    except InputError, MissingExtraError:
        return None
    if isinstance(first, str) or isinstance(second, str):
        return None
    return not all(np.allclose(first[key], second[key], rtol=_ROUNDING, atol=0) for key in recipe.outputs or first)


def require_effects(emulator: Any, recipe: Recipe, training: Table, held_out: Table, *, rerun: bool) -> list[str]:
    """Refuse a parameter that the solver ignores, and return a miss for one that seems to be where it cannot be run."""
    misses = []
    for name, effect in _effects(emulator, recipe, held_out).items():
        if effect > _SUSPECT or (name == "f" and recipe.model in ("rsd", "recon")):  # the reference has its own f
            continue
        changes = _changes_the_solver(recipe, training, name) if rerun else None
        if changes is False:
            raise InputError(
                f"the parameter {name} has no effect on any output of the solver {recipe.solver.name}; "
                "remove it from the recipe, or mend the solver or its settings."
            )
        if changes is None and effect < _UNRESOLVED:
            misses.append(f"the parameter {name} has no effect on any output, beyond the emulator's own error")
    return misses

"""An emulator's error on held-out runs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import Floats
from cosmoflash.cosmology.camb_settings import RESOLUTION
from cosmoflash.readers.documents import checked
from cosmoflash.training.dataset import Dataset, Table
from cosmoflash.training.recipe import Recipe
from cosmoflash.training.schemes import scheme_for
from cosmoflash.training.schemes.base import Residual, Scheme
from cosmoflash.training.schemes.departure import departure_residuals, has_history

PERCENTILES = (68, 95, 99, 100)
DEFAULT_PERCENTILE = 99


@dataclass(frozen=True)
class Report:
    """Errors by region.

    Attributes
    ----------
    accuracy
        ``accuracy[region][output]`` holds the unit, the number of runs, and each percentile over rows and grid points.
    misses
        One line for each of the recipe's targets that is not met.
    """

    residuals: dict[str, list[Residual]]
    accuracy: dict[str, dict[str, dict[str, Any]]]
    misses: list[str]

    @property
    def passed(self) -> bool:
        """Whether every target is met."""
        return not self.misses


def _recipe_of(emulator: Any) -> Recipe:
    if "recipe" not in emulator.contents.description:
        raise InputError("this emulator was converted from another package, and has no recipe to validate against.")
    return checked(Recipe, emulator.contents.description["recipe"], "the emulator's recipe")


def require_use_for_noise(model: str, noise: Floats | None) -> None:
    """Refuse noise curves for anything but CMB spectra."""
    if noise is not None and not model.endswith("cmb"):
        raise InputError(f"noise curves apply to CMB spectra, and have no effect on the errors of the model {model}.")


def _require_same_physics(recipe: Recipe, dataset: Dataset) -> None:
    """Refuse runs of something else. Their box, their design, their accuracy and their reference may all differ."""

    def physics(of: Recipe) -> dict[str, Any]:
        settings = {name: value for name, value in of.solver.settings.items() if name not in RESOLUTION}
        return {"solver": (of.solver.name, settings), "fixed": of.fixed, "parameters": set(of.parameters)}

    for key, value in physics(dataset.recipe).items():
        if value != physics(recipe)[key]:
            raise InputError(f"{dataset.folder} was made with another recipe than the emulator's: `{key}` differs.")


def _misses(recipe: Recipe, residuals: dict[str, list[Residual]]) -> list[str]:
    """Return the targets that are not met."""
    found = {(region, residual.name): residual for region, in_region in residuals.items() for residual in in_region}
    if isinstance(recipe.target, float):
        wanted = [(*key, DEFAULT_PERCENTILE, recipe.target) for key, residual in found.items() if residual.judged]
    else:
        wanted = [
            (region, name, *limit)
            for region, outputs in recipe.target.items()
            for name, limits in outputs.items()
            for limit in limits.items()
        ]
    wanted += [(*key, DEFAULT_PERCENTILE, residual.limit) for key, residual in found.items() if residual.limit]
    misses = []
    for region, name, percentile, limit in wanted:
        if (region, name) not in found:
            misses.append(f"{region}, {name}: no held-out run measures it")
        elif not (error := found[region, name].percentile(percentile)) <= limit:
            misses.append(f"{region}, {name}: percentile {percentile} is {error:.3g}, over {limit:g}")
    return misses


def rows_inside(scheme: Scheme, table: Table) -> Any:
    """Return which rows lie inside a recipe's box and its model's limits."""
    ranges = scheme.recipe.parameters.items()
    inside = [(low <= table.parameters[name]) & (table.parameters[name] <= high) for name, (low, high) in ranges]
    return np.all(inside, axis=0) & scheme.admits(table.parameters, False)


def validate_on(
    emulator: Any,
    table: Table,
    *,
    made_by: Recipe | None = None,
    noise: Floats | None = None,
    covariance: str | None = None,
) -> Report:
    """Return the errors on some rows. Rows outside the emulator's box, from a widened design, are left out.

    ``made_by`` is the rows' recipe, if it is not the emulator's. A region that is new has the targets of ``whole``.
    """
    recipe = _recipe_of(emulator)
    if made_by:
        target = recipe.target
        if not isinstance(target, float):
            like = {name: name if name in recipe.design else "whole" for name in made_by.design if name in table.region}
            target = {name: target.get(other, {}) for name, other in like.items()}
        changes = {"design": made_by.design, "solver": made_by.solver, "reference": made_by.reference, "target": target}
        recipe = recipe.model_copy(update=changes)
    scheme = scheme_for(recipe.model_copy(update={"covariance": covariance or recipe.covariance}), emulator)
    table = table[rows_inside(scheme, table)]
    if not len(table):
        raise InputError("no held-out run lies inside the box; set `held_out` in the design, and simulate again.")
    everywhere = list(scheme.residuals(emulator, table, noise))
    if getattr(emulator, "departure", None) and has_history(table):
        everywhere += departure_residuals(emulator, table)
    regions = {name: table.region == name for name in recipe.design if name in table.region}
    residuals = {
        name: [replace(residual, errors=residual.errors[rows]) for residual in everywhere]
        for name, rows in regions.items()
    }
    accuracy = {
        name: {
            residual.name: {"unit": residual.unit, "runs": len(np.unique(table.run[regions[name]][residual.measured]))}
            | {str(percentile): float(f"{residual.percentile(percentile):.3g}") for percentile in PERCENTILES}
            for residual in in_region
        }
        for name, in_region in residuals.items()
    }
    return Report(residuals, accuracy, _misses(recipe, residuals))


def validate(
    emulator: Any, folder: PathLike, *, noise: Floats | None = None, covariance: PathLike | None = None
) -> Report:
    """Measure an emulator on a data set's held-out runs.

    Parameters
    ----------
    noise
        Rows of ℓ, N_TT and N_EE in µK², for the σ of a CMB spectrum. By default σ is cosmic variance alone.
    covariance
        A file with the covariance of the recipe's outputs, laid end to end. It adds Δχ² to the report.
    """
    dataset = Dataset(folder)
    require_use_for_noise(emulator.model, noise)
    _require_same_physics(_recipe_of(emulator), dataset)
    held_out = dataset.table(held_out=True)
    return validate_on(
        emulator,
        held_out if len(held_out) else dataset.split()[1],
        made_by=dataset.recipe,
        noise=noise,
        covariance=(covariance and str(covariance)) or None,
    )

"""Errors of CMB spectra, in units of one multipole's σ."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cosmoflash.core.portable import Floats
from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.training.dataset import Table
from cosmoflash.training.recipe import Recipe
from cosmoflash.training.schemes.base import Residual, envelope
from cosmoflash.training.schemes.covariance import chi_squared, conditional_errors

SKY_FRACTION = 0.4
LOW, HIGH = 30, 5000
_UNLENSED_JUDGED = 3000


def sigmas(spectra: dict[str, Floats], ell: Floats, noise: Floats | None) -> dict[str, Floats]:
    """Return the Gaussian error of each ℓ(ℓ+1)C_ℓ/2π. Noise counts from ℓ = 30, and for TT, TE and EE only.

    That of TE needs TT and EE. Without them its envelope stands in, which gives a scale and no true σ.
    """
    total = dict(spectra)
    for column, name in enumerate(("tt", "ee"), 1):
        if noise is not None and name in total:
            total[name] = total[name] + (ell >= LOW) * ell * (ell + 1) / (2 * np.pi) * np.interp(
                ell, noise[:, 0], noise[:, column]
            )
    if "te" in total and "tt" in total and "ee" in total:
        total["te"] = np.sqrt(0.5 * (total["te"] ** 2 + total["tt"] * total["ee"]))
    elif "te" in total:
        total["te"] = np.broadcast_to(envelope(np.atleast_2d(total["te"])), total["te"].shape)
    return {name: np.sqrt(2 / (SKY_FRACTION * (2 * ell + 1))) * np.abs(value) for name, value in total.items()}


def _judged(recipe: Recipe, table: Table) -> list[str]:
    return recipe.outputs or [name for name in SPECTRA if name in table.outputs]


def tighter_for_covariance(recipe: Recipe, table: Table, ell: Floats) -> Floats:
    """Return the factor, for each spectrum and multipole, by which a user's errors are below cosmic variance."""
    factor = np.ones((len(SPECTRA), len(ell)))
    if recipe.covariance:
        sampled, names = table.grids["ell"], _judged(recipe, table)
        variance = sigmas({name: table.outputs[name].mean(axis=0) for name in SPECTRA}, sampled, None)
        for name, errors in zip(
            names, np.split(conditional_errors(recipe, len(names) * len(sampled)), len(names)), strict=True
        ):
            factor[SPECTRA.index(name)] = np.interp(ell, sampled, np.minimum(errors / variance[name], 1))
    return factor


def cmb_residuals(recipe: Recipe, emulator: Any, table: Table, noise: Floats | None) -> Iterator[Residual]:
    """Yield the errors at the data set's multipoles, in the bands that the targets name."""
    ell, judged = table.grids["ell"], _judged(recipe, table)
    found = emulator(table.parameters, ell_factor=True)
    errors = {name: found[name][:, ell.astype(int)] - table.outputs[name] for name in emulator.spectra}
    sigma = sigmas({name: table.outputs[name] for name in SPECTRA if name in table.outputs}, ell, noise)
    for name, error in errors.items():
        bands = [(2, HIGH, "σ_cv")]
        if name in SPECTRA[:3]:
            bands = [(2, LOW - 1, "σ_cv"), (LOW, HIGH, "σ_cv" if noise is None else "σ")]
        if name == "te" and not table.outputs.keys() >= {"tt", "ee"}:
            bands = [(2, LOW - 1, "envelope"), (LOW, HIGH, "envelope")]
        for low, high, unit in [*bands, *[(HIGH + 1, ell[-1], "relative")] * (name != "te")]:
            if (inside := (low <= ell) & (ell <= high)).any():
                scale = {"relative": table.outputs[name], "envelope": envelope(table.outputs[name])}.get(
                    unit, sigma[name]
                )
                label = f"{name} {low}-{min(high, ell[-1]):.0f}"
                yield Residual(label, np.abs(error / scale)[:, inside], unit, "ℓ", ell[inside], name in judged)
    if errors.keys() >= set(SPECTRA[:3]) and (inside := (ell >= LOW) & (ell <= HIGH)).any():
        pooled = np.stack([np.abs(errors[name] / sigma[name])[:, inside] for name in SPECTRA[:3]], axis=1)
        label = f"tt+te+ee {LOW}-{min(HIGH, ell[-1]):.0f}"
        yield Residual(label, pooled, "σ_cv" if noise is None else "σ", "ℓ", ell[inside], judged=False)
    if "unlensed.basis" in emulator.contents.tensors and "unlensed_tt" in table.outputs:
        found, inside = emulator(table.parameters, ell_factor=True, lensed=False), ell <= _UNLENSED_JUDGED
        for name in ("tt", "ee"):
            truth = (table.outputs[f"unlensed_{name}"] + table.outputs[f"tensor_{name}"])[:, inside]
            error = np.abs(found[name][:, ell[inside].astype(int)] / truth - 1)
            yield Residual(f"unlensed {name} 2-{ell[inside][-1]:.0f}", error, "relative", "ℓ", ell[inside], False)
    if recipe.covariance:
        yield chi_squared(recipe, np.hstack([errors[name] for name in judged]))

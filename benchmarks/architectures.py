"""Train our default and the two papers' architectures on the same runs, and compare their held-out errors.

Usage: COSMOFLASH_DATA=... python benchmarks/architectures.py FOLDER [default] [capse] [derose] [plain]
"""

import sys
from pathlib import Path

import numpy as np
from timing import table

from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.readers.folder import data_file
from cosmoflash.training.dataset import Table
from cosmoflash.training.recipe import Recipe, read_recipe
from cosmoflash.training.train import fit_table
from cosmoflash.training.validate import validate_on

SIZES = (100, 300, 1000)
CHOICES = {
    "default": {"model": "cmb"},
    "plain": {"model": "plain-cmb", "outputs": SPECTRA[:3]},
    "capse": {"model": "plain-cmb", "outputs": SPECTRA[:3], "network": "capse"},
    "derose": {"model": "plain-cmb", "outputs": SPECTRA[:3], "network": "derose"},
}


def reference_runs(region: str) -> Table:
    """Return the reference CAMB runs of one region of the `cmb` box."""
    runs = dict(np.load(data_file("cmb_training/runs.npz")))
    rows = np.flatnonzero(runs["region"] == region)
    parameters = dict(zip(runs["names"], runs["parameters"][rows].T, strict=True))
    outputs = {name: runs[name][rows].astype(float) for name in SPECTRA}
    return Table(
        parameters, outputs, {"ell": runs["ell"].astype(float)}, np.full(len(rows), "whole"), np.arange(len(rows))
    )


def main(folder: Path, choices: list[str]) -> None:
    """Print the 99th percentile of the error in TT, TE and EE at ℓ = 30 to 5000."""
    runs = reference_runs("wide")
    shipped = read_recipe("cmb")
    box = {name: shipped.design["standard"].box.get(name, shipped.parameters[name]) for name in runs.parameters}
    noise = np.loadtxt(data_file("noise_s4/s4wide_ilc_residuals.dat"))

    def error(choice: str, size: int) -> str:
        recipe = Recipe.model_validate({"solver": shipped.solver, "parameters": box} | CHOICES[choice])
        report = validate_on(fit_table(recipe, runs[:size], folder), runs[max(SIZES) :], noise=noise)
        return f"{report.accuracy['whole']['tt+te+ee 30-5000']['99']:.2g}σ"

    table(
        "Held-out error",
        ("Network", *(f"{size} runs" for size in SIZES)),
        ((choice, *(error(choice, size) for size in SIZES)) for choice in choices),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(CHOICES))

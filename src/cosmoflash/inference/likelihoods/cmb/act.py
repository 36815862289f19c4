"""ACT: DR4 (arXiv:2007.07289) and DR6 (arXiv:2503.14452)."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cosmoflash.core.portable import Array, Floats
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.inference.likelihoods.base import Priors
from cosmoflash.inference.likelihoods.cmb.band_powers import Banded, Bands, stacked
from cosmoflash.inference.priors import normal, uniform
from cosmoflash.readers.arrays import read_array
from cosmoflash.readers.folder import data_file

PRIMARY = ("tt", "te", "ee")
CALIBRATION = {"A_act": normal(1, 0.003)}


def candl_array(name: str) -> Floats:
    """Return a table from the data sets that candl distributes (Balkenhol et al. 2024, arXiv:2401.13433)."""
    return read_array(data_file(f"candl/{name}"))


def candl_window(folder: str, stem: str) -> Floats:
    """Return a window with a column for each ℓ from 0."""
    table = candl_array(f"{folder}/windows/{stem}_window_functions.txt")
    return np.pad(table[:, 1:].T, ((0, 0), (int(table[0, 0]), 0)))


class ACTDR6(Banded):
    """DR6 TT, TE and EE at ℓ = 600 to 6300, marginalised over foregrounds. Its data ship with the package."""

    label, skies = "act-dr6", frozenset({"act", "spt"})

    def read(self) -> Bands:
        """Read the packaged file."""
        with np.load(Path(__file__).parents[2] / "data" / "act_dr6_lite.npz") as stored:
            return stacked(
                stored["band_powers"], stored["covariance"], list(zip(PRIMARY, stored["windows"], strict=True))
            )

    def priors(self) -> Priors:
        """Return the priors on calibration and polarisation efficiency, and the one on τ that stands in for sroll2."""
        return {**CALIBRATION, "P_act": uniform(0.9, 1.1), "tau": normal(0.0566, 0.0058)}

    def calibration(self, cosmology: Cosmology) -> Mapping[str, Array]:
        """Return 1/A², with a further 1/P for each E."""
        return {name: cosmology["A_act"] ** -2 * cosmology["P_act"] ** -power for power, name in enumerate(PRIMARY)}


class ACTDR4(Banded):
    """DR4 TT, TE and EE of the deep and wide patches, marginalised over foregrounds."""

    label, skies = "act-dr4", frozenset({"act"})

    def read(self) -> Bands:
        """Read the files."""
        folder = "data/ACT_DR4_CMB_only_v0"
        patches = {"deep": "dxd", "wide": "wxw"}
        blocks = [
            (f"{name} {patch}", candl_window(folder, f"{name.upper()}_{code}"))
            for patch, code in patches.items()
            for name in PRIMARY
        ]
        return stacked(
            candl_array(f"{folder}/ACT_DR4_CMB_only_bdp.txt"), candl_array(f"{folder}/ACT_DR4_CMB_only_cov.txt"), blocks
        )

    def priors(self) -> Priors:
        """Return the priors on polarisation efficiency and τ."""
        return {"yp": uniform(0.9, 1.1), "tau": normal(0.065, 0.015)}

    def calibration(self, cosmology: Cosmology) -> Mapping[str, Array]:
        """Return a factor yp for each E."""
        return {"te": cosmology["yp"], "ee": cosmology["yp"] ** 2}

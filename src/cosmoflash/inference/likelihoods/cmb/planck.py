"""Planck 2018: Plik lite (arXiv:1907.12875), low ℓ (arXiv:2104.05715) and lensing (arXiv:1807.06210)."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax.numpy as jnp
import numpy as np

from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Curve, DataVector, Likelihood, LikelihoodTerm, Priors
from cosmoflash.inference.likelihoods.cmb.band_powers import Banded, Bands, stacked
from cosmoflash.inference.priors import normal
from cosmoflash.observables.multipoles import from_ell_factor
from cosmoflash.readers.arrays import read_array
from cosmoflash.readers.folder import data_file

WHOLE_SKY = frozenset({"act", "spt"})
CALIBRATION = {"A_planck": normal(1, 0.0025)}
_LENSING = "planck2018_lensing/smicadx12_Dec5_ftl_mv2_ndclpp_p_teb_consext8"


def _calibration(cosmology: Cosmology) -> dict[str, Array]:
    return dict.fromkeys(("tt", "te", "ee"), cosmology["A_planck"] ** -2)


class PlanckLite(Banded):
    """TT at ℓ = 30 to 2508, and TE and EE to 1996, marginalised over foregrounds."""

    label, skies = "planck-lite", WHOLE_SKY

    def read(self) -> Bands:
        """Read the files, and turn C_b into band powers of ℓ(ℓ+1)C_ℓ/2π."""
        folder = "planck2018_lite/planck2018_plik_lite/"
        table, first, last, weights = (
            read_array(data_file(f"{folder}{name}.dat")) for name in ("cl_cmb_plik_v22", "blmin", "blmax", "bweight")
        )
        size, index = len(table), np.arange(2479)
        lower = np.tril(
            np.fromfile(data_file(f"{folder}c_matrix_plik_v22.dat"), "<f8", size**2, offset=4).reshape(size, size)
        )
        window = (
            np.pad(weights[index] * ((first[:215, None] <= index) & (index <= last[:215, None])), ((0, 0), (30, 0)))
            * from_ell_factor(2508)[0]
        )
        scale = table[:, 0] * (table[:, 0] + 1) / (2 * np.pi)
        blocks = [
            (name, window[: len(factor)] * factor[:, None])
            for name, factor in zip(("tt", "te", "ee"), np.split(scale, [215, 414]), strict=True)
        ]
        return stacked(table[:, 1] * scale, (lower + np.tril(lower, -1).T) * np.outer(scale, scale), blocks)

    def priors(self) -> Priors:
        """Return the calibration's prior, and the one on τ that stands in for the low multipoles."""
        return {**CALIBRATION, "tau": normal(0.0506, 0.0086)}

    def calibration(self, cosmology: Cosmology) -> Mapping[str, Array]:
        """Return 1/A_planck²."""
        return _calibration(cosmology)


class PlanckLowTT(Likelihood):
    """Commander's TT at ℓ < 30, as two log-normal bins."""

    label, skies = "planck-low-tt", WHOLE_SKY
    spectrum: ClassVar[str] = "tt"
    file: ClassVar[str] = "lognormal_fit_2bins_TT.txt"

    def coverage(self) -> dict[str, tuple[float, float]]:
        """Return ℓ = 2 to 29."""
        return {self.spectrum: (2, 29)}

    def priors(self) -> Priors:
        """Return the calibration's prior."""
        return CALIBRATION

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Fold the bins into the emulator."""
        first, last, mu, sigma, *shift = read_array(data_file(f"planck2018_low_lognormal/{self.file}")).T
        ell, origin = np.arange(30), shift[0] if shift else 0.0
        folded = supplier.windowed(
            {self.spectrum: ((first[:, None] <= ell) & (ell <= last[:, None])) / (last - first + 1)[:, None]}
        )

        def model(cosmology: Cosmology) -> Array:
            return (
                JAX.matmul(folded.coefficients(cosmology)[0], folded.matrices[0]) + folded.offsets[0]
            ) * _calibration(cosmology)[self.spectrum]

        def term(data: Floats) -> LikelihoodTerm:
            """Return the likelihood that peaks at ``data``."""
            mode, centres = data - origin, (first + last) / 2
            offset = float(-(np.log(mode * sigma * np.sqrt(2 * np.pi)) + 0.5 * sigma**2).sum())
            return LikelihoodTerm(
                lambda cosmology: offset - 0.5 * ((jnp.log((model(cosmology) - origin) / mode) / sigma) ** 2).sum(),
                lambda cosmology: [
                    Curve(self.label, "ℓ", self.spectrum, "", centres, data, mode * sigma, np.asarray(model(cosmology)))
                ],
                data=DataVector(data, mode * sigma, model, term),
                offset=offset,
            )

        return term(np.exp(mu - sigma**2) + origin)


class PlanckLowEE(PlanckLowTT):
    """SimAll's EE at ℓ < 30, as three log-normal bins. It measures τ, so a joint fit drops its priors on τ."""

    label, measures_tau = "planck-low-ee", True
    spectrum, file = "ee", "lognormal_fit_3bins_EE.txt"


class PlanckLensing(Banded):
    """The lensing potential at L = 8 to 400.

    Beside primary CMB data, the reconstruction's normalisation follows the theory's TT, TE and EE. Alone, it is
    marginalised over them. ``cmb_marginalised`` forces either.
    """

    label, skies = "planck-lensing", WHOLE_SKY
    cmb_marginalised: bool | None = None

    def among(self, others: Sequence[Likelihood]) -> Likelihood:
        """Return the form that follows the primary spectra, if other data measure them."""
        primary = any(other.coverage().keys() - {"pp"} for other in others if isinstance(other, Banded))
        return type(self)(**dict(self) | {"cmb_marginalised": not primary}) if self.cmb_marginalised is None else self

    def read(self) -> Bands:
        """Read the files. The linear correction's constant part moves to the data."""
        marginalised = self.cmb_marginalised is not False
        variant = _LENSING + "_CMBmarged" * marginalised

        def windows(stem: str) -> Floats:
            tables = [read_array(data_file(f"{stem}/window{band}.dat")) for band in range(1, 10)]
            full = np.zeros((tables[0].shape[1] - 1, len(tables), 2501))
            for band, table in enumerate(tables):
                full[:, band, table[:, 0].astype(int)] = table[:, 1:].T
            return full

        table, fiducial = (
            read_array(data_file(name))
            for name in (f"{_LENSING}_bandpowers.dat", f"{variant}_lensing_fiducial_correction.dat")
        )
        maps = dict(
            zip(
                ("pp",) if marginalised else ("tt", "ee", "te", "pp"),
                windows(f"{variant}_lens_delta_window"),
                strict=True,
            )
        )
        maps["pp"] += windows(f"{_LENSING}_window")[0]
        ordered: dict[str, Floats] = {name: maps[name] for name in ("tt", "te", "ee", "pp") if name in maps}
        return Bands(
            table[:, 4] + fiducial[:, 1],
            read_array(data_file(f"{variant}_cov.dat")),
            ordered,
            np.full(len(table), "pp"),
            table[:, 3],
            fiducial[:, 1],
        )

    def priors(self) -> Priors:
        """Return the calibration's prior."""
        return {} if self.cmb_marginalised else CALIBRATION

    def calibration(self, cosmology: Cosmology) -> Mapping[str, Array]:
        """Return 1/A_planck² for the primary spectra."""
        return _calibration(cosmology) if self.cmb_marginalised is False else {}

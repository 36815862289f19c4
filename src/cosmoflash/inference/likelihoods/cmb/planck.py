"""Planck 2018: Plik lite (arXiv:1907.12875), and low ℓ (arXiv:2104.05715; sroll2, arXiv:1908.09856)."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal

import jax.numpy as jnp
import numpy as np

from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Curve, DataVector, Likelihood, LikelihoodTerm, Priors
from cosmoflash.inference.likelihoods.cmb import act
from cosmoflash.inference.likelihoods.cmb.band_powers import Banded, Bands, stacked
from cosmoflash.inference.priors import normal
from cosmoflash.observables.multipoles import from_ell_factor
from cosmoflash.readers.arrays import read_array
from cosmoflash.readers.folder import data_file

WHOLE_SKY = frozenset({"act", "spt"})
_CALIBRATIONS = {"A_planck": normal(1, 0.0025)} | act.CALIBRATION
_CELL, _SKY_FRACTION = 1e-4, 0.5  # of sroll2's table, in µK², and of its maps


class OfPlanck(Likelihood):
    """Planck's data. The theory is divided by the square of the parameter ``calibrated_by``."""

    skies = WHOLE_SKY
    calibrated_by: Literal["a_planck", "a_act"] = "a_planck"

    @property
    def _gain(self) -> str:
        return self.calibrated_by.capitalize()

    def among(self, others: Sequence[Likelihood]) -> Likelihood:
        """Return the form with ACT's calibration beside `p-act`, which has only that one."""
        shared = "calibrated_by" not in self.model_fields_set and any(other.label == "p-act" for other in others)
        return self.changed(calibrated_by="a_act") if shared else self

    def priors(self) -> Priors:
        """Return the calibration's prior."""
        return {self._gain: _CALIBRATIONS[self._gain]}

    def calibration(self, cosmology: Cosmology) -> Mapping[str, Array]:
        """Return 1/A² for the primary spectra."""
        return dict.fromkeys(act.PRIMARY, cosmology[self._gain] ** -2)


class PlanckLite(OfPlanck, Banded):
    """TT at ℓ = 30 to 2508, and TE and EE to 1996, marginalised over foregrounds."""

    label = "planck-lite"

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
        return {**super().priors(), "tau": normal(0.0506, 0.0086)}


class PlanckLowTT(OfPlanck):
    """Commander's TT at ℓ < 30, as two log-normal bins."""

    label = "planck-low-tt"
    spectrum: ClassVar[str] = "tt"
    file: ClassVar[str] = "lognormal_fit_2bins_TT.txt"

    def coverage(self) -> dict[str, tuple[float, float]]:
        """Return ℓ = 2 to 29."""
        return {self.spectrum: (2, 29)}

    def data_sets(self) -> list[str]:
        """Return the one set of both spectra."""
        return ["planck-low"]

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
            ) * self.calibration(cosmology)[self.spectrum]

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


class PlanckSroll2(OfPlanck):
    """EE at ℓ < 30 from the sroll2 maps. It measures τ, so a joint fit drops its priors on τ.

    The published table is a staircase in each D_ℓ. This is a cubic spline through the middles of its steps.
    """

    label, measures_tau = "planck-sroll2", True

    def coverage(self) -> dict[str, tuple[float, float]]:
        """Return ℓ = 2 to 29."""
        return {"ee": (2, 29)}

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Lay the tables of all ℓ end to end, as one spline. A mock has the noise that their widths imply."""
        table = read_array(data_file("planck_lowl_ee/sroll2_prob_table.txt")).T
        count, cells = table.shape
        ell, offset = np.arange(2, 2 + count), float(table.max(axis=1).sum())
        below_peak = table - table.max(axis=1, keepdims=True)
        spline = np.pad(below_peak, ((0, 0), (2, 2)), "reflect", reflect_type="odd").reshape(1, -1)
        peaks = (table.argmax(axis=1) + 0.5) * _CELL
        sigma = (below_peak > -0.5).sum(axis=1) * _CELL / np.where(below_peak[:, 0] > -0.5, 1, 2)
        folded = supplier.windowed({"ee": np.eye(count + 2)[2:]})

        def model(cosmology: Cosmology) -> Array:
            spectrum = JAX.matmul(folded.coefficients(cosmology)[0], folded.matrices[0]) + folded.offsets[0]
            return spectrum * self.calibration(cosmology)["ee"]

        def tabulated(spectrum: Array) -> Array:
            cell = spectrum / _CELL
            values = JAX.spline(jnp.asarray(spline), cell + 0.5 + (cells + 4) * np.arange(count))
            return jnp.where((cell >= 0) & (cell < cells), values, -jnp.inf).sum()

        def term(data: Floats, log_likelihood: Callable[[Array], Array]) -> LikelihoodTerm:
            return LikelihoodTerm(
                lambda cosmology: offset + log_likelihood(model(cosmology)),
                lambda cosmology: [Curve(self.label, "ℓ", "ee", "", ell, data, sigma, np.asarray(model(cosmology)))],
                data=DataVector(data, sigma, model, wishart),
                offset=offset,
            )

        def wishart(data: Floats) -> LikelihoodTerm:
            modes = (2 * ell + 1) * _SKY_FRACTION
            noise = np.maximum(sigma * np.sqrt(modes / 2) - peaks, 0)

            def log_likelihood(spectrum: Array) -> Array:
                ratio = (data + noise) / (spectrum + noise)
                return -0.5 * (modes * (ratio - jnp.log(ratio) - 1)).sum()

            return term(data, log_likelihood)

        return term(peaks, tabulated)

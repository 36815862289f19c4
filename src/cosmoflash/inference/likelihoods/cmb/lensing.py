"""Reconstructions of the CMB's lensing potential, by Planck, by ACT, and by both with SPT."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.inference.likelihoods.base import Likelihood, Priors
from cosmoflash.inference.likelihoods.cmb import reconstruction
from cosmoflash.inference.likelihoods.cmb.act import candl_array, candl_window
from cosmoflash.inference.likelihoods.cmb.band_powers import Banded, Bands, stacked
from cosmoflash.inference.likelihoods.cmb.planck import WHOLE_SKY, OfPlanck
from cosmoflash.inference.likelihoods.cmb.reconstruction import KAPPA, Response, planck_windows
from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.readers.arrays import read_array
from cosmoflash.readers.folder import data_file

Experiment = Annotated[Literal["act", "planck", "spt"], BeforeValidator(lambda name: str(name).lower())]
_JOINT = "act_planck_spt_lensing"
_NAMES = {"act": "ACT", "planck": "Planck", "spt": "SPT"}
_ACT_BANDS = 18
_COVARIANCES = {  # beside primary spectra, and alone
    ("act",): ("act", "act_cmbmarg"),
    ("act", "planck"): ("actplanck", "actplanck_cmbmarg"),
    ("act", "spt"): ("actspt3g_no_cmbmarg", "actspt3g"),
    ("act", "planck", "spt"): ("actplanckspt3g_analytic_offdiagonal_no_cmbmarg", "actplanckspt3g_analytic_offdiagonal"),
}


class Lensing(Banded):
    """Band powers of a reconstruction, whose normalisation and bias depend on the true primary spectra.

    Beside data on those, the model follows the theory's spectra. Alone, the covariance is marginalised over them.
    ``cmb_marginalised`` forces either form.
    """

    cmb_marginalised: bool | None = None

    @property
    def corrected(self) -> bool:
        """Whether the model follows the primary spectra."""
        return self.cmb_marginalised is False

    def among(self, others: Sequence[Likelihood]) -> Likelihood:
        """Return the form that follows the primary spectra, if other data measure them."""
        follows = self.cmb_marginalised is None and any(other.measures_primary_spectra() for other in others)
        return self.changed(cmb_marginalised=False) if follows else self

    def measures_primary_spectra(self) -> bool:
        """Return that it does not."""
        return False


def _corrected(bands: Bands, responses: Sequence[Response]) -> Bands:
    """Return bands that follow the departure from ACT's fiducial spectra. The responses are those of the first ones."""
    size, fiducial = max(bands.windows["pp"].shape[1], 3001), reconstruction.act_fiducial()
    windows = {name: np.zeros((len(bands.data), size)) for name in SPECTRA}
    start = 0
    for response in responses:
        for name, window in response.items():
            windows[name][start : start + len(window), : window.shape[1]] = window
        start += len(response["pp"])
    origin = np.sum([window[:, :3001] @ fiducial[name] for name, window in windows.items()], axis=0)
    windows["pp"][:, : bands.windows["pp"].shape[1]] += bands.windows["pp"]
    return bands._replace(data=bands.data + origin, windows=windows, origin=origin)


class PlanckLensing(Lensing, OfPlanck):
    """Planck 2018 at L = 8 to 400 (arXiv:1807.06210)."""

    label = "planck-lensing"
    stem: ClassVar[str] = reconstruction.PLANCK_2018

    def among(self, others: Sequence[Likelihood]) -> Likelihood:
        """Return the form and the calibration that suit the other data."""
        return OfPlanck.among(super().among(others), others)  # type: ignore[arg-type]

    def read(self) -> Bands:
        """Read the files. The linear correction's constant part moves to the data."""
        variant = self.stem + "_CMBmarged" * (not self.corrected)
        table = read_array(data_file(f"{self.stem}_bandpowers.dat"))
        origin = read_array(data_file(f"{variant}_lensing_fiducial_correction.dat"))[:, 1]
        windows = planck_windows(f"{variant}_lens_delta_window")
        windows["pp"] += planck_windows(f"{self.stem}_window")["pp"]
        covariance = read_array(data_file(f"{variant}_cov.dat"))
        return Bands(table[:, 4] + origin, covariance, windows, np.full(len(table), "pp"), table[:, 3], origin)

    def priors(self) -> Priors:
        """Return the calibration's prior, if the primary spectra enter."""
        return OfPlanck.priors(self) if self.corrected else {}

    def calibration(self, cosmology: Cosmology) -> Mapping[str, Array]:
        """Return 1/A² for the primary spectra."""
        return OfPlanck.calibration(self, cosmology) if self.corrected else {}


class PlanckPR4Lensing(PlanckLensing):
    """Planck's NPIPE maps at L = 8 to 400 (Carron, Mirmelstein & Lewis 2022, arXiv:2206.07773)."""

    label, stem = "planck-pr4-lensing", reconstruction.PLANCK_PR4


class ACTLensing(Lensing):
    """ACT DR6 at L = 40 to 763 (arXiv:2304.05202)."""

    label, skies = "act-dr6-lensing", frozenset({"act"})

    def data_sets(self) -> list[str]:
        """Return its set, and the larger one of the corrections if they apply."""
        return [self.label, *["act-dr6-lensing-corrections"] * self.corrected]

    def read(self) -> Bands:
        """Read the files."""
        folder = reconstruction.ACT
        covariance = candl_array(f"{folder}/ACT_DR6_kk_cov_lens_{'and_CMB' if self.corrected else 'only'}.txt")
        bands = stacked(
            candl_array(f"{folder}/ACT_DR6_kk_bdp.txt"), covariance, [("pp", KAPPA * candl_window(folder, "kk"))]
        )
        return _corrected(bands, [reconstruction.act_response()]) if self.corrected else bands

    def quantity(self, spectrum: str) -> str:
        """Return the convergence's spectrum."""
        return "kk"

    def mock_count(self) -> int:
        """Return the number of simulations behind the covariance."""
        return 792


def _joint_array(name: str, key: str = "") -> Floats:
    return read_array(f"{data_file(f'{_JOINT}/{name}')}{key}")


class JointLensing(Lensing):
    """ACT DR6, Planck PR4 and SPT-3G's MUSE, with the covariance between them (arXiv:2304.05203, arXiv:2504.20038).

    Attributes
    ----------
    experiments
        ``act`` with either of the others or both, or ``spt`` alone.
    extended
        Take ACT's bands to L = 1300, and not 763. They have no corrections, so this is for lensing alone.
    """

    label = "joint-lensing"
    experiments: tuple[Experiment, ...] = Field(("act", "planck"), min_length=1)
    extended: bool = False

    @property
    def _ordered(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.experiments)))

    @property
    def skies(self) -> frozenset[str]:  # type: ignore[override]
        """The patches of sky that its experiments cover."""
        return WHOLE_SKY if "planck" in self.experiments else frozenset(self.experiments)

    @property
    def corrected(self) -> bool:
        """Whether the model follows the primary spectra. SPT's never does."""
        return super().corrected and "act" in self.experiments

    def data_sets(self) -> list[str]:
        """Return its set, and those that the corrections come from."""
        corrections = ["act-dr6-lensing-corrections", *["planck-pr4-lensing"] * ("planck" in self.experiments)]
        return [self.label, *corrections * self.corrected]

    def _measured(self, experiment: str, act_bands: slice) -> tuple[Floats, Floats]:
        """Return one experiment's band powers and windows, from L = 0."""
        if experiment == "spt":
            return _joint_array("muse_likelihood.npz", ":d_kk"), np.pad(
                _joint_array("muse_likelihood.npz", ":bpwf"), ((0, 0), (1, 0))
            )
        kept = act_bands if experiment == "act" else slice(None)
        return _joint_array(f"clkk_bandpowers_{experiment}.txt")[kept], _joint_array(
            f"binning_matrix_{experiment}.txt"
        )[kept]

    def _covariance(self, act_bands: slice) -> Floats:
        if self._ordered == ("spt",):
            return _joint_array("muse_likelihood.npz", ":cov_kk")
        whole = _joint_array(f"covmat_{_COVARIANCES[self._ordered][not self.corrected]}.txt")
        kept = np.r_[act_bands, _ACT_BANDS : len(whole)]
        return whole[np.ix_(kept, kept)]

    def read(self) -> Bands:
        """Read the files."""
        if self._ordered not in (*_COVARIANCES, ("spt",)):
            raise InputError("joint-lensing has no covariance for planck without act; use planck-pr4-lensing.")
        if self.extended and (self.corrected or "act" not in self.experiments):
            raise InputError(
                "extended is for ACT's lensing without primary spectra, since its further bands have no corrections."
            )
        act_bands = slice(2, 15 if self.extended else 12)
        measured = {name: self._measured(name, act_bands) for name in self._ordered}
        blocks = [(f"pp {_NAMES[name]}", KAPPA * window) for name, (_, window) in measured.items()]
        bands = stacked(np.concatenate([data for data, _ in measured.values()]), self._covariance(act_bands), blocks)
        if not self.corrected:
            return bands
        planck = [reconstruction.pr4_response()] if "planck" in measured else []
        return _corrected(bands, [reconstruction.act_response(), *planck])

    def quantity(self, spectrum: str) -> str:
        """Return the convergence's spectrum."""
        return "kk"

    def mock_count(self) -> int:
        """Return the number of simulations behind the covariance."""
        return 400 if "planck" in self.experiments else 796

"""DES and KiDS, with their published cuts and priors on nuisance parameters."""

from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np
from pydantic import Field

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.inference.likelihoods.base import Name, Source
from cosmoflash.inference.likelihoods.lensing.two_point import Correlated, TwoPoint
from cosmoflash.inference.priors import Prior, normal, uniform
from cosmoflash.parameters import FEEDBACK
from cosmoflash.readers.arrays import read_covariance
from cosmoflash.readers.folder import data_file


def _normals(prefix: str, first: int, means: Sequence[float], widths: Sequence[float]) -> dict[str, Prior]:
    return {f"{prefix}{number}": normal(*pair) for number, pair in enumerate(zip(means, widths, strict=True), first)}


class Survey(TwoPoint):
    """A published analysis. With a subset of its ``spectra``, the priors of the tracers that are left still hold."""

    def published_priors(self) -> dict[str, Prior]:
        """Return the independent priors."""
        raise NotImplementedError

    def published_correlated(self) -> list[Correlated]:
        """Return the priors that couple parameters."""
        return []

    def default_priors(self) -> dict[str, Prior | float]:
        """Return the published priors, with that on feedback if the matter spectrum has any."""
        if self.names != type(self).model_fields["names"].get_default(call_default_factory=True):
            raise InputError(f"{self.label} keeps its own names, which its priors go by; rename the other file's.")
        usual, published = super().default_priors(), self.published_priors()
        wanted = {*usual, *[FEEDBACK] * (self.kind == "hmcode")}
        return usual | {name: prior for name, prior in published.items() if name in wanted}

    def correlated_priors(self) -> list[Correlated]:
        """Return the published ones, marginalised over what is not used or has another prior, and then the user's."""
        taken = {*self.nuisances, *(name for prior in self.correlated for name in prior.parameters)}
        free = {name for name in self.default_priors() if not f"{name}_".startswith(tuple(f"{own}_" for own in taken))}
        priors = []
        for prior in self.published_correlated():
            if places := [place for place, name in enumerate(prior.parameters) if name in free]:
                mean, covariance = prior.moments()
                names = [prior.parameters[place] for place in places]
                priors.append(
                    Correlated(
                        parameters=names, mean=mean[places].tolist(), covariance=covariance[np.ix_(places, places)]
                    )
                )
        return priors + self.correlated


class DESY1(Survey):
    """DES Y1's shear, galaxy–galaxy lensing and clustering (DES 2018, arXiv:1708.01530). The file is already cut."""

    label, objects = "des-y1", ("galaxies of DES",)
    data: Source = Field("data:des_y1_3x2pt/des_y1_3x2pt_sacc.fits", validate_default=True)
    kind: Literal["hmcode", "halofit", "linear"] = "halofit"

    def published_priors(self) -> dict[str, Prior]:
        """Return those of DES's own code."""
        return (
            _normals("dz_src", 0, (-0.001, -0.019, 0.009, -0.018), (0.016, 0.013, 0.011, 0.022))
            | _normals("m_src", 0, [0.012] * 4, [0.023] * 4)
            | _normals("dz_lens", 0, (0.008, -0.005, 0.006, 0, 0), (0.007, 0.007, 0.006, 0.01, 0.01))
            | {f"b_lens{number}": uniform(0.8, 3) for number in range(5)}
            | {"eta_IA_src": uniform(-5, 5)}
        )


def _optimised_cuts() -> dict[str, tuple[float, float] | None]:
    """Return the cuts on DES Y3's twenty bins from 2.5 to 250 arcminutes, given how many of them each pair drops."""
    dropped = {"xi+": (0, 0, 1, 0, 2, 3, 3, 2, 3, 2), "xi-": (10, 9, 10, 9, 11, 12, 12, 13, 13, 12)}
    return {
        f"{kind} des_{one} des_{other}": (2.5 * 100 ** (count / 20), 250.0)
        for kind, counts in dropped.items()
        for (one, other), count in zip(combinations_with_replacement(range(1, 5), 2), counts, strict=True)
    }


class DESY3KiDS1000(Survey):
    """DES Y3's ξ± with KiDS-1000's COSEBIs, as in their joint analysis (DES and KiDS 2023, arXiv:2305.17173)."""

    label, objects = "des-y3-kids1000", ("galaxies of DES", "galaxies of KiDS")
    data: Source = Field(
        "data:des_y3_kids1000_shear/DES-Y3_xipm_and_KiDS-1000_COSEBIs_2.0_300.0.fits", validate_default=True
    )
    cosebis: tuple[float, float] | None = (2.0, 300.0)
    names: dict[str, Name] = Field({"source_des": "des", "source_kids": "kids"})

    def all_cuts(self) -> dict[str, tuple[float, float] | None]:
        """Return the published cuts, but for the types that ``cuts`` has as a whole."""
        return {key: cut for key, cut in _optimised_cuts().items() if key.split()[0] not in self.cuts} | self.cuts

    def published_priors(self) -> dict[str, Prior]:
        """Return DES's calibrations, each survey's alignments, and the feedback."""
        return (
            _normals("dz_des_", 1, [0] * 4, (0.018, 0.015, 0.011, 0.017))
            | _normals("m_des_", 1, (-0.0063, -0.0198, -0.0241, -0.0369), (0.0091, 0.0078, 0.0076, 0.0076))
            | dict.fromkeys(("eta_IA_des", "eta_IA_kids"), uniform(-5, 5))
            | {FEEDBACK: uniform(7.3, 8.0)}
        )

    def published_correlated(self) -> list[Correlated]:
        """Return KiDS's shifts, whose means are published in units of their covariance's Cholesky factor."""
        covariance = read_covariance(data_file("des_y3_kids1000_shear/SOM_cov_multiplied.asc"), 5)
        mean = np.linalg.cholesky(covariance) @ (0, -0.181, -1.110, -1.395, 1.265)
        return [
            Correlated(
                parameters=[f"dz_kids_{number}" for number in range(1, 6)], mean=mean.tolist(), covariance=covariance
            )
        ]


_RED_FRACTIONS = (0.158, 0.198, 0.206, 0.258, 0.207, 0.026)
_PIVOT_MASS = 13.5
_BINS = [f"kids_{number}" for number in range(1, 7)]


class KiDSLegacy(Survey):
    """KiDS-Legacy's COSEBIs (Wright et al. 2025, arXiv:2503.19441).

    The amplitude of alignments in a bin is ``A_IA_kids`` times its share of red galaxies, times its haloes' mass over
    10^13.5 M☉/h to the power ``beta_IA_kids``.
    """

    label, objects = "kids-legacy", ("galaxies of KiDS",)
    data: Source = Field("data:kids_legacy/KiDS_Legacy_cosebis.fits", validate_default=True)
    cosebis: tuple[float, float] | None = (2.0, 300.0)
    names: dict[str, Name] = Field({"source": "kids"})

    def published_priors(self) -> dict[str, Prior]:
        """Return the prior on feedback."""
        return {FEEDBACK: uniform(7.3, 8.3)}

    def default_priors(self) -> dict[str, Prior | float]:
        """Return the usual ones, and the names of the masses and their power, whose priors are correlated."""
        usual = super().default_priors()
        return usual | {"beta_IA_kids": 0.0} | {f"logM_{name}": _PIVOT_MASS for name in _BINS if f"dz_{name}" in usual}

    def published_correlated(self) -> list[Correlated]:
        """Return the priors on the shifts, and on the alignments."""
        return [
            Correlated(
                parameters=[f"dz_{name}" for name in _BINS],
                mean=[0.0258253, -0.0134669, 0.0015121, -0.0082210, 0.0114143, 0.0542826],
                covariance=data_file("kids_legacy/Nz_covariance.txt"),
            ),
            Correlated(
                parameters=["A_IA_kids", "beta_IA_kids", *(f"logM_{name}" for name in _BINS)],
                mean=[5.74, 0.44, 11.69225, 12.45768, 12.76281, 12.93436, 13.08447, 13.21676],
                covariance=data_file("kids_legacy/massdep_cov.txt"),
            ),
        ]

    def tracer_values(self, cosmology: Cosmology) -> dict[str, Array]:
        """Return the tracers' parameters, with each bin's own amplitude of alignments."""
        values = super().tracer_values(cosmology)
        for name, share in zip(_BINS, _RED_FRACTIONS, strict=True):
            if f"A_IA_{name}" in values:
                power = cosmology["beta_IA_kids"] * (cosmology[f"logM_{name}"] - _PIVOT_MASS)
                values[f"A_IA_{name}"] = values[f"A_IA_{name}"] * share * 10**power
        return values

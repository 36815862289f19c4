"""Type Ia supernovae, with their absolute magnitude projected out.

ln(D_M/z) is smooth in ln(1 + z), so its value and slope at a few redshifts give it at every supernova. The covariance
is folded onto those few numbers once.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Curve, DataVector, Likelihood, LikelihoodTerm
from cosmoflash.inference.likelihoods.gaussian import whitening
from cosmoflash.observables.expansion import HUBBLE_LENGTH, sinh_over_argument
from cosmoflash.readers.arrays import read_array
from cosmoflash.readers.folder import data_file
from cosmoflash.readers.prepared_data import prepared_once

_KNOTS = 6
_LENGTH = 4400.0  # in Mpc, near c/H0, so that the logarithms are small
_MAGNITUDES = 5 / np.log(10)
_BINS_SHOWN = 24


class Catalogue(NamedTuple):
    """Magnitudes up to a constant. ``whiten`` is as `whitening` gives it.

    Attributes
    ----------
    z, heliocentric
        The redshift that sets the distance, and the observed one.
    calibrated
        The distance modulus from Cepheids, or NaN where it comes from the redshift.
    """

    z: Floats
    heliocentric: Floats
    magnitude: Floats
    sigma: Floats
    whiten: Floats
    calibrated: Floats | float = np.nan


def _hermite(top: float, x: Floats) -> tuple[Floats, Floats]:
    """Return knots from 0 to ``top``, and the map from values and then slopes there to values at x."""
    knots, degree = chebyshev.chebpts1(_KNOTS), 2 * _KNOTS - 1
    slopes = chebyshev.chebval(knots, chebyshev.chebder(np.eye(degree + 1), scl=2 / top)).T
    at_knots = np.vstack([chebyshev.chebvander(knots, degree), slopes])
    return top * (knots + 1) / 2, np.linalg.solve(at_knots.T, chebyshev.chebvander(2 * x / top - 1, degree).T)


def _folded(catalogue: Catalogue) -> dict[str, Floats]:
    """Return what ln L needs, for the model ``constant + logs @ design`` of the magnitudes."""
    z, from_redshift = catalogue.z, np.isnan(catalogue.calibrated)
    knots, spread = _hermite(np.log1p(z.max()), np.log1p(z))
    design = _MAGNITUDES * spread * from_redshift
    constant = np.where(
        from_redshift, 5 * np.log10((1 + catalogue.heliocentric) * z * _LENGTH) + 25, catalogue.calibrated
    )
    offset = catalogue.whiten.sum(axis=0)
    whiten = catalogue.whiten - np.outer(catalogue.whiten @ offset, offset) / (offset @ offset)
    axes, triangle = np.linalg.qr((design @ whiten).T)
    residual = (catalogue.magnitude - constant) @ whiten
    return {
        "knots": np.expm1(knots),
        "design": design,
        "constant": constant,
        "compress": whiten @ axes,
        "compressed_design": triangle.T,
        "least_chi2": residual @ residual - np.sum((residual @ axes) ** 2),
        "z": z,
        "magnitude": catalogue.magnitude,
        "sigma": catalogue.sigma,
    }


class Supernovae(Likelihood):
    """One sample. The samples share supernovae, so an analysis takes only one."""

    objects = ("supernovae",)
    files: ClassVar[tuple[str, str]]
    """The table and the covariance."""

    def read(self, table: Path, covariance: Path) -> Catalogue:
        """Return the supernovae that are used."""
        raise NotImplementedError

    def late_parameters(self) -> set[str]:
        """Return that they measure the shape of the expansion, and not its scale."""
        return {"omegam"}

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return the likelihood."""
        files = [data_file(f"supernovae/{name}") for name in self.files]
        folded = prepared_once(self.label, files, lambda: _folded(self.read(*files)))
        z, background = folded["knots"], supplier.background(folded["knots"])

        def logs(cosmology: Cosmology) -> Array:
            """Return ln(D_M/z) at the knots, and then its slopes by ln(1 + z)."""
            found = background(cosmology)
            across, hubble_length = found["transverse_distance"], 100 * HUBBLE_LENGTH / found["hubble"]
            bending = found["omk"] * (found["H0"] * found["comoving_distance"] / (100 * HUBBLE_LENGTH)) ** 2
            stretch = 1 + bending / 2 * sinh_over_argument(bending / 4) ** 2  # dD_M/dχ, as cosh x = 1 + 2 sinh²(x/2)
            slope = stretch * hubble_length / across - 1 / z
            return jnp.concatenate([jnp.log(across / (z * _LENGTH)), (1 + z) * slope])

        def model(cosmology: Cosmology) -> Array:
            return folded["constant"] + np.asarray(logs(cosmology)) @ folded["design"]

        def term(data: Floats, least_chi2: float = 0.0) -> LikelihoodTerm:
            compressed = (data - folded["constant"]) @ folded["compress"]

            def log_likelihood(cosmology: Cosmology) -> Array:
                residual = JAX.matmul(logs(cosmology), folded["compressed_design"]) - compressed
                return -0.5 * (least_chi2 + (residual**2).sum())

            return LikelihoodTerm(
                log_likelihood,
                lambda cosmology: [self._binned(folded, data, model(cosmology))],
                data=DataVector(data, folded["sigma"], model, term),
            )

        return term(folded["magnitude"], float(folded["least_chi2"]))

    def _binned(self, folded: Mapping[str, Floats], data: Floats, model: Floats) -> Curve:
        """Return weighted means in bins of redshift, less the magnitudes in an empty universe."""
        z, weights = folded["z"], folded["sigma"] ** -2 * folded["design"].any(axis=0)
        empty = folded["constant"] + 5 * np.log10((1 + z / 2) / (1 + z))
        data, model = (values - empty - np.average(values - empty, weights=weights) for values in (data, model))
        place = np.arange(len(z)) if len(z) <= _BINS_SHOWN else (_BINS_SHOWN * np.sqrt(z / z.max()) - 1e-9).astype(int)
        total = np.bincount(place, weights)
        z, data, model = (
            np.bincount(place, weights * values)[total > 0] / total[total > 0] for values in (z, data, model)
        )
        return Curve(self.label, "z", "modulus", "", z, data, total[total > 0] ** -0.5, model)


def _square(path: Path) -> Floats:
    """Return a matrix from a file that has its size, and then its entries."""
    size, entries = np.split(np.loadtxt(path), [1])
    return entries.reshape(int(size[0]), -1)


class PantheonPlus(Supernovae):
    """The 1590 light curves at z > 0.01 (Brout et al. 2022, arXiv:2202.04077)."""

    label = "pantheon-plus"
    files = "PantheonPlus/Pantheon+SH0ES.dat", "PantheonPlus/Pantheon+SH0ES_STAT+SYS.cov"
    cepheids: ClassVar[bool] = False

    def data_sets(self) -> list[str]:
        """Return the one set of both forms."""
        return [PantheonPlus.label]

    def read(self, table: Path, covariance: Path) -> Catalogue:
        """Read the files, and cut the covariance before it is inverted."""
        rows = np.genfromtxt(table, names=True)
        calibrator = self.cepheids & (rows["IS_CALIBRATOR"] == 1)
        keep = calibrator | (rows["zHD"] > 0.01)
        rows, kept = rows[keep], _square(covariance)[np.ix_(keep, keep)]
        calibrated = np.where(calibrator[keep], rows["CEPH_DIST"], np.nan)
        return Catalogue(
            rows["zHD"], rows["zHEL"], rows["m_b_corr"], np.sqrt(np.diag(kept)), whitening(kept), calibrated
        )


class PantheonPlusSH0ES(PantheonPlus):
    """Pantheon+ with the Cepheid distances of its 77 calibrators (Riess et al. 2022, arXiv:2112.04510)."""

    label, cepheids = "pantheon-plus-shoes", True

    def late_parameters(self) -> set[str]:
        """Return that they measure the scale too."""
        return {"omegam", "H0"}


class Union3(Supernovae):
    """The 22 nodes of Union3's spline (Rubin et al. 2023, arXiv:2311.12098)."""

    label, files = "union3", ("Union3/lcparam_full.txt", "Union3/mag_covmat.txt")

    def read(self, table: Path, covariance: Path) -> Catalogue:
        """Read the files."""
        (z, magnitude), matrix = np.loadtxt(table, usecols=(1, 4), unpack=True), _square(covariance)
        return Catalogue(z, z, magnitude, np.sqrt(np.diag(matrix)), whitening(matrix))


class DESDovekie(Supernovae):
    """The 1820 supernovae of DES's five years, as recalibrated in 2025 (Popovic et al., arXiv:2511.07517)."""

    label, files = "des-dovekie", ("DES-Dovekie/DES-Dovekie_HD.csv", "DES-Dovekie/STAT+SYS.npz")

    def read(self, table: Path, covariance: Path) -> Catalogue:
        """Read the files. The second holds the upper triangle of the inverse covariance."""
        z, heliocentric, magnitude = np.loadtxt(table, comments=("#", "VARNAMES:"), usecols=(3, 4, 5), unpack=True)
        upper = np.zeros((len(z), len(z)))
        upper[np.triu_indices(len(z))] = read_array(f"{covariance}:cov")
        inverse = upper + np.triu(upper, 1).T
        return Catalogue(z, heliocentric, magnitude, np.diag(inverse) ** -0.5, np.linalg.cholesky(inverse))

"""Gaussian likelihoods of baryon acoustic oscillations and growth rates: DESI's, and any table in their format."""

from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Curve, DataVector, Likelihood, LikelihoodTerm, Name, Source
from cosmoflash.inference.likelihoods.distances.compressed import QUANTITIES, compressed_model, panel_of, quantity_named
from cosmoflash.inference.likelihoods.gaussian import correlation_of, whitening
from cosmoflash.readers.arrays import describe, read_array, read_columns, read_covariance
from cosmoflash.readers.folder import data_file
from cosmoflash.readers.text import read_words

_MOST_ROWS = 1000


class Measurements(NamedTuple):
    """Rows of a redshift, a value and the name of its quantity, and their covariance."""

    z: Floats
    values: Floats
    names: NDArray[np.str_]
    covariance: Floats


def read_measurements(table: Any, covariance: Any) -> Measurements:
    """Read a text table of z, value and quantity. In place of a covariance, it may have errors after the values."""
    described = describe(table, "table")
    if (
        not isinstance(table, str)
        or table.lower().rpartition(":")[0].endswith((".npz", ".h5"))
        or table.endswith(".npy")
    ):
        raise InputError(f"{described} must be a text file, with a row of z, value and quantity for each measurement.")
    with_errors = read_array(table, "table").shape[-1] == 3
    if with_errors == (covariance is not None):
        cause = (
            "has errors of its own, and a covariance too"
            if with_errors
            else "has no column of errors, so it needs a covariance"
        )
        raise InputError(f"{described} {cause}.")
    z, values, *errors = read_columns(table, ["z", "value", "error"][: 2 + with_errors])
    if len(z) > _MOST_ROWS:
        raise InputError(f"{described} has over {_MOST_ROWS} rows.")
    names: list[str] = []
    for (line, words), redshift, *rest in zip(read_words(table), z, values, *errors, strict=True):
        if len(found := set(filter(None, map(quantity_named, words)))) != 1:
            raise InputError(f"{table}, line {line}: {' '.join(words)!r:.60} must name one of {', '.join(QUANTITIES)}.")
        if min(rest) <= 0 or redshift < 0 or (redshift == 0 and found != {"f_sigma8"}):
            raise InputError(f"{table}, line {line}: the redshift, the value and any error must be positive.")
        names += found
    matrix = np.diag(errors[0] ** 2) if with_errors else read_covariance(covariance, len(z))
    return Measurements(np.maximum(z, 1e-9), values, np.array(names), matrix)


class Compressed(Likelihood):
    """Measurements of the `QUANTITIES`, with one covariance."""

    def read(self) -> Measurements:
        """Return the measurements."""
        raise NotImplementedError

    def model(self, supplier: Supplier) -> Any:
        """Return their model, as a function of the cosmology."""
        return compressed_model(supplier, self._measured.z, self._measured.names.tolist())

    @cached_property
    def _measured(self) -> Measurements:
        return self.read()

    def late_parameters(self) -> set[str]:
        """Return Ω_m, with hrdrag if any row has the sound horizon, and σ8 if any has growth."""
        quantities = [QUANTITIES[name] for name in self._measured.names]
        used = {"hrdrag": any(one.rdrag for one in quantities), "sigma8": any(one.growth for one in quantities)}
        return {"omegam", *filter(used.get, used)}

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return the Gaussian likelihood."""
        (z, data, names, covariance), model = self._measured, self.model(supplier)
        whiten, sigma = whitening(covariance), np.sqrt(np.diag(covariance))

        def term(data: Floats) -> LikelihoodTerm:
            def curves(cosmology: Cosmology) -> list[Curve]:
                columns = z, data, sigma, np.asarray(model(cosmology))
                return [
                    Curve(self.title, "z", panel_of(name), quantity.legend, *(part[names == name] for part in columns))
                    for name, quantity in QUANTITIES.items()
                    if name in names
                ]

            def log_likelihood(cosmology: Cosmology) -> Array:
                return -0.5 * (JAX.matmul(data - model(cosmology), whiten) ** 2).sum()

            return LikelihoodTerm(
                log_likelihood, curves, data=DataVector(data, sigma, model, term, correlation_of(whiten, sigma))
            )

        return term(data)


class DESIBAO(Compressed):
    """DESI DR2: thirteen distances over the sound horizon, at seven redshifts (arXiv:2503.14738)."""

    label, objects = "desi-dr2-bao", ("galaxies",)
    stem: ClassVar[str] = "desi_bao_dr2/desi_gaussian_bao_ALL_GCcomb"

    def read(self) -> Measurements:
        """Read the files."""
        return read_measurements(*(str(data_file(f"{self.stem}_{part}.txt")) for part in ("mean", "cov")))


class DESIDR1BAO(DESIBAO):
    """DESI DR1: twelve distances over the sound horizon (arXiv:2404.03002)."""

    label, stem = "desi-dr1-bao", "bao_tables/desi_2024_gaussian_bao_ALL_GCcomb"


class BAO(Compressed):
    """A user's own table.

    Attributes
    ----------
    data
        A text file with a row of z, value and quantity for each measurement.
    covariance
        In the order of the rows. Leave it out if each value has its error after it.
    fiducial
        The cosmology to which ``qpar``, ``qper``, ``qiso`` and ``qap`` are relative: ``DESI``, or its parameters.
    rs_fid
        A fiducial sound horizon in Mpc, if the table has rs/rs_fid in place of rs, as that of BOSS DR12 does.
    """

    label = "bao"
    name: Name = "bao"
    data: Source
    covariance: Source = None
    fiducial: str | dict[str, float] | None = None
    rs_fid: PositiveFloat | None = None

    @property
    def title(self) -> str:
        """Its ``name``."""
        return self.name

    def read(self) -> Measurements:
        """Read the files, and take any fiducial sound horizon out of the values."""
        z, values, names, covariance = read_measurements(self.data, self.covariance)
        powers = np.array([QUANTITIES[name].rdrag * (not QUANTITIES[name].relative) for name in names])
        if self.rs_fid and not powers.any():
            raise InputError(f"rs_fid has no effect on {self.data}, which has no distance over the sound horizon.")
        if self.fiducial is not None and not any(QUANTITIES[name].relative for name in names):
            raise InputError(f"fiducial has no effect on {self.data}, which has no qpar, qper, qiso or qap.")
        scale = (self.rs_fid or 1.0) ** powers
        return Measurements(z, values * scale, names, covariance * np.outer(scale, scale))

    def model(self, supplier: Supplier) -> Any:
        """Return the model, with the ``fiducial``."""
        return compressed_model(supplier, self._measured.z, self._measured.names.tolist(), self.fiducial)

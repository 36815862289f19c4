"""Gaussian likelihoods of CMB band powers."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PositiveInt

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Curve, DataVector, Likelihood, LikelihoodTerm, Name, Source
from cosmoflash.inference.likelihoods.gaussian import correlation_of, linear_chi2, whitening
from cosmoflash.inference.priors import Prior
from cosmoflash.observables.multipoles import SPECTRA, from_ell_factor
from cosmoflash.readers.arrays import describe, read_array, read_covariance, require_finite

Spectrum = Annotated[Literal["tt", "te", "ee", "bb", "pp"], BeforeValidator(lambda name: str(name).lower())]


class Bands(NamedTuple):
    """Band powers. Their model is the sum over spectra of ``windows[spectrum] @ D_ℓ``, with ℓ from 0.

    Attributes
    ----------
    labels
        Each band's spectrum, then any further words, such as its frequencies.
    ell
        Each band's centre.
    origin
        Any constant that the data and their model both hold, which a plot leaves out.
    """

    data: Floats
    covariance: Floats
    windows: dict[str, Floats]
    labels: NDArray[np.str_]
    ell: Floats
    origin: Floats | float = 0.0

    @property
    def sigma(self) -> Floats:
        """Each band's error."""
        return np.sqrt(np.diag(self.covariance))


def stacked(data: Floats, covariance: Floats, blocks: list[tuple[str, Floats]]) -> Bands:
    """Return bands from consecutive blocks, each a label that starts with its spectrum, and a window."""
    labels = np.concatenate([[label] * len(window) for label, window in blocks])
    size = max(window.shape[1] for _, window in blocks)
    rows = np.vstack([np.pad(window, ((0, 0), (0, size - window.shape[1]))) for _, window in blocks])
    windows = {
        name: rows * of_spectrum[:, None] for name in SPECTRA if (of_spectrum := np.char.startswith(labels, name)).any()
    }
    peaked = rows**4  # so that a window's faint wings do not move its centre
    return Bands(data, covariance, windows, labels, peaked @ np.arange(size) / peaked.sum(axis=1))


class Banded(Likelihood):
    """Band powers, of which ``spectra``, ``lmin`` and ``lmax`` keep some, by their centres."""

    spectra: tuple[Spectrum, ...] = SPECTRA  # type: ignore[assignment]
    lmin: float | dict[Spectrum, float] = 0
    lmax: float | dict[Spectrum, float] = 1e5

    def read(self) -> Bands:
        """Return all the band powers."""
        raise NotImplementedError

    def calibration(self, cosmology: Cosmology) -> Mapping[str, Array]:
        """Return the factors that multiply the theory's spectra."""
        return {}

    def mock_count(self) -> int | None:
        """Return how many simulations the covariance came from, if it needs the Hartlap factor."""
        return None

    def quantity(self, spectrum: str) -> str:
        """Return what the band powers of a spectrum are, as `cosmoflash.inference.results.plots` names it."""
        return spectrum

    def curves(self, data: Floats, model: Floats) -> list[Curve]:
        """Return a curve for each label."""
        bands = self._cut[0]
        columns = bands.ell, data - bands.origin, bands.sigma, np.asarray(model) - bands.origin
        return [
            Curve(
                self.title,
                "L" if label[:2] == "pp" else "ℓ",
                self.quantity(label[:2]),
                label[3:],
                *(values[bands.labels == label] for values in columns),
            )
            for label in dict.fromkeys(bands.labels.tolist())
        ]

    @cached_property
    def _cut(self) -> tuple[Bands, NDArray[np.bool_]]:
        bands = self.read()
        kinds = [label[:2] for label in bands.labels]
        named = [
            *(self.spectra if len(self.spectra) < len(SPECTRA) else ()),
            *(name for end in (self.lmin, self.lmax) if isinstance(end, dict) for name in end),
        ]
        if absent := [name for name in named if name not in kinds]:
            raise InputError(f"{self.label} has no {absent[0]} bands; it has {', '.join(dict.fromkeys(kinds))}.")
        low, high = (
            np.array([end.get(name, far) if isinstance(end, dict) else end for name in kinds])
            for end, far in ((self.lmin, 0), (self.lmax, np.inf))
        )
        keep = np.isin(kinds, self.spectra) & (low <= bands.ell) & (bands.ell <= high)
        if not keep.any():
            raise InputError(f"the cuts leave {self.label} with no band.")
        windows = {name: window[keep] for name, window in bands.windows.items() if window[keep].any()}
        data = require_finite(bands.data[keep], f"the data vector of {self.label}")
        labels, ell, origin = (part[keep] for part in np.broadcast_arrays(bands.labels, bands.ell, bands.origin))
        return Bands(data, self._kept_covariance(bands, keep), windows, labels, ell, origin), keep

    def _kept_covariance(self, bands: Bands, keep: NDArray[np.bool_]) -> Floats:
        return bands.covariance[np.ix_(keep, keep)]

    def measures_primary_spectra(self) -> bool:
        """Return whether the cuts keep any spectrum but the lensing potential's."""
        return bool(set(self.spectra) - {"pp"})

    def coverage(self) -> dict[str, tuple[float, float]]:
        """Return the range of the bands' centres in each spectrum."""
        bands = self._cut[0]
        centres = {name: bands.ell[np.char.startswith(bands.labels, name)] for name in SPECTRA}
        return {name: (ell.min(), ell.max()) for name, ell in centres.items() if len(ell)}

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Fold the windows and the covariance into one matrix on the emulator's coefficients."""
        bands = self._cut[0]
        folded = supplier.windowed(bands.windows)
        whiten = whitening(bands.covariance, self.mock_count())
        design = np.vstack([np.vstack(pair) for pair in zip(folded.matrices, folded.offsets, strict=True)])

        def coefficients(cosmology: Cosmology) -> Array:
            spectra, factors = folded.coefficients(cosmology), self.calibration(cosmology)
            scale = jnp.array([factors.get(name, 1.0) for name in bands.windows])[:, None]
            return (jnp.concatenate([spectra, jnp.ones((len(spectra), 1), spectra.dtype)], axis=1) * scale).ravel()

        def model(cosmology: Cosmology) -> Array:
            return np.asarray(coefficients(cosmology)) @ design

        def term(data: Floats) -> LikelihoodTerm:
            chi2 = linear_chi2(design @ whiten, data @ whiten)
            return LikelihoodTerm(
                lambda cosmology: -0.5 * chi2(coefficients(cosmology)),
                lambda cosmology: self.curves(data, model(cosmology)),
                data=DataVector(data, bands.sigma, model, term, correlation_of(whiten, bands.sigma)),
            )

        return term(bands.data)


class BandPowers(Banded):
    """A user's own band powers.

    Attributes
    ----------
    data, covariance
        The spectra one after another, in the order of ``windows``.
    windows
        For each spectrum, a matrix with a row for each band and a column for each ℓ from ``first_ell``.
    ell_factor
        Whether the windows act on ℓ(ℓ+1)C_ℓ/2π (and [ℓ(ℓ+1)]²C_ℓ/2π), or on C_ℓ. Both are in µK².
    calibration_prior
        If given, the theory is divided by the square of a parameter ``A_<name>`` with this prior.
    """

    label = "band-powers"
    name: Name = "bands"
    data: Source
    covariance: Source
    windows: dict[Spectrum, Source] = Field(min_length=1)
    first_ell: int = Field(ge=0, le=10_000)
    ell_factor: bool
    mocks: PositiveInt | None = None
    calibration_prior: Prior | None = None

    def read(self) -> Bands:
        """Read the data and the windows. The covariance is checked after the cuts."""
        blocks = []
        for name, source in self.windows.items():
            window = np.pad(np.atleast_2d(read_array(source, "window")), ((0, 0), (self.first_ell, 0)))
            if not window[:, 2:].any(axis=1).all():
                raise InputError(
                    f"{describe(source, 'window')} has a row of zeros; "
                    "it needs a row for each band and a column for each ℓ."
                )
            factor, extra = from_ell_factor(window.shape[1] - 1)
            blocks.append((str(name), window if self.ell_factor else window * factor * (extra if name == "pp" else 1)))
        data = read_array(self.data, "data vector", before_cuts=True)
        size = sum(len(window) for _, window in blocks)
        if data.shape != (size,):
            raise InputError(
                f"{describe(self.data, 'data vector')} has shape {data.shape}, but the windows have {size} rows."
            )
        return stacked(data, np.empty((0, 0)), blocks)

    def _kept_covariance(self, bands: Bands, keep: NDArray[np.bool_]) -> Floats:
        return read_covariance(self.covariance, len(keep), keep)

    def measures_primary_spectra(self) -> bool:
        """Return whether any window that the cuts keep is not the lensing potential's."""
        return bool(self.windows.keys() & set(self.spectra) - {"pp"})

    @property
    def title(self) -> str:
        """Its ``name``."""
        return self.name

    def quantity(self, spectrum: str) -> str:
        """Return the spectrum, in units that the windows set."""
        return f"{spectrum.upper()} band power"

    def mock_count(self) -> int | None:
        """Return ``mocks``."""
        return self.mocks

    def priors(self) -> dict[str, Prior]:
        """Return the calibration's prior."""
        return {f"A_{self.name}": self.calibration_prior} if self.calibration_prior else {}

    def calibration(self, cosmology: Cosmology) -> Mapping[str, Array]:
        """Return the calibration, which leaves the lensing potential alone."""
        return dict.fromkeys(SPECTRA[:4], cosmology[f"A_{self.name}"] ** -2) if self.calibration_prior else {}

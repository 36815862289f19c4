"""A CMB experiment that is known by its noise and its sky, for forecasts (Knox 1995, astro-ph/9504054)."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import jax.numpy as jnp
import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Curve, DataVector, Likelihood, LikelihoodTerm, Name, Source
from cosmoflash.inference.likelihoods.cmb.band_powers import Spectrum
from cosmoflash.inference.likelihoods.cmb.planck import WHOLE_SKY
from cosmoflash.observables.multipoles import SPECTRA, from_ell_factor
from cosmoflash.readers.arrays import describe, read_columns

Multipole = Annotated[int, Field(ge=2, le=100_000)]
_ARCMINUTE = np.pi / 10800
_BINS_SHOWN = 60


class CMBForecast(Likelihood):
    """Every multipole of some spectra, with the Gaussian covariance of the analysis's ``mock``.

    Attributes
    ----------
    beam
        The full width at half maximum, in arcminutes.
    noise, polarisation_noise
        White noise in µK arcmin. By default the second is √2 times the first.
    noise_curves
        For ``tt``, ``ee``, ``bb`` or ``pp``, columns of ℓ and N_ℓ, with the beam divided out and no factor of
        ℓ(ℓ+1)/2π: in µK², or for ``pp`` that of the lensing potential. A curve replaces the white noise.
    f_sky
        The share of the sky that is used.
    lmin, lmax
        The first and last multipole, for all spectra or for each one.
    """

    label, skies = "cmb-forecast", WHOLE_SKY
    name: Name = "forecast"
    beam: NonNegativeFloat | None = None
    noise: NonNegativeFloat | None = None
    polarisation_noise: NonNegativeFloat | None = None
    noise_curves: dict[Spectrum, Source] = Field(default_factory=dict)
    f_sky: float = Field(gt=0, le=1)
    spectra: tuple[Spectrum, ...] = Field(("tt", "te", "ee"), min_length=1)
    lmin: Multipole | dict[Spectrum, Multipole] = 2
    lmax: Multipole | dict[Spectrum, Multipole]

    @property
    def title(self) -> str:
        """Its ``name``."""
        return self.name

    @property
    def _noisy(self) -> list[str]:
        """The auto-spectra whose noise counts."""
        wanted = {*self.spectra, *("tt", "ee") * ("te" in self.spectra)}
        return [name for name in SPECTRA if name in wanted - {"te"}]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        ends = [name for end in (self.lmin, self.lmax) if isinstance(end, dict) for name in end]
        if idle := (set(ends) - set(self.spectra)) | (self.noise_curves.keys() - set(self._noisy)):
            raise ValueError(f"a range or a noise curve for {', '.join(sorted(idle))} has no effect on these spectra")
        if isinstance(self.lmax, dict) and (lacking := set(self.spectra) - self.lmax.keys()):
            raise ValueError(f"lmax has no value for {', '.join(sorted(lacking))}")
        if empty := [name for name, (low, high) in self.coverage().items() if low > high]:
            raise ValueError(f"lmin is above lmax for {empty[0]}")
        white = set(self._noisy) - self.noise_curves.keys()
        if "pp" in white:
            raise ValueError("pp needs the noise of the lensing reconstruction, under noise_curves")
        polarised = bool(white - {"tt"})
        own_level = polarised and self.polarisation_noise is not None
        needed = {"beam": bool(white), "noise": "tt" in white or (polarised and not own_level)}
        for name, wanted in (needed | {"polarisation_noise": own_level}).items():
            if wanted != (getattr(self, name) is not None):
                raise ValueError(
                    f"give {name}, or noise_curves" if wanted else f"{name} has no effect on these spectra"
                )
        return self

    def measures_primary_spectra(self) -> bool:
        """Return whether it has any spectrum but the lensing potential's."""
        return bool(self.coverage().keys() - {"pp"})

    def coverage(self) -> dict[str, tuple[float, float]]:
        """Return the range of ℓ of each spectrum."""
        low, high = (
            end if isinstance(end, dict) else dict.fromkeys(self.spectra, end) for end in (self.lmin, self.lmax)
        )
        return {name: (low.get(name, 2), high[name]) for name in self.spectra}

    def _noise(self, name: Any, ell: Floats, used: Any) -> Floats:
        """Return an auto-spectrum's noise, with the spectra's factor of ℓ(ℓ+1)/2π, at the multipoles ``used``."""
        if name in self.noise_curves:
            source = self.noise_curves[name]
            at, noise = read_columns(source, ("ℓ", "N"))
            if (np.diff(at) <= 0).any() or (noise <= 0).any() or at[0] > ell[used][0] or at[-1] < ell[used][-1]:
                raise InputError(
                    f"{describe(source, 'noise curve')} must be positive, with ℓ rising from {ell[used][0]} or less "
                    f"to {ell[used][-1]} or more; it runs from {at[0]:g} to {at[-1]:g}."
                )
            noise = np.exp(np.interp(ell, at, np.log(noise)))
        else:
            level = self.noise if name == "tt" else self.polarisation_noise
            level = np.sqrt(2) * (self.noise or 0.0) if level is None else level
            blur = ell * (ell + 1) * ((self.beam or 0.0) * _ARCMINUTE) ** 2 / (8 * np.log(2))
            noise = (level * _ARCMINUTE) ** 2 * np.exp(np.minimum(blur, 200))
        factor, extra = (part[2:] for part in from_ell_factor(ell[-1]))
        return np.asarray(noise / (factor * extra if name == "pp" else factor))

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return a term that gets its data, and with them its covariance, from a mock."""
        ranges, names = self.coverage(), [name for name in SPECTRA if name in self.spectra]
        asked = [name for name in SPECTRA if name in {*names, *self._noisy, *["te"] * ({"tt", "ee"} <= set(names))}]
        ell = np.arange(2, int(max(high for _, high in ranges.values())) + 1)
        request = supplier.request("cmb", lmax=int(ell[-1]), ell_factor=True, spectra=tuple(asked))
        used = np.array([(ranges[name][0] <= ell) & (ell <= ranges[name][1]) for name in names])
        noise = {
            auto: self._noise(auto, ell, used[[auto[0] in name for name in names]].any(axis=0)) for auto in self._noisy
        }

        def spectra(cosmology: Cosmology, wanted: Sequence[str]) -> Array:
            found = request(cosmology)
            return jnp.stack([found[name][2:] for name in wanted])

        def term(values: Floats) -> LikelihoodTerm:
            signal = dict(zip(asked, values.reshape(len(asked), -1), strict=True))
            total: dict[str, Any] = {name: spectrum + noise.get(name, 0) for name, spectrum in signal.items()}
            total["et"] = total.get("te", 0 * ell)
            modes, pair = (2 * ell + 1) * self.f_sky, lambda a, b: total.get(a + b, 0 * ell)
            covariance = np.array(
                [[pair(a, c) * pair(b, d) + pair(a, d) * pair(b, c) for c, d in names] for a, b in names]
            )
            sigma = np.sqrt(np.einsum("aal->al", covariance) / modes)
            weight = used / sigma
            correlation = covariance / modes * weight * weight[:, None] + np.eye(len(names))[..., None] * ~used
            whiten = np.linalg.inv(np.linalg.cholesky(correlation.T)).transpose(1, 2, 0) * weight
            data = np.array([signal[name] for name in names])

            def log_likelihood(cosmology: Cosmology) -> Array:
                residual = spectra(cosmology, names) - data
                return -0.5 * jnp.sum(sum(whiten[:, row] * residual[row] for row in range(len(names))) ** 2)

            def curves(cosmology: Cosmology) -> list[Curve]:
                rows = zip(names, used, data, sigma, np.asarray(spectra(cosmology, names)), strict=True)
                return [self._binned(name, *(part[kept] for part in (ell, *rest))) for name, kept, *rest in rows]

            return LikelihoodTerm(log_likelihood, curves, data=vector._replace(values=data[used], sigma=sigma[used]))

        def refuse(cosmology: Cosmology) -> Array:
            raise InputError("cmb-forecast has no data; give the analysis a `mock`, the cosmology to forecast at.")

        vector = DataVector(np.empty(0), np.empty(0), lambda cosmology: spectra(cosmology, asked).ravel(), term)
        return LikelihoodTerm(refuse, data=vector)

    def _binned(self, name: str, ell: Floats, data: Floats, sigma: Floats, model: Floats) -> Curve:
        starts = np.arange(0, len(ell), -(-len(ell) // _BINS_SHOWN))
        counts = np.diff(starts, append=len(ell))
        ell, data, variance, model = np.add.reduceat([ell, data, sigma**2, model], starts, axis=1) / counts
        return Curve(self.title, "L" if name == "pp" else "ℓ", name, "", ell, data, np.sqrt(variance / counts), model)

"""Galaxies and CMB lensing in projection: C_ℓ^gg and C_ℓ^κg in redshift bins."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Name, Priors, SampleData, Source
from cosmoflash.inference.likelihoods.galaxies.linear_model import Galaxies, merged_priors
from cosmoflash.inference.priors import PriorOrValue, normal, uniform
from cosmoflash.observables.angular.integrals import Measured
from cosmoflash.observables.angular.tracers import CMBLensing, Lens, Tracer
from cosmoflash.observables.limber import CMB, SPECTRA, measured_of
from cosmoflash.readers.arrays import describe, read_array, read_columns, require_kept_rows
from cosmoflash.readers.documents import Section

_BIAS: Priors = {"b1": uniform(0, 3), "b2": uniform(-5, 5), "bs": 0.0}
DEFAULT_PRIORS: dict[str, Priors] = {
    "cleft": {**_BIAS, "b3": 0.0, "alpha_a": normal(0, 50), "alpha_x": normal(0, 50), "s_mag": 0.4},
    "heft": {**_BIAS, "bk": uniform(-5, 5), "s_mag": 0.4},
}
_SHOT_NOISE_WIDTH = 0.3


class _Read(NamedTuple):
    """One bin's galaxies, the statistics that are kept, its data before the cut, and the shape of its shot noise."""

    lens: Lens
    measured: dict[str, Measured]
    ell: Floats
    data: Floats
    keep: Floats
    shot_noise: Floats


class Bin(Section):
    """One redshift bin.

    Attributes
    ----------
    data
        Columns ℓ, C_ℓ^gg with its shot noise, and C_ℓ^κg.
    dndz
        Columns z and dN/dz.
    windows
        For ``gg`` and ``kg``, a row for each band and a column for each ℓ from 0.
        Without them, the theory is taken at ℓ.
    shot_noise
        The Poisson value. The parameter ``shot`` multiplies it, with a prior of 30%.
    """

    name: Name
    data: Source
    dndz: Source
    windows: dict[Literal["gg", "kg"], Source] | None = Field(None, min_length=2)
    shot_noise: float = Field(ge=0)
    lmin: float = 0
    lmax: float
    z_eff: float | Literal["mean"] | None = "mean"
    priors: dict[str, PriorOrValue] = Field(default_factory=dict)

    def read(self, model: str) -> _Read:
        """Read the data and the windows."""
        ell, *columns = read_columns(self.data, ("ℓ", "gg", "kg"), before_cuts=True)
        z, dndz = read_columns(self.dndz, ("z", "dN/dz"))
        keep = (self.lmin <= ell) & (ell <= self.lmax)
        require_kept_rows(ell, np.array(columns), keep, describe(self.data, "table"))
        if not keep.any():
            raise InputError(f"no ℓ of the bin {self.name} lies between lmin and lmax.")
        windows = {
            name: np.atleast_2d(read_array(source, "window", before_cuts=True))
            for name, source in (self.windows or {}).items()
        }
        for name, window in windows.items():
            if len(window) != len(ell):
                raise InputError(
                    f"{describe((self.windows or {})[name], 'window')} has {len(window)} rows, "
                    f"but the data have {len(ell)} bands."
                )
        cut = {name: window[keep] for name, window in windows.items()}
        measured = measured_of(self.name, None if cut else ell[keep], cut or None)
        flat = self.shot_noise * np.append(cut["gg"].sum(axis=1) if cut else np.ones(keep.sum()), np.zeros(keep.sum()))
        lens = Lens(z, dndz, bias=model, z_eff=self.z_eff, shifts=False)
        return _Read(
            lens,
            {f"{name} of {self.name}": measured[name] for name in SPECTRA},
            ell,
            np.concatenate(columns),
            keep,
            flat,
        )


class Angular(Galaxies):
    """The analysis of White et al. (2022, arXiv:2111.09898). The covariance runs over gg and kg of each bin in turn."""

    label = "angular"
    bins: tuple[Bin, ...] = Field(min_length=1)
    model: Literal["cleft", "heft"] = "cleft"
    kind: Literal["hmcode", "halofit"] = "hmcode"

    def nuisances(self) -> tuple[Priors, set[str]]:
        """Return every bin's priors."""
        if len({lenses.name for lenses in self.bins}) < len(self.bins):
            raise InputError("two bins have the same name.")
        defaults = {**DEFAULT_PRIORS[self.model], "shot": normal(1, _SHOT_NOISE_WIDTH)}
        priors = {
            name: prior
            for lenses in self.bins
            for name, prior in merged_priors(defaults, lenses.priors, lenses.name).items()
        }
        return priors, {f"shot_{lenses.name}" for lenses in self.bins}

    def sample_data(self, supplier: Supplier) -> Sequence[SampleData]:
        """Return each bin's data and model."""
        read = {lenses.name: lenses.read(self.model) for lenses in self.bins}
        tracers: dict[str, Tracer] = {name: one.lens for name, one in read.items()}
        measured = {key: pair for one in read.values() for key, pair in one.measured.items()}
        prepared = supplier.angular_spectra(tracers | {CMB: CMBLensing()}, measured, self.kind)
        inputs = {name: [f"{own}_{name}" for own in DEFAULT_PRIORS[self.model]] for name in read}

        def rows(cosmology: Cosmology) -> Array:
            return prepared.rows(cosmology, {own: cosmology[own] for names in inputs.values() for own in names})

        def sample(name: str, one: _Read) -> SampleData:
            first, last = (prepared.integrals.rows.places[key] for key in one.measured)
            return SampleData(
                name,
                one.data,
                np.tile(one.ell, 2),
                np.repeat(SPECTRA, len(one.ell)),
                "ℓ",
                np.tile(one.keep, 2),
                inputs[name],
                [f"shot_{name}"],
                lambda cosmology: jnp.stack([cosmology.shared(rows)[first.start : last.stop], one.shot_noise]),
            )

        return [sample(name, one) for name, one in read.items()]

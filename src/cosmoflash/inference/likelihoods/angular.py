"""Galaxies and CMB lensing in projection: C_ℓ^gg and C_ℓ^κg in redshift bins."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Name, Priors, SampleData, Source
from cosmoflash.inference.likelihoods.galaxies.linear_model import Galaxies, merged_priors
from cosmoflash.inference.priors import PriorOrValue, normal, uniform
from cosmoflash.observables.limber import SPECTRA
from cosmoflash.readers.arrays import describe, read_array, read_columns, require_kept_rows
from cosmoflash.readers.documents import Section

_BIAS: Priors = {"b1": uniform(0, 3), "b2": uniform(-5, 5), "bs": 0.0}
DEFAULT_PRIORS: dict[str, Priors] = {
    "cleft": {**_BIAS, "b3": 0.0, "alpha_a": normal(0, 50), "alpha_x": normal(0, 50), "s_mag": 0.4},
    "heft": {**_BIAS, "bk": uniform(-5, 5), "s_mag": 0.4},
}
_SHOT_NOISE_WIDTH = 0.3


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

    def data_and_model(self, supplier: Supplier, model: str, kind: str) -> SampleData:
        """Read the data, and fold the windows into the Limber integrals."""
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
        where = {"windows": {name: window[keep] for name, window in windows.items()}} if windows else {"ell": ell[keep]}
        predict = supplier.angular_spectra(model, z=z, dndz=dndz, z_eff=self.z_eff, kind=kind, **where)
        flat = self.shot_noise * np.append(
            windows["gg"][keep].sum(axis=1) if windows else np.ones(keep.sum()), np.zeros(keep.sum())
        )

        def spectra(cosmology: Cosmology) -> Array:
            found = predict(cosmology, {name: cosmology[f"{name}_{self.name}"] for name in DEFAULT_PRIORS[model]})
            return jnp.stack([jnp.concatenate([found[name] for name in SPECTRA]), flat])

        return SampleData(
            self.name,
            np.concatenate(columns),
            np.tile(ell, 2),
            np.repeat(SPECTRA, len(ell)),
            "ℓ",
            np.tile(keep, 2),
            [f"{name}_{self.name}" for name in DEFAULT_PRIORS[model]],
            [f"shot_{self.name}"],
            spectra,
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
        return [lenses.data_and_model(supplier, self.model, self.kind) for lenses in self.bins]

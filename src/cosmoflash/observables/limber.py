"""C_ℓ^gg and C_ℓ^κg of one sample of galaxies, straight from their emulator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.numbers import as_numbers, batch_shape
from cosmoflash.core.portable import NUMPY, Array
from cosmoflash.core.precision import TwoPrecisions
from cosmoflash.core.prepared import namespace_of
from cosmoflash.observables import options
from cosmoflash.observables.angular.integrals import LimberIntegrals, Measured
from cosmoflash.observables.angular.power import Ranges
from cosmoflash.observables.angular.statistics import Statistic
from cosmoflash.observables.angular.tracers import CMBLensing, Lens
from cosmoflash.observables.loading import load

SPECTRA = ("gg", "kg")
CMB = "the CMB"
"""The name of its convergence among the tracers."""


def measured_of(lens: str, ell: Any, windows: Mapping[Any, Any] | None) -> dict[str, Measured]:
    """Return some of the `SPECTRA` of a lens: both at some multipoles, or those that have band-power windows."""
    if (ell is None) == (windows is None):
        raise InputError("give either the multipoles `ell` or the band-power `windows`.")
    if windows is None:
        statistics = dict.fromkeys(SPECTRA, Statistic.multipoles(ell))
    elif windows and windows.keys() <= set(SPECTRA):
        statistics = {name: Statistic.band_powers(window) for name, window in windows.items()}
    else:
        raise InputError("windows must map gg, kg or both to finite matrices, with a column for each ℓ from 0.")
    return {name: (lens, lens if name == "gg" else CMB, statistic) for name, statistic in statistics.items()}


class Limber(TwoPrecisions):
    """Gives C_ℓ^gg and C_ℓ^κg, as ``gg`` and ``kg``, for a mapping of the tracer's parameters.

    The mapping may hold ``s_mag``, the slope of the number counts: magnification goes as 5 s_mag − 2, so the default
    of 0.4 has none. Angular shot noise is not included.

    Parameters
    ----------
    tracer
        A `cleft` or `heft` emulator.
    z, dndz, z_eff
        As for a `cosmoflash.Lens`.
    ell, windows
        The multipoles; or a mapping from ``gg`` and ``kg`` to band-power windows with a column for each ℓ from 0.
    matter, kind
        The `matter` emulator, and its spectrum, for the lensing of the magnified galaxies.
    """

    def __init__(
        self,
        tracer: Any,
        *,
        z: Any,
        dndz: Any,
        ell: Any = None,
        windows: Mapping[str, Any] | None = None,
        z_eff: float | str | None = None,
        matter: Any = None,
        kind: str = "hmcode",
    ) -> None:
        matter, lens = matter or load("matter"), Lens(z, dndz, bias=tracer.model, z_eff=z_eff, shifts=False)
        ranges = {one.model: Ranges(one.k_range, one.z_range[1]) for one in (tracer, matter)}
        self.integrals = integrals = LimberIntegrals(
            {"g": lens, CMB: CMBLensing()}, measured_of("g", ell, windows), ranges
        )
        assert integrals.galaxies
        self._own = tuple(lens.defaults)
        self._tracer = tracer.prepare(k=integrals.galaxies.grid.k, z=integrals.galaxies.epochs, output="terms")
        self._matter = matter.prepare(
            k=integrals.matter.grid.k, z=integrals.matter.epochs, kind=kind, large_scales="continue"
        )
        self._background = tracer.background.prepare(z=integrals.background_z, growth=False)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the copy for float32."""
        return {name: value for name, value in vars(self).items() if name != "_float32"}

    def __call__(self, parameters: Mapping[str, Any], /) -> dict[str, Array]:
        """Return the spectra. Array values broadcast to leading batch axes."""
        point = {name: value for name, value in parameters.items() if name not in self._own}
        if namespace_of(slope := parameters.get("s_mag", 0.4)) is NUMPY:
            options.axis("s_mag", np.append(as_numbers("s_mag", slope), 0), -10, 10)
        batch_shape(tuple(parameters), [np.shape(value) for value in parameters.values()])
        integrals = (self if namespace_of(*parameters.values()) is NUMPY else self.in_jax_precision()).integrals
        values = {f"{name}_g": parameters[name] for name in self._own if name in parameters}
        tables = self._tracer(point)
        rows = integrals(integrals.inputs(self._background(point), self._matter(point), np.empty(0), tables, values))
        return {name: rows[..., place] for name, place in integrals.rows.places.items()}

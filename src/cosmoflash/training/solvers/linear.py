"""The linear spectrum that perturbation theory starts from, out of CAMB or out of a `matter` emulator."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from cosmoflash.core.portable import Floats
from cosmoflash.observables.distortion import fiducial_epochs, gauss_angles
from cosmoflash.observables.loading import load
from cosmoflash.parameters import COSMOLOGY, Reach, reach_of

WAVENUMBERS = np.geomspace(1e-4, 10, 1500)
CAMB_SETTINGS = {"kmax": 20, "lAccuracyBoost": 1.5}
TABLE_MU = np.append(gauss_angles(4)[0], 0.7)
"""The tables' angles: those of the Gauss rule, which are exact without the Alcock–Paczynski effect, and one more."""

_load = cache(load)


class Linear(NamedTuple):
    """P_cb at `WAVENUMBERS`, the growth rate, the sound horizon in Mpc/h, E(z), and D_M(z)/z in Mpc/h."""

    power: Floats
    f: float
    r_drag: float
    rate: float
    distance: float
    scalings: tuple[float, float] = (1.0, 1.0)
    """Further factors on apar and aperp."""

    def at(self, k: Floats) -> Floats:
        """Return P_cb at other wavenumbers."""
        return np.exp(CubicSpline(np.log(WAVENUMBERS), np.log(self.power))(np.log(k)))

    def distorted(self, apar: float, aperp: float, f: float | None) -> Linear:
        """Return this with further dilations, and with any other growth rate."""
        return self._replace(scalings=(apar, aperp), f=self.f if f is None else f)

    def dilations(self, z: float, fiducial: Any) -> tuple[float, float]:
        """Return apar and aperp for a fiducial Ω_m, or a mapping of parameters."""
        if fiducial is None:
            return self.scalings
        _, rate, distance = fiducial_epochs(_load("background"), fiducial, np.array([z]))[0]
        return self.scalings[0] * rate / self.rate, self.scalings[1] * self.distance / distance

    def multipoles(self, terms: Callable[[Floats, Floats], Floats], k: Floats, z: float, fiducial: Any) -> Floats:
        """Return ℓ = 0, 2 and 4 of ``terms(k, µ)`` at observed wavenumbers, with the Alcock–Paczynski effect."""
        mu, legendre = gauss_angles(4)
        apar, aperp = self.dilations(z, fiducial)
        stretch = np.hypot(mu / apar, np.sqrt(1 - mu**2) / aperp)[:, None]
        return legendre @ terms(k * stretch, mu[:, None] / apar / stretch) / (apar * aperp**2)


def linear_theory(point: Mapping[str, float], source: str) -> Linear:
    """Return the linear theory at ``point["z"]``.

    ``source`` is ``"camb"``, or the name or path of a `matter` emulator.
    """
    cosmology = {name: value for name, value in point.items() if name not in ("z", "f")}
    z = max(point["z"], 1e-6)
    h = point["H0"] / 100
    if source == "camb":
        from cosmoflash.training.solvers.camb import Transfers, stencil

        run = Transfers(cosmology, stencil(np.array([z])).ravel(), **CAMB_SETTINGS)
        power = run.power({}, "linear_cb", WAVENUMBERS)[run.index(z)]
        found = run.results
        f = run.growth({}, np.array([z]))["growth_rate"][0]
        rdrag = found.get_derived_params()["rdrag"]
        return Linear(
            power,
            f,
            rdrag * h,
            found.hubble_parameter(z) / point["H0"],
            found.angular_diameter_distance(z) * (1 + z) * h / z,
        )
    matter: Any = _load(source)
    power = matter(cosmology, k=WAVENUMBERS, z=z, kind="linear_cb", large_scales="continue")
    found = matter.background(
        {name: value for name, value in cosmology.items() if reach_of(name) == Reach.GEOMETRY or name in COSMOLOGY}, z=z
    )
    return Linear(
        power,
        found["growth_rate"],
        found["rdrag"] * h,
        found["hubble"] / point["H0"],
        found["transverse_distance"] * h / z,
    )


def table_wavenumbers(highest: float) -> Floats:
    """Return the wavenumbers at which a data set keeps its tables."""
    return np.r_[
        np.geomspace(4e-4, 0.03, 36, endpoint=False), np.arange(0.03, 0.4, 0.004), np.geomspace(0.402, highest, 40)
    ]

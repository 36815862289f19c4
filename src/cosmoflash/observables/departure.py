"""How new physics departs from the built-in background, as three small networks of relative differences.

An emulator has them if its recipe changes the expansion history, recombination or growth in a way that the table of
parameters does not cover.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cosmoflash.core.network import Head, Network, Tensors, curves, evaluate, read_head, read_network
from cosmoflash.core.portable import Array, Band, Dense, Floats, Namespace, jitable
from cosmoflash.core.prepared import namespace_of
from cosmoflash.core.spline import lagrange_band
from cosmoflash.observables import expansion
from cosmoflash.parameters import AFTER_COSMOLOGY, YHE

NUMBERS = ("omnuh2", "omega_de", "omegamh2", "omegam", "age", "thetastar", "cosmomc_theta", "rdrag", "rstar",
           "DAstar", "chistar", "zstar", "zdrag", "YHe", "hrdrag", "kd", "thetad", "zeq", "keq", "thetaeq",
           "thetarseq")  # fmt: skip
ABSOLUTE = NUMBERS[:2]
"""These can be zero, so their differences are not relative."""
CURVES = ("hubble", "comoving_distance", "transverse_distance")
DISTANCE_REDSHIFTS = np.expm1(np.r_[np.linspace(0, 2, 40, endpoint=False), np.linspace(2, np.log(1151), 43)])
GROWTH_REDSHIFTS = np.expm1(np.log(7) * np.linspace(0, 1, 24))
"""Where a solver gives distances and growth."""


class Departure(NamedTuple):
    """The networks of the `NUMBERS`, of the `CURVES`, and of the growth, and how many ``extras`` they take."""

    numbers: Network
    distances: Head
    growth: Head
    extras: int


def read_departure(tensors: Tensors, extras: int) -> Departure | None:
    """Return the networks in an emulator's file, if it has them."""
    if "departure.out.bias" not in tensors:
        return None
    heads = (read_head(tensors, f"departure-{name}") for name in ("distances", "growth"))
    return Departure(read_network(tensors, "departure"), next(heads), next(heads), extras)


def of_angle(tensors: Tensors) -> Network:
    """Return the network that gives the relative difference of θ* alone."""
    network, column = read_network(tensors, "departure"), [NUMBERS.index("thetastar")]
    return network._replace(matrix=Dense(network.matrix.values[:, column]), bias=network.bias[column])


@jitable
def features(xp: Namespace, theta: Array, extras: int) -> Array:
    """Return the networks' inputs."""
    helium = xp.array((expansion.excess_helium(xp, theta),))
    return xp.concatenate((theta[:YHE], helium, theta[YHE + 1 : AFTER_COSMOLOGY + extras]))


@jitable
def differences(xp: Namespace, w: Departure, theta: Array) -> Array:
    """Return the three networks' results, laid end to end."""
    x = features(xp, theta, w.extras)
    return xp.concatenate(
        (evaluate(xp, w.numbers, x), curves(xp, w.distances, x).ravel(), curves(xp, w.growth, x).ravel())
    )


class Corrector:
    """Applies `differences` to the outputs of `background` at some redshifts."""

    def __init__(self, z: Floats) -> None:
        self._z = z
        grids = (DISTANCE_REDSHIFTS,) * len(CURVES) + (GROWTH_REDSHIFTS,) * len(expansion.GROWTH)
        self._starts = len(NUMBERS) + np.cumsum([0, *map(len, grids)])
        self._bands: Sequence[Band] = [lagrange_band(np.log1p(grid), np.log1p(z.ravel())) for grid in grids]
        self.size = int(self._starts[-1])
        """The length of `differences`."""

    def apply(self, found: dict[str, Array], differences: Array) -> None:
        """Change the outputs that ``found`` has. The last axis of ``differences`` is that of one point."""
        xp = namespace_of(differences)
        factors = {name: 1 + differences[..., place] for place, name in enumerate(NUMBERS)}
        for name, start, band in zip((*CURVES, *expansion.GROWTH), self._starts, self._bands, strict=False):
            if name in found:
                change = xp.dot(differences[..., start : start + band.inputs], band)
                factors[name] = 1 + change.reshape(change.shape[:-1] + self._z.shape)
        factors["sigma8"] = 1 + differences[..., self._starts[len(CURVES)]]
        factors["S8"] = factors["sigma8"] * factors["omegam"] ** 0.5
        for name in ("angular_diameter_distance", "luminosity_distance") * ("transverse_distance" in found):
            factors[name] = factors["transverse_distance"]
        for name in found.keys() & factors.keys():
            found[name] = found[name] + factors[name] - 1 if name in ABSOLUTE else found[name] * factors[name]

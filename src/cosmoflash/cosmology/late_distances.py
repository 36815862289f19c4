"""Distances from Ω_m, with no early universe: all that BAO and supernovae measure on their own."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cosmoflash import parameters
from cosmoflash.core.errors import MissingParameterError, OutOfRangeError
from cosmoflash.core.numbers import as_real
from cosmoflash.core.portable import NUMPY, Array, Namespace
from cosmoflash.core.prepared import namespace_of
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.requests import Prediction
from cosmoflash.cosmology.suppliers import Emulated
from cosmoflash.observables import expansion
from cosmoflash.observables.background import DISTANCES, distances_at
from cosmoflash.observables.expansion import BackgroundModel, Densities
from cosmoflash.parameters import ALIASES, COSMOLOGY, LEFT_OUT, TABLE, Reach

RANGES = {
    "omegam": (0.001, 2.5),
    "hrdrag": (10.0, 1000.0),
    "rdrag": (10.0, 1000.0),
    "H0": (20.0, 150.0),
    "w": (-10.0, 5.0),
    "wa": (-20.0, 10.0),
    "omk": (-1.0, 1.0),
    "mnu": (0.0, 1.0),
}


def _distances(xp: Namespace, cosmos: BackgroundModel, parts: Densities, z: Array) -> tuple[Array, Array]:
    distances = distances_at(xp, cosmos, parts, z)
    return distances, distances[:0]


def _within_ranges(xp: Namespace, values: Mapping[str, Any]) -> Array:
    """Refuse a value beyond `RANGES`; under JAX, return NaN in place of 1."""
    inside = True
    for name, value in values.items():
        low, high = RANGES[name]
        if xp is NUMPY and not low <= float(as_real(name, value)) <= high:
            raise OutOfRangeError(
                f"{name}={value:g} is outside [{low:g}, {high:g}]. {parameters.hint(name, value)}".strip()
            )
        inside &= (low <= value) & (value <= high)
    return xp.library.where(inside, 1.0, np.nan)


class LateDistances(Emulated):
    """Integrates the expansion history, so no emulator's box applies.

    The sound horizon is the free parameter ``hrdrag``, or ``rdrag`` beside ``H0``. Without ``H0``, a typical value sets
    the share of radiation, and the unit of distances.
    """

    @staticmethod
    def takes(names: Iterable[str]) -> bool:
        """Return whether some parameters say nothing about the early universe."""
        return all(
            (ALIASES[name].target if name in ALIASES else name) in RANGES or parameters.reach_of(name) > Reach.GEOMETRY
            for name in names
        )

    def box(self) -> dict[str, tuple[float, float]]:
        """Return the `RANGES`."""
        return RANGES

    def background(self, z: Any, *, growth: bool = False) -> Prediction:
        """Return the distances at some redshifts, and ``rdrag`` if the cosmology sets it."""
        cosmos = self.emulators["background"].cosmos

        def outputs(cosmology: Cosmology) -> Mapping[str, Array]:
            if "omegam" not in cosmology:
                raise MissingParameterError("missing parameter: omegam.", ("omegam",))
            values = {name: cosmology[name] for name in RANGES if name in cosmology}
            if "h" in cosmology or "H0" not in cosmology:
                values["H0"] = cosmology["H0"] if "h" in cosmology else TABLE["H0"].typical
            xp = namespace_of(*values.values())
            h, valid = values["H0"] / 100, _within_ranges(xp, values)
            point = LEFT_OUT | values
            theta = xp.array([point.get(name, 0.0) for name in COSMOLOGY])
            empty = expansion.densities(xp, cosmos, theta)
            cold = values["omegam"] * h * h - expansion.omnuh2(xp, empty)
            parts = empty._replace(cold=cold, dark_energy=empty.dark_energy - cold)
            with np.errstate(invalid="ignore"):  # a universe that bounces has no distances
                found = dict(
                    zip(DISTANCES, valid * xp.each(_distances, (cosmos, parts), np.ravel(z))[0].T, strict=True)
                )
            found |= {"H0": values["H0"], "omk": values["omk"]}
            if "rdrag" in values or "hrdrag" in values:
                found["rdrag"] = values["rdrag"] if "rdrag" in values else values["hrdrag"] / h
            return found

        return outputs

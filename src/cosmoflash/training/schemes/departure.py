"""Training the networks by which new physics departs from the built-in background."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cosmoflash.core.portable import Array, Floats, Namespace
from cosmoflash.cosmology.camb_settings import changes_background
from cosmoflash.observables import background, departure
from cosmoflash.observables.departure import ABSOLUTE, CURVES, DISTANCE_REDSHIFTS, GROWTH_REDSHIFTS, NUMBERS
from cosmoflash.observables.expansion import GROWTH
from cosmoflash.parameters import COSMOLOGY, Reach, reach_of
from cosmoflash.training.dataset import Table
from cosmoflash.training.designs import Columns
from cosmoflash.training.schemes.base import Residual, TrainingTarget, without

if TYPE_CHECKING:
    from cosmoflash.training.schemes.base import PhysicalScheme

PREFIX = "background "
"""What the names of a run's outputs for these networks start with."""
_ALLOWED = {"thetastar": 2e-5, "cosmomc_theta": 2e-5, "rdrag": 4e-5, "hrdrag": 4e-5}
_LIMITS = {"thetastar": 1e-3, "rdrag": 1e-3, "hubble": 1e-3, "transverse_distance": 1e-3, "sigma8_z": 5e-3}
"""The relative errors that pass at the 99th percentile: about a third of the best measurements' errors."""
_DATA_REACH = 5.0  # the redshift up to which distances are judged


def has_history(table: Table) -> bool:
    """Return whether the runs say how their background differs."""
    return f"{PREFIX}rdrag" in table.outputs


def _first_rows(table: Table) -> Any:
    return np.unique(table.run, return_index=True)[1]


def _built_in(scheme: PhysicalScheme, runs: Table, z: Floats, names: tuple[str, ...]) -> Floats:
    """Return some outputs of the base's background, without its limits: numbers, or curves at ``z``."""
    weights = scheme.base.background.weights(z, growth=names == GROWTH)
    places = background.places_of(z, growth=weights.late, growing=weights.growing)

    def outputs(xp: Namespace, theta: Array, _: Array) -> Array:
        values = background.forward(xp, weights, theta)[0][0]
        return xp.array([values[places[name]] for name in names])

    return scheme.over_rows(outputs)(runs.parameters)


def departure_targets(scheme: PhysicalScheme, table: Table) -> Iterator[TrainingTarget]:
    """Yield what the three networks learn."""
    runs = table[first := _first_rows(table)]
    inputs = scheme.over_rows(lambda xp, theta, z: departure.features(xp, theta, len(scheme.extras)))

    def features(reach: Reach, columns: Columns) -> Floats:
        idle = [name for name in scheme.extras if not changes_background(name, reach)]
        idle += [name for name in COSMOLOGY if reach_of(name) > reach or name == "logA"]
        return inputs(columns | dict.fromkeys(idle, np.zeros(1)))

    def differences(names: tuple[str, ...], z: Floats) -> Floats:
        usual, truth = _built_in(scheme, runs, z, names), np.stack([runs.outputs[PREFIX + name] for name in names], 1)
        relative = np.where(usual == 0, 0, truth / np.where(usual == 0, 1, usual) - 1)
        if names == CURVES:
            relative[:, 1:, 0] = relative[:, :1, 0]  # at z = 0 a distance is that of the Hubble law
        return np.where(np.isin(names, ABSOLUTE), truth - usual, relative)[..., None] if names == NUMBERS else relative

    geometry, allowed = partial(features, Reach.GEOMETRY), np.c_[[_ALLOWED.get(name, 5e-4) for name in NUMBERS]]
    yield TrainingTarget("departure", geometry, differences(NUMBERS, np.empty(0)), allowed, "none", first)
    allowed = np.tile(5e-5 * (1 + DISTANCE_REDSHIFTS / _DATA_REACH) ** 0.5, (len(CURVES), 1))
    found = differences(CURVES, DISTANCE_REDSHIFTS)
    yield TrainingTarget("departure-distances", geometry, found, allowed, "separate", first)
    found = differences(GROWTH, GROWTH_REDSHIFTS)
    allowed = np.full(found.shape[1:], 3e-4)
    yield TrainingTarget("departure-growth", partial(features, Reach.MATTER), found, allowed, "separate", first)


def departure_residuals(emulator: Any, table: Table) -> Iterator[Residual]:
    """Yield the relative errors of what BAO, supernovae and growth rates use, for each run's first row."""
    first, kept = _first_rows(table), (DISTANCE_REDSHIFTS > 0) & (DISTANCE_REDSHIFTS < _DATA_REACH)
    point = without(table[first].parameters, "z")
    found = emulator.background(point, z=DISTANCE_REDSHIFTS[kept], growth=False)
    grown = emulator.background.z_range[1] >= GROWTH_REDSHIFTS
    found["sigma8_z"] = emulator.background(point, z=GROWTH_REDSHIFTS[grown])["sigma8_z"]
    for name, limit in _LIMITS.items():
        truth = table.outputs[PREFIX + name][first]
        truth = truth[:, None] if truth.ndim == 1 else truth[:, grown if name in GROWTH else kept]
        errors = np.ma.masked_all((len(table), truth.shape[1]))
        errors[first] = np.abs(found[name].reshape(truth.shape) / truth - 1)
        yield Residual(PREFIX + name, errors, judged=False, limit=limit)

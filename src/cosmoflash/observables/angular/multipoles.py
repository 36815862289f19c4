"""The few multipoles at which the integrals are done, and the interpolation between them."""

from collections.abc import Sequence

import numpy as np

from cosmoflash.core.portable import Floats
from cosmoflash.observables.angular.redshifts import sparse_spreading
from cosmoflash.observables.angular.statistics import Statistic
from cosmoflash.observables.distortion import omegam_epochs

_TYPICAL_OMEGAM = 0.31
_TOLERANCE, _TOLERANCE_IN_SUMS = 3e-4, 1e-3  # a correlation function averages the errors of many multipoles
_FIRST_STEP, _REFINEMENTS = 0.6, 5  # in ln ℓ


def typical_geometry(z: Floats) -> tuple[Floats, Floats]:
    """Return χ in Mpc/h and E(z), in a cosmology that is near enough to place nodes by."""
    _, rate, radial_distance_over_z = omegam_epochs(_TYPICAL_OMEGAM, z).T
    return z * radial_distance_over_z, rate


def _trial_integrands(ell: Floats, z: Floats) -> Floats:
    """Return P(k)/χ² for a spectrum with rough acoustic peaks, in two phases; shape ``(2, len(z), len(ell))``."""
    chi = typical_geometry(z)[0][:, None]
    k = (ell + 0.5) / chi
    smooth = k / (1 + (k / 0.018) ** 2) ** 1.2 / (chi * (1 + z[:, None])) ** 2
    peaks = 0.06 * k**2 / (k**2 + 0.03**2) * np.exp(-((k / 0.2) ** 2))
    return np.array([smooth * (1 + peaks * wave(105 * k)) for wave in (np.sin, np.cos)])


def spreading(nodes: Floats, ell: Floats) -> Floats:
    """Return the map from C_ℓ at the nodes to that at other multipoles, shape ``(len(ell), len(nodes))``."""
    matrix = sparse_spreading(np.log(nodes + 3), np.log(ell + 3))
    return np.asarray(matrix.toarray() * ((nodes + 100) / (ell + 100)[:, None]) ** 1.5)


def _importance(statistics: Sequence[Statistic], nodes: Floats) -> Floats:
    """Return how much of an error between two nodes can reach any row. The tails of windows pass on little."""
    found = np.zeros(len(nodes) - 1)
    for statistic in statistics:
        if statistic.weights is None or statistic.spins:
            return np.ones_like(found)
        weights = np.abs(statistic.weights) / (statistic.ell + 100)
        between = np.clip(np.searchsorted(nodes, statistic.ell) - 1, 0, len(found) - 1)[:, None] == np.arange(
            len(found)
        )
        found = np.maximum(found, ((weights @ between) / (weights.sum(axis=1)[:, None] + 1e-300)).max(axis=0))
    return np.minimum(3 * found, 1)


def multipole_nodes(statistics: Sequence[Statistic], z: Floats, weights: Floats) -> Floats:
    """Return multipoles between which C_ℓ can be interpolated, for kernels with some ``weights`` at the redshifts.

    A thin slice keeps its acoustic peaks, so it needs more.
    """
    used = np.unique(np.concatenate([statistic.ell for statistic in statistics]))
    tolerance = _TOLERANCE_IN_SUMS if all(statistic.spins for statistic in statistics) else _TOLERANCE
    ends = np.log(used[[0, -1]] + 3)
    nodes = np.exp(np.linspace(ends[0], ends[1], max(8, int(np.ptp(ends) / _FIRST_STEP) + 2))) - 3
    for _ in range(_REFINEMENTS):
        if len(used) <= len(nodes):
            break
        halves = np.sqrt((nodes[1:] + 3) * (nodes[:-1] + 3)) - 3
        at_nodes, at_halves = (weights @ _trial_integrands(ell, z) for ell in (nodes, halves))
        errors = np.abs(at_nodes @ spreading(nodes, halves).T / at_halves - 1).max(axis=(0, 1), initial=0)
        errors *= _importance(statistics, nodes)
        if not (errors > tolerance).any():
            break
        nodes = np.sort(np.append(nodes, halves[errors > tolerance]))
    return used if len(used) <= len(nodes) else nodes

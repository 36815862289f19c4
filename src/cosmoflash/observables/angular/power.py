"""P(k, z) along the line of sight, from tables at a few redshifts, and continued beyond the models' ranges."""

from itertools import product
from typing import NamedTuple

import numpy as np

from cosmoflash.core.portable import NUMPY, Array, Floats, Namespace, cubic_weights
from cosmoflash.core.spline import cubic_band, lagrange_band
from cosmoflash.observables import real_space
from cosmoflash.observables.angular.tracers import BIAS

_PEAKS_END = 0.4  # h/Mpc
_LOOKING_BACK = 1.6  # in a², over which the non-linear part's growth is measured
_EQUALITY = 3400.0


class Ranges(NamedTuple):
    """The wavenumbers in h/Mpc that a model covers, and its highest redshift."""

    k: tuple[float, float]
    z: float


class Grid(NamedTuple):
    """Wavenumbers on which a spectrum is splined, even in ln k but denser across the peaks, and that spline's fit."""

    k: Floats
    start: float
    density: float
    scale: float
    fit: Floats

    @classmethod
    def spanning(cls, k_range: tuple[float, float], density: float, scale: float) -> Grid:
        """Return a grid with ``density`` points for each e-fold, and as many more for each ``scale`` in k."""
        fine = np.geomspace(*k_range, 5000)
        warp = np.log(fine) + fine / scale / np.sqrt(1 + (fine / _PEAKS_END) ** 2)
        count = int(density * np.ptp(warp)) + 1
        k = np.interp(np.linspace(warp[0], warp[-1], count + 1), warp, fine)
        halves = np.linspace(0, count, 2 * count + 1)
        to_halves = lagrange_band(np.arange(count + 1.0), halves).dense()
        return cls(
            k, warp[0], count / np.ptp(warp), scale, to_halves @ np.linalg.pinv(cubic_band(halves, count + 3).dense())
        )

    def beyond(self, xp: Namespace, log_k: Array) -> tuple[Array, Array]:
        """Return the e-folds by which some ln k lie below the grid, which are negative, and above it."""
        return xp.minimum(log_k - np.log(self.k[0]), 0), xp.maximum(log_k - np.log(self.k[-1]), 0)

    def sample(self, xp: Namespace, coefficients: Array, k: Array, log_k: Array) -> Array:
        """Return splines with the shape ``(..., nodes, size)`` at each node's row of ``k``, or at the grid's end."""
        lib = xp.library
        inside, log_inside = lib.clip(k, self.k[0], self.k[-1]), lib.clip(log_k, np.log(self.k[0]), np.log(self.k[-1]))
        place = self.density * (log_inside + inside / self.scale / xp.sqrt(1 + (inside / _PEAKS_END) ** 2) - self.start)
        size = self.fit.shape[1]
        first = lib.clip(place.astype(int), 0, size - 4)
        flat = coefficients.reshape((*coefficients.shape[:-2], -1))
        return xp.taps(flat, first + size * np.arange(len(k))[:, None], cubic_weights(place - first))


def epochs_between(low: float, high: float) -> Floats:
    """Return Chebyshev nodes in ln(1 + z) with both ends, enough to follow a spectrum's growth."""
    span = np.log1p(high) - np.log1p(low)
    angles = np.linspace(0, np.pi / 2, 4 + int(4 * span))
    return np.clip(np.expm1(np.log1p(low) + span * np.sin(angles) ** 2), low, high)


def evolution(epochs: Floats, z: Floats) -> Floats:
    """Return the map, shape ``(len(z), len(epochs))``, of a spectrum over a² or of its logarithm.

    Before the first epoch that is linear in a², as the first non-linear correction is in the era of matter.
    """

    def within(redshifts: Floats) -> Floats:
        inside = np.log1p(np.clip(redshifts, epochs[0], epochs[-1]))
        return lagrange_band(np.log1p(epochs), inside, len(epochs)).dense().T

    later = max((1 + epochs[-1]) / _LOOKING_BACK**0.5 - 1, epochs[0])
    slope = np.diff(within(np.array([epochs[-1], later])), axis=0) / (((1 + epochs[-1]) / (1 + later)) ** 2 - 1)
    return np.asarray(within(z) + np.minimum(((1 + epochs[-1]) / (1 + z)) ** 2 - 1, 0)[:, None] * slope)


def doubt_in_time(xp: Namespace, z: Floats, highest: float, k: Array) -> Array:
    """Return the relative doubt in a spectrum that is continued to redshifts beyond ``highest``."""
    folds = np.maximum(np.log((1 + z) / (1 + highest)), 0)[:, None]
    return folds * (0.002 + 0.02 * xp.minimum(k * k, 5))


class MatterPower:
    """The matter spectrum at the nodes ``z``. It goes on in k as the power law that it ends in."""

    def __init__(self, ranges: Ranges, z: Floats) -> None:
        self.grid, self.epochs = Grid.spanning(ranges.k, 3, 0.05), epochs_between(0, min(z[-1], ranges.z))
        self._z, self._highest, self.evolve = z, ranges.z, evolution(self.epochs, z)
        ends = np.eye(len(self.grid.k))[:, [1, -1]] - np.eye(len(self.grid.k))[:, [0, -2]]
        self._fit = np.c_[self.grid.fit, ends / (np.log(self.grid.k) @ ends)]
        # Radiation and massive neutrinos slow the growth in ways that do not fade as a² does.
        y = np.maximum((1 + z) / (1 + ranges.z), 1)
        counted = (1 - y**-2) / (_LOOKING_BACK - 1)
        radiation = 4 / 3 * (1 + ranges.z) / _EQUALITY * (y - 1 - (1 - _LOOKING_BACK**-0.5) * counted)
        self._per_neutrino = 1.2 * (np.log(y) - 0.5 * np.log(_LOOKING_BACK) * counted)
        self._offset = 2 * (self.evolve @ np.log1p(self.epochs) - np.log1p(z)) + radiation

    def splines(self, xp: Namespace, table: Array, neutrino_share: Array) -> Array:
        """Return the spline of ln P at each node, and then its slopes at both ends, from P at the epochs."""
        offset = (self._offset + neutrino_share * self._per_neutrino)[:, None]
        found = xp.matmul(self.evolve, xp.matmul(xp.log(table), self._fit))
        return found + offset * (np.arange(found.shape[1]) < found.shape[1] - 2)

    def log_power(self, xp: Namespace, splines: Array, k: Array, log_k: Array) -> Array:
        """Return ln P at each node's row of ``k``."""
        below, above = self.grid.beyond(xp, log_k)
        return self.grid.sample(xp, splines[:, :-2], k, log_k) + below * splines[:, -2:-1] + above * splines[:, -1:]

    def doubt(self, xp: Namespace, k: Array, log_k: Array) -> Array:
        """Return the relative doubt: the slope may drift by 0.1 in each e-fold beyond the grid."""
        below, above = self.grid.beyond(xp, log_k)
        return xp.minimum(0.05 * (above - below) ** 2, 1) + doubt_in_time(xp, self._z, self._highest, k)


def bias_forms(model: str) -> Floats:
    """Return the bilinear forms that weight a model's tables, shape ``(5, tables, 1 + biases, 1 + biases)``.

    Between (1, bias) of two samples they give the rows of `real_space.bias_mix` for their cross-spectrum.
    """
    size = len(BIAS[model])

    def weights(bias: Floats) -> Floats:
        mix = real_space.heft_mix if model == "heft" else real_space.cleft_mix
        return np.asarray(mix(NUMPY, np.append(np.zeros(real_space.B1), bias))[0].reshape(5, -1))

    corners = np.vstack([np.zeros(size), np.eye(size)])
    between = [
        2 * weights((one + other) / 2) - (weights(one) + weights(other)) / 2 for one, other in product(corners, corners)
    ]
    to_corners = np.linalg.inv(np.c_[np.ones(size + 1), corners])
    return np.asarray(
        np.einsum("ia,abst,jb->stij", to_corners, np.reshape(between, (size + 1, size + 1, 5, -1)), to_corners)
    )

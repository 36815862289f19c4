"""Integrals over redshift distributions of any shape, as weights on one set of nodes.

All that multiplies dN/dz in a Limber integral is smooth, so it is interpolated between the nodes. The products of dN/dz
with the interpolating polynomials are integrated once, exactly, however thin, noisy or stepped it is; and so are those
of two distributions. They are tabulated in the shifts.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from cosmoflash.core.portable import Array, Floats, Namespace
from cosmoflash.core.spline import lagrange_band
from cosmoflash.observables import expansion
from cosmoflash.observables.angular.tracers import Galaxies
from cosmoflash.observables.projection import require_entries

MOST_SHIFT = 0.15
_SHIFT_STEP = 0.01
_NODE_STEP = 0.045  # in ln χ, which follows the acoustic peaks to 1e-4
_EVEN_BELOW = 0.025  # nodes are even in the distance below this one, which is that of z = 0.05
_HIGHEST = 1000.0
_CELLS_FOR_A_NODE = 4


def _distance(z: Any) -> Any:
    """Return the comoving distance of a universe of matter alone, in units of its horizon."""
    return 1 - (1 + z) ** -0.5


def sparse_spreading(nodes: Floats, points: Floats, width: int = 6) -> csr_array:
    """Return `lagrange_band` as a sparse matrix, shape ``(points, nodes)``."""
    band = lagrange_band(nodes, points, width)
    starts = np.arange(len(points) + 1) * band.values.shape[1]
    return csr_array((band.values.ravel(), band.columns.ravel(), starts), shape=(len(points), len(nodes)))


class Nodes:
    """Redshifts ``z`` from 0 past ``top``, and the ``step`` in z of each. ``nearest`` is the lowest median."""

    def __init__(self, top: float, nearest: float) -> None:
        self._offset = float(np.clip(_distance(nearest) / 4, 1e-4, _EVEN_BELOW))
        self._ends = self._warp(0.0), min(self._warp(top) + 2 * _NODE_STEP, self._warp(_HIGHEST))
        count = max(12, int(np.ptp(self._ends) / _NODE_STEP) + 1)
        self._u = np.linspace(*self._ends, 2 * count + 1)[1::2]
        self.z = self._unwarp(self._u)
        self.step = np.ptp(self._ends) / count * 2 * np.exp(self._u) * (1 + self.z) ** 1.5

    def _warp(self, z: Any) -> Any:
        return np.log(_distance(z) + self._offset)

    def _unwarp(self, u: Floats) -> Floats:
        return np.asarray((1 + self._offset - np.exp(u)) ** -2 - 1)

    def rule(self, samples: Sequence[Galaxies]) -> tuple[Floats, Floats]:
        """Return the points and the weights of a quadrature that is exact for any product of two distributions."""
        smooth = self._unwarp(np.linspace(*self._ends, _CELLS_FOR_A_NODE * len(self.z) + 1))
        edges = np.unique(np.concatenate([smooth, *(sample.z for sample in samples)]))
        edges = edges[edges <= max(sample.z[-1] for sample in samples)]
        nodes, weights = expansion.gauss(2)
        return (edges[:-1, None] + np.outer(np.diff(edges), nodes)).ravel(), np.outer(np.diff(edges), weights).ravel()

    def spreading(self, z: Floats) -> csr_array:
        """Return the map from values at the nodes to those at some redshifts. Below z = 0 they are zero."""
        matrix = sparse_spreading(self._u, np.minimum(self._warp(np.maximum(z, 0)), self._ends[1]))
        return csr_array(matrix.multiply((z >= 0)[:, None]))


def _taps(xp: Namespace, shift: Array, reach: int) -> Array:
    """Return the weights of Catmull–Rom interpolation among the ``2 * reach + 1`` tabulated shifts."""
    t = abs(shift[:, None] / _SHIFT_STEP - np.arange(-reach, reach + 1))
    near, far = 1 + t * t * (1.5 * t - 2.5), -0.5 * (t - 1) * (t - 2) ** 2
    return xp.library.where(t < 1, near, xp.library.where(t < 2, far, 0))


def _read(xp: Namespace, table: Floats, shift: Array) -> Array:
    """Return each row of a table with the shape ``(rows, shifts, nodes)`` at its own shift."""
    if table.shape[1] == 1:
        return table[:, 0]
    return xp.matmul(_taps(xp, shift, table.shape[1] // 2)[:, None], table)[:, 0]


class Distributions:
    """The weights of some samples' dN/dz on the nodes, and those of its products for some pairs of places among them.

    The weights of a product of two different samples are those of the product of their weights, plus a rest that
    depends on the difference of their shifts alone.
    """

    def __init__(self, nodes: Nodes, samples: Sequence[Galaxies | None], pairs: Sequence[tuple[int, int]]) -> None:
        present = [sample for sample in samples if sample]
        reach = (round(MOST_SHIFT / _SHIFT_STEP) + 1) * any(sample.shifts for sample in present)
        self._step, self._left, self._right = nodes.step, *np.array(pairs).T
        self._same = (self._left == self._right)[:, None]
        self._once = np.zeros((len(samples), 2 * reach + 1, len(nodes.z)))
        self._squares = np.zeros_like(self._once)
        self._rest = np.zeros((len(pairs), 4 * reach + 1, len(nodes.z)))
        if not present:
            return
        z, weights = nodes.rule(present)
        require_entries(len(z) * max(len(samples), 4 * reach + 1), "the table of these redshift distributions")
        density = np.array([sample.density(z) if sample else 0 * z for sample in samples])
        for place, shift in enumerate(_SHIFT_STEP * np.arange(-reach, reach + 1)):
            spreading = nodes.spreading(z + shift)
            once = (density * weights) @ spreading
            total = np.where(once.any(axis=1), once.sum(axis=1), 1)[:, None]
            self._once[:, place], self._squares[:, place] = once / total, (density**2 * weights) @ spreading / total**2
        spreading, shifts = nodes.spreading(z), _SHIFT_STEP * np.arange(-2 * reach, 2 * reach + 1)[:, None]
        for row, (left, right) in enumerate(pairs):
            if left == right or not (one := samples[left]) or not (other := samples[right]):
                continue
            # The narrower one stays, since the rule is exact for that alone once the other has moved.
            narrower = self._squares[left, reach].sum() > self._squares[right, reach].sum()
            staying, moved = (left, other.density(z + shifts)) if narrower else (right, one.density(z - shifts))
            product = self._once[staying, reach] * ((moved * weights) @ spreading) / nodes.step
            self._rest[row] = (moved * density[staying] * weights) @ spreading - product

    @property
    def unshifted(self) -> tuple[Floats, Floats]:
        """The weights of each dN/dz, and of its square."""
        middle = self._once.shape[1] // 2
        return self._once[:, middle], self._squares[:, middle]

    def reached(self, place: int) -> Any:
        """Return the nodes on which a sample has weight, at any shift."""
        return np.flatnonzero(self._once[place].any(axis=0))

    def at(self, xp: Namespace, shift: Array) -> tuple[Array, Array]:
        """Return the weights of each dN/dz, and of each pair's product, given each sample's shift."""
        once, squares = (_read(xp, table, shift) for table in (self._once, self._squares))
        rest = _read(xp, self._rest, shift[self._left] - shift[self._right])
        product = once[self._left] * once[self._right] / self._step + rest
        return once, xp.library.where(self._same, squares[self._left], product)

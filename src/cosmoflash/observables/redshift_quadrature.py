"""Integrals over a redshift distribution of any shape, as fixed weights on a few nodes.

All that multiplies dN/dz in a Limber integral is smooth, so it is interpolated between nodes. The products of dN/dz
with the interpolating polynomials are integrated once, exactly, however thin, noisy or stepped it is.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.numbers import as_numbers
from cosmoflash.core.portable import Floats
from cosmoflash.core.spline import lagrange_band
from cosmoflash.observables import expansion, options
from cosmoflash.observables.projection import refuse_tail

MAX_REDSHIFTS = 10**5
_LOWEST_Z = 1e-5
_CELLS, _POINTS_IN_A_CELL = 1200, 3
_MOST_NODES_IN_A_PANEL, _DEEPEST_SPLIT = 10, 7
_OFFSET = 0.003  # panels are even in ln(z + this)


class Distribution(NamedTuple):
    """A rule that is exact for dN/dz and its square, in increasing redshift.

    Attributes
    ----------
    z, step
        Its points and their weights.
    density
        The normalised dN/dz there.
    """

    z: Floats
    step: Floats
    density: Floats

    def behind(self, values: Floats | float) -> Floats:
        """Return the integral of dN/dz times ``values`` from each point up, along the last axis."""
        mass = values * self.step * self.density
        return np.asarray(mass[..., ::-1].cumsum(axis=-1)[..., ::-1] - 0.5 * mass)


def _ordered(z: Any, dndz: Any) -> tuple[Floats, Floats]:
    z, dndz = options.axis("z", z, 0, 1e3).ravel(), as_numbers("dndz", dndz)
    if dndz.shape != z.shape or not 2 <= len(z) <= MAX_REDSHIFTS or not np.isfinite(dndz).all():
        raise InputError(f"z and dndz must be equally long lists of 2 to {MAX_REDSHIFTS:,} finite numbers.")
    if (np.diff(z) <= 0).all():
        z, dndz = z[::-1], dndz[::-1]
    elif (np.diff(z) < 0).any() and len(np.unique(z)) < len(z):
        raise InputError("z of dN/dz may repeat a value, for a step, only if it is in order.")
    order = np.argsort(z, kind="stable")
    if not np.trapezoid(dndz[order], z[order]) > 0:
        raise InputError("dndz must have a positive total, over a range of z.")
    return z[order], dndz[order]


def distribution(z: Any, dndz: Any, highest: float) -> Distribution:
    """Return the rule from z = 0 up, for a dN/dz that is linear between the given points, and zero beyond them."""
    z, dndz = _ordered(z, dndz)
    used = np.flatnonzero(dndz)
    top = z[min(used[-1] + 1, len(z) - 1)]
    smooth = np.geomspace(_LOWEST_Z + _OFFSET, top + _OFFSET, _CELLS)[:-1] - _OFFSET
    edges = np.unique(np.r_[smooth, z[(z > _LOWEST_Z) & (z <= top)], min(highest, top)])
    nodes, weights = expansion.gauss(_POINTS_IN_A_CELL)
    points, step = (
        (edges[:-1, None] + np.outer(np.diff(edges), nodes)).ravel(),
        np.outer(np.diff(edges), weights).ravel(),
    )
    density = np.interp(points, z, dndz, left=0, right=0) / np.trapezoid(dndz, z)
    inside = points < highest
    refuse_tail("dN/dz", abs(step @ (density * ~inside)), f"the model's z = {highest:g}")
    return Distribution(points[inside], step[inside], density[inside])


class Panels(NamedTuple):
    """Gauss nodes in consecutive stretches of redshift, and the points of a `Distribution` that each serves."""

    nodes: list[Floats]
    points: list[slice]

    @property
    def z(self) -> Floats:
        """Every node."""
        return np.concatenate(self.nodes)

    def polynomials(self, z: Floats) -> list[Floats]:
        """Return each panel's interpolating polynomials at its points, shape ``(nodes, points)``."""
        return [_polynomials(nodes, z[points]) for nodes, points in zip(self.nodes, self.points, strict=True)]

    def weights(self, z: Floats, masses: Floats) -> Floats:
        """Return the weights on the nodes, as a last axis, that stand for ``masses`` at the points ``z``."""
        parts = zip(self.points, self.polynomials(z), strict=True)
        return np.concatenate([masses[..., points] @ polynomials.T for points, polynomials in parts], axis=-1)

    def behind_each(self, rule: Distribution) -> Floats:
        """Return each node's weight in the integral of dN/dz from each point up, shape ``(nodes, points)``."""
        spread = [
            np.pad(polynomials, ((0, 0), (points.start, len(rule.z) - points.stop)))
            for points, polynomials in zip(self.points, self.polynomials(rule.z), strict=True)
        ]
        return rule.behind(np.vstack(spread))


def _polynomials(nodes: Floats, z: Floats) -> Floats:
    return lagrange_band(np.log(nodes + _OFFSET), np.log(z + _OFFSET), len(nodes)).values.T


def panels(z: Floats, masses: Floats, integrands: Callable[[Floats], Floats], tolerance: float = 4e-5) -> Panels:
    """Return the fewest nodes that integrate some typical functions against each row of ``masses``.

    ``integrands(z)`` has the shape ``(len(z), functions)``. Each panel may err by ``tolerance`` of a whole integral.
    """
    used = np.flatnonzero(masses.any(axis=0))
    stop = used[-1] + 1
    values = integrands(z[:stop])
    allowed = tolerance * np.abs(masses[:, :stop]) @ np.abs(values) + 1e-300
    found = Panels([], [])

    def cover(points: slice, depth: int) -> None:
        inside = used[(points.start <= used) & (used < points.stop)]
        if not len(inside):
            return
        points = slice(inside[0], inside[-1] + 1)
        low, high = np.log(z[inside[[0, -1]]] + _OFFSET)
        high = max(high, low + 1e-6)
        for count in range(2, _MOST_NODES_IN_A_PANEL + 1):
            nodes = np.exp(low + (high - low) * expansion.gauss(count)[0]) - _OFFSET
            error = masses[:, points] @ (_polynomials(nodes, z[points]).T @ integrands(nodes) - values[points])
            if (np.abs(error) <= allowed).all() or (depth, count) == (_DEEPEST_SPLIT, _MOST_NODES_IN_A_PANEL):
                found.nodes.append(nodes)
                found.points.append(points)
                return
        middle = int(np.searchsorted(z, np.exp(0.5 * (low + high)) - _OFFSET))
        for start, end in pairwise((points.start, middle, points.stop)):
            cover(slice(start, end), depth + 1)

    cover(slice(0, stop), 0)
    return found

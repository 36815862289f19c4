"""A long list of redshifts as one matrix product with the values at a few.

The networks are analytic in ln(1 + z), so their Chebyshev series converges fast. Each call checks that it has, and
otherwise every redshift is evaluated: at halofit's switch, and in some corners of the box. JAX always does so.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.network import times
from cosmoflash.core.portable import Array, Floats, Namespace, elementwise, jitable

_FEWEST, _PER_E_FOLD, _WIDEST = 16, 20, 2.0  # nodes, and the span in ln(1 + z) beyond which values vary too widely
_LAST_TERMS, _NEGLIGIBLE = 3, 1e-10  # of the RMS value
_MOST_NUMBERS = 2 * 10**7


class Nodes(NamedTuple):
    """Chebyshev–Lobatto points, or none, and matrices that act on the values there.

    Attributes
    ----------
    spread
        Gives the values at the wanted redshifts.
    last_terms, mean
        Give the series' highest coefficients, and as many copies of the mean.
    """

    z: Floats
    spread: Floats
    last_terms: Floats
    mean: Floats


def nodes_for(z: Floats, width: int = 0) -> Nodes:
    """Return the nodes of some redshifts, if they save time. Each needs ``width`` numbers beside its result."""
    x = np.log1p(z.ravel())
    span = np.ptp(x) if x.size else 0.0
    count = int(_FEWEST + _PER_E_FOLD * span)
    if not (1e-6 < span < _WIDEST and 2 * count <= x.size <= _MOST_NUMBERS / (count + width)):
        return Nodes(np.empty(0), *[np.empty((0, 0))] * 3)
    angles = np.linspace(0, np.pi, count)
    nodes = np.append(x.min() + span * np.sin(angles[:-1] / 2) ** 2, x.max())
    weights = (-1.0) ** np.arange(count) * np.r_[0.5, np.ones(count - 2), 0.5]
    hit = np.abs(offsets := x[:, None] - nodes) < 1e-200
    terms = np.where(hit.any(axis=1, keepdims=True), hit, weights / (offsets + hit))  # the barycentric formula
    last = 2 / (count - 1) * weights * np.cos(np.arange(_LAST_TERMS)[:, None] * angles)
    return Nodes(np.expm1(nodes), terms / terms.sum(axis=1, keepdims=True), last, np.full(last.shape, 1 / count))


@elementwise
def _matters(xp: Namespace, term: Array, mean_square: Array) -> Array:
    return 1.0 - 1.0 * (term * term <= _NEGLIGIBLE**2 * mean_square)


@jitable
def _converged(xp: Namespace, nodes: Nodes, values: Array) -> Any:
    return (
        _matters(xp, xp.matmul(nodes.last_terms, values), xp.matmul(nodes.mean, times(xp, values, values))).sum() == 0
    )


@jitable
def interpolated(
    xp: Namespace, function: Callable[..., Any], shared: tuple[Any, ...], nodes: Nodes
) -> tuple[Array, Array]:
    """Return what ``xp.each`` would at the wanted redshifts, or no rows if the nodes do not suffice."""
    if len(nodes.z) and not xp.traces():
        first, second = xp.each(function, shared, nodes.z)
        if _converged(xp, nodes, first) and _converged(xp, nodes, second):
            return xp.matmul(nodes.spread, first), xp.matmul(nodes.spread, second)
    return nodes.spread[:0], nodes.spread[:0]


@jitable
def each_redshift(
    xp: Namespace, function: Callable[..., Any], shared: tuple[Any, ...], nodes: Nodes, z: Floats
) -> tuple[Array, Array]:
    """Return ``xp.each`` of a function that is smooth in z."""
    first, second = interpolated(xp, function, shared, nodes)
    if not len(first):
        first, second = xp.each(function, shared, z)
    return first, second

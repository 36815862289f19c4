"""BFGS from many starts at once, so that each step is one batch, and the curvature where it ends."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.portable import Floats
from cosmoflash.inference.density import Slopes
from cosmoflash.inference.priors import UNIT_SPREAD

_LONGEST_STEP = 0.3  # about a prior's own width
_SHORTEST_SHARE = 1e-6
DIFFERENCE = 1e-6  # of a prior's width


class Summits(NamedTuple):
    """Where climbs ended, how high, and whether a wall stopped them: a limit on something that is not sampled."""

    position: Floats
    value: Floats
    walled: NDArray[np.bool_]


def climb(slopes: Slopes, starts: Floats, root: Floats, tolerance: float, most_steps: int = 600) -> Summits:
    """Maximise from each start, until a step promises less than ``tolerance``.

    ``root`` times its transpose is the first guess of the inverse curvature. The climbs stay in its span.
    """
    position = starts.copy()
    value, gradient = slopes(position)
    inverse = np.broadcast_to(root @ root.swapaxes(-1, -2), (*position.shape, position.shape[1])).copy()
    share, walled = np.ones(len(position)), np.zeros(len(position), bool)
    for _ in range(most_steps):
        direction = np.einsum("nij,nj->ni", inverse, gradient)
        promise = (direction * gradient).sum(axis=1)
        rows = np.flatnonzero(np.isfinite(value) & (promise > 2 * tolerance) & (share > _SHORTEST_SHARE))
        if not len(rows):
            break
        length = np.minimum(share[rows], _LONGEST_STEP / np.abs(direction[rows]).max(axis=1))
        step, expected = length[:, None] * direction[rows], length * promise[rows]
        reached, steepness = slopes(position[rows] + step)
        gain = reached - value[rows]
        better = gain > 1e-4 * expected
        walled[rows] = np.isinf(reached) | (walled[rows] & (length < 1))
        parabola = np.clip(0.5 * expected / np.maximum(expected - gain, 1e-300), 0.2, 0.5)
        share[rows] = np.where(better, np.minimum(1, np.maximum(length, share[rows]) * 3), length * parabola)
        rows, step, change = rows[better], step[better], (gradient[rows] - steepness)[better]
        position[rows], value[rows], gradient[rows] = position[rows] + step, reached[better], steepness[better]
        inverse[rows] = _updated(inverse[rows], step, change, expected[better])
    return Summits(position, value, walled)


def _updated(inverse: Floats, step: Floats, change: Floats, expected: Floats) -> Floats:
    """Return the BFGS update. Where the density is not concave, the next step along the same line is longer."""
    bend = (step * change).sum(axis=1)
    concave = bend > 1e-3 * expected
    rate = (concave / np.where(concave, bend, 1))[:, None, None]
    turn = np.eye(step.shape[1]) - rate * step[:, :, None] * change[:, None]
    stretch = np.where(concave[:, None, None], rate, 2 / expected[:, None, None])
    return np.asarray(turn @ inverse @ turn.swapaxes(1, 2) + stretch * step[:, :, None] * step[:, None])


def curvatures(slopes: Slopes, points: Floats, steps: Floats) -> Floats:
    """Return minus the Hessian at each point, from differences of the gradient. At a wall they are one-sided."""
    count, size = points.shape
    offsets = np.vstack([np.diag(steps), -np.diag(steps), np.zeros(size)])
    values, gradient = slopes((points[:, None] + offsets).reshape(-1, size))
    gradient, usable = gradient.reshape(count, -1, size), np.isfinite(values).reshape(count, -1, 1)[:, :-1]
    ahead, behind = np.split((gradient[:, :-1] - gradient[:, -1:]) * usable, 2, axis=1)
    found = (behind - ahead) / np.maximum(usable[:, :size] * 1 + usable[:, size:], 1) / steps[:, None]
    return np.asarray(found + found.swapaxes(1, 2)) / 2


def roots_at(slopes: Slopes, points: Floats) -> Floats:
    """Return a square root of the inverse curvature at each point, no wider than the priors."""
    strengths, axes = np.linalg.eigh(curvatures(slopes, points, np.full(points.shape[1], DIFFERENCE)))
    return np.asarray(axes / np.sqrt(np.maximum(np.abs(strengths), UNIT_SPREAD**-2))[:, None])

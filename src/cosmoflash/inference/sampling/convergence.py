"""How well chains have mixed, and how many more draws they need."""

import numpy as np
from arviz_stats.base import array_stats

from cosmoflash.core.portable import Floats

R_HAT, FEWEST_EFFECTIVE, MOST_DIVERGENT = 1.01, 100, 0.01
_WIDTH_ERROR = 0.025
_MOST_FOR_A_WIDTH = 20_000


def mixing(draws: Floats) -> tuple[Floats, Floats]:
    """Return the bulk effective sample size and the rank-normalised split R-hat, over the last two axes."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(array_stats.ess(draws)), np.nan_to_num(array_stats.rhat(draws), nan=99.0, posinf=99.0)


def effective_for_widths(x: Floats, weights: Floats | None = None) -> Floats:
    """Return how many independent rows give each column's width to 2.5%. A long tail or a light mode needs more."""
    squares = (x - np.average(x, axis=0, weights=weights)) ** 2
    variance, fourth = (np.average(power, axis=0, weights=weights) for power in (squares, squares**2))
    return np.asarray(np.minimum((fourth / (variance**2 + 1e-300) - 1) / (2 * _WIDTH_ERROR) ** 2, _MOST_FOR_A_WIDTH))


def shortfall(walkers: Floats, chains: Floats, min_ess: float) -> float:
    """Return by what factor a run must grow to converge, which is at most 1 if it has.

    Both arrays have the shape ``(series, draws, parameters)``. The ``chains`` are the ``walkers`` laid end to end.
    """
    (ess, r_hat), x = mixing(np.moveaxis(chains, -1, 0)), np.moveaxis(walkers, -1, 0)
    squares = (x - x.mean(axis=(1, 2), keepdims=True)) ** 2
    with np.errstate(all="ignore"):
        ess = np.minimum(ess, np.nan_to_num(array_stats.ess(x)))
        of_widths = np.nan_to_num(array_stats.ess(squares / squares.mean(axis=(1, 2), keepdims=True), method="mean"))
    widths = effective_for_widths(walkers.reshape(-1, len(x))) / np.maximum(of_widths, 1)
    return float(max(min_ess / max(ess.min(), 1), widths.max(), (r_hat.max() - 1) / (0.8 * (R_HAT - 1))))


def whitening_of(position: Floats, gradient: Floats, root: Floats) -> Floats:
    """Return a square root of the geometric mean of the draws' covariance and the inverse of the gradients'.

    That is exact for a Gaussian. ``root`` is the last estimate.
    """
    size = len(root)
    z = np.linalg.solve(root, position.reshape(-1, size).T)
    slope = (gradient.reshape(-1, size) @ root).T
    spread, steepness = (np.atleast_2d(np.cov(rows)) + size / rows.shape[1] * 0.1 * np.eye(size) for rows in (z, slope))
    lower = np.linalg.cholesky(steepness)
    values, axes = np.linalg.eigh(lower.T @ spread @ lower)
    return np.asarray(root @ np.linalg.solve(lower.T, axes * values**0.25))

"""Shorten a spectrum: to spline coefficients, then to principal components weighted by the error allowed."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solveh_banded
from scipy.sparse import csr_array

from cosmoflash.core.portable import Floats
from cosmoflash.core.spline import cubic_band
from cosmoflash.training.recipe import NetworkPlan

_STIFFNESS = 1e-7


class Components(NamedTuple):
    """``curves ≈ (coefficients * unit) @ basis``.

    An error of 1 in a coefficient is one allowed error, summed in squares.

    Attributes
    ----------
    coefficients
        Shape ``(rows, curves, components)``.
    unit
        Shape ``(curves, 1)``.
    group
        Which curve and band each coefficient belongs to, shape ``(curves, components)``.
    truncation
        For each number of components, the share of the singular values left out (DeRose et al. 2022, eq. 3.3).
    """

    coefficients: Floats
    unit: Floats
    basis: Floats
    group: NDArray[np.intp]
    truncation: Floats


def smooth_fit(position: Floats, values: Floats, size: int) -> Floats:
    """Return ``size`` least-squares coefficients of a uniform cubic spline, for each row of ``values``.

    A faint penalty on curvature carries the coefficients in a straight line beyond the first and last position.
    """
    band = cubic_band(position, size)
    design = csr_array(
        (band.values.ravel(), band.columns.ravel(), 4 * np.arange(len(position) + 1)), (len(position), size)
    )
    gram, banded = design.T @ design, np.zeros((4, size))
    for offset in range(4):
        banded[offset, : size - offset] = gram.diagonal(offset)
    for offset, products in enumerate(((1, 4, 1), (-2, -2), (1,))):
        banded[offset, : size - offset] += _STIFFNESS * np.convolve(np.ones(size - 2), products)
    return solveh_banded(banded, design.T @ values.T, lower=True, check_finite=False).T


def _leading(rows: Floats, weight: Floats, plan: NetworkPlan) -> tuple[Floats, Floats]:
    """Return as many orthonormal axes as the error budget needs, and all the singular values."""
    weighted = rows * (weight / np.sqrt((weight**2).sum() * rows.shape[1]))[:, None]
    _, singular, axes = np.linalg.svd(np.linalg.qr(weighted, mode="r"), full_matrices=False)
    needed = (np.cumsum(singular[::-1] ** 2) > plan.budget**2).sum()
    axes = axes[: np.clip(needed, 1, plan.components)]
    return axes * np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None], singular


def _truncation(spectra: list[Floats]) -> Floats:
    singular = np.sort(np.concatenate(spectra))[::-1]
    return (1 - np.cumsum(singular) / (singular.sum() + 1e-300))[:256]


def separate(
    curves: Floats, allowed: Floats, weight: Floats, plan: NetworkPlan, cuts: tuple[int, ...] = ()
) -> Components:
    """Give each curve, and each band between ``cuts``, a basis of its own. A band's mean has the coefficient 1."""
    rows, count, points = curves.shape
    bands = [slice(*ends) for ends in pairwise((0, *cuts, points))]
    mean = curves.mean(axis=0)
    scaled = (curves - mean) / allowed
    found = [[_leading(scaled[:, curve, band], weight, plan) for band in bands] for curve in range(count)]
    width = max(sum(len(axes) + 1 for axes, _ in by_band) for by_band in found)
    coefficients = np.zeros((rows, count, width))
    basis = np.zeros((count, width, points))
    group = np.full((count, width), -1)
    for curve, by_band in enumerate(found):
        start = 0
        for number, (band, (axes, _)) in enumerate(zip(bands, by_band, strict=True)):
            stop = start + len(axes)
            coefficients[:, curve, start:stop] = scaled[:, curve, band] @ axes.T
            coefficients[:, curve, stop] = 1
            basis[curve, start:stop, band] = axes * allowed[curve, band]
            basis[curve, stop, band] = mean[curve, band]
            group[curve, start:stop], start = curve * len(bands) + number, stop + 1
    return Components(
        coefficients,
        np.ones((count, 1)),
        basis,
        group,
        _truncation([singular for by_band in found for _, singular in by_band]),
    )


def shared(curves: Floats, allowed: Floats, weight: Floats, plan: NetworkPlan) -> Components:
    """Give all curves one basis. ``allowed`` must be a factor for each curve times a factor for each point."""
    scaled, (_, count, points) = curves / allowed, curves.shape
    some = slice(None, None, max(1, len(scaled) // 4000))
    axes, singular = _leading(scaled[some].reshape(-1, points), np.repeat(weight[some], count), plan)
    group = np.repeat(np.arange(count)[:, None], len(axes), axis=1)
    return Components(
        scaled @ axes.T, allowed[:, :1] / allowed[0, 0], axes * allowed[0], group, _truncation([singular])
    )

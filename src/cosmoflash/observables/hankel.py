"""The Hankel transform from P_ℓ(k), known on a limited range, to ξ_ℓ(s)."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfc, spherical_jn

from cosmoflash.core.portable import Floats
from cosmoflash.core.spline import lagrange_band

_FITTED_FROM = 0.55  # of the highest k
_STEP = 5e-4  # h/Mpc; 30 points for each period at the largest separation
_SEPARATION_STEP = 0.01  # in ln s; many separations are interpolated from a grid this fine
_TAPER, _TAPER_WIDTH = 1.6, 0.45  # h/Mpc


def continuation(nodes: Floats, k: Floats) -> Floats:
    """Return the map from P at the nodes to P at any ``k``, shape ``(len(k), len(nodes))``.

    Below the nodes P goes as k. Above them it goes over smoothly into a sum of powers, fitted to their top part.
    """
    inside = lagrange_band(nodes, np.clip(k, nodes[0], nodes[-1])).dense().T * np.minimum(k / nodes[0], 1)[:, None]
    top = nodes >= _FITTED_FROM * nodes[-1]
    powers = np.array([-2.0, -1.0, 0.0, 1.0])
    fitted = np.zeros_like(inside)
    fitted[:, top] = np.maximum(k / nodes[-1], _FITTED_FROM)[:, None] ** powers @ np.linalg.pinv(
        (nodes[top, None] / nodes[-1]) ** powers
    )
    t = np.clip((k / nodes[-1] - 0.75) / 0.25, 0, 1)[:, None]
    return inside + t * t * (3 - 2 * t) * (fitted - inside)


def hankel_matrix(ell: int, s: Floats, nodes: Floats) -> Floats:
    """Return the map from P_ℓ at the nodes to ξ_ℓ(s), shape ``(len(s), len(nodes))``.

    The integrand is tapered by an error function, whose own transform is gone by s = 15 Mpc/h.
    """
    k = np.arange(0.5 * _STEP, _TAPER + 4 * _TAPER_WIDTH, _STEP)
    weight = (-1) ** (ell // 2) * _STEP * k**2 / (2 * np.pi**2) * 0.5 * erfc((k - _TAPER) / _TAPER_WIDTH)
    spread = weight[:, None] * continuation(nodes, k)
    return np.vstack([spherical_jn(ell, np.outer(part, k)) @ spread for part in np.array_split(s, -(-len(s) // 256))])


def hankel_transforms(ells: Sequence[int], s: Floats, nodes: Floats) -> Callable[[Floats, NDArray[np.intp]], Floats]:
    """Return the function that gives the rows of `hankel_matrix` for any of the increasing separations ``s``.

    It takes separations, shape ``(rows, n)``, and each row's place in ``ells``, shape ``(rows, 1)``.
    """
    grid = np.geomspace(s[0], s[-1], int(np.log(s[-1] / s[0]) / _SEPARATION_STEP) + 6)
    grid = s if len(s) <= len(grid) else grid
    matrices = np.array([hankel_matrix(ell, grid, nodes) for ell in ells])

    def rows(separations: Floats, multipole: NDArray[np.intp]) -> Floats:
        band, which = lagrange_band(grid, separations.ravel()), np.repeat(multipole, separations.shape[1])
        taps = zip(band.columns.T, band.values.T, strict=True)
        return np.reshape(
            sum(matrices[which, column] * value[:, None] for column, value in taps), (*separations.shape, -1)
        )

    return rows

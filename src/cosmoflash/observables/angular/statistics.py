"""Band powers, correlation functions and COSEBIs, each as a constant matrix on C_ℓ."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.special import erfc, eval_jacobi, gammaln, j0, j1

from cosmoflash.core.errors import InputError
from cosmoflash.core.numbers import as_numbers
from cosmoflash.core.portable import Floats
from cosmoflash.observables import expansion, options
from cosmoflash.observables.angular.redshifts import sparse_spreading
from cosmoflash.observables.projection import TAIL, require_entries, tail_shares

MAX_MULTIPOLE = 100_000
ANGLES = (0.25, 1800.0)
"""In arcminutes."""
MAX_ANGLES, MAX_MODE = 5000, 20
SPINS = {"w": (0, 0), "gamma_t": (2, 0), "xi+": (2, 2), "xi-": (2, -2)}
_ARCMIN = np.pi / 10_800
_EXACT_BELOW = 300  # multipoles; beyond them Wigner's d is a Bessel function
_TAPER, _LOWEST_TAPER, _TAPER_WIDTH = 50.0, 3000.0, 0.17  # in ℓθ; in ℓ, beyond the acoustic peaks; and as a share
_COSEBI_ANGLES = 48


@lru_cache(maxsize=2)
def _gathering(count: int) -> tuple[Floats, Any]:
    """Return a fine grid of ℓ, and the map onto it of weights on each ℓ from 1 to ``count``."""
    grid = np.r_[1:100, 100 * np.exp(np.arange(0, np.log(count / 100) + 0.03, 0.01))]
    return grid, sparse_spreading(grid, np.arange(1.0, count + 1), 4)


def _wigner(spins: tuple[int, int], ell: Any, theta: Floats) -> Floats:
    """Return d^ℓ_mn(θ), shape ``(len(theta), len(ell))``."""
    (m, n), half = spins, theta[:, None] / 2
    a, b, degree = m - n, m + n, np.maximum(ell - m, 0)
    norm = gammaln(degree + 1) + gammaln(degree + a + b + 1) - gammaln(degree + a + 1) - gammaln(degree + b + 1)
    shape = np.sin(half) ** a * np.cos(half) ** b * eval_jacobi(degree, a, b, np.cos(2 * half))
    return np.asarray((ell >= m) * np.exp(norm / 2) * shape)


def _bessel(order: int, x: Floats, *, integrated: bool) -> Floats:
    """Return J_n(x) for n = 0, 2 or 4; or the integral of x J_n(x)."""
    zero, one = j0(x), j1(x)
    two = 2 * one / x - zero
    if integrated:
        return np.asarray(x * one if order == 0 else -2 * zero - x * one if order == 2 else (x - 8 / x) * one - 8 * two)
    return np.asarray(zero if order == 0 else two if order == 2 else (24 / x**2 - 1) * two - 6 * one / x)


def _taper(low: float) -> tuple[float, int]:
    """Return the ℓ around which the sum for an angle fades out, and the last one in it."""
    middle = max(_TAPER / low, _LOWEST_TAPER)
    return middle, int(middle * (1 + 4 * _TAPER_WIDTH))


def _kernel(spins: tuple[int, int], low: float, high: float) -> Floats:
    """Return the weight of each C_ℓ from ℓ = 1 in the mean over an annulus, or at one angle if its edges are equal."""
    middle, count = _taper(low)
    ell = np.arange(1, count + 1)
    nodes, weights = expansion.gauss(6 + int(_EXACT_BELOW * (high - low))) if high > low else (np.zeros(1), np.ones(1))
    theta = low + (high - low) * nodes
    near = np.average(_wigner(spins, ell[:_EXACT_BELOW], theta), axis=0, weights=weights * np.sin(theta))
    scale, order = np.sqrt((ell[_EXACT_BELOW:] + 0.5) ** 2 - spins[0] * spins[1]), spins[0] - spins[1]
    if high > low:
        inner, outer = (
            np.sinc(end / np.pi) ** 0.5 * _bessel(order, scale * end, integrated=True) for end in (low, high)
        )
        far = (outer - inner) / scale**2 / (2 * np.sin((high + low) / 2) * np.sin((high - low) / 2))
    else:
        far = _bessel(order, scale * low, integrated=False) / np.sinc(low / np.pi) ** 0.5
    return np.asarray(np.append(near, far) * (2 * ell + 1) / (8 * np.pi) * erfc((ell / middle - 1) / _TAPER_WIDTH))


def _filters(low: float, high: float, count: int) -> tuple[Floats, Floats]:
    """Return angles, and the weights of ξ+ there in each E_n (Schneider, Eifler & Krause 2010, arXiv:1002.2136)."""
    nodes, weights = expansion.gauss(_COSEBI_ANGLES + 2 * count)
    theta = low * (high / low) ** nodes
    weights = weights * np.log(high / low) * theta
    root = np.sqrt(weights / (high - low))
    basis, triangle = np.linalg.qr(np.polynomial.legendre.legvander(2 * nodes - 1, count + 1) * root[:, None])
    basis *= np.sign(np.diag(triangle))
    constraints, found = (theta / high) ** np.c_[[1, 3]] * root @ basis, np.empty((0, count + 2))
    for size in range(3, count + 3):
        new = null_space(np.vstack([constraints, found])[:, :size], rcond=0)[:, -1]
        found = np.vstack([found, np.pad(new * np.sign(new[-1]), (0, count + 2 - size))])
    return theta, found @ basis.T / root * weights * theta


class Statistic(NamedTuple):
    """Rows that are ``weights @ C_ℓ`` at the multipoles ``ell``; without weights, C_ℓ itself.

    ``spins`` are those that the two tracers must have, in either order, or None for any.
    """

    ell: Floats
    weights: Floats | None = None
    spins: tuple[int, int] | None = None

    @classmethod
    def multipoles(cls, ell: Any) -> Statistic:
        """Return C_ℓ at some multipoles."""
        return cls(options.axis("ell", ell, 1, MAX_MULTIPOLE).ravel())

    @classmethod
    def band_powers(cls, window: Any) -> Statistic:
        """Return the bands of a window that has a row for each of them, and a column for each ℓ from 0."""
        window = np.atleast_2d(as_numbers("a window", window))
        require_entries(window.size, "a window")
        if window.ndim > 2 or not 1 < window.shape[1] <= MAX_MULTIPOLE or not np.isfinite(window).all():
            raise InputError("a window must be a finite matrix, with a column for each ℓ from 0.")
        shares = tail_shares(window / (1 + np.arange(window.shape[1]) / 100)).max(axis=0)
        used = np.flatnonzero(window[:, : max(8, int((shares > 0.01 * TAIL).sum()))].any(axis=0))
        return cls(used.astype(float), window[:, used]) if len(used) else cls(np.ones(1), np.zeros((len(window), 1)))

    @classmethod
    def correlation(cls, kind: str, theta: Any = None, *, bins: Any = None) -> Statistic:
        """Return ``xi+``, ``xi-``, ``gamma_t`` or ``w`` on the curved sky.

        Give the angles ``theta`` in arcminutes; or ``bins``, to average over their areas, as edges or as rows of two.
        """
        options.choice("kind", kind, tuple(SPINS))
        if (theta is None) == (bins is None):
            raise InputError("give either the angles `theta` or the `bins`.")
        given = as_numbers("the angles", theta if bins is None else bins, "arcmin")
        edges = np.c_[given, given] if bins is None else np.c_[given[:-1], given[1:]] if given.ndim == 1 else given
        if edges.shape[1:] != (2,) or not 0 < len(edges) <= MAX_ANGLES or (np.diff(edges) < 0).any():
            raise InputError(f"the angles must be 1 to {MAX_ANGLES:,} numbers, or bins whose edges increase.")
        edges = _ARCMIN * options.axis("theta", edges.ravel(), *ANGLES, "arcmin").reshape(-1, 2)
        grid, gathering = _gathering(2 ** _taper(edges.min())[1].bit_length())
        distinct, places = np.unique(edges, axis=0, return_inverse=True)
        kernels = (_kernel(SPINS[kind], *ends) for ends in distinct)
        weights = np.array([kernel @ gathering[: len(kernel)] for kernel in kernels])[places]
        used = weights.any(axis=0)
        return cls(grid[used], weights[:, used], (SPINS[kind][0], abs(SPINS[kind][1])))

    @classmethod
    def cosebis(cls, modes: Any, theta_range: Any) -> Statistic:
        """Return the logarithmic COSEBIs E_n in rad², for some ``modes`` from 1 and a range in arcminutes."""
        modes, ends = (
            options.axis("modes", modes, 1, MAX_MODE).ravel(),
            options.axis("theta_range", theta_range, *ANGLES, "arcmin"),
        )
        if (modes % 1).any() or ends.shape != (2,) or not ends[0] < ends[1]:
            raise InputError("COSEBIs need whole modes, and a range of two increasing angles.")
        theta, weights = _filters(_ARCMIN * ends[0], _ARCMIN * ends[1], int(modes.max()))
        plus = cls.correlation("xi+", theta / _ARCMIN)
        return plus._replace(weights=weights[modes.astype(int) - 1] @ plus.weights)

    def rows(self, chosen: Any) -> Statistic:
        """Return some of the rows."""
        return (
            self._replace(ell=self.ell[chosen]) if self.weights is None else self._replace(weights=self.weights[chosen])
        )

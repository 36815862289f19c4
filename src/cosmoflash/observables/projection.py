"""Linear maps of the multipoles: bin averages, survey windows and correlation functions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.numbers import as_numbers, as_real
from cosmoflash.core.portable import Floats
from cosmoflash.core.prepared import namespace_of
from cosmoflash.core.spline import lagrange_band
from cosmoflash.observables import expansion, options

ELLS = (0, 2, 4)
TAIL = 1e-3
"""A tail beyond a model's range is dropped if it changes no row by this much, and refused otherwise."""
MAX_ENTRIES = 10**8
SEPARATIONS = (15.0, 400.0)
_ROOM_FOR_DISTORTION = 0.8  # of the highest k
_POINTS_IN_A_BIN = 8
_ENTRIES_AT_ONCE = 2**21


class Sampled(NamedTuple):
    """A projection as a matrix on a few wavenumbers, shape ``(multipoles * len(k), rows)``."""

    k: Floats
    matrix: Floats
    shape: tuple[int, ...]

    def apply(self, spectra: Any) -> Any:
        """Project an array of spectra at ``k``, or each one in a dictionary."""
        if isinstance(spectra, Mapping):
            return {name: self.apply(values) for name, values in spectra.items()}
        lead = spectra.shape[: -1 if len(self.matrix) == len(self.k) else -2]
        return (
            namespace_of(spectra)
            .matmul(spectra.reshape(*lead, len(self.matrix)), self.matrix)
            .reshape(lead + self.shape)
        )

    def result_size(self, z: Any) -> int:
        """Return how many values one cosmology gives at some redshifts, unless that is over the limit."""
        options.require_points(np.size(z), self.shape[-1])
        return int(np.size(z)) * self.matrix.shape[1]


def _nodes(low: float, high: float) -> Floats:
    """Return wavenumbers between which six-point interpolation follows the acoustic peaks to 5e-5."""
    k = np.geomspace(low, high, 4000)
    count = np.cumsum((3.5 / k + 125 / (1 + (k / 0.33) ** 4)) * np.gradient(k))
    return np.interp(np.linspace(count[0], count[-1], max(6, int(count[-1] - count[0]) + 2)), count, k)


def typical_spectrum(k: Floats) -> Floats:
    """Return the rough shape of a galaxy spectrum with some shot noise, by which a window's tail is judged."""
    return k / (1 + (k / 0.018) ** 2) ** 1.05 + 2e-4


def tail_shares(weighted: Floats) -> Floats:
    """Return the most that dropping the columns from each one on, or fewer, changes each row, as a share of the row.

    ``weighted`` has the shape ``(rows, ..., columns)``, and the result ``(rows, columns)``.
    """
    rows = weighted.reshape(len(weighted), -1, weighted.shape[-1])
    change = np.abs(rows[..., ::-1].cumsum(axis=-1)).sum(axis=1) / (np.abs(rows).sum(axis=(1, 2)) + 1e-300)[:, None]
    return np.maximum.accumulate(change, axis=1)[:, ::-1]


def require_entries(count: int, what: str) -> None:
    """Refuse a matrix that is too large, before it is made."""
    if count > MAX_ENTRIES:
        raise InputError(f"{what} has {count:,} entries, over the limit of {MAX_ENTRIES:,} for a projection.")


def refuse_tail(what: str, share: float, reach: str) -> None:
    """Raise if a tail is too large to drop."""
    if not share < TAIL:
        raise OutOfRangeError(
            f"{what} has a share of {share:.2g} beyond {reach}, and only a tail under {TAIL:g} is accepted."
        )


def _checked_ells(name: str, ells: Sequence[int]) -> list[int]:
    if not len(ells) or len(set(ells)) < len(ells) or not set(ells) <= set(ELLS):
        raise InputError(f"{name} must be some of 0, 2 and 4, each once; it is {list(ells)}.")
    return [ELLS.index(ell) for ell in ells]


def _bin_rule(edges: Any, high: float, unit: str, smooth_over: float) -> tuple[Floats, Floats]:
    """Return points in each bin, and their weights by volume. ``edges`` is a list, or pairs of ends."""
    given = as_real("edges", edges, unit)
    given = options.axis("edges", given.ravel(), 0, high, unit).reshape(given.shape)
    ends = given if given.ndim == 2 else np.c_[given.ravel()[:-1], given.ravel()[1:]]
    if ends.shape[1:] != (2,) or not len(ends) or (ends[:, 1] <= ends[:, 0]).any():
        raise InputError("edges must increase, and make at least one bin.")
    count = int(_POINTS_IN_A_BIN * np.clip(np.ptp(ends, axis=1).max() / smooth_over, 1, 20))
    require_entries(len(ELLS) * len(ends) * count, f"the average over {len(ends):,} bins")
    nodes, weights = expansion.gauss(count)
    points = ends[:, :1] + np.ptp(ends, axis=1)[:, None] * nodes
    weights = weights * points**2
    return points, weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Projection:
    """A linear map of P0, P2 and P4, for an emulator's ``prepare_projected``. Make one with a class method."""

    where: Floats
    """Increasing wavenumbers or separations, shape ``(rows, n)``, or ``(1, n)`` if all rows share them."""
    multipoles: NDArray[np.intp]
    """The places in `ELLS` of the multipoles that each row takes, shape ``(rows, m)``."""
    weights: Floats
    """Shape ``(rows, m, n)``."""
    shape: tuple[int, ...]
    """The shape of the result."""
    in_separation: bool = False

    @classmethod
    def _per_multipole(cls, points: Floats, weights: Floats, ells: Sequence[int]) -> Projection:
        multipoles = np.repeat(_checked_ells("ells", ells), len(points))[:, None]
        where, weights = (np.tile(part, (len(ells), 1)) for part in (points, weights))
        return cls(where, multipoles, weights[:, None], (len(ells), len(points)))

    @classmethod
    def points(cls, k: Any, *, ells: Sequence[int] = ELLS) -> Projection:
        """Return some multipoles at wavenumbers in h/Mpc, shape ``(len(ells), len(k))``."""
        points = options.axis("k", k, 0, 50, "h/Mpc").reshape(-1, 1)
        return cls._per_multipole(points, np.ones_like(points), ells)

    @classmethod
    def bins(cls, edges: Any, *, ells: Sequence[int] = ELLS) -> Projection:
        """Return averages over the volume of shells in k, shape ``(len(ells), bins)``."""
        return cls._per_multipole(*_bin_rule(edges, 50, "h/Mpc", 0.03), ells)

    @classmethod
    def window(cls, matrix: Any, k: Any, *, ells: Sequence[int] = ELLS, wide_angle: Any = None) -> Projection:
        """Return ``matrix @ wide_angle @ P``, where P is the multipoles ``ells`` at ``k``, laid end to end.

        Rows are never renormalised.
        """
        k = options.axis("the window's k", k, 0, 1e3, "h/Mpc").ravel()
        full = np.atleast_2d(as_real("the window", matrix))
        require_entries(max(full.size, len(full) * len(ells) * len(k)), "the window")
        if wide_angle is not None:
            extra = as_numbers("the wide-angle matrix", wide_angle)
            if extra.ndim != 2 or len(extra) != full.shape[-1]:
                raise InputError(
                    f"the window has {full.shape[-1]} columns, but the wide-angle matrix has shape {extra.shape}."
                )
            require_entries(max(extra.size, len(full) * extra.shape[1]), "the wide-angle matrix")
            full = full @ extra
        if full.ndim != 2 or not len(full) or full.shape[1] != len(ells) * len(k) or not np.isfinite(full).all():
            raise InputError(
                f"the window must be finite, with {len(ells)} × {len(k)} columns for its multipoles and k; "
                f"it has shape {full.shape}."
            )
        order, multipoles = np.argsort(k), np.tile(_checked_ells("ells", ells), (len(full), 1))
        return cls(k[None, order], multipoles, full.reshape(len(full), len(ells), len(k))[..., order], (len(full),))

    @classmethod
    def correlation(cls, s: Any = None, *, edges: Any = None, ells: Sequence[int] = ELLS) -> Projection:
        """Return ξ_ℓ at separations ``s``, or averaged between ``edges``, in Mpc/h; shape ``(len(ells), n)``."""
        if (s is None) == (edges is None):
            raise InputError("give either the separations s or the edges of their bins.")
        if s is None:
            points, weights = _bin_rule(edges, 1e4, "Mpc/h", 15)
            options.axis("s", [points.min(), points.max()], *SEPARATIONS, "Mpc/h")
        else:
            points = options.axis("s", as_real("s", s, "Mpc/h").ravel(), *SEPARATIONS, "Mpc/h")[:, None]
            weights = np.ones_like(points)
        return replace(cls._per_multipole(points, weights, ells), in_separation=True)

    def rows(self, keep: Any) -> Projection:
        """Return the projection onto some of the flattened rows."""
        weights = self.weights[keep]
        where = self.where if len(self.where) == 1 else self.where[keep]
        return Projection(where, self.multipoles[keep], weights, (len(weights),), self.in_separation)

    def _parts(self, entries_a_row: int) -> Iterator[Projection]:
        """Yield consecutive rows, few enough at a time that the memory stays small."""
        step = max(1, _ENTRIES_AT_ONCE // max(entries_a_row, self.weights[0].size))
        return (self.rows(slice(start, start + step)) for start in range(0, len(self.weights), step))

    def sampled(self, k_range: tuple[float, float], *, distorted: bool = False, isotropic: bool = False) -> Sampled:
        """Return the matrix for a model that covers ``k_range``. With ``isotropic``, the model has only a monopole."""
        comfortable = k_range[1] * (_ROOM_FOR_DISTORTION if distorted else 1)
        if self.in_separation:
            from cosmoflash.observables.hankel import hankel_transforms

            k = _nodes(max(k_range[0], 1e-3), min(comfortable, 1.0))
            from_nodes = hankel_transforms(ELLS, np.unique(self.where), k)
        else:
            k, from_nodes = self._interpolation(k_range, comfortable)
        require_entries(len(self.weights) * len(ELLS) * len(k), f"the map to {len(self.weights):,} values")
        matrix, done = np.zeros((len(self.weights), len(ELLS), len(k))), 0
        for part in self._parts(self.where.shape[1] * len(k) * (len(self.where) > 1)):
            rows = done + np.arange(len(part.weights))[:, None]
            matrix[rows, part.multipoles] = part.weights @ from_nodes(part.where, part.multipoles[:, :1])
            done += len(rows)
        return Sampled(k, matrix[:, : 1 if isotropic else 3].reshape(len(matrix), -1).T, self.shape)

    def _kept_range(self, k_range: tuple[float, float], comfortable: float) -> tuple[float, float]:
        """Return the lowest and highest wavenumber that count, and refuse a large tail beyond the model's range."""
        low, high = k_range[0] / (1 + options.ROUNDING), k_range[1] * (1 + options.ROUNDING)
        beyond, reach = 0.0, 0.0
        for part in self._parts(0):
            weighted = part.weights * typical_spectrum(part.where)[:, None]
            above = tail_shares(weighted)
            below = (tail_shares(weighted[..., ::-1])[:, ::-1] * (part.where < low)).max(axis=1, keepdims=True)
            beyond = max(beyond, (below + above * (part.where > high)).max())
            # Stop short of the table's end if only a tail lies there, so that the Alcock–Paczynski effect has room.
            counts = (above > 1e-7) & ((part.where <= comfortable * (1 + options.ROUNDING)) | (above + below >= TAIL))
            reach = max(reach, (part.where * counts).max())
        refuse_tail("the window or a bin", beyond, f"the model's range of k, [{k_range[0]:g}, {k_range[1]:g}] h/Mpc")
        lowest = self.where[(self.where >= low) & self._used()].min(initial=k_range[1])
        return lowest, max(lowest, min(reach, high))

    def _used(self) -> NDArray[np.bool_]:
        return np.asarray(self.weights.any(axis=(0, 1)) if len(self.where) == 1 else self.weights.any(axis=1))

    def _interpolation(
        self, k_range: tuple[float, float], comfortable: float
    ) -> tuple[Floats, Callable[[Floats, Any], Floats]]:
        """Return wavenumbers to evaluate, and the function that gives the map from them to any others."""
        low, high = self._kept_range(k_range, comfortable)
        grid = _nodes(*k_range)  # the same for every projection, so that several can share one evaluation
        slack = 1 + options.ROUNDING
        first, last = int(np.searchsorted(grid, low * slack)) - 1, int(np.searchsorted(grid, high / slack))
        nodes = grid[max(min(first, last - 5), 0) : max(last, 5) + 1]
        wanted = np.unique(np.append(self.where[(low <= self.where) & (self.where <= high)], low))
        nodes = wanted if len(wanted) <= len(nodes) else nodes

        def from_nodes(k: Floats, multipole: Any) -> Floats:
            spread = lagrange_band(nodes, np.clip(k, low, high).ravel()).dense().T.reshape(*k.shape, -1)
            return spread * ((low <= k) & (k <= high))[..., None]

        return nodes, from_nodes

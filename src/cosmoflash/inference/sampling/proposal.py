"""A normalised density that is close to a posterior, to propose jumps from and to bridge to the evidence."""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from cosmoflash.core.portable import NUMPY, Floats
from cosmoflash.inference.density import Density
from cosmoflash.inference.modes import Modes
from cosmoflash.inference.priors import Bends
from cosmoflash.inference.sampling.mixture import Mixture, Rows, fitted

_MOST_ROWS = 8000
_WIDE_SHARE, _MODES_SHARE = 0.1, 0.04
_MISSED = 2.5  # how far a polynomial can miss in the tails, in its typical misses
_MOST_INPUTS, _MOST_CUBIC_INPUTS = 15, 9
_NARROWER = 0.9  # the share of a parameter's conditional width from which a shear is worth having
_MARGIN = 0.3  # of a bend's width; a shear follows the bend of its own column no nearer to the end than this
_FELT, _THIN = 0.05, 0.25  # a bend turns a ridge if its slope departs so far from one, and the ridge is so thin
_REACH = 100.0  # standard deviations, beyond which a shear stays as it is


@cache
def _factors(inputs: int, degree: int) -> NDArray[np.intp]:
    """Return the factors of each monomial, as places among a one and the inputs."""
    return np.array(list(combinations_with_replacement(range(inputs + 1), degree))).T


class Shear(NamedTuple):
    """A polynomial of some columns. Taking it from another one straightens a curved ridge, and keeps every volume.

    It relates the shares of the priors' ranges. In u itself, a ridge turns sharply wherever it nears an end of one.
    """

    column: int
    bend: Bends
    inputs: list[int]
    centre: Floats
    whiten: Floats
    degree: int
    coefficients: Floats

    def terms(self, x: Floats) -> Floats:
        """Return the monomials, in order of their degree."""
        z = (x[:, self.inputs] - self.centre) @ self.whiten
        z = np.vstack([np.ones(len(z)), np.clip(z.T, -_REACH, _REACH)])  # whole rows are far quicker to gather
        return np.asarray(reduce(np.multiply, (z[factor] for factor in _factors(len(self.inputs), self.degree)))).T

    def bent(self, share: Floats) -> Floats:
        """Return the column's u."""
        return self.bend.coordinate(share, _MARGIN * self.bend.softness) if self.bend.bounded else share

    def __call__(self, shares: Floats) -> Floats:
        """Return the shift of each row."""
        return self.bent(self.terms(shares) @ self.coefficients)


def _shears(rows: Rows, bends: Bends, given: int) -> list[Shear]:
    """Regress each of the last columns in turn on those that are left, starting with the one that they explain best."""
    rows, taught = Rows._make(part[np.argsort(rows.held, kind="stable")] for part in rows), int((~rows.held).sum())
    u, (shares, slopes) = rows.x, bends.share(NUMPY, rows.x)
    rows, bent = rows._replace(x=shares), slopes.min(axis=0) < -_FELT
    left, shears, scale = list(range(rows.x.shape[1])), [], np.sqrt(rows.weight)[:, None]
    if given <= _MOST_INPUTS < len(left) - 1:  # of many columns, those that the others explain best make the ridges
        standard = (rows.x - rows.x.mean(axis=0)) / (rows.x.std(axis=0) + 1e-300)
        explained = np.diag(np.linalg.inv(standard.T @ standard / len(standard) + 1e-9 * np.eye(len(left))))
        left[given:] = sorted(sorted(left[given:], key=lambda column: -explained[column])[: _MOST_INPUTS + 1 - given])

    def regressed(column: int) -> tuple[float, Shear]:
        inputs = [other for other in left if other != column]
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows.x[:, inputs].T)))
        whiten = axes / np.sqrt(np.maximum(variances, 1e-14 * variances[-1]) + 1e-300)
        shear = Shear(
            column,
            bends.of(column),
            inputs,
            rows.x[:, inputs].mean(axis=0),
            whiten,
            3 if len(inputs) <= _MOST_CUBIC_INPUTS else 2,
            np.empty(0),
        )
        design, y = shear.terms(rows.x) * scale, rows.x[:, column] * scale[:, 0]
        gram, moment = design[:taught].T @ design[:taught], y[:taught] @ design[:taught]
        counts = [math.comb(len(inputs) + degree, degree) for degree in range(shear.degree + 1)]
        ridge = 1e-3 * np.diag(np.arange(len(gram)) > 0)
        fits = [np.linalg.solve((gram + ridge)[:count, :count], moment[:count]) for count in counts]
        held = scale[taught:, 0]
        shifts = (shear.bent(design[taught:, : len(fit)] @ fit / held) for fit in fits)
        misses = [math.sqrt(np.cov(u[taught:, column] - shift, aweights=held**2)) + 1e-300 for shift in shifts]
        degree = 3 if misses[-1] < _NARROWER * misses[2] else 2
        degree = degree if misses[degree] < _NARROWER * misses[1] else 1
        return misses[degree] / misses[0], shear._replace(degree=degree, coefficients=fits[degree])

    curved = 0
    while max(given, 1) < len(left) <= _MOST_INPUTS + 1:
        unexplained, shear = min(map(regressed, left[given:]), key=lambda found: found[0])
        if unexplained > _NARROWER:
            break
        left.remove(shear.column)
        shears.append(shear)
        if shear.degree > 1 or (unexplained < _THIN and bent[[shear.column, *shear.inputs]].any()):
            curved = len(shears)
    return shears[:curved]  # any other linear one is a correlation, which the mixture has


def _all_shears(
    rows: Rows,
    modes: Modes,
    bends: Bends,
    layout: Sequence[tuple[NDArray[np.intp], int]],
    scouts: Callable[[list[int]], Floats] | None,
) -> tuple[list[list[Shear]], Rows]:
    """Return each factor's shears, and the rows that taught them. Where one is curved, the ``scouts`` join those."""

    def of(place: int, rows: Rows) -> list[Shear]:
        columns, given = layout[place]
        return _shears(rows._replace(x=rows.x[:, columns]), bends.of(columns), given)

    shears = [of(place, rows) for place in range(len(layout))]
    curved = [place for place, own in enumerate(shears) if any(shear.degree > 1 for shear in own)]
    if scouts and curved:
        far = scouts([layout[place][0][shear.column] for place in curved for shear in shears[place]])
        further = far, np.ones(len(far)), np.arange(len(far)) % 4 == 1, modes.distances(far).argmin(axis=0)
        rows = Rows._make(map(np.concatenate, zip(rows, further, strict=True)))
        for place in curved:
            shears[place] = of(place, rows)
    return shears, rows


def _straightened(x: Floats, bends: Bends, shears: Sequence[Shear]) -> Floats:
    straight, shares = x.copy(), bends.share(NUMPY, x)[0] if shears else x
    for shear in shears:
        straight[:, shear.column] -= shear(shares)
    return straight


def _curved(straight: Floats, bends: Bends, shears: Sequence[Shear]) -> Floats:
    """Invert `_straightened`."""
    x, shares = straight.copy(), bends.share(NUMPY, straight)[0] if shears else straight
    for shear in reversed(shears):
        x[:, shear.column] += shear(shares)
        shares[:, shear.column] = shear.bend.share(NUMPY, x[:, shear.column])[0]
    return x


class Factor(NamedTuple):
    """The density of some ``columns`` of the parameters, given the first few of those.

    Attributes
    ----------
    learned
        A mixture in the coordinates that the ``shears`` straighten.
    at_modes
        The Gaussians at the modes, which keep a share so that none is ever lost.
    """

    columns: NDArray[np.intp]
    bends: Bends
    shears: list[Shear]
    learned: Mixture
    at_modes: Mixture

    def log_density(self, u: Floats) -> Floats:
        """Return the log density of this factor's own parameters, given the shared ones."""
        x = u[:, self.columns]
        learned = np.log(1 - _MODES_SHARE) + self.learned.log_density(_straightened(x, self.bends, self.shears))
        return np.asarray(np.logaddexp(learned, np.log(_MODES_SHARE) + self.at_modes.log_density(x)))

    def redrawn(self, u: Floats, rng: np.random.Generator) -> Floats:
        """Return rows in which this factor's own parameters are drawn again."""
        u, x, given = u.copy(), u[:, self.columns], self.learned.given
        x[:, given:] = self.learned.redrawn(x, rng)
        x = _curved(x, self.bends, self.shears)
        if (plain := rng.random(len(x)) < _MODES_SHARE).any():
            x[plain, given:] = self.at_modes.redrawn(x[plain], rng)
        u[:, self.columns] = x
        return u


def _with_tails(mixture: Mixture, shears: Sequence[Shear]) -> Mixture:
    """Return a mixture with a wider copy of each component, and another that is wider where a shear may miss."""
    size, covariances = mixture.means.shape[1], mixture.covariances
    copies = [(_WIDE_SHARE, (1 + 1.5 / np.sqrt(size)) ** 2 * covariances)]
    if sheared := [shear.column for shear in shears if shear.degree > 1]:
        loose = covariances.copy()
        loose[:, sheared, sheared] *= _MISSED**2
        copies.append((_WIDE_SHARE, loose))
    copies.append((1 - _WIDE_SHARE * len(copies), covariances))
    weights = np.concatenate([share * mixture.weights for share, _ in copies])
    return Mixture(
        weights, np.vstack([mixture.means] * len(copies)), np.vstack([part for _, part in copies]), mixture.given
    )


class Proposal(NamedTuple):
    """A factor for the shared parameters, times one for each group of the others given those.

    Attributes
    ----------
    spread
        A square root of the covariance of the `straightened` draws, if any ridge is curved.
    """

    factors: list[Factor]
    size: int
    spread: Floats | None = None

    @classmethod
    def around(
        cls,
        modes: Modes,
        density: Density,
        seed: int,
        draws: Floats | None = None,
        weights: Any = 1.0,
        scouts: Callable[[list[int]], Floats] | None = None,
    ) -> Proposal:
        """Return the proposal of the modes alone, or of weighted draws with the shape ``(walkers, draws, size)``.

        ``scouts`` gives points far out on the ridges that some parameters follow. They teach the mixture too,
        whose tails would otherwise end with the draws.
        """
        size, rng = modes.centres.shape[1], np.random.default_rng([seed, 3])
        shared = np.flatnonzero(~np.any([np.zeros(size, bool), *density.groups], axis=0))
        layout = [(shared, 0)] * bool(len(shared))
        layout += [(np.append(shared, np.flatnonzero(group)), len(shared)) for group in density.groups]
        bends, shears = Bends(modes.softness, density.space.bounded), [list[Shear]() for _ in layout]
        if draws is not None:
            weight, held = np.broadcast_arrays(weights, (np.arange(len(draws)) % 4 == 1)[:, None], draws[..., 0])[:2]
            used = rng.permutation(np.flatnonzero(weight > 0.05))[:_MOST_ROWS]
            u = draws.reshape(-1, size)[used]
            rows = Rows(u, weight.ravel()[used], held.ravel()[used], modes.distances(u).argmin(axis=0))
            shears, rows = _all_shears(rows, modes, bends, layout, scouts)
        factors = []
        for (columns, given), own in zip(layout, shears, strict=True):
            roots = modes.roots[:, columns]
            covariances = roots @ roots.swapaxes(1, 2)
            learned = at_modes = Mixture(softmax(modes.log_mass / 2), modes.centres[:, columns], covariances, given)
            if draws is not None:
                straight = _straightened(rows.x[:, columns], bends.of(columns), own)
                learned = fitted(rows._replace(x=straight), given, rng)
            factors.append(Factor(columns, bends.of(columns), own, _with_tails(learned, own), at_modes))
        if not any(shears):
            return cls(factors, size)
        covariance = np.cov(cls(factors, size).straightened(rows.x).T, aweights=rows.weight)
        return cls(factors, size, np.linalg.cholesky(covariance + np.diag(1e-10 * np.diag(covariance) + 1e-24)))

    def log_density(self, u: Floats) -> Floats:
        """Return the normalised log density of each row."""
        return np.asarray(sum(factor.log_density(u) for factor in self.factors))

    def straightened(self, u: Floats) -> Floats:
        """Return rows in coordinates in which the ridges are straight. The change keeps every volume."""
        straight = u.copy()
        for columns, bends, shears, learned, _ in self.factors:
            straight[:, columns[learned.given :]] = _straightened(u[:, columns], bends, shears)[:, learned.given :]
        return straight

    def curved(self, straight: Floats) -> Floats:
        """Invert `straightened`."""
        u = straight.copy()
        for factor in self.factors:
            u[:, factor.columns] = _curved(u[:, factor.columns], factor.bends, factor.shears)
        return u

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Return independent draws."""
        u = np.zeros((count, self.size))
        for factor in self.factors:
            u = factor.redrawn(u, rng)
        return u

"""Straighten a posterior that lies along a thin, curved ridge.

A sampler with one metric diverges where a tight degeneracy curves. That happens where one of its parameters bends
into a prior's bound; CMB data make H0 a tight, non-linear function of the densities, w and wa; and galaxy data make
b1 one of the amplitude and the other biases. Shifting some coordinates by a function of the others removes the curves
and keeps every volume, so the posterior is unchanged however rough that function is.
"""

from typing import NamedTuple

import numpy as np

from cosmoflash.core.portable import NUMPY, Array, Floats, Namespace
from cosmoflash.core.tracing import JAX
from cosmoflash.inference.optimise import Gaussian
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.sampling.polynomial import levelled, monomials, term_count
from cosmoflash.inference.sampling.series import LocalSeries
from cosmoflash.parameters import target_of

_NEAR_A_BOUND = 3.8  # standard deviations
_THIN = 3.0  # the marginal width over the conditional one, from which a curve matters
_SLIGHT, _WORST_MISFIT, _FURTHEST = 0.2, 2.0, 100.0  # conditional widths
_WIDTHS = (1.4, 0.6, 0.3)  # of the starts, in turn: the Gaussian is too wide where the curvature at the mode vanishes
_MOST_RIDGES = 3
_WEAKEST_PULL = 0.5  # conditional widths for each standard deviation of another parameter
_MOST_INPUTS = 5
_SECANT_STEPS = 3
_STEP = 1e-6


class Polynomial(NamedTuple):
    """A shift along ``direction``, whose inputs ``deviation @ whiten`` do not depend on that direction."""

    whiten: Floats
    degree: int
    coefficients: Floats
    direction: Floats

    def terms(self, xp: Namespace, deviation: Array) -> Array:
        """Return the monomials."""
        return monomials(xp, levelled(xp, xp.matmul(deviation, self.whiten)), self.degree)

    def __call__(self, xp: Namespace, deviation: Array) -> Array:
        """Return the shift."""
        return xp.matmul(self.terms(xp, deviation), self.coefficients[:, None]) * self.direction


class Reparametrised:
    """A posterior in straight coordinates, with the methods of `Posterior` that samplers use."""

    def __init__(self, posterior: Posterior, gaussian: Gaussian, series: LocalSeries | None = None) -> None:
        self.posterior, self.series = posterior, series
        self.centre, root, self.softness = gaussian
        covariance = root @ root.T
        room = np.minimum(self.centre, 1 - self.centre) / np.sqrt(np.diag(covariance))
        near = posterior.space.bounded & (room < _NEAR_A_BOUND)
        below, self.origin, above = (self._bent(NUMPY, self.centre + step) for step in (-_STEP, 0, _STEP))
        self.near, self.rate = near, np.maximum((above - below) / (2 * _STEP), 0.1)
        self.carry = np.zeros_like(covariance)  # how the other coordinates follow those near a bound
        self.carry[np.ix_(near, ~near)] = np.linalg.solve(
            covariance[np.ix_(near, near)], covariance[np.ix_(near, ~near)]
        )
        self.shifts: list[Polynomial] = []
        with np.errstate(invalid="ignore"):  # a point that the emulators refuse is left out
            self._follow_ridges(covariance)

    def _bent(self, xp: Namespace, u: Array) -> Array:
        return self.posterior.space.bent(xp, u, self.softness)

    def _carried(self, xp: Namespace, u: Array) -> tuple[Array, Array]:
        """Return the coordinates once they follow the bends, and their deviations in proportion to the parameters'."""
        if not self.near.any():
            return u, u - self.centre
        lag = self.near * ((self._bent(xp, u) - self.origin) / self.rate - (u - self.centre))
        u = u + xp.matmul(lag, self.carry)
        return u, u - self.centre + lag

    def curved(self, xp: Namespace, u: Array) -> Array:
        """Map straight coordinates, which may have leading axes, to those of `Space`."""
        for shift in reversed(self.shifts):
            u = u + shift(xp, self._carried(xp, u)[1])
        return self._carried(xp, u)[0]

    def unbounded(self, u: Array, softness: Array) -> Array:
        """Return the log density, from the local series if there is one."""
        return (self.series or self.posterior).unbounded(self.curved(JAX, u), softness)

    def slope(self, u: Floats, softness: Floats) -> tuple[float, Floats]:
        """Return the log density and its gradient, with no further compilation."""
        value, gradient = (self.series or self.posterior).slope(self.curved(NUMPY, u), softness)
        steps = _STEP * np.eye(len(u))
        return value, (self.curved(NUMPY, u + steps) - self.curved(NUMPY, u - steps)) @ gradient / (2 * _STEP)

    def _follow_ridges(self, covariance: Floats) -> None:
        """Straighten the thinnest ridges of each galaxy sample's bias, and then those of the cosmology."""
        names = self.posterior.names
        cosmological = np.array([target_of(name) in self.posterior.box for name in names])
        widths, left = np.sqrt(np.diag(covariance)), np.ones(len(names), bool)
        samples = [np.isin(names, sample.inputs + sample.linear) for sample in self.posterior.term.samples]
        for group in (*samples, cosmological):
            for _ in range(_MOST_RIDGES):
                precision = np.zeros_like(covariance)
                precision[np.ix_(left, left)] = np.linalg.inv(covariance[np.ix_(left, left)])
                thinness = widths * np.sqrt(np.diag(precision)) * (group & ~self.near)
                if thinness.max() < _THIN:
                    break
                place = thinness.argmax()
                # One conditional width of this parameter, with those that came before following it.
                direction = covariance @ precision[place] / np.sqrt(precision[place, place])
                direction[left & (np.arange(len(left)) != place)], left[place] = 0, False
                pull = np.abs(precision[place]) * widths / np.sqrt(precision[place, place]) * (cosmological & left)
                others = [other for other in np.argsort(-pull)[:_MOST_INPUTS] if pull[other] > _WEAKEST_PULL]
                if group is not cosmological:  # a bias enters squared, so it can matter where its pull vanishes
                    others += [*np.flatnonzero(group & left)]
                if others and (shift := self._crest(covariance, direction, others)):
                    self.shifts.append(shift)

    def _crest(self, covariance: Floats, direction: Floats, others: list[int]) -> Polynomial | None:
        """Return the shift to the highest point along a direction, if a polynomial of ``others`` gives most of it."""
        whiten = np.zeros((len(covariance), len(others)))
        whiten[others] = np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(others, others)])).T
        degree = 3 if len(others) <= _MOST_INPUTS else 2
        shift, terms = Polynomial(whiten, degree, np.empty(0), direction), term_count(len(others), degree)
        for width in _WIDTHS:
            # At each start, the remaining parameters are at their conditional means.
            draws = width * np.random.default_rng(0).normal(size=(3 * terms + 20, len(others)))
            starts = self.centre + draws @ (covariance @ whiten).T
            lengths = self._to_crest(starts, direction)
            usable = np.abs(lengths) < _FURTHEST
            if usable.sum() < 2 * terms:
                continue
            design, lengths = shift.terms(NUMPY, self._carried(NUMPY, starts[usable])[1]), lengths[usable]
            found = np.linalg.lstsq(design, lengths)[0]
            size, misfit = (np.sqrt((values**2).mean()) for values in (lengths, design @ found - lengths))
            if misfit < _WORST_MISFIT:
                return shift._replace(coefficients=found) if size > _SLIGHT and misfit < 0.4 * size else None
        return None

    def _to_crest(self, starts: Floats, direction: Floats) -> Floats:
        """Return how far the highest point along a direction lies from each start, by the secant method."""
        lengths, before, curvature = np.zeros(len(starts)), None, np.ones(len(starts))
        for _ in range(_SECANT_STEPS):
            points = starts + np.outer(lengths, direction)
            slopes = np.array([self.slope(u, self.softness)[1] @ direction for u in points])
            if before is not None:
                curvature = np.clip(curvature * (1 - slopes / before), 0.2, 10)
            lengths, before = lengths + slopes / curvature, slopes
        return lengths

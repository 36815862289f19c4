"""Mixtures of Gaussians, with their conditional densities, and their fit to weighted draws."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from cosmoflash.core.portable import Floats

_MOST_COMPONENTS = 32
_EM_STEPS = 20
_WORTHWHILE = 0.01  # in the mean log density of draws that were held out


def _log_sum(terms: Floats) -> Floats:
    highest = terms.max(axis=-1, keepdims=True)
    return np.asarray(np.log(np.exp(terms - highest).sum(axis=-1)) + highest[..., 0])


class Mixture:
    """The density of a vector's last entries, given its first ``given`` ones, under a mixture of Gaussians."""

    def __init__(self, weights: Floats, means: Floats, covariances: Floats, given: int) -> None:
        self.weights, self.means, self.covariances, self.given = weights, means, covariances, given
        self._roots = np.linalg.cholesky(covariances)
        inverse = np.linalg.inv(self._roots)
        self._whiten, self._shift = inverse.reshape(-1, means.shape[1]).T, (inverse @ means[..., None])[..., 0]
        scales = np.log(np.sqrt(2 * np.pi) * np.einsum("kii->ki", self._roots))
        self._first, self._last = np.log(weights) - scales[:, :given].sum(axis=1), -scales[:, given:].sum(axis=1)

    def whitened(self, x: Floats) -> Floats:
        """Return the rows as each component whitens them, shape ``(rows, components, size)``."""
        return np.asarray((x @ self._whiten).reshape(len(x), *self._shift.shape) - self._shift)

    def _log_terms(self, z: Floats) -> tuple[Floats, Floats]:
        """Return each component's weighted log density of the first entries, and of them all."""
        first = self._first - 0.5 * np.einsum("nki,nki->nk", z[..., : self.given], z[..., : self.given])
        return first, first + self._last - 0.5 * np.einsum("nki,nki->nk", z[..., self.given :], z[..., self.given :])

    def shares(self, x: Floats) -> Floats:
        """Return the chance that each row comes from each component."""
        return np.asarray(softmax(self._log_terms(self.whitened(x))[1], axis=1))

    def log_density(self, x: Floats) -> Floats:
        """Return the conditional log density of each row."""
        first, whole = self._log_terms(self.whitened(x))
        return _log_sum(whole) - _log_sum(first)

    def redrawn(self, x: Floats, rng: np.random.Generator) -> Floats:
        """Return new last entries for each row."""
        first, _ = self._log_terms(z := self.whitened(x))
        chosen = (first + rng.gumbel(size=first.shape)).argmax(axis=1)
        z = np.c_[z[np.arange(len(x)), chosen, : self.given], rng.normal(size=(len(x), x.shape[1] - self.given))]
        return np.asarray(self.means[chosen] + np.einsum("nij,nj->ni", self._roots[chosen], z))[:, self.given :]


def _expectation_maximisation(x: Floats, weight: Floats, shares: Floats, given: int) -> Mixture:
    """Fit whitened rows, starting from each one's ``shares`` in the components.

    Each covariance is drawn a little towards the components' mean one, so that none collapses on a repeated row.
    """
    size = x.shape[1]
    terms = np.c_[(x[:, :, None] * x[:, None]).reshape(len(x), -1), x]
    for _ in range(_EM_STEPS if shares.shape[1] > 1 else 1):
        shares = shares * weight[:, None]
        shares = shares[:, shares.sum(axis=0) >= min(2 * size, shares.sum(axis=0).max())]
        counts = shares.sum(axis=0)
        moments = shares.T @ terms / counts[:, None]
        means = moments[:, -size:]
        spread = moments[:, :-size].reshape(-1, size, size) - means[:, :, None] * means[:, None] + 1e-10 * np.eye(size)
        borrowed = 0.3 * (size / (counts + size))[:, None, None]
        covariances = (1 - borrowed) * spread + borrowed * np.average(spread, axis=0, weights=counts)
        precisions = np.linalg.inv(covariances)
        pulls = (precisions @ means[..., None])[..., 0]
        levels = np.log(counts) - 0.5 * (np.linalg.slogdet(covariances)[1] + (pulls * means).sum(axis=1))
        shares = softmax(terms @ np.c_[-0.5 * precisions.reshape(len(means), -1), pulls].T + levels, axis=1)
    return Mixture(counts / counts.sum(), means, covariances, given)


def _halved(x: Floats, weight: Floats, mixture: Mixture, rng: np.random.Generator) -> Floats:
    """Return each row's shares once each component is cut in two, across a direction in which it is most skewed."""
    sides, shares = [], mixture.shares(x)
    for z, share in zip(mixture.whitened(x).swapaxes(0, 1), shares.T * weight, strict=True):
        z, share, rows = z[share > 0.01], share[share > 0.01], z
        skew = ((z[:, :, None] * z[:, None]).reshape(len(z), x.shape[1] ** 2).T * share) @ z
        axes = np.linalg.eigh(skew.T @ skew)[1][:, -2:]
        sides.append(rows @ (axes @ rng.normal(size=axes.shape[1])) > 0)
    side = np.transpose(sides)
    return np.c_[shares * side, shares * ~side]


class Rows(NamedTuple):
    """Weighted draws, whether each is ``held`` out to choose the number of components, and its nearest mode."""

    x: Floats
    weight: Floats
    held: NDArray[np.bool_]
    mode: NDArray[np.intp]


def fitted(rows: Rows, given: int, rng: np.random.Generator) -> Mixture:
    """Double the components for as long as that helps on the rows that are held out, then fit them all."""
    centre, spread = (
        np.average(rows.x, axis=0, weights=rows.weight),
        np.atleast_2d(np.cov(rows.x.T, aweights=rows.weight)),
    )
    root = np.linalg.cholesky(spread + np.diag(1e-10 * np.diag(spread) + 1e-24))
    whitened = (rows.x - centre) @ np.linalg.inv(root).T
    x, weight = whitened[~rows.held], rows.weight[~rows.held]

    def scored(shares: Floats) -> tuple[Mixture, float]:
        mixture = _expectation_maximisation(x, weight, shares, given)
        return mixture, float(np.average(mixture.log_density(whitened[rows.held]), weights=rows.weight[rows.held]))

    best, score = scored(np.ones((len(x), 1)))
    if len(common := np.argsort(-np.bincount(rows.mode))[:4]) > 1:
        trial, found = scored(1e-6 + (rows.mode[~rows.held, None] == common))
        best, score = (trial, found) if found > score + _WORTHWHILE else (best, score)
    while 2 * len(best.weights) <= _MOST_COMPONENTS:
        trial, found = scored(_halved(x, weight, best, rng))
        if found < score + _WORTHWHILE:
            break
        best, score = trial, found
    best = _expectation_maximisation(whitened, rows.weight, best.shares(whitened), given)
    return Mixture(best.weights, centre + best.means @ root.T, root @ best.covariances @ root.T, given)

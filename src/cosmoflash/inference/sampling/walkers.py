"""Walkers that move together, so that every evaluation of the density is a batch."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.portable import Floats
from cosmoflash.inference.density import Density
from cosmoflash.inference.modes import Modes
from cosmoflash.inference.sampling.proposal import Proposal

_DIVERGENCE = 1000.0  # in energy, as in Stan
_STROLL = 2.2  # over the root of the dimension, in standard deviations; about three steps in ten are accepted


class Trajectories(NamedTuple):
    """Each walker's gradient at its start, its chance of acceptance (NaN if it met a wall), and whether it diverged."""

    gradient: Floats
    acceptance: Floats
    divergent: NDArray[np.bool_]


class Jumps(NamedTuple):
    """The mean chance of acceptance, the first draw offered to each walker, and its log density and proposal's."""

    chance: float
    offers: Floats
    log_densities: Floats


def scattered(density: Density, modes: Modes, chosen: NDArray[np.intp], rng: np.random.Generator) -> Floats:
    """Return a draw from the Gaussian of each chosen mode, drawn in towards it until the density is not far lower."""
    centres, z = modes.centres[chosen], rng.normal(size=(len(chosen), density.size))
    trials = centres + np.array([0, 0.05, 0.2, 0.5, 1])[:, None, None] * np.einsum("nij,nj->ni", modes.roots[chosen], z)
    values = density.values(np.vstack(trials), modes.softness).reshape(len(trials), -1)
    furthest = ((values >= values[0] - 2 * density.size - 5) * np.arange(len(trials))[:, None]).max(axis=0)
    return np.asarray(trials[furthest, np.arange(len(chosen))])


class Walkers:
    """Positions in the coordinates of `Space`, with four moves that each leave the density as it is.

    Where the density is zero, as beyond an emulator's limit, there is a wall: a move into it is just refused.
    """

    def __init__(self, density: Density, softness: Floats, position: Floats, value: Floats) -> None:
        self._density, self._softness = density, softness
        self.position, self.value = position.copy(), value.copy()

    def _accept(self, position: Floats, value: Floats, log_ratio: Floats, rng: np.random.Generator) -> Floats:
        chance = np.exp(np.minimum(log_ratio, 0))
        taken = rng.random(len(chance)) < chance
        self.position[taken], self.value[taken] = position[taken], value[taken]
        return np.asarray(chance)

    def jump(self, proposal: Proposal, count: int, rng: np.random.Generator) -> Jumps:
        """Make some Metropolis–Hastings jumps to independent draws."""
        draws = proposal.draw(count * len(self.value), rng)
        values = self._density.values(draws, self._softness)
        proposed = proposal.log_density(draws)
        weights, weight = values - proposed, self.value - proposal.log_density(self.position)
        chances = []
        for position, value, new in zip(*(np.split(part, count) for part in (draws, values, weights)), strict=True):
            chances.append(self._accept(position, value, new - weight, rng))
            weight = np.where(self.value == value, new, weight)
        first = slice(len(self.value))
        return Jumps(float(np.mean(chances)), draws[first], np.array([values[first], proposed[first]]))

    def jump_in_groups(self, proposal: Proposal, rng: np.random.Generator) -> None:
        """Let each group of parameters jump alone, which works however many groups there are."""
        for factor in proposal.factors[-len(self._density.groups) :] if self._density.groups else ():
            draws = factor.redrawn(self.position, rng)
            values = self._density.values(draws, self._softness)
            back = factor.log_density(self.position) - factor.log_density(draws)
            self._accept(draws, values, values - self.value + back, rng)

    def stroll(self, proposal: Proposal, rng: np.random.Generator) -> None:
        """Make one random step along the straightened ridges. It frees a walker where the proposal is too thin."""
        assert proposal.spread is not None
        length = _STROLL / np.sqrt(proposal.size) * np.exp(rng.uniform(-1, 0.2, (len(self.value), 1)))
        step = length * rng.normal(size=self.position.shape) @ proposal.spread.T
        draws = proposal.curved(proposal.straightened(self.position) + step)
        values = self._density.values(draws, self._softness)
        self._accept(draws, values, values - self.value, rng)

    def glide(self, root: Floats, step: Floats, count: int, rng: np.random.Generator) -> Trajectories:
        """Make one move of Hamiltonian Monte Carlo (Neal 2011, arXiv:1206.1901), with each walker's own ``step``."""
        position, momentum = self.position.copy(), rng.normal(size=self.position.shape)
        value, gradient = self._density.slopes(position, self._softness)
        first, energy = gradient.copy(), 0.5 * (momentum**2).sum(axis=1) - self.value
        error = np.where(np.isfinite(value), 0.0, np.inf)
        for _ in range(count):
            if not len(rows := np.flatnonzero(error < _DIVERGENCE)):
                break
            momentum[rows] += 0.5 * step[rows, None] * gradient[rows] @ root
            position[rows] += step[rows, None] * momentum[rows] @ root.T
            value[rows], gradient[rows] = self._density.slopes(position[rows], self._softness)
            momentum[rows] += 0.5 * step[rows, None] * gradient[rows] @ root
            error[rows] = 0.5 * (momentum[rows] ** 2).sum(axis=1) - value[rows] - energy[rows]
        chance, walled = self._accept(position, value, -error, rng), np.isinf(value)
        return Trajectories(first, np.where(walled, np.nan, chance), (error >= _DIVERGENCE) & ~walled)

"""Search the whole prior for a density's modes, and check that draws give each one its weight."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import NUMPY, Floats
from cosmoflash.inference.climbing import climb, roots_at
from cosmoflash.inference.compiling import on_batches
from cosmoflash.inference.density import Density, Slopes
from cosmoflash.inference.priors import UNIT_SPREAD

_SOFTNESS = 0.4  # of the posterior's standard deviation
_WAVE, _MOST_WAVES = (48, 2048), 6  # the fewest and the most climbs in a wave
_WORK = 1e9  # for one step of a whole wave, in bytes times parameters, so that a cheap density gets more climbs
_DRAWS_FOR_A_START = 16
_NEGLIGIBLE = 10.0  # in ln of the mass
_NEW_MASS = 0.05
_MOST_MODES = 48
_VALLEY = 0.5  # in ln p
_CORE_DRAWS = 1024


class NowhereError(InputError):
    """The density is zero at every point that was tried."""


class Modes(NamedTuple):
    """The Gaussian at each mode, heaviest first, in the coordinates of `Space` at this ``softness``.

    Attributes
    ----------
    complete
        Whether the last wave of climbs found next to nothing new.
    """

    centres: Floats
    roots: Floats
    log_mass: Floats
    softness: Floats
    complete: bool = True

    def only(self, chosen: Any) -> Modes:
        """Return some of the modes."""
        return self._replace(centres=self.centres[chosen], roots=self.roots[chosen], log_mass=self.log_mass[chosen])

    def distances(self, u: Floats) -> Floats:
        """Return the square of each row's distance from each mode in standard deviations, shape ``(modes, rows)``."""
        return np.asarray((((u - self.centres[:, None]) @ np.linalg.inv(self.roots).swapaxes(1, 2)) ** 2).sum(axis=-1))


def _starts(density: Density, softness: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return draws from the prior where the density is not zero: half of them the best of many, and half any."""
    x = density.space.from_unit_cube(rng.random((_DRAWS_FOR_A_START * count, density.size)))
    u = density.space.unconstrain(x, softness)
    values = density.values(u, softness)
    order = np.argsort(-values)[: np.isfinite(values).sum()]
    return np.asarray(u[np.append(order[: count // 2], rng.permutation(order[count // 2 :])[: count // 2])])


def _near_typical(density: Density, softness: Floats, rng: np.random.Generator) -> Floats:
    """Return the first point, ever further from the typical one, at which the density is not zero; or no row."""
    spread = np.linspace(0, 0.5, 256)[:, None] * rng.normal(size=(256, density.size))
    u = density.space.unconstrain(density.typical, softness) + spread
    return np.asarray(u[np.isfinite(density.values(u, softness))][:1])


def _merged(slopes: Slopes, known: Modes, u: Floats, values: Floats) -> tuple[Modes, float]:
    """Add the summits that a valley parts from every known mode. Also return their share of the mass."""
    modes, before = known, len(known.centres)
    for place in np.argsort(-values)[: np.isfinite(values).sum()]:
        point, value = u[place : place + 1], values[place]
        if len(modes.centres):
            if value < modes.log_mass.max() - _NEGLIGIBLE:  # even if it were as wide as the prior
                break
            distances = modes.distances(point)[:, 0]
            if distances.min() < 1:
                continue
            near = modes.centres[np.argsort(distances)[:4]]
            heights = slopes(np.vstack(near + np.linspace(0, 0.75, 4)[:, None, None] * (point - near)))[0].reshape(
                4, -1
            )
            if ((heights > value - _VALLEY).all(axis=0)).any():
                continue
        root = roots_at(slopes, point)
        mass = value + np.linalg.slogdet(np.sqrt(2 * np.pi) * root)[1]
        centres, roots, masses = map(np.concatenate, zip(modes[:3], (point, root, mass), strict=True))
        modes = Modes(centres, roots, masses, modes.softness)
    kept = np.argsort(-modes.log_mass)[: min(_MOST_MODES, (modes.log_mass > modes.log_mass.max() - _NEGLIGIBLE).sum())]
    new_share = softmax(modes.log_mass)[before:].sum()
    return modes.only(kept), float(new_share)


def _none(size: int, softness: Floats) -> Modes:
    return Modes(np.empty((0, size)), np.empty((0, size, size)), np.empty(0), softness)


def _sharpened(density: Density, modes: Modes) -> Modes:
    """Return the modes again, in coordinates whose bends are narrower than the heaviest one."""
    softness = _SOFTNESS * np.linalg.norm(modes.roots[0], axis=1)
    u = density.space.unconstrain(density.space.constrain(NUMPY, modes.centres, modes.softness)[0], softness)
    slopes = partial(density.slopes, softness=softness)
    summits = climb(slopes, u, roots_at(slopes, u), 1e-4)
    return _merged(slopes, _none(density.size, softness), *summits[:2])[0]


@on_batches()
def search(density: Density, seed: int = 0, *, quick: bool = False) -> Modes:
    """Climb from waves of points all over the prior, until one wave adds little to what the others found.

    A ``quick`` search has small waves.
    """
    density.start_compiling()
    rng, softness = np.random.default_rng([seed, 1]), np.full(density.size, _SOFTNESS * UNIT_SPREAD)
    slopes, wave = (
        partial(density.slopes, softness=softness),
        int(np.clip(_WORK * (not quick) / density.cost / density.size, *_WAVE)),
    )
    starts = np.vstack([_near_typical(density, softness, rng), _starts(density, softness, wave - 1, rng)])
    if not len(starts):
        raise NowhereError("the posterior is zero wherever it was tried; check the priors against one another.")
    if not len(starts := starts[np.isfinite(slopes(starts)[0])]):
        raise InputError(
            "the posterior's gradient is not finite wherever it was tried; look in your likelihood for a square root, "
            "logarithm or division at zero, even in the unused branch of a jax.numpy.where."
        )
    modes, root, new_share = _none(density.size, softness), roots_at(slopes, starts[:1])[0], 1.0
    for _ in range(_MOST_WAVES):
        summits = climb(slopes, starts, root, 1e-2)
        hopeful = summits.position[summits.value >= summits.value.max() - 100]
        modes, new_share = _merged(slopes, modes, *climb(slopes, hopeful, 3 * root, 1e-3)[:2])
        if new_share < _NEW_MASS or not len(starts := _starts(density, softness, wave, rng)):
            new_share = 0.0
            break
        root = modes.roots[0]
    return _sharpened(density, _sharpened(density, modes))._replace(complete=new_share < _NEW_MASS)


def misweighted(density: Density, modes: Modes, u: Floats, effective: float, seed: int) -> tuple[Floats, float] | None:
    """Return a mode that some draws ``u`` give the wrong weight, and the ratio of their weight to the right one.

    The mass in the core of each mode is integrated by importance sampling, which needs no chain to have been there.
    ``effective`` is the number of independent draws.
    """
    if len(modes.centres) < 2:
        return None
    rng, core = np.random.default_rng([seed, 2]), density.size + 1.0
    z = rng.normal(size=(_CORE_DRAWS, density.size))
    z = z[(z**2).sum(axis=1) < core]
    modes = modes.only(softmax(modes.log_mass) > 1e-3)
    values = density.values(np.concatenate(modes.centres[:, None] + z @ modes.roots.swapaxes(1, 2)), modes.softness)
    log_weights = values.reshape(-1, len(z)) + 0.5 * (z**2).sum(axis=1) + np.linalg.slogdet(modes.roots)[1][:, None]
    right = softmax(logsumexp(log_weights, axis=1))
    counts = (modes.distances(u) < core).mean(axis=1) * effective
    expected = right * counts.sum()
    variance = np.maximum(expected, counts) + expected**2 * (softmax(log_weights, axis=1) ** 2).sum(axis=1)
    excess = (np.abs(counts - expected) - 0.15 * np.maximum(expected, counts)) / np.sqrt(variance + 1)
    if excess[worst := int(np.argmax(excess))] < 4:
        return None
    return modes.centres[worst], float(counts[worst] / expected[worst])

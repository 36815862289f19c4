"""Pathfinder (Zhang et al. 2022, arXiv:2108.03782), with Pareto-smoothed importance resampling."""

import time

import jax
import numpy as np
from arviz_stats.base import array_stats
from blackjax.vi import pathfinder
from scipy.special import softmax

from cosmoflash.core.portable import Array
from cosmoflash.inference.density import Density
from cosmoflash.inference.modes import Modes
from cosmoflash.inference.sampling.settings import Sampled

_PROPOSALS = 4  # for each draw that is kept


def approximate(target: Density, modes: Modes, seed: int, paths: int, draws: int) -> Sampled:
    """Run L-BFGS from points around the heaviest mode, and resample the best Gaussian along each path."""
    centre, root, key = modes.centres[0], modes.roots[0], jax.random.key(seed)

    def density(z: Array) -> Array:
        return target.traced(centre + root @ z, modes.softness)

    def path(key: Array) -> tuple[Array, Array, Array]:
        first, second, third = jax.random.split(key, 3)
        start = jax.random.normal(first, centre.shape)
        state, _ = pathfinder.approximate(second, density, start, num_samples=40, maxiter=12, maxls=20)
        z, log_q = pathfinder.sample(third, state, _PROPOSALS * draws)
        return z, jax.lax.map(density, z, batch_size=draws // 10 or 1), log_q

    run = jax.jit(path).lower(key).compile()
    start = time.process_time()
    z, log_p, log_q = (np.concatenate(part) for part in zip(*map(run, jax.random.split(key, paths)), strict=True))
    usable = np.isfinite(log_p - log_q)
    facts = {"divergences": 0, "sampling_cpu_seconds": time.process_time() - start}
    if usable.sum() < max(draws, 100):
        return Sampled(np.tile(centre, (paths, draws, 1)), facts | {"k_hat": 99.0, "importance_ess": 0.0})
    smoothed, k_hat = array_stats.psislw((log_q - log_p)[usable])  # it takes minus the log weights
    weights = softmax(smoothed)
    chosen = np.random.default_rng(seed).choice(np.flatnonzero(usable), (paths, draws), p=weights)
    facts |= {"k_hat": min(float(k_hat), 99.0), "importance_ess": 1 / ((weights**2).sum() + 1 / chosen.size)}
    return Sampled(centre + z[chosen] @ root.T, facts)

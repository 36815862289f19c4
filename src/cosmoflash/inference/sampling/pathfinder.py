"""Pathfinder (Zhang et al. 2022, arXiv:2108.03782), with Pareto-smoothed importance resampling."""

import time
from typing import NamedTuple

import jax
import numpy as np
from arviz_stats.base import array_stats
from blackjax.vi import pathfinder
from scipy.special import softmax

from cosmoflash.core.portable import Array, Floats
from cosmoflash.inference.compiling import outermost
from cosmoflash.inference.optimise import Gaussian
from cosmoflash.inference.sampling.ridge import Reparametrised

RELIABLE_K_HAT = 0.7
_PROPOSALS = 4  # for each draw that is kept


class Approximation(NamedTuple):
    """Resampled draws in straight coordinates, shape ``(paths, draws, parameters)``, and how far to trust them."""

    position: Floats
    log_density: Floats
    k_hat: float
    effective: float
    cpu_seconds: float


def approximate(target: Reparametrised, gaussian: Gaussian, key: Array, paths: int, draws: int) -> Approximation:
    """Run L-BFGS from dispersed points in whitened coordinates, and resample the best Gaussian along each path."""

    def density(z: Array) -> Array:
        return target.unbounded(gaussian.centre + gaussian.root @ z, gaussian.softness)

    def path(key: Array) -> tuple[Array, Array, Array]:
        first, second, third = jax.random.split(key, 3)
        start = jax.random.normal(first, gaussian.centre.shape)
        state, _ = pathfinder.approximate(second, density, start, num_samples=40, maxiter=12, maxls=20)
        z, log_q = pathfinder.sample(third, state, _PROPOSALS * draws)
        return z, jax.lax.map(density, z, batch_size=draws // 10 or 1), log_q

    run = outermost(path).lower(key).compile()
    start = time.process_time()
    z, log_p, log_q = (np.concatenate(part) for part in zip(*map(run, jax.random.split(key, paths)), strict=True))
    usable = np.isfinite(log_p - log_q)
    if usable.sum() < max(draws, 100):
        return Approximation(
            np.tile(gaussian.centre, (paths, draws, 1)), np.full((paths, draws), -np.inf), np.inf, 0.0, 0.0
        )
    smoothed, k_hat = array_stats.psislw((log_q - log_p)[usable])  # it takes minus the log weights
    weights = softmax(smoothed)
    chosen = np.random.default_rng(np.asarray(jax.random.key_data(key))).choice(
        np.flatnonzero(usable), (paths, draws), p=weights
    )
    effective = 1 / ((weights**2).sum() + 1 / chosen.size)
    return Approximation(
        gaussian.centre + z[chosen] @ gaussian.root.T,
        log_p[chosen],
        float(k_hat),
        effective,
        time.process_time() - start,
    )

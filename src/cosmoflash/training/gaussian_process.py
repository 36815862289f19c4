"""The teacher: a Gaussian process, which makes more of a few hundred runs than a network does."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

from cosmoflash.core.portable import Array, Floats

MAX_RUNS = 2000
"""Above this, or above a recipe's ``teacher_rows`` if that is more, a network learns from the runs alone."""
TUNING_ROWS = 1200
"""At most this many rows choose the kernel's parameters."""
_ITERATIONS = 150
_ROWS_FOR_A_METRIC = 3
"""The kernel learns a full metric, and not just length scales, once there are this many rows for each entry."""
_OUTLIER = 8.0
"""A run that the others miss by this many times the 95th percentile is taken for a solver's glitch."""
_CHUNK = 4096


def _distance(left: Array, right: Array) -> Array:
    return jnp.sqrt(jnp.maximum((left * left).sum(1)[:, None] + (right * right).sum(1) - 2 * left @ right.T, 1e-30))


def _kernel(hyper: Any, left: Array, right: Array) -> Array:
    """Return Matérn-7/2 under a learned metric, a linear trend, and a faint, short Matérn-3/2 for ripples."""
    metric = (jnp.eye(left.shape[1]) + hyper["shear"]) * jnp.exp(hyper["scale"])
    short = jnp.exp(hyper["short"])
    r = _distance(left @ metric, right @ metric)
    s = _distance(left * short, right * short)
    ripples = jnp.exp(hyper["ripples"]) * (1 + s) * jnp.exp(-s)
    return (1 + r * (1 + r * (0.4 + r / 15))) * jnp.exp(-r) + 0.01 * (1 + left @ right.T) + ripples


def _covariance(hyper: Any, x: Array, noise: Array) -> Array:
    return _kernel(hyper, x, x) + jnp.diag(jnp.exp(hyper["noise"]) * noise + 1e-13)


def _inverse(covariance: Array) -> tuple[Array, Array]:
    """Return the inverse, and the log determinant per row."""
    root = jnp.linalg.cholesky(covariance)
    half = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True)
    return half.T @ half, 2 * jnp.log(jnp.diag(root)).mean()


@jax.jit
def _evidence(hyper: Any, x: Array, y: Array, noise: Array) -> tuple[Array, Any]:
    """Return minus the log evidence per row, with one amplitude for all columns profiled out, and its gradient."""
    covariance, pull_back = jax.vjp(lambda hyper: _covariance(hyper, x, noise), hyper)
    inverse, volume = _inverse(covariance)
    solved = inverse @ y
    misfit = (y * solved).sum()
    return jnp.log(misfit) + volume, pull_back(inverse / len(x) - solved @ solved.T / misfit)[0]


def _tune(hyper: Any, x: Floats, y: Floats, noise: Floats) -> Any:
    """Return better parameters for the kernel."""
    size = x.shape[1]
    shear = 0.5 * (len(x) >= _ROWS_FOR_A_METRIC * size**2) * (1 - np.eye(size))
    flat, unflatten = ravel_pytree(hyper)
    pace = np.asarray(
        ravel_pytree(
            {"scale": np.ones(size), "shear": shear, "short": np.full(size, 3.0), "ripples": 5.0, "noise": 5.0}
        )[0]
    )
    worst = float(_evidence(hyper, x, y, noise)[0]) + 1

    def objective(step: Floats) -> tuple[float, Floats]:
        value, gradient = _evidence(unflatten(flat + pace * step), x, y, noise)
        return (float(value), pace * np.asarray(ravel_pytree(gradient)[0])) if np.isfinite(value) else (worst, 0 * step)

    options = {"maxfun": _ITERATIONS // 2, "maxcor": 30}
    return unflatten(
        flat + pace * minimize(objective, np.zeros(len(flat)), jac=True, method="L-BFGS-B", options=options).x
    )


def _left_out(hyper: Any, x: Floats, y: Floats, noise: Floats) -> Floats:
    inverse = _inverse(_covariance(hyper, x, noise))[0]
    return np.linalg.norm(inverse @ y / jnp.diag(inverse)[:, None], axis=1)


def teach(x: Floats, y: Floats, points: Floats) -> Floats:
    """Return the labels of ``points``. Inputs are standardised."""
    size, noise = x.shape[1], np.ones(len(x))
    hyper = {
        "scale": np.full(size, -1.5),
        "shear": np.zeros((size, size)),
        "short": np.full(size, -0.5),
        "ripples": -14.0,
        "noise": -16.0,
    }
    with jax.enable_x64(True):
        some = np.random.default_rng(0).permutation(len(x))[:TUNING_ROWS] if len(x) > TUNING_ROWS else slice(None)
        hyper = _tune(hyper, x[some], y[some], noise[some])
        missed = _left_out(hyper, x, y, noise)
        noise[missed > _OUTLIER * np.percentile(missed, 95)] = np.exp(-hyper["noise"]) * 1e-3
        hyper = _tune(hyper, x[some], y[some], noise[some])
        weights = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(_covariance(hyper, x, noise)), y)
        label = jax.jit(lambda chunk: _kernel(hyper, chunk, x) @ weights)
        labels = [np.asarray(label(points[start : start + _CHUNK])) for start in range(0, len(points), _CHUNK)]
        return np.concatenate(labels)

"""A Gaussian process, which makes more of a few hundred runs than a network does."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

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
_ROWS_FOR_A_METRIC = 3
"""The kernel learns a full metric, and not just length scales, once there are this many rows for each entry."""
_OUTLIER = 8.0
"""A run that the others miss by this many times the 95th percentile is taken for a solver's glitch."""
_GLITCH_SHARE, _FEWEST_TO_JUDGE = 0.4, 60
_CHUNK = 4096


def _distance(lib: Any, left: Array, right: Array) -> Array:
    return lib.sqrt(lib.maximum((left * left).sum(1)[:, None] + (right * right).sum(1) - 2 * left @ right.T, 1e-30))


def _matern(lib: Any, r: Array) -> Array:
    """Return the Matérn-7/2 kernel."""
    return (1 + r * (1 + r * (0.4 + r / 15))) * lib.exp(-r)


def _stationary(lib: Any, hyper: Any, left: Array, right: Array) -> Array:
    metric = (lib.eye(left.shape[1]) + hyper["shear"]) * lib.exp(hyper["scale"])
    short = lib.exp(hyper["short"])
    s = _distance(lib, left * short, right * short)
    ripples = lib.exp(hyper["ripples"]) * (1 + s) * lib.exp(-s)
    return _matern(lib, _distance(lib, left @ metric, right @ metric)) + ripples


def _stationary_start(rows: int, size: int) -> dict[str, tuple[Any, Any]]:
    shear = 0.5 * (rows >= _ROWS_FOR_A_METRIC * size**2) * (1 - np.eye(size))
    scale, short = np.full(size, -1.5), np.full(size, -0.5)
    return {
        "scale": (scale, 1),
        "shear": (0 * shear, shear),
        "short": (short, 3),
        "ripples": (-14.0, 5),
        "noise": (-16.0, 5),
    }


def _warped(lib: Any, hyper: Any, left: Array, right: Array) -> Array:
    def warp(x: Array) -> Array:
        step = hyper["step"] * lib.tanh(lib.exp(hyper["sharpness"]) * (x - hyper["middle"]))
        return (lib.expm1(lib.minimum(hyper["bend"] * x, 50)) / hyper["bend"] + step) * lib.exp(hyper["scale"])

    one, other = ((x - hyper["origin"]) * lib.exp(hyper["gain"]) for x in (left, right))
    return _matern(lib, _distance(lib, warp(left), warp(right))) * (1 + one @ other.T)


def _warped_start(rows: int, size: int) -> dict[str, tuple[Any, Any]]:
    start = {"scale": -1.5, "gain": -1.0, "bend": 0.01} | dict.fromkeys(("origin", "step", "sharpness", "middle"), 0.0)
    return {name: (np.full(size, value), 1) for name, value in start.items()} | {"noise": (-14.0, 2)}


class Kernel(NamedTuple):
    """A covariance, to which a linear trend is added.

    ``start`` gives each of its parameters' first value and pace, which are tuned twice for so many ``iterations``.
    """

    function: Callable[[Any, Any, Array, Array], Array]
    start: Callable[[int, int], dict[str, tuple[Any, Any]]]
    iterations: int

    def between(self, lib: Any, hyper: Any, left: Array, right: Array) -> Array:
        """Return the covariance of two sets of rows."""
        return self.function(lib, hyper, left, right) + 0.01 * (1 + left @ right.T)

    def among(self, lib: Any, hyper: Any, x: Array, noise: Array) -> Array:
        """Return the covariance of the training rows, with their noise."""
        covariance = self.between(lib, hyper, x, x)
        return covariance + lib.diag(lib.exp(hyper["noise"]) * noise + 1e-13 * lib.diag(covariance))


STATIONARY = Kernel(_stationary, _stationary_start, 75)
"""Matérn under a learned metric, and a faint, short one for ripples: for runs that fill a box."""
WARPED = Kernel(_warped, _warped_start, 50)
"""Matérn in bent inputs, times a linear kernel: for an effect that is an amplitude times a shape of uneven pace."""


def _inverse(covariance: Array) -> tuple[Array, Array]:
    """Return the inverse, and the log determinant per row."""
    root = jnp.linalg.cholesky(covariance)
    half = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True)
    return half.T @ half, 2 * jnp.log(jnp.diag(root)).mean()


@partial(jax.jit, static_argnums=0)
def _evidence(kernel: Kernel, hyper: Any, x: Array, y: Array, noise: Array) -> tuple[Array, Any]:
    """Return minus the log evidence per row, with one amplitude for all columns profiled out, and its gradient."""
    covariance, pull_back = jax.vjp(lambda hyper: kernel.among(jnp, hyper, x, noise), hyper)
    inverse, volume = _inverse(covariance)
    solved = inverse @ y
    misfit = (y * solved).sum()
    return jnp.log(misfit) + volume, pull_back(inverse / len(x) - solved @ solved.T / misfit)[0]


def _tune(kernel: Kernel, hyper: Any, x: Floats, y: Floats, noise: Floats) -> Any:
    """Return better parameters for the kernel."""
    flat, unflatten = ravel_pytree(hyper)
    paces = {name: pace * np.ones_like(value) for name, (value, pace) in kernel.start(*x.shape).items()}
    pace = np.asarray(ravel_pytree(paces)[0])
    worst = float(_evidence(kernel, hyper, x, y, noise)[0]) + 1

    def objective(step: Floats) -> tuple[float, Floats]:
        value, gradient = _evidence(kernel, unflatten(flat + pace * step), x, y, noise)
        return (float(value), pace * np.asarray(ravel_pytree(gradient)[0])) if np.isfinite(value) else (worst, 0 * step)

    options = {"maxfun": kernel.iterations, "maxcor": 30}
    step = minimize(objective, np.zeros(len(flat)), jac=True, method="L-BFGS-B", options=options).x
    return jax.tree.map(np.asarray, unflatten(flat + pace * step))


def _left_out(kernel: Kernel, hyper: Any, x: Floats, y: Floats, noise: Floats) -> Floats:
    inverse = np.linalg.inv(kernel.among(np, hyper, x, noise))
    return np.linalg.norm(inverse @ y / np.diag(inverse)[:, None], axis=1)


def _without_glitches(kernel: Kernel, hyper: Any, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Drop any run that alone makes much of the misfit. A flexible kernel would bend to it, so this precedes tuning."""
    while len(x) > _FEWEST_TO_JUDGE:
        inverse = np.linalg.inv(kernel.among(np, hyper | {"noise": -11.0}, x, np.ones(len(x))))
        solved = inverse @ y
        shares = (solved**2).sum(axis=1) / np.diag(inverse) / (y * solved).sum()
        if shares.max() < _GLITCH_SHARE:
            break
        x, y = (np.delete(rows, shares.argmax(), axis=0) for rows in (x, y))
    return x, y


class GaussianProcess(NamedTuple):
    """The kernel and its parameters, the training rows, and their weights for each output."""

    kernel: Kernel
    hyper: dict[str, Floats]
    x: Floats
    weights: Floats

    def mean(self, lib: Any, points: Array) -> Array:
        """Return the prediction for some rows, with ``numpy`` or ``jax.numpy``. It needs float64."""
        return self.kernel.between(lib, self.hyper, points, self.x) @ self.weights


def fit(kernel: Kernel, x: Floats, y: Floats) -> GaussianProcess:
    """Return the process that best explains the columns of ``y``. Inputs are standardised."""
    hyper = {name: np.asarray(value) for name, (value, _) in kernel.start(*x.shape).items()}
    x, y = _without_glitches(kernel, hyper, x, y) if kernel is WARPED else (x, y)
    noise = np.ones(len(x))
    with jax.enable_x64(True):
        some = np.random.default_rng(0).permutation(len(x))[:TUNING_ROWS] if len(x) > TUNING_ROWS else slice(None)
        hyper = _tune(kernel, hyper, x[some], y[some], noise[some])
        if kernel is STATIONARY:  # among runs that crowd around a posterior, the far ones are missed with no glitch
            missed = _left_out(kernel, hyper, x, y, noise)
            noise[missed > _OUTLIER * np.percentile(missed, 95)] = np.exp(-hyper["noise"]) * 1e-3
        hyper = _tune(kernel, hyper, x[some], y[some], noise[some])
    return GaussianProcess(kernel, hyper, x, np.linalg.solve(kernel.among(np, hyper, x, noise), y))


def teach(x: Floats, y: Floats, points: Floats) -> Floats:
    """Return the labels of ``points``."""
    process = fit(STATIONARY, x, y)
    with jax.enable_x64(True):
        label = jax.jit(lambda chunk: process.mean(jnp, chunk))
        return np.concatenate([label(points[start : start + _CHUNK]) for start in range(0, len(points), _CHUNK)])

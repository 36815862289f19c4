"""The best fit, profile likelihoods, Fisher matrices, and the Gaussian approximation that whitens a posterior."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import minimize

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import NUMPY, Floats
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.priors import UNIT_SPREAD

Slope = Callable[[Floats], tuple[float, Floats]]
_STEP = 1e-5
_SOFTNESS = 0.4  # of the posterior's standard deviation
_TRIES = 200


class BestFit(NamedTuple):
    """The maximum of the posterior. ``point`` has the sampled parameters."""

    point: dict[str, float]
    log_posterior: float


class Gaussian(NamedTuple):
    """The coordinates of `Space`, at this ``softness``, are ``centre + root @ z``, with z near a unit normal."""

    centre: Floats
    root: Floats
    softness: Floats


def _start(posterior: Posterior, softness: Floats) -> Floats:
    rng, typical = np.random.default_rng(0), posterior.typical()
    for turn in range(_TRIES):
        u = posterior.space.unconstrain(typical, softness) + rng.normal(size=len(typical)) * 0.5 * turn / _TRIES
        if np.isfinite(np.append(*posterior.slope(u, softness))).all():
            return u
    with jax.enable_x64(True):
        posterior.term.log_likelihood(posterior.cosmology(typical))  # outside jit, an emulator says why it refuses
    raise InputError("the posterior is zero wherever it was tried; check the priors against one another.")


def _climb(slope: Slope, start: Floats, axes: Floats) -> tuple[Floats, float]:
    """Maximise over ``start + axes @ z``."""
    floor = slope(start)[0]

    def objective(z: Floats) -> tuple[Any, Floats]:
        value, gradient = slope(start + axes @ z)
        usable = np.isfinite(value) and np.isfinite(gradient).all()
        return (-value, -gradient @ axes) if usable else (100 * (1 + z @ z) - floor, 200 * z)

    if not np.isfinite(floor) or not axes.size:
        return start, floor
    found = minimize(
        objective, np.zeros(axes.shape[1]), jac=True, method="BFGS", options={"gtol": 1e-4, "maxiter": 1000}
    )
    return start + axes @ found.x, -float(found.fun)


def _root(slope: Slope, u: Floats) -> Floats:
    """Return a square root of the inverse curvature, from differences of the gradient."""
    curvature = np.array([slope(u - step)[1] - slope(u + step)[1] for step in _STEP * np.eye(len(u))]) / (2 * _STEP)
    values, axes = np.linalg.eigh(np.nan_to_num(curvature + curvature.T) / 2)
    return axes / np.sqrt(np.maximum(np.abs(values), UNIT_SPREAD**-2))


def laplace(posterior: Posterior) -> Gaussian:
    """Return the Gaussian at the mode of the density in unbounded coordinates."""
    softness = np.full(len(posterior.names), _SOFTNESS * UNIT_SPREAD)
    u = _start(posterior, softness)
    for turn in range(4):
        slope = partial(posterior.slope, softness=softness)
        u, _ = _climb(slope, u, _root(slope, u))
        if turn in (1, 2):
            x = constrained(posterior, u, softness)
            softness = _SOFTNESS * np.linalg.norm(_root(slope, u), axis=1)
            u = posterior.space.unconstrain(x, softness)
    return Gaussian(u, _root(slope, u), softness)


def constrained(posterior: Posterior, u: Floats, softness: Floats) -> Floats:
    """Return the parameters at unbounded coordinates, which may have leading axes."""
    return posterior.space.constrain(NUMPY, u, softness)[0]


def best_fit(posterior: Posterior, start: Gaussian | None = None) -> BestFit:
    """Return the maximum of the posterior density in the sampled parameters."""
    centre, root, softness = start or laplace(posterior)
    u, value = _climb(partial(posterior.slope, softness=softness, jacobian=0), centre, root)
    return BestFit(dict(zip(posterior.names, constrained(posterior, u, softness).tolist(), strict=True)), value)


def profile(posterior: Posterior, name: str, values: Iterable[float]) -> Floats:
    """Return Δχ² = −2 Δ ln(posterior) at each value of a sampled parameter, maximised over the others.

    Normal priors count as data. A value that the priors or the emulators exclude gives infinity.
    """
    if name not in posterior.names:
        raise InputError(f"{name} is not among the sampled parameters, {', '.join(posterior.names)}.")
    gaussian, place = laplace(posterior), posterior.names.index(name)
    slope = partial(posterior.slope, softness=gaussian.softness, jacobian=0)
    best = best_fit(posterior, gaussian)
    covariance = gaussian.root @ gaussian.root.T
    along = covariance[place] / covariance[place, place]
    low, high = posterior.priors[name].bounds
    variances, axes = np.linalg.eigh(covariance - np.outer(along, covariance[place]))
    axes = (axes * np.sqrt(np.abs(variances)))[:, 1:] * (np.arange(len(along)) != place)[:, None]

    def highest(value: float) -> float:
        shift = (
            posterior.space.unconstrain(posterior.vector(best.point | {name: value}), gaussian.softness)[place]
            - gaussian.centre[place]
        )
        starts = gaussian.centre + shift * along, gaussian.centre + shift * np.eye(len(along))[place]
        return _climb(slope, max(starts, key=lambda u: slope(u)[0]), axes)[1]

    return np.array([2 * (best.log_posterior - highest(value)) if low <= value <= high else np.inf for value in values])


def fisher(posterior: Posterior, point: Any = None, *, priors: bool = True) -> Floats:
    """Return minus the Hessian of ln L in the sampled parameters, by default at the best fit and with the priors.

    This is the observed information. For a forecast, give the likelihood noise-free data made at ``point``.
    """
    x = posterior.vector(best_fit(posterior).point if point is None else point)
    with jax.enable_x64(True):
        posterior.log_terms(x)  # raises, with the reason, outside the box
        return -np.asarray(jax.jit(jax.hessian(lambda x: sum(posterior.log_terms(x)[: 1 + priors])))(x))

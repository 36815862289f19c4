"""The best fit, profile likelihoods and Fisher matrices."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import differential_evolution

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import NUMPY, Floats
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.inference.climbing import DIFFERENCE, climb, curvatures
from cosmoflash.inference.compiling import keep_compiled_code
from cosmoflash.inference.density import Density, Slopes
from cosmoflash.inference.modes import Modes, NowhereError, search
from cosmoflash.inference.posterior import Posterior

_TOLERANCE = 1e-9  # in ln p
_POPULATION = 64
_FISHER_STEP = 1e-4  # of a conditional width


class BestFit(NamedTuple):
    """The maximum of the posterior. ``point`` has the sampled parameters."""

    point: dict[str, float]
    log_posterior: float


def modes_of(posterior: Posterior, seed: int = 0, *, quick: bool = False) -> Modes:
    """Return a posterior's modes, or say why an emulator refuses all of its prior."""
    try:
        return search(posterior.density, seed, quick=quick)
    except NowhereError:
        with jax.enable_x64(True):  # outside jit, an emulator gives its reason
            posterior.term.log_likelihood(posterior.cosmology(posterior.typical()))
        raise


def _along_a_wall(slopes: Slopes, start: Floats, root: Floats) -> tuple[Floats, float]:
    """Return the maximum near ``start`` and its value, with no gradient, which would point through the wall."""

    def cost(z: Floats) -> Floats:
        return np.asarray(np.minimum(-slopes(start + z.T @ root.T)[0], 1e100))

    population = np.random.default_rng(0).normal(size=(_POPULATION, len(start))) * (np.arange(_POPULATION) > 0)[:, None]
    settings = {"mutation": (0.4, 0.9), "recombination": 0.95, "tol": 0, "atol": 1e-3, "maxiter": 300, "polish": False}
    found = differential_evolution(
        cost, [(-50, 50)] * len(start), init=population, vectorized=True, updating="deferred", seed=0, **settings
    )
    return start + root @ found.x, -float(found.fun)


def best_fit(posterior: Posterior, modes: Modes | None = None, *, profiled: bool = False) -> BestFit:
    """Return the highest maximum of the posterior density in the sampled parameters, over the whole prior.

    With ``profiled``, parameters that are otherwise integrated out are at their best values too.
    """
    modes = modes or modes_of(posterior)
    slopes = partial(posterior.density.slopes, softness=modes.softness, jacobian=False, profiled=profiled)
    summits = climb(slopes, modes.centres, modes.roots, _TOLERANCE)
    highest = int(summits.value.argmax())
    u, value = summits.position[highest], float(summits.value[highest])
    if summits.walled[highest]:
        u, value = _along_a_wall(slopes, u, modes.roots[highest])
    x = np.clip(posterior.space.constrain(NUMPY, u, modes.softness)[0], *posterior.space.ends)  # against rounding
    return BestFit(dict(zip(posterior.names, x.tolist(), strict=True)), value)


def profile(posterior: Posterior, name: str, values: Iterable[float]) -> Floats:
    """Return Δχ² = −2 Δ ln(posterior) at each value of a sampled parameter, maximised over the others.

    Normal priors count as data. A value that the priors or the emulators exclude gives infinity.
    """
    if name not in posterior.names:
        raise InputError(f"{name} is not among the sampled parameters, {', '.join(posterior.names)}.")
    modes, place, values = modes_of(posterior), posterior.names.index(name), np.array(list(values), float)
    slopes = partial(posterior.density.slopes, softness=modes.softness, jacobian=False)
    (low, high), axis = posterior.priors[name].bounds, np.eye(len(posterior.names))[place]
    x = np.where(axis, np.clip(values, low, high)[:, None], posterior.typical())
    wanted, highest = posterior.space.unconstrain(x, modes.softness)[:, place], np.full(len(values), -np.inf)
    for centre, root in zip(modes.centres, modes.roots, strict=True) if len(values) else ():
        along = root @ root[place] / (root[place] @ root[place])
        others = (root - np.outer(along, root[place])) * (1 - axis)[:, None]
        starts = np.vstack([centre + np.outer(wanted - centre[place], direction) for direction in (along, axis)])
        highest = np.maximum(highest, climb(slopes, starts, others, _TOLERANCE).value.reshape(2, -1).max(axis=0))
    return np.where(
        (low <= values) & (values <= high), 2 * (best_fit(posterior, modes).log_posterior - highest), np.inf
    )


@keep_compiled_code()
def fisher(posterior: Posterior, point: Any = None, *, priors: bool = True) -> Floats:
    """Return minus the Hessian of ln L in the sampled parameters, with the priors.

    It is taken at ``point``; by default at the posterior's ``mock``, where it is the expected information, or else at
    the best fit.
    """
    x = posterior.vector(fiducial(posterior) if point is None else point)
    posterior.require_inside(x)
    space = posterior.space
    density = posterior.density if priors else Density(space, lambda x, _: posterior.log_terms(x)[0], x)
    rough = curvatures(density.gradients, x[None], DIFFERENCE * space.span * np.where(space.logarithmic, x, 1))[0]
    widths = np.minimum((np.abs(np.diag(rough)) + 1e-300) ** -0.5, space.span * np.where(space.logarithmic, x, 1))
    return np.asarray(curvatures(density.gradients, x[None], _FISHER_STEP * widths)[0])


def fiducial(posterior: Posterior) -> dict[str, float]:
    """Return the sampled parameters of the mock, or without one of the best fit."""
    if not posterior.mock:
        return best_fit(posterior).point
    cosmology = Cosmology.of_point(posterior.mock, posterior.supplier)
    return {name: float(cosmology[name]) for name in posterior.names}

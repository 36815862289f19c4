"""A Fisher forecast, as Gaussian chains, so that it is stored, plotted and compared as a fit is."""

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.inference.optimise import fiducial, fisher
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.results.chains import Chains
from cosmoflash.inference.results.facts import facts_at

_CHAINS, _DRAWS = 4, 4096
_STEP = 1e-3  # of a conditional width


def _root(information: Floats, names: list[str]) -> Floats:
    """Return a square root of the covariance, unless some direction is not measured."""
    scale = np.sqrt(np.abs(np.diag(information))) + 1e-300
    values, axes = np.linalg.eigh(information / scale / scale[:, None])
    if not values[0] > 1e-12:
        loose = [name for name, part in zip(names, axes[:, 0], strict=True) if abs(part) > 0.2]
        raise InputError(
            f"the Fisher matrix does not measure {' with '.join(loose)}; fix one, give it a normal prior, or sample."
        )
    return np.asarray(axes / np.sqrt(values) / scale[:, None])


def _slopes(posterior: Posterior, x: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """Return the further parameters at x, and their derivatives, which are one-sided at an emulator's limit."""
    values, (further, _) = posterior.density.details(np.vstack([x, x + np.diag(steps), x - np.diag(steps)]))
    ahead, behind = np.split((further[1:] - further[0]) / np.tile(steps, 2)[:, None], 2)
    return further[0], np.where(np.isfinite(values[1 : 1 + len(x), None]), ahead, -behind)


def forecast(posterior: Posterior) -> Chains:
    """Return draws with exactly the covariance of `fisher`, about the mock, or without one about the best fit.

    Normal priors count, and the bounds of priors do not. Derived parameters are linear in the sampled ones.
    """
    posterior.density.start_compiling()
    point, size = fiducial(posterior), len(posterior.names)
    x, information = posterior.vector(point), fisher(posterior, point)
    root = _root(information, posterior.names)
    rng = np.random.default_rng(0)
    z = ndtri(rng.permutation(qmc.Sobol(size, seed=rng).random(_CHAINS * _DRAWS)) + 2.0**-32)
    z = (z - z.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(z.T)))).T
    centre, slopes = _slopes(posterior, x, _STEP / np.sqrt(np.diag(information)))
    derived = (centre + z @ root.T @ slopes)[:, : len(posterior.derived_names)]
    columns = np.c_[x + z @ root.T, derived].T.reshape(-1, _CHAINS, _DRAWS)
    facts = facts_at(posterior, point) | {"method": "fisher", "divergences": 0, "fisher": information.tolist()}
    if near := [
        name
        for name, value, sigma in zip(posterior.names, x, np.linalg.norm(root, axis=1), strict=True)
        if np.abs(np.subtract(posterior.priors[name].bounds, value)).min() < 2 * sigma
    ]:
        facts["notes"] = [
            *posterior.notes,
            f"the forecast ignores the bounds on {', '.join(near)}, which lie within 2σ",
        ]
    return Chains(
        dict(zip((*posterior.names, *posterior.derived_names), columns, strict=True)),
        -0.5 * (z**2).sum(axis=1).reshape(_CHAINS, _DRAWS),
        dict.fromkeys(posterior.names, (-np.inf, np.inf)),
        facts | {"problems": []},
    )

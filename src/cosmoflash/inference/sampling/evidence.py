"""The evidence: a posterior's integral, over that of the priors as they were stated."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from cosmoflash.core.portable import Floats
from cosmoflash.inference.density import Density
from cosmoflash.inference.likelihoods.base import no_factor
from cosmoflash.inference.modes import Modes
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.priors import Space
from cosmoflash.inference.sampling.convergence import mixing
from cosmoflash.inference.sampling.proposal import Proposal

Estimate = tuple[float, float]
"""A logarithm and its standard error."""
_PROPOSALS, _MOST_ROUNDS = 4096, 8
_PRIOR_DRAWS = 2**14
_PRECISION = 0.02


def log_integral(density: Density, modes: Modes, u: Floats, seed: int) -> Estimate:
    """Return the density's integral by bridge sampling (Meng & Wong 1996), with Frühwirth-Schnatter's error (2004).

    ``u`` holds chains. The first half of each gives a mixture, which is bridged to the second half.
    """
    half, rng = u.shape[1] // 2, np.random.default_rng([seed, 6])
    proposal = Proposal.around(modes, density, seed, u[:, :half])

    def log_weights(rows: Floats) -> Floats:
        return np.asarray(density.values(rows, modes.softness) - proposal.log_density(rows))

    of_chains, of_proposals = log_weights(u[:, half:].reshape(-1, density.size)), np.empty(0)
    effective = float(np.clip(mixing(of_chains.reshape(len(u), -1))[0], 1, len(of_chains)))
    for _ in range(_MOST_ROUNDS):
        of_proposals = np.append(of_proposals, log_weights(proposal.draw(_PROPOSALS, rng)))
        estimate = _bridged(of_chains, effective, of_proposals)
        if estimate[1] < _PRECISION:
            break
    return estimate


def _bridged(of_chains: Floats, effective: float, of_proposals: Floats) -> Estimate:
    odds = np.log(effective / len(of_proposals))

    def terms(log_z: float) -> tuple[Floats, Floats]:
        return expit(log_z - of_chains - odds), expit(of_proposals + odds - log_z)

    def imbalance(log_z: float) -> float:
        ours, theirs = terms(log_z)
        return float(effective * ours.mean() - theirs.sum())

    both = np.append(of_chains, of_proposals[np.isfinite(of_proposals)])
    log_z = brentq(imbalance, both.min() - 1000, both.max() + 1000, maxiter=2000)
    counts = effective, len(of_proposals)
    variance = sum(
        part.var() / (part.mean() ** 2 + 1e-300) / count for part, count in zip(terms(log_z), counts, strict=True)
    )
    return float(log_z), float(np.sqrt(variance))


def stated_space(posterior: Posterior) -> Space:
    """Return the independent priors as they were asked for. One that cannot be normalised stays cut to the box."""
    return Space(
        [
            prior if prior.normal or np.isfinite(prior.bounds).all() else posterior.priors[name]
            for name, prior in posterior.asked.items()
        ]
    )


def log_prior_mass(posterior: Posterior, integrate: Callable[[Density], Estimate], seed: int) -> Estimate:
    """Return the integral of the whole prior, in the units of the posterior's density.

    It reaches beyond the emulators' box, where the likelihood counts as zero, so that the evidence does not depend on
    that box. Only a derived prior that needs an emulator ends with it. ``integrate`` serves if few draws pass those.
    """
    space = stated_space(posterior)
    widening = space.log_mass - posterior.space.log_mass

    if not posterior.derived_priors and all(term.log_prior is no_factor for term in posterior.term.members.values()):
        return widening, 0.0
    density = Density(
        space, lambda x, _: space.log_prior(x) + posterior.log_joint_prior(posterior.cosmology(x)), posterior.typical()
    )
    x = space.from_unit_cube(np.random.default_rng([seed, 7]).random((_PRIOR_DRAWS, density.size)))
    factors = density.details(x)[0] - space.log_prior(x)
    if np.isfinite(factors).any():
        total = logsumexp(factors)
        if (variance := np.exp(2 * (factors - total)).sum() - 1 / len(x)) < _PRECISION**2:
            return widening + float(total - np.log(len(x))), float(np.sqrt(max(variance, 0)))
    log_mass, error = integrate(density)
    return widening + log_mass, error

"""Reasons not to trust a fit: chains that have not converged, and a posterior that the emulators' box cuts off."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr

from cosmoflash.core.portable import Floats
from cosmoflash.core.prepared import Prepared
from cosmoflash.inference.posterior import W_PLUS_WA, Posterior
from cosmoflash.inference.priors import Prior
from cosmoflash.inference.results.chains import Chains
from cosmoflash.inference.sampling.convergence import FEWEST_EFFECTIVE, MOST_DIVERGENT, R_HAT
from cosmoflash.parameters import floor_of, is_stand_in, target_of

MOST_CUT = 0.01
RELIABLE_K_HAT = 0.7
_SOLVER = ", or add `solver: camb` to the analysis, which goes beyond the box"
_THINNED = 400
_FAR_FROM_A_FACE = 6.0  # standard deviations


def problems(chains: Chains) -> list[str]:
    """Return what is wrong with the sampling."""
    found, facts, statistics = [], chains.facts, chains.statistics
    if facts.get("k_hat", 0) > RELIABLE_K_HAT:
        found.append(
            f"Pathfinder's k-hat is {facts['k_hat']:.2f}, over {RELIABLE_K_HAT}: its approximation is unreliable; "
            "use the default method"
        )
    if statistics[worst := max(statistics, key=lambda name: statistics[name]["r_hat"])]["r_hat"] >= R_HAT:
        found.append(
            f"the chains have not converged: R-hat of {worst} is {statistics[worst]['r_hat']:.3f}, not under {R_HAT}; "
            "ask for more draws"
        )
    if statistics[worst := min(statistics, key=lambda name: statistics[name]["ess"])]["ess"] < FEWEST_EFFECTIVE:
        found.append(
            f"the chains have not converged: {worst} has only {statistics[worst]['ess']:.0f} effective samples; "
            "ask for more draws"
        )
    if not found and not facts.get("converged", True):
        found.append("the sampler reached its limit of work before it converged; narrow a prior, or fix a parameter")
    if (share := facts["divergences"] / (facts.get("trajectories") or chains.log_posterior.size)) > MOST_DIVERGENT:
        found.append(f"{share:.1%} of the draws diverged; raise the sampler's acceptance, or use the default method")
    return found


def share_beyond(values: Floats, face: float, bound: float, other_end: float) -> float:
    """Return the share of a posterior that lies between an upper face of the box and the prior's ``bound``.

    The draws are fitted with a normal distribution that is truncated at ``face`` and at ``other_end``.
    """
    x = (values - values.mean()) / values.std()
    ends = (np.array([other_end, face, bound]) - values.mean()) / values.std()
    if ends[1] > _FAR_FROM_A_FACE:
        return 0.0

    def log_mass(mean: float, sigma: float, low: float, high: float) -> float:
        mirror = -1 if low + high > 2 * mean else 1  # the lower tail keeps its precision
        low, high = sorted(mirror * (np.array([low, high]) - mean) / sigma)
        return float(log_ndtr(high) + np.log1p(-np.exp(min(log_ndtr(low) - log_ndtr(high), -1e-15))))

    def misfit(fit: Floats) -> float:
        return float(
            0.5 * ((x - fit[0]) ** 2).mean() / fit[1] ** 2 + np.log(fit[1]) + log_mass(fit[0], fit[1], ends[0], ends[1])
        )

    mean, sigma = minimize(misfit, np.array([0.0, 1.0]), bounds=[(-30, 30), (0.3, 10)]).x
    return float(-np.expm1(log_mass(mean, sigma, ends[0], ends[1]) - log_mass(mean, sigma, ends[0], min(ends[2], 1e6))))


def _limited(posterior: Posterior, chains: Chains) -> Iterator[tuple[str, Floats, tuple[float, float], Prior | None]]:
    """Yield each quantity that the emulators limit, with its draws, its range and any prior on it."""
    for name, prior in posterior.asked.items():
        ends = posterior.term.ranges.get(name) or posterior.range_of(name)
        yield name, chains[name].ravel(), ends, None if name in posterior.unstated else prior
    direct = {target_of(name) for name in posterior.names if np.isfinite(posterior.range_of(name)[0])}
    rows = np.linspace(0, chains.log_posterior.size - 1, _THINNED).astype(int)
    vectors = np.stack([chains[name].ravel()[rows] for name in posterior.names], axis=1)
    cosmologies = [posterior.cosmology(x) for x in vectors]
    solved_for = {target_of(name) for name in posterior.names if is_stand_in(name) and posterior.emulators.uses}
    boxed = {name for name in posterior.box if np.isfinite(posterior.range_of(name)).all()}
    for name in boxed & {*chains.samples, *solved_for} - direct:
        values = chains[name].ravel() if name in chains.samples else np.array([one[name] for one in cosmologies])
        yield name, values, posterior.range_of(name), posterior.derived_priors.get(name)
    for request in list(posterior.supplier.requests):
        prepared = request.function
        assert isinstance(prepared, Prepared)
        points = map(request.inputs, cosmologies)
        first = [prepared.margins(next(points)) for _ in range(20)]
        spread = np.array([[value for _, value in row] for row in first])
        room = [min(value - limit.low, limit.high - value) for limit, value in first[0]]
        if (room < 2 * _FAR_FROM_A_FACE * spread.std(axis=0)).any():  # the rest cost time, so only near a limit
            draws = np.array([[value for _, value in prepared.margins(point)] for point in points])
            for (limit, _), values in zip(first[0], draws.T, strict=True):
                stated = posterior.derived_priors.get(W_PLUS_WA) if limit.name == "w + wa" else None
                yield limit.name, values, (limit.low or -np.inf, limit.high), stated  # 0 is a natural floor


def cuts(posterior: Posterior, chains: Chains) -> list[str]:
    """Return each face of the emulators' box that is tighter than the prior and cuts off over 1% of the posterior."""
    found = {}
    for name, values, (low, high), prior in _limited(posterior, chains):
        least, most = prior.bounds if prior else (-np.inf, np.inf)
        least = max(least, floor_of(name))
        if values.std() <= 1e-9 * abs(values.mean()):
            continue
        for sign, face, bound, other in ((1, high, most, max(low, least)), (-1, low, least, min(high, most))):
            if (
                sign * (bound - face) > 1e-6 * values.std()
                and (share := share_beyond(sign * values, sign * face, sign * bound, sign * other)) > MOST_CUT
            ):
                remedy = f"state a prior on {name}" if name in posterior.unstated else "narrow the prior on purpose"
                remedy += _SOLVER * (name not in posterior.term.ranges)
                found[name, sign] = (
                    f"the emulators' limit {name} = {face:g} cuts off about {share:.0%} of the posterior; {remedy}"
                )
    return list(found.values())

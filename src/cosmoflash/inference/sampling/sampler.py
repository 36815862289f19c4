"""Draw from a posterior: find its modes, sample until converged, check the result, and save along the way."""

import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import NUMPY, Floats
from cosmoflash.inference.compiling import on_batches
from cosmoflash.inference.density import Density
from cosmoflash.inference.modes import Modes, misweighted, search
from cosmoflash.inference.optimise import best_fit, modes_of
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.results import diagnostics
from cosmoflash.inference.results.chains import Chains
from cosmoflash.inference.results.facts import chains_of, facts_at
from cosmoflash.inference.sampling import evidence, nested
from cosmoflash.inference.sampling.checkpoint import Checkpoint
from cosmoflash.inference.sampling.hmc_jumps import WALKERS, first_modes, sample_with_jumps
from cosmoflash.inference.sampling.settings import Progress, Sampled, Sampler
from cosmoflash.inference.sampling.walkers import scattered
from cosmoflash.readers.documents import checked

_ENDLESS = "the search kept finding new modes"
_WORST_EVIDENCE = 0.3  # the error of ln Z


def _starts(density: Density, modes: Modes, settings: Sampler, chosen: Any) -> Floats:
    """Return a start near each chosen mode. Pathfinder knows only the heaviest."""
    starts = scattered(density, modes, chosen, np.random.default_rng(settings.seed))
    if settings.start == "pathfinder":
        from cosmoflash.inference.sampling.pathfinder import approximate

        found = approximate(density, modes, settings.seed, 4, max(100, len(chosen))).position[0, : len(chosen)]
        starts = np.where(chosen[:, None] == 0, found, starts)
    return starts


def _run(
    method: str, density: Density, modes: Modes, settings: Sampler, checkpoint: Checkpoint, progress: Progress
) -> Sampled:
    """Run one method. Those of blackjax take seconds to import, so each is imported when it is wanted."""
    if method == "nested":
        return nested.sample_nested(density, modes.softness, settings, checkpoint, progress)
    if method == "hmc-jumps":
        starts = _starts(density, modes, settings, first_modes(modes, -(-WALKERS // settings.chains) * settings.chains))
        return sample_with_jumps(density, modes, starts, settings, checkpoint, progress)
    from cosmoflash.inference.sampling import markov, pathfinder

    if method == "pathfinder":
        return pathfinder.approximate(
            density, modes, settings.seed, settings.chains, settings.draws or markov.FIRST_DRAWS
        )
    starts = _starts(density, modes, settings, np.zeros(settings.chains, int))
    return markov.sample_with_blackjax(density, modes, starts, settings, checkpoint, progress)


def _checkpoint(density: Density, modes: Modes, identity: Any, path: PathLike | None, *, restart: bool) -> Checkpoint:
    near = modes.centres[0] + 0.1 * np.random.default_rng(0).normal(size=(4, density.size)) @ modes.roots[0].T
    return Checkpoint(
        Path(path) if path else None,
        hashlib.sha256(repr(identity).encode()).hexdigest(),
        lambda x: np.append(density.details(x)[0], np.log(modes.softness)),  # which defines the stored coordinates
        density.space.constrain(NUMPY, np.vstack([modes.centres[0], near]), modes.softness)[0],
        restart=restart,
    )


def _integral(density: Density) -> evidence.Estimate:
    """Return the logarithm of any density's integral."""
    modes = search(density)
    drawn = _run("hmc-jumps", density, modes, Sampler(), _checkpoint(density, modes, (), None, restart=True), _silent)
    value, error = evidence.log_integral(density, modes, drawn.position, 0)
    return value, error if drawn.facts["converged"] else max(error, 1.0)


def rough_draws(density: Density, modes: Modes, seed: int) -> Floats:
    """Return rows of parameters from a short run, whose convergence is not checked."""
    settings = Sampler(seed=seed, warmup=50, draws=200)
    drawn = _run("hmc-jumps", density, modes, settings, _checkpoint(density, modes, (), None, restart=True), _silent)
    return np.asarray(density.space.constrain(NUMPY, np.concatenate(drawn.position), modes.softness)[0])


def _silent(stage: str, done: int, total: int) -> None:
    """Show no progress."""


def _mode_problems(posterior: Posterior, modes: Modes, drawn: Sampled, chains: Chains) -> list[str]:
    """Return any sign that a mode was missed, or has the wrong weight."""
    if not modes.complete and chains.facts["method"] != "nested":
        return [f"{_ENDLESS}, so some may be missing; use the method nested"]
    effective = min(chains.statistics[name]["ess"] for name in posterior.names)
    rows = drawn.position.reshape(-1, len(posterior.names))
    if not (wrong := misweighted(posterior.density, modes, rows, effective, chains.facts["seed"])):
        return []
    x = posterior.space.constrain(NUMPY, np.array([wrong[0], modes.centres[0], modes.centres[1]]), modes.softness)[0]
    telling = np.argmax(np.abs(x[0] - x[1:]).max(axis=0) / np.array([chains[name].std() for name in posterior.names]))
    side = "higher" if x[0, telling] > x[1:, telling].mean() else "lower"  # and no value, since the fit may be blind
    where = f"{side} {posterior.names[telling]}"
    return [
        f"the posterior has several modes, and the one at {where} has {wrong[1]:.2g} times its right weight; "
        "use the default method, or nested"
    ]


def _taking_over(sampler: Sampler, cause: str) -> str:
    idle = ", ".join(sorted(sampler.idle_with("nested")))
    return f"nested sampling took over, since {cause}" + f"; it does not use {idle}" * bool(idle)


def _evidence(posterior: Posterior, modes: Modes, drawn: Sampled, seed: int) -> dict[str, float]:
    known = drawn.facts.get("log_integral")
    value, error = known or evidence.log_integral(posterior.density, modes, drawn.position, seed)
    mass, mass_error = evidence.log_prior_mass(posterior, _integral, seed)
    return {"log_evidence": value - mass, "log_evidence_error": float(np.hypot(error, mass_error))}


@on_batches()
def sample(
    posterior: Posterior,
    *,
    checkpoint: PathLike | None = None,
    restart: bool = False,
    progress: Progress = _silent,
    **settings: Any,
) -> Chains:
    """Return chains, with their diagnostics. A seed fixes them.

    Parameters
    ----------
    checkpoint
        An ``.npz`` file that the run saves to as it goes, and resumes from.
    restart
        If the checkpoint is of another analysis, or of other data, start again. By default it is refused.
    settings
        The attributes of `Sampler`.
    """
    sampler, density = checked(Sampler, settings, "the sampler"), posterior.density
    sampler.require_effects()
    progress("searching for modes", 0, 1)
    modes = modes_of(posterior, sampler.seed)
    best = best_fit(posterior, modes)
    if refusal := posterior.refusal_at(posterior.vector(best.point)):
        raise InputError(f"at the best fit, {refusal}")
    facts: dict[str, Any] = facts_at(posterior, best.point) | {"seed": sampler.seed, "modes": len(modes.centres)}
    profiled = best_fit(posterior, modes, profiled=True) if posterior.likelihood.marginalised_priors() else best
    facts["chi2_with_priors"] = -2 * (profiled.log_posterior + posterior.space.log_mass)
    progress("searching for modes", 1, 1)
    identity = sampler, posterior.priors, posterior.fixed, posterior.ties, posterior.derived_priors
    saved = _checkpoint(density, modes, identity, checkpoint, restart=restart)
    may_fall_back = not sampler.draws and density.size <= nested.MOST_PARAMETERS
    methods: list[str] = [sampler.method] if sampler.method else ["hmc-jumps"] + ["nested"] * may_fall_back
    if not modes.complete and len(methods) > 1:
        methods, facts["notes"] = ["nested"], [*posterior.notes, _taking_over(sampler, _ENDLESS)]
    for method in methods:
        with jax.enable_x64(True):
            drawn = _run(method, density, modes, sampler, saved, progress)
        x = posterior.space.constrain(NUMPY, drawn.position, modes.softness)[0]
        chains = chains_of(posterior, x, facts | {"method": method} | drawn.facts)
        if not (problems := diagnostics.problems(chains) + _mode_problems(posterior, modes, drawn, chains)):
            break
        if method != methods[-1]:
            facts["notes"] = [*posterior.notes, _taking_over(sampler, problems[0].partition(";")[0])]
    if chains.facts.pop("log_integral", None) or sampler.evidence:
        chains.facts.update(_evidence(posterior, modes, drawn, sampler.seed))
        if not (error := chains.facts["log_evidence_error"]) < _WORST_EVIDENCE:
            problems.append(f"ln Z is uncertain by {error:.2g}; use the method nested")
    chains.facts["problems"] = problems + diagnostics.cuts(posterior, chains) + posterior.problems(chains.samples)
    return chains

"""Draw from a posterior: whiten, warm up, sample until converged, and save along the way."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

import jax
import numpy as np
from blackjax.mcmc.hmc import HMCState
from pydantic import Field, model_validator

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import NUMPY, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.inference.compiling import outermost
from cosmoflash.inference.optimise import Gaussian, best_fit, constrained, laplace
from cosmoflash.inference.posterior import Posterior, refused_as_impossible
from cosmoflash.inference.results import diagnostics
from cosmoflash.inference.results.chains import Chains, mixing
from cosmoflash.inference.sampling import kernels, pathfinder
from cosmoflash.inference.sampling.checkpoint import SavedRounds
from cosmoflash.inference.sampling.kernels import DRAWS_A_ROUND, ChainState, Draws, Method
from cosmoflash.inference.sampling.ridge import Reparametrised
from cosmoflash.inference.sampling.series import local_series, resampled
from cosmoflash.readers.documents import Section, checked

Progress = Callable[[str, int, int], None]
"""Takes the stage, the draws of each chain so far, and the draws planned."""
MAX_DRAWS = 10**7
_FIRST_DRAWS, _MOST_DRAWS = 500, 20_000
_HOPELESS_R_HAT = 2
_FURTHEST_REACH = 8
_CHUNK = 200


class Sampler(Section):
    """How to sample.

    Attributes
    ----------
    method
        By default NUTS; or with galaxies, whose bias makes a posterior far from Gaussian, ``mclmc``.
    draws
        For each chain. By default, as many as bring R-hat under 1.01 and the effective samples to ``min_ess``.
    start
        Where the chains and their first whitening come from.
    series
        Whether galaxy models may be sampled through `cosmoflash.inference.sampling.series`.
    """

    method: Method | None = None
    chains: int = Field(4, ge=2, le=4096)
    draws: int | None = Field(None, ge=10, le=10**6)
    min_ess: float = Field(1000, gt=0)
    warmup: int = Field(300, ge=DRAWS_A_ROUND, le=10**5)
    acceptance: float | None = Field(None, gt=0, lt=1)
    start: Literal["laplace", "pathfinder"] = "laplace"
    series: bool = True
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.chains * max(self.draws or 0, self.warmup) > MAX_DRAWS:
            raise ValueError(f"chains times draws is over the limit of {MAX_DRAWS:,}")
        return self

    def require_effects(self) -> None:
        """Refuse a setting that the method would ignore."""
        changed = {name for name, value in self if value != Sampler.model_fields[name].default}
        if self.method == "pathfinder" and (idle := changed & {"warmup", "acceptance", "min_ess"}):
            raise InputError(f"the sampler's {', '.join(sorted(idle))} has no effect with the method pathfinder.")
        if changed >= {"draws", "min_ess"}:
            raise InputError("the sampler's min_ess has no effect if draws is given; give only one of them.")

    def method_for(self, posterior: Posterior) -> Method:
        """Return the method, or its default."""
        return self.method or ("mclmc" if posterior.term.samples else "nuts")


def _whitened_by(position: Floats, gradient: Floats, old: Gaussian) -> Gaussian:
    """Return the geometric mean of the draws' covariance and the inverse of the gradients'.

    That is exact for a Gaussian.
    """
    size = len(old.centre)
    z = np.linalg.solve(old.root, (position - old.centre).reshape(-1, size).T)
    slope = (gradient.reshape(-1, size) @ old.root).T
    spread, steepness = (np.atleast_2d(np.cov(rows)) + size / rows.shape[1] * 0.1 * np.eye(size) for rows in (z, slope))
    lower = np.linalg.cholesky(steepness)
    values, axes = np.linalg.eigh(lower.T @ spread @ lower)
    return Gaussian(position.mean(axis=(0, 1)), old.root @ np.linalg.solve(lower.T, axes * values**0.25), old.softness)


def _first_state(target: Reparametrised, gaussian: Gaussian, settings: Sampler, key: Any) -> ChainState:
    rng = np.random.default_rng(settings.seed)
    starts = gaussian.centre + rng.normal(size=(settings.chains, len(gaussian.centre))) @ gaussian.root.T
    if settings.start == "pathfinder":
        starts = pathfinder.approximate(target, gaussian, key, 4, max(100, settings.chains)).position[
            0, : settings.chains
        ]
    states = []
    for start in starts:
        trials = (gaussian.centre + (start - gaussian.centre) * shrink for shrink in (1, 0.5, 0.2, 0.05, 0))
        states.append(
            next(
                (u, *found)
                for u in trials
                if np.isfinite(np.append(*(found := target.slope(u, gaussian.softness)))).all()
            )
        )
    return ChainState(HMCState(*map(np.array, zip(*states, strict=True))), gaussian, kernels.fresh_tuning(0.3))


def _reach(run: SavedRounds, gaussian: Gaussian, turn: int) -> float:
    """Return `kernels.Stride.reach`. It changes ever more rarely, so that the chains stay valid."""
    if turn < 2:
        return 1.0
    last = 2 ** (turn.bit_length() - 1)
    z = np.linalg.solve(gaussian.root, np.vstack(run.since(last // 2, last).position).T)
    widest = np.linalg.eigvalsh(np.atleast_2d(np.cov(z)))[-1] ** 0.5
    return float(np.clip(widest / (1 + (len(z) / z.shape[1]) ** 0.5), 1, _FURTHEST_REACH))  # less the draws' own noise


def _markov(
    target: Reparametrised,
    gaussian: Gaussian,
    settings: Sampler,
    checkpoint: Path | None,
    progress: Progress,
    *,
    restart: bool,
) -> tuple[Draws, float]:
    posterior = target.posterior
    key = jax.random.key(settings.seed)
    warm = -(-settings.warmup // DRAWS_A_ROUND)
    identity = hashlib.sha256(repr((settings, posterior.priors, posterior.fixed, posterior.derived_priors)).encode())

    def probe(positions: Floats) -> Floats:
        parameters = constrained(posterior, target.curved(NUMPY, positions), gaussian.softness)
        return np.c_[parameters, [target.slope(u, gaussian.softness)[0] for u in positions]]

    run = SavedRounds(
        _first_state(target, gaussian, settings, key), identity.hexdigest(), probe, checkpoint, restart=restart
    )
    method = settings.method_for(posterior)
    acceptance = np.float64(settings.acceptance or kernels.ACCEPTANCE[method])
    advance = kernels.round_of_draws(target.unbounded, method)
    advance = advance.lower(run.state, key, np.True_, np.float64(1), acceptance).compile()
    wanted = settings.draws or _FIRST_DRAWS
    begun, rewhiten = 0, {warm // 3: warm // 6, 2 * warm // 3: warm // 3}
    may_retry = method == "nuts" and not settings.acceptance
    while True:
        last = begun + warm + -(-wanted // DRAWS_A_ROUND)
        for turn in range(len(run.rounds), last):
            state, started = run.state, time.process_time()
            if turn and turn in rewhiten:
                recent = run.since(rewhiten[turn])
                step = np.exp(state.tuning.log_step_size_avg)
                state = ChainState(
                    state.states,
                    _whitened_by(recent.position, recent.gradient, state.gaussian),
                    kernels.fresh_tuning(step),
                )
            reach = np.float64(_reach(run, state.gaussian, turn) if method != "nuts" else 1)
            tune = np.bool_(turn < begun + warm)
            state, draws = jax.device_get(advance(state, jax.random.fold_in(key, turn), tune, reach, acceptance))
            run.state, run.rounds = state, [*run.rounds, draws]
            run.cpu_seconds += (not tune) * (time.process_time() - started)
            run.save()
            progress(
                *(
                    ("warm-up", (turn + 1 - begun) * DRAWS_A_ROUND, warm * DRAWS_A_ROUND)
                    if tune
                    else ("sampling", (turn + 1 - begun - warm) * DRAWS_A_ROUND, wanted)
                )
            )
        draws = Draws(*(array[:wanted] for array in run.since(begun + warm)))
        hopeless = draws.divergent.mean() > 10 * diagnostics.MOST_DIVERGENT
        if may_retry and not hopeless and draws.divergent.mean() > diagnostics.MOST_DIVERGENT:
            # The draws so far become part of a second warm-up, towards shorter steps.
            may_retry, acceptance, begun, rewhiten = False, np.float64(kernels.CAREFUL_ACCEPTANCE), last, {last: warm}
            continue
        if settings.draws or wanted >= _MOST_DRAWS or hopeless:
            break
        ess, r_hat = mixing(constrained(posterior, target.curved(NUMPY, draws.position), gaussian.softness).T)
        converged = ess.min() >= settings.min_ess and r_hat.max() < diagnostics.R_HAT - 0.002
        if converged or (wanted > _FIRST_DRAWS and r_hat.max() > _HOPELESS_R_HAT):
            break
        wanted = min(
            _MOST_DRAWS,
            DRAWS_A_ROUND * int(wanted * np.clip(1.15 * settings.min_ess / ess.min(), 1.3, 3) / DRAWS_A_ROUND),
        )
    run.save(now=True)
    return draws, run.cpu_seconds


def _chains(target: Reparametrised, u: Floats, log_density: Floats, facts: dict[str, Any]) -> Chains:
    """Return every parameter of draws with the shape ``(chains, draws, size)``, resampled if a series gave them."""
    posterior = target.posterior

    def row(u: Any, key: Any) -> Any:
        x, volume = posterior.space.constrain(JAX, u, target.softness)
        cosmology = posterior.cosmology(x)
        extra = posterior.derived_at(cosmology) | posterior.term.recover(cosmology, key)
        whole = refused_as_impossible(sum(posterior.log_terms(x, cosmology)) + volume) if target.series else None
        return OrderedDict(zip(posterior.names, x, strict=True)) | extra, volume, whole

    flat = target.curved(NUMPY, u).reshape(-1, u.shape[-1])
    padded = np.resize(flat, (-(-len(flat) // _CHUNK), _CHUNK, flat.shape[1]))
    compiled = outermost(jax.vmap(row))
    keys = jax.random.split(jax.random.key(facts["seed"] + 1), padded.shape[:2])
    parts = [jax.device_get(compiled(*given)) for given in zip(padded, keys, strict=True)]
    columns, volume, whole = jax.tree.map(
        lambda *chunks: np.concatenate(chunks)[: len(flat)].reshape(u.shape[:2]), *parts
    )
    if target.series:
        chosen, facts["series_share"] = resampled(whole - log_density, facts["seed"])
        columns, log_posterior = jax.tree.map(lambda own: np.take_along_axis(own, chosen, 1), (columns, whole - volume))
    else:
        log_posterior = log_density - volume
    return Chains(dict(columns), log_posterior, {name: prior.bounds for name, prior in posterior.priors.items()}, facts)


def sample(
    posterior: Posterior,
    *,
    checkpoint: PathLike | None = None,
    restart: bool = False,
    progress: Progress = lambda *_: None,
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
    sampler = checked(Sampler, settings, "the sampler")
    sampler.require_effects()
    gaussian = laplace(posterior)
    best = best_fit(posterior, gaussian)
    facts: dict[str, Any] = {
        "method": sampler.method_for(posterior),
        "seed": sampler.seed,
        "best_fit": best.point,
        "notes": posterior.notes,
        "priors": posterior.priors_in_use(),
    }
    with jax.enable_x64(True):
        target = Reparametrised(posterior, gaussian, local_series(posterior, gaussian) if sampler.series else None)
        if sampler.method == "pathfinder":
            found = pathfinder.approximate(
                target, gaussian, jax.random.key(sampler.seed), sampler.chains, sampler.draws or _FIRST_DRAWS
            )
            u, log_density = found.position, found.log_density
            facts |= {
                "divergences": 0,
                "sampling_cpu_seconds": found.cpu_seconds,
                "k_hat": min(found.k_hat, 99.0),
                "importance_ess": found.effective,
            }
        else:
            draws, seconds = _markov(
                target, gaussian, sampler, Path(checkpoint) if checkpoint else None, progress, restart=restart
            )
            u, log_density = draws.position.swapaxes(0, 1), draws.log_density.T
            facts |= {
                "divergences": int(draws.divergent.sum()),
                "sampling_cpu_seconds": seconds,
                "gradients": int(draws.gradients.sum()),
            }
        chains = _chains(target, u, log_density, facts)
    facts["problems"] = diagnostics.problems(chains) + diagnostics.cuts(posterior, chains)
    return chains

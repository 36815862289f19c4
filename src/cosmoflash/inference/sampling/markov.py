"""Run blackjax's chains: warm up, and sample until they converge."""

import time
from functools import partial
from typing import Any

import jax
import numpy as np
from blackjax.mcmc.hmc import HMCState

from cosmoflash.core.portable import NUMPY, Floats
from cosmoflash.inference.compiling import quick_options
from cosmoflash.inference.density import Density
from cosmoflash.inference.modes import Modes
from cosmoflash.inference.sampling import kernels
from cosmoflash.inference.sampling.checkpoint import Checkpoint
from cosmoflash.inference.sampling.convergence import MOST_DIVERGENT, mixing, shortfall, whitening_of
from cosmoflash.inference.sampling.kernels import DRAWS_A_ROUND, ChainState, Draws
from cosmoflash.inference.sampling.settings import Progress, Sampled, Sampler

FIRST_DRAWS, _MOST_DRAWS, _WARMUP = 500, 20_000, 300
_HOPELESS_R_HAT = 2
_FURTHEST_REACH = 8


class _Rounds:
    """The chains' state, and the rounds of draws so far."""

    def __init__(self, state: ChainState, stored: dict[str, Any]) -> None:
        self.state, self.cpu_seconds = state, float(stored.get("cpu_seconds", 0))
        self.rounds: list[Draws] = []
        if stored:
            leaves = [stored[f"state{place}"] for place in range(len(jax.tree.leaves(state)))]
            self.state = jax.tree.unflatten(jax.tree.structure(state), leaves)
            self.rounds = [Draws(*fields) for fields in zip(*(stored[name] for name in Draws._fields), strict=True)]

    def since(self, first: int, last: int | None = None) -> Draws:
        """Return the draws of some rounds."""
        return Draws(*map(np.concatenate, zip(*self.rounds[first:last], strict=True)))

    def arrays(self) -> dict[str, Any]:
        """Return what a checkpoint stores."""
        arrays = {f"state{place}": leaf for place, leaf in enumerate(jax.tree.leaves(self.state))}
        arrays |= dict(zip(Draws._fields, map(np.stack, zip(*self.rounds, strict=True)), strict=True))
        return arrays | {"cpu_seconds": self.cpu_seconds}

    def whiten_again(self, first: int) -> None:
        """Whiten by the rounds since ``first``, and start the step's tuning afresh."""
        recent, (states, _, root, tuning) = self.since(first), self.state
        root, step = whitening_of(recent.position, recent.gradient, root), np.exp(tuning.log_step_size_avg)
        self.state = ChainState(states, recent.position.mean(axis=(0, 1)), root, kernels.fresh_tuning(step))

    def reach(self) -> float:
        """Return `kernels.Stride.reach`. It changes ever more rarely, so that the chains stay valid."""
        if len(self.rounds) < 2:
            return 1.0
        last = 2 ** (len(self.rounds).bit_length() - 1)
        z = np.linalg.solve(self.state.root, np.vstack(self.since(last // 2, last).position).T)
        widest = np.linalg.eigvalsh(np.atleast_2d(np.cov(z)))[-1] ** 0.5
        return float(np.clip(widest / (1 + (len(z) / z.shape[1]) ** 0.5), 1, _FURTHEST_REACH))  # less the draws' noise


def sample_with_blackjax(
    density: Density, modes: Modes, starts: Floats, settings: Sampler, checkpoint: Checkpoint, progress: Progress
) -> Sampled:
    """Return the chains of ``nuts``, ``mclmc`` or ``mclmc-unadjusted``."""
    method, key = str(settings.method), jax.random.key(settings.seed)
    warm = -(-(settings.warmup or _WARMUP) // DRAWS_A_ROUND)
    states = HMCState(starts, *density.slopes(starts, modes.softness))
    first = ChainState(states, modes.centres[0], modes.roots[0], kernels.fresh_tuning(0.3))
    run = _Rounds(first, checkpoint.stored(method))
    acceptance = np.float64(settings.acceptance or kernels.ACCEPTANCE[method])
    advance = kernels.round_of_draws(partial(density.traced, softness=modes.softness), method)
    advance = advance.lower(run.state, key, np.True_, np.float64(1), acceptance).compile(quick_options())
    wanted = settings.draws or FIRST_DRAWS
    begun, rewhiten = 0, {warm // 3: warm // 6, 2 * warm // 3: warm // 3}
    may_retry = method == "nuts" and not settings.acceptance
    while True:
        last = begun + warm + -(-wanted // DRAWS_A_ROUND)
        for turn in range(len(run.rounds), last):
            started, tune = time.process_time(), np.bool_(turn < begun + warm)
            if turn and turn in rewhiten:
                run.whiten_again(rewhiten[turn])
            reach = np.float64(run.reach() if method != "nuts" else 1)
            run.state, draws = jax.device_get(
                advance(run.state, jax.random.fold_in(key, turn), tune, reach, acceptance)
            )
            run.rounds.append(draws)
            run.cpu_seconds += (not tune) * (time.process_time() - started)
            checkpoint.save(method, run.arrays)
            done, warmup = (turn + 1 - begun) * DRAWS_A_ROUND, warm * DRAWS_A_ROUND
            progress(*(("warm-up", done, warmup) if tune else ("sampling", done - warmup, wanted)))
        draws = Draws(*(array[:wanted].swapaxes(0, 1) for array in run.since(begun + warm)))
        hopeless = draws.divergent.mean() > 10 * MOST_DIVERGENT
        if may_retry and not hopeless and draws.divergent.mean() > MOST_DIVERGENT:
            # The draws so far become part of a second warm-up, towards shorter steps.
            may_retry, acceptance, begun, rewhiten = False, np.float64(kernels.CAREFUL_ACCEPTANCE), last, {last: warm}
            continue
        if settings.draws or wanted >= _MOST_DRAWS or hopeless:
            break
        x = density.space.flattened(density.space.constrain(NUMPY, draws.position, modes.softness)[0])
        growth = shortfall(x, x, settings.min_ess)
        if growth <= 1 or (wanted > FIRST_DRAWS and mixing(np.moveaxis(x, -1, 0))[1].max() > _HOPELESS_R_HAT):
            break
        wanted = min(_MOST_DRAWS, DRAWS_A_ROUND * int(wanted * np.clip(1.15 * growth, 1.3, 3) / DRAWS_A_ROUND))
    checkpoint.save(method, run.arrays, now=True)
    facts = {"divergences": int(draws.divergent.sum()), "gradients": int(draws.gradients.sum())}
    return Sampled(draws.position, facts | {"sampling_cpu_seconds": run.cpu_seconds})

"""Hamiltonian Monte Carlo with jumps from a mixture that is fitted to the draws so far.

Trajectories explore around each walker, and work in many dimensions. Jumps cross between modes and along curved
ridges, and need no gradient. The run is a series of epochs, each with the tuning that the ones before it gave. Only the
last one is kept, so its draws are those of a plain Markov chain.
"""

import time
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from cosmoflash.core.portable import NUMPY, Floats
from cosmoflash.inference.climbing import climb
from cosmoflash.inference.density import Density
from cosmoflash.inference.modes import Modes
from cosmoflash.inference.sampling.checkpoint import Checkpoint
from cosmoflash.inference.sampling.convergence import MOST_DIVERGENT, shortfall, whitening_of
from cosmoflash.inference.sampling.proposal import Proposal
from cosmoflash.inference.sampling.settings import Progress, Sampled, Sampler
from cosmoflash.inference.sampling.walkers import Walkers

WALKERS = 32
_WARMUP, _FIRST_DRAWS, _MOST_DRAWS = 100, (125, 500), (4000, 16_000)  # of each walker
_FIRST_WORK = 1.5e8  # in bytes for each walker, so that a cheap density gets more draws, and smoother contours
_MOST_WORK = 3.2e10
_EPOCH_ENDS = np.array([0.1, 0.25, 0.5, 1])  # as shares of the warm-up
_SETTLING = 15  # draws at the start of a later epoch, in which the step is tuned to its metric
_ACCEPTANCE = 0.7
_COST_OF_DIVERGING = 40  # in acceptance; it keeps divergences to about six in a thousand
_CAUTION = 0.35  # in ln of the step; where jumps do the work, it takes them well under the limit at no cost
_SHORT, _MEDIUM, _LONG, _MOST_JUMPS = 3, 8, 40, 12
_GOOD_JUMPS, _DRAWS_FOR_A_GLIDE = 0.1, 3
_FEW = 20  # parameters in a factor, beyond which jumps alone leave walkers stuck in the tails
_CAUTIOUS_SHARE = 0.2
_STROLLS, _TINY_STEP = 5, 0.2  # on a curved ridge, trajectories with a shorter step than this get nowhere
_HEAVIEST_OFFER = 10.0
_SCOUTS, _STRETCH, _SCOUTS_FROM = 3, 1.8, 50  # for each walker; how far out they start; and from which draw on
_PATIENCE = (2.5, 8)  # by which the first epoch, and a later one, may grow in all before it is better to tune again
_NEARLY = 1.5  # a run that is this near its end just goes on
_MOST_GROWTH = (1.4, 3)  # between tests, for a costly density and a cheap one; a few draws can overstate the shortfall


@dataclass
class _Run:
    """All that a run needs in order to go on. The lists have an entry for each draw of all the walkers."""

    position: Floats
    value: Floats
    root: Floats
    planned: int
    log_step: float = -1.0
    longest_log_step: float = 0.3
    thorough: bool = False
    begun: int = 0
    grown: float = 1.0
    jump_chance: float = 0.0
    sampling_cpu_seconds: float = 0.0
    draws: list[Floats] = field(default_factory=list)
    gradients: list[Floats] = field(default_factory=list)
    offers: list[Floats] = field(default_factory=list)
    offered: list[Floats] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)
    divergences: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, arrays: dict[str, Any]) -> _Run:
        """Return the run that a checkpoint holds."""
        values: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in arrays.items()}
        lists: dict[str, Any] = {
            item.name: list(values[item.name]) for item in fields(cls) if item.default_factory is list
        }
        return cls(**values | lists)

    @property
    def jumping(self) -> bool:
        """Whether jumps are accepted often enough to be the main move."""
        return self.jump_chance * _MOST_JUMPS > 0.2

    @property
    def gliding(self) -> bool:
        """Whether jumps alone fall short, and a trajectory of a few steps crosses the posterior."""
        return self.thorough and bool(_MEDIUM * np.exp(self.log_step) > 1)

    def recent(self, values: list[Any]) -> Floats:
        """Return the entries from which this epoch is tuned."""
        return np.array(values[self.begun // 3 : self.begun])

    def lessons(self) -> tuple[Floats, Floats]:
        """Return the points to fit this epoch's mixture to, and their weights.

        Beside the draws are the jumps that were offered, weighted for a flatter density. They teach it the tails.
        """
        target, proposal = self.recent(self.offered).swapaxes(0, 1)
        flatter = target / (1 + 1 / np.sqrt(len(self.root))) ** 2 - proposal
        weights = np.minimum(softmax(np.maximum(flatter, -1e300)) * flatter.size, _HEAVIEST_OFFER) * np.isfinite(target)
        points = np.vstack([self.recent(self.draws), self.recent(self.offers)])
        return points.swapaxes(0, 1), np.vstack([np.ones_like(weights), weights]).T

    def next_epoch(self, planned: int) -> None:
        """Turn the draws so far into warm-up."""
        self.jump_chance = float(np.mean(self.chances[self.begun :]))
        self.begun, self.planned, self.grown, self.sampling_cpu_seconds = len(self.draws), planned, 1.0, 0.0
        self.root = whitening_of(self.recent(self.draws), self.recent(self.gradients), self.root)


def first_modes(modes: Modes, count: int) -> Any:
    """Return the mode at which each walker starts. A light mode gets more than its share."""
    return np.searchsorted(np.cumsum(softmax(modes.log_mass / 2))[:-1], (np.arange(count) + 0.5) / count)


def _scouts(run: _Run, density: Density, modes: Modes, seed: int, columns: list[int]) -> Floats:
    """Return points far out on the ridges that some ``columns`` follow.

    A polynomial that is fitted to the draws misses the ridge where they end, so jumps alone extend them only slowly.
    """
    rng, draws = np.random.default_rng([seed, 9, run.begun]), np.concatenate(run.recent(run.draws))
    starts = draws.mean(axis=0) + _STRETCH * (rng.choice(draws, _SCOUTS * len(run.position)) - draws.mean(axis=0))
    steepness = np.atleast_2d(np.cov(np.concatenate(run.recent(run.gradients))[:, columns].T))
    across = np.zeros((density.size, len(columns)))
    across[columns] = np.linalg.inv(np.linalg.cholesky(steepness + 1e-6 * np.diag(np.diag(steepness) + 1))).T
    crests = climb(partial(density.slopes, softness=modes.softness), starts, across, 0.05, most_steps=12)
    points = crests.position + rng.normal(size=(len(starts), len(columns))) @ across.T
    typical = np.median(density.values(draws[-len(run.position) :], modes.softness))
    return np.asarray(points[crests.value > typical - _STRETCH**2 * (density.size / 2 + 3)])


def _proposal(run: _Run, density: Density, modes: Modes, seed: int) -> Proposal:
    """Return the proposal of this epoch."""
    if not run.begun:
        return Proposal.around(modes, density, seed)
    scouts = partial(_scouts, run, density, modes, seed) if run.begun >= _SCOUTS_FROM else None
    return Proposal.around(modes, density, seed, *run.lessons(), scouts)


def _glide(run: _Run, walkers: Walkers, rng: np.random.Generator, acceptance: float | None) -> None:
    """Move along a trajectory, which is short if jumps do the work. An ``acceptance`` tunes the step."""
    step = np.exp(run.log_step)
    count = min(int(np.ceil(2 / step)), _LONG if not run.jumping else _MEDIUM if run.gliding else _SHORT)
    jitter = np.exp(rng.uniform(-0.8, 0.2, len(run.position)))
    if run.thorough:  # a walker in a narrow place gets out only by short steps
        jitter[rng.random(len(jitter)) < _CAUTIOUS_SHARE] /= 5
    moved = walkers.glide(run.root, step * jitter, count, rng)
    if acceptance:
        clear = moved.acceptance[~np.isnan(moved.acceptance)]
        score = clear.mean() if 4 * len(clear) > len(run.position) else 0.0
        change = max(score - acceptance - _COST_OF_DIVERGING * moved.divergent.mean(), -1)
        run.log_step = min(run.log_step + change / np.sqrt(1 + len(run.draws) - run.begun), run.longest_log_step)
    run.gradients.append(moved.gradient)
    run.divergences.append(int(moved.divergent.sum()))


def _advance(
    run: _Run, walkers: Walkers, proposal: Proposal, rng: np.random.Generator, acceptance: float | None
) -> None:
    """Make one draw, with most of the work in whichever move does better."""
    if run.jump_chance > _GOOD_JUMPS and not run.gliding and len(run.draws) % _DRAWS_FOR_A_GLIDE:
        run.gradients.append(run.gradients[-1])
        run.divergences.append(np.nan)
    else:
        _glide(run, walkers, rng, acceptance)
    if proposal.spread is not None and run.begun >= _SCOUTS_FROM and np.exp(run.log_step) < _TINY_STEP:
        for _ in range(_STROLLS):
            walkers.stroll(proposal, rng)
    jumped = walkers.jump(proposal, min(int(np.ceil(0.8 / run.jump_chance)), _MOST_JUMPS) if run.jumping else 2, rng)
    walkers.jump_in_groups(proposal, rng)
    run.position, run.value = walkers.position.copy(), walkers.value.copy()
    run.draws.append(run.position)
    run.chances.append(jumped.chance)
    run.offers.append(jumped.offers)
    run.offered.append(jumped.log_densities)


def sample_with_jumps(
    density: Density, modes: Modes, starts: Floats, settings: Sampler, checkpoint: Checkpoint, progress: Progress
) -> Sampled:
    """Return chains, each of which is several walkers laid end to end."""
    each, warmup = len(starts) // settings.chains, settings.warmup or _WARMUP
    ends = (warmup * _EPOCH_ENDS).astype(int).tolist()
    first = -(-settings.draws // each) if settings.draws else int(np.clip(_FIRST_WORK / density.cost, *_FIRST_DRAWS))
    most = np.clip(_MOST_WORK / density.cost, *_MOST_DRAWS) * max(1, settings.min_ess / 1000)
    stored = checkpoint.stored("hmc-jumps")
    run = _Run.of(stored) if stored else _Run(starts, density.values(starts, modes.softness), modes.roots[0], ends[0])
    walkers, tuned_at = Walkers(density, modes.softness, run.position, run.value), -1
    while True:
        if tuned_at != run.begun:
            proposal, tuned_at = _proposal(run, density, modes, settings.seed), run.begun
            run.thorough |= max(len(factor.columns) for factor in proposal.factors) > _FEW
        warming = run.begun < warmup
        for turn in range(len(run.draws), (kept := run.begun + _SETTLING * (not warming)) + run.planned):
            started, settling = time.process_time(), warming or turn < kept
            if turn == kept and not (settling or settings.acceptance) and run.jumping and not run.gliding:
                run.log_step -= _CAUTION * bool(np.nansum(run.divergences[run.begun // 2 :]))
            rng = np.random.default_rng([settings.seed, 4, turn])
            _advance(run, walkers, proposal, rng, (settings.acceptance or _ACCEPTANCE) if settling else None)
            run.sampling_cpu_seconds += time.process_time() - started
            checkpoint.save("hmc-jumps", lambda: vars(run))
            done = max(turn + 1 - kept, 0)
            progress(*(("warm-up", turn + 1, warmup) if warming else ("sampling", done * each, run.planned * each)))
        if warming:
            run.next_epoch(next((end - len(run.draws) for end in ends if end > len(run.draws)), first))
            continue
        u = np.array(run.draws[kept:]).swapaxes(0, 1)
        x = density.space.flattened(density.space.constrain(NUMPY, u, modes.softness)[0])
        growth = 1.0 if settings.draws else shortfall(x, x.reshape(settings.chains, -1, density.size), settings.min_ess)
        may_shorten = not (settings.draws or settings.acceptance)
        diverging = may_shorten and np.nanmean(run.divergences[kept:]) > MOST_DIVERGENT * len(starts)
        patience = _PATIENCE[run.begun > warmup] * max(1, settings.min_ess / 1000)
        stuck = growth > _NEARLY and growth * run.grown >= patience
        if diverging:
            run.log_step = run.longest_log_step = run.log_step - 0.8
            growth = np.inf
        if growth <= 1 or len(run.draws) + run.planned * min(growth - 1, 1) > most:
            break
        if stuck or diverging:
            run.thorough |= stuck
            run.next_epoch(int(run.planned * (1.5 if stuck else 1)))
        else:
            factor = float(np.clip(1.15 * growth, 1.3, _MOST_GROWTH[first > _FIRST_DRAWS[0]]))
            run.planned, run.grown = int(run.planned * factor), run.grown * factor
    checkpoint.save("hmc-jumps", lambda: vars(run), now=True)
    facts = {"divergences": int(np.nansum(run.divergences[kept:])), "sampling_cpu_seconds": run.sampling_cpu_seconds}
    facts["trajectories"] = len(starts) * int(np.isfinite(run.divergences[kept:]).sum())
    facts |= {"walkers": len(starts), "jump_acceptance": float(np.mean(run.chances[run.begun :]))}
    return Sampled(
        u.reshape(settings.chains, -1, density.size)[:, : settings.draws], facts | {"converged": growth <= 1}
    )

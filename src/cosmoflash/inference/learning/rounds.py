"""Run a solver in rounds, each where the last one's posterior is, until fresh runs agree with what was learned."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from cosmoflash.core.errors import FailedError
from cosmoflash.core.portable import Floats
from cosmoflash.inference.learning.corrections import WholeRun
from cosmoflash.inference.learning.failures import Attempts
from cosmoflash.inference.learning.learned_posterior import LearnedPosterior
from cosmoflash.inference.learning.settings import LearnedSolver
from cosmoflash.inference.learning.stored_runs import StoredRuns
from cosmoflash.inference.optimise import modes_of
from cosmoflash.inference.results.shifts import shifts
from cosmoflash.inference.sampling.sampler import rough_draws
from cosmoflash.inference.sampling.settings import Progress

FORMAT = 1
MOST_SCATTER = 0.3
"""The root mean square of Δχ² that passes, in the bulk and in the tails, each by itself."""
_MOST_AT_FRONTIER = 1.0  # of the same, where the posterior has next to no weight
_MOST_DERIVED_ERROR = 0.1  # the root mean square, in σ
_TEMPERATURES, _FIRST_TEMPERATURES = (1.0, 2.5), (2.5, 9.0)
_FEWEST_RUNS, _MOST_RUNS = 10, 1200  # to learn from
_HOPELESS = 0.25  # of the bulk's runs, if they fail in three rounds in a row


@dataclass
class Round:
    """One round. Its ``vectors`` are from the posterior, then as many from its tails, then some from their frontier.

    The frontier's are the farthest from any run. A false wall, which keeps every draw away from the errors behind it,
    shows there first.

    Attributes
    ----------
    region, learned_from
        Its runs in the data set, and the ones behind the posterior that placed it.
    sigma
        That posterior's width in each sampled and derived parameter.
    causes, delta_chi2, learned, exact
        Why each run failed, if it did; and the `Errors` of the others. They are empty until all have been run.
    """

    region: str
    learned_from: list[str]
    vectors: list[list[float]]
    points: list[dict[str, float]]
    sigma: dict[str, float]
    causes: list[str] = field(default_factory=list)
    delta_chi2: list[float] = field(default_factory=list)
    learned: dict[str, list[float]] = field(default_factory=dict)
    exact: dict[str, list[float]] = field(default_factory=dict)

    @property
    def drawn(self) -> int:
        """How many runs are from the posterior itself."""
        return _drawn(len(self.vectors))

    @property
    def in_bulk(self) -> int:
        """How many of those succeeded. They come first."""
        return self.causes[: self.drawn].count("")

    @property
    def _parts(self) -> list[Floats]:
        """The successful runs' Δχ² in the bulk, in the tails and at the frontier."""
        return np.split(np.array(self.delta_chi2), [self.in_bulk, self.causes[: 2 * self.drawn].count("")])

    @property
    def scatter(self) -> tuple[float, float]:
        """The root mean square of Δχ² in the bulk, and in the tails. It is infinite with too few runs to tell."""
        bulk, tails = (_root_mean_square(part) if 4 * len(part) >= self.drawn else np.inf for part in self._parts[:2])
        return bulk, tails

    @property
    def at_frontier(self) -> float:
        """The root mean square of Δχ² at the frontier, or zero if the solver fails all along it."""
        frontier = self._parts[2]
        return _root_mean_square(frontier) if len(frontier) else 0.0

    @property
    def derived_error(self) -> float:
        """The worst error of a derived parameter in the bulk, in σ."""
        return max(
            _root_mean_square(np.subtract(self.exact[name], self.learned[name])[: self.in_bulk]) / sigma
            for name, sigma in self.sigma.items()
        )

    @property
    def agrees(self) -> bool:
        """Whether these runs confirm what was learned without them."""
        close = max(self.scatter) < MOST_SCATTER and self.at_frontier < _MOST_AT_FRONTIER
        return bool(self.learned_from) and close and self.derived_error < _MOST_DERIVED_ERROR

    def described(self) -> str:
        """Return the errors in words."""
        return "Δχ² scatters by {:.2g} in the bulk, {:.2g} in the tails and {:.2g} at their frontier".format(
            *self.scatter, self.at_frontier
        )


def _drawn(size: int) -> int:
    return 2 * size // 5


def _frontier(draws: Floats, known: Floats, count: int) -> list[int]:
    """Return the places of some draws, each the farthest from the known rows and from those before it."""
    draws, known = (rows / draws.std(axis=0) for rows in (draws, known))
    gaps, places = cdist(draws, known).min(axis=1), []
    for _ in range(count):
        places.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(draws - draws[places[-1]], axis=1))
    return places


def _root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


class Rounds:
    """The rounds of one analysis, on record in the data set under ``key``, so that they go on after a kill."""

    def __init__(
        self, first: LearnedPosterior, solver: LearnedSolver, runs: StoredRuns, key: str, progress: Progress
    ) -> None:
        self._first, self._solver, self._runs, self._key, self._progress = first, solver, runs, key, progress
        record = runs.dataset.note(f"rounds {key}") or {}
        record = record if record.get("format") == FORMAT else {"rounds": [], "probes": runs.probes}
        self._rounds, self._probes = [Round(**entry) for entry in record["rounds"]], record["probes"]
        self._varied = [name for name in first.names if first.emulators.knows(name)]
        stated = first.cosmology(first.typical()).converted()
        self._fixed = {name: value for name, value in stated.items() if name not in first.supplier.varied}
        self._size = solver.runs_per_round or max(50, 5 * len(self._varied))

    def _save(self) -> None:
        record = {"format": FORMAT, "rounds": list(map(asdict, self._rounds)), "probes": self._probes}
        self._runs.record(f"rounds {self._key}", record)

    def _usable(self, regions: Sequence[str]) -> list[WholeRun]:
        """Return the runs that hold parameters at the values that this analysis does."""
        return [
            run
            for region in regions
            for run in self._runs.of(region)
            if all(np.isclose(run.point[name], value, rtol=1e-12, atol=0) for name, value in self._fixed.items())
        ]

    def _regions_to_learn(self) -> list[str]:
        """Return this analysis's own rounds, the latest first, and those of other fits while there is room."""
        own, chosen, count = [one.region for one in reversed(self._rounds)], [], 0
        for region in dict.fromkeys((*own, *self._runs.dataset.regions())):
            if count < _MOST_RUNS and (usable := len(self._usable([region]))):
                chosen.append(region)
                count += usable
        return chosen if count >= _FEWEST_RUNS else []

    def _posterior(self, regions: Sequence[str]) -> LearnedPosterior:
        return self._first.with_runs(self._usable(regions)) if regions else self._first

    def _placed(self, posterior: LearnedPosterior, regions: list[str]) -> Round:
        seed = len(self._rounds)
        modes, rng = modes_of(posterior, seed, quick=True), np.random.default_rng(seed)
        bulk, tails = (
            rough_draws(posterior.density.tempered(heat), modes._replace(roots=modes.roots * heat**0.5), seed)
            for heat in (_TEMPERATURES if regions else _FIRST_TEMPERATURES)
        )
        derived = posterior.density.details(bulk)[1][0][:, : len(posterior.derived_names)]
        columns = zip(posterior.all_names, np.c_[bulk, derived].T, strict=True)
        sigma = {name: float(draws.std()) for name, draws in columns if draws.std() > 1e-7 * abs(draws.mean())}
        vectors = np.vstack([rng.permutation(np.unique(part, axis=0))[: _drawn(self._size)] for part in (bulk, tails)])
        # The next rounds' draws then fall among runs, where a Gaussian process need not extrapolate.
        known = np.vstack([vectors, *(one.vectors for one in self._rounds)])
        varied = [posterior.names.index(name) for name in self._varied]
        vectors = np.r_[vectors, tails[_frontier(tails[:, varied], known[:, varied], self._size - len(vectors))]]
        points = [posterior.solver_point(x) for x in vectors]
        return Round(f"{self._key}-{seed + 1:03}", regions, vectors.tolist(), points, sigma)

    def _test(self, posterior: LearnedPosterior, latest: Round) -> None:
        stage = f"round {len(self._rounds)}"
        outcomes = self._runs.make(latest.region, latest.points, partial(self._progress, f"{stage}: solver runs"))
        runs = [outcome for outcome in outcomes if not isinstance(outcome, str)]
        causes = [outcome if isinstance(outcome, str) else "" for outcome in outcomes]
        errors = posterior.errors(np.array(latest.vectors)[[not cause for cause in causes]], runs)
        latest.causes, latest.delta_chi2 = causes, errors.delta_chi2.tolist()
        latest.learned, latest.exact = ({name: part[name].tolist() for name in latest.sigma} for part in errors[1:])
        self._save()
        self._progress(f"{stage}: {latest.described()}", 1, 1)

    def _attempts(self) -> Attempts:
        vectors = np.vstack([one.vectors for one in self._rounds])
        columns = {name: vectors[:, self._first.names.index(name)] for name in self._varied}
        return Attempts(columns, [cause for one in self._rounds for cause in one.causes])

    def _require_hope(self, started: int) -> None:
        """Stop if the solver fails in the bulk, or if another round would pass the budget."""
        last = self._rounds[-3:]
        if started and len(last) == 3 and all(one.in_bulk < (1 - _HOPELESS) * one.drawn for one in last):
            described = self._attempts().described(blind=self._first.blind)
            raise FailedError(f"the solver fails on much of the posterior: {described}; mend it, or narrow that prior")
        if started + self._size > self._solver.max_runs:
            state = f" ({last[-1].described()})" if last else ""
            raise FailedError(
                f"the fit has not converged{state}, and another round of {self._size} runs would pass max_runs = "
                f"{self._solver.max_runs}; every run is kept, so fit again to go on, or raise max_runs"
            )

    @property
    def agree(self) -> bool:
        """Whether the last two rounds both confirm what was learned."""
        return len(self._rounds) > 1 and all(one.causes and one.agrees for one in self._rounds[-2:])

    def converged(self) -> LearnedPosterior:
        """Return the posterior that the last of two agreeing rounds tested. It has not learned that round."""
        posterior, started = None, 0
        while True:
            if self._rounds and not self._rounds[-1].causes:
                posterior = posterior or self._posterior(self._rounds[-1].learned_from)
                self._test(posterior, self._rounds[-1])
            if self.agree:
                return self._reported(posterior or self._posterior(self._rounds[-1].learned_from))
            self._require_hope(started)
            self._progress(stage := f"round {len(self._rounds) + 1}: learning and sampling", 0, 1)
            posterior = self._posterior(regions := self._regions_to_learn())
            self._rounds.append(self._placed(posterior, regions))
            self._save()
            self._progress(stage, 1, 1)
            started += self._size

    def _reported(self, posterior: LearnedPosterior) -> LearnedPosterior:
        last = self._rounds[-2:]
        change = np.concatenate([one.delta_chi2[: one.in_bulk] for one in last])
        moved = {}
        for name in (name for name in last[1].sigma if name in last[0].sigma):
            learned, exact = (
                np.concatenate([getattr(one, side)[name][: one.in_bulk] for one in last])
                for side in ("learned", "exact")
            )
            moved[name] = shifts(learned, exact, last[1].sigma[name], change)
        posterior.attempts, posterior.blind = self._attempts(), self._first.blind
        if posterior.attempts.failed:
            posterior.notes.append(posterior.attempts.described(blind=posterior.blind))
        rounds: list[dict[str, Any]] = [
            {"runs": len(one.causes), "failed": len(one.causes) - len(one.delta_chi2)}
            | {
                part: value if np.isfinite(value) else None
                for part, value in zip(("bulk", "tails"), one.scatter, strict=True)
            }
            for one in self._rounds
        ]
        posterior.report = {
            "solver_runs": self._probes + sum(one["runs"] for one in rounds),
            "solver": {
                "data_set": str(self._runs.dataset.folder),
                "learned_from": len(self._usable(last[1].learned_from)),
                "failed": posterior.attempts.failed,
                "rounds": rounds,
                "delta_chi2": {"mean": change.mean(), "scatter": change.std(ddof=1)},
                "parameters": moved,
            },
        }
        return posterior

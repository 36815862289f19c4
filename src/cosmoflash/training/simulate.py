"""Run a recipe's solver over its design."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.program import core_count
from cosmoflash.training.dataset import Dataset, Writer
from cosmoflash.training.designs import Run, region_runs
from cosmoflash.training.recipe import Recipe, read_recipe
from cosmoflash.training.schemes import scheme_for
from cosmoflash.training.worker import Job, evaluate, job_of

_SECONDS_A_TASK = 0.25  # quick runs travel in groups that take about this long
_LARGEST_TASK = 500
_HOPELESS_FAILURES = 20


@dataclass
class Tally:
    """How many of a design's runs are stored, and how many of the new ones failed."""

    total: int
    done: int = 0
    failed: int = 0


class Driver:
    """Keeps a bounded number of tasks in flight, and stores each result as it arrives."""

    def __init__(self, writer: Writer, executor: Executor, width: int, known: dict[str, str]) -> None:
        self.writer = writer
        self.executor = executor
        self.width = width
        self.dependencies = known
        self.pending: dict[Future[Any], list[Run]] = {}
        self.size, self.succeeded = 1, False

    def require_same_solver(self, found: dict[str, str]) -> None:
        """Refuse results from a solver that is not the one that made the stored runs."""
        for key, fingerprint in found.items():
            if (before := self.dependencies.setdefault(key, fingerprint)) != fingerprint:
                change = f" from {before} to {fingerprint}" * key.startswith("package")
                raise InputError(
                    f"the solver's {key} has changed{change} since this data set was begun, and its runs would be "
                    "mixed. Use a new folder; or, if the change leaves every stored run as it is, add --same-solver."
                )

    def note_dependencies(self) -> None:
        """Store what the solver depends on."""
        self.writer.note("dependencies", self.dependencies)
        packages = {key: value for key, value in self.dependencies.items() if key.startswith("package")}
        self.writer.note("versions", {key.partition(" ")[2]: value for key, value in packages.items()})

    def _store(self, future: Future[Any], tally: Tally) -> None:
        runs = self.pending.pop(future)
        outcomes, dependencies, seconds = future.result()
        self.require_same_solver(dependencies)
        for run, outcome in zip(runs, outcomes, strict=True):
            self.writer.add(run, outcome)
        causes = [outcome for outcome in outcomes if isinstance(outcome, str)]
        tally.done += len(runs)
        tally.failed += len(causes)
        self.succeeded |= len(causes) < len(runs)
        if not self.succeeded and tally.failed >= min(_HOPELESS_FAILURES, tally.total):
            raise InputError(f"the first {tally.failed} runs all failed; the last one {causes[-1]}")
        self.size = int(min(_LARGEST_TASK, 4 * self.size, 1 + _SECONDS_A_TASK / (seconds + 1e-6)))
        self.note_dependencies()
        if self.succeeded:  # until then, a broken solver leaves nothing behind for a mended one to trip over
            self.writer.commit()

    def _missing(self, runs: Iterable[Run], tally: Tally, retry: bool) -> Iterator[Run]:
        for run in runs:
            if self.writer.has(run, failed_too=not retry):
                tally.done += 1
                self.succeeded = True
            else:
                yield run

    def run(
        self, job: Job, runs: Iterable[Run], tally: Tally, progress: Callable[[Tally], None], *, retry: bool = False
    ) -> None:
        """Do the runs that are not stored yet; with ``retry``, those that failed too."""
        self.size, missing = 1, self._missing(runs, tally, retry)
        try:
            while True:
                while len(self.pending) < self.width and (task := list(islice(missing, self.size))):
                    self.pending[self.executor.submit(evaluate, job, [(run.slow, run.fast) for run in task])] = task
                progress(tally)
                if not self.pending:
                    return
                for future in wait(self.pending, return_when=FIRST_COMPLETED).done:
                    self._store(future, tally)
        finally:
            for future in self.pending:
                future.cancel()


@contextmanager
def driving(
    dataset: Dataset, recipe: Recipe, job: Job, executor: Executor, workers: int, *, same_solver: bool
) -> Iterator[Driver]:
    """Open a data set for more runs, unless the solver of ``job`` has changed since the stored ones."""
    with dataset.writing(recipe) as writer:
        known = {f"package {name}": found for name, found in (dataset.note("versions") or {}).items()}
        known |= dataset.note("dependencies") or {}
        driver = Driver(writer, executor, 2 * workers, {} if same_solver else dict(known))
        if known:
            driver.require_same_solver(executor.submit(evaluate, job, [], list(known)).result().dependencies)
            driver.note_dependencies()
        yield driver


def simulate(
    recipe: PathLike | Recipe,
    folder: PathLike,
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    retry: bool = False,
    same_solver: bool = False,
    progress: Callable[[Tally], None] = lambda tally: None,
) -> Dataset:
    """Run every point of a recipe's design that ``folder`` lacks.

    Parameters
    ----------
    executor
        Where the runs go, such as a Dask client's ``get_executor()``. By default, processes on this machine.
    workers
        How many runs go at once. By default, one for each core here.
    retry
        Run the points that failed before, too.
    same_solver
        Go on although the solver's source, its files or its version have changed, because its results have not.
    """
    recipe = read_recipe(recipe)
    recipe.require_effects()
    dataset = Dataset(folder)
    workers = workers or core_count()
    scheme = scheme_for(recipe)
    tally = Tally(sum(region.runs + region.held_out for region in recipe.design.values()))
    token = os.urandom(8).hex()
    jobs = [job_of(solver, token) for solver in (recipe.solver, recipe.reference or recipe.solver)]
    with ExitStack() as stack:
        executor = executor or stack.enter_context(ThreadPoolExecutor(workers))
        driver = stack.enter_context(driving(dataset, recipe, jobs[0], executor, workers, same_solver=same_solver))
        for held_out, job in zip((False, True), jobs, strict=True):
            runs = (
                run
                for name in recipe.design
                for run in region_runs(recipe, name, scheme.admits_to(name), held_out=held_out)
            )
            driver.run(job, runs, tally, progress, retry=retry)
    return dataset

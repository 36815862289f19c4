"""The data set of one model's whole runs, which every fit of that model adds to."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cosmoflash import parameters
from cosmoflash.core.errors import InputError, needs_extra
from cosmoflash.core.parameters import LARGEST
from cosmoflash.core.program import core_count
from cosmoflash.inference.learning.corrections import WholeRun
from cosmoflash.inference.learning.settings import LearnedSolver, Resources
from cosmoflash.inference.learning.whole_runs import GRIDS, Outputs, checked_outputs
from cosmoflash.inference.priors import Prior
from cosmoflash.training.recipe import Recipe, Solver

with needs_extra("train"):
    from cosmoflash.inference.learning.probing import probe
    from cosmoflash.training.dataset import Dataset
    from cosmoflash.training.designs import Run
    from cosmoflash.training.simulate import Driver, Tally, driving
    from cosmoflash.training.worker import Job, job_of


def digest(value: Any) -> str:
    """Return a short name for some JSON data."""
    text = json.dumps(value, sort_keys=True, default=lambda other: np.asarray(other).tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def _dataset(solver: LearnedSolver, names: Iterable[str]) -> Dataset:
    """Return the data set of a solver with these settings and parameters."""
    title = re.sub(r"\W+", "-", solver.name)
    return Dataset(Path(solver.runs) / f"{title}-{digest([solver.name, solver.settings, sorted(names)])}")


def _read(dataset: Dataset, region: str) -> list[WholeRun]:
    table, runs = dataset.table(region=region), []
    for row in range(len(table)):
        point = {name: float(table.parameters[name][row]) for name in sorted(table.parameters)}
        returned = table.grids | {name: values[row] for name, values in table.outputs.items()}
        runs.append(WholeRun(point, checked_outputs(point, returned)))
    return runs


class StoredRuns:
    """A data set that is open for more runs. A *region* is the runs of one round.

    Attributes
    ----------
    names
        The parameters that the solver gets.
    unused
        Why it does not get each of the others.
    probes
        The runs that it took to find that out, which are not stored.
    """

    def __init__(
        self, dataset: Dataset, driver: Driver, job: Job, example: WholeRun, unused: Mapping[str, str], probes: int
    ) -> None:
        self.dataset, self._driver, self._job = dataset, driver, job
        self.example: Outputs = example.outputs
        self.names, self.unused, self.probes = sorted(example.point), dict(unused), probes
        self._regions: dict[str, list[WholeRun]] = {}

    def of(self, region: str) -> list[WholeRun]:
        """Return a region's successful runs."""
        if region not in self._regions:
            self._regions[region] = _read(self.dataset, region)
            for _, outputs in self._regions[region]:
                grids = [name for name in GRIDS if name in self.example]
                if outputs.keys() != self.example.keys() or not all(
                    np.array_equal(outputs[name], self.example[name]) for name in grids
                ):
                    raise InputError("the solver must return the same outputs, on the same grids, in every run.")
        return self._regions[region]

    def make(
        self, region: str, points: Sequence[Mapping[str, float]], progress: Callable[[int, int], None]
    ) -> list[WholeRun | str]:
        """Return the run at each point, or why it failed. Those that are stored are not run again."""
        slow = [{name: float(point[name]) for name in self.names} for point in points]
        runs = [Run(region, False, index, point, {}) for index, point in enumerate(slow)]
        self._driver.succeeded = True  # the solver is known to work somewhere
        self._driver.run(self._job, runs, Tally(len(runs)), lambda tally: progress(tally.done, tally.total))
        self._regions.pop(region, None)
        found: dict[Any, WholeRun | str] = {frozenset(point.items()): why for point, why in self.dataset.failures()}
        found |= {frozenset(run.point.items()): run for run in self.of(region)}
        return [found[frozenset(point.items())] for point in slow]

    def record(self, key: str, value: Any) -> None:
        """Store a note, so that it survives a kill."""
        self._driver.writer.note(key, value)
        self._driver.writer.commit()


@contextmanager
def stored_runs(
    solver: LearnedSolver, stated: Mapping[str, Prior | float], resources: Resources
) -> Iterator[StoredRuns]:
    """Open the data set of the solver, with those of the ``stated`` parameters that it takes."""
    workers, job = resources.workers or core_count(), job_of(solver, os.urandom(8).hex(), solver.folder)
    with ExitStack() as stack:
        executor = resources.executor or stack.enter_context(ThreadPoolExecutor(workers))
        dataset = _dataset(solver, {*parameters.targets_of(stated), *parameters.REQUIRED})
        regions = dataset.regions() if dataset.file.is_file() else {}
        if regions:
            example, unused, probes = _read(dataset, min(regions, key=regions.__getitem__))[0], dict[str, str](), 0
        else:
            built_in = parameters.REQUIRED if ":" not in solver.name else ()
            doubtful = [name for name in stated if parameters.target_of(name) not in built_in]
            point, returned, unused, probes = probe(job, executor, stated, doubtful)
            example, dataset = WholeRun(point, checked_outputs(point, returned)), _dataset(solver, point)
        if ignored := [name for name in unused if name in parameters.NAMES]:
            raise InputError(f"{ignored[0]} has no effect: the solver {solver.name} {unused[ignored[0]]}.")
        ranges = {
            name: (name in parameters.TABLE and parameters.TABLE[name].choices) or (-LARGEST, LARGEST)
            for name in sorted(example.point)
        }
        recipe = Recipe(
            solver=Solver(**{name: getattr(solver, name) for name in Solver.model_fields}), parameters=ranges
        )
        driver = stack.enter_context(
            driving(dataset, recipe, job, executor, workers, same_solver=resources.same_solver)
        )
        yield StoredRuns(dataset, driver, job, example, unused, probes)

"""The process in which a solver runs, so that a crash, a hang or a leak costs one point and no more.

Each thread that calls `evaluate`, in a local pool or on a cluster, keeps one such process.
"""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from cosmoflash.core.errors import InputError, MissingExtraError
from cosmoflash.core.portable import Floats
from cosmoflash.training.dependencies import Dependencies
from cosmoflash.training.solvers import GRIDS, Solve, find_solver

Point = tuple[dict[str, float], dict[str, Floats]]
Outcome = dict[str, Floats] | str
"""A run's outputs, or why it failed."""
_LOCAL = threading.local()
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Job(NamedTuple):
    """A solver with its limits.

    Attributes
    ----------
    paths
        The driver's working folder, and where else it finds modules.
    token
        A new one gets a new process, which imports the solver afresh.
    """

    name: str
    settings: dict[str, Any]
    timeout: float
    memory: float
    paths: list[str]
    token: str = ""


class Results(NamedTuple):
    """Each point's outcome, what the solver depends on, and the mean seconds that a point took."""

    outcomes: list[Outcome]
    dependencies: dict[str, str]
    seconds: float


def job_of(solver: Any, token: str = "", folder: str = "") -> Job:
    """Return what a worker needs to run a solver, whose module may lie in ``folder``, or else in the working one."""
    paths = [str(Path(folder).absolute()), *filter(None, sys.path)]
    return Job(solver.name, solver.settings, solver.timeout, solver.memory, paths, token)


def _attempt(solve: Solve, job: Job, slow: dict[str, float], fast: dict[str, Floats]) -> Outcome:
    try:
        outputs = {str(name): np.asarray(value, float) for name, value in solve(slow, fast, **job.settings).items()}
    except (Exception, SystemExit) as error:
        return f"raised {type(error).__name__}: {' '.join(str(error).split()):.300}"
    rows = len(next(iter(fast.values()))) if fast else 1
    for name, array in outputs.items():
        if not np.isfinite(array).all():
            return f"returned NaN or infinity in {name}"
        if name not in GRIDS and array.shape[:1] != (rows,):
            return f"returned {name} with shape {array.shape}, where the first axis must have the run's {rows} rows"
    return outputs if outputs.keys() - GRIDS else "returned no outputs"


def serve() -> None:
    """Answer the parent's requests until it goes away."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the solver prints must not end up among the replies
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def reply(message: Any) -> None:
        pickle.dump(message, replies)
        replies.flush()

    job: Job = pickle.load(requests)
    sys.path += job.paths
    dependencies = Dependencies(job.name, job.paths[0])
    process = psutil.Process()
    with suppress(EOFError, BrokenPipeError), Path(os.devnull).open("w") as nowhere:
        while True:
            job, points, earlier = pickle.load(requests)
            try:
                solve = find_solver(job.name)
            except (InputError, MissingExtraError) as error:
                return reply(error)
            dependencies.current()
            reply(None)
            dependencies.recall(earlier)
            for point in points:
                faulthandler.dump_traceback_later(job.timeout, exit=True, file=nowhere)  # works inside Fortran too
                outcome = _attempt(solve, job, *point)
                faulthandler.cancel_dump_traceback_later()
                spent = process.memory_info().rss > 1e9 * job.memory
                reply((outcome, dependencies.current() if spent else None))
                if spent:
                    return None
            reply(dependencies.current())
    return None


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    with suppress(BrokenPipeError), process:
        pass


class _Child:
    def __init__(self, job: Job) -> None:
        self.job = job
        command = [sys.executable, "-P", "-B", "-c", f"from {__name__} import serve; serve()"]
        environment = os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self.process = process
        self.stop = weakref.finalize(self, _stop, self.process)
        self.send(job)

    def serves(self, job: Job) -> bool:
        """Return whether this process can run a job. One process serves all the built-in solvers."""
        same_solver = job.name == self.job.name or ":" not in job.name + self.job.name
        return same_solver and job[2:] == self.job[2:] and self.process.poll() is None

    def begin(self, job: Job, points: list[Point], earlier: list[str]) -> None:
        """Send some points, and raise if the solver cannot be imported."""
        try:
            self.send((job, points, earlier))
            refusal = pickle.load(self.process.stdout)
        except EOFError, BrokenPipeError:
            refusal = InputError(f"the solver {job.name} ended its process while it was being imported.")
        if refusal:
            self.stop()
            raise refusal

    def send(self, message: Any) -> None:
        pickle.dump(message, self.process.stdin)
        self.process.stdin.flush()

    def cause_of_death(self, seconds: float) -> str:
        code = self.process.wait()
        if code == -signal.SIGINT:
            raise KeyboardInterrupt
        if code == 1 and seconds >= 0.9 * self.job.timeout:
            return f"ran past the timeout of {self.job.timeout:g} s"
        return f"killed its process ({signal.strsignal(-code) if code < 0 else f'exit status {code}'})"


def evaluate(job: Job, points: list[Point], earlier: Iterable[str] = ()) -> Results:
    """Run the solver at some points. The ``earlier`` dependencies are looked up too, even if there is no point."""
    outcomes: list[Outcome] = []
    dependencies, seconds = dict[str, str](), 0.0
    while True:
        child = getattr(_LOCAL, "child", None)
        if child is None or not child.serves(job):
            child = _LOCAL.child = _Child(job)
        child.begin(job, points[len(outcomes) :], list(earlier))
        start, last_words = time.monotonic(), None
        try:
            while len(outcomes) < len(points) and last_words is None:
                outcome, last_words = pickle.load(child.process.stdout)
                outcomes.append(outcome)
                seconds, start = seconds + time.monotonic() - start, time.monotonic()
            if last_words is not None:  # the process has used up its memory
                child.stop()
            dependencies |= pickle.load(child.process.stdout) if last_words is None else last_words
        except EOFError, BrokenPipeError, pickle.UnpicklingError:
            outcomes += [child.cause_of_death(time.monotonic() - start)][: len(points) - len(outcomes)]
        if len(outcomes) == len(points):
            return Results(outcomes, dependencies, seconds / max(len(points), 1))

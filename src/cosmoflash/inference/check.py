"""Rerun the exact codes at points of a chain, to see whether the emulators moved the result."""

import hashlib
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from cosmoflash.core.caches import read_cached, write_cached
from cosmoflash.core.errors import InputError, needs_extra
from cosmoflash.core.files import PathLike
from cosmoflash.core.folders import ResultFolder
from cosmoflash.core.portable import Floats
from cosmoflash.core.program import core_count
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.exact import Exact, SolverRun
from cosmoflash.inference.analysis import read_analysis
from cosmoflash.inference.learning.settings import Resources
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.results.chains import Chains
from cosmoflash.inference.results.folder import ANALYSIS, CHECK, EXACT_RUNS, fit_folder
from cosmoflash.inference.results.shifts import shifts
from cosmoflash.parameters import Reach
from cosmoflash.training.recipe import Solver

FORMAT = 1
_DEPENDENCIES = "solver dependencies"
_FEWEST_POINTS = 5


def _solve(run: SolverRun, folder: ResultFolder) -> dict[str, Floats]:
    """Run a solver, unless the folder has that run, whole and from the same solver."""
    with needs_extra("train"):
        from cosmoflash.training.worker import evaluate, job_of

    name = (
        f"{EXACT_RUNS}/{hashlib.sha256(json.dumps(run, sort_keys=True, default=_plain).encode()).hexdigest()[:20]}.npz"
    )
    job = job_of(Solver(name=run.solver, settings=run.settings))
    if stored := read_cached(folder.path / name):
        then = json.loads(str(stored.pop(_DEPENDENCIES)))
        if then.items() <= evaluate(job, [], then).dependencies.items():
            return stored
    (outcome,), dependencies, _ = evaluate(job, [(run.point, {"z": np.array(run.z)} if run.z else {})])
    if isinstance(outcome, str):
        raise InputError(f"the solver {run.solver} {outcome}, at {run.point}.")
    write_cached(folder.path / name, outcome | {_DEPENDENCIES: json.dumps(dependencies)})
    folder.adopt([name])
    return outcome


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist()


def check(
    folder: PathLike,
    *,
    points: int = 50,
    workers: int | None = None,
    same_solver: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> dict[str, Any]:
    """Compare a finished fit with the exact codes, and write ``check.json``. Solver runs are kept, so it resumes.

    Returns
    -------
    The mean and scatter of Δχ² (exact less emulated), the importance weights, and each parameter's shift and width.
    """
    Chains.load(folder)  # before a folder is made to hold the lock
    with fit_folder(folder) as results:
        results.require_writable([CHECK], overwrite=True)
        report = _report(results, points, Resources(None, workers, same_solver), progress)
        with results.adding_files() as scratch:
            (scratch / CHECK).write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    return report


def _require_unchanged(posterior: Posterior, vectors: Floats, stored: Floats) -> None:
    changes = stored - posterior.density.details(vectors)[0]
    # Stored chains may hold the likelihoods' constants too.
    if not any(np.abs(changes - constant).max() < 0.01 for constant in (0, posterior.term.offset)):
        raise InputError("the data or the emulators have changed since this fit; run it again.")


def _of_emulators(
    posterior: Posterior, vectors: Floats, results: ResultFolder, workers: int, progress: Callable[[int, int], None]
) -> Floats:
    """Return χ², exact less emulated."""
    if not posterior.emulators.uses:
        raise InputError(f"the fit in {results.path} uses no emulator, so there is nothing to check.")
    exact = Exact(Emulators(posterior.emulators.sources), lambda run: _solve(run, results))
    term = posterior.likelihood.bind(exact)
    exact.finish_requests()

    def exact_less_emulated(x: Floats) -> float:
        emulated = posterior.cosmology(x)
        # The same physical parameters, so that the exact code is not asked to solve for an angle or σ8.
        cosmology = Cosmology(emulated.inputs("", Reach.CMB), emulators=exact, nuisances=emulated.nuisances)
        with jax.enable_x64(True):
            return -2 * float(term.log_likelihood(cosmology) - posterior.term.log_likelihood(emulated))

    differences, pool = [], ThreadPoolExecutor(workers)
    try:
        for difference in pool.map(exact_less_emulated, vectors):
            differences.append(difference)
            progress(len(differences), len(vectors))
    finally:
        pool.shutdown(cancel_futures=True)
    return np.array(differences)


def _report(
    results: ResultFolder, points: int, resources: Resources, progress: Callable[[int, int], None]
) -> dict[str, Any]:
    folder = results.path
    chains, analysis = Chains.load(folder), read_analysis(folder / ANALYSIS)
    if not _FEWEST_POINTS <= points <= min(chains.log_posterior.size, 10_000):
        raise InputError(f"points must be between {_FEWEST_POINTS} and {min(chains.log_posterior.size, 10_000)}.")
    if chains.facts.get("method") == "fisher":
        raise InputError(f"{folder} holds a Fisher forecast, and no chains to check; fit it without --fisher.")
    rows = np.random.default_rng(0).permutation(chains.log_posterior.size)[:points]
    draws = {name: chains[name].ravel()[rows] for name in chains.samples}

    def vectors_of(posterior: Posterior) -> Floats:
        vectors = np.stack([draws[name] for name in posterior.names], axis=1)
        _require_unchanged(posterior, vectors, chains.log_posterior.ravel()[rows])
        return vectors

    if analysis.solver:
        from cosmoflash.inference.learning.learn import errors_at

        worked, (change, learned, exact) = errors_at(analysis, vectors_of, resources, progress)
        draws = {name: values[worked] for name, values in draws.items()} | learned
    elif resources.same_solver:
        raise InputError("same-solver has no effect in an analysis without a solver.")
    else:
        posterior, exact = analysis.posterior(), {}
        change = _of_emulators(posterior, vectors_of(posterior), results, resources.workers or core_count(), progress)
    weights = softmax(-change / 2) * len(change)
    return {
        "format": FORMAT,
        "points": len(change),
        "delta_chi2": {"mean": change.mean(), "scatter": change.std(ddof=1), "values": change.tolist()},
        "weights": {"values": weights.tolist(), "effective_share": 1 / (weights**2).mean()},
        "parameters": {
            name: shifts(draws[name], exact.get(name, draws[name]), statistics["std"], change)
            for name, statistics in chains.statistics.items()
        },
    }

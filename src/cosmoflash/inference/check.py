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
from cosmoflash.inference.analysis import read_analysis
from cosmoflash.inference.chains import Chains
from cosmoflash.inference.exact import Exact, Request
from cosmoflash.inference.fit_folder import ANALYSIS, CHECK, EXACT_RUNS, fit_folder
from cosmoflash.observables import names
from cosmoflash.training.recipe import Solver

FORMAT = 1
_DEPENDENCIES = "solver dependencies"
_FEWEST_POINTS = 5
_UNUSED = {"logA": 3.04, "ns": 0.965, "tau": 0.055}  # for a solver that wants them when the fit does not


def _solve(request: Request, cosmology: dict[str, float], folder: ResultFolder) -> dict[str, Floats]:
    """Run one request at one point, unless the folder has that run, whole and from the same solver."""
    with needs_extra("train"):
        from cosmoflash.training.worker import evaluate, job_of

    slow = request.fixed | cosmology
    if request.z or "z" in request.fixed:
        slow = _UNUSED | {name: names.DEFAULTS[name] for name in ("mnu", "w", "wa")} | slow
    name = f"{EXACT_RUNS}/{hashlib.sha256(json.dumps([request, slow], sort_keys=True).encode()).hexdigest()[:20]}.npz"
    job = job_of(Solver(name=request.solver, settings=request.settings))
    if stored := read_cached(folder.path / name):
        then = json.loads(str(stored.pop(_DEPENDENCIES)))
        if then.items() <= evaluate(job, [], then).dependencies.items():
            return stored
    (outcome,), dependencies, _ = evaluate(job, [(slow, {"z": np.array(request.z)} if request.z else {})])
    if isinstance(outcome, str):
        raise InputError(f"the solver {request.solver} {outcome}, at {slow}.")
    write_cached(folder.path / name, outcome | {_DEPENDENCIES: json.dumps(dependencies)})
    folder.adopt([name])
    return outcome


def _shifts(draws: Floats, sigma: float, log_weights: Floats) -> dict[str, float]:
    """Return how reweighting moves the points' mean (in σ) and their width, with jackknife errors."""

    def moved(keep: Any) -> Floats:
        own, weights = draws[keep], softmax(log_weights[keep])
        mean = weights @ own
        return np.array([(mean - own.mean()) / sigma, np.sqrt(weights @ (own - mean) ** 2) / own.std()])

    count = len(draws)
    shift, width = moved(...)
    errors = np.sqrt(count - 1) * np.std([moved(np.arange(count) != left) for left in range(count)], axis=0)
    return {"shift": shift, "shift_error": errors[0], "width_ratio": width, "width_error": errors[1]}


def check(
    folder: PathLike,
    *,
    points: int = 50,
    workers: int | None = None,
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
        report = _report(results, points, workers, progress)
        with results.adding_files() as scratch:
            (scratch / CHECK).write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
    return report


def _report(
    results: ResultFolder, points: int, workers: int | None, progress: Callable[[int, int], None]
) -> dict[str, Any]:
    folder = results.path
    chains, analysis = Chains.load(folder), read_analysis(folder / ANALYSIS)
    if not _FEWEST_POINTS <= points <= min(chains.log_posterior.size, 10_000):
        raise InputError(f"points must be between {_FEWEST_POINTS} and {min(chains.log_posterior.size, 10_000)}.")
    posterior, exact = analysis.posterior(), Exact(analysis.emulators)
    bound = posterior.likelihood.bind(exact)
    rows = np.random.default_rng(0).permutation(chains.log_posterior.size)[:points]
    vectors = np.stack([chains[name].ravel()[rows] for name in posterior.names], axis=1)
    if not np.allclose([posterior(x) for x in vectors], chains.log_posterior.ravel()[rows], rtol=0, atol=0.01):
        raise InputError(f"the data or the emulators have changed since the fit in {folder}; run it again.")
    at = [{name: float(value) for name, value in posterior.point(x).items()} for x in vectors]
    tasks = [(request, posterior.theory.cosmology(point), results) for request in exact.requests for point in at]
    runs, pool = [], ThreadPoolExecutor(workers or core_count())
    try:
        for run in pool.map(lambda task: _solve(*task), tasks):
            runs.append(run)
            progress(len(runs), len(tasks))
    finally:
        pool.shutdown(cancel_futures=True)
    change = np.empty(points)
    with jax.enable_x64(True):
        for place, point in enumerate(at):
            exact.outputs = runs[place::points]
            change[place] = -2 * (bound.log_likelihood(point) - posterior.bound.log_likelihood(point))
    weights = softmax(-change / 2) * points
    return {
        "format": FORMAT,
        "points": points,
        "delta_chi2": {"mean": change.mean(), "scatter": change.std(ddof=1), "values": change.tolist()},
        "weights": {"values": weights.tolist(), "effective_share": 1 / (weights**2).mean()},
        "parameters": {
            name: _shifts(chains[name].ravel()[rows], own["std"], -change / 2)
            for name, own in chains.statistics.items()
        },
    }

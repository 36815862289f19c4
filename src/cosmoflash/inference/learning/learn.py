"""From an analysis with a ``solver`` to its posterior."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import jax
import numpy as np

from cosmoflash import parameters as table
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.inference.learning.corrections import Learned
from cosmoflash.inference.learning.first_guess import with_typical_values
from cosmoflash.inference.learning.learned_posterior import Errors, LearnedPosterior
from cosmoflash.inference.learning.rounds import Rounds
from cosmoflash.inference.learning.settings import Resources
from cosmoflash.inference.learning.stored_runs import StoredRuns, digest, stored_runs
from cosmoflash.inference.learning.tabulated import RUN, FirstGuesses, Given
from cosmoflash.inference.learning.whole_runs import made_from
from cosmoflash.inference.likelihoods.mock import mocked
from cosmoflash.inference.priors import Prior
from cosmoflash.inference.sampling.settings import Progress
from cosmoflash.inference.ties import untied

if TYPE_CHECKING:
    from cosmoflash.inference.analysis import Analysis


def _stated(analysis: Analysis) -> dict[str, Prior | float]:
    """Return the prior or value of each parameter that may be the solver's: all but the likelihoods' nuisances."""
    joint = analysis.joint()
    defaults = dict(joint.priors())
    given, ties = untied(analysis.parameters, defaults)
    given |= {name: (defaults | given)[source] for name, source in ties.items() if source in {*defaults, *given}}
    nuisances = {*defaults, *joint.marginalised_priors()} - table.NAMES
    given = {name: prior for name, prior in defaults.items() if name not in table.targets_of(given)} | given
    held = {
        name: value for name, value in Emulators(analysis.emulators).held.items() if name not in table.targets_of(given)
    }
    return held | {name: prior for name, prior in given.items() if name not in nuisances}


def _with_a_run(runs: StoredRuns, supplier: Given, point: Mapping[str, float]) -> Cosmology:
    """Return the cosmology of a mock, with a real run in it."""
    if solved := [name for name in point if name in table.STAND_INS]:
        raise InputError(f"with a solver, mock takes {table.target_of(solved[0])} itself, and not {solved[0]}.")
    cosmology = Cosmology.of_point(point, supplier)
    values = table.DEFAULTS | with_typical_values(cosmology.converted())
    if missing := [name for name in runs.names if name not in values]:
        raise InputError(f"mock needs a value of {missing[0]}.")
    if foreign := [name for name in cosmology.converted() if name not in runs.names]:
        raise InputError(f"mock has {foreign[0]}; with a solver, give it a prior or a value under parameters too.")
    (run,) = runs.make(f"mock-{digest(values)}", [values], lambda *_: None)
    if isinstance(run, str):
        raise InputError(f"at the mock's point, the solver {run}")
    return Cosmology.of_point({**point, RUN: run.outputs}, supplier)


def _first_guess(analysis: Analysis, stated: Mapping[str, Prior | float], runs: StoredRuns) -> LearnedPosterior:
    """Return the posterior on the emulators alone, which shows what the likelihoods need."""
    for name in stated.keys() & table.STAND_INS.keys():
        for number in made_from(name) - runs.example.keys():
            raise InputError(f"{name} cannot stand for {table.target_of(name)}, since the solver returns no {number}.")
    likelihood, mock, curved = analysis.joint(), dict[str, float](), "omk" in runs.names
    if analysis.mock is not None:
        given = Given(FirstGuesses(analysis.emulators, runs.names), runs.example, curved=curved)
        likelihood, mock = mocked(
            likelihood, analysis.mock, analysis.parameters, given, partial(_with_a_run, runs, given)
        )
    supplier = Learned(FirstGuesses(analysis.emulators, runs.names), runs.example, curved=curved)
    try:
        posterior = LearnedPosterior(supplier, likelihood, analysis.parameters, analysis.derived_priors)
    except InputError as error:
        if unread := [name for name in runs.unused if f"no parameter {name!r}" in str(error)]:
            raise InputError(f"no likelihood reads {unread[0]}, and the solver {runs.unused[unread[0]]}.") from None
        raise
    if unstated := [name for name in posterior.unstated if name not in runs.names]:
        raise InputError(f"an emulator takes {unstated[0]}; with a solver, give it a prior or a value.")
    posterior.derived(posterior.typical())  # which adds their needs
    analysis.require_plotted(posterior)
    analysis.sampler.require_effects()
    posterior.mock, posterior.blind = mock, analysis.blind
    return posterior


def _identity(posterior: LearnedPosterior) -> str:
    """Return a name that changes with the priors, the data, the likelihoods' code or the emulators."""
    points = posterior.typical(), posterior.prior_transform(np.full(len(posterior.names), 0.4))
    with jax.enable_x64(True), np.errstate(all="ignore"):
        values = [f"{float(posterior.log_terms(x)[0]):.6g}" for x in points]
    return digest([posterior.priors_in_use(), values, posterior.supplier.needs, posterior.mock])


def _rounds(analysis: Analysis, runs: StoredRuns, progress: Progress) -> Rounds:
    assert analysis.solver
    first = _first_guess(analysis, _stated(analysis), runs)
    return Rounds(first, analysis.solver, runs, _identity(first), progress)


def learned_posterior(analysis: Analysis, resources: Resources, progress: Progress) -> LearnedPosterior:
    """Return the converged posterior. Rounds that are on record are not run again."""
    assert analysis.solver
    with stored_runs(analysis.solver, _stated(analysis), resources) as runs:
        return _rounds(analysis, runs, progress).converged()


def errors_at(
    analysis: Analysis,
    vectors_of: Callable[[LearnedPosterior], Floats],
    resources: Resources,
    progress: Callable[[int, int], None],
) -> tuple[list[bool], Errors]:
    """Run the solver at some vectors of a finished fit, and return which runs worked, and the errors at those."""
    assert analysis.solver
    with stored_runs(analysis.solver, _stated(analysis), resources) as runs:
        if not (rounds := _rounds(analysis, runs, lambda *_: None)).agree:
            raise InputError("the solver's runs, the data or the emulators have changed since this fit; run it again.")
        vectors = vectors_of(posterior := rounds.converged())
        outcomes = runs.make(f"check-{digest(vectors)}", list(map(posterior.solver_point, vectors)), progress)
    if len(made := [outcome for outcome in outcomes if not isinstance(outcome, str)]) < len(outcomes) / 2:
        raise InputError(f"the solver fails at {len(outcomes) - len(made)} of the {len(outcomes)} points.")
    worked = [not isinstance(outcome, str) for outcome in outcomes]
    return worked, posterior.errors(vectors[worked], made)

"""A posterior whose predictions are learned from a solver, and its error at real runs."""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from cosmoflash import parameters as table
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.inference.learning.corrections import Learned, WholeRun
from cosmoflash.inference.learning.failures import MOST_FAILED, Attempts
from cosmoflash.inference.learning.first_guess import with_typical_values
from cosmoflash.inference.learning.tabulated import RUN, FirstGuesses, Given
from cosmoflash.inference.learning.whole_runs import made_from, value_of
from cosmoflash.inference.likelihoods.base import Joint, LikelihoodTerm, Priors
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.priors import Prior
from cosmoflash.parameters import Reach


class Errors(NamedTuple):
    """At each of some runs: χ², exact less learned; and each sampled or derived parameter, as learned and exactly."""

    delta_chi2: Floats
    learned: dict[str, Floats]
    exact: dict[str, Floats]


class LearnedPosterior(Posterior):
    """A `Posterior` with no box.

    Attributes
    ----------
    report, attempts, blind
        What the rounds of runs found, once they have converged; and whether to keep values out of messages.
    """

    supplier: Learned

    def __init__(
        self, supplier: Learned, likelihood: Joint, parameters: Mapping[str, Any], derived_priors: Mapping[str, Prior]
    ) -> None:
        self.supplier = supplier
        super().__init__(likelihood, parameters, derived_priors=derived_priors)
        supplier.vary(self._varied())
        self.report: dict[str, Any] = {}
        self.attempts, self.blind = Attempts({}, []), False

    def _varied(self) -> dict[str, bool]:
        """Return `Learned.varied`. A fixed stand-in is among them, since a run only comes near its value."""
        priors = self.priors | {name: self.priors[source] for name, source in self.ties.items()}
        varied = {
            name if name in table.STAND_INS else table.target_of(name): bool(prior.log_uniform) and name != "As"
            for name, prior in priors.items()
            if self.emulators.knows(name)
        }
        solved = (
            name if name in table.STAND_INS else table.target_of(name) for name in self.fixed if table.is_stand_in(name)
        )
        return varied | dict.fromkeys(solved, False)

    def __reduce__(self) -> Any:
        """Pickle as the call that made this."""
        state = {name: getattr(self, name) for name in ("report", "attempts", "blind", "mock", "notes")}
        return LearnedPosterior, (self.supplier, *self._arguments[:3]), state

    def with_runs(self, runs: Sequence[WholeRun]) -> LearnedPosterior:
        """Return this posterior, with the corrections that some runs teach."""
        other = LearnedPosterior(self.supplier.with_corrections(self.supplier.learn(runs)), *self._arguments[:3])
        other.mock = self.mock
        return other

    def in_jax_precision(self) -> Self:
        """Refuse float32, in which a Gaussian process is all rounding."""
        if not sys.modules["jax"].enable_x64.value:
            raise InputError("a posterior with a solver needs float64; turn on JAX's x64.")
        return self

    def _model(self, sources: Mapping[str, Any] | None, stated: Collection[str]) -> tuple[None, Learned]:
        return None, self.supplier

    def _is_modelled(self, name: str) -> bool:
        return True

    def range_of(self, name: str) -> tuple[float, float]:
        """Return the box if that is the prior, and otherwise all that is physical."""
        return self.box[name] if name in self.unstated else (table.floor_of(name), math.inf)

    def _derivable(self, everything: Priors) -> list[str]:
        returned = self.supplier.example.keys()
        names = [name for name in super()._derivable(everything) if returned >= made_from(name)]
        if clash := [name for name in self.supplier.further_numbers if name in everything]:
            raise InputError(f"{clash[0]} is both a parameter and an output of the solver.")
        return names + list(self.supplier.further_numbers)

    def facts(self) -> dict[str, Any]:
        """Return the runs, and how well the last ones agreed."""
        return super().facts() | self.report

    def problems(self, samples: Mapping[str, Floats]) -> list[str]:
        """Return the solver's failures, if they hold too much of the posterior."""
        if (share := self.attempts.share(samples)) <= MOST_FAILED:
            return super().problems(samples)
        described = self.attempts.described(blind=self.blind)
        return [f"the solver fails on about {share:.0%} of the posterior: {described}; mend it, or narrow that prior"]

    def solver_point(self, x: Floats) -> dict[str, float]:
        """Return the solver's parameters at a vector of the sampled ones."""
        values = with_typical_values(self.cosmology(x).inputs("", Reach.CMB))
        return {name: float(value) for name, value in values.items()}

    @cached_property
    def _exact(self) -> tuple[Given, LikelihoodTerm]:
        emulators = FirstGuesses(self.emulators.sources, self.emulators.further)
        given = Given(emulators, self.supplier.example, curved=self.supplier.curved)
        return given, self.likelihood.bind(given)

    def _compared(self, x: Floats, run: WholeRun) -> Floats:
        """Return ln p and every parameter, as learned and exactly, where a run that was meant for ``x`` really is."""
        meant, (given, term) = self.cosmology(x), self._exact
        values = meant.converted()
        moved = {name: value_of(name, *run) for name in values if name in table.STAND_INS}
        learned = Cosmology(values | moved, emulators=self.supplier, nuisances=meant.nuisances)
        point = {name: run.point[name] for name in map(table.target_of, values)}
        exact = Cosmology(point, emulators=given, nuisances=meant.nuisances | {RUN: run.outputs})
        return np.array(
            [
                [own.log_likelihood(one) + self.log_joint_prior(one), *(one[name] for name in self.all_names)]
                for own, one in ((self.term, learned), (term, exact))
            ],
            float,
        )

    @property
    def all_names(self) -> list[str]:
        """The sampled parameters, then the derived ones."""
        return [*self.names, *self.derived_names]

    def errors(self, vectors: Floats, runs: Sequence[WholeRun]) -> Errors:
        """Compare the learned predictions with runs at the `solver_point` of each vector."""
        with jax.enable_x64(True), np.errstate(all="ignore"):
            found = np.array([self._compared(x, run) for x, run in zip(vectors, runs, strict=True)])
            learned, exact = found.reshape(len(runs), 2, len(self.all_names) + 1).transpose(1, 2, 0)
            # A point on the very edge of a derived prior tells nothing about the likelihood.
            change = np.where(np.isneginf(learned[0]) | np.isneginf(exact[0]), 0.0, -2 * (exact[0] - learned[0]))
        columns = (dict(zip(self.all_names, part[1:], strict=True)) for part in (learned, exact))
        return Errors(np.where(np.isnan(change), 1e30, change), *columns)

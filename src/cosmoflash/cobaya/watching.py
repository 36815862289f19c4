"""What both components do about their inputs, and about the emulators' box."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from cobaya.log import LoggedError

from cosmoflash import __version__
from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.cosmology.box_watch import BoxWatch
from cosmoflash.parameters import target_of

_NONE_FINISHED = suppress(LoggedError, TypeError, KeyError)  # another component rejected the point


class Watching:
    """A mix-in for a Cobaya component, which stops a run whose posterior the box cuts."""

    log: Any
    provider: Any
    input_params: Any
    _watch: BoxWatch | None = None

    @contextmanager
    def _logging_refusals(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise LoggedError(self.log, "%s", error) from None

    def get_version(self) -> str:
        """Return this package's version, which Cobaya stores with a run."""
        return __version__

    def _inputs(self, renames: Mapping[str, str]) -> dict[str, str]:
        """Return our name for each input, less any that only serves to compute another form of the same parameter.

        Cobaya needs no ``drop`` on ``logA`` in ``As: 'lambda logA: ...'``, and would hand us both.
        """
        names = {name: renames.get(name, name) for name in self.input_params}
        sources = self.provider.model.parameterization.input_dependencies
        spent = {
            source
            for name, ours in names.items()
            for source in sources.get(name, set()) & names.keys()
            if target_of(names[source]) == target_of(ours)
        }
        return {name: ours for name, ours in names.items() if name not in spent}

    def _start_watching(self) -> None:
        model = self.provider.model
        self._watch = BoxWatch(lambda x: float(model.prior.logp(x)))
        self._likelihoods, self._sampled = list(model.likelihood.values()), model.parameterization.sampled_params

    def _visited(self, refusal: OutOfRangeError | None) -> None:
        """Note the present point, and the likelihood of the one before it, which is the last that Cobaya finished."""
        if watch := self._watch:
            with _NONE_FINISHED:
                watch.score_last(self._last_log_likelihood)
            try:
                watch.visited(tuple(self._sampled().values()), refusal)
            except InputError as error:
                raise LoggedError(self.log, "%s", error) from None

    def _last_log_likelihood(self) -> float:
        return float(sum(likelihood.current_logp for likelihood in self._likelihoods))

    def close(self, *arguments: Any) -> None:
        """Say how many points lay outside the trained box, and fail if the box cut the posterior."""
        if self._watch and (summary := self._watch.summary()):
            self.log.warning("%s", summary)
            if not sys.exception():
                with self._logging_refusals():
                    self._watch.require_uncut()

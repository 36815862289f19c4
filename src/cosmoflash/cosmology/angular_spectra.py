"""Angular spectra and correlation functions of any tracers, as a function of a `Cosmology`."""

import sys
from collections.abc import Iterable, Mapping
from itertools import combinations_with_replacement
from typing import Any

from cosmoflash import parameters
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import NUMPY
from cosmoflash.core.prepared import namespace_of
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import AngularRows, Supplier
from cosmoflash.observables.angular.integrals import Measured, require_measurable
from cosmoflash.observables.angular.statistics import Statistic
from cosmoflash.observables.angular.tracers import Tracer, defaults_of

_MOST_SUPPLIERS = 8


class AngularSpectra:
    """C_ℓ of every pair of some tracers, or any statistics of them, in the Limber approximation.

    Parameters
    ----------
    tracers
        A `Source`, a `Lens` or `CMBLensing` under each name.
    ell, pairs
        The multipoles, and the pairs of names, by default all. Results are under those pairs.
    statistics
        In place of those, two names and a `Statistic` under each key that the results are to have.
    kind
        The matter spectrum: ``hmcode``, ``halofit`` or ``linear``.

    Attributes
    ----------
    defaults
        The tracers' parameters, named as in ``dz_far`` for the tracer ``far``, with their values if they are left out.
    """

    def __init__(
        self,
        tracers: Mapping[str, Tracer],
        *,
        ell: Any = None,
        pairs: Iterable[tuple[str, str]] | None = None,
        statistics: Mapping[Any, Measured] | None = None,
        kind: str = "hmcode",
    ) -> None:
        if (ell is None) == (statistics is None) or (pairs is not None and ell is None):
            raise InputError("give either the multipoles `ell`, with any `pairs`, or the `statistics`.")
        if statistics is None:
            multipoles = Statistic.multipoles(ell)
            pairs = combinations_with_replacement(tracers, 2) if pairs is None else pairs
            statistics = {(one, other): (one, other, multipoles) for one, other in pairs}
        require_measurable(tracers, statistics)
        self._arguments = dict(tracers), dict(statistics), kind
        self.defaults = defaults_of(tracers, statistics)
        self._prepared: dict[tuple[Supplier, bool], AngularRows] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without what was prepared."""
        return vars(self) | {"_prepared": {}}

    def __call__(self, cosmology: Cosmology | Mapping[str, Any], values: Mapping[str, Any] | None = None, /) -> Any:
        """Return each statistic's rows, for a cosmology or its parameters, and the tracers' parameters.

        Those of the tracers may also be among the cosmology's nuisances, or in its mapping. Arrays make a batch.
        """
        values = dict(values or {})
        if not isinstance(cosmology, Cosmology):
            own = {name: value for name, value in cosmology.items() if name not in parameters.NAMES}
            cosmology, values = (
                Cosmology({name: cosmology[name] for name in cosmology if name not in own}),
                own | values,
            )
        if unknown := [name for name in values if name not in self.defaults]:
            advice = (
                parameters.advice_on(unknown[0], self.defaults) or f"they have {', '.join(self.defaults) or 'none'}."
            )
            raise InputError(f"the tracers have no parameter {unknown[0]!r}; {advice}")
        values = {name: cosmology[name] for name in self.defaults if name in cosmology.nuisances} | values
        on_numpy = namespace_of(*cosmology.converted().values(), *values.values()) is NUMPY
        # JAX keeps its copy of a constant across a change of precision, so each precision has its own constants.
        key = cosmology.supplier, on_numpy or bool(sys.modules["jax"].enable_x64.value)
        if key not in self._prepared:
            if len(self._prepared) >= _MOST_SUPPLIERS:
                self._prepared.clear()
            self._prepared[key] = cosmology.supplier.angular_spectra(*self._arguments, merged=False)
        prepared = self._prepared[key]
        rows = prepared.rows(cosmology, values, judge_traced=True)
        return {name: rows[..., place] for name, place in prepared.integrals.rows.places.items()}

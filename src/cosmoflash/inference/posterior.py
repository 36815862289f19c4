"""A likelihood and priors, as plain functions of a vector of parameters."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cosmoflash import parameters as table
from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.numbers import as_numbers
from cosmoflash.core.portable import NUMPY, Array, Floats
from cosmoflash.core.precision import TwoPrecisions
from cosmoflash.core.prepared import namespace_of
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import FEEDBACK_NOTE, Emulators
from cosmoflash.cosmology.late_distances import LateDistances
from cosmoflash.cosmology.suppliers import Emulated, Supplier
from cosmoflash.inference.density import Density, refused_as_impossible
from cosmoflash.inference.late_model import LateModel, late_model
from cosmoflash.inference.likelihoods.base import Joint, Priors
from cosmoflash.inference.likelihoods.mock import mock_supplier, mocked
from cosmoflash.inference.needs import Needs, traced_needs
from cosmoflash.inference.priors import Prior, Space
from cosmoflash.inference.ties import untied
from cosmoflash.parameters import Reach, target_of

DERIVED = ("H0", "ombh2", "omch2", "logA", "omegam", "sigma8", "S8", "rdrag", "thetastar", "cosmomc_theta", "age")
W_PLUS_WA = "w+wa"
_LATE = ("logA", "sigma8", "S8")
_GUARDED_DRAWS = 20
_CALLS_ON_NUMPY = 512  # more than the diagnostics of a fit ask for


def _split(priors: Priors) -> tuple[dict[str, float], dict[str, Prior]]:
    """Return the fixed values and the priors."""
    fixed = {name: value for name, value in priors.items() if not isinstance(value, Prior)}
    values = {name: as_numbers(name, value, table.UNITS.get(name, "")) for name, value in fixed.items()}
    if wrong := [name for name, value in values.items() if value.ndim or not np.isfinite(value)]:
        raise InputError(f"{wrong[0]} must be one finite number, or a prior such as uniform(low, high).")
    return {name: float(value) for name, value in values.items()}, {
        name: prior for name, prior in priors.items() if isinstance(prior, Prior)
    }


class Posterior(TwoPrecisions):
    """A log-posterior over `names`. Calling it gives a float for a NumPy vector, and a JAX scalar for a JAX one.

    Parameters
    ----------
    likelihood
        A likelihood, or a function of a `cosmoflash.Cosmology` that returns ln L. None for the prior alone.
    parameters
        Priors, numbers to hold fixed, or the name of another parameter to equal. They replace the likelihood's own.
        A cosmological parameter that is needed and not listed is uniform over the emulators' box.
    derived_priors
        Further factors, on any of `DERIVED` or on ``"w+wa"``.
    emulators
        Files or emulators to use in place of the shipped ones, by model.
    mock
        A point whose noise-free model replaces every data vector.

    Attributes
    ----------
    asked, priors
        The sampled parameters' priors, as given and as cut to the emulators' box.
    ties
        The sampled parameter that each tied one equals.
    unstated
        The parameters whose prior is that box, because none was given.
    late
        How BAO and supernovae are fitted when nothing calibrates them, or None.
    notes
        Every prior that was cut, or that the caller did not write.
    """

    def __init__(
        self,
        likelihood: Any = None,
        parameters: Mapping[str, Prior | float | str] | None = None,
        *,
        derived_priors: Mapping[str, Prior] | None = None,
        emulators: Mapping[str, Any] | None = None,
        mock: Mapping[str, float] | None = None,
    ) -> None:
        parameters, self.derived_priors = dict(parameters or {}), dict(derived_priors or {})
        self._arguments = likelihood, parameters, self.derived_priors, emulators, mock
        self.likelihood = Joint.of(*[likelihood] * (likelihood is not None))
        self.mock: dict[str, float] = {}
        if mock is not None:
            supplier = mock_supplier(self.likelihood, mock, parameters, emulators)
            self.likelihood, self.mock = mocked(self.likelihood, mock, parameters, supplier)
        set_by = table.targets_of(parameters)
        defaults = {name: prior for name, prior in self.likelihood.priors().items() if name not in set_by}
        self.late, self.supplier = self._model(emulators, parameters)
        self.emulators = self.supplier.emulators
        defaults |= self.late.defaults if self.late else {}
        given, self.ties = untied(parameters, defaults)
        needs = self._bind(defaults | given)
        self._require_effects(parameters, needs.read)
        self.box = self.supplier.box()
        self.unstated = self._unstated({target_of(name) for name in (*defaults, *parameters)}, needs.missing)
        everything = {name: Prior(uniform=self.box[name]) for name in self.unstated} | defaults | given
        order = {name: place for place, name in enumerate(table.COSMOLOGY)}
        self.fixed, self.asked = _split(
            dict(sorted(everything.items(), key=lambda item: order.get(target_of(item[0]), len(order))))
        )
        if not self.asked:
            raise InputError("every parameter is fixed, so there is nothing to sample.")
        if loose := [name for name, source in self.ties.items() if source not in self.asked]:
            source = self.ties[loose[0]]
            advice = table.advice_on(source, self.asked) * (source not in table.NAMES)
            raise InputError(f"{loose[0]} is tied to {source!r}, which has no prior or value. {advice}".strip())
        self.emulators.require_modelled(self._cosmological(self.fixed), self._cosmological(self.asked | self.ties))
        self.priors = {name: self._in_box(name, prior) for name, prior in self.asked.items()}
        self.names = list(self.priors)
        self.space = Space(list(self.priors.values()))
        self.derived_names = self._derivable(
            everything | {name: self.asked[source] for name, source in self.ties.items()}
        )
        self.derived_names += self.ties
        if unknown := self.derived_priors.keys() - {*self.derived_names, *self.names, W_PLUS_WA}:
            raise InputError(
                f"derived_priors has {', '.join(unknown)}; "
                f"this analysis derives {', '.join((*self.derived_names, W_PLUS_WA))}."
            )
        self.notes = self._notes(given, needs.read)

    def __reduce__(self) -> Any:
        """Pickle as the call that made this."""
        return _rebuilt, self._arguments

    def _cosmological(self, named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in named.items() if self.emulators.knows(name)}

    def _model(self, sources: Mapping[str, Any] | None, stated: Collection[str]) -> tuple[LateModel | None, Supplier]:
        late = None if sources else late_model(self.likelihood, stated, self.derived_priors)
        kind = LateDistances if late and not late.growth else Emulated
        return late, kind(Emulators(sources), compile_after=_CALLS_ON_NUMPY, keep_requests=True)

    def _bind(self, stated: Priors) -> Needs:
        """Tie the likelihoods to the emulators, on one background, and return what users' functions read."""
        self.term = self.likelihood.bind(self.supplier)
        fixed, varied = _split(stated)
        needs = traced_needs(self.term, self.supplier, fixed, [*varied, *self.ties])
        self.emulators.settle_neutrinos()
        if self.late and not self.late.growth:
            return needs._replace(read=self.late.read)
        stand_ins = {*stated, *self.ties} & table.STAND_INS.keys()
        if self.derived_priors or (stand_ins and (self.emulators.uses or not self.likelihood.parts)):
            late = not stand_ins.union(self.derived_priors).isdisjoint(_LATE)
            self.emulators.use("background", Reach.MATTER if late else Reach.GEOMETRY)
        for name in stand_ins:
            self.emulators.require_background_for(name)
        self.supplier.finish_requests()
        self.emulators.require_one_background()
        return needs._replace(
            missing=needs.missing + ["ns"] * bool(stand_ins & table.AMPLITUDES and self.emulators.uses)
        )

    def _require_effects(self, given: Mapping[str, Any], read: set[str]) -> None:
        """Refuse a name that nothing reads, and an emulator that nothing calls."""
        nuisances = [name for name in self.likelihood.priors() if not self.emulators.knows(name)]
        read = read | {source for source in given.values() if isinstance(source, str)}
        for name in given:
            known = not self.likelihood.parts or name in nuisances or name in read or self.emulators.knows(name)
            if not known or not re.fullmatch(r"[A-Za-z]\w*", str(name)):
                others = ", ".join(sorted({*nuisances, *(other for other in read if other in given)} - table.NAMES))
                advice = (
                    table.advice_on(name, nuisances) or f"it has the cosmological ones, and {others or 'no others'}."
                )
                raise InputError(f"this analysis samples no parameter {name!r}, since nothing reads it; {advice}")
        if idle := self.emulators.sources.keys() - self.emulators.uses.keys() - {"background"}:
            raise InputError(f"emulators has {', '.join(idle)}, which none of the likelihoods uses.")

    def _unstated(self, stated: set[str], missing: list[str]) -> list[str]:
        """Return the parameters that are needed and have no prior."""
        needed = [name for name in dict.fromkeys((*sorted(self.emulators.required()), *missing)) if name not in stated]
        if unbounded := [name for name in needed if name not in self.box]:
            advice = "" if self.emulators.knows(unbounded[0]) else table.advice_on(unbounded[0], (*DERIVED, *stated))
            raise InputError(
                f"a likelihood reads {unbounded[0]}, which has no prior or value under parameters. {advice}".strip()
            )
        return needed

    def _notes(self, given: Priors, read: set[str]) -> list[str]:
        notes = [*self.likelihood.notes, *self.term.notes] + [
            f"the prior on {name} is cut to the emulators' range [{prior.bounds[0]:g}, {prior.bounds[1]:g}]"
            for name, prior in self.priors.items()
            if prior.bounds != self.asked[name].bounds and not prior.normal
        ]
        groups = {
            "these priors are the emulators' box, since none was given": self.unstated,
            "these priors are the likelihoods' own": [
                name for name in self.names if name not in (*given, *self.unstated)
            ],
        }
        groups["these are integrated out"] = list(self.likelihood.marginalised_priors())
        priors = self.asked | self.likelihood.marginalised_priors()
        notes += [
            f"{why}: {'; '.join(f'{name} {priors[name]}' for name in names)}" for why, names in groups.items() if names
        ]
        notes += self.late.notes if self.late else []
        if (
            table.FEEDBACK in (*self.fixed, *self.names)
            and "cmb" in self.emulators.uses
            and self.emulators.leaves_out_feedback("cmb")
        ):
            notes.append(FEEDBACK_NOTE)
        reach = max(self.emulators.uses.values(), default=-1)
        idle = [
            name
            for name in self._cosmological(self.asked)
            if table.reach_of(name) > reach and not {name, target_of(name)} & read
        ]
        return notes + [f"none of the likelihoods depends on {', '.join(idle)}"] * bool(idle and self.likelihood.parts)

    def priors_in_use(self) -> dict[str, Any]:
        """Return every prior as JSON data: those sampled as cut to the box, those integrated out, and derived ones."""
        sampled = self.priors | self.likelihood.marginalised_priors()
        priors = {name: prior.document() for name, prior in sampled.items()} | self.fixed | self.ties
        return priors | {f"derived {name}": prior.document() for name, prior in self.derived_priors.items()}

    def facts(self) -> dict[str, Any]:
        """Return what a summary says about where the data and the predictions came from."""
        return {"mock": self.mock} if self.mock else {}

    def problems(self, samples: Mapping[str, Floats]) -> list[str]:
        """Return any reason not to trust the predictions at some draws, other than the emulators' box."""
        draws = np.transpose([samples[name].ravel() for name in self.names])
        refusals = [why for x in draws[:: -(-len(draws) // _GUARDED_DRAWS)] if (why := self.refusal_at(x))]
        return [f"at {len(refusals)} of {_GUARDED_DRAWS} draws, {refusals[0].rstrip('.')}"] if refusals else []

    def refusal_at(self, x: Floats) -> str:
        """Return why a likelihood's guard refuses a point, or nothing."""
        cosmology = self.cosmology(x)
        try:
            with jax.enable_x64(True):
                for guard in self.term.guards:
                    guard(cosmology)
        except OutOfRangeError as error:
            return str(error)
        return ""

    def range_of(self, name: str) -> tuple[float, float]:
        """Return the emulators' range of a parameter that they take directly, under any alias."""
        if name in self.box:
            return self.box[name]
        if table.is_stand_in(name) or target_of(name) not in self.box:
            return -math.inf, math.inf
        low, high = (table.in_terms_of(name, end) for end in self.box[target_of(name)])
        return low, high

    def _in_box(self, name: str, prior: Prior) -> Prior:
        low, high = self.range_of(name)
        if (
            prior.bounds[0] >= high
            or prior.bounds[1] <= low
            or (prior.normal and not low - 5 * prior.normal[1] < prior.normal[0] < high + 5 * prior.normal[1])
        ):
            typical = prior.normal[0] if prior.normal else sum(prior.bounds) / 2
            raise InputError(
                f"the prior on {name}, {prior}, lies outside the emulators' range [{low:g}, {high:g}]. "
                f"{table.hint(name, typical) or 'An analysis with `solver: camb` can go beyond it.'}"
            )
        cut = prior.within(low, high) if math.isfinite(low) else prior
        if not cut.normal and not np.isfinite(cut.bounds).all():
            raise InputError(f"the uniform prior on {name} needs two finite bounds.")
        return cut

    def _is_modelled(self, name: str) -> bool:
        """Return whether a parameter stays where the predictions hold, wherever its prior lets it go."""
        return name in self.box

    def _derivable(self, everything: Priors) -> list[str]:
        """Return the `DERIVED` that the parameters determine, wherever the priors let them go."""
        emulators, targets = self.emulators, table.targets_of(everything)
        held = {name: name for name in emulators.held if name not in targets}
        targets |= held
        if (
            not emulators.uses
            or self.late
            or not {"ombh2", "omch2", "H0"} <= targets.keys()
            or not emulators.background_gives("omegam")
        ):
            return []
        late = {"logA", "ns"} <= targets.keys() and emulators.background_gives("sigma8")
        late &= all(
            self._is_modelled(name) or name not in self.asked
            for name in (targets.get("logA"), targets.get("ns"))
            if name in table.TABLE
        )
        same = {name for name, given in targets.items() if given in table.ALIASES and not table.ALIASES[given].convert}
        return [name for name in DERIVED if name not in (*everything, *held, *same) and (late or name not in _LATE)]

    def cosmology(self, x: Array) -> Cosmology:
        """Return the cosmology, with the nuisance parameters, at a vector of the sampled ones."""
        point = self.fixed | dict(zip(self.names, x, strict=True))
        return Cosmology.of_point(point | {name: point[source] for name, source in self.ties.items()}, self.supplier)

    def derived(self, x: Array) -> dict[str, Array]:
        """Return the `derived_names`."""
        return self.derived_at(self.cosmology(x))

    def derived_at(self, cosmology: Cosmology) -> dict[str, Array]:
        """Return the `derived_names` of a `cosmology`."""
        return {name: cosmology[name] for name in self.derived_names}

    def log_joint_prior(self, cosmology: Cosmology) -> Array:
        """Return the priors that are not independent: the derived ones and the likelihoods' own, up to a constant."""
        prior = self.term.log_prior(cosmology)
        for name, factor in self.derived_priors.items():
            prior += factor.log_factor(cosmology["w"] + cosmology["wa"] if name == W_PLUS_WA else cosmology[name])
        return prior

    def log_terms(self, x: Array, cosmology: Cosmology | None = None) -> tuple[Array, Array]:
        """Return ln L and the log prior inside the priors' bounds. Either is NaN where an emulator refuses."""
        cosmology = cosmology or self.cosmology(x)
        prior = self.space.log_prior(x) + self.log_joint_prior(cosmology)
        return self.term.log_likelihood(cosmology) - self.term.offset, prior

    @cached_property
    def density(self) -> Density:
        """The posterior as samplers call it. Its details are the further parameters, and each likelihood's χ²."""
        integrated = list(self.likelihood.marginalised_priors())

        def log_density(x: Array, profiled: Array) -> Array:
            cosmology = self.cosmology(x)
            return sum(self.log_terms(x, cosmology)) - profiled * self.term.log_occam(cosmology)

        def detailed(x: Array, normals: Array) -> tuple[Array, Any]:
            cosmology = self.cosmology(x)
            recovered = self.term.recover(cosmology, dict(zip(integrated, normals, strict=True)))
            columns = [*self.derived_at(cosmology).values(), *(recovered[name] for name in integrated)]
            chi2 = [term.chi2(cosmology) for term in self.term.members.values()]
            return sum(self.log_terms(x, cosmology)), (jnp.array(columns), jnp.array(chi2))

        groups = [np.isin(self.names, sample.inputs + sample.linear) for sample in self.term.samples]
        return Density(
            self.space, log_density, self.typical(), detailed=detailed, groups=groups, normals=len(integrated)
        )

    @cached_property
    def _compiled(self) -> dict[bool, Callable[[Array], Array]]:
        def posterior(x: Array) -> Array:
            return jnp.where(self.space.inside(x), refused_as_impossible(sum(self.log_terms(x))), -jnp.inf)

        def likelihood(x: Array) -> Array:
            value, prior = self.log_terms(x)
            return refused_as_impossible(value + (prior - self.space.log_prior(x)))

        return {True: jax.jit(posterior), False: jax.jit(likelihood)}

    def vector(self, x: Any) -> Array:
        """Return a mapping of the sampled parameters, or a sequence in the order of `names`, as a vector."""
        if isinstance(x, Mapping):
            if x.keys() != set(self.names):
                raise InputError(f"the sampled parameters are {', '.join(self.names)}.")
            if namespace_of(*x.values()) is JAX:
                x = JAX.array([x[name] for name in self.names])
            else:
                x = [as_numbers(name, x[name], table.UNITS.get(name, "")) for name in self.names]
        x = x if namespace_of(x) is JAX else as_numbers("the parameters", x)
        if x.shape != (len(self.names),):
            raise InputError(f"expected one value for each of {', '.join(self.names)}, not shape {x.shape}.")
        return x

    def _run(self, x: Any, *, with_prior: bool) -> Any:
        x = self.vector(x)
        if namespace_of(x) is not NUMPY:
            return self.in_jax_precision()._compiled[with_prior](x)
        with jax.enable_x64(True):
            return float(self._compiled[with_prior](x))

    def __call__(self, x: Any, /) -> Any:
        """Return the log-posterior, which is −inf beyond the priors and the emulators' box."""
        return self._run(x, with_prior=True)

    def log_likelihood(self, x: Any, /) -> Any:
        """Return the log-posterior less the independent priors, for a nested sampler that has `prior_transform`."""
        return self._run(x, with_prior=False)

    def require_inside(self, x: Any) -> None:
        """Raise, with the reason, if an emulator refuses the cosmology at a point."""
        cosmology = self.cosmology(x)
        for request in self.supplier.requests:
            request(cosmology)

    def prior_transform(self, unit: Floats, /) -> Floats:
        """Map the unit cube onto the independent priors."""
        return self.space.from_unit_cube(np.asarray(unit, float))

    def typical(self) -> Floats:
        """Return a point to start a search from: near Planck's cosmology, and otherwise in the middle of the priors."""
        low, middle, high = (self.prior_transform(np.full(len(self.names), share)) for share in (0.03, 0.5, 0.97))
        guesses = [table.typical_value(name) for name in self.names]
        return np.clip(
            [centre if guess is None else guess for guess, centre in zip(guesses, middle, strict=True)], low, high
        )


def _rebuilt(likelihood: Any, parameters: Any, derived_priors: Any, emulators: Any, mock: Any) -> Posterior:
    return Posterior(likelihood, parameters, derived_priors=derived_priors, emulators=emulators, mock=mock)

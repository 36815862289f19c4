"""A likelihood and priors, as plain functions of a vector of parameters."""

import copy
import math
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.numbers import as_numbers
from cosmoflash.core.parameters import LARGEST
from cosmoflash.core.portable import NUMPY, Array, Floats
from cosmoflash.core.prepared import namespace_of
from cosmoflash.core.tracing import JAX
from cosmoflash.inference.compiling import slope_of
from cosmoflash.inference.likelihoods import Joint, Likelihood
from cosmoflash.inference.likelihoods.base import Bound, Priors
from cosmoflash.inference.priors import Prior, Space
from cosmoflash.inference.theory import Point, Theory
from cosmoflash.observables import names

Given = Callable[[Array], dict[str, Any]]
"""Maps the sampled parameters to further entries of the point."""
DERIVED = ("H0", "ombh2", "omch2", "logA", "omegam", "sigma8", "S8", "rdrag", "thetastar", "cosmomc_theta", "age")
BARYON_FRACTION, W_PLUS_WA = "fb", "w+wa"
_LATE = ("logA", "sigma8", "S8")
_INVERSES = {"h": lambda hubble: hubble / 100, "As": names.amplitude_of}
_TYPICAL = {
    "ombh2": 0.0224,
    "omch2": 0.12,
    "H0": 67.5,
    "logA": 3.04,
    "ns": 0.965,
    "tau": 0.056,
    "h": 0.675,
    "As": 2.1e-9,
}
_TYPICAL |= names.DEFAULTS | {
    "thetastar": 0.01041,
    "cosmomc_theta": 0.01041,
    "omegam": 0.31,
    "sigma8": 0.8,
    BARYON_FRACTION: 0.157,
}


def _nothing(x: Array) -> dict[str, Any]:
    return {}


def target_of(name: str) -> str:
    """Return the cosmological parameter that a name sets, or the name itself."""
    if name in names.ALIASES:
        return names.ALIASES[name].target
    return "ombh2" if name == BARYON_FRACTION else names.STAND_INS.get(name, (name,))[0]


class Posterior:
    """A log-posterior over `names`. Calling it gives a float for a NumPy vector, and a JAX scalar for a JAX one.

    Parameters
    ----------
    likelihood
        None for the prior alone.
    parameters
        Priors, or numbers to hold fixed. They replace the likelihood's own. A cosmological parameter that is needed
        and not listed is uniform over the emulators' box.
    derived_priors
        Further factors, on any of `DERIVED` or on ``"w+wa"``.
    emulators
        Files or emulators to use in place of the shipped ones, by model.

    Attributes
    ----------
    asked, priors
        The sampled parameters' priors, as given and as cut to the emulators' box.
    notes
        What was cut.
    """

    def __init__(
        self,
        likelihood: Likelihood | None = None,
        parameters: Priors | None = None,
        *,
        derived_priors: Mapping[str, Prior] | None = None,
        emulators: Mapping[str, Any] | None = None,
    ) -> None:
        self._made_by = partial(Posterior, likelihood, parameters, derived_priors=derived_priors, emulators=emulators)
        self.likelihood = Joint.of(*(likelihood.parts if likelihood else ()))
        self.theory = Theory(emulators)
        self.bound = self.likelihood.bind(self.theory)
        self.derived_priors = dict(derived_priors or {})
        given = dict(parameters or {})
        if self.derived_priors or given.keys() & names.STAND_INS.keys():
            _ = self.theory.background_emulator
        self.box = self._box()
        everything = self._completed(given)
        self.fixed = {name: float(value) for name, value in everything.items() if not isinstance(value, Prior)}
        self.asked = {name: prior for name, prior in everything.items() if isinstance(prior, Prior)}
        if not self.asked:
            raise InputError("every parameter is fixed, so there is nothing to sample.")
        self.priors = {name: self._in_box(name, prior) for name, prior in self.asked.items()}
        self.notes = [
            f"the prior on {name} is cut to the emulators' range [{prior.bounds[0]:g}, {prior.bounds[1]:g}]"
            for name, prior in self.priors.items()
            if prior.bounds != self.asked[name].bounds and not prior.normal
        ]
        self.names = list(self.priors)
        self.space = Space(list(self.priors.values()))
        self.derived_names = self._derivable(everything)
        if unknown := self.derived_priors.keys() - {*self.derived_names, *self.names, W_PLUS_WA}:
            raise InputError(
                f"derived_priors has {', '.join(unknown)}; "
                f"this analysis derives {', '.join((*self.derived_names, W_PLUS_WA))}."
            )

    def __reduce__(self) -> Any:
        """Pickle as the call that made this."""
        return self._made_by, ()

    def _box(self) -> dict[str, tuple[float, float]]:
        """Return the intersection of the emulators' ranges of each cosmological parameter."""
        box: dict[str, tuple[float, float]] = {}
        for emulator in self.theory.used.values():
            for name in self.theory.cosmology(emulator.parameters):
                low, high = box.get(name, (-LARGEST, LARGEST))
                own = emulator.parameters[name]
                box[name] = max(low, own.low), min(high, own.high)
        return box

    def _completed(self, given: Priors) -> Priors:
        """Return the user's priors, the likelihood's, and the box for whatever else must be set."""
        own = self.likelihood.priors()
        targets = [target_of(name) for name in given]
        for name, target in zip(given, targets, strict=True):
            known = not self.likelihood.parts or name in own or self.theory.cosmology({target: 0})
            if not known or not re.fullmatch(r"[A-Za-z]\w*", name):
                advice = names.hint(name, None) or f"it has the cosmological ones, and {', '.join(own) or 'no others'}."
                raise InputError(f"this analysis samples no parameter {name!r}; {advice}")
            if targets.count(target) > 1:
                raise InputError(
                    f"{' and '.join(other for other in given if target_of(other) == target)} both set {target}; "
                    "give only one."
                )
            if name in names.STAND_INS and not self.theory.background_holds(name):
                raise InputError(
                    f"{name} cannot stand for {target} with an emulator whose physics goes beyond the built-in "
                    "background."
                )
        needed = {
            name
            for emulator in self.theory.used.values()
            for name, slot in emulator.parameters.items()
            if slot.default is None and not slot.optional
        }
        flat = {name: Prior(uniform=ends) for name, ends in self.box.items() if name in needed}
        defaults = {name: prior for name, prior in {**flat, **own}.items() if name not in targets}
        merged = {**defaults, **given}
        return dict(
            sorted(merged.items(), key=lambda item: (*names.COSMOLOGY, target_of(item[0])).index(target_of(item[0])))
        )

    def range_of(self, name: str) -> tuple[float, float]:
        """Return the emulators' range of a parameter that they take directly, under any alias."""
        if name in names.STAND_INS or name == BARYON_FRACTION or target_of(name) not in self.box:
            return -math.inf, math.inf
        low, high = (_INVERSES.get(name, float)(end) for end in self.box[target_of(name)])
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
                f"{names.hint(name, typical)}".strip()
            )
        cut = prior.within(low, high) if math.isfinite(low) else prior
        if not cut.normal and not np.isfinite(cut.bounds).all():
            raise InputError(f"the uniform prior on {name} needs two finite bounds.")
        return cut

    def _derivable(self, everything: Priors) -> list[str]:
        targets = {target_of(name) for name in everything}
        if (
            not self.theory.used
            or not {"ombh2", "omch2", "H0"} <= targets
            or not self.theory.background_holds("omegam")
        ):
            return []
        late = {"logA", "ns"} <= targets and self.theory.background_holds("sigma8")
        return [
            name
            for name in DERIVED
            if name not in everything
            and (late or name not in _LATE)
            and not any(
                target_of(other) == name and other in names.ALIASES and other not in _INVERSES for other in everything
            )
        ]

    @cached_property
    def _numbers(self) -> Callable[[Point], Any]:
        prepared = self.theory.background_emulator.prepare(growth=any(name in self.derived_names for name in _LATE))
        return lambda point: prepared(
            {name: value for name, value in point.items() if target_of(name) in names.COSMOLOGY and name != "tau"}
        )

    def point(self, x: Array) -> dict[str, Array]:
        """Return every parameter, with the cosmology under CAMB's names."""
        point = self.fixed | dict(zip(self.names, x, strict=True))
        xp = namespace_of(*point.values())
        if not self.theory.used:
            return point
        for name in point.keys() & names.ALIASES.keys():
            alias = names.ALIASES[name]
            point[alias.target] = alias.convert(xp, point.pop(name)) if alias.convert else point.pop(name)
        if BARYON_FRACTION in point:
            share = point.pop(BARYON_FRACTION)
            if not ("omch2" in point or {"omegam", "H0"} <= point.keys()):
                raise InputError("fb, the baryons' share of the matter, goes with omch2, or with omegam and H0.")
            point["ombh2"] = (
                share / (1 - share) * point["omch2"]
                if "omch2" in point
                else share * point["omegam"] * (point["H0"] / 100) ** 2
            )
        if stand_ins := point.keys() & names.STAND_INS.keys():
            solved = self.theory.background_emulator.solve(
                {name: value for name, value in point.items() if target_of(name) in names.COSMOLOGY}
            )
            point = {name: value for name, value in point.items() if name not in stand_ins} | {
                target_of(name): solved[target_of(name)] for name in stand_ins
            }
        return point

    def derived(self, x: Array) -> dict[str, Array]:
        """Return the `derived_names`."""
        found = self._numbers(self.point(x)) if self.derived_names else {}
        return {name: found[name] for name in self.derived_names}

    def log_terms(self, x: Array, bound: Bound | None = None, given: Given = _nothing) -> tuple[Array, Array]:
        """Return ln L and the log prior inside the priors' bounds. Either is NaN where an emulator refuses."""
        point, bound = self.point(x) | given(x), bound or self.bound
        prior = self.space.log_prior(x) + bound.log_prior(point)
        if self.derived_priors:
            values = dict(zip(self.names, x, strict=True)) | {W_PLUS_WA: point.get("w", -1.0) + point.get("wa", 0.0)}
            values |= self.derived(x) if self.derived_priors.keys() - values.keys() else {}
            prior += sum(own.log_factor(values[name]) for name, own in self.derived_priors.items())
        return bound.log_likelihood(point), prior

    def unbounded(self, u: Array, softness: Array, jacobian: Array = 1.0, given: Given = _nothing) -> Array:
        """Return the log density in the coordinates of `Space`; with ``jacobian=0``, the posterior of x there."""
        x, volume = self.space.constrain(JAX, u, softness)
        return _refused_as_impossible(sum(self.log_terms(x, given=given)) + jacobian * volume)

    @cached_property
    def slope(self) -> Callable[..., tuple[float, Floats]]:
        """`unbounded` with its gradient."""
        return slope_of(self.unbounded)

    @cached_property
    def _compiled(self) -> dict[bool, Callable[[Array], Array]]:
        def posterior(x: Array) -> Array:
            return jnp.where(self.space.inside(x), _refused_as_impossible(sum(self.log_terms(x))), -jnp.inf)

        def likelihood(x: Array) -> Array:
            value, prior = self.log_terms(x)
            return _refused_as_impossible(value + (prior - self.space.log_prior(x)))

        return {True: jax.jit(posterior), False: jax.jit(likelihood)}

    @cached_property
    def _in_float32(self) -> "Posterior":
        """A twin with constants of its own, for the reason in `cosmoflash.core.tracing.afresh`."""
        return copy.deepcopy(self._made_by)()

    def vector(self, x: Any) -> Array:
        """Return a mapping of the sampled parameters, or a sequence in the order of `names`, as a vector."""
        if isinstance(x, Mapping):
            if x.keys() != set(self.names):
                raise InputError(f"the sampled parameters are {', '.join(self.names)}.")
            x = namespace_of(*x.values()).array([x[name] for name in self.names])
        x = x if namespace_of(x) is JAX else as_numbers("the parameters", x)
        if x.shape != (len(self.names),):
            raise InputError(f"expected one value for each of {', '.join(self.names)}, not shape {x.shape}.")
        return x

    def _run(self, x: Any, *, with_prior: bool) -> Any:
        x = self.vector(x)
        if namespace_of(x) is not NUMPY:
            return (self if jax.enable_x64.value else self._in_float32)._compiled[with_prior](x)
        with jax.enable_x64(True):
            return float(self._compiled[with_prior](x))

    def __call__(self, x: Any, /) -> Any:
        """Return the log-posterior, which is −inf beyond the priors and the emulators' box."""
        return self._run(x, with_prior=True)

    def log_likelihood(self, x: Any, /) -> Any:
        """Return the log-posterior less the independent priors, for a nested sampler that has `prior_transform`."""
        return self._run(x, with_prior=False)

    def prior_transform(self, unit: Floats, /) -> Floats:
        """Map the unit cube onto the independent priors."""
        return self.space.from_unit_cube(np.asarray(unit, float))

    def typical(self) -> Floats:
        """Return a point to start a search from: near Planck's cosmology, and otherwise in the middle of the priors."""
        low, middle, high = (self.prior_transform(np.full(len(self.names), share)) for share in (0.03, 0.5, 0.97))
        guesses = [
            _TYPICAL.get(name, _TYPICAL.get(target_of(name), centre))
            for name, centre in zip(self.names, middle, strict=True)
        ]
        return np.clip(guesses, low, high)


def _refused_as_impossible(value: Array) -> Array:
    return jnp.where(jnp.isnan(value), -jnp.inf, value)

"""One cosmology, from which every observable follows."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from cosmoflash import parameters
from cosmoflash.core.errors import InputError, MissingParameterError, UnavailableError
from cosmoflash.core.numbers import as_real
from cosmoflash.core.portable import NUMPY
from cosmoflash.core.prepared import namespace_of
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.requests import Prediction
from cosmoflash.cosmology.suppliers import Emulated, Supplier
from cosmoflash.observables.background import GEOMETRY, LATE
from cosmoflash.observables.inputs import TRACER_NAMES
from cosmoflash.parameters import ALIASES, BARYON_FRACTION, DEFAULTS, FEEDBACK, STAND_INS, Reach

Values = Mapping[str, Any]


class _Names(NamedTuple):
    """What one set of given names means."""

    conversions: tuple[tuple[str, str, Callable[..., Any] | None], ...]
    stand_ins: tuple[str, ...]
    within: tuple[tuple[str, ...], ...]
    """For each `Reach`, the parameters that are set and can affect it."""
    solving_reach: Reach
    solving: tuple[str, ...]
    """How far solving for the stand-ins reaches, and the names that it takes."""


@lru_cache(maxsize=256)
def _meaning(given: tuple[str, ...]) -> _Names:
    targets = parameters.targets_of(given)
    solving_reach = Reach.GEOMETRY if parameters.AMPLITUDES.isdisjoint(given) else Reach.MATTER
    converted = (name if name in STAND_INS else target for target, name in targets.items())
    return _Names(
        tuple((name, ALIASES[name].target, ALIASES[name].convert) for name in given if name in ALIASES),
        tuple(name for name in given if name in STAND_INS),
        tuple(tuple(name for name in targets if parameters.reach_of(name) <= reach) for reach in Reach),
        solving_reach,
        tuple(name for name in converted if parameters.reach_of(name) <= solving_reach),
    )


@cache
def _shipped() -> Emulated:
    return Emulated(Emulators())


def _supplier_of(emulators: Any) -> Supplier:
    if isinstance(emulators, Supplier):
        return emulators
    if not emulators:
        return _shipped()
    if not isinstance(emulators, Mapping):
        raise InputError("emulators is a mapping from a model's name to a file or an emulator.")
    return _users(tuple((model, source, _stamp(source)) for model, source in emulators.items()))


def _stamp(source: Any) -> Any:
    """Return what tells one version of a file from the next."""
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        found = Path(source).stat()
        return found.st_ino, found.st_mtime_ns, found.st_size
    return None


@lru_cache(maxsize=8)
def _users(sources: tuple[tuple[str, Any, Any], ...]) -> Emulated:
    return Emulated(Emulators({model: source for model, source, _ in sources}))


class Cosmology:
    """One point in parameter space, or a batch of them, with a method for each observable.

    It works under `jax.jit`, `jax.vmap` and `jax.grad`, and may be their argument.

    Parameters
    ----------
    values
        The cosmological parameters, under any alias. An acoustic angle or ``hrdrag``, ``omegam``, ``sigma8`` or ``S8``,
        and ``fb`` may be given in place of ``H0``, ``omch2``, ``logA`` and ``ombh2``.
    emulators
        Files or emulators to use in place of the shipped ones, by model.
    nuisances
        Further parameters, for a likelihood to read as ``cosmology[name]``.
    """

    __iter__ = None

    def __init__(self, values: Values, /, *, emulators: Any = None, nuisances: Values | None = None) -> None:
        if not isinstance(values, dict | Mapping):
            raise InputError(f"parameters go in one mapping from names to values, not a {type(values).__name__}.")
        self.supplier = _supplier_of(emulators)
        self._emulators = known = self.supplier.emulators
        if not parameters.NAMES.issuperset(values):
            self._require_known(values)
        self._given, self.nuisances = dict(values), dict(nuisances or {})
        if known.held:
            targets = parameters.targets_of(values)
            self._given |= {name: value for name, value in known.held.items() if name not in targets}
        if clash := [name for name in self.nuisances if known.knows(name)]:
            raise InputError(f"{clash[0]} is a cosmological parameter, so it cannot be among the nuisances.")
        self._names = _meaning(tuple(self._given))
        self._results: dict[Any, tuple[Any, Any]] = {}
        self.read: set[str] = set()
        """The names that have been asked for."""
        if "jax" in sys.modules:
            _register_with_jax()

    @classmethod
    def of_point(cls, point: Values, supplier: Supplier) -> Cosmology:
        """Return the cosmology of a mapping in which every name that is not cosmological is a nuisance parameter."""
        values = {name: value for name, value in point.items() if supplier.emulators.knows(name)}
        return cls(values, emulators=supplier, nuisances={name: point[name] for name in point if name not in values})

    def _require_known(self, values: Values) -> None:
        for name in values:
            if not self._emulators.knows(name):
                bias = "bias is the first argument of the methods rsd, recon, cleft and heft." * (name in TRACER_NAMES)
                advice = bias or parameters.advice_on(name) or "a likelihood's own parameters go in nuisances={...}."
                raise InputError(f"unknown parameter {name!r}; {advice}")

    def shared(self, prediction: Prediction) -> Any:
        """Return ``prediction(self)``, which is computed once however many likelihoods ask for it."""
        trace, result = self._results.get(prediction, (None, None))
        if result is None or (trace is not None and trace != _current_trace()):
            result = prediction(self)
            self._results[prediction] = self._trace(), result
        return result

    def supply_geometry(self, found: Values) -> None:
        """Take the derived numbers from a result of `background`, which saves computing them again."""
        self._results[_NUMBERS[Reach.GEOMETRY]] = None, found

    def _trace(self) -> Any:
        """Return the JAX transformation outside which a result must not be used, or None for NumPy values."""
        return None if namespace_of(*self._given.values(), *self.nuisances.values()) is NUMPY else _current_trace()

    def converted(self) -> dict[str, Any]:
        """Return the given values under the table's names, with the stand-ins that need the background still in."""
        if not self._names.conversions and BARYON_FRACTION not in self._given:
            return self._given
        values = dict(self._given)
        for alias, name, convert in self._names.conversions:
            value = values.pop(alias)
            values[name] = convert(*_with_namespace(alias, value)) if convert else value
        if BARYON_FRACTION in values:
            _, share = _with_namespace(BARYON_FRACTION, values.pop(BARYON_FRACTION))
            if "omch2" in values:
                values["ombh2"] = share / (1 - share) * values["omch2"]
            elif {"omegam", "H0"} <= values.keys():
                values["ombh2"] = share * values["omegam"] * (values["H0"] / 100) ** 2
            else:
                raise InputError("fb, the baryons' share of the matter, goes with omch2, or with omegam and H0.")
        return values

    def _solved(self, background: Any = None) -> dict[str, Any]:
        """Return the parameters under the table's names."""
        values = dict(self.converted())
        if stand_ins := self._names.stand_ins:
            for name in stand_ins * bool(self._emulators.sources):
                self._emulators.require_background_for(name)
            background = background or self._emulators.use("background", self._names.solving_reach)
            found = self.supplier.solved(self, background, {name: values[name] for name in self._names.solving})
            for name in stand_ins:
                del values[name]
                values[STAND_INS[name].target] = found[STAND_INS[name].target]
        return values

    def inputs(self, model: str, reach: Reach) -> dict[str, Any]:
        """Return the parameters, under the table's names, that can affect a model's results of some reach."""
        if not self._names.stand_ins:
            values = self.converted()
        elif (
            model == "heft"
        ):  # unless they are given, its neutrinos are its own, so σ8 and θ* mean other values of logA and H0
            values = self._solved(self._emulators[model].background)
        else:
            values = self.shared(Cosmology._solved)
        inputs = {name: values[name] for name in self._names.within[reach]}
        if FEEDBACK in inputs and self._emulators.leaves_out_feedback(model):
            del inputs[FEEDBACK]
        return inputs

    def __contains__(self, name: str) -> bool:
        """Return whether a name was given, or has a default."""
        return name in self._given or name in self.nuisances or name in DEFAULTS

    def __getitem__(self, name: str) -> Any:
        """Return any input, under any of its names, or any of the background's numbers."""
        self.read.add(name)
        if name in self.nuisances:
            return self.nuisances[name]
        if name in self._given:
            return self._given[name]
        target = ALIASES[name].target if name in ALIASES else name
        if target in self._names.within[Reach.CMB]:
            values = self.converted()
            value = values[target] if target in values else self.shared(Cosmology._solved)[target]
            return _as_alias(name, value)
        if target in DEFAULTS:
            return DEFAULTS[target]
        if name == BARYON_FRACTION:
            return self["ombh2"] / (self["ombh2"] + self["omch2"])
        if target not in parameters.REQUIRED and target in (*GEOMETRY, *LATE):
            return self.shared(_NUMBERS[_reach_of_number(name)])[name]
        if name in self.supplier.further_numbers:
            return self.supplier.further_number(self, name)
        if self._emulators.knows(name):
            raise MissingParameterError(f"missing parameter: {target}.", (target,))
        advice = parameters.advice_on(name, (*GEOMETRY, *LATE, *self.nuisances))
        raise UnavailableError(f"{name!r} is neither an input nor a derived number. {advice}".strip(), (name,))

    def _numbers(self, reach: Reach) -> Any:
        self._emulators.require_background_for("a derived number", "omegam" if reach == Reach.GEOMETRY else "sigma8")
        return self.supplier.remembered("background", reach, {"growth": reach > Reach.GEOMETRY})(self)

    def _galaxies(self, model: str, bias: Values | None, options: Values) -> Any:
        if bias is not None and not isinstance(bias, Mapping):
            raise InputError(f"bias goes in one mapping from names to values, not a {type(bias).__name__}.")
        if clash := [name for name in bias or () if self._emulators.knows(name)]:
            raise InputError(f"{clash[0]} belongs to the cosmology, and not among the bias terms.")
        return self.supplier.remembered(model, None, options)(self, bias)

    def cmb(self, **options: Any) -> Any:
        """Return the CMB spectra, with the options of the `cmb` emulator."""
        return self.supplier.remembered("cmb", None, options)(self)

    def background(self, **options: Any) -> Any:
        """Return distances, growth and derived numbers, with the options of the `background` emulator.

        Growth is left out if a user's emulator has parameters that change it, such as ``nrunrun``.
        """
        if self._emulators.sources and not self._emulators.background_gives("sigma8"):
            options = {"growth": False} | options
        return self.supplier.remembered("background", None, options)(self)

    def matter(self, **options: Any) -> Any:
        """Return P(k), with the options of the `matter` emulator."""
        return self.supplier.remembered("matter", None, options)(self)

    def rsd(self, bias: Values | None = None, /, **options: Any) -> Any:
        """Return galaxy multipoles for some bias terms, with the options of the `rsd` emulator."""
        return self._galaxies("rsd", bias, options)

    def recon(self, bias: Values | None = None, /, **options: Any) -> Any:
        """Return multipoles after reconstruction, with the options of the `recon` emulator."""
        return self._galaxies("recon", bias, options)

    def cleft(self, bias: Values | None = None, /, **options: Any) -> Any:
        """Return real-space spectra at one loop, with the options of the `cleft` emulator."""
        return self._galaxies("cleft", bias, options)

    def heft(self, bias: Values | None = None, /, **options: Any) -> Any:
        """Return real-space spectra in hybrid EFT, with the options of the `heft` emulator."""
        return self._galaxies("heft", bias, options)

    def __reduce__(self) -> Any:
        """Pickle as the values and the emulators."""
        return _rebuilt, (self._given, self._emulators.sources, self.nuisances)

    def __repr__(self) -> str:
        """Show the given values."""
        return f"Cosmology({self._given | self.nuisances})"


_NUMBERS: dict[Reach, Prediction] = {reach: lambda cosmology, reach=reach: cosmology._numbers(reach) for reach in Reach}  # type: ignore[misc]


def _reach_of_number(name: str) -> Reach:
    return Reach.GEOMETRY if name in GEOMETRY else Reach.CMB if name == "zrei" else Reach.MATTER


def _with_namespace(name: str, value: Any) -> tuple[Any, Any]:
    xp = namespace_of(value)
    return xp, value if xp is not NUMPY or type(value) is float else as_real(name, value)


def _as_alias(name: str, value: Any) -> Any:
    invert = ALIASES[name].invert if name in ALIASES else None
    return invert(*_with_namespace(name, value)) if invert else value


def _rebuilt(values: Values, emulators: Any, nuisances: Values) -> Cosmology:
    return Cosmology(values, emulators=emulators, nuisances=nuisances)


def _current_trace() -> Any:
    from jax.extend.core import get_opaque_trace_state

    return get_opaque_trace_state()


@cache
def _register_with_jax() -> None:
    import jax

    jax.tree_util.register_pytree_node(
        Cosmology,
        lambda cosmology: ((cosmology._given, cosmology.nuisances), cosmology.supplier),
        lambda supplier, parts: _rebuilt(parts[0], supplier, parts[1]),
    )

"""What an emulator accepts, and how a user's mapping becomes its input vector."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError, MissingParameterError, NotModelledError, OutOfRangeError
from cosmoflash.core.numbers import FLOAT32_ROUNDING
from cosmoflash.core.portable import Array, Floats, Namespace

LARGEST = 1e12
"""The limit on a parameter that enters exactly, and so has no trained range."""


@dataclass(frozen=True)
class Parameter:
    """One emulator input and the interval it was trained on.

    Without a ``default`` it must be given, unless it is ``optional``. The default of an optional one is not a value: it
    marks it as left out, and then ``otherwise`` says what holds. With ``ends_only``, nothing between the ends is valid.
    """

    name: str
    low: float = -LARGEST
    high: float = LARGEST
    unit: str = ""
    default: float | None = None
    optional: bool = False
    otherwise: str = ""
    ends_only: bool = False

    def restriction(self) -> str:
        """Return what an emulator does with a parameter that cannot vary freely."""
        if self.low < self.high:
            return f"takes {self.name} as {self.low:g} or {self.high:g}"
        if self.optional:
            return f"takes no {self.name}, and assumes {self.otherwise}"
        return f"holds {self.name} at {self.otherwise or format(self.low, 'g')}"


@dataclass(frozen=True)
class Alias:
    """Another name for a parameter, with the conversions from it and to it if the two differ."""

    target: str
    convert: Callable[[Namespace, Array], Array] | None = None
    invert: Callable[[Namespace, Array], Array] | None = None


@dataclass(frozen=True)
class Limit:
    """A bound on a quantity that the forward pass derives from the inputs."""

    name: str
    low: float
    high: float
    advice: str = "narrow the prior or retrain"
    ends_only = False

    def refuse(self, value: float) -> None:
        """Raise if ``value`` is out of bounds."""
        if not self.low <= value <= self.high:
            raise OutOfRangeError(
                f"{self.name} = {value:.6g} is outside the trained range [{self.low:g}, {self.high:g}]; {self.advice}.",
                _face(self, value),
            )


def _face(limit: Parameter | Limit, value: float) -> str:
    return f"{limit.name} = {limit.low if value < limit.low else limit.high:g}"


def bounds_of(limits: Iterable[Parameter | Limit]) -> Floats:
    """Return the lows, the highs, and a 1 where only those two are valid; shape ``(n, 3)``."""
    return np.array([(limit.low, limit.high, limit.ends_only) for limit in limits], dtype=float).reshape(-1, 3)


@dataclass(frozen=True)
class Signature:
    """The names that an emulator knows.

    Attributes
    ----------
    slots
        The forward pass's input vector. A slot with ``low == high`` is held fixed.
    bystanders
        Names that are checked and then left out: those with no effect, and those modelled at one value only.
    stand_ins
        Names that take a slot's place until ``solver`` has found that slot's value. Each has that slot, its own range,
        and the optional slots that it cannot be solved without.
    hint
        Returns the likely slip behind a refused ``(name, value)``, or an empty string.
    """

    slots: tuple[Parameter, ...]
    bystanders: Mapping[str, Parameter] = field(default_factory=dict)
    aliases: Mapping[str, Alias] = field(default_factory=dict)
    stand_ins: Mapping[str, tuple[str, Parameter, tuple[str, ...]]] = field(default_factory=dict)
    solver: Callable[[frozenset[str]], Any] | None = None
    hint: Callable[[str, float | None], str] = lambda name, value: ""

    def with_only(self, slot: Parameter) -> Signature:
        """Return the signature of one of its parameters alone."""
        return Signature((replace(slot, optional=False),), aliases=self.aliases, hint=self.hint)

    def target(self, name: str) -> str:
        """Return the slot or bystander that a name sets."""
        known = [*(slot.name for slot in self.slots), *self.bystanders]
        if name in known:
            return name
        if name in self.stand_ins:
            return self.stand_ins[name][0]
        if name in self.aliases and self.aliases[name].target in known:
            return self.aliases[name].target
        spellings = {other.lower(): other for other in (*known, *self.stand_ins, *self.aliases)}
        close = difflib.get_close_matches(str(name).lower(), spellings, n=1, cutoff=0.75)
        advice = self.hint(name, None) or (f"did you mean {spellings[close[0]]}?" if close else "")
        takes = ", ".join(slot.name for slot in self.slots if slot.low < slot.high and slot.name not in self.bystanders)
        raise InputError(
            f"unknown parameter {name!r}; this emulator takes {takes}. {advice[:1].upper()}{advice[1:]}".strip()
        )


class InputLayout:
    """How one set of names fills the input vector.

    The vector holds the slots, then a 1 or a 0 for whether each optional slot without a default was given, then the
    given bystanders.
    The names in ``rounded`` came as float32, so the ends of their ranges allow for that rounding.
    """

    def __init__(self, signature: Signature, names: tuple[str, ...], rounded: frozenset[str] = frozenset()) -> None:
        self.signature, self.names, self.rounded = signature, names, rounded
        self.sources = self._sources()
        inside = [slot.name for slot in signature.slots]
        flags = [
            Parameter(f"{slot.name} given", default=float(slot.name in self.sources))
            for slot in signature.slots
            if slot.optional and slot.default is None
        ]
        self.slots = [
            *signature.slots,
            *flags,
            *(signature.bystanders[name] for name in self.sources if name not in inside),
        ]
        absent = [slot for slot in self.slots if slot.name not in self.sources]
        needed = {need for name in names if name in signature.stand_ins for need in signature.stand_ins[name][2]}
        if missing := [slot for slot in absent if slot.default is None and (not slot.optional or slot.name in needed)]:
            listed = ", ".join(f"{slot.name} ({slot.low:g} to {slot.high:g})" for slot in missing)
            message = f"missing parameter{'s' * (len(missing) > 1)}: {listed}."
            raise MissingParameterError(message, tuple(slot.name for slot in missing))
        self.absent = frozenset(slot.name for slot in absent)
        self.slots = [
            replace(slot, low=slot.default, high=slot.default)
            if slot.optional and slot.default is not None and slot.name in self.absent
            else slot
            for slot in self.slots
        ]
        self.fillers = tuple(0.5 * (slot.low + slot.high) if slot.default is None else slot.default for slot in absent)
        places = [*self.sources, *(slot.name for slot in absent)]
        self.order = [places.index(slot.name) for slot in self.slots]
        self.conversions = [
            (place, alias.convert)
            for place, (target, name) in enumerate(self.sources.items())
            if name != target and (alias := signature.aliases.get(name)) and alias.convert
        ]
        self.stand_ins = frozenset(name for name in names if name in signature.stand_ins and name not in inside)
        self.unsolved = [
            signature.stand_ins[name][1] if (name := self.sources.get(slot.name)) in self.stand_ins else slot
            for slot in self.slots
        ]
        units = {slot.name: slot.unit for slot in self.unsolved}
        self.units = {name: units.get(name, "") for name in names}

    def bounds(self, slots: list[Parameter]) -> Floats:
        """Return the lowest and highest value of each slot that is accepted, as `bounds_of` does."""
        slack = [FLOAT32_ROUNDING * (self.sources.get(slot.name, slot.name) in self.rounded) for slot in slots]
        ends = bounds_of(slots)
        return ends + np.abs(ends) * np.outer(slack, (-1, 1, 0)) * (1 - ends[:, 2:])

    def _sources(self) -> dict[str, str]:
        sources: dict[str, str] = {}
        for name in self.names:
            target = self.signature.target(name)
            if target in sources:
                raise InputError(f"{sources[target]} and {name} both set {target}; give only one of them.")
            sources[target] = name
        return sources

    def arrange(self, xp: Namespace, values: Iterable[Array]) -> list[Array]:
        """Return the given values, converted, and the defaults, in the order of the input vector."""
        everything = [*values, *self.fillers]
        for place, convert in self.conversions:
            everything[place] = convert(xp, everything[place])
        return [everything[place] for place in self.order]

    def refuse(self, slots: list[Parameter], theta: Floats, given: Mapping[str, float]) -> None:
        """Raise for the first value of ``theta`` that is out of range, in the words that the user chose."""
        ends = self.bounds(slots) if self.rounded else ((slot.low, slot.high, slot.ends_only) for slot in slots)
        for slot, value, (low, high, ends_only) in zip(slots, theta, ends, strict=True):
            if value in (low, high) if ends_only else low <= value <= high:
                continue
            name = self.sources.get(slot.name, slot.name)
            stated = given.get(name, value)
            if not np.isfinite(stated):
                raise OutOfRangeError(
                    f"{name}={stated} is not finite; {slot.name} must lie in [{slot.low:g}, {slot.high:g}]."
                )
            subject = f"{name}={stated:.15g}" + ("" if name == slot.name else f" gives {slot.name}={value:.9g}, which")
            advice = self.signature.hint(name, stated)
            if slot.low == slot.high or slot.ends_only:
                holds = f"this emulator {slot.restriction()}"
                raise NotModelledError(f"{subject} is not modelled; {holds}{f', and {advice}' if advice else '.'}")
            trained = f"the trained range [{slot.low:g}, {slot.high:g}]"
            advice = advice or "narrow the prior or retrain."
            raise OutOfRangeError(f"{subject} is outside {trained}; {advice}", _face(slot, value))

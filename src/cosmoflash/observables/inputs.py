"""What an emulator accepts beside the parameters that it varies: bias terms, and values that it holds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cosmoflash import parameters
from cosmoflash.core.parameters import LARGEST, Parameter
from cosmoflash.parameters import DEFAULTS, FEEDBACK, TABLE, UNITS, Reach

RSD_BIAS = ("b1", "b2", "bs", "b3", "alpha0", "alpha2", "alpha4", "alpha6", "sn0", "sn2", "sn4")
CLEFT_BIAS = ("b1", "b2", "bs", "b3", "alpha_a", "alpha_x", "sn")
HEFT_BIAS = ("b1", "b2", "bs", "bk", "sn")
RECON_BIAS = ("B1", "F")
DISTORTIONS = ("apar", "aperp", "f")
_OF_MODEL = {"rsd": RSD_BIAS + DISTORTIONS, "recon": RECON_BIAS + DISTORTIONS, "cleft": CLEFT_BIAS, "heft": HEFT_BIAS}
TRACER_NAMES = {name: float(name in ("apar", "aperp")) for names in _OF_MODEL.values() for name in names}
"""Each galaxy model's own parameters, with the one value that another galaxy model accepts."""


def hint(name: str, value: float | None) -> str:
    """Return the likely slip behind an unknown name (``value`` is None) or a refused value."""
    if value is not None and name in TRACER_NAMES and name not in DISTORTIONS:
        return f"it is a bias term of {' and '.join(model for model, names in _OF_MODEL.items() if name in names)}."
    return parameters.hint(name, value)


def held(name: str, value: float) -> Parameter:
    """Return a parameter that is modelled at one value only."""
    return Parameter(name, value, value, UNITS.get(name, ""), value)


def stored_parameters(description: Mapping[str, Any]) -> dict[str, Parameter]:
    """Return the varied and the fixed parameters that a file describes."""
    stored = {name: held(name, float(value)) for name, value in description.get("fixed", {}).items()}
    for name, entry in description["parameters"].items():
        low = float(entry["low"])
        high = float(entry["high"])
        default = DEFAULTS.get(name)
        inside = default is not None and low <= default <= high
        ends_only = name in TABLE and bool(TABLE[name].choices)
        unit = str(entry.get("unit", ""))
        stored[name] = Parameter(name, low, high, unit, default if inside else None, ends_only=ends_only)
    return stored


def may_be_left_out(parameter: Parameter) -> Parameter:
    """Return a parameter that is 0 in the input vector when it is not given, with the meaning that the table states."""
    return replace(parameter, default=0.0, optional=True, otherwise=TABLE[parameter.name].otherwise)


def unmodelled(reach: Reach, *, galaxies: bool) -> dict[str, Parameter]:
    """Return what a model accepts of the names that it does not vary.

    That is any value of a name that cannot affect it, and otherwise only the default.
    """
    bias = {name: held(name, value) if galaxies else Parameter(name) for name, value in TRACER_NAMES.items()}
    known = bias | {name: held(name, value) for name, value in DEFAULTS.items()}
    known |= {name: may_be_left_out(held(name, -LARGEST)) for name, row in TABLE.items() if row.otherwise}
    harmless = [name for name in TABLE if parameters.reach_of(name) > reach or (name == FEEDBACK and galaxies)]
    return known | {name: Parameter(name, default=0.0) for name in harmless}

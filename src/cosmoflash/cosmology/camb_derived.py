"""CAMB's derived parameters, in its own names and units, for the plug-ins that stand in for it."""

import math
from collections.abc import Callable
from operator import itemgetter

from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.observables.background import GEOMETRY, LATE
from cosmoflash.parameters import DEFAULTS, TABLE

_HELIUM_OVER_HYDROGEN = 3.9715  # in mass

THERMAL = (
    "age",
    "zstar",
    "rstar",
    "thetastar",
    "DAstar",
    "zdrag",
    "rdrag",
    "kd",
    "thetad",
    "zeq",
    "keq",
    "thetaeq",
    "thetarseq",
)
"""The numbers that CAMB's ``get_derived_params`` gives."""


def _deuterium(cosmology: Cosmology) -> float:
    """Return D/H, from a fit to CAMB's default table of nucleosynthesis that is good to 0.6%."""
    x, n = math.log(cosmology["ombh2"] / 0.0224), cosmology["nnu"] - DEFAULTS["nnu"]
    return math.exp(
        -10.62089 + x * (-1.64373 + x * (-0.15455 - 0.13142 * x)) + n * (0.13757 + 0.01898 * x - 0.00942 * n)
    )


def _helium_by_number(cosmology: Cosmology) -> float:
    mass = cosmology["YHe"]
    return float(4 * mass / (_HELIUM_OVER_HYDROGEN - mass * (_HELIUM_OVER_HYDROGEN - 4)))


def _fraction(name: str) -> Callable[[Cosmology], float]:
    return lambda cosmology: cosmology[name] / cosmology["h"] ** 2


def _hundred_times(name: str) -> Callable[[Cosmology], float]:
    return lambda cosmology: 100 * cosmology[name]


DERIVED: dict[str, Callable[[Cosmology], float]] = (
    {name: itemgetter(name) for name in (*GEOMETRY, *LATE, *TABLE, "h", "As")}
    | {name: _hundred_times(name) for name in GEOMETRY if name.startswith("theta")}
    | {"omegab": _fraction("ombh2"), "omegac": _fraction("omch2"), "omeganu": _fraction("omnuh2")}
    | {name: itemgetter(ours) for name, ours in (("N_eff", "nnu"), ("zre", "zrei"))}
    | {"Y_p": _helium_by_number, "DH": _deuterium}
)
"""As in CAMB, a derived angle such as ``thetastar`` is 100 θ."""

"""CAMB's derived parameters, in its own names and units, for the plug-ins that stand in for it."""

import math
from collections.abc import Callable
from operator import itemgetter

import numpy as np

from cosmoflash.core.portable import NUMPY
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.observables import expansion
from cosmoflash.observables.background import GEOMETRY, LATE
from cosmoflash.parameters import DEFAULTS, TABLE

_HELIUM_OVER_HYDROGEN = 3.9715  # in mass
_NODES, _WEIGHTS = expansion.gauss(8)
_EQUALITY = ("zeq", "keq", "thetaeq", "thetarseq")

THERMAL = ("age", "zstar", "rstar", "thetastar", "DAstar", "zdrag", "rdrag", "kd", "thetad", *_EQUALITY)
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


def _damping_wavenumber(cosmology: Cosmology) -> float:
    """Return k_D in 1/Mpc, from a fit of ln(k_D r*) to CAMB that is good to 0.2%."""
    b = math.log(cosmology["ombh2"] / 0.0224)
    m = math.log((cosmology["ombh2"] + cosmology["omch2"]) / 0.1424)
    n, y = cosmology["nnu"] - DEFAULTS["nnu"], cosmology["YHe"] - 0.245
    fit = (
        3.01395
        + b * (0.18709 - 0.09773 * b + 0.04315 * m + 0.11688 * y)
        + m * (0.02652 - 0.01734 * m + 0.00226 * n - 0.04256 * y)
        + n * (-0.02024 + 0.00105 * n - 0.00224 * y)
        + y * (-0.28828 - 0.27482 * y)
    )
    return float(math.exp(fit) / cosmology["rstar"])


def _damping_angle(cosmology: Cosmology) -> float:
    return float(0.1 * math.pi / (_damping_wavenumber(cosmology) * cosmology["DAstar"]))


def _equality(cosmology: Cosmology) -> dict[str, float]:
    """Return the numbers at the equality of matter and radiation, in which CAMB counts every neutrino as radiation."""
    parts = cosmology.densities()
    end = (parts.radiation + parts.neutrinos) / parts.cold
    a = end * np.append(_NODES, 1.0)
    time_per_a = expansion.HUBBLE_LENGTH * expansion.inverse_a2_hubble(NUMPY, a, np.log(a), parts)
    sound_speed = (3 + 2.25 * cosmology["ombh2"] / expansion.PHOTONS * a) ** -0.5
    angles = end * time_per_a[:-1] * _WEIGHTS / (10 * cosmology["DAstar"])
    return {
        "zeq": 1 / end - 1,
        "keq": 1 / (end * time_per_a[-1]),
        "thetaeq": angles.sum(),
        "thetarseq": angles @ sound_speed[:-1],
    }


def _at_equality(name: str) -> Callable[[Cosmology], float]:
    return lambda cosmology: cosmology.shared(_equality)[name]


def _fraction(name: str) -> Callable[[Cosmology], float]:
    return lambda cosmology: cosmology[name] / cosmology["h"] ** 2


def _hundred_times(name: str) -> Callable[[Cosmology], float]:
    return lambda cosmology: 100 * cosmology[name]


DERIVED: dict[str, Callable[[Cosmology], float]] = (
    {name: itemgetter(name) for name in (*GEOMETRY, *LATE, *TABLE, "h", "As")}
    | {name: _hundred_times(name) for name in GEOMETRY if name.startswith("theta")}
    | {"omegab": _fraction("ombh2"), "omegac": _fraction("omch2"), "omeganu": _fraction("omnuh2")}
    | {name: itemgetter(ours) for name, ours in (("N_eff", "nnu"), ("zre", "zrei"))}
    | {name: _at_equality(name) for name in _EQUALITY}
    | {"kd": _damping_wavenumber, "thetad": _damping_angle, "Y_p": _helium_by_number, "DH": _deuterium}
)
"""As in CAMB, a derived angle such as ``thetastar`` is 100 θ."""

"""The names of parameters: defaults, aliases, and the slips that people make with them."""

import math
from collections.abc import Mapping
from typing import Any

from cosmoflash.core.parameters import Alias, Parameter

COSMOLOGY = ("ombh2", "omch2", "H0", "logA", "ns", "tau", "mnu", "w", "wa", "nnu")
"""The start of every physical model's input vector."""
OMBH2, OMCH2, H0, LOGA, NS, TAU, MNU, W, WA, NNU = range(len(COSMOLOGY))
AFTER_COSMOLOGY = len(COSMOLOGY)

DEFAULTS = {"mnu": 0.06, "w": -1.0, "wa": 0.0, "nnu": 3.044}
DEFAULTS |= {"omk": 0.0, "nrun": 0.0, "nrunrun": 0.0, "r": 0.0, "Alens": 1.0, "TCMB": 2.7255, "meffsterile": 0.0}
"""What CAMB assumes. An emulator that does not vary one of these accepts it at that value only."""
UNITS = {"H0": "km/s/Mpc", "mnu": "eV", "TCMB": "K"}

RSD_BIAS = ("b1", "b2", "bs", "b3", "alpha0", "alpha2", "alpha4", "alpha6", "sn0", "sn2", "sn4")
CLEFT_BIAS = ("b1", "b2", "bs", "b3", "alpha_a", "alpha_x", "sn")
HEFT_BIAS = ("b1", "b2", "bs", "bk", "sn")
RECON_BIAS = ("B1", "F")
TRACER_NAMES = (*RSD_BIAS, *CLEFT_BIAS, *HEFT_BIAS, "f", "apar", "aperp")

SPECTRAL_EXTRAS = ("nrun", "nrunrun", "r", "nt", "Alens")
"""CAMB's further parameters that change spectra, and leave the expansion history alone."""
ALIASES = {
    "h": Alias("H0", lambda xp, h: 100.0 * h),
    "As": Alias("logA", lambda xp, amplitude: xp.log(1e10 * amplitude)),
    "ln10As": Alias("logA"),
    "omega_b": Alias("ombh2"),
    "omega_cdm": Alias("omch2"),
    "n_s": Alias("ns"),
    "tau_reio": Alias("tau"),
    "w0": Alias("w"),
    "Neff": Alias("nnu"),
}
STAND_INS = {
    "thetastar": ("H0", Parameter("thetastar", 0.004, 0.02, "rad")),
    "cosmomc_theta": ("H0", Parameter("cosmomc_theta", 0.004, 0.02, "rad")),
    "omegam": ("omch2", Parameter("omegam", 0.05, 1.1)),
    "sigma8": ("logA", Parameter("sigma8", 0.02, 4.0)),
}

_DENSITY = "{0} is the physical density Ω h², so multiply Ω by h²."
_SLIPS = (
    (("H0",), 0.2, 2.0, "H0 is in km/s/Mpc; for H0/100, use the name h."),
    (("h",), 20.0, 200.0, "h is H0/100; for km/s/Mpc, use the name H0."),
    (("logA", "ln10As"), 0.0, 1e-6, "{0} is ln(1e10 As); for the amplitude itself, use the name As."),
    (("logA", "ln10As"), -25.0, -7.0, "{0} is ln(1e10 As), near 3, not ln As."),
    (("As",), 0.5, 60.0, "As is near 2.1e-9; for ln(1e10 As), use the name logA."),
    (("ombh2", "omega_b"), 0.025, 0.12, _DENSITY),
    (("omch2", "omega_cdm"), 0.16, 1.0, _DENSITY),
    (("thetastar", "cosmomc_theta"), 0.4, 2.0, "{0} is in radians, near 0.0104; divide 100 θ by 100."),
)
_NOT_GUESSED = {
    "omegab": "give the physical density ombh2 = Ω_b h².",
    "omegac": "give the physical density omch2 = Ω_c h², or omegam.",
    "omegacdm": "give the physical density omch2 = Ω_c h², or omegam.",
    "omegam": "the total matter fraction Ω_m is called omegam, where the emulator takes it.",
    "omegak": "curvature is called omk.",
    "h0": "give H0 in km/s/Mpc, or h = H0/100.",
    "b1": "b1 is the bias of rsd, cleft and heft, and B1 that of recon.",
    "z": "z is an option: pass z=... after the mapping.",
    "k": "k is an option: pass k=... after the mapping.",
}


def hint(name: str, value: float | None) -> str:
    """Return the likely slip behind an unknown name (``value`` is None) or a refused value."""
    if value is None:
        return _NOT_GUESSED.get(str(name).lower().replace("_", ""), "")
    return next((text.format(name) for names, low, high, text in _SLIPS if name in names and low < value < high), "")


def held(name: str, value: float) -> Parameter:
    """Return a parameter that is modelled at one value only."""
    return Parameter(name, value, value, UNITS.get(name, ""), value)


def stored_parameters(description: Mapping[str, Any]) -> dict[str, Parameter]:
    """Return the varied and the fixed parameters that a file describes."""
    parameters = {name: held(name, float(value)) for name, value in description.get("fixed", {}).items()}
    for name, entry in description["parameters"].items():
        low = float(entry["low"])
        high = float(entry["high"])
        default = DEFAULTS.get(name)
        inside = default is not None and low <= default <= high
        parameters[name] = Parameter(name, low, high, str(entry.get("unit", "")), default if inside else None)
    return parameters


def bystanders(stored: Mapping[str, Parameter], inside: set[str]) -> dict[str, Parameter]:
    """Return the names that a model checks and leaves out of its input vector."""
    others = {name: Parameter(name) for name in TRACER_NAMES} | {
        name: held(name, value) for name, value in DEFAULTS.items()
    }
    return {name: parameter for name, parameter in {**others, **stored}.items() if name not in inside}


def amplitude_of(logA: float) -> float:
    """Return As."""
    return 1e-10 * math.exp(logA)

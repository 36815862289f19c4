"""The table of cosmological parameters. Every name is resolved here, and nowhere else.

Names and meanings are CAMB's.
"""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from cosmoflash.core.errors import InputError
from cosmoflash.core.parameters import Alias, Parameter


class Reach(IntEnum):
    """How much physics a result involves. A parameter can affect only results that reach as far as it needs."""

    GEOMETRY = 0
    """The expansion history and recombination."""
    MATTER = 1
    """The growth of structure too."""
    CMB = 2
    """Reionisation, tensors and the lensing of the CMB too."""


@dataclass(frozen=True)
class Row:
    """One cosmological parameter.

    Attributes
    ----------
    typical
        A value near the data, from which searches start.
    default
        What CAMB assumes. An emulator that does not vary the parameter accepts it at this value only.
    otherwise
        What holds if a parameter that has no default is left out. If this is empty too, it must be given.
    floor
        The lowest physical value.
    choices
        The only two values that it takes, if it is not continuous.
    elsewhere
        Its names in ``cosmosis`` and ``class``, and in the ``chains`` of other codes, where they differ from ours.
    """

    name: str
    label: str
    typical: float
    reach: Reach = Reach.GEOMETRY
    default: float | None = None
    otherwise: str = ""
    unit: str = ""
    floor: float = -math.inf
    choices: tuple[float, ...] = ()
    aliases: tuple[str, ...] = ()
    elsewhere: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def _optional(name: str, label: str, default: float, reach: Reach = Reach.GEOMETRY, **more: object) -> Row:
    return Row(name, label, default, reach, default, **more)  # type: ignore[arg-type]


TABLE = {
    row.name: row
    for row in (
        Row(
            "ombh2",
            r"\Omega_b h^2",
            0.0224,
            aliases=("omega_b",),
            elsewhere={"class": ("omega_b",), "chains": ("omegabh2",)},
        ),
        Row(
            "omch2",
            r"\Omega_c h^2",
            0.12,
            aliases=("omega_cdm",),
            elsewhere={"class": ("omega_cdm",), "chains": ("omegach2",)},
        ),
        Row("H0", "H_0", 67.5, unit="km/s/Mpc", elsewhere={"chains": ("hubble",)}),
        Row(
            "logA",
            r"\ln(10^{10} A_s)",
            3.04,
            Reach.MATTER,
            aliases=("ln10As",),
            elsewhere={"class": ("ln_A_s_1e10",), "chains": ("ln10^{10}A_s", "ln1010A_s", "log1e10As")},
        ),
        Row("ns", "n_s", 0.965, Reach.MATTER, aliases=("n_s",), elsewhere={"cosmosis": ("n_s",), "class": ("n_s",)}),
        Row("tau", r"\tau", 0.056, Reach.CMB, aliases=("tau_reio",), elsewhere={"class": ("tau_reio",)}),
        _optional("mnu", r"\sum m_\nu", 0.06, unit="eV", floor=0.0),
        _optional("w", "w_0", -1.0, aliases=("w0",), elsewhere={"chains": ("w0_fld",)}),
        _optional("wa", "w_a", 0.0, elsewhere={"chains": ("wa_fld",)}),
        _optional("nnu", r"N_\mathrm{eff}", 3.044, aliases=("Neff",), elsewhere={"chains": ("N_eff",)}),
        _optional(
            "omk", r"\Omega_k", 0.0, elsewhere={"cosmosis": ("omega_k",), "class": ("Omega_k",), "chains": ("omegak",)}
        ),
        _optional(
            "nrun", r"dn_s/d\ln k", 0.0, Reach.MATTER, elsewhere={"cosmosis": ("nrun", "n_run"), "class": ("alpha_s",)}
        ),
        Row(
            "YHe",
            r"Y_\mathrm{P}",
            0.2457,
            otherwise="its value from BBN",
            elsewhere={"cosmosis": ("yhe",), "chains": ("yhe", "yheused")},
        ),
        _optional("num_massive_neutrinos", r"N_\mathrm{massive}", 1.0, choices=(1.0, 3.0)),
        Row("HMCode_logT_AGN", r"\log_{10} T_\mathrm{AGN}", 7.8, Reach.MATTER, otherwise="no feedback"),
        _optional("nrunrun", r"d^2n_s/d\ln k^2", 0.0, Reach.MATTER),
        _optional("r", "r", 0.0, Reach.CMB, floor=0.0, elsewhere={"cosmosis": ("r", "r_t")}),
        _optional(
            "Alens", r"A_\mathrm{L}", 1.0, Reach.CMB, floor=0.0, elsewhere={"cosmosis": ("A_lens",), "class": ("A_L",)}
        ),
        _optional("TCMB", r"T_\mathrm{CMB}", 2.7255, unit="K", elsewhere={"class": ("T_cmb",)}),
        _optional("meffsterile", r"m_\mathrm{eff}", 0.0, unit="eV", floor=0.0),
    )
}
FURTHER_REACH = {"nt": Reach.CMB, "ntrun": Reach.CMB} | dict.fromkeys(
    ("HMCode_A_baryon", "HMCode_eta_baryon"), Reach.MATTER
)
"""CAMB's other parameters that leave the geometry alone. Only a user's emulator can take them."""

COSMOLOGY = ("ombh2", "omch2", "H0", "logA", "ns", "tau", "mnu", "w", "wa", "nnu",
             "omk", "nrun", "YHe", "num_massive_neutrinos")  # fmt: skip
"""The start of every physical model's input vector, in which a YHe of 0 stands for that of BBN."""
OMBH2, OMCH2, H0, LOGA, NS, TAU, MNU, W, WA, NNU, OMK, NRUN, YHE, SPECIES = range(len(COSMOLOGY))
FEEDBACK, NEUTRINO_COUNT = "HMCode_logT_AGN", COSMOLOGY[SPECIES]
AFTER_COSMOLOGY = len(COSMOLOGY)

DEFAULTS = {name: row.default for name, row in TABLE.items() if row.default is not None}
REQUIRED = frozenset(name for name, row in TABLE.items() if row.default is None and not row.otherwise)
LEFT_OUT = DEFAULTS | {"YHe": 0.0}
"""What stands in the input vector for a parameter that is not given."""
UNITS = {name: row.unit for name, row in TABLE.items() if row.unit}
ALIASES = {alias: Alias(name) for name, row in TABLE.items() for alias in row.aliases} | {
    "h": Alias("H0", lambda xp, h: 100.0 * h, lambda xp, hubble: hubble / 100),
    "As": Alias("logA", lambda xp, amplitude: xp.log(1e10 * amplitude), lambda xp, logA: 1e-10 * xp.exp(logA)),
}


@dataclass(frozen=True)
class StandIn:
    """A derived number that can be given in place of the parameter ``target``, which is then solved for."""

    target: str
    accepted: Parameter
    typical: float
    needs: tuple[str, ...] = ()
    """Optional parameters without which it cannot be solved."""


STAND_INS = {
    "thetastar": StandIn("H0", Parameter("thetastar", 0.003, 0.2, "rad"), 0.01041),
    "cosmomc_theta": StandIn("H0", Parameter("cosmomc_theta", 0.003, 0.2, "rad"), 0.01041),
    "hrdrag": StandIn("H0", Parameter("hrdrag", 30.0, 300.0, "Mpc"), 99.5),
    "omegam": StandIn("omch2", Parameter("omegam", 0.05, 2.5), 0.31),
    "sigma8": StandIn("logA", Parameter("sigma8", 0.02, 4.0), 0.8, ("ns",)),
    "S8": StandIn("logA", Parameter("S8", 0.02, 4.0), 0.8, ("ns",)),
}
"""Those that an emulator solves for itself."""
AMPLITUDES = frozenset(name for name, stand_in in STAND_INS.items() if stand_in.target == "logA")
BARYON_FRACTION = "fb"
_ALL_STAND_INS = STAND_INS | {BARYON_FRACTION: StandIn("ombh2", Parameter(BARYON_FRACTION, 0.0, 1.0), 0.157)}
NAMES = frozenset({*TABLE, *ALIASES, *_ALL_STAND_INS})
"""Every name that sets a cosmological parameter."""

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
    (("hrdrag",), 3e3, 3e4, "hrdrag is h times rdrag in Mpc, near 100; divide H0 rdrag by 100."),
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


def advice_on(name: str, others: Iterable[str] = ()) -> str:
    """Return what was probably meant by a name that is neither cosmological nor among ``others``, or nothing."""
    spellings = {known.lower(): known for known in (*sorted(NAMES), *others)}
    close = difflib.get_close_matches(str(name).lower(), spellings, n=1, cutoff=0.75)
    return hint(name, None) or (f"did you mean {spellings[close[0]]}?" if close else "")


def target_of(name: str) -> str:
    """Return the parameter that a name sets, which for most is the name itself."""
    other = ALIASES.get(name) or _ALL_STAND_INS.get(name)
    return other.target if other else name


def targets_of(names: Iterable[str]) -> dict[str, str]:
    """Return the name that sets each parameter, unless two set the same one."""
    found: dict[str, str] = {}
    for name in names:
        if (other := found.setdefault(target_of(name), name)) != name:
            raise InputError(f"{other} and {name} both set {target_of(name)}; give only one of them.")
    return found


def is_stand_in(name: str) -> bool:
    """Return whether a name is a derived number that is given in place of a parameter."""
    return name in _ALL_STAND_INS


def reach_of(name: str) -> Reach:
    """Return the first results that a name affects. New physics may affect any."""
    target = target_of(name)
    return TABLE[target].reach if target in TABLE else FURTHER_REACH.get(target, Reach.GEOMETRY)


def in_terms_of(name: str, value: float) -> float:
    """Return the value of a parameter under one of its aliases."""
    return invert(math, value) if name in ALIASES and (invert := ALIASES[name].invert) else value


def typical_value(name: str) -> float | None:
    """Return a value near the data, for any cosmological name."""
    if name in _ALL_STAND_INS:
        return _ALL_STAND_INS[name].typical
    return in_terms_of(name, TABLE[target_of(name)].typical) if name in NAMES else None


def floor_of(name: str) -> float:
    """Return the lowest physical value."""
    return TABLE[name].floor if name in TABLE else -math.inf


def names_in(code: str, name: str) -> tuple[str, ...]:
    """Return what another code calls a parameter."""
    return TABLE[name].elsewhere.get(code, (name,)) if name in TABLE else (name,)


def amplitude_of(logA: float) -> float:
    """Return As."""
    return in_terms_of("As", logA)

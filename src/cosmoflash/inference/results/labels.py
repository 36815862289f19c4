"""Parameters' names and units in LaTeX, which Matplotlib's mathtext reads too."""

import re

from cosmoflash.parameters import ALIASES, TABLE, UNITS

_DERIVED = {
    "omegam": r"\Omega_\mathrm{m}",
    "sigma8": r"\sigma_8",
    "S8": "S_8",
    "rdrag": r"r_\mathrm{drag}",
    "hrdrag": r"h\,r_\mathrm{drag}",
    "thetastar": r"\theta_*",
    "cosmomc_theta": r"\theta_\mathrm{MC}",
    "age": "t_0",
    "fb": "f_b",
    "h": "h",
    "As": "A_s",
    "yp": "y_p",
    "fde_zc": r"f_\mathrm{de}(z_c)",
    "zc": "z_c",
    "theta_i": r"\theta_i",
}
_UNITS = UNITS | {"rdrag": "Mpc", "hrdrag": "Mpc", "age": "Gyr"}
_OF_A_SAMPLE = (  # a pattern, its label, and the power of Mpc/h in its unit
    ("b1s8", r"(1+b_1)\\sigma_8", 0),
    ("b1p", r"(1+b_1)\\sigma_8", 0),
    ("b([2s])p", r"b_\1\\sigma_8^2", 0),
    ("b3p", r"b_3\\sigma_8^3", 0),
    ("([bB])([123sk])", r"\1_\2", 0),
    (r"alpha(\d)p", r"\\tilde{\\alpha}_\1", 2),
    (r"alpha_?([\dax])", r"\\alpha_\1", 2),
    (r"sn(\d)p", r"\\tilde{N}_\1", 0),
    *((f"sn{power}", f"N_{power}", power + 3) for power in (0, 2, 4)),
    ("shot", r"A_\\mathrm{shot}", 0),
    ("dz", r"\\Delta z", 0),
    ("([mb])", r"\1", 0),
    ("A_IA", r"A_\\mathrm{IA}", 0),
    ("(b?eta)_IA", r"\\\1_\\mathrm{IA}", 0),
    ("logM", r"\\log_{10} M", 0),
    ("s_mag", r"s_\\mu", 0),
    ("([Ff])", r"\1", 0),
    ("apar", r"\\alpha_\\parallel", 0),
    ("aperp", r"\\alpha_\\perp", 0),
)


def _upright(text: str) -> str:
    """Return any text as words in an equation. All but letters and digits becomes a space."""
    return r"\mathrm{" + r"\ ".join(re.findall("[A-Za-z0-9]+", text) or "?") + "}"


def _label_and_unit(name: str) -> tuple[str, str]:
    target = ALIASES[name].target if name in ALIASES and not ALIASES[name].convert else name
    if target in TABLE or target in _DERIVED:
        unit = _UNITS.get(target, "")
        return TABLE[target].label if target in TABLE else _DERIVED[target], unit and rf"\mathrm{{{unit}}}"
    for pattern, label, power in _OF_A_SAMPLE:
        if found := re.fullmatch(rf"{pattern}_(?P<sample>\w+)", name):
            unit = rf"(\mathrm{{Mpc}}/h)^{power}" * bool(power)
            return rf"{found.expand(label)}\ ({_upright(found['sample'].upper())})", unit
    if found := re.fullmatch(r"([A-Za-z])(?:_?(\d+)|_(\w+))?", name):
        return found[1] + (f"_{_upright(found[2] or found[3])}" if len(name) > 1 else ""), ""
    return _upright(name), ""


def label_of(name: str, *, unit: bool = False, shifted: bool = False) -> str:
    """Return a parameter's label, without dollars; with ``shifted``, that of its difference from its mean."""
    label, own_unit = _label_and_unit(name)
    return r"\Delta " * shifted + label + rf"\ [{own_unit}]" * bool(unit and own_unit)

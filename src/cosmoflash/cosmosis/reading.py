"""The options and the inputs of the standard library's ``camb`` module. Each is applied, or refused by name."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from cosmoflash import parameters
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.cosmology import camb_settings
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.parameters import FEEDBACK

OPTIONS, COSMOLOGY = "module_options", "cosmological_parameters"
MODES = {
    "all": ("cmb", "matter"),
    "cmb": ("cmb",),
    "power": ("matter",),
    "transfer": ("matter",),
    "thermal": (),
    "background": (),
}
_PHYSICS_OPTIONS = {
    "do_lensing": "DoLensing",
    "do_vectors": "WantVectors",
    "do_reionization": "Reionization",
} | {
    name: name
    for name in (
        "recombination_model", "neutrino_hierarchy", "pivot_scalar", "pivot_tensor", "halofit_version",
        "Min_kh_nonlinear", "use_optical_depth", "include_helium_fullreion",
    )
}  # fmt: skip
_PHYSICS_INPUTS = {
    "standard_neutrino_neff": "standard_neutrino_neff",
    "cs2_de": "cs2",
    "k_s": "pivot_scalar",
}
_NEUTRINO_MASS_OVER_DENSITY = 93.1  # in eV


@dataclass(frozen=True)
class Options:
    """The module's section of the pipeline's file.

    Attributes
    ----------
    settings
        The physical settings, under CAMB's names.
    k, k_computed
        The wavenumbers to write, and how far the emulator gives them. Beyond that, ``kmax_extrapolate`` asks for a
        power law.
    """

    models: tuple[str, ...]
    emulators: dict[str, str]
    settings: dict[str, Any]
    lmax: int
    tensors: bool
    non_linear: bool
    power_spectra: list[str]
    z: Floats
    z_background: Floats
    k: Floats
    k_computed: float
    hubble_range: list[float] | None
    with_bao: bool
    with_chistar: bool
    printed_errors: int


def _choice(name: str, value: str, allowed: Any) -> str:
    if value.lower() not in allowed:
        raise InputError(f"{name} = {value} is not available; it can be {', '.join(allowed)}.")
    return value.lower()


def _redshifts(options: Any) -> tuple[Floats, Floats]:
    """Return the redshifts of the spectra and those of the distances."""
    real, whole = options.get_double, options.get_int
    low, high, count = real(OPTIONS, "zmin", 0.0), real(OPTIONS, "zmax", 3.0), whole(OPTIONS, "nz", 150)
    z = np.linspace(low, high, count)
    if options.has_value(OPTIONS, "zmid") != options.has_value(OPTIONS, "nz_mid"):
        raise InputError("zmid and nz_mid go together.")
    if options.has_value(OPTIONS, "zmid"):
        middle, below = options[OPTIONS, "zmid"], whole(OPTIONS, "nz_mid")
        z = np.append(np.linspace(low, middle, below, endpoint=False), np.linspace(middle, high, count - below))
    top = real(OPTIONS, "zmax_background", high)
    even = np.linspace(real(OPTIONS, "zmin_background", low), top, whole(OPTIONS, "nz_background", count))
    return z, np.append(even, np.geomspace(top, real(OPTIONS, "zmax_logz", 1100.0), whole(OPTIONS, "n_logz", 0))[1:])


def read_options(options: Any) -> Options:
    """Read the options, and say once which of them cannot matter."""
    text, real, flag = options.get_string, options.get_double, options.get_bool
    models = MODES[_choice("mode", text(OPTIONS, "mode", "all"), MODES)]
    non_linear = _choice("nonlinear", text(OPTIONS, "nonlinear", "both"), ("none", "pk", "lens", "both"))
    if flag(OPTIONS, "use_tabulated_w", False):
        raise InputError("use_tabulated_w is not available; the dark energy has w and wa.")
    settings = {
        name: options[OPTIONS, key] for key, name in _PHYSICS_OPTIONS.items() if options.has_value(OPTIONS, key)
    }
    settings["scalar_initial_condition"] = f"initial_{text(OPTIONS, 'initial', 'adiabatic')}"
    if "cmb" in models and non_linear in ("none", "pk"):
        raise InputError(f"nonlinear = {non_linear} is not available with CMB spectra, whose lensing is non-linear.")
    if "cmb" in models and "DoLensing" not in settings:
        print("cosmoflash: the CMB spectra are lensed, as camb's are with do_lensing = T.", file=sys.stderr)
    lowest, k_computed = real(OPTIONS, "kmin", 1e-4), real(OPTIONS, "kmax", 10.0)
    ignored = [
        name
        for name in (*sorted(camb_settings.ACCURACY - {"kmax"}), "use_ppf_w", "feedback")
        if options.has_value(OPTIONS, name)
    ]
    if ignored := ignored + ["kmin"] * (lowest < 1e-4):
        print(f"cosmoflash: these options change no result, and are ignored: {', '.join(ignored)}.", file=sys.stderr)
    k_highest = max(k_computed, real(OPTIONS, "kmax_extrapolate", k_computed))
    hubble_range = text(OPTIONS, "theta_H0_range", "").strip("\"'").split()
    return Options(
        models,
        {
            model: text(OPTIONS, key)
            for model in ("background", "cmb", "matter")
            if options.has_value(OPTIONS, key := f"{model}_emulator")
        },
        settings,
        options.get_int(OPTIONS, "lmax", 2600),
        flag(OPTIONS, "do_tensors", False),
        non_linear != "none",
        [
            _choice("power_spectra", name, ("delta_tot", "delta_nonu"))
            for name in text(OPTIONS, "power_spectra", "delta_tot").split()
        ],
        *_redshifts(options),
        np.geomspace(max(lowest, 1e-4), k_highest, options.get_int(OPTIONS, "nk", 200)),
        k_computed,
        list(map(float, hubble_range)) or None,
        flag(OPTIONS, "do_bao", True),
        flag(OPTIONS, "want_chistar", True),
        options.get_int(OPTIONS, "max_printed_errors", 20),
    )


def input_keys(block: Any, emulators: Emulators, feedback: dict[str, float]) -> list[tuple[str, str, str, float]]:
    """Return each parameter's name, its section and key, and a factor, by ``camb``'s order of precedence."""
    alternatives: list[list[tuple[str, str, float]]] = [
        [("cosmomc_theta", "cosmomc_theta", 0.01), ("H0", "hubble", 1), ("H0", "h0", 100)],
        [("sigma8", "sigma_8_input", 1), ("sigma8", "sigma_8", 1), ("As", "a_s", 1), ("logA", "log1e10as", 1)],
        *(
            [(name, key.lower(), 1.0) for key in parameters.names_in("cosmosis", name)]
            for name in (*parameters.TABLE, *sorted(emulators.further))
            if name not in ("H0", "logA", FEEDBACK)
        ),
    ]
    found = [
        next((choice for choice in choices if block.has_value(COSMOLOGY, choice[1])), None) for choices in alternatives
    ]
    keys = [(name, COSMOLOGY, key, float(factor)) for name, key, factor in filter(None, found)]
    takes = feedback or FEEDBACK in emulators.required()
    heating = (FEEDBACK, "halo_model_parameters", "logt_agn", 1.0)
    return keys + [heating] * bool(takes and block.has_value(*heating[1:3]))


def require_modelled(block: Any, options: Options, emulators: Emulators, point: dict[str, float]) -> None:
    """Refuse the settings and the further inputs that ``camb`` would read, unless they are those that were trained."""
    settings = options.settings | {
        name: block[COSMOLOGY, key] for key, name in _PHYSICS_INPUTS.items() if block.has_value(COSMOLOGY, key)
    }
    for model, reach in emulators.uses.items() if settings else ():
        camb_settings.require_trained(settings, emulators[model], reach)
    if keys := block.keys("recfast"):
        raise InputError(f"recfast/{keys[0][1]} is not modelled; recombination has CAMB's defaults.")
    if "cmb" in options.models and point.get("r"):
        if not options.tensors:
            raise InputError("r has no effect unless do_tensors = T.")
        if tilts := [name for name in ("nt", "ntrun") if block.has_value(COSMOLOGY, name) and name not in point]:
            raise InputError(f"{tilts[0]} is not modelled; the tensors' tilt follows the consistency relation.")
    if "mnu" not in point and block.has_value(COSMOLOGY, "omnuh2"):
        mass = _NEUTRINO_MASS_OVER_DENSITY * block[COSMOLOGY, "omnuh2"]
        if not math.isclose(mass, parameters.DEFAULTS["mnu"], rel_tol=0.02):
            raise InputError("omnuh2 is not an input, here or in the camb module; set mnu, in eV.")

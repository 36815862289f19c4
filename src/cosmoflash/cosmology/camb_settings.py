"""CAMB's settings: those that change only its accuracy, and the physics that an emulator was trained with."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from cosmoflash.core.emulator import Emulator
from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.observables.matter import Matter
from cosmoflash.parameters import COSMOLOGY, DEFAULTS, FEEDBACK, NEUTRINO_COUNT, TABLE, Reach, reach_of, target_of

ACCURACY = frozenset({
    "AccuracyBoost", "lAccuracyBoost", "lSampleBoost", "DoLateRadTruncation", "min_l_logl_sampling", "max_eta_k",
    "lens_potential_accuracy", "lens_margin", "lens_output_margin", "k_eta_fac", "lens_k_eta_reference", "kmax",
    "k_per_logint", "accurate_massive_neutrino_transfers", "max_l_tensor", "max_eta_k_tensor", "AccurateBB",
    "AccuratePolarization", "AccurateReionization", "tau_solve_accuracy_boost", "tau_timestep_boost",
    "tau_max_redshift", "max_zrei",
})  # fmt: skip
"""Settings that change no physics."""
RESOLUTION = ACCURACY | {"lmax", "output_lmax", "parts", "linear", "weights", "k", "theta_H0_range"}
"""Those, and the solvers' own settings for where and how finely they compute."""
_PHYSICS: dict[str, tuple[Any, Reach]] = {
    "neutrino_hierarchy": ("degenerate", Reach.GEOMETRY),
    "standard_neutrino_neff": (3.044, Reach.GEOMETRY),
    "dark_energy_model": ("ppf", Reach.GEOMETRY),
    "recombination_model": ("recfast", Reach.GEOMETRY),
    "bbn_predictor": ("PRIMAT_Yp_DH_ErrorMC_2024.dat", Reach.GEOMETRY),
    "cs2": (1.0, Reach.MATTER),
    "pivot_scalar": (0.05, Reach.MATTER),
    "scalar_initial_condition": ("initial_adiabatic", Reach.MATTER),
    "initial_power_model": ("initialpowerlaw", Reach.MATTER),
    "non_linear_model": ("halofit", Reach.MATTER),
    "Min_kh_nonlinear": (0.005, Reach.MATTER),
    "halofit_version": ("mead2020", Reach.CMB),
    "nonlinear": (True, Reach.CMB),
    "DoLensing": (True, Reach.CMB),
    "WantVectors": (False, Reach.CMB),
    "pivot_tensor": (0.05, Reach.CMB),
    "reionization_model": ("tanhreionization", Reach.CMB),
    "Reionization": (True, Reach.CMB),
    "use_optical_depth": (True, Reach.CMB),
    "include_helium_fullreion": (True, Reach.CMB),
    "deltazrei": (0.5, Reach.CMB),
}
"""CAMB's defaults, and the first results that each affects. ``halofit_version`` is that of the CMB's lensing."""
_NON_LINEAR = ("non_linear_model", "Min_kh_nonlinear")
_WITH_FEEDBACK = "mead2020_feedback"
_SAME = {"darkenergyppf": "ppf", "fluid": "ppf", "darkenergyfluid": "ppf"}  # a fluid is PPF wherever CAMB accepts one


def _plain(value: Any) -> Any:
    return _SAME.get(value.lower(), value.lower()) if isinstance(value, str) else value


def reach_of_setting(name: str) -> Reach:
    """Return the first results that a setting or a parameter affects."""
    return _PHYSICS[name][1] if name in _PHYSICS else reach_of(name)


def changes_background(name: str, reach: Reach = Reach.MATTER) -> bool:
    """Return whether a parameter or a setting is one that the built-in background lacks, and needs for some reach."""
    built_in = name in (*COSMOLOGY, *RESOLUTION, "z", "f", "smoothing", "growth") or name.startswith("HMCode")
    return not built_in and name not in _NON_LINEAR and reach_of_setting(name) <= reach


def new_physics(values: Mapping[str, Any]) -> list[str]:
    """Return those of some parameters and settings that change the background. None stands for a range of values."""
    usual = DEFAULTS | {name: value for name, (value, _) in _PHYSICS.items()}
    return [
        name
        for name, value in values.items()
        if changes_background(target_of(name)) and (value is None or _plain(value) != _plain(usual.get(name)))
    ]


def has_equation_of_state(settings: Mapping[str, Any]) -> bool:
    """Return whether CAMB's model of dark energy takes w and wa."""
    return bool(_plain(settings.get("dark_energy_model", "ppf")) == "ppf")


def _recipe_settings(emulator: Emulator) -> dict[str, Any]:
    solver = emulator.contents.description.get("recipe", {}).get("solver", {})
    return dict(solver.get("settings", {})) if solver.get("name", "").startswith("camb") else {}


def trained_settings(emulator: Emulator) -> dict[str, Any]:
    """Return the physical settings that an emulator's training runs had."""
    own = {
        name: value for name, value in _recipe_settings(emulator).items() if name not in (*RESOLUTION, NEUTRINO_COUNT)
    }
    return {name: value for name, (value, _) in _PHYSICS.items()} | own


def changes_geometry(emulator: Emulator) -> list[str]:
    """Return the settings by which an emulator's expansion history is not CAMB's."""
    return [
        f"{name}: {value}"
        for name, value in sorted(trained_settings(emulator).items())
        for default, reach in [_PHYSICS.get(name, (None, reach_of(name)))]
        if reach == Reach.GEOMETRY and _plain(value) != _plain(default)
    ]


def require_trained(settings: Mapping[str, Any], emulator: Emulator, reach: Reach) -> None:
    """Refuse a setting that affects results of some reach, unless the emulator was trained with it."""
    trained = trained_settings(emulator)
    for name, value in settings.items():
        if name == "halofit_version" and emulator.model.removeprefix("plain-") != "cmb":
            continue  # `non_linear_kind` applies it
        if reach_of_setting(name) <= reach and _plain(value) != _plain(trained.get(name)):
            instead = f"; it has {trained[name]}" if name in trained else ""
            raise InputError(f"{name} = {value} is not what the {emulator.model} emulator was trained with{instead}.")


def counts_no_neutrinos(point: Mapping[str, float]) -> bool:
    """Return whether a point has massless neutrinos, and a number of massive ones that no emulator takes."""
    return point.get("mnu") == 0 and point.get(NEUTRINO_COUNT, 1) not in TABLE[NEUTRINO_COUNT].choices


def split_feedback(settings: Mapping[str, Any], matter: Matter) -> tuple[dict[str, Any], dict[str, float]]:
    """Return the settings without any feedback in ``halofit_version``, and the parameter that turns it on instead."""
    if str(settings.get("halofit_version")).lower() == _WITH_FEEDBACK and matter.has_feedback:
        return {**settings, "halofit_version": "mead2020"}, {FEEDBACK: TABLE[FEEDBACK].typical}  # CAMB's default
    return dict(settings), {}


def non_linear_kind(settings: Mapping[str, Any], matter: Matter) -> str:
    """Return the kind of `matter` spectrum that is CAMB's with these settings."""
    required = [name for name, slot in matter.parameters.items() if not slot.optional]
    kinds = non_linear_versions(_recipe_settings(matter), required)
    version = str(settings.get("halofit_version", kinds["hmcode"])).lower()
    if version not in kinds.values():
        known = [*kinds.values(), *[_WITH_FEEDBACK] * matter.has_feedback]
        raise InputError(f"halofit_version = {version} is not available; it can be {' or '.join(known)}.")
    return next(kind for kind, trained in kinds.items() if trained == version)


def non_linear_versions(settings: Mapping[str, Any], names: Collection[str]) -> dict[str, str]:
    """Return CAMB's ``halofit_version`` for the two non-linear kinds of spectrum, in a run with some parameters."""
    feedback = FEEDBACK in names or FEEDBACK in settings
    versions = {"halofit": "takahashi", "hmcode": _WITH_FEEDBACK if feedback else "mead2020"}
    if chosen := settings.get("halofit_version"):
        versions["hmcode" if chosen.startswith("mead") else "halofit"] = chosen
    if feedback and versions["hmcode"] != _WITH_FEEDBACK:
        raise InputError(f"HMCode_logT_AGN has no effect with halofit_version = {chosen}; use mead2020_feedback.")
    return versions


def require_hubble_within(ends: Sequence[float], hubble: float) -> None:
    """Reject an H0, found from an angle, that is outside CAMB's ``theta_H0_range``. That range is a prior."""
    if not ends[0] <= hubble <= ends[1]:
        raise OutOfRangeError(f"H0 = {hubble:.6g} is outside theta_H0_range.")

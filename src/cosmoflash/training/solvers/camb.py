"""CAMB as a solver for the CMB, the matter spectra and the background."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import camb
import numpy as np
from scipy.interpolate import CubicSpline

from cosmoflash import parameters
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.cosmology.camb_settings import RESOLUTION, new_physics, non_linear_versions
from cosmoflash.observables.departure import DISTANCE_REDSHIFTS, GROWTH_REDSHIFTS
from cosmoflash.observables.matter import CURVED_FROM
from cosmoflash.parameters import FEEDBACK, NEUTRINO_COUNT
from cosmoflash.training.solvers.grids import cmb_multipoles, growth_rate, matter_wavenumbers

_PRIMORDIAL = ("logA", "ns", "nrun", "nrunrun")
_HALO_MODEL = ("HMCode_logT_AGN", "HMCode_A_baryon", "HMCode_eta_baryon")
_TENSORS = {"max_l_tensor": 3000, "max_eta_k_tensor": 6000}
_DERIVATIVE_STEP = 0.01  # in ln a
_WHOLE = {"lmax": 13000, "lens_potential_accuracy": 8, "lens_output_margin": 3000, "kmax": 35, "lAccuracyBoost": 1.5}
_WHOLE_LMAX = 10_000


def camb_parameters(point: Mapping[str, float], **settings: Any) -> camb.CAMBparams:
    """Return CAMB's input for a cosmology in this package's names."""
    values: dict[str, Any] = {}
    for target, name in parameters.targets_of(point).items():
        if name == parameters.BARYON_FRACTION or name in ("hrdrag", "omegam", *parameters.AMPLITUDES):
            raise InputError(f"CAMB does not take {name}; give {target}.")
        alias = parameters.ALIASES.get(name)
        values[target if alias else name] = alias.convert(np, point[name]) if alias and alias.convert else point[name]
    if "logA" in values:
        values["As"] = parameters.amplitude_of(values.pop("logA"))
    if (count := values.pop(NEUTRINO_COUNT, None)) is not None:
        settings.setdefault(NEUTRINO_COUNT, int(count))
        values |= {} if settings[NEUTRINO_COUNT] == count else {NEUTRINO_COUNT: count}
    if twice := values.keys() & settings.keys():
        raise InputError(f"{', '.join(twice)} is both a parameter and a setting of the solver.")
    defaults = {"dark_energy_model": "ppf", "halofit_version": non_linear_versions(settings, values)["hmcode"]}
    return camb.set_params(**values, **defaults | (_TENSORS if (values | settings).get("r") else {}) | settings)


def cmb(
    slow: Mapping[str, float],
    fast: Mapping[str, Floats],
    *,
    output_lmax: int | None = None,
    parts: bool = False,
    **settings: Any,
) -> dict[str, Floats]:
    """Return the lensed ℓ(ℓ+1)C_ℓ/2π in µK², with any tensors, and [ℓ(ℓ+1)]²C_ℓ/2π of the lensing potential.

    ``parts`` adds the unlensed scalars and the tensors, each by themselves.
    """
    if fast:
        raise InputError(f"{', '.join(fast)} cannot be fast for CMB spectra, whose lensing needs a run of its own.")
    ell = cmb_multipoles(min(settings["lmax"], output_lmax or settings["lmax"]))
    spectra = _spectra(camb.get_results(camb_parameters(slow, **settings)), ell, parts)
    return (
        {name: spectrum[None] for name, spectrum in spectra.items()}
        | {"ell": ell.astype(float)}
        | _history(slow, fast, settings)
    )


def _spectra(results: camb.CAMBdata, ell: Any, parts: bool = False) -> dict[str, Floats]:
    tables = {"": results.get_total_cls(ell[-1], CMB_unit="muK")}
    if parts:
        tables["unlensed_"] = results.get_unlensed_scalar_cls(ell[-1], CMB_unit="muK")
        tables["tensor_"] = np.zeros_like(tables[""])
        if results.Params.WantTensors:
            tensors = results.get_tensor_cls(min(ell[-1], results.Params.max_l_tensor), CMB_unit="muK")
            tables["tensor_"][: len(tensors)] = tensors
    spectra = {
        prefix + name: spectrum
        for prefix, table in tables.items()
        for name, spectrum in zip(("tt", "ee", "bb", "te"), table[ell].T, strict=True)
    }
    spectra["pp"] = results.get_lens_potential_cls(ell[-1])[ell, 0]
    spectra.pop("unlensed_bb", None)
    return spectra


class Transfers:
    """One CAMB run, from which spectra follow for any primordial spectrum and any halo model."""

    def __init__(self, point: Mapping[str, float], redshifts: Sequence[float] | Floats, **settings: Any) -> None:
        self.redshifts = np.unique(np.append(redshifts, 0.0))
        self.versions = non_linear_versions(settings, point)
        self._point, self._settings = point, settings
        self.results = camb.get_transfer_functions(
            camb_parameters(point, redshifts=self.redshifts[::-1], WantCls=False, **settings)
        )

    @cached_property
    def _flat(self) -> Transfers:
        return Transfers({**self._point, "omk": 0.0}, self.redshifts, **self._settings | {"kmax": 10 * CURVED_FROM})

    def index(self, z: Floats | float) -> Any:
        """Return where each redshift stands in this run's increasing list."""
        return np.searchsorted(self.redshifts, z)

    def update(self, changes: Mapping[str, float], kind: str = "linear") -> None:
        """Change parameters that need no new run, and set the non-linear model if ``kind`` has one."""
        settings = self.results.Params
        for name, value in changes.items():
            if name == "logA":
                name, value = "As", parameters.amplitude_of(value)
            setattr(settings.NonLinearModel if name in _HALO_MODEL else settings.InitPower, name, value)
        settings.NonLinear = camb.model.NonLinear_pk if kind in self.versions else camb.model.NonLinear_none
        if kind in self.versions:
            settings.NonLinearModel.halofit_version = self.versions[kind]  # `set_params` would reset the feedback
        self.results.calc_power_spectra()

    def _log_power(self, changes: Mapping[str, float], kind: str) -> CubicSpline:
        self.update(changes, kind)
        field = "delta_nonu" if kind == "linear_cb" else "delta_tot"
        camb_k, _, power = self.results.get_linear_matter_power_spectrum(field, field, nonlinear=kind in self.versions)
        return CubicSpline(np.log(camb_k), np.log(power), axis=1)

    def power(self, changes: Mapping[str, float], kind: str, k: Floats) -> Floats:
        """Return P(k) in (Mpc/h)³, shape ``(n_redshifts, len(k))``.

        With curvature, below `CURVED_FROM` it goes on as in a flat universe, times a ratio that levels off smoothly.
        """
        log_power, log_k, end = self._log_power(changes, kind), np.log(k), np.log(CURVED_FROM)
        result = log_power(np.maximum(log_k, end) if self._point.get("omk") else log_k)
        if self._point.get("omk") and (below := log_k < end).any():
            flat = self._flat._log_power(changes, "linear_cb" if kind == "linear_cb" else "linear")
            depth = end - log_k[below]
            levelling = 0.5 * (log_power([end], 1) - flat([end], 1)) * np.expm1(-2 * depth)
            result[:, below] += flat(log_k[below]) - flat([end]) + levelling
        return np.asarray(np.exp(result))

    def growth(self, changes: Mapping[str, float], z: Floats) -> dict[str, Floats]:
        """Return σ8, fσ8, σ8,cb and d ln σ8,cb / d ln a. The run must hold ``stencil(z)``."""
        self.update(changes)
        cold = self.results.get_sigmaR(8.0, var1="delta_nonu", var2="delta_nonu")[::-1][self.index(stencil(z))]
        return {
            "sigma8_z": self.results.get_sigma8()[::-1][self.index(z)],
            "fsigma8": self.results.get_fsigma8()[::-1][self.index(z)],
            "sigma8_cb": cold[0],
            "growth_rate": np.array([1.5, -2, 0.5]) @ np.log(cold) / _DERIVATIVE_STEP,
        }


def stencil(z: Floats) -> Floats:
    """Return ``z`` and two earlier times, shape ``(3, len(z))``: a derivative that works at z = 0."""
    return z + (1 + z) * np.expm1(_DERIVATIVE_STEP * np.arange(3))[:, None]


def _rows(
    slow: Mapping[str, float], fast: Mapping[str, Floats]
) -> tuple[dict[str, float], Floats, list[tuple[dict[str, float], Any]]]:
    """Return a run's parameters, each row's z, and each set of other fast values with the rows that have it."""
    if costly := fast.keys() - {"z", *_PRIMORDIAL, *_HALO_MODEL}:
        raise InputError(f"{', '.join(costly)} cannot be fast, since each value needs a CAMB run of its own.")
    z, *columns = np.broadcast_arrays(
        np.atleast_1d(fast["z"] if "z" in fast else slow["z"]), *(fast[name] for name in fast if name != "z")
    )
    names, table = [name for name in fast if name != "z"], np.reshape(columns, (len(columns), len(z))).T
    groups = [
        (dict(zip(names, row, strict=True)), (table == row).all(axis=1))
        for row in sorted(set(map(tuple, table.tolist())))
    ]
    return {name: value for name, value in slow.items() if name != "z"} | groups[0][0], z, groups


def matter(
    slow: Mapping[str, float], fast: Mapping[str, Floats], *, parts: bool = False, **settings: Any
) -> dict[str, Floats]:
    """Return the four kinds of P(k) in (Mpc/h)³. ``z``, the primordial spectrum and the halo model may be fast.

    ``parts`` adds HMcode without its feedback.
    """
    point, z, groups = _rows(slow, fast)
    transfers, k = Transfers(point, z, **settings), matter_wavenumbers(settings.get("kmax", 0))
    if parts and FEEDBACK in point:
        transfers.versions["without_feedback"] = "mead2020"
    spectra = {kind: np.empty((len(z), len(k))) for kind in ("linear", "linear_cb", *transfers.versions)}
    for changes, rows in groups:
        for kind, table in spectra.items():
            table[rows] = transfers.power(changes, kind, k)[transfers.index(z[rows])]
    return spectra | {"k": k} | _history(slow, fast, settings)


def _numbers(results: camb.CAMBdata) -> dict[str, float]:
    numbers = {
        name: value / (100 if name.startswith("theta") else 1) for name, value in results.get_derived_params().items()
    }
    numbers["hrdrag"] = results.Params.h * numbers["rdrag"]
    return numbers | {"cosmomc_theta": results.cosmomc_theta(), "YHe": results.Params.YHe}


def _distances(results: camb.CAMBdata, z: Floats) -> dict[str, Floats]:
    across = results.angular_diameter_distance(z) * (1 + z)
    return {
        "hubble": results.hubble_parameter(z),
        "comoving_distance": results.comoving_radial_distance(z),
        "transverse_distance": across,
        "angular_diameter_distance": across / (1 + z),
        "luminosity_distance": across * (1 + z),
    }


def background(
    slow: Mapping[str, float], fast: Mapping[str, Floats], *, growth: bool = True, **settings: Any
) -> dict[str, Floats]:
    """Return distances, any growth, and the derived numbers. ``z`` and the primordial spectrum may be fast."""
    point, z, groups = _rows(slow, fast)
    transfers = Transfers(point, stencil(z), **settings) if growth else None
    results = transfers.results if transfers else camb.get_background(camb_parameters(point, **settings))
    numbers = _numbers(results)
    if "tau" in point:
        numbers["zrei"] = camb.get_zre_from_tau(camb_parameters(point, **settings), point["tau"])
    outputs = {name: np.full(len(z), value) for name, value in numbers.items()} | _distances(results, z)
    if transfers is None:
        return outputs
    for changes, rows in groups:
        for name, values in transfers.growth(changes, z[rows]).items():
            outputs.setdefault(name, np.empty(len(z)))[rows] = values
    return outputs | _history(slow, fast, settings)


def _whole_background(results: camb.CAMBdata) -> dict[str, Any]:
    """Return the numbers, the distances and the growth of a run that has the `GROWTH_REDSHIFTS`."""
    found, numbers = results.Params, _numbers(results)
    numbers |= {"omnuh2": found.omnuh2, "omegam": found.omegam, "omegamh2": found.omegam * found.h**2}
    numbers |= {"omega_de": results.omega_de, "chistar": results.comoving_radial_distance(numbers["zstar"])}
    cold = results.get_sigmaR(8.0, var1="delta_nonu", var2="delta_nonu")[::-1]
    growth = {"sigma8_z": results.get_sigma8()[::-1], "fsigma8": results.get_fsigma8()[::-1]}
    growth |= {"sigma8_cb": cold, "growth_rate": growth_rate(cold)}
    return {**numbers, **growth, **_distances(results, DISTANCE_REDSHIFTS)}


def _history(slow: Mapping[str, float], fast: Mapping[str, Floats], settings: Mapping[str, Any]) -> dict[str, Floats]:
    """Return the background of a run's first row, for each row, if its physics is not that of the built-in one."""
    point = {**slow, **{name: float(values[0]) for name, values in fast.items()}}
    point.pop("z", None)
    if not new_physics({**point, **settings}):
        return {}
    physics = {name: value for name, value in settings.items() if name not in RESOLUTION}
    quick = {"redshifts": GROWTH_REDSHIFTS[::-1], "WantCls": False, "kmax": 2, "lAccuracyBoost": 1.5}
    found = _whole_background(camb.get_results(camb_parameters(point, **physics | quick)))
    rows = max(map(len, fast.values()), default=1)
    return {f"background {name}": np.repeat([values], rows, axis=0) for name, values in found.items()}


def whole_input(point: Mapping[str, float], **settings: Any) -> camb.CAMBparams:
    """Return CAMB's input for `whole_run`, at the accuracy of the shipped emulators' own runs."""
    return camb_parameters(point, redshifts=GROWTH_REDSHIFTS[::-1], **_WHOLE | settings)


def _power(results: camb.CAMBdata, field: str, k: Floats, *, nonlinear: bool) -> Floats:
    """Return P(k), which goes on as a power law beyond CAMB's last k, and with curvature below `CURVED_FROM`."""
    camb_k, _, power = results.get_linear_matter_power_spectrum(field, field, nonlinear=nonlinear)
    spline = CubicSpline(np.log(camb_k), np.log(power), axis=1)
    inside = np.log(np.clip(k, CURVED_FROM if results.Params.omk else 0, camb_k[-1]))
    return np.asarray(np.exp(spline(inside) + spline(inside, 1) * (np.log(k) - inside)))


def whole_run(settings: camb.CAMBparams) -> dict[str, Any]:
    """Return the spectra, distances, growth and derived numbers of one CAMB run, from a `whole_input`."""
    results, k = camb.get_results(settings), matter_wavenumbers(50)
    ell = cmb_multipoles(min(_WHOLE_LMAX, results.get_total_cls().shape[0] - 1))
    run: dict[str, Any] = {"ell": ell, "k": k, "z": DISTANCE_REDSHIFTS, "z_growth": GROWTH_REDSHIFTS}
    run |= _spectra(results, ell) | _whole_background(results) | {"zrei": results.Params.get_zrei()}
    run["linear"] = _power(results, "delta_tot", k, nonlinear=False)
    run["linear_cb"] = _power(results, "delta_nonu", k, nonlinear=False)
    found = results.Params
    found.NonLinear = camb.model.NonLinear_both
    for kind, version in non_linear_versions({"halofit_version": found.NonLinearModel.halofit_version}, ()).items():
        found.NonLinearModel.halofit_version = version
        run[kind] = _power(results, "delta_tot", k, nonlinear=True)
    return run


def whole(point: Mapping[str, float], **settings: Any) -> dict[str, Any]:
    """Return every observable of one cosmology."""
    return whole_run(whole_input(point, **settings))

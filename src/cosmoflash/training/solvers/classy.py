"""CLASS (Blas, Lesgourgues & Tram 2011, arXiv:1104.2933), with the same outputs as the CAMB solvers."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from classy import Class
from scipy.interpolate import CubicSpline

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.observables.departure import DISTANCE_REDSHIFTS, GROWTH_REDSHIFTS
from cosmoflash.observables.multipoles import SPECTRA, from_ell_factor
from cosmoflash.parameters import DEFAULTS, NEUTRINO_COUNT, names_in
from cosmoflash.training.solvers.grids import cmb_multipoles, growth_rate, matter_wavenumbers

_ONE_MASSIVE = 1.0132  # its share of N_eff, at CLASS's default temperature
_LIGHT = 299_792.458  # km/s
_LENSED: dict[str, Any] = {"output": "tCl,pCl,lCl", "lensing": "yes", "non_linear": "hmcode"}
_VERSIONS: dict[str, dict[str, str]] = {"halofit": {}, "hmcode": {"hmcode_version": "2020"}}
_MARGIN = 1000  # the multipoles that lensing draws on beyond the last
_NUMBERS = {"rdrag": "rs_d", "zdrag": "z_d", "age": "age", "YHe": "YHe", "zrei": "z_reio"}
_REDSHIFTS = GROWTH_REDSHIFTS[:18]  # to z = 3.2; earlier, the non-linear scale nears the highest k


@contextmanager
def _computed(point: Mapping[str, float], settings: Mapping[str, Any]) -> Iterator[Any]:
    """Run CLASS. A name that this package does not know goes to it unchanged."""
    values: dict[str, Any] = {names_in("class", name)[0]: value for name, value in point.items()}
    mnu, w, wa, nnu, count = (values.pop(name, DEFAULTS[name]) for name in ("mnu", "w", "wa", "nnu", NEUTRINO_COUNT))
    massive = {"N_ncdm": 1, "deg_ncdm": count, "m_ncdm": mnu / count, "N_ur": nnu - count * _ONE_MASSIVE}
    fluid = {"Omega_Lambda": 0, "w0_fld": w, "wa_fld": wa} if (w, wa) != (-1, 0) else {}
    values = (massive if mnu > 0 else {"N_ur": nnu}) | fluid | values
    if values.get("r"):
        values["modes"] = "s,t"
    run = Class()
    run.set(values | dict(settings))
    try:
        run.compute()
        yield run
    finally:
        run.struct_cleanup()


def _spectra(run: Any, lmax: int) -> dict[str, Floats]:
    ell, (factor, extra), raw = cmb_multipoles(lmax), from_ell_factor(lmax), run.lensed_cl(lmax)
    units = dict.fromkeys(SPECTRA[:4], (1e6 * run.T_cmb()) ** 2) | {"pp": 1 / extra[ell]}
    return {name: raw[name][ell] * units[name] / factor[ell] for name in SPECTRA}


def cmb(slow: Mapping[str, float], fast: Mapping[str, Floats], *, lmax: int, **settings: Any) -> dict[str, Floats]:
    """Return the lensed ℓ(ℓ+1)C_ℓ/2π in µK², and [ℓ(ℓ+1)]²C_ℓ/2π of the lensing potential."""
    with _computed(slow, _LENSED | {"l_max_scalars": lmax + _MARGIN} | settings) as run:
        spectra = _spectra(run, lmax)
    return {name: spectrum[None] for name, spectrum in spectra.items()} | {"ell": cmb_multipoles(lmax).astype(float)}


def _last_scattering(run: Any) -> dict[str, float]:
    """Return z*, r* and θ* as CAMB defines them. CLASS's own count the optical depth of reionisation too."""
    thermal, background = run.get_thermodynamics(), run.get_background()
    depth = -np.log(np.maximum(thermal["exp(-kappa)"], 1e-300)) - run.tau_reio()
    if abs(np.interp(200, thermal["z"], depth)) > 0.01 + 0.1 * run.tau_reio():
        raise InputError("CLASS's thermal history does not have the optical depth of reionisation that it reports.")
    near = (depth > 0.3) & (depth < 3)
    redshift = float(CubicSpline(depth[near], thermal["z"][near])(1.0))
    horizon = float(CubicSpline(background["z"][::-1], background["comov.snd.hrz."][::-1])(redshift))
    return {"zstar": redshift, "rstar": horizon, "thetastar": horizon / run.angular_distance(redshift) / (1 + redshift)}


def _background(run: Any, z: Floats) -> dict[str, Any]:
    numbers = run.get_current_derived_parameters(list(_NUMBERS.values()))
    return (
        {name: numbers[theirs] for name, theirs in _NUMBERS.items()}
        | _last_scattering(run)
        | {
            "omegam": run.Omega_m(),
            "hubble": _LIGHT * np.array([run.Hubble(redshift) for redshift in z]),
            "comoving_distance": np.array([run.comoving_distance(redshift) for redshift in z]) * (z > 0),
            "transverse_distance": np.array([run.angular_distance(redshift) for redshift in z]) * (1 + z) * (z > 0),
        }
    )


def _powers(run: Any, kind: str, z: Floats, k: Floats) -> dict[str, Floats]:
    """Return both linear spectra, and the non-linear one under the name ``kind``."""
    h, methods = run.h(), {"linear": run.pk_lin, "linear_cb": run.pk_cb_lin if run.Omega_nu > 0 else run.pk_lin}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # forks of CLASS have only these methods
        spectra = {
            name: h**3 * np.vectorize(method)(k * h, z[:, None]) for name, method in (methods | {kind: run.pk}).items()
        }
    if (uncorrected := np.isclose(spectra[kind], spectra["linear"], rtol=1e-9, atol=0).all(axis=1)).any():
        raise InputError(f"CLASS gives no non-linear spectrum at z = {z[uncorrected].min():.3g}; raise P_k_max_h/Mpc.")
    return spectra


def _growth(run: Any, z: Floats) -> dict[str, Floats]:
    """Return the growth. CLASS gives no velocities here, so fσ8 is dσ8/d ln a."""
    h, massive = run.h(), run.Omega_nu > 0
    total, cold = (
        np.array([sigma(8 / h, redshift) for redshift in z])
        for sigma in (run.sigma, run.sigma_cb if massive else run.sigma)
    )
    growth = {"sigma8_z": total, "fsigma8": total * growth_rate(total)}
    return growth | {"sigma8_cb": cold, "growth_rate": growth_rate(cold)}


def whole(point: Mapping[str, float], *, lmax: int = 3100, **settings: Any) -> dict[str, Any]:
    """Return every observable of one cosmology."""
    axes = {"ell": cmb_multipoles(lmax), "k": matter_wavenumbers()}
    axes |= {"z": DISTANCE_REDSHIFTS, "z_growth": _REDSHIFTS}
    wanted = {"output": "tCl,pCl,lCl,mPk", "l_max_scalars": lmax + _MARGIN, "P_k_max_h/Mpc": 21, "z_max_pk": 3.3}
    kind = settings.get("non_linear", "hmcode").lower()
    with _computed(point, _LENSED | wanted | _VERSIONS.get(kind, {}) | settings) as run:
        late = _growth(run, _REDSHIFTS) | _powers(run, kind, _REDSHIFTS, axes["k"])
        return axes | _spectra(run, lmax) | _background(run, axes["z"]) | late


def matter(slow: Mapping[str, float], fast: Mapping[str, Floats], **settings: Any) -> dict[str, Floats]:
    """Return the four kinds of P(k) in (Mpc/h)³. Only ``z`` may be fast."""
    point: dict[str, Any] = {**slow, **fast}
    k = matter_wavenumbers()
    z = np.atleast_1d(point.pop("z"))
    spectra: dict[str, Floats] = {}
    for kind, version in _VERSIONS.items():
        wanted = {"output": "mPk", "non_linear": kind, "P_k_max_h/Mpc": 50, "z_max_pk": z.max() + 0.1}
        with _computed(point, wanted | version | settings) as run:
            spectra |= _powers(run, kind, z, k)
    return spectra | {"k": k}

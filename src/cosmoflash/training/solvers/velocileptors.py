"""velocileptors (Chen, Vlah & White 2020, arXiv:2005.00523), at settings that are converged."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d
from velocileptors.LPT.cleft_fftw import CLEFT
from velocileptors.LPT.lpt_rsd_fftw import LPT_RSD

from cosmoflash.core.portable import Floats
from cosmoflash.observables import frame
from cosmoflash.observables.frame import Frame
from cosmoflash.observables.resummation import damped, displacement_kernel
from cosmoflash.observables.tables import LOOP_TERMS
from cosmoflash.training.solvers.linear import TABLE_MU, WAVENUMBERS, Linear, linear_theory, table_wavenumbers
from cosmoflash.training.solvers.recon import without_peaks

SETTINGS = {"cutoff": 10, "extrap_min": -4, "extrap_max": 2, "N": 2000, "jn": 10, "threads": 1}
RSD_SETTINGS = SETTINGS | {"kIR": 0.2, "use_Pzel": True}
ANGLES, SERIES_TERMS = 4, 5
LARGE_SCALES = {"extrap_min": -5.5, "N": 2500, "jn": 4}
"""For k below `RINGING_ENDS`. With `SETTINGS` the transforms ring there, by 1% at k = 0.001 h/Mpc."""
RINGING_ENDS = 0.015
RSD_REACH, CLEFT_REACH = 0.75, 1.5


def lagrangian_model(power: Floats, **changes: Any) -> Any:
    """Return the redshift-space model of a linear spectrum at `linear.WAVENUMBERS`."""
    return LPT_RSD(WAVENUMBERS, power, **RSD_SETTINGS | changes)


def real_space_model(power: Floats, **changes: Any) -> Any:
    """Return the real-space model of a linear spectrum at `linear.WAVENUMBERS`."""
    return CLEFT(WAVENUMBERS, power, shear=True, third_order=True, **SETTINGS | changes)


def multipole_terms(model: Any, f: float, k: Floats, apar: float, aperp: float) -> Floats:
    """Return the multipoles of each of the 19 terms, shape ``(19, 3, len(k))``."""
    model.make_pltable(f, apar=apar, aperp=aperp, ngauss=ANGLES, kv=k, nmax=SERIES_TERMS)
    return np.stack([model.p0ktable.T, model.p2ktable.T, model.p4ktable.T], axis=1)


def _ratios(linear: Linear, k: Floats, per_unit: float, terms: Callable[[Floats], Floats]) -> Floats:
    """Return ``terms(k)`` over the linear spectrum, from a few nodes that follow the acoustic peaks.

    What is interpolated is the ratio to a spectrum with damped peaks, which is smooth at every k.
    """
    warp = Frame(2.6, per_unit, 32.0, 0.0, 0.0)
    place = frame.position(np, warp, k, linear.r_drag)
    nodes = np.linspace(place[0], place[-1], int(place[-1] - place[0]) + 2)
    sparse = frame.wavenumbers(warp, nodes, linear.r_drag)
    log_power = np.log(linear.power)
    smooth = gaussian_filter1d(log_power, 0.2 / np.log(WAVENUMBERS[1] / WAVENUMBERS[0]), mode="nearest")
    spread = np.trapezoid(linear.power, WAVENUMBERS) / (6 * np.pi**2)
    damped = linear._replace(power=np.exp(smooth + (log_power - smooth) * np.exp(-spread * WAVENUMBERS**2)))
    ratio = make_interp_spline(
        frame.position(np, warp, sparse, linear.r_drag), terms(sparse) / damped.at(sparse), k=7, axis=-1
    )
    return ratio(place) * damped.at(k) / linear.at(k)


def rsd_tables(slow: Mapping[str, float], fast: Mapping[str, Floats], *, linear: str = "matter") -> dict[str, Floats]:
    """Return the 13 tables of P(k, µ) over P_cb, shape ``(1, 13, len(mu), len(k))``, at the given ``f``."""
    theory, k = linear_theory(slow, linear), table_wavenumbers(RSD_REACH)
    models = lagrangian_model(theory.power), lagrangian_model(theory.power, **LARGE_SCALES)

    def at_angle(mu: float, nodes: Floats) -> list[Floats]:
        for model in models:
            model.setup_rsd_facs(slow["f"], mu, nmax=SERIES_TERMS)
        return [models[int(node < RINGING_ENDS)].p_integrals(node, nmax=SERIES_TERMS) for node in nodes]

    ratios = _ratios(
        theory, k, 0.8, lambda nodes: np.array([at_angle(mu, nodes) for mu in TABLE_MU]).transpose(2, 0, 1)
    )
    return {"k": k, "mu": TABLE_MU, "tables": ratios[None]}


def _linear_counterterms(theory: Linear, point: Mapping[str, float], k: Floats, fiducial: Any) -> Floats:
    """Return the multipoles of k²µ²ⁿ times the linear spectrum with damped peaks, for n from 0 to 3."""
    variance = np.trapezoid(theory.power * displacement_kernel(WAVENUMBERS * theory.r_drag), WAVENUMBERS)
    smooth = without_peaks(theory, point)

    def terms(k: Floats, mu: Floats) -> Floats:
        power = damped(np, theory.at(k), smooth.at(k), k, mu**2, theory.f, variance)
        return np.array([k**2 * mu ** (2 * order) * power for order in range(4)])

    return theory.multipoles(terms, k, point["z"], fiducial)


def multipoles(
    slow: Mapping[str, float],
    fast: Mapping[str, Floats],
    *,
    k: list[float],
    fiducial: Any,
    linear: str = "camb",
    counterterms: str = "zeldovich",
    apar: float = 1.0,
    aperp: float = 1.0,
    f: float | None = None,
) -> dict[str, Floats]:
    """Return each term's P0, P2 and P4, shape ``(1, 19, 3, len(k))``, by default at the cosmology's own growth rate."""
    theory = linear_theory(slow, linear).distorted(apar, aperp, f)
    terms = multipole_terms(
        lagrangian_model(theory.power), theory.f, np.array(k), *theory.dilations(slow["z"], fiducial)
    )
    if counterterms == "linear":
        terms[len(LOOP_TERMS) :][:4] = _linear_counterterms(theory, slow, np.array(k), fiducial)
    return {"k": np.array(k), "terms": terms[None]}


def cleft_tables(
    slow: Mapping[str, float], fast: Mapping[str, Floats], *, linear: str = "matter", k: list[float] | None = None
) -> dict[str, Floats]:
    """Return the 13 real-space tables over P_cb, or with ``k`` the tables themselves, computed there."""
    theory = linear_theory(slow, linear)
    model = real_space_model(theory.power)
    if k is not None:
        return {"k": np.array(k), "terms": np.array([model.p_integrals(node) for node in k]).T[None]}
    grid = table_wavenumbers(CLEFT_REACH)
    models = (model, real_space_model(theory.power, **LARGE_SCALES))
    ratios = _ratios(
        theory,
        grid,
        1.2,
        lambda nodes: np.array([models[int(node < RINGING_ENDS)].p_integrals(node) for node in nodes]).T,
    )
    return {"k": grid, "tables": ratios[None]}

"""The spectrum after isotropic reconstruction, as in Chen, Vlah & White (2022, arXiv:2110.05530).

The displaced galaxies and the shifted randoms are each linear, and the acoustic peaks of their auto- and
cross-spectra are damped by Zel'dovich displacements taken at the sound horizon.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from cosmoflash.core.portable import Floats
from cosmoflash.observables.tables import LOOP_TERMS
from cosmoflash.training.solvers.linear import TABLE_MU, WAVENUMBERS, Linear, linear_theory, table_wavenumbers

_FILTER_WIDTH = 0.25  # in ln k


def without_peaks(linear: Linear, point: Mapping[str, float]) -> Linear:
    """Return the spectrum with its ratio to Eisenstein & Hu's smooth fit (1998, astro-ph/9709112) filtered."""
    h, matter = point["H0"] / 100, point["ombh2"] + point["omch2"]
    baryons, k = point["ombh2"] / matter, WAVENUMBERS
    alpha = 1 - 0.328 * np.log(431 * matter) * baryons + 0.38 * np.log(22.3 * matter) * baryons**2
    q = k * (2.7255 / 2.7) ** 2 / (matter / h * (alpha + (1 - alpha) / (1 + (0.43 * k * linear.r_drag) ** 4)))
    logarithm = np.log(2 * math.e + 1.8 * q)
    fit = k ** point["ns"] * (logarithm / (logarithm + (14.2 + 731 / (1 + 62.5 * q)) * q**2)) ** 2
    return linear._replace(
        power=fit * gaussian_filter1d(linear.power / fit, _FILTER_WIDTH / np.log(k[1] / k[0]), mode="nearest")
    )


def terms(linear: Linear, smooth: Linear, f: float, smoothing: float, k: Floats, mu: Floats) -> Floats:
    """Return the factors of 1, B1, B1², F, B1·F and F² in P(k, µ). ``k`` and ``mu`` broadcast."""
    kernel = np.exp(-0.5 * (WAVENUMBERS * smoothing) ** 2)
    peak = np.sinc(WAVENUMBERS * linear.r_drag / np.pi)

    def variance(weight: Floats) -> float:
        return float(np.trapezoid(linear.power * weight, WAVENUMBERS)) / (3 * np.pi**2)

    stretch = 1 + f * (2 + f) * mu**2
    kept = np.exp(-0.5 * (k * smoothing) ** 2)
    cross = (
        0.5 * variance((1 - kernel) ** 2) * stretch
        + 0.5 * variance(kernel**2)
        + (1 + f * mu**2) * variance((1 - kernel) * kernel * peak)
    )
    broad, wiggles = smooth.at(k), linear.at(k) - smooth.at(k)
    dd, ds, ss = (
        broad + wiggles * np.exp(-0.5 * k**2 * spread)
        for spread in (variance((1 - kernel) ** 2 * (1 - peak)) * stretch, cross, variance(kernel**2 * (1 - peak)))
    )
    left = 1 - kept
    flow = mu**2 * (1 - kept)  # the displaced field is (left + B1 + F flow) δ, and the shifted one −kept δ
    first = 2 * (left * dd + kept * ds)
    return np.array(
        [left**2 * dd + 2 * left * kept * ds + kept**2 * ss, first, dd, flow * first, 2 * flow * dd, flow**2 * dd]
    )


def multipole_terms(linear: Linear, point: Mapping[str, float], k: Floats, fiducial: Any, smoothing: float) -> Floats:
    """Return the multipoles of the six terms, shape ``(6, 3, len(k))``, with the Alcock–Paczynski effect."""
    return linear.multipoles(
        partial(terms, linear, without_peaks(linear, point), linear.f, smoothing), k, point["z"], fiducial
    )


def tables(
    slow: Mapping[str, float], fast: Mapping[str, Floats], *, linear: str = "matter", smoothing: float = 15.0
) -> dict[str, Floats]:
    """Return the tables over P_cb, laid out as `rsd`'s are. ``smoothing`` is the Gaussian's radius in Mpc/h."""
    theory, k = linear_theory(slow, linear), table_wavenumbers(0.75)
    found = terms(
        theory, without_peaks(theory, slow), slow["f"], smoothing, k + 0 * TABLE_MU[:, None], TABLE_MU[:, None]
    ) / theory.at(k)
    return {
        "k": k,
        "mu": TABLE_MU,
        "tables": np.pad(found, ((0, len(LOOP_TERMS) + 1 - len(found)), (0, 0), (0, 0)))[None],
    }


def multipoles(
    slow: Mapping[str, float],
    fast: Mapping[str, Floats],
    *,
    k: list[float],
    fiducial: Any,
    linear: str = "camb",
    smoothing: float = 15.0,
    apar: float = 1.0,
    aperp: float = 1.0,
    f: float | None = None,
) -> dict[str, Floats]:
    """Return each term's multipoles, by default at the cosmology's own growth rate."""
    return {
        "k": np.array(k),
        "terms": multipole_terms(
            linear_theory(slow, linear).distorted(apar, aperp, f), slow, np.array(k), fiducial, smoothing
        )[None],
    }

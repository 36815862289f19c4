"""The linear spectrum with its acoustic peaks damped by large-scale flows (Ivanov & Sibiryakov, arXiv:1804.05080)."""

from functools import cache
from typing import NamedTuple

import numpy as np

from cosmoflash.core.portable import Array, Dense, Floats, Namespace, elementwise, jitable
from cosmoflash.observables import frame, matter
from cosmoflash.observables.matter import Power

_STIFFNESS = 300.0  # of the filter; it leaves 3% of a wave with the peaks' period of nine knots


class Resummation(NamedTuple):
    """Linear maps on the spline of ln P in the frame of the sound horizon.

    Attributes
    ----------
    without_peaks
        Filters the acoustic peaks out.
    displacement
        Takes P/r_drag³ to Σ²/r_drag², the variance of the displacement between points a sound horizon apart.
    """

    without_peaks: Dense
    displacement: Dense


def displacement_kernel(x: Floats) -> Floats:
    """Return (1 − j0 + 2 j2)/3π² at x = k r_drag. Its integral with P dk is Σ²."""
    j0 = np.sinc(x / np.pi)
    j2 = np.where(x < 0.05, x**2 / 15, 3 * (j0 - np.cos(x)) / x**2 - j0)
    return (1 - j0 + 2 * j2) / (3 * np.pi**2)


@cache
def resummation_of(warp: frame.Frame, size: int) -> Resummation:
    """Return the constants for a spline with ``size`` coefficients."""
    x = frame.wavenumbers(warp, np.arange(size) - 1.0, 1.0)
    roughness = np.diff(np.eye(size), 3, axis=0)
    smoother = np.linalg.inv(np.eye(size) + _STIFFNESS * roughness.T @ roughness)
    return Resummation(Dense(smoother), Dense((displacement_kernel(x) * x * np.gradient(np.log(x)))[:, None]))


@elementwise
def damped(xp: Namespace, linear: Array, smooth: Array, k: Array, mu2: Array, f: Array, variance: Array) -> Array:
    """Return P(k, µ), given the spectra with and without peaks, and Σ²."""
    return smooth + (linear - smooth) * xp.exp(-0.5 * k * k * variance * (1.0 + f * (2.0 + f) * mu2))


@jitable
def resummed(
    xp: Namespace,
    w: Resummation,
    power: Power,
    curve: Array,
    r_drag: Array,
    linear: Array,
    k: Array,
    mu2: Array,
    f: Array,
) -> Array:
    """Return the ``linear`` spectrum at ``k``, which `matter.log_curve` gave as ``curve``, with its peaks damped."""
    smooth = matter.sample(xp, power.frame, xp.dot(curve, w.without_peaks), k, r_drag)
    variance = r_drag * r_drag * xp.dot(xp.exp(curve[0]), w.displacement)[0]
    return damped(xp, linear, smooth, k, mu2, f, variance)

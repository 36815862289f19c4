"""The frame in which spectra in k are learned: k times the sound horizon, so that the acoustic peaks stand still."""

from typing import NamedTuple

import numpy as np

from cosmoflash.core.portable import Array, Floats, Namespace, elementwise, jitable


class Frame(NamedTuple):
    """A warp from x = k r_drag to the position in a uniform spline.

    Attributes
    ----------
    per_log
        Knots for each e-fold of x.
    per_unit, fade
        Further knots for each unit of x, which thin out beyond ``x = fade`` as the peaks do.
    inverse_cap
        With a cap, x runs to infinity as k nears it, so that a large x never needs a k beyond the solver's reach.
    origin
        The warp's value at the first knot.
    """

    per_log: float
    per_unit: float
    fade: float
    inverse_cap: float
    origin: float


@elementwise
def _open_warp(
    xp: Namespace, k: Array, r_drag: Array, per_log: float, per_unit: float, fade: float, origin: float
) -> Array:
    x = k * r_drag
    return per_log * xp.log(x) + per_unit * fade * x / xp.sqrt(fade * fade + x * x) - origin


@elementwise
def _uncapped(xp: Namespace, k: Array, inverse_cap: float) -> Array:
    square = (k * inverse_cap) * (k * inverse_cap)
    return k / xp.sqrt(xp.sqrt(1.0 - square * square))


@jitable
def position(xp: Namespace, frame: Frame, k: Array, r_drag: Array) -> Array:
    """Return the spline positions of wavenumbers in h/Mpc, given the sound horizon in Mpc/h."""
    if frame.inverse_cap > 0.0:
        k = _uncapped(xp, k, frame.inverse_cap)
    return _open_warp(xp, k, r_drag, frame.per_log, frame.per_unit, frame.fade, frame.origin)


def wavenumbers(frame: Frame, positions: Floats, r_drag: float) -> Floats:
    """Invert `position`."""
    log_x = np.linspace(-9, 12, 40_000)
    warp = position(np, frame._replace(inverse_cap=0.0), np.exp(log_x), 1.0)
    k: Floats = np.exp(np.interp(positions, warp, log_x)) / r_drag
    return k / (1 + (k * frame.inverse_cap) ** 4) ** 0.25

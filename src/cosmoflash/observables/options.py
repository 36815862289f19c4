"""Checks on the keyword options: multipoles, wavenumbers and redshifts."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.numbers import FLOAT32_ROUNDING, as_real, is_float32
from cosmoflash.core.portable import Floats

MAX_POINTS = 10**7
"""The most values, over all redshifts and wavenumbers, that one cosmology may ask for."""
ROUNDING = 1e-9
"""The relative slack at the end of a range, so that ``np.logspace(-4, 1)`` counts as inside."""


def axis(name: str, values: Any, low: float, high: float, unit: str = "") -> Floats:
    """Return a copy of a number or of a list of them, all inside a range. A number stays zero-dimensional."""
    given = as_real(name, values, unit)
    if given.ndim > 1 or not 0 < given.size <= MAX_POINTS:
        raise InputError(
            f"{name} must be a number or a list of 1 to {MAX_POINTS:,} numbers; it has shape {given.shape}."
        )
    array, slack = given.astype(float), FLOAT32_ROUNDING if is_float32(given) else ROUNDING
    outside = ~((array >= low - slack * abs(low)) & (array <= high + slack * abs(high)))
    if outside.any():
        raise OutOfRangeError(
            f"{name}={array[outside][0]:.10g} is outside the model's range [{low:g}, {high:g}]"
            f"{f' {unit}' * bool(unit)}; nothing is extrapolated."
        )
    return np.clip(array, low, high, out=array)


def grid(k: Any, z: Any, k_range: tuple[float, float], z_range: tuple[float, float]) -> tuple[Floats, Floats]:
    """Return checked wavenumbers and redshifts."""
    wavenumbers = axis("k", k, *k_range, "h/Mpc")
    redshifts = axis("z", z, *z_range)
    require_points(redshifts.size, wavenumbers.size)
    return wavenumbers, redshifts


def require_points(redshifts: int, wavenumbers: int) -> None:
    """Refuse a grid that is too large."""
    if redshifts * wavenumbers > MAX_POINTS:
        raise InputError(f"{redshifts} redshifts by {wavenumbers} wavenumbers is over the limit of {MAX_POINTS:,}.")


def highest_multipole(lmax: Any, limit: int) -> int:
    """Return ``lmax``, or the model's limit for None."""
    value = axis("lmax", limit if lmax is None else lmax, 2, limit)
    if value.ndim or value % 1:
        raise InputError(f"lmax must be one whole number, not {lmax!r:.40}.")
    return int(value)


def subset(name: str, values: Any, allowed: Sequence[str]) -> tuple[str, ...]:
    """Return one name or several, all among the allowed ones. None means all of them."""
    if values is None:
        return tuple(allowed)
    chosen = (values,) if isinstance(values, str) or not isinstance(values, Collection) else tuple(values)
    for value in chosen or (values,):
        choice(name, value, allowed)
    return tuple(dict.fromkeys(map(str, chosen)))


def choice(name: str, value: Any, allowed: Collection[Any]) -> None:
    """Refuse a value that is not among the allowed ones."""
    if not (isinstance(value, str | int | np.bool_) and value in allowed):
        raise InputError(f"{name}={value!r:.40} is not one of {', '.join(map(repr, allowed))}.")

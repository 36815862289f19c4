"""A user's numbers as float64 arrays, in the units that the package works in."""

import math
import re
import sys
from typing import Any

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats

MAX_VALUES = 2**27
"""The most numbers in one array: 1 GiB of float64."""
MAX_BATCH = 10**7
MAX_RESULT_BYTES = 2**34
FLOAT32_ROUNDING = 2.0**-22
"""How far, relatively, a float32 may lie beyond the end of a range and still be that end."""


def _in_unit(name: str, value: Any, unit: str) -> Any:
    """Return a value with each astropy quantity in it converted to ``unit``, in which h is H0/100."""
    import astropy.units as u

    if isinstance(value, list | tuple):
        return [item if type(item) is float else _in_unit(name, item, unit) for item in value]
    if not isinstance(getattr(value, "unit", None), u.UnitBase):
        return value
    import astropy.cosmology.units as cosmology_units

    try:
        with u.add_enabled_units(cosmology_units):
            converted = value.unit.to(re.sub(r"\bh\b", "littleh", unit), 1.0, cosmology_units.dimensionless_redshift())
    except ValueError:
        wanted = f"a plain number in {unit}, or a quantity that converts to that" if unit else "a plain number"
        raise InputError(f"{name} has the unit {value.unit}; give {wanted}.") from None
    return np.ma.array(np.asarray(value) * float(converted), mask=getattr(value, "mask", False))


def as_real(name: str, value: Any, unit: str = "") -> Floats:
    """Return a real number or an array of them, in its own precision and without a copy."""
    if "astropy.units" in sys.modules:
        value = _in_unit(name, value, unit)
    if str(getattr(value, "units", "")) not in ("", "dimensionless"):  # pint and unyt
        raise InputError(f"{name} has the unit {value.units}; give a plain number{f' in {unit}' * bool(unit)}.")
    try:
        array = np.asarray(value)
    except ValueError, TypeError:
        raise InputError(f"{name} must be a number or a regular array of numbers.") from None
    if array.dtype.kind not in "fiu" or (hasattr(value, "mask") and np.ma.is_masked(value)):
        raise InputError(f"{name} must be a real number or an array of them, not {value!r:.60}.")
    if array.size > MAX_VALUES:
        raise InputError(f"{name} has {array.size:,} values, over the limit of 1 GiB for an array.")
    return array


def as_numbers(name: str, value: Any, unit: str = "") -> Floats:
    """Return a real number or an array of them as float64. An astropy quantity is converted to ``unit``, or refused."""
    return as_real(name, value, unit).astype(float, copy=False)


def is_float32(array: Any) -> bool:
    """Return whether a NumPy or JAX array has been rounded to single precision."""
    return bool(array.dtype == np.float32)


def batch_shape(names: tuple[str, ...], shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """Return the shape that the parameters broadcast to."""
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in zip(names, shapes, strict=True) if shape)
        raise InputError(f"these parameters' shapes do not broadcast together: {listed}.") from None
    if math.prod(shape) > MAX_BATCH:
        raise InputError(f"a batch of shape {shape} is over the limit of {MAX_BATCH:,} points; split it.")
    return shape


def require_room(values: int) -> None:
    """Refuse a result with too many values, before it is computed."""
    if 8 * values > MAX_RESULT_BYTES:
        raise InputError(f"the result would take {8e-9 * values:.0f} GB, over the limit of 16 GiB; split the batch.")

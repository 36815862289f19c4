"""The namespace ``xp`` inside compiled code. `cosmoflash.core.portable.Arrays` documents each function."""

import math
from typing import Any

import numpy as np
from numba import types, uintp
from numba.extending import overload_method, register_jitable

from cosmoflash.core.native.arena import OPTIONS, ArenaType, address_of, empty, floats_at, mark, method, release
from cosmoflash.core.native.loops import looped
from cosmoflash.core.native.tiles import multiply
from cosmoflash.core.portable import Floats, cubic_weights

# Numba calls the C library's exp and log one number at a time. These two vectorise, and are good to 4e-16.
_ROUNDER = 1.5 * 2.0**52  # adding it leaves a number's nearest integer in the low bits
_LN2_HIGH = float(np.float32(math.log(2)))
_LN2_LOW = -1.904654299957768e-09  # ln 2 less _LN2_HIGH
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@looped
def exp(xp: Any, x: float) -> float:
    """Return e^x, saturating at x = ±700."""
    x = -700.0 if x < -700.0 else (700.0 if x > 700.0 else x)
    shifted = x * 1.4426950408889634 + _ROUNDER
    whole = shifted - _ROUNDER
    rest, series = x - whole * _LN2_HIGH - whole * _LN2_LOW, 0.0
    for index in range(len(_EXP_SERIES)):
        series = series * rest + _EXP_SERIES[index]
    return series * np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)


@looped
def log(xp: Any, x: float) -> float:
    """Return ln x for a positive, finite x, and NaN otherwise."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) & -(1 << 52)
    mantissa = np.int64(bits - exponent).view(np.float64)
    ratio, series = (mantissa - 1.0) / (mantissa + 1.0), 0.0
    for index in range(len(_ATANH_SERIES)):
        series = series * (ratio * ratio) + _ATANH_SERIES[index]
    result = series * ratio + np.float64(np.int32(exponent >> 32)) * (math.log(2) / (1 << 20))
    return result if (x > 0.0) & (x < np.inf) else np.nan


@method
def array(xp: Any, numbers: tuple[float, ...]) -> Floats:
    """Return a tuple of floats as an array."""
    result = empty(xp, (len(numbers),))
    for index in range(len(numbers)):
        result[index] = numbers[index]
    return result


@register_jitable(**OPTIONS)
def copy_into(target: Floats, at: int, source: Floats) -> None:
    """Copy a vector into another one, from index ``at`` on."""
    for index in range(len(source)):
        target[uintp(at + index)] = source[index]


@method
def concatenate(xp: Any, parts: tuple[Floats, ...]) -> Floats:
    """Join vectors."""
    at = 0
    for part in parts:
        at += len(part)
    result, at = empty(xp, (at,)), 0
    for part in parts:
        copy_into(result, at, part)
        at += len(part)
    return result


@method
def outer(xp: Any, left: Floats, right: Floats) -> Floats:
    """Return the outer product of two vectors."""
    result = empty(xp, (len(left), len(right)))
    for row in range(len(left)):
        factor = left[row]
        for column in range(len(right)):
            result[row, column] = factor * right[column]
    return result


@register_jitable(**OPTIONS)
def _matmul(xp: Any, left: Floats, right: Floats) -> Floats:
    if left.shape[1] != right.shape[1]:
        raise ValueError("the emulator's arrays do not fit together")
    result = empty(xp, (len(right), len(left), right.shape[2]))
    for stack in range(len(right)):
        for row in range(len(left)):
            total, factors, terms = result[stack, row], left[row], right[stack]
            for column in range(len(total)):
                total[column] = 0.0
            for first in range(len(factors) % 4):
                a = factors[first]
                for column in range(len(total)):
                    total[column] += a * terms[first, column]
            for first in range(len(factors) % 4, len(factors), 4):  # four at a time, to write each sum less often
                a, b, c, d = factors[first], factors[first + 1], factors[first + 2], factors[first + 3]
                p, q, r, s = terms[first], terms[first + 1], terms[first + 2], terms[first + 3]
                for column in range(len(total)):
                    total[column] = total[column] + a * p[column] + b * q[column] + c * r[column] + d * s[column]
    return result


@overload_method(ArenaType, "matmul", jit_options=OPTIONS, strict=False)
def _choose_matmul(xp: Any, left: Any, right: Any) -> Any:
    if right.ndim == 3:
        return _matmul
    return lambda xp, left, right: _matmul(xp, left, floats_at(address_of(right), (1, *right.shape)))[0]


@overload_method(ArenaType, "dot", jit_options=OPTIONS, strict=False)
def _choose_dot(xp: Any, x: types.Array, matrix: Any) -> Any:
    if x.ndim == 1:
        return lambda xp, x, matrix: multiply(xp, x, matrix)
    return lambda xp, x, matrix: floats_at(address_of(multiply(xp, x.ravel(), matrix)), (len(x), matrix.outputs))


@method
def dot_with(xp: Any, x: Floats, matrices: Any, index: int) -> Any:
    """Apply one of several matrices."""
    return xp.dot(x, matrices[min(max(index, 0), len(matrices) - 1)])


@method
def searchsorted(xp: Any, edges: Floats, value: float) -> int:
    """Return how many edges lie below a value."""
    below = 0
    for edge in edges:
        below += edge < value
    return below


@method
def traces(xp: Any) -> bool:
    """Return that every value is known."""
    return False


@method
def asarray(xp: Any, values: Floats) -> Floats:
    """Return the array as it is."""
    return values


@method
def spline(xp: Any, coefficients: Floats, position: Floats) -> Floats:
    """Evaluate uniform cubic B-splines."""
    rows, last = len(coefficients), coefficients.shape[1] - 4.0
    if last < 0:
        raise ValueError("the emulator's arrays do not fit together")
    result = empty(xp, (rows, len(position)))
    for point in range(len(position)):
        u = position[point]
        first = np.floor(min(u, last)) if u > 0.0 else 0.0
        a, b, c, d = cubic_weights(u - first)
        at = uintp(int(first))
        for row in range(rows):
            near = a * coefficients[row, at] + b * coefficients[row, at + uintp(1)]
            result[row, point] = near + (c * coefficients[row, at + uintp(2)] + d * coefficients[row, at + uintp(3)])
    return result


@method
def each(xp: Any, function: Any, shared: tuple[Any, ...], items: Floats) -> tuple[Floats, Floats]:
    """Stack the two vectors that ``function`` returns for each item."""
    firsts, seconds, marked = empty(xp, (0, 0)), empty(xp, (0, 0)), 0
    for index in range(len(items)):
        first, second = function(xp, *shared, items[index])
        if len(items) == 1:
            return first.reshape((1, len(first))), second.reshape((1, len(second)))
        if index == 0:
            firsts, seconds = empty(xp, (len(items), len(first))), empty(xp, (len(items), len(second)))
            marked = mark(xp)
        copy_into(firsts[index], 0, first)
        copy_into(seconds[index], 0, second)
        release(xp, marked)
    return firsts, seconds


@method
def iterate(xp: Any, step: Any, shared: tuple[Any, ...], value: float, count: int) -> float:
    """Apply a step a fixed number of times."""
    marked = mark(xp)
    for _ in range(count):
        value = step(xp, *shared, value)
        release(xp, marked)
    return value

"""Constant matrices cut into strips of sixteen outputs, each holding only the inputs that reach it."""

from typing import Any, NamedTuple

import numpy as np
from numba import uintp
from numba.extending import register_jitable
from numpy.typing import NDArray

from cosmoflash.core.native.arena import OPTIONS, empty
from cosmoflash.core.native.lanes import WIDTH, load, multiply_add, store, zero
from cosmoflash.core.portable import Band, Dense, Floats

_LONG = 18


class Tiles(NamedTuple):
    """Strip ``s`` has the weights ``values[offset[s] : offset[s + 1]]`` for the inputs from ``first[s]`` on."""

    values: NDArray[Any]
    first: NDArray[np.intp]
    offset: NDArray[np.intp]
    inputs: int
    outputs: int
    stacked: int
    """How many matrices there are, one for each row of the input; 0 when all rows share one."""


def _dense_strips(matrices: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    count, inputs, outputs = matrices.shape
    padded = np.zeros((count, inputs, -(-outputs // WIDTH) * WIDTH), matrices.dtype)
    padded[..., :outputs] = matrices
    strips = padded.reshape(count, inputs, -1, WIDTH).swapaxes(1, 2).reshape(-1, inputs, WIDTH)
    return strips, np.zeros(len(strips), np.intp)


def _band_strips(band: Band) -> tuple[NDArray[Any], NDArray[np.intp]]:
    values = band.values.reshape(-1, *band.values.shape[-2:])
    output = np.arange(len(band.first))[:, None]
    first = np.minimum.reduceat(band.first, output[::WIDTH, 0])
    taps = band.columns - first[output // WIDTH]
    strips = np.zeros((len(values), len(first), taps.max() + 1, WIDTH), values.dtype)
    strips[:, output // WIDTH, taps, output % WIDTH] = values
    return strips.reshape(-1, *strips.shape[2:]), np.tile(first, len(values))


def tile(matrix: Dense | Band) -> Tiles:
    """Lay a matrix out for `multiply`."""
    stacked = len(matrix.values) * (matrix.values.ndim == 3)
    if isinstance(matrix, Band):
        if matrix.first.min() < 0 or matrix.columns.max() >= matrix.inputs:
            raise ValueError("the emulator's arrays do not fit together")
        strips, first = _band_strips(matrix)
        shape = (matrix.inputs, len(matrix.first))
    else:
        shape = matrix.values.shape[-2:]
        strips, first = _dense_strips(matrix.values.reshape(-1, *shape))
    used = np.asarray(strips.any(axis=2))
    kept = np.maximum.accumulate(used, axis=1) & np.maximum.accumulate(used[:, ::-1], axis=1)[:, ::-1]
    return Tiles(strips[kept], first + used.argmax(axis=1), np.append(0, kept.sum(axis=1).cumsum()), *shape, stacked)


@register_jitable(forceinline=True, **OPTIONS)
def _strip(x: Floats, at: int, values: Floats, tap: int, stop: int) -> Any:
    """Return one strip's product. A long one runs as three sums, since each addition must wait for the one before."""
    total = zero()
    if stop - tap >= _LONG:
        second, third = zero(), zero()
        while tap + 3 <= stop:
            total = multiply_add(x[uintp(at)], load(values, tap * WIDTH), total)
            second = multiply_add(x[uintp(at + 1)], load(values, (tap + 1) * WIDTH), second)
            third = multiply_add(x[uintp(at + 2)], load(values, (tap + 2) * WIDTH), third)
            at, tap = at + 3, tap + 3
        total = multiply_add(1.0, second, multiply_add(1.0, third, total))
    for rest in range(stop - tap):
        total = multiply_add(x[uintp(at + rest)], load(values, (tap + rest) * WIDTH), total)
    return total


@register_jitable(**OPTIONS)
def multiply(xp: Any, x: Floats, tiles: Tiles) -> Floats:
    """Return the flat product of the rows in the flat array ``x`` with a matrix."""
    values = tiles.values
    first = tiles.first
    offset = tiles.offset
    inputs = tiles.inputs
    outputs = tiles.outputs
    rows, strips = len(x) // inputs, -(-outputs // WIDTH)
    if rows * inputs != len(x) or (tiles.stacked != 0 and tiles.stacked != rows):
        raise ValueError("the emulator's arrays do not fit together")
    shared, step = (0, strips) if tiles.stacked else (rows, 0)
    result = empty(xp, (rows * outputs,))
    for strip in range(strips):
        start, stop = offset[uintp(strip)], offset[uintp(strip + 1)]
        row, place, room = 0, strip * WIDTH, outputs - strip * WIDTH
        while row + 2 <= shared:  # rows share the cost of widening each weight, in threes and twos
            one, two, three, at = zero(), zero(), zero(), row * inputs + first[uintp(strip)]
            if shared - row in (2, 4):
                for tap in range(start, stop):
                    weights = load(values, tap * WIDTH)
                    one = multiply_add(x[uintp(at)], weights, one)
                    two = multiply_add(x[uintp(at + inputs)], weights, two)
                    at += 1
            else:
                for tap in range(start, stop):
                    weights = load(values, tap * WIDTH)
                    one = multiply_add(x[uintp(at)], weights, one)
                    two = multiply_add(x[uintp(at + inputs)], weights, two)
                    three = multiply_add(x[uintp(at + 2 * inputs)], weights, three)
                    at += 1
                store(result, row * outputs + 2 * outputs + place, three, room)
            store(result, row * outputs + place, one, room)
            store(result, row * outputs + outputs + place, two, room)
            row += 2 if shared - row in (2, 4) else 3
        for alone in range(row, rows):
            own = strip + alone * step
            total = _strip(x, alone * inputs + first[uintp(own)], values, offset[uintp(own)], offset[uintp(own + 1)])
            store(result, alone * outputs + place, total, room)
    return result

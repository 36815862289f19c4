"""Write the maths once, for NumPy, JAX and Numba.

A portable function takes the namespace ``xp`` first, mutates nothing and never branches on a traced value.
Its constants come in a *record*: a ``NamedTuple`` of arrays, numbers, matrices, records and tuples of records.
Marking a function imports nothing, so a one-off prediction does not pay for Numba.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Namespace = Any
"""An `Arrays` instance, or inside compiled code an arena with the methods of `cosmoflash.core.native.primitives`."""
Array = Any
"""A NumPy array, a JAX array or a tracer."""
Floats = NDArray[Any]
"""A NumPy array of real numbers: float64, or float32 for stored weights."""

JITABLE: list[Callable[..., Any]] = []
ELEMENTWISE: list[Callable[..., Any]] = []


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled code call ``function``."""
    JITABLE.append(function)
    return function


def elementwise[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled code call ``function`` as one vectorised loop.

    Its arguments after ``xp`` are numbers or arrays of one size, and the first of them sets the result's shape.
    """
    ELEMENTWISE.append(function)
    return function


class Dense(NamedTuple):
    """A constant matrix, shape ``(n_in, n_out)``, or one for each row of the input, ``(rows, n_in, n_out)``."""

    values: NDArray[Any]


class Band(NamedTuple):
    """A constant matrix whose output ``j`` is ``values[j] @ x[first[j] : first[j] + width]``.

    With a leading axis on ``values``, there is one matrix for each row of the input.
    """

    first: NDArray[np.intp]
    values: NDArray[Any]
    inputs: int

    @property
    def columns(self) -> NDArray[np.intp]:
        """The input that each of ``values`` multiplies."""
        return self.first[:, None] + np.arange(self.values.shape[-1])

    def dense(self) -> Floats:
        """Return the matrix in full, shape ``(..., n_in, n_out)``."""
        matrix = np.zeros((*self.values.shape[:-2], self.inputs, len(self.first)))
        matrix[..., self.columns, np.arange(len(self.first))[:, None]] = self.values
        return matrix


@jitable
def cubic_weights(t: Array) -> tuple[Array, Array, Array, Array]:
    """Return the four uniform cubic B-splines that are non-zero at a fraction ``t`` of an interval."""
    s, sixth = 1.0 - t, 1.0 / 6.0
    return (
        sixth * s * s * s,
        4.0 * sixth + t * t * (0.5 * t - 1.0),
        4.0 * sixth + s * s * (0.5 * s - 1.0),
        sixth * t * t * t,
    )


class Arrays:
    """The namespace of portable functions, on NumPy or on a library like it."""

    def __init__(self, library: Any) -> None:
        self.library = library
        self.exp, self.log, self.sqrt = library.exp, library.log, library.sqrt
        self.minimum = library.minimum
        self.maximum = library.maximum
        self.outer = library.outer
        self.asarray, self.searchsorted = library.asarray, library.searchsorted
        self.array = library.array
        self.concatenate = library.concatenate
        self.matmul = library.matmul

    def dot(self, x: Array, matrix: Dense | Band) -> Array:
        """Apply a constant matrix to the last axis of a vector or of a stack of them."""
        if isinstance(matrix, Band):
            return self.taps(x, matrix.first, np.moveaxis(matrix.values, -1, 0))
        if matrix.values.ndim == 3:
            return self.matmul(x[:, None, :], matrix.values)[:, 0]
        return self.matmul(x, matrix.values)

    def taps(self, x: Array, first: Array, weights: Array) -> Array:
        """Return the sum of the values from ``first`` on, along the last axis, times the weights."""
        total = x.take(first, axis=-1) * weights[0]
        for tap in range(1, len(weights)):
            total += x.take(first + tap, axis=-1) * weights[tap]
        return total

    def dot_with(self, x: Array, matrices: tuple[Band, ...], index: Array) -> Array:
        """Apply one of several matrices that differ only in their values."""
        return self.dot(x, matrices[index])

    def spline(self, coefficients: Array, position: Array) -> Array:
        """Evaluate uniform cubic B-splines, shape ``(rows, n)``, at positions from 0 to ``n - 3``."""
        first = self.library.clip(position.astype(int), 0, coefficients.shape[1] - 4)
        return self.taps(coefficients, first, cubic_weights(position - first))

    def traces(self) -> bool:
        """Return whether values may be unknown, so that nothing can branch on one."""
        return False

    def concrete(self, values: Array) -> Floats | None:
        """Return values as a NumPy array, or None while they are being traced."""
        return np.asarray(values)

    def each(self, function: Callable[..., Any], shared: tuple[Any, ...], items: Array) -> tuple[Array, Array]:
        """Stack the two vectors that ``function(xp, *shared, item)`` returns for each item."""
        first, second = zip(*(function(self, *shared, item) for item in items), strict=True)
        return self.array(first), self.array(second)

    def iterate(self, step: Callable[..., Any], shared: tuple[Any, ...], value: Array, count: int) -> Array:
        """Apply ``value = step(xp, *shared, value)`` a fixed number of times."""
        for _ in range(count):
            value = step(self, *shared, value)
        return value


NUMPY = Arrays(np)

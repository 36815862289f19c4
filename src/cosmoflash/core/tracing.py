"""The JAX back end."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.backend import backends

from cosmoflash.core.blocks import band_blocks, dense_blocks
from cosmoflash.core.errors import InputError
from cosmoflash.core.folding import Entries, folded, is_traced, plain
from cosmoflash.core.parameters import bounds_of
from cosmoflash.core.portable import NUMPY, Array, Arrays, Band, Dense, Floats
from cosmoflash.core.result import Partial
from cosmoflash.core.route import Finish, Route


def _precision() -> str:
    """Return the setting that keeps every bit of a product.

    By default a GPU multiplies float32 with ten bits. A CPU keeps them all, and for a vector ``highest`` only selects
    a loop that is eight times as slow.
    """
    return "default" if set(backends()) == {"cpu"} else "highest"


class Traced(Arrays):
    """The namespace of portable functions, on JAX."""

    def __init__(self) -> None:
        super().__init__(jnp)
        self.matmul = lambda left, right: jnp.matmul(left, right, precision=_precision())

    def dot(self, x: Array, matrix: Dense | Band) -> Array:
        """Apply a constant matrix as a few dense blocks, which XLA runs far faster than it gathers."""
        if matrix.values.ndim == 3:
            rows = zip(x, matrix.values, strict=True)
            return jnp.stack([self.dot(row, matrix._replace(values=values)) for row, values in rows])
        blocks = band_blocks(matrix) if isinstance(matrix, Band) else dense_blocks(matrix.values)
        products = [self.matmul(x[..., block.inputs], block.values.astype(float)) for block in blocks]
        return jnp.concatenate(products, axis=-1)

    def taps(self, x: Array, first: Array, weights: Array) -> Array:
        """Gather without checking the indices."""
        promise = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        near = x.at[..., first.ravel() + np.arange(len(weights))[:, None]].get(**promise)
        return sum(near[..., tap, :].reshape(x.shape[:-1] + first.shape) * weight for tap, weight in enumerate(weights))

    def dot_with(self, x: Array, matrices: tuple[Band, ...], index: Array) -> Array:
        """Pick the weights by a traced index."""
        weights = np.stack([np.moveaxis(band.values, -1, 0) for band in matrices])
        return self.taps(x, matrices[0].first, jnp.asarray(weights)[index])

    def traces(self) -> bool:
        """Return that values may be unknown."""
        return True

    def concrete(self, values: Array) -> Floats | None:
        """Return values as a NumPy array, or None while they are being traced."""
        values = jax.lax.stop_gradient(values)
        return None if isinstance(values, jax.core.Tracer) else np.asarray(values)

    def each(self, function: Callable[..., Any], shared: tuple[Any, ...], items: Array) -> tuple[Array, Array]:
        """Stack the two vectors that ``function(xp, *shared, item)`` returns for each item."""
        if len(items) == 1:
            return super().each(function, shared, items)
        return jax.vmap(partial(function, self, *shared))(jnp.asarray(items))

    def iterate(self, step: Callable[..., Any], shared: tuple[Any, ...], value: Array, count: int) -> Array:
        """Apply ``value = step(xp, *shared, value)`` a fixed number of times."""
        return jax.lax.fori_loop(0, count, lambda _, value: step(self, *shared, value), value)


class Folding(Traced):
    """The namespace of a forward pass, in which constants stay on NumPy and short vectors are `Entries`."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("exp", "log", "sqrt", "minimum", "maximum", "outer", "matmul"):
            setattr(self, name, folded(getattr(NUMPY, name), getattr(self, name)))
        self.array, self.concatenate = Entries, self._joined

    def _joined(self, parts: tuple[Array, ...]) -> Array:
        if all(isinstance(part, Entries) for part in parts):
            return Entries(entry for part in parts for entry in part.entries)
        return jnp.concatenate([plain(part) for part in parts])

    def dot(self, x: Array, matrix: Dense | Band) -> Array:
        """Apply a constant matrix."""
        return super().dot(x, matrix) if is_traced(x := plain(x)) else NUMPY.dot(x, matrix)

    def each(self, function: Callable[..., Any], shared: tuple[Any, ...], items: Array) -> tuple[Array, Array]:
        """Stack the two vectors that ``function(xp, *shared, item)`` returns for each item."""
        return JAX.each(lambda _, item: tuple(map(plain, function(self, *shared, item))), (), items)


def _flattened(result: Partial) -> tuple[tuple[Array, ...], Any]:
    return tuple(result.values()), (tuple(result), result.reasons)


JAX, _FOLDING = Traced(), Folding()
jax.tree_util.register_pytree_node(
    Partial,
    _flattened,
    lambda static, values: Partial(zip(static[0], values, strict=True), static[1]),
)


def within(values: Array, bounds: Floats) -> Array:
    """Return whether every value is inside its bounds, which NaN is not."""
    low, high, ends_only = bounds.T
    return jnp.all((values >= low) & (values <= high) & ((ends_only == 0) | (values == low) | (values == high)))


def trace(route: Route, finish: Finish) -> Callable[[list[Any]], Any]:
    """Return a function of the given values, which raises for a refused point if it can, and gives NaN if not."""
    layout = route.layout

    def point(*values: Array) -> tuple[Array, Array]:
        state = Entries(value if is_traced(value) else np.float64(value) for value in layout.arrange(JAX, values))
        accepted = jnp.array(True)
        for program, slots in route.stages:
            accepted &= within(plain(state), layout.bounds(slots))
            with np.errstate(all="ignore"):
                state, derived = program.forward(_FOLDING, program.weights, state)
            accepted &= within(plain(derived), bounds_of(program.limits))
        return plain(state) * jnp.where(accepted, 1.0, jnp.nan), accepted  # a product, so that gradients are NaN too

    @jax.jit
    def run(*values: Array) -> tuple[Any, Array]:
        function = point
        shape = np.broadcast_shapes(*(value.shape for value in values))
        for _ in shape:
            function = jax.vmap(function)
        result, accepted = function(*(jnp.broadcast_to(value.astype(float), shape) for value in values))
        return finish(result, layout.absent), accepted

    def call(arrays: list[Any]) -> Any:
        for name, array in zip(layout.names, arrays, strict=True):
            if not (jnp.issubdtype(array.dtype, jnp.floating) or jnp.issubdtype(array.dtype, jnp.integer)):
                raise InputError(f"{name} must be real, not {array.dtype}.")
        result, accepted = run(*arrays)
        if not isinstance(accepted, jax.core.Tracer) and not np.all(flags := np.asarray(accepted)):
            route.interpret_row([JAX.concrete(array) for array in arrays], flags.shape, int(flags.argmin()))
            raise InputError("a quantity lies on the edge of its range, and outside it in float32; turn on JAX's x64.")
        return result

    return call

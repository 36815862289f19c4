"""Work out on NumPy, while JAX traces, whatever depends only on parameters that are at their defaults.

XLA cannot do so itself once constants share an array with traced values. It would compile and differentiate the
neutrinos' and the dark energy's history in every fit of ΛCDM.
"""

import operator
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cosmoflash.core.portable import Array


def _forwarded(operation: Callable[..., Array], *, reflected: bool = False) -> Callable[..., Array]:
    return lambda self, other: operation(*(self.array, plain(other))[:: -1 if reflected else 1])


class Entries:
    """A vector that keeps its entries apart until it is used as a whole, so that a constant one stays a constant."""

    __array_ufunc__ = None
    __add__ = __radd__ = _forwarded(operator.add)
    __mul__ = __rmul__ = _forwarded(operator.mul)
    __sub__, __rsub__ = _forwarded(operator.sub), _forwarded(operator.sub, reflected=True)

    def __init__(self, entries: Iterable[Array]) -> None:
        self.entries = tuple(entries)

    def __len__(self) -> int:
        """Return the number of entries."""
        return len(self.entries)

    def __getitem__(self, place: int | slice) -> Any:
        """Return an entry, or some of them."""
        return Entries(self.entries[place]) if isinstance(place, slice) else self.entries[place]

    @property
    def array(self) -> Array:
        """The entries in one array, with each run of constants in one piece."""
        runs = [(traced, list(run)) for traced, run in groupby(self.entries, is_traced)]
        pieces = [jnp.stack(run, dtype=float) if traced else np.array(run, float) for traced, run in runs]
        return pieces[0] if len(pieces) == 1 else jnp.concatenate(pieces) if pieces else np.empty(0)

    def reshape(self, shape: tuple[int, ...]) -> Array:
        """Return the array in another shape."""
        return self.array.reshape(shape)


def is_traced(value: Any) -> bool:
    """Return whether a value is JAX's."""
    return isinstance(value, jax.Array)


def plain(value: Any) -> Any:
    """Return `Entries` as an array, and anything else as it is."""
    return value.array if isinstance(value, Entries) else value


def folded(on_numpy: Callable[..., Array], on_jax: Callable[..., Array]) -> Callable[..., Array]:
    """Return a function that is traced only if one of its arguments is."""

    def either(*arguments: Any) -> Array:
        arguments = tuple(map(plain, arguments))
        return (on_jax if any(map(is_traced, arguments)) else on_numpy)(*arguments)

    return either

"""A log density as the optimisers and samplers call it: on batches of NumPy rows, in coordinates without bounds."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.portable import NUMPY, Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.inference.compiling import Batched
from cosmoflash.inference.priors import Space

Slopes = Callable[[Floats], tuple[Floats, Floats]]
"""Maps rows of coordinates to the log density and its gradient."""


def refused_as_impossible(value: Array) -> Array:
    """Return a log density, with −inf for the NaN that an emulator gives outside its box."""
    return jnp.where(jnp.isnan(value), -jnp.inf, value)


class Density:
    """ln p(x), compiled once with its gradient and once with its details.

    Parameters
    ----------
    log_density
        A JAX function of x, and of 1 to maximise over the parameters that are otherwise integrated out, or else 0.
    detailed
        Maps x, and some unit ``normals``, to ln p and any further arrays.
    typical
        A point to start a search from.
    groups
        Masks of parameters that are nearly independent of one another's, given the rest.
    """

    def __init__(
        self,
        space: Space,
        log_density: Callable[[Array, Array], Array],
        typical: Floats,
        *,
        detailed: Callable[[Array, Array], tuple[Array, Any]] | None = None,
        groups: Sequence[NDArray[np.bool_]] = (),
        normals: int = 0,
    ) -> None:
        self.space, self.typical, self.size, self._normals = space, typical, len(typical), normals
        self._power = 1.0
        self.groups: list[NDArray[np.bool_]] = []
        for group in groups:  # samples that share a tracer are one group
            linked = [other for other in self.groups if (other & group).any()]
            self.groups = [other for other in self.groups if not (other & group).any()]
            self.groups += [np.any([group, *linked], axis=0)] * bool(group.any())
        self._log_density, detailed = log_density, detailed or (lambda x, normals: (log_density(x, 0.0), ()))
        self._detailed = Batched(lambda row: detailed(row[: self.size], row[self.size :]), self.size + normals)
        self._sloped = Batched(lambda row: jax.value_and_grad(log_density)(row[:-1], row[-1]), self.size + 1)

    def tempered(self, temperature: float) -> Density:
        """Return p to the power 1/``temperature``, on the same compiled code. A log-uniform prior stays as it is."""
        other = copy.copy(self)
        other._power = 1 / temperature
        return other

    def _powered(self, values: Floats, x: Floats) -> Floats:
        if self._power == 1:
            return values
        return np.asarray(self._power * values + (self._power - 1) * np.log(x[:, self.space.logarithmic]).sum(axis=1))

    def start_compiling(self) -> None:
        """Compile both functions at once, on other threads."""
        self._sloped.start_compiling()
        self._detailed.start_compiling()

    @property
    def cost(self) -> float:
        """The bytes that one gradient moves. Unlike a time, it is the same in every run."""
        return float(self._sloped.start_compiling().result().cost_analysis()["bytes accessed"]) / self._sloped.batch + 1

    def details(self, x: Floats, rng: np.random.Generator | None = None) -> tuple[Floats, Any]:
        """Return ln p and the details at rows of x. Without ``rng`` the normals are zero."""
        shape = len(x), self._normals
        values, details = self._detailed(np.c_[x, rng.normal(size=shape) if rng else np.zeros(shape)])
        return self._powered(np.where(np.isnan(values), -np.inf, values), x), details

    def values(self, u: Floats, softness: Floats) -> Floats:
        """Return the log density of rows of the coordinates of `Space`."""
        x, volume = self.space.constrain(NUMPY, u, softness)
        return np.asarray(self.details(x)[0] + volume)

    def gradients(self, x: Floats, *, profiled: bool = False) -> tuple[Floats, Floats]:
        """Return ln p and its gradient at rows of x. Where either is not finite, they are −inf and zero."""
        values, gradient = self._sloped(np.c_[x, np.full(len(x), float(profiled))])
        usable = np.isfinite(values) & np.isfinite(gradient).all(axis=1)
        if self._power != 1:
            gradient = self._power * gradient + (self._power - 1) / np.where(self.space.logarithmic, x, np.inf)
        return self._powered(np.where(usable, values, -np.inf), x), np.where(usable[:, None], gradient, 0)

    def slopes(
        self, u: Floats, softness: Floats, *, jacobian: bool = True, profiled: bool = False
    ) -> tuple[Floats, Floats]:
        """Return `values` and their gradients; without the ``jacobian``, those of the density of x there."""
        x, volume = self.space.constrain(NUMPY, u, softness)
        values, gradient = self.gradients(x, profiled=profiled)
        gradient, of_volume = self.space.pull_back(u, softness, gradient)
        return values + jacobian * volume, gradient + jacobian * of_volume

    def traced(self, u: Array, softness: Array) -> Array:
        """Return `values` for one row, on JAX."""
        x, volume = self.space.constrain(JAX, u, softness)
        return refused_as_impossible(self._log_density(x, 0.0) + volume)

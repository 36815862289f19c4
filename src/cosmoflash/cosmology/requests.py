"""What a likelihood has asked of one model, and the merging of several such requests into one call."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cosmoflash.core.portable import Array, Floats
from cosmoflash.observables.rsd import tracer_names
from cosmoflash.parameters import Reach

if TYPE_CHECKING:
    from cosmoflash.cosmology.cosmology import Cosmology
    from cosmoflash.cosmology.suppliers import Supplier

Prediction = Callable[["Cosmology"], Any]


class Request(NamedTuple):
    """One model with its options fixed. ``function`` takes the parameters that can affect results of this ``reach``.

    ``free`` names the nuisance parameter that sets each of some further inputs.
    """

    model: str
    reach: Reach
    function: Callable[[Mapping[str, Any]], Any]
    free: tuple[tuple[str, str], ...] = ()

    def inputs(self, cosmology: Cosmology) -> dict[str, Any]:
        """Return what ``function`` takes from a cosmology."""
        inputs = cosmology.inputs(self.model, self.reach)
        return inputs | {name: cosmology[nuisance] for name, nuisance in self.free} if self.free else inputs

    def __call__(self, cosmology: Cosmology, tracer: Mapping[str, Any] | None = None) -> Any:
        """Return the model's result, for a galaxy model with the ``tracer``'s parameters."""
        inputs = self.inputs(cosmology)
        return self.function({**inputs, **tracer} if tracer else inputs)


class Merged:
    """Requests that differ only in their z and k, which one call serves. Compilation and gradients cost by the call."""

    def __init__(self, supplier: Supplier, model: str, reach: Reach, options: Mapping[str, Any]) -> None:
        self._supplier, self._model, self._reach, self._options = supplier, model, reach, options
        self.axes: dict[str, Floats] = {}

    def add(self, **axes: Any) -> None:
        """Take in some more values of z or k."""
        self.axes = {name: np.union1d(self.axes.get(name, []), values) for name, values in axes.items()}
        self.__dict__.pop("request", None)

    @cached_property
    def request(self) -> Any:
        """The one request that serves them all."""
        return self._supplier.request(self._model, self._reach, **self._options, **self.axes)

    def __call__(self, cosmology: Cosmology) -> Any:
        """Return the results at every z and k."""
        return self.request(cosmology)


class MergedTracers(Merged):
    """Galaxy samples whose bias is applied before their tables are sampled, which halves the cost of a fit."""

    def __init__(self, supplier: Supplier, model: str, reach: Reach, options: Mapping[str, Any]) -> None:
        super().__init__(supplier, model, reach, options)
        self._biases: dict[float, list[Prediction]] = {}

    def add_tracer(self, z: float, bias: Prediction) -> Prediction:
        """Return a tracer's loop multipoles, and then those of the linear terms, shape ``(rows, 3, len(k))``."""
        (others := self._biases.setdefault(z, [])).append(bias)
        place = len(others) - 1

        def rows(cosmology: Cosmology) -> Array:
            found = cosmology.shared(self)[int(np.searchsorted(self.axes["z"], z))]
            return found if self._count == 1 else found[np.r_[place, self._count : len(found)]]

        return rows

    @property
    def _count(self) -> int:
        return max(map(len, self._biases.values()))

    @cached_property
    def request(self) -> Any:
        """The one request that serves them all."""
        return self._supplier.request(self._model, self._reach, **self._options, **self.axes, tracers=self._count)

    def __call__(self, cosmology: Cosmology) -> Any:
        """Return the results at every z and k."""
        values: dict[str, Array] = {}
        for epoch, z in enumerate(self.axes["z"]):
            for place, bias in enumerate(self._biases[z]):
                values |= dict(zip(tracer_names(epoch, place), bias(cosmology), strict=True))
        return self.request(cosmology, values)

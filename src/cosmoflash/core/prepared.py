"""An emulator with its options fixed: the path from a user's mapping to a result."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.numbers import as_real, batch_shape, is_float32, require_room
from cosmoflash.core.parameters import InputLayout, Limit, Signature, bounds_of
from cosmoflash.core.portable import NUMPY, Array, Floats, Namespace
from cosmoflash.core.precision import TwoPrecisions
from cosmoflash.core.program import COMPILED, Compiled, Program
from cosmoflash.core.route import Finish, Route

_NUMBERS = frozenset({float, int, np.float64, np.float32, np.int64, np.int32})
_MAX_ROUTES = 64


class Prepared(TwoPrecisions):
    """A function of one mapping of parameters, which `Emulator.prepare` returns.

    It gives NumPy arrays for numbers and NumPy arrays, and JAX arrays as soon as one value is a JAX array.
    Plain NumPy serves the first ``compile_after`` points, and until compiled code is ready. They agree to rounding.
    """

    def __init__(self, signature: Signature, program: Program, finish: Finish, result_size: int = 0) -> None:
        self.signature, self.program, self.finish = signature, program, finish
        self.result_size = result_size
        """The values in one point's result, if ``finish`` makes more than the forward pass gives it."""
        self.compile_after = 1
        self.origin: Any = None
        """The function and the arguments that made this, if users hold it. Any other belongs to one precision."""
        self._routes: dict[tuple[Any, ...], Route] = {}
        self._traced: dict[Route, Callable[[list[Any]], Any]] = {}

    def __call__(self, parameters: Mapping[str, Any], /) -> Any:
        """Return the prediction. Array values broadcast to leading batch axes."""
        try:
            route, values = self._routes[tuple(parameters)], parameters.values()
        except KeyError, TypeError, AttributeError:
            route = None
        if (
            route
            and route.fast
            and _NUMBERS.issuperset(map(type, values))
            and (result := route.fast(values)) is not None
        ):
            return self.finish(result, route.layout.absent)
        return self._general(parameters)

    def __reduce__(self) -> Any:
        """Pickle as the call that made this."""
        return self.origin

    def compile(self) -> Self:
        """Wait for the compiled code, and return this function."""
        programs = [self.program, *self.program.when_given.values()]
        if solver := self.signature.solver:
            programs.append(solver(frozenset(self.signature.stand_ins)))
        for program in programs:
            Compiled(program, bounds_of(())).ready(wait=True)
        return self

    def then(self, step: Callable[[Array], Any], result_size: int = 0) -> Prepared:
        """Return a function that passes this one's result through ``step``, on NumPy or on JAX."""
        return Prepared(
            self.signature, self.program, lambda values, absent: step(self.finish(values, absent)), result_size
        )

    def margins(self, parameters: Mapping[str, Any]) -> list[tuple[Limit, float]]:
        """Return each limit on a derived quantity, with its value at one point that has no stand-ins."""
        theta = np.array(
            InputLayout(self.signature, tuple(parameters)).arrange(NUMPY, parameters.values()), dtype=float
        )
        return list(zip(self.program.limits, self.program.forward(NUMPY, self.program.weights, theta)[1], strict=True))

    def unchecked(self, parameters: Mapping[str, Any]) -> Any:
        """Return the result for one point, however far beyond the trained range. Only a first guess may use this."""
        route, xp = self._route(tuple(parameters)), namespace_of(*parameters.values())
        with np.errstate(all="ignore"):
            state = xp.array(route.layout.arrange(xp, parameters.values()), dtype=float)
            for program, _ in route.stages:
                state = program.forward(xp, program.weights, state)[0]
        return self.finish(state, route.layout.absent)

    def _general(self, parameters: Mapping[str, Any]) -> Any:
        if not isinstance(parameters, Mapping):
            raise InputError(f"parameters go in one mapping from names to values, not a {type(parameters).__name__}.")
        names, xp = tuple(parameters), namespace_of(*parameters.values())
        if xp is not NUMPY and self.origin and (traced := self.in_jax_precision()) is not self:
            return traced._general(parameters)
        route = self._route(names)
        arrays = [
            value if namespace_of(value) is not NUMPY else as_real(name, value, route.layout.units[name])
            for name, value in parameters.items()
        ]
        if rounded := frozenset(name for name, array in zip(names, arrays, strict=True) if is_float32(array)):
            route = self._route(names, rounded)
        shape = batch_shape(names, [array.shape for array in arrays])
        if shape:
            require_room(math.prod(shape) * max(math.prod(route.shape), self.result_size))
        if xp is not NUMPY:
            from cosmoflash.core.tracing import trace

            return (self._traced.get(route) or self._traced.setdefault(route, trace(route, self.finish)))(arrays)
        arrays = [array.astype(float, copy=False) for array in arrays]
        values = self._batch(route, arrays, shape) if shape else self._single(route, arrays)
        return self.finish(values, route.layout.absent)

    def _route(self, names: tuple[str, ...], rounded: frozenset[str] = frozenset()) -> Route:
        key = (names, rounded) if rounded else names
        if (route := self._routes.get(key)) is None:
            if len(self._routes) >= _MAX_ROUTES:
                self._routes.clear()
                self._traced.clear()
            route = self._routes[key] = Route(self.signature, self.program, names, rounded)
        return route

    def _worth_compiling(self, points: int) -> bool:
        self.compile_after -= points
        return self.compile_after < 0 or self.program.forward in COMPILED

    def _single(self, route: Route, arrays: list[Floats]) -> Floats:
        numbers = [float(array) for array in arrays]
        result = route.fast(numbers) if self._worth_compiling(1) and route.ready() and route.fast else None
        return route.interpret(numbers) if result is None else result

    def _batch(self, route: Route, arrays: list[Floats], shape: tuple[int, ...]) -> Floats:
        rows = math.prod(shape)
        results = np.empty((rows, math.prod(route.shape)))
        compiling, row = self._worth_compiling(rows), 0
        while row < rows:
            if compiling and route.ready():
                compiling, row = False, route.run_compiled(arrays, shape, results)  # NumPy explains a refused row
            else:
                results[row] = route.interpret_row(arrays, shape, row).ravel()
                row += 1
        return results.reshape(shape + route.shape)


def namespace_of(*values: Any) -> Namespace:
    """Return the namespace for JAX if a value is a JAX array, and otherwise the one for NumPy."""
    if (
        not _NUMBERS.issuperset(map(type, values))
        and (jax := sys.modules.get("jax"))
        and any(isinstance(value, jax.Array) for value in values)
    ):
        from cosmoflash.core.tracing import JAX

        return JAX
    return NUMPY

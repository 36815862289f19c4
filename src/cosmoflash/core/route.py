"""One set of parameter names, from their values to the forward pass's result, on NumPy or in compiled code."""

import math
import struct
from collections.abc import Callable
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from cosmoflash.core.errors import OutOfRangeError
from cosmoflash.core.parameters import InputLayout, Signature
from cosmoflash.core.portable import NUMPY, Array, Floats
from cosmoflash.core.program import Compiled, Program

Finish = Callable[[Array, frozenset[str]], Any]
"""``finish(values, absent)`` shapes a result from the forward pass's values, which may have batch axes."""


class Route:
    """One set of names, through one program: first the solver for any stand-ins, then the forward pass."""

    def __init__(self, signature: Signature, program: Program, names: tuple[str, ...], rounded: frozenset[str]) -> None:
        self.layout = layout = InputLayout(signature, names, rounded)
        program = next((other for name, other in program.when_given.items() if name in layout.sources), program)
        self.stages = [(program, layout.slots)]
        if layout.stand_ins and signature.solver:
            self.stages.insert(0, (signature.solver(layout.stand_ins), layout.unsolved))
        self.fast: Callable[[Any], Floats | None] | None = None

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of the forward pass's values for one point."""
        program, slots = self.stages[-1]
        middle = np.array([0.5 * (slot.low + slot.high) for slot in slots])
        with np.errstate(all="ignore"):
            return np.shape(program.forward(NUMPY, program.weights, middle)[0])

    @cached_property
    def compiled(self) -> list[Compiled]:
        """The stages in machine code."""
        return [Compiled(program, self.layout.bounds(slots)) for program, slots in self.stages]

    def ready(self) -> bool:
        """Return whether `run_compiled` and ``fast`` can be used, after a step towards that for each stage."""
        if not self.fast and all([stage.ready() for stage in self.compiled]):  # noqa: C419
            self.fast = self._of_numbers()
        return bool(self.fast)

    def _of_numbers(self) -> Callable[[Any], Floats | None]:
        """Return the map from plain numbers to the values, or to None where `interpret` has to look."""
        layout, shape, (*solvers, run) = self.layout, self.shape, (stage.run for stage in self.compiled)
        pack, fillers = struct.Struct(f"{len(layout.slots)}d").pack, layout.fillers
        pick = itemgetter(*layout.order) if not layout.conversions and len(layout.slots) > 1 else None

        def fast(values: Any) -> Floats | None:
            try:
                packed = pack(*(pick((*values, *fillers)) if pick else layout.arrange(math, values)))
            except ValueError:
                return None
            for solve in solvers:
                if not solve(packed, solved := np.empty((1, len(layout.slots)))):
                    return None
                packed = solved.tobytes()
            return result if run(packed, result := np.empty(shape)) else None

        return fast

    def interpret(self, values: list[float]) -> Floats:
        """Run one point on NumPy, and raise with the reason if it is refused."""
        with np.errstate(all="ignore"):
            state = np.array(self.layout.arrange(NUMPY, values), dtype=float)
        for program, slots in self.stages:
            self.layout.refuse(slots, state, dict(zip(self.layout.names, values, strict=True)))
            state = program.interpret(state)
        self.shape = state.shape
        return state

    def interpret_row(self, arrays: list[Any], shape: tuple[int, ...], row: int) -> Floats:
        """Run one point of a batch on NumPy."""
        index = tuple(int(i) for i in np.unravel_index(row, shape))
        try:
            return self.interpret([float(np.broadcast_to(array, shape)[index]) for array in arrays])
        except OutOfRangeError as error:
            raise type(error)(f"at batch index {list(index)}: {error}" if shape else str(error), error.face) from None

    def run_compiled(self, arrays: list[Floats], shape: tuple[int, ...], results: Floats) -> int:
        """Fill the flat results, and return the first refused row, or the number of rows."""
        state = np.empty((*shape, len(self.layout.slots)))
        with np.errstate(all="ignore"):
            for place, column in enumerate(self.layout.arrange(NUMPY, arrays)):
                state[..., place] = column
        state = state.reshape(len(results), -1)
        for solver in self.compiled[:-1]:
            solved = np.empty_like(state)
            state = solved[: solver.fill(state, solved)]
        return self.compiled[-1].fill(state, results[: len(state)])

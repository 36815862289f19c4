"""Compile a function of numbers into one vectorised loop over arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic, overload

OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}}


def _arrays(context: Any, builder: Any, kinds: Any, values: Any) -> dict[int, Any]:
    found = {}
    for place, kind in enumerate(kinds):
        if isinstance(kind, types.Array):
            if kind.layout != "C":
                raise TypeError("an elementwise function needs contiguous arrays")
            found[place] = context.make_array(kind)(context, builder, builder.extract_value(values, place))
    return found


@intrinsic
def _elements(typing: Any, arguments: Any, index: Any) -> Any:
    """Replace each array in a tuple by its element at a flat index."""
    result = types.Tuple([kind.dtype if isinstance(kind, types.Array) else kind for kind in arguments])

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        values = [builder.extract_value(given[0], place) for place in range(len(arguments))]
        for place, array in _arrays(context, builder, arguments, given[0]).items():
            values[place] = builder.load(builder.gep(array.data, [given[1]]))
        return context.make_tuple(builder, result, values)

    return result(arguments, types.intp), build


@intrinsic
def _all_sized(typing: Any, arguments: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        equal = context.get_constant(types.boolean, True)
        for array in _arrays(context, builder, arguments, given[0]).values():
            equal = builder.and_(equal, builder.icmp_signed("==", array.nitems, given[1]))
        return equal

    return types.boolean(arguments, types.intp), build


def register_loop(function: Callable[..., Any], lead: int) -> None:
    """Let compiled code call ``function`` on numbers, or on arrays shaped like argument ``lead``."""
    scalar = njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)

    def loop(*arguments: Any) -> Any:
        result = np.empty(arguments[lead].size)
        if not _all_sized(arguments, len(result)):
            raise ValueError("the emulator's arrays do not fit together")
        for index in range(len(result)):
            result[index] = scalar(*_elements(arguments, index))
        return result.reshape(arguments[lead].shape)

    def single(*arguments: Any) -> Any:
        return scalar(*arguments)

    def choose(*arguments: Any) -> Any:
        return loop if isinstance(arguments[lead], types.Array) else single

    overload(function, jit_options=OPTIONS | {"forceinline": True}, strict=False)(choose)


def looped[Function: Callable[..., Any]](function: Function) -> Function:
    """Register a function of one number, which then takes arrays too."""
    register_loop(function, 0)
    return function

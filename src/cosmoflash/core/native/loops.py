"""Compile a function of numbers into one vectorised loop over arrays."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import intrinsic, overload, overload_method

from cosmoflash.core.native.arena import OPTIONS, ArenaType, empty

_INLINED = OPTIONS | {"forceinline": True}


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


def register_loop(function: Callable[..., Any]) -> None:
    """Let compiled code call ``function`` on numbers, or on arrays shaped like its first argument after ``xp``."""

    def loop(*arguments: Any) -> Any:
        result = empty(arguments[0], arguments[1].shape)
        flat = result.ravel()
        if not _all_sized(arguments, len(flat)):
            raise ValueError("the emulator's arrays do not fit together")
        for index in range(len(flat)):
            flat[index] = function(*_elements(arguments, index))
        return result

    def choose(*arguments: Any) -> Any:
        return loop if isinstance(arguments[1], types.Array) else function

    overload(function, jit_options=_INLINED, strict=False)(choose)


def looped[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function of one number a method of ``xp``, which takes arrays too."""
    register_loop(function)

    @overload_method(ArenaType, function.__name__, jit_options=_INLINED, strict=False)
    def _(xp: Any, x: Any) -> Any:
        return (lambda xp, x: function(xp, x)) if isinstance(x, types.Array) else function

    return function

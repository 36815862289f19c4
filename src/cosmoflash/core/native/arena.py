"""The memory of one call of compiled code, where the namespace ``xp`` is its address.

Arrays are cut from it in turn, so no function needs an allocator or counts references. The first one with the size of
the call's result is placed in that result, which saves a copy.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    overload_method,
    register_jitable,
    register_model,
)
from numba.np.arrayobj import populate_array

from cosmoflash.core.portable import Floats

OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": True, "no_cfunc_wrapper": True}
WORD = ir.IntType(64)
_NEXT, _END, _RESULT, _RESULT_SIZE = range(4)  # the words that an arena starts with
_LINE = 64
_OF_NUMBERS = {"sqrt": np.sqrt, "minimum": np.minimum, "maximum": np.maximum}


class ArenaType(types.Type):
    """Numba's name for ``xp``."""


register_model(ArenaType)(lambda manager, kind: models.PrimitiveModel(manager, kind, WORD))


class Borrowed(types.Array):
    """An array that owns no memory, so that Numba counts no references to it."""

    def __init__(self, dtype: Any, ndim: int, layout: str = "C") -> None:
        super().__init__(dtype, ndim, layout, name=f"borrowed({dtype}, {ndim}d, {layout})")

    def copy(self, dtype: Any = None, ndim: int | None = None, layout: str | None = None, **_: Any) -> Borrowed:
        """Return the type of a view."""
        return Borrowed(dtype or self.dtype, self.ndim if ndim is None else ndim, layout or self.layout)


@register_model(Borrowed)
class _BorrowedModel(models.StructModel):
    def __init__(self, manager: Any, kind: Borrowed) -> None:
        owning = models.ArrayModel(manager, kind)
        members = {name: owning.get_type(name) for name in ("parent", "nitems", "itemsize", "data", "shape", "strides")}
        super().__init__(manager, kind, [("meminfo", types.voidptr), *members.items()])


@infer_getattr
class _Attributes(AttributeTemplate):
    key = ArenaType

    def generic_resolve(self, arena: ArenaType, name: str) -> Any:
        return self.context.resolve_value_type(_OF_NUMBERS[name]) if name in _OF_NUMBERS else None


lower_getattr_generic(ArenaType)(lambda context, *_: context.get_dummy_value())


def method[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function, which takes the arena first, a method of ``xp``."""
    choose = wraps(function)(lambda *_: function)
    overload_method(ArenaType, function.__name__, jit_options=OPTIONS)(choose)
    return function


def array_at(context: Any, builder: Any, kind: Borrowed, address: Any, shape: list[Any]) -> Any:
    """Build a contiguous array."""
    strides = [WORD(kind.dtype.bitwidth // 8)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    data = builder.inttoptr(address, array.data.type)
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@intrinsic
def floats_at(typing: Any, address: Any, shape: Any) -> Any:
    """Return the array of float64 at an address."""
    kind = Borrowed(types.float64, len(shape))

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        lengths = [builder.extract_value(given[1], axis) for axis in range(kind.ndim)]
        return array_at(context, builder, kind, given[0], lengths)

    return kind(types.int64, types.UniTuple(types.intp, kind.ndim)), build


@intrinsic
def address_of(typing: Any, array: Any) -> Any:
    """Return where a contiguous array's data start."""
    if array.layout != "C":
        raise TypeError("the array must be contiguous")

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, given[0]).data, WORD)

    return types.int64(array), build


@intrinsic
def _arena_at(typing: Any, address: Any) -> Any:
    return ArenaType("Arena")(types.int64), lambda _, __, ___, given: given[0]


@intrinsic
def _words(typing: Any, xp: Any) -> Any:
    return types.CPointer(types.int64)(xp), lambda _, builder, __, given: builder.inttoptr(given[0], WORD.as_pointer())


@register_jitable(**OPTIONS)
def opened(scratch: Floats, result: int, size: int) -> Any:
    """Return an empty arena, for a call whose ``size`` values belong at the address ``result``."""
    start = address_of(scratch)
    xp = _arena_at(start)
    words = _words(xp)
    words[_NEXT], words[_END] = (start + 2 * _LINE) & -_LINE, start + 8 * len(scratch)
    words[_RESULT], words[_RESULT_SIZE] = result, size
    return xp


@register_jitable(**OPTIONS)
def _take(xp: Any, size: int) -> int:
    words = _words(xp)
    if size == words[_RESULT_SIZE]:
        words[_RESULT_SIZE] = -1
        return words[_RESULT]
    start: int = words[_NEXT]
    words[_NEXT] = (start + 8 * size + _LINE - 1) & -_LINE
    if words[_NEXT] > words[_END]:
        raise MemoryError
    return start


@register_jitable(**OPTIONS)
def empty(xp: Any, shape: tuple[int, ...]) -> Floats:
    """Return a new array, or raise `MemoryError` if the arena is full."""
    size = 1
    for axis in range(len(shape)):
        size *= shape[axis]
    return floats_at(_take(xp, size), shape)


@register_jitable(**OPTIONS)
def mark(xp: Any) -> int:
    """Return how far the arena is filled."""
    return _words(xp)[_NEXT]


@register_jitable(**OPTIONS)
def release(xp: Any, marked: int) -> None:
    """Reuse the memory of every array made since a `mark`."""
    _words(xp)[_NEXT] = marked

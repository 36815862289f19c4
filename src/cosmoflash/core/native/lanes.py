"""Sixteen float64 numbers held in vector registers, whatever the processor."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


class Lanes(types.Type):
    """Numba's name for the vector."""


LANES = Lanes("Lanes")
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    element = context.get_data_type(kind.dtype)
    return builder.bitcast(builder.gep(data, [index]), ir.VectorType(element, WIDTH).as_pointer())


@intrinsic
def zero(typing: Any) -> Any:
    """Return a vector of zeros."""
    return LANES(), lambda *_: ir.Constant(_VECTOR, None)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Read a vector at a flat index of a contiguous array, widening float32."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_pointer(context, builder, array, *arguments), align=4)
        return vector if array.dtype == types.float64 else builder.fpext(vector, _VECTOR)

    return LANES(array, types.intp), build


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any, room: Any) -> Any:
    """Write a vector, or as much of it as there is ``room`` for, at a flat index of a contiguous float64 array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, (_, _, vector, room) = _pointer(context, builder, array, *arguments[:2]), arguments
        with builder.if_else(builder.icmp_signed(">=", room, room.type(WIDTH)), likely=True) as (whole, part):
            with whole:
                builder.store(vector, pointer, align=8)
            with part:
                builder.store(vector, spilled := cgutils.alloca_once(builder, _VECTOR))
                cgutils.raw_memcpy(builder, pointer, spilled, room, 8)

    return types.void(array, types.intp, LANES, types.intp), build


@intrinsic
def multiply_add(typing: Any, number: Any, vector: Any, total: Any) -> Any:
    """Return ``number * vector + total``."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        single = builder.insert_element(ir.Constant(_VECTOR, None), arguments[0], ir.IntType(32)(0))
        spread = builder.shuffle_vector(single, single, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f64")
        return builder.call(fused, [spread, *arguments[1:]])

    return LANES(types.float64, LANES, LANES), build

"""Hand a whole record of constants to compiled code as one address.

Numba unpacks a tuple of arrays on every call, which costs more than a small network does. A `Pinned` record is a
table of addresses and shapes, from which compiled code reads a field when it needs it.
"""

import operator
from typing import Any
from zlib import crc32

import numpy as np
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    overload,
    register_model,
    unbox,
)

from cosmoflash.core.native.arena import OPTIONS, WORD, Borrowed, array_at
from cosmoflash.core.native.tiles import tile
from cosmoflash.core.portable import Band, Dense


class RecordType(types.Type):
    """Named fields, each with its Numba type and its place in the table."""

    def __init__(self, fields: dict[str, tuple[Any, int]]) -> None:
        self.fields = fields
        super().__init__(f"Record({', '.join(f'{name}: {kind}' for name, (kind, _) in fields.items())})")

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        """Keep symbol names short."""
        return "Record", (crc32(self.name.encode()),)


class SequenceType(types.Type):
    """Records of one type. The table holds their number, then their addresses."""

    def __init__(self, item: RecordType) -> None:
        self.item = item
        super().__init__(f"Sequence({item})")


for _kind in (RecordType, SequenceType):
    register_model(_kind)(lambda manager, kind: models.PrimitiveModel(manager, kind, WORD))


class Pinned:
    """A record laid out for compiled code. Its ``address`` is valid for as long as this object lives."""

    def __init__(self, record: Any) -> None:
        if isinstance(record, Dense | Band):
            record = tile(record)
        self._alive: list[Any] = []
        self._words: list[int] = []
        if hasattr(record, "_fields"):
            self.type: Any = RecordType({name: self._append(value) for name, value in record._asdict().items()})
        else:
            self._words.append(len(record))
            (item,) = {self._append(value)[0] for value in record}
            self.type = SequenceType(item)
        self._table = np.array(self._words, dtype=np.int64)
        self.address: int = self._table.ctypes.data

    def _append(self, value: Any) -> tuple[Any, int]:
        place = len(self._words)
        if isinstance(value, tuple):
            value = Pinned(value)
            kind, words = value.type, [value.address]
        elif isinstance(value, np.ndarray):
            value = np.require(value, requirements=["C", "A"])
            kind = Borrowed(from_dtype(value.dtype), value.ndim)
            words = [value.ctypes.data, *value.shape]
        elif isinstance(value, float):
            kind, words = types.float64, [int(np.float64(value).view(np.int64))]
        else:
            kind, words = types.int64, [int(value)]
        self._alive.append(value)
        self._words += words
        return kind, place


@unbox(RecordType)
def _from_address(kind: RecordType, address: Any, context: Any) -> NativeValue:
    return NativeValue(context.pyapi.long_as_longlong(address))


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return record.fields[name][0] if name in record.fields else None


def _read(builder: Any, table: Any, place: Any) -> Any:
    return builder.load(builder.gep(builder.inttoptr(table, WORD.as_pointer()), [place]))


@lower_getattr_generic(RecordType)
def _field(context: Any, builder: Any, record: RecordType, table: Any, name: str) -> Any:
    kind, place = record.fields[name]
    word = _read(builder, table, WORD(place))
    if not isinstance(kind, types.Array):
        return builder.bitcast(word, context.get_value_type(kind))
    shape = [_read(builder, table, WORD(place + 1 + axis)) for axis in range(kind.ndim)]
    return array_at(context, builder, kind, word, shape)


@intrinsic
def _entry(typing: Any, sequence: Any, place: Any, kind: Any) -> Any:
    return kind.instance_type(sequence, types.int64, kind), lambda _, builder, __, given: _read(builder, *given[:2])


@overload(len, jit_options=OPTIONS, strict=False)
def _length(sequence: Any) -> Any:
    return (lambda sequence: _entry(sequence, 0, types.int64)) if isinstance(sequence, SequenceType) else None


@overload(operator.getitem, jit_options=OPTIONS, strict=False)
def _item(sequence: Any, index: Any) -> Any:
    if not isinstance(sequence, SequenceType):
        return None
    kind = sequence.item
    return lambda sequence, index: _entry(sequence, index + 1, kind)

"""Pickles of arrays, read with an allow-list so that they run no code."""

import pickle
import zipfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.storage import MAX_FILE_BYTES

_MOST_VALUES = 100_000
_NUMBER_KINDS = ("f2", "f4", "f8", "i4", "i8")


class _Type:
    """Stands in for a ``numpy.dtype``, whose own state could describe memory that is not there."""

    def __init__(self, code: str, *flags: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def decode(self, data: Any, shape: tuple[int, ...], order: Any = "C") -> Any:
        if self.code.startswith("O"):
            return data if shape else data[0]
        if self.code not in _NUMBER_KINDS:
            raise InputError(f"it holds an array of the type {self.code!r:.20}")
        return np.frombuffer(data, self.order + self.code).reshape(shape, order=order)


class _Array:
    """Stands in for a ``numpy.ndarray``."""

    def __init__(self, *ignored: Any) -> None:
        self.value: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran, data = state
        self.value = kind.decode(data, shape, "F" if fortran else "C")


class _List(list[Any]):
    """Stands in for TensorFlow's list wrapper."""

    def __setstate__(self, state: Any) -> None:
        pass


_ALLOWED = {
    "ndarray": _Array,
    "_reconstruct": _Array,
    "dtype": _Type,
    "scalar": lambda kind, data: kind.decode(data, ()),
    "_frombuffer": lambda data, kind, shape, order: kind.decode(data, shape, order),
    "ListWrapper": _List,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED or module.partition(".")[0] not in ("numpy", "tensorflow"):
            raise InputError(f"it asks for {module:.60}.{name:.60}, and only arrays and lists are allowed")
        return _ALLOWED[name]


def _unwrapped(value: Any, seen: Iterator[int]) -> Any:
    if next(seen) > _MOST_VALUES:  # a value that is referred to twice counts twice
        raise InputError(f"it holds more than {_MOST_VALUES} arrays and other values")
    if isinstance(value, _Array):
        return _unwrapped(value.value, seen)
    if isinstance(value, dict):
        return {name: _unwrapped(item, seen) for name, item in value.items()}
    return [_unwrapped(item, seen) for item in value] if isinstance(value, list | tuple) else value


def _from_npy(file: IO[bytes]) -> Any:
    read_header = (
        np.lib.format.read_array_header_1_0
        if np.lib.format.read_magic(file) == (1, 0)
        else np.lib.format.read_array_header_2_0
    )
    if read_header(file)[2].hasobject:
        return _unwrapped(_Unpickler(file).load(), count())
    file.seek(0)
    return np.lib.format.read_array(file)


def read_pickled(path: Path) -> Any:
    """Return the lists, dictionaries and arrays in a ``.pkl``, or in an ``.npz`` that may hold pickles."""
    if path.suffix.lower() != ".npz":
        with path.open("rb") as file:
            return _unwrapped(_Unpickler(file).load(), count())
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
            raise InputError("unpacked, it is over the limit of 1 GiB")
        found = {name.removesuffix(".npy"): _from_npy(archive.open(name)) for name in archive.namelist()}
    return found.get("arr_0", found)

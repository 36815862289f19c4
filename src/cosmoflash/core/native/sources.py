"""The source that a compiled function depends on, which names its file in the cache."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _read_by(function: Any) -> Iterator[Any]:
    """Yield the globals that a function reads, and what it reads from any that are this package's modules."""
    names = list(_names(function.__code__))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if inspect.ismodule(value) and value.__name__.startswith("cosmoflash"):
            yield from (vars(value)[name] for name in names if name in vars(value))
        else:
            yield value


@cache
def sources_of(forward: Callable[..., Any]) -> bytes:
    """Return the back end's files, those of each function that a forward pass reaches, and the constants they read."""
    here = Path(__file__).parent
    files, constants, reached = {*here.glob("*.py"), here.parent / "portable.py"}, [], [forward]
    for function in reached:
        files.add(Path(inspect.getfile(function)))
        for value in _read_by(function):
            if inspect.isfunction(value):
                reached += [value] * (value not in reached)
            elif isinstance(value, int | float | tuple | np.ndarray):
                constants.append(repr(value.tolist() if isinstance(value, np.ndarray) else value))
    return b"".join(path.read_bytes() for path in sorted(files)) + repr(constants).encode()

"""What all emulators share."""

import copy
import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from cosmoflash.core import storage
from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike, require_free
from cosmoflash.core.parameters import Parameter, Signature
from cosmoflash.core.prepared import Prepared

_REMEMBERED_OPTIONS = 16
DIRECT_CALLS_ON_NUMPY = 256
"""How many points direct calls run on NumPy, before compiled code is worth its start-up time."""
_PLAIN = frozenset({int, float, str, bool, type(None)})


def _frozen(option: Any) -> Any:
    """Return a snapshot of an option that compares by value."""
    if type(option) in _PLAIN:
        return option
    if type(option) is np.ndarray:
        return option.shape, option.dtype, option.tobytes()
    if isinstance(option, np.generic):
        return option.item()
    if isinstance(option, Mapping):
        return [(name, _frozen(value)) for name, value in option.items()]
    if isinstance(option, list | tuple):
        return tuple(option) if _PLAIN.issuperset(map(type, option)) else [_frozen(value) for value in option]
    return object()  # equal to nothing, so such an option is prepared afresh


class RecentOptions[T]:
    """What was prepared for the last few sets of options, newest first."""

    def __init__(self) -> None:
        self.entries: list[tuple[Any, T]] = []

    def find(self, options: Mapping[str, Any]) -> T | None:
        """Return what was prepared for equal options, if anything."""
        key = [*options, *map(_frozen, options.values())]
        for known, prepared in self.entries:
            if known == key:
                return prepared
        return None

    def add(self, options: Mapping[str, Any], prepared: T) -> T:
        """Remember what was prepared, and return it."""
        self.entries = [
            ([*options, *map(_frozen, options.values())], prepared),
            *self.entries[: _REMEMBERED_OPTIONS - 1],
        ]
        return prepared


class Emulator:
    """A trained surrogate. Call it with one mapping of parameters and the keyword options of its `prepare`."""

    _prepare: Callable[..., Prepared]
    """Each model's own method, whose keywords are its options."""

    def __init__(self, contents: storage.Contents) -> None:
        self.contents = contents
        self._recent = RecentOptions[Prepared]()

    @property
    def model(self) -> str:
        """The kind of emulator, such as ``"cmb"``."""
        return str(self.contents.description["model"])

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The inputs, with their ranges, units and defaults."""
        signature = self.signature
        return {
            slot.name: slot
            for slot in signature.slots
            if slot.low < slot.high and slot.name not in signature.bystanders
        }

    @property
    def accuracy(self) -> dict[str, Any]:
        """The error on held-out runs, as `cosmoflash validate` measures it."""
        return copy.deepcopy(dict(self.contents.description.get("accuracy", {})))

    @property
    def recipe(self) -> dict[str, Any]:
        """The recipe that made this emulator, and under ``"versions"`` the releases of the solvers."""
        description = self.contents.description
        return copy.deepcopy({**description.get("recipe", {}), "versions": description.get("versions", {})})

    @cached_property
    def signature(self) -> Signature:
        """Every name that this emulator knows."""
        return self._signature()

    def _signature(self) -> Signature:
        raise NotImplementedError

    def prepare(self, **options: Any) -> Prepared:
        """Fix the options once, and return a function of the parameters alone. This is the fastest form."""
        return self.prepare_with("_prepare", options)

    def prepare_with(self, method: str, options: dict[str, Any]) -> Prepared:
        """Call one of this emulator's preparing methods, so that the result can be pickled."""
        function = getattr(self, method)
        accepted = inspect.signature(function, annotation_format=Format.FORWARDREF)
        try:
            accepted.bind(**options)
        except TypeError as error:
            raise InputError(f"{self.model}: {error}; its options are {', '.join(accepted.parameters)}.") from None
        prepared: Prepared = function(**options)
        prepared.origin = Emulator.prepare_with, (self, method, copy.deepcopy(options))
        return prepared

    def __call__(self, parameters: Mapping[str, Any], /, **options: Any) -> Any:
        """Return the prediction for one point or a batch."""
        if not (prepared := self._recent.find(options)):
            prepared = self.prepare(**options)
            latest = self._recent.entries
            prepared.compile_after = latest[0][1].compile_after if latest else DIRECT_CALLS_ON_NUMPY
            self._recent.add(options, prepared)
        return prepared(parameters)

    def __reduce__(self) -> Any:
        """Pickle as the file's contents."""
        return type(self), (self.contents,)

    def __repr__(self) -> str:
        """Name the model and its inputs."""
        return f"<{self.model} emulator of {', '.join(self.parameters)}>"

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the file that `cosmoflash.load` opens."""
        storage.write(self.contents, require_free(path, overwrite=overwrite))

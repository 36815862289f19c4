"""Arrays that take seconds to make from published files, kept in the user's cache."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cosmoflash.core.caches import cache_folder, read_cached, write_cached


def prepared_once(name: str, files: Sequence[Path], prepare: Callable[[], Mapping[str, Any]]) -> Mapping[str, Any]:
    """Return ``prepare()``, which runs again only when one of the ``files``, or its own module, has changed."""
    versions = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    source = Path(inspect.getfile(prepare)).read_bytes()
    stamp = hashlib.sha256(repr(versions).encode() + source).hexdigest()
    path = cache_folder() / "prepared" / f"{name}.npz"
    if (arrays := read_cached(path)) and arrays.pop("stamp", None) == stamp:
        return arrays
    arrays = dict(prepare())
    write_cached(path, arrays | {"stamp": stamp})
    return arrays

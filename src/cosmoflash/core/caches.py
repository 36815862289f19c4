"""Files that only save time. One that is damaged is made again, and one that cannot be written is done without."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from cosmoflash.core.files import replacing

NPZ_FAULTS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, TokenError, SyntaxError, RuntimeError)
"""What NumPy and `zipfile` raise for a damaged ``.npy`` or ``.npz`` file."""


def cache_folder() -> Path:
    """Return this package's folder under the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cosmoflash"


def read_cached(path: Path) -> dict[str, Any] | None:
    """Return the arrays that `write_cached` stored, or None if they are missing or damaged."""
    with suppress(OSError, *NPZ_FAULTS), zipfile.ZipFile(path) as archive:
        if archive.testzip() is None:
            with np.load(path) as stored:
                return dict(stored)
    return None


def write_cached(path: Path, arrays: Mapping[str, Any]) -> None:
    """Store arrays as an ``.npz`` file, if there is room."""
    with suppress(OSError), replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)

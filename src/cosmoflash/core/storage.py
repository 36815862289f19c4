"""The emulator file: safetensors arrays with a JSON description. It holds no code."""

import json
import os
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike, replacing
from cosmoflash.core.network import Tensors

FORMAT = 3
MAX_FILE_BYTES = 2**30


@dataclass(frozen=True)
class Contents:
    """All that an emulator file holds. ``docs/formats.md`` lists the description's keys."""

    description: dict[str, Any]
    tensors: Tensors
    format: int = FORMAT


def _checksum(text: str, tensors: Tensors) -> str:
    total = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(tensor.tobytes(), zlib.crc32(f"{name}{tensor.shape}{tensor.dtype}".encode(), total))
    return f"{total:08x}"


def write(contents: Contents, path: PathLike) -> None:
    """Write an emulator file."""
    text = json.dumps(contents.description, allow_nan=False)
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in contents.tensors.items()}
    metadata = {"cosmoflash_format": str(contents.format), "description": text, "crc32": _checksum(text, tensors)}
    if sum(tensor.nbytes for tensor in tensors.values()) + 2 * len(text) > MAX_FILE_BYTES:
        raise InputError(f"{path} would be over the limit of 1 GiB for an emulator file.")
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, metadata))


def read(path: PathLike) -> Contents:
    """Read an emulator file, and check that it is whole."""
    with Path(path).open("rb") as raw:  # opened from Python, so that `training.dependencies` sees a solver read it
        if raw.seek(0, os.SEEK_END) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of 1 GiB for an emulator file.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118, it is no mapping
    except (SafetensorError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged or is not an emulator file: {error}") from None
    if "cosmoflash_format" not in metadata:
        raise InputError(f"{path} is not a cosmoflash emulator; `cosmoflash convert` opens other packages' files.")
    if metadata["cosmoflash_format"] not in map(str, range(1, FORMAT + 1)):
        raise InputError(
            f"{path} has format {metadata['cosmoflash_format']!r:.12}, and this release reads up to {FORMAT}; "
            "upgrade cosmoflash."
        )
    text = metadata.get("description", "")
    if metadata.get("crc32") != _checksum(text, tensors):
        raise InputError(f"{path} is damaged: its checksum does not match.")
    try:
        return Contents(dict(json.loads(text)), tensors, int(metadata["cosmoflash_format"]))
    except ValueError, TypeError, RecursionError:
        raise InputError(f"{path} is damaged: its description cannot be read.") from None

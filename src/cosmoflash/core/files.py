"""Writing that never destroys earlier results."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cosmoflash.core.errors import InputError

PathLike = str | os.PathLike[str]


def require_free(path: PathLike, *, overwrite: bool) -> Path:
    """Return ``path``, unless something is there that may not be replaced."""
    path = Path(path)
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another name, or allow overwriting (--overwrite, overwrite=True).")
    return path


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which becomes ``path`` only once it is whole."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.urandom(4).hex()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def require_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None], *, overwrite: bool) -> None:
    """Refuse an output that cannot be written, or whose path is that of an input or of another output."""
    taken = {Path(path).resolve(): "an input" for path in inputs if path}
    for path in map(Path, filter(None, outputs)):
        if path.resolve() in taken:
            raise InputError(f"{path} is {taken[path.resolve()]} too; give each output a name of its own.")
        taken[path.resolve()] = "another output"
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file.")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"{path} cannot be written: {folder} is not a writable folder.")
        require_free(path, overwrite=overwrite)

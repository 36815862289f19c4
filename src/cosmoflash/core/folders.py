"""A folder of results, in which a command replaces or deletes only the files that it wrote itself."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike, replacing, require_free

RECORD = ".cosmoflash-files"
_HEADER = "# cosmoflash wrote these files; format 1\n"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create a folder if need be, and keep other writers out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".cosmoflash-lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another process is writing to {folder}.") from None
    with lock:
        yield


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ResultFolder:
    """A locked folder, whose `RECORD` has the SHA-256 and the name of each file that was written there.

    A file that has been edited since is the user's.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        record = path / RECORD
        self.has_record = record.is_file()
        self._lines = set(record.read_text("utf-8", "replace").splitlines()) if self.has_record else set()

    def _line(self, name: str, file: Path | None = None) -> str:
        return f"{_digest(file or self.path / name)}  {name}"

    def _note(self, lines: Iterable[str]) -> None:
        """Add to the record. This comes before the files themselves, so that a kill leaves none unaccounted for."""
        self._lines |= (new := set(lines))
        with (self.path / RECORD).open("a", encoding="utf-8") as record:
            record.write("\n" if record.tell() else _HEADER)
            record.write("\n".join(sorted(new)))

    def owns(self, name: str) -> bool:
        """Return whether a file is there just as it was written."""
        path = self.path / name
        inside = path.resolve().is_relative_to(self.path.resolve()) and not path.is_symlink()
        return inside and path.is_file() and self._line(name) in self._lines

    def holds_result(self) -> bool:
        """Return whether any file of an earlier result is there."""
        return any(self.owns(line.partition("  ")[2]) for line in self._lines)

    def adopt(self, names: Iterable[str]) -> None:
        """Record files that this package has written."""
        self._note(self._line(name) for name in names if (self.path / name).is_file())

    def require_writable(self, names: Iterable[str], *, overwrite: bool) -> None:
        """Refuse names that are taken by a user's file, or without ``overwrite`` by an earlier result."""
        for name in names:
            if os.path.lexists(self.path / name) and not self.owns(name):
                raise InputError(
                    f"{self.path / name} exists, and is not as cosmoflash wrote it, so it is never replaced; "
                    "move it away, or choose another folder."
                )
            require_free(self.path / name, overwrite=overwrite)

    def _move_in(self, scratch: Path, *, replace_all: bool, last: str = "") -> None:
        files = {path.relative_to(scratch).as_posix(): path for path in scratch.rglob("*") if path.is_file()}
        self.require_writable(files, overwrite=True)
        recorded = {line.partition("  ")[2] for line in self._lines} if replace_all else set()
        earlier = sorted(filter(self.owns, recorded), key=lambda name: name != last)
        self._note(self._line(name, file) for name, file in files.items())
        for path in (self.path / name for name in earlier):
            path.unlink()
            if path.parent != self.path and not any(path.parent.iterdir()):
                path.parent.rmdir()
        for name in sorted(files, key=lambda name: name == last):
            with replacing(self.path / name) as destination:
                files[name].replace(destination)
        if replace_all:
            self._lines = set(map(self._line, files))
            with replacing(self.path / RECORD) as record:
                record.write_text(_HEADER + "\n".join(sorted(self._lines)), encoding="utf-8")

    @contextmanager
    def adding_files(self) -> Iterator[Path]:
        """Yield a scratch folder, whose files join the result once they are whole."""
        with tempfile.TemporaryDirectory(prefix=".", dir=self.path) as scratch:
            yield Path(scratch)
            self._move_in(Path(scratch), replace_all=False)

    @contextmanager
    def replacing_result(self, last: str = "") -> Iterator[Path]:
        """Yield a scratch folder, whose files replace the whole of the earlier result and all that came from it.

        The file ``last`` marks a finished result, so it is the first to go and the last to come.
        """
        with tempfile.TemporaryDirectory(prefix=".", dir=self.path) as scratch:
            yield Path(scratch)
            self._move_in(Path(scratch), replace_all=True, last=last)


@contextmanager
def result_folder(path: PathLike) -> Iterator[ResultFolder]:
    """Lock a folder of results."""
    with locked(Path(path)):
        yield ResultFolder(Path(path))

"""What a solver's results depend on beyond its recipe: its source, the files that it reads, and packages' versions.

Each dependency has a key, such as ``module toy`` or ``file table.txt``, and a fingerprint.
"""

import ast
import hashlib
import os
import site
import sys
import sysconfig
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cosmoflash.core.caches import cache_folder
from cosmoflash.observables.loading import PRETRAINED
from cosmoflash.training.solvers import PACKAGES

_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    *("/proc/", "/sys/", "/dev/", "/etc/", "/usr/"),
    str(Path(__file__).parents[1]),
)
_WRITING = os.O_WRONLY | os.O_RDWR


def _fingerprint(path: Path) -> str:
    """Return a file's SHA-256. Comments and layout do not count in Python source."""
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError):
            return hashlib.sha256(ast.unparse(ast.parse(path.read_bytes())).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Dependencies:
    """Watches a worker process from before its solver is imported.

    Files that change while the process lives are the solver's own scratch files, and do not count.
    """

    def __init__(self, solver: str, folder: str) -> None:
        self._package, self._folder = solver.partition(":")[0].partition(".")[0] * (":" in solver), Path(folder)
        self._started, self._modules = time.time(), set(sys.modules)
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._found: dict[str, str] = {}
        sys.addaudithook(self._notice)

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen") and isinstance(arguments[0], str | os.PathLike):
            path = os.path.abspath(arguments[0])  # noqa: PTH100, since a hook must stay cheap
            (self._written if event == "open" and arguments[2] & _WRITING else self._read).add(path)

    def _add(self, key: str, path: Path) -> None:
        if key not in self._found:
            with suppress(OSError):
                self._found[key] = _fingerprint(path)

    def _add_file(self, path: Path) -> None:
        shipped = path.parent == PRETRAINED
        foreign = str(path).startswith((*_INSTALLED, str(cache_folder().parent))) and not shipped
        if foreign or path.suffix in (".py", ".pyc") or not path.is_file() or path.stat().st_mtime > self._started:
            return
        if not any(part.endswith((".dist-info", ".egg-info")) for part in path.parts):
            name = path.relative_to(self._folder) if path.is_relative_to(self._folder) else path
            self._add(f"emulator {path.name}" if shipped else f"file {name}", path)

    def recall(self, keys: Iterable[str]) -> None:
        """Look up dependencies that earlier runs had, though this process may not have met them yet."""
        for kind, _, name in (key.partition(" ") for key in keys):
            with suppress(ImportError, ValueError, OSError):
                if kind == "package":
                    self._found[f"package {name}"] = version(name)
                elif kind != "module":
                    self._add(f"{kind} {name}", (PRETRAINED if kind == "emulator" else self._folder) / name)
                elif (spec := find_spec(name)) and spec.origin:
                    self._add(f"module {name}", Path(spec.origin))

    def current(self) -> dict[str, str]:
        """Return each dependency so far, with its fingerprint when it was first met."""
        for name in sys.modules.keys() - self._modules:
            self._modules.add(name)
            file = str(getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None))
            if name in PACKAGES:
                with suppress(PackageNotFoundError):
                    self._found[f"package {name}"] = version(name)
            if name.partition(".")[0] == self._package or not file.startswith(_INSTALLED):
                self._add(f"module {name}", Path(file))
        read, self._read = self._read - self._written, set()
        for path in read:
            self._add_file(Path(path))
        self._written |= read | self._read  # so that each file is looked at once
        return dict(self._found)

"""Get compiled code without keeping the caller waiting.

Numba compiles in a child process. This process imports Numba and loads the result in short steps, one to a call, so
it starts no thread that a fork or an exit could break.
"""

import atexit
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from cosmoflash.core.caches import read_cached, write_cached

_IMPORTS = ["llvmlite.binding", "numba", "cosmoflash.core.native.kernels"]
_PACE = 0.05  # seconds on NumPy that earn one import
_LOCK = threading.RLock()
_CHILDREN: dict[Path, Child] = {}
_on_numpy = 0.0


def always_waits() -> bool:
    """Return whether ``COSMOFLASH_WAIT`` asks that calls wait for compiled code, so that every run rounds alike."""
    return os.environ.get("COSMOFLASH_WAIT", "0") not in ("", "0")


@contextmanager
def on_numpy() -> Iterator[None]:
    """Count time that compiled code would have saved."""
    global _on_numpy
    start = time.perf_counter()
    yield
    _on_numpy += time.perf_counter() - start


def in_turn(step: Callable[[], None], *, wait: bool) -> None:
    """Take a step that needs Numba. Unless it waits, it is skipped while Numba is being imported or is busy."""
    global _on_numpy
    if not _LOCK.acquire(blocking=wait):
        return
    try:
        if wait or _IMPORTS[-1] in sys.modules:
            step()
        elif _on_numpy > _PACE:
            _on_numpy = 0.0
            importlib.import_module(next(name for name in _IMPORTS if name not in sys.modules))
    finally:
        _LOCK.release()


def _stored(path: Path) -> bytes | None:
    return stored["code"].tobytes() if (stored := read_cached(path)) else None


def _made(path: Path, make: Callable[[], bytes]) -> bytes:
    code = make()
    write_cached(path, {"code": np.frombuffer(code, np.uint8)})
    return code


class Child:
    """A process that calls a pickled function. It ends when this one does, since its input then closes."""

    def __init__(self, path: Path, make: Callable[[], bytes]) -> None:
        request = pickle.dumps(pickle.dumps(make))
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, path],
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C at a prompt is not meant for it
        )
        assert self.process.stdin
        self.process.stdin.write(request)
        self.process.stdin.flush()

    def result(self) -> bytes | None:
        """Wait, and return what the function did, or None if it failed."""
        if self.process.wait():
            return None
        self._output.seek(0)
        return self._output.read()

    def close(self) -> None:
        """End the process. After a fork this only lets go of it, since `subprocess` signals no one else's child."""
        with self.process, self._output:
            self.process.kill()


def code_for(path: Path, make: Callable[[], bytes], *, wait: bool) -> bytes | None:
    """Return what is cached at a path, or else what ``make`` returns. Unless it waits, that is None for a while."""
    code = None
    if path not in _CHILDREN and not (code := _stored(path)):
        with suppress(OSError):
            _CHILDREN[path] = Child(path, make)
    if child := _CHILDREN.get(path):
        if not wait and child.process.poll() is None:
            return None
        code = child.result()
        _CHILDREN.pop(path).close()
    return code or _made(path, make)  # where no child can work, or to show why it failed


@atexit.register
def _close_children() -> None:
    while _CHILDREN:
        _CHILDREN.popitem()[1].close()


def _after_fork() -> None:
    _close_children()
    _LOCK.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_after_fork)


def is_child() -> bool:
    """Return whether this process is a `Child`."""
    return getattr(sys.modules["__main__"], "__file__", None) == __file__


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _serve(path: Path) -> None:
    """Be a `Child`. Of many that want the same code, as under MPI, one compiles and the rest read its file."""
    from filelock import FileLock

    request, lock = pickle.load(sys.stdin.buffer), FileLock(path.with_suffix(".lock"))
    sys.stdout = sys.stderr
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(OSError, NotImplementedError):
        lock.acquire(timeout=120)
    with open(1, "wb") as output:
        output.write(_stored(path) or _made(path, pickle.loads(request)))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))

"""The state of a run, saved as it goes so that it can resume."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cosmoflash.core.caches import read_cached, write_cached
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats

STATE_FORMAT = 3
_SECONDS_BETWEEN_SAVES = 10


def read_state(path: Path) -> dict[str, Any] | None:
    """Return a checkpoint's arrays, or None if it is missing or damaged. Any other file is refused."""
    if not path.exists():
        return None
    stored = read_cached(path)
    with path.open("rb") as file:
        damaged = stored is None and file.read(2).strip(b"\0") in (b"", b"P", b"PK")
    if not damaged and not {"format", "identity"} <= (stored or {}).keys():
        raise InputError(f"{path} exists, and is no checkpoint of cosmoflash's; move it away, or choose another place.")
    return stored


class Checkpoint:
    """A file with each method's arrays.

    Parameters
    ----------
    identity
        The sampler's settings and the priors.
    probe, points
        Gives the log density at some points. A stored run goes on only if that is as it was, which covers the data,
        the emulators and the code of the model.
    restart
        Start again in place of refusing the checkpoint of another analysis.
    """

    def __init__(
        self, path: Path | None, identity: str, probe: Callable[[Floats], Floats], points: Floats, *, restart: bool
    ) -> None:
        self._path, self._saved = path, time.monotonic()
        self._arrays = {"format": STATE_FORMAT, "identity": identity, "probes": points, "probed": probe(points)}
        if not path or not (stored := read_state(path)):
            return
        if stored["format"] != STATE_FORMAT or stored["identity"] != identity:
            difference = "other priors, other sampler settings or another release"
        elif not np.allclose(probe(stored["probes"]), stored["probed"], rtol=1e-9, atol=1e-7):
            difference = "other data, other likelihoods or other emulators"
        else:
            self._arrays = stored
            return
        if not restart:
            raise InputError(
                f"{path} holds an unfinished run of another analysis, with {difference}; "
                "use another folder, or start again with --overwrite."
            )

    def stored(self, method: str) -> dict[str, Any]:
        """Return what a method has saved, which is nothing for a new run."""
        prefix = f"{method}."
        return {name.removeprefix(prefix): array for name, array in self._arrays.items() if name.startswith(prefix)}

    def save(self, method: str, arrays: Callable[[], Mapping[str, Any]], *, now: bool = False) -> None:
        """Write a method's arrays, if that is due or ``now``."""
        if self._path and (now or time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES):
            self._arrays |= {f"{method}.{name}": array for name, array in arrays().items()}
            write_cached(self._path, self._arrays)
            self._saved = time.monotonic()

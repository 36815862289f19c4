"""The state of a Markov run, saved as it goes so that it can resume."""

import time
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import replacing
from cosmoflash.inference.kernels import Draws, Walk

STATE_FORMAT = 1
_SECONDS_BETWEEN_SAVES = 10


class Run:
    """The rounds made so far, and the file that keeps them."""

    def __init__(self, walk: Walk, identity: str, checkpoint: Path | None) -> None:
        self.walk, self.identity, self.checkpoint = walk, identity, checkpoint
        self.rounds: list[Draws] = []
        self.cpu_seconds, self.saved = 0.0, time.monotonic()
        if checkpoint and checkpoint.exists():
            try:
                with np.load(checkpoint) as file:
                    stored = dict(file)
            except (ValueError, EOFError, zipfile.BadZipFile) as error:
                raise InputError(f"{checkpoint} is damaged ({error}); delete it to start again.") from None
            if stored.get("format") != STATE_FORMAT or stored.get("identity") != identity:
                raise InputError(
                    f"{checkpoint} holds an unfinished run of another analysis; use another folder, or --overwrite."
                )
            self.walk = jax.tree.unflatten(
                jax.tree.structure(walk), [stored[f"walk{place}"] for place in range(len(jax.tree.leaves(walk)))]
            )
            self.rounds = [Draws(*own) for own in zip(*(stored[name] for name in Draws._fields), strict=True)]
            self.cpu_seconds = float(stored["cpu_seconds"])

    def since(self, first: int, last: int | None = None) -> Draws:
        """Return the draws of some rounds."""
        return Draws(*map(np.concatenate, zip(*self.rounds[first:last], strict=True)))

    def save(self, *, now: bool = False) -> None:
        """Write the file, if it is due or ``now``."""
        if self.checkpoint and self.rounds and (now or time.monotonic() - self.saved > _SECONDS_BETWEEN_SAVES):
            arrays: dict[str, Any] = {f"walk{place}": leaf for place, leaf in enumerate(jax.tree.leaves(self.walk))}
            arrays |= dict(zip(Draws._fields, map(np.stack, zip(*self.rounds, strict=True)), strict=True))
            with replacing(self.checkpoint) as scratch:
                np.savez(scratch, format=STATE_FORMAT, identity=self.identity, cpu_seconds=self.cpu_seconds, **arrays)
            self.saved = time.monotonic()

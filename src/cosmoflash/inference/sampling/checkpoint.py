"""The state of a Markov run, saved as it goes so that it can resume."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cosmoflash.core.caches import read_cached, write_cached
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.inference.sampling.kernels import ChainState, Draws

STATE_FORMAT = 2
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


class SavedRounds:
    """The rounds made so far, and the file that keeps them.

    Parameters
    ----------
    identity
        The sampler's settings and the priors.
    probe
        Gives the parameters and the log density at some positions. A stored run goes on only if these
        are as they were, which covers the data, the emulators and the code of the model.
    restart
        Start again in place of refusing the checkpoint of another analysis.
    """

    def __init__(
        self,
        state: ChainState,
        identity: str,
        probe: Callable[[Floats], Floats],
        checkpoint: Path | None,
        *,
        restart: bool,
    ) -> None:
        self.state, self.identity, self.checkpoint = state, identity, checkpoint
        self.rounds: list[Draws] = []
        self.cpu_seconds, self.saved = 0.0, time.monotonic()
        self._probed = {"probes": state.states.position[:4], "probed": probe(state.states.position[:4])}
        if not checkpoint or not (stored := read_state(checkpoint)):
            return
        if stored["format"] != STATE_FORMAT or stored["identity"] != identity:
            difference = "other priors, other sampler settings or another release"
        elif not np.allclose(probe(stored["probes"]), stored["probed"], rtol=1e-9, atol=1e-7):
            difference = "other data, other likelihoods or other emulators"
        else:
            leaves = [stored[f"state{place}"] for place in range(len(jax.tree.leaves(state)))]
            self.state = jax.tree.unflatten(jax.tree.structure(state), leaves)
            self.rounds = [Draws(*fields) for fields in zip(*(stored[name] for name in Draws._fields), strict=True)]
            self.cpu_seconds = float(stored["cpu_seconds"])
            return
        if not restart:
            raise InputError(
                f"{checkpoint} holds an unfinished run of another analysis, with {difference}; "
                "use another folder, or start again with --overwrite."
            )

    def since(self, first: int, last: int | None = None) -> Draws:
        """Return the draws of some rounds."""
        return Draws(*map(np.concatenate, zip(*self.rounds[first:last], strict=True)))

    def save(self, *, now: bool = False) -> None:
        """Write the file, if it is due or ``now``."""
        if self.checkpoint and self.rounds and (now or time.monotonic() - self.saved > _SECONDS_BETWEEN_SAVES):
            arrays: dict[str, Any] = {
                "format": STATE_FORMAT,
                "identity": self.identity,
                "cpu_seconds": self.cpu_seconds,
            }
            arrays |= {f"state{place}": leaf for place, leaf in enumerate(jax.tree.leaves(self.state))}
            arrays |= dict(zip(Draws._fields, map(np.stack, zip(*self.rounds, strict=True)), strict=True))
            write_cached(self.checkpoint, arrays | self._probed)
            self.saved = time.monotonic()

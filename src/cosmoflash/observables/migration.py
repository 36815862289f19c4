"""Bring an emulator file of an earlier format up to date, without changing any of its results."""

import copy
from pathlib import Path
from typing import Any

import numpy as np

from cosmoflash.core.network import Tensors
from cosmoflash.core.storage import Contents, read
from cosmoflash.observables.matter import PROBES
from cosmoflash.parameters import NEUTRINO_COUNT

_NOW_BUILT_IN = ("omk", "nrun", "YHe", NEUTRINO_COUNT)
_LATE = ((11, 8),)
_BOOST = (*_LATE, (None, PROBES))
_NEW_FEATURES: dict[str, tuple[tuple[int | None, int], ...]] = {
    "early": ((5, 4),),
    "reionization": ((9, 2),),
    "spectra": ((14, 2), (10, 4)),
    "growth": _LATE,
    "linear": _LATE,
    "whole": _LATE,
    "halofit": _BOOST,
    "hmcode": _BOOST,
}
"""Where each network has gained inputs, with None for the end, and how many."""


def _ignoring(tensors: Tensors, network: str, at: int | None, count: int) -> Tensors:
    """Return a network's two matrices that see the inputs, with zero weights for some further ones."""
    first, last = tensors[f"{network}.0.weight"], tensors[f"{network}.out.weight"]
    at = len(first) if at is None else at
    return {
        f"{network}.0.weight": np.insert(first, [at] * count, 0, axis=0),
        f"{network}.out.weight": np.insert(last, [len(last) - len(first) + at] * count, 0, axis=0),
    }


def _update_physical(description: dict[str, Any]) -> None:
    """Say which physics was left to the networks. The number of massive neutrinos becomes a held parameter."""
    attributes, fixed = description["attributes"], description.setdefault("fixed", {})
    species = attributes.pop("species")
    learned = [name for name in _NOW_BUILT_IN if name in description["parameters"] or name in fixed]
    if species != 1:
        fixed.setdefault(NEUTRINO_COUNT, float(species))
        learned = [name for name in learned if name != NEUTRINO_COUNT]
    attributes |= {"learned": learned, "cooling": False, "w_plus_wa": -0.5}


def from_format_1(contents: Contents, background: Path) -> Contents:
    """Return a file's contents in the present format, with the damping scale of the shipped ``background``."""
    description, tensors = copy.deepcopy(contents.description), dict(contents.tensors)
    if "early.out.bias" not in tensors:
        if count := description.get("recipe", {}).get("solver", {}).get("settings", {}).get(NEUTRINO_COUNT):
            description["fixed"].setdefault(NEUTRINO_COUNT, float(count))
        return Contents(description, tensors)
    for part in filter(None, (description, description.get("background"))):
        _update_physical(part)
    gained = _NEW_FEATURES | ({"tables": _LATE} if description["model"] == "heft" else {})
    for network, places in gained.items():
        for at, count in places if f"{network}.out.bias" in tensors else ():
            tensors |= _ignoring(tensors, network, at, count)
    if "hmcode.basis" in tensors:
        description["attributes"]["switch_in_logs"] = True
        tensors["probes"] = np.zeros((tensors["linear.basis"].shape[-1], PROBES))
    damping = {name: tensor for name, tensor in read(background).tensors.items() if name.startswith("damping.")}
    return Contents(description, tensors | damping)

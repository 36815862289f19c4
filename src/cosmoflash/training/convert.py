"""Turn other packages' published networks into emulator files. No code from those files runs."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cosmoflash import parameters as known
from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import Floats
from cosmoflash.core.storage import Contents
from cosmoflash.observables.loading import build
from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.readers.networks import Foreign, read_network

PUBLISHED_CAPSE = ("logA", "ns", "H0", "ombh2", "omch2", "tau")
_SPELLINGS = {"ln10^{10}A_s": "logA"} | {
    name: alias.target for name, alias in known.ALIASES.items() if not alias.convert
}


def _tensors(foreign: Foreign, *, log10: bool) -> dict[str, Any]:
    weights, biases = (
        [np.asarray(array, np.float32) for array in arrays] for arrays in (foreign.weights, foreign.biases)
    )
    tensors: dict[str, Any] = {"shift": np.array(foreign.shift, float), "stretch": 1 / np.array(foreign.spread, float)}
    for layer, (weight, bias) in enumerate(zip(weights[:-1], biases, strict=False)):
        tensors |= {f"outputs.{layer}.weight": weight, f"outputs.{layer}.bias": bias}
    for layer, gate in enumerate(foreign.gates):
        tensors |= {
            f"outputs.{layer}.{name}": np.asarray(values, np.float32)
            for name, values in zip(("slope", "leak"), gate, strict=True)
        }
    last: tuple[Floats, Floats] = weights[-1], biases[-1].astype(float)
    weight, bias = last
    if foreign.pca:
        weight = weight * foreign.pca[0]
        bias = bias * foreign.pca[0] + foreign.pca[1]
        tensors["outputs.basis"] = np.asarray(foreign.pca[2], np.float32)[None]
    tensors |= {
        "outputs.out.weight": np.pad(weight, ((0, len(foreign.shift)), (0, 0))).astype(np.float32),
        "outputs.out.bias": bias,
    }
    unit = math.log(10) if log10 else 1.0
    zeros = np.zeros(len(foreign.scale))
    tensors |= {"scale": unit * np.array(foreign.scale, float), "mean": unit * np.array(foreign.mean, float)}
    if foreign.sinh is not None:
        return tensors | {"rising": zeros + foreign.sinh / 2, "falling": zeros - foreign.sinh / 2, "straight": zeros}
    return tensors | ({"rising": zeros + 1, "falling": zeros, "straight": zeros} if log10 else {})


def _box(foreign: Foreign, names: Sequence[str], ranges: Mapping[str, tuple[float, float]]) -> Floats:
    if len(names) != len(foreign.shift) or len(set(names)) < len(names):
        raise InputError(
            f"the network has {len(foreign.shift)} inputs, and its file does not name them; give each one's name, "
            "in order."
        )
    if unknown := ranges.keys() - set(names):
        raise InputError(f"a range is given for {', '.join(unknown)}, but the inputs are {', '.join(names)}.")
    if foreign.ranges is None and len(ranges) < len(names):
        guesses = (
            f"{name}={mean - 3**0.5 * std:.4g}:{mean + 3**0.5 * std:.4g}"
            for name, mean, std in zip(names, foreign.shift, foreign.spread, strict=True)
        )
        raise InputError(
            "the file holds no ranges, so give one for each input; "
            f"a uniform training set would have had {' '.join(guesses)}."
        )
    stored = {} if foreign.ranges is None else dict(zip(names, foreign.ranges, strict=True))
    box = np.array([{**stored, **ranges}[name] for name in names], np.float64)
    if not (np.isfinite(box).all() and (box[:, 0] < box[:, 1]).all()):
        raise InputError("each range must be finite and increase.")
    return box


def convert(
    package: str,
    path: PathLike,
    *,
    names: Sequence[str] = (),
    ranges: Mapping[str, tuple[float, float]] | None = None,
    output: str | None = None,
    ell: tuple[int, int] | None = None,
    k: tuple[float, float] | None = None,
    log10: bool | None = None,
    amplitude: str | None = None,
) -> Any:
    """Return another package's network as an emulator.

    Parameters
    ----------
    package
        ``"capse"`` (one spectrum's folder), ``"emulatelss"`` (a JSON file) or ``"cosmopower"`` (``.pkl`` or ``.npz``).
    names, ranges
        The inputs in order, and their trained ranges, where the file lacks them.
    output
        The result's key. By default it is the file's name, which for Capse must be a spectrum's.
    ell, k
        The ends of the axis where the file lacks one: every ℓ, or k evenly spaced in its logarithm.
    log10
        For CosmoPower, whether the network gives log10 of the result. Its files do not say.
    amplitude
        For Capse, the input whose exp(input − 3) multiplies the result, or ``"none"``.

    Notes
    -----
    The published Capse networks (six inputs, 4999 outputs) need no options: they take `PUBLISHED_CAPSE`, give
    ℓ = 2 to 5000, and scale with logA.
    """
    path = Path(path)
    foreign = read_network(package, path)
    output = (output or path.resolve().stem).lower() if package == "capse" else output or path.stem
    if package == "capse":
        if (
            not names
            and (len(foreign.shift), len(foreign.scale)) == (6, 4999)
            and np.allclose(foreign.shift[:3], (2.5, 0.88, 40), rtol=0.01)
        ):
            names = PUBLISHED_CAPSE
            ell = ell or (2, 5000)
            amplitude = amplitude or "logA"
        if amplitude not in (*names, "none") or output not in SPECTRA or not ell or ell[0] != 2:
            raise InputError(
                "give this network's input names, its ℓ from 2, its amplitude (an input, or none), "
                f"and as output one of {', '.join(SPECTRA)}."
            )
    if (log10 is None) == (package == "cosmopower"):
        raise InputError("say whether the network gives log10 of the result for CosmoPower, and for no other package.")
    names = list(names or foreign.names)
    box = _box(foreign, names, ranges or {})
    tensors = _tensors(foreign, log10=bool(log10))
    tensors["gain"] = np.append([float(name == amplitude) for name in names], -3.0 * (amplitude in names))
    grid = np.arange(ell[0], ell[1] + 1.0) if ell else np.geomspace(*k, len(foreign.scale)) if k else foreign.grid
    if grid is None or len(grid) != len(foreign.scale):
        raise InputError(
            f"the network has {len(foreign.scale)} outputs; give the ends of an axis, in ℓ or in k, "
            "with that many points."
        )
    if "h" in names:  # so that h, H0 and their checks work as they do everywhere else
        scale = np.where(np.array(names) == "h", 100.0, 1.0)
        box, tensors["shift"], tensors["stretch"] = (
            box * scale[:, None],
            tensors["shift"] * scale,
            tensors["stretch"] / scale,
        )
    parameters = {
        ({"h": "H0"} | _SPELLINGS).get(name, name): {"low": low, "high": high}
        for name, (low, high) in zip(names, box.tolist(), strict=True)
    }
    attributes = {
        "axis": "k" if (grid % 1).any() else "ell",
        "outputs": {output: [len(grid)]},
        "activation": "gated" if foreign.gates else "tanh",
    }
    description = {
        "model": "plain-cmb" if package == "capse" else "plain",
        "parameters": parameters,
        "attributes": attributes,
        "source": f"{package}: {path.name}",
    }
    emulator = build(Contents(description, tensors | {"grid": grid}))
    try:
        emulator(dict(zip(parameters, box.mean(axis=1), strict=True)))
    except ValueError as error:
        raise InputError(f"the arrays in {path} do not fit together: {error}") from None
    return emulator

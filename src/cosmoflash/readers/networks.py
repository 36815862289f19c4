"""The network files of Capse, EmulateLSS and CosmoPower, read as arrays."""

import json
import pickle
import zipfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.core.storage import MAX_FILE_BYTES
from cosmoflash.readers.arrays import read_array
from cosmoflash.readers.pickles import read_pickled

_COSMOPOWER_LISTS = {
    13: "pairs gates x_mean x_std y_mean y_std - parameters - modes",
    15: "weights biases alphas betas x_mean x_std y_mean y_std - parameters - modes",
    19: "weights biases alphas betas x_mean x_std y_mean y_std mean std parameters - modes - - basis",
}
_COSMOPOWER_KEYS = {
    "weights": ("weights_", "W_"),
    "biases": ("biases_", "b_"),
    "alphas": ("alphas_",),
    "betas": ("betas_",),
    "x_mean": ("parameters_mean", "param_train_mean"),
    "x_std": ("parameters_std", "param_train_std"),
    "y_mean": ("pca_mean", "features_mean", "feature_train_mean"),
    "y_std": ("pca_std", "features_std", "feature_train_std"),
    "mean": ("training_mean", "features_mean", "feature_train_mean"),
    "std": ("training_std", "features_std", "feature_train_std"),
    "basis": ("pca_matrix", "pca_transform_matrix"),
    "parameters": ("parameters",),
    "modes": ("modes",),
}


class Foreign(NamedTuple):
    """A network as its file gives it: ``(net((x - shift) / spread) * y_std + y_mean) @ basis * scale + mean``."""

    weights: Sequence[Any]
    biases: Sequence[Any]
    gates: Sequence[Any]
    shift: Floats
    spread: Floats
    scale: Floats
    mean: Floats
    pca: tuple[Floats, Floats, Floats] | None = None
    sinh: Floats | None = None
    names: Sequence[str] = ()
    ranges: Floats | None = None
    grid: Floats | None = None


def _capse(folder: Path) -> Foreign:
    setup = json.loads((folder / "nn_setup.json").read_bytes())
    layers = [setup["layers"][f"layer_{number + 1}"] for number in range(len(setup["layers"]))]
    if any(layer["activation_function"] != "tanh" for layer in layers):
        raise InputError("only tanh layers can be converted")
    sizes = [setup["n_input_features"], *(layer["n_neurons"] for layer in layers), setup["n_output_features"]]
    flat, ranges, outputs = (read_array(folder / f"{name}.npy") for name in ("weights", "inminmax", "outminmax"))
    *chunks, rest = np.split(
        flat, np.cumsum([count for before, after in pairwise(sizes) for count in (before * after, after)])
    )
    if rest.size:
        raise InputError("weights.npy is longer than nn_setup.json says")
    weights = [chunk.reshape(shape) for chunk, shape in zip(chunks[::2], pairwise(sizes), strict=True)]
    return Foreign(
        weights,
        chunks[1::2],
        (),
        ranges[:, 0],
        np.ptp(ranges, axis=1),
        np.ptp(outputs, axis=1),
        outputs[:, 0],
        ranges=ranges,
    )


def _emulatelss(path: Path) -> Foreign:
    stored = json.loads(path.read_bytes())
    arrays = {
        name: np.array(stored[name], np.float32)
        for name in ("param_mean", "param_sigmas", "sigmas", "mean", "pc_sigmas", "pc_mean", "v", "fstd")
    }
    return Foreign(
        stored["W"],
        stored["b"],
        list(zip(stored["alphas"], stored["betas"], strict=True)),
        arrays["param_mean"],
        arrays["param_sigmas"],
        arrays["sigmas"],
        arrays["mean"],
        (arrays["pc_sigmas"], arrays["pc_mean"], arrays["v"][:, : len(arrays["pc_mean"])].T),
        arrays["fstd"],
    )


def _cosmopower(path: Path) -> Foreign:
    stored = read_pickled(path)
    if isinstance(stored, dict):
        for stem in ("W_", "b_", "alphas_", "betas_"):
            stored.setdefault(
                stem, [stored[f"{stem}{layer}"] for layer in range(len(stored)) if f"{stem}{layer}" in stored]
            )
        arrays: dict[str, Any] = {
            name: next((stored[key] for key in keys if key in stored), None) for name, keys in _COSMOPOWER_KEYS.items()
        }
    else:
        arrays = dict(zip(_COSMOPOWER_LISTS[len(stored)].split(), stored, strict=False))
    if "pairs" in arrays:  # cosmopower-jax's own layout, which keeps a PCA in files beside it
        arrays |= {
            "weights": [weight.T for weight, _ in arrays["pairs"]],
            "biases": [bias for _, bias in arrays["pairs"]],
        }
        arrays["biases"][-1] = np.full_like(
            arrays["biases"][-1], arrays["biases"][-1][-1]
        )  # as cosmopower-jax reads it
        if (beside := path.parents[1] / "pca_utils" / f"{path.stem}_pca_transform_matrix.npy").is_file():
            arrays |= {
                name: read_array(beside.with_name(f"{path.stem}_training_{name}.npy")) for name in ("mean", "std")
            } | {"basis": read_array(beside)}
    gates = arrays.get("gates") or list(zip(arrays["alphas"], arrays["betas"], strict=True))
    y = (arrays["y_std"], arrays["y_mean"])
    (scale, mean), pca = (
        (y, None) if arrays.get("basis") is None else ((arrays["std"], arrays["mean"]), (*y, arrays["basis"]))
    )
    grid = (
        np.asarray(arrays["modes"], float) if "pairs" not in arrays or pca is None else np.arange(2.0, len(scale) + 2)
    )
    return Foreign(
        arrays["weights"],
        arrays["biases"],
        gates,
        arrays["x_mean"],
        arrays["x_std"],
        scale,
        mean,
        pca,
        names=list(map(str, arrays["parameters"])),
        grid=grid,
    )


def read_network(package: str, path: Path) -> Foreign:
    """Return another package's network. No code from the file runs."""
    readers = {"capse": _capse, "emulatelss": _emulatelss, "cosmopower": _cosmopower}
    if package not in readers:
        raise InputError(f"{package!r} is not one of {', '.join(readers)}.")
    if sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB.")
    try:
        return readers[package](path)
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        RecursionError,
        MemoryError,
        pickle.PickleError,
        zipfile.BadZipFile,
    ) as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__} {error}"
        raise InputError(f"cannot read {path} as a {package} network: {' '.join(str(cause).split()):.200}") from None

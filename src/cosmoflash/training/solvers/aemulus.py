"""Aemulus-ν's own networks (DeRose et al. 2023, arXiv:2303.09762), as the solver that `heft` distils."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.parameters import DEFAULTS, FEEDBACK, NEUTRINO_COUNT, Reach, amplitude_of, reach_of
from cosmoflash.readers.folder import data_file

WAVENUMBERS = np.geomspace(1e-3, 3.9355007545577743, 200)
_KEPT = np.searchsorted(WAVENUMBERS, 0.96)  # the bias spectra drop abruptly from the next point, k = 0.98, on


@cache
def _networks(weights: str) -> dict[str, dict[str, Floats]]:
    networks: dict[str, dict[str, Floats]] = {}
    with np.load(data_file(weights)) as stored:
        for key, array in stored.items():
            network, name = key.split("/")
            networks.setdefault(network, {})[name] = array.astype(float)
    return networks


def _components(network: dict[str, Floats], x: Floats) -> Floats:
    h = (x - network["param_mean"]) / network["param_sigmas"]
    depth = sum(name.startswith("alphas") for name in network)
    for layer in range(depth):
        u = h @ network[f"W{layer}"] + network[f"b{layer}"]
        leak = network[f"betas{layer}"]
        h = u * (leak + (1 - leak) * expit(network[f"alphas{layer}"] * u))
    return (h @ network[f"W{depth}"] + network[f"b{depth}"]) * network["pc_sigmas"] + network["pc_mean"]


def spectra(
    slow: Mapping[str, float], fast: Mapping[str, Floats], *, weights: str = "heft/aemulus_nu_nn_weights.npz"
) -> dict[str, Floats]:
    """Return the fifteen spectra in (Mpc/h)³, shape ``(rows, 15, len(k))``. ``z`` may be fast."""
    networks = _networks(weights)
    point: dict[str, Any] = {**slow, **fast}
    for name in point.keys() - {"logA", "ns", "H0", "w", "ombh2", "omch2", "mnu", "z", FEEDBACK}:
        if reach_of(name) <= Reach.MATTER and np.any(point[name] != (DEFAULTS | {NEUTRINO_COUNT: 3}).get(name)):
            raise InputError(f"Aemulus-ν does not model {name}.")
    columns = (
        amplitude_of(slow["logA"]),
        *(point[name] for name in ("ns", "H0", "w", "ombh2", "omch2")),
        np.log10(point["mnu"]),
        point["z"],
    )
    x = np.column_stack(np.broadcast_arrays(*columns))
    x[:, -1] = _components(networks["s8z"], x)[:, 0]
    terms = [
        network["fstd"] * np.sinh(_components(network, x) @ network["v"].T * network["sigmas"] + network["mean"])
        for network in (networks[f"p{index}"] for index in range(15))
    ]
    return {"k": WAVENUMBERS[:_KEPT], "terms": np.stack(terms, axis=1)[..., :_KEPT]}

"""The peers, each in its leanest form: float32, warm, and jitted if it is in JAX."""

import json
import os
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from cosmoflash.readers.folder import data_file, data_folder

CAPSE_ORDER = ("logA", "ns", "H0", "ombh2", "omch2", "tau")


def capse(spectrum: str, xp: Any = np, lmax: int = 5000) -> Callable[[Any], Any]:
    """Return one of Capse's published networks, with its scalings folded into its first and last layers."""
    flat, inputs, outputs = (
        np.load(data_file(f"capse_weights/{spectrum}/{name}.npy")) for name in ("weights", "inminmax", "outminmax")
    )
    shapes = list(pairwise([6, *[64] * 5, 4999]))
    chunks = np.split(flat, np.cumsum([count for before, after in shapes for count in (before * after, after)]))
    layers = [
        [weight.reshape(shape), bias] for weight, bias, shape in zip(chunks[::2], chunks[1::2], shapes, strict=False)
    ]
    layers[0][0] = layers[0][0] / np.ptp(inputs, axis=1)[:, None]
    layers[0][1] = layers[0][1] - inputs[:, 0] @ layers[0][0]
    layers[-1] = [
        (layers[-1][0] * np.ptp(outputs, axis=1))[:, : lmax - 1],
        (layers[-1][1] * np.ptp(outputs, axis=1) + outputs[:, 0])[: lmax - 1],
    ]
    *hidden, last = ([np.ascontiguousarray(array, np.float32) for array in layer] for layer in layers)

    def network(x: Any) -> Any:
        h = x
        for weight, bias in hidden:
            h = xp.tanh(h @ weight + bias)
        return (h @ last[0] + last[1]) * xp.exp(x[0] - 3)

    return network


def capse_vector(point: Mapping[str, float]) -> Any:
    """Return Capse's input."""
    return np.array([point[name] for name in CAPSE_ORDER], np.float32)


def capse_planck() -> Callable[[Any], Any]:
    """Return the Planck-lite log-posterior of Capse's inputs and the calibration, in JAX."""
    import jax.numpy as jnp

    from cosmoflash.inference import PlanckLite

    bands = PlanckLite().read()
    networks, weights = [], []
    for name, window in bands.windows.items():
        own = window[bands.labels == name][:, 2:]
        last = np.flatnonzero(own.any(axis=0))[-1]
        networks.append(capse(name.upper(), jnp, last + 2))
        weights.append(own[:, : last + 1].astype(np.float32))
    data = bands.data.astype(np.float32)
    precision = np.linalg.inv(bands.covariance).astype(np.float32)
    # Each ℓ lies in one bin at most, so binning is a weighted segment sum.
    bins = [(own.sum(axis=0), (own != 0).argmax(axis=0), len(own)) for own in weights]

    def log_posterior(x: Any) -> Any:
        import jax

        model = jnp.concatenate(
            [jax.ops.segment_sum(net(x[:6]) * w, ids, n) for net, (w, ids, n) in zip(networks, bins, strict=True)]
        )
        residual = data - model / x[6] ** 2
        return -0.5 * (residual @ precision @ residual + ((x[5] - 0.0506) / 0.0086) ** 2 + ((x[6] - 1) / 0.0025) ** 2)

    return log_posterior


def emulatelss_file() -> Any:
    """Return the path of EmulateLSS's published monopole."""
    return next((data_folder() / "emulatelss_weights").glob("ptchallenge*p0_emu.json"))


def emulatelss() -> Callable[[Any], Any]:
    """Return that network in NumPy. Each call of this function makes a copy with weights of its own."""
    stored = json.loads(emulatelss_file().read_bytes())
    lists = {name: [np.array(part, np.float32) for part in stored[name]] for name in ("W", "b", "alphas", "betas")}
    own = {name: np.array(value, np.float32) for name, value in stored.items() if name not in lists}
    basis = np.ascontiguousarray(own["v"][:, : len(own["pc_mean"])].T)

    def network(x: Any) -> Any:
        h = (x - own["param_mean"]) / own["param_sigmas"]
        for weight, bias, slope, leak in zip(*lists.values(), strict=False):
            u = h @ weight + bias
            h = (leak + (1 - leak) / (1 + np.exp(-slope * u))) * u
        components = (h @ lists["W"][-1] + lists["b"][-1]) * own["pc_sigmas"] + own["pc_mean"]
        return own["fstd"] * np.sinh(components @ basis * own["sigmas"] + own["mean"])

    return network


def cosmopower(*probes: str) -> Callable[[Any], Any]:
    """Return some of cosmopower-jax's networks as one jitted function."""
    import jax
    from cosmopower_jax.cosmopower_jax import CosmoPowerJAX

    networks = [CosmoPowerJAX(probe, verbose=False) for probe in probes]
    return jax.jit(lambda x: [network.predict(x) for network in networks])


def jaxeffort_growth() -> Callable[[Any], Any]:
    """Return the value and gradient of jaxeffort's growth solver alone, a lower bound on its time for a χ²."""
    os.environ.update(JAXACE_NO_AUTO_DOWNLOAD="1", JAXACE_ENABLE_X64="false")
    import jax
    from jaxace import D_z

    return jax.jit(jax.value_and_grad(lambda x: D_z(0.61, x[0], x[1], 0.06)))


def candl_spt(point: Mapping[str, float], spectra: Mapping[str, Any]) -> Callable[[], Any]:
    """Return candl's SPT-3G 2018 value and gradient, without its theory or its priors. Importing candl turns x64 on."""
    import candl
    import candl.data
    import jax

    likelihood = candl.Like(candl.data.SPT3G_2018_TTTEEE, feedback=False, priors=[])
    inputs = {**point, "Dl": {name.upper(): jax.numpy.asarray(spectra[name][2:3201]) for name in ("tt", "te", "ee")}}
    function = jax.jit(jax.value_and_grad(likelihood.log_like))
    return lambda: jax.block_until_ready(function(inputs))

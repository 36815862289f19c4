"""The lensing likelihoods beside Cobaya's and pyccl, and how they grow with the number of pairs.

Usage: COSMOFLASH_DATA=... taskset -c 0 python benchmarks/lensing.py
The data folder needs des_y1_3x2pt/cobaya, a copy of CobayaSampler/des_data, for the first row.
"""

import gzip
import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pyccl
from timing import PLANCK, seconds, shown, table

import cosmoflash as cf
from cosmoflash.core.emulator import DIRECT_CALLS_ON_NUMPY
from cosmoflash.inference import DESY1, Posterior, uniform
from cosmoflash.readers.folder import data_folder

HEADER = ("Job", "Ours", "Peer", "Peer's time", "Ratio")


def cobaya_des_y1() -> Callable[[], Any]:
    """Return Cobaya's likelihood on a theory that has already been computed."""
    from cobaya.model import get_model

    with tempfile.TemporaryDirectory() as packages:
        folder = Path(shutil.copytree(data_folder() / "des_y1_3x2pt" / "cobaya", Path(packages, "data", "des_data")))
        for packed in folder.glob("*.gz"):
            packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        (folder / "version.dat").write_text("v1.0")
        cosmology = {name: PLANCK[name] for name in ("H0", "ombh2", "omch2", "ns")} | {"As": 2.1e-9}
        blocks = {"likelihood": {"des_y1.joint": None}, "theory": {"camb": None}, "params": cosmology}
        model = get_model(blocks | {"packages_path": packages, "debug": 40})
    point = dict(zip(model.parameterization.sampled_params(), model.prior.reference(random_state=0), strict=True))
    model.loglike(point)
    return lambda: model.likelihood["des_y1.joint"].logp(**point, **model.parameterization.constant_params())


def pyccl_spectra(likelihood: DESY1, ell: Any) -> Callable[[], Any]:
    """Return pyccl's tracers and spectra of the same pairs, on a P(k) that has already been computed."""
    cosmology = pyccl.CosmologyVanillaLCDM(transfer_function="eisenstein_hu")
    used = likelihood._used

    def spectra() -> Any:
        tracers = {
            name: pyccl.WeakLensingTracer(cosmology, dndz=(one.z, one.dndz), ia_bias=(one.z, one.z**0), n_samples=128)
            if isinstance(one, cf.Source)
            else pyccl.NumberCountsTracer(cosmology, dndz=(one.z, one.dndz), bias=(one.z, one.z**0), has_rsd=False)
            for name, one in used.tracers.items()
        }
        return [pyccl.angular_cl(cosmology, *map(tracers.get, pair), ell) for pair in {row.pair for row in used.rows}]

    return spectra


def beside_peers() -> Iterator[list[str]]:
    """Yield DES Y1's times, with P(k) included in ours alone."""
    likelihood = DESY1()
    posterior = Posterior(likelihood, {"mnu": uniform(0.06, 0.5)})
    x = jax.numpy.asarray(posterior.typical())
    value, both = jax.jit(posterior), jax.jit(jax.value_and_grad(posterior))
    jobs = (
        ("value and gradient", both, "Cobaya's value", cobaya_des_y1()),
        ("value", value, "pyccl's spectra at 47 multipoles", pyccl_spectra(likelihood, np.geomspace(2, 1e5, 47))),
    )
    for job, ours, peer, theirs in jobs:
        times = seconds(lambda: jax.block_until_ready(ours(x))), seconds(theirs)
        yield [f"DES Y1, {job}", shown(times[0]), peer, shown(times[1]), f"{times[1] / times[0]:.1f}×"]


def growth() -> Iterator[list[str]]:
    """Yield the cost of every pair of as many lenses as sources."""
    z, ell = np.linspace(0, 3, 301), np.geomspace(20, 3000, 20)
    for count in (2, 5, 10):
        centres = np.linspace(0.3, 1.2, count)
        tracers: dict[str, Any] = {
            f"s{n}": cf.Source(z, z * np.exp(-(((z - c) / 0.25) ** 2))) for n, c in enumerate(centres)
        }
        tracers |= {f"l{n}": cf.Lens(z, np.exp(-(((z - c) / 0.08) ** 2))) for n, c in enumerate(centres)}
        tracemalloc.start()
        start, spectra = time.perf_counter(), cf.AngularSpectra(tracers, ell=ell)
        spectra(PLANCK)
        setup, memory = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        point = PLANCK | spectra.defaults
        slope = jax.jit(
            jax.grad(lambda x: jax.numpy.stack(list(spectra(dict(zip(point, x, strict=True))).values())).sum())
        )
        x = jax.numpy.array(list(point.values()))
        for _ in range(DIRECT_CALLS_ON_NUMPY):
            spectra(point)
        times = seconds(lambda: spectra(point)), seconds(lambda: jax.block_until_ready(slope(x)))
        pairs = len(list(combinations_with_replacement(tracers, 2)))
        yield [f"{count} and {count}", str(pairs), shown(setup), f"{memory / 1e6:.0f} MB", *map(shown, times)]


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    table("Lensing beside the peers", HEADER, beside_peers())
    table("More bins", ("Lenses and sources", "Pairs", "Set-up", "Memory", "NumPy", "JAX gradient"), growth())

"""On a GPU: the float32 error, batches beside cosmopower-jax, many chains at once, and training."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import peers
from timing import LRG, PLANCK, seconds, shown, table

import cosmoflash as cf
from cosmoflash import inference
from cosmoflash.training.descent import Examples, descend
from cosmoflash.training.recipe import NetworkPlan


def rows() -> Iterator[tuple[str, str]]:
    """Yield each measurement."""
    cmb = cf.load("cmb").prepare(lmax=2508, ell_factor=True)
    rsd = cf.load("rsd").prepare(k=np.linspace(0.01, 0.25, 49), z=0.61, fiducial=0.31)
    hubble = np.linspace(64, 72, 64)
    with jax.default_matmul_precision("bfloat16"):  # the emulators must ignore this
        for name, pick in (("TT", lambda point: cmb(point)["tt"][:, 2:]), ("P0", lambda point: rsd(point)[:, 0])):
            error = np.abs(np.asarray(pick(LRG | {"H0": jnp.asarray(hubble)})) / pick(LRG | {"H0": hubble}) - 1).max()
            yield f"worst float32 error of {name}, against NumPy", f"{error:.1e}"
    ours = jax.jit(lambda x: cmb(dict(zip(PLANCK, x.T, strict=True))))
    theirs = peers.cosmopower("cmb_tt", "cmb_te", "cmb_ee")
    for size in (1024, 65_536):
        scatter = 1 + 0.02 * np.random.default_rng(0).uniform(-1, 1, (size, 6))
        x = jnp.asarray(scatter * list(PLANCK.values()))
        y = jnp.asarray(scatter * [0.0224, 0.12, 0.67, 0.054, 0.965, 3.04])
        times = [
            seconds(lambda call=call, given=given: jax.block_until_ready(call(given)))
            for call, given in ((ours, x), (theirs, y))
        ]
        yield f"{size:,} cosmologies to ℓ = 2508", f"{shown(times[0])}; cosmopower-jax {shown(times[1])}"
    posterior, marks = inference.read_analysis("act-dr6").posterior(), []
    chains = inference.sample(
        posterior, method="nuts", chains=1024, draws=100, progress=lambda *_: marks.append(time.perf_counter())
    )
    yield (
        "ACT DR6, 1024 NUTS chains",
        f"{min(own['ess'] for own in chains.statistics.values()) / (marks[-1] - marks[-3]):,.0f} effective samples a "
        "second",
    )
    rng, marks = np.random.default_rng(0), []
    examples = Examples(rng.normal(size=(20_000, 10)), rng.normal(size=(20_000, 200)), np.ones(200), np.ones(20_000))
    with tempfile.TemporaryDirectory() as folder:
        descend(
            NetworkPlan().model_dump(),
            examples,
            Path(folder) / "state.npz",
            lambda share: marks.append(time.perf_counter()),
        )
    yield "6000 training steps of the default network", shown(time.perf_counter() - marks[0])


if __name__ == "__main__":
    table(jax.devices()[0].device_kind, ("Job", "Result"), rows())

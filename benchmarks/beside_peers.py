"""Each job beside its fastest peer, on one core."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import peers
from timing import LRG, PLANCK, seconds, shown

import cosmoflash as cf
from cosmoflash import inference
from cosmoflash.inference.results.chains import mixing
from cosmoflash.training.convert import convert

HEADER = ("Job", "Peer", "Peer's time", "Ours", "Ratio")
Row = tuple[str, ...]


def _row(job: str, peer: str, theirs: Callable[[], Any], ours: Callable[[], Any]) -> Row:
    times = np.min([[seconds(function) for function in (theirs, ours)] for _ in range(2)], axis=0)
    return job, peer, *map(shown, times), f"{times[0] / times[1]:.1f}×"


def _waiting(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    return lambda: jax.tree.leaves(function(*arguments))[-1].block_until_ready()


def spectra() -> Iterator[Row]:
    """Time the CMB, the matter spectrum and the multipoles."""
    cmb = cf.load("cmb")
    networks = [peers.capse(name) for name in ("TT", "TE", "EE", "PP")]
    predict = cmb.prepare(lmax=5000, ell_factor=True, spectra=("tt", "te", "ee", "pp"))

    def capse() -> list[Any]:
        x = peers.capse_vector(PLANCK)
        return [network(x) for network in networks]

    def ours() -> tuple[Any, ...]:
        result = predict(PLANCK)
        return result["tt"], result["te"], result["ee"], result["pp"]

    yield _row("TT, TE, EE, φφ to ℓ = 5000", "Capse's four networks in NumPy", capse, ours)
    scatter = 1 + 0.02 * np.random.default_rng(0).uniform(-1, 1, (1024, 6))
    batch = dict(zip(PLANCK, (scatter * list(PLANCK.values())).T, strict=True))
    short = cmb.prepare(lmax=2508, ell_factor=True, spectra=("tt", "te", "ee"))
    theirs = _waiting(
        peers.cosmopower("cmb_tt", "cmb_te", "cmb_ee"),
        jnp.asarray(scatter * [0.0224, 0.12, 0.67, 0.054, 0.965, 3.04], "f4"),
    )
    yield _row("1024 cosmologies, TT, TE, EE to ℓ = 2508", "cosmopower-jax", theirs, lambda: short(batch))
    linear = cf.load("matter").prepare(k=np.geomspace(1e-4, 10, 420), z=0.5)
    theirs = _waiting(peers.cosmopower("mpk_lin"), jnp.array([0.0224, 0.12, 0.67, 0.965, 3.04, 0.5], "f4"))
    yield _row("linear P(k), 420 k", "cosmopower-jax", theirs, lambda: linear(PLANCK))
    k = np.linspace(0.01, 0.25, 49)
    three = [peers.emulatelss() for _ in range(3)]
    x = np.array([3.1, 70, 0.3, 1.5, 0.5, 0.2, 5, 5, 100, 0], np.float32)
    rsd = cf.load("rsd").prepare(k=k, z=0.61, fiducial=0.31)
    yield _row(
        "P0, P2, P4 with AP, 49 k",
        "three EmulateLSS networks in NumPy",
        lambda: [network(x) for network in three],
        lambda: rsd(LRG),
    )
    data, given = jnp.asarray(rsd(LRG)), jnp.array(list(LRG.values()))
    chi2 = jax.jit(jax.value_and_grad(lambda x: (((rsd(dict(zip(LRG, x, strict=True))) - data) / data[0]) ** 2).sum()))
    yield _row(
        "the same, χ² and gradient",
        "jaxeffort's growth solver alone",
        _waiting(peers.jaxeffort_growth(), jnp.array([0.31, 0.67])),
        _waiting(chi2, given),
    )
    for name in ("cleft", "heft"):
        real = cf.load(name).prepare(k=k, z=0.61)
        yield _row(f"`{name}`, 49 k", "our `rsd`", lambda: rsd(LRG), lambda real=real: real(LRG))


def converted() -> Iterator[Row]:
    """Time other packages' networks before and after `convert`."""
    ours = convert("capse", peers.data_folder() / "capse_weights/TT").prepare(ell_factor=True)
    theirs = peers.capse("TT")
    yield _row(
        "converted Capse TT",
        "its network in NumPy",
        lambda: theirs(peers.capse_vector(PLANCK)),
        lambda: ours(PLANCK),
    )
    point = dict(zip("abcdefghij", [3.1, 70, 0.3, 1.5, 0.5, 0.2, 5, 5, 100, 0], strict=True))
    lss = convert(
        "emulatelss",
        peers.emulatelss_file(),
        names=list(point),
        ranges=dict.fromkeys(point, (-1e3, 1e3)),
        k=(1e-3, 0.5),
    ).prepare()
    network = peers.emulatelss()
    yield _row(
        "converted EmulateLSS P0",
        "its network in NumPy",
        lambda: network(np.array([*point.values()], "f4")),
        lambda: lss(point),
    )
    path = Path(find_spec("cosmopower_jax").origin).parent / "trained_models/cmb_tt.pkl"
    values = {"omega_b": 0.0224, "omega_cdm": 0.12, "h": 0.67, "tau_reio": 0.054, "n_s": 0.965, "ln10^{10}A_s": 3.04}
    power = convert(
        "cosmopower", path, ranges={name: (0.5 * value, 1.5 * value) for name, value in values.items()}, log10=True
    ).prepare()
    yield _row(
        "converted CosmoPower TT",
        "cosmopower-jax",
        _waiting(peers.cosmopower("cmb_tt"), jnp.array([*values.values()], "f4")),
        lambda: power(PLANCK),
    )


def _looped(density: Callable[[Any], Any], x: Any) -> Callable[[], Any]:
    """Return 100 gradients in a row, as a sampler takes them, with no cost for each call."""
    return _waiting(jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, x: x + 1e-16 * jax.grad(density)(x), x)), x)


def _peer_nuts(density: Callable[[Any], Any], start: Any) -> float:
    """Return the effective samples per CPU second of blackjax's NUTS with a dense mass matrix, after its warm-up."""
    scale = jnp.array(
        [0.017, 0.0045, 0.6, 1.5e-4, 0.0014, 0.008, 0.0025], "f4"
    )  # so that its warm-up succeeds in float32
    scaled = lambda y: density(start + scale * y)  # noqa: E731
    (state, tuned), _ = blackjax.window_adaptation(blackjax.nuts, scaled, is_mass_matrix_diagonal=False).run(
        jax.random.key(0), 0 * start, 1000
    )
    step = blackjax.nuts(scaled, **tuned).step
    run = jax.jit(
        lambda keys: jax.lax.scan(lambda state, key: (new := step(key, state)[0], new.position), state, keys)[1]
    )
    keys = jax.random.split(jax.random.key(1), (4, 500))
    run(keys[0]).block_until_ready()
    clock = time.process_time()
    draws = np.array([run(own) for own in keys])
    return mixing(np.moveaxis(draws, 2, 0))[0].min() / (time.process_time() - clock)


def likelihoods() -> Iterator[Row]:
    """Time gradients and sampling. Ours run in float64, as `fit` does."""
    density = peers.capse_planck()
    start = jnp.append(peers.capse_vector(PLANCK), 1.0)
    posterior = inference.read_analysis("planck-lite").posterior()
    with jax.enable_x64(True):
        x = jnp.asarray(posterior.typical())
        ours = _waiting(jax.jit(jax.value_and_grad(posterior)).lower(x).compile(), x)
        theirs = _waiting(jax.jit(jax.value_and_grad(density)).lower(start).compile(), start)
        yield _row("Planck-lite log-posterior and gradient", "Capse's networks in JAX", theirs, ours)
        yield _row(
            "the same, 100 times in a compiled loop",
            "the same",
            _looped(density, start),
            _looped(posterior, x),
        )
    chains = inference.sample(posterior, method="nuts", draws=1000)
    peer = _peer_nuts(density, start)
    rate = min(chains.statistics[name]["ess"] for name in posterior.names) / chains.facts["sampling_cpu_seconds"]
    yield (
        "Planck-lite NUTS, effective samples per CPU second",
        "the same, with blackjax",
        f"{peer:.0f}/s",
        f"{rate:.0f}/s",
        f"{rate / peer:.1f}×",
    )
    spt = inference.read_analysis("spt3g-2018").posterior()
    with jax.enable_x64(True):
        x = jnp.asarray(spt.typical())
        theirs = peers.candl_spt(
            dict(zip(spt.names, x, strict=True)), cf.load("cmb")(PLANCK, lmax=3200, ell_factor=True)
        )
        yield _row(
            "SPT-3G 2018, value and gradient",
            "candl, without its theory",
            theirs,
            _waiting(jax.jit(jax.value_and_grad(spt)), x),
        )


def start_up() -> Iterator[Row]:
    """Time a first result in a new process."""
    numpy, ours = (
        seconds(lambda code=code: subprocess.run([sys.executable, "-c", code], check=True), 1.0)
        for code in ("import numpy", f"import cosmoflash; cosmoflash.load('cmb').prepare(lmax=5000)({PLANCK})")
    )
    yield (
        "first result in a new process",
        "`import numpy`",
        shown(numpy),
        shown(ours),
        f"{ours / numpy:.1f} times as long",
    )

"""Every model through every way in, on small and large inputs, beside the limit that its weights and result set."""

import os
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from timing import LRG, PLANCK, seconds, shown

import cosmoflash as cf
from cosmoflash import inference
from cosmoflash.core.portable import Band, Dense
from cosmoflash.training.recipe import Recipe
from cosmoflash.training.simulate import simulate

Row = tuple[str, ...]
EXAMPLES = Path(__file__).parents[1] / "examples"
_FEW = np.array([0.02, 0.1, 0.2])
_MANY = np.linspace(0.01, 0.3, 5000)
_REDSHIFTS = np.linspace(0, 2, 200)
JOBS = [
    ("cmb", "ℓ ≤ 30", {"lmax": 30}),
    ("cmb", "ℓ ≤ 10,000", {"lmax": 10_000}),
    ("background", "1 z", {"z": 0.5}),
    ("background", "200 z", {"z": _REDSHIFTS}),
    ("matter", "3 k", {"k": _FEW, "z": 0.5}),
    ("matter", "HMcode, 5000 k", {"k": _MANY, "z": 0.5, "kind": "hmcode"}),
    ("matter", "3 k, 200 z", {"k": _FEW, "z": _REDSHIFTS}),
    ("rsd", "3 k", {"k": _FEW, "z": 0.5, "fiducial": 0.31}),
    ("rsd", "5000 k", {"k": _MANY, "z": 0.5, "fiducial": 0.31}),
    ("rsd", "3 k, 200 z", {"k": _FEW, "z": _REDSHIFTS, "fiducial": 0.31}),
    ("recon", "3 k", {"k": _FEW, "z": 0.5, "fiducial": 0.31}),
    ("cleft", "3 k", {"k": _FEW, "z": 0.5}),
    ("cleft", "5000 k", {"k": _MANY, "z": 0.5}),
    ("heft", "3 k", {"k": _FEW, "z": 0.5}),
    ("heft", "5000 k", {"k": _MANY, "z": 0.5}),
]
SINGLE = (
    "Model",
    "Size",
    "`prepare`",
    "Direct call",
    "θ* and σ8 in",
    "Row of a batch",
    "JAX value",
    "JAX gradient",
    "Limit",
)


def _weights(record: Any) -> int:
    """Return how many non-zero weights a forward pass reads."""
    if isinstance(record, Dense | Band):
        return np.count_nonzero(record.values)
    if not isinstance(record, tuple):
        return 0
    return (
        _weights(record[0])
        if record and isinstance(record[0], Band) and not hasattr(record, "_fields")
        else sum(map(_weights, record))
    )


def _limit(predict: Any, redshifts: int) -> float:
    """Return the time of a matrix-vector product with as many weights, for each z, and of writing the result."""
    matrix, vector = np.ones((256, 256)), np.ones(256)
    result = sum(np.size(leaf) for leaf in jax.tree.leaves(predict(PLANCK)))
    return seconds(lambda: matrix @ vector, 0.02) * _weights(
        predict.program.weights
    ) / matrix.size * redshifts + seconds(lambda: np.ones(result), 0.02)


def single() -> Iterator[Row]:
    """Time one cosmology."""
    stand_ins = {name: value for name, value in PLANCK.items() if name not in ("H0", "logA")} | {
        "thetastar": 0.01041,
        "sigma8": 0.81,
    }
    for name, size, options in JOBS:
        emulator = cf.load(name)
        predict = emulator.prepare(**options)
        point = LRG if name in ("rsd", "cleft", "heft") else PLANCK
        batch = point | {"H0": np.linspace(66, 69, 100)}
        total = jax.jit(
            lambda x, predict=predict, point=point: sum(
                jnp.sum(leaf) for leaf in jax.tree.leaves(predict(point | {"H0": x[0], "ns": x[1]}))
            )
        )
        x, gradient = jnp.array([67.0, 0.96]), jax.jit(jax.grad(total))
        calls = (
            lambda: predict(point),
            lambda: emulator(point, **options),
            lambda: predict(stand_ins),
            lambda: predict(batch),
            lambda: total(x).block_until_ready(),
            lambda: gradient(x).block_until_ready(),
        )
        times = [seconds(call, 0.08) for call in calls]
        times[3] /= 100
        yield f"`{name}`", size, *map(shown, times), shown(_limit(predict, np.size(options.get("z", 0))))


BATCHES = ("Job", "Rows", "One core, a row", "All cores, a row", "Gain", "Memory beyond the result")


def batches(cores: set[int]) -> Iterator[Row]:
    """Time batches on one core and on all."""
    jobs = {
        "`cmb`, ℓ ≤ 500": cf.load("cmb").prepare(lmax=500),
        "`rsd`, 49 k": cf.load("rsd").prepare(k=np.linspace(0.01, 0.25, 49), z=0.5, fiducial=0.31),
    }
    for job, predict in jobs.items():
        for rows in (1, 30, 1000, 100_000):
            batch, times = PLANCK | {"H0": np.linspace(62, 72, rows)}, []
            for allowed in (cores, {min(cores)}):
                os.sched_setaffinity(0, allowed)
                times.append(seconds(lambda: predict(batch)) / rows)
            tracemalloc.start()
            result = predict(batch)
            now, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            del result
            yield (
                job,
                f"{rows:,}",
                shown(times[1]),
                shown(times[0]),
                f"{times[1] / times[0]:.2f}×",
                f"{(peak - now) / 1e6:.0f} MB",
            )


LATE = ("desi-dr2-bao", "pantheon-plus", "union3", "des-dovekie")
LIKELIHOODS = ("Analysis", "Parameters", "Value, NumPy in", "Value and gradient, JAX")


def likelihoods() -> Iterator[Row]:
    """Time log-posteriors in float64."""
    for name in (
        "act-dr6",
        "act-dr4",
        "planck",
        "planck-desi-w0wa",
        *(EXAMPLES / f"{name}.yaml" for name in ("abacus-lrg", "boss", "lrg-x-planck")),
        *LATE,
    ):
        analysis = inference.Analysis(likelihoods=[name]) if name in LATE else inference.read_analysis(name)
        posterior = analysis.posterior()
        x = posterior.typical()
        with jax.enable_x64(True):
            slope = jax.jit(jax.value_and_grad(posterior))
            on_device = jnp.asarray(x)
            both = seconds(lambda: slope(on_device)[1].block_until_ready())
        yield f"`{Path(name).stem}`", str(len(x)), shown(seconds(lambda: posterior(x))), shown(both)


OTHERS = ("Job", "Time", "Baseline", "Its time")


def others() -> Iterator[Row]:
    """Time derived observables, the command line, the plug-ins and `simulate`."""
    rsd = cf.load("rsd")
    xi = rsd.prepare_projected(cf.Projection.correlation(np.arange(30, 150, 5)), z=0.61, fiducial=0.31)
    yield "ξ0, ξ2, ξ4 at 24 separations", shown(seconds(lambda: xi(LRG))), "", ""
    z = np.linspace(0.3, 0.9, 40)
    limber = cf.load("cleft").prepare_limber(z=z, dndz=np.exp(-(((z - 0.6) / 0.1) ** 2)), ell=np.arange(50, 400, 25))
    yield "Limber C_ℓ^gg and C_ℓ^κg", shown(seconds(lambda: limber(LRG))), "", ""
    commands = (
        ("-m", "cosmoflash", "predict", "cmb", *(f"{name}={value}" for name, value in PLANCK.items())),
        ("-c", "import numpy"),
    )
    ours, numpy = (
        seconds(lambda own=own: subprocess.run([sys.executable, *own], check=True, capture_output=True), 1)
        for own in commands
    )
    yield "`cosmoflash predict cmb`, to text", shown(ours), "`import numpy`", shown(numpy)
    yield "Cobaya step: C_ℓ to 2508, 7 distances, from θ", *_cobaya()
    if "COSMOSIS_PREFIX" in os.environ:
        yield "CosmoSIS step: `examples/cosmosis.ini`", shown(_cosmosis()), "", ""
    yield "`simulate`, a point of 10⁵ with a trivial solver", shown(_simulated(100_000)), "", ""


def _cosmosis() -> float:
    code = (
        "import os, timeit, cosmosis, cosmoflash.cosmosis as own;"
        "os.environ['COSMOFLASH_MODULE'] = os.path.dirname(own.__file__) + '/cosmoflash_interface.py';"
        "pipeline = cosmosis.LikelihoodPipeline('cosmosis.ini');"
        "print(min(timeit.repeat(lambda: pipeline.run_parameters(pipeline.start_vector()), number=10)) / 10)"
    )
    python = Path(os.environ["COSMOSIS_PREFIX"]) / "bin/python"
    return float(subprocess.check_output([python, "-c", code], cwd=EXAMPLES).split()[-1])


def _simulated(points: int) -> float:
    recipe = {"solver": {"name": "builtins:dict"}, "parameters": {"a": (0, 1)}, "design": {"whole": {"runs": points}}}
    with tempfile.TemporaryDirectory() as folder:
        return timeit.timeit(lambda: simulate(Recipe.model_validate(recipe), folder), number=1) / points


def _cobaya() -> Row:
    from cobaya.model import get_model

    z = np.array([0.3, 0.5, 0.7, 0.9, 1.3, 1.5, 2.3])
    needs = {
        "Cl": {"tt": 2508, "te": 2508, "ee": 2508},
        "Hubble": {"z": z},
        "angular_diameter_distance": {"z": z},
        "rdrag": None,
    }
    point = {name: value for name, value in PLANCK.items() if name != "H0"} | {"cosmomc_theta": 0.010409}
    params = {name: {"prior": {"min": 0, "max": 10}} for name in point}

    def read(_self: Any) -> float:
        return (
            _self.provider.get_Cl(ell_factor=True)["tt"][2]
            + _self.provider.get_Hubble(z)[0]
            + _self.provider.get_angular_diameter_distance(z)[0]
        )

    with_theory = {
        "theory": {"cosmoflash.cobaya.Cosmoflash": None},
        "likelihood": {"read": {"external": read, "requires": needs}},
    }
    times = []
    for info in (with_theory, {"likelihood": {"one": None, "read": lambda ns: 0.0}}):
        model = get_model(info | {"params": params}, debug=40)
        times.append(seconds(lambda model=model: model.logposterior(point, cached=False)))
    return shown(times[0]), "Cobaya with no theory", shown(times[1])

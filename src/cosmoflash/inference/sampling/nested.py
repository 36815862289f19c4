"""Nested sampling with nautilus (Lange 2023, arXiv:2306.16923), which needs no gradient and no start."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from cosmoflash.core.portable import Floats
from cosmoflash.inference.density import Density
from cosmoflash.inference.sampling.checkpoint import Checkpoint
from cosmoflash.inference.sampling.convergence import effective_for_widths
from cosmoflash.inference.sampling.settings import Progress, Sampled, Sampler

MOST_PARAMETERS = 30
"""Up to which the default falls back on this method."""
_LIVE, _BATCH = 1500, 256
_MOST_CALLS = 4_000_000
_LIVE_SHARE = 0.01  # of the evidence, at which the exploration ends
_FEWEST_EFFECTIVE = 4000
_DRAWS_FOR_AN_EFFECTIVE_ONE = 3


def _nautilus(density: Density, seed: int, state: Path) -> Any:
    """Return the sampler, which resumes from any ``state``. A lone parameter gets an idle twin."""
    import nautilus

    def log_likelihood(x: Floats) -> Floats:
        return np.asarray(density.details(x)[0] - density.space.log_prior(x))

    sampler = nautilus.Sampler(
        lambda unit: density.space.from_unit_cube(unit[:, : density.size]),
        log_likelihood,
        n_dim=max(density.size, 2),
        n_live=_LIVE,
        n_networks=2,
        neural_network_kwargs={"n_iter_no_change": 4},  # training takes most of its time
        n_batch=_BATCH,
        vectorized=True,
        seed=seed,
        filepath=state,
    )
    sampler.filepath = None  # or it would write after every batch
    return sampler


def sample_nested(
    density: Density, softness: Floats, settings: Sampler, checkpoint: Checkpoint, progress: Progress
) -> Sampled:
    """Return draws of equal weight. The facts have the logarithm of the density's integral, as ``log_integral``."""
    stored, wanted = checkpoint.stored("nested"), max(_FEWEST_EFFECTIVE, 1.5 * settings.min_ess)
    started = time.process_time() - float(stored.get("cpu_seconds", 0))
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch) / "nautilus.hdf5"
        if stored:
            state.write_bytes(stored["state"].tobytes())
        sampler = _nautilus(density, settings.seed, state)

        def arrays() -> dict[str, Any]:
            sampler.write(state, overwrite=True)
            return {"state": np.fromfile(state, np.uint8), "cpu_seconds": time.process_time() - started}

        done = False
        while sampler.n_like < _MOST_CALLS:
            done = sampler.run(
                _LIVE_SHARE, n_eff=wanted, n_like_max=sampler.n_like + 8 * _BATCH, discard_exploration=True
            )
            checkpoint.save("nested", arrays, now=done)
            if done:
                x, log_weights, _ = sampler.posterior()
                for_widths = effective_for_widths(density.space.flattened(x), np.exp(log_weights))
                if (wanted := max(wanted, for_widths.max())) <= sampler.n_eff:
                    break
            exploring = "nested sampling, calls", sampler.n_like, 0
            progress(*(("effective samples", int(sampler.n_eff), int(wanted)) if sampler.explored else exploring))
    x, log_weights, _ = sampler.posterior()
    rng, effective = np.random.default_rng([settings.seed, 5]), max(float(sampler.n_eff), 1.0)
    count = settings.chains * max(10, int(_DRAWS_FOR_AN_EFFECTIVE_ONE * effective / settings.chains))
    chosen = np.searchsorted(np.cumsum(np.exp(log_weights))[:-1], (np.arange(count) + rng.random()) / count)
    facts = {"divergences": 0, "sampling_cpu_seconds": time.process_time() - started, "calls": int(sampler.n_like)}
    facts |= {"importance_ess": 1 / (1 / effective + 0.5 / count), "converged": bool(done)}
    u = density.space.unconstrain(x[rng.permutation(chosen)], softness).reshape(settings.chains, -1, density.size)
    return Sampled(u, facts | {"log_integral": (float(sampler.log_z), effective**-0.5)})

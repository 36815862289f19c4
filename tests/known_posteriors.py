"""Small posteriors whose moments and evidence are known, by quadrature on a grid."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from cosmoflash.inference import Posterior, uniform


def bump(x, y, centre, width):
    return -0.5 * (((x - centre[0]) / width[0]) ** 2 + ((y - centre[1]) / width[1]) ** 2) - np.log(np.prod(width))


SHAPES = {
    "near modes": lambda x, y: jnp.logaddexp(bump(x, y, (-1, 0), (0.3, 0.5)), bump(x, y, (1.2, 1), (0.4, 0.2)) - 1),
    "far modes": lambda x, y: jnp.logaddexp(bump(x, y, (-7, 6), (0.05, 0.1)), bump(x, y, (8, -7), (0.2, 0.1)) - 1.5),
    "a light mode": lambda x, y: jnp.logaddexp(bump(x, y, (0, 0), (0.3, 0.3)), bump(x, y, (7, 3), (0.1, 0.3)) - 3.5),
    "a spike": lambda x, y: jnp.logaddexp(bump(x, y, (0, 0), (1, 1)), bump(x, y, (5, -4), (0.04, 0.04)) - 0.5),
    "a banana": lambda x, y: bump(x, y - 0.8 * x**2, (0, -7), (1.2, 0.06)),
    "a ridge into a prior's end": lambda x, y: bump(x, y - 0.9 * x, (-5, -1.5), (2.2, 0.012)),
    "a ring": lambda x, y: -0.5 * ((jnp.hypot(x, y) - 4) / 0.1) ** 2 + 0.2 * x,
    "a funnel": lambda x, y: -0.5 * x**2 - 0.5 * (y * jnp.exp(-0.7 * x)) ** 2 - 0.7 * x,
    "a wall": lambda x, y: bump(x, y, (1, 1), (0.7, 1)) + jnp.where(x + 0.71 * y < 1, 0, jnp.nan),
    "a pile-up": lambda x, y: bump(x, y - 0.5 * x, (-11, 3), (0.8, 0.3)),
}
"""Each is ln L of x and y, which are uniform from −10 to 10. A further parameter ``t`` follows y, within 0.1."""


@cache
def posterior_of(shape):
    def log_likelihood(cosmology):
        x, y, t = (cosmology[name] for name in "xyt")
        return SHAPES[shape](x, y) - 0.5 * ((t - y) / 0.1) ** 2

    return Posterior(log_likelihood, {"x": uniform(-10, 10), "y": uniform(-10, 10), "t": uniform(-20, 20)})


@cache
def truth_of(shape):
    """Return the mean and the width of x and y, and ln Z."""
    axis = (np.arange(2000) + 0.5) / 100 - 10
    x, y = np.meshgrid(axis, axis)
    with jax.enable_x64(True):
        weights = np.nan_to_num(np.exp(np.asarray(SHAPES[shape](x, y))))
    means = np.array([np.average(values, weights=weights) for values in (x, y)])
    widths = np.sqrt([np.average(values**2, weights=weights) for values in (x, y)] - means**2)
    return means, widths, np.log(weights.mean() * 0.1 * np.sqrt(2 * np.pi) / 40)


def errors_of(shape, chains):
    """Return the worst error of a mean in σ, the worst relative error of a width, and the error of any ln Z."""
    means, widths, log_evidence = truth_of(shape)
    draws = np.array([chains[name].ravel() for name in "xy"])
    return (
        np.abs((draws.mean(axis=1) - means) / widths).max(),
        np.abs(draws.std(axis=1) / widths - 1).max(),
        abs(chains.facts.get("log_evidence", log_evidence) - log_evidence),
    )

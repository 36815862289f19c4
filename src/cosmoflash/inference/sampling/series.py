"""Sample galaxy posteriors on a local series of their models, then resample with the emulators themselves.

A galaxy model is quadratic in its bias, and smooth in a few cosmological parameters. Near the posterior a polynomial
gives it at a small share of the cost, and the importance weights remove what error is left.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from cosmoflash.core.portable import NUMPY, Array, Floats, Namespace
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.suppliers import Prediction
from cosmoflash.inference.compiling import outermost, slope_of
from cosmoflash.inference.optimise import Gaussian, constrained
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.sampling.polynomial import levelled, monomials, term_count
from cosmoflash.parameters import target_of

_HIGHEST_DEGREE, _MOST_TERMS = 7, 130
_WIDEN = 1.5  # the series is fitted over this many times the Gaussian's width
_SPARE = 2.5  # cosmologies for each term
_TRIALS, _TOLERANCE = 30, 0.05  # the median error of ln p up to which the series is used
_ROUNDING, _WEAKEST_COMPONENT = 1e-9, 2e-5


class LocalSeries(NamedTuple):
    """Stands in for the two methods of `Posterior` that samplers use."""

    unbounded: Callable[..., Array]
    slope: Callable[..., tuple[float, Floats]]


class Inputs(NamedTuple):
    """Some of the sampled parameters, and the scale of a polynomial in them."""

    centre: Floats
    whiten: Floats

    @classmethod
    def of(cls, x: Floats, chosen: list[bool]) -> "Inputs":
        """Whiten the chosen columns of some draws."""
        whiten = np.zeros((len(chosen), sum(chosen)))
        whiten[chosen] = np.linalg.inv(np.linalg.qr(x[:, chosen] - x[:, chosen].mean(axis=0), "r"))
        return cls(x.mean(axis=0), _WIDEN * np.sqrt(len(x)) * whiten)

    def __call__(self, xp: Namespace, x: Array) -> Array:
        """Return the chosen parameters, whitened."""
        return xp.matmul(x - self.centre, self.whiten)


def _rows(bias: Inputs, probes: Floats, solve: Floats, values: Floats) -> Callable[[Array, Array], Array]:
    """Return one sample's model as a function of x and of the cosmology's monomials.

    ``values`` has an axis each for the cosmologies, the ``probes`` of bias, the model's rows and the data. ``solve``
    turns the first into the monomials' coefficients.
    """
    design = monomials(NUMPY, bias(NUMPY, probes), 2)
    values = np.einsum("qp,cprd->cqrd", np.linalg.pinv(design), values, optimize=True)
    size = np.abs(values).max(axis=(0, 3))
    scale = size.max(axis=0)
    product, row = np.nonzero(size > _ROUNDING * scale)  # most rows do not depend on the bias
    pick, place = np.eye(size.shape[0])[:, product], np.diag(scale)[:, row]
    matrix = (values[:, product, row] / scale[row, None]).reshape(len(values), -1)
    left, strengths, right = np.linalg.svd(matrix, full_matrices=False)
    kept = strengths > _WEAKEST_COMPONENT * strengths[0]
    left, right = solve @ (left * strengths)[:, kept], right[kept]

    def rows(x: Array, cosmology: Array) -> Array:
        weights = JAX.matmul(monomials(JAX, bias(JAX, x), 2), pick)
        return JAX.matmul(place * weights, JAX.matmul(JAX.matmul(cosmology, left), right).reshape(len(row), -1))

    return rows


def _typical_error(posterior: Posterior, gaussian: Gaussian, series: LocalSeries, trials: Floats) -> float:
    """Return the median error of ln p, as it would be at the posterior's own draws.

    Trials that miss a curved ridge fit the data far worse, and that multiplies an error by the size of the residual.
    """
    exact = np.array([posterior.slope(u, gaussian.softness)[0] for u in (gaussian.centre, *trials)])
    with np.errstate(invalid="ignore"):
        errors = np.abs(exact[1:] - [series.slope(u, gaussian.softness)[0] for u in trials])
        errors /= np.sqrt(np.maximum(2 * (exact[0] - exact[1:]) / trials.shape[1], 1))
    return float(np.median(np.where(np.isfinite(errors), errors, np.inf)))


def local_series(posterior: Posterior, gaussian: Gaussian) -> LocalSeries | None:
    """Return a fast and close log density, or None if there are no galaxies or no series is close."""
    samples, rng = posterior.term.samples, np.random.default_rng(0)
    if not samples:
        return None

    def draws(count: int, width: float) -> Floats:
        return gaussian.centre + width * rng.normal(size=(count, len(gaussian.centre))) @ gaussian.root.T

    slow = [target_of(name) in posterior.box.keys() - {"tau"} for name in posterior.names]
    degree = max(order for order in range(1, _HIGHEST_DEGREE + 1) if term_count(sum(slow), order) <= _MOST_TERMS)
    count = int(_SPARE * term_count(sum(slow), degree)) + len(slow)
    x = constrained(posterior, draws(count, _WIDEN), gaussian.softness)
    quadratics = max(term_count(len(set(sample.inputs) & set(posterior.names)), 2) for sample in samples)
    probes = constrained(posterior, draws(quadratics + 2, 1.0), gaussian.softness)

    def models(cosmology: Array, probe: Array) -> list[Array]:
        point = posterior.cosmology([(cosmology if is_slow else probe)[place] for place, is_slow in enumerate(slow)])
        return [sample.model(point) for sample in samples]

    at_probes = outermost(jax.vmap(models, (None, 0)))
    values = [np.array(of_sample) for of_sample in zip(*(at_probes(cosmology, probes) for cosmology in x), strict=True)]
    usable = np.all([np.isfinite(of_sample).all(axis=(1, 2, 3)) for of_sample in values], axis=0)
    if usable.sum() < count / 2:
        return None
    inputs = Inputs.of(x[usable], slow)
    solve = np.linalg.pinv(monomials(NUMPY, levelled(NUMPY, inputs(NUMPY, x[usable])), degree))
    models_near = {
        sample.model: _rows(
            Inputs.of(probes, [name in sample.inputs for name in posterior.names]),
            probes,
            solve,
            of_sample[usable],
        )
        for sample, of_sample in zip(samples, values, strict=True)
    }

    def approximation(x: Array) -> dict[Prediction, Array]:
        cosmology = monomials(JAX, levelled(JAX, inputs(JAX, x)), degree)
        return {model: rows(x, cosmology) for model, rows in models_near.items()}

    unbounded = partial(posterior.unbounded, approximation=approximation)
    series = LocalSeries(unbounded, slope_of(unbounded))
    return series if _typical_error(posterior, gaussian, series, draws(_TRIALS, 1.0)) < _TOLERANCE else None


def resampled(log_weights: Floats, seed: int) -> tuple[NDArray[np.intp], float]:
    """Return which draws of each chain to take, in their order, and the weights' effective share of the draws."""
    weights = softmax(np.nan_to_num(log_weights, neginf=-1e300), axis=1)
    steps = (np.arange(weights.shape[1]) + np.random.default_rng(seed).random()) / weights.shape[1]
    chosen = np.array([np.searchsorted(total / total[-1], steps) for total in weights.cumsum(axis=1)])
    return chosen, float(1 / (weights.shape[1] * (weights**2).sum(axis=1)).max())

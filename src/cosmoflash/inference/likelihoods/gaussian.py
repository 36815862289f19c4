"""Gaussian algebra that the likelihoods share."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag, cholesky, solve_triangular

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX


def whitening(covariance: Floats, mocks: int | None = None) -> Floats:
    """Return W with χ² = |r @ W|². ``mocks`` applies the factor of Hartlap et al. (2007, astro-ph/0608064)."""
    size = len(covariance)
    if mocks is not None and mocks <= size + 2:
        raise InputError(f"{mocks} mocks cannot give the inverse covariance of {size} values.")
    factor = 1.0 if mocks is None else (mocks - size - 2) / (mocks - 1)
    return np.sqrt(factor) * solve_triangular(cholesky(covariance, lower=True), np.eye(size), lower=True).T


def correlation_of(whiten: Floats, sigma: Floats) -> float:
    """Return the mean of the diagonal of the inverse correlation matrix, with any Hartlap factor, given `whitening`."""
    return float(np.mean((whiten**2).sum(axis=1) * sigma**2))


def gram(symmetric: Floats) -> Callable[[Array], Array]:
    """Return x ↦ x A xᵀ, for a vector or for rows. One product with A serves both the value and the gradient."""

    @jax.custom_jvp
    def form(x: Array) -> Array:
        return JAX.matmul(JAX.matmul(x, symmetric), x.T)

    @form.defjvp
    def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        applied = JAX.matmul(primals[0], symmetric)
        half = JAX.matmul(applied, tangents[0].T)
        return JAX.matmul(applied, primals[0].T), half + half.T

    return form


def banded_gram(covariance: Floats) -> Callable[[Array], Array]:
    """Return x ↦ x C⁻¹ xᵀ for rows, by forward substitution in blocks as wide as the band of C."""
    width = max(1, *np.subtract(*np.nonzero(covariance)))
    spare = -len(covariance) % width
    lower = cholesky(block_diag(np.eye(width), covariance, np.eye(spare)), lower=True)
    steps = []
    for start in range(width, len(lower), width):
        before, own = np.hsplit(lower[start : start + width, start - width : start + width], 2)
        steps.append(solve_triangular(own, np.c_[np.eye(width), -before], lower=True).T)

    def substituted(before: Array, block: tuple[Array, Array]) -> tuple[Array, Array]:
        return (whitened := JAX.matmul(jnp.hstack([block[0], before]), block[1])), whitened

    def form(x: Array) -> Array:
        blocks = jnp.pad(x, ((0, 0), (0, spare))).reshape(len(x), -1, width).swapaxes(0, 1)
        whitened = jax.lax.scan(substituted, jnp.zeros_like(blocks[0]), (blocks, np.array(steps)))[1]
        whitened = whitened.swapaxes(0, 1).reshape(len(x), -1)
        return JAX.matmul(whitened, whitened.T)

    return form


def linear_chi2(design: Floats, data: Floats) -> Callable[[Array], Array]:
    """Return x ↦ |x @ design − data|², in whichever form costs less."""
    if len(design) > 2 * len(data):
        return lambda x: ((JAX.matmul(x, design) - data) ** 2).sum()
    form, moment = gram(design @ design.T), 2 * design @ data

    def chi2(x: Array) -> Array:
        if jnp.result_type(x) != jnp.float64:  # the expanded square cancels six digits
            return ((JAX.matmul(x, design) - data) ** 2).sum()
        return form(x) - JAX.matmul(x, moment) + data @ data

    return chi2


def marginalised(rows: Array) -> tuple[Array, Array, Array]:
    """Integrate unit-normal coefficients out of a model that is linear in them.

    Parameters
    ----------
    rows
        The products, under the data's precision, of the residual and then of each template with one another.

    Returns
    -------
    ln L, the coefficients' posterior mean, and the Cholesky factor of their posterior precision.
    """
    root = jnp.linalg.cholesky(rows[1:, 1:] + jnp.eye(len(rows) - 1))
    half = jax.scipy.linalg.solve_triangular(root, rows[1:, 0], lower=True)
    mean = jax.scipy.linalg.solve_triangular(root.T, half)
    return -0.5 * (rows[0, 0] - half @ half) - jnp.log(jnp.diag(root)).sum(), mean, root


def misfit(rows: Array, mean: Array) -> Array:
    """Return the χ² of the data alone, with the coefficients of `marginalised` at their posterior ``mean``."""
    return rows[0, 0] - mean @ (rows[1:, 0] + mean)

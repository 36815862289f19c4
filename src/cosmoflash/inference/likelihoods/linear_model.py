"""Galaxy likelihoods: blocks of data, with parameters that enter linearly integrated out."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import PositiveInt

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array
from cosmoflash.core.tracing import JAX
from cosmoflash.inference.likelihoods.base import GIVEN_ROWS, Block, Bound, Likelihood, Panel, Priors, Source
from cosmoflash.inference.likelihoods.gaussian import marginalised, whitening
from cosmoflash.inference.priors import Prior
from cosmoflash.inference.theory import Point, Theory
from cosmoflash.readers.arrays import read_covariance


class Galaxies(Likelihood):
    """Samples with one covariance, over all their data in order, before any cut.

    Attributes
    ----------
    covariance_scale
        Multiplies the covariance, for another volume.
    mocks
        How many mocks the covariance came from, to apply the Hartlap factor.
    marginalise
        Integrate out each linear parameter that has an untruncated normal prior. Chains still get draws of it.
    """

    covariance: Source
    covariance_scale: float = 1.0
    mocks: PositiveInt | None = None
    marginalise: bool = True

    def blocks(self, theory: Theory) -> Sequence[Block]:
        """Return each sample's block."""
        raise NotImplementedError

    def nuisances(self) -> tuple[Priors, set[str]]:
        """Return every nuisance parameter's prior, and the names of the linear ones."""
        raise NotImplementedError

    def _integrated(self) -> dict[str, tuple[float, float]]:
        priors, linear = self.nuisances()
        own = {name: prior for name, prior in priors.items() if name in linear and isinstance(prior, Prior)}
        return {
            name: prior.normal for name, prior in own.items() if self.marginalise and prior.normal and not prior.uniform
        }

    def priors(self) -> Priors:
        """Return the priors of the parameters that are sampled or fixed."""
        integrated = self._integrated()
        return {name: prior for name, prior in self.nuisances()[0].items() if name not in integrated}

    def bind(self, theory: Theory) -> Bound:
        """Return the likelihood."""
        blocks, integrated = self.blocks(theory), self._integrated()
        keep = np.concatenate([block.keep for block in blocks])
        if self.covariance_scale <= 0 or not all(block.keep.any() for block in blocks):
            raise InputError("covariance_scale must be positive, and the cuts must leave every sample some data.")
        covariance = self.covariance_scale * read_covariance(self.covariance, len(keep), keep)
        whiten = whitening(covariance, self.mocks)
        data = np.concatenate([block.data for block in blocks])[keep]
        centre, width = np.array(list(integrated.values())).reshape(-1, 2).T

        def rows(point: Point) -> Array:
            """Return the model at the centres of the integrated priors, then its change for 1σ of each."""
            values = {**point, **dict(zip(integrated, centre, strict=True))}
            parts = []
            for block in blocks:
                changes = np.array([[0.0, *(name == own for own in block.linear)] for name in integrated])
                at_centre = jnp.array([1.0, *(values[name] for name in block.linear)])
                mix = jnp.vstack([at_centre, width[:, None] * changes.reshape(-1, len(at_centre))])
                own = point[GIVEN_ROWS][block.model] if GIVEN_ROWS in point else block.model(point)
                parts.append(JAX.matmul(mix, own))
            return jnp.hstack(parts)

        def solve(point: Point) -> tuple[Array, Array, Array]:
            own = rows(point)
            whitened = JAX.matmul(own.at[0].set(data - own[0]), whiten)
            return (
                marginalised(JAX.matmul(whitened, whitened.T))
                if integrated
                else (-0.5 * (whitened**2).sum(), centre, centre)
            )

        def recover(point: Point, key: Array) -> dict[str, Array]:
            if not integrated:
                return {}
            _, mean, root = solve(point)
            draw = mean + jax.scipy.linalg.solve_triangular(root.T, jax.random.normal(key, mean.shape))
            return dict(zip(integrated, centre + width * draw, strict=True))

        def panels(point: Point) -> list[Panel]:
            model = np.append(1, solve(point)[1]) @ np.asarray(rows(point))
            sigma = np.sqrt(np.diag(covariance))
            x, labels = (np.concatenate([getattr(block, field) for block in blocks])[keep] for field in ("x", "labels"))
            axes = {label: block.axis for block in blocks for label in block.labels[block.keep]}
            return [
                Panel(label, axis, *(values[labels == label] for values in (x, data, sigma, model)))
                for label, axis in axes.items()
            ]

        return Bound(lambda point: solve(point)[0], panels, recover=recover, blocks=blocks)


def merged_priors(defaults: Priors, given: Priors, suffix: str) -> dict[str, Prior | float]:
    """Return a sample's priors under their full names, refusing a name that its model lacks."""
    if unknown := [name for name in given if name not in defaults]:
        raise InputError(f"the sample {suffix} has no parameter {', '.join(unknown)}; it has {', '.join(defaults)}.")
    return {f"{name}_{suffix}": prior for name, prior in {**defaults, **given}.items()}

"""Galaxy likelihoods: samples, with parameters that enter linearly integrated out."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import PositiveInt

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Likelihood, LikelihoodTerm, Panel, Priors, SampleData, Source
from cosmoflash.inference.likelihoods.gaussian import marginalised, whitening
from cosmoflash.inference.priors import Prior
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

    def sample_data(self, supplier: Supplier) -> Sequence[SampleData]:
        """Return each sample's data and model."""
        raise NotImplementedError

    def nuisances(self) -> tuple[Priors, set[str]]:
        """Return every nuisance parameter's prior, and the names of the linear ones."""
        raise NotImplementedError

    def marginalised_priors(self) -> dict[str, Prior]:
        """Return the untruncated normal priors of the linear parameters, unless ``marginalise`` is off."""
        priors, linear = self.nuisances()
        return {
            name: prior
            for name, prior in priors.items()
            if self.marginalise and name in linear and isinstance(prior, Prior) and prior.normal and not prior.uniform
        }

    def priors(self) -> Priors:
        """Return the priors of the parameters that are sampled or fixed."""
        integrated = self.marginalised_priors()
        return {name: prior for name, prior in self.nuisances()[0].items() if name not in integrated}

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return the likelihood."""
        samples, integrated = self.sample_data(supplier), self.marginalised_priors()
        keep = np.concatenate([sample.keep for sample in samples])
        if self.covariance_scale <= 0 or not all(sample.keep.any() for sample in samples):
            raise InputError("covariance_scale must be positive, and the cuts must leave every sample some data.")
        covariance = self.covariance_scale * read_covariance(self.covariance, len(keep), keep)
        whiten = whitening(covariance, self.mocks)
        data = np.concatenate([sample.data for sample in samples])[keep]
        centre, width = np.array([prior.normal for prior in integrated.values()]).reshape(-1, 2).T

        def rows(cosmology: Cosmology) -> Array:
            """Return the model at the centres of the integrated priors, then its change for 1σ of each."""
            centres = dict(zip(integrated, centre, strict=True))
            parts = []
            for sample in samples:
                changes = np.array([[0.0, *(name == other for other in sample.linear)] for name in integrated])
                at_centre = jnp.array(
                    [1.0, *(centres[name] if name in centres else cosmology[name] for name in sample.linear)]
                )
                mix = jnp.vstack([at_centre, width[:, None] * changes.reshape(-1, len(at_centre))])
                parts.append(JAX.matmul(mix, cosmology.shared(sample.model)))
            return jnp.hstack(parts)

        def solve(cosmology: Cosmology) -> tuple[Array, Array, Array]:
            model = rows(cosmology)
            whitened = JAX.matmul(model.at[0].set(data - model[0]), whiten)
            return (
                marginalised(JAX.matmul(whitened, whitened.T))
                if integrated
                else (-0.5 * (whitened**2).sum(), centre, centre)
            )

        def recover(cosmology: Cosmology, key: Array) -> dict[str, Array]:
            if not integrated:
                return {}
            _, mean, root = solve(cosmology)
            draw = mean + jax.scipy.linalg.solve_triangular(root.T, jax.random.normal(key, mean.shape))
            return dict(zip(integrated, centre + width * draw, strict=True))

        def panels(cosmology: Cosmology) -> list[Panel]:
            model = np.append(1, solve(cosmology)[1]) @ np.asarray(rows(cosmology))
            sigma = np.sqrt(np.diag(covariance))
            x, labels = (
                np.concatenate([getattr(sample, field) for sample in samples])[keep] for field in ("x", "labels")
            )
            axes = {label: sample.axis for sample in samples for label in sample.labels[sample.keep]}
            return [
                Panel(label, axis, *(values[labels == label] for values in (x, data, sigma, model)))
                for label, axis in axes.items()
            ]

        return LikelihoodTerm(lambda cosmology: solve(cosmology)[0], panels, recover=recover, samples=samples)


def merged_priors(defaults: Priors, given: Priors, suffix: str) -> dict[str, Prior | float]:
    """Return a sample's priors under their full names, refusing a name that its model lacks."""
    if unknown := [name for name in given if name not in defaults]:
        raise InputError(f"the sample {suffix} has no parameter {', '.join(unknown)}; it has {', '.join(defaults)}.")
    return {f"{name}_{suffix}": prior for name, prior in {**defaults, **given}.items()}

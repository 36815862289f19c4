"""Galaxy likelihoods: samples, with parameters that enter linearly integrated out."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import PositiveInt

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import (
    Curve,
    DataVector,
    Likelihood,
    LikelihoodTerm,
    Priors,
    SampleData,
    Source,
)
from cosmoflash.inference.likelihoods.distances.compressed import QUANTITIES, panel_of
from cosmoflash.inference.likelihoods.gaussian import correlation_of, marginalised, misfit, whitening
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
        whiten, sigma = whitening(covariance, self.mocks), np.sqrt(np.diag(covariance))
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

        def model(cosmology: Cosmology) -> Array:
            deviations = (np.array([cosmology[name] for name in integrated]) - centre) / width
            return np.append(1, deviations) @ np.asarray(rows(cosmology))

        def term(data: Floats) -> LikelihoodTerm:
            def products(cosmology: Cosmology) -> Array:
                found = cosmology.shared(rows)
                whitened = JAX.matmul(found.at[0].set(data - found[0]), whiten)
                return JAX.matmul(whitened, whitened.T)

            def solved(cosmology: Cosmology) -> tuple[Array, Array, Array]:
                return marginalised(cosmology.shared(products))

            def recover(cosmology: Cosmology, normals: Mapping[str, Array]) -> dict[str, Array]:
                _, mean, root = cosmology.shared(solved)
                draw = jax.scipy.linalg.solve_triangular(root.T, jnp.array([normals[name] for name in integrated]))
                return dict(zip(integrated, centre + width * (mean + draw), strict=True))

            def curves(cosmology: Cosmology) -> list[Curve]:
                mean = cosmology.shared(solved)[1] if integrated else []
                theory = np.append(1, mean) @ np.asarray(cosmology.shared(rows))
                return _curves(samples, data, sigma, theory)

            plain = LikelihoodTerm(
                lambda cosmology: -0.5 * products(cosmology)[0, 0],
                curves,
                samples=samples,
                guards=[sample.model for sample in samples if sample.axis == "ℓ"],
                data=DataVector(data, sigma, model, term, correlation_of(whiten, sigma)),
            )
            if not integrated:
                return plain
            return plain._replace(
                log_likelihood=lambda cosmology: cosmology.shared(solved)[0],
                recover=recover,
                misfit=lambda cosmology: misfit(cosmology.shared(products), cosmology.shared(solved)[1]),
                log_occam=lambda cosmology: -jnp.log(jnp.diag(cosmology.shared(solved)[2])).sum(),
            )

        return term(np.concatenate([sample.data for sample in samples])[keep])


def _curves(samples: Sequence[SampleData], *columns: Floats) -> list[Curve]:
    """Return a curve for each quantity of each sample, given the kept data, their errors and their model."""
    curves, start = [], 0
    for sample in samples:
        labels = sample.labels[sample.keep]
        kept = sample.x[sample.keep], *(values[start : start + len(labels)] for values in columns)
        start += len(labels)
        for label in dict.fromkeys(labels.tolist()):
            quantity = label.rstrip("0123456789")
            legend = f"ℓ = {label[len(quantity) :]}" * (quantity != label)
            if label in QUANTITIES:
                quantity, legend = panel_of(label), QUANTITIES[label].legend
            curves.append(Curve(sample.name, sample.axis, quantity, legend, *(part[labels == label] for part in kept)))
    return curves


def merged_priors(defaults: Priors, given: Priors, suffix: str) -> dict[str, Prior | float]:
    """Return a sample's priors under their full names, refusing a name that its model lacks."""
    if unknown := [name for name in given if name not in defaults]:
        raise InputError(f"the sample {suffix} has no parameter {', '.join(unknown)}; it has {', '.join(defaults)}.")
    return {f"{name}_{suffix}": prior for name, prior in {**defaults, **given}.items()}

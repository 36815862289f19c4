"""Baryon acoustic oscillations from DESI DR2 (arXiv:2503.14738)."""

import jax.numpy as jnp
import numpy as np

from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import Curve, DataVector, Likelihood, LikelihoodTerm
from cosmoflash.inference.likelihoods.gaussian import whitening
from cosmoflash.observables.expansion import HUBBLE_LENGTH
from cosmoflash.readers.arrays import read_covariance
from cosmoflash.readers.folder import data_file

_STEM = "desi_bao_dr2/desi_gaussian_bao_ALL_GCcomb"
_POWERS = {"DM_over_rs": (1, 0, 0), "DH_over_rs": (0, 1, 0), "DV_over_rs": (2 / 3, 1 / 3, 1 / 3)}  # of D_M, D_H and z


class DESIBAO(Likelihood):
    """Thirteen distances over the sound horizon, at seven redshifts."""

    label = "desi-dr2-bao"

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return the Gaussian likelihood."""
        table = np.genfromtxt(data_file(f"{_STEM}_mean.txt"), dtype=str)
        (z, data), kinds = table[:, :2].astype(float).T, table[:, 2]
        covariance = read_covariance(data_file(f"{_STEM}_cov.txt"), len(z))
        distinct, place = np.unique(z, return_inverse=True)
        background = supplier.background(distinct)
        whiten, sigma = whitening(covariance), np.sqrt(np.diag(covariance))
        across, along, of_z = np.array([_POWERS[kind] for kind in kinds]).T
        exponents = np.vstack([np.eye(len(distinct))[:, place] * across, -np.eye(len(distinct))[:, place] * along])

        def model(cosmology: Cosmology) -> Array:
            found = background(cosmology)
            logs = jnp.log(jnp.concatenate([found["transverse_distance"], found["hubble"] / (100 * HUBBLE_LENGTH)]))
            return jnp.exp(JAX.matmul(logs, exponents)) * z**of_z / found["rdrag"]

        def term(data: Floats) -> LikelihoodTerm:
            def curves(cosmology: Cosmology) -> list[Curve]:
                columns = z, data, sigma, np.asarray(model(cosmology))
                return [
                    Curve(self.label, "z", "distance", f"$D_{kind[1]}$", *(values[kinds == kind] for values in columns))
                    for kind in _POWERS
                ]

            return LikelihoodTerm(
                lambda cosmology: -0.5 * (JAX.matmul(data - model(cosmology), whiten) ** 2).sum(),
                curves,
                data=DataVector(data, sigma, model, term),
            )

        return term(data)

"""Find out what users' functions read, by tracing them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import jax
import numpy as np

from cosmoflash.core.errors import UnavailableError
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.base import LikelihoodTerm


class Needs(NamedTuple):
    """The names that were ``read``, and those that had to be added to the given ones, as ``missing``."""

    read: set[str]
    missing: list[str]


def traced_needs(
    term: LikelihoodTerm, supplier: Supplier, fixed: Mapping[str, float], varied: Collection[str]
) -> Needs:
    """Trace each undeclared function, with further parameters until it lacks none. The supplier sees its requests."""
    needs = Needs(set(), [])

    def call_each(values: dict[str, jax.Array]) -> None:
        cosmology = Cosmology.of_point({**fixed, **values}, supplier)
        for function in term.undeclared:
            function(cosmology)
        needs.read.update(cosmology.read)

    while term.undeclared:
        try:
            with jax.enable_x64(True):
                jax.eval_shape(call_each, dict.fromkeys((*varied, *needs.missing), np.float64(0)))
            break
        except UnavailableError as error:
            if not (new := [name for name in error.missing if name not in (*fixed, *varied, *needs.missing)]):
                raise
            needs.missing.extend(new)
    return needs

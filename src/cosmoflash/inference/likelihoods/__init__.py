"""Differentiable likelihoods, written from their published definitions.

Any class with a ``label`` in any module of this package is found under that label, and under its own name.
"""

import importlib
import pkgutil

from cosmoflash.inference.likelihoods.base import Joint, Likelihood
from cosmoflash.inference.likelihoods.function import from_function

LIKELIHOODS: dict[str, type[Likelihood]] = {
    kind.label: kind
    for module in pkgutil.walk_packages(__path__, f"{__name__}.")
    for kind in vars(importlib.import_module(module.name)).values()
    if isinstance(kind, type) and issubclass(kind, Likelihood) and vars(kind).get("label")
}
"""Each likelihood under the name that an analysis file uses."""
CLASSES = {kind.__name__: kind for kind in LIKELIHOODS.values()}
__all__ = ["LIKELIHOODS", "Joint", "Likelihood", "from_function"]
__all__ += CLASSES
globals().update(CLASSES)

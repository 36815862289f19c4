"""How each kind of emulator turns solver output into what its networks learn, and how its error is measured."""

import importlib
from typing import Any

from cosmoflash.training.recipe import Recipe
from cosmoflash.training.schemes.base import Scheme

_SCHEMES = {
    "background": "background:BackgroundScheme",
    "cmb": "cmb:CMBScheme",
    "matter": "matter:MatterScheme",
    "rsd": "galaxies:RSDScheme",
    "recon": "galaxies:ReconScheme",
    "cleft": "galaxies:CLEFTScheme",
    "heft": "galaxies:HEFTScheme",
    "plain": "plain:PlainScheme",
    "plain-cmb": "plain:PlainCMBScheme",
    "taylor": "taylor:TaylorScheme",
}


def scheme_for(recipe: Recipe, emulator: Any = None) -> Scheme:
    """Return the scheme of a recipe's model. With an ``emulator``, it admits what that does."""
    module, name = _SCHEMES[recipe.model].split(":")
    scheme: Scheme = getattr(importlib.import_module(f"{__name__}.{module}"), name)(recipe)
    scheme.tensors |= emulator.contents.tensors if emulator else {}
    return scheme

"""What to sample when an analysis has only BAO, growth rates and supernovae, and says nothing of the early universe."""

from collections.abc import Collection
from typing import NamedTuple

from cosmoflash.cosmology.late_distances import LateDistances
from cosmoflash.inference.likelihoods.base import Likelihood
from cosmoflash.inference.priors import Prior, uniform
from cosmoflash.parameters import AMPLITUDES, TABLE, Reach, reach_of, target_of

_PRIORS = {
    "omegam": uniform(0.01, 0.99),
    "hrdrag": uniform(10, 1000),
    "rdrag": uniform(10, 1000),
    "H0": uniform(20, 100),
    "sigma8": uniform(0.2, 2),
}
"""Those on the geometry are DESI's (arXiv:2404.03002)."""


class LateModel(NamedTuple):
    """The ``defaults`` of the parameters that are not stated, and the names that the result depends on.

    With ``growth`` the emulators predict, at typical values of what the data do not measure.
    """

    defaults: dict[str, Prior | float]
    read: set[str]
    growth: bool
    notes: list[str]


def late_model(likelihood: Likelihood, stated: Collection[str], derived_priors: Collection[str]) -> LateModel | None:
    """Return the model in which the data are not calibrated, unless the data or the parameters need more."""
    measured = likelihood.late_parameters()
    if measured is None or not LateDistances.takes(stated) or set(derived_priors) - {"w+wa", "omegam"}:
        return None
    if "hrdrag" in measured and ("H0" in measured or not {"H0", "h", "rdrag"}.isdisjoint(stated)):
        measured = measured - {"hrdrag"} | {"H0", "rdrag"}
    taken = set(map(target_of, stated))
    defaults: dict[str, Prior | float] = {
        name: prior for name, prior in _PRIORS.items() if name in measured and target_of(name) not in taken
    }
    if "sigma8" not in measured:
        scales = {"H0", "h", "hrdrag", "rdrag"}
        read = measured | {name for name in stated if name not in scales and reach_of(name) == Reach.GEOMETRY}
        return LateModel(defaults, read, False, [])
    if "rdrag" in measured or "logA" in taken - set(map(target_of, AMPLITUDES & set(stated))):
        return None
    held = {
        name: TABLE[name].typical for name in ("ombh2", "ns", "H0") if name not in taken | set(map(target_of, defaults))
    }
    note = f"these data do not measure {', '.join(held)}; growth, which hardly depends on them, takes typical values"
    return LateModel(defaults | held, set(), True, [note])

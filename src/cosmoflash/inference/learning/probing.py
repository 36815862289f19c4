"""Find out which of an analysis's parameters a solver takes, by running it."""

import re
from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from cosmoflash import parameters
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.inference.learning.first_guess import with_typical_values
from cosmoflash.inference.priors import Prior, Space
from cosmoflash.training.solvers import GRIDS
from cosmoflash.training.worker import Job, Outcome, evaluate

_QUANTILES = (0.5, 0.25, 0.75, 0.05, 0.95)  # of the priors, until the solver works at one
_ROUNDING = 1e-10


class Probed(NamedTuple):
    """A run at a typical point, why each other name is not in it, and how many runs this took."""

    point: dict[str, float]
    returned: dict[str, Floats]
    unused: dict[str, str]
    runs: int


def _value(name: str, prior: Prior | float, quantile: float, *, typical: bool) -> float:
    """Return a value of the parameter that ``name`` sets."""
    target = parameters.target_of(name)
    if parameters.is_stand_in(name):
        return parameters.TABLE[target].typical * (1 if typical else 1.01)
    if isinstance(prior, Prior):
        low, value, high = (Space([prior]).from_unit_cube(np.array([share]))[0] for share in (0.03, quantile, 0.97))
        if (usual := parameters.typical_value(name)) is not None:
            usual = np.clip(usual, low, high)
            value = usual if typical else usual + 0.05 * ((low if usual > value else high) - usual)
    else:
        value = prior if typical else 1.1 * prior + 0.1 * (prior == 0)
    convert = parameters.ALIASES[name].convert if name in parameters.ALIASES else None
    return float(convert(np, value) if convert else value)


def _same(one: Outcome, other: dict[str, Floats]) -> bool:
    return not isinstance(one, str) and all(
        name in one and one[name].shape == values.shape and np.allclose(one[name], values, rtol=_ROUNDING, atol=0)
        for name, values in other.items()
    )


def probe(job: Job, executor: Executor, stated: Mapping[str, Prior | float], doubtful: Collection[str]) -> Probed:
    """Run the solver at a typical point, and again with each ``doubtful`` parameter changed.

    One that the solver refuses by name, or that changes nothing, is left out.
    """

    def outcome(point: dict[str, float]) -> Outcome:
        return evaluate(job, [(point, {})]).outcomes[0]

    unused, runs, quantiles = dict[str, str](), 0, list(_QUANTILES)
    while True:
        point = with_typical_values(
            {
                parameters.target_of(name): _value(name, prior, quantiles[0], typical=True)
                for name, prior in stated.items()
                if name not in unused
            }
        )
        found, runs = executor.submit(outcome, point).result(), runs + 1
        if not isinstance(found, str):
            break
        unknown = re.search(r"(?i)(unrecognized|unexpected|unknown|did not read)(.*)", found)
        if refused := [name for name in point if unknown and name in doubtful and name in re.split(r"\W+", unknown[2])]:
            unused |= dict.fromkeys(refused, found)
        elif not (quantiles := quantiles[1:]):
            raise InputError(f"the solver {job.name} fails wherever it was tried; at {point} it {found}")
    names = [name for name in doubtful if name not in unused]
    other = quantiles[0] + 0.2 * (1 if quantiles[0] <= 0.5 else -1)
    changed = (point | {parameters.target_of(name): _value(name, stated[name], other, typical=False)} for name in names)
    for name, result in zip(names, executor.map(outcome, changed), strict=True):
        if _same(result, found):
            unused[name] = "returns the same whatever its value"
    point = {name: value for name, value in point.items() if name not in unused or name in parameters.REQUIRED}
    returned = {name: values if name in GRIDS else values[0] for name, values in found.items()}
    return Probed(point, returned, unused, runs + len(names))

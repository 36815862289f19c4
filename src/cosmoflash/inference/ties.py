"""Parameters that are tied to others by name."""

from collections.abc import Mapping
from typing import Any

from cosmoflash.core.errors import InputError
from cosmoflash.inference.priors import Prior
from cosmoflash.parameters import DEFAULTS, target_of


def untied(parameters: Mapping[str, Any], defaults: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the priors and fixed values, and the parameter that each other one equals in the end.

    One that is tied to a fixed parameter is fixed too. ``defaults`` are the likelihoods' own priors.
    """
    given = {name: value for name, value in parameters.items() if not isinstance(value, str)}
    taken = {target_of(name) for name in parameters}
    known = {name: value for name, value in DEFAULTS.items() if name not in taken} | {**defaults, **given}
    ties = {}
    for name in parameters.keys() - given.keys():
        path = [name]
        while isinstance(parameters.get(path[-1]), str):
            path.append(parameters[path[-1]])
            if path[-1] in path[:-1]:
                raise InputError(f"the ties {' to '.join(path)} go in a circle; give one of them a prior or a value.")
        if path[-1] in known and not isinstance(known[path[-1]], Prior):
            given[name] = known[path[-1]]
        else:
            ties[name] = path[-1]
    return {name: given[name] for name in parameters if name in given}, dict(sorted(ties.items()))

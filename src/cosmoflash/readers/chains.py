"""Chains in GetDist's text format."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from cosmoflash import parameters
from cosmoflash.core.errors import InputError, needs_extra
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import Floats

ROOT = "chain"
"""The stem of the chain files in a folder that `cosmoflash fit` wrote."""

_BURN_IN = 0.3
_DERIVED = {"omegam": ("omega_m", "omegam"), "sigma8": ("sigma_8", "sigma8"), "S8": ("s_8", "s8"), "rdrag": ("rs_d",)}


class WeightedDraws(NamedTuple):
    """Columns by name, their weights, the bounds that priors set on any of them, and the names that were sampled."""

    columns: dict[str, Floats]
    weights: Floats
    bounds: dict[str, tuple[float, float]]
    sampled: list[str]


def _under_our_names(samples: dict[str, Floats]) -> dict[str, Floats]:
    """Add the columns that a chain has under an alias, or under CosmoMC's, CLASS's or CosmoSIS's names."""
    found = {name.rpartition("--")[2].lower(): values for name, values in samples.items()}
    if "h0" in found and found["h0"].mean() < 2:  # CosmoSIS's h0 is h
        found["h"] = found.pop("h0")
    found |= {"as": found["a_s"]} if "a_s" in found else {}
    if "omega_b" in found and found["omega_b"].mean() > 0.035:  # Ω_b, or MontePython's 100 ω_b
        del found["omega_b"]
    columns = {}
    for name in parameters.TABLE:
        aliases = [alias for alias in parameters.ALIASES if parameters.target_of(alias) == name]
        others = [other for code in ("chains", "class", "cosmosis") for other in parameters.names_in(code, name)]
        if spelling := next((other for other in (name, *others, *aliases) if other.lower() in found), None):
            convert = parameters.ALIASES[spelling].convert if spelling in parameters.ALIASES else None
            columns[name] = convert(np, found[spelling.lower()]) if convert else found[spelling.lower()]
    derived = {name: found[other] for name, others in _DERIVED.items() for other in others if other in found}
    return samples | derived | columns


def read_chain(path: PathLike, burn_in: float | None = None) -> WeightedDraws:
    """Return the draws in a fit's folder or under a GetDist file root, under their own names and under ours.

    ``burn_in`` is the share of each chain to drop. By default it is 0.3, or 0 for a fit, which has had its warm-up.
    """
    with needs_extra("fit"):
        from getdist import chains, loadMCSamples

    chains.print_load_details = False
    root = Path(path) / ROOT if Path(path).is_dir() else Path(path)
    if burn_in is None:
        burn_in = 0.0 if (root.parent / "summary.json").is_file() else _BURN_IN
    try:
        chain = loadMCSamples(str(root), no_cache=True, settings={"ignore_rows": burn_in})
    except Exception as error:  # GetDist has no common base class for a missing or malformed file
        raise InputError(f"cannot read the chain {root}: {' '.join(str(error).split())}") from None
    given = dict(zip(chain.getParamNames().list(), chain.samples.T, strict=True))
    columns = _under_our_names(given)
    sources = {name: source for name in columns for source in given if columns[name] is given[source]}
    ends = {name: (chain.ranges.getLower(source), chain.ranges.getUpper(source)) for name, source in sources.items()}
    bounds = {
        name: (-np.inf if low is None else low, np.inf if high is None else high) for name, (low, high) in ends.items()
    }
    derived = chain.getParamNames().getDerivedNames()
    return WeightedDraws(columns, chain.weights, bounds, [name for name in columns if sources.get(name) not in derived])

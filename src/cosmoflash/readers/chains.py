"""Chains in GetDist's text format."""

from pathlib import Path

from cosmoflash.core.errors import InputError, needs_extra
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import Floats

ROOT = "chain"
"""The stem of the chain files in a folder that `cosmoflash fit` wrote."""


_BURN_IN = 0.3


def read_chain(path: PathLike, burn_in: float | None = None) -> tuple[dict[str, Floats], Floats]:
    """Return the samples by name, and their weights, from a fit's folder or a GetDist file root.

    ``burn_in`` is the share of each chain to drop. By default it is 0.3, or 0 for a fit, which has had its warm-up.
    """
    with needs_extra("fit"):
        from getdist import loadMCSamples

    root = Path(path) / ROOT if Path(path).is_dir() else Path(path)
    if burn_in is None:
        burn_in = 0.0 if (root.parent / "summary.json").is_file() else _BURN_IN
    try:
        chain = loadMCSamples(str(root), no_cache=True, settings={"ignore_rows": burn_in})
    except Exception as error:  # GetDist has no common base class for a missing or malformed file
        raise InputError(f"cannot read the chain {root}: {' '.join(str(error).split())}") from None
    return dict(zip(chain.getParamNames().list(), chain.samples.T, strict=True)), chain.weights

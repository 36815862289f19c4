"""GetDist's credible limits, and how a paper writes them."""

import logging
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from cosmoflash.core.portable import Floats
from cosmoflash.inference.results.labels import label_of

LEVELS = (68, 95)
LIMITS = ("median", *(f"{side}{level}" for level in LEVELS for side in ("lower", "upper")))
_SYMMETRIC = 0.15  # the relative difference of two errors under which they are written as one
_LEAST_DIGITS, _MOST_DIGITS = 0, 7


@contextmanager
def quietly() -> Iterator[None]:
    """Keep GetDist's remarks on its bins and bandwidths out of a user's log."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def getdist_samples(
    columns: Mapping[str, Floats], bounds: Mapping[str, tuple[float, float]], sampled: Collection[str], **more: Any
) -> Any:
    """Return GetDist's ``MCSamples`` of columns with the shape ``(draws,)`` or ``(chains, draws)``."""
    from getdist import MCSamples, chains

    chains.print_load_details = False
    table = np.stack(list(columns.values()), axis=-1)
    ranges = {name: [end if np.isfinite(end) else None for end in bounds[name]] for name in columns.keys() & bounds}
    return MCSamples(
        samples=list(table) if table.ndim == 3 else table,
        names=[name + "*" * (name not in sampled) for name in columns],
        labels=list(map(label_of, columns)),
        ranges=ranges,
        settings={"contours": [level / 100 for level in LEVELS], "ignore_rows": 0},
        **more,
    )


def limits_of(samples: Any) -> dict[str, dict[str, float | None]]:
    """Return each parameter's `LIMITS`. A side at which the density does not fall off before a bound is None."""
    found: dict[str, dict[str, float | None]] = {}
    with quietly():
        for parameter in samples.getMargeStats().names:
            limits = found[parameter.name] = {"median": float(samples.confidence(parameter.name, 0.5))}
            for level, limit in zip(LEVELS, parameter.limits, strict=False):
                limits[f"lower{level}"] = float(limit.lower) if limit.twotail or limit.onetail_lower else None
                limits[f"upper{level}"] = float(limit.upper) if limit.twotail or limit.onetail_upper else None
    return found


def constraint(figures: Mapping[str, Any], level: int, *, latex: bool = False) -> str:
    """Return the mean with its errors, or a one-sided limit, from a parameter's entry in a summary."""
    mean, std, low, high = (figures[key] for key in ("mean", "std", f"lower{level}", f"upper{level}"))
    if low is None and high is None:
        return "-" if latex else "no limit"
    digits = 1 - int(np.floor(np.log10(std)))
    exponent = 0 if _LEAST_DIGITS - 4 <= digits <= _MOST_DIGITS else int(np.floor(np.log10(max(abs(mean), std))))

    def number(value: float) -> str:
        return f"{round(value / 10.0**exponent, digits + exponent) + 0.0:.{max(digits + exponent, _LEAST_DIGITS)}f}"

    scale = (rf"\times 10^{{{exponent}}}" if latex else f"e{exponent}") * bool(exponent)
    if low is None or high is None:
        return f"< {number(high)}{scale}" if low is None else f"> {number(low)}{scale}"
    above, below = high - mean, mean - low
    if abs(above - below) < _SYMMETRIC * (above + below) / 2:
        sign = r"\pm" if latex else "±"
        text = f"{number(mean)} {sign} {number(std if level == LEVELS[0] else (above + below) / 2)}"
    else:
        up, down = f"+{number(above)}".replace("+-", "-"), f"-{number(below)}".replace("--", "+")
        text = f"{number(mean)}^{{{up}}}_{{{down}}}" if latex else f"{number(mean)} {up} {down}"
    return f"({text}){scale}" if exponent else text


def headline(figures: Mapping[str, Any], *, latex: bool = False) -> str:
    """Return the 68% interval; or where that is one-sided, the 95% limit, which is how papers quote it."""
    if None not in (figures["lower68"], figures["upper68"]):
        return constraint(figures, 68, latex=latex)
    known = figures["lower95"] is not None or figures["upper95"] is not None
    return constraint(figures, 95, latex=latex) + (r"\ (95\%)" if latex else " (95%)") * known

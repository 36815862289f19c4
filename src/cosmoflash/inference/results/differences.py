"""How two fits differ: Δχ² and Δ ln Z if they have the same data, and their tension if they share none."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtri

from cosmoflash import parameters as table
from cosmoflash.inference.likelihoods import LIKELIHOODS
from cosmoflash.readers.chains import WeightedDraws

Facts = Mapping[str, Any]
_DEGENERATE = 1e-6  # the eigenvalue of a correlation matrix under which one parameter is a function of the others


def in_sigma(chi2: float, freedom: int, *, at_a_bound: bool = False) -> float:
    """Return the two-sided Gaussian significance of a χ². A null value on a prior's bound mixes in one degree less.

    That mixture is Chernoff's (1954).
    """
    tails = [chdtrc(degrees, max(chi2, 0)) if degrees else 0.0 for degrees in range(freedom - at_a_bound, freedom + 1)]
    return abs(float(ndtri(max(float(np.mean(tails)), 1e-300) / 2)))


def _by_target(facts: Facts) -> dict[str, tuple[str, Any]]:
    return {table.target_of(name): (name, entry) for name, entry in facts["priors"].items()}


def _penalties(facts: Facts) -> dict[str, Any]:
    """Return the priors that are not flat, which add to χ² at the best fit."""
    entries = {name: entry for name, entry in facts["priors"].items() if isinstance(entry, dict)}
    return {name: entry.get("normal", "log") for name, entry in entries.items() if entry.keys() != {"uniform"}}


def _further_freedom(small: Facts, large: Facts) -> tuple[int, bool] | None:
    """Return how many more parameters a model has than one that it contains, and whether that one lies on a bound."""
    inner, outer, further, at_a_bound = _by_target(small), _by_target(large), 0, False
    for target in inner.keys() | outer.keys():
        default = target, table.DEFAULTS.get(target)
        (inner_name, held), (name, prior) = inner.get(target, default), outer.get(target, default)
        if target.startswith("derived ") or (isinstance(held, dict) and isinstance(prior, dict)):
            continue
        if not isinstance(prior, dict):
            if (inner_name, held) != (name, prior):
                return None
            continue
        further += 1
        if isinstance(held, float) and inner_name == name and prior.get("uniform"):
            low, high = prior["uniform"]
            if not low <= held <= high:
                return None
            at_a_bound |= held in (low, high)
    return (further, at_a_bound) if further else None


def of_models(first: Facts, other: Facts) -> dict[str, float]:
    """Return Δχ², with its significance if one model contains the other, and any Δ ln Z. Each is ``other``'s less."""
    if "data" not in first or sorted(first["data"].values()) != sorted(other.get("data", {}).values()):
        return {}
    ours, theirs = (sorted(facts.get("correlations", {}).values()) for facts in (first, other))
    if ours and theirs and not np.allclose(ours, theirs, rtol=1e-5):
        return {}
    found = {}
    if "fisher" not in (first["method"], other["method"]):
        alike = _penalties(first) == _penalties(other)
        before, after = (facts["chi2_with_priors"] if alike else facts["chi2"]["total"] for facts in (first, other))
        found["delta_chi2"] = after - before
        for sign, pair in ((-1, (first, other)), (1, (other, first))):
            if alike and (nested := _further_freedom(*pair)):
                significance = in_sigma(sign * (after - before), nested[0], at_a_bound=nested[1])
                found |= {"further_parameters": -sign * nested[0], "significance": significance}
    if "log_evidence" in first and "log_evidence" in other:
        found["delta_log_evidence"] = other["log_evidence"] - first["log_evidence"]
        found["delta_log_evidence_error"] = math.hypot(first["log_evidence_error"], other["log_evidence_error"])
    return found


def share_data(first: Facts, other: Facts) -> bool:
    """Return whether two fits are known to have a likelihood in common, whole or cut."""
    ours, theirs = (facts.get("data", {}) for facts in (first, other))
    return bool(ours.keys() & theirs.keys() & LIKELIHOODS.keys() or set(ours.values()) & set(theirs.values()))


def tension(first: WeightedDraws, other: WeightedDraws, names: Sequence[str]) -> float | None:
    """Return the tension in σ of independent Gaussian posteriors, unless some of the parameters are redundant."""
    tables = [(np.array([draws.columns[name] for name in names]), draws.weights) for draws in (first, other)]
    difference = np.subtract(*(np.average(values, axis=1, weights=weights) for values, weights in tables))
    covariance = np.add(*(np.atleast_2d(np.cov(values, aweights=weights)) for values, weights in tables))
    sigma = np.sqrt(np.diag(covariance))
    values, axes = np.linalg.eigh(covariance / sigma / sigma[:, None])
    if values[0] < _DEGENERATE:
        return None
    chi2 = float(((difference / sigma @ axes) ** 2 / values).sum())
    return math.sqrt(chi2) if len(names) == 1 else in_sigma(chi2, len(names))

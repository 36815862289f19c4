"""What a fit reports beside its draws, and the further columns of its chains."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from cosmoflash.core.portable import Floats
from cosmoflash.inference.likelihoods.base import Likelihood, LikelihoodTerm
from cosmoflash.inference.posterior import Posterior
from cosmoflash.inference.results.chains import Chains


def _content(setting: Any) -> Any:
    """Return a digest of the file that a setting names, wherever that lies; or any other setting."""
    if isinstance(setting, str) and os.path.isabs(setting) and os.path.isfile(setting):  # noqa: PTH113, PTH117
        with Path(setting).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return setting


def _fingerprint(likelihood: Likelihood, term: LikelihoodTerm) -> str:
    """Return a digest of the data and their errors, or of a function's name and settings."""
    settings = getattr(likelihood, "settings", None)
    settings = likelihood if settings is None else {name: _content(value) for name, value in settings.items()}
    with np.printoptions(threshold=10**7, precision=5):
        text = repr(term.data[:2]) if term.data else f"{likelihood.title}{settings}"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def facts_at(posterior: Posterior, best: dict[str, float]) -> dict[str, Any]:
    """Return the part of a summary that needs only the best fit."""
    x = posterior.vector(best)
    _, (_, (values,)) = posterior.density.details(x[None])
    members = posterior.term.members
    chi2 = {
        title: {"value": float(value), "points": len(term.data.values) if term.data else None}
        for (title, term), value in zip(members.items(), values, strict=True)
    }
    return {
        "best_fit": best,
        "chi2": {"total": float(values.sum())} | chi2,
        "data": dict(
            zip(members, map(_fingerprint, posterior.likelihood.parts, members.values(), strict=True), strict=True)
        ),
        "correlations": {title: term.data.correlation for title, term in members.items() if term.data},
        "notes": posterior.notes,
        "priors": posterior.priors_in_use(),
    } | posterior.facts()


def chains_of(posterior: Posterior, x: Floats, facts: dict[str, Any]) -> Chains:
    """Return every parameter of draws with the shape ``(chains, draws, size)``."""
    rows = x.reshape(-1, x.shape[-1])
    log_posterior, (further, _) = posterior.density.details(rows, np.random.default_rng([facts["seed"], 8]))
    names = [*posterior.names, *posterior.derived_names, *posterior.likelihood.marginalised_priors()]
    columns = np.c_[rows, further].T.reshape(len(names), *x.shape[:2])
    bounds = {name: prior.bounds for name, prior in posterior.priors.items()}
    return Chains(dict(zip(names, columns, strict=True)), log_posterior.reshape(x.shape[:2]), bounds, facts)

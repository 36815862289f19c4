"""Noise-free data in place of the measured ones, for forecasts and for tests of a pipeline."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from cosmoflash import parameters as table
from cosmoflash.core.errors import InputError
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.late_distances import LateDistances
from cosmoflash.cosmology.suppliers import Emulated, Supplier
from cosmoflash.inference.likelihoods.base import Joint, Likelihood, LikelihoodTerm, Priors
from cosmoflash.inference.priors import Prior, Space
from cosmoflash.inference.ties import untied


class Mocked(Likelihood):
    """A likelihood with another data vector. Its prior on τ stands for data too, so it moves to the mock's ``tau``."""

    original: Likelihood
    values: tuple[float, ...]
    tau: float | None

    @property
    def title(self) -> str:
        """The original's."""
        return self.original.title

    def priors(self) -> Priors:
        """Return the original's."""
        priors = dict(self.original.priors())
        if isinstance(prior := priors.pop("tau", None), Prior) and prior.normal and self.tau is not None:
            priors["tau"] = prior.model_copy(update={"normal": (self.tau, prior.normal[1])})
        return priors

    def late_parameters(self) -> set[str] | None:
        """Return the original's."""
        return self.original.late_parameters()

    def marginalised_priors(self) -> dict[str, Prior]:
        """Return the original's."""
        return self.original.marginalised_priors()

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return the original's likelihood of these values."""
        data = self.original.bind(supplier).data
        assert data is not None
        return data.other(np.array(self.values))


def _filled(likelihood: Joint, mock: Mapping[str, float], parameters: Mapping[str, Any]) -> dict[str, float]:
    """Return the mock's point. What it leaves out is as the analysis fixes it, or at the middle of a prior."""
    defaults = {**likelihood.priors(), **likelihood.marginalised_priors()}
    given, ties = untied(parameters, defaults)
    stated, point = table.targets_of(mock), dict(mock)
    for name, prior in {**defaults, **given}.items():
        if table.target_of(name) in stated or name in ties:
            continue
        if not isinstance(prior, Prior):
            point[name] = prior
        elif (
            name not in table.NAMES or (name == "tau" and prior.normal) or (name == table.FEEDBACK and name in defaults)
        ):
            point[name] = prior.normal[0] if prior.normal else float(Space([prior]).from_unit_cube(np.array([0.5]))[0])
    tied = {name: point.get(source, table.DEFAULTS.get(source)) for name, source in ties.items()}
    return {name: value for name, value in tied.items() if value is not None} | point


def mock_supplier(
    likelihood: Joint, mock: Mapping[str, float], parameters: Mapping[str, Any], emulators: Mapping[str, Any] | None
) -> Supplier:
    """Return the emulators, or the distances alone where those are all that the mock needs."""
    measured = likelihood.late_parameters()
    late = measured is not None and "sigma8" not in measured and LateDistances.takes({**parameters, **mock})
    return (LateDistances if late and not emulators else Emulated)(Emulators(emulators))


def mocked(
    likelihood: Joint,
    mock: Mapping[str, float],
    parameters: Mapping[str, Any],
    supplier: Supplier,
    cosmology_at: Callable[[Mapping[str, float]], Cosmology] | None = None,
) -> tuple[Joint, dict[str, float]]:
    """Return the likelihood of noise-free data at a point, and the whole of that point."""
    late = isinstance(supplier, LateDistances)
    terms = likelihood.bind(supplier).members
    supplier.emulators.settle_neutrinos()
    nuisances = [*likelihood.priors(), *likelihood.marginalised_priors(), *parameters, *["rdrag"] * late]
    for name in mock:
        if name not in nuisances and not supplier.emulators.knows(name):
            raise InputError(f"mock has {name!r}, which nothing reads. {table.advice_on(name, nuisances)}".strip())
    point = _filled(likelihood, mock, parameters)
    cosmology, members = cosmology_at(point) if cosmology_at else Cosmology.of_point(point, supplier), []
    for member, term in zip(likelihood.forms, terms.values(), strict=True):
        if term.data is None:
            raise InputError(f"mock cannot replace the data of {member.title}, which keeps them to itself.")
        try:
            with jax.enable_x64(True):
                values = np.asarray(term.data.model(cosmology))
        except InputError as error:
            raise type(error)(f"in mock: {error}") from None
        tau = cosmology["tau"] if "tau" in likelihood.priors() else None
        members.append(Mocked(original=member, values=values.tolist(), tau=tau))
    note = f"the data are a noise-free mock at {', '.join(f'{name} = {value:g}' for name, value in point.items())}"
    return Joint(members=tuple(members), notes=(*likelihood.notes, note)), point

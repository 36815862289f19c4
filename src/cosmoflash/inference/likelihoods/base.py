"""What every likelihood is, and how they add."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, StringConstraints, ValidationInfo

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import NUMPY, Array, Floats
from cosmoflash.core.prepared import namespace_of
from cosmoflash.inference.exact import GivenSpectra
from cosmoflash.inference.priors import Prior
from cosmoflash.inference.theory import Point, Theory
from cosmoflash.readers.documents import Section
from cosmoflash.readers.folder import data_folder


def _located(source: Any, info: ValidationInfo) -> Any:
    """Make a path absolute. It starts from the analysis file's folder, or after ``data:`` from the data folder."""
    if not isinstance(source, str | os.PathLike):
        return source
    text = os.fspath(source)
    folder = (info.context or {}).get("folder", Path())
    return str((data_folder() / text[5:] if text.startswith("data:") else folder / Path(text).expanduser()).absolute())


Source = Annotated[Any, AfterValidator(_located)]
"""A file (text, ``.gz``, ``.npy`` or ``file.npz:key``), or the numbers themselves."""
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=60)]
Priors = Mapping[str, Prior | float]
GIVEN_ROWS = "given rows"
"""The key under which a point may carry the result of each block's ``model``, so that it is not called."""


class Panel(NamedTuple):
    """One curve of data with its errors, and the model."""

    title: str
    axis: str
    x: Floats
    data: Floats
    sigma: Floats
    model: Floats


class Block(NamedTuple):
    """One galaxy sample's data before any cut, and the model of what is kept.

    Attributes
    ----------
    inputs
        The nuisance parameters that ``model`` reads. It is quadratic in them.
    model
        Returns rows: the model with the ``linear`` parameters at zero, then its derivative by each of them.
    """

    data: Floats
    x: Floats
    labels: NDArray[np.str_]
    axis: str
    keep: NDArray[np.bool_]
    inputs: list[str]
    linear: list[str]
    model: Callable[[Point], Array]


class Bound(NamedTuple):
    """A likelihood tied to a theory.

    Attributes
    ----------
    log_prior
        Any prior that couples nuisance parameters.
    recover
        Maps a point and a random key to a draw of the parameters that were marginalised analytically.
    """

    log_likelihood: Callable[[Point], Array]
    panels: Callable[[Point], list[Panel]]
    log_prior: Callable[[Point], Array] = lambda point: 0.0
    recover: Callable[[Point, Array], dict[str, Array]] = lambda point, key: {}
    blocks: Sequence[Block] = ()


class Likelihood(Section):
    """Data and their model. Likelihoods add with ``+``, and calling one with a point gives ln L."""

    label: ClassVar[str] = ""
    skies: ClassVar[frozenset[str]] = frozenset()
    """The patches of sky that a CMB data set covers."""
    measures_tau: ClassVar[bool] = False

    def bind(self, theory: Theory) -> Bound:
        """Fold what can be folded, and return the functions of a point."""
        raise NotImplementedError

    def priors(self) -> Priors:
        """Return the default priors of the nuisance parameters, and any on τ."""
        return {}

    def coverage(self) -> dict[str, tuple[float, float]]:
        """Return the range of ℓ of each CMB spectrum."""
        return {}

    def among(self, others: Sequence["Likelihood"]) -> "Likelihood":
        """Return the form of this likelihood that suits a joint fit."""
        return self

    @property
    def parts(self) -> tuple["Likelihood", ...]:
        """The likelihoods in this sum."""
        return (self,)

    def __add__(self, other: "Likelihood") -> "Joint":
        """Return the joint likelihood."""
        return Joint.of(*self.parts, *other.parts)

    @cached_property
    def _with_shipped(self) -> Callable[[bool], Bound]:
        """Binds a copy for each x64 setting, for the reason in `cosmoflash.core.tracing.afresh`."""
        return cache(lambda x64: self.model_copy(deep=True).bind(Theory()))

    def _evaluate(self, bound: Bound, point: Point) -> Any:
        point = {name: value for name, value in self.priors().items() if not isinstance(value, Prior)} | dict(point)
        if missing := [name for name in self.priors() if name not in point and name != "tau"]:
            raise InputError(f"missing nuisance parameters: {', '.join(missing)}.")
        if namespace_of(*point.values()) is not NUMPY:
            value = bound.log_likelihood(point)
            return jax.numpy.where(jax.numpy.isnan(value), -np.inf, value)
        with jax.enable_x64(True):
            return float(bound.log_likelihood(point))

    def __call__(self, point: Point, /) -> Any:
        """Return ln L, without priors, from the shipped emulators, for CAMB's parameter names and the nuisances."""
        known = Theory().cosmology(point).keys() | self.priors().keys()
        if unknown := [name for name in point if name not in known]:
            raise InputError(
                f"unknown parameters {', '.join(unknown)}; "
                f"a likelihood takes CAMB's names and {', '.join(self.priors())}."
            )
        x64 = jax.enable_x64.value or namespace_of(*point.values()) is NUMPY
        return self._evaluate(self._with_shipped(x64), point)

    def at_spectra(self, spectra: Mapping[str, Floats], /, **nuisances: float) -> Any:
        """Return ln L for given CMB spectra, indexed by ℓ from 0, as ``ell_factor=True`` gives them."""
        return self._evaluate(self.bind(GivenSpectra(spectra)), nuisances)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the settings, and not what was read or compiled."""
        return super().__getstate__() | {"__dict__": {name: getattr(self, name) for name in type(self).model_fields}}


def _refuse_overlap(one: Likelihood, other: Likelihood) -> None:
    mine, theirs = (one.coverage(), other.coverage()) if one.skies & other.skies else ({}, {})
    for spectrum in mine.keys() & theirs.keys():
        (a, b), (c, d) = mine[spectrum], theirs[spectrum]
        if max(a, c) <= min(b, d):
            raise InputError(
                f"{one.label} and {other.label} share sky and both use {spectrum} at ℓ = {max(a, c):.0f} to "
                f"{min(b, d):.0f}, "
                "so they are not independent; cut them apart with lmin, lmax or spectra."
            )
    if type(one) is type(other) and repr(one) == repr(other):
        raise InputError(f"{one.label} is in the analysis twice.")


class Joint(Likelihood):
    """A sum of independent likelihoods. With none, it is the prior alone."""

    members: tuple[Likelihood, ...] = ()

    @classmethod
    def of(cls, *members: Likelihood) -> "Joint":
        """Return the sum, unless two members count the same modes."""
        for pair in combinations(members, 2):
            _refuse_overlap(*pair)
        return cls(members=members)

    @property
    def parts(self) -> tuple[Likelihood, ...]:
        """The likelihoods in this sum."""
        return self.members

    def priors(self) -> Priors:
        """Return each prior once, from the first member that has it. Data that measure τ replace its prior."""
        merged: dict[str, Prior | float] = {}
        for member in self.members:
            merged |= {name: prior for name, prior in member.priors().items() if name not in merged}
        return {
            name: prior
            for name, prior in merged.items()
            if name != "tau" or not any(member.measures_tau for member in self.members)
        }

    def bind(self, theory: Theory) -> Bound:
        """Bind every member."""
        bound = [member.among(self.members).bind(theory) for member in self.members]
        return Bound(
            lambda point: sum((own.log_likelihood(point) for own in bound), 0.0),
            lambda point: [panel for own in bound for panel in own.panels(point)],
            lambda point: sum((own.log_prior(point) for own in bound), 0.0),
            lambda point, key: {
                name: value
                for i, own in enumerate(bound)
                for name, value in own.recover(point, jax.random.fold_in(key, i)).items()
            },
            [block for own in bound for block in own.blocks],
        )

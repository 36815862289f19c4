"""What every likelihood is, and how they add."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, StringConstraints, ValidationInfo

from cosmoflash import parameters
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import NUMPY, Array, Floats
from cosmoflash.core.precision import TwoPrecisions
from cosmoflash.core.prepared import namespace_of
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.suppliers import Emulated, FixedSpectra, Prediction, Supplier
from cosmoflash.inference.priors import Prior
from cosmoflash.readers.documents import Section
from cosmoflash.readers.folder import data_folder


def located(path: str | os.PathLike[str], folder: Path) -> Path:
    """Make a path absolute. It starts from the analysis file's folder, or after ``data:`` from the data folder."""
    text = os.fspath(path)
    return (data_folder() / text[5:] if text.startswith("data:") else folder / os.path.expanduser(text)).absolute()  # noqa: PTH111


def _located(source: Any, info: ValidationInfo) -> Any:
    is_path = isinstance(source, str | os.PathLike)
    return str(located(source, (info.context or {}).get("folder", Path()))) if is_path else source


Source = Annotated[Any, AfterValidator(_located)]
"""A file (text, ``.gz``, ``.npy`` or ``file.npz:key``), or the numbers themselves."""
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=60)]
Priors = Mapping[str, Prior | float]


class Panel(NamedTuple):
    """One curve of data with its errors, and the model."""

    title: str
    axis: str
    x: Floats
    data: Floats
    sigma: Floats
    model: Floats


class SampleData(NamedTuple):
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
    model: Prediction


class LikelihoodTerm(NamedTuple):
    """A likelihood as functions of a `Cosmology`, which holds the nuisance parameters too.

    Attributes
    ----------
    log_prior
        Any prior that couples nuisance parameters.
    recover
        Maps a cosmology and a random key to a draw of the parameters that were marginalised analytically.
    undeclared
        Users' functions, whose needs are known only once they have been called.
    """

    log_likelihood: Callable[[Cosmology], Array]
    panels: Callable[[Cosmology], list[Panel]] = lambda cosmology: []
    log_prior: Callable[[Cosmology], Array] = lambda cosmology: 0.0
    recover: Callable[[Cosmology, Array], dict[str, Array]] = lambda cosmology, key: {}
    samples: Sequence[SampleData] = ()
    undeclared: Sequence[Callable[[Cosmology], Array]] = ()


class Likelihood(Section):
    """Data and their model. Likelihoods and plain functions add with ``+``, and calling one with a point gives ln L."""

    label: ClassVar[str] = ""
    """Its name in an analysis file."""
    skies: ClassVar[frozenset[str]] = frozenset()
    """The patches of sky that a CMB data set covers."""
    measures_tau: ClassVar[bool] = False

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Read the data, ask the supplier for the predictions, and return ln L as a function of the cosmology."""
        raise NotImplementedError

    def priors(self) -> Priors:
        """Return the default priors of the nuisance parameters, and any on τ."""
        return {}

    def marginalised_priors(self) -> dict[str, Prior]:
        """Return the priors of the parameters that are integrated out."""
        return {}

    def coverage(self) -> dict[str, tuple[float, float]]:
        """Return the range of ℓ of each CMB spectrum."""
        return {}

    def among(self, others: Sequence["Likelihood"]) -> "Likelihood":
        """Return the form of this likelihood that suits a joint fit."""
        return self

    def entry(self) -> dict[str, Any]:
        """Return this likelihood as an analysis file lists it."""
        return {self.label: self.model_dump(exclude_unset=True)}

    @property
    def parts(self) -> tuple["Likelihood", ...]:
        """The likelihoods in this sum."""
        return (self,)

    def __add__(self, other: Any) -> "Joint":
        """Return the joint likelihood."""
        return Joint.of(self, other)

    def __radd__(self, other: Any) -> "Joint":
        """Return the joint likelihood."""
        return Joint.of(other, self)

    @cached_property
    def _on_shipped_emulators(self) -> "_Evaluator":
        return _Evaluator(self, None)

    def __call__(self, point: Mapping[str, Any], /) -> Any:
        """Return ln L, without priors, from the shipped emulators, for the cosmological and nuisance parameters."""
        return self._on_shipped_emulators(point)

    def at_spectra(self, spectra: Mapping[str, Floats], /, **nuisances: float) -> Any:
        """Return ln L for given CMB spectra, indexed by ℓ from 0, as ``ell_factor=True`` gives them."""
        return _Evaluator(self, spectra).evaluate(nuisances)[0]

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the settings, and not what was read or compiled."""
        return super().__getstate__() | {"__dict__": {name: getattr(self, name) for name in type(self).model_fields}}

    def __deepcopy__(self, memo: Any = None) -> Any:
        """Copy the settings, and not what was read or compiled."""
        fresh = type(self).__new__(type(self))
        fresh.__setstate__(self.__getstate__())
        return Section.__deepcopy__(fresh, memo)


class _Evaluator(TwoPrecisions):
    """A likelihood on the shipped emulators, or on given spectra."""

    def __init__(self, likelihood: Likelihood, spectra: Mapping[str, Floats] | None) -> None:
        self.likelihood, self.spectra, self.priors = likelihood, spectra, likelihood.priors()
        self.supplier = Emulated(Emulators()) if spectra is None else FixedSpectra(spectra)
        self.term = likelihood.bind(self.supplier)
        self.supplier.emulators.settle_neutrinos()
        self.supplier.emulators.complete = not self.term.undeclared

    def __reduce__(self) -> Any:
        return _Evaluator, (self.likelihood, self.spectra)

    def evaluate(self, point: Mapping[str, Any]) -> tuple[Any, set[str]]:
        """Return ln L, and the names that were read."""
        point = {name: value for name, value in self.priors.items() if not isinstance(value, Prior)} | dict(point)
        if missing := [name for name in self.priors if name not in point and name not in parameters.NAMES]:
            raise InputError(f"missing nuisance parameters: {', '.join(missing)}.")
        cosmology = Cosmology.of_point(point, self.supplier)
        if namespace_of(*point.values()) is not NUMPY:
            value = self.term.log_likelihood(cosmology)
            return jax.numpy.where(jax.numpy.isnan(value), -np.inf, value), cosmology.read
        with jax.enable_x64(True):
            return float(self.term.log_likelihood(cosmology)), cosmology.read

    def __call__(self, point: Mapping[str, Any]) -> Any:
        evaluator = self if namespace_of(*point.values()) is NUMPY else self.in_jax_precision()
        further = [name for name in point if name not in parameters.NAMES and name not in self.priors]
        if not further or self.term.undeclared:
            value, read = evaluator.evaluate(point)
            if not (further := [name for name in further if name not in read]):
                return value
        known = ", ".join(name for name in self.priors if name not in parameters.NAMES) or "none"
        advice = parameters.advice_on(further[0], self.priors) or f"its nuisance parameters are {known}."
        raise InputError(f"this likelihood reads no parameter {', '.join(further)}; {advice}")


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
        raise InputError(f"{one.label or 'a function'} is in the analysis twice.")


class Joint(Likelihood):
    """A sum of independent likelihoods. With none, it is the prior alone."""

    members: tuple[Likelihood, ...] = ()

    @classmethod
    def of(cls, *terms: Any) -> "Joint":
        """Return the sum of likelihoods and of functions of a cosmology, unless two count the same modes."""
        from cosmoflash.inference.likelihoods.function import from_function

        members = [
            part for term in terms for part in (term if isinstance(term, Likelihood) else from_function(term)).parts
        ]
        for pair in combinations(members, 2):
            _refuse_overlap(*pair)
        return cls(members=tuple(members))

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

    def marginalised_priors(self) -> dict[str, Prior]:
        """Return those of every member."""
        return {name: prior for member in self.members for name, prior in member.marginalised_priors().items()}

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Bind every member."""
        terms = [member.among(self.members).bind(supplier) for member in self.members]
        return LikelihoodTerm(
            lambda cosmology: sum((term.log_likelihood(cosmology) for term in terms), 0.0),
            lambda cosmology: [panel for term in terms for panel in term.panels(cosmology)],
            lambda cosmology: sum((term.log_prior(cosmology) for term in terms), 0.0),
            lambda cosmology, key: {
                name: value
                for place, term in enumerate(terms)
                for name, value in term.recover(cosmology, jax.random.fold_in(key, place)).items()
            },
            [sample for term in terms for sample in term.samples],
            [function for term in terms for function in term.undeclared],
        )

"""What every likelihood is, and how they add."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import combinations, product
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, NamedTuple, Self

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
from cosmoflash.cosmology.late_distances import LateDistances
from cosmoflash.cosmology.requests import Prediction
from cosmoflash.cosmology.suppliers import Emulated, FixedSpectra, Supplier
from cosmoflash.inference.priors import Prior
from cosmoflash.readers.documents import Section
from cosmoflash.readers.folder import data_folder, data_sets


def located(path: str | os.PathLike[str], folder: Path) -> Path:
    """Make a path absolute. It starts from the analysis file's folder, or after ``data:`` from the data folder."""
    text = os.fspath(path)
    return (data_folder() / text[5:] if text.startswith("data:") else folder / os.path.expanduser(text)).absolute()  # noqa: PTH111


def _located(source: Any, info: ValidationInfo) -> Any:
    is_path = isinstance(source, str | os.PathLike)
    return str(located(source, (info.context or {}).get("folder", Path()))) if is_path else source


Source = Annotated[Any, AfterValidator(_located)]
"""A file (text, ``.gz``, ``.npy``, ``file.npz:key`` or ``file.h5:path``), or the numbers themselves."""
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=60)]
Priors = Mapping[str, Prior | float]


class Curve(NamedTuple):
    """One curve of data with its errors, and the model. Curves with the same title and axes share a panel."""

    title: str
    axis: str
    quantity: str
    legend: str
    x: Floats
    data: Floats
    sigma: Floats
    model: Floats


class SampleData(NamedTuple):
    """One galaxy sample's data before any cut, and the model of what is kept.

    Attributes
    ----------
    labels
        Each value's quantity, such as ``P2`` or ``gg``.
    inputs
        The nuisance parameters that ``model`` reads.
    model
        Returns rows: the model with the ``linear`` parameters at zero, then its derivative by each of them.
    """

    name: str
    data: Floats
    x: Floats
    labels: NDArray[np.str_]
    axis: str
    keep: NDArray[np.bool_]
    inputs: list[str]
    linear: list[str]
    model: Prediction


class DataVector(NamedTuple):
    """A likelihood's values and their errors, and their noise-free ``model``.

    Attributes
    ----------
    other
        Returns the likelihood of values that ``model`` gave.
    correlation
        One number that tells covariances with the same diagonal apart.
    """

    values: Floats
    sigma: Floats
    model: Prediction
    other: Callable[[Floats], LikelihoodTerm]
    correlation: float = 1.0


def no_factor(cosmology: Cosmology) -> Array:
    """Return the logarithm of one."""
    return 0.0


class LikelihoodTerm(NamedTuple):
    """A likelihood as functions of a `Cosmology`, which holds the nuisance parameters too.

    Attributes
    ----------
    log_prior
        Any prior that couples nuisance parameters, up to a constant.
    recover
        Maps a cosmology, and a unit normal under each one's name, to a draw of the parameters that were integrated out.
    undeclared
        Users' functions, whose needs are known only once they have been called.
    offset
        The constant that the published form of ln L adds to −χ²/2, such as −ln det C/2. A posterior leaves it out.
    misfit
        The χ² of the data, if integrating out parameters adds other terms to ln L.
    log_occam
        The part of ln L that is the volume of those parameters. Without it, ln L is maximised over them.
    members
        The terms of a sum, by name.
    notes
        What results must say about priors that the user did not write.
    guards
        Predictions that refuse, at a plain NumPy point, what they would be too slow to look for in every sample.
    ranges
        The values of some nuisance parameters beyond which there is no prediction.
    """

    log_likelihood: Callable[[Cosmology], Array]
    curves: Callable[[Cosmology], list[Curve]] = lambda cosmology: []
    log_prior: Callable[[Cosmology], Array] = no_factor
    recover: Callable[[Cosmology, Mapping[str, Array]], dict[str, Array]] = lambda cosmology, normals: {}
    samples: Sequence[SampleData] = ()
    undeclared: Sequence[Callable[[Cosmology], Array]] = ()
    data: DataVector | None = None
    offset: float = 0.0
    misfit: Callable[[Cosmology], Array] | None = None
    log_occam: Callable[[Cosmology], Array] = no_factor
    members: Mapping[str, LikelihoodTerm] = MappingProxyType({})
    notes: Sequence[str] = ()
    guards: Sequence[Prediction] = ()
    ranges: Mapping[str, tuple[float, float]] = MappingProxyType({})

    def chi2(self, cosmology: Cosmology) -> Array:
        """Return χ², or for a user's function −2 ln L."""
        return self.misfit(cosmology) if self.misfit else -2 * (self.log_likelihood(cosmology) - self.offset)


def summed(terms: Sequence[LikelihoodTerm]) -> LikelihoodTerm:
    """Return the term of independent data together."""
    return LikelihoodTerm(
        lambda cosmology: sum((term.log_likelihood(cosmology) for term in terms), 0.0),
        lambda cosmology: [curve for term in terms for curve in term.curves(cosmology)],
        lambda cosmology: sum((term.log_prior(cosmology) for term in terms), 0.0),
        lambda cosmology, normals: {
            name: value for term in terms for name, value in term.recover(cosmology, normals).items()
        },
        [sample for term in terms for sample in term.samples],
        [function for term in terms for function in term.undeclared],
        offset=sum(term.offset for term in terms),
        log_occam=lambda cosmology: sum((term.log_occam(cosmology) for term in terms), 0.0),
        notes=[note for term in terms for note in term.notes],
        guards=[guard for term in terms for guard in term.guards],
        ranges={name: ends for term in terms for name, ends in term.ranges.items()},
    )


class Likelihood(Section):
    """Data and their model. Likelihoods and plain functions add with ``+``, and calling one with a point gives ln L."""

    label: ClassVar[str] = ""
    """Its name in an analysis file."""
    skies: ClassVar[frozenset[str]] = frozenset()
    """The patches of sky that a CMB data set covers."""
    objects: ClassVar[tuple[str, ...]] = ()
    """The supernovae or galaxies that other data sets hold too."""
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

    def measures_primary_spectra(self) -> bool:
        """Return whether these data measure the CMB's TT, TE or EE where they normalise a lensing reconstruction."""
        return False

    def late_parameters(self) -> set[str] | None:
        """Return which of omegam, hrdrag, H0 and sigma8 these data measure, if they need no early physics."""
        return None

    def data_sets(self) -> list[str]:
        """Return the sets of ``cosmoflash data`` that it reads."""
        return [self.label] * (self.label in data_sets())

    def among(self, others: Sequence[Likelihood]) -> Likelihood:
        """Return the form of this likelihood that suits a joint fit."""
        return self

    def changed(self, **settings: Any) -> Self:
        """Return this likelihood with other settings. It keeps nothing that this one has read."""
        return type(self)(**{name: getattr(self, name) for name in self.model_fields_set} | settings)

    def entry(self) -> dict[str, Any]:
        """Return this likelihood as an analysis file lists it."""
        return {self.label: self.model_dump(exclude_unset=True)}

    @property
    def title(self) -> str:
        """What results call it."""
        return self.label or type(self).__name__

    @property
    def parts(self) -> tuple[Likelihood, ...]:
        """The likelihoods in this sum."""
        return (self,)

    def __add__(self, other: Any) -> Joint:
        """Return the joint likelihood."""
        return Joint.of(self, other)

    def __radd__(self, other: Any) -> Joint:
        """Return the joint likelihood."""
        return Joint.of(other, self)

    @cached_property
    def _on_shipped_emulators(self) -> _Evaluator:
        return _Evaluator(self, None)

    @cached_property
    def _without_early_physics(self) -> _Evaluator:
        return _Evaluator(self, None, late=True)

    @cached_property
    def _needs_only_distances(self) -> bool:
        measured = self.late_parameters()
        return measured is not None and "sigma8" not in measured

    def __call__(self, point: Mapping[str, Any], /) -> Any:
        """Return ln L, without priors, from the shipped emulators, for the cosmological and nuisance parameters."""
        late = self._needs_only_distances and "omegam" in point and LateDistances.takes(point)
        return (self._without_early_physics if late else self._on_shipped_emulators)(point)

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

    def __init__(self, likelihood: Likelihood, spectra: Mapping[str, Floats] | None, late: bool = False) -> None:
        self.likelihood, self.spectra, self.priors = likelihood, spectra, likelihood.priors()
        self.late = late
        self.supplier = (LateDistances if late else Emulated)(Emulators()) if spectra is None else FixedSpectra(spectra)
        self.term = likelihood.bind(self.supplier)
        self.supplier.emulators.settle_neutrinos()
        self.supplier.emulators.complete = not self.term.undeclared

    def __reduce__(self) -> Any:
        return _Evaluator, (self.likelihood, self.spectra, self.late)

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
        if not further or self.term.undeclared or self.late:
            value, read = evaluator.evaluate(point)
            if not (further := [name for name in further if name not in read]):
                return value
        known = ", ".join(name for name in self.priors if name not in parameters.NAMES) or "none"
        advice = parameters.advice_on(further[0], self.priors) or f"its nuisance parameters are {known}."
        raise InputError(f"this likelihood reads no parameter {', '.join(further)}; {advice}")


def _overlap(one: Likelihood, other: Likelihood) -> str:
    """Return what two likelihoods both count, or nothing."""
    if type(one) is type(other) and repr(one) == repr(other):
        raise InputError(f"{one.label or 'a function'} is in the analysis twice.")
    if objects := set(one.objects) & set(other.objects):
        return f"{one.label} and {other.label} share {min(objects)}"
    mine, theirs = (one.coverage(), other.coverage()) if one.skies & other.skies else ({}, {})
    for spectrum in sorted(mine.keys() & theirs.keys()):
        (a, b), (c, d) = mine[spectrum], theirs[spectrum]
        if max(a, c) <= min(b, d):
            shared = f"{spectrum} at ℓ = {max(a, c):.0f} to {min(b, d):.0f}"
            return f"{one.label} and {other.label} share sky and both use {shared}"
    return ""


def _remedy(one: Likelihood, other: Likelihood) -> str:
    if one.objects or one.measures_tau or other.measures_tau:
        return "use one of them"
    if {one.label, other.label} == {"planck-lite", "act-dr6"}:
        return "use p-act, or cut them apart with lmin, lmax or spectra"
    if one.label.endswith("-lensing") and other.label.endswith("-lensing"):
        return "use joint-lensing alone, which has their covariance"
    return "cut them apart with lmin, lmax or spectra"


class Joint(Likelihood):
    """A sum of independent likelihoods. With none, it is the prior alone."""

    members: tuple[Likelihood, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, *terms: Any, assume_independent: bool = False) -> Joint:
        """Return the sum of likelihoods and of functions of a cosmology.

        Two that count the same modes are refused, unless you ``assume_independent``.
        """
        from cosmoflash.inference.likelihoods.function import from_function

        added = [term if isinstance(term, Likelihood) else from_function(term) for term in terms]
        notes = [note for term in added if isinstance(term, Joint) for note in term.notes]
        pairs = (pair for one, other in combinations(added, 2) for pair in product(one.parts, other.parts))
        for one, other in pairs:
            if not (overlap := _overlap(one, other)):
                continue
            if not assume_independent:
                raise InputError(
                    f"{overlap}, so they are not independent; {_remedy(one, other)}, or set assume_independent."
                )
            notes.append(f"{overlap}, and are assumed to be independent")
        return cls(members=tuple(part for term in added for part in term.parts), notes=tuple(notes))

    @property
    def parts(self) -> tuple[Likelihood, ...]:
        """The likelihoods in this sum."""
        return self.members

    @cached_property
    def forms(self) -> tuple[Likelihood, ...]:
        """Each member, in the form that suits the others."""
        return tuple(member.among(self.members) for member in self.members)

    def late_parameters(self) -> set[str] | None:
        """Return those of every member, if none needs early physics."""
        each = [member.late_parameters() for member in self.members]
        return set().union(*filter(None, each)) if each and None not in each else None

    def priors(self) -> Priors:
        """Return each prior once, from the first member that has it. Data that measure τ replace its prior."""
        merged: dict[str, Prior | float] = {}
        for member in self.forms:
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
        terms = [member.bind(supplier) for member in self.forms]
        titles = [member.title for member in self.members]
        titles = [
            f"{title} {titles[:place].count(title) + 1}" if titles.count(title) > 1 or title == "total" else title
            for place, title in enumerate(titles)
        ]
        return summed(terms)._replace(members=dict(zip(titles, terms, strict=True)))

"""Any two-point statistics of galaxies' shapes and positions and of CMB lensing, from a SACC or 2pt FITS file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from pydantic import Field

from cosmoflash import parameters
from cosmoflash.core.errors import InputError, MissingDataError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.suppliers import Supplier
from cosmoflash.inference.likelihoods.angular import DEFAULT_PRIORS
from cosmoflash.inference.likelihoods.base import (
    Curve,
    DataVector,
    Likelihood,
    LikelihoodTerm,
    Name,
    Priors,
    Source,
    no_factor,
)
from cosmoflash.inference.likelihoods.gaussian import correlation_of, gram, whitening
from cosmoflash.inference.likelihoods.lensing.selection import measured_by, selected
from cosmoflash.inference.priors import Prior, PriorOrValue, uniform
from cosmoflash.observables.angular import tracers
from cosmoflash.observables.angular.redshifts import MOST_SHIFT
from cosmoflash.readers.arrays import read_covariance, require_finite
from cosmoflash.readers.documents import Section
from cosmoflash.readers.two_point import TYPES, Measurements, Row, read_two_point

_SHARED = ("A_IA", "eta_IA")  # among a group's sources
_DEFAULTS: Priors = {"dz": 0.0, "m": 0.0, "A_IA": uniform(-5, 5), "eta_IA": 0.0, "b": uniform(0.5, 5), "s_mag": 0.4}
_REACH = 6.0  # the σ at which a correlated prior ends


class Correlated(Section):
    """A Gaussian prior on several parameters. The ``mean`` is zero by default."""

    parameters: list[Name] = Field(min_length=1)
    covariance: Source
    mean: list[float] | None = None

    def moments(self) -> tuple[Floats, Floats]:
        """Return the mean and the covariance."""
        size = len(self.parameters)
        if self.mean is not None and len(self.mean) != size:
            raise InputError(
                f"the correlated prior on {self.parameters[0]} has {size} parameters and {len(self.mean)} means."
            )
        return np.array(self.mean or np.zeros(size)), read_covariance(self.covariance, size)


class _Used(NamedTuple):
    """The rows that are kept, their covariance, and their tracers with each one's group."""

    rows: list[Row]
    covariance: Floats
    tracers: dict[str, tracers.Tracer]
    groups: dict[str, str]


class TwoPoint(Likelihood):
    """A Gaussian likelihood of the rows of one file. ``docs/lensing.md`` lists the types and the parameters.

    Attributes
    ----------
    spectra
        The types to use, each with any one or two tracers, as in ``xi+`` or ``gamma_t lens_1``. By default all.
    cuts
        For such names, the lowest and the highest angle in arcminutes, multipole or mode; or None to drop them.
    cosebis
        The angles in arcminutes that the COSEBIs span.
    names
        Other names for the file's groups of tracers, as in ``{source: kids}``.
    nuisances
        Priors on single parameters; or, under a name such as ``m``, on that parameter of every tracer.
    """

    label = "two-point"
    data: Source
    spectra: list[str] | None = Field(None, min_length=1)
    cuts: dict[str, tuple[float, float] | None] = Field(default_factory=dict)
    cosebis: tuple[float, float] | None = None
    kind: Literal["hmcode", "halofit", "linear"] = "hmcode"
    bias: Literal["linear", "cleft", "heft"] = "linear"
    names: dict[str, Name] = Field(default_factory=dict)
    nuisances: dict[str, PriorOrValue] = Field(default_factory=dict)
    correlated: list[Correlated] = Field(default_factory=list)

    def _renamed(self, file: Measurements) -> Measurements:
        if unknown := self.names.keys() - (groups := {sample.group for sample in file.samples.values()}):
            raise InputError(f"names has {', '.join(unknown)}; the file's groups are {', '.join(sorted(groups))}.")
        new = {
            name: self.names.get(one.group, one.group) + name.removeprefix(one.group)
            if name.startswith(one.group)
            else name
            for name, one in file.samples.items()
        }
        if len(set(new.values())) < len(new):
            raise InputError("names gives two tracers the same name.")
        samples = {
            new[name]: one._replace(group=self.names.get(one.group, one.group)) for name, one in file.samples.items()
        }
        rows = [row._replace(pair=tuple(new.get(name, name) for name in row.pair)) for row in file.rows]
        return Measurements(samples, rows, file.covariance)

    def _tracer(self, name: str, roles: set[str], file: Measurements) -> tracers.Tracer:
        sample, role = file.samples.get(name), min(roles)
        if len(roles) > 1:
            raise InputError(
                f"the tracer {name} is used both for positions and for shapes, or a pair is in the wrong order."
            )
        if not sample or sample.fault or (role == "k") != (sample.z is None):
            lacking = (
                "has a redshift distribution, but stands for the CMB" if role == "k" else "has no redshift distribution"
            )
            raise InputError(f"the tracer {name} of {self.data} {(sample and sample.fault) or lacking}.")
        if role == "k":
            return tracers.CMBLensing()
        try:
            return (
                tracers.Source(sample.z, sample.dndz)
                if role == "e"
                else tracers.Lens(sample.z, sample.dndz, bias=self.bias)
            )
        except InputError as error:
            raise InputError(f"the tracer {name} of {self.data}: {error}") from None

    @cached_property
    def _used(self) -> _Used:
        if not isinstance(self.data, str):
            raise InputError("data must be the name of a SACC or 2pt FITS file.")
        file = self._renamed(read_two_point(self.data))
        if file.covariance is None or not file.rows:
            raise InputError(f"{self.data} has no covariance, or no data.")
        keep = selected(file.rows, self.spectra, self.all_cuts())
        rows, roles = [row for row, kept in zip(file.rows, keep, strict=True) if kept], dict[str, set[str]]()
        require_finite(np.array([row.value for row in rows]), self.data)
        for row in rows:
            for name, role in zip(row.pair, TYPES[row.type], strict=True):
                roles.setdefault(name, set()).add(role)
        used = {
            name: self._tracer(name, roles[name], file)
            for name in dict.fromkeys((*file.samples, *roles))
            if name in roles
        }
        if self.bias != "linear" and not any(isinstance(tracer, tracers.Lens) for tracer in used.values()):
            raise InputError("bias has no effect, since no galaxies' positions are used.")
        groups = {name: file.samples[name].group for name in used}
        return _Used(rows, read_covariance(file.covariance, len(keep), keep), used, groups)

    def _sources(self) -> dict[str, tuple[str, str]]:
        """Return, for each parameter of each tracer, its kind and the nuisance parameter that sets it."""
        used, defaults = self._used, {**DEFAULT_PRIORS.get(self.bias, {}), **_DEFAULTS}
        return {
            f"{own}_{name}": (own, f"{own}_{used.groups[name] if own in _SHARED else name}")
            for name, tracer in used.tracers.items()
            for own in tracer.defaults
            if own in defaults
        }

    def all_cuts(self) -> dict[str, tuple[float, float] | None]:
        """Return the cuts in force."""
        return self.cuts

    def default_priors(self) -> dict[str, Prior | float]:
        """Return the priors that hold unless the settings change them."""
        defaults = {**DEFAULT_PRIORS.get(self.bias, {}), **_DEFAULTS}
        return {name: defaults[own] for own, name in self._sources().values()}

    def correlated_priors(self) -> list[Correlated]:
        """Return the priors that couple parameters."""
        return self.correlated

    def tracer_values(self, cosmology: Cosmology) -> dict[str, Array]:
        """Return the tracers' parameters."""
        return {name: cosmology[source] for name, (_, source) in self._sources().items()}

    def priors(self) -> Priors:
        """Return each nuisance parameter's prior. A correlated one's is flat, and its Gaussian a further factor."""
        priors, kinds = self.default_priors(), {name: own for own, name in self._sources().values()}
        coupled = [name for prior in self.correlated_priors() for name in prior.parameters]
        for name in (*self.nuisances, *coupled):
            if name not in priors and (name not in kinds.values() or name in coupled):
                advice = parameters.advice_on(name, priors) or f"it has {', '.join(priors)}."
                raise InputError(f"{self.label} has no parameter {name!r}; {advice}")
        if twice := [name for name in coupled if name in self.nuisances or coupled.count(name) > 1]:
            raise InputError(f"{twice[0]} has two priors, one of them under correlated.")
        priors = {
            name: self.nuisances.get(name, self.nuisances.get(kinds.get(name, name), prior))
            for name, prior in priors.items()
        }
        for prior in self.correlated_priors():
            mean, covariance = prior.moments()
            for name, centre, reach in zip(prior.parameters, mean, _REACH * np.sqrt(np.diag(covariance)), strict=True):
                priors[name] = uniform(float(centre - reach), float(centre + reach))
        return priors

    def among(self, others: Sequence[Likelihood]) -> Likelihood:
        """Refuse another file whose tracers have the same names, since it would share their parameters."""
        with suppress(MissingDataError):
            for other in others:
                if isinstance(other, TwoPoint) and other.data != self.data:
                    shared = {*self._sources().values()} & {*other._sources().values()}
                    if shared:
                        raise InputError(
                            f"two two-point files both have {min(shared)[1]}; tell their tracers apart with names."
                        )
        return self

    def _coupling(self) -> tuple[Any, list[str]]:
        """Return the logarithm of the correlated priors, and a note on each."""
        priors = [(prior.parameters, *prior.moments()) for prior in self.correlated_priors()]
        factors = [(names, mean, whitening(covariance)) for names, mean, covariance in priors]

        def log_prior(cosmology: Cosmology) -> Array:
            deviations = (
                (jnp.array([cosmology[name] for name in names]) - mean) @ whiten for names, mean, whiten in factors
            )
            return -0.5 * sum((deviation**2).sum() for deviation in deviations)

        notes = [
            "these have a correlated Gaussian prior too: "
            + "; ".join(
                f"{name} {centre:.4g} ± {variance**0.5:.3g}"
                for name, centre, variance in zip(names, mean, np.diag(covariance), strict=True)
            )
            for names, mean, covariance in priors
        ]
        return log_prior if priors else no_factor, notes

    def bind(self, supplier: Supplier) -> LikelihoodTerm:
        """Return the likelihood."""
        used, (log_prior, notes) = self._used, self._coupling()
        if self.cosebis and "cosebis" in self.model_fields_set and all(row.type != "cosebis" for row in used.rows):
            raise InputError("cosebis has no effect, since no COSEBIs are used.")
        prepared = supplier.angular_spectra(used.tracers, measured_by(used.rows, self.cosebis), self.kind)
        sigma = np.sqrt(np.diag(used.covariance))
        whiten = whitening(used.covariance / sigma / sigma[:, None])
        chi2 = gram(whiten @ whiten.T)

        def model(cosmology: Cosmology) -> Array:
            return prepared.rows(cosmology, self.tracer_values(cosmology))

        def term(data: Floats) -> LikelihoodTerm:
            return LikelihoodTerm(
                lambda cosmology: -0.5 * chi2((cosmology.shared(model) - data) / sigma),
                lambda cosmology: _curves(used.rows, data, sigma, np.asarray(model(cosmology))),
                log_prior,
                data=DataVector(data, sigma, model, term, correlation_of(whiten, np.ones(len(sigma)))),
                notes=notes,
                guards=[model],
                ranges={name: (-MOST_SHIFT, MOST_SHIFT) for own, name in self._sources().values() if own == "dz"},
            )

        return term(np.array([row.value for row in used.rows]))


def _curves(rows: Sequence[Row], *columns: Floats) -> list[Curve]:
    """Return a curve for each type and pair. Those with the same second tracer share a panel."""
    members: Mapping[Any, list[int]] = {(row.type, row.pair): [] for row in rows}
    for place, row in enumerate(rows):
        members[row.type, row.pair].append(place)
    curves, x = [], np.array([row.x for row in rows])
    for (kind, pair), places in members.items():
        axis = "ℓ" if kind.startswith("cl") else "n" if kind == "cosebis" else "θ"
        alone = kind in ("w", "cl_gg") and pair[0] == pair[1]
        title = "" if alone else pair[kind not in ("gamma_t", "cl_eg")]
        legend = pair[0] if alone else pair[kind in ("gamma_t", "cl_eg")]
        curves.append(Curve(title, axis, kind, legend, x[places], *(values[places] for values in columns)))
    return curves

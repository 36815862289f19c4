"""Where a cosmology's predictions come from.

A likelihood tells a supplier once what it needs, so that requests merge and linear steps fold. It gets back
*predictions*: functions of a `Cosmology`. The emulators, the exact codes and given spectra all supply the same ones.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cosmoflash.core.emulator import DIRECT_CALLS_ON_NUMPY, RecentOptions
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import NUMPY, Array, Floats
from cosmoflash.core.prepared import Prepared, namespace_of
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.requests import Merged, MergedTracers, Prediction, Request
from cosmoflash.observables.angular.power import Ranges
from cosmoflash.observables.projection import Sampled, refuse_tail
from cosmoflash.observables.tables import monomials
from cosmoflash.parameters import Reach

if TYPE_CHECKING:
    from cosmoflash.cosmology.cosmology import Cosmology
    from cosmoflash.observables.angular.integrals import LimberIntegrals, Measured
    from cosmoflash.observables.angular.tracers import Tracer


class Folded(NamedTuple):
    """Windowed CMB spectra. Those of spectrum ``s`` are ``coefficients(cosmology)[s] @ matrices[s] + offsets[s]``."""

    coefficients: Prediction
    matrices: list[Floats]
    offsets: list[Floats]


class AngularRows(NamedTuple):
    """Limber integrals, and the predictions that they take."""

    integrals: LimberIntegrals
    background: Prediction
    matter: Prediction
    growth: Prediction | None
    tables: Prediction | None

    def rows(self, cosmology: Cosmology, values: Mapping[str, Any], *, judge_traced: bool = False) -> Array:
        """Return every statistic's rows, laid end to end, given the tracers' parameters."""
        growth = self.growth(cosmology)["sigma8_z"] if self.growth else np.empty(0)
        tables = self.tables(cosmology) if self.tables else {}
        given = self.integrals.inputs(self.background(cosmology), self.matter(cosmology), growth, tables, values)
        return self.integrals(given, judge_traced=judge_traced)


def highest_needed(windows: Mapping[str, Floats], limit: int) -> int:
    """Return the last ℓ with any weight, or ``limit`` if only a tail lies beyond it. A larger share is refused."""
    for name, window in windows.items():
        weight = np.abs(window[window.any(axis=1)])
        share = (weight[:, limit + 1 :].sum(axis=1) / weight.sum(axis=1)).max()
        refuse_tail(f"a band of {name}", share, f"the spectra's ℓ = {limit}")
    return max(2, min(limit, max(int(np.flatnonzero(window.any(axis=0))[-1]) for window in windows.values())))


def reach_of_request(model: str, options: Mapping[str, Any]) -> Reach:
    """Return how far all the outputs of a model reach."""
    if model == "background" and not options.get("growth", True):
        return Reach.GEOMETRY
    return Reach.CMB if model in ("cmb", "background") else Reach.MATTER


def window_up_to(lmax: int, window: Floats) -> Floats:
    """Return a window with the shape ``(lmax + 1, bands)``."""
    return np.pad(window, ((0, 0), (0, max(0, lmax + 1 - window.shape[1]))))[:, : lmax + 1].T


def _projected(stacked: Array, k: Floats, sampled: Sampled) -> Array:
    """Return the projection of each row of multipoles, which are given at more wavenumbers than it needs."""
    matrix = np.vstack((k[:, None] == sampled.k) @ sampled.matrix.reshape(3, len(sampled.k), -1))
    return namespace_of(stacked).matmul(stacked.reshape(len(stacked), -1), matrix)


class Supplier:
    """The predictions that likelihoods need, in terms of a subclass's `prepare`.

    Attributes
    ----------
    requests
        Every request that has been prepared, whose limits can cut off a posterior. They are kept only if asked for.
    further_numbers
        The derived numbers that `background` lacks.
    """

    further_numbers: tuple[str, ...] = ()

    def __init__(self, emulators: Emulators, *, compile_after: int = DIRECT_CALLS_ON_NUMPY) -> None:
        self.emulators, self._compile_after = emulators, compile_after
        self.requests: list[Request] = []
        self._merged: dict[str, Merged] = {}
        self._recent: dict[str, RecentOptions[Any]] = {}
        self._solvers: dict[Any, Prepared] = {}

    def prepare(self, model: str, **options: Any) -> Callable[[Mapping[str, Any]], Any]:
        """Return the function of the parameters that a model's emulator would, for the same options."""
        raise NotImplementedError

    def box(self) -> dict[str, tuple[float, float]]:
        """Return the range of each parameter that the requests so far take."""
        return self.emulators.box()

    def further_number(self, cosmology: Cosmology, name: str) -> Array:
        """Return one of the `further_numbers`."""
        raise NotImplementedError

    def _patient(self, prepared: Prepared) -> Prepared:
        prepared.compile_after = self._compile_after
        return prepared

    def solved(self, cosmology: Cosmology, background: Any, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return what a `background` emulator finds for the stand-ins among some of a cosmology's values."""
        if background not in self._solvers:
            self._solvers[background] = self._patient(background.prepare_solver())
        found: Mapping[str, Any] = self._solvers[background](values)
        return found

    def request(self, model: str, reach: Reach | None = None, /, **options: Any) -> Any:
        """Fix a model's options. By default its results reach as far as all of its outputs do.

        The option ``free`` is the `Request`'s.
        """
        reach = reach_of_request(model, options) if reach is None else reach
        self.emulators.use(model, reach)
        free = options.pop("free", ())
        return Request(model, reach, self.prepare(model, **options), free)

    def remembered(self, model: str, reach: Reach | None, options: Mapping[str, Any]) -> Any:
        """Return `request`, without preparing recent options again."""
        recent = self._recent.get(key := f"{model}{reach}") or self._recent.setdefault(key, RecentOptions())
        return recent.find(options) or recent.add(options, self.request(model, reach, **options))

    def _merging[Kind: Merged](
        self, kind: type[Kind], model: str, reach: Reach, options: Mapping[str, Any], **axes: Any
    ) -> Kind:
        self.emulators.use(model, reach)
        merged = self._merged.setdefault(repr((kind, model, reach, options)), kind(self, model, reach, options))
        assert isinstance(merged, kind)
        merged.add(**axes)
        return merged

    def finish_requests(self) -> None:
        """Prepare the merged requests now, so that one that cannot be met is refused before any work."""
        for merged in self._merged.values():
            _ = merged.request

    def highest_multipole(self, spectra: list[str]) -> int:
        """Return how far some CMB spectra go."""
        return int(self.emulators["cmb"].lmax)

    def windowed(self, windows: Mapping[str, Floats]) -> Folded:
        """Return CMB spectra under windows of the shape ``(bands, lmax + 1)``, on ℓ(ℓ+1)C_ℓ/2π."""
        lmax = highest_needed(windows, self.highest_multipole(list(windows)))
        request = self.request("cmb", lmax=lmax, ell_factor=True)

        def spectra(cosmology: Cosmology) -> Array:
            found = request(cosmology)
            return namespace_of(*found.values()).array([found[name] for name in windows])

        matrices = [window_up_to(lmax, window) for window in windows.values()]
        return Folded(spectra, matrices, [np.zeros(matrix.shape[1]) for matrix in matrices])

    def background(self, z: Any, *, growth: bool = False) -> Prediction:
        """Return the background's outputs at some redshifts."""
        merged = self._merging(
            Merged, "background", Reach.MATTER if growth else Reach.GEOMETRY, {"growth": growth}, z=z
        )

        def outputs(cosmology: Cosmology) -> Mapping[str, Array]:
            found, places = cosmology.shared(merged), np.searchsorted(merged.axes["z"], z)
            if np.array_equal(merged.axes["z"], z):
                return found
            return {name: values[places] if np.ndim(values) else values for name, values in found.items()}

        return outputs

    def multipole_terms(self, model: str, sampled: Sampled, z: float, **options: Any) -> Prediction:
        """Return the projected multipoles of each of a model's terms, shape ``(terms, rows)``."""
        merged = self._merging(Merged, model, Reach.MATTER, options | {"output": "stacked"}, k=sampled.k, z=z)
        return lambda cosmology: _projected(
            cosmology.shared(merged)[int(np.searchsorted(merged.axes["z"], z))], merged.axes["k"], sampled
        )

    def multipoles(self, model: str, sampled: Sampled, z: float, bias: Prediction, **options: Any) -> Prediction:
        """Return `multipole_terms` with the loop terms summed into the first row. ``bias`` gives b1, b2, bs and b3."""
        terms, loops = self.multipole_terms(model, sampled, z, **options), len(self.emulators[model].loop_terms)

        def rows(cosmology: Cosmology) -> Array:
            found, (b1, b2, bs, b3) = terms(cosmology), bias(cosmology)
            return np.vstack([monomials(NUMPY, b1, b2, bs, b3, 0.0)[:loops] @ found[:loops], found[loops:]])

        return rows

    def ranges(self, model: str) -> Ranges:
        """Return how far a model's spectra go in k and z."""
        return Ranges(self.emulators[model].k_range, self.emulators[model].z_range[1])

    def angular_spectra(
        self, tracers: Mapping[str, Tracer], measured: Mapping[Any, Measured], kind: str, *, merged: bool = True
    ) -> AngularRows:
        """Return some statistics of some tracers. Unless ``merged`` is off, distances share a call with others'."""
        from cosmoflash.observables.angular.integrals import LimberIntegrals

        def background(z: Floats, *, growth: bool) -> Prediction:
            reach = Reach.MATTER if growth else Reach.GEOMETRY
            return (
                self.background(z, growth=growth) if merged else self.request("background", reach, z=z, growth=growth)
            )

        models = {"matter", *(getattr(tracer, "bias", "linear") for tracer in tracers.values())} - {"linear"}
        integrals = LimberIntegrals(tracers, measured, {model: self.ranges(model) for model in models})
        power, galaxies = integrals.matter, integrals.galaxies
        return AngularRows(
            integrals,
            background(integrals.background_z, growth=False),
            self.request("matter", k=power.grid.k, z=power.epochs, kind=kind, large_scales="continue"),
            background(power.epochs, growth=True) if integrals.aligned else None,
            self.request(galaxies.model, k=galaxies.grid.k, z=galaxies.epochs, output="terms") if galaxies else None,
        )


class Emulated(Supplier):
    """The emulators."""

    def __init__(
        self, emulators: Emulators, *, compile_after: int = DIRECT_CALLS_ON_NUMPY, keep_requests: bool = False
    ) -> None:
        super().__init__(emulators, compile_after=compile_after)
        self._keep_requests = keep_requests
        self._windowed: dict[str, int] = {}

    def _kept(self, request: Request) -> Request:
        self.requests += [request] * self._keep_requests
        return request

    def prepare(self, model: str, **options: Any) -> Prepared:
        """Prepare an emulator."""
        method = "_with_tracers" if "tracers" in options else "_prepare"
        return self._patient(self.emulators[model].prepare_with(method, options))

    def request(self, model: str, reach: Reach | None = None, /, **options: Any) -> Request:
        """Fix a model's options."""
        return self._kept(super().request(model, reach, **options))

    def multipoles(self, model: str, sampled: Sampled, z: float, bias: Prediction, **options: Any) -> Prediction:
        """Apply the bias inside the emulator."""
        merged = self._merging(MergedTracers, model, Reach.MATTER, options, k=sampled.k, z=z)
        rows = merged.add_tracer(z, bias)
        return lambda cosmology: _projected(rows(cosmology), merged.axes["k"], sampled)

    def windowed(self, windows: Mapping[str, Floats]) -> Folded:
        """Fold the windows into the emulator's last linear step, so that no spectrum is ever formed."""
        lmax = highest_needed(windows, self.highest_multipole(list(windows)))
        form = self.emulators.use("cmb", Reach.CMB).linear_form(list(windows), lmax)
        cut = [window_up_to(lmax, window) for window in windows.values()]
        matrices = [matrix @ window for matrix, window in zip(form.matrix, cut, strict=True)]
        offsets = [offset @ window for offset, window in zip(form.offset, cut, strict=True)]
        first = min(int(matrix.any(axis=1).argmax()) for matrix in matrices)
        self._windowed |= {name: max(lmax, self._windowed.get(name, 0)) for name in windows}
        self.__dict__.pop("_coefficients", None)

        def coefficients(cosmology: Cosmology) -> Array:
            rows = np.array([list(self._windowed).index(name) for name in windows])
            return cosmology.shared(self._coefficients)[:, first : len(matrices[0])][rows]

        return Folded(coefficients, [matrix[first:] for matrix in matrices], offsets)

    @cached_property
    def _coefficients(self) -> Any:
        """One call for every set of windows. The coefficients for a lower ℓ are the first of those for a higher one."""
        form = self.emulators["cmb"].linear_form(list(self._windowed), max(self._windowed.values()))
        return self._kept(Request("cmb", Reach.CMB, self._patient(form.coefficients)))

    def finish_requests(self) -> None:
        """Prepare the merged requests now."""
        super().finish_requests()
        if self._windowed:
            _ = self._coefficients


class FixedSpectra(Supplier):
    """CMB spectra that do not depend on the cosmology: ℓ(ℓ+1)C_ℓ/2π from ℓ = 0, and [ℓ(ℓ+1)]²C_ℓ/2π for ``pp``."""

    def __init__(self, spectra: Mapping[str, Floats]) -> None:
        super().__init__(Emulators())
        self._spectra = spectra

    def highest_multipole(self, spectra: list[str]) -> int:
        """Return how far some of the spectra go."""
        if missing := [name for name in spectra if name not in self._spectra]:
            raise InputError(f"this likelihood needs the spectra {', '.join(missing)}.")
        return min(len(self._spectra[name]) for name in spectra) - 1

    def prepare(self, model: str, **options: Any) -> Callable[[Mapping[str, Any]], Any]:
        """Return the spectra, and refuse any other model."""
        if model != "cmb" or not options.get("ell_factor"):
            raise InputError("this likelihood needs more than CMB spectra with their factor of ℓ(ℓ+1)/2π.")
        return lambda _: {name: values[: options["lmax"] + 1] for name, values in self._spectra.items()}

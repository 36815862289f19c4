"""Predictions by interpolation in the grids of a whole run, be it a real one or a learned one."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from cosmoflash import parameters
from cosmoflash.core.errors import InputError, UnavailableError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.prepared import namespace_of
from cosmoflash.core.result import Partial
from cosmoflash.core.spline import lagrange_band
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.cosmology.emulators import Emulators
from cosmoflash.cosmology.requests import Prediction
from cosmoflash.cosmology.suppliers import Folded, Supplier, highest_needed, reach_of_request, window_up_to
from cosmoflash.inference.learning.whole_runs import AXES, INPUTS, NUMBERS, Outputs, further_numbers
from cosmoflash.observables import options
from cosmoflash.observables.angular.power import Ranges
from cosmoflash.observables.background import DISTANCES, GEOMETRY, LATE
from cosmoflash.observables.expansion import GROWTH
from cosmoflash.observables.matter import CURVED_FROM, KINDS
from cosmoflash.observables.multipoles import SPECTRA, from_ell_factor
from cosmoflash.parameters import Reach

RUN = "the solver's run"
"""The key among a cosmology's nuisances under which `Given` finds the outputs."""
_NEEDS = dict.fromkeys(("logA", "sigma8", "S8", *GROWTH), ("logA", "ns")) | {"zrei": ("tau",)}


class FirstGuesses(Emulators):
    """Emulators that a solver corrects, so that any of its ``names`` is modelled, over any range."""

    def __init__(self, sources: Mapping[str, Any] | None, names: Iterable[str]) -> None:
        super().__init__(sources)
        self.further = self.further | frozenset(names) - parameters.NAMES

    def leaves_out_feedback(self, model: str) -> bool:
        """Return False: the solver lenses the CMB with it."""
        return False

    def background_gives(self, number: str, *, solving: bool = False) -> bool:
        """Return True: derived numbers come from the solver."""
        return True

    def require_one_background(self) -> None:
        """Accept any emulators, since the solver has one background."""

    def require_modelled(self, fixed: Mapping[str, float], varied: Iterable[str]) -> None:
        """Accept any parameter."""


class Tabulated(Supplier):
    """Predictions from a subclass's `output`. The ``example`` run tells which outputs there are, and their grids.

    Attributes
    ----------
    needs
        For each output that has been asked for, how many nodes of its first grid are used.
    """

    def __init__(self, emulators: FirstGuesses, example: Outputs, curved: bool) -> None:
        super().__init__(emulators)
        self.example, self.curved = example, curved
        self.further_numbers = further_numbers(example)
        self.needs = dict.fromkeys(self.further_numbers, 1)

    def output(self, cosmology: Cosmology, name: str) -> Array:
        """Return one output, on at least the nodes that it `needs`."""
        raise NotImplementedError

    def further_number(self, cosmology: Cosmology, name: str) -> Array:
        """Return one of the solver's own derived numbers."""
        return self.output(cosmology, name)

    def _require(self, name: str) -> None:
        if name not in self.example:
            raise UnavailableError(f"the solver returns no {name}, which this analysis needs.")

    def _need(self, name: str, nodes: int = 1) -> None:
        self._require(name)
        self.needs[name] = max(nodes, self.needs.get(name, 0))

    def _span(self, axis: str) -> tuple[float, float]:
        return self.example[axis][0], self.example[axis][-1]

    def _spreading(self, axis: str, points: Floats) -> Floats:
        """Return the matrix from the first nodes of a grid to some points."""
        stretch: Any = {"ell": np.asarray, "k": np.log}.get(axis, np.log1p)
        band = lagrange_band(stretch(self.example[axis]), stretch(np.ravel(points).astype(float)))
        return band.dense()[: band.columns.max() + 1]

    def _reader(self, name: str, matrix: Floats) -> Prediction:
        self._need(name, len(matrix))
        return lambda cosmology: self.output(cosmology, name)[: len(matrix)] @ matrix

    def request(self, model: str, reach: Reach | None = None, /, **given: Any) -> Prediction:
        """Fix a model's options."""
        method: Callable[..., Prediction] | None = getattr(self, f"_{model}", None)
        if method is None:
            raise InputError(f"a solver gives no galaxy spectra, so it cannot serve a likelihood that needs {model}.")
        self.emulators.use(model, reach := reach_of_request(model, given) if reach is None else reach)
        method = partial(method, reach) if model == "background" else method
        try:
            return method(**given)
        except TypeError as error:
            raise InputError(f"{model}: {str(error).partition('() ')[2]}.") from None

    def ranges(self, model: str) -> Ranges:
        """Return how far the solver's P(k) goes."""
        if model != "matter":
            self.request(model)
        self._require("k")
        return Ranges(self._span("k"), self._span("z_growth")[1])

    def highest_multipole(self, spectra: list[str]) -> int:
        """Return how far some CMB spectra go."""
        for name in spectra:
            self._require(name)
        return int(self.example["ell"][-1])

    def _to_multipoles(self, lmax: int) -> Floats:
        return np.pad(self._spreading("ell", np.arange(2, lmax + 1)), ((0, 0), (2, 0)))

    def windowed(self, windows: Mapping[str, Floats]) -> Folded:
        """Fold the interpolation into the windows."""
        self.emulators.use("cmb", Reach.CMB)
        try:
            lmax = highest_needed(windows, self.highest_multipole(list(windows)))
        except UnavailableError:
            raise
        except InputError as error:
            raise InputError(f"{error} Raise lmax in the solver's settings.") from None
        spreading = self._to_multipoles(lmax)
        for name in windows:
            self._need(name, len(spreading))

        def nodes(cosmology: Cosmology) -> Array:
            found = [self.output(cosmology, name)[: len(spreading)] for name in windows]
            return namespace_of(*found).array(found)

        matrices = [spreading @ window_up_to(lmax, window) for window in windows.values()]
        return Folded(nodes, matrices, [np.zeros(matrix.shape[1]) for matrix in matrices])

    def _cmb(
        self, *, lmax: int | None = None, ell_factor: bool = False, spectra: Any = None, lensed: bool = True
    ) -> Prediction:
        if not lensed:
            raise InputError("a solver gives only lensed spectra, so lensed=False is not available with one.")
        returned = [name for name in SPECTRA if name in self.example] or SPECTRA
        wanted = options.subset("spectra", returned if spectra is None else spectra, SPECTRA)
        lmax = options.highest_multipole(lmax, self.highest_multipole(list(wanted)))
        (factor, extra), spreading = (1.0, 1.0) if ell_factor else from_ell_factor(lmax), self._to_multipoles(lmax)
        readers = {name: self._reader(name, spreading) for name in wanted}

        def found(cosmology: Cosmology) -> Partial:
            scaled = (
                (name, read(cosmology) * factor * (extra if name == "pp" else 1)) for name, read in readers.items()
            )
            return Partial([*scaled, ("ell", np.arange(lmax + 1))])

        return found

    def _matter(self, *, k: Any, z: Any, kind: str = "linear", large_scales: str = "refuse") -> Prediction:
        options.choice("kind", kind, KINDS)
        options.choice("large_scales", large_scales, ("refuse", "continue"))
        self._require(kind)
        low, high = self._span("k")
        low = max(low, CURVED_FROM) if self.curved and large_scales == "refuse" else low
        k, z = options.grid(k, z, (low, high), self._span("z_growth"))
        in_z, in_k = self._spreading("z_growth", z), self._spreading("k", k)
        self._need(kind, len(in_z))

        def power(cosmology: Cosmology) -> Array:
            table = self.output(cosmology, kind)[: len(in_z), : len(in_k)]
            xp = namespace_of(table)
            return xp.exp(in_z.T @ xp.log(table) @ in_k).reshape(z.shape + k.shape)

        return power

    def _background(self, reach: Reach, /, *, z: Any = None, growth: bool = True) -> Prediction:
        wanted = [name for name in (*GEOMETRY, *LATE * bool(growth)) if name != "zrei" or reach == Reach.CMB]
        why = {name: f"the solver returns no {name}." for name in (*wanted, *DISTANCES, *GROWTH)}
        numbers = [name for name in NUMBERS if name in wanted and name in self.example]
        for name in numbers:
            self._need(name)
        readers = {}
        for name in filter(self.example.__contains__, (*DISTANCES[:3], *GROWTH * bool(growth))):
            axis = AXES[name][0]
            if z is None:
                why[name] = f"{name} needs z=..."
            elif name in GROWTH and np.max(z) > self._span(axis)[1] * (1 + options.ROUNDING):
                why[name] = f"the solver returns {name} only up to z = {self._span(axis)[1]:g}."
            else:
                readers[name] = self._reader(name, self._spreading(axis, options.axis("z", z, *self._span(axis))))

        def outputs(cosmology: Cosmology) -> Partial:
            given = cosmology.inputs("", Reach.CMB)
            lacking = {name: tuple(need for need in _NEEDS.get(name, ()) if need not in given) for name in why}
            found = {name: cosmology[name] for name in INPUTS if name in wanted and not lacking[name]}
            found |= {name: self.output(cosmology, name) for name in numbers if not lacking[name]}
            found |= {name: read(cosmology).reshape(np.shape(z)) for name, read in readers.items() if not lacking[name]}
            reasons = tuple(
                (name, f"{name} needs the parameter {' and '.join(needs)}." if needs else why[name], needs)
                for name, needs in lacking.items()
            )
            return Partial(_with_products(found, z).items(), reasons)

        return outputs


def _with_products(found: dict[str, Array], z: Any) -> dict[str, Array]:
    h = found["H0"] / 100
    if "transverse_distance" in found:
        across, stretch = found["transverse_distance"], 1 + np.asarray(z)
        found |= {"angular_diameter_distance": across / stretch, "luminosity_distance": across * stretch}
    if "rdrag" in found:
        found["hrdrag"] = h * found["rdrag"]
    if "omegam" in found:
        found["omegamh2"] = h * h * found["omegam"]
        found |= {"S8": found["sigma8"] * (found["omegam"] / 0.3) ** 0.5} if "sigma8" in found else {}
    return found


class Given(Tabulated):
    """The outputs of the real run that each cosmology carries under `RUN`."""

    def output(self, cosmology: Cosmology, name: str) -> Array:
        """Return one of the run's outputs."""
        return cosmology.nuisances[RUN][name]

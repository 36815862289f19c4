"""The solver's outputs as the emulators' first guess, plus a Gaussian process of the relative difference."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.prepared import namespace_of
from cosmoflash.core.program import thread_count
from cosmoflash.cosmology.cosmology import Cosmology
from cosmoflash.inference.learning.first_guess import MATCHED, FirstGuess, Guess, Point, with_typical_values
from cosmoflash.inference.learning.tabulated import FirstGuesses, Tabulated
from cosmoflash.inference.learning.whole_runs import AXES, NUMBERS, Outputs, value_of
from cosmoflash.observables.background import DISTANCES
from cosmoflash.observables.expansion import GROWTH
from cosmoflash.observables.matter import KINDS
from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.parameters import STAND_INS, Reach, reach_of
from cosmoflash.training import gaussian_process

_COMPONENTS = 64
_NEGLIGIBLE = 1e-9  # a relative difference that is only rounding
_STRAY = 0.02  # in θ*, which any primary spectra measure far better
_MAY_VANISH = ("logA", "omnuh2", "omega_de")
_FAMILIES = (
    dict.fromkeys(SPECTRA, "cmb")
    | dict.fromkeys((*DISTANCES, *NUMBERS), "geometry")
    | dict.fromkeys((*GROWTH, "sigma8"), "growth")
    | {"zrei": "reionisation"}
    | {kind: kind for kind in KINDS}
)
"""The outputs that one process learns together."""
_REACH = dict.fromkeys(("hubble constant", "geometry"), Reach.GEOMETRY) | dict.fromkeys(
    ("amplitude", "growth", *KINDS), Reach.MATTER
)
_SOLVING = ("hubble constant", "amplitude")
_IN_DATA = ("rdrag", "sigma8", MATCHED, "H0", "omch2", "logA")


class WholeRun(NamedTuple):
    """The solver's inputs, and what it returned."""

    point: dict[str, float]
    outputs: Outputs


class Correction(NamedTuple):
    """The relative difference of some outputs, laid end to end, as a function of the parameters ``names``.

    The process gives the coefficients of a ``basis``, around the ``mean``. A constant difference has no process.
    """

    names: tuple[str, ...]
    logarithmic: Floats
    centre: Floats
    spread: Floats
    process: gaussian_process.GaussianProcess | None
    basis: Floats
    mean: Floats

    def at(self, values: Point) -> Array:
        """Return the difference at one point."""
        if self.process is None:
            return self.mean
        lib = namespace_of(*values.values()).library
        x = lib.array(
            [
                lib.log(values[name]) if log else values[name]
                for name, log in zip(self.names, self.logarithmic, strict=True)
            ]
        )
        return self.process.mean(lib, ((x - self.centre) / self.spread)[None])[0] @ self.basis + self.mean


def _fitted(names: Sequence[str], logarithmic: Floats, x: Floats, differences: Floats, weights: Floats) -> Correction:
    x = np.where(logarithmic, np.log(np.where(logarithmic, x, 1)), x)
    centre, mean = x.mean(axis=0), differences.mean(axis=0)
    spread = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.abs(centre) + 1)
    left, sizes, right = np.linalg.svd((differences - mean) * weights, full_matrices=False)
    count = min(_COMPONENTS, int((sizes > 1e-7 * sizes[0]).sum()))
    constant = not names or np.abs(differences - mean).max() < _NEGLIGIBLE
    process = (
        None
        if constant
        else gaussian_process.fit(gaussian_process.WARPED, (x - centre) / spread, (left * sizes / sizes[0])[:, :count])
    )
    return Correction(tuple(names), logarithmic, centre, spread, process, sizes[0] * right[:count] / weights, mean)


class Family(NamedTuple):
    """Outputs that are guessed and corrected together, with the shape in which each is needed."""

    guess: Guess
    shapes: dict[str, tuple[int, ...]]

    def scales(self, guessed: Point) -> dict[str, Array]:
        """Return what the differences are relative to."""

        def scale(name: str) -> Array:
            if name == "te":
                return abs(guessed["tt"] * guessed["ee"]) ** 0.5
            relative = name in _FAMILIES or name in _IN_DATA
            return abs(guessed[name]) + 1e-30 if relative and name not in _MAY_VANISH else 1.0

        return {name: _cut(scale(name), shape) for name, shape in self.shapes.items()}

    def difference(self, point: Point, truth: Point) -> Floats:
        """Return the relative differences of a real run, laid end to end."""
        guessed = self.guess(point)
        scales = self.scales(guessed)
        return np.concatenate(
            [
                np.ravel((_cut(truth[name], shape) - _cut(guessed[name], shape)) / scales[name])
                for name, shape in self.shapes.items()
            ]
        )

    def corrected(self, point: Point, difference: Array | None) -> dict[str, Array]:
        """Return the guess, with a `difference` added."""
        guessed, found, start = self.guess(point), {}, 0
        for name, scale in self.scales(guessed).items():
            shape = self.shapes[name]
            found[name], stop = _cut(guessed[name], shape), start + int(np.prod(shape))
            if difference is not None:
                found[name] = found[name] + scale * difference[start:stop].reshape(shape)
            start = stop
        return found


def _cut(values: Array, shape: tuple[int, ...]) -> Array:
    return values[: shape[0]] if np.ndim(values) else values


class Learned(Tabulated):
    """The first guess, with any corrections.

    Parameters
    ----------
    learned_for, corrections
        The `needs` of the supplier that learned the corrections, and those by family. Without them any need is met.

    Attributes
    ----------
    varied
        The solver's parameters and stand-ins that differ between runs, and whether each has a log-uniform prior.
    """

    def __init__(
        self,
        emulators: FirstGuesses,
        example: Outputs,
        curved: bool,
        learned_for: Mapping[str, int] | None = None,
        corrections: Mapping[str, Correction] | None = None,
    ) -> None:
        super().__init__(emulators, example, curved=curved)
        self.varied: dict[str, bool] = {}
        self._corrections = dict(corrections or {})
        self._fixed_needs, self.needs = learned_for is not None, dict(learned_for or self.needs)
        self._first, self._families = FirstGuess(emulators, example), dict[str, Family]()
        self._predictions: dict[str, Callable[[Cosmology], Any]] = {}
        self._differences: dict[Any, Floats] = {}

    def with_corrections(self, corrections: Mapping[str, Correction]) -> Learned:
        """Return a supplier of the same needs, which `learn` gave these corrections for."""
        emulators = FirstGuesses(self.emulators.sources, self.emulators.further)
        return Learned(emulators, self.example, self.curved, self.needs, corrections)

    def __reduce__(self) -> Any:
        """Pickle as the corrections."""
        emulators = FirstGuesses(self.emulators.sources, self.emulators.further)
        return Learned, (emulators, self.example, self.curved, self.needs, self._corrections)

    def vary(self, varied: Mapping[str, bool]) -> None:
        """Set `varied`."""
        self.varied = dict(varied)
        self._families.clear()

    def _need(self, name: str, nodes: int = 1) -> None:
        if nodes > self.needs.get(name, 0):
            self._require(name)
            if self._fixed_needs:
                raise InputError(f"the likelihoods do not need {name}, or not this far, so it was not learned.")
            self._families.clear()
            super()._need(name, nodes)

    def _members(self) -> dict[str, dict[str, int]]:
        """Return the needs of each family. A further number has a process to itself."""
        members: dict[str, dict[str, int]] = {}
        for name, nodes in sorted(self.needs.items()):
            members.setdefault(_FAMILIES.get(name, f"number {name}"), {})[name] = nodes
        solved = [STAND_INS[name].target for name in self.varied if name in STAND_INS]
        geometric = [name for name in solved if name != "logA"] + [MATCHED] * ("thetastar" in self.example)
        first = {"hubble constant": geometric, "amplitude": ["logA"] * ("logA" in solved)}
        return {family: dict.fromkeys(names, 1) for family, names in first.items() if names} | members

    def _family(self, name: str) -> Family:
        if name not in self._families:
            needs, first = self._members()[name], self._first
            if name in _SOLVING:
                guess: Guess = dict
            elif name in ("geometry", "growth", "reionisation"):
                guess = first.background(needs, growth=name != "geometry")
            elif name in KINDS:
                guess = first.matter(name, needs)
            else:
                guess = first.cmb(needs) if name == "cmb" else lambda point: dict.fromkeys(needs, 0.0)
            shapes = {one: (nodes, *self.example[one].shape[1:]) if one in AXES else () for one, nodes in needs.items()}
            self._families[name] = Family(guess, shapes)
        return self._families[name]

    def _corrected(self, family: str, point: Point, stated: Point) -> dict[str, Array]:
        correction = self._corrections.get(family)
        return self._family(family).corrected(point, correction.at(stated) if correction else None)

    def _point(self, cosmology: Cosmology) -> dict[str, Array]:
        """Return the solver's parameters, and `MATCHED`."""
        stated = cosmology.converted()
        found = self._first.solved(stated)
        for family in self._members().keys() & _SOLVING:
            found |= self._corrected(family, found, stated)
        found |= {} if "thetastar" in self.example else {MATCHED: found["H0"]}
        return with_typical_values({name: stated[name] for name in stated if name not in STAND_INS}) | found

    def solved(self, cosmology: Cosmology, background: Any, values: Point) -> Point:
        """Return what the stand-ins stand for."""
        found: Point = cosmology.shared(self._point)
        return found

    def _predicted(self, family: str, cosmology: Cosmology) -> dict[str, Array]:
        if any(np.ndim(value) for value in cosmology.converted().values()):
            raise InputError("a learned model takes one value of each parameter; use jax.vmap for a batch.")
        return self._corrected(family, cosmology.shared(self._point), cosmology.converted())

    def output(self, cosmology: Cosmology, name: str) -> Array:
        """Return one output."""
        family = _FAMILIES.get(name, f"number {name}")
        return cosmology.shared(self._predictions.setdefault(family, partial(self._predicted, family)))[name]

    def _weights(self, family: Family) -> Floats:
        """Return how much each difference counts: spectra as cosmic variance allows, and most numbers little."""

        def weight(name: str, shape: tuple[int, ...]) -> Floats:
            if name in SPECTRA:
                ell = self.example["ell"]
                return np.asarray(np.sqrt(ell * np.gradient(ell)) / (1 + (ell / 2000) ** 2))[: shape[0]]
            return np.full(np.prod(shape, dtype=int), 1.0 if name in _IN_DATA else 0.3 if shape else 0.01)

        return np.concatenate([weight(name, shape) for name, shape in family.shapes.items()])

    def _stated(self, run: WholeRun) -> dict[str, float]:
        """Return a run's parameters as the analysis states them."""
        solved_for = {STAND_INS[name].target for name in self.varied if name in STAND_INS}
        stated = {name: value for name, value in run.point.items() if name not in solved_for}
        return stated | {name: value_of(name, *run) for name in self.varied}

    def _matched(self, run: WholeRun) -> float:
        if (key := (MATCHED, *run.point.values())) not in self._differences:
            angle = run.outputs.get("thetastar")
            hubble = run.point["H0"] if angle is None else self._first.matched(run.point, float(angle))
            self._differences[key] = np.array(hubble)
        return float(self._differences[key])

    def _without_strays(self, runs: Sequence[WholeRun]) -> Sequence[WholeRun]:
        """Drop runs whose peaks are far from the data's and out of the emulator's reach. They would teach a kink."""
        if self.needs.keys().isdisjoint(("tt", "te", "ee")) or "thetastar" not in self.example:
            return runs
        angles = np.array([run.outputs["thetastar"] for run in runs])
        low, high = next((one.low, one.high) for one in self.emulators["cmb"].signature.slots if one.name == "H0")
        near = np.abs(angles / np.percentile(angles, 50, method="nearest") - 1) < _STRAY
        return [run for run, kept in zip(runs, near, strict=True) if kept or low <= self._matched(run) <= high]

    def _difference(self, family: str, run: WholeRun) -> Floats:
        if (key := (family, *run.point.values())) not in self._differences:
            point = run.point | {MATCHED: self._matched(run)}
            given = self._first.solved(self._stated(run)) if family in _SOLVING else point
            self._differences[key] = self._family(family).difference(given, point | run.outputs)
        return self._differences[key]

    def learn(self, runs: Sequence[WholeRun]) -> dict[str, Correction]:
        """Return a correction for each family of outputs that is needed."""
        runs = self._without_strays(runs)
        stated = [self._stated(run) for run in runs]
        with ThreadPoolExecutor(thread_count()) as pool:
            tasks = {}
            for family in self._members():
                names = [name for name in self.varied if reach_of(name) <= _REACH.get(family, Reach.CMB)]
                x = np.array([[values[name] for name in names] for values in stated])
                logarithmic = np.array([self.varied[name] for name in names], bool)
                differences = np.array([self._difference(family, run) for run in runs])
                usable = np.isfinite(differences).all(axis=1) & (x[:, logarithmic] > 0).all(axis=1)
                weights = self._weights(self._family(family))
                tasks[family] = pool.submit(_fitted, names, logarithmic, x[usable], differences[usable], weights)
            return {family: task.result() for family, task in tasks.items()}

"""The Limber integrals of every pair of some tracers, from one table of P(k, z)."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.numbers import as_numbers, require_room
from cosmoflash.core.portable import NUMPY, Array, Floats, Namespace
from cosmoflash.core.prepared import namespace_of
from cosmoflash.observables.angular.galaxy_power import MATTER, GalaxyPower
from cosmoflash.observables.angular.multipoles import multipole_nodes, spreading, typical_geometry
from cosmoflash.observables.angular.power import MatterPower, Ranges
from cosmoflash.observables.angular.redshifts import MOST_SHIFT, Distributions, Nodes
from cosmoflash.observables.angular.statistics import Statistic
from cosmoflash.observables.angular.tracers import BIAS, CMBLensing, Galaxies, Lens, Source, Tracer, leg_factor
from cosmoflash.observables.expansion import HUBBLE_LENGTH, sinh_over_argument
from cosmoflash.observables.projection import TAIL, require_entries

MAX_TRACERS = 100
ALIGNMENT = 0.013873
"""C₁ ρ_crit, the conventional unit of the amplitude of alignments."""
_PIVOT = 1.62  # in 1 + z
_LAST_SCATTERING, _LAST_LENS = 1090.0, 1000.0
_CANCELLING = 0.05  # a row is judged against at least this share of the sum of its terms' sizes
_COLUMNS = ("dz", "m", "A_IA", "eta_IA", "b", "s_mag")

type Measured = tuple[str, str, Statistic]
"""The names of two tracers, and a statistic of their spectrum."""


class Inputs(NamedTuple):
    """What the integrals take of one cosmology.

    Attributes
    ----------
    numbers
        H0, omegam, omk, and omnuh2.
    distances
        ``hubble``, ``comoving_distance`` and ``transverse_distance`` at `LimberIntegrals.background_z`.
    matter, growth, tables
        P(k), σ8(z) and a galaxy model's tables, each at its own epochs. The last two may be empty.
    values
        A row of parameters for each tracer.
    """

    numbers: Array
    distances: Array
    matter: Array
    growth: Array
    tables: Array
    values: Array


def _cosh(square: Array) -> Array:
    """Return cosh x of x², or cos x of −x²."""
    return 1 + 0.5 * square * sinh_over_argument(0.25 * square) ** 2


def _median(sample: Galaxies) -> float:
    cells = np.diff(sample.z) * np.abs(sample.dndz[1:] + sample.dndz[:-1])
    return float(np.interp(0.5, np.append(0, cells.cumsum()) / cells.sum(), sample.z))


def require_measurable(tracers: Mapping[str, Tracer], measured: Mapping[Any, Measured]) -> None:
    """Refuse statistics that these tracers do not have."""
    if not 0 < len(tracers) <= MAX_TRACERS or not measured:
        raise InputError(f"angular spectra need 1 to {MAX_TRACERS} tracers, and at least one pair of them.")
    for name, tracer in tracers.items():
        if not isinstance(tracer, Source | Lens | CMBLensing):
            raise InputError(f"the tracer {name} is no Source, Lens or CMBLensing.")
    for *names, statistic in measured.values():
        if unknown := [name for name in names if name not in tracers]:
            raise InputError(f"there is no tracer {unknown[0]!r}; there are {', '.join(tracers)}.")
        if statistic.spins and sorted(statistic.spins) != sorted(tracers[str(name)].spin for name in names):
            sources = ("no source", "one source", "two sources")[sum(statistic.spins) // 2]
            raise InputError(f"the statistic of {names[0]} and {names[1]} is one for a pair with {sources}.")


class LimberIntegrals:
    """Some statistics of some tracers, as a function of the spectra and the distances on the grids that it names.

    Attributes
    ----------
    defaults
        The parameters, named as in ``dz_far`` for the tracer ``far``, with their values if they are left out.
    places
        Where each statistic's rows lie in the result.
    """

    def __init__(
        self, tracers: Mapping[str, Tracer], measured: Mapping[Any, Measured], ranges: Mapping[str, Ranges]
    ) -> None:
        require_measurable(tracers, measured)
        used = {name for pair in measured.values() for name in pair[:2]}
        names = [name for name in tracers if name in used]
        self._tracers = kinds = [tracers[name] for name in names]
        self.defaults = {f"{own}_{name}": value for name in names for own, value in tracers[name].defaults.items()}
        of_keys = {key: tuple(sorted(map(names.index, pair[:2]))) for key, pair in measured.items()}
        pairs: list[Any] = list(dict.fromkeys(of_keys.values()))
        self._left, self._right = np.array(pairs).T
        samples = [tracer if isinstance(tracer, Galaxies) else None for tracer in kinds]
        ends = [sample.z[-1] + MOST_SHIFT * sample.shifts if sample else _LAST_LENS for sample in samples]
        top = max(min(ends[one], ends[other]) for one, other in pairs)
        top = max([top, *(end for end in ends if end < _LAST_LENS)])
        self._nodes = Nodes(top, min(map(_median, filter(None, samples)), default=1.0))
        z = self._nodes.z
        self._distributions = Distributions(self._nodes, samples, pairs)
        self._is = {
            kind: np.array([[isinstance(tracer, kind)] for tracer in kinds]) for kind in (Source, Lens, CMBLensing)
        }
        self.background_z = np.append(z, [_LAST_SCATTERING] * bool(self._is[CMBLensing].any()))
        self.matter, self.aligned = MatterPower(ranges["matter"], z), bool(self._is[Source].any())
        self._behind = np.tri(len(z), k=-1)
        self._plan_galaxies(pairs, ranges)
        columns = (*_COLUMNS, *(BIAS[self.galaxies.model] if self.galaxies else ()))
        self._slots = [[f"{own}_{name}" if own in tracers[name].defaults else "" for own in columns] for name in names]
        self.ell = multipole_nodes([pair[2] for pair in measured.values()], z, self._typical_weights())
        self._fold(measured, {key: pairs.index(pair) for key, pair in of_keys.items()})

    def _plan_galaxies(self, pairs: list[tuple[int, int]], ranges: Mapping[str, Ranges]) -> None:
        """List the terms of a perturbative lens: with the matter that a tracer sees, and with another such lens."""
        lenses = {
            place: one for place, one in enumerate(self._tracers) if isinstance(one, Lens) and one.bias != "linear"
        }
        self.galaxies = None
        if not lenses:
            return
        crossed = [
            (row, one, other) for row, pair in enumerate(pairs) for one, other in (pair, pair[::-1]) if one in lenses
        ]
        both = [(row, *pair) for row, pair in enumerate(pairs) if set(pair) <= lenses.keys()]
        spectra = [(place, MATTER) for place in lenses] + [(one, other) for _, one, other in both]
        self.galaxies = GalaxyPower(lenses, spectra, self._nodes.z, self._distributions, ranges)
        self._crossed, self._both = np.array(crossed).T, np.array([row for row, *_ in both], int)
        spectrum_of = np.array(
            [list(lenses).index(one) for _, one, _ in crossed] + list(range(len(lenses), len(spectra)))
        )
        rows = np.append(self._crossed[0], self._both)
        # Each spectrum has a row of weights for each pair that it enters, and rows of zeros up to the longest list.
        entered = [np.unique(rows[spectrum_of == spectrum]) for spectrum in range(len(spectra))]
        slots = np.array([np.pad(own, (0, max(map(len, entered)) - len(own)), constant_values=-1) for own in entered])
        self._into_spectra = 1.0 * (
            (slots[..., None] == rows) & (np.arange(len(spectra))[:, None, None] == spectrum_of)
        )
        self._into_pairs = 1.0 * (np.arange(len(pairs))[:, None] == slots.ravel())

    def _typical_weights(self) -> Floats:
        """Return the weights of the kernels that keep the most of the acoustic peaks."""
        once, squares = self._distributions.unshifted
        lenses = self._is[Lens][:, 0]
        chi = typical_geometry(self._nodes.z)[0]
        broad = self._nodes.step * chi**2 * (1 - once.cumsum(axis=1)).clip(0) ** 2 / (1 + self._nodes.z) ** 1.5
        return np.vstack(
            [once[lenses], squares[lenses], broad + 0.1 * broad.sum(axis=1)[:, None] * once * chi**2 / chi[-1] ** 2]
        )

    def _fold(self, measured: Mapping[Any, Measured], rows_of: Mapping[Hashable, int]) -> None:
        """Make one matrix for each pair, from its spectrum at the nodes to all its rows."""
        blocks: list[list[Floats]] = [[] for _ in self._left]
        spread: dict[bytes, Floats] = {}
        where, self.places, start = [], {}, 0
        for key, (*_, statistic) in measured.items():
            row, ell = rows_of[key], statistic.ell
            require_entries(len(ell) * len(self.ell), "the map to these multipoles")
            if ell.tobytes() not in spread:
                spread[ell.tobytes()] = spreading(self.ell, ell)
            factor = leg_factor(self._tracers[self._left[row]], ell) * leg_factor(self._tracers[self._right[row]], ell)
            matrix = spread[ell.tobytes()] * factor[:, None]
            matrix = matrix if statistic.weights is None else statistic.weights @ matrix
            where.append((row, sum(map(len, blocks[row])) + np.arange(len(matrix))))
            blocks[row].append(matrix)
            self.places[key], start = slice(start, start + len(matrix)), start + len(matrix)
        widest = max(sum(map(len, block)) for block in blocks)
        require_entries(len(blocks) * widest * len(self.ell), "the map to these rows")
        stacked = map(np.vstack, blocks)
        self._matrices = np.array([np.pad(matrix, ((0, widest - len(matrix)), (0, 0))).T for matrix in stacked])
        self._order = np.concatenate([row * widest + places for row, places in where])

    def _kernels(self, xp: Namespace, given: Inputs) -> tuple[Array, Array, Array, Array, Array, Array]:
        """Return χ and dz/dχ in Mpc/h; each tracer's lensing kernel and factor on dN/dz; and the `Distributions`."""
        hubble, omegam, omk, _ = given.numbers
        h, z, count = hubble / 100, self._nodes.z, len(self._nodes.z)
        chi = given.distances[2] * h
        cotangent = _cosh(omk * (given.distances[1] * h / HUBBLE_LENGTH) ** 2) / chi  # 1/χ in flat space
        rate, chi, last, cotangent = (
            given.distances[0, :count] / (hubble * HUBBLE_LENGTH),
            chi[:count],
            cotangent[-1],
            cotangent[:count],
        )
        shift, _, amplitude, power, bias, slope = given.values.T[: len(_COLUMNS), :, None]
        once, twice = self._distributions.at(xp, shift[:, 0])
        # The last term is Euler and Maclaurin's, for the kink where a galaxy's efficiency starts.
        behind = xp.matmul(once, self._behind) * cotangent - xp.matmul(once * cotangent, self._behind)
        efficiency = behind + once * self._nodes.step / (12 * rate * chi**2) + self._is[CMBLensing] * (cotangent - last)
        strength = xp.library.where(self._is[Lens], 5 * slope - 2, 1)
        lensing = 1.5 * omegam / HUBBLE_LENGTH**2 * (1 + z) * chi**2 * strength * efficiency
        local = bias + 0 * z
        if self.aligned:
            log_growth = xp.matmul(
                self.matter.evolve, xp.log(given.growth / given.growth[0] * (1 + self.matter.epochs))
            )
            local -= ALIGNMENT * omegam * amplitude * (1 + z) * xp.exp(power * np.log((1 + z) / _PIVOT) - log_growth)
        return chi, rate, lensing, local, once, twice

    def _rows(self, xp: Namespace, spectra: Array, matrices: Floats) -> Array:
        return xp.matmul(spectra[:, None], matrices).ravel()[self._order]

    def integrate(self, xp: Namespace, given: Inputs, *, judged: bool) -> tuple[Array, Array]:
        """Return the rows of one cosmology, and if they are ``judged`` the largest relative doubt in any."""
        chi, rate, lensing, local, once, twice = self._kernels(xp, given)
        left, right, near = self._left, self._right, once * local
        weights = twice * local[left] * local[right] * rate + near[left] * lensing[right] + near[right] * lensing[left]
        weights = (weights + self._nodes.step / rate * lensing[left] * lensing[right]) / chi**2
        k, log_k = (self.ell + 0.5) / chi[:, None], np.log(self.ell + 0.5) - xp.log(chi)[:, None]
        hubble, omegam, _, neutrinos = given.numbers
        splines = self.matter.splines(xp, given.matter, neutrinos / (omegam * (hubble / 100) ** 2))
        log_power = self.matter.log_power(xp, splines, k, log_k)
        power = xp.exp(log_power)
        spectra = xp.matmul(weights, power)
        if judged:
            sizes = xp.matmul(abs(weights), power)
            doubts = xp.matmul(abs(weights), power * self.matter.doubt(xp, k, log_k))
        if galaxies := self.galaxies:
            row, one, other = self._crossed
            crossed = once[one] * lensing[other] + twice[row] * local[other] * rate
            weights = (xp.concatenate([crossed, twice[self._both] * rate]) / chi**2)[:, galaxies.nodes]
            k, log_k, log_power, splines = (part[galaxies.nodes] for part in (k, log_k, log_power, splines))
            ends = np.tile(galaxies.grid.k[[0, -1]], (len(k), 1))
            at_ends, (below, above) = (
                self.matter.log_power(xp, splines, ends, np.log(ends)),
                galaxies.grid.beyond(xp, log_k),
            )
            continued = xp.exp((below < 0) * (log_power - at_ends[:, :1]) + (above > 0) * (log_power - at_ends[:, 1:]))
            bias = given.values[np.array(galaxies.lenses), len(_COLUMNS) :]
            power = galaxies.power(xp, given.tables, bias, k, log_k) * continued

            def summed(weights: Array, power: Array) -> Array:
                return xp.matmul(
                    self._into_pairs,
                    xp.matmul(xp.matmul(self._into_spectra, weights), power).reshape((-1, len(self.ell))),
                )

            spectra += summed(weights, power)
            if judged:
                sizes += summed(abs(weights), abs(power))
                doubts += summed(abs(weights), abs(power) * galaxies.doubt(xp, k, log_k))
        calibration = 1 + given.values[:, _COLUMNS.index("m")]
        rows = self._rows(xp, spectra * (calibration[left] * calibration[right])[:, None], self._matrices)
        rows *= xp.library.where((abs(given.values[:, 0]) <= MOST_SHIFT).all(), 1.0, np.nan)
        if not judged:
            return rows, 0.0
        floor = _CANCELLING * self._rows(xp, sizes, np.abs(self._matrices)) + 1e-36
        return rows, abs(self._rows(xp, doubts, self._matrices)) / xp.maximum(
            abs(self._rows(xp, sizes, self._matrices)), floor
        )

    def inputs(
        self,
        found: Mapping[str, Array],
        matter: Array,
        growth: Array,
        tables: Mapping[str, Array],
        values: Mapping[str, Any],
    ) -> Inputs:
        """Gather the results of `background`, of `matter` and of any galaxy model, and the tracers' parameters."""
        xp = namespace_of(matter, *values.values())
        lib, given = (
            xp.library,
            self.defaults
            | {
                name: value if namespace_of(value) is not NUMPY else as_numbers(name, value)
                for name, value in values.items()
            },
        )
        for name, value in given.items():
            if namespace_of(value) is NUMPY and not np.all(
                np.abs(value) <= (limit := MOST_SHIFT if name.startswith("dz_") else 1e12)
            ):
                raise OutOfRangeError(f"{name} is outside [{-limit:g}, {limit:g}].")

        def stacked(parts: Any, axis: int) -> Array:
            return lib.stack(lib.broadcast_arrays(*parts), axis=axis)

        numbers = stacked([found["H0"], found["omegam"], found["omk"], found.get("omnuh2", 0.0)], -1)
        distances = stacked([found[name] for name in ("hubble", "comoving_distance", "transverse_distance")], -2)
        table = stacked([1.0 * given.get(name, 0.0) for row in self._slots for name in row], -1)
        terms = stacked([tables[name] for name in self.galaxies.terms], -3) if self.galaxies else np.empty((0, 0, 0))
        return Inputs(
            numbers,
            distances,
            matter,
            growth,
            terms,
            table.reshape((*table.shape[:-1], len(self._slots), len(self._slots[0]))),
        )

    def __call__(self, given: Inputs, *, judge_traced: bool = True) -> Array:
        """Return all the rows. The inputs may have leading batch axes.

        Rows that the continuation of P(k) could move by `TAIL` are refused; under a JAX transformation they are NaN,
        unless ``judge_traced`` is off, which halves the cost.
        """
        xp, cores = namespace_of(*given), (1, 2, 2, 1, 3, 2)
        shape = np.broadcast_shapes(
            *(np.shape(part)[: np.ndim(part) - core] for part, core in zip(given, cores, strict=True))
        )
        require_room(int(np.prod(shape)) * len(self._order))
        if not np.prod(shape):
            return xp.library.zeros((*shape, len(self._order)))
        judged = judge_traced or xp is NUMPY

        def one(*parts: Array) -> tuple[Array, Array]:
            rows, doubts = self.integrate(xp, Inputs(*parts), judged=judged)
            return rows, doubts + 0 * rows

        signature = "(a),(b,c),(d,e),(f),(g,h,i),(j,k)->(r),(r)"
        rows, doubts = xp.library.vectorize(one, signature=signature)(*given) if shape else one(*given)
        if not judged:
            return rows
        if (known := xp.concrete(doubts)) is not None and known.max() >= TAIL:
            worst = known.reshape(-1, known.shape[-1]).max(axis=0).argmax()
            key, place = next(item for item in self.places.items() if item[1].stop > worst)
            raise OutOfRangeError(
                f"row {worst - place.start + 1} of {key} draws on k or z beyond the models' ranges, where the doubt in "
                f"P(k) could move it by a share of {known.max():.2g}, over {TAIL:g}; cut the small scales."
            )
        return rows * xp.library.where(doubts.max(axis=-1, keepdims=True) < TAIL, 1.0, np.nan)

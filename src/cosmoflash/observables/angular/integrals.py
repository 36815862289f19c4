"""The Limber integrals of every pair of some tracers, from one table of P(k, z)."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.numbers import as_numbers, require_room
from cosmoflash.core.parameters import LARGEST
from cosmoflash.core.portable import NUMPY, Array, Floats, Namespace
from cosmoflash.core.prepared import namespace_of
from cosmoflash.observables.angular.galaxy_power import GalaxyPower
from cosmoflash.observables.angular.galaxy_terms import GalaxyTerms, Kernels
from cosmoflash.observables.angular.multipoles import multipole_nodes, typical_geometry
from cosmoflash.observables.angular.power import MatterPower, Ranges
from cosmoflash.observables.angular.redshifts import MOST_SHIFT, Distributions, Nodes
from cosmoflash.observables.angular.rows import Rows
from cosmoflash.observables.angular.statistics import Statistic
from cosmoflash.observables.angular.tracers import BIAS, CMBLensing, Galaxies, Lens, Source, Tracer, defaults_of
from cosmoflash.observables.expansion import HUBBLE_LENGTH, sinh_over_argument
from cosmoflash.observables.projection import TAIL

MAX_TRACERS = 100
ALIGNMENT = 0.013873
"""C₁ ρ_crit, the conventional unit of the amplitude of alignments."""
_PIVOT = 1.62  # in 1 + z
_LAST_SCATTERING, _LAST_LENS = 1090.0, 1000.0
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


class _Sight(NamedTuple):
    """At each node in redshift: k and ln k for each ℓ, the matter spectrum's spline, and ln P at those k."""

    k: Array
    log_k: Array
    splines: Array
    log_power: Array


def _checked_value(name: str, value: Any) -> Array:
    if namespace_of(value) is not NUMPY:
        return value
    limit = MOST_SHIFT if name.startswith("dz_") else LARGEST
    if not (np.abs(value := as_numbers(name, value)) <= limit).all():
        raise OutOfRangeError(f"{name} is outside [{-limit:g}, {limit:g}].")
    return value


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
    background_z, matter, galaxies, aligned
        Where distances, P(k) and any galaxy model's tables are needed; and whether growth is, at `matter`'s epochs.
    """

    def __init__(
        self, tracers: Mapping[str, Tracer], measured: Mapping[Any, Measured], ranges: Mapping[str, Ranges]
    ) -> None:
        require_measurable(tracers, measured)
        used = {name for pair in measured.values() for name in pair[:2]}
        names = [name for name in tracers if name in used]
        self._tracers = kinds = [tracers[name] for name in names]
        self.defaults = defaults_of(tracers, measured)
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
        lenses = {place: one for place, one in enumerate(kinds) if isinstance(one, Lens) and one.bias != "linear"}
        self.galaxies = None
        if lenses:
            self._terms = GalaxyTerms(lenses, pairs)
            self.galaxies = GalaxyPower(lenses, self._terms.spectra, z, self._distributions, ranges)
        columns = (*_COLUMNS, *(BIAS[self.galaxies.model] if self.galaxies else ()))
        self._slots = [[f"{own}_{name}" if own in tracers[name].defaults else "" for own in columns] for name in names]
        self.ell = multipole_nodes([pair[2] for pair in measured.values()], z, self._typical_weights())
        statistics = {key: (pairs.index(pair), measured[key][2]) for key, pair in of_keys.items()}
        self.rows = Rows(self.ell, [(kinds[one], kinds[other]) for one, other in pairs], statistics)

    def _typical_weights(self) -> Floats:
        """Return the weights of the kernels that keep the most of the acoustic peaks."""
        once, squares = self._distributions.unshifted
        lenses = self._is[Lens][:, 0]
        chi = typical_geometry(self._nodes.z)[0]
        broad = self._nodes.step * chi**2 * (1 - once.cumsum(axis=1)).clip(0) ** 2 / (1 + self._nodes.z) ** 1.5
        return np.vstack(
            [once[lenses], squares[lenses], broad + 0.1 * broad.sum(axis=1)[:, None] * once * chi**2 / chi[-1] ** 2]
        )

    def _kernels(self, xp: Namespace, given: Inputs) -> Kernels:
        hubble, omegam, omk, _ = given.numbers
        h, z, count = hubble / 100, self._nodes.z, len(self._nodes.z)
        chi = given.distances[2] * h
        cotangent = _cosh(omk * (given.distances[1] * h / HUBBLE_LENGTH) ** 2) / chi  # 1/χ in flat space
        rate = given.distances[0, :count] / (hubble * HUBBLE_LENGTH)
        chi, cotangent, last = chi[:count], cotangent[:count], cotangent[-1]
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
        return Kernels(chi, rate, lensing, local, once, twice)

    def _matter_weights(self, kernels: Kernels) -> Array:
        """Return each pair's weights on the matter spectrum."""
        (chi, rate, lensing, local, once, twice), left, right = kernels, self._left, self._right
        near, both_local = once * local, twice * local[left] * local[right] * rate
        both_lensed = self._nodes.step / rate * lensing[left] * lensing[right]
        return (both_local + near[left] * lensing[right] + near[right] * lensing[left] + both_lensed) / chi**2

    def _galaxy_power(self, xp: Namespace, given: Inputs, sight: _Sight) -> Array:
        """Return the galaxies' spectra, which beyond their own range of k follow that of matter."""
        assert self.galaxies
        grid, (k, log_k, splines, log_power) = self.galaxies.grid, sight
        ends, (below, above) = np.tile(grid.k[[0, -1]], (len(k), 1)), grid.beyond(xp, log_k)
        at_ends = self.matter.log_power(xp, splines, ends, np.log(ends))
        continued = xp.exp((below < 0) * (log_power - at_ends[:, :1]) + (above > 0) * (log_power - at_ends[:, 1:]))
        bias = given.values[np.array(self.galaxies.lenses), len(_COLUMNS) :]
        return self.galaxies.power(xp, given.tables, bias, k, log_k) * continued

    def _sight(self, xp: Namespace, given: Inputs, chi: Array) -> _Sight:
        k, log_k = (self.ell + 0.5) / chi[:, None], np.log(self.ell + 0.5) - xp.log(chi)[:, None]
        hubble, omegam, _, neutrinos = given.numbers
        splines = self.matter.splines(xp, given.matter, neutrinos / (omegam * (hubble / 100) ** 2))
        return _Sight(k, log_k, splines, self.matter.log_power(xp, splines, k, log_k))

    def integrate(self, xp: Namespace, given: Inputs, *, judged: bool) -> tuple[Array, Array]:
        """Return the rows of one cosmology, and if they are ``judged`` the relative doubt in each."""
        kernels = self._kernels(xp, given)
        sight = self._sight(xp, given, kernels.chi)
        doubt = partial(self.matter.doubt, xp, sight.k, sight.log_k)
        parts = [(xp.matmul, self._matter_weights(kernels), xp.exp(sight.log_power), doubt)]
        if galaxies := self.galaxies:
            sight = _Sight(*(part[galaxies.nodes] for part in sight))
            weights, doubt = self._terms.weights(xp, kernels), partial(galaxies.doubt, xp, sight.k, sight.log_k)
            power = self._galaxy_power(xp, given, sight)
            parts.append((partial(self._terms.summed, xp), weights[:, galaxies.nodes], power, doubt))
        spectra = sum(summed(weights, power) for summed, weights, power, _ in parts)
        calibration = 1 + given.values[:, _COLUMNS.index("m")]
        rows = self.rows.of(xp, spectra * (calibration[self._left] * calibration[self._right])[:, None])
        rows *= xp.library.where((abs(given.values[:, _COLUMNS.index("dz")]) <= MOST_SHIFT).all(), 1.0, np.nan)
        if not judged:
            return rows, 0 * rows
        sizes = sum(summed(abs(weights), abs(power)) for summed, weights, power, _ in parts)
        doubts = sum(summed(abs(weights), abs(power) * doubt()) for summed, weights, power, doubt in parts)
        return rows, self.rows.relative_doubts(xp, sizes, doubts)

    def inputs(
        self,
        found: Mapping[str, Array],
        matter: Array,
        growth: Array,
        tables: Mapping[str, Array],
        values: Mapping[str, Any],
    ) -> Inputs:
        """Gather the results of `background`, of `matter` and of any galaxy model, and the tracers' parameters."""
        lib = namespace_of(matter, *values.values()).library
        given = self.defaults | {name: _checked_value(name, value) for name, value in values.items()}

        def stacked(parts: Any, axis: int) -> Array:
            return lib.stack(lib.broadcast_arrays(*parts), axis=axis)

        numbers = stacked([found["H0"], found["omegam"], found["omk"], found.get("omnuh2", 0.0)], -1)
        distances = stacked([found[name] for name in ("hubble", "comoving_distance", "transverse_distance")], -2)
        table = stacked([1.0 * given.get(name, 0.0) for row in self._slots for name in row], -1)
        terms = stacked([tables[name] for name in self.galaxies.terms], -3) if self.galaxies else np.empty((0, 0, 0))
        table = table.reshape((*table.shape[:-1], *np.shape(self._slots)))
        return Inputs(numbers, distances, matter, growth, terms, table)

    def __call__(self, given: Inputs, *, judge_traced: bool = True) -> Array:
        """Return all the rows. The inputs may have leading batch axes.

        Rows that the continuation of P(k) could move by `TAIL` are refused; under a JAX transformation they are NaN,
        unless ``judge_traced`` is off, which halves the cost.
        """
        xp, cores = namespace_of(*given), (1, 2, 2, 1, 3, 2)
        shape = np.broadcast_shapes(
            *(np.shape(part)[: np.ndim(part) - core] for part, core in zip(given, cores, strict=True))
        )
        require_room(math.prod(shape) * self.rows.count)
        if not math.prod(shape):
            return xp.library.zeros((*shape, self.rows.count))
        judged = judge_traced or xp is NUMPY

        def one(*parts: Array) -> tuple[Array, Array]:
            return self.integrate(xp, Inputs(*parts), judged=judged)

        signature = "(a),(b,c),(d,e),(f),(g,h,i),(j,k)->(r),(r)"
        rows, doubts = xp.library.vectorize(one, signature=signature)(*given) if shape else one(*given)
        if not judged:
            return rows
        if (known := xp.concrete(doubts)) is not None:
            self.rows.require_sound(known)
        return rows * xp.library.where(doubts.max(axis=-1, keepdims=True) < TAIL, 1.0, np.nan)

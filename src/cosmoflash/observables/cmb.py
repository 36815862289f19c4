"""CMB spectra.

The network gives log TT, TE/√(TT·EE), log EE, log BB and log φφ in a *frame*, which stretches with the acoustic
angle so that the peaks stand still. They are read off at fixed knots. A constant linear map, fitted to the solver's
output, refines these into the coefficients of a spline in ℓ; it also restores the solver's own interpolation ripple.
Two more networks of the same form give the unlensed spectra, and the tensors over r. They run only when asked for.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.errors import InputError
from cosmoflash.core.network import Head, Network, add, curves, evaluate, read_head, select
from cosmoflash.core.parameters import Limit
from cosmoflash.core.portable import Array, Band, Dense, Floats, Namespace, elementwise, jitable
from cosmoflash.core.prepared import Prepared
from cosmoflash.core.program import Forward, Program
from cosmoflash.core.spline import cubic_band
from cosmoflash.observables import departure, expansion, options
from cosmoflash.observables.expansion import BackgroundModel
from cosmoflash.observables.multipoles import SPECTRA, LinearForm, final_step
from cosmoflash.observables.physical import Physical
from cosmoflash.parameters import AFTER_COSMOLOGY, LOGA, NRUN, NS, TAU, Reach

_MOST_CORRELATED = 0.99  # in the far corners of the box, the network can pass 1 at ℓ < 10
ANGLE = Limit("100 thetastar", 0.92, 1.20, "H0, the densities, w and wa together put the acoustic peaks out of reach")
UNLENSED_LMAX = 5000
FRAME_ANGLE = 1.04
"""The value of 100 θ* at which the frame is not stretched."""


class Part(NamedTuple):
    """A network's spectra at the knots, times ``share`` if that is not empty, and times any ``amplitude``-th input.

    ``share`` has a row for each spectrum that is wanted, and ``rows`` turns the network's curves into as many.
    """

    head: Head
    rows: Floats
    share: Floats
    amplitude: int


class Knots(NamedTuple):
    """Knot ``j`` lies at ``position[j] + stretch[j] * (100 θ* / FRAME_ANGLE - 1)`` in the frame.

    Attributes
    ----------
    parts
        What the spectra are the sum of.
    """

    cosmos: BackgroundModel
    history: Dense
    extras: int
    parts: tuple[Part, ...]
    position: Floats
    stretch: Floats


class Weights(NamedTuple):
    """The knots, the map from them to the spline's coefficients, and the spline.

    CAMB 2.0 changes the multipoles that it interpolates between at each of the ``edges`` in 100 θ*, so each stretch
    between them has its own ``refine`` and ``offset``. All real data lie in the first.
    """

    knots: Knots
    edges: Floats
    refine: tuple[Band, ...]
    offset: Floats
    matrix: Band


@jitable
def features(xp: Namespace, cosmos: BackgroundModel, history: Dense, extras: int, theta: Array, gain: Array) -> Array:
    """Return the networks' inputs, first 100 θ* times ``gain``. Moments of the history stand in for H0, w and wa."""
    parts = expansion.densities(xp, cosmos, theta)
    primary = expansion.early_features(xp, theta, parts)
    early = evaluate(xp, cosmos.early, primary)
    distance = expansion.radial_distance_to_recombination(xp, cosmos, parts)
    angle = 100.0 * gain * expansion.acoustic_angle(xp, parts, early, distance, 0)
    smooth = xp.dot(expansion.smooth_weight(xp, cosmos.sight.a, cosmos.sight.log_a, parts), history)
    spectral = xp.array((angle, theta[LOGA], theta[NS], theta[TAU], xp.log(theta[TAU])))
    further = xp.array((expansion.bending(xp, parts, distance), theta[NRUN]))
    return xp.concatenate((spectral, primary, smooth, further, theta[AFTER_COSMOLOGY : AFTER_COSMOLOGY + extras]))


@elementwise
def frame_position(xp: Namespace, position: Array, stretch: Array, angle: Array) -> Array:
    """Return where the knots lie in the frame."""
    return position + stretch * (angle / FRAME_ANGLE - 1.0)


@elementwise
def _cross(xp: Namespace, correlation: Array, tt: Array, ee: Array) -> Array:
    return xp.minimum(xp.maximum(correlation, -_MOST_CORRELATED), _MOST_CORRELATED) * xp.sqrt(tt * ee)


@elementwise
def _weighted(xp: Namespace, spectra: Array, share: Array, amplitude: Array) -> Array:
    return spectra * share * amplitude


@jitable
def _part_at_knots(xp: Namespace, part: Part, theta: Array, x: Array, where: Array) -> Array:
    framed = curves(xp, part.head, x)
    logs = xp.spline(xp.matmul(part.rows, framed) if len(part.share) else framed, where)
    tt, rest = xp.exp(logs[0]), xp.exp(logs[2:].ravel())
    spectra = xp.concatenate((tt, _cross(xp, logs[1], tt, rest[: len(tt)]), rest)).reshape(logs.shape)
    if len(part.share):
        return _weighted(xp, spectra, part.share, theta[part.amplitude] if part.amplitude else 1.0)
    return spectra


@jitable
def _at_knots(xp: Namespace, w: Knots, theta: Array, gain: Array) -> tuple[Array, Array]:
    x = features(xp, w.cosmos, w.history, w.extras, theta, gain)
    where = frame_position(xp, w.position, w.stretch, x[0])
    spectra = _part_at_knots(xp, w.parts[0], theta, x, where)
    for index in range(1, len(w.parts)):
        spectra = add(xp, spectra, _part_at_knots(xp, w.parts[index], theta, x, where))
    return spectra, xp.concatenate((expansion.extremes(xp, w.cosmos, expansion.densities(xp, w.cosmos, theta)), x[:1]))


@jitable
def _at_multipoles(xp: Namespace, w: Weights, theta: Array, gain: Array) -> tuple[Array, Array]:
    knots, derived = _at_knots(xp, w.knots, theta, gain)
    stretch = xp.searchsorted(w.edges, derived[-1])
    return xp.dot(add(xp, xp.dot_with(knots, w.refine, stretch), xp.asarray(w.offset)[stretch]), w.matrix), derived


@jitable
def at_knots(xp: Namespace, w: Knots, theta: Array) -> tuple[Array, Array]:
    """Return TT, TE, EE and any others at the knots."""
    return _at_knots(xp, w, theta, 1.0)


@jitable
def forward(xp: Namespace, w: Weights, theta: Array) -> tuple[Array, Array]:
    """Return the spectra at every multipole."""
    return _at_multipoles(xp, w, theta, 1.0)


class Departed(NamedTuple):
    """`Knots` or `Weights`, and the network by which new physics moves θ*."""

    usual: Any
    angle: Network
    extras: int


@jitable
def angle_gain(xp: Namespace, angle: Network, extras: int, theta: Array) -> Array:
    """Return θ* over that of the built-in background."""
    return 1.0 + evaluate(xp, angle, departure.features(xp, theta, extras))[0]


@jitable
def departed_at_knots(xp: Namespace, w: Departed, theta: Array) -> tuple[Array, Array]:
    """Return `at_knots` for new physics."""
    return _at_knots(xp, w.usual, theta, angle_gain(xp, w.angle, w.extras, theta))


@jitable
def departed_forward(xp: Namespace, w: Departed, theta: Array) -> tuple[Array, Array]:
    """Return `forward` for new physics."""
    return _at_multipoles(xp, w.usual, theta, angle_gain(xp, w.angle, w.extras, theta))


def spline_to_multipoles(position: Floats, direct: int) -> Band:
    """Return the map to ℓ = 0, 1, …, given each one's position in the spline.

    Each ℓ from 2 to ``direct - 1`` has a coefficient to itself, and the spline's follow.
    """
    low = np.arange(min(direct, len(position)))
    spline = cubic_band(position[direct:], int(position[-1]) + 4)
    values = np.vstack([np.outer(low >= 2, np.eye(1, 4)), spline.values])
    first = np.append(np.maximum(low - 2, 0), spline.first + direct - 2)
    return Band(first, values.astype(np.float32), int(first[-1]) + 4)  # half the memory to read on each call


def _reach(position: Floats, stretch: Floats) -> int:
    """Return how many of the frame's coefficients some knots can draw on."""
    return int(frame_position(np, position, stretch, ANGLE.high).max()) + 4


def _rows_for(spectra: Sequence[str]) -> NDArray[np.intp]:
    """Return the places in `SPECTRA` that must be computed. TE is learned as a correlation of TT and EE."""
    return np.array(sorted({0, 1, 2, *map(SPECTRA.index, spectra)}))


class CMB(Physical):
    """TT, TE, EE and BB in µK², with any tensors, and the lensing potential's spectrum, indexed by ℓ from 0."""

    reach = Reach.CMB
    spectra = SPECTRA

    @property
    def lmax(self) -> int:
        """The highest multipole."""
        return len(self.contents.tensors["multipole_position"]) - 1

    def _part(self, name: str, rows: NDArray[np.intp], wanted: NDArray[np.bool_], reach: int, count: int) -> Part:
        """Return the part that one network makes of some ``rows`` of `SPECTRA`, of which it gives the ``wanted``."""
        tensors = self.contents.tensors
        head = select(read_head(tensors, name), rows[wanted].tolist(), reach)
        if name == "spectra" and all(wanted):
            return Part(head, np.empty((0, 0)), np.empty((0, 0)), 0)
        share = np.outer(wanted, tensors.get(f"{name}.knots", np.ones(count))[:count])
        amplitude = AFTER_COSMOLOGY + self.extras.index("r") if name == "tensors" else 0
        return Part(head, np.eye(len(wanted))[:, wanted], share, amplitude)

    def _programs(self, run: Forward, w: Weights, rows: NDArray[np.intp]) -> Program:
        """Return the program of `forward` or `at_knots`, with another one that adds the tensors."""

        def weights(w: Weights) -> Any:
            usual = w if run is forward else w.knots
            if not self.departure:
                return usual
            return Departed(usual, departure.of_angle(self.contents.tensors), len(self.extras))

        departed: Forward = departed_forward if run is forward else departed_at_knots
        program = Program(departed if self.departure else run, weights(w), (*self.history_limits, ANGLE))
        if "tensors.basis" not in self.contents.tensors:
            return program
        knots = w.knots
        tensors = self._part("tensors", rows, rows < 4, _reach(knots.position, knots.stretch), len(knots.position))
        both = w._replace(knots=knots._replace(parts=(*knots.parts, tensors)))
        return replace(program, when_given={"r": replace(program, weights=weights(both))})

    def _weights(self, lmax: Any, rows: NDArray[np.intp], *, lensed: bool = True) -> Weights:
        tensors = self.contents.tensors
        if not lensed and "unlensed.basis" not in tensors:
            raise InputError("this emulator has no unlensed spectra; train it with the solver's setting `parts: true`.")
        lmax = options.highest_multipole(lmax, self.lmax if lensed else min(self.lmax, UNLENSED_LMAX))
        matrix = spline_to_multipoles(tensors["multipole_position"][: lmax + 1], self.attributes["direct"])
        first = tensors["refine_first"][: matrix.inputs]
        prefix = "" if lensed else "unlensed."
        values = tensors[f"{prefix}refine"][:, rows, : matrix.inputs]
        count = int(first.max()) + values.shape[-1]
        position = tensors["knot_position"][:count]
        stretch = tensors["knot_stretch"][:count]
        sources = {"spectra": rows >= 0} if lensed else {"unlensed": rows < 3, "spectra": rows == SPECTRA.index("pp")}
        parts = (
            self._part(name, rows, wanted, _reach(position, stretch), count)
            for name, wanted in sources.items()
            if any(wanted)
        )
        knots = Knots(self.cosmos, Dense(tensors["history"]), len(self.extras), tuple(parts), position, stretch)
        refine = tuple(Band(first, taps, count) for taps in values)
        offset = tensors[f"{prefix}refine_offset"][:, rows, : matrix.inputs]
        return Weights(knots, tensors["refine_edges"][: len(offset) - 1], refine, offset, matrix)

    def _prepare(
        self, *, lmax: int | None = None, ell_factor: bool = False, spectra: Any = None, lensed: bool = True
    ) -> Prepared:
        """Give some ``spectra`` up to ``lmax``; with ``ell_factor``, times ℓ(ℓ+1)/2π, and ``pp`` [ℓ(ℓ+1)]²/2π."""
        options.choice("ell_factor", ell_factor, (True, False))
        options.choice("lensed", lensed, (True, False))
        wanted = options.subset("spectra", spectra, SPECTRA)
        w = self._weights(lmax, rows := _rows_for(wanted), lensed=lensed)
        matrix, finish = final_step(w.matrix, [SPECTRA[row] for row in rows], wanted, ell_factor=ell_factor)
        return Prepared(self.signature, self._programs(forward, w._replace(matrix=matrix), rows), finish)

    def linear_form(self, spectra: Sequence[str], lmax: int) -> LinearForm:
        """Return some spectra as coefficients and a constant matrix, which has the ripple of the first stretch."""
        for name in spectra:
            options.choice("spectrum", name, SPECTRA)
        w = self._weights(lmax, computed := _rows_for(spectra))
        rows = [computed.tolist().index(SPECTRA.index(name)) for name in spectra]
        pick = slice(len(rows)) if rows == list(range(len(rows))) else np.array(rows)
        program = self._programs(at_knots, w, computed)
        knots = Prepared(self.signature, program, lambda values, _: values[..., pick, :])
        spline = w.matrix.dense()
        return LinearForm(knots, w.refine[0].dense()[rows] @ spline, w.offset[0, rows] @ spline)

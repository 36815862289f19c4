"""Lensed CMB spectra.

The network gives log TT, TE/√(TT·EE), log EE, log BB and log φφ in a *frame*, which stretches with the acoustic
angle so that the peaks stand still. They are read off at fixed knots. A constant linear map, fitted to the solver's
output, refines these into the coefficients of a spline in ℓ; it also restores the solver's own interpolation ripple.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.network import Head, add, curves, evaluate, read_head, select
from cosmoflash.core.parameters import Limit
from cosmoflash.core.portable import Array, Band, Dense, Floats, Namespace, elementwise, jitable
from cosmoflash.core.prepared import Prepared
from cosmoflash.core.program import Program
from cosmoflash.core.spline import cubic_band
from cosmoflash.observables import expansion, options
from cosmoflash.observables.expansion import BackgroundModel
from cosmoflash.observables.multipoles import SPECTRA, LinearForm, final_step
from cosmoflash.observables.physical import Physical
from cosmoflash.parameters import AFTER_COSMOLOGY, LOGA, NS, TAU, WA, Reach, W

_MOST_CORRELATED = 0.99  # in the far corners of the box, the network can pass 1 at ℓ < 10
ANGLE = Limit("100 thetastar", 0.92, 1.20, "H0, the densities, w and wa together put the acoustic peaks out of reach")
FRAME_ANGLE = 1.04
"""The value of 100 θ* at which the frame is not stretched."""


class Knots(NamedTuple):
    """Knot ``j`` lies at ``position[j] + stretch[j] * (100 θ* / FRAME_ANGLE - 1)`` in the frame."""

    cosmos: BackgroundModel
    history: Dense
    extras: int
    head: Head
    position: Floats
    stretch: Floats


class Weights(NamedTuple):
    """The knots, the map from them to the spline's coefficients, and the spline.

    CAMB changes the multipoles that it interpolates between at each of the ``edges`` in 100 θ*, so each stretch
    between them has its own ``refine`` and ``offset``. All real data lie in the first.
    """

    knots: Knots
    edges: Floats
    refine: tuple[Band, ...]
    offset: Floats
    matrix: Band


@jitable
def features(xp: Namespace, cosmos: BackgroundModel, history: Dense, extras: int, theta: Array) -> Array:
    """Return the network's inputs, 100 θ* first. Moments of the dark energy's history stand in for H0, w and wa."""
    parts = expansion.densities(xp, cosmos.species, theta)
    primary = expansion.early_features(xp, theta, parts)
    early = evaluate(xp, cosmos.early, primary)
    angle = 100.0 * expansion.acoustic_angle(
        xp, parts, early, expansion.radial_distance_to_recombination(xp, cosmos, parts), 0
    )
    dark = xp.dot(expansion.dark_energy_weight(xp, cosmos.sight.a, cosmos.sight.log_a, parts), history)
    spectral = xp.array((angle, theta[LOGA], theta[NS], theta[TAU], xp.log(theta[TAU])))
    return xp.concatenate((spectral, primary, dark, theta[AFTER_COSMOLOGY : AFTER_COSMOLOGY + extras]))


@elementwise
def frame_position(xp: Namespace, position: Array, stretch: Array, angle: Array) -> Array:
    """Return where the knots lie in the frame."""
    return position + stretch * (angle / FRAME_ANGLE - 1.0)


@elementwise
def _cross(xp: Namespace, correlation: Array, tt: Array, ee: Array) -> Array:
    return xp.minimum(xp.maximum(correlation, -_MOST_CORRELATED), _MOST_CORRELATED) * xp.sqrt(tt * ee)


@jitable
def at_knots(xp: Namespace, w: Knots, theta: Array) -> tuple[Array, Array]:
    """Return the first three spectra, or all five, at the knots."""
    x = features(xp, w.cosmos, w.history, w.extras, theta)
    logs = xp.spline(curves(xp, w.head, x), frame_position(xp, w.position, w.stretch, x[0]))
    tt, rest = xp.exp(logs[0]), xp.exp(logs[2:].ravel())
    spectra = xp.concatenate((tt, _cross(xp, logs[1], tt, rest[: len(tt)]), rest))
    return spectra.reshape(logs.shape), xp.array((theta[W] + theta[WA], x[0]))


@jitable
def forward(xp: Namespace, w: Weights, theta: Array) -> tuple[Array, Array]:
    """Return the spectra at every multipole."""
    knots, derived = at_knots(xp, w.knots, theta)
    stretch = xp.searchsorted(w.edges, derived[1])
    return xp.dot(add(xp, xp.dot_with(knots, w.refine, stretch), xp.asarray(w.offset)[stretch]), w.matrix), derived


def spline_to_multipoles(position: Floats, direct: int) -> Band:
    """Return the map to ℓ = 0, 1, …, given each one's position in the spline.

    Each ℓ from 2 to ``direct - 1`` has a coefficient to itself, and the spline's follow.
    """
    low = np.arange(min(direct, len(position)))
    spline = cubic_band(position[direct:], int(position[-1]) + 4)
    values = np.vstack([np.outer(low >= 2, np.eye(1, 4)), spline.values])
    first = np.append(np.maximum(low - 2, 0), spline.first + direct - 2)
    return Band(first, values.astype(np.float32), int(first[-1]) + 4)  # half the memory to read on each call


class CMB(Physical):
    """Lensed TT, TE, EE and BB in µK², and the lensing potential's spectrum, indexed by ℓ from 0."""

    reach = Reach.CMB
    spectra = SPECTRA

    @property
    def lmax(self) -> int:
        """The highest multipole."""
        return len(self.contents.tensors["multipole_position"]) - 1

    def _weights(self, lmax: Any, spectra: Sequence[str]) -> Weights:
        tensors = self.contents.tensors
        rows = max(3, *(SPECTRA.index(name) + 1 for name in spectra))  # TE is learned as a correlation of TT and EE
        lmax = options.highest_multipole(lmax, self.lmax)
        matrix = spline_to_multipoles(tensors["multipole_position"][: lmax + 1], self.attributes["direct"])
        first = tensors["refine_first"][: matrix.inputs]
        values = tensors["refine"][:, :rows, : matrix.inputs]
        count = int(first.max()) + values.shape[-1]
        position = tensors["knot_position"][:count]
        stretch = tensors["knot_stretch"][:count]
        reach = int(frame_position(np, position, stretch, ANGLE.high).max()) + 4
        head = select(read_head(tensors, "spectra"), list(range(rows)), reach)
        knots = Knots(self.cosmos, Dense(tensors["history"]), len(self.extras), head, position, stretch)
        refine = tuple(Band(first, taps, count) for taps in values)
        offset = tensors["refine_offset"][:, :rows, : matrix.inputs]
        return Weights(knots, tensors["refine_edges"][: len(offset) - 1], refine, offset, matrix)

    def _prepare(self, *, lmax: int | None = None, ell_factor: bool = False, spectra: Any = None) -> Prepared:
        """Give some ``spectra`` up to ``lmax``; with ``ell_factor``, times ℓ(ℓ+1)/2π, and ``pp`` [ℓ(ℓ+1)]²/2π."""
        options.choice("ell_factor", ell_factor, (True, False))
        wanted = options.subset("spectra", spectra, SPECTRA)
        weights = self._weights(lmax, wanted)
        matrix, finish = final_step(weights.matrix, SPECTRA, wanted, ell_factor=ell_factor)
        return Prepared(
            self.signature, Program(forward, weights._replace(matrix=matrix), (self.dark_energy, ANGLE)), finish
        )

    def linear_form(self, spectra: Sequence[str], lmax: int) -> LinearForm:
        """Return some spectra as coefficients and a constant matrix, which has the ripple of the first stretch."""
        for name in spectra:
            options.choice("spectrum", name, SPECTRA)
        rows = [SPECTRA.index(name) for name in spectra]
        w = self._weights(lmax, spectra)
        pick = slice(len(rows)) if rows == list(range(len(rows))) else np.array(rows)
        knots = Prepared(
            self.signature,
            Program(at_knots, w.knots, (self.dark_energy, ANGLE)),
            lambda values, _: values[..., pick, :],
        )
        spline = w.matrix.dense()
        return LinearForm(knots, w.refine[0].dense()[rows] @ spline, w.offset[0, rows] @ spline)

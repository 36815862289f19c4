"""Emulators with no physics built in: a user's function, the papers' architectures, other packages' networks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cosmoflash import parameters
from cosmoflash.core import network
from cosmoflash.core.emulator import Emulator
from cosmoflash.core.errors import InputError
from cosmoflash.core.network import Network, read_network
from cosmoflash.core.parameters import Signature
from cosmoflash.core.portable import Array, Band, Dense, Floats, Namespace, elementwise, jitable
from cosmoflash.core.prepared import Prepared, namespace_of
from cosmoflash.core.program import Forward, Program
from cosmoflash.core.spline import chebyshev_band, lagrange_band
from cosmoflash.core.storage import Contents
from cosmoflash.observables import inputs, options
from cosmoflash.observables.multipoles import LinearForm, final_step

ACTIVATIONS = tuple(network.ACTIVATIONS)


class Weights(NamedTuple):
    """From the inputs to one flat vector of outputs.

    With v the network's output through any basis, times ``scale``, plus ``mean``, an output is
    ``rising * exp(v) + falling * exp(-v) + straight * v``, times ``exp(theta @ gain + gain_offset)``.
    The three are empty where all outputs are v itself.
    """

    shift: Floats
    stretch: Floats
    network: Network
    activation: int
    basis: Dense
    has_basis: bool
    scale: Floats
    mean: Floats
    rising: Floats
    falling: Floats
    straight: Floats
    gain: Dense
    gain_offset: float


class TaylorWeights(NamedTuple):
    """A Taylor series.

    Each monomial of one order is one of the order before (``parents``) times an input (``factors``).
    """

    shift: Floats
    stretch: Floats
    parents: tuple[Dense, ...]
    factors: tuple[Dense, ...]
    coefficients: Dense


@elementwise
def _standardised(xp: Namespace, theta: Array, shift: Array, stretch: Array) -> Array:
    return (theta - shift) * stretch


@elementwise
def _affine(xp: Namespace, v: Array, scale: Array, mean: Array, gain: Array) -> Array:
    return (v * scale + mean) * gain


@elementwise
def _curved(xp: Namespace, v: Array, rising: Array, falling: Array, straight: Array, gain: Array) -> Array:
    grown = xp.exp(v * (1.0 - straight))
    return (rising * grown + falling / grown + straight * v) * gain


@jitable
def forward(xp: Namespace, w: Weights, theta: Array) -> tuple[Array, Array]:
    """Return all outputs in one row."""
    theta = theta[: len(w.shift)]
    x = _standardised(xp, theta, w.shift, w.stretch)
    if w.activation == 0:
        hidden = network.hidden_state(xp, w.network, x, network.swish)
    elif w.activation == 1:
        hidden = network.hidden_state(xp, w.network, x, network.tanh)
    else:
        hidden = network.hidden_state(xp, w.network, x, network.gated)
    v = network.read_out(xp, w.network, hidden, x)
    gain = xp.exp(xp.dot(theta, w.gain)[0] + w.gain_offset)
    if w.has_basis:
        v = xp.dot(v, w.basis)
    if len(w.rising):
        return _curved(xp, _affine(xp, v, w.scale, w.mean, 1.0), w.rising, w.falling, w.straight, gain).reshape(
            (1, -1)
        ), theta[:0]
    return _affine(xp, v, w.scale, w.mean, gain).reshape((1, -1)), theta[:0]


@jitable
def series(xp: Namespace, w: TaylorWeights, theta: Array) -> tuple[Array, Array]:
    """Return all outputs in one row (DeRose et al. 2022, arXiv:2112.05889, eq. 4.1)."""
    x = _standardised(xp, theta[: len(w.shift)], w.shift, w.stretch)
    level = monomials = xp.array((1.0,))
    for order in range(len(w.parents)):
        level = _affine(xp, xp.dot(level, w.parents[order]), xp.dot(x, w.factors[order]), 0.0, 1.0)
        monomials = xp.concatenate((monomials, level))
    return xp.dot(monomials, w.coefficients).reshape((1, -1)), theta[:0]


class Plain(Emulator):
    """Gives a dictionary of the outputs, with their axis (``ell``, ``k`` or ``x``) if they have one."""

    def __init__(self, contents: Contents) -> None:
        super().__init__(contents)
        self.attributes = contents.description["attributes"]
        self.shapes = {name: tuple(shape) for name, shape in self.attributes["outputs"].items()}
        self.axis: str = self.attributes["axis"]
        self.grid: Floats = contents.tensors["grid"].astype(float) if self.axis else np.empty(0)

    def _signature(self) -> Signature:
        stored = inputs.stored_parameters(self.contents.description)
        slots = tuple(stored[name] for name in self.contents.description["parameters"])
        known = {slot.name for slot in slots}
        if not known & set(parameters.COSMOLOGY[:4]):
            return Signature(slots, {name: parameter for name, parameter in stored.items() if name not in known})
        assumed = {
            name: inputs.held(name, value)
            for name, value in parameters.DEFAULTS.items()
            if "recipe" in self.contents.description
        }
        others = {name: parameter for name, parameter in (assumed | stored).items() if name not in known}
        return Signature(slots, others, parameters.ALIASES, hint=parameters.hint)

    def _forward(self) -> tuple[Forward, Any]:
        tensors, empty = self.contents.tensors, np.empty(0)
        shift, stretch, scale, mean, *bends = (
            tensors.get(name, empty).astype(float)
            for name in ("shift", "stretch", "scale", "mean", "rising", "falling", "straight")
        )
        basis = tensors.get("outputs.basis", np.zeros((1, 1, 1), np.float32))[0]
        return forward, Weights(
            shift,
            stretch,
            read_network(tensors, "outputs"),
            ACTIVATIONS.index(self.attributes["activation"]),
            Dense(basis),
            "outputs.basis" in tensors,
            scale,
            mean,
            bends[0],
            bends[1],
            bends[2],
            Dense(tensors["gain"][:-1, None]),
            float(tensors["gain"][-1]),
        )

    def resampling(self, points: Floats) -> Band:
        """Return the map from an output as it is stored to its values at points on the axis."""
        warp = np.log if self.axis == "k" else np.asarray
        if order := self.attributes.get("chebyshev"):
            return chebyshev_band(warp(self.grid[[0, -1]]), warp(points), order)
        return lagrange_band(warp(self.grid), warp(points))

    def _prepare(self, *, at: Any = None) -> Prepared:
        """Give the outputs on their own axis, or interpolated to the points ``at``."""
        if at is not None and not self.axis:
            raise InputError("these outputs have no axis to interpolate along.")
        points = self.grid if at is None else options.axis(self.axis, at, self.grid[0], self.grid[-1]).ravel()
        stored = self.attributes.get("chebyshev") or len(self.grid)
        band = self.resampling(points) if at is not None or stored != len(self.grid) else None
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())]).tolist()
        layout = list(zip(self.shapes.items(), ends, ends[1:], strict=False))

        def finish(values: Array, absent: frozenset[str]) -> dict[str, Array]:
            result = {
                name: values[..., 0, start:stop].reshape(values.shape[:-2] + shape)
                for (name, shape), start, stop in layout
            }
            if band is not None:
                result |= {
                    name: namespace_of(values).dot(result[name], band)
                    for name, shape in self.shapes.items()
                    if shape[-1:] == (stored,)
                }
            return result | {self.axis: points.copy()} if self.axis else result

        return Prepared(self.signature, Program(*self._forward()), finish, ends[-1] // max(stored, 1) * len(points))


class Taylor(Plain):
    """A Taylor series about the middle of its box."""

    def _forward(self) -> tuple[Forward, Any]:
        tensors = self.contents.tensors
        parents, factors = (
            tuple(Dense(tensors[f"{name}.{order}"]) for order in range(self.attributes["order"]))
            for name in ("parents", "factors")
        )
        return series, TaylorWeights(
            tensors["shift"], tensors["stretch"], parents, factors, Dense(tensors["coefficients"])
        )


class PlainCMB(Plain):
    """Some CMB spectra, with the options and conventions of `cmb`."""

    @property
    def spectra(self) -> tuple[str, ...]:
        """The spectra that it gives."""
        return tuple(self.shapes)

    @property
    def lmax(self) -> int:
        """The highest multipole."""
        return int(self.grid[-1])

    def _rows(self, lmax: Any) -> tuple[Prepared, Band]:
        """Return the stored spectra as rows, and the map from a row to each multipole."""
        ell = np.arange(options.highest_multipole(lmax, self.lmax) + 1.0)
        band, count = self.resampling(np.maximum(ell, 2)), len(self.shapes)
        rows = Prepared(
            self.signature,
            Program(*self._forward()),
            lambda values, _: values.reshape(*values.shape[:-2], count, values.shape[-1] // count),
        )
        return rows, band._replace(values=band.values * (ell >= 2)[:, None])

    def _prepare(self, *, lmax: int | None = None, ell_factor: bool = False, spectra: Any = None) -> Prepared:  # type: ignore[override]
        """Give some ``spectra`` up to ``lmax``; with ``ell_factor``, times ℓ(ℓ+1)/2π, and ``pp`` [ℓ(ℓ+1)]²/2π."""
        options.choice("ell_factor", ell_factor, (True, False))
        wanted = options.subset("spectra", spectra, self.spectra)
        (rows, band), absent = self._rows(lmax), frozenset[str]()
        band, finish = final_step(band, self.spectra, wanted, ell_factor=ell_factor)
        if self.attributes.get("chebyshev") or len(self.grid) < self.lmax - 1:
            matrix = Dense(band.dense()) if self.attributes.get("chebyshev") else band
            return rows.then(
                lambda values: finish(namespace_of(values).dot(values, matrix), absent),
                len(self.shapes) * len(band.first),
            )
        # Every multipole is stored, so the network's own last step can put each one in its place.
        function, w = self._forward()
        picked = (
            np.arange(len(self.shapes))[:, None] * len(self.grid) + np.maximum(np.arange(len(band.first)) - 2, 0)
        ).ravel()
        factor = np.tile(band.values.sum(axis=1), len(self.shapes))
        if w.has_basis:
            w = w._replace(basis=Dense(w.basis.values[:, picked]))
        else:
            w = w._replace(
                network=w.network._replace(
                    matrix=Dense(w.network.matrix.values[:, picked]), bias=w.network.bias[picked]
                )
            )
        inner = factor * w.straight[picked] + 1 - w.straight[picked] if len(w.rising) else factor
        bends = (
            {"rising": w.rising[picked] * factor, "falling": w.falling[picked] * factor, "straight": w.straight[picked]}
            if len(w.rising)
            else {}
        )
        w = w._replace(scale=w.scale[picked] * inner, mean=w.mean[picked] * inner, **bends)
        return Prepared(
            self.signature, Program(function, w), lambda values, _: finish(rows.finish(values, absent), absent)
        )

    def linear_form(self, spectra: Sequence[str], lmax: int) -> LinearForm:
        """Return some spectra as coefficients and a constant matrix."""
        for name in spectra:
            options.choice("spectrum", name, self.spectra)
        rows, band = self._rows(lmax)
        picked = np.array([self.spectra.index(name) for name in spectra])
        matrix = band.dense()
        used = int(np.flatnonzero(matrix.any(axis=1))[-1]) + 1
        return LinearForm(
            rows.then(lambda values: values[..., picked, :used]),
            np.broadcast_to(matrix[:used], (len(picked), used, lmax + 1)),
            np.zeros((len(picked), lmax + 1)),
        )

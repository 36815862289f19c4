"""Linear and non-linear matter power spectra."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cosmoflash.core.network import Head, add, curves, read_head, select
from cosmoflash.core.parameters import Limit, Parameter, Signature
from cosmoflash.core.portable import Array, Dense, Floats, Namespace, elementwise, jitable
from cosmoflash.core.prepared import Prepared
from cosmoflash.core.program import Program
from cosmoflash.core.route import Finish
from cosmoflash.observables import expansion, inputs, options
from cosmoflash.observables.expansion import BackgroundModel, Densities
from cosmoflash.observables.frame import Frame, position
from cosmoflash.observables.many_redshifts import Nodes, each_redshift, nodes_for
from cosmoflash.observables.physical import Physical
from cosmoflash.parameters import AFTER_COSMOLOGY, FEEDBACK, H0, LOGA, MNU

if TYPE_CHECKING:
    from cosmoflash.observables.projection import Projection

KINDS = ("linear", "linear_cb", "halofit", "hmcode")
PROBES = 3
STRONGEST = Limit("sigma8", 0.0, 3.0, "the non-linear spectra stop there; lower logA")
CURVED_FROM = 1e-3
"""The lowest k in h/Mpc with curvature. Larger scales near the radius of curvature, where P(k) loses its meaning."""


class Power(NamedTuple):
    """One kind of P(k). The first head gives the linear ln(P/r_drag³) − logA in the frame, and others any boosts.

    CAMB's halofit gives no boost at all once σ(R = 0.01 Mpc/h) < 1. ``switch`` is then some wavenumbers, the weights
    of P there (or of ln P, with ``switch_in_logs``), and the value below which their sum means that; and it is empty
    for the other kinds.
    ``probes`` averages the linear curve around a few scales, which tells the boost's network where collapse sets in.
    """

    cosmos: BackgroundModel
    frame: Frame
    heads: tuple[Head, ...]
    extras: int
    switch: Floats
    probes: Dense
    linear_first: bool = True
    """False where one head gives a non-linear spectrum whole."""
    switch_in_logs: bool = False


class Weights(NamedTuple):
    """A spectrum, and where it is wanted. With ``limited``, the forward pass derives σ8 too."""

    power: Power
    k: Floats
    z: Floats
    nodes: Nodes
    limited: bool


@jitable
def r_drag_of(xp: Namespace, cosmos: BackgroundModel, theta: Array, parts: Densities) -> Array:
    """Return the sound horizon in Mpc/h."""
    return 0.01 * theta[H0] * xp.exp(expansion.early(xp, cosmos, theta, parts)[expansion.LN_RDRAG])


@jitable
def with_extras(xp: Namespace, x: Array, theta: Array, extras: int) -> Array:
    """Return the late features, then a recipe's own parameters."""
    return xp.concatenate((x, theta[AFTER_COSMOLOGY : AFTER_COSMOLOGY + extras])) if extras else x


@jitable
def boost_features(xp: Namespace, x: Array, theta: Array, linear: Array, probes: Dense) -> Array:
    """Return the inputs of a network for a non-linear boost, given those of the linear one and its curve."""
    return xp.concatenate((x, theta[LOGA : LOGA + 1], xp.dot(linear, probes)[0]))


@jitable
def whole_features(xp: Namespace, x: Array, theta: Array) -> Array:
    """Return the inputs of `heft`'s networks, with the logarithm of the neutrino mass that Aemulus-ν's take."""
    return xp.concatenate((x, xp.array((theta[LOGA], xp.log(theta[MNU])))))


@jitable
def log_curve(xp: Namespace, power: Power, theta: Array, x: Array) -> Array:
    """Return the spline coefficients of ln(P/r_drag³), shape ``(1, n)``, given the late features."""
    x = with_extras(xp, x, theta, power.extras)
    first = curves(xp, power.heads[0], x if power.linear_first else whole_features(xp, x, theta))
    return add(xp, first, theta[LOGA])


@elementwise
def _boosted(xp: Namespace, linear: Array, boost: Array, on: Array) -> Array:
    return linear + on * boost


@jitable
def full_curve(xp: Namespace, power: Power, theta: Array, x: Array, r_drag: Array) -> Array:
    """Return `log_curve` with the non-linear boost, if this kind has one."""
    linear, on, switch = log_curve(xp, power, theta, x), 1.0, power.switch
    if len(power.heads) == 1:
        return linear
    if len(switch):
        count = len(switch) // 2
        probe = sample(xp, power.frame, linear, switch[:count], r_drag)
        probe = xp.log(probe) if power.switch_in_logs else probe
        on = 1.0 * (xp.matmul(probe.reshape((1, -1)), switch[count:-1].reshape((-1, 1)))[0, 0] > switch[-1])
    x = boost_features(xp, with_extras(xp, x, theta, power.extras), theta, linear, power.probes)
    for index in range(1, len(power.heads)):
        linear = _boosted(xp, linear, curves(xp, power.heads[index], x), on)
    return linear


@elementwise
def _scaled_exp(xp: Namespace, logarithm: Array, scale: Array) -> Array:
    return scale * xp.exp(logarithm)


@jitable
def sample(xp: Namespace, frame: Frame, curve: Array, k: Array, r_drag: Array) -> Array:
    """Return P(k) in (Mpc/h)³ from `log_curve`."""
    return _scaled_exp(xp, xp.spline(curve, position(xp, frame, k, r_drag))[0], r_drag * r_drag * r_drag)


@jitable
def _at_redshift(
    xp: Namespace, w: Weights, theta: Array, parts: Densities, r_drag: Array, z: Array
) -> tuple[Array, Array]:
    power = w.power
    x = expansion.late_features(xp, power.cosmos, theta, parts, z)
    return sample(xp, power.frame, full_curve(xp, power, theta, x, r_drag), w.k, r_drag), x[:0]


@jitable
def forward(xp: Namespace, w: Weights, theta: Array) -> tuple[Array, Array]:
    """Return P(k) at each redshift."""
    cosmos = w.power.cosmos
    parts = expansion.densities(xp, cosmos, theta)
    shared = w, theta, parts, r_drag_of(xp, cosmos, theta, parts)
    values, _ = each_redshift(xp, _at_redshift, shared, w.nodes, w.z)
    derived = expansion.extremes(xp, cosmos, parts)
    if w.limited:
        derived = xp.concatenate((derived, xp.array((expansion.sigma8(xp, cosmos, theta, parts),))))
    return values, derived


def shaper(z: Floats, *tail: int) -> Finish:
    """Return the function that turns flat rows, one for each redshift, into ``(..., *z.shape, *tail)``."""
    shape = z.shape + tail
    return lambda values, _: values.reshape(shape if values.ndim == 2 else values.shape[:-2] + shape)


def named(names: tuple[str, ...], shape: Finish, axis: int) -> Finish:
    """Return a finishing function that splits the ``axis`` (counted from the end) into a dictionary."""
    tail = (slice(None),) * (-axis - 1)

    def finish(values: Array, absent: frozenset[str]) -> dict[str, Array]:
        values = shape(values, absent)
        return {name: values[(..., row, *tail)] for row, name in enumerate(names)}

    return finish


class InK(Physical):
    """An emulator of a spectrum in k, at any redshift."""

    @property
    def k_range(self) -> tuple[float, float]:
        """The wavenumbers that the emulator covers, in h/Mpc."""
        low, high = self.attributes["k_range"]
        return low, high

    def prepare_projected(self, projection: Projection, **options: Any) -> Prepared:
        """Fix bins, a window or a Hankel transform, with the options of `prepare` other than ``k``."""
        return self.prepare_with("_projected", {"projection": projection, **options})

    def _projected(self, projection: Projection, **options: Any) -> Prepared:
        sampled = projection.sampled(self.k_range, isotropic=True)
        return self.prepare(k=sampled.k, **options).then(sampled.apply, sampled.result_size(options.get("z")))

    def power(self, kind: str) -> Power:
        """Return the constants of one kind of matter spectrum."""
        tensors = self.contents.tensors
        frame = Frame(*map(float, self.attributes["frame"]))
        probes = Dense(tensors.get("probes", np.zeros((1, PROBES))))
        if kind == "whole":
            return Power(self.cosmos, frame, (read_head(tensors, kind),), 0, np.empty(0), probes, False)
        heads = [select(read_head(tensors, "linear"), [int(kind == "linear_cb")])]
        heads += [] if kind.startswith("linear") else [read_head(tensors, kind)]
        switch = tensors.get(f"{kind}.switch", np.empty(0))
        return Power(
            self.cosmos,
            frame,
            tuple(heads),
            len(self.extras),
            switch,
            probes,
            True,
            self.attributes.get("switch_in_logs", False),
        )


class Matter(InK):
    """P(k) in (Mpc/h)³: linear for all matter or for baryons and CDM, Takahashi's halofit, or HMcode-2020."""

    @property
    def has_feedback(self) -> bool:
        """Whether `FEEDBACK` is optional, and adds a boost of its own to HMcode."""
        return "feedback.basis" in self.contents.tensors

    def tracer_slots(self) -> list[Parameter]:
        """Return a recipe's own parameters."""
        return [
            inputs.may_be_left_out(slot) if slot.name == FEEDBACK and self.has_feedback else slot
            for slot in super().tracer_slots()
        ]

    @cached_property
    def _flat_signature(self) -> Signature:
        if not (slot := self.parameters.get("omk")) or slot.default != 0 or "omk" not in self.built_in:
            return self.signature
        flat = replace(inputs.held("omk", 0.0), otherwise=f"0 for k under {CURVED_FROM:g} h/Mpc")
        slots = (flat if other is slot else other for other in self.signature.slots)
        return replace(self.signature, slots=tuple(slots))

    def _prepare(self, *, k: Any, z: Any, kind: str = "linear", large_scales: str = "refuse") -> Prepared:
        """Give one of `KINDS` at wavenumbers in h/Mpc. A list of redshifts adds an axis before ``k``.

        With curvature, ``large_scales="continue"`` goes on smoothly below `CURVED_FROM`, for integrals over k.
        """
        options.choice("large_scales", large_scales, ("refuse", "continue"))
        options.choice("kind", kind, KINDS)
        k, z = options.grid(k, z, self.k_range, self.z_range)
        shape, power = shaper(z, *k.shape), self.power(kind)
        limited = not kind.startswith("linear") and self.attributes.get("limits_sigma8", False)
        program = Program(
            forward,
            Weights(power, k.ravel(), z.ravel(), nodes_for(z), limited),
            self.history_limits + (STRONGEST,) * limited,
        )
        if kind == "hmcode" and self.has_feedback:
            heated = power._replace(heads=(*power.heads, read_head(self.contents.tensors, "feedback")))
            program = replace(
                program, when_given={FEEDBACK: replace(program, weights=program.weights._replace(power=heated))}
            )
        refused = large_scales == "refuse" and k.min() < CURVED_FROM * (1 - options.ROUNDING)
        return Prepared(self._flat_signature if refused else self.signature, program, shape)

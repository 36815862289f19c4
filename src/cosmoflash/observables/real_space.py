"""P_gg, P_gm and P_mm in real space: one-loop CLEFT, and hybrid EFT (DeRose et al. 2022, arXiv:2112.05889)."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cosmoflash.core.network import times
from cosmoflash.core.parameters import Limit, Parameter
from cosmoflash.core.portable import Array, Floats, Namespace, elementwise, jitable
from cosmoflash.core.prepared import Prepared
from cosmoflash.core.program import Program
from cosmoflash.observables import expansion, matter, options, tables
from cosmoflash.observables.expansion import Densities
from cosmoflash.observables.frame import position
from cosmoflash.observables.inputs import CLEFT_BIAS, HEFT_BIAS
from cosmoflash.observables.many_redshifts import Nodes, each_redshift, nodes_for
from cosmoflash.observables.matter import InK
from cosmoflash.observables.tables import AMPLITUDE, LOOP_TERMS, Tables
from cosmoflash.parameters import AFTER_COSMOLOGY

if TYPE_CHECKING:
    from cosmoflash.observables.limber import Limber

SPECTRA = ("gg", "gm", "mm")
HYBRID_TERMS = ("m,m", "m,cb", "cb,cb", "d,m", "d,cb", "d,d", "d2,m", "d2,cb", "d2,d", "d2,d2",
                "s2,m", "s2,cb", "s2,d", "s2,d2", "s2,s2")  # fmt: skip
"""The pairs of fields in Aemulus-ν (DeRose et al. 2023, arXiv:2303.09762)."""
HYBRID_R_DRAG = 100.0
"""Aemulus-ν's spectra have features at fixed k, so their frame does not follow the sound horizon."""
B1 = AFTER_COSMOLOGY


class Tracer(NamedTuple):
    """The tables of one of the two models."""

    tables: Tables
    hybrid: bool


class Weights(NamedTuple):
    """``separate`` is the identity, to keep the tables apart, or empty, to sum them with the bias."""

    tracer: Tracer
    k: Floats
    z: Floats
    nodes: Nodes
    separate: Floats
    units: Floats


@jitable
def cleft_mix(xp: Namespace, theta: Array) -> tuple[Array, Array]:
    """Return the flat `bias_mix` of `cleft`."""
    b1, b2, bs, b3 = theta[B1], theta[B1 + 1], theta[B1 + 2], theta[B1 + 3]
    zeros = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    cross = xp.array((1.0, 0.5 * b1, 0.0, 0.5 * b2, 0.0, 0.0, 0.5 * bs, 0.0, 0.0, 0.0, 0.5 * b3, 0.0, 0.0))
    rest = xp.array((1.0, *zeros, *zeros, -0.5 * theta[B1 + 4], *zeros, -0.5 * theta[B1 + 5]))
    return xp.concatenate((tables.monomials(xp, b1, b2, bs, b3, 0.0), cross, rest)), theta[B1 + 6]


@jitable
def heft_mix(xp: Namespace, theta: Array) -> tuple[Array, Array]:
    """Return the flat `bias_mix` of `heft`."""
    b1, b2, bs, bk = theta[B1], theta[B1 + 1], theta[B1 + 2], -theta[B1 + 3]
    o = 0.0
    gg = (o, o, 1.0, o, 2 * b1, b1 * b1, o, b2, b1 * b2, b2 * b2 / 4, o, 2 * bs, 2 * b1 * bs, b2 * bs, bs * bs)
    gm = (o, 1.0, o, b1, o, o, b2 / 2, o, o, o, bs, o, o, o, o)
    mm = (1.0, o, o, o, o, o, o, o, o, o, o, o, o, o, o)
    gg_k2 = (o, o, 2 * bk, o, 2 * b1 * bk, o, o, b2 * bk, o, o, o, 2 * bs * bk, o, o, o)
    gm_k2 = (o, bk, o, o, o, o, o, o, o, o, o, o, o, o, o)
    return xp.concatenate((xp.array(gg), xp.array(gm), xp.array(mm), xp.array(gg_k2), xp.array(gm_k2))), theta[B1 + 4]


@jitable
def bias_mix(xp: Namespace, tracer: Tracer, theta: Array) -> tuple[Array, Array]:
    """Return each table's weight in gg, gm, mm and in the k² parts of gg and gm; and the shot noise."""
    mix, noise = heft_mix(xp, theta) if tracer.hybrid else cleft_mix(xp, theta)
    return mix.reshape((5, -1)), noise


@jitable
def r_drag_of(xp: Namespace, tracer: Tracer, theta: Array, parts: Densities) -> Array:
    """Return the length, in Mpc/h, that sets the frame."""
    return HYBRID_R_DRAG if tracer.hybrid else matter.r_drag_of(xp, tracer.tables.power.cosmos, theta, parts)


@jitable
def sample(
    xp: Namespace, tracer: Tracer, theta: Array, parts: Densities, r_drag: Array, z: Array, k: Array, mix: Array
) -> tuple[Array, Array, Array]:
    """Return the mixed tables over a base spectrum, that spectrum, and σ8,cb(z)."""
    loops = tracer.tables
    x, curve, growth = tables.linear_state(xp, loops.power, theta, parts, z)
    x = matter.whole_features(xp, x, theta) if tracer.hybrid else tables.features(xp, loops, x, curve, r_drag, 0.0)
    ratios = xp.spline(tables.mixed(xp, loops, x, mix), position(xp, loops.frame, k, r_drag))
    return ratios, matter.sample(xp, loops.power.frame, curve, k, r_drag), growth[expansion.SIGMA8_CB :][:1]


@elementwise
def with_counterterm(xp: Namespace, ratio: Array, slope: Array, base: Array, k: Array, noise: Array) -> Array:
    """Return a spectrum from its two rows of `sample`."""
    return base * (ratio + k * k * slope) + noise


@jitable
def _at_redshift(
    xp: Namespace, w: Weights, theta: Array, parts: Densities, r_drag: Array, z: Array
) -> tuple[Array, Array]:
    mix, noise = bias_mix(xp, w.tracer, theta)
    ratios, base, amplitude = sample(xp, w.tracer, theta, parts, r_drag, z, w.k, w.separate if len(w.separate) else mix)
    if len(w.separate):
        return times(xp, ratios, xp.outer(w.units, base)).ravel(), amplitude
    gg = with_counterterm(xp, ratios[0], ratios[3], base, w.k, noise)
    gm = with_counterterm(xp, ratios[1], ratios[4], base, w.k, 0.0)
    return xp.concatenate((gg, gm, with_counterterm(xp, ratios[2], ratios[2], base, 0.0, 0.0))), amplitude


@jitable
def forward(xp: Namespace, w: Weights, theta: Array) -> tuple[Array, Array]:
    """Return the spectra at each redshift."""
    cosmos = w.tracer.tables.power.cosmos
    parts = expansion.densities(xp, cosmos, theta)
    shared = w, theta, parts, r_drag_of(xp, w.tracer, theta, parts)
    values, derived = each_redshift(xp, _at_redshift, shared, w.nodes, w.z)
    return values, xp.concatenate((expansion.extremes(xp, cosmos, parts), derived.ravel()))


class CLEFT(InK):
    """``gg``, ``gm`` and ``mm`` in (Mpc/h)³ at one loop in Lagrangian perturbation theory."""

    galaxies = True
    bias: tuple[str, ...] = CLEFT_BIAS
    terms: tuple[str, ...] = (*LOOP_TERMS, "zeldovich")
    amplitude_limit = AMPLITUDE

    def tracer(self) -> Tracer:
        """Return the constants of the forward pass."""
        return Tracer(tables.read_tables(self), False)

    def tracer_slots(self) -> list[Parameter]:
        """Return the bias terms."""
        return [Parameter(name, default=0.0) for name in self.bias]

    def prepare_limber(self, *, z: Any, dndz: Any, ell: Any = None, **options: Any) -> Limber:
        """Fix a redshift distribution and multipoles, and return the function that gives C_ℓ^gg and C_ℓ^κg.

        `cosmoflash.observables.limber.Limber` lists the options.
        """
        from cosmoflash.observables.limber import Limber

        return Limber(self, z=z, dndz=dndz, ell=ell, **options)

    def _prepare(self, *, k: Any, z: Any, output: str = "total") -> Prepared:
        """Give the three spectra, or with ``output="terms"`` the bias-independent tables."""
        options.choice("output", output, ("total", "terms"))
        k, z = options.grid(k, z, self.k_range, self.z_range)
        names = self.terms if output == "terms" else SPECTRA
        apart = len(self.terms) * (output == "terms")
        weights = Weights(self.tracer(), k.ravel(), z.ravel(), nodes_for(z), np.eye(apart), np.ones(apart))
        program = Program(forward, weights, (*self.history_limits, *(self.amplitude_limit,) * z.size))
        return Prepared(
            self.signature, program, matter.named(names, matter.shaper(z, len(names), *k.shape), -1 - k.ndim)
        )


class HEFT(CLEFT):
    """``gg``, ``gm`` and ``mm`` in (Mpc/h)³ in hybrid EFT, distilled from Aemulus-ν."""

    bias = HEFT_BIAS
    terms = HYBRID_TERMS
    amplitude_limit = Limit("sigma8_cb(z)", 0.0, np.inf)

    def tracer(self) -> Tracer:
        """Return the constants of the forward pass."""
        return Tracer(tables.read_tables(self, "whole"), True)

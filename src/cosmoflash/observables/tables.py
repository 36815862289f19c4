"""The bias-independent tables of perturbation theory, learned as ratios to the linear spectrum."""

from typing import NamedTuple

import numpy as np

from cosmoflash.core.network import Head, evaluate, read_head
from cosmoflash.core.parameters import Limit
from cosmoflash.core.portable import Array, Dense, Namespace, elementwise, jitable
from cosmoflash.observables import expansion, matter
from cosmoflash.observables.expansion import Densities
from cosmoflash.observables.frame import Frame
from cosmoflash.observables.matter import InK, Power

LOOP_TERMS = ("1", "b1", "b1*b1", "b2", "b1*b2", "b2*b2", "bs", "b1*bs", "b2*bs", "bs*bs", "b3", "b1*b3")
"""velocileptors' columns. The Zel'dovich spectrum follows them, for the counterterms."""
AMPLITUDE = Limit("sigma8_cb(z)", 0.0, 1.1, "perturbation theory fails there; lower the amplitude or raise z")


class Tables(NamedTuple):
    """The tables' coefficients are ``network * (floor + loops * σ²) + (1, f, f²) @ tree``.

    Attributes
    ----------
    amplitude
        Gives ln σ, by averaging the linear curve around the scale that drives the loops. Any further columns give the
        leading ways in which that curve's shape varies, beyond what the densities, ns and mnu explain.
    tree
        Linear theory, which takes the last three rows of the basis: 1, µ² and µ⁴.
    """

    power: Power
    amplitude: Dense
    head: Head
    frame: Frame
    tree: Dense
    floor: float
    loops: float


def read_tables(emulator: InK, kind: str = "linear_cb") -> Tables:
    """Return an emulator's tables."""
    tensors = emulator.contents.tensors
    frame = Frame(*map(float, emulator.attributes["table_frame"]))
    head, tree = read_head(tensors, "tables"), tensors["tree"]
    tree = np.pad(tree, ((0, 0), (0, 0), (head.components - tree.shape[2], 0))).reshape(len(tree), -1)
    floor, loops = map(float, emulator.attributes["loop_scale"])
    return Tables(emulator.power(kind), Dense(tensors["amplitude"]), head, frame, Dense(tree), floor, loops)


@jitable
def linear_state(xp: Namespace, power: Power, theta: Array, parts: Densities, z: Array) -> tuple[Array, Array, Array]:
    """Return the late features, the linear curve and the growth quantities at one redshift."""
    x = expansion.late_features(xp, power.cosmos, theta, parts, z)
    return x, matter.log_curve(xp, power, theta, x), expansion.growth(xp, power.cosmos, theta, x)


@jitable
def features(xp: Namespace, amplitude: Dense, x: Array, curve: Array, f: Array) -> Array:
    """Return the linear spectrum's shape, then σf, its amplitude σ, and f."""
    averages = xp.dot(curve, amplitude)[0]
    sigma = xp.exp(averages[0])
    return xp.concatenate((x[:5], averages[1:], xp.array((x[4] * x[6], sigma * f, sigma, f))))


@elementwise
def _scaled(xp: Namespace, learned: Array, scale: Array, tree: Array) -> Array:
    return learned * scale + tree


@jitable
def mixed(xp: Namespace, tables: Tables, x: Array, mix: Array) -> Array:
    """Return the sums of tables that the rows of ``mix`` weight, in the frame."""
    head, sigma, f = tables.head, x[-2], x[-1]
    tree = xp.dot(xp.array((1.0, f, f * f)), tables.tree)
    coefficients = _scaled(xp, evaluate(xp, head.network, x), tables.floor + tables.loops * sigma * sigma, tree)
    return xp.dot(xp.matmul(mix, coefficients.reshape((-1, head.components))), head.basis)


@jitable
def monomials(xp: Namespace, b1: Array, b2: Array, bs: Array, b3: Array, last: Array) -> Array:
    """Return the weights of `LOOP_TERMS` in an auto-spectrum, then ``last``."""
    return xp.array((1.0, b1, b1 * b1, b2, b1 * b2, b2 * b2, bs, b1 * bs, b2 * bs, bs * bs, b3, b1 * b3, last))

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
        Gives ln σ, by averaging the linear curve around the scale that drives the loops. Further columns give the
        principal components of that curve's shape.
    tree
        Linear theory, which takes the last three rows of the basis: 1, µ² and µ⁴.
    sees_densities
        Whether the network takes the densities, H0, ns and mnu in place of r_drag, as in files before format 3.
    """

    power: Power
    amplitude: Dense
    head: Head
    frame: Frame
    tree: Dense
    floor: float
    loops: float
    sees_densities: bool


def read_tables(emulator: InK, kind: str = "linear_cb") -> Tables:
    """Return an emulator's tables."""
    tensors = emulator.contents.tensors
    frame = Frame(*map(float, emulator.attributes["table_frame"]))
    head, tree = read_head(tensors, "tables"), tensors["tree"]
    tree = np.pad(tree, ((0, 0), (0, 0), (head.components - tree.shape[2], 0))).reshape(len(tree), -1)
    floor, loops = map(float, emulator.attributes["loop_scale"])
    older = not emulator.attributes.get("sees_r_drag", False)
    return Tables(emulator.power(kind), Dense(tensors["amplitude"]), head, frame, Dense(tree), floor, loops, older)


@jitable
def linear_state(xp: Namespace, power: Power, theta: Array, parts: Densities, z: Array) -> tuple[Array, Array, Array]:
    """Return the late features, the linear curve and the growth quantities at one redshift."""
    x = expansion.late_features(xp, power.cosmos, theta, parts, z)
    return x, matter.log_curve(xp, power, theta, x), expansion.growth(xp, power.cosmos, theta, x)


@jitable
def curve_features(xp: Namespace, amplitude: Dense, curve: Array, r_drag: Array, f: Array) -> Array:
    """Return all that the loops depend on: the linear spectrum's scale and shape, then σf, its amplitude σ, and f."""
    averages = xp.dot(curve, amplitude)[0]
    sigma = xp.exp(averages[0])
    return xp.concatenate((xp.array((xp.log(r_drag),)), averages[1:], xp.array((sigma * f, sigma, f))))


@jitable
def features(xp: Namespace, tables: Tables, x: Array, curve: Array, r_drag: Array, f: Array) -> Array:
    """Return the network's inputs, given the late features."""
    found = curve_features(xp, tables.amplitude, curve, r_drag, f)
    if tables.sees_densities:
        return xp.concatenate((x[:5], found[1:-3], xp.array((x[4] * x[6],)), found[-3:]))
    return found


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

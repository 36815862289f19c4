"""Small dense networks, and the linear bases that their outputs weight."""

from collections.abc import Callable, Mapping
from itertools import count, takewhile
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.portable import Array, Dense, Floats, Namespace, elementwise, jitable

Tensors = Mapping[str, NDArray[Any]]


class Layer(NamedTuple):
    """A hidden layer. ``slope`` and ``leak`` are the learned parameters of `gated`, and empty otherwise."""

    matrix: Dense
    bias: Floats
    slope: Floats
    leak: Floats


class Network(NamedTuple):
    """Hidden layers, then a linear one that sees both the last of them and the inputs."""

    hidden: tuple[Layer, ...]
    matrix: Dense
    bias: Floats


class Head(NamedTuple):
    """A network whose outputs are the coefficients of several curves in a basis."""

    network: Network
    basis: Dense
    components: int


def read_network(tensors: Tensors, name: str) -> Network:
    """Return the network stored under ``name``."""
    empty = np.empty(0)
    layers = [
        Layer(
            Dense(tensors[f"{name}.{index}.weight"]),
            *(tensors.get(f"{name}.{index}.{part}", empty).astype(float) for part in Layer._fields[1:]),
        )
        for index in takewhile(lambda index: f"{name}.{index}.weight" in tensors, count())
    ]
    return Network(tuple(layers), Dense(tensors[f"{name}.out.weight"]), tensors[f"{name}.out.bias"].astype(float))


def read_head(tensors: Tensors, name: str) -> Head:
    """Return the network and the basis stored under ``name``."""
    basis = tensors[f"{name}.basis"]
    return Head(read_network(tensors, name), Dense(basis), basis.shape[-2])


@elementwise
def add(xp: Namespace, x: Array, y: Array) -> Array:
    """Return the sum, in one loop."""
    return x + y


@elementwise
def times(xp: Namespace, x: Array, y: Array) -> Array:
    """Return the product, in one loop."""
    return x * y


@elementwise
def _swish(xp: Namespace, x: Array, bias: Array) -> Array:
    x = x + bias
    return 0.5 * x * (1.0 + x / xp.sqrt(1.0 + x * x))


@elementwise
def _sigmoid(xp: Namespace, x: Array) -> Array:
    return 1.0 / (1.0 + xp.exp(xp.minimum(-x, 40.0)))


@elementwise
def _tanh(xp: Namespace, x: Array, bias: Array) -> Array:
    return 2.0 * _sigmoid(xp, 2.0 * (x + bias)) - 1.0


@elementwise
def _gated(xp: Namespace, x: Array, bias: Array, slope: Array, leak: Array) -> Array:
    x = x + bias
    return x * (leak + (1.0 - leak) * _sigmoid(xp, slope * x))


@jitable
def swish(xp: Namespace, x: Array, layer: Layer) -> Array:
    """Apply x(1 + x/√(1 + x²))/2, a smooth ramp that needs no exponential."""
    return _swish(xp, x, layer.bias)


@jitable
def tanh(xp: Namespace, x: Array, layer: Layer) -> Array:
    """Apply the hyperbolic tangent."""
    return _tanh(xp, x, layer.bias)


@jitable
def gated(xp: Namespace, x: Array, layer: Layer) -> Array:
    """Blend a linear and a sigmoid-weighted response (Alsing et al. 2020, arXiv:1911.11778)."""
    return _gated(xp, x, layer.bias, layer.slope, layer.leak)


ACTIVATIONS = {"swish": swish, "tanh": tanh, "gated": gated}


@jitable
def hidden_state(xp: Namespace, network: Network, x: Array, activation: Callable[..., Array]) -> Array:
    """Return the last hidden layer's values."""
    for index in range(len(network.hidden)):
        layer = network.hidden[index]
        x = activation(xp, xp.dot(x, layer.matrix), layer)
    return x


@jitable
def read_out(xp: Namespace, network: Network, hidden: Array, x: Array) -> Array:
    """Apply the last layer."""
    return add(xp, xp.dot(xp.concatenate((hidden, x)), network.matrix), network.bias)


@jitable
def evaluate(xp: Namespace, network: Network, x: Array) -> Array:
    """Return the outputs of a `swish` network for one input vector."""
    return read_out(xp, network, hidden_state(xp, network, x, swish), x)


@jitable
def coefficients(xp: Namespace, head: Head, x: Array) -> Array:
    """Return each curve's weights on the basis, shape ``(curves, components)``."""
    return evaluate(xp, head.network, x).reshape((-1, head.components))


@jitable
def curves(xp: Namespace, head: Head, x: Array) -> Array:
    """Return the curves, shape ``(curves, points)``."""
    return xp.dot(coefficients(xp, head, x), head.basis)


def select(head: Head, rows: list[int], points: int | None = None) -> Head:
    """Return a head that computes only some curves, up to their first ``points``. Each must have its own basis."""
    basis = head.basis.values[rows, :, :points]
    used = np.flatnonzero(basis.any(axis=(0, 2)))
    columns = (np.array(rows)[:, None] * head.components + used).ravel()
    network = head.network._replace(
        matrix=Dense(head.network.matrix.values[:, columns]), bias=head.network.bias[columns]
    )
    return Head(network, Dense(basis[:, used]), len(used))

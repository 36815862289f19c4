"""Fit a network's weights by gradient descent, on whatever device JAX has."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from cosmoflash.core.caches import read_cached, write_cached
from cosmoflash.core.network import ACTIVATIONS, Layer
from cosmoflash.core.portable import Array, Floats
from cosmoflash.core.tracing import JAX
from cosmoflash.training import soap

NetworkSettings = Mapping[str, Any]
"""A `cosmoflash.training.recipe.NetworkPlan`, as plain data."""
OnProgress = Callable[[float], None]
"""Takes the share of the work that is done."""

_SECONDS_BETWEEN_SAVES = 30


class Examples(NamedTuple):
    """Scaled inputs and outputs. The loss multiplies a residual by its column's ``scale`` and its row's ``weight``."""

    x: Array
    y: Array
    scale: Array
    weight: Array


def initial(plan: NetworkSettings, inputs: int, outputs: int) -> list[Array]:
    """Return each layer's matrix. A hidden one ends with its bias, and for `gated` its slope and leak."""
    rng = np.random.default_rng(plan["seed"])
    sizes = [inputs, *plan["layers"]]
    gated = plan["activation"] == "gated"
    layers = [
        np.vstack(
            [
                rng.normal(0, before**-0.5, (before, after)),
                rng.normal(0, 0.3, (1, after)),
                *rng.normal(0, 1, (2 * gated, after)),
            ]
        )
        for before, after in pairwise(sizes)
    ]
    last = np.vstack([rng.normal(0, 0.1 * sizes[-1] ** -0.5, (sizes[-1], outputs)), np.zeros((inputs + 1, outputs))])
    return [jnp.asarray(layer, jnp.float32) for layer in (*layers, last)]


def design_matrix(xp: Any, activation: str, hidden: list[Array], x: Array) -> Array:
    """Return what the last layer sees: the last hidden values, the inputs and a one."""
    h = x
    for layer in hidden:
        size = h.shape[1]
        h = ACTIVATIONS[activation](xp, h @ layer[:size], Layer(None, layer[size], layer[-2], layer[-1]))  # type: ignore[arg-type]
    return xp.concatenate((h, x, x[:, :1] * 0 + 1), axis=1)


def _loss(layers: list[Array], data: Examples, rows: Array, activation: str, robust: bool) -> Array:
    seen = design_matrix(JAX, activation, layers[:-1], data.x[rows])
    squares = (((seen @ layers[-1] - data.y[rows]) * data.scale) ** 2).sum(axis=1) * data.weight[rows] ** 2
    return jnp.log(jnp.sqrt(squares + 1e-20).mean() if robust else squares.mean() + 1e-30)


@partial(jax.jit, static_argnames=("activation", "robust", "batch"))
def _soap_round(
    state: Any, data: Examples, first: Array, rates: Array, key: Array, *, activation: str, robust: bool, batch: int
) -> Any:
    def step(state: Any, turn: Any) -> tuple[Any, None]:
        (layers, moments), (count, rate, rows) = state, turn
        gradients = jax.grad(_loss)(layers, data, rows, activation, robust)
        updates = [soap.update(old, gradient, count) for old, gradient in zip(moments, gradients, strict=True)]
        return (
            [layer - rate * update[1] for layer, update in zip(layers, updates, strict=True)],
            [update[0] for update in updates],
        ), None

    size = len(data.x)
    rows = (
        jax.random.randint(key, (len(rates), batch), 0, size)
        if batch < size
        else jnp.tile(jnp.arange(size), (len(rates), 1))
    )
    (layers, moments), _ = jax.lax.scan(step, state, (first + 1.0 + jnp.arange(len(rates)), rates, rows))
    return layers, [soap.refresh(moment) for moment in moments]


@partial(jax.jit, static_argnames=("activation", "batches"))
def _adam_epoch(state: Any, data: Examples, rate: Array, key: Array, *, activation: str, batches: int) -> Any:
    def step(state: Any, rows: Array) -> tuple[Any, None]:
        gradients = jax.grad(lambda layers: jnp.exp(_loss(layers, data, rows, activation, False)))(state[0])
        updates, moments = optax.adam(rate).update(gradients, state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    order = jax.random.permutation(key, len(data.x))
    return jax.lax.scan(step, state, order[: len(order) // batches * batches].reshape(batches, -1))[0]


def _rounds(plan: NetworkSettings, rows: int) -> list[Callable[..., Any]]:
    """Return the schedule as functions of the state, the data and a key."""
    activation = plan["activation"]
    if plan["stages"]:
        return [
            partial(_adam_epoch, rate=stage["rate"], activation=activation, batches=min(stage["batches"], rows))
            for stage in plan["stages"]
            for _ in range(stage["epochs"])
        ]
    length = int(np.clip(plan["steps"] // 500, 20, 200))  # steps between two refreshes of the eigenbases
    progress = np.linspace(0, 1, -(-plan["steps"] // length) * length, endpoint=False, dtype=np.float32).reshape(
        -1, length
    )
    rates = plan["rate"] * np.minimum(progress / 0.02, 1) * (1 - progress) ** 2
    fixed = {"activation": activation, "robust": plan["robust"], "batch": plan["batch"]}
    return [partial(_soap_round, first=float(length * turn), rates=row, **fixed) for turn, row in enumerate(rates)]


def descend(plan: NetworkSettings, data: Examples, checkpoint: Path, report: OnProgress) -> list[Floats]:
    """Return the fitted layers. A run that was cut short goes on from ``checkpoint``."""
    with jax.enable_x64(False), jax.default_matmul_precision("highest"):
        data = Examples(*(jnp.asarray(array, jnp.float32) for array in data))
        layers = initial(plan, data.x.shape[1], data.y.shape[1])
        rounds = _rounds(plan, len(data.x))
        state = (layers, optax.adam(1.0).init(layers) if plan["stages"] else [soap.start(layer) for layer in layers])
        done = 0
        if stored := read_cached(checkpoint):
            done, *leaves = (stored[f"arr_{index}"] for index in range(len(stored)))
            state = jax.tree.unflatten(jax.tree.structure(state), leaves)
        saved = time.monotonic()
        keys = np.asarray(jax.random.split(jax.random.PRNGKey(plan["seed"]), len(rounds)))
        for turn in range(int(done), len(rounds)):
            state = rounds[turn](state, data, key=keys[turn])
            report((turn + 1) / len(rounds))
            if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                arrays = (turn + 1, *jax.tree.leaves(state))
                write_cached(checkpoint, {f"arr_{index}": array for index, array in enumerate(arrays)})
                saved = time.monotonic()
        return [np.asarray(layer, float) for layer in state[0]]

"""blackjax's Markov kernels, run on all chains at once in whitened coordinates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.mcmc import adjusted_mclmc, mclmc, nuts
from blackjax.mcmc.hmc import HMCState
from blackjax.mcmc.integrators import IntegratorState
from blackjax.util import generate_unit_vector

from cosmoflash.core.portable import Array

LogDensity = Callable[[Array], Array]
Transition = tuple[HMCState, Array, Array, Array]
"""The new state, the score that tunes the step size, whether the step diverged, and how many gradients it took.

A trajectory that meets a wall, beyond which the density is zero, has not diverged, and has NaN if it has no score.
"""

ACCEPTANCE = {"nuts": 0.8, "mclmc": 0.9, "mclmc-unadjusted": 0.5}
CAREFUL_ACCEPTANCE = 0.97
"""What NUTS turns to by itself if too many of its draws diverge."""
DRAWS_A_ROUND = 50
_ENERGY_VARIANCE = 1e-4  # for each dimension; it leaves an unadjusted chain's widths within about 1%
_MOST_STEPS, _FEWEST_TOGETHER = 300, 8
_CURVED, _SHORT_SHARE = 1.5, 0.2


class ChainState(NamedTuple):
    """The chains' states in unbounded coordinates, their whitening, and the tuning of their shared step size."""

    states: HMCState
    centre: Array
    root: Array
    tuning: Any


class Draws(NamedTuple):
    """Arrays with leading axes ``(draws, chains)``."""

    position: Array
    gradient: Array
    log_density: Array
    divergent: Array
    gradients: Array


class Stride(NamedTuple):
    """What all chains share in one transition.

    Attributes
    ----------
    reach
        The largest standard deviation of the whitened coordinates. It exceeds one where the posterior is curved.
    key
        For the number of steps, so that no chain waits for another.
    """

    step: Array
    reach: Array
    key: Array


def _nuts(density: LogDensity, state: HMCState, stride: Stride, key: Array) -> Transition:
    state, info = nuts.build_kernel()(key, state, density, stride.step, jnp.ones_like(state.position))
    walled = jnp.isinf(info.trajectory_leftmost_state.logdensity + info.trajectory_rightmost_state.logdensity)
    steps = info.num_integration_steps
    before_wall = info.acceptance_rate * steps / (steps - 1)  # NaN if its first step met the wall
    return state, jnp.where(walled, before_wall, info.acceptance_rate), info.is_divergent & ~walled, steps


def _trajectory(state: HMCState, stride: Stride) -> tuple[Array, Array]:
    """Return a step and a random number of them that together turn the widest direction by about 100 degrees."""
    step = stride.step * jnp.sqrt(len(state.position))
    length = stride.reach * jnp.sqrt(len(state.position)) * jax.random.uniform(stride.key, minval=0.9, maxval=2.6)
    count = jnp.clip(jnp.ceil(length / step), 1, _MOST_STEPS)
    return jnp.minimum(step, length / count), count.astype(int)


def _adjusted(density: LogDensity, state: HMCState, stride: Stride, key: Array) -> Transition:
    step, count = _trajectory(state, stride)
    # A curved posterior narrows in places, where the tuned step is always refused; a short one now and then gets out.
    short = (stride.reach > _CURVED) & (jax.random.uniform(jax.random.fold_in(key, 1)) < _SHORT_SHARE)
    step = jnp.where(short, step / 4, step)
    state, info = adjusted_mclmc.build_kernel()(key, state, density, step, (count,))
    walled = ~jnp.isfinite(info.proposal.logdensity)
    return state, jnp.where(walled, jnp.nan, info.acceptance_rate), info.is_divergent & ~walled, 2 * count


def _unadjusted(density: LogDensity, state: HMCState, stride: Stride, key: Array) -> Transition:
    step, count = _trajectory(state, stride)
    size = len(state.position)

    def advance(turn: Array, carried: Any) -> Any:
        moved, info = mclmc.build_kernel()(
            jax.random.fold_in(key, turn + 2), carried[0], density, 1.0, 4 * jnp.sqrt(size), step
        )
        return moved, carried[1] + info.energy_change**2, carried[2] | ~info.nonans

    start = IntegratorState(
        state.position, generate_unit_vector(jax.random.fold_in(key, 1), state.position), *state[1:]
    )
    end, squares, stuck = jax.lax.fori_loop(0, count, advance, (start, 0.0, False))
    score = ~stuck / (1 + squares / (count * size * _ENERGY_VARIANCE / 3))
    return HMCState(end.position, end.logdensity, end.logdensity_grad), score, stuck, 2 * count


def _in_two_dimensions(kernel: Callable[..., Transition]) -> Callable[..., Transition]:
    """Give a lone parameter a unit normal for company, since a microcanonical chain moves by turning."""

    def padded(density: LogDensity, state: HMCState, stride: Stride, key: Array) -> Transition:
        if len(state.position) > 1:
            return kernel(density, state, stride, key)
        first, second = jax.random.split(key)
        extra = jax.random.normal(first)
        state = HMCState(jnp.append(state[0], extra), state[1] - extra**2 / 2, jnp.append(state[2], -extra))
        (position, value, gradient), score, divergent, count = kernel(
            lambda z: density(z[:1]) - z[1] ** 2 / 2, state, stride, second
        )
        return HMCState(position[:1], value + position[1] ** 2 / 2, gradient[:1]), score, divergent, count

    return padded


KERNELS = {"nuts": _nuts, "mclmc": _in_two_dimensions(_adjusted), "mclmc-unadjusted": _in_two_dimensions(_unadjusted)}


def fresh_tuning(step: float) -> Any:
    """Return the state of the step size's tuning, before any draw."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), dual_averaging_adaptation(0.0)[0](step))


def _over_chains(method: str, kernel: Callable[[Any], Transition], chains: tuple[HMCState, Array]) -> Any:
    """Apply a kernel to each chain. On a CPU a few of NUTS's run faster in turn, where none waits for the longest."""
    in_turn = method == "nuts" and jax.default_backend() == "cpu" and len(chains[1]) < _FEWEST_TOGETHER
    return jax.lax.map(kernel, chains) if in_turn else jax.vmap(kernel)(chains)


def round_of_draws(unbounded: LogDensity, method: str) -> Any:
    """Return the function ``(chains, key, tune, reach, acceptance)`` that makes `DRAWS_A_ROUND` draws.

    One compilation serves warm-up too.
    """
    update = dual_averaging_adaptation(0.0, gamma=0.1)[1]

    @jax.jit
    def run(chains: ChainState, key: Array, tune: Array, reach: Array, acceptance: Array) -> tuple[ChainState, Draws]:
        centre, root, inverse = chains.centre, chains.root, jnp.linalg.inv(chains.root)

        def density(z: Array) -> Array:
            return unbounded(centre + root @ z)

        def draw(carried: Any, keys: Array) -> tuple[Any, Any]:
            states, tuning = carried
            step = jnp.exp(jnp.minimum(jnp.where(tune, tuning.log_step_size, tuning.log_step_size_avg), 0.7))
            stride = Stride(step, reach, keys[0])
            states, score, *rest = _over_chains(
                method, lambda one: KERNELS[method](density, one[0], stride, one[1]), (states, keys[1:])
            )
            tuning = jax.tree.map(
                lambda new, old: jnp.where(tune, new, old),
                update(tuning, jnp.nan_to_num(jnp.nanmean(score), nan=0.5 * acceptance) - acceptance),
                tuning,
            )
            return (states, tuning), (states, *rest)

        position, value, gradient = chains.states
        whitened = HMCState((position - centre) @ inverse.T, value, gradient @ root)
        (_, tuning), (states, divergent, gradients) = jax.lax.scan(
            draw, (whitened, chains.tuning), jax.random.split(key, (DRAWS_A_ROUND, 1 + len(position)))
        )
        draws = Draws(
            centre + states.position @ root.T, states.logdensity_grad @ inverse, states.logdensity, divergent, gradients
        )
        return ChainState(
            HMCState(draws.position[-1], draws.log_density[-1], draws.gradient[-1]), centre, root, tuning
        ), draws

    return run

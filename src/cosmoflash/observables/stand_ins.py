"""Find H0, omch2 and logA from an acoustic angle or hrdrag, omegam and sigma8."""

from typing import NamedTuple

from cosmoflash.core.network import evaluate
from cosmoflash.core.parameters import Limit
from cosmoflash.core.portable import Array, Namespace, jitable
from cosmoflash.core.program import Program
from cosmoflash.observables import expansion
from cosmoflash.observables.expansion import BackgroundModel
from cosmoflash.parameters import H0, LOGA, NS, OMBH2, OMCH2

_NEWTON_STEPS = 5
_SLOPE_STEP = 1e-3  # in ln H0; wide enough for float32, and each step still gains three digits
_LOG_H0_RANGE = (3.8, 4.75)
RULERS = ("thetastar", "cosmomc_theta", "hrdrag")
"""What can stand for H0. The angles are in the order of `expansion.acoustic_angle`'s kinds."""
_HRDRAG = RULERS.index("hrdrag")


class Given(NamedTuple):
    """Which stand-ins the input vector holds. ``ruler`` is a place in `RULERS`, or −1."""

    cosmos: BackgroundModel
    ruler: int
    omegam: bool
    sigma8: bool


@jitable
def _with_hubble(xp: Namespace, given: Given, theta: Array, hubble: Array) -> Array:
    cold = theta[OMCH2]
    if given.omegam:
        cold = 1e-4 * hubble * hubble * cold - theta[OMBH2] - expansion.neutrinos(xp, given.cosmos.species, theta)[2]
        cold = xp.maximum(cold, 0.01)  # far outside every box, and it keeps the search finite
    return xp.concatenate((xp.array((theta[OMBH2], cold, hubble)), theta[LOGA:]))


@jitable
def _mismatch(xp: Namespace, given: Given, theta: Array, log_hubble: Array) -> Array:
    cosmos = given.cosmos
    trial = _with_hubble(xp, given, theta, xp.exp(log_hubble))
    parts = expansion.densities(xp, cosmos.species, trial)
    early = expansion.early(xp, cosmos, trial, parts)
    if given.ruler == _HRDRAG:
        return log_hubble + early[expansion.LN_RDRAG] - xp.log(100.0 * theta[H0])
    distance = expansion.radial_distance_to_recombination(xp, cosmos, parts)
    return xp.log(expansion.acoustic_angle(xp, parts, early, distance, given.ruler) / theta[H0])


@jitable
def _newton(xp: Namespace, given: Given, theta: Array, log_hubble: Array) -> Array:
    here = _mismatch(xp, given, theta, log_hubble)
    ahead = _mismatch(xp, given, theta, log_hubble + _SLOPE_STEP)
    log_hubble = log_hubble - _SLOPE_STEP * here / (ahead - here)
    return xp.minimum(xp.maximum(log_hubble, _LOG_H0_RANGE[0]), _LOG_H0_RANGE[1])


@jitable
def solve(xp: Namespace, given: Given, theta: Array) -> tuple[Array, Array]:
    """Return the input vector with its stand-ins replaced, and how far the ruler is from the one asked for."""
    hubble, mismatch = theta[H0], 0.0
    if given.ruler >= 0:
        log_hubble = xp.iterate(_newton, (given, theta), 4.25 + 0.0 * hubble, _NEWTON_STEPS)
        hubble = xp.exp(log_hubble)
        if_inside = (log_hubble > _LOG_H0_RANGE[0]) * (log_hubble < _LOG_H0_RANGE[1])  # H0's own range refuses the rest
        mismatch = if_inside * _mismatch(xp, given, theta, log_hubble)
    theta = _with_hubble(xp, given, theta, hubble)
    if given.sigma8:
        cosmos = given.cosmos
        features = expansion.late_features(xp, cosmos, theta, expansion.densities(xp, cosmos.species, theta), 0.0)
        logA = 2.0 * (xp.log(theta[LOGA]) - evaluate(xp, cosmos.growth, features)[0])
        theta = xp.concatenate((theta[:LOGA], xp.array((logA,)), theta[NS:]))
    return theta, xp.array((mismatch,))


def solver(cosmos: BackgroundModel, names: frozenset[str]) -> Program:
    """Return the program that replaces these stand-ins."""
    ruler = next((place for place, name in enumerate(RULERS) if name in names), -1)
    limit = Limit(f"the relative miss in {RULERS[ruler]}", -2e-6, 2e-6, "no H0 in the trained range gives this value")
    return Program(solve, Given(cosmos, ruler, "omegam" in names, "sigma8" in names), (limit,))

"""Find H0, omch2 and logA from an acoustic angle or hrdrag, omegam, and sigma8 or S8."""

import math
from typing import NamedTuple

from cosmoflash.core.network import evaluate
from cosmoflash.core.parameters import Limit
from cosmoflash.core.portable import Array, Namespace, jitable
from cosmoflash.core.program import Program
from cosmoflash.observables import expansion
from cosmoflash.observables.expansion import BackgroundModel, Densities
from cosmoflash.parameters import AMPLITUDES, H0, LOGA, NS, OMBH2, OMCH2

_NEWTON_STEPS = 5
_SLOPE_STEP = 1e-3  # in ln H0; wide enough for float32, and each step still gains three digits
_LONGEST_STEP = 0.4
_CLEARLY = 1e-4
_LOG_H0_RANGE = (3.6, 4.75)
RULERS = ("thetastar", "cosmomc_theta", "hrdrag")
"""What can stand for H0. The angles are in the order of `expansion.acoustic_angle`'s kinds."""
_HRDRAG = RULERS.index("hrdrag")


class Given(NamedTuple):
    """Which stand-ins the input vector holds. ``ruler`` is a place in `RULERS`, or −1.

    The amplitude that is given is σ8 (Ω_m/0.3) to the power ``with_omegam``.
    """

    cosmos: BackgroundModel
    ruler: int
    omegam: bool
    sigma8: bool
    with_omegam: float


@jitable
def _with_hubble(xp: Namespace, given: Given, theta: Array, hubble: Array) -> Array:
    cold = theta[OMCH2]
    if given.omegam:
        neutrinos = expansion.omnuh2(xp, expansion.densities(xp, given.cosmos, theta))
        cold = 1e-4 * hubble * hubble * cold - theta[OMBH2] - neutrinos
        cold = xp.maximum(cold, 0.01)  # far outside every box, and it keeps the search finite
    return xp.concatenate((xp.array((theta[OMBH2], cold, hubble)), theta[LOGA:]))


@jitable
def _missed(xp: Namespace, given: Given, theta: Array, hubble: Array, parts: Densities, early: Array) -> Array:
    if given.ruler == _HRDRAG:
        return early[expansion.LN_RDRAG] + xp.log(0.01 * hubble / theta[H0])
    distance = expansion.radial_distance_to_recombination(xp, given.cosmos, parts)
    return xp.log(expansion.acoustic_angle(xp, parts, early, distance, given.ruler) / theta[H0])


@jitable
def _state(xp: Namespace, given: Given, theta: Array, hubble: Array) -> tuple[Densities, Array]:
    trial = _with_hubble(xp, given, theta, hubble)
    parts = expansion.densities(xp, given.cosmos, trial)
    return parts, expansion.early(xp, given.cosmos, trial, parts)


@jitable
def _missed_at(xp: Namespace, given: Given, theta: Array, hubble: Array, early: Array) -> Array:
    """Return the miss at another H0, which changes recombination too little to matter unless it changes omch2."""
    trial = _with_hubble(xp, given, theta, hubble)
    parts = expansion.densities(xp, given.cosmos, trial)
    if given.omegam:
        early = expansion.early(xp, given.cosmos, trial, parts)
    return _missed(xp, given, theta, hubble, parts, early)


@jitable
def _newton(xp: Namespace, given: Given, theta: Array, log_hubble: Array) -> Array:
    hubble = xp.exp(log_hubble)
    parts, early = _state(xp, given, theta, hubble)
    here = _missed(xp, given, theta, hubble, parts, early)
    ahead = _missed_at(xp, given, theta, hubble * math.exp(_SLOPE_STEP), early)
    step = _SLOPE_STEP * here / (ahead - here)
    log_hubble = log_hubble - xp.minimum(xp.maximum(step, -_LONGEST_STEP), _LONGEST_STEP)
    return xp.minimum(xp.maximum(log_hubble, _LOG_H0_RANGE[0]), _LOG_H0_RANGE[1])


@jitable
def solve(xp: Namespace, given: Given, theta: Array) -> tuple[Array, Array]:
    """Return the input vector with its stand-ins replaced, how far the ruler is missed, and how many H0 meet it.

    In an open universe the acoustic angle can rise and then fall with H0, so that two values give the same one.
    """
    hubble, mismatch, solutions = theta[H0], 0.0, 1.0
    if given.ruler >= 0:
        log_hubble = xp.iterate(_newton, (given, theta), 4.25 + 0.0 * hubble, _NEWTON_STEPS)
        hubble = xp.exp(log_hubble)
        if_inside = (log_hubble > _LOG_H0_RANGE[0]) * (log_hubble < _LOG_H0_RANGE[1])  # H0's own range refuses the rest
        parts, early = _state(xp, given, theta, hubble)
        mismatch = if_inside * _missed(xp, given, theta, hubble, parts, early)
        if not given.omegam:
            low = _missed_at(xp, given, theta, 40.0 + 0.0 * hubble, early)
            both = xp.maximum(low, _missed_at(xp, given, theta, 100.0 + 0.0 * hubble, early)) < -_CLEARLY
            solutions = 1.0 + 1.0 * both * (hubble > 40.0) * (hubble < 100.0) * (abs(mismatch) < _CLEARLY)
    theta = _with_hubble(xp, given, theta, hubble)
    if given.sigma8:
        cosmos = given.cosmos
        parts = expansion.densities(xp, cosmos, theta)
        features = expansion.late_features(xp, cosmos, theta, parts, 0.0)
        matter = (parts.cold + expansion.omnuh2(xp, parts)) / (0.3e-4 * hubble * hubble)
        logA = 2.0 * (
            xp.log(theta[LOGA]) - given.with_omegam * xp.log(matter) - evaluate(xp, cosmos.growth, features)[0]
        )
        theta = xp.concatenate((theta[:LOGA], xp.array((logA,)), theta[NS:]))
    return theta, xp.array((solutions, mismatch))


def solver(cosmos: BackgroundModel, names: frozenset[str]) -> Program:
    """Return the program that replaces these stand-ins."""
    ruler = next((place for place, name in enumerate(RULERS) if name in names), -1)
    limit = Limit(f"the relative miss in {RULERS[ruler]}", -2e-6, 2e-6, "no H0 in the trained range gives this value")
    unique = Limit(f"the number of H0 with this {RULERS[ruler]}", 0.0, 1.0, "in so open a universe, give H0 itself")
    given = Given(cosmos, ruler, "omegam" in names, bool(names & AMPLITUDES), 0.5 * ("S8" in names))
    return Program(solve, given, (unique, limit))

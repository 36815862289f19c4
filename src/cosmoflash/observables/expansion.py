"""The expansion history, by quadrature, and the two small networks that every physical model carries.

Densities are in units of ω = Ω h², and follow CAMB's conventions for neutrinos.
"""

import math
from typing import NamedTuple

import numpy as np

from cosmoflash.core.network import Network, Tensors, evaluate, read_network
from cosmoflash.core.parameters import Limit
from cosmoflash.core.portable import Array, Dense, Floats, Namespace, elementwise, jitable
from cosmoflash.parameters import H0, LOGA, MNU, NNU, NRUN, NS, OMBH2, OMCH2, OMK, SPECIES, WA, YHE, W

HUBBLE_LENGTH = 2997.92458  # c / (100 km/s/Mpc), in Mpc
PHOTONS = 2.472975327846054e-05  # at T = 2.7255 K
ONE_NEUTRINO = PHOTONS * 7 / 8 * (4 / 11) ** (4 / 3)
MASS_OVER_TEMPERATURE = 5943.528  # per eV
RECOMBINATION = 1 / 1091  # the scale factor at which the quadrature stops; `early` corrects for the rest

EARLY = ("ln_rstar", "to_star", "ln_rstar_mc", "to_star_mc", "ln_rdrag", "zstar", "zdrag", "YHe")
GROWTH = ("sigma8_z", "fsigma8", "sigma8_cb", "growth_rate")
"""The outputs of the two networks; the second gives logarithms."""
LN_RDRAG = EARLY.index("ln_rdrag")
SIGMA8_CB = GROWTH.index("sigma8_cb")
GROWTH_RATE = GROWTH.index("growth_rate")

EARLY_DARK_ENERGY = Limit("dark energy over matter at recombination", -0.05, 0.05, "lower w + wa")
DENSEST = Limit("the highest omegam(z)", 0.0, 2.5, "curvature or a negative dark energy all but halts the expansion")
ANTIPODE = Limit("the angle to last scattering around a closed universe", 0.0, 3.0, "raise omk")
_SINH_SERIES = tuple(1 / math.factorial(n) for n in range(23, 0, -2))
_COOLING_ONSET = 0.003


class Densities(NamedTuple):
    """The components of the universe today.

    Attributes
    ----------
    cold
        Baryons and cold dark matter.
    radiation
        Photons and massless neutrinos.
    neutrinos, mass2
        The massive neutrinos' density if they were massless, and their (m/T)².
    mass, mass_each
        The sum of their masses and the mass of one, in eV, scaled to neutrinos at the standard temperature.
    """

    cold: Array
    radiation: Array
    neutrinos: Array
    mass2: Array
    mass: Array
    mass_each: Array
    curvature: Array
    dark_energy: Array
    w: Array
    wa: Array


class Quadrature(NamedTuple):
    """Scale factors, or ratios of them, and the weighted sums to take over them."""

    a: Floats
    log_a: Floats
    sums: Dense


class BackgroundModel(NamedTuple):
    """The constants of the expansion history. ``cooling`` is 0 for networks trained without that effect, or else 1."""

    cooling: float
    nodes: Floats
    weights: Dense
    sight: Quadrature
    past: Quadrature
    early: Network
    growth: Network


def gauss(count: int) -> tuple[Floats, Floats]:
    """Return the Gauss–Legendre rule on [0, 1] (Golub & Welsch 1969)."""
    order = np.arange(1.0, count)
    nodes, vectors = np.linalg.eigh(np.diag(order / np.sqrt(4 * order**2 - 1), -1))
    return 0.5 * (nodes + 1), vectors[0] ** 2


def quadratures() -> tuple[Floats, Dense, Quadrature, Quadrature]:
    """Return the fixed rules of `BackgroundModel`."""
    nodes, weights = gauss(20)
    span = 1 - RECOMBINATION**0.5
    root = 1 - span * nodes
    step = 2 * span * root * weights
    sight = Quadrature(root**2, 2 * np.log(root), Dense(HUBBLE_LENGTH * step[:, None]))
    t, dt = gauss(11)
    moments = (2 * dt / t)[:, None] * t[:, None] ** np.array([0, 1.5, 5])
    sums = np.block([[np.zeros((len(t), 1)), moments], [np.eye(1, 4)]])
    ratio = np.append(t**2, 1.0)
    return nodes, Dense(weights[:, None]), sight, Quadrature(ratio, np.log(ratio), Dense(sums))


def read_cosmos(tensors: Tensors, *, cooling: bool) -> BackgroundModel:
    """Return the constants in an emulator's file."""
    return BackgroundModel(
        float(cooling), *quadratures(), read_network(tensors, "early"), read_network(tensors, "growth")
    )


@jitable
def neutrino_energy(xp: Namespace, mass2: Array) -> Array:
    """Return a massive neutrino's mean energy over a massless one's, given (a m/T)², to 7e-5.

    This is a three-point rule for the Fermi–Dirac integral, exact in both limits.
    """
    return (
        0.05201333435675928 * xp.sqrt(0.8085887056916276 + mass2)
        + 0.1983132054366591 * xp.sqrt(7.311274889127387 + mass2)
        + 0.06699532744262404 * xp.sqrt(38.74253904827056 + mass2)
    )


@jitable
def _warmth(xp: Namespace, cosmos: BackgroundModel, theta: Array) -> Array:
    """Return (T/T_standard)⁴ of the massive neutrinos, which CAMB cools when ``nnu`` is too low to hold them all.

    The kink at the onset is rounded on the cool side, so that gradients are continuous through nnu = 3.044.
    """
    lack = xp.maximum(1.0 - 3.0 * theta[NNU] / (3.044 * theta[SPECIES]), 0.0)
    onset = xp.minimum(lack / _COOLING_ONSET, 1.0)
    return 1.0 - cosmos.cooling * lack * onset * (2.0 - onset)


@jitable
def densities(xp: Namespace, cosmos: BackgroundModel, theta: Array) -> Densities:
    """Return the components of the universe."""
    warmth = _warmth(xp, cosmos, theta)
    massive = ONE_NEUTRINO * 3.044 / 3 * theta[SPECIES] * warmth
    each = theta[MNU] / (theta[SPECIES] * xp.sqrt(xp.sqrt(warmth)))
    mass2 = (MASS_OVER_TEMPERATURE * each) ** 2
    h2, cold = 1e-4 * theta[H0] * theta[H0], theta[OMBH2] + theta[OMCH2]
    radiation = PHOTONS + ONE_NEUTRINO * theta[NNU] - massive
    dark = h2 * (1.0 - theta[OMK]) - cold - radiation - massive * neutrino_energy(xp, mass2)
    mass = each * theta[SPECIES] * warmth
    return Densities(cold, radiation, massive, mass2, mass, each, h2 * theta[OMK], dark, theta[W], theta[WA])


@jitable
def omnuh2(xp: Namespace, parts: Densities) -> Array:
    """Return the density of the massive neutrinos, which is 0 for massless ones."""
    return (parts.mass > 0.0) * parts.neutrinos * neutrino_energy(xp, parts.mass2)


@jitable
def bbn_helium(xp: Namespace, ombh2: Array, nnu: Array) -> Array:
    """Return YHe from BBN, by a fit to CAMB's default table that is good to 3e-5."""
    x, n = xp.log(ombh2 / 0.0224), nnu - 3.044
    with_baryons = x * (9.62628019e-3 - 8.78113683e-4 * x + 1.37459093e-5 * n)
    return 0.245676963 + with_baryons + n * (1.33475724e-2 + n * (9.27609024e-5 * n - 9.75575511e-4))


@jitable
def excess_helium(xp: Namespace, theta: Array) -> Array:
    """Return YHe less its value from BBN."""
    return (theta[YHE] > 0.0) * (theta[YHE] - bbn_helium(xp, theta[OMBH2], theta[NNU]))


@elementwise
def _ordinary(xp: Namespace, a: Array, parts: Densities) -> Array:
    """Return a⁴ times the density of matter and radiation."""
    return parts.cold * a + parts.radiation + parts.neutrinos * neutrino_energy(xp, parts.mass2 * a * a)


@elementwise
def _dark_energy(xp: Namespace, a: Array, log_a: Array, parts: Densities) -> Array:
    """Return a⁴ times the dark energy's density."""
    return parts.dark_energy * xp.exp((1.0 - 3.0 * (parts.w + parts.wa)) * log_a - 3.0 * parts.wa * (1.0 - a))


@elementwise
def _smooth(xp: Namespace, a: Array, log_a: Array, parts: Densities) -> Array:
    """Return a⁴ times the density of dark energy and curvature, which speed the expansion and do not cluster."""
    return _dark_energy(xp, a, log_a, parts) + parts.curvature * a * a


@elementwise
def inverse_a2_hubble(xp: Namespace, a: Array, log_a: Array, parts: Densities) -> Array:
    """Return 1/(a² h(a)), where h = H/(100 km/s/Mpc)."""
    return 1.0 / xp.sqrt(_ordinary(xp, a, parts) + _smooth(xp, a, log_a, parts))


@elementwise
def smooth_weight(xp: Namespace, a: Array, log_a: Array, parts: Densities) -> Array:
    """Return 1 − √(1 − Ω_de(a) − Ω_k(a)), which is close to 1 − f."""
    ordinary = _ordinary(xp, a, parts)
    return 1.0 - xp.sqrt(ordinary / (ordinary + _smooth(xp, a, log_a, parts)))


@elementwise
def _smooth_over_cold(xp: Namespace, a: Array, log_a: Array, parts: Densities) -> Array:
    return _smooth(xp, a, log_a, parts) / (parts.cold * a)


@jitable
def extremes(xp: Namespace, cosmos: BackgroundModel, parts: Densities) -> Array:
    """Return w + wa, and the quantities that `EARLY_DARK_ENERGY` and `DENSEST` limit."""
    early = _dark_energy(xp, RECOMBINATION, math.log(RECOMBINATION), parts) / (parts.cold * RECOMBINATION)
    slowest = 1.0 + _smooth_over_cold(xp, cosmos.sight.a, cosmos.sight.log_a, parts).min()
    return xp.array((parts.w + parts.wa, early, 1.0 / xp.maximum(slowest, 1e-3)))


@elementwise
def _weight_before(xp: Namespace, ratio: Array, log_ratio: Array, a: Array, log_a: Array, parts: Densities) -> Array:
    return smooth_weight(xp, ratio * a, log_ratio + log_a, parts)


@elementwise
def _distance_integrand(xp: Namespace, node: Array, span: Array, power: float, parts: Densities) -> Array:
    root = 1.0 - span * node
    return (
        2.0 * root * (1.0 + power * (root * root - 1.0)) * inverse_a2_hubble(xp, root * root, 2.0 * xp.log(root), parts)
    )


@jitable
def hubble(xp: Namespace, parts: Densities, z: Array) -> Array:
    """Return H(z) in km/s/Mpc."""
    a = 1.0 / (1.0 + z)
    return 100.0 / (a * a * inverse_a2_hubble(xp, a, xp.log(a), parts))


@jitable
def radial_distance_over_z(xp: Namespace, cosmos: BackgroundModel, parts: Densities, z: Array) -> Array:
    """Return the radial comoving distance in Mpc over z, which stays finite at z = 0."""
    root = xp.sqrt(1.0 + z)
    span_over_z = 1.0 / (root * (root + 1.0))
    integrand = _distance_integrand(xp, cosmos.nodes, z * span_over_z, 0.0, parts)
    return HUBBLE_LENGTH * span_over_z * xp.dot(integrand, cosmos.weights)[0]


@jitable
def bending(xp: Namespace, parts: Densities, radial: Array) -> Array:
    """Return the square of a radial distance in Mpc over the radius of curvature; negative if space is closed."""
    return parts.curvature * (radial / HUBBLE_LENGTH) ** 2


@jitable
def sinh_over_argument(square: Array) -> Array:
    """Return sinh(x)/x of x², or sin(x)/x of −x², by a series that is good to 1e-12 for |x| < π."""
    total = 0.0
    for coefficient in _SINH_SERIES:
        total = total * square + coefficient
    return total


@jitable
def transverse_over_radial(xp: Namespace, parts: Densities, radial: Array) -> Array:
    """Return the transverse comoving distance, which sets angles, over the ``radial`` one."""
    return sinh_over_argument(bending(xp, parts, radial))


@jitable
def age(xp: Namespace, cosmos: BackgroundModel, parts: Densities) -> Array:
    """Return the age of the universe in Gyr."""
    return 9.777922217 * xp.dot(_distance_integrand(xp, cosmos.nodes, 1.0, 1.0, parts), cosmos.weights)[0]


@jitable
def radial_distance_to_recombination(xp: Namespace, cosmos: BackgroundModel, parts: Densities) -> Array:
    """Return the radial comoving distance to z = 1090 in Mpc."""
    return xp.dot(inverse_a2_hubble(xp, cosmos.sight.a, cosmos.sight.log_a, parts), cosmos.sight.sums)[0]


@jitable
def _early_share(xp: Namespace, a: float, parts: Densities) -> Array:
    return _smooth(xp, a, math.log(a), parts) / (parts.cold * a + parts.radiation + parts.neutrinos)


@jitable
def early_features(xp: Namespace, theta: Array, parts: Densities) -> Array:
    """Return all that matters before recombination.

    The share of dark energy and curvature at one epoch nearly sets their effect on the sound horizon.
    """
    share = _early_share(xp, 0.65 * RECOMBINATION, parts)
    before = _early_share(xp, 0.2 * RECOMBINATION, parts) - share
    after = _early_share(xp, RECOMBINATION, parts) - share
    common = xp.log(theta[OMBH2]), xp.log(theta[OMCH2]), theta[NNU], parts.mass, share
    return xp.array((*common, parts.mass - parts.mass_each, excess_helium(xp, theta), before, after))


@jitable
def early(xp: Namespace, cosmos: BackgroundModel, theta: Array, parts: Densities) -> Array:
    """Return the quantities named in `EARLY`."""
    return evaluate(xp, cosmos.early, early_features(xp, theta, parts))


@jitable
def transverse_to_star(xp: Namespace, parts: Densities, early_values: Array, distance: Array, kind: int) -> Array:
    """Return the transverse distance to last scattering in Mpc, given `radial_distance_to_recombination`."""
    radial = distance + early_values[2 * kind + 1]
    return radial * transverse_over_radial(xp, parts, radial)


@jitable
def acoustic_angle(xp: Namespace, parts: Densities, early_values: Array, distance: Array, kind: int) -> Array:
    """Return ``thetastar`` (kind 0) or ``cosmomc_theta`` (kind 1), given `radial_distance_to_recombination`."""
    return xp.exp(early_values[2 * kind]) / transverse_to_star(xp, parts, early_values, distance, kind)


@jitable
def late_features(xp: Namespace, cosmos: BackgroundModel, theta: Array, parts: Densities, z: Array) -> Array:
    """Return the inputs of the networks that depend on redshift.

    Four moments of `smooth_weight` over the past stand in for w, wa and omk. Growth is nearly linear in them. The
    horizon's scales also feel the curvature itself, and the dark energy's perturbations, which go as (1 + w) Ω_de.
    """
    a = 1.0 / (1.0 + z)
    log_a = xp.log(a)
    history = xp.dot(_weight_before(xp, cosmos.past.a, cosmos.past.log_a, a, log_a, parts), cosmos.past.sums)
    logs = xp.log(theta[OMBH2]), xp.log(theta[OMCH2]), xp.log(theta[H0])
    dark, curved = _dark_energy(xp, a, log_a, parts), parts.curvature * a * a
    total = _ordinary(xp, a, parts) + dark + curved
    further = (
        parts.mass - parts.mass_each,
        excess_helium(xp, theta),
        theta[NRUN],
        parts.curvature,
        curved / total,
        (1.0 + parts.w + parts.wa * (1.0 - a)) * dark / total,
        _early_share(xp, 0.2 * RECOMBINATION, parts),
        _early_share(xp, 3.0 * RECOMBINATION, parts),
    )
    return xp.concatenate((xp.array((*logs, theta[NS], parts.mass, theta[NNU], log_a)), history, xp.array(further)))


@elementwise
def _with_amplitude(xp: Namespace, logarithm: Array, power: Array, logA: Array) -> Array:
    return xp.exp(logarithm + power * logA)


@jitable
def growth(xp: Namespace, cosmos: BackgroundModel, theta: Array, features: Array) -> Array:
    """Return the quantities named in `GROWTH`, given `late_features`."""
    return _with_amplitude(xp, evaluate(xp, cosmos.growth, features), xp.array((0.5, 0.5, 0.5, 0.0)), theta[LOGA])


@jitable
def sigma8(xp: Namespace, cosmos: BackgroundModel, theta: Array, parts: Densities) -> Array:
    """Return σ8 today."""
    return growth(xp, cosmos, theta, late_features(xp, cosmos, theta, parts, 0.0))[0]

"""The expansion history, by quadrature, and the two small networks that every physical model carries.

Densities are in units of ω = Ω h², and follow CAMB's conventions for neutrinos.
"""

from typing import NamedTuple

import numpy as np

from cosmoflash.core.network import Network, Tensors, evaluate, read_network
from cosmoflash.core.portable import Array, Dense, Floats, Namespace, elementwise, jitable
from cosmoflash.parameters import H0, LOGA, MNU, NNU, NS, OMBH2, OMCH2, WA, W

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
    """

    cold: Array
    radiation: Array
    neutrinos: Array
    mass2: Array
    dark_energy: Array
    w: Array
    wa: Array


class Quadrature(NamedTuple):
    """Scale factors, or ratios of them, and the weighted sums to take over them."""

    a: Floats
    log_a: Floats
    sums: Dense


class BackgroundModel(NamedTuple):
    """The constants of the expansion history."""

    species: float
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


def read_cosmos(tensors: Tensors, species: int) -> BackgroundModel:
    """Return the constants for ``species`` massive neutrinos of equal mass."""
    return BackgroundModel(
        float(species), *quadratures(), read_network(tensors, "early"), read_network(tensors, "growth")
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
def neutrinos(xp: Namespace, species: float, theta: Array) -> tuple[Array, Array, Array]:
    """Return the massive neutrinos' density if they were massless, their (m/T)², and CAMB's ``omnuh2``."""
    massive = ONE_NEUTRINO * species * 3.044 / 3
    mass2 = (MASS_OVER_TEMPERATURE * theta[MNU] / species) ** 2
    return massive, mass2, (theta[MNU] > 0.0) * massive * neutrino_energy(xp, mass2)


@jitable
def densities(xp: Namespace, species: float, theta: Array) -> Densities:
    """Return the components of a flat universe."""
    massive, mass2, _ = neutrinos(xp, species, theta)
    cold = theta[OMBH2] + theta[OMCH2]
    radiation = PHOTONS + ONE_NEUTRINO * theta[NNU] - massive
    dark = 1e-4 * theta[H0] * theta[H0] - cold - radiation - massive * neutrino_energy(xp, mass2)
    return Densities(cold, radiation, massive, mass2, dark, theta[W], theta[WA])


@elementwise
def _without_dark_energy(xp: Namespace, a: Array, parts: Densities) -> Array:
    """Return a⁴ times the density of all but the dark energy."""
    return parts.cold * a + parts.radiation + parts.neutrinos * neutrino_energy(xp, parts.mass2 * a * a)


@elementwise
def _dark_energy(xp: Namespace, a: Array, log_a: Array, parts: Densities) -> Array:
    """Return a⁴ times the dark energy's density."""
    return parts.dark_energy * xp.exp((1.0 - 3.0 * (parts.w + parts.wa)) * log_a - 3.0 * parts.wa * (1.0 - a))


@elementwise
def inverse_a2_hubble(xp: Namespace, a: Array, log_a: Array, parts: Densities) -> Array:
    """Return 1/(a² h(a)), where h = H/(100 km/s/Mpc)."""
    return 1.0 / xp.sqrt(_without_dark_energy(xp, a, parts) + _dark_energy(xp, a, log_a, parts))


@elementwise
def dark_energy_weight(xp: Namespace, a: Array, log_a: Array, parts: Densities) -> Array:
    """Return 1 − √(1 − Ω_de(a)), which is close to 1 − f."""
    ordinary = _without_dark_energy(xp, a, parts)
    return 1.0 - xp.sqrt(ordinary / (ordinary + _dark_energy(xp, a, log_a, parts)))


@elementwise
def _weight_before(xp: Namespace, ratio: Array, log_ratio: Array, a: Array, log_a: Array, parts: Densities) -> Array:
    return dark_energy_weight(xp, ratio * a, log_ratio + log_a, parts)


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
def transverse_over_radial(xp: Namespace, parts: Densities, radial: Array) -> Array:
    """Return the transverse comoving distance, which sets angles, over the ``radial`` one. Space is flat."""
    return 1.0


@jitable
def age(xp: Namespace, cosmos: BackgroundModel, parts: Densities) -> Array:
    """Return the age of the universe in Gyr."""
    return 9.777922217 * xp.dot(_distance_integrand(xp, cosmos.nodes, 1.0, 1.0, parts), cosmos.weights)[0]


@jitable
def radial_distance_to_recombination(xp: Namespace, cosmos: BackgroundModel, parts: Densities) -> Array:
    """Return the radial comoving distance to z = 1090 in Mpc."""
    return xp.dot(inverse_a2_hubble(xp, cosmos.sight.a, cosmos.sight.log_a, parts), cosmos.sight.sums)[0]


@jitable
def early_features(xp: Namespace, theta: Array, parts: Densities) -> Array:
    """Return all that matters before recombination."""
    a = 0.65 * RECOMBINATION  # dark energy's share here sets its effect on the sound horizon, whatever its slope
    dark = _dark_energy(xp, a, np.log(a), parts) / (parts.cold * a + parts.radiation + parts.neutrinos)
    return xp.array((xp.log(theta[OMBH2]), xp.log(theta[OMCH2]), theta[NNU], theta[MNU], dark))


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

    Four moments of `dark_energy_weight` over the past stand in for w and wa. Growth is nearly linear in them.
    """
    a = 1.0 / (1.0 + z)
    log_a = xp.log(a)
    history = xp.dot(_weight_before(xp, cosmos.past.a, cosmos.past.log_a, a, log_a, parts), cosmos.past.sums)
    logs = xp.log(theta[OMBH2]), xp.log(theta[OMCH2]), xp.log(theta[H0])
    return xp.concatenate((xp.array((*logs, theta[NS], theta[MNU], theta[NNU], log_a)), history))


@elementwise
def _with_amplitude(xp: Namespace, logarithm: Array, power: Array, logA: Array) -> Array:
    return xp.exp(logarithm + power * logA)


@jitable
def growth(xp: Namespace, cosmos: BackgroundModel, theta: Array, features: Array) -> Array:
    """Return the quantities named in `GROWTH`, given `late_features`."""
    return _with_amplitude(xp, evaluate(xp, cosmos.growth, features), xp.array((0.5, 0.5, 0.5, 0.0)), theta[LOGA])

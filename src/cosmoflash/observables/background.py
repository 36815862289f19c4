"""Distances, growth and the derived numbers."""

from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from cosmoflash.core.network import Network, evaluate, read_network
from cosmoflash.core.parameters import Parameter, Signature
from cosmoflash.core.portable import Array, Floats, Namespace, elementwise, jitable
from cosmoflash.core.prepared import Prepared
from cosmoflash.core.program import Program
from cosmoflash.core.result import Partial
from cosmoflash.observables import departure, expansion, options
from cosmoflash.observables.departure import Corrector, Departure
from cosmoflash.observables.expansion import BackgroundModel, Densities
from cosmoflash.observables.many_redshifts import Nodes, each_redshift, nodes_for
from cosmoflash.observables.physical import Physical
from cosmoflash.parameters import (
    COSMOLOGY,
    FEEDBACK,
    H0,
    LOGA,
    NNU,
    OMBH2,
    OMCH2,
    OMK,
    TABLE,
    TAU,
    YHE,
    Reach,
    reach_of,
)

LAST_SCATTERING = 1150.0
"""Above the redshift of last scattering everywhere in the box."""

GEOMETRY = ("H0", "ombh2", "omch2", "omnuh2", "omegamh2", "omegam", "omega_de", "age",
            "thetastar", "cosmomc_theta", "rdrag", "rstar", "DAstar", "chistar", "zstar", "zdrag", "YHe",
            "hrdrag", "kd", "thetad", "zeq", "keq", "thetaeq", "thetarseq", "omk")  # fmt: skip
_CHISTAR = GEOMETRY.index("chistar")
LATE = ("logA", "sigma8", "S8", "zrei")
DISTANCES = ("hubble", "comoving_distance", "transverse_distance", "angular_diameter_distance", "luminosity_distance")
_NEEDS = dict.fromkeys(("sigma8", "S8", *expansion.GROWTH), ("logA", "ns")) | {"zrei": ("tau",), "logA": ("logA",)}
_NEEDS["growth_rate"] = ("ns",)


class Weights(NamedTuple):
    """``late`` adds the numbers in `LATE`, and ``growing`` the growth at each redshift."""

    cosmos: BackgroundModel
    damping: Network
    reionization: Network
    z: Floats
    nodes: Nodes
    late: bool
    growing: bool


@jitable
def reionization_features(xp: Namespace, theta: Array, parts: Densities) -> Array:
    """Return what sets the redshift of reionisation."""
    a = xp.array((0.8, 0.5, 0.3, 0.15, 0.07))
    logs = xp.log(xp.array((theta[TAU], theta[OMBH2], theta[OMCH2])))
    smooth, helium = expansion.smooth_weight(xp, a, xp.log(a), parts), expansion.excess_helium(xp, theta)
    return xp.concatenate((logs, xp.array((parts.mass, theta[NNU])), smooth, xp.array((helium,))))


@jitable
def distances_at(xp: Namespace, cosmos: BackgroundModel, parts: Densities, z: Array) -> Array:
    """Return the `DISTANCES`."""
    radial = z * expansion.radial_distance_over_z(xp, cosmos, parts, z)
    across = radial * expansion.transverse_over_radial(xp, parts, radial)
    return xp.array((expansion.hubble(xp, parts, z), radial, across, across / (1.0 + z), across * (1.0 + z)))


@jitable
def _at_redshift(xp: Namespace, w: Weights, theta: Array, parts: Densities, z: Array) -> tuple[Array, Array]:
    distances = distances_at(xp, w.cosmos, parts, z)
    if w.growing:
        return distances, expansion.growth(xp, w.cosmos, theta, expansion.late_features(xp, w.cosmos, theta, parts, z))
    return distances, distances[:0]


@elementwise
def _conformal_step(xp: Namespace, node: Array, end: Array, baryons: Array, parts: Densities) -> Array:
    """Return the conformal time in Mpc for each step of a/end; times the speed of sound, if there are ``baryons``."""
    a = end * node
    step = expansion.HUBBLE_LENGTH * end * expansion.inverse_a2_hubble(xp, a, xp.log(a), parts)
    return step / xp.sqrt(1.0 + (baryons > 0.0) * (2.0 + 2.25 * baryons / expansion.PHOTONS * a))


@jitable
def _equality(xp: Namespace, cosmos: BackgroundModel, theta: Array, parts: Densities, across: Array) -> Array:
    """Return zeq, keq, thetaeq and thetarseq, for which CAMB counts every neutrino as radiation."""
    end = (parts.radiation + parts.neutrinos) / parts.cold
    light = xp.dot(_conformal_step(xp, cosmos.nodes, end, 0.0, parts), cosmos.weights)[0]
    sound = xp.dot(_conformal_step(xp, cosmos.nodes, end, theta[OMBH2], parts), cosmos.weights)[0]
    return xp.array((1.0 / end - 1.0, 1.0 / _conformal_step(xp, 1.0, end, 0.0, parts), light / across, sound / across))


@jitable
def _geometry(xp: Namespace, w: Weights, theta: Array, parts: Densities) -> Array:
    cosmos, x = w.cosmos, expansion.early_features(xp, theta, parts)
    early, damping = evaluate(xp, cosmos.early, x), xp.exp(evaluate(xp, w.damping, x)[0])
    distance = expansion.radial_distance_to_recombination(xp, cosmos, parts)
    across = expansion.transverse_to_star(xp, parts, early, distance, 0)
    omnuh2 = expansion.omnuh2(xp, parts)
    h2 = 1e-4 * theta[H0] * theta[H0]
    budget = (
        theta[H0],
        theta[OMBH2],
        theta[OMCH2],
        omnuh2,
        parts.cold + omnuh2,
        (parts.cold + omnuh2) / h2,
        parts.dark_energy / h2,
    )
    angles = (
        expansion.acoustic_angle(xp, parts, early, distance, 0),
        expansion.acoustic_angle(xp, parts, early, distance, 1),
    )
    lengths = xp.exp(early[expansion.LN_RDRAG]), xp.exp(early[0]), 1e-3 * across, distance + early[1]
    thermal = early[5], early[6], theta[YHE] + (theta[YHE] <= 0.0) * early[7]
    last = 0.01 * theta[H0] * lengths[0], damping, np.pi / (damping * across)
    numbers = xp.array((*budget, expansion.age(xp, cosmos, parts), *angles, *lengths, *thermal, *last))
    return xp.concatenate((numbers, _equality(xp, cosmos, theta, parts, across), theta[OMK : OMK + 1]))


@jitable
def forward(xp: Namespace, w: Weights, theta: Array) -> tuple[Array, Array]:
    """Return, in one row, the numbers, the distances at each redshift, and the growth at each redshift."""
    parts = expansion.densities(xp, w.cosmos, theta)
    values = _geometry(xp, w, theta, parts)
    around = xp.sqrt(xp.maximum(-expansion.bending(xp, parts, values[_CHISTAR]), 1e-30))
    if w.late:
        sigma8 = expansion.sigma8(xp, w.cosmos, theta, parts)
        zrei = xp.exp(evaluate(xp, w.reionization, reionization_features(xp, theta, parts))[0])
        values = xp.concatenate((values, xp.array((theta[LOGA], sigma8, sigma8 * xp.sqrt(values[5] / 0.3), zrei))))
    if len(w.z):
        distances, growth = each_redshift(xp, _at_redshift, (w, theta, parts), w.nodes, w.z)
        values = xp.concatenate((values, distances.ravel(), growth.ravel()))
    return values.reshape((1, -1)), xp.concatenate((expansion.extremes(xp, w.cosmos, parts), xp.array((around,))))


class Departed(NamedTuple):
    """The built-in background, and how new physics departs from it."""

    usual: Weights
    departure: Departure


@jitable
def departed_forward(xp: Namespace, w: Departed, theta: Array) -> tuple[Array, Array]:
    """Return the row of `forward`, and then the departure's differences."""
    values, derived = forward(xp, w.usual, theta)
    return xp.concatenate((values[0], departure.differences(xp, w.departure, theta))).reshape((1, -1)), derived


def places_of(z: Any, *, growth: bool, growing: bool) -> dict[str, Any]:
    """Return where each output lies in the row of `forward`."""
    places: dict[str, Any] = {name: place for place, name in enumerate(GEOMETRY + LATE * growth)}
    start = len(places)
    for group in (DISTANCES, expansion.GROWTH * growing) if z is not None else ():
        stop = start + len(group) * np.size(z)
        places |= {
            name: slice(start + i, stop, len(group)) if np.ndim(z) else start + i for i, name in enumerate(group)
        }
        start = stop
    return places


@jitable
def inputs(xp: Namespace, cosmos: BackgroundModel, theta: Array) -> tuple[Array, Array]:
    """Return the input vector itself."""
    return theta.reshape((1, -1)), theta[:0]


class Background(Physical):
    """Distances, growth and derived numbers. ``docs/models.md`` lists the outputs."""

    reach = Reach.CMB
    optional = ("logA", "ns", "tau")

    def prepare_solver(self) -> Prepared:
        """Return the function that gives omch2, H0 and any logA, from their stand-ins."""
        return self.prepare_with("_solving", {})

    def _solving(self) -> Prepared:
        places = {name: COSMOLOGY.index(name) for name in ("omch2", "H0", "logA")}

        def finish(values: Array, absent: frozenset[str]) -> dict[str, Array]:
            rows = values[0] if values.ndim == 2 else [values[..., 0, place] for place in range(values.shape[-1])]
            return {name: rows[place] for name, place in places.items() if name not in absent}

        return Prepared(self.signature, Program(inputs, self.cosmos), finish)

    def _signature(self) -> Signature:
        signature = super()._signature()
        unused = {name: Parameter(name) for name in TABLE if name not in COSMOLOGY and reach_of(name) == Reach.CMB}
        unused[FEEDBACK] = Parameter(FEEDBACK)
        unused = {name: slot for name, slot in unused.items() if name not in self.extras}
        return replace(signature, bystanders={**signature.bystanders, **unused})

    def tracer_slots(self) -> list[Parameter]:
        """Return a recipe's own parameters. Those that act on the CMB or on haloes alone may have any value."""
        return [
            Parameter(slot.name, default=0.0)
            if reach_of(slot.name) == Reach.CMB or slot.name.startswith("HMCode")
            else slot
            for slot in super().tracer_slots()
        ]

    def weights(self, z: Floats, *, growth: bool) -> Weights:
        """Return the constants of `forward`."""
        damping, reionization = (read_network(self.contents.tensors, name) for name in ("damping", "reionization"))
        growing = growth and bool((z <= self.z_range[1] * (1 + options.ROUNDING)).all())
        return Weights(self.cosmos, damping, reionization, z.ravel(), nodes_for(z), growth, growing)

    def _prepare(self, *, z: Any = None, growth: bool = True) -> Prepared:
        """Give the numbers, and with ``z`` the functions of redshift. ``growth=False`` keeps only the geometry."""
        options.choice("growth", growth, (True, False))
        redshifts = np.empty(0) if z is None else options.axis("z", z, 0.0, LAST_SCATTERING)
        weights = self.weights(redshifts, growth=bool(growth))
        places = places_of(None if z is None else redshifts, growth=weights.late, growing=weights.growing)
        why = "needs z=..." if z is None else f"is modelled only up to z = {self.z_range[1]:g}"
        reasons = {name: (name, f"{name} {why}.", ()) for name in DISTANCES + expansion.GROWTH}
        if not growth:
            reasons |= {name: (name, f"{name} is left out by growth=False.", ()) for name in LATE + expansion.GROWTH}
        if self.departure and places.pop("zrei", None):
            reasons["zrei"] = "zrei", "zrei is not learned for physics that changes the background.", ()
        layouts: dict[frozenset[str], Any] = {}

        def finish(values: Array, absent: frozenset[str]) -> Partial:
            if absent not in layouts:
                lacking = {name: [need for need in _NEEDS.get(name, ()) if need in absent] for name in places}
                kept = {name: place for name, place in places.items() if not lacking[name]}
                more = {
                    name: (name, f"{name} needs the parameter {' and '.join(needs)}.", tuple(needs))
                    for name, needs in lacking.items()
                    if needs
                }
                layouts[absent] = kept, itemgetter(*kept.values()), tuple((reasons | more).values())
            kept, pick, explained = layouts[absent]
            if values.ndim == 2:
                return Partial(zip(kept, pick(values[0]), strict=True), explained)
            return Partial(((name, values[..., 0, place]) for name, place in kept.items()), explained)

        limits = (*self.history_limits, expansion.ANTIPODE)
        if not self.departure:
            return Prepared(self.signature, Program(forward, weights, limits), finish)
        corrector = Corrector(redshifts)

        def corrected(values: Array, absent: frozenset[str]) -> Partial:
            corrector.apply(found := finish(values, absent), values[..., 0, -corrector.size :])
            return found

        return Prepared(self.signature, Program(departed_forward, Departed(weights, self.departure), limits), corrected)

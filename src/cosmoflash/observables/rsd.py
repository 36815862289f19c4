"""Redshift-space multipoles of the Lagrangian model (Chen, Vlah, Castorina & White 2021, arXiv:2012.04636)."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.network import add
from cosmoflash.core.parameters import Parameter
from cosmoflash.core.portable import Array, Floats, Namespace, elementwise, jitable
from cosmoflash.core.prepared import Prepared
from cosmoflash.core.program import Program
from cosmoflash.observables import distortion, expansion, matter, options, tables
from cosmoflash.observables.distortion import Geometry
from cosmoflash.observables.expansion import Densities
from cosmoflash.observables.frame import position
from cosmoflash.observables.inputs import RSD_BIAS
from cosmoflash.observables.many_redshifts import Nodes, interpolated, nodes_for
from cosmoflash.observables.matter import InK
from cosmoflash.observables.resummation import Resummation, resummation_of, resummed
from cosmoflash.observables.tables import AMPLITUDE, LOOP_TERMS, Tables
from cosmoflash.parameters import AFTER_COSMOLOGY

if TYPE_CHECKING:
    from cosmoflash.observables.projection import Projection

ANGLES = 4
LINEAR_TERMS = RSD_BIAS[4:]
B1, ALPHA0, SN0 = (AFTER_COSMOLOGY + RSD_BIAS.index(name) for name in ("b1", "alpha0", "sn0"))
APAR, APERP, F, F_GIVEN = (AFTER_COSMOLOGY + len(RSD_BIAS) + place for place in range(4))


class Weights(NamedTuple):
    """The tables, and what to make of them.

    Attributes
    ----------
    nodes, places
        The nodes of the redshifts, each as a row of `Geometry.epochs`, and the index of each redshift.
    interpolate
        The coefficients of each power of µ² in the weights of the tables' five angles, repeated for each wanted angle.
    offsets
        Where each angle's spline starts, once they are laid end to end.
    separate
        Rows of the identity, to keep the tables apart; or only its last row, to sum them with the bias.
    stochastic
        1, or 0 to leave out the terms that vanish in a correlation function.
    linear_counterterms
        Whether the counterterms multiply the resummed linear spectrum, or Zel'dovich's in redshift space.
    """

    tables: Tables
    where: Geometry
    nodes: Nodes
    places: NDArray[np.intp]
    interpolate: Floats
    units: Floats
    offsets: Floats
    separate: Floats
    templates: bool
    stochastic: float
    linear_counterterms: bool
    resummation: Resummation


@elementwise
def _total(xp: Namespace, loops: Array, shape: Array, k: Array, mu2: Array, alpha: Any, noise: Any) -> Array:
    counter = alpha[0] + mu2 * (alpha[1] + mu2 * (alpha[2] + mu2 * alpha[3]))
    along = k * k * mu2
    return loops + counter * k * k * shape + noise[0] + along * (noise[1] + along * noise[2])


@elementwise
def _lagrange(xp: Namespace, mu2: Array, c0: Array, c1: Array, c2: Array, c3: Array, c4: Array) -> Array:
    return c0 + mu2 * (c1 + mu2 * (c2 + mu2 * (c3 + mu2 * c4)))


@jitable
def _templates(xp: Namespace, shape: Array, k: Array, mu2: Array, noise: Array) -> Array:
    k2 = tables.product(xp, k, k, 1.0)
    along, counter = tables.product(xp, k2, mu2, 1.0), tables.product(xp, k2, shape, 1.0)
    mu4 = tables.product(xp, counter, mu2, mu2)
    counters = counter, tables.product(xp, counter, mu2, 1.0), mu4, tables.product(xp, mu4, mu2, 1.0)
    flat = add(xp, tables.product(xp, k, 0.0, 0.0), noise)
    shot = flat, tables.product(xp, along, noise, 1.0), tables.product(xp, along, noise, along)
    return xp.concatenate((*counters, *shot))


@jitable
def _in_frame(
    xp: Namespace, w: Weights, theta: Array, parts: Densities, r_drag: Array, epoch: Array
) -> tuple[Array, Array]:
    """Return all that is smooth in z: σ8,cb, f, apar, aperp and then the linear curve; and the mixed tables."""
    power, where = w.tables.power, w.where
    x, curve, growth = tables.linear_state(xp, power, theta, parts, epoch[0])
    f = growth[expansion.GROWTH_RATE] + theta[F_GIVEN] * (theta[F] - growth[expansion.GROWTH_RATE])
    apar, aperp = theta[APAR], theta[APERP]
    if where.distorted:
        along, across = distortion.dilations(xp, power.cosmos, theta, parts, epoch)
        apar, aperp = apar * along, aperp * across
    mix = w.separate
    if len(mix) == 1:
        bias = tables.monomials(xp, theta[B1], theta[B1 + 1], theta[B1 + 2], theta[B1 + 3], 0.0)
        mix = xp.concatenate((bias, mix[0])).reshape((2, -1))
    framed = tables.mixed(xp, w.tables, tables.features(xp, w.tables, x, curve, r_drag, f), mix)
    return xp.concatenate((xp.array((growth[expansion.SIGMA8_CB], f, apar, aperp)), curve[0])), framed.ravel()


@jitable
def _observed(
    xp: Namespace, w: Weights, theta: Array, r_drag: Array, state: Array, framed: Array
) -> tuple[Array, Array]:
    power, where, c, count = w.tables.power, w.where, w.interpolate, max(len(w.separate), 2)
    f, apar, aperp, curve = state[1], state[2], state[3], state[4:].reshape((1, -1))
    k, mu2, reach = distortion.true_coordinates(xp, where, apar, aperp)
    angles = _lagrange(xp, xp.outer(mu2, w.units[: c.shape[2]]), c[0], c[1], c[2], c[3], c[4])
    framed = xp.matmul(angles, framed.reshape((count, angles.shape[1], -1))).reshape((count, -1))
    ratios = xp.spline(framed, add(xp, position(xp, w.tables.frame, k, r_drag), w.offsets))

    volume = 1.0 / (apar * aperp * aperp)
    linear = matter.sample(xp, power.frame, curve, k, r_drag)
    each_mu2 = xp.outer(mu2, where.ones).ravel()
    if w.linear_counterterms:
        shape = tables.product(
            xp, resummed(xp, w.resummation, power, curve, r_drag, linear, k, each_mu2, f), 1.0, volume
        )
    else:
        shape = tables.product(xp, ratios[-1], linear, volume)
    noise = w.stochastic * volume
    if count == 2:
        alpha = theta[ALPHA0], theta[ALPHA0 + 1], theta[ALPHA0 + 2], theta[ALPHA0 + 3]
        shot = noise * theta[SN0], noise * theta[SN0 + 1], noise * theta[SN0 + 2]
        rows = _total(xp, tables.product(xp, ratios[0], linear, volume), shape, k, each_mu2, alpha, shot)
    else:
        rows = tables.product(xp, ratios[:-1], xp.outer(w.units, linear), volume).ravel()
    if w.templates:
        rows = xp.concatenate((rows, _templates(xp, shape, k, each_mu2, noise)))
    return distortion.project(xp, where, rows), xp.concatenate((state[:1], reach))


@jitable
def _at_epoch(
    xp: Namespace, w: Weights, theta: Array, parts: Densities, r_drag: Array, epoch: Array
) -> tuple[Array, Array]:
    state, framed = _in_frame(xp, w, theta, parts, r_drag, epoch)
    return _observed(xp, w, theta, r_drag, state, framed)


@jitable
def _at_place(
    xp: Namespace, w: Weights, theta: Array, r_drag: Array, states: Array, framed: Array, place: int
) -> tuple[Array, Array]:
    return _observed(xp, w, theta, r_drag, states[place], framed[place])


@jitable
def forward(xp: Namespace, w: Weights, theta: Array) -> tuple[Array, Array]:
    """Return the multipoles at each redshift."""
    cosmos = w.tables.power.cosmos
    parts = expansion.densities(xp, cosmos, theta)
    r_drag = matter.r_drag_of(xp, cosmos, theta, parts)
    states, framed = interpolated(xp, _in_frame, (w, theta, parts, r_drag), w.nodes)
    if len(states):
        values, derived = xp.each(_at_place, (w, theta, r_drag, states, framed), w.places)
    else:
        values, derived = xp.each(_at_epoch, (w, theta, parts, r_drag), w.where.epochs)
    return values, xp.concatenate((expansion.extremes(xp, cosmos, parts), derived.ravel()))


class RSD(InK):
    """P0, P2 and P4 in (Mpc/h)³, shape ``(3, len(k))``, with bias and the Alcock–Paczynski effect exact at run time."""

    galaxies = True
    loop_terms: tuple[str, ...] = LOOP_TERMS
    linear_terms: tuple[str, ...] = LINEAR_TERMS

    def tracer_slots(self) -> list[Parameter]:
        """Return the bias terms, the further dilations, and the optional growth rate."""
        rate = Parameter("f", self.stored["f"].low, self.stored["f"].high, optional=True)
        return [*(Parameter(name, default=0.0) for name in RSD_BIAS), *distortion.SCALINGS, rate]

    def _projected(self, projection: Projection, **options: Any) -> Prepared:
        sampled = projection.sampled(self.k_range, distorted=options.get("fiducial") is not None)
        contact = {"stochastic": False} if projection.in_separation else {}
        return self.prepare(k=sampled.k, **options, **contact).then(
            sampled.apply, sampled.result_size(options.get("z"))
        )

    def _prepare(
        self,
        *,
        k: Any,
        z: Any,
        fiducial: Any,
        output: str = "total",
        stochastic: bool = True,
        counterterms: str = "zeldovich",
    ) -> Prepared:
        """Give the multipoles at observed wavenumbers in h/Mpc.

        ``output="terms"`` gives a dictionary of the multipoles that each product of biases multiplies, and
        ``"stacked"`` the same as one array.
        ``counterterms="linear"`` makes them k²µ²ⁿ times the linear spectrum with damped peaks, as in Eulerian theory.
        """
        options.choice("output", output, ("total", "terms", "stacked"))
        options.choice("stochastic", stochastic, (True, False))
        options.choice("counterterms", counterterms, ("zeldovich", "linear") if self.linear_terms else ("zeldovich",))
        k, z = options.grid(k, z, self.k_range, self.z_range)
        loops, nodes = tables.read_tables(self), np.square(self.attributes["mu"])
        span = loops.head.basis.values.shape[1] // len(nodes)
        separate = np.eye(len(LOOP_TERMS) + 1)[[*range(len(self.loop_terms) * (output != "total")), -1]]
        few = nodes_for(z, len(separate) * span * len(nodes))
        epochs = distortion.fiducial_epochs(self.background, fiducial, few.z) if len(few.z) else np.empty((0, 3))
        weights = Weights(
            loops,
            distortion.geometry(self, k, z, fiducial, ANGLES),
            few._replace(z=epochs),
            np.arange(z.size),
            np.repeat(np.linalg.inv(np.vander(nodes, increasing=True))[:, None], ANGLES, axis=1),
            np.ones(len(self.loop_terms)),
            np.repeat(span * np.arange(ANGLES, dtype=float), k.size),
            separate,
            output != "total" and bool(self.linear_terms),
            float(stochastic),
            counterterms == "linear",
            resummation_of(loops.power.frame, loops.power.heads[0].basis.values.shape[-1]),
        )
        limits = (
            *self.history_limits,
            *(AMPLITUDE, *distortion.reach_limits(*self.attributes["table_k_range"])) * z.size,
        )
        program = Program(forward, weights, limits)
        names = (*self.loop_terms, *self.linear_terms)
        if output == "terms":
            return Prepared(
                self.signature, program, matter.named(names, matter.shaper(z, len(names), 3, *k.shape), -2 - k.ndim)
            )
        shape = matter.shaper(z, *[len(names)] * (output == "stacked"), 3, *k.shape)
        return Prepared(self.signature, program, shape)

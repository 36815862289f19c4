"""Redshift-space multipoles of the Lagrangian model (Chen, Vlah, Castorina & White 2021, arXiv:2012.04636)."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.network import add, times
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


def tracer_names(epoch: int, place: int) -> list[str]:
    """Return the further slots of one of the tracers at a redshift. They come between `F` and its flag."""
    return [f"{name} of tracer {place} at redshift {epoch}" for name in RSD_BIAS[:4]]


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
    tracers, further
        How many sums of the tables with a bias to make; and the number of further slots that hold those biases, or 0
        for the usual ones. With further slots, each epoch ends in a row of the identity that picks its own.
    separate
        Rows of the identity, for the tables that are wanted alone. Zel'dovich's is the last, if it is needed.
    loops
        How many of all those rows are results.
    summed
        Whether the linear terms are added to the one result; or else, with ``templates``, they follow the others.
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
    tracers: int
    further: int
    separate: Floats
    loops: int
    summed: bool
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
    alpha0, along = times(xp, times(xp, k, k), shape), times(xp, times(xp, k, k), mu2)
    alpha2, sn0 = times(xp, alpha0, mu2), add(xp, times(xp, k, 0.0), noise)
    alpha4, sn2 = times(xp, alpha2, mu2), times(xp, along, noise)
    return xp.concatenate((alpha0, alpha2, alpha4, times(xp, alpha4, mu2), sn0, sn2, times(xp, sn2, along)))


@jitable
def _mix(xp: Namespace, w: Weights, theta: Array, epoch: Array) -> Array:
    """Return the weights of the tables in each row."""
    bias, rows = theta[B1 : B1 + 4], w.separate.ravel()
    if w.further:
        bias = xp.matmul(
            epoch[3:].reshape((1, -1)), theta[F_GIVEN : F_GIVEN + w.further].reshape((len(epoch) - 3, -1))
        )[0]
    for at in range(4 * w.tracers - 4, -1, -4):
        rows = xp.concatenate((tables.monomials(xp, bias[at], bias[at + 1], bias[at + 2], bias[at + 3], 0.0), rows))
    return rows.reshape((-1, w.separate.shape[1]))


@jitable
def _in_frame(
    xp: Namespace, w: Weights, theta: Array, parts: Densities, r_drag: Array, epoch: Array
) -> tuple[Array, Array]:
    """Return all that is smooth in z: σ8,cb, f, apar, aperp and then the linear curve; and the mixed tables."""
    power, where = w.tables.power, w.where
    x, curve, growth = tables.linear_state(xp, power, theta, parts, epoch[0])
    f = growth[expansion.GROWTH_RATE] + theta[F_GIVEN + w.further] * (theta[F] - growth[expansion.GROWTH_RATE])
    apar, aperp = theta[APAR], theta[APERP]
    if where.distorted:
        along, across = distortion.dilations(xp, power.cosmos, theta, parts, epoch)
        apar, aperp = apar * along, aperp * across
    mix = _mix(xp, w, theta, epoch)
    framed = tables.mixed(xp, w.tables, tables.features(xp, w.tables, x, curve, r_drag, f), mix)
    return xp.concatenate((xp.array((growth[expansion.SIGMA8_CB], f, apar, aperp)), curve[0])), framed.ravel()


@jitable
def _observed(
    xp: Namespace, w: Weights, theta: Array, r_drag: Array, state: Array, framed: Array
) -> tuple[Array, Array]:
    power, where, c, count = w.tables.power, w.where, w.interpolate, w.tracers + len(w.separate)
    f, apar, aperp, curve = state[1], state[2], state[3], state[4:].reshape((1, -1))
    k, mu2, reach = distortion.true_coordinates(xp, where, apar, aperp)
    angles = _lagrange(xp, xp.outer(mu2, w.units[: c.shape[2]]), c[0], c[1], c[2], c[3], c[4])
    framed = xp.matmul(angles, framed.reshape((count, angles.shape[1], -1))).reshape((count, -1))
    ratios = xp.spline(framed, add(xp, position(xp, w.tables.frame, k, r_drag), w.offsets))

    volume = 1.0 / (apar * aperp * aperp)
    linear = matter.sample(xp, power.frame, curve, k, r_drag)
    each_mu2 = xp.outer(mu2, where.ones).ravel()
    observed = times(xp, linear, volume)
    if w.linear_counterterms:
        shape = times(xp, resummed(xp, w.resummation, power, curve, r_drag, linear, k, each_mu2, f), volume)
    else:
        shape = times(xp, ratios[-1], observed)
    noise, rows = w.stochastic * volume, times(xp, ratios[: w.loops], xp.outer(w.units[: w.loops], observed)).ravel()
    if w.summed:
        alpha = theta[ALPHA0], theta[ALPHA0 + 1], theta[ALPHA0 + 2], theta[ALPHA0 + 3]
        shot = noise * theta[SN0], noise * theta[SN0 + 1], noise * theta[SN0 + 2]
        rows = _total(xp, rows, shape, k, each_mu2, alpha, shot)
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
        k, z = options.grid(k, z, self.k_range, self.z_range)
        names = (*self.loop_terms, *self.linear_terms)
        program = self._program(k, z, fiducial, counterterms, stochastic=stochastic, summed=output == "total")
        if output == "terms":
            return Prepared(
                self.signature, program, matter.named(names, matter.shaper(z, len(names), 3, *k.shape), -2 - k.ndim)
            )
        shape = matter.shaper(z, *[len(names)] * (output == "stacked"), 3, *k.shape)
        return Prepared(self.signature, program, shape)

    def _with_tracers(
        self, *, k: Any, z: Any, fiducial: Any, tracers: int, counterterms: str = "zeldovich"
    ) -> Prepared:
        """Give at each redshift a row for each tracer, whose bias has its `tracer_names`, and then the linear terms."""
        k, z = options.grid(k, z, self.k_range, self.z_range)
        names = [name for epoch in range(z.size) for place in range(tracers) for name in tracer_names(epoch, place)]
        slots = (*self.signature.slots, *(Parameter(name, default=0.0) for name in names))
        shape = matter.shaper(z, tracers + len(self.linear_terms), 3, *k.shape)
        program = self._program(k, z, fiducial, counterterms, tracers=tracers)
        return Prepared(replace(self.signature, slots=slots), program, shape)

    def _program(
        self,
        k: Floats,
        z: Floats,
        fiducial: Any,
        counterterms: str,
        *,
        stochastic: bool = True,
        summed: bool = False,
        tracers: int = 0,
    ) -> Program:
        """Return the program of the total, or of some tracers with further slots, or else of every term."""
        options.choice("stochastic", stochastic, (True, False))
        options.choice("counterterms", counterterms, ("zeldovich", "linear") if self.linear_terms else ("zeldovich",))
        loops, nodes = tables.read_tables(self), np.square(self.attributes["mu"])
        span, mixed = loops.head.basis.values.shape[1] // len(nodes), tracers + summed
        apart, zeldovich = len(self.loop_terms) * (not mixed), bool(self.linear_terms) and counterterms == "zeldovich"
        separate = np.eye(len(LOOP_TERMS) + 1)[[*range(apart), *[-1] * zeldovich]]
        where = distortion.geometry(self, k, z, fiducial, ANGLES)
        few = nodes_for(np.empty(0) if tracers else z, (mixed + len(separate)) * span * len(nodes))
        epochs = distortion.fiducial_epochs(self.background, fiducial, few.z) if len(few.z) else np.empty((0, 3))
        weights = Weights(
            tables=loops,
            where=where._replace(epochs=np.c_[where.epochs, np.eye(z.size)]) if tracers else where,
            nodes=few._replace(z=epochs),
            places=np.arange(z.size),
            interpolate=np.repeat(np.linalg.inv(np.vander(nodes, increasing=True))[:, None], ANGLES, axis=1),
            units=np.ones(len(LOOP_TERMS) + tracers),
            offsets=np.repeat(span * np.arange(ANGLES, dtype=float), k.size),
            tracers=mixed,
            further=4 * tracers * z.size,
            separate=separate,
            loops=mixed + apart,
            summed=summed,
            templates=not summed and bool(self.linear_terms),
            stochastic=float(stochastic),
            linear_counterterms=counterterms == "linear",
            resummation=resummation_of(loops.power.frame, loops.power.heads[0].basis.values.shape[-1]),
        )
        at_each = AMPLITUDE, *distortion.reach_limits(*self.attributes["table_k_range"])
        return Program(forward, weights, (*self.history_limits, *at_each * z.size))

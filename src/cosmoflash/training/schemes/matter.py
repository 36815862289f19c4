"""Training `matter`: the linear spectra, and each non-linear model's boost, in the frame of the sound horizon."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from cosmoflash.core.network import read_head, select
from cosmoflash.core.portable import Array, Dense, Floats, Namespace
from cosmoflash.observables import expansion, frame, matter
from cosmoflash.observables.frame import Frame
from cosmoflash.observables.matter import KINDS
from cosmoflash.parameters import FEEDBACK
from cosmoflash.training.compression import smooth_fit
from cosmoflash.training.dataset import Table
from cosmoflash.training.designs import Columns
from cosmoflash.training.schemes.base import (
    PhysicalScheme,
    Residual,
    TrainingTarget,
    require_outputs,
    row_by_row,
    without,
)

_R_DRAG_MARGIN = 1.06
_PROBED_SCALES = np.array([8.0, 70.0, 600.0])  # in k r_drag
_ALWAYS_WEAK_ENOUGH = 4.0  # in logA
_CORNERS_OF = ("ombh2", "omch2", "H0", "nnu")


def into_frame(warp: Frame, size: int, k: Floats, r_drags: Floats, values: Floats, *, order: int = 3) -> Floats:
    """Return the spline coefficients of ``values``, shape ``(rows, ..., len(k))``, in each row's frame.

    Beyond the ends of ``k``, a curve goes on with the slope in ln k that it has there, and the curvature fades.
    """
    result = np.empty((*values.shape[:-1], size))
    places = np.linspace(0, size - 3, 3 * size)
    log_k = np.log(k)
    for r_drag in np.unique(r_drags):
        rows = r_drags == r_drag
        wanted = np.log(frame.wavenumbers(warp, places, r_drag))
        inside, step = np.clip(wanted, log_k[0], log_k[-1]), 0.25
        curve = make_interp_spline(log_k, np.eye(len(k)), k=order, axis=-1)
        samples, beyond = curve(inside), wanted - inside
        if (outside := beyond != 0).any():
            end = inside[outside]
            distance = np.abs(beyond[outside])
            inward = -step * np.sign(beyond[outside])
            here = curve(end)
            near = curve(end + inward)
            far = curve(end + 2 * inward)
            slope = (3 * here - 4 * near + far) / (2 * step)
            bend = (here - 2 * near + far) / step**2
            samples[..., outside] += slope * distance + bend * (distance + np.expm1(-distance))
        result[rows] = np.tensordot(values[rows], smooth_fit(places, samples, size), 1)
    return result


def _switch(k: Floats, power: Floats, boosted: NDArray[np.bool_], highest: float) -> Floats:
    """Return the sum of P at a few wavenumbers that best tells which rows have a boost; see `matter.Power`."""
    places = np.searchsorted(k, np.geomspace(4e-4, 0.99, 10) * highest) - 1
    squares = power[:, places] * k[places] ** 3 / (2 * np.pi**2)
    near = np.argsort(np.abs(np.log(squares.sum(axis=1))))[: max(len(squares) // 4, 200)]  # where σ is about 1
    x = np.c_[squares[near], np.ones(len(near))] * np.where(boosted[near], 1, -1)[:, None]

    def logistic_loss(weights: Floats) -> tuple[float, Floats]:
        return -log_expit(x @ weights).sum() + 1e-6 * weights @ weights, 2e-6 * weights - expit(-x @ weights) @ x

    fit = minimize(logistic_loss, np.zeros(x.shape[1]), jac=True, method="BFGS").x
    return np.r_[k[places], fit[:-1] * k[places] ** 3 / (2 * np.pi**2), -fit[-1]]


class MatterScheme(PhysicalScheme):
    """Three networks, and a fourth for feedback that may be left out."""

    k_range = (1e-4, 50.0)

    @cached_property
    def _sigma8(self) -> Callable[[Columns], Floats]:
        return self.derived("sigma8")

    @property
    def _limits_sigma8(self) -> bool:
        """Whether the box reaches so high an amplitude. Galaxy models have a limit of their own."""
        return self.recipe.model == "matter" and self.recipe.parameters.get("logA", (0, 0))[1] > _ALWAYS_WEAK_ENOUGH

    def admits(self, points: Columns, widened: bool) -> NDArray[np.bool_]:
        """Return which points obey the limits on the expansion history and on σ8."""
        inside = super().admits(points, widened)
        return (
            inside & (self._sigma8(points) <= matter.STRONGEST.high * (1 + 0.1 * widened))
            if self._limits_sigma8
            else inside
        )

    def of_state(self, function: Callable[..., Array]) -> Callable[[Columns], Floats]:
        """Turn ``function(xp, theta, densities, late features, z)`` into one of columns of parameters."""
        cosmos = self.cosmos

        def row(xp: Namespace, theta: Array, z: Array) -> Array:
            parts = expansion.densities(xp, cosmos, theta)
            return function(xp, theta, parts, expansion.late_features(xp, cosmos, theta, parts, z), z)

        return self.over_rows(row)

    def r_drags(self, parameters: Columns) -> Floats:
        """Return each row's sound horizon in Mpc/h."""
        return self.of_state(lambda xp, theta, parts, x, z: matter.r_drag_of(xp, self.cosmos, theta, parts))(
            parameters
        ).round(9)

    def frame(self, shape: Frame, k_range: tuple[float, float], key: str) -> tuple[Frame, int]:
        """Return a frame that spans a range of k at every corner of the box, and its number of knots."""
        box = self.recipe.parameters
        corners = np.meshgrid(*(box[name] if name in _CORNERS_OF else [0.5 * sum(box[name])] for name in box))
        r_drags = self.r_drags({name: corner.ravel() for name, corner in zip(box, corners, strict=True)})
        low = frame.position(np, shape, np.array(k_range[0]), r_drags.min() / _R_DRAG_MARGIN)
        high = frame.position(np, shape, np.array(k_range[1]), r_drags.max() * _R_DRAG_MARGIN)
        shape = shape._replace(origin=float(low))
        self.attributes[key] = list(shape)
        return shape, int(high - low) + 4

    def linear_target(
        self, table: Table, logs: Floats, shape: Frame, allowed: float, k_range: tuple[float, float]
    ) -> tuple[TrainingTarget, Floats]:
        """Return the target of the first curves in ``logs``, and the frame's coefficients of any others."""
        r_drags, k = self.r_drags(table.parameters), table.grids["k"]
        self.attributes["k_range"] = k_range
        curves = into_frame(*self.frame(shape, k_range, "frame"), k, r_drags, logs)
        given: dict[str, Any] = self.recipe.fixed | table.parameters
        linear = curves[:, :2] - (3 * np.log(r_drags) + given["logA"])[:, None, None]
        features = self.of_state(lambda xp, theta, parts, x, z: matter.with_extras(xp, x, theta, len(self.extras)))
        return TrainingTarget(
            "linear", features, linear, self.allowed(r_drags, allowed, linear.shape), "separate"
        ), curves[:, 2:]

    def allowed(self, r_drags: Floats, error: float, size: tuple[int, ...]) -> Floats:
        """Return the error allowed at each knot, which grows where few cosmologies reach."""
        warp, places = Frame(*self.attributes["frame"]), np.arange(size[2]) - 1.0
        low, high = (frame.position(np, warp, np.array(end), r_drags)[:, None] for end in self.attributes["k_range"])
        reached = ((low - 1.5 <= places) & (places <= high + 1.5)).mean(axis=0)
        return np.broadcast_to(error / np.sqrt(reached + 0.01), size[1:])

    def _boost_features(self) -> Callable[[dict[str, Any], Columns], Floats]:
        """Return the inputs of the boosts' networks, once the linear one is trained, for some columns held at 0."""
        warp, head = Frame(*self.attributes["frame"]), select(read_head(self.tensors, "linear"), [0])
        x = frame.wavenumbers(warp, np.arange(head.basis.values.shape[-1]) - 1.0, 1.0)[:, None]
        windows = np.exp(-0.5 * (np.log(x / _PROBED_SCALES) / 0.5) ** 2) * np.gradient(np.log(x), axis=0)
        self.tensors["probes"] = probes = np.where(
            windows > 1e-3 * windows.max(axis=0), windows / windows.sum(axis=0), 0
        )
        power = matter.Power(self.cosmos, warp, (head,), len(self.extras), np.empty(0), Dense(probes))

        def row(xp: Namespace, theta: Array, parts: Any, late: Array, z: Array) -> Array:
            linear = matter.log_curve(xp, power, theta, late)
            return matter.boost_features(
                xp, matter.with_extras(xp, late, theta, power.extras), theta, linear, power.probes
            )

        features = self.of_state(row)
        return lambda unused, columns: features(columns | unused)

    def targets(self, table: Table) -> Iterator[TrainingTarget]:
        """Yield what each network learns."""
        require_outputs(table, "k", *KINDS)
        self.attributes["limits_sigma8"] = self._limits_sigma8
        kinds = {kind: table.outputs[kind] for kind in KINDS}
        if "without_feedback" in table.outputs:
            kinds |= {"hmcode": table.outputs["without_feedback"], "feedback": kinds["hmcode"]}
        logs = np.log(np.stack(list(kinds.values()), axis=1))
        shape = Frame(5.0, 1.35, 55.0, 0.0, 0.0)
        logs[:, 4:] -= logs[:, 3:4]
        logs[:, 2:4] -= logs[:, :1]
        k = table.grids["k"]
        linear, boosts = self.linear_target(
            table, logs, shape, 4e-4, (max(self.k_range[0], float(k[0])), min(self.k_range[1], float(k[-1])))
        )
        optional: dict[str, Any] = {FEEDBACK: 0.0} if "feedback" in kinds else {}
        yield replace(linear, features=lambda columns: linear.features(columns | optional))
        features = self._boost_features()
        for place, kind in enumerate(list(kinds)[2:]):
            boosted = np.abs(logs[:, 2 + place]).max(axis=1) > 1e-6
            if not boosted.all() and kind != "feedback":
                self.tensors[f"{kind}.switch"] = _switch(k, kinds["linear"], boosted, self.attributes["k_range"][1])
            unused = {} if kind == "feedback" else optional
            yield TrainingTarget(
                kind,
                partial(features, unused),
                boosts[boosted, place : place + 1],
                2 * linear.allowed[:1],
                "separate",
                boosted,
            )

    def residuals(self, emulator: Any, table: Table, noise: Floats | None) -> Iterator[Residual]:
        """Yield the relative error of each kind."""
        inside = table.grids["k"] <= emulator.k_range[1] * (1 + 1e-9)
        k, plain = table.grids["k"][inside], replace(table, parameters=without(table.parameters, FEEDBACK))
        cases = {kind: (kind, kind, table) for kind in KINDS}
        if emulator.has_feedback:
            cases |= {"hmcode": ("hmcode", "without_feedback", plain), "feedback": ("hmcode", "hmcode", table)}

        def predict(kind: str, point: dict[str, float], z: float) -> Floats:
            known = k >= matter.CURVED_FROM * bool(point.get("omk"))
            return np.ma.array(np.pad(emulator(point, k=k[known], z=z, kind=kind), ((~known).sum(), 0)), mask=~known)

        for name, (kind, output, rows) in cases.items():
            found = np.ma.stack(row_by_row(rows, partial(predict, kind)))
            errors = np.abs(found.data / table.outputs[output][:, inside] - 1)
            yield Residual(name, np.ma.array(errors, mask=found.mask), axis="k", grid=k)

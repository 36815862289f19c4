"""Training `matter`: the linear spectra, and each non-linear model's boost, in the frame of the sound horizon."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline

from cosmoflash.core.portable import Array, Floats, Namespace
from cosmoflash.observables import expansion, frame, matter
from cosmoflash.observables.frame import Frame
from cosmoflash.observables.matter import KINDS
from cosmoflash.training.compression import smooth_fit
from cosmoflash.training.dataset import Table
from cosmoflash.training.designs import Columns
from cosmoflash.training.schemes.base import PhysicalScheme, Residual, TrainingTarget, require_outputs, row_by_row

_R_DRAG_MARGIN = 1.06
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


def _switch(k: Floats, log_power: Floats, boosted: NDArray[np.bool_], highest: float) -> Floats:
    """Return the sum of ln P at two wavenumbers that best tells which rows have a boost; see `matter.Power`."""
    places = np.searchsorted(k, np.array([0.4, 0.99]) * highest) - 1

    def errors_and_switch(slope: float) -> tuple[int, list[float]]:
        score = log_power[:, places] @ [-slope, 1 + slope]
        threshold = np.quantile(score, 1 - boosted.mean())
        return ((score > threshold) != boosted).sum(), [*k[places], -slope, 1 + slope, threshold]

    return np.array(min(map(errors_and_switch, np.linspace(-4, 4, 161)))[1])


class MatterScheme(PhysicalScheme):
    """Three networks."""

    k_range = (1e-4, 10.0)

    def of_state(self, function: Callable[..., Array]) -> Callable[[Columns], Floats]:
        """Turn ``function(xp, theta, densities, late features, z)`` into one of columns of parameters."""
        cosmos = self.base.cosmos

        def row(xp: Namespace, theta: Array, z: Array) -> Array:
            parts = expansion.densities(xp, cosmos.species, theta)
            return function(xp, theta, parts, expansion.late_features(xp, cosmos, theta, parts, z), z)

        return self.over_rows(row)

    def r_drags(self, parameters: Columns) -> Floats:
        """Return each row's sound horizon in Mpc/h."""
        return self.of_state(lambda xp, theta, parts, x, z: matter.r_drag_of(xp, self.base.cosmos, theta, parts))(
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

    def targets(self, table: Table) -> Iterator[TrainingTarget]:
        """Yield what each network learns."""
        require_outputs(table, "k", *KINDS)
        logs = np.log(np.stack([table.outputs[kind] for kind in KINDS], axis=1))
        shape = Frame(5.0, 1.35, 55.0, 0.0, 0.0)
        logs[:, 2:] -= logs[:, :1]
        k = table.grids["k"]
        linear, boosts = self.linear_target(
            table, logs, shape, 4e-4, (max(self.k_range[0], float(k[0])), min(self.k_range[1], float(k[-1])))
        )
        yield linear
        extras = len(self.extras)
        features = self.of_state(
            lambda xp, theta, parts, x, z: matter.with_amplitude(xp, matter.with_extras(xp, x, theta, extras), theta)
        )
        for place, kind in enumerate(KINDS[2:]):
            boosted = np.abs(logs[:, 2 + place]).max(axis=1) > 1e-6
            if not boosted.all():
                self.tensors[f"{kind}.switch"] = _switch(
                    table.grids["k"], logs[:, 0], boosted, self.attributes["k_range"][1]
                )
            yield TrainingTarget(
                kind, features, boosts[boosted, place : place + 1], 2 * linear.allowed[:1], "separate", boosted
            )

    def residuals(self, emulator: Any, table: Table, noise: Floats | None) -> Iterator[Residual]:
        """Yield the relative error of each kind."""
        inside = table.grids["k"] <= emulator.k_range[1] * (1 + 1e-9)
        k = table.grids["k"][inside]
        for kind in KINDS:
            found = row_by_row(table, lambda point, z, kind=kind: emulator(point, k=k, z=z, kind=kind))  # type: ignore[misc]
            yield Residual(kind, np.abs(np.array(found) / table.outputs[kind][:, inside] - 1), axis="k", grid=k)

"""Training with no physics built in: a network on transformed outputs, or a Taylor series."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.core.spline import chebyshev_band, lagrange_band
from cosmoflash.observables.multipoles import SPECTRA
from cosmoflash.training.dataset import Table
from cosmoflash.training.designs import Columns
from cosmoflash.training.schemes.base import Residual, Scheme, TrainingTarget, require_outputs, sizes
from cosmoflash.training.schemes.cmb_errors import cmb_residuals, sigmas
from cosmoflash.training.schemes.covariance import chi_squared, conditional_errors


class PlainScheme(Scheme):
    """One network for all outputs."""

    def admits(self, points: Columns, widened: bool) -> NDArray[np.bool_]:
        """Return that every point does, unless the solver is a built-in one, whose dark energy must fade."""
        return super().admits(points, widened) | (":" in self.recipe.solver.name)

    def chosen(self, table: Table) -> dict[str, Floats]:
        """Return the outputs to emulate, and record their shapes and their axis."""
        require_outputs(table, *self.recipe.outputs)
        outputs = {name: table.outputs[name] for name in self.recipe.outputs or table.outputs}
        lengths = {values.shape[-1] for values in outputs.values() if values.ndim > 1}
        axis = next((name for name, grid in table.grids.items() if len(grid) in lengths and name != "mu"), "")
        if axis:
            self.tensors["grid"] = table.grids[axis]
            if not (np.diff(table.grids[axis]) > 0).all():
                raise InputError(f"the solver's axis {axis!r} must increase.")
        self.attributes |= {"axis": axis, "outputs": {name: values.shape[1:] for name, values in outputs.items()}}
        low, high = np.array(list(self.recipe.parameters.values())).T
        self.tensors |= {"shift": 0.5 * (low + high), "stretch": 2 / (high - low)}
        return outputs

    def features(self, columns: Columns) -> Floats:
        """Return the parameters, each running from −1 to 1."""
        return (
            np.stack([columns[name] for name in self.recipe.parameters], axis=1) - self.tensors["shift"]
        ) * self.tensors["stretch"]

    def allowed(self, table: Table, outputs: dict[str, Floats]) -> Floats:
        """Return the acceptable absolute error of each row and flat output."""
        target = self.recipe.target if isinstance(self.recipe.target, float) else 1e-3
        return target * np.hstack([sizes(values) for values in outputs.values()])

    def _without_amplitude(self, table: Table, flat: Floats) -> Floats:
        powers = self.recipe.network.amplitude
        if unknown := powers.keys() - self.recipe.parameters.keys():
            raise InputError(f"`amplitude` names {', '.join(unknown)}, which is not a parameter.")
        gain = np.array([powers.get(name, 0.0) for name in self.recipe.parameters])
        self.tensors["gain"] = np.append(gain, -gain @ self.tensors["shift"])
        return flat * np.exp(-(self.features(table.parameters) / self.tensors["stretch"]) @ gain)[:, None]

    def _in_chebyshev(self, flat: Floats, allowed: Floats) -> tuple[Floats, Floats]:
        """Return each output's least-squares coefficients, over the whole axis, and their acceptable errors."""
        order = self.recipe.network.components
        shapes = self.attributes["outputs"]
        axis = self.attributes["axis"]
        if (
            not axis
            or any(shape != self.tensors["grid"].shape for shape in shapes.values())
            or order >= len(self.tensors["grid"])
        ):
            raise InputError(
                "a Chebyshev basis needs outputs that all lie along one axis, with more points than `components`."
            )
        grid = np.log(self.tensors["grid"]) if axis == "k" else self.tensors["grid"]
        dense = grid[0] + np.ptp(grid) * np.sin(np.linspace(0, np.pi / 2, 8 * order)) ** 2
        spread = lagrange_band(grid, dense).dense()
        basis = chebyshev_band(grid[[0, -1]], dense, order).dense()
        found, errors = [], []
        for values, tolerance in zip(
            np.split(flat, len(shapes), axis=1), np.split(allowed.mean(axis=0), len(shapes)), strict=True
        ):
            weight = 1 / np.interp(dense, grid, tolerance)
            found.append(values @ (spread * weight) @ np.linalg.pinv(basis * weight))
            errors.append(1 / np.sqrt(((basis * weight) ** 2).mean(axis=1)))
        self.attributes |= {"chebyshev": order, "outputs": dict.fromkeys(shapes, (order,))}
        return np.hstack(found), np.hstack(errors)[None]

    def _transformed(self, flat: Floats, allowed: Floats, logs: NDArray[np.bool_]) -> tuple[Floats, Floats]:
        """Return what the network learns and its acceptable error, and record the way back."""
        transform, ones = self.recipe.network.transform, np.ones(flat.shape[1])
        if transform == "log" and not logs.all():
            raise InputError("`transform: log` needs outputs that never change sign.")
        if transform == "asinh":
            spread = flat.std(axis=0) + 1e-300
            self.tensors |= {"rising": spread / 2, "falling": -spread / 2, "straight": 0 * ones}
            return np.arcsinh(flat / spread), (allowed / np.hypot(flat, spread)).mean(axis=0)
        logs = logs & (transform != "none")
        if logs.any():
            self.tensors |= {"rising": logs * np.sign(flat[0]), "falling": 0 * ones, "straight": 1.0 - logs}
        size = np.where(logs, np.abs(flat), 1)
        return np.where(logs, np.log(size), flat), np.median(allowed / size, axis=0)

    def targets(self, table: Table) -> Iterator[TrainingTarget]:
        """Yield what the network learns."""
        outputs, plan = self.chosen(table), self.recipe.network
        flat = np.hstack([values.reshape(len(table), -1) for values in outputs.values()])
        allowed = self.allowed(table, outputs)
        if self.recipe.covariance:
            allowed = np.minimum(allowed, 0.01 * conditional_errors(self.recipe, flat.shape[1]))
        flat = self._without_amplitude(table, flat)
        allowed = self._without_amplitude(table, allowed)
        logs = np.concatenate(
            [np.full(values[0].size, (values > 0).all() or (values < 0).all()) for values in outputs.values()]
        )
        if plan.basis == "chebyshev":
            flat, allowed = self._in_chebyshev(flat, allowed)
            logs = np.zeros(flat.shape[1], bool)
        values, allowed = self._transformed(flat, allowed, logs)
        # The papers' networks weight every output alike, once it is scaled to its own range.
        scale = {"whiten": allowed, "standard": values.std(axis=0), "minmax": np.ptp(values, axis=0)}[
            plan.scaling
        ] + 1e-300
        mean = values.min(axis=0) if plan.scaling == "minmax" else values.mean(axis=0)
        self.tensors |= {"scale": scale, "mean": mean}
        self.attributes["activation"] = plan.activation
        curves = ((values - mean) / scale)[:, None]
        yield TrainingTarget(
            "outputs", self.features, curves, np.ones(curves.shape[1:]), "separate" if plan.basis == "pca" else "none"
        )

    def residuals(self, emulator: Any, table: Table, noise: Floats | None) -> Iterator[Residual]:
        """Yield each output's error, as a share of its value, or of its typical size if it changes sign."""
        found, errors = emulator(table.parameters), []
        for name in emulator.shapes:
            truth = table.outputs[name]
            errors.append((found[name] - truth).reshape(len(table), -1))
            relative = np.abs(errors[-1] / sizes(truth)).reshape(len(table), *(truth.shape[1:] or (1,)))
            on_axis = truth.shape[1:][-1:] == emulator.grid.shape
            yield Residual(name, relative, axis=emulator.axis * on_axis, grid=emulator.grid if on_axis else None)
        if self.recipe.covariance:
            yield chi_squared(self.recipe, np.hstack(errors))


class PlainCMBScheme(PlainScheme):
    """The same for CMB spectra, whose errors are in σ."""

    def chosen(self, table: Table) -> dict[str, Floats]:
        """Return the spectra to emulate."""
        require_outputs(table, "ell")
        if table.grids["ell"][0] != 2 or not set(self.recipe.outputs or table.outputs) <= set(SPECTRA):
            raise InputError(
                f"plain-cmb needs outputs among {', '.join(SPECTRA)}, from ℓ = 2; choose them with `outputs`."
            )
        return super().chosen(table)

    def allowed(self, table: Table, outputs: dict[str, Floats]) -> Floats:
        """Return a hundredth of cosmic variance."""
        variance = sigmas(table.outputs, table.grids["ell"], None)
        return 0.01 * np.hstack([variance[name] for name in outputs])

    def residuals(self, emulator: Any, table: Table, noise: Floats | None) -> Iterator[Residual]:
        """Yield each spectrum's error in σ."""
        return cmb_residuals(self.recipe, emulator, table, noise)

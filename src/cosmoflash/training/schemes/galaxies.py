"""Training the models of galaxies: tables in the frame of the sound horizon, validated at random bias."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.errors import InputError, OutOfRangeError
from cosmoflash.core.portable import NUMPY, Dense, Floats
from cosmoflash.core.storage import Contents
from cosmoflash.observables import expansion, frame, inputs, matter, real_space, tables
from cosmoflash.observables.distortion import reach_limits
from cosmoflash.observables.frame import Frame
from cosmoflash.observables.loading import build
from cosmoflash.observables.physical import BACKGROUND_HEADS
from cosmoflash.observables.real_space import HYBRID_R_DRAG
from cosmoflash.observables.terms import loop_weights, real_space_spectra
from cosmoflash.parameters import FEEDBACK, Reach
from cosmoflash.training.dataset import Table
from cosmoflash.training.designs import Columns
from cosmoflash.training.recipe import Recipe
from cosmoflash.training.schemes.base import Residual, TrainingTarget, require_outputs, without
from cosmoflash.training.schemes.matter import MatterScheme, into_frame

RANDOM_BIAS = {"b1": (0, 2), "b2": (-2, 2), "bs": (-2, 2), "b3": (-1, 1), "sn0": (0, 2000), "sn2": (-5000, 5000)}
RANDOM_BIAS |= dict.fromkeys(("alpha0", "alpha2", "alpha4"), (-30, 30)) | dict.fromkeys(
    ("alpha_a", "alpha_x", "bk"), (-3, 3)
)
RANDOM_BIAS |= {"B1": (0, 2), "F": (0, 2)}
WIDE_BIAS = {"b1": (0, 3), "b2": (-5, 5), "bs": (-20, 20), "bk": (-5, 5), "sn2": (-1e5, 1e5)} | dict.fromkeys(
    ("sn", "sn0"), (-2e4, 2e4)
)
WIDE_BIAS |= dict.fromkeys(("alpha0", "alpha2", "alpha_a", "alpha_x"), (-200, 200))
"""The ranges of DeRose et al. (2022, arXiv:2112.05889), Table 1."""
_DRAWS = 8  # of the bias, for each held-out run
_ERROR = 3e-4
_MOST_SHAPES, _FAINTEST_SHAPE = 10, 2e-4
_AMPLITUDE_SCALE = 15.0  # in k r_drag, near k = 0.15 h/Mpc


def _draw(ranges: Mapping[str, tuple[float, float]], wanted: tuple[str, ...], rng: np.random.Generator) -> Columns:
    return {name: rng.uniform(*ranges.get(name, (0, 0)), size=_DRAWS) for name in wanted}


def _shapes(x: Floats, curves: Floats, average: Floats, most: int) -> Floats:
    """Return weights on a linear curve that give the principal components of its difference from its ``average``."""
    weight = np.sqrt(np.gradient(np.log(x)) / (1 + (2 / x) ** 4) / (1 + (x / 100) ** 2))
    to_shape = (np.eye(len(x)) - average[:, None]) * weight
    _, strengths, axes = np.linalg.svd((curves - curves.mean(axis=0)) @ to_shape, full_matrices=False)
    return np.asarray(to_shape @ axes[:most][strengths[:most] > _FAINTEST_SHAPE * strengths[0] + 1e-9].T)


class CLEFTScheme(MatterScheme):
    """One network for all tables, on top of `matter`'s linear spectrum."""

    default_base = "matter"
    inherited: tuple[str, ...] = (*BACKGROUND_HEADS, "linear.")
    bias: tuple[str, ...] = inputs.CLEFT_BIAS
    k_range = (1e-3, 1.0)
    table_k_range = (1e-3, 1.0)
    shape = Frame(3.5, 1.2, 50.0, 1 / 1.5, 0.0)
    fully_weighted = 0.6
    """Beyond this k in h/Mpc, a larger error is allowed."""
    converged_from = 0.005
    """Below this k the reference rings, by 1% at k = 0.001, and the emulator does not; errors there stand apart."""
    tolerance: tuple[float, ...] = (1, 1, 0.7, 1.5, 1.2, 1.2, 1.5, 1.2, 1.5, 1.2, 3, 2.5, 2)
    """Each table's allowed error: about the b1-only spectrum over the table's weight at random bias."""
    teachers: tuple[tuple[int, ...], ...] = ((0, 0, 0, 1, 1, 2, 1, 1, 2, 2, 3, 3, 0),)
    """Tables that are alike: without second-order bias, linear in it, quadratic in it, and with b3."""
    loop_scale = (0.15, 210.0)
    """The network learns the loops over this constant plus this factor of σ², which is about σ8²."""
    spectra: tuple[str, ...] = real_space.SPECTRA
    yardstick: Any = slice(None)
    """The spectrum that each one's error is a share of."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if self.extras:
            raise InputError(
                f"a {recipe.model} recipe cannot add the parameters {', '.join(self.extras)}; use `model: plain`."
            )
        for name, value in recipe.fixed.items():
            held = self.base.stored.get(name) or inputs.unmodelled(Reach.MATTER, galaxies=True).get(name)
            if name != "f" and not (held and held.low <= value <= held.high):
                raise InputError(f"{name} = {value:g} is not modelled by the emulator that this recipe builds on.")
        cosmos = self.cosmos
        self._sigma8_cb = self.of_state(
            lambda xp, theta, parts, x, z: expansion.growth(xp, cosmos, theta, x)[expansion.SIGMA8_CB]
        )

    @cached_property
    def base(self) -> Any:
        """The emulator that this one builds on, less any input for feedback, which its linear network ignores."""
        base = super().base
        if not base.extras:
            return base
        if base.extras != [FEEDBACK]:
            raise InputError(f"a {self.recipe.model} recipe cannot build on an emulator of {', '.join(base.extras)}.")
        description, tensors = base.contents.description, base.contents.tensors
        trimmed = {name: tensors[name][:-1] for name in ("linear.0.weight", "linear.out.weight")}
        return build(
            Contents(description | {"parameters": without(description["parameters"], FEEDBACK)}, tensors | trimmed)
        )

    def admits(self, points: Columns, widened: bool) -> NDArray[np.bool_]:
        """Return which points obey the limits on w + wa and on σ8,cb(z)."""
        return super().admits(points, False) & (self._sigma8_cb(points) <= tables.AMPLITUDE.high + 0.1 * widened)

    def _features(self, table: Table) -> Any:
        power = self.base.power("linear_cb")
        x = frame.wavenumbers(power.frame, np.arange(power.heads[0].basis.values.shape[-1]) - 1.0, 1.0)
        window = np.exp(-0.5 * (np.log(x / _AMPLITUDE_SCALE) / 0.7) ** 2) * np.gradient(np.log(x))
        curves = self.of_state(lambda xp, theta, parts, late, z: matter.log_curve(xp, power, theta, late)[0])
        reshaping = len(self.recipe.parameters.keys() - {"logA", "f"})
        shapes = _shapes(x, curves(table.parameters), window / window.sum(), min(reshaping, _MOST_SHAPES))
        self.tensors["amplitude"] = amplitude = np.c_[0.5 * window / window.sum(), shapes]
        self.attributes["sees_r_drag"] = True

        def features(columns: Columns) -> Floats:
            rows = zip(curves(columns), self.r_drags(columns), columns.get("f", repeat(0.0)), strict=False)
            return np.array(
                [tables.curve_features(NUMPY, Dense(amplitude), curve[None], *rest) for curve, *rest in rows]
            )

        return features

    def table_target(self, table: Table, ratios: Floats, features: Any) -> TrainingTarget:
        """Return the target of tables with the shape ``(rows, tables, ..., len(k))``."""
        self.attributes |= {"k_range": self.k_range, "table_k_range": self.table_k_range}
        warp, size = self.frame(self.shape, self.table_k_range, "table_frame")
        r_drags = self.r_drags(table.parameters)
        curves = into_frame(warp, size, table.grids["k"], r_drags, ratios, order=5)
        k = np.array(
            [
                frame.wavenumbers(warp, np.arange(size) - 1.0, r_drag)
                for r_drag in np.quantile(r_drags, np.linspace(0, 1, 9))
            ]
        )
        large_scales = 1 / (1 + (1.2 * self.converged_from / k) ** 4)  # white noise over P_lin grows there
        if self.converged_from:  # velocileptors' own noise, about 3e-4 below k = 0.06, is not worth learning
            large_scales *= 0.03 + 1 / (1 + (0.06 / k) ** 4)
        need = np.mean((large_scales + 1e-3) / (1 + (k / self.fully_weighted) ** 4) ** 3, axis=0) + 1e-5
        allowed = _ERROR * np.outer(self.tolerance, np.tile(need**-0.5, curves[0, 0].size // size))
        mu = table.grids.get("mu", np.zeros(1))
        floor, loops = self.loop_scale
        tree = self.tree()
        powers = np.repeat(mu ** np.array([[0], [2], [4]]), size, axis=1)
        x = features(table.parameters)
        curves = curves.reshape(len(curves), *allowed.shape) - np.tensordot(x[:, -1:] ** np.arange(3), tree, 1) @ powers
        self.tensors["tree"] = tree
        self.attributes["loop_scale"] = self.loop_scale
        curves /= (floor + loops * x[:, -2] ** 2)[:, None, None]
        return TrainingTarget(
            "tables",
            features,
            curves,
            allowed * (2.5 if loops else 1),
            "shared",
            further_basis=powers,
            teachers=self.teachers,
        )

    def tree(self) -> Floats:
        """Return Kaiser's tables over P_lin, as the factors of each power of f, table and power of µ²."""
        tree = np.zeros((3, len(self.tolerance), 3))
        if self.loop_scale[1]:
            tree[range(3), 0, range(3)] = tree[range(3), -1, range(3)] = 1, 2, 1
            tree[range(2), 1, range(2)], tree[0, 2, 0] = 2, 1
        return tree

    def targets(self, table: Table) -> Iterator[TrainingTarget]:
        """Yield what the network learns."""
        require_outputs(table, "k", "tables")
        self.attributes |= {"frame": self.base.attributes["frame"], "mu": list(table.grids.get("mu", ()))}
        yield self.table_target(table, table.outputs["tables"], self._features(table))

    def combine(self, terms: Floats, k: Floats, bias: Columns) -> Floats:
        """Return the spectra, shape ``(draws, 3, len(k))``, from a run's exact tables."""
        return real_space_spectra(self.recipe.model, terms, k, bias)

    def predict(self, emulator: Any, point: dict[str, Any], k: Floats, z: float) -> Floats:
        """Return the emulator's counterpart of `combine`."""
        return np.stack(list(emulator(point, k=k, z=z).values()), axis=1)

    def residuals(self, emulator: Any, table: Table, noise: Floats | None) -> Iterator[Residual]:
        """Yield errors as a share of the b1-only spectrum, and over the wide bias ranges as a share of the result."""
        require_outputs(table, "k", "terms")
        inside = table.grids["k"] <= emulator.k_range[1]
        rng = np.random.default_rng(0)
        k = table.grids["k"][inside]
        for label, ranges in (("", RANDOM_BIAS), (", wide bias", WIDE_BIAS | {"B1": (0, 5), "F": (0, 5)})):
            errors = []
            for row, terms in enumerate(table.outputs["terms"][..., inside]):
                bias = _draw(ranges, self.bias, rng)
                point = {name: column[row] for name, column in table.parameters.items() if name not in ("z", "f")}
                truth = self.combine(terms, k, bias)
                linear_only = {name: values * (name in ("b1", "B1", "F")) for name, values in bias.items()}
                scale = truth if label else self.combine(terms, k, linear_only)[:, self.yardstick]
                try:
                    found = self.predict(emulator, point | bias, k, table.parameters["z"][row])
                except OutOfRangeError as refusal:
                    if not str(refusal.face).startswith(tuple(limit.name for limit in reach_limits(0, 0))):
                        raise
                    found = np.ma.masked_all(truth.shape)
                errors.append(np.abs((found - truth) / scale))
            low = k < self.converged_from
            high = k > self.fully_weighted * (1 + 1e-9)
            bands = {label: ~low & ~high} | (
                {} if label else {f", k < {self.converged_from:g}": low, f", k > {self.fully_weighted:g}": high}
            )
            for name, error in zip(self.spectra, np.moveaxis(np.ma.array(errors), 2, 0), strict=True):
                for suffix, band in bands.items():
                    if band.any():
                        yield Residual(name + suffix, error[..., band], axis="k", grid=k[band], judged=not suffix)


class RSDScheme(CLEFTScheme):
    """The same, at five angles and with f as an input."""

    needs = (*CLEFTScheme.needs, "f")
    bias: tuple[str, ...] = inputs.RSD_BIAS
    k_range = (1e-3, 0.5)
    table_k_range = (5e-4, 0.5)
    shape = Frame(3.0, 1.15, 45.0, 1 / 0.75, 0.0)
    fully_weighted = 0.3
    tolerance = (1, 1, 0.7, 1.5, 1.2, 1.2, 1.5, 1.2, 1.5, 1.2, 3, 2.5, 0.8)
    spectra = ("P0", "P2", "P4")
    yardstick = slice(1)

    def combine(self, terms: Floats, k: Floats, bias: Columns) -> Floats:
        """Return the multipoles, shape ``(draws, 3, len(k))``, from a run's exact terms."""
        return np.tensordot(
            np.column_stack([loop_weights(bias), *(bias[name] for name in inputs.RSD_BIAS[4:])]), terms, 1
        )

    def predict(self, emulator: Any, point: dict[str, Any], k: Floats, z: float) -> Floats:
        """Return the emulator's multipoles, for the fiducial cosmology of the recipe's reference."""
        return emulator(
            point, k=k, z=z, fiducial=(self.recipe.reference or self.recipe.solver).settings.get("fiducial")
        )


class ReconScheme(RSDScheme):
    """The first six tables of `rsd`, with B1 and F in the places of b1 and b2."""

    bias = inputs.RECON_BIAS
    loop_scale = (1.0, 0.0)
    converged_from = 0.0
    shape = Frame(3.0, 1.3, 60.0, 1 / 0.75, 0.0)

    def combine(self, terms: Floats, k: Floats, bias: Columns) -> Floats:
        """Return the multipoles from a run's exact terms."""
        return np.tensordot(loop_weights({"b1": bias["B1"], "b2": bias["F"]})[:, :6], terms, 1)


class HEFTScheme(CLEFTScheme):
    """One network for P_mm, and one for the fifteen spectra over it."""

    default_base = "background-3nu"
    inherited = BACKGROUND_HEADS
    bias = inputs.HEFT_BIAS
    loop_scale = (1.0, 0.0)
    shape = Frame(29.0, 0.0, 1.0, 0.0, 0.0)  # a little finer than Aemulus-ν's own grid
    fully_weighted = 1.0
    converged_from = 0.0
    teachers = ()
    tolerance = (1, 1, 0.7, 1, 0.6, 0.8, 2, 1.2, 1.2, 4, 1, 0.6, 0.6, 1.2, 1)

    def admits(self, points: Columns, widened: bool) -> NDArray[np.bool_]:
        """Return which points obey the limit on w."""
        return MatterScheme.admits(self, points, widened)

    def r_drags(self, parameters: Columns) -> Floats:
        """Return the one length that sets the frame."""
        return np.full(len(parameters["z"]), HYBRID_R_DRAG)

    def targets(self, table: Table) -> Iterator[TrainingTarget]:
        """Yield what the two networks learn."""
        require_outputs(table, "k", "terms")
        terms = table.outputs["terms"]
        features = self.of_state(lambda xp, theta, parts, x, z: matter.whole_features(xp, x, theta))
        self.tensors["amplitude"] = np.zeros((1, 1))
        whole, _ = self.linear_target(table, np.log(terms[:, :1]), self.shape, _ERROR, self.k_range)
        yield replace(whole, name="whole", features=features)
        yield self.table_target(table, terms / terms[:, :1], features)

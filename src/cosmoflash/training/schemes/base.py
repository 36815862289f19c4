"""What every scheme provides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Array, Floats, Namespace
from cosmoflash.cosmology.camb_settings import RESOLUTION, reach_of_setting
from cosmoflash.observables import expansion
from cosmoflash.observables.expansion import BackgroundModel
from cosmoflash.observables.loading import load
from cosmoflash.observables.physical import BACKGROUND_HEADS
from cosmoflash.parameters import AMPLITUDES, COSMOLOGY, DEFAULTS, LEFT_OUT, NEUTRINO_COUNT, STAND_INS, UNITS, Reach
from cosmoflash.training.dataset import Table
from cosmoflash.training.designs import Admits, Columns
from cosmoflash.training.recipe import Recipe

_CHUNK = 8192
_ANY = {"logA": 3.0, "ns": 1.0, "tau": 0.06, "z": 0.0}  # for what is fast, or has no effect


@dataclass(frozen=True)
class TrainingTarget:
    """What one network learns.

    Attributes
    ----------
    features
        Maps columns of parameters to the network's inputs.
    curves
        Shape ``(rows, curves, points)``.
    allowed
        The error that is acceptable, shape ``(curves, points)``.
    rows
        The rows of the table that ``curves`` describes.
    cuts
        The points at which separate bases start afresh.
    teachers
        For each curve and band, the teacher that it shares with others when there are so many runs that each is slow.
    further_basis
        Rows to append to a shared basis, whose coefficients the network leaves at zero.
    """

    name: str
    features: Callable[[Columns], Floats]
    curves: Floats
    allowed: Floats
    basis: Literal["separate", "shared", "none"]
    rows: Any = ...
    cuts: tuple[int, ...] = ()
    further_basis: Floats | None = None
    teachers: tuple[tuple[int, ...], ...] = ()


@dataclass(frozen=True)
class Residual:
    """Absolute errors on held-out rows, shape ``(rows, ..., len(grid))``; masked where the emulator refuses."""

    name: str
    errors: Floats
    unit: str = "relative"
    axis: str = ""
    grid: Floats | None = None
    judged: bool = True
    """Whether a recipe's single ``target`` applies to it."""
    limit: float | None = None
    """The 99th percentile that passes, whatever the recipe's target."""

    @property
    def measured(self) -> NDArray[np.bool_]:
        """Which rows the emulator has not refused."""
        return np.asarray(~np.ma.getmaskarray(self.errors).reshape(len(self.errors), -1).all(axis=1))

    def percentile(self, percentile: float) -> float:
        """Return a percentile over all rows and points."""
        return float(np.percentile(np.ma.compressed(self.errors), percentile))


class Scheme:
    """Training one recipe.

    ``tensors`` and ``attributes`` collect what the emulator's file holds beside its networks.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.tensors: dict[str, NDArray[Any]] = {}
        self.attributes: dict[str, Any] = {}

    @cached_property
    def held(self) -> dict[str, float]:
        """The fixed parameters, with any number of massive neutrinos that the solver's settings give."""
        settings = self.recipe.solver.settings
        return self.recipe.fixed | {name: float(settings[name]) for name in settings.keys() & {NEUTRINO_COUNT}}

    def admits(self, points: Columns, widened: bool) -> NDArray[np.bool_]:
        """Return which points obey the limits that a box cannot express."""
        size = len(next(iter(points.values())))
        given = {"w": -1.0, "wa": 0.0} | self.recipe.fixed | points
        highest = min(self.recipe.w_plus_wa + 0.1 * widened, 0.0) if "wa" in self.recipe.parameters else np.inf
        return np.broadcast_to(given["w"] + given["wa"] <= highest, size)

    def derived(self, name: str) -> Callable[[Columns], Floats]:
        """Return the function that gives a number which a region's ``where`` can limit."""
        raise InputError(f"a region's `where` has no effect in a recipe of the model {self.recipe.model}.")

    def admits_to(self, region: str) -> Admits:
        """Return `admits`, with a region's own limits."""
        limits = [(self.derived(name), *ends) for name, ends in self.recipe.design[region].where.items()]

        def admits(points: Columns, widened: bool) -> NDArray[np.bool_]:
            inside = self.admits(points, widened)
            for number, low, high in limits:
                slack = (high - low) * self.recipe.design[region].widen * widened
                inside = inside & (np.abs(number(points) - 0.5 * (low + high)) <= 0.5 * (high - low) + slack)
            return inside

        return admits

    def targets(self, table: Table) -> Iterator[TrainingTarget]:
        """Yield what each network learns."""
        raise NotImplementedError

    def residuals(self, emulator: Any, table: Table, noise: Floats | None) -> Iterator[Residual]:
        """Yield the errors on held-out rows. ``noise`` has rows of ℓ, N_TT and N_EE."""
        raise NotImplementedError

    def description(self) -> dict[str, Any]:
        """Return the file's description, without its accuracy."""
        recipe = self.recipe
        box = {
            name: {"low": low, "high": high, "unit": UNITS.get(name, "")}
            for name, (low, high) in recipe.parameters.items()
        }
        return {
            "model": recipe.model,
            "parameters": box,
            "fixed": self.held,
            "attributes": self.attributes,
            "recipe": recipe.document(),
        }


def require_outputs(table: Table, *wanted: str) -> None:
    """Refuse a data set that lacks something that the model needs."""
    if missing := [name for name in wanted if name not in table.outputs and name not in table.grids]:
        raise InputError(
            f"this model needs the solver outputs {', '.join(missing)}; the data set has {', '.join(table.outputs)}."
        )


def sizes(values: Floats) -> Floats:
    """Return what the errors of one output, shape ``(rows, ...)``, are a share of.

    One that changes sign is judged against its root mean square, or at least a hundredth of its neighbours'.
    """
    flat = values.reshape(len(values), -1)
    if (flat > 0).all() or (flat < 0).all():
        return np.abs(flat)
    return np.broadcast_to(np.maximum(np.sqrt((flat**2).mean(axis=0)), 0.01 * envelope(flat)) + 1e-300, flat.shape)


def envelope(rows: Floats) -> Floats:
    """Return the largest root mean square over the rows, within ten columns of each column."""
    typical = np.sqrt((rows**2).mean(axis=0))
    return np.asarray(np.lib.stride_tricks.sliding_window_view(np.pad(typical, 10, "edge"), 21).max(axis=1))


def without(parameters: Columns, *dropped: str) -> Columns:
    """Return the columns less some."""
    return {name: column for name, column in parameters.items() if name not in dropped}


def row_by_row(table: Table, predict: Callable[[dict[str, float], float], Any]) -> list[Any]:
    """Return ``predict(parameters, z)`` for each row."""
    columns = without(table.parameters, "z")
    return [
        predict({name: column[row] for name, column in columns.items()}, z)
        for row, z in enumerate(table.parameters["z"])
    ]


class PhysicalScheme(Scheme):
    """A scheme for an emulator that carries the networks of the one that it builds on."""

    default_base = "background"
    inherited: tuple[str, ...] = BACKGROUND_HEADS
    needs: tuple[str, ...] = ("ombh2", "omch2", "H0", "logA", "ns", "z")

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        if missing := [
            name for name in self.needs if name not in recipe.parameters and (name == "z" or name not in recipe.fixed)
        ]:
            raise InputError(f"a {recipe.model} recipe needs {', '.join(missing)} among its parameters.")
        plans = [recipe.network, *recipe.heads.values()]
        if any(
            plan.activation != "swish" or plan.basis != "pca" or plan.transform != "auto" or plan.amplitude
            for plan in plans
        ):
            raise InputError(
                "`activation`, `basis`, `transform` and `amplitude` are choices of the models plain and plain-cmb."
            )
        if recipe.covariance and recipe.model != "cmb":
            raise InputError("`covariance` works with the models cmb, plain and plain-cmb.")
        self.extras = [name for name in recipe.parameters if name not in (*COSMOLOGY, "z", "f")]

    @cached_property
    def base(self) -> Any:
        """The emulator that this one builds on."""
        return load(self.recipe.base or self.default_base)

    @property
    def cosmos(self) -> BackgroundModel:
        """The constants of the expansion history."""
        cosmos: BackgroundModel = self.base.cosmos
        return cosmos

    @cached_property
    def held(self) -> dict[str, float]:
        """The fixed parameters, with any number of massive neutrinos that the solver or the base holds."""
        theirs = self.base.contents.description["fixed"]
        return {
            name: theirs[name] for name in {NEUTRINO_COUNT} & theirs.keys() - self.recipe.parameters.keys()
        } | super().held

    @cached_property
    def _extremes(self) -> Callable[[Columns], Floats]:
        return self.over_rows(
            lambda xp, theta, z: expansion.extremes(xp, self.cosmos, expansion.densities(xp, self.cosmos, theta))
        )

    def admits(self, points: Columns, widened: bool) -> NDArray[np.bool_]:
        """Return which points obey the limits on the expansion history."""
        _, early, densest = self._extremes(points).T / (1 + 0.1 * widened)
        inside = (np.abs(early) <= expansion.EARLY_DARK_ENERGY.high) & (densest <= expansion.DENSEST.high)
        return super().admits(points, widened) & inside

    def derived(self, name: str) -> Callable[[Columns], Floats]:
        """Return the function that gives ``thetastar`` or ``sigma8``."""
        cosmos = self.cosmos

        def number(xp: Namespace, theta: Array, z: Array) -> Array:
            parts = expansion.densities(xp, cosmos, theta)
            if name == "sigma8":
                return expansion.sigma8(xp, cosmos, theta, parts)
            distance = expansion.radial_distance_to_recombination(xp, cosmos, parts)
            return expansion.acoustic_angle(xp, parts, expansion.early(xp, cosmos, theta, parts), distance, 0)

        return self.over_rows(number)

    def _stand_ins(self) -> list[str]:
        """Return the stand-ins that the built-in background solves rightly for this recipe's physics."""
        recipe, background = self.recipe, self.base.background
        box = dict(zip(COSMOLOGY, background.signature.slots, strict=False))
        physics = recipe.solver.settings.keys() - RESOLUTION - {"smoothing", NEUTRINO_COUNT}
        changed = {
            *self.extras,
            *physics,
            *(name for name, value in recipe.fixed.items() if name not in COSMOLOGY and value != DEFAULTS.get(name)),
        }
        ranges = {name: (value, value) for name, value in self.held.items()} | recipe.parameters
        covered = all(
            box[name].low <= low and high <= box[name].high
            for name, (low, high) in ranges.items()
            if name in COSMOLOGY and name != "logA"
        )
        if (
            ":" in recipe.solver.name
            or recipe.solver.name.startswith(("class", "cobaya"))
            or not covered
            or any(reach_of_setting(name) == Reach.GEOMETRY for name in changed)
        ):
            return []
        grows_alike = all(reach_of_setting(name) == Reach.CMB or name.startswith("HMCode") for name in changed)
        return [name for name in STAND_INS if name not in AMPLITUDES or grows_alike]

    def description(self) -> dict[str, Any]:
        """Return the file's description, and take over the base's networks."""
        self.tensors |= {
            name: tensor
            for name, tensor in self.base.contents.tensors.items()
            if name.startswith(self.inherited) and not name.startswith("departure")
        }
        self.attributes |= {"stand_ins": self._stand_ins(), "w_plus_wa": self.recipe.w_plus_wa}
        self.attributes |= {} if self.cosmos.cooling else {"cooling": False}
        own, theirs = super().description(), self.base.background.contents.description
        background = {key: theirs[key] for key in ("model", "parameters", "fixed", "attributes")}
        if "departure.out.bias" in self.tensors:  # which holds in this recipe's box alone
            self.attributes["stand_ins"] = []
            left_out = {name: theirs["parameters"][name] for name in ("tau", "z")}
            box = left_out | {name: entry for name, entry in own["parameters"].items() if name != "z"}
            attributes = {
                key: value for key, value in self.attributes.items() if key in ("stand_ins", "w_plus_wa", "cooling")
            }
            box = {name: entry for name, entry in box.items() if name not in own["fixed"]}
            background = own | {"model": "background", "parameters": box, "attributes": attributes}
        return own | {"background": background}

    def over_rows(self, function: Callable[[Namespace, Array, Array], Array]) -> Callable[[Columns], Floats]:
        """Turn a portable ``function(xp, theta, z)`` into one of columns of parameters."""
        import jax

        from cosmoflash.core.tracing import JAX

        compiled = jax.jit(jax.vmap(lambda row: function(JAX, row[:-1], row[-1])))

        def apply(columns: Columns) -> Floats:
            given: dict[str, Any] = dict.fromkeys(self.extras, 0.0) | LEFT_OUT | _ANY | self.held | columns
            rows = np.stack(np.broadcast_arrays(*(given[name] for name in (*COSMOLOGY, *self.extras, "z"))), axis=1)
            with jax.enable_x64(True):
                return np.concatenate(
                    [
                        np.asarray(compiled(rows[start : start + _CHUNK]))
                        for start in range(0, max(len(rows), 1), _CHUNK)
                    ]
                )

        return apply

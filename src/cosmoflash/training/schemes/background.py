"""Training `background`: the quadratures are exact, so the networks learn only recombination, growth and z_re."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.portable import Array, Floats, Namespace
from cosmoflash.cosmology.camb_settings import new_physics
from cosmoflash.observables import expansion
from cosmoflash.observables.background import reionization_features
from cosmoflash.observables.expansion import EARLY, GROWTH, BackgroundModel
from cosmoflash.parameters import STAND_INS
from cosmoflash.training.dataset import Table
from cosmoflash.training.designs import Columns
from cosmoflash.training.schemes.base import (
    PhysicalScheme,
    Residual,
    Scheme,
    TrainingTarget,
    require_outputs,
    row_by_row,
)
from cosmoflash.training.schemes.departure import PREFIX

_NUMBERS = ("rdrag", "thetastar", "cosmomc_theta", "zstar", "zdrag", "YHe", "age", "zrei", "kd")
_ARITHMETIC = ("hubble", "comoving_distance", "transverse_distance", "thetad", "zeq", "keq", "thetaeq", "thetarseq")
_ALLOWED_EARLY = (2e-5, 0.2, 2e-5, 0.2, 4e-5, 0.1, 0.1, 5e-5)
_ALLOWED_GROWTH = 3e-4


def _cosmomc_redshift(ombh2: Floats, omdmh2: Floats) -> Floats:
    """Return the fitted z* of Hu & Sugiyama (1996, astro-ph/9510117), on which ``cosmomc_theta`` is defined."""
    g1 = 0.0783 * ombh2**-0.238 / (1 + 39.5 * ombh2**0.763)
    g2 = 0.560 / (1 + 21.1 * ombh2**1.81)
    return 1048 * (1 + 0.00124 * ombh2**-0.738) * (1 + g1 * (omdmh2 + ombh2) ** g2)


class BackgroundScheme(PhysicalScheme):
    """Four small networks; or for physics that they lack, those of the base and a departure from them."""

    needs = (*PhysicalScheme.needs, "tau")

    @property
    def departs(self) -> bool:
        """Whether the recipe has physics that the four networks have no inputs for."""
        return bool(new_physics(dict.fromkeys(self.extras) | self.recipe.fixed | self.recipe.solver.settings))

    @cached_property
    def cosmos(self) -> BackgroundModel:
        """The quadratures, without any networks that are yet to be trained."""
        if self.departs:
            return self.base.cosmos
        return BackgroundModel(1.0, *expansion.quadratures(), None, None)  # type: ignore[arg-type]

    held, derived = Scheme.held, Scheme.derived

    @cached_property
    def _around(self) -> Callable[[Columns], Floats]:
        def bending(xp: Namespace, theta: Array, z: Array) -> Array:
            parts = expansion.densities(xp, self.cosmos, theta)
            return expansion.bending(xp, parts, expansion.radial_distance_to_recombination(xp, self.cosmos, parts))

        return self.over_rows(bending)

    def admits(self, points: Columns, widened: bool) -> NDArray[np.bool_]:
        """Return which points obey the limits on the expansion history, and on a closed universe's size."""
        return super().admits(points, widened) & (-self._around(points) < (expansion.ANTIPODE.high - 0.01) ** 2)

    def description(self) -> dict[str, Any]:
        """Return the file's description."""
        if self.departs:
            description = super().description()
            del description["background"]
            return description
        self.attributes |= {"stand_ins": list(STAND_INS), "w_plus_wa": self.recipe.w_plus_wa}
        return Scheme.description(self)

    def targets(self, table: Table) -> Iterator[TrainingTarget]:
        """Yield what each network learns."""
        if self.departs:
            require_outputs(table, f"{PREFIX}rdrag")
            return
        require_outputs(table, *_NUMBERS, *GROWTH)
        cosmos = self.cosmos

        def with_parts(function: Any) -> Any:
            return self.over_rows(lambda xp, theta, z: function(xp, theta, expansion.densities(xp, cosmos, theta), z))

        def geometry(xp: Namespace, theta: Array, parts: Any, z: Array) -> Array:
            distance = z * expansion.radial_distance_over_z(xp, cosmos, parts, z)
            return xp.array(
                (
                    distance * expansion.transverse_over_radial(xp, parts, distance),
                    distance - expansion.radial_distance_to_recombination(xp, cosmos, parts),
                    expansion.omnuh2(xp, parts),
                )
            )

        first = np.unique(table.run, return_index=True)[1]
        runs, measure = table[first], with_parts(geometry)
        targets = dict(runs.outputs, ln_rdrag=np.log(runs.outputs["rdrag"]))
        targets["YHe"] = runs.outputs["YHe"] - self.over_rows(lambda xp, theta, z: expansion.excess_helium(xp, theta))(
            runs.parameters
        )
        distance, targets["to_star"], omnuh2 = measure(runs.parameters | {"z": runs.outputs["zstar"]}).T
        targets["ln_rstar"] = np.log(runs.outputs["thetastar"] * distance)
        fitted = _cosmomc_redshift(runs.parameters["ombh2"], runs.parameters["omch2"] + omnuh2)
        distance, targets["to_star_mc"], _ = measure(runs.parameters | {"z": fitted}).T
        targets["ln_rstar_mc"] = np.log(runs.outputs["cosmomc_theta"] * distance)

        features = with_parts(lambda xp, theta, parts, z: expansion.early_features(xp, theta, parts))
        yield TrainingTarget(
            "early",
            features,
            np.stack([targets[name] for name in EARLY], 1)[..., None],
            np.c_[list(_ALLOWED_EARLY)],
            "none",
            first,
        )
        yield TrainingTarget(
            "damping", features, np.log(runs.outputs["kd"])[:, None, None], np.array([[1e-4]]), "none", first
        )
        features = with_parts(lambda xp, theta, parts, z: reionization_features(xp, theta, parts))
        yield TrainingTarget(
            "reionization", features, np.log(runs.outputs["zrei"])[:, None, None], np.array([[1e-3]]), "none", first
        )
        features = with_parts(lambda xp, theta, parts, z: expansion.late_features(xp, cosmos, theta, parts, z))
        logs = np.log(np.stack([table.outputs[name] for name in GROWTH], 1))[..., None]
        logs[:, :3] -= 0.5 * table.parameters["logA"][:, None, None]
        yield TrainingTarget("growth", features, logs, np.full((len(GROWTH), 1), _ALLOWED_GROWTH), "none")

    def residuals(self, emulator: Any, table: Table, noise: Floats | None) -> Iterator[Residual]:
        """Yield the relative error of each output."""
        found = row_by_row(table, lambda point, z: emulator(point, z=z))
        for name in filter(table.outputs.__contains__, (*_ARITHMETIC, *_NUMBERS, *GROWTH)):
            if name not in found[0]:
                continue
            truth = table.outputs[name]
            yield Residual(name, (np.abs([row[name] for row in found] - truth) / np.maximum(truth, 1e-9))[:, None])

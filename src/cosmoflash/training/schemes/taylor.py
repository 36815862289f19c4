"""A Taylor series from finite differences (DeRose et al. 2022, arXiv:2112.05889, eq. 4.1)."""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from findiff import coefficients
from numpy.typing import NDArray

from cosmoflash.core.errors import InputError
from cosmoflash.training.dataset import Table
from cosmoflash.training.designs import Columns, stencil_side
from cosmoflash.training.schemes.base import TrainingTarget
from cosmoflash.training.schemes.plain import PlainScheme


class TaylorScheme(PlainScheme):
    """Finite differences on a stencil, and no network."""

    def admits(self, points: Columns, widened: bool) -> NDArray[np.bool_]:
        """Return that every point does, since a stencil has no holes."""
        return np.ones(len(next(iter(points.values()))), bool)

    def targets(self, table: Table) -> Iterator[TrainingTarget]:
        """Store the series, and yield nothing."""
        recipe, size = self.recipe, len(self.recipe.parameters)
        name = next((name for name, region in recipe.design.items() if region.method == "stencil"), "")
        table = table[table.region == name]
        if not name or recipe.fast or len(table) != recipe.design[name].runs:
            raise InputError(
                "a Taylor series needs one whole region with `method: stencil`, held-out runs, and no fast parameters."
            )
        side, outputs = stencil_side(len(table), size), self.chosen(table)
        if side <= recipe.order:
            raise InputError(
                f"order {recipe.order} needs a stencil with more than {recipe.order} points a side; this has {side}."
            )
        x = self.features(table.parameters)
        self.tensors["shift"] = self.tensors["shift"] + x.mean(axis=0) / self.tensors["stretch"]
        self.tensors["stretch"] = self.tensors["stretch"] * (side - 1) / np.ptp(x, axis=0)
        grid = np.hstack([values.reshape(len(table), -1) for values in outputs.values()]).reshape(*(side,) * size, -1)
        offsets = list(range(-(side // 2), side // 2 + 1))
        rules = [np.eye(side)[side // 2]] + [
            np.array(coefficients(power, offsets=offsets)["coefficients"], float) / math.factorial(power)
            for power in range(1, recipe.order + 1)
        ]
        for _ in range(size):
            grid = np.moveaxis(np.tensordot(rules, grid, 1), 0, size - 1)
        levels = [list(combinations_with_replacement(range(size), order)) for order in range(recipe.order + 1)]
        for order, (before, level) in enumerate(zip(levels, levels[1:], strict=False)):  # noqa: RUF007
            self.tensors[f"parents.{order}"] = np.eye(len(before))[:, [before.index(term[:-1]) for term in level]]
            self.tensors[f"factors.{order}"] = np.eye(size)[:, [term[-1] for term in level]]
        self.tensors["coefficients"] = np.array(
            [grid[tuple(map(term.count, range(size)))] for level in levels for term in level]
        )
        self.attributes["order"] = recipe.order
        yield from ()

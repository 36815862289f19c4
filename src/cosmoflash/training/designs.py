"""Where in the box the solver runs."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc

from cosmoflash import parameters
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import Floats
from cosmoflash.observables.expansion import bbn_helium
from cosmoflash.readers.chains import read_chain
from cosmoflash.training.recipe import Recipe, Region

Columns = dict[str, Floats]
Admits = Callable[[Columns, bool], NDArray[np.bool_]]
"""``admits(points, widened)``: which points obey the limits that a box cannot express."""

WHOLE_DESIGNS = ("korobov", "latin", "stencil")
"""Designs whose points all depend on how many there are, so that they cannot grow."""
_LABEL_WIDENING = 0.02
_BLOCK = 256
_HOPELESS_BLOCKS = 40


@dataclass(frozen=True)
class Run:
    """One call of a solver: slow parameters as numbers, fast ones as equal-length arrays."""

    region: str
    held_out: bool
    index: int
    slow: dict[str, float]
    fast: Columns


def korobov(count: int, dimensions: int) -> Floats:
    """Return the rank-1 lattice whose generator, among some hundred, has the least P2 discrepancy."""
    index = np.arange(count)[:, None]

    def lattice(generator: int) -> Floats:
        return index * np.array([pow(generator, power, count) for power in range(dimensions)]) % count / count

    def discrepancy(generator: int) -> float:
        x = lattice(generator)
        return float(np.prod(1 + 2 * (x * x - x + 1 / 6), axis=1).mean())

    tries = np.unique(np.random.default_rng(0).integers(1, max(2, count // 2), max(4, min(200, 10**7 // count))))
    return lattice(min((int(g) for g in tries if math.gcd(g, count) == 1), key=discrepancy, default=1)) + 0.5 / count


def stencil_side(count: int, dimensions: int) -> int:
    """Return the number of points along each axis of a stencil of ``count`` runs."""
    side = int(round(count ** (1 / dimensions)))  # noqa: RUF046
    if side**dimensions != count or side % 2 == 0:
        raise InputError(
            f"a stencil in {dimensions} dimensions needs an odd number to that power of runs, such as {5**dimensions}."
        )
    return side


def _scale(recipe: Recipe, region: Region, names: list[str], unit: Floats, widen: float) -> Columns:
    if region.method == "edges":
        unit = np.sin(0.5 * np.pi * unit) ** 2
    if region.method == "corners":  # a third of the coordinates lie on a face
        unit = np.clip(1.5 * unit - 0.25, 0, 1)
    columns = {}
    for name, u in zip(names, unit.T, strict=True):
        box = region.box.get(name, recipe.parameters[name])
        low, high = box if isinstance(box, tuple) else (box or 0.0,) * 2
        if name in parameters.TABLE and parameters.TABLE[name].choices:
            columns[name] = np.where(u < 0.5, low, high)
            continue
        value = np.clip(low + (high - low) * u, low, high) + (high - low) * widen * (2 * u - 1)
        # A widened design stops at a physical floor, which also puts runs on these much-used faces.
        columns[name] = np.maximum(value, min(low, 0.0 if name in ("z", "f") else parameters.floor_of(name)))
    if "YHe" in columns and region.box.get("YHe", 0) is None:
        given: dict[str, Any] = parameters.DEFAULTS | recipe.fixed | columns
        columns["YHe"] += bbn_helium(np, given["ombh2"], given["nnu"])
    return columns


def _around_chain(recipe: Recipe, region: Region) -> Callable[[Floats], Floats]:
    """Return a map that turns uniform points into an inflated Gaussian, in the chain's own parameters."""
    samples, weights, *_ = read_chain(str(region.chain), region.burn_in)
    if absent := [
        name for name in recipe.slow_names if name in parameters.REQUIRED and name not in (*samples, *region.box)
    ]:
        raise InputError(
            f"the chain in {region.chain} has no column for {', '.join(absent)}; "
            "rename one in its .paramnames, or give a range in the region's box."
        )
    shared = [
        name for name in recipe.slow_names if name in samples and np.ptp(samples[name]) > 0 and name not in region.box
    ]
    if not shared:
        raise InputError(f"the chain in {region.chain} varies none of {', '.join(recipe.slow_names)}.")
    low, high = np.array([recipe.parameters[name] for name in shared]).T
    points = (np.stack([samples[name] for name in shared], axis=1) - low) / (high - low)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(points.T, aweights=weights)))
    places = [recipe.slow_names.index(name) for name in shared]

    def move(unit: Floats) -> Floats:
        unit[:, places] = np.average(points, axis=0, weights=weights) + region.inflate * ndtri(unit[:, places]) @ root.T
        inside: Floats = unit[((unit >= 0) & (unit <= 1)).all(axis=1)]
        return inside

    return move


def _unit_blocks(recipe: Recipe, region: Region, rng: np.random.Generator, *, random: bool) -> Iterator[Floats]:
    dimensions, count = len(recipe.slow_names), region.runs
    if random or region.method not in WHOLE_DESIGNS:
        sobol = qmc.Sobol(dimensions, seed=rng)
        move = _around_chain(recipe, region) if region.chain else np.asarray
        while True:
            yield move(rng.random((_BLOCK, dimensions)) if random else sobol.random(_BLOCK))
    elif region.method == "stencil":
        side = stencil_side(count, dimensions)
        yield np.indices((side,) * dimensions).reshape(dimensions, -1).T / max(side - 1, 1)
    else:
        yield (
            korobov(count, dimensions)
            if region.method == "korobov"
            else qmc.LatinHypercube(dimensions, seed=rng).random(count)
        )


def _admitted(blocks: Iterator[Columns], admits: Admits, *, widened: bool) -> Iterator[Columns]:
    empty = 0
    for block in blocks:
        keep = admits(block, widened)
        empty = 0 if keep.any() else empty + 1
        if empty > _HOPELESS_BLOCKS:
            raise InputError(
                "no point of a region lies inside the model's limits (on dark energy, θ* and σ8); check its box."
            )
        yield {name: column[keep] for name, column in block.items()}


def _widening(region: Region, *, held_out: bool) -> float:
    return 0.0 if held_out or region.method in ("stencil", "chain") else region.widen


def _fast_rows(recipe: Recipe, region: Region, widen: float, rng: np.random.Generator) -> Columns:
    picks = np.indices([group.count for group in recipe.fast]).reshape(len(recipe.fast), -1)
    rows: Columns = {}
    for group, pick in zip(recipe.fast, picks, strict=True):
        unit = qmc.LatinHypercube(len(group.names), seed=rng).random(group.count)
        rows |= _scale(recipe, region, group.names, unit[pick], widen)
    return rows


def region_runs(recipe: Recipe, name: str, admits: Admits, *, held_out: bool) -> Iterator[Run]:
    """Yield a region's runs. Held-out ones are independent random draws. Asking for more keeps the earlier ones."""
    region, slow = recipe.design[name], recipe.slow_names
    count = region.held_out if held_out else region.runs
    widen = _widening(region, held_out=held_out)
    seed = [region.seed or zlib.crc32(name.encode()), held_out * (1 + 2 * region.fresh)]
    units = _unit_blocks(recipe, region, np.random.default_rng(seed), random=held_out)
    blocks = _admitted((_scale(recipe, region, slow, unit, widen) for unit in units), admits, widened=not held_out)
    points = chain.from_iterable(zip(*(column.tolist() for column in block.values()), strict=True) for block in blocks)
    for index, point in enumerate(islice(points, count)):
        rows = _fast_rows(recipe, region, widen, np.random.default_rng([*seed, index + 1])) if recipe.fast else {}
        yield Run(name, held_out, index, recipe.fixed | dict(zip(slow, point, strict=True)), rows)


def unlabelled_points(recipe: Recipe, name: str, admits: Admits, count: int) -> Columns:
    """Return random points of a region, for a teacher to label."""
    region = recipe.design[name]
    rng = np.random.default_rng([zlib.crc32(name.encode()), 2])
    names = recipe.slow_names + recipe.fast_names
    widen = min(_widening(region, held_out=False), _LABEL_WIDENING)
    units = (
        np.c_[unit, rng.random((len(unit), len(recipe.fast_names)))]
        for unit in _unit_blocks(recipe, region, rng, random=True)
    )
    kept: list[Columns] = []
    blocks = _admitted((_scale(recipe, region, names, unit, widen) for unit in units), admits, widened=False)
    missing = count
    while missing > 0 or not kept:
        kept.append(next(blocks))
        missing -= len(kept[-1][names[0]])
    return {name: np.concatenate([block[name] for block in kept])[:count] for name in names}

"""From a data set to an emulator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import Floats
from cosmoflash.core.storage import Contents
from cosmoflash.observables.loading import build
from cosmoflash.training import compression, gaussian_process, regression
from cosmoflash.training.dataset import Dataset, Table, require_compatible
from cosmoflash.training.designs import unlabelled_points
from cosmoflash.training.effects import require_effects
from cosmoflash.training.recipe import NetworkPlan, Recipe, read_recipe
from cosmoflash.training.schemes import scheme_for
from cosmoflash.training.schemes.base import PhysicalScheme, Scheme, TrainingTarget
from cosmoflash.training.schemes.departure import departure_targets, has_history
from cosmoflash.training.validate import require_use_for_noise, validate_on

Progress = Callable[[str, float], None]
"""Takes a network's name and the share of its training that is done."""
MIN_RUNS = 8


def _teacher_points(
    scheme: Scheme, target: TrainingTarget, rows: Table, plan: NetworkPlan
) -> tuple[list[Floats], list[Floats]]:
    """Return the features and the weights of points spread over the regions as the runs are."""
    features, weights, regions = [], [], rows.region
    if plan.labels and len(np.unique(rows.run)) <= max(gaussian_process.MAX_RUNS, plan.teacher_rows):
        for name, count in zip(*np.unique(regions, return_counts=True), strict=True):
            points = unlabelled_points(
                scheme.recipe, name, scheme.admits_to(name), -(-plan.labels * count // len(regions))
            )
            features.append(target.features(points))
            weights.append(np.full(len(features[-1]), scheme.recipe.design[name].weight))
    return features, weights


def _learn(
    scheme: Scheme, target: TrainingTarget, table: Table, folder: Path, progress: Progress
) -> dict[str, NDArray[Any]]:
    """Return the tensors of one head."""
    plan, rows = scheme.recipe.plan(target.name), table[target.rows]
    x = target.features(rows.parameters)
    weight = np.array([scheme.recipe.design[name].weight for name in rows.region])
    if not (np.isfinite(x).all() and np.isfinite(target.curves).all()):
        raise InputError(f"the runs give non-finite targets for {target.name!r}; is a spectrum zero or negative?")
    if target.basis == "none":
        targets = target.curves / target.allowed
        unit = target.allowed
        group = np.zeros(target.allowed.shape, int)
        tensors = {}
    else:
        compress = partial(compression.separate, cuts=target.cuts) if target.basis == "separate" else compression.shared
        targets, unit, basis, group, truncation = compress(target.curves, target.allowed, weight, plan)
        if target.teachers and len(x) > gaussian_process.TUNING_ROWS:
            group = np.where(group < 0, -1, np.ravel(target.teachers)[group])
        if target.further_basis is not None:
            basis = np.vstack([basis, target.further_basis])
            after = ((0, 0), (0, len(target.further_basis)))
            targets, group = np.pad(targets, ((0, 0), *after)), np.pad(group, after)
        tensors = {"basis": basis.astype(np.float32), "truncation": truncation.astype(np.float32)}
    points, weights = _teacher_points(scheme, target, rows, plan)
    problem = regression.Problem(
        x,
        targets.reshape(len(x), -1),
        weight,
        group.ravel(),
        np.vstack([x[:0], *points]),
        np.concatenate([weight[:0], *weights]),
    )
    tensors |= regression.fit(problem, plan.model_dump(), folder, lambda share: progress(target.name, share))
    unit = np.broadcast_to(unit, targets.shape[1:]).ravel()
    tensors |= {"out.weight": (tensors["out.weight"] * unit).astype(np.float32), "out.bias": tensors["out.bias"] * unit}
    return {f"{target.name}.{name}": tensor for name, tensor in tensors.items()}


def fit_table(recipe: Recipe, table: Table, folder: Path, progress: Progress = lambda name, share: None) -> Any:
    """Return an emulator trained on some rows, with no error measured yet. Checkpoints go in ``folder``."""
    if (runs := len(np.unique(table.run))) < MIN_RUNS and recipe.model != "taylor":
        raise InputError(f"training needs at least {MIN_RUNS} runs; there are {runs}.")
    scheme = scheme_for(recipe)
    departing = isinstance(scheme, PhysicalScheme) and has_history(table)
    for target in chain(
        departure_targets(cast(PhysicalScheme, scheme), table) if departing else (), scheme.targets(table)
    ):
        scheme.tensors |= _learn(scheme, target, table, folder, progress)
    if unknown := [name for name in recipe.heads if f"{name}.out.bias" not in scheme.tensors]:
        raise InputError(f"`heads` names {', '.join(unknown)}, which is no network of the model {recipe.model}.")
    return build(Contents(scheme.description() | {"runs": runs}, scheme.tensors))


def train(
    folder: PathLike,
    *,
    recipe: PathLike | Recipe | None = None,
    noise: Floats | None = None,
    progress: Progress = lambda name, share: None,
) -> Any:
    """Train an emulator on a data set, and measure its error on the held-out runs.

    Parameters
    ----------
    folder
        The data set. Checkpoints go in it, so a run that was cut short resumes.
    recipe
        Another choice of networks or targets for the same runs. By default, the data set's own recipe.
    noise
        Rows of ℓ, N_TT and N_EE in µK², for the σ of a CMB spectrum. By default σ is cosmic variance alone.
    """
    dataset = Dataset(folder)
    recipe = dataset.recipe if recipe is None else read_recipe(recipe)
    require_compatible(dataset, recipe, design=False)
    regions = {name: recipe.design.get(name, region) for name, region in dataset.recipe.design.items()}
    recipe = recipe.model_copy(
        update={"design": regions if "design" in recipe.model_fields_set else dataset.recipe.design}
    )
    recipe.require_effects()
    require_use_for_noise(recipe.model, noise)
    training, held_out = dataset.split()

    def trained(recipe: Recipe) -> Any:
        emulator = fit_table(recipe, training, dataset.folder / "checkpoints", progress)
        return emulator, validate_on(emulator, held_out, noise=noise)

    emulator, report = trained(recipe)
    report.misses.extend(
        require_effects(emulator, recipe, training, held_out, rerun=dataset.note("versions") is not None)
    )
    measured = {"accuracy": report.accuracy, "misses": report.misses, "versions": dataset.note("versions") or {}}
    if recipe.compare:
        plans = (recipe.network.model_copy(update={"layers": layers}) for layers in recipe.compare)
        measured["compared"] = {
            "x".join(map(str, plan.layers)): trained(recipe.model_copy(update={"network": plan}))[1].accuracy
            for plan in plans
        }
    return build(replace(emulator.contents, description=emulator.contents.description | measured))

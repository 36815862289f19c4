"""From features and targets to a network's stored tensors: scale, teach, descend, and solve the last layer."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosmoflash import __version__
from cosmoflash.core import storage
from cosmoflash.core.errors import InputError
from cosmoflash.core.portable import NUMPY, Floats
from cosmoflash.training import gaussian_process
from cosmoflash.training.descent import Examples, NetworkSettings, OnProgress, descend, design_matrix

_WHITENING_FLOOR = 0.02  # thinner directions of the standardised inputs are not stretched further
_SPARE_DIRECTIONS = 1.25
_CHUNK = 20_000


class Problem(NamedTuple):
    """Targets in units of the error allowed.

    Attributes
    ----------
    group
        Columns of ``y`` with the same number share a teacher.
    points, point_weight
        The features and the weights of further points, for the teacher to label.
    """

    x: Floats
    y: Floats
    weight: Floats
    group: NDArray[np.intp]
    points: Floats
    point_weight: Floats


def _input_map(x: Floats, scaling: str) -> tuple[Floats, Floats]:
    """Return the shift and the matrix that scale the inputs. An input that never varies is dropped."""
    span = np.ptp(x, axis=0)
    keep = np.eye(x.shape[1])[:, span > 1e-9 * np.abs(x).max(axis=0)]
    if scaling == "minmax":
        return x.min(axis=0), keep / (span @ keep)
    matrix = keep / (x.std(axis=0) @ keep)
    if scaling == "whiten":
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((x @ matrix).T)))
        matrix = matrix @ (axes / np.sqrt(variances + _WHITENING_FLOOR**2)) @ axes.T
    return x.mean(axis=0), matrix


def _ridge(design: Floats, y: Floats, weight: Floats, strength: float) -> Floats:
    gram = np.zeros((design.shape[1],) * 2)
    moment = np.zeros((design.shape[1], y.shape[1]))
    for start in range(0, len(y), _CHUNK):
        rows = slice(start, start + _CHUNK)
        weighted = design[rows].T * weight[rows] ** 2
        gram = gram + weighted @ design[rows]
        moment = moment + weighted @ y[rows]
    return np.linalg.solve(gram + strength * (weight**2).sum() * np.eye(len(gram)), moment)


def _taught(problem: Problem, x: Floats, y: Floats, points: Floats, most_rows: int) -> tuple[Floats, Floats, Floats]:
    """Return the inputs, the targets and the weights, with the teacher's points added."""
    if not len(points):
        return x, y, problem.weight
    x_all = np.vstack([x, points])
    labels = np.zeros((len(x) + len(points), y.shape[1]))
    rows = np.sort(np.random.default_rng(0).permutation(len(x))[:most_rows])
    for group in np.unique(problem.group):
        columns = problem.group == group
        labels[:, columns] = gaussian_process.teach(x[rows], y[rows][:, columns], x_all)
    if len(rows) < len(x):
        labels[: len(x)] = y
    return x_all, labels, np.append(problem.weight, problem.point_weight)


def _tensors(layers: list[Floats], shift: Floats, matrix: Floats, gated: bool) -> dict[str, NDArray[Any]]:
    """Fold the input scaling into the layers that see the inputs. Biases make up for the rounding of the weights."""
    tensors: dict[str, NDArray[Any]] = {}
    for index, layer in enumerate(layers[:-1]):
        weight, bias = layer[: -1 - 2 * gated], layer[-1 - 2 * gated]
        weight = (weight if index else matrix @ weight).astype(np.float32)
        tensors |= {f"{index}.weight": weight, f"{index}.bias": bias if index else bias - shift @ weight}
        tensors |= {f"{index}.slope": layer[-2], f"{index}.leak": layer[-1]} if gated else {}
    width = layers[-2].shape[1]
    weight = np.vstack([layers[-1][:width], matrix @ layers[-1][width:-1]]).astype(np.float32)
    return tensors | {"out.weight": weight, "out.bias": layers[-1][-1] - shift @ weight[width:]}


def _descended(
    plan: NetworkSettings, x: Floats, y: Floats, weight: Floats, checkpoint: Path, report: OnProgress
) -> list[Floats]:
    """Return the layers.

    The last one spans no more directions than it has inputs, so only the leading ones are fitted.
    """
    axes, scale = np.eye(y.shape[1]), np.ones(y.shape[1])
    if not plan["stages"]:
        if y.shape[1] > (count := int(_SPARE_DIRECTIONS * (plan["layers"][-1] + x.shape[1]))):
            axes = np.linalg.eigh((y.T * weight**2) @ y)[1][:, -count:]
            y = y @ axes
        scale = y.std(axis=0) + 1e-30
    *hidden, last = descend(plan, Examples(x, y / scale, scale / np.linalg.norm(scale), weight), checkpoint, report)
    return [*hidden, (last * scale) @ axes.T]


def solve(problem: Problem, plan: NetworkSettings, checkpoint: Path, report: OnProgress) -> dict[str, NDArray[Any]]:
    """Return the tensors of a network that maps ``x`` to ``y``. Constant targets get exactly zero weights."""
    varies = np.ptp(problem.y, axis=0) > 0
    if not varies.any():
        raise InputError("the outputs are the same in every run; does the solver use the parameters?")
    constants = problem.y[0]
    problem = problem._replace(y=problem.y[:, varies], group=problem.group[varies])
    shift, matrix = _input_map(problem.x, plan["scaling"])
    x = (problem.x - shift) @ matrix
    linear = np.c_[x, np.ones(len(x))]
    # The papers' schedules fit the targets as they are; ours takes a linear trend out first.
    trend = _ridge(linear, problem.y, problem.weight, 1e-12) * (not plan["stages"])
    x, y, weight = _taught(
        problem, x, problem.y - linear @ trend, (problem.points - shift) @ matrix, plan["teacher_rows"]
    )
    layers = _descended(plan, x, y, weight, checkpoint, report)
    if not all(np.isfinite(layer).all() for layer in layers):
        raise InputError("training diverged; lower the network's `rate`.")
    if not plan["stages"] and not plan["robust"]:
        seen = design_matrix(NUMPY, plan["activation"], layers[:-1], x)
        layers[-1] += _ridge(seen, y - seen @ layers[-1], weight, 1e-8)
    layers[-1][-len(trend) :] += trend
    last = np.zeros((len(layers[-1]), len(varies)))
    last[-1], last[:, varies] = constants, layers[-1]
    return _tensors([*layers[:-1], last], shift, matrix, plan["activation"] == "gated")


def fit(problem: Problem, plan: NetworkSettings, folder: Path, report: OnProgress) -> dict[str, NDArray[Any]]:
    """Return `solve`'s result, which is kept in ``folder`` so that the same problem is never solved twice."""
    digest = hashlib.sha256(json.dumps([__version__, plan], sort_keys=True).encode())
    for array in problem:
        digest.update(np.ascontiguousarray(array).data)
    finished = folder / f"{digest.hexdigest()[:16]}.safetensors"
    with suppress(OSError, InputError):  # missing or damaged
        return dict(storage.read(finished).tensors)
    tensors = solve(problem, plan, finished.with_suffix(".npz"), report)
    with suppress(OSError):
        storage.write(storage.Contents({}, tensors), finished)
        finished.with_suffix(".npz").unlink(missing_ok=True)
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}

"""A training set: a folder with one SQLite file, to which each run is committed as it arrives."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.folders import locked
from cosmoflash.core.numbers import as_numbers
from cosmoflash.parameters import UNITS
from cosmoflash.readers.documents import checked
from cosmoflash.training.designs import WHOLE_DESIGNS, Columns, Run
from cosmoflash.training.recipe import MAX_RUNS, Recipe, read_recipe
from cosmoflash.training.solvers import GRIDS

FORMAT = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS runs (
    region TEXT, held_out INTEGER, number INTEGER, slow TEXT, arrays BLOB, crc32 INTEGER, failure TEXT,
    PRIMARY KEY (region, held_out, number)
);
"""
_FAST = "fast:"


@dataclass(frozen=True)
class Table:
    """Rows of parameters and outputs. ``run`` numbers the solver run that each row came from."""

    parameters: Columns
    outputs: Columns
    grids: Columns
    region: NDArray[np.str_]
    run: NDArray[np.intp]

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.run)

    def __getitem__(self, rows: Any) -> Table:
        """Return some of the rows."""
        parameters, outputs = (
            {name: values[rows] for name, values in part.items()} for part in (self.parameters, self.outputs)
        )
        return Table(parameters, outputs, self.grids, self.region[rows], self.run[rows])


def _incompatibility(old: Recipe, new: Recipe) -> str:
    """Return the first difference that would change what the stored runs mean."""
    for key in ("solver", "reference"):
        before, after = (
            getattr(recipe, key) and getattr(recipe, key).model_dump(mode="json", include={"name", "settings"})
            for recipe in (old, new)
        )
        if before != after:
            return key
    for key in ("fixed", "fast"):
        if getattr(old, key) != getattr(new, key):
            return key
    if list(old.parameters.items()) != list(new.parameters.items()):
        return "parameters"
    for name, region in old.design.items():
        free = {"held_out", "weight", "fresh"} | (set() if region.method in WHOLE_DESIGNS else {"runs"})
        if name not in new.design or region.model_dump(exclude=free) != new.design[name].model_dump(exclude=free):
            return f"design.{name}"
    return ""


class Writer:
    """The one process that may add to a data set."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def has(self, run: Run, *, failed_too: bool) -> bool:
        """Return whether a run is stored."""
        query = "SELECT failure FROM runs WHERE region = ? AND held_out = ? AND number = ?"
        found = self._connection.execute(query, (run.region, run.held_out, run.index)).fetchone()
        return found is not None and (failed_too or found[0] is None)

    def add(self, run: Run, outputs: Mapping[str, NDArray[Any]] | str) -> None:
        """Store a run's outputs, or the cause of its failure."""
        failure = outputs if isinstance(outputs, str) else None
        arrays = {_FAST + name: values for name, values in run.fast.items()} | (
            {} if isinstance(outputs, str) else dict(outputs)
        )
        slow = json.dumps(run.slow)
        blob = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        row = (run.region, run.held_out, run.index, slow, blob, zlib.crc32(blob, zlib.crc32(slow.encode())), failure)
        self._connection.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def note(self, key: str, value: Any) -> None:
        """Store a fact about the whole set."""
        self._connection.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))

    def commit(self) -> None:
        """Make all that was added survive a kill."""
        self._connection.commit()


class Dataset:
    """The runs in a folder."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.file = self.folder / "runs.sqlite"

    @contextmanager
    def _connect(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        if not create and not self.file.is_file():
            raise InputError(f"{self.folder} holds no data set; `cosmoflash simulate` makes one.")
        try:
            with closing(sqlite3.connect(self.file, timeout=60)) as connection:
                version = connection.execute("PRAGMA user_version").fetchone()[0]
                if version == 0 and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                    raise InputError(f"{self.file} is not a cosmoflash data set; choose another folder.")
                if version == 0 and not create:
                    raise InputError(f"{self.folder} holds no data set; `cosmoflash simulate` makes one.")
                if version == 0:
                    connection.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;")
                elif version != FORMAT:
                    raise InputError(
                        f"{self.file} has format {version}, and this release reads {FORMAT}; upgrade cosmoflash."
                    )
                yield connection
        except (sqlite3.Error, SafetensorError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"cannot use {self.file}: {' '.join(ascii(str(error))[1:-1].split()):.200}.") from None

    def note(self, key: str) -> Any:
        """Return a fact about the whole set, or None."""
        with self._connect() as connection:
            found = connection.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
            return found and json.loads(str(found[0]))

    @property
    def recipe(self) -> Recipe:
        """The recipe of the latest `simulate`."""
        return checked(Recipe, self.note("recipe"), self.file)

    @contextmanager
    def writing(self, recipe: Recipe) -> Iterator[Writer]:
        """Open the set for adding runs, creating it if need be. Another recipe or a second writer is refused."""
        with locked(self.folder), self._connect(create=True) as connection:
            if connection.execute("SELECT 1 FROM runs LIMIT 1").fetchone():
                require_compatible(self, recipe)
                for name, old in self.recipe.design.items():
                    if (
                        old.fresh != recipe.design[name].fresh
                    ):  # its earlier held-out runs are kept, but no longer count
                        query = "UPDATE runs SET held_out = ? WHERE region = ? AND held_out = ?"
                        connection.execute(query, (2 + old.fresh, name, 1))
                        connection.execute(query, (1, name, 2 + recipe.design[name].fresh))
            writer = Writer(connection)
            writer.note("recipe", recipe.document())
            writer.commit()
            yield writer
            writer.commit()

    def failures(self) -> list[tuple[dict[str, float], str]]:
        """Return the slow parameters and the cause of each failed run."""
        with self._connect() as connection:
            query = "SELECT slow, failure FROM runs WHERE failure IS NOT NULL ORDER BY region, held_out, number"
            return [(json.loads(str(slow)), str(failure)) for slow, failure in connection.execute(query)]

    def regions(self) -> dict[str, int]:
        """Return how many successful training runs each region has."""
        with self._connect() as connection:
            query = "SELECT region, COUNT(*) FROM runs WHERE held_out = 0 AND failure IS NULL GROUP BY region"
            return dict(connection.execute(query))

    def table(self, *, held_out: bool = False, region: str | None = None) -> Table:
        """Return the successful training runs, or the held-out ones, of one region or of all."""
        query = (
            "SELECT region, slow, arrays, crc32 FROM runs "
            "WHERE held_out = ? AND region = COALESCE(?, region) AND failure IS NULL ORDER BY region, number"
        )
        parameters: dict[str, list[Any]] = {}
        outputs: dict[str, list[Any]] = {}
        grids: Columns = {}
        regions, sizes = [], []
        with self._connect() as connection:
            for own, slow, blob, checksum in connection.execute(query, (held_out, region)):
                if not isinstance(blob, bytes) or zlib.crc32(blob, zlib.crc32(str(slow).encode())) != checksum:
                    raise InputError(f"{self.file} is damaged: a run's checksum does not match.")
                arrays = load(blob)
                for name in arrays.keys() & GRIDS:
                    if not np.array_equal(grids.setdefault(name, arrays[name]), arrays.pop(name)):
                        raise InputError(f"the axis {name!r} differs between the runs in {self.folder}.")
                regions.append(own)
                sizes.append(len(next(iter(arrays.values()))))
                for name, value in json.loads(slow).items():
                    parameters.setdefault(name, []).append(np.full(sizes[-1], value))
                for name, array in sorted(arrays.items()):
                    (parameters if name.startswith(_FAST) else outputs).setdefault(name.removeprefix(_FAST), []).append(
                        array
                    )
        if ":" not in self.recipe.solver.name:  # a built-in solver may give more outputs than in an earlier release
            outputs = {name: parts for name, parts in outputs.items() if len(parts) == len(sizes)}
        for name, parts in outputs.items():
            if len(parts) < len(sizes) or len({part.shape[1:] for part in parts}) > 1:
                raise InputError(
                    f"the output {name!r} changes shape between the runs in {self.folder}, or is missing from some."
                )
        inputs, results = (
            {name: np.concatenate(parts, dtype=float) for name, parts in part.items()} for part in (parameters, outputs)
        )
        return Table(
            inputs, results, grids, np.repeat(np.array(regions, str), sizes), np.repeat(np.arange(len(sizes)), sizes)
        )

    def split(self) -> tuple[Table, Table]:
        """Return the training and the held-out rows. Without held-out runs, a tenth of the runs is set aside whole."""
        training, held_out = self.table(), self.table(held_out=True)
        if not len(training):
            raise InputError(f"{self.folder} has no successful training run.")
        if len(held_out):
            return training, held_out
        aside = np.random.default_rng(0).permutation(training.run[-1] + 1)[training.run] % 10 == 0
        return training[~aside], training[aside]


def require_compatible(dataset: Dataset, recipe: Recipe, *, design: bool = True) -> None:
    """Refuse a recipe under which the stored runs would mean something else."""
    if (difference := _incompatibility(dataset.recipe, recipe)) and (design or not difference.startswith("design")):
        raise InputError(f"{dataset.folder} was made with another recipe: `{difference}` differs. Use a new folder.")


def from_arrays(
    recipe: PathLike | Recipe,
    folder: PathLike,
    parameters: Mapping[str, ArrayLike],
    outputs: Mapping[str, ArrayLike],
    *,
    region: str | None = None,
    held_out: bool = False,
) -> Dataset:
    """Add results that already exist to a data set, as the first runs of a region (by default the recipe's first).

    Parameters
    ----------
    parameters
        One column for each of the recipe's parameters. Rows that share their slow parameters make one run.
    outputs
        Arrays with a leading axis of rows, and any of the axes ``ell``, ``k``, ``mu`` and ``x`` without one.
    """
    recipe, dataset = read_recipe(recipe), Dataset(folder)
    region = region or next(iter(recipe.design))
    if set(parameters) != set(recipe.parameters) or region not in recipe.design:
        raise InputError(
            f"the recipe has the parameters {', '.join(recipe.parameters)} and the regions {', '.join(recipe.design)}."
        )
    columns, arrays = (
        {name: as_numbers(name, values, UNITS.get(name, "h/Mpc" * (name == "k"))) for name, values in part.items()}
        for part in (parameters, outputs)
    )
    count = columns[recipe.slow_names[0]].size
    if count > MAX_RUNS:
        raise InputError(f"{count:,} rows are over the limit of {MAX_RUNS:,} for a region.")
    for name, array in (*columns.items(), *arrays.items()):
        if not np.isfinite(array).all():
            raise InputError(f"{name} holds NaN or infinity.")
        if (name in columns or name not in GRIDS) and array.shape[:1] != (count,):
            raise InputError(f"{name} has shape {array.shape}, but there are {count} rows.")
    runs: dict[tuple[float, ...], list[int]] = {}
    for row, slow in enumerate(zip(*(columns[name].tolist() for name in recipe.slow_names), strict=True)):
        runs.setdefault(slow, []).append(row)
    with dataset.writing(recipe) as writer:
        for index, (slow, rows) in enumerate(runs.items()):
            point = recipe.fixed | dict(zip(recipe.slow_names, slow, strict=True))
            run = Run(region, held_out, index, point, {name: columns[name][rows] for name in recipe.fast_names})
            if writer.has(run, failed_too=True):
                raise InputError(
                    f"the region {region!r} of {folder} already has runs; add another region to the recipe."
                )
            writer.add(run, {name: array if name in GRIDS else array[rows] for name, array in arrays.items()})
    return dataset

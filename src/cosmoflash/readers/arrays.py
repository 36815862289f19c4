"""Data vectors, windows and covariances: text, ``.gz``, ``.npy``, ``file.npz:key`` or ``file.h5:path``."""

import difflib
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cosmoflash.core.caches import NPZ_FAULTS
from cosmoflash.core.errors import InputError, needs_extra
from cosmoflash.core.numbers import MAX_VALUES, as_real
from cosmoflash.core.portable import Floats
from cosmoflash.readers.folder import absent
from cosmoflash.readers.text import MAX_BYTES, Header, read_text

Source = Any
"""A path, or the numbers themselves."""
_NPY_HEADER = 128
_HDF5 = (".h5", ".hdf5")
_MOST_LISTED = 12
_ASYMMETRY = 1e-5  # of a correlation; text files keep about six digits


def split_key(source: str) -> tuple[Path, str]:
    """Return the path and the key of ``file.npz:key`` or ``file.h5:path``."""
    found = re.fullmatch(r"(.*\.(?:npz|h5|hdf5)):(.*)", source, re.IGNORECASE | re.DOTALL)
    return (Path(found[1]), found[2]) if found else (Path(source), "")


def _hdf5(path: Path, key: str) -> Any:
    with needs_extra("fit"):
        import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
        key = key.strip("/") or (names[0] if len(names) == 1 else "")
        if not isinstance(array := file.get(key) if key else None, h5py.Dataset):
            near = [name for name in names if name.startswith(key)] or difflib.get_close_matches(key, names) or names
            listed = ", ".join(near[:_MOST_LISTED]) + ", ..." * (len(near) > _MOST_LISTED)
            raise InputError(f"{path} has no array {key!r}; name one after a colon. It holds {listed or 'none'}.")
        if array.file != file or array.is_virtual or array.external:
            raise InputError(f"{path}:{key} lies in another file; name that one.")
        if array.nbytes > MAX_BYTES:
            raise InputError(f"{path}:{key} is over the limit of 1 GiB for an array.")
        return array[()]


def _binary(path: Path, key: str) -> Any:
    if path.suffix.lower() in _HDF5:
        return _hdf5(path, key)
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
        return np.load(path, mmap_mode="r")  # a header that promises more than the file holds then costs nothing
    with zipfile.ZipFile(path) as archive:
        sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
    key = key or (next(iter(sizes)) if len(sizes) == 1 else "")
    if key not in sizes:
        raise InputError(f"{path} holds {', '.join(sizes)}; name one, as in {path.name}:{next(iter(sizes), 'key')}.")
    if sizes[key] > MAX_BYTES + _NPY_HEADER:
        raise InputError(f"{path}:{key} is over the limit of 1 GiB for an array.")
    with np.load(path) as arrays:
        return arrays[key]


def describe(source: Source, role: str) -> str:
    """Return how an error names a source."""
    return f"the {role} {source}" if isinstance(source, str | Path) else f"the {role}"


def require_finite(values: Floats, name: str) -> Floats:
    """Return values that are left after any cut, unless one is NaN or infinite."""
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN, infinity or an empty cell among the values that are used.")
    return values


def require_kept_rows(x: Floats, values: Floats, keep: Any, name: str) -> None:
    """Refuse NaN among the ``values`` that a cut in ``x`` keeps, and an ``x`` of NaN that the cut may have wanted."""
    require_finite(values[np.broadcast_to(keep, values.shape)], name)
    kept = np.flatnonzero(np.atleast_2d(keep).any(axis=0))
    for row in np.flatnonzero(np.isnan(x)) if len(kept) else ():
        beside = kept[0] - 1 <= row <= kept[-1] + 1 and np.isfinite(values[:, row]).any() and values[:, row].any()
        if beside or kept[0] < row < kept[-1]:
            raise InputError(f"{name} has NaN in the first column of row {row + 1}, which lies among those in use.")


def _read(source: Source, role: str, *, before_cuts: bool, unit: str = "") -> tuple[Floats, list[Header]]:
    """Return `read_array`'s numbers, and any lines that may name their columns."""
    array, name, headers = source, describe(source, role), []
    if isinstance(source, str | Path):
        path, key = split_key(str(source))
        if not path.is_file():
            raise absent(path, describe(path, role))
        if path.suffix.lower() in (".npy", ".npz", *_HDF5):
            try:
                array = _binary(path, key)
            except InputError:
                raise
            except (*NPZ_FAULTS, MemoryError, OSError) as error:
                raise InputError(f"cannot read {name}: {' '.join(str(error).split()):.200}") from None
        else:
            table = read_text(path)
            if table.gap and not before_cuts:
                raise InputError(f"{name}: {table.gap}.")
            array = np.atleast_1d(table.values.squeeze())
            headers = [Header([names[place] for place in table.columns], hidden) for names, hidden in table.headers]
    numbers = as_real(name, array, unit).astype(float)
    if not numbers.size:
        raise InputError(f"{name} is empty.")
    return numbers if before_cuts else require_finite(numbers, name), headers


def read_array(source: Source, role: str = "array", *, before_cuts: bool = False, unit: str = "") -> Floats:
    """Return numbers. Text with one row or one column gives a vector.

    They are finite, unless they are read ``before_cuts``; the caller then passes what it keeps to `require_finite`.
    """
    return _read(source, role, before_cuts=before_cuts, unit=unit)[0]


def read_covariance(source: Source, size: int, keep: Any = ...) -> Floats:
    """Return the rows and columns ``keep`` of a covariance of ``size`` numbers, which must be positive definite.

    A vector is the variances of independent numbers.
    """
    given, name = np.atleast_1d(read_array(source, "covariance", before_cuts=True)), describe(source, "covariance")
    if given.shape not in ((size, size), (size,)):
        raise InputError(f"{name} has shape {given.shape}, but the data have {size} values before any cut.")
    kept = np.arange(size)[keep]
    if len(kept) ** 2 > MAX_VALUES:
        raise InputError(f"{name} of {len(kept):,} values is over the limit of 1 GiB for an array.")
    matrix = require_finite(given[np.ix_(kept, kept)] if given.ndim == 2 else np.diag(given[kept]), name)
    variance = np.diag(matrix)
    if (variance <= 0).any():
        raise InputError(f"{name} is not positive definite: it has a variance of {variance.min():g}.")
    correlation = matrix / np.sqrt(variance) / np.sqrt(variance)[:, None]
    if (asymmetry := np.abs(correlation - correlation.T).max()) > _ASYMMETRY:
        raise InputError(f"{name} is not symmetric: two mirrored correlations differ by {asymmetry:.2g}.")
    try:
        np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        lowest = np.linalg.eigvalsh(correlation)[0]
        raise InputError(
            f"{name} is not positive definite: its correlation matrix has the eigenvalue {lowest:.2g}."
        ) from None
    return 0.5 * (matrix + matrix.T)


def _plain(name: str) -> str:
    """Return a column's name without its case, unit, punctuation and the symbol of its quantity: P_0(k) gives 0."""
    name = re.sub(r"\(.*|\[.*|[\W_]", "", name.lower().replace("ℓ", "l").replace("ξ", "xi").replace("κ", "k"))
    name = re.sub(r"^(pk|p|xi|cell|cl|c|n)(?=\d|gg|kg|gk|tt|ee)", "", name)
    return {"ell": "l", "r": "s", "gk": "kg", "n": "dndz", "nz": "dndz"}.get(name, name)


def read_columns(source: Source, names: Sequence[str], *, before_cuts: bool = False) -> Floats:
    """Return the columns of a table that has exactly these. A header may put them in another order."""
    table, headers = _read(source, "table", before_cuts=before_cuts)
    table, wanted = np.atleast_2d(table), list(map(_plain, names))
    if table.ndim != 2 or table.shape[1] != len(names):
        raise InputError(
            f"{describe(source, 'table')} has shape {table.shape}; it needs {len(names)} columns: {', '.join(names)}."
        )
    fitting = [header for header in headers if sorted(map(_plain, header.names)) == sorted(wanted)]
    if shown := [header for header in fitting if not header.commented]:
        return table.T[[list(map(_plain, shown[-1].names)).index(name) for name in wanted]]
    if fitting and all(list(map(_plain, header.names)) != wanted for header in fitting):
        raise InputError(
            f"{describe(source, 'table')} has a comment that names its columns {', '.join(fitting[-1].names)}, "
            f"and not {', '.join(names)}; take the # off it, or delete it."
        )
    return table.T


def read_named(sources: Mapping[str, Source], names: Sequence[str], described: str) -> Floats:
    """Return columns that each have a source of their own, before any cut. Names are spelled as in a header."""
    given = {_plain(name): source for name, source in sources.items()}
    if sorted(map(_plain, sources)) != sorted(map(_plain, names)):
        raise InputError(f"{described} need {', '.join(names)}, and have {', '.join(sources)}.")
    columns = [read_array(given[_plain(name)], name, before_cuts=True) for name in names]
    if {column.shape for column in columns} != {(columns[0].size,)}:
        raise InputError(
            f"{described} must be vectors of one length, not {', '.join(str(one.shape) for one in columns)}."
        )
    return np.array(columns)

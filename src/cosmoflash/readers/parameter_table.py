"""A table of cosmologies, one to a row."""

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.parameters import Signature
from cosmoflash.core.portable import Floats
from cosmoflash.readers.text import Header, TextTable, read_text

_CASE_MATTERS = ("omega_b", "omega_cdm", "B1", "F")
"""Ω against ω, and `recon`'s bias against `rsd`'s."""


def _known(signature: Signature) -> list[str]:
    return [*signature.bystanders, *signature.aliases, *signature.stand_ins, *(slot.name for slot in signature.slots)]


def spelled_for(signature: Signature, name: str) -> str:
    """Return a name in the emulator's own letter case, unless its case could carry meaning."""
    known = _known(signature)
    spellings = {spelling.lower(): spelling for spelling in known if spelling not in _CASE_MATTERS}
    return name if name in known else spellings.get(name.lower(), name)


def _header(path: PathLike, table: TextTable, signature: Signature) -> list[str]:
    """Return the line that names the columns. A comment counts only if no other line can, and it is the only one."""
    known = set(_known(signature))
    headers = [Header([spelled_for(signature, name) for name in names], hidden) for names, hidden in table.headers]

    def named(header: Header) -> int:
        return sum(header.names[place] in known for place in table.columns)

    shown = [header for header in headers if not header.commented]
    if shown and named(best := max(reversed(shown), key=named)):
        return best.names
    most = max(map(named, headers), default=0)
    commented = {tuple(header.names) for header in headers if named(header) == most} if most else set()
    if len(commented) > 1:
        raise InputError(
            f"{path} has {len(commented)} comments that could be its header; take the # off the right one."
        )
    if not headers:
        raise InputError(f"{path} needs a header line with one name for each of its {len(table.columns)} columns.")
    return list(commented.pop()) if commented else (shown or headers)[-1].names


def read_parameters(path: PathLike, signature: Signature) -> dict[str, Floats]:
    """Return the numeric columns under the names in the table's header."""
    table = read_text(path)
    header, known = _header(path, table, signature), _known(signature)
    if repeated := {name for name in header if header.count(name) > 1 and name}:
        raise InputError(f"{path} has the column {', '.join(repeated)} twice.")
    if text := [name for place, name in enumerate(header) if name in known and place not in table.columns]:
        raise InputError(f"{path}, line {table.first_line}: the column {text[0]} has no number.")
    if table.gap:
        raise InputError(f"{path}: {table.gap}.")
    columns = {header[place]: values for place, values in zip(table.columns, table.values.T, strict=True)}
    if "" in columns and (np.diff(columns[""]) == 1).all():  # row numbers, as pandas and R write them
        del columns[""]
    return columns

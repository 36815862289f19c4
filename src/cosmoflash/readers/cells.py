"""The cells of a text table: how a line splits into them, and which of them are numbers."""

import csv
import re

SEPARATORS = "\t;|,"
GAP = re.compile(r"|-+|n/?a|none|null|#(div/0!|n/a|value!|ref!|name\?|num!|null!)", re.IGNORECASE)
"""An empty cell, a word for one, or a spreadsheet's error."""
NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)([ed][-+−]?\d+)?|nan|inf(inity)?)", re.IGNORECASE | re.ASCII)
NUMBER_LIKE = re.compile(r"[-+−(]?[.,]?\d[-+−\d.,_'’\s\u00a0\u202f)%ed]*", re.IGNORECASE)
"""Meant as a number, though it may not be one: ``1 000``, ``1.2.3`` or ``5%``."""
GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
"""Its mark could be a decimal one, or separate thousands."""
THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}([.,'’\s]\d{3})+([.,]\d+)?")
_COMMENT = re.compile(r'"[^"]*"|(?<![A-Za-z])(#)(?!DIV/0!|N/A\b|VALUE!|REF!|NAME\?|NUM!|NULL!)')
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?\.\d\d?\.\d{4}$")
_GLUED = re.compile(rf"[-+−]?\d*\.\d[-+\ded]*[{SEPARATORS}]", re.IGNORECASE)  # a row's start, split at the wrong mark
_WORDS = re.compile(r'"[^"]*"|\S+')
_SPELLING = str.maketrans("dD,−", "ee.-")


def uncommented(line: str) -> str:
    """Return a line without its comment, or nothing if it has only empty cells or is a Markdown fence."""
    if "#" in line:
        line = line[: next((found.start() for found in _COMMENT.finditer(line) if found[1]), None)]
    return line.rstrip("\n ") if line.strip(SEPARATORS + ' "\n') and not line.startswith("```") else ""


def split(line: str, separator: str) -> list[str]:
    """Return a line's cells. Without a separator, white space separates them."""
    if not separator:
        cells = _WORDS.findall(line) if '"' in line else line.split()
    elif '"' in line:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip().strip("\"'") for cell in cells]


def is_number(cell: str) -> bool:
    """Return whether a cell is one number, with a decimal point or comma."""
    return bool(NUMBER.fullmatch(cell))


def kind_of(cell: str) -> str:
    """Return whether a cell is meant as a ``number``, marks a ``gap``, is ``text`` or is ``empty``."""
    if is_number(cell) or _GLUED.match(cell) or (NUMBER_LIKE.fullmatch(cell) and not _DATE.match(cell)):
        return "number"
    return "empty" if not cell else "gap" if GAP.fullmatch(cell) else "text"


def numeric_extent(kinds: list[str]) -> int:
    """Return how many of a row's cells come before any note at its end."""
    return max((place + 1 for place, kind in enumerate(kinds) if kind in ("number", "gap")), default=0)


def value_of(cell: str) -> float:
    """Return the value of a cell that `is_number`."""
    return float(cell.translate(_SPELLING))


def separator_of(rows: list[str]) -> str:
    """Return the separator that leaves the least of the rows unexplained, or nothing for white space."""

    def fit(separator: str) -> tuple[int, int]:
        cells = [cell for row in rows for cell in split(row, separator)]
        numbers = sum(bool(is_number(cell) or THOUSANDS.fullmatch(cell)) for cell in cells)
        # Decimal commas, split as if they were separators, give more numbers, and leave halves joined to each other.
        others = [cell for cell in cells if not is_number(cell) and not THOUSANDS.fullmatch(cell)]
        joined = sum(sum(map(is_number, tokens(cell))) > 1 for cell in others)
        return -joined if numbers else -len(cells) - 1, numbers

    used = [mark for mark in SEPARATORS if any(mark in row.strip() for row in rows)]
    best = max((*used, ""), key=fit)
    aligned = best == "\t" and len({len(split(row.rstrip(), best)) for row in rows}) > 1
    return "" if aligned and len({len(split(row, "")) for row in rows}) == 1 else best


def tokens(line: str) -> list[str]:
    """Return what lies between white space and any of the separators."""
    return re.findall(rf"[^\s{SEPARATORS}\"']+", line)

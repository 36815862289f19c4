"""Text tables as people save them: any usual separator or line end, comments, empty rows, a title above the header."""

import csv
import gzip
import io
import re
from dataclasses import dataclass
from pathlib import Path
from zlib import error as ZlibError

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.portable import Floats

MAX_BYTES = 2**30
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])[dD](?=[-+]?\d)")
_NUMBER = re.compile(r"""["']?[-+−]?(\.?\d[\d.]*([ed][-+]?\d+)?|nan|inf)?["']?""", re.IGNORECASE)
_COMMENT = re.compile(r"#(?!DIV/0!|N/A|VALUE!|REF!|NAME\?|NUM!|NULL!)")  # a spreadsheet's error is no comment
_SEPARATORS = "\t;|,"


@dataclass(frozen=True)
class TextTable:
    """Numbers, shape ``(rows, columns)``, and the names above them if there are any."""

    values: Floats
    names: list[str] | None


def _lines(path: Path) -> list[str]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is over the limit of 1 GiB for a text table.")
        return content.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as CSV UTF-8).") from None
    except (gzip.BadGzipFile, EOFError, ZlibError) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}") from None


def _cells(line: str, separator: str) -> list[str]:
    cells = (
        [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        if separator
        else line.split()
    )
    while cells and not cells[-1]:
        cells.pop()
    return [cell.strip("\"'") for cell in cells]


def _separator(rows: list[str]) -> str:
    """Return the first of the usual separators that the rows use, or nothing for white space."""
    sample = rows[:20]
    found = next((mark for mark in _SEPARATORS if any(mark in row.strip() for row in sample)), "")
    spaced = any(len(cell.split()) > 1 for row in sample for cell in row.split(found or None))
    return "" if spaced else found


def _numbers(path: Path, rows: list[tuple[int, str]], separator: str) -> Floats:
    try:
        return np.loadtxt(
            io.StringIO("\n".join(row for _, row in rows)), delimiter=separator or None, comments=None, ndmin=2
        )
    except ValueError:
        pass  # go through the cells one by one, to read the rarer spellings or to name the fault
    table: list[list[float]] = []
    for number, row in rows:
        cells = _cells(row, separator)
        if table and len(cells) != len(table[0]):
            raise InputError(f"{path}, line {number}: {len(cells)} values, where the rows above have {len(table[0])}.")
        table.append([])
        for cell in cells:
            spelled = _FORTRAN_EXPONENT.sub("e", cell).replace("−", "-")
            try:
                table[-1].append(float(spelled.replace(",", ".") if separator == ";" else spelled))
            except ValueError:
                advice = "; write decimals with a point, or separate columns with semicolons" * ("," in cell)
                raise InputError(f"{path}, line {number}: {cell!r:.40} is not a number{advice}.") from None
    return np.array(table)


def _is_data(line: str) -> bool:
    """Tell a first row, even one with a slip in it, from a title that has a number in it."""
    cells = re.findall(rf"[^\s{_SEPARATORS}]+", line)
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
    return 2 * sum(numeric) > len(cells) or (2 * sum(numeric) == len(cells) and " " not in line)


def read_text(path: PathLike) -> TextTable:
    """Read a table of numbers. Lines above it are a title, but for the last that fits as a header."""
    path = Path(path)
    above: list[str] = []
    rows: list[tuple[int, str]] = []
    for number, line in enumerate(_lines(path), 1):
        content = _COMMENT.split(line, maxsplit=1)[0].rstrip()
        if content.strip().strip(_SEPARATORS + ' "') and (rows or _is_data(content)):
            rows.append((number, content))
        elif not rows and line.strip(_SEPARATORS + ' "#'):
            above.append(content if content.strip() else line.lstrip("# "))
    if not rows:
        raise InputError(f"{path} holds no rows of numbers.")
    separator = _separator([row for _, row in rows])
    if separator == "," and above and ";" in above[-1] and "," not in above[-1]:
        separator = ";"
    values = _numbers(path, rows, separator)
    for line in reversed(above):
        for mark in (separator, ""):
            if len(names := _cells(line, mark)) == values.shape[1]:
                return TextTable(values, names)
    return TextTable(values, None)

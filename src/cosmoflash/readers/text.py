"""Text tables as people save them: any usual separator or line end, comments, empty rows, titles and notes."""

import codecs
import csv
import gzip
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zlib import error as ZlibError

import numpy as np

from cosmoflash.core.errors import InputError
from cosmoflash.core.files import PathLike
from cosmoflash.core.numbers import MAX_VALUES
from cosmoflash.core.portable import Floats
from cosmoflash.readers import cells
from cosmoflash.readers.cells import is_number, split, uncommented

MAX_BYTES = 2**30
_LONGEST_LINE = 2**24
_SAMPLED_LINES, _SAMPLED_BYTES = 300, 2**16
_YEAR = re.compile(r"(19|20)\d\d")
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+(,\d+([eE][-+]?\d+)?)?\s*")
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")


class Header(NamedTuple):
    """A line above the rows, as cells."""

    names: list[str]
    commented: bool


@dataclass(frozen=True)
class TextTable:
    """The numbers in a table, shape ``(rows, len(columns))``.

    Attributes
    ----------
    columns
        Which of a row's cells they are. The other cells are text.
    headers
        The lines above the rows that have a cell for each of those columns.
    gap
        Where the first empty cell is, if there is one. It is read as NaN.
    """

    values: Floats
    columns: list[int]
    headers: list[Header]
    gap: str
    first_line: int


def require_text(path: PathLike, content: bytes) -> None:
    """Refuse a binary file."""
    if _CONTROL.search(content, 0, _SAMPLED_BYTES) and not content.startswith(
        (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    ):
        raise InputError(f"{path} is a binary file, not text; export it as text, or give it its own suffix.")


def _mostly_numbers(line: str) -> bool:
    words = cells.tokens(line)
    return 2 * sum(map(is_number, words)) > len(words)


def _content(path: Path) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if path.is_file():  # seeking finds the size without holding the content
                file.seek(MAX_BYTES)
                if file.read(1):
                    raise InputError(f"{path} is over the limit of 1 GiB for a text table.")
                file.seek(0)
            content = file.read(MAX_BYTES + 1) if not path.is_file() else file.read()
    except (gzip.BadGzipFile, EOFError, ZlibError) as error:
        raise InputError(f"{path} is a damaged gzip file: {error}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of 1 GiB for a text table.")
    require_text(path, content)
    return content


class _Reader:
    """Finds a table's layout from its first lines, and then reads all its rows."""

    def __init__(self, path: Path) -> None:
        self.path, self.content = path, _content(path)
        sample = self._sample()
        numeric = [row for _, row, _ in sample if any(map(is_number, cells.tokens(row)))]
        if not numeric:
            raise InputError(f"{path} holds no rows of numbers.")
        # A title may hold numbers too, so the layout comes from the lines after it.
        titles = next((place for place, row in enumerate(numeric) if _mostly_numbers(row)), 0)
        titles = next((place for place in range(titles) if is_number(cells.tokens(numeric[place])[0])), titles)
        typical = numeric[titles:]
        typical = typical[len(typical) // 3 :]
        self.separator = cells.separator_of(typical)
        self._find_columns(typical)
        self.first = self._first_row(sample)
        self._find_columns([row for number, row, _ in sample if number >= self.first])
        self.gap = ""

    def _find_columns(self, lines: list[str]) -> None:
        """Set the number of cells in a row, without any note after it, and which of them are mostly numbers."""
        rows = [[cells.kind_of(cell) for cell in split(line, self.separator)] for line in lines]
        regular = self.separator and len(set(map(len, rows))) == 1
        ends = Counter(len(row) if regular else cells.numeric_extent(row) for row in rows)
        self.width = max(ends, key=lambda end: (ends[end], end))
        self.noted = 2 * sum(len(row) > self.width for row in rows) > len(rows)
        counts = (Counter(row[place] for row in rows if place < len(row)) for place in range(self.width))
        self.columns = [
            place
            for place, count in enumerate(counts)
            if count["number"] >= max(count["text"], 1) or (count["gap"] and not count["text"])
        ]
        if not self.columns:
            raise InputError(f"{self.path} holds no rows of numbers.")

    def lines(self) -> Iterator[tuple[int, str]]:
        text = io.TextIOWrapper(io.BytesIO(self.content), "utf-8-sig")
        for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
            if len(line) == _LONGEST_LINE:
                raise self._fault(number, "it is over the limit of 16 MiB for a line")
            yield number, line

    def rows(self) -> Iterator[tuple[int, str]]:
        return (
            (number, row) for number, line in islice(self.lines(), self.first - 1, None) if (row := uncommented(line))
        )

    def _fault(self, number: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {number}: {cause}.")

    def _sample(self) -> list[tuple[int, str, str]]:
        """Return the number, the content and the whole of each of the first lines that have any content."""
        sample, size = [], 0
        for number, line in self.lines():
            if row := uncommented(line):
                sample.append((number, row, line))
                size += len(row)
                if len(sample) >= _SAMPLED_LINES or (size > _SAMPLED_BYTES and len(sample) > 8):
                    break
        return sample

    def _filled(self, line: str) -> list[bool]:
        """Return which of the numeric columns have a number in a line."""
        row = split(line, self.separator)
        return [place < len(row) and is_number(row[place]) for place in self.columns]

    def _is_row(self, line: str, *, under_the_header: bool) -> bool:
        """Tell a row, even one with a slip or a note in it, from a title that has a number in it."""
        words, filled = cells.tokens(line), self._filled(line)
        numbers = [word for word in words if is_number(word)]
        if not self.separator:  # a note may follow a mark that no other row has
            filled = max(filled, self._filled(" ".join(words)), key=sum)
        if all(_YEAR.fullmatch(word) for word in numbers) and len(numbers) < len(words):
            return under_the_header and all(filled)
        if _mostly_numbers(line) or (all(filled) and (under_the_header or len(filled) > 1)):
            return True
        if self.separator:
            return under_the_header and any(filled)
        return under_the_header and (filled[0] or 2 * sum(filled) >= len(filled))

    def _first_row(self, sample: list[tuple[int, str, str]]) -> int:
        numeric = [any(map(is_number, cells.tokens(row))) for _, row, _ in sample]
        whole_rows = (
            place
            for place, (_, row, _) in enumerate(sample)
            if all(self._filled(row)) and self._is_row(row, under_the_header=False)
        )
        body = next(whole_rows, len(numeric) - 1 - numeric[::-1].index(True))
        header = max((place for place in range(body) if not numeric[place]), default=-1)
        for place, (number, row, whole) in enumerate(sample[:body]):
            if self._is_row(row, under_the_header=place > header):
                if header < 0 and self.width == 1 and not self.noted and len(split(row, self.separator)) > 1:
                    raise self._fault(number, "this could be a title or a row; put # before the title or the note")
                return number
            if not numeric[place] and self.separator and len(self.columns) < self.width and all(self._filled(whole)):
                raise self._fault(number, "the # in this row could start a comment; put its cell in double quotes")
        return sample[body][0]

    def headers(self) -> list[Header]:
        found = []
        for _, line in islice(self.lines(), max(0, self.first - _SAMPLED_LINES), self.first - 1):
            text = uncommented(line) or uncommented(line.lstrip(" \t#"))
            for separator in dict.fromkeys((self.separator, "", *cells.SEPARATORS)):
                names = split(text, separator)
                fits = len(names) > self.columns[-1] and not any(map(is_number, names))
                if fits and text and (separator == self.separator or len(names) == self.width):
                    found.append(Header(names, not uncommented(line)))
        return found

    def numbers(self) -> Floats:
        if (
            self.separator == ","
            and self.width <= 2
            and all(_DECIMAL_COMMA.fullmatch(row) for _, row in self.rows())
            and not any(len(header.names) == 2 and not header.commented for header in self.headers())
        ):
            raise self._fault(
                self.first,
                "this could be two columns, or one with a decimal comma; write the numbers with a decimal point",
            )
        most = MAX_VALUES // len(self.columns)
        if len(self.columns) == self.width:
            with suppress(
                ValueError
            ):  # the cells are then read one by one, for the rarer spellings or to name the fault
                rows = (row for _, row in islice(self.rows(), most + 1))
                return self._limited(np.loadtxt(rows, delimiter=self.separator or None, comments=None, ndmin=2), most)
        return self._limited(self._cell_by_cell(most + 1), most)

    def _limited(self, values: Floats, most: int) -> Floats:
        if len(values) > most:
            raise InputError(f"{self.path} holds over {MAX_VALUES:,} numbers, the limit of 1 GiB for an array.")
        return values

    def _cell_by_cell(self, most: int) -> Floats:
        values = array("d")
        marks: dict[tuple[str, bool], tuple[int, str]] = {}  # the first point and comma that may, or cannot, group
        for number, line in islice(self.rows(), most):
            row = split(line, self.separator)
            further = row[self.width :] if self.separator else row[self.width : self.width + 1]
            if len(row) <= self.columns[-1] or any(map(is_number, further)):
                advice = "; if it is a title, put # before it" * (number == self.first)
                raise self._fault(number, f"{len(row)} values, where other rows have {self.width}{advice}")
            for cell in map(row.__getitem__, self.columns):
                if is_number(cell):
                    values.append(cells.value_of(cell))
                    for mark in {".", ","}.intersection(cell):
                        marks.setdefault((mark, bool(cells.GROUPED.fullmatch(cell))), (number, cell))
                elif cells.GAP.fullmatch(cell):
                    values.append(np.nan)
                    self.gap = self.gap or f"line {number} has {repr(cell) if cell else 'an empty cell'} for a number"
                else:
                    advice = "; if the line is a title, put # before it" * (number == self.first)
                    advice = "; write it with no mark for thousands" if cells.THOUSANDS.fullmatch(cell) else advice
                    raise self._fault(number, f"{cell!r:.40} is not a number{advice}")
        self._refuse_two_readings(marks)
        return np.array(values).reshape(-1, len(self.columns))

    def _refuse_two_readings(self, marks: dict[tuple[str, bool], tuple[int, str]]) -> None:
        """Refuse 1,234 unless all decimals in the table are commas, and 1.234 if any is."""
        commas = [found for (mark, _), found in marks.items() if mark == ","]
        if commas and not self.separator and len(self.columns) > 1:
            number, cell = min(commas)
            raise self._fault(
                number,
                f"{cell!r} could be one number or two; "
                "write decimals with a point, or separate columns with semicolons",
            )
        only_commas = (",", False) in marks and len(commas) == len(marks)
        for mark in ",." * bool(commas and not only_commas):
            if (mark, True) in marks:
                number, cell = marks[mark, True]
                raise self._fault(
                    number,
                    f"in {cell!r}, the {mark!r} could mark decimals or thousands; "
                    "write every number with a decimal point, and no mark for thousands",
                )


def read_text(path: PathLike) -> TextTable:
    """Read the numeric columns of a table."""
    try:
        reader = _Reader(Path(path))
        return TextTable(reader.numbers(), reader.columns, reader.headers(), reader.gap, reader.first)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as CSV UTF-8).") from None
    except csv.Error as error:
        raise InputError(f"cannot read {path}: {error}.") from None


def read_words(path: PathLike) -> list[tuple[int, list[str]]]:
    """Return the line number and the cells that are not numbers of each row of a table that `read_text` accepts."""
    reader = _Reader(Path(path))
    return [(number, [word for word in cells.tokens(row) if not is_number(word)]) for number, row in reader.rows()]

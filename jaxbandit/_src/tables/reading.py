"""From a delimited text file to named columns of text."""

import csv
import io
import itertools
import re
import reprlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

MAX_BYTES = 100_000_000
MAX_ROWS = 1_000_000
MAX_CELLS = 50_000_000

_HEADER_SEARCH_ROWS, _HEADER_SEARCH_CHARACTERS = 50, 1_000_000
# The comma comes last so that a table of one column may have decimal commas.
_SEPARATORS = "\t;|,"
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|average:?", re.IGNORECASE)


class TableError(ValueError):
    """A table that cannot be read. The message names the cause and the place."""


@dataclass(frozen=True)
class Table:
    """The cells below a header, as text without surrounding spaces.

    Attributes:
        name: the file's name, for messages.
        separator: the character between cells.
        header: the C column names.
        cells: `(N, C)` strings. Empty rows are left out.
        rows: `(N,)`, each row's number as a spreadsheet shows it.
    """

    name: str
    separator: str
    header: list[str]
    cells: np.ndarray
    rows: np.ndarray

    def has(self, column: str) -> bool:
        """Whether a column has this name, whatever its case and spacing."""
        return _key(column) in map(_key, self.header)

    def column(self, column: str) -> np.ndarray:
        """The cells `(N,)` of a column, none of which may be empty."""
        cells = self.cells[:, self._position(column)]
        if (empty := cells == "").any():
            raise self.error(int(empty.argmax()), column, "the cell is empty")
        return cells

    def error(self, index: int, column: str, problem: str) -> TableError:
        """An error that points at the cell `column(column)[index]`."""
        name = self.header[self._position(column)]
        return TableError(f"{self.name}, row {self.rows[index]}, column {name!r}: {problem}")

    def _position(self, column: str) -> int:
        alike = [i for i, name in enumerate(self.header) if _key(name) == _key(column)]
        found = [i for i in alike if self.header[i] == column] or alike
        if not found:
            shown = ", ".join(reprlib.repr(name) for name in self.header[:20] if name)
            more = ", ..." if len(self.header) > 20 else ""
            raise TableError(f"{self.name} has no column {column!r}; its header has {shown}{more}")
        if len(found) > 1:
            raise TableError(
                f"{self.name}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"{column!r}; rename one"
            )
        return found[0]


class _Header(NamedTuple):
    names: list[str]
    separator: str
    row: int
    start: int  # The offset of its first character in the text.


def read_table(path: str | Path, columns: Sequence[str]) -> Table:
    """Read a UTF-8 table whose cells are separated by commas, semicolons, tabs or bars.

    Args:
        path: the file.
        columns: the names to look for. The header is the row that holds the most of them, so a
            title may stand above it.
    """
    path = Path(path)
    text = _read_text(path)
    header = _find_header(text, columns, path.name)
    cells = _parse(text[header.start :], header, path.name)
    rows = header.row + 1 + np.arange(len(cells))
    filled = (cells != "") & (cells != "```")  # A table pasted from Markdown ends in a fence.
    if filled[:, -1].any():
        raise _too_many_cells(path.name, rows[filled[:, -1].argmax()], header)
    used = filled.any(axis=1)
    if not used.any():
        raise TableError(f"{path.name} has no rows below its header, row {header.row}")
    table = Table(path.name, header.separator, header.names, cells[used, :-1], rows[used])
    label = next(cell for cell in table.cells[-1] if cell)
    if _SUMMARY.fullmatch(label):
        raise TableError(
            f"{path.name}, row {table.rows[-1]}: {label!r} looks like a summary of the other "
            "rows; delete the row, or rename it if it is an arm"
        )
    return table


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _read_text(path: Path) -> str:
    if path.suffix.lower() in _WORKBOOKS:
        raise TableError(f"{path.name} is a workbook; save the sheet as 'CSV UTF-8'")
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TableError(f"{path.name} is over the limit of {MAX_BYTES // 10**6} MB; split it")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise TableError(f"{path.name} is not UTF-8 text; save it as 'CSV UTF-8'") from None
    if "\0" in text:  # pandas would silently end the cell there.
        raise TableError(f"{path.name} holds NUL bytes; save it as 'CSV UTF-8'")
    if text.count("\n") > MAX_ROWS + _HEADER_SEARCH_ROWS:
        raise TableError(f"{path.name} is over the limit of {MAX_ROWS:,} rows; split it")
    return text


def _find_header(text: str, columns: Sequence[str], name: str) -> _Header:
    """The first of the top rows, under any separator, with the most wanted names, then cells."""
    wanted = set(map(_key, columns))
    best, best_score = None, (0, 0)
    for separator in _SEPARATORS:
        top = io.StringIO(text[:_HEADER_SEARCH_CHARACTERS])
        reader = csv.reader(iter(top.readline, ""), delimiter=separator, skipinitialspace=True)
        start = 0
        try:
            for row, cells in enumerate(itertools.islice(reader, _HEADER_SEARCH_ROWS), start=1):
                names = [cell.strip() for cell in cells]
                matches = len(wanted.intersection(map(_key, names)))
                score = (matches, sum(map(bool, names)))
                if score > best_score:
                    best, best_score = _Header(names, separator, row, start), score
                start = top.tell()
        except csv.Error:  # A quote that never closes under this separator.
            continue
    if best is None:
        raise TableError(f"{name} has no header in its first {_HEADER_SEARCH_ROWS} rows")
    return best


def _parse(text: str, header: _Header, name: str) -> np.ndarray:
    """The cells below the header, with one more column to catch rows that overflow it."""
    import pandas as pd

    width = len(header.names) + 1
    if width * text.count("\n") > MAX_CELLS:
        raise TableError(f"{name} is over the limit of {MAX_CELLS:,} cells; drop unused columns")
    try:
        frame = pd.read_csv(
            io.StringIO(text),
            sep=header.separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise _too_many_cells(name, header.row + int(found[1]) - 1, header) from None
        if found := re.search(r"inside string starting at row (\d+)", str(error)):
            row = header.row + int(found[1])
            raise TableError(f"{name}, row {row}: a quotation mark is never closed") from None
        raise TableError(f"{name} is not a table: {error}") from None
    return np.frompyfunc(str.strip, 1, 1)(frame.to_numpy()[1:])


def _too_many_cells(name: str, row: int, header: _Header) -> TableError:
    return TableError(
        f"{name}, row {row}: more cells than the header's {len(header.names)}; put quotation "
        f"marks around any label or number that holds {header.separator!r}"
    )

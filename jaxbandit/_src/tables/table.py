"""Named columns of text, and errors that point at a cell."""

import re
import reprlib
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxbandit._src.core.labels import label_key


class TableError(ValueError):
    """A table that cannot be read. The message names the cause and the place."""


def name_key(name: str) -> str:
    """What is left of a column's name without its case and its way of joining words."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


@dataclass(frozen=True)
class Heading:
    """What is known of a table before its rows are read. `preview` has its first few."""

    name: str
    separator: str
    header: list[str]
    preview: list[list[str]]

    def has(self, column: str) -> bool:
        """Whether a column has this name, whatever its case and spacing."""
        return name_key(column) in map(name_key, self.header)

    def first_cells(self, column: str) -> list[str]:
        """The column's cells in the preview, but for the empty ones."""
        at = self.header.index(column)
        return [row[at].strip() for row in self.preview if len(row) > at and row[at].strip()]


def position_of(table: Heading, column: str) -> int:
    """The index of the one column with this name."""
    alike = [i for i, name in enumerate(table.header) if name_key(name) == name_key(column)]
    found = [i for i in alike if table.header[i] == column] or alike
    if not found:
        shown = ", ".join(reprlib.repr(name) for name in table.header[:20] if name)
        more = ", ..." if len(table.header) > 20 else ""
        raise TableError(f"{table.name} has no column {column!r}; its header has {shown}{more}")
    if len(found) > 1:
        raise TableError(
            f"{table.name}: columns {found[0] + 1} and {found[1] + 1} are both named "
            f"{column!r}; rename one"
        )
    return found[0]


class Coded(NamedTuple):
    """The N cells `texts[codes]`, so that work on a text is done once for many rows.

    Every text is used, and they stand in the order of their first rows. They may repeat.
    """

    codes: np.ndarray
    texts: np.ndarray

    def distinct(self) -> "Coded":
        """The same cells, with one code and the first spelling for each label."""
        import pandas as pd

        plain = "".join(self.texts).isascii()
        keys = self.texts if plain else np.array(list(map(label_key, self.texts)), object)
        merged = pd.factorize(keys)[0].astype(np.int32)
        return Coded(merged[self.codes], self.texts[np.unique(merged, return_index=True)[1]])

    def take(self, rows: np.ndarray) -> "Coded":
        """The cells of some rows, given by their indices or by a mask."""
        import pandas as pd

        codes, kept = pd.factorize(self.codes[rows])
        return Coded(codes.astype(np.int32), self.texts[kept])

    def first_row(self, marked: np.ndarray) -> int:
        """The first row whose text is marked."""
        return int(marked[self.codes].argmax())


@dataclass(frozen=True)
class Table(Heading):
    """Some columns of a table that may be long, as text without surrounding spaces.

    Attributes:
        columns: by their positions. Empty rows are left out.
        rows: `(N,)`, each row's number as a spreadsheet shows it, or its label in a DataFrame.
        fingerprints: `(N,)` by position, for columns of which it matters only which cells are
            equal. An empty cell has 0.
    """

    columns: dict[int, Coded]
    rows: np.ndarray
    fingerprints: dict[int, np.ndarray]

    def column(self, column: str, advice: str = "") -> Coded:
        """The cells of a column, none of which may be empty. `advice` is for one that is."""
        cells = self.columns[position_of(self, column)]
        if (empty := cells.texts == "").any():
            raise self.error(cells.first_row(empty), column, f"the cell is empty{advice}")
        return cells

    def error(self, index: int, column: str, problem: str) -> TableError:
        """An error that points at a cell."""
        name = self.header[position_of(self, column)]
        return TableError(f"{self.name}, row {self.rows[index]}, column {name!r}: {problem}")

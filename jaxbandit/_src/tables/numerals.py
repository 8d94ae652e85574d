"""Columns of numbers, written with a decimal point or a decimal comma."""

import math
import re
import reprlib

import numpy as np

from jaxbandit._src.tables.reading import Table

#: From here on a float skips whole numbers.
MAX_COUNT = 2**53
# Spaces of any width and apostrophes only ever separate thousands.
_PLAIN_SPELLING = str.maketrans("\u2212\u00a0\u202f\u2009\u2019'", "-     ")
# East Asian keyboards type a full-width form of each ASCII character.
_PLAIN_SPELLING |= {0xFEE0 + code: code for code in range(ord("!"), ord("~") + 1)}
_GRAMMARS = {
    mark: re.compile(
        rf"(?P<sign>[+-]?)(?=[{mark}]?\d)(?P<whole>[1-9]\d{{0,2}}(?:[ {other}]\d{{3}})+|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?:[eE](?P<exponent>[+-]?\d{{1,4}}))?(?P<percent> ?%)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


def read_numbers(
    table: Table, column: str, *, counts: bool = False, decimal: str | None = None
) -> np.ndarray:
    """A column as finite floats `(N,)`. A cell such as 1,234 is read only if its mark is known.

    Args:
        table: the table.
        column: the column's name.
        counts: whether to insist on whole numbers, zero or more.
        decimal: "." or ",". By default, the one mark that fits every cell of the column.
    """
    cells = table.column(column)

    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            index = int(bad.argmax())
            raise table.error(index, column, f"{reprlib.repr(cells[index])} {problem}")

    point, comma = _values(cells, "."), _values(cells, ",")
    refuse(np.isnan(point) & np.isnan(comma), "is not a number")
    if decimal is None:
        # Where a point groups thousands, spreadsheets put semicolons between cells.
        point_is_usual = not counts and table.separator != ";"
        readings = np.array([point, comma])
        if counts:  # 5,200 is 5200, since 5.2 is no count.
            whole = readings == np.floor(readings)
            readings[~whole & whole.any(axis=0)] = np.nan
        decimal, doubtful = _decimal_mark(cells, readings, point_is_usual)
        refuse(
            doubtful,
            "is ambiguous, since its mark may separate thousands or decimals; "
            "pass --decimal point or --decimal comma to say how decimals are written",
        )
    values = comma if decimal == "," else point
    mark = "comma" if decimal == "," else "point"
    refuse(np.isnan(values), f"does not fit a column whose decimal mark is the {mark}")
    refuse(np.isinf(values), "is too large")
    if counts:
        percent = np.array([cell.translate(_PLAIN_SPELLING).endswith("%") for cell in cells])
        whole = (values >= 0) & (values == np.floor(values)) & ~percent
        refuse(~whole, "is not a count: a whole number, zero or more")
        refuse(values >= MAX_COUNT, "is too large")
    return values


def _decimal_mark(
    cells: np.ndarray, readings: np.ndarray, point_is_usual: bool
) -> tuple[str, np.ndarray]:
    """The mark that most cells need, and the cells whose reading the others do not settle."""
    point, comma = readings
    needs_point, needs_comma = np.isnan(comma), np.isnan(point)
    settled = needs_point | needs_comma
    two_readings = ~settled & (point != comma)
    mark, thousands = ".," if needs_point.sum() >= needs_comma.sum() else ",."
    if not settled.any() and not point_is_usual:
        return mark, two_readings
    # Beside 0,5 the cell 1.125 may be a slip; only a cell such as 1.234,5 shows that it is 1125.
    grouped = np.array([thousands in cell.translate(_PLAIN_SPELLING) for cell in cells])
    return mark, two_readings & grouped & ~(grouped & settled).any()


def _values(cells: np.ndarray, mark: str) -> np.ndarray:
    """Each cell's value under this decimal mark, or NaN."""
    known = {cell: _value(cell, mark) for cell in set(cells)}
    return np.array([known[cell] for cell in cells])


def _value(cell: str, mark: str) -> float:
    found = _GRAMMARS[mark].fullmatch(cell.translate(_PLAIN_SPELLING))
    if not found:
        return math.nan
    whole = "".join(filter(str.isdigit, found["whole"]))
    exponent = int(found["exponent"] or 0) - (2 if found["percent"] else 0)
    return float(f"{found['sign']}0{whole}.{found['fraction'] or ''}e{exponent}")

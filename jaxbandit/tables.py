"""Reading tables as spreadsheets save them, and writing files whole or not at all."""

from jaxbandit._src.core.files import atomic_path
from jaxbandit._src.tables.numerals import read_numbers
from jaxbandit._src.tables.reading import MAX_BYTES, MAX_ROWS, read_table
from jaxbandit._src.tables.table import Table, TableError
from jaxbandit._src.tables.writing import to_csv, to_json, write_text

__all__ = [
    "MAX_BYTES",
    "MAX_ROWS",
    "Table",
    "TableError",
    "atomic_path",
    "read_numbers",
    "read_table",
    "to_csv",
    "to_json",
    "write_text",
]

"""The limits and the error of reading tables, and writing files whole or not at all."""

from jaxbandit._src.core.files import atomic_path
from jaxbandit._src.tables.reading import MAX_BYTES, MAX_ROWS
from jaxbandit._src.tables.table import TableError
from jaxbandit._src.tables.writing import to_csv, to_json, write_text

__all__ = ["MAX_BYTES", "MAX_ROWS", "TableError", "atomic_path", "to_csv", "to_json", "write_text"]

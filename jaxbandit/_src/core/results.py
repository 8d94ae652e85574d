"""What all results share: a readable form, and a pandas table."""

import dataclasses
import decimal
import itertools
import math
import textwrap
from typing import Any, ClassVar

import jax
import numpy as np

from jaxbandit._src.core.pytree import Node
from jaxbandit._src.core.status import Status

_DIGITS = 6
_WIDTH = 88
#: An array with more entries than this is summarised.
_MOST_SHOWN = 30
_LABELS = [status.label for status in Status]
#: The fields that are proved bounds. Rounding one inwards would claim too much.
OUTWARDS = {
    "bound": decimal.ROUND_FLOOR,
    "lower": decimal.ROUND_FLOOR,
    "upper": decimal.ROUND_CEILING,
}


class Result(Node):
    """A pytree of arrays with leading batch axes, which prints readably and converts to a table."""

    #: The field whose axes are the table's rows. By default, the leading axes that all share.
    row_field: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        # A dataclass writes its own __repr__ unless the class itself has one.
        cls.__repr__ = cls.__repr__  # type: ignore[method-assign]
        super().__init_subclass__()

    def __repr__(self) -> str:
        fields = _fields(self)
        margin = 4 + max(map(len, fields), default=0)
        lines = [type(self).__name__]
        for name, value in fields.items():
            text = textwrap.indent(_describe(name, value, _WIDTH - margin), " " * margin)
            lines.append(f"  {name}".ljust(margin) + text[margin:])
        return "\n".join(lines)

    def to_pandas(self) -> Any:
        """A DataFrame with one row an instance, or for `Runs` one a run. Call it outside `jit`.

        Further axes become columns such as `weights_0`, several batch axes a MultiIndex, and
        statuses their labels.
        """
        import pandas

        fields = {name: value for name, value in _fields(self).items() if _is_data(value)}
        arrays = {name: np.asarray(value) for name, value in fields.items()}
        if self.row_field is None:
            shapes = [arrays[name].shape for name in fields if not isinstance(fields[name], str)]
            shared = itertools.takewhile(
                lambda sizes: len(set(sizes)) == 1, zip(*shapes, strict=False)
            )
            shape = tuple(sizes[0] for sizes in shared)
        else:
            shape = arrays[self.row_field].shape
        for name, array in arrays.items():
            array = array.reshape(array.shape + (1,) * (len(shape) - array.ndim))
            trailing = array.shape[len(shape) :]
            rows = np.broadcast_to(array, shape + trailing)
            arrays[name] = rows.reshape(math.prod(shape), *trailing)
        index = pandas.MultiIndex.from_product([*map(range, shape)]) if len(shape) > 1 else None
        return data_frame(arrays, index)


def data_frame(arrays: dict[str, np.ndarray], index: Any) -> Any:
    """Arrays `(N, ...)` as a DataFrame with a column an entry, and statuses as their labels."""
    import pandas

    columns: dict[str, Any] = {
        "_".join([name, *map(str, position)]): rows[:, *position]
        for name, rows in arrays.items()
        for position in np.ndindex(rows.shape[1:])
    }
    if "status" in columns:
        columns["status"] = pandas.Categorical.from_codes(columns["status"], pandas.Index(_LABELS))
    return pandas.DataFrame(columns, index=index)


def _fields(result: Any) -> dict[str, Any]:
    """The fields that hold something, the status last."""
    names = sorted((field.name for field in dataclasses.fields(result)), key="status".__eq__)
    values = {name: getattr(result, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _is_data(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray | np.generic | float | int | str)


def _has_numbers(value: Any) -> bool:
    """Whether the entries can be read here. A pytree's leaves may be anything at all."""
    if isinstance(value, jax.Array):
        hidden = isinstance(value, jax.core.Tracer) or value.is_deleted()
        if hidden or not value.is_fully_addressable:
            return False
    return _is_data(value) and np.asarray(value).dtype.kind in "biuf"


def _describe(name: str, value: Any, width: int) -> str:
    if isinstance(value, Node):
        parts = (
            f"{field}={_describe(field, part, width)}" for field, part in _fields(value).items()
        )
        return f"{type(value).__name__}({', '.join(parts)})"
    if not _has_numbers(value):
        return str(value)
    array = np.asarray(value)
    is_status = name == "status" and bool(np.isin(array, range(len(_LABELS))).all())

    def spell(entry: Any) -> str:
        return _LABELS[int(entry)] if is_status else _number(entry, OUTWARDS.get(name))

    if array.size <= (1 if is_status else _MOST_SHOWN):
        return np.array2string(array, width, formatter={"all": spell}, threshold=_MOST_SHOWN)
    if is_status:
        counts = zip(*np.unique(array, return_counts=True), strict=True)
        parts = (f"{count:,} {spell(code)}" for code, count in counts)
        return f"shape {array.shape}: {', '.join(parts)}"
    if array.dtype == bool:
        return f"shape {array.shape}: {array.sum():,} of {array.size:,} true"
    known = array[~np.isnan(array)]
    summary = [f"{spell(known.min())} to {spell(known.max())}"] if known.size else []
    if missing := array.size - known.size:
        summary.append(f"{missing:,} NaN")
    return f"shape {array.shape}: {', '.join(summary)}"


def _number(value: Any, rounding: str | None) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if rounding and math.isfinite(value):
        value = decimal.Context(_DIGITS, rounding).create_decimal_from_float(float(value))
    return f"{float(value):.{_DIGITS}g}"

"""Small arrays with each entry in a register of its own, and the operations that arrange them.

Such an array is a NumPy array of objects. Each is a scalar that all threads share, or a column with
one value a thread.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Registers = np.ndarray

#: Each entry is compiled in each of its uses, and a table's in each look-up.
_MOST_ENTRIES, _LONGEST_TABLE = 1024, 32


def registers(shape: tuple[int, ...], entry: Callable[[tuple[int, ...]], Any]) -> Registers:
    """An array whose entry at each index is `entry(index)`."""
    if math.prod(shape) > _MOST_ENTRIES:
        raise NotImplementedError(f"a kernel cannot hold an array of shape {shape}")
    entries = np.empty(shape, object)
    for index in np.ndindex(shape):
        entries[index] = entry(index)
    return entries


def constant(value: Any) -> Registers:
    """A NumPy array's own numbers."""
    if isinstance(value, jax.core.Tracer):
        raise NotImplementedError("a kernel cannot close over a traced array: make it a parameter")
    value = np.asarray(value)
    return registers(value.shape, value.__getitem__)


def each_entry(function: Callable[..., Any], *arrays: Registers) -> Registers:
    """Apply a function entry by entry, once for entries that a broadcast has repeated."""
    spread, done = np.broadcast_arrays(*arrays), {}

    def entry(index: tuple[int, ...]) -> Any:
        entries = [array[index] for array in spread]
        if (key := tuple(map(id, entries))) not in done:
            shape = max((each.shape for each in entries), key=len)
            done[key] = function(
                *(each if each.shape == shape else lax.broadcast(each, shape) for each in entries)
            )
        return done[key]

    return registers(spread[0].shape, entry)


def fold(pair: Callable[[Any, Any], Any], array: Registers, axes: Sequence[int]) -> Registers:
    """Reduce some axes, a pair of entries at a time."""
    rows = np.moveaxis(array, axes, range(len(axes)))
    rows = rows.reshape(-1, *rows.shape[len(axes) :])
    return functools.reduce(
        functools.partial(each_entry, pair), (rows[k, ...] for k in range(len(rows)))
    )


def pick(index: Any, cases: Sequence[Any]) -> Any:
    """`cases[index]`, the index clipped. Registers cannot be indexed."""
    chosen = cases[0]
    for place, case in enumerate(cases[1:], 1):
        chosen = jnp.where(index >= place, case, chosen)
    return chosen


def _broadcast(output: Any, array: Registers, *, broadcast_dimensions: Any, **_: Any) -> Registers:
    added = [axis for axis in range(output.ndim) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(array, added), output.shape)


def _reshape(output: Any, array: Registers, *, dimensions: Any, **_: Any) -> Registers:
    return (array if dimensions is None else array.transpose(dimensions)).reshape(output.shape)


def _slice(
    _: Any, array: Registers, *, start_indices: Any, limit_indices: Any, strides: Any
) -> Any:
    where: Any = (..., *map(slice, start_indices, limit_indices, strides or [1] * array.ndim))
    return array[where]


def _iota(output: Any, *, dimension: int, **_: Any) -> Registers:
    return constant(np.indices(output.shape, output.dtype)[dimension])


def _first_largest(output: Any, array: Registers, *, axes: Any, **_: Any) -> Registers:
    rows = np.moveaxis(array, axes[0], -1)

    def place(index: tuple[int, ...]) -> Any:
        largest, found = rows[index][0], output.dtype.type(0)
        for at, value in enumerate(rows[index][1:], 1):
            ahead = value if value.dtype == bool else value > largest
            ahead = ahead & ~largest if value.dtype == bool else ahead
            largest = jnp.where(ahead, value, largest)
            found = jnp.where(ahead, output.dtype.type(at), found)
        return found

    return registers(output.shape, place)


def _gather(
    output: Any, array: Registers, places: Registers, *, dimension_numbers: Any, **options: Any
) -> Registers:
    """Single entries along one axis, as `take` and `take_along_axis` ask for."""
    offsets, collapsed, (axis, *others), batched, batched_places = dimension_numbers
    if others or options["slice_sizes"][axis] != 1:
        raise NotImplementedError("a kernel cannot hold this form of indexing")
    if array.shape[axis] > _LONGEST_TABLE:
        raise NotImplementedError(f"a kernel cannot hold a table of over {_LONGEST_TABLE} entries")

    def entry(index: tuple[int, ...]) -> Any:
        batch = [at for dimension, at in enumerate(index) if dimension not in offsets]
        shifts = (index[dimension] for dimension in offsets)
        fixed = dict.fromkeys(collapsed, 0)
        fixed.update(
            (own, batch[other]) for own, other in zip(batched, batched_places, strict=True)
        )
        row: list[Any] = [fixed[k] if k in fixed else next(shifts) for k in range(array.ndim)]
        row[axis], place = slice(None), places[*batch, 0]
        found = pick(place, list(array[*row]))
        if options["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
            return found
        inside = (place >= 0) & (place < array.shape[axis])
        return jnp.where(inside, found, output.dtype.type(options["fill_value"]))

    return registers(output.shape, entry)


#: The operations that arrange entries, as functions of the output's type, operands and options.
MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
    "iota": _iota,
    "gather": _gather,
    "argmax": _first_largest,
    "squeeze": lambda output, array, **_: array.reshape(output.shape),
    "transpose": lambda _, array, permutation: array.transpose(permutation),
    "concatenate": lambda _, *arrays, dimension: np.concatenate(arrays, dimension),
    "stack": lambda _, *arrays, axis: np.stack(arrays, axis),
    "unstack": lambda output, array, axis: [
        part.reshape(output.shape) for part in np.split(array, array.shape[axis], axis)
    ],
    "split": lambda _, array, sizes, axis: np.split(array, np.cumsum(sizes)[:-1], axis),
}
FOLDS = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}

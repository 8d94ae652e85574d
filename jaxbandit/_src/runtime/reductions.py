"""Reductions, look-ups and ranks over the arms that stay fast when those are few.

Comparisons and selections then do the work. A CPU vectorises those over a large batch, and no sort
or gather. The functions of rows take arrays `(rows, instances)`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.tracing import for_a_kernel, for_an_accelerator

#: Up to here a reduction is written out, so that it fuses with its inputs. XLA would hand it to a
#: library on the CPU, which is slow on a short axis.
MOST_ARMS_UNROLLED = 32


def arm_sum(values: Array, axis: int = 0, *, keepdims: bool = False) -> Array:
    """The sum over the arms. Booleans are counted."""
    values = values.astype(jnp.int32) if values.dtype == bool else values
    whole = functools.partial(jnp.sum, dtype=values.dtype)
    if for_a_kernel.value:
        return whole(values, axis, keepdims=keepdims)
    return _reduce(whole, lax.add, values, axis, keepdims)


def arm_max(values: Array, among: Array, axis: int = 0, *, keepdims: bool = False) -> Array:
    """The largest value of the arms `among`. A NaN may be passed over."""
    floating = jnp.issubdtype(values.dtype, jnp.floating)
    values = jnp.where(among, values, -jnp.inf if floating else jnp.iinfo(values.dtype).min)
    whole = functools.partial(_extreme_along, largest=True)
    return _reduce(whole, lambda a, b: lax.select(lax.gt(b, a), b, a), values, axis, keepdims)


def arm_min(values: Array, among: Array, axis: int = 0, *, keepdims: bool = False) -> Array:
    """The least float of the arms `among`. A NaN may be passed over."""
    values = jnp.where(among, values, jnp.inf)
    whole = functools.partial(_extreme_along, largest=False)
    return _reduce(whole, lambda a, b: lax.select(lax.lt(b, a), b, a), values, axis, keepdims)


def min_or_nan(values: Array, axis: int | None = None) -> Array:
    """`jnp.min`, which on a CPU passes over a NaN once the array, or its batch, is large."""
    return _extreme_or_nan(values, axis, largest=False)


def max_or_nan(values: Array, axis: int | None = None) -> Array:
    """`jnp.max`, likewise."""
    return _extreme_or_nan(values, axis, largest=True)


def _extreme_or_nan(values: Array, axis: int | None, *, largest: bool) -> Array:
    extreme = _extreme_along(values, axis, largest=largest)
    if for_a_kernel.value:
        return extreme
    return extreme * jnp.where(jnp.any(jnp.isnan(values), axis), jnp.nan, 1).astype(values.dtype)


def _extreme_along(
    values: Array, axis: int | None, *, largest: bool, keepdims: bool = False
) -> Array:
    if for_a_kernel.value or not jnp.issubdtype(values.dtype, jnp.floating):
        return (jnp.max if largest else jnp.min)(values, axis, keepdims=keepdims)
    if axis is None:
        return _extreme(jnp.ravel(values), largest)
    extreme = _extreme(jnp.moveaxis(values, axis, -1), largest)
    return jnp.expand_dims(extreme, axis) if keepdims else extreme


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _extreme(rows: Array, largest: bool) -> Array:
    return (jnp.max if largest else jnp.min)(rows, -1)


@_extreme.defjvp
def _extreme_jvp(largest: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Ties share equally, as in JAX's rule, but one entry is chosen by its place.

    JAX's rule looks for the entries that equal the extreme. XLA may compute them anew for that,
    with other rounding, and then finds none: the derivative is 0.
    """
    (rows,), (changes,) = primals, tangents
    extreme, keys = _extreme(rows, largest), -rows if largest else rows
    place = jnp.argmin(jnp.where(jnp.isnan(keys), jnp.inf, keys), -1, keepdims=True)
    first = lax.broadcasted_iota(place.dtype, rows.shape, rows.ndim - 1) == place
    tied = (rows == extreme[..., None]) & ~first
    share = 1 / (1 + jnp.sum(tied, -1, dtype=rows.dtype))
    own, others = (jnp.sum(jnp.where(among, changes, 0), -1) for among in (first, tied))
    return extreme, share * own + share * others


def _reduce(
    whole: Callable[..., Array], pair: Callable[..., Array], x: Array, axis: int, keepdims: bool
) -> Array:
    if x.shape[axis] > MOST_ARMS_UNROLLED or (axis and for_an_accelerator()):
        return whole(x, axis, keepdims=keepdims)
    slices = [lax.index_in_dim(x, k, axis, keepdims) for k in range(x.shape[axis])]
    return functools.reduce(pair, slices)


def row_numbers(values: Array) -> Array:
    """The index of each entry along the first axis."""
    return lax.broadcasted_iota(jnp.int32, values.shape, 0)


def take_rows(values: Array, index: Array) -> Array:
    """`values[index[r, b], b]`. An index beyond either end takes that end."""
    if len(values) > MOST_ARMS_UNROLLED:
        return jnp.take_along_axis(values, jnp.maximum(index, 0), 0, mode="clip")
    taken = jnp.broadcast_to(values[:1], index.shape)
    for row in range(1, len(values)):
        taken = jnp.where(index >= row, values[row : row + 1], taken)
    return taken


def sum_rows(values: Array) -> Array:
    """The sum over the first axis. Rows are added in pairs, since in turn small ones are lost."""
    while len(values) > MOST_ARMS_UNROLLED:
        half = len(values) // 2
        values = jnp.concatenate([values[:half] + values[half : 2 * half], values[2 * half :]])
    return _add_as_tree([lax.index_in_dim(values, k, 0, False) for k in range(len(values))])


def _add_as_tree(rows: list[Array]) -> Array:
    half = len(rows) // 2
    return _add_as_tree(rows[:half]) + _add_as_tree(rows[half:]) if half else rows[0]


def stable_ranks(keys: Array) -> Array:
    """The place of each row in a stable ascending sort. The keys must hold no NaN."""
    if len(keys) > MOST_ARMS_UNROLLED:
        return inverse_order(jnp.argsort(keys, axis=0))
    rows = row_numbers(keys)
    earlier = rows[:, None] < rows
    return arm_sum((keys[:, None] < keys) | (earlier & (keys[:, None] == keys)))


def inverse_order(order: Array) -> Array:
    """The inverse of each column's permutation."""
    if len(order) > MOST_ARMS_UNROLLED:
        return jnp.argsort(order, axis=0).astype(jnp.int32)
    rows = row_numbers(order)
    return arm_sum(jnp.where(order[:, None] == rows, rows[:, None], 0))

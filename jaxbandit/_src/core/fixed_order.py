"""Sums by index that give the same bits at every run.

An accelerator adds the entries of a repeated index atomically, in whatever order they arrive. That
holds for `.at[index].add`, and for the gradient of `values[index]`. A CPU adds them in turn.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.tracing import for_an_accelerator

#: Up to so many places, every entry is compared with each. Beyond, the entries are sorted.
_MOST_PLACES_COMPARED = 64


def sum_by_index(entries: Array, index: Array, size: int) -> Array:
    """`zeros(size).at[index].add(entries)`. An index of `size` or more drops its entry.

    `entries` has the axes of `index`, and then any others, which the result keeps.
    """
    rest = entries.shape[index.ndim :]
    zeros = jnp.zeros((size, *rest), entries.dtype)
    if not (for_an_accelerator() and index.size):
        return zeros.at[index].add(entries, mode="drop")
    entries, index = entries.reshape(index.size, *rest), index.ravel()
    if size <= _MOST_PLACES_COMPARED:
        chosen = _widened(index[:, None] == jnp.arange(size), len(rest))
        return jnp.sum(jnp.where(chosen, entries[:, None], 0), axis=0)
    order, starts, ends = _runs(index)
    totals = _running_totals(_gather_once(entries, order), starts)
    return zeros.at[_only(ends, index[order], size)].set(totals, mode="drop", unique_indices=True)


def gather(values: Array, index: Array) -> Array:
    """`values[index]`, for indices from 0 up, which may be repeated."""
    values = jnp.asarray(values)
    return _gather(values, jnp.asarray(index)) if for_an_accelerator() else values[index]


@jax.custom_jvp
def _gather(values: Array, index: Array) -> Array:
    return values[index]


@_gather.defjvp
def _gather_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """Take the tangent by steps that read no entry twice, so that their transposes add to none."""
    taken, change = _gather(*primals), tangents[0]
    size, index = len(change), jnp.minimum(primals[1].ravel(), len(change) - 1)
    if size <= _MOST_PLACES_COMPARED or not index.size:
        chosen = _widened(index[:, None] == jnp.arange(size), change.ndim - 1)
        return taken, jnp.sum(jnp.where(chosen, change, 0), axis=1).reshape(taken.shape)
    order, starts, _ = _runs(index)
    copies = _running_totals(_gather_once(change, _only(starts, index[order], size)), starts)
    return taken, _gather_once(copies, jnp.argsort(order)).reshape(taken.shape)


def _runs(index: Array) -> tuple[Array, Array, Array]:
    """The order that sorts the index, and where in it each run of one value starts and ends."""
    order, edge = jnp.argsort(index), jnp.ones(1, bool)
    changes = jnp.diff(index[order]) != 0
    return order, jnp.concatenate([edge, changes]), jnp.concatenate([changes, edge])


def _only(kept: Array, index: Array, size: int) -> Array:
    """The indices that are kept and in range. The others become distinct ones out of range."""
    return jnp.where(kept & (index < size), index, size + jnp.arange(index.size, dtype=index.dtype))


def _gather_once(values: Array, index: Array) -> Array:
    # Under `vmap`, values that all instances share would be read once an instance. They become
    # each instance's own first.
    own = jnp.where(index[0] >= 0, values, 0)
    return own.at[index].get(mode="fill", fill_value=0, unique_indices=True)


def _running_totals(values: Array, starts: Array) -> Array:
    """Cumulative sums that begin again at each start, added as a fixed tree."""

    def add(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return jnp.where(right[1], right[0], left[0] + right[0]), left[1] | right[1]

    return lax.associative_scan(add, (values, _widened(starts, values.ndim - 1)))[0]


def _widened(flags: Array, axes: int) -> Array:
    return flags.reshape(flags.shape + (1,) * axes)

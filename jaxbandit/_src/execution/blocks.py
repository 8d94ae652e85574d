"""Cutting a batch into blocks that are worked on one after another."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.execution.cores import is_split_by_xla

T = TypeVar("T")
R = TypeVar("R")

#: An accelerator needs blocks this many times larger than a CPU's to be kept busy.
_ACCELERATOR_FACTOR = 1024
#: The largest array whose steps XLA does not split, and the instances that fill a CPU's vector.
_MOST_BYTES_UNSPLIT, _VECTOR = 2560, 8


def small_if_split(cpu_block: int, entries: int, dtype: Any) -> int:
    """The block for a solver whose working arrays have so many `entries` an instance.

    Under a user's `jit`, XLA shares each step on a cached block among the cores, which costs twice
    what the step does. It leaves a small enough block alone.
    """
    small = _MOST_BYTES_UNSPLIT // (entries * jnp.dtype(dtype).itemsize) // _VECTOR * _VECTOR
    return small if small and is_split_by_xla() else cpu_block


def map_blocks(function: Callable[[T], R], batch: T, cpu_block: int) -> R:
    """Apply a function of flat batches to about `cpu_block` instances at a time.

    A block stays in the cache, bounds the memory, and is all that a slow instance holds up.
    """
    size = len(jax.tree.leaves(batch)[0])
    block = max(cpu_block, 1) * (1 if jax.default_backend() == "cpu" else _ACCELERATOR_FACTOR)
    if size <= block:
        return function(batch)
    count = -(-size // block)
    block = -(-size // count)

    def take(start: Any) -> T:
        return jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, block), batch)

    def fill(index: Array, results: R) -> R:
        # The last block overlaps the one before, so that no padding is needed.
        start = jnp.minimum(index * block, size - block)
        return jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, start, 0),
            results,
            traced_once(take(start)),
        )

    traced_once = jax.jit(function)
    shapes = jax.eval_shape(traced_once, take(0))
    empty = jax.tree.map(lambda part: jnp.zeros((size, *part.shape[1:]), part.dtype), shapes)
    return lax.fori_loop(0, count, fill, empty)

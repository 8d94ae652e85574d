"""Cutting a batch into blocks that are worked on one after another."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.execution.cores import is_split_by_xla, num_cores

T = TypeVar("T")
R = TypeVar("R")

#: An accelerator needs blocks this many times larger than a CPU's to be kept busy.
_ACCELERATOR_FACTOR = 1024
#: The largest array whose steps XLA does not split, and the instances that fill a CPU's vector.
_MOST_BYTES_UNSPLIT, _VECTOR = 2560, 8
#: A core's share of a block that is worth splitting.
_SLAB_ENTRIES = 1 << 15


def block_for(batch: Array, cached_block: int) -> int:
    """The block for a solver whose working arrays are like `batch` `(B, K)`.

    Under a user's `jit`, XLA shares each step among the cores. On a block that fits the cache that
    costs twice what the step does, so the block is then too small to be split, or worth splitting.
    """
    if not is_split_by_xla():
        return cached_block
    if batch.size >= _SLAB_ENTRIES:
        return _most_slabs() * _SLAB_ENTRIES // batch.shape[1]
    small = _MOST_BYTES_UNSPLIT // (batch.shape[1] * batch.dtype.itemsize) // _VECTOR * _VECTOR
    return small or cached_block


def slabs_of(block: Array) -> int:
    """The length of a first axis along which XLA can split a block `(B, K)` evenly at each step."""
    worth_it = block.size >= _SLAB_ENTRIES and is_split_by_xla()
    return math.gcd(len(block), _most_slabs()) if worth_it else 1


def map_blocks(function: Callable[[T], R], batch: T, cpu_block: int) -> R:
    """Apply a function of flat batches to about `cpu_block` instances at a time.

    A block stays in the cache, bounds the memory, and is all that a slow instance holds up.
    """
    size = len(jax.tree.leaves(batch)[0])
    block = max(cpu_block, 1) * (1 if jax.default_backend() == "cpu" else _ACCELERATOR_FACTOR)
    if size <= block:
        return function(batch)
    count = -(-size // block)
    even = -(-size // count)
    block = even if even < 4 * _VECTOR else min(-(-even // _VECTOR) * _VECTOR, size)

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


def _most_slabs() -> int:
    return min(1 << (num_cores().bit_length() - 1), _VECTOR)

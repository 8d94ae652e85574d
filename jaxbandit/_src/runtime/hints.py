"""Making XLA store a value that it would otherwise work out again in each of its uses."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxbandit._src.core.tracing import for_a_kernel

T = TypeVar("T")
R = TypeVar("R")


def computed_once(values: T, word: Array) -> T:
    """The values, unchanged. `word` is any unsigned integer that is not known at compile time.

    The CPU compiler fuses through barriers. It does respect a branch, here on a condition that it
    cannot see to be always true.
    """
    if for_a_kernel.value:
        return values
    # Under `vmap`, a condition that is each lane's own would turn the branch into a selection.
    always = (lax.optimization_barrier(largest_in_batch(word)) | np.uint32(1)) > 0

    def through_branch(values: T) -> T:
        return lax.cond(always, lambda: values, lambda: jax.tree.map(jnp.zeros_like, values))

    return lax.platform_dependent(values, cpu=through_branch, default=lax.optimization_barrier)


@custom_vmap
def largest_in_batch(count: Array) -> Array:
    """A scalar; under `vmap` the largest of them, so that the lanes share a loop's counter."""
    return count


@largest_in_batch.def_vmap
def _largest_of(_size: int, _batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return largest_in_batch(jnp.max(counts, initial=0)), False


def where_wanted(function: Callable[..., Array], *operands: Any) -> Array:
    """An elementwise function, whose result means nothing unless its last operand is true.

    A kernel then has its code once, and not once an entry, and skips what is not wanted.
    """
    shape = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(operands)))
    if not for_a_kernel.value or (count := math.prod(shape)) == 1:
        return function(*operands)

    def entries(index: Array) -> Any:
        def own(leaf: Array) -> Array:
            if leaf.size == 1:
                return leaf.reshape(())
            return lax.dynamic_index_in_dim(jnp.broadcast_to(leaf, shape).ravel(), index, 0, False)

        return jax.tree.map(own, operands)

    traced_once = jax.jit(function)
    zero = jnp.zeros_like(traced_once.eval_shape(*entries(jnp.int32(0))))

    def fill(index: Array, results: Array) -> Array:
        own = entries(index)
        found = lax.cond(own[-1], traced_once, lambda *_: zero, *own)
        return lax.dynamic_update_index_in_dim(results, found, index, 0)

    results = lax.fori_loop(jnp.int32(0), jnp.int32(count), fill, jnp.zeros(count, zero.dtype))
    return results.reshape(shape)


def unfolded(tree: T) -> T:
    """The same arrays. XLA would spend seconds on a constant's copies for a whole batch."""

    def hide(leaf: Array) -> Array:
        return leaf if isinstance(leaf, jax.core.Tracer) else lax.optimization_barrier(leaf)

    return jax.tree.map(hide, tree)


def unless_idle(busy: Array, function: Callable[[T], R], operands: T) -> R:
    """`function(operands)` if `busy`, and zeros otherwise.

    The branch also makes XLA store the operands. It would otherwise recompute them in each of
    their uses, and on the CPU a transposition or a selection there stops vectorisation.
    """
    if for_a_kernel.value:
        return function(operands)
    traced_once = jax.jit(function)
    shapes = jax.eval_shape(traced_once, operands)
    return lax.cond(busy, traced_once, lambda _: jax.tree.map(jnp.zeros_like, shapes), operands)

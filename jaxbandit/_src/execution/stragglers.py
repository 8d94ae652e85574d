"""Giving the few instances that a fast method left over to a slow one."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")
R = TypeVar("R")


def redo_where(left: Array, function: Callable[[T], R], batch: T, results: R, block: int) -> R:
    """The `results` of a flat batch, with those of `function` for the instances `left` `(B,)`.

    They are gathered `block` at a time, so the others cost nothing.
    """
    size = len(left)
    if not size:
        return results
    block = max(min(block, size), 1)

    def redo(state: tuple[Array, R]) -> tuple[Array, R]:
        left, results = state
        order = jnp.cumsum(left, dtype=jnp.int32)
        # A short last block repeats its last instance, and the repeats are not written back.
        ranks = jnp.arange(1, block + 1, dtype=jnp.int32)
        chosen = jnp.searchsorted(order, jnp.minimum(ranks, order[-1]))
        places = jnp.where(ranks <= order[-1], chosen, size)
        found = function(jax.tree.map(lambda leaf: leaf[chosen], batch))
        merged = jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), results, found)
        return left & (order > block), merged

    return lax.while_loop(lambda state: jnp.any(state[0]), redo, (left, results))[1]

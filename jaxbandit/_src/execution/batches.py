"""Letting a function of flat batches see the axis of a `vmap` as more of its batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap


def absorbing_vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, whose arrays all have a first axis of instances, without derivatives.

    It chooses its layout and its blocks by the whole batch, of which `vmap` would show it one row.
    """
    absorbing = custom_vmap(function)

    @absorbing.def_vmap
    def merged(count: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        def spread(array: Array, outer: bool) -> Array:
            return array if outer else jnp.broadcast_to(array, (count, *array.shape))

        whole = jax.tree.map(spread, arguments, tuple(batched))
        size = jax.tree.leaves(whole)[0].shape[1]
        results = absorbing(*jax.tree.map(lambda x: x.reshape(count * size, *x.shape[2:]), whole))
        results = jax.tree.map(lambda x: x.reshape(count, size, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return absorbing

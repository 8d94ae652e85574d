"""Better ways than `vmap`'s own to take a user's `vmap` of a function without derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap, sequential_vmap


def absorbing_vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, whose arrays all have a first axis of instances, without derivatives.

    It chooses its layout and its blocks by the whole batch, of which `vmap` would show it one row.
    """
    traced_once = jax.jit(function)
    absorbing = custom_vmap(traced_once)

    @absorbing.def_vmap
    def merged(count: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        def spread(array: Array, outer: bool) -> Array:
            return array if outer else jnp.broadcast_to(array, (count, *array.shape))

        whole = jax.tree.map(spread, arguments, tuple(batched))
        size = jax.tree.leaves(whole)[0].shape[1]
        results = absorbing(*jax.tree.map(lambda x: x.reshape(count * size, *x.shape[2:]), whole))
        results = jax.tree.map(lambda x: x.reshape(count, size, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return _unless_it_captures(absorbing, traced_once)


def in_turn_under_vmap(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, of which `vmap` makes a loop."""
    traced_once = jax.jit(function)
    return _unless_it_captures(sequential_vmap(traced_once), traced_once)


def _unless_it_captures(custom: Callable[..., Any], plain: Callable[..., Any]) -> Any:
    """A custom rule cannot see a tracer that a user's class closes over."""

    def call(*arguments: Any) -> Any:
        constants = jax.make_jaxpr(plain)(*arguments).consts
        captures = any(isinstance(each, jax.core.Tracer) for each in constants)
        return (plain if captures else custom)(*arguments)

    return call

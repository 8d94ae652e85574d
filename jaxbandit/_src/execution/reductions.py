"""Reductions over the arms that stay fast when the arms are few and the batch is large."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

_LONGEST_UNROLLED = 16


def _reduce(whole: Callable[..., Array], pair: Callable[..., Array], x: Array, axis: int) -> Array:
    # XLA hands a CPU reduction to a library, which is slow on a short axis and fuses with nothing.
    if x.shape[axis] > _LONGEST_UNROLLED or jax.default_backend() != "cpu":
        return whole(x, axis, keepdims=True)
    slices = [lax.slice_in_dim(x, k, k + 1, axis=axis) for k in range(x.shape[axis])]
    return functools.reduce(pair, slices)


def arm_sum(x: Array, axis: int) -> Array:
    """The sum of floats along an axis, which is kept with length 1."""
    return _reduce(jnp.sum, lax.add, x, axis)


def arm_min(x: Array, axis: int) -> Array:
    """The minimum along an axis, which is kept with length 1. A NaN may be passed over."""
    return _reduce(jnp.min, lambda a, b: jnp.where(b < a, b, a), x, axis)


def arm_max(x: Array, axis: int) -> Array:
    """The maximum along an axis, which is kept with length 1. A NaN may be passed over."""
    return _reduce(jnp.max, lambda a, b: jnp.where(b > a, b, a), x, axis)

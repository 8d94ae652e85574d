"""Normal, exponential and gamma draws whose tails float32 does not cut short."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.numerics.elementary import by_precision, entropy_gap, log_ratio, polynomial
from jaxbandit._src.numerics.streams import Stream, to_uniform

_ANGLE_BITS = 22


def log(x: Array) -> Array:
    """The logarithm of a positive normal float, in a form that the CPU vectorises."""
    return log_ratio(x, jnp.ones_like(x), x - 1) if x.dtype == jnp.float64 else jnp.log(x)


def until_accepted(
    attempt: Callable[[Stream], tuple[Array, Array]], random: Stream, first: Array, wanted: Array
) -> Array:
    """Replace `first`, where `wanted`, by the first accepted value of `attempt`.

    A lane's attempts are numbered, so its result does not depend on the lanes beside it.
    """

    def again(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tries, values, pending = carry
        proposal, accepted = attempt(random.fold(tries))
        return tries + 1, jnp.where(pending, proposal, values), pending & ~accepted

    start = (jnp.int32(0), first, jnp.broadcast_to(wanted, first.shape))
    return lax.while_loop(lambda carry: jnp.any(carry[2]), again, start)[1]


def normal(random: Stream, dtype: Any) -> Array:
    """Box and Muller's transform. The radius has 42 bits, and reaches 7.7 standard deviations."""
    high, low = random.bits()
    spare = np.uint32(1 << (_ANGLE_BITS - 1))
    radius = jnp.sqrt(
        -2 * log(to_uniform(high, (low >> _ANGLE_BITS << _ANGLE_BITS) | spare, dtype))
    )
    turn = (low & ((1 << _ANGLE_BITS) - 1)).astype(jnp.int32).astype(dtype)
    angle = (turn + (0.5 - 2 ** (_ANGLE_BITS - 1))) * (math.pi / 2**_ANGLE_BITS)
    terms = range(by_precision(dtype, 7, 11))
    sine = [(-1) ** term / math.factorial(2 * term + 1) for term in terms]
    return radius * angle * polynomial(angle * angle, sine)


def exponential(random: Stream, dtype: Any) -> Array:
    """A draw of mean 1, which reaches 45."""
    return -log(random.uniform(dtype))


def gamma_excess(random: Stream, counts: Array, wanted: Array, dtype: Any) -> Array:
    """The sum of `counts` exponential draws, less `counts` (Marsaglia and Tsang, 2000).

    The test of acceptance is written as a divergence, which does not cancel for large counts.
    """
    shape = jnp.maximum(counts, 1).astype(dtype) - 1 / 3

    def attempt(random: Stream) -> tuple[Array, Array]:
        gaussian = normal(random.fold(0), dtype)
        root = gaussian / (3 * jnp.sqrt(shape))
        inside = root > -1
        growth = root * (3 + root * (3 + root))
        cube = jnp.where(inside, 1 + root, 1) ** 3
        penalty = shape * entropy_gap(jnp.ones_like(cube), cube, -growth) - gaussian**2 / 2
        return shape * growth - 1 / 3, inside & (exponential(random.fold(1), dtype) >= penalty)

    lanes = jnp.broadcast_shapes(random.shape, counts.shape, wanted.shape)
    return until_accepted(attempt, random, jnp.zeros(lanes, dtype), wanted & (counts > 0))

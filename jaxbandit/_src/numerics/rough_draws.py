"""Random arrays that are good enough for a search, and compile faster than JAX's samplers."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit._src.numerics.streams import Stream


class Draws:
    """Each call gives new numbers, of the shape that its last arguments spell."""

    def __init__(self, key: Array, dtype: Any) -> None:
        self._stream, self._dtype, self._uses = Stream.from_key(key, jnp.zeros(())), dtype, 0

    def uniform(self, *shape: int) -> Array:
        """Between 0 and 1, with 24 bits."""
        self._uses += 1
        runs = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
        word = self._stream.fold(self._uses)._replace(runs=runs).bits()[0]
        return ((word >> 8).astype(jnp.int32).astype(self._dtype) + 0.25) * 2.0**-24

    def normal(self, *shape: int) -> Array:
        """Of mean 0 and variance 1, but logistic."""
        draw = jnp.minimum(self.uniform(*shape), 1 - 2.0**-24).astype(jnp.float32)
        return (jnp.log(draw / (1 - draw)) * (math.sqrt(3) / math.pi)).astype(self._dtype)

    def log_uniform(self, low: float, high: float, *shape: int) -> Array:
        """Uniform in the logarithm."""
        return low * jnp.exp(self.uniform(*shape) * math.log(high / low))

    def below(self, limit: int, *shape: int) -> Array:
        """Integers from 0 to `limit` - 1."""
        return jnp.minimum((self.uniform(*shape) * limit).astype(jnp.int32), limit - 1)

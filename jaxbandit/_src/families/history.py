"""Counts and sums of rewards, kept so that empirical means compare exactly."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.numerics.exact_counts import fraction_digits, split_product


class History(NamedTuple):
    """The pulls of each arm and what they paid. Arrays are `(K,)`, or `(K, R)` for R runs.

    Attributes:
        counts: the pulls.
        excess: the sum of the rewards less counts * origin. It is an integer for discrete arms.
        origin: 0 for discrete arms. Gaussian and exponential sums are kept relative to the true
            mean, since float32 would lose the noise of 1e9 pulls. It is not for algorithms.
    """

    counts: Array
    excess: Array
    origin: Array

    @property
    def discrete(self) -> bool:
        """Whether the sums are integers."""
        return bool(jnp.issubdtype(self.excess.dtype, jnp.integer))

    @property
    def sums(self) -> Array:
        """The sum of each arm's rewards, as a float."""
        dtype = self.origin.dtype
        return self.excess.astype(dtype) + self.counts.astype(dtype) * self.origin

    @property
    def means(self) -> Array:
        """The empirical means; 0 for an arm that was never pulled."""
        if self.discrete:
            return self._mean_excess
        return jnp.where(self.counts > 0, self.origin + self._mean_excess, 0)

    @property
    def _mean_excess(self) -> Array:
        dtype = self.origin.dtype
        return self.excess.astype(dtype) / jnp.maximum(self.counts, 1).astype(dtype)

    def surplus(self, level: Array) -> Array:
        """sums - counts * level, without cancellation at any count."""
        dtype = self.origin.dtype
        if not self.discrete:
            return self.excess + self.counts.astype(dtype) * (self.origin - level)
        whole, rest = split_product(self.counts, level, self.excess.dtype)
        # The integers wrap round if the level is far off, and then nothing cancels.
        plain = self.excess.astype(dtype) - self.counts.astype(dtype) * level
        return jnp.where(jnp.abs(plain) < 2**30, (self.excess - whole).astype(dtype) - rest, plain)

    def side(self, level: Array) -> Array:
        """The sign of means - level. A fraction that rounds to the level, as 3/10 to 0.3, is 0."""
        surplus = self.surplus(level)
        if self.discrete:
            spacing = lax.nextafter(jnp.abs(level), jnp.full_like(level, jnp.inf)) - jnp.abs(level)
            level_with = 2 * jnp.abs(surplus) < self.counts.astype(level.dtype) * spacing
            surplus = jnp.where(level_with, 0, surplus)
        return jnp.sign(surplus)

    def ranking(self, *, equal_counts: bool = False) -> tuple[Array, ...]:
        """Keys whose dictionary order is exactly that of the empirical means.

        `equal_counts` promises that only arms with the same count will be compared.
        """
        if self.discrete and equal_counts:
            return (self.excess,)
        if self.discrete:
            return fraction_digits(self.excess, jnp.maximum(self.counts, 1))
        means = self.means
        return means, jnp.where(self.counts > 0, (self.origin - means) + self._mean_excess, 0)

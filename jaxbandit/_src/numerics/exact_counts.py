"""Products and quotients of 31-bit counts, which a float32 cannot hold."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.numerics.elementary import split_halves


def split_product(count: Array, value: Array, integer: Any) -> tuple[Array, Array]:
    """count * value as a whole number of type `integer` and a rest of at most 1/2. Elementwise."""
    digits = [(count & (0xFFF << shift)).astype(value.dtype) for shift in (0, 12)]
    digits.append((count & (0x7F << 24)).astype(value.dtype))
    products = [digit * half for digit in digits for half in split_halves(value)]  # All are exact.
    wholes = [jnp.rint(product) for product in products]
    rest = sum(product - whole for product, whole in zip(products, wholes, strict=True))
    carry = jnp.rint(rest)
    return sum((whole.astype(integer) for whole in wholes), carry.astype(integer)), rest - carry


def fraction_digits(numerator: Array, denominator: Array) -> tuple[Array, Array, Array]:
    """The whole part of a fraction and two words of 31 binary digits. Elementwise.

    Fractions with denominators below 2^31 differ by more than 2^-62, so they compare as these do.
    """
    whole, rest = jnp.divmod(numerator, denominator.astype(numerator.dtype))
    divisor = denominator.astype(jnp.uint32)

    def next_digit(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        word, doubled = pair[0] << 1, pair[1] << 1
        fits = doubled >= divisor
        return word + fits.astype(jnp.uint32), jnp.where(fits, doubled - divisor, doubled)

    empty = jnp.zeros(whole.shape, jnp.uint32)
    first, rest = lax.fori_loop(0, 31, next_digit, (empty, rest.astype(jnp.uint32)))
    second, _ = lax.fori_loop(0, 31, next_digit, (empty, rest))
    return whole, first.astype(jnp.int32), second.astype(jnp.int32)

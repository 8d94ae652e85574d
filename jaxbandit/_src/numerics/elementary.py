"""Elementary functions that keep their relative accuracy where the textbook forms cancel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.polynomial import Chebyshev, Polynomial

from jaxbandit._src.core.tracing import with_fused_products

T = TypeVar("T")

#: Of (atanh(z) / z - 1) / z^2 in z^2, and of (exp(x) - 1) / x.
_ATANH_SERIES = tuple(1 / (2 * term + 3) for term in range(16))
_EXPM1_SERIES = tuple(1 / math.factorial(term + 1) for term in range(18))


def epsilon(like: Any) -> float:
    """The spacing of floats at 1, for an array or a float type."""
    return float(jnp.finfo(like).eps)


def tiny(like: Any) -> float:
    """The least normal float, for an array or a float type. Smaller ones may be flushed to 0."""
    return float(jnp.finfo(like).tiny)


def negligible_weight(like: Any) -> float:
    """What stands in for a weight of 0 where a positive one is needed. Its square is normal."""
    return tiny(like) ** 0.45


def by_precision(like: Any, single: Any, double: Any) -> Any:
    """`single` for float32 and `double` for float64."""
    return double if jnp.finfo(like).bits == 64 else single


def at_least(x: Array, floor: Any) -> Array:
    """`maximum`, but a NaN stays and the whole derivative goes to `x` at equality."""
    return jnp.where(x < floor, floor, x)


def dot(left: Array, right: Array) -> Array:
    """A matrix product with all its digits: accelerators use fewer for float32 unless told."""
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Horner's rule, the constant term first."""
    total = jnp.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@functools.cache
def shortened(coefficients: tuple[float, ...], low: float, high: float, terms: int) -> list[float]:
    """A polynomial of fewer terms that is nearly the best fit from `low` to `high`.

    The constant term stays as it is. The others drop their highest Chebyshev polynomials.
    """
    rest = Polynomial(coefficients[1:]).convert([low, high], Chebyshev).truncate(terms - 1)
    return [coefficients[0], *map(float, rest.convert(kind=Polynomial).coef)]


def left_of_one(shares: T, total: Callable[[T], Array] = jnp.sum) -> Array:  # type: ignore[assignment]
    """1 - total(shares), with all its digits. What is only the shares' own rounding counts as 0."""
    eps = epsilon(jax.tree.leaves(shares)[0])
    # Multiples of eps add up exactly.
    coarse = jax.tree.map(lambda share: jnp.round(share / eps) * eps, shares)
    left = (1 - total(coarse)) - total(jax.tree.map(jnp.subtract, shares, coarse))
    return jnp.where(left > eps / 2, left, 0)


def bits_of(x: Array) -> Array:
    """The integer that has a float's bits."""
    return lax.bitcast_convert_type(x, by_precision(x, jnp.int32, jnp.int64))


def is_denormal(x: Array) -> Array:
    """Whether a float is so small that arithmetic takes it for 0, though it is not."""
    bits = bits_of(jnp.abs(lax.stop_gradient(x)))
    return (bits > 0) & (bits < 1 << jnp.finfo(x.dtype).nmant)


def _leading_field(bits: Array, dtype: Any) -> Array:
    """As a float, the signed integer in the bits that a float has for its sign and exponent."""
    digits = jnp.finfo(dtype).nmant
    if bits.dtype == jnp.int32:
        return (bits >> digits).astype(dtype)
    # Most vector units can neither shift a signed 64-bit integer nor convert one. Raised by 2^11,
    # it is put into the last digits of 2^52.
    raised = lax.shift_right_logical(bits, jnp.int64(digits)) ^ ((1075 << digits) | 2048)
    return lax.bitcast_convert_type(raised, dtype) - (2.0**digits + 2048)


def _reduce_ratio(x: Array, y: Array, difference: Array) -> tuple[Array, Array, Array]:
    """Return n, z and atanh(z) / z - 1, where x / y = 2^n (1 + z) / (1 - z) and |z| <= 0.21.

    Only integer and polynomial steps are used: the quotient cannot overflow, and the CPU
    vectorises them, which it does not do for its own float64 logarithm.
    """
    info = jnp.finfo(x.dtype)
    digits, exponents = info.nmant, (2 * info.maxexp - 1) << info.nmant
    half = 1 << (digits - 1)
    apart = (bits_of(x) + half) - bits_of(y)
    octaves = _leading_field(apart, x.dtype)
    # All is scaled so that x lies in [2, 4): its sums then neither overflow nor are flushed.
    x_bits = (bits_of(x) & ~exponents) | (info.maxexp << digits)
    patterns = x_bits, (x_bits + half) - (apart & (2 * half - 1)), ~bits_of(x) & exponents
    x, y, scale = (lax.bitcast_convert_type(bits, info.dtype) for bits in patterns)
    z = jnp.where(octaves == 0, difference * scale, x - y) / (x + y)
    series = shortened(_ATANH_SERIES, 0, 0.21**2, by_precision(x, 4, 8))
    return octaves, z, z * z * polynomial(z * z, series)


@jax.custom_jvp
@with_fused_products
def log_ratio(x: Array, y: Array, difference: Array) -> Array:
    """log(x / y) for positive normal floats, given an accurate `difference` = x - y."""
    octaves, z, excess = _reduce_ratio(x, y, difference)
    return octaves * math.log(2) + 2 * (z + z * excess)


@log_ratio.defjvp
def _log_ratio_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, y, _), (x_dot, y_dot, _) = primals, tangents
    return log_ratio(*primals), x_dot * (1 / x) - y_dot * (1 / y)


@jax.custom_jvp
@with_fused_products
def entropy_gap(x: Array, y: Array, difference: Array) -> Array:
    """x log(x / y) - x + y for positive normal floats, given an accurate `difference` = x - y.

    The Bernoulli and Poisson divergences are made of it.
    """
    octaves, z, excess = _reduce_ratio(x, y, difference)
    # In halves, since x log(x / y) overflows before the result does.
    near = z * (difference / 2 + x * excess)
    far = x * (octaves * (math.log(2) / 2) + (z + z * excess)) - (x - y) / 2
    return 2 * jnp.where(octaves == 0, near, far)


@entropy_gap.defjvp
def _entropy_gap_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (_, y, difference), (x_dot, y_dot, _) = primals, tangents
    return entropy_gap(*primals), log_ratio(*primals) * x_dot - (difference / y) * y_dot


@jax.custom_jvp
@with_fused_products
def ratio_gap(x: Array, y: Array, difference: Array) -> Array:
    """x / y - 1 - log(x / y) for positive normal floats, given an accurate `difference` = x - y."""
    octaves, z, excess = _reduce_ratio(x, y, difference)
    far = (x - y) / y - log_ratio(x, y, difference)
    return jnp.where(octaves == 0, z * (difference / y - 2 * excess), far)


@ratio_gap.defjvp
def _ratio_gap_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, y, difference), (x_dot, y_dot, _) = primals, tangents
    return ratio_gap(*primals), (difference / y) * (x_dot * (1 / x) - y_dot * (1 / y))


@jax.custom_jvp
@with_fused_products
def exp_and_expm1(x: Array) -> tuple[Array, Array]:
    """exp(x) and exp(x) - 1, for the price of one exponential."""
    power = jnp.exp(x)
    series = shortened(_EXPM1_SERIES, -0.35, 0.35, by_precision(x, 6, 11))
    # Below 0.35 the series is exact to rounding, and above it the subtraction loses under 2 bits.
    return power, jnp.where(jnp.abs(x) < 0.35, x * polynomial(x, series), power - 1)


@exp_and_expm1.defjvp
def _exp_and_expm1_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    values = exp_and_expm1(*primals)
    slope = values[0] * tangents[0]
    return values, (slope, slope)


def split_halves(x: Array) -> tuple[Array, Array]:
    """Split into two floats so short that their products are exact, with or without FMA."""
    info = jnp.finfo(x.dtype)
    high = lax.reduce_precision(x, info.nexp, (info.nmant - 1) // 2)
    return high, x - high


@jax.custom_jvp
def with_value(value: Array, rough: Array) -> Array:
    """`value`, with the derivatives of `rough`: a less accurate form, which may even overflow."""
    return value


@with_value.defjvp
def _with_value_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return with_value(*primals), tangents[1]


@jax.custom_jvp
def one_without_derivative(value: Array) -> Array:
    """1, with a NaN derivative: a factor for results whose derivative would be silently wrong."""
    # Not a constant: under vmap, JAX fails on an unbatched output that has a batched tangent.
    return value**0


one_without_derivative.defjvps(lambda tangent, _one, _value: jnp.nan * tangent)


def without_derivative(results: T, inputs: Any) -> T:
    """The results, their floats having NaN derivatives in the inputs."""
    traced = [leaf for leaf in jax.tree.leaves(inputs) if isinstance(leaf, jax.core.Tracer)]
    if not traced:
        return results
    one = one_without_derivative(sum(jnp.sum(leaf).astype(jnp.float32) for leaf in traced))

    def mark(leaf: Array) -> Array:
        return leaf * one.astype(leaf.dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    return jax.tree.map(mark, results)

"""Working far from 1: exact changes of scale, and derivatives that do not overflow on the way."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.numerics.elementary import bits_of, epsilon, split_halves, tiny
from jaxbandit._src.runtime.reductions import MOST_ARMS_UNROLLED

T = TypeVar("T")
#: A sum, the sum of its rounding errors, and the sum of theirs.
_Parts = tuple[Array, Array, Array]

#: A sum is scaled to this many binary places below overflow, which leaves room for 2^24 terms.
_HEADROOM = 28


def keeps_digits(x: Array) -> Array:
    """Whether a positive number is finite, and so large that flushing a part of it is harmless."""
    return (x > tiny(x) / epsilon(x)) & (x < jnp.inf)


def is_moderate(x: Array, share: float) -> Array:
    """Whether a positive number lies within this share of the range of exponents."""
    return (x > tiny(x) ** share) & (x < tiny(x) ** -share)


def exponent(x: Array) -> Array:
    """The integer floor(log2 |x|) of a normal float. For 0 it is one below the least of those."""
    info = jnp.finfo(x.dtype)
    return (bits_of(jnp.abs(lax.stop_gradient(x))) >> info.nmant) + (info.minexp - 1)


def power_of_two(n: Array, dtype: Any) -> Array:
    """2^n, clipped to the powers whose reciprocals are normal too."""
    info = jnp.finfo(dtype)
    biased = jnp.clip(n, info.minexp, -info.minexp) + (1 - info.minexp)
    return lax.bitcast_convert_type(biased << info.nmant, dtype)


def shifted(x: Array, n: Array) -> Array:
    """x 2^n, which is exact wherever it is normal, even if 2^n is not."""
    third = lax.div(n, jnp.full_like(n, 3))
    factor = power_of_two(third, x.dtype)
    return x * factor * factor * power_of_two(n - 2 * third, x.dtype)


def accurate_margin(normal: Array, point: Array, offset: Array) -> tuple[Array, Array]:
    """normal . point - offset for vectors `(K,)`, as if computed with three times the digits.

    It may lie outside the floats' range, so it is returned as m 2^n, with m = 0 or 1 <= |m| < 2.
    It has no derivative. Batch axes may follow the first.
    """
    normal, point, offset = lax.stop_gradient((normal, point, offset))
    left, right = (
        jnp.concatenate([terms, jnp.full_like(terms[:1], last)])
        for terms, last in ((normal, -1), (point, offset))
    )
    info = jnp.finfo(right.dtype)
    sizes = jnp.where((left == 0) | (right == 0), 2 * info.minexp, exponent(left) + exponent(right))
    scale = jnp.max(sizes, axis=0) - (info.maxexp - _HEADROOM)
    scaled = shifted(left, -exponent(left)), shifted(right, sizes - exponent(right) - scale)
    # The barrier stops the compiler from regrouping the sums when an input is a constant.
    left, right = lax.optimization_barrier(scaled)
    add_up = _dot_in_turn if len(normal) <= MOST_ARMS_UNROLLED else _dot_pairwise
    total, correction, rest = add_up(left, right)
    total = (total + correction) + rest
    return shifted(total, -exponent(total)), scale + exponent(total)


def _dot_in_turn(left: Array, right: Array) -> _Parts:
    """For a few terms. Each step is elementwise along a batch, which a CPU vectorises."""

    def add(parts: _Parts, factors: tuple[Array, Array]) -> tuple[_Parts, None]:
        total, correction, rest = parts
        for product in _exact_products(*factors):
            total, error = _add_with_error(total, product)
            correction, error = _add_with_error(correction, error)
            rest += error
        return (total, correction, rest), None

    zero = jnp.zeros_like(right[0])
    return lax.scan(add, (zero, zero, zero), (left, right))[0]


def _dot_pairwise(left: Array, right: Array) -> _Parts:
    total, errors = _sum_with_errors(jnp.concatenate(_exact_products(left, right)))
    correction, rest = _sum_with_errors(errors)
    return total, correction, jnp.sum(rest, axis=0)


def _exact_products(left: Array, right: Array) -> list[Array]:
    return [a * b for a in split_halves(left) for b in split_halves(right)]


def _add_with_error(left: Array, right: Array) -> tuple[Array, Array]:
    total = left + right
    taken = total - left
    return total, (left - (total - taken)) + (right - taken)


def _sum_with_errors(terms: Array) -> tuple[Array, Array]:
    """A pairwise sum, and the exact rounding error of each of its additions."""
    errors = [jnp.zeros_like(terms[:1])]
    while len(terms) > 1:
        even = jnp.concatenate([terms, errors[0]]) if len(terms) % 2 else terms
        terms, error = _add_with_error(*even.reshape(2, len(even) // 2, *terms.shape[1:]))
        errors.append(error)
    return terms[0], jnp.concatenate(errors)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def reciprocal(function: Callable[..., Any], *inputs: Any) -> Any:
    """1 / function(*inputs), with derivatives that never form its square.

    Of H = 1 / rate, one factor of dH = -H^2 d(rate) scales the tangents that go in, and the other
    those that come out. `function` sees one instance and closes over nothing traced. It returns a
    scalar, or a tuple of scalars of like size. Where the first result is not finite the
    derivatives are 0, and spoil no other instance's; see `no_derivative_where`.
    """
    return jax.tree.map(lambda rate: 1 / rate, function(*inputs))


@reciprocal.defjvp
def _reciprocal_jvp(function: Callable[..., Any], inputs: Any, tangents: Any) -> tuple[Any, Any]:
    values = reciprocal(function, *inputs)
    first = jax.tree.leaves(values)[0]
    finite = jnp.isfinite(first)
    size, inverse = (power_of_two(sign * exponent(first), first.dtype) for sign in (1, -1))

    def scaled(tangent: Array) -> Array:
        is_float = tangent.dtype != jax.dtypes.float0
        return jnp.where(finite, tangent * size, 0) if is_float else tangent

    def change(value: Array, slope: Array) -> Array:
        return jnp.where(finite, -(value * (value * inverse)) * slope, 0)

    slopes = jax.jvp(function, inputs, jax.tree.map(scaled, tangents))[1]
    return values, jax.tree.map(change, values, slopes)


def no_derivative_where(lost: Array, results: T, inputs: Any) -> T:
    """One instance's float results, with NaN derivatives in the inputs if `lost`.

    A tangent or cotangent of 0 stays 0, so an instance that a loss leaves out spoils no other.
    """
    total = sum(jnp.sum(leaf) for leaf in jax.tree.leaves(inputs))
    zero = _zero_without_derivative(jnp.where(lost, total, 0))
    return jax.tree.map(lambda leaf: leaf + zero, results)


def zero_without_derivative(lost: Array, x: Array, *others: Array) -> Array:
    """Zeros whose derivatives in `x` are NaN where `lost`: higher ones too, and those that are
    mixed with the `others`. Elementwise. A tangent or cotangent of 0 stays 0.
    """
    finite = [jnp.where(jnp.isfinite(each), each, 0) for each in (x, *others)]
    one = 1 + sum(each - lax.stop_gradient(each) for each in finite)
    return _zero_without_derivative(jnp.where(lost, x, 0)) * one


@jax.custom_jvp
def _zero_without_derivative(value: Array) -> Array:
    return value**0 - 1


@_zero_without_derivative.defjvp
def _zero_without_derivative_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    def spoil(_: Any, change: Array) -> Array:
        return jnp.where(jnp.abs(change) > 0, jnp.nan, jnp.zeros_like(change))

    # A solver is the one place where JAX lets both modes look at the value of a tangent.
    spoiled = lax.custom_linear_solve(lambda x: x, tangents[0], spoil, symmetric=True)
    return _zero_without_derivative(*primals), spoiled

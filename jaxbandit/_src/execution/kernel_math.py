"""The elementwise operations that a kernel may hold."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.execution.registers import pick
from jaxbandit._src.execution.rounding import mended_quotient


def _square_root(x: Array) -> Array:
    return jnp.where((x == 0) | (x == jnp.inf), x, x * lax.rsqrt(x))


def _power(x: Array, power: Array) -> Array:
    power = power.astype(x.dtype)
    base, height = jnp.abs(x), jnp.abs(power)
    size = jnp.exp(height * jnp.log(base))
    # What is exact on a CPU stays so, since ties may rest on it: 81^(1/4), and any x^1 or x^2.
    whole = lax.round(size, lax.RoundingMethod.TO_NEAREST_EVEN)
    size = jnp.where(jnp.abs(size - whole) < 1e-6 * size, whole, size)
    for exponent, exact in enumerate((jnp.ones_like(base), base, base * base)):
        size = jnp.where(height == exponent, exact, size)
    size = jnp.where(power < 0, mended_quotient(1 / size, jnp.ones_like(size), size), size)
    signed = jnp.where(_floor(power / 2) == power / 2, size, -size)
    return jnp.where(x < 0, jnp.where(_floor(power) == power, signed, jnp.nan), size)


def _floor(x: Array) -> Array:
    nearest = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    return jnp.where(nearest > x, nearest - 1, nearest)


def _log1p(x: Array) -> Array:
    """Near 0 it is the series of 2 atanh(x / (2 + x))."""
    z = x / (2 + x)
    series = functools.reduce(lambda rest, n: 1 / n + z * z * rest, range(23, 0, -2), 0 * z)
    return jnp.where(jnp.abs(z) < 0.2, 2 * z * series, jnp.log(1 + x))


#: What Mosaic GPU lacks, in terms of what it has.
REWRITTEN: dict[str, Callable[..., Any]] = {
    "sqrt": _square_root,
    "pow": _power,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "log1p": _log1p,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "select_n": lambda index, *cases: (
        lax.select_n(index, *cases) if index.dtype == bool else pick(index, cases)
    ),
}
ELEMENTWISE = {
    *REWRITTEN,
    *("add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp", "round"),
    *("integer_pow", "square", "rsqrt", "exp", "exp2", "log", "logistic", "tanh", "erf"),
    *("sin", "cos", "eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic"),
    *("convert_element_type", "bitcast_convert_type"),
}

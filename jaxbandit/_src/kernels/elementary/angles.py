"""The circular functions, on the whole range of the floats."""

import math
from fractions import Fraction
from typing import Any

from jax import Array, lax

from jaxbandit._src.kernels.elementary.floats import (
    format_of,
    horner,
    integer_like,
    is_odd,
    leading_digits,
    nearest_whole,
    polynomial,
    split_constant,
    sum_and_error,
    times_sign,
    where_like,
)
from jaxbandit._src.numerics.elementary import bits_of

# With enough digits to reduce the largest float64 to a quarter turn.
_TWO_OVER_PI = Fraction(
    int(
        "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a"
        "424dd2e006492eea09d1921cfe1deb1cb129a73ee88235f52ebb4484e99c7026b45f7e41"
        "3991d639835339f49c845f8bbdf9283b1ff897ffde05980fef2f118b5a0a6d1f6d367ecf"
        "27cb09b74f463f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb5fb11f8d5d08",
        16,
    ),
    2**1152,
)
# (sin(r) - r) / r**3 in r**2, for |r| <= pi / 4
_SIN = {
    32: (
        -0.16666655, 0.008332167, -0.00019515661,
    ),
    64: (
        -0.1666666666666663, 0.008333333333322144, -0.0001984126982958253, 2.7557313610609104e-06,
        -2.5050744925970106e-08, 1.5896006314907635e-10,
    ),
}  # fmt: skip
# (cos(r) - 1 + r**2 / 2) / r**4, likewise
_COS = {
    32: (
        0.041666646, -0.0013887353, 2.4436615e-05,
    ),
    64: (
        0.041666666666666595, -0.001388888888887376, 2.480158728924456e-05, -2.755731428079476e-07,
        2.087571318314339e-09, -1.1359107617935297e-11,
    ),
}  # fmt: skip
# (atan(q) - q) / q**3 in q**2, for |q| <= 1
_ATAN = {
    32: (
        -0.33333302, 0.19998638, -0.14265242, 0.10957555, -0.08419389, 0.05823327, -0.031454366,
        0.011063704, -0.0018270455,
    ),
    64: (
        -0.33333333333333093, 0.19999999999955484, -0.14285714282804796, 0.1111111101371965,
        -0.09090907120369723, 0.0769228119873032, -0.06666415088181554, 0.05880593059166402,
        -0.052538076709946854, 0.047233001772012465, -0.04221734805996749, 0.03669385636967278,
        -0.029986066772834705, 0.022085732551935806, -0.013995512920054787, 0.0072637177590654505,
        -0.0029195221687523176, 0.0008435467768759976, -0.00015481024613286001,
        1.3490576747917775e-05,
    ),
}  # fmt: skip


def _quarter_turns(x: Array) -> tuple[Array, Array, Array]:
    """`n`, `high` and `low` with x / (pi / 2) = n + high + low modulo 4, for x >= 1/2.

    This is long multiplication by 2 / pi, in digits so short that the sum of a column is exact.
    There are enough columns for the floats closest to a multiple of pi / 2, which cancel 30 bits
    in float32 and 62 in float64.
    """
    width, columns, steps = (10, 8, 4) if format_of(x).bits == 32 else (24, 7, 6)
    base, places = 2**width, 4
    window: list[Any] = [
        float(math.floor(_TWO_OVER_PI * Fraction(base) ** place) % base)
        for place in range(1 - places, columns + 2**steps - 1)
    ]
    # Earlier digits of 2 / pi only add whole turns. Selects slide past them, in place of a gather.
    for step in (2**level for level in reversed(range(steps))):
        is_large = x >= float(base**step)
        x = lax.select(is_large, x * float(base) ** -step, x)
        window = [
            where_like(is_large, *pair, x) for pair in zip(window[step:], window, strict=False)
        ]

    digits = []
    for _ in range(places - 1):
        digits.append(nearest_whole(x))
        x = (x - digits[-1]) * float(base)
    digits.append(x)

    def column(place: int) -> Array:
        terms = [digit * window[place + places - 1 - i] for i, digit in enumerate(digits)]
        return sum(terms[1:], terms[0]) * float(base) ** -place

    def without_turns(angle: Array) -> Array:
        return angle - 4.0 * nearest_whole(0.25 * angle)

    leading = without_turns(without_turns(column(0)) + column(1)) + column(2)
    following = column(3)
    n = nearest_whole(leading + following)
    high, low = sum_and_error(leading - n, following)
    for place in range(4, columns):
        high, error = sum_and_error(high, column(place))
        low = low + error
    return n, high, low


def _sine_and_cosine_of_rest(x: Array) -> tuple[Array, Array, Array]:
    """`n`, sin(r) and cos(r), where |x| = n pi / 2 + r modulo a turn."""
    size = abs(x)
    n, high, low = _quarter_turns(size)
    head = leading_digits(high)
    right_angle, right_angle_rest = split_constant(1 / _TWO_OVER_PI, format_of(x).nmant // 2)
    rest = ((high - head) + low) * (math.pi / 2) + head * right_angle_rest
    r, r_error = sum_and_error(head * right_angle, rest)
    is_small = size < math.pi / 4
    n, r = where_like(is_small, 0.0, n, x), lax.select(is_small, size, r)
    r_error = where_like(is_small, 0.0, r_error, x)
    z = r * r
    sine = r + (r * z * polynomial(z, _SIN) + r_error)
    return n, sine, 1.0 + (z * (z * polynomial(z, _COS) - 0.5) - r * r_error)


def _sine_after_quarter_turns(n: Array, sine: Array, cosine: Array) -> Array:
    value = lax.select(is_odd(n), cosine, sine)
    return lax.select(is_odd(lax.floor(0.5 * n)), -value, value)


def sin(x: Array) -> Array:
    return times_sign(_sine_after_quarter_turns(*_sine_and_cosine_of_rest(x)), x)


def cos(x: Array) -> Array:
    n, sine, cosine = _sine_and_cosine_of_rest(x)
    return _sine_after_quarter_turns(n + 1.0, sine, cosine)


def tan(x: Array) -> Array:
    n, sine, cosine = _sine_and_cosine_of_rest(x)
    odd = is_odd(n)
    return times_sign(lax.select(odd, -cosine, sine) / lax.select(odd, sine, cosine), x)


def _first_quadrant_angle(tangent: Array, is_steep: Array) -> Array:
    """atan(tangent) for a tangent up to 1, or its complement where `is_steep`."""
    z = tangent * tangent
    # The terms alternate, so separate sums of even and odd powers would cancel.
    angle = tangent * z * horner(z, _ATAN[format_of(z).bits]) + tangent
    return lax.select(is_steep, math.pi / 2 - angle, angle)


def atan(x: Array) -> Array:
    size = abs(x)
    is_steep = size > 1.0
    return times_sign(_first_quadrant_angle(lax.select(is_steep, 1.0 / size, size), is_steep), x)


def atan2(y: Array, x: Array) -> Array:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    tangent = lax.select(is_steep, run, rise) / lax.select(is_steep, rise, run)
    # Two zeros or two infinities have an angle but no quotient.
    tangent = lax.select(rise == run, where_like(run == 0.0, 0.0, 1.0, x), tangent)
    angle = _first_quadrant_angle(tangent, is_steep)
    return times_sign(lax.select(bits_of(x) < integer_like(x, 0), math.pi - angle, angle), y)

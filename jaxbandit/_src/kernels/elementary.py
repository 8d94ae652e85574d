"""Elementary functions made of arithmetic, comparisons and bit operations, for compiled kernels.

There are no branches, loops or tables, so the same code runs in SIMD lanes and on a GPU. The
bounds in `MOST_ULPS` hold whether or not `a * b + c` is fused: wherever a product has to be exact,
its factors are short enough for that. A denormal argument or result may count as zero.

Coefficients are listed from the constant term up, by the width of the float type. Each list is a
Remez fit of the expression above it, weighted by its share in the error of the result.

XLA folds `(x + c) - c` to `x`, so a rounding error is always recovered from `c - (x + c)`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from jax import Array, lax

_Coefficients = Mapping[int, Sequence[float]]

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436")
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

# (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2
_EXP = {
    32: (
        0.49999994, 0.16666523, 0.041668348, 0.008368526, 0.0013815684,
    ),
    64: (
        0.5000000000000009, 0.16666666666666427, 0.041666666666545435, 0.008333333333490572,
        0.00138888889401052, 0.0001984126950683637, 2.4801496381484417e-05, 2.755759137808054e-06,
        2.7629179417477137e-07, 2.4997239751144786e-08,
    ),
}  # fmt: skip
# The same with one more term, for results that are small or must be nearly correctly rounded.
_EXPM1 = {
    32: (
        0.5, 0.16666667, 0.04166637, 0.008333275, 0.0013939986, 0.00019913386,
    ),
    64: (
        0.5, 0.16666666666666677, 0.0416666666666667, 0.008333333333322398, 0.0013888888888868483,
        0.0001984126988437011, 2.480158735795545e-05, 2.7557245836526123e-06,
        2.7557244612099564e-07, 2.5108508873140053e-08, 2.0923952718197772e-09,
    ),
}  # fmt: skip
# (2 atanh(s) - 2 s) / s**3 in z = s**2, for |s| <= 3 - sqrt(8)
_LOG = {
    32: (
        0.66666776, 0.3997754, 0.29871827,
    ),
    64: (
        0.6666666666666734, 0.3999999999941432, 0.2857142874247313, 0.2222219856383853,
        0.18183564838276448, 0.15314036828155375, 0.14796092887601395,
    ),
}  # fmt: skip
# (2 atanh(s) - 2 s - 2 s**3 / 3) / s**5, likewise
_LONG_LOG = {
    32: (
        0.39999998, 0.28571874, 0.2218501, 0.1946792,
    ),
    64: (
        0.3999999999999998, 0.28571428571445107, 0.22222222217537213, 0.1818181887022409,
        0.1538455687701632, 0.13336317194616665, 0.11674822914196047, 0.11988977656498813,
    ),
}  # fmt: skip
# (sinh(x) - x) / x**3 in z = x**2, for |x| <= 1
_SINH = {
    32: (
        0.16666667, 0.0083333505, 0.00019836066, 2.817439e-06,
    ),
    64: (
        0.16666666666666669, 0.008333333333333139, 0.00019841269841437697, 2.7557319155333e-06,
        2.5052123399047294e-08, 1.60572403111938e-10, 7.759312898415627e-13,
    ),
}  # fmt: skip
# erf(x) / x - 1, likewise
_ERF = {
    32: (
        0.12837917, -0.37612626, 0.112836, -0.026854442, 0.0051895333, -0.0008020824, 7.8890684e-05,
    ),
    64: (
        0.1283791670955126, -0.3761263890318375, 0.11283791670954885, -0.026866170645077875,
        0.005223977624828457, -0.0008548326981428116, 0.00012055331133079138,
        -1.4925595775679464e-05, 1.6461008540525856e-06, -1.6350396942178178e-07,
        1.466033384646194e-08, -1.137497640393669e-09, 5.96072143855571e-11,
    ),
}  # fmt: skip
# erfc(x) exp(x**2) (x + 1/2) in (x - 7/2) / (x + 5/2), for 1/2 <= x <= 27.5
_ERFC = {
    32: (
        0.62117463, -0.060003936, -0.012449454, 0.028373312, -0.01831528, 0.006293286,
        -0.00059252983, -0.00044032835, 0.00013396736, 2.760848e-05, -1.1038695e-05,
    ),
    64: (
        0.6211746224355772, -0.06000393434469403, -0.012449556620260828, 0.028373274834341322,
        -0.018313995218876333, 0.0062937232595333846, -0.0005982884602150524,
        -0.00044244304793282534, 0.0001452324091486556, 3.200640373789098e-05,
        -2.058351266738623e-05, -3.5359314419018664e-06, 2.891365760347629e-06,
        6.501007475268887e-07, -4.037415763861404e-07, -1.4995454759845664e-07,
        4.8260482377356994e-08, 3.403749891630563e-08, -2.3666645992180786e-09,
        -6.390175805609545e-09, -9.263558344270403e-10, 6.992129013434368e-10,
        2.4666720704276946e-10, 1.181370693548478e-11,
    ),
}  # fmt: skip
# erf_inv(x) / x in w - 3/2, for w = -log(1 - x**2) <= 3
_ERF_INV = {
    32: (
        1.2520639, 0.25036246, 0.00087977195, -0.002092358, 0.00017764668, 2.3338165e-05,
        -5.34747e-06, -9.6578276e-08, 1.05877966e-07,
    ),
    64: (
        1.2520638405834421, 0.25036244534245283, 0.0008797647126624915, -0.0020923279303865358,
        0.00017766931513509384, 2.3288167936946418e-05, -5.3727739696389715e-06,
        -6.507545285126377e-08, 1.177035798598751e-07, -7.2322920281010164e-09,
        -2.0197475024984058e-09, 3.0271421716896165e-10, 2.279025485592047e-11,
        -8.317592425201023e-12, 8.191315733961219e-14, 1.7866906242454052e-13,
        -1.3943874839992662e-14, -2.6909341177289256e-15, 3.9711179430457664e-16,
    ),
}  # fmt: skip
# erf_inv(x) / sqrt(w) - 1 in (sqrt(w) - 13/4) / (sqrt(w) + 3), for 3 <= w <= 36.1
_ERF_INV_TAIL = {
    32: (
        -0.05112438, 0.10890383, -0.044615228, -0.086793095, 0.17143422, -0.08901012, -0.38582864,
        0.89105797, 0.3310026, -2.1783729, 0.34207898,
    ),
    64: (
        -0.05112439289130998, 0.10890313103194271, -0.04460517576963613, -0.08664118374747574,
        0.17033057068858332, -0.09828165908281113, -0.3399793437741397, 1.1265771991762519,
        -0.5940221487247396, -4.931331103272578, 10.579785634199528, 13.64436924885678,
        -69.41080659217901, -12.915987561479467, 338.26235725689503, -99.18938921454215,
        -1341.6703194665452, 565.3759509641334, 4255.432544485728, -457.29552715724105,
        -9208.992198654294, -11168.15015368857, 2154.3857519266153, 77006.40627427636,
        81221.55983231294, -242650.32199690185, -327309.5165883486, 324591.0383683094,
        484407.4238250988,
    ),
}  # fmt: skip
# lgamma(2 + t) / t for |t| <= 1/2
_LGAMMA = {
    32: (
        0.42278433, 0.322467, -0.06735224, 0.020581966, -0.0073867384, 0.0028765, -0.0011827026,
        0.000575212, -0.00025960337,
    ),
    64: (
        0.42278433509846713, 0.32246703342411326, -0.06735230105319831, 0.020580808427775602,
        -0.007385551028654885, 0.002890510331251873, -0.0011927539124562921, 0.0005096695106621918,
        -0.0002231547424915212, 9.945773061101083e-05, -4.492643783301748e-05,
        2.0505192655175034e-05, -9.437912342515486e-06, 4.386312254642247e-06,
        -2.0469548879173024e-06, 9.165668643236023e-07, -4.262270728211536e-07,
        2.8187985741861495e-07, -1.3764644038053037e-07,
    ),
}  # fmt: skip
# x (lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2) in 1 / x**2, for x >= 5/2
_STIRLING = {
    32: (
        0.08333315, -0.0027681864, 0.00066279614,
    ),
    64: (
        0.0833333333333327, -0.002777777777335694, 0.0007936507014460707, -0.0005952290865740177,
        0.0008412494985824859, -0.001899794783020861, 0.005981488362577665, -0.02202654363069498,
        0.0773876692247141, -0.2148379084117772, 0.3899069606203298, -0.3348251588319587,
    ),
}  # fmt: skip
# (sin(pi r) / (pi r) - 1) / r**2 in r**2, for |r| <= 1/2
_SINC = {
    32: (
        -1.6449335, 0.8117185, -0.1904619, 0.02475495,
    ),
    64: (
        -1.6449340668482264, 0.8117424252833418, -0.19075182412156033, 0.026147847806417882,
        -0.0023460809020828923, 0.00014842787013394438, -6.972165662029807e-06,
        2.45091836723914e-07,
    ),
}  # fmt: skip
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


def _info(x: Array) -> np.finfo:
    return np.finfo(x.dtype)


def _integer(x: Array, value: int) -> Any:
    """A constant of the signed integer type that is as wide as `x`."""
    return np.dtype(f"i{x.dtype.itemsize}").type(value)


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, f"i{x.dtype.itemsize}")


def _bits_of_constant(x: Array, value: float) -> int:
    return int(np.array(value, x.dtype).view(f"i{x.dtype.itemsize}"))


def _float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, f"f{bits.dtype.itemsize}")


def _where(condition: Array, chosen: Array | float, otherwise: Array | float, like: Array) -> Array:
    """`jnp.where` in the type of `like`, without a nested jaxpr or a weakly typed constant."""
    cases: list[Any] = [
        np.full(like.shape, case, like.dtype) if isinstance(case, float) else case
        for case in (chosen, otherwise)
    ]
    return lax.select(condition, *cases)


def _at_most(x: Array, bound: float) -> Array:
    return _where(x > bound, bound, x, x)


def _round(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def _is_odd(n: Array) -> Array:
    half = 0.5 * n
    return lax.floor(half) != half


def _sign_bit(x: Array) -> Array:
    return _bits(x) & _integer(x, -(1 << (_info(x).bits - 1)))


def _times_sign(value: Array, x: Array) -> Array:
    return _float(_bits(value) ^ _sign_bit(x))


def _head(x: Array) -> Array:
    """The leading half of the digits of `x`. Its product with a head or a remainder is exact."""
    return _float(_bits(x) & _integer(x, -(1 << (_info(x).nmant + 2) // 2)))


def _sum_and_error(large: Array | float, small: Array) -> tuple[Array, Array]:
    total = large + small
    return total, (large - total) + small


def _split_constant(value: Fraction, digits: int) -> tuple[float, float]:
    """`value` rounded to `digits` binary places, and what that leaves."""
    high = Fraction(round(value * 2**digits), 2**digits)
    return float(high), float(value - high)


def _split_ln2(x: Array) -> tuple[float, float]:
    """log(2) in two parts, the first of which any exponent multiplies exactly."""
    return _split_constant(_LN2, _info(x).nmant - _info(x).nexp)


def _horner(x: Array, coefficients: Sequence[float]) -> Array:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _polynomial(x: Array, by_width: _Coefficients, square: Array | None = None) -> Array:
    """Sums even and odd powers apart, which halves the chain of dependent operations."""
    coefficients = by_width[_info(x).bits]
    if square is None and len(coefficients) < 6:
        return _horner(x, coefficients)
    square = x * x if square is None else square
    return _horner(square, coefficients[1::2]) * x + _horner(square, coefficients[::2])


def _round_down(x: Array, value: Fraction) -> float:
    nearest = x.dtype.type(float(value))
    below = np.nextafter(nearest, x.dtype.type(-math.inf))
    return float(below if Fraction(float(nearest)) > value else nearest)


def _nearest_integer(x: Array, offset: int = 0) -> tuple[Array, Array]:
    """Minus the integer `n` nearest to `x`, and `n + offset` in the bits of a float's exponent."""
    digits = _info(x).nmant
    # Floats of this size are one apart, so the sum is rounded and ends in the integer's bits.
    magic = 1.5 * 2.0**digits + offset
    shifted = x + magic
    return magic - shifted, lax.shift_left(_bits(shifted), _integer(x, digits))


def _power_of_two(n: Array) -> Array:
    return _float(_nearest_integer(n, _info(n).maxexp - 1)[1])


def _scaled_exp(r: Array, exponent: Array) -> Array:
    """exp(r) for |r| <= log(2) / 2, with `exponent` added to the bits of its exponent."""
    square = r * r
    return _float(_bits((square * _polynomial(r, _EXP, square) + r) + 1.0) + exponent)


def _exp_below_overflow(x: Array, doublings: int = 0) -> Array:
    """exp(x) * 2**doublings, where that is not below the normal range."""
    high, low = _split_ln2(x)
    minus_n, exponent = _nearest_integer(x * float(1 / _LN2), doublings)
    value = _scaled_exp(minus_n * low + (minus_n * high + x), exponent)
    largest = _round_down(x, (_info(x).maxexp - doublings) * _LN2)
    return lax.select(x <= largest, value, x + math.inf)


def exp(x: Array) -> Array:
    smallest = -_round_down(x, -_info(x).minexp * _LN2)
    return _where(x < smallest, 0.0, _exp_below_overflow(x), x)


def exp2(x: Array) -> Array:
    minus_n, exponent = _nearest_integer(x)
    value = _scaled_exp((x + minus_n) * float(_LN2), exponent)
    value = lax.select(x < _info(x).maxexp, value, x + math.inf)
    return _where(x < _info(x).minexp, 0.0, value, x)


def expm1(x: Array) -> Array:
    high, low = _split_ln2(x)
    bounded = _at_most(_where(x < -40.0, -40.0, x, x), float(_info(x).maxexp * _LN2) + 0.25)
    minus_n, exponent = _nearest_integer(bounded * float(1 / _LN2), _info(x).maxexp - 2)
    half_scale = _float(exponent)  # 2**n itself can overflow where the result does not.
    r_high, r_low = minus_n * high + bounded, minus_n * low
    r = r_high + r_low
    square = r * r
    tail = square * _polynomial(r, _EXPM1, square) + r_low
    half = half_scale * tail + (half_scale * r_high + (half_scale - 0.5))
    return lax.select(abs(x) < float(_info(x).eps) / 4, x, half + half)


def _long_exp(high: Array, low: Array) -> Array:
    """exp(high + low) to little over half an ulp, for |high| up to 1.5 times that of overflow."""
    ln2_high, ln2_low = _split_ln2(high)
    minus_n, _ = _nearest_integer((high + low) * float(1 / _LN2))
    r, r_error = _sum_and_error(minus_n * ln2_high + high, minus_n * ln2_low + low)
    linear, linear_error = _sum_and_error(1.0, r)
    square = r * r
    value = linear + (square * _polynomial(r, _EXPM1, square) + (r_error * linear + linear_error))
    # Scaling in two steps overflows and underflows just where the result does.
    minus_half, exponent = _nearest_integer(minus_n * -0.5)
    return _float(_bits(value) + exponent) * _power_of_two(minus_half - minus_n)


def _exponent_and_fraction(x: Array) -> tuple[Array, Array]:
    """`n` and `f` with x = 2**n (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2), for normal x > 0."""
    info = _info(x)
    digits, least = _integer(x, info.nmant), _bits_of_constant(x, math.sqrt(0.5))
    if info.bits == 32:
        moved = _bits(x) - _integer(x, least)
        n = lax.convert_element_type(lax.shift_right_arithmetic(moved, digits), x.dtype)
    else:
        # AVX2 can neither shift a signed 64-bit integer nor convert one.
        moved = _bits(x) + _integer(x, _bits_of_constant(x, 1.0) - least)
        magic = 2.0**info.nmant
        biased = lax.shift_right_logical(moved, digits) | _integer(x, _bits_of_constant(x, magic))
        n = _float(biased) - (magic + info.maxexp - 1)
    return n, _float((moved & _integer(x, (1 << info.nmant) - 1)) + _integer(x, least)) - 1.0


def _log_shortfall(f: Array) -> Array:
    """f - log(1 + f), from log(1 + f) = 2 atanh(s) and 2 s = f - s f."""
    s = f / (f + 2.0)
    z = s * s
    return s * (f - z * _polynomial(z, _LOG))


def _with_ends_of_log(x: Array, value: Array) -> Array:
    at_most_zero = _where(x < 0.0, math.nan, -math.inf, x)
    return lax.select(x < float(_info(x).tiny), at_most_zero, lax.select(x < math.inf, value, x))


def log(x: Array) -> Array:
    n, f = _exponent_and_fraction(x)
    return _with_ends_of_log(x, n * float(_LN2) + (f - _log_shortfall(f)))


def log1p(x: Array) -> Array:
    total, error = _sum_and_error(1.0, x)
    n, f = _exponent_and_fraction(total)
    high, low = _split_ln2(x)
    value = n * high + (f + ((n * low + error / total) - _log_shortfall(f)))
    return lax.select(abs(x) < float(_info(x).eps), x, _with_ends_of_log(total, value))


def _long_log(x: Array) -> tuple[Array, Array]:
    """log(x) for normal x > 0 as a head and a remainder, with about 12 more bits than a float."""
    n, f = _exponent_and_fraction(x)
    reciprocal = 1.0 / (f + 2.0)
    rough_s = f * reciprocal
    s, f_head = _head(rough_s), _head(f)
    twice_s = s + s
    s_rest = (((f - twice_s) - s * f_head) - s * (f - f_head)) * reciprocal
    # 2 atanh(s) = 2 s + s**3 factor, and both the cube and the factor need two parts.
    z = s * s
    z_head = _head(z)
    cube = _head(z * s)
    cube_rest = (z_head * s - cube) + (z - z_head) * s
    two_thirds, two_thirds_rest = _split_constant(Fraction(2, 3), _info(x).nmant)
    series = z * _horner(z, _LONG_LOG[_info(x).bits])
    factor = series + two_thirds
    factor_head = _head(factor)
    factor_rest = ((two_thirds - factor_head) + series) + two_thirds_rest
    ln2_high, ln2_low = _split_ln2(x)
    total, first_error = _sum_and_error(n * ln2_high, twice_s)
    total, second_error = _sum_and_error(total, cube * factor_head)
    rest = (cube_rest * factor + cube * factor_rest) + (n * ln2_low + (first_error + second_error))
    rest = rest + s_rest / (0.5 - 0.5 * s * rough_s)
    head = _head(total + rest)
    return head, (total - head) + rest


def power(x: Array, y: Array) -> Array:
    size = abs(x)
    log_head, log_rest = _long_log(size)
    y_head = _head(y)
    value = _long_exp(y_head * log_head, (y - y_head) * log_head + y * log_rest)
    is_zero = size < float(_info(x).tiny)
    rough = y * _where(is_zero, -math.inf, lax.select(size < math.inf, log_head, size), x)
    out_of_range = _where(rough < 0.0, 0.0, rough + math.inf, x)
    value = lax.select(abs(rough) < 0.875 * _info(x).maxexp, value, out_of_range)
    value = _where(size == 1.0, 1.0, value, x)

    is_whole = lax.floor(y) == y
    value = lax.select(is_whole & _is_odd(y), _times_sign(value, x), value)
    is_complex = (x < 0.0) & ~is_whole & ~is_zero & (size < math.inf)
    value = _where(is_complex, math.nan, value, x)
    return _where(y == 0.0, 1.0, lax.select(y == 2.0, x * x, value), x)


def tanh(x: Array) -> Array:
    size = _at_most(abs(x), 20.0)
    grown = expm1(size + size)
    return _times_sign(grown / (grown + 2.0), x)


def logistic(x: Array) -> Array:
    return 1.0 / (1.0 + exp(-x))


def sinh(x: Array) -> Array:
    size, z = abs(x), x * x
    half_exp = _exp_below_overflow(size, -1)
    near_zero = size * (z * _polynomial(z, _SINH)) + size
    return _times_sign(lax.select(size < 1.0, near_zero, half_exp - 0.25 / half_exp), x)


def cosh(x: Array) -> Array:
    half_exp = _exp_below_overflow(abs(x), -1)
    return half_exp + 0.25 / half_exp


def _log1p_or_log_of_twice(argument: Array, x: Array) -> Array:
    """log1p(argument), or its limit log(2 x) well before a square in `argument` overflows."""
    is_large = x > 1 / float(_info(x).eps)
    return log1p(lax.select(is_large, x, argument)) + _where(is_large, float(_LN2), 0.0, x)


def asinh(x: Array) -> Array:
    size, square = abs(x), x * x
    argument = size + square / (1.0 + lax.sqrt(1.0 + square))
    return _times_sign(_log1p_or_log_of_twice(argument, size), x)


def acosh(x: Array) -> Array:
    excess = x - 1.0
    argument = excess + lax.sqrt(excess * excess + (excess + excess))
    return _where(x < 1.0, math.nan, _log1p_or_log_of_twice(argument, x), x)


def atanh(x: Array) -> Array:
    size = abs(x)
    argument = _where(size > 1.0, math.nan, (size + size) / (1.0 - size), x)
    return _times_sign(0.5 * log1p(argument), x)


def cbrt(x: Array) -> Array:
    size = abs(x)
    guess = _head(exp(log(size) * (1 / 3)))
    gap = size / (guess * guess) - guess
    # The series of guess * (1 + gap / guess) ** (1 / 3)
    value = guess + gap * (1 / 3 - (gap / guess) * (1 / 9))
    is_normal = (size >= float(_info(x).tiny)) & (size < math.inf)
    return _times_sign(lax.select(is_normal, value, _where(size < 1.0, 0.0, size, x)), x)


def nextafter(x: Array, y: Array) -> Array:
    # Integers are compared, since a comparison of floats may take denormals for zero.
    x_bits, y_bits = _bits(x), _bits(y)
    x_size, y_size = x_bits ^ _sign_bit(x), y_bits ^ _sign_bit(y)
    zero, one = _integer(x, 0), _integer(x, 1)
    shrinks = (x_size > y_size) | ((x_bits ^ y_bits) < zero)
    stepped = lax.select(shrinks, x_bits - one, x_bits + one)
    stepped = lax.select(x_size == zero, _sign_bit(y) | one, stepped)
    has_arrived = (x_bits == y_bits) | ((x_size | y_size) == zero)
    return _where((x != x) | (y != y), math.nan, lax.select(has_arrived, y, _float(stepped)), x)


def _erf_up_to_one(x: Array) -> Array:
    return x * _polynomial(x * x, _ERF) + x


def _erfc_over_gaussian(x: Array) -> Array:
    """erfc(x) exp(x**2) for x >= 1/2."""
    return _polynomial((x - 3.5) / (x + 2.5), _ERFC) / (x + 0.5)


def erf(x: Array) -> Array:
    size = _at_most(abs(x), 6.0)
    beyond_one = 1.0 - _exp_below_overflow(-size * size) * _erfc_over_gaussian(size)
    value = lax.select(size < 1.0, _erf_up_to_one(size), beyond_one)
    # The smaller term of the sum could be flushed to zero.
    return _times_sign(lax.select(size < 1e-30, size * (2 / math.sqrt(math.pi)), value), x)


def erfc(x: Array) -> Array:
    size = _at_most(abs(x), 11.0 if _info(x).bits == 32 else 27.5)
    head = _head(size)  # exp would magnify the rounding error of a plain square.
    tail = _long_exp(-head * head, (head - size) * (head + size)) * _erfc_over_gaussian(size)
    return lax.select(size < 0.5, 1.0 - _erf_up_to_one(x), lax.select(x < 0.0, 2.0 - tail, tail))


def erf_inv(x: Array) -> Array:
    size = abs(x)
    w = -log((1.0 - size) * (1.0 + size))
    root = lax.sqrt(w)
    central = size * _polynomial(w - 1.5, _ERF_INV)
    tail = root * _polynomial((root - 3.25) / (root + 3.0), _ERF_INV_TAIL) + root
    return _times_sign(_where(size == 1.0, math.inf, lax.select(w < 3.0, central, tail), x), x)


def lgamma(x: Array) -> Array:
    is_reflected = x <= -0.5
    a = lax.select(is_reflected, -x, x)
    nearest = _round(a)
    t = a - nearest
    # Below 5/2, gamma(a) = gamma(2 + t) / divisor. Above, Stirling's formula takes the logarithm.
    is_small = a < 2.5
    divisor = lax.select(nearest == 0.0, abs(a * a + a), _where(nearest == 1.0, a, 1.0, x))
    logarithm = log(lax.select(is_small, divisor, a))
    inverse = 1.0 / a
    correction = inverse * _polynomial(inverse * inverse, _STIRLING) + math.log(math.tau) / 2
    stirling = (a - 0.5) * (logarithm - 1.0) + (correction - 0.5)
    value = lax.select(is_small, t * _polynomial(t, _LGAMMA) - logarithm, stirling)

    z = t * t
    sine_over_pi = t * (z * _polynomial(z, _SINC)) + t
    value = lax.select(is_reflected, -log(abs(a * sine_over_pi)) - value, value)
    return _where((is_reflected & (t == 0.0)) | (a == math.inf), math.inf, value, x)


def _quarter_turns(x: Array) -> tuple[Array, Array, Array]:
    """`n`, `high` and `low` with x / (pi / 2) = n + high + low modulo 4, for x >= 1/2.

    This is long multiplication by 2 / pi, in digits so short that the sum of a column is exact.
    There are enough columns for the floats closest to a multiple of pi / 2, which cancel 30 bits
    in float32 and 62 in float64.
    """
    width, columns, steps = (10, 8, 4) if _info(x).bits == 32 else (24, 7, 6)
    base, places = 2**width, 4
    window: list[Any] = [
        float(math.floor(_TWO_OVER_PI * Fraction(base) ** place) % base)
        for place in range(1 - places, columns + 2**steps - 1)
    ]
    # Earlier digits of 2 / pi only add whole turns. Selects slide past them, in place of a gather.
    for step in (2**level for level in reversed(range(steps))):
        is_large = x >= float(base**step)
        x = lax.select(is_large, x * float(base) ** -step, x)
        window = [_where(is_large, *pair, x) for pair in zip(window[step:], window, strict=False)]

    digits = []
    for _ in range(places - 1):
        digits.append(_round(x))
        x = (x - digits[-1]) * float(base)
    digits.append(x)

    def column(place: int) -> Array:
        terms = [digit * window[place + places - 1 - i] for i, digit in enumerate(digits)]
        return sum(terms[1:], terms[0]) * float(base) ** -place

    def without_turns(angle: Array) -> Array:
        return angle - 4.0 * _round(0.25 * angle)

    leading = without_turns(without_turns(column(0)) + column(1)) + column(2)
    following = column(3)
    n = _round(leading + following)
    high, low = _sum_and_error(leading - n, following)
    for place in range(4, columns):
        high, error = _sum_and_error(high, column(place))
        low = low + error
    return n, high, low


def _sine_and_cosine_of_rest(x: Array) -> tuple[Array, Array, Array]:
    """`n`, sin(r) and cos(r), where |x| = n pi / 2 + r modulo a turn."""
    size = abs(x)
    n, high, low = _quarter_turns(size)
    head = _head(high)
    right_angle, right_angle_rest = _split_constant(1 / _TWO_OVER_PI, _info(x).nmant // 2)
    rest = ((high - head) + low) * (math.pi / 2) + head * right_angle_rest
    r, r_error = _sum_and_error(head * right_angle, rest)
    is_small = size < math.pi / 4
    n, r = _where(is_small, 0.0, n, x), lax.select(is_small, size, r)
    r_error = _where(is_small, 0.0, r_error, x)
    z = r * r
    sine = r + (r * z * _polynomial(z, _SIN) + r_error)
    return n, sine, 1.0 + (z * (z * _polynomial(z, _COS) - 0.5) - r * r_error)


def _sine_after_quarter_turns(n: Array, sine: Array, cosine: Array) -> Array:
    value = lax.select(_is_odd(n), cosine, sine)
    return lax.select(_is_odd(lax.floor(0.5 * n)), -value, value)


def sin(x: Array) -> Array:
    return _times_sign(_sine_after_quarter_turns(*_sine_and_cosine_of_rest(x)), x)


def cos(x: Array) -> Array:
    n, sine, cosine = _sine_and_cosine_of_rest(x)
    return _sine_after_quarter_turns(n + 1.0, sine, cosine)


def tan(x: Array) -> Array:
    n, sine, cosine = _sine_and_cosine_of_rest(x)
    is_odd = _is_odd(n)
    return _times_sign(lax.select(is_odd, -cosine, sine) / lax.select(is_odd, sine, cosine), x)


def _first_quadrant_angle(tangent: Array, is_steep: Array) -> Array:
    """atan(tangent) for a tangent up to 1, or its complement where `is_steep`."""
    z = tangent * tangent
    # The terms alternate, so separate sums of even and odd powers would cancel.
    angle = tangent * z * _horner(z, _ATAN[_info(z).bits]) + tangent
    return lax.select(is_steep, math.pi / 2 - angle, angle)


def atan(x: Array) -> Array:
    size = abs(x)
    is_steep = size > 1.0
    return _times_sign(_first_quadrant_angle(lax.select(is_steep, 1.0 / size, size), is_steep), x)


def atan2(y: Array, x: Array) -> Array:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    tangent = lax.select(is_steep, run, rise) / lax.select(is_steep, rise, run)
    # Two zeros or two infinities have an angle but no quotient.
    tangent = lax.select(rise == run, _where(run == 0.0, 0.0, 1.0, x), tangent)
    angle = _first_quadrant_angle(tangent, is_steep)
    return _times_sign(lax.select(_bits(x) < _integer(x, 0), math.pi - angle, angle), y)


# By the name of the JAX primitive: the function, and the bound on its error.
_FUNCTIONS_AND_ULPS: dict[str, tuple[Callable[..., Array], float]] = {
    "exp": (exp, 1.25),
    "exp2": (exp2, 1.5),
    "expm1": (expm1, 1.5),
    "log": (log, 1.75),
    "log1p": (log1p, 1.5),
    "pow": (power, 1.0),
    "tanh": (tanh, 3.0),
    "logistic": (logistic, 3.0),
    "sinh": (sinh, 2.0),
    "cosh": (cosh, 2.0),
    "asinh": (asinh, 2.5),
    "acosh": (acosh, 3.0),
    "atanh": (atanh, 2.5),
    "cbrt": (cbrt, 1.0),
    "nextafter": (nextafter, 0.0),
    "erf": (erf, 2.0),
    "erfc": (erfc, 5.0),
    "erf_inv": (erf_inv, 4.0),
    "lgamma": (lgamma, 6.0),
    "sin": (sin, 1.75),
    "cos": (cos, 1.75),
    "tan": (tan, 4.0),
    "atan": (atan, 2.5),
    "atan2": (atan2, 3.0),
}

FUNCTIONS: dict[str, Callable[..., Array]] = {
    name: function for name, (function, _) in _FUNCTIONS_AND_ULPS.items()
}
# In units in the last place of the true result, in float32 and float64 alike. lgamma has
# zeros, so its unit is that of max(1, |result|), and for x < 0 that of lgamma(1 - x) if larger.
MOST_ULPS: dict[str, float] = {name: ulps for name, (_, ulps) in _FUNCTIONS_AND_ULPS.items()}

"""The error functions and the logarithm of the gamma function."""

import math

from jax import Array, lax

from jaxbandit._src.kernels.elementary.exponentials import exp_below_overflow, log, long_exp
from jaxbandit._src.kernels.elementary.floats import (
    at_most,
    format_of,
    leading_digits,
    nearest_whole,
    polynomial,
    times_sign,
    where_like,
)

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


def _erf_up_to_one(x: Array) -> Array:
    return x * polynomial(x * x, _ERF) + x


def _erfc_over_gaussian(x: Array) -> Array:
    """erfc(x) exp(x**2) for x >= 1/2."""
    return polynomial((x - 3.5) / (x + 2.5), _ERFC) / (x + 0.5)


def erf(x: Array) -> Array:
    size = at_most(abs(x), 6.0)
    beyond_one = 1.0 - exp_below_overflow(-size * size) * _erfc_over_gaussian(size)
    value = lax.select(size < 1.0, _erf_up_to_one(size), beyond_one)
    # The smaller term of the sum could be flushed to zero.
    return times_sign(lax.select(size < 1e-30, size * (2 / math.sqrt(math.pi)), value), x)


def erfc(x: Array) -> Array:
    size = at_most(abs(x), 11.0 if format_of(x).bits == 32 else 27.5)
    head = leading_digits(size)  # exp would magnify the rounding error of a plain square.
    tail = long_exp(-head * head, (head - size) * (head + size)) * _erfc_over_gaussian(size)
    return lax.select(size < 0.5, 1.0 - _erf_up_to_one(x), lax.select(x < 0.0, 2.0 - tail, tail))


def erf_inv(x: Array) -> Array:
    size = abs(x)
    w = -log((1.0 - size) * (1.0 + size))
    root = lax.sqrt(w)
    central = size * polynomial(w - 1.5, _ERF_INV)
    tail = root * polynomial((root - 3.25) / (root + 3.0), _ERF_INV_TAIL) + root
    return times_sign(where_like(size == 1.0, math.inf, lax.select(w < 3.0, central, tail), x), x)


def lgamma(x: Array) -> Array:
    is_reflected = x <= -0.5
    a = lax.select(is_reflected, -x, x)
    nearest = nearest_whole(a)
    t = a - nearest
    # Below 5/2, gamma(a) = gamma(2 + t) / divisor. Above, Stirling's formula takes the logarithm.
    is_small = a < 2.5
    divisor = lax.select(nearest == 0.0, abs(a * a + a), where_like(nearest == 1.0, a, 1.0, x))
    logarithm = log(lax.select(is_small, divisor, a))
    inverse = 1.0 / a
    correction = inverse * polynomial(inverse * inverse, _STIRLING) + math.log(math.tau) / 2
    stirling = (a - 0.5) * (logarithm - 1.0) + (correction - 0.5)
    value = lax.select(is_small, t * polynomial(t, _LGAMMA) - logarithm, stirling)

    z = t * t
    sine_over_pi = t * (z * polynomial(z, _SINC)) + t
    value = lax.select(is_reflected, -log(abs(a * sine_over_pi)) - value, value)
    return where_like((is_reflected & (t == 0.0)) | (a == math.inf), math.inf, value, x)

"""The Poisson log-mass in Loader's (2000) saddle-point form, for NumPy and for JAX.

Binomial, multinomial, gamma and beta laws are all made of it. The textbook form loses six digits
at a count of 1e9; this one subtracts no large numbers.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy  # It loads `special` on first use, which most commands never make.
from jax import Array
from jax.scipy.special import gammaln

from jaxbandit._src.numerics import continuous_draws, elementary

_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)


def entropy_gap(x: Any, y: Any, difference: Any) -> Any:
    """x log(x / y) - x + y for y > 0, given x - y. In NumPy x may be 0."""
    if isinstance(difference, Array):
        return elementary.entropy_gap(x, y, difference)
    near = np.abs(difference) < y / 2
    far = np.log(np.where(x > 0, x, y)) - np.log(y)
    return x * np.where(near, np.log1p(np.where(near, difference, 0) / y), far) - difference


def stirling_remainder(count: Any, *, fast: bool = False) -> Any:
    """log(count!) - count log(count) + count, for a count of at least 1.

    `fast` spares a sampler the log-gamma function. Whole counts are then right to 2e-6.
    """
    host = not isinstance(count, Array)
    xp, log, log_gamma = (
        (np, np.log, scipy.special.gammaln) if host else (jnp, continuous_draws.log, gammaln)
    )
    # The count from which the series is as precise as the float type.
    cut = 2 if fast else 12 if host else elementary.by_precision(count, 3, 12)
    small, square, series = xp.minimum(count, cut), (1 / count) ** 2, 0.0
    for coefficient in reversed(_STIRLING_SERIES):
        series = series * square + coefficient
    direct = 1 if fast else log_gamma(small + 1) - small * log(small) + small
    return xp.where(count < cut, direct, (math.log(2 * math.pi) + log(count)) / 2 + series / count)


def log_poisson(count: Any, mean: Any, difference: Any, *, fast: bool = False) -> Any:
    """log P(X = count) for a Poisson X, given an accurate count - mean. All three are floats."""
    xp = jnp if isinstance(difference, Array) else np
    size = xp.where(count > 0, count, 1)
    mass = -entropy_gap(size, mean, difference) - stirling_remainder(size, fast=fast)
    return xp.where(count > 0, mass, xp.where(count == 0, -mean, -np.inf))

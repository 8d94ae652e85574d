"""Log-masses and log-tails of a sum of rewards, on the host in float64, at any depth.

SciPy's tails underflow near 1e-308, and the families' own methods need JAX's float64.
"""

import math
from typing import Any

import numpy as np

from jaxbandit._src.numerics.log_mass import entropy_gap, log_poisson, stirling_remainder

# What lies this many nats below a tail's leading term is dropped.
_DEPTH = 45.0
GAMMA_NODES = 64
_NODES, _MASSES = np.polynomial.legendre.leggauss(GAMMA_NODES)


def unit_kl(family: str, x: Any, y: Any) -> Any:
    """KL(x, y) at dispersion 1."""
    if family == "gaussian":
        return (x - y) ** 2 / 2
    if family == "exponential":
        return entropy_gap(y, x, y - x) / y
    failures = entropy_gap(1 - x, 1 - y, y - x) if family == "bernoulli" else 0
    return entropy_gap(x, y, x - y) + failures


def log_mass(family: str, count: int, mean: float, values: np.ndarray) -> np.ndarray:
    """log P(S = values) for the sum S of `count` Bernoulli or Poisson rewards."""
    seen = values.astype(float)
    successes = log_poisson(seen, count * mean, seen - count * mean)
    if family == "poisson":
        return successes
    failures = log_poisson(count - seen, count * (1 - mean), count - seen - count * (1 - mean))
    return successes + failures + stirling_remainder(float(count))


def summed_values(family: str, count: int, mean: float, low: int, high: int, up: bool) -> range:
    """The values that make up the tails from each of `low` to `high`, upwards or downwards."""
    centre = count * mean
    variance = centre * (1 - mean) if family == "bernoulli" else centre
    bulk = int(math.sqrt(2 * _DEPTH * variance) + _DEPTH)
    first, last = int(centre) - bulk, int(centre) + bulk
    # A log-concave mass falls at least as fast beyond any point as it does from its mode, but
    # for the change in variance.
    edge = high if up else low
    beyond = int(math.sqrt(2 * _DEPTH * max(variance, min(abs(edge - centre), edge)))) + 2 * bulk
    if up:
        first, last = max(first, low), max(last, high + beyond)
    else:
        first, last = min(first, low - beyond), min(last, high)
    return range(max(first, 0), (min(last, count) if family == "bernoulli" else last) + 1)


def log_discrete_tail(
    family: str, count: int, mean: float, edges: np.ndarray, *, up: bool
) -> np.ndarray:
    """log P(S >= edges) if `up`, else log P(S <= edges), for whole numbers `edges`."""
    values = summed_values(family, count, mean, int(edges.min()), int(edges.max()), up)
    masses = log_mass(family, count, mean, np.arange(values.start, values.stop))
    tails = np.logaddexp.accumulate(np.append(-np.inf, masses[::-1] if up else masses))
    included = values.stop - edges if up else edges - values.start + 1
    return np.minimum(tails[np.clip(included, 0, len(values))], 0)


def log_gamma_tail(count: int, x: np.ndarray, *, up: bool) -> np.ndarray:
    """log P(S > x) if `up`, else log P(S < x), for a sum of `count` exponentials of mean 1.

    The smaller tail is integrated outwards from x, in the logarithm of S.
    """
    above = x >= count
    slope, spread = np.abs(x - count), np.sqrt(2 * _DEPTH / x) + _DEPTH / x
    reach = np.minimum(np.where(above, np.log1p(spread), spread), _DEPTH / (slope + 1e-300))
    step = np.where(above, reach, -reach)[..., None] * (_NODES + 1) / 2
    fall = slope[..., None] * np.abs(step) + x[..., None] * (np.expm1(step) - step)
    integral = reach * (np.exp(-fall) @ _MASSES) / 2
    smaller = log_poisson(float(count), x, count - x) + np.log(count * integral)
    return np.where(above == up, smaller, np.log1p(-np.exp(smaller)))

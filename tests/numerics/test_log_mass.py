"""The one log-mass, in NumPy and in JAX, against mpmath."""

import jax
import mpmath
import numpy as np
import pytest

from jaxbandit._src.numerics.log_mass import log_poisson

COUNTS = np.array([0, 1, 2, 3, 11, 12, 13, 400, 2**23, 2**23])
MEANS = np.array([2.5, 0.125, 2, 7, 11.5, 1, 30, 380, 2**23 + 1000, 2**22])


@pytest.mark.parametrize(
    ("function", "dtype", "tolerance"),
    [
        (log_poisson, np.float64, 1e-14),
        (jax.jit(log_poisson), np.float64, 1e-14),
        (jax.jit(log_poisson), np.float32, 1e-6),
        (jax.jit(lambda *arguments: log_poisson(*arguments, fast=True)), np.float32, 1e-6),
    ],
)
def test_the_poisson_log_mass(function, dtype, tolerance):
    with mpmath.workdps(40):
        expected = [
            float(count * mpmath.log(mean) - mean - mpmath.loggamma(count + 1))
            for count, mean in zip(COUNTS.tolist(), MEANS.tolist(), strict=True)
        ]
    values = function(*(x.astype(dtype) for x in (COUNTS, MEANS, COUNTS - MEANS)))
    assert values.dtype == dtype
    np.testing.assert_allclose(values, expected, rtol=tolerance)
    assert function(*np.array([-1, 1, -2], dtype)) == -np.inf

"""The families' divergences against 60-digit arithmetic."""

import jax
import mpmath
import numpy as np
import pytest

import jaxbandit as jb

EXACT = {
    "bernoulli": lambda x, y: x * mpmath.log(x / y) + (1 - x) * mpmath.log((1 - x) / (1 - y)),
    "poisson": lambda x, y: x * mpmath.log(x / y) - x + y,
    "exponential": lambda x, y: x / y - 1 - mpmath.log(x / y),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("family", [jb.Bernoulli(), jb.Poisson(), jb.Exponential()], ids=repr)
def test_kl_keeps_its_digits_at_any_gap(family, dtype):
    rng = np.random.default_rng(0)
    first = rng.uniform(-12, 12, 600)
    second = np.clip(first + rng.normal(size=600) * 10 ** rng.uniform(-6, 1.3, 600), -30, 14)
    to_mean = jax.nn.sigmoid if family.name == "bernoulli" else np.exp
    x, y = (np.asarray(to_mean(position), dtype) for position in (first, second))
    with mpmath.workdps(60):
        pairs = zip(x.tolist(), y.tolist(), strict=True)
        exact = [float(EXACT[family.name](mpmath.mpf(a), mpmath.mpf(b))) for a, b in pairs]
    values = jax.jit(family.kl)(x, y)
    assert values.dtype == dtype
    np.testing.assert_allclose(values, exact, rtol=12 * np.finfo(dtype).eps)


def test_kl_at_and_past_the_ends_of_the_range():
    values = jax.jit(jb.Bernoulli().kl)(
        np.array([0, 1, 0.5, 0, 1.5]), np.array([0.5, 0.25, 0, 0, 0.5])
    )
    np.testing.assert_allclose(values, [np.log(2), np.log(4), np.inf, 0, np.nan])
    assert jax.jit(jb.Poisson().kl)(0.0, 3.0) == pytest.approx(3.0)
    assert jax.jit(jb.Exponential().kl)(0.0, 3.0) == np.inf
    np.testing.assert_allclose(jb.Gaussian([1.0, 4.0]).kl(np.ones(2), 3.0), [2.0, 0.5])

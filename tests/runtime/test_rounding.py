"""A GPU's rough quotients and roots, mended, against NumPy's correctly rounded ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbandit._src.runtime import rounding
from jaxbandit.algorithms import History

UNITS = np.arange(-3, 4, dtype=np.int32)[:, None]
DRAW = np.random.default_rng(0)


def off_by_units(exact):
    return (exact.view(np.int32) + UNITS).view(np.float32)


def test_quotients_of_counts():
    numerators = np.float32(DRAW.integers(1, 10**5, 10**5)) ** 2 * DRAW.choice([-1, 1], 10**5)
    numerators, counts = np.float32(numerators), np.float32(DRAW.integers(1, 10**5, 10**5))
    exact = numerators / counts
    mended = jax.jit(rounding.mended_quotient)(off_by_units(exact), numerators, counts)
    assert (mended == exact).all()


def test_roots():
    squares = np.float32(np.r_[np.arange(1, 5000), np.exp(DRAW.uniform(-40, 80, 10**4))])
    exact = np.sqrt(squares)
    assert (jax.jit(rounding.mended_root)(off_by_units(exact), squares) == exact).all()


def test_zeros_infinities_and_extremes_are_left_as_they_are():
    values = np.float32([0, 1, -3, 1e-36, 3e38, np.inf, np.nan])
    numerators, denominators = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        quotients, roots = numerators / denominators, np.sqrt(values)
    quotients[np.abs(quotients) < 2e-38] = 0
    mended = rounding.mended_quotient(quotients, numerators, denominators)
    np.testing.assert_array_equal(mended, quotients)
    np.testing.assert_array_equal(rounding.mended_root(roots, values), roots)


@pytest.fixture
def rough_division(plain_path, as_gpu, monkeypatch):
    """As a GPU divides: by a product with the reciprocal."""

    def divided(x, y):
        return x * jax.lax.optimization_barrier(jax.lax.integer_pow(y, -1))

    def rough(numerator, denominator):
        return rounding.mended_quotient(divided(numerator, denominator), numerator, denominator)

    rough.__name__ = rounding._exact_quotient.__name__
    monkeypatch.setattr(rounding, "_exact_quotient", jax.jit(rough))
    return divided


def test_equal_fractions_stay_equal(rough_division):
    counts = jnp.arange(1, 2000, dtype=jnp.int32)
    floats = counts.astype(jnp.float32)
    assert rough_division(floats, floats)[40] != 1
    history = History(3 * counts, counts, jnp.zeros_like(floats))
    assert "_exact_quotient" in str(jax.make_jaxpr(lambda history: history.means)(history))
    assert (history.means == np.float32(1 / 3)).all()


@pytest.mark.parametrize("power", [0.5, -0.5, -2, 2.0, 0.3])
def test_powers(rough_division, power):
    x = jnp.arange(1, 50, dtype=jnp.float32) ** 2
    found, exact = rounding.correctly_rounded(lambda: x**power), np.float64(x) ** power
    np.testing.assert_allclose(found, np.float32(exact), 0 if abs(power) == 0.5 else 3e-7)


def test_a_quotient_within_a_root_is_mended(rough_division):
    counts = jnp.arange(1, 200, dtype=jnp.float32)

    def root(x):
        return jax.lax.custom_root(lambda y: y * x - x, x, lambda *_: x / counts, lambda _, y: y)

    assert (rounding.correctly_rounded(lambda: root(counts)) == 1).all()
    for program in (
        jax.make_jaxpr(lambda x: rounding.correctly_rounded(lambda: root(x)))(counts),
        rounding.strictly_rounded(jax.make_jaxpr(root)(counts)),
    ):
        assert "_exact_quotient" in str(program)

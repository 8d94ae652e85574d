"""The families' divergences against 60-digit arithmetic."""

import jax
import mpmath
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.families import FAMILIES
from tests.oracle.test_extension import Geometric
from tests.toys import NegativeBinomial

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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*EXACT, "gaussian"])
def test_kl_from_the_least_float_to_the_largest(name, dtype):
    info = np.finfo(dtype)
    tiny, most = float(info.tiny), float(info.max)
    points = [tiny * k for k in (0.3, 0.6, 1, 1.01, 1.45, 3, 100, 1e4, 1.01e4, 1e12)]
    points += [tiny**0.5, 0.25, 1 - float(info.epsneg), 4, most**0.5]
    points += [most * k for k in (0.3, 0.69, 0.7, 1)]
    points = np.array([p for p in points if p < 1 or name != "bernoulli"], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(points, points))
    family = jb.Gaussian(np.maximum(y, info.tiny)) if name == "gaussian" else FAMILIES[name]()
    formula = EXACT.get(name, lambda x, y: (x - y) ** 2 / (2 * max(y, tiny)))
    with mpmath.workdps(700):
        pairs = zip(x.tolist(), y.tolist(), strict=True)
        exact = np.array([float(formula(mpmath.mpf(a), mpmath.mpf(b))) for a, b in pairs])
    values = np.asarray(jax.jit(type(family).kl)(family, x, y), float)
    normal = np.minimum(x, y) >= tiny
    assert np.all(np.isfinite(values[normal & (exact < most / 2)]))
    assert not np.any(np.isnan(values[normal]))
    shown = np.isfinite(values)
    assert np.all(
        abs(values - np.minimum(exact, most))[shown]
        <= (12 * float(info.eps) * exact + tiny * (exact < tiny))[shown]
    )


def test_kl_to_the_least_normal_mean():
    assert jax.jit(jb.Poisson().kl)(4.0, np.finfo(float).tiny) == pytest.approx(2835.13, abs=0.005)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_textbook_formula_that_cancels_is_mended(dtype):
    x = np.ldexp(1.3, np.arange(-50, 50, 7)[:, None] + [-9, -2, 1, 6]).astype(dtype)
    y = np.ldexp(1.0, np.arange(-50, 50, 7)[:, None] + [0, 0, 0, 0]).astype(dtype)
    with mpmath.workdps(80):
        pairs = (
            map(mpmath.mpf, pair)
            for pair in zip(x.ravel().tolist(), y.ravel().tolist(), strict=True)
        )
        exact = [float(EXACT["poisson"](a, b) - EXACT["poisson"](1 + a, 1 + b)) for a, b in pairs]
    values = jax.jit(Geometric().kl)(x, y).ravel()
    np.testing.assert_allclose(values, exact, rtol=32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_textbook_formula_at_means_that_are_decades_apart(dtype):
    x, y = np.meshgrid(*[np.array([1e-18, 1e-10, 1e-3, 1e-2], dtype)] * 2)
    with mpmath.workdps(80):
        pairs = zip(*(map(mpmath.mpf, z.ravel().tolist()) for z in (x, y)), strict=True)
        exact = [float(EXACT["poisson"](a, b) - EXACT["poisson"](1 + a, 1 + b)) for a, b in pairs]
    values = jax.jit(Geometric().kl)(x, y).ravel()
    np.testing.assert_allclose(values, exact, rtol=32 * np.finfo(dtype).eps)


def test_the_slopes_of_a_textbook_formula_that_cancels(x64_off):
    x, y = 1e5, 4e5
    slopes = jax.jit(jax.grad(Geometric().kl, (0, 1)))(x, y)
    exact = np.log1p(1 / y) - np.log1p(1 / x), (y - x) / (y * (1 + y))
    np.testing.assert_allclose(slopes, exact, rtol=1e-5)


def test_the_slope_in_the_other_mean_where_one_is_at_an_end():
    slope = jax.jacfwd(lambda y: NegativeBinomial(10.0).kl(0.0, y))(0.3)
    assert slope == pytest.approx(10 / 10.3)


def test_kl_at_and_past_the_ends_of_the_range():
    values = jax.jit(jb.Bernoulli().kl)(
        np.array([0, 1, 0.5, 0, 1.5]), np.array([0.5, 0.25, 0, 0, 0.5])
    )
    np.testing.assert_allclose(values, [np.log(2), np.log(4), np.inf, 0, np.nan])
    assert jax.jit(jb.Poisson().kl)(0.0, 3.0) == pytest.approx(3.0)
    assert jax.jit(jb.Exponential().kl)(0.0, 3.0) == np.inf
    np.testing.assert_allclose(jb.Gaussian([1.0, 4.0]).kl(np.ones(2), 3.0), [2.0, 0.5])

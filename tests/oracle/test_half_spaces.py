"""Newton's method for half-spaces, its fallback, and the margin that both rest on."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import xlogy

import jaxbandit as jb
from jaxbandit._src.numerics.scaling import accurate_margin
from jaxbandit._src.oracle import half_space_solver
from tests.oracle.cases import random_batch


@pytest.mark.full
@pytest.mark.parametrize(
    ("family_name", "setting", "dtype"),
    [
        ("bernoulli", "fixed_budget", np.float64),
        ("bernoulli", "fixed_confidence", np.float32),
        ("poisson", "fixed_confidence", np.float64),
        ("exponential", "fixed_budget", np.float64),
    ],
)
def test_newton_agrees_with_the_root_search(family_name, setting, dtype, monkeypatch):
    task, means, mask = random_batch(1, family_name, "half_space", 2000)

    def solve():
        jax.clear_caches()
        result = jb.oracle(task, means.astype(dtype), setting=setting, mask=mask)
        jax.clear_caches()
        return jax.tree.map(np.asarray, result)

    fast = solve()
    # With no steps allowed, nearly everything falls back.
    monkeypatch.setattr(half_space_solver, "_MAX_STEPS", 0)
    slow = solve()
    solved, eps = slow.converged, np.finfo(dtype).eps
    assert not slow.steps.any()
    assert np.mean(fast.steps[solved] > 0) > 0.8
    assert fast.converged[solved].all()
    assert np.all((fast.lower <= slow.upper)[solved] & (slow.lower <= fast.upper)[solved])
    np.testing.assert_allclose(fast.weights[solved], slow.weights[solved], atol=eps**0.6)


@pytest.mark.parametrize("num_arms", [32, pytest.param(33, marks=pytest.mark.full)])
def test_a_margin_keeps_its_digits_when_twice_as_many_cancel(num_arms):
    normal, point = np.random.default_rng(0).normal(size=(2, num_arms, 50)).astype(np.float32)

    def exact():
        columns = zip(normal.T.tolist(), point.T.tolist(), strict=True)
        dots = (sum(Fraction(a) * Fraction(b) for a, b in zip(*x, strict=True)) for x in columns)
        return np.array([float(dot) for dot in dots])

    normal[[3, 7]], point[[3, 7]] = 1, 0
    point[3] = -exact()
    point[7] = -exact()
    margin, size = jax.jit(accurate_margin)(normal, point, jnp.zeros(50, np.float32))
    np.testing.assert_allclose(np.ldexp(np.asarray(margin), size), exact(), rtol=1e-6)


def test_a_tie_is_exact_even_where_the_plain_sum_is_wrong():
    task = jb.HalfSpace(jb.Gaussian(), np.ones(3), 1.0)
    means = np.array([[1e20, 1, -1e20], [1, 1e-30, 0], [0.5, 0.25, 0.25], [1, 1, 1]])
    tied = jax.jit(jax.vmap(task.is_tied))(means, np.ones(means.shape, bool))
    assert tied.tolist() == [True, False, True, False]


@pytest.mark.slow
def test_slopes_where_some_arms_get_no_weight_and_others_go_far():
    task, means, mask = random_batch(1, "poisson", "half_space", 500)
    options = {"mask": mask, "setting": "fixed_confidence"}
    direction = np.where(mask, means, 0) * np.random.default_rng(0).normal(size=means.shape)

    @jax.jit
    def along(step):
        def solve(step):
            result = jb.oracle(task, means + step * direction, **options)
            return jnp.log(result.difficulty), result

        return jax.jvp(solve, (step,), (1.0,), has_aux=True)

    (_, slopes, result), ahead, behind = along(0.0), along(1e-7)[0], along(-1e-7)[0]
    smooth = result.converged & (np.abs(slopes) < 1e3)
    assert smooth.mean() > 0.7
    assert not np.isnan(slopes[result.converged]).any()
    np.testing.assert_allclose(slopes[smooth], (ahead - behind)[smooth] / 2e-7, 1e-5, 1e-6)


@pytest.mark.full
def test_the_slope_in_the_end_of_a_range_at_which_an_arm_stops():
    class ShiftedPoisson(jb.Family):
        least: float = jb.parameter()

        lower = property(lambda self: self.least)

        def natural(self, mean):
            return jnp.log(mean - self.least)

        def from_natural(self, natural):
            return jnp.exp(natural) + self.least

        def unit_kl(self, x, y):
            return xlogy(x - self.least, (x - self.least) / (y - self.least)) - x + y

    def rate(least):
        task = jb.HalfSpace(ShiftedPoisson(least), np.ones(2), 1.0)
        return 1 / jb.static_difficulty(task, np.array([2.0, 3.0]), np.array([1e-2, 1 - 1e-2]))

    # The light arm falls to c and pays 2 - c. The other pays Poisson's KL(1 - 2 c, 3 - c).
    expected = np.array([[2, 2 - np.log(3)], [-1, 2 * np.log(3) - 2 / 3]]) @ [1e-2, 1 - 1e-2]
    np.testing.assert_allclose(jax.jit(jax.value_and_grad(rate))(0.0), expected, rtol=1e-9)


@pytest.mark.full
def test_the_closest_points_slopes_where_an_arm_without_weight_goes_all_the_way():
    def closest(means):
        task = jb.HalfSpace(jb.Gaussian(), [1.0, 2.0, 1.0])
        return jb.closest_alternatives(task, means, [0.5, 0.5, 0]).closest

    found = jax.jvp(closest, (np.array([1.0, 2, 3]),), (np.ones(3),))
    np.testing.assert_allclose(found, [[1, 2, -5], [1, 1, -3]], atol=1e-12)

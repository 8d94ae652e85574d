"""Cases in which an estimate could look right and be wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from tests.oracle.test_extension import Ranking

KEY, GAUSSIAN = jax.random.key(0), jb.BestArm(jb.Gaussian())


def assert_near(estimate, truth):
    assert estimate.reliable
    assert abs(estimate.log_probability - truth) < 4 * estimate.relative_error


@pytest.mark.slow
def test_fixed_pulls_with_another_answer_are_not_trusted_at_depth():
    class Biased(jb.Algorithm):
        def num_steps(self, problem):
            return 1

        def select(self, problem, state, history, step, random):
            return problem.mask * (problem.budget // problem.num_arms)

        def recommend(self, problem, state, history, random):
            return jnp.argmax(history.means + jnp.array([0, 0, 1.6]))

    options = {"budget": 3000, "num_runs": 5000, "method": "importance"}
    assert not jb.estimate_error(KEY, GAUSSIAN, [0, -0.5, -2], Biased(), **options).reliable


@pytest.mark.full
def test_one_large_mean_does_not_blur_a_users_task_in_float32(x64_off):
    task, options = Ranking(jb.Gaussian()), {"budget": 600_000, "num_runs": 20_000}
    estimate = jb.estimate_error(
        KEY, task, [1000, 0.005, 0], jb.Uniform(), method="plain", **options
    )
    assert_near(estimate, stats.norm.logsf(0.005 / np.sqrt(2 / 200_000)))


@pytest.mark.full
def test_a_half_space_tells_single_successes_apart_in_float32(x64_off):
    means, options = np.float32([0.999, 0.99899]), {"budget": 10**9}
    truth = jb.exact_log_error(jb.BestArm(jb.Bernoulli()), means, jb.Uniform(), **options)
    task = jb.HalfSpace(jb.Bernoulli(), [1, -1])
    options |= {"num_runs": 10_000, "method": "importance"}
    assert_near(jb.estimate_error(KEY, task, means, jb.Uniform(), **options), truth)


@pytest.mark.slow
def test_an_estimate_has_no_derivative():
    def log_error(gap):
        options = {"budget": 100, "num_runs": 500, "method": "plain"}
        means = jnp.stack([gap, 0.0])
        return jb.estimate_error(KEY, GAUSSIAN, means, jb.Uniform(), **options).log_probability

    value, slope = jax.value_and_grad(log_error)(0.3)
    assert np.isfinite(value)
    assert np.isnan(slope)
    gaps = jnp.array([0.3, 0.2])
    values, slopes = jax.jvp(jax.jit(jax.vmap(log_error)), (gaps,), (gaps,))
    assert np.isfinite(values).all()
    assert np.isnan(slopes).all()


@pytest.mark.slow
def test_a_parameter_that_a_rule_closes_over_has_no_derivative():
    def log_error(gap):
        class Keep(jb.Batched):
            def batch_sizes(self):
                return jnp.full(2, 0.5)

            def shares(self, batch, spent, means):
                return jax.nn.softmax(0 * means, where=means >= means.max() - gap)

        options = {"budget": 40, "num_runs": 500, "method": "plain"}
        return jb.estimate_error(KEY, GAUSSIAN, [0.5, 0.2], Keep(), **options).log_probability

    assert np.isnan(jax.jit(jax.grad(log_error))(0.3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_decimal_weights_with_equal_remainders_tie(dtype):
    for weights in ([0.45, 0.55], [0.15, 0.85]):
        rounding = jb.Static(jnp.array(weights, dtype)).rounding(np.ones(2, bool), 50)
        assert rounding.tied.all()
        assert rounding.spare == 1


@pytest.mark.full
def test_padded_variances_do_not_count_as_unequal():
    mask, halving = np.arange(16) < 3, jb.SequentialHalving()
    means = np.where(mask, -0.5 * np.arange(16), np.nan)
    padded = jb.BestArm(jb.Gaussian(np.where(mask, 1, np.nan)))
    expected = float(jb.asymptotic_difficulty(GAUSSIAN, means[:3], halving))
    assert jb.asymptotic_difficulty(padded, means, halving, mask=mask) == pytest.approx(expected)

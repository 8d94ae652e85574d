"""What must hold on any instance, on seeded random ones."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxbandit as jb
from jaxbandit._src.core.axes import map_parameters

SIZE, ARMS = 40, 5
RNG = np.random.default_rng(0)
MEANS = RNG.uniform(0.1, 0.9, (SIZE, ARMS))
WEIGHTS = RNG.dirichlet(np.ones(ARMS), (SIZE,))
BY_ARM = RNG.uniform(0.5, 2, (SIZE, ARMS))

full = pytest.mark.full
PROBLEMS = [
    pytest.param(jb.BestArm(jb.Gaussian(BY_ARM)), "fixed_budget", id="best_arm"),
    pytest.param(jb.TopM(jb.Poisson(), 2), "fixed_confidence", id="top_m", marks=full),
    pytest.param(jb.Thresholding(jb.Exponential(), 0.5), "fixed_budget", id="thresholding"),
    pytest.param(jb.Positivity(jb.Bernoulli(), 0.25), "fixed_confidence", id="positivity"),
    pytest.param(
        jb.HalfSpace(jb.Poisson(), BY_ARM - 0.9, 0.7), "fixed_budget", id="half_space", marks=full
    ),
]
each_task = pytest.mark.parametrize(("task", "setting"), PROBLEMS)


def by_arm(function, task):
    return map_parameters(lambda _, x, __: function(x) if np.ndim(x) == 2 else x, task)


def masked_oracle(task, means, setting, mask=None):
    """Always with a mask, so that the tests share one compilation."""
    mask = np.ones(means.shape, bool) if mask is None else mask
    return jb.oracle(task, means, setting=setting, mask=mask)


@each_task
def test_permuting_the_arms_permutes_the_result(task, setting):
    order = [3, 0, 4, 2, 1]
    result = masked_oracle(task, MEANS, setting).check()
    moved = masked_oracle(by_arm(lambda x: x[:, order], task), MEANS[:, order], setting).check()
    np.testing.assert_allclose(moved.difficulty, result.difficulty, rtol=1e-11)
    np.testing.assert_allclose(moved.weights, result.weights[:, order], atol=1e-9)


@each_task
def test_the_weights_attain_the_bracket_and_no_others_beat_it(task, setting):
    result = masked_oracle(task, MEANS, setting)
    np.testing.assert_allclose(result.weights.sum(axis=-1), 1, rtol=1e-13)
    assert np.all((result.lower <= result.difficulty) & (result.difficulty <= result.upper))
    attained = jb.static_difficulty(task, MEANS, result.weights, setting=setting)
    assert np.all((result.lower <= attained) & (attained <= result.upper * (1 + 1e-13)))
    for share in (1.0, 1e-1, 1e-3):
        weights = (1 - share) * result.weights + share * WEIGHTS
        assert np.all(jb.static_difficulty(task, MEANS, weights, setting=setting) >= result.lower)


@pytest.mark.slow
@each_task
@pytest.mark.parametrize("padding", [np.nan, np.inf, 0.5, -7.0])
def test_a_masked_result_equals_the_unpadded_one(task, setting, padding):
    mask = np.array([False, True, True, False, True])
    short = jb.oracle(by_arm(lambda x: x[:, mask], task), MEANS[:, mask], setting=setting)
    padded = masked_oracle(
        by_arm(lambda x: np.where(mask, x, padding), task),
        np.where(mask, MEANS, padding),
        setting,
        np.broadcast_to(mask, MEANS.shape),
    )
    solved = np.asarray(short.converged)
    assert solved.mean() > 0.9
    np.testing.assert_array_equal(padded.status, short.status)
    np.testing.assert_allclose(padded.difficulty, short.difficulty, rtol=1e-11)
    np.testing.assert_allclose(padded.weights[:, mask], short.weights, atol=1e-9)
    assert np.all(padded.weights[solved][:, ~mask] == 0)


@full
def test_masked_gradients_equal_the_unpadded_ones():
    def objective(variance, means, mask=None):
        result = jb.oracle(jb.BestArm(jb.Gaussian(variance)), means, mask=mask)
        return result.difficulty + 100 * result.weights[0]

    gradient = jax.jit(jax.grad(objective, (0, 1)))
    mask = np.array([True, False, True, True, False])
    padded = gradient(np.where(mask, BY_ARM[0], np.nan), np.where(mask, MEANS[0], np.nan), mask)
    for long, short in zip(padded, gradient(BY_ARM[0, mask], MEANS[0, mask]), strict=True):
        np.testing.assert_allclose(long[mask], short, rtol=1e-9)
        assert np.all(long[~mask] == 0)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(1e-6, 1e3), min_size=1, max_size=7))
def test_h_delta_is_within_a_factor_of_two(gaps):
    means = np.pad(-np.array([0.0, *gaps]), (0, 7 - len(gaps)), constant_values=np.nan)
    result = jb.oracle(jb.BestArm(jb.Gaussian()), means, mask=~np.isnan(means)).check()
    proxy = jb.h_delta(means, mask=~np.isnan(means))
    assert proxy <= result.upper
    assert result.lower <= 2 * proxy


@pytest.mark.slow
@pytest.mark.parametrize("solver", [None, jb.ProjectedGradient()], ids=["tuned", "gradient"])
@pytest.mark.parametrize("num_arms", [2, 3, 4, 10])
def test_a_floor_costs_positivity_a_known_share_of_its_rate(num_arms, solver):
    task, means = jb.Positivity(jb.Bernoulli(), 0.5), np.array([0.3] + [0.7] * 9)
    options = {"mask": np.arange(10) < num_arms, "solver": solver}
    floored = jb.oracle(task, means, min_weight=1 / 20, **options).check()
    kept = jb.oracle(task, means, **options).check().difficulty / floored.difficulty
    assert kept == pytest.approx(1 - (num_arms - 1) / 20, rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("floor", [0.1, *(pytest.param(x, marks=full) for x in (1e-9, 0.199, 0.2))])
def test_both_solvers_agree_on_best_arm_with_a_floor(floor):
    task = jb.BestArm(jb.Bernoulli())
    tuned = jb.oracle(task, MEANS, min_weight=floor).check()
    general = jb.oracle(task, MEANS, min_weight=floor, solver=jb.ProjectedGradient())
    assert np.all(np.minimum(tuned.weights, general.weights) >= floor)
    assert np.all((tuned.lower <= general.upper) & (general.lower <= tuned.upper))
    assert general.converged.mean() > 0.9
    attained = jb.static_difficulty(task, MEANS, tuned.weights)
    np.testing.assert_allclose(attained, tuned.difficulty, rtol=1e-9)


def test_the_bracket_holds_at_every_step_limit_and_with_another_optimizer():
    task = jb.BestArm(jb.Gaussian(BY_ARM))
    truth = masked_oracle(task, MEANS, "fixed_budget").difficulty
    optimizer = optax.adam(0.05)
    for steps in (1, 3, 10):
        result = jb.oracle(task, MEANS, solver=jb.ProjectedGradient(optimizer, max_steps=steps))
        assert np.all((result.lower <= truth) & (truth <= result.upper))
        assert np.all((result.status == jb.Status.STEP_LIMIT) & (result.steps == steps))
    solver = jb.ProjectedGradient(optimizer, tolerance=1e-3, max_steps=5000)
    np.testing.assert_allclose(
        jb.oracle(task, MEANS, solver=solver).check().difficulty, truth, rtol=1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "dtype", "least_share"),
    [
        pytest.param(optax.lbfgs(), np.float32, 0.9, id="lbfgs"),
        pytest.param(optax.polyak_sgd(), float, 0.4, id="polyak", marks=full),
        pytest.param(
            optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(15)),
            np.float32,
            0.4,
            id="backtracking",
            marks=full,
        ),
    ],
)
def test_an_optimizer_that_needs_the_loss(optimizer, dtype, least_share):
    task, means = jb.BestArm(jb.Gaussian(BY_ARM.astype(dtype))), MEANS.astype(dtype)
    truth = masked_oracle(task, means.astype(float), "fixed_budget").difficulty
    result = jb.oracle(task, means, solver=jb.ProjectedGradient(optimizer, 1e-2, 1500))
    assert np.all((result.lower <= truth) & (truth <= result.upper))
    assert result.converged.mean() > least_share


def test_new_values_compile_nothing():
    chex.clear_trace_counter()

    class Counted(jb.Thresholding):
        @chex.assert_max_traces(n=1)
        def is_tied(self, means, mask):
            return super().is_tied(means, mask)

    for value in (0.3, 1, np.float64(0.4), jnp.asarray(0.6)):
        solver = jb.ProjectedGradient(tolerance=float(value) * 1e-6, max_steps=int(1000 * value))
        task = Counted(jb.Gaussian(value), value)
        jb.oracle(task, MEANS[0] * value, solver=solver, min_weight=value / 10).check()


@pytest.mark.slow
def test_a_result_does_not_depend_on_its_batch():
    task = jb.BestArm(jb.Bernoulli())
    means = np.random.default_rng(1).uniform(0.01, 0.99, (3, 5001, ARMS))
    whole = jb.oracle(task, means).check()
    assert whole.weights.shape == means.shape
    mapped = jax.jit(jax.vmap(lambda row: jb.oracle(task, row)))(means[:, ::500].reshape(-1, ARMS))
    np.testing.assert_allclose(mapped.difficulty, whole.difficulty[:, ::500].ravel(), rtol=1e-13)
    np.testing.assert_allclose(mapped.weights, whole.weights[:, ::500].reshape(-1, ARMS), rtol=1e-9)


def test_a_batch_shared_among_cores_keeps_each_instance_with_its_parameters():
    rng = np.random.default_rng(2)
    means, thresholds = rng.normal(size=(7, 1, ARMS)), rng.normal(size=(1001, 1))
    variances, mask = rng.uniform(1, 2, (7, 1001, ARMS)), np.ones((1001, ARMS), bool)
    mask[::3, 0] = False
    result = jb.oracle(jb.Thresholding(jb.Gaussian(variances), thresholds), means, mask=mask)
    expected = np.sum(mask * 2 * variances / (means - thresholds) ** 2, axis=-1)
    np.testing.assert_allclose(result.check().difficulty, expected, rtol=1e-12)


def test_families_have_distinct_tree_definitions():
    families = [jb.Bernoulli(), jb.Poisson(), jb.Exponential()]
    assert len({jax.tree.structure(family) for family in families}) == 3
    assert jax.tree.structure(families[0]) != jax.tree.structure(families[1])


def test_float32_stays_float32_under_strict_promotion():
    means = MEANS[0].astype(np.float32)
    with jax.numpy_dtype_promotion("strict"):
        for task, _ in (problem.values for problem in PROBLEMS):
            shapes = jax.eval_shape(lambda t=task: jb.oracle(t, means))
            assert (
                shapes.difficulty.dtype == shapes.weights.dtype == shapes.upper.dtype == np.float32
            )

"""Linear arms, against closed forms and direct linear algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxbandit as jb
from jaxbandit.contracts import check_task
from tests.oracle.test_problems import assert_derivatives

full, slow = pytest.mark.full, pytest.mark.slow
KEY, GAUSSIAN = jax.random.key(0), jb.Gaussian()
BEST = jb.BestArm(GAUSSIAN)
FEATURES = np.array([[1, 0], [0, 1], [0.8, 0.3], [0.2, 0.5]])
TARGETS = np.array([[1, 0.5], [0.6, 1], [0, 0]])
THETA = np.array([1, 0.2])
MEANS = FEATURES @ THETA


def soare(angles):
    features = np.array([[[1, 0], [0, 1], [np.cos(angle), np.sin(angle)]] for angle in angles])
    return features, features[..., 0].copy()


def test_soares_instance_down_to_small_angles_and_the_statuses_of_a_batch():
    angles = np.array([0.1, 1e-2, 1e-3, 0.1, 0.1, 0, 0.1])
    features, means = soare(angles)
    features[3] *= [1e-9, 1e12]  # Units do not matter.
    means[4, 2] -= 0.01
    features[6, 0, 0] = np.nan
    result = jb.oracle(jb.Linear(BEST, features), means)
    invalid, tied = jb.Status.INVALID_INPUT, jb.Status.TIED
    assert result.status.tolist() == [0, 0, 0, 0, invalid, tied, invalid]
    closed_form = 2 * (1 + 1 / np.tan(angles[:4] / 2)) ** 2
    np.testing.assert_allclose(result.difficulty[:4], closed_form, rtol=1e-9)
    assert result.difficulty[0] == pytest.approx(880.6003, abs=5e-5)
    assert result.weights[0, 1] > 0.95 and result.weights[0, 2] < 1e-9


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jb.Linear(jb.BestArm(jb.Bernoulli()), FEATURES), TypeError, "must be Gaussian"),
        (lambda: jb.Linear(jb.Positivity(GAUSSIAN, 0), FEATURES), TypeError, "got Positivity"),
        (lambda: jb.Linear(BEST, [1, 2, 3]), ValueError, "features needs a row"),
        (lambda: jb.Linear(jb.TopM(GAUSSIAN, 3), FEATURES, TARGETS), ValueError, "4 targets"),
        (
            lambda: jb.Linear(jb.Thresholding(GAUSSIAN, np.ones(4)), FEATURES, TARGETS),
            ValueError,
            "the 3 targets",
        ),
        (lambda: jb.oracle(jb.Linear(BEST, FEATURES), MEANS[:3]), ValueError, "features has shape"),
        (
            lambda: jb.oracle(jb.Linear(BEST, FEATURES, TARGETS), MEANS + [0, 0, 1e-6, 0]),  # noqa: RUF005
            ValueError,
            "outside the span",
        ),
        (
            lambda: jb.oracle(jb.Linear(BEST, FEATURES * [1, 0], TARGETS), FEATURES[:, 0]),
            ValueError,
            "do not span target 0",
        ),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.full
@slow
def test_a_static_design_errs_as_its_gaussian_closed_form():
    variances, counts = np.array([1, 2, 0.5, 3]), np.array([30, 40, 20, 10])
    task = jb.Linear(jb.BestArm(jb.Gaussian(variances)), FEATURES, TARGETS[:2])
    direction = TARGETS[0] - TARGETS[1]
    design = FEATURES.T * (counts / variances) @ FEATURES
    score = direction @ THETA / np.sqrt(direction @ np.linalg.solve(design, direction))
    algorithm = jb.Static(counts / 100)
    for scale, method in ((1, "plain"), (200, "importance")):
        options = {"budget": 100 * scale, "num_runs": 200_000, "method": method}
        found = jb.estimate_error(KEY, task, MEANS, algorithm, **options)
        exact = stats.norm.logsf(score * scale**0.5)
        assert found.reliable and found.relative_error < 0.03
        assert found.log_probability == pytest.approx(exact, abs=4 * float(found.relative_error))


@full
def test_weights_with_zeros():
    (features,), (means,) = soare([0.1])
    weights = [[0.5, 0.5, 0], [1, 0, 0]]
    found = jb.static_difficulty(jb.Linear(BEST, features), means, weights)
    np.testing.assert_allclose(found, [4 / np.sin(0.05) ** 2, np.inf])
    # The design is singular, and yet it estimates the one direction that matters.
    rotation = np.array([[0.6, 0.8], [-0.8, 0.6]])
    task = jb.Linear(BEST, features @ rotation, np.array([[2, 0], [1, 0]]) @ rotation)
    assert jb.static_difficulty(task, means, weights[1]) == pytest.approx(2)
    assert jb.oracle(task, means).check().difficulty == pytest.approx(2)


@full
@pytest.mark.parametrize("setting", ["fixed_budget", "fixed_confidence"])
@pytest.mark.parametrize("kind", [jb.BestArm, jb.GoodArm, jb.TopM, jb.Thresholding])
def test_independent_features_of_any_rank_give_the_plain_task(kind, setting):
    rng = np.random.default_rng(0)
    family = jb.Gaussian(rng.uniform(0.3, 3, (40, 6)))
    arguments = {jb.GoodArm: [0.4], jb.TopM: [2], jb.Thresholding: [0.1]}.get(kind, [])
    task, means = kind(family, *arguments), rng.normal(size=(40, 6))
    mask = np.arange(6) < rng.integers(4, 7, (40, 1))
    features = np.where(mask[..., None], rng.normal(size=(40, 6, 9)), np.nan)
    linear = jb.oracle(jb.Linear(task, features), means, mask=mask, setting=setting).check()
    plain = jb.oracle(task, means, mask=mask, setting=setting).check()
    np.testing.assert_allclose(linear.difficulty, plain.difficulty, rtol=1e-8)


@full
def test_a_good_arms_cones_against_a_direct_projection():
    rng = np.random.default_rng(3)
    features, theta = rng.normal(size=(8, 3)), rng.normal(size=3)
    means, weights = features @ theta, rng.dirichlet(np.ones(8))
    found = jb.closest_alternatives(jb.Linear(jb.GoodArm(GAUSSIAN, 0.5), features), means, weights)
    root = np.linalg.cholesky(features.T * weights @ features)
    assert found.exists.tolist() == (means < means.max() - 0.5).tolist()
    for arm in np.flatnonzero(found.exists):
        normals = np.linalg.solve(root, (features - features[arm]).T)
        inside = optimize.nnls(normals, root.T @ theta)[0]
        assert found.costs[arm] == pytest.approx(np.sum((normals @ inside) ** 2) / 2, rel=1e-9)


@full
@pytest.mark.parametrize(
    "task", [BEST, jb.TopM(GAUSSIAN, 3), jb.Thresholding(GAUSSIAN, 0.1)], ids=lambda task: task.name
)
def test_random_instances_converge_and_float32_brackets_hold(task):
    rng = np.random.default_rng(0)
    # Small whole numbers, so that both float types have the same instances.
    features, targets = rng.integers(-99, 100, (2, 300, 12, 4)) / 64
    means = np.einsum("bkd,bd->bk", features, rng.integers(-999, 1000, (300, 4)) / 512)
    task = jb.Linear(
        task.replace(threshold=0.1015625) if task.name == "thresholding" else task,
        features,
        targets,
    )
    double, single = jb.oracle(task, means).check(), jb.oracle(task, means.astype(np.float32))
    usable = single.status != jb.Status.TIED
    assert usable.mean() > 0.98 and single.converged.mean() > 0.2
    assert np.all(
        (single.lower <= double.difficulty) & (double.difficulty <= single.upper) | ~usable
    )


@full
@pytest.mark.parametrize(
    ("question", "setting"),
    [("best", "fixed_budget"), ("good", "fixed_budget"), ("good", "fixed_confidence")],
)
def test_derivatives_in_the_features_the_targets_and_the_costs(question, setting):
    def solved(point):
        features, targets, theta, epsilon, costs = point
        task = BEST if question == "best" else jb.GoodArm(GAUSSIAN, epsilon)
        task = jb.Linear(task, features, targets)
        result = jb.oracle(task, features @ theta, costs=costs, setting=setting)
        return jnp.append(result.weights, jnp.log(result.difficulty))

    assert_derivatives(solved, (FEATURES, TARGETS, THETA, 0.1, np.array([1, 2, 1.5, 3])), 1e-5)


@full
@pytest.mark.parametrize("targets", [None, TARGETS], ids=["arms", "targets"])
@pytest.mark.parametrize(
    "task",
    [BEST, jb.GoodArm(GAUSSIAN, 0.35), jb.TopM(GAUSSIAN, 2), jb.Thresholding(GAUSSIAN, 0.5)],
    ids=lambda task: task.name,
)
def test_the_contract(task, targets):
    check_task(KEY, jb.Linear(task, FEATURES, targets), MEANS)


@full
def test_the_fit_is_weighted_least_squares():
    variances, counts = np.array([1, 2, 0.5, 3]), np.array([[30, 40, 0, 10], [5, 0, 0, 0]])
    task, noisy = (
        jb.Linear(jb.BestArm(jb.Gaussian(variances)), FEATURES),
        np.array([1, 0.3, 0.7, 0]),
    )
    roots = np.sqrt(counts[0] / variances)
    theta = np.linalg.lstsq(FEATURES * roots[:, None], noisy * roots)[0]
    np.testing.assert_allclose(task.fit(noisy, counts), [FEATURES @ theta, [1, *[np.nan] * 3]])


@slow
def test_elimination_pulls_the_arm_that_cannot_win_and_errs_as_its_last_phase():
    (features,), (means,) = soare([0.1])
    task = jb.Linear(BEST, features)
    runs = jb.simulate(KEY, task, means, jb.LinearElimination(), budget=2001, num_runs=2000).check()
    assert np.all(runs.stopping_times == 2001)
    assert np.all(runs.counts[:, 1] > 1200)
    # The second phase has half of the budget, and the oracle's design for the last two arms.
    error = stats.norm.sf(np.sqrt(2 * 1000 / 880.6003))
    assert 1 - runs.correct.mean() == pytest.approx(error, abs=4 * (error / 2000) ** 0.5)
    with pytest.raises(ValueError, match="2 pulls in each of 2 phases"):
        jb.simulate(KEY, task, means, jb.LinearElimination(), budget=3, num_runs=1)
    with pytest.raises(ValueError, match="not BestArm"):
        jb.simulate(KEY, BEST, means, jb.LinearElimination(), budget=30, num_runs=1)


@full
@pytest.mark.parametrize("kind", ["best", "top", "targets"])
def test_elimination_without_noise_is_right_on_fewer_pulls_than_arms(kind):
    rng, family = np.random.default_rng(0), jb.Gaussian(1e-14)
    features, targets = rng.normal(size=(2, 20, 40, 3))
    means, mask = np.einsum("bkd,bd->bk", features, rng.normal(size=(20, 3))), np.arange(40) != 7
    task = jb.TopM(family, 4) if kind == "top" else jb.BestArm(family)
    task = jb.Linear(task, features, targets if kind == "targets" else None)
    runs = jb.simulate(KEY, task, means, jb.LinearElimination(), budget=19, num_runs=4, mask=mask)
    assert runs.check().correct.all() and np.all(runs.stopping_times == 19)


@full
def test_a_sparse_static_design_leaves_out_the_arms_that_it_does_not_need():
    angles = np.append([0, np.pi / 2], np.linspace(2, 4, 198))
    features = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    task, means = jb.Linear(jb.BestArm(jb.Gaussian()), features, np.eye(2)), features @ [0.3, 0]
    algorithm = jb.Static(np.eye(200)[:2].mean(axis=0))
    runs = jb.simulate(KEY, task, means, algorithm, budget=210, num_runs=10)
    assert runs.counts[0].tolist() == [105, 105, *[0] * 198]
    lone = jb.simulate(KEY, task, means, jb.Static(np.eye(200)[0]), budget=210, num_runs=10)
    assert lone.counts[0].tolist() == [209, 1, *[0] * 198]
    for budget, method in ((210, "plain"), (21_000, "importance")):
        options = {"budget": budget, "num_runs": 20_000, "method": method}
        found = jb.estimate_error(KEY, task, means, algorithm, **options)
        exact = stats.norm.logsf(0.15 * budget**0.5)
        assert (
            found.reliable and abs(found.log_probability - exact) < 4 * found.relative_error < 0.3
        )

"""The bound and the search for a good arm, a control and linear arms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.bounds.alternatives import allowing_for_fits
from jaxbandit.bounds import (
    constructions,
    find_hard_instance,
    finite_budget_bound,
    one_arm_bound,
    ratio_lower_bound,
    uniform_ratio_bound,
    verify_certificate,
)
from jaxbandit.status import Status
from tests.bounds.test_bounds import assert_proved
from tests.bounds.test_search import KEY, full, proved

GAUSSIAN = jb.Gaussian()
BEST = jb.BestArm(GAUSSIAN)
WITH_SUM = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
QUESTIONS = [BEST, jb.GoodArm(GAUSSIAN, 0.3), jb.TopM(GAUSSIAN, 2), jb.Thresholding(GAUSSIAN, 0.2)]


def name_of(value):
    return getattr(value, "question", getattr(value, "name", None))


@pytest.mark.slow
def test_an_alternative_shares_no_good_arm_with_the_instance():
    means = [[1, -1, -1], [1, 0.75, -1], [1, -1, -1], [1, -1, -1], [0, 0, 0]]
    points = [[-2, 1, 1], [-2, 1, 1], [0.75, 1, -1], [0, 0.25, 0], [-2, 1, 1]]
    found = ratio_lower_bound(jb.GoodArm(GAUSSIAN, 0.5), means, np.array(points)[:, None])
    # The bad arm meets both others, so H = 8 / 3^2. It also moves most, by 3.
    assert found.bound[0] == pytest.approx(1 / 4, rel=1e-9)
    assert_proved(found, 1e-9, index=0)
    assert found.certificate(index=0)["task"] == {"name": "good_arm", "epsilon": 0.5}
    assert np.isnan(found.bound[1:]).all()
    assert np.all(found.status[1:] == Status.INVALID_INPUT)


@pytest.mark.full
def test_linear_points_must_lie_in_the_span_and_clear_of_rounding():
    means = [[1, -1, 0], [1, -1, 0], [1, -1, 0.1], [1, -1e-12, 1 + 1e-12]]
    points = [[-9, -8, -17], [-9, 9, 1], [-9, 9, 0], [-9, 9, 0]]
    found = ratio_lower_bound(jb.Linear(BEST, WITH_SUM), means, np.array(points)[:, None])
    # Only the gap of 1 between the first two arms counts, so H = 8. The last arm moves by 17.
    assert found.bound[0] == pytest.approx(1 / (8 * 17**2 / 2), rel=1e-8)
    assert_proved(found, 1e-9, index=0)
    assert np.isnan(found.bound[1:]).all()


@pytest.mark.full
@pytest.mark.parametrize("targets", [False, True])
@pytest.mark.parametrize("question", QUESTIONS, ids=name_of)
def test_the_verifier_proves_each_linear_bound_even_for_typed_means(question, targets):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(40, 5, 3))
    question = question.replace(family=jb.Gaussian(rng.uniform(0.5, 2, (40, 5))))
    task = jb.Linear(question, features, rng.normal(size=(40, 4, 3)) if targets else None)
    thetas = rng.normal(size=(40, 1, 3)) * [[1], [-2], [-5]] + 0.2 * rng.normal(size=(40, 3, 3))
    points = thetas @ features.swapaxes(1, 2) * (1 + 1e-11 * rng.uniform(-1, 1, (40, 3, 5)))
    found = ratio_lower_bound(task, points[:, 0], points[:, 1:])
    assert np.sum(found.bound > 0) >= 25
    for index in np.flatnonzero(found.bound > 0):
        assert_proved(found, 1e-6, index=index)


@pytest.mark.full
def test_a_subclass_of_linear_has_the_same_allowance_for_its_fit():
    class Judged(jb.Linear):
        def is_correct(self, answer, means, mask):
            return super().is_correct(answer, means, mask)

    points, ones = -jnp.array([[1, 1 - 1e-9, 2 - 1e-9 + 1e-11]]), jnp.ones(1)
    plain, own = (allowing_for_fits(k(BEST, WITH_SUM), points, ones) for k in (jb.Linear, Judged))
    assert own == plain > 1.001


@pytest.mark.full
def test_the_derivative_in_the_features_follows_the_span():
    thetas = jnp.array([[1.0, -0.5], [-2.0, 3.0], [4.0, 5.0]])

    def bound(features):
        points = thetas @ features.T
        return ratio_lower_bound(jb.Linear(BEST, features), points[0], points[1:]).bound

    step = np.random.default_rng(0).normal(size=(3, 2))
    slope = (bound(WITH_SUM + 1e-4 * step) - bound(WITH_SUM - 1e-4 * step)) / 2e-4
    assert np.sum(jax.grad(bound)(WITH_SUM) * step) == pytest.approx(float(slope), rel=1e-4)


@pytest.mark.full
def test_the_other_theorems_take_a_good_arm():
    task, means, points = jb.GoodArm(GAUSSIAN, 0.5), [1, 0], np.array([[-2, 0], [1, 3], [1, 1.25]])
    # Both alternatives have the gap 2, so H = 2, and move one arm by 3.
    assert one_arm_bound(task, means, points[:2]) == pytest.approx(2 / 9)
    assert uniform_ratio_bound(task, means, points[:2]) == pytest.approx(2 / 9)
    found = finite_budget_bound(task, means, points, [0.5, 0.5], budget=10)
    assert found[:2] == pytest.approx([1 / (4.5 + np.log(2) / 5)] * 2)
    assert np.isnan(found[2])
    assert np.isnan(one_arm_bound(task, means, points[::2]))
    assert np.isnan(uniform_ratio_bound(task, means, points[::2]))


@pytest.mark.full
@pytest.mark.parametrize(
    "task",
    [jb.GoodArm(GAUSSIAN, 0.1), jb.BeatsControl(GAUSSIAN, 2), jb.Linear(BEST, WITH_SUM)],
    ids=name_of,
)
def test_alternatives_found_for_a_given_instance_beat_random_ones(task):
    means, points = [1.0, -0.4, 0.6], 5 * np.random.default_rng(0).normal(size=(200, 3))
    points = points[:, :2] @ WITH_SUM.T if isinstance(task, jb.Linear) else points
    random = ratio_lower_bound(task, means, points[points[:, 0] + 0.2 < points[:, 2]]).bound
    found = ratio_lower_bound(task, means)
    assert 0.5 < random < found.bound <= verify_certificate(found.certificate()) <= 3


@pytest.mark.full
def test_found_alternatives_give_a_good_arm_no_derivative():
    def bound(epsilon):
        return ratio_lower_bound(jb.GoodArm(GAUSSIAN, epsilon), [1.0, 0.0]).bound

    assert np.isnan(jax.jvp(bound, (0.1,), (1.0,))[1])


@pytest.mark.full
@pytest.mark.parametrize(
    ("task", "size", "least", "most"),
    [
        # These are best arm in disguise, on which Successive Rejects attains 1.2574.
        pytest.param(jb.Linear(BEST, np.tri(3)), 3, 1.207, 1.2574, marks=pytest.mark.slow),
        full(jb.GoodArm(GAUSSIAN, 0.0), 3, 1.207, 1.2574),
        full(jb.BeatsControl(GAUSSIAN, 1), 2, 0.9999, 1),
    ],
    ids=name_of,
)
def test_the_search_reaches_known_values(task, size, least, most):
    assert least <= proved(find_hard_instance(KEY, task, size, num_rounds=2)) <= most


@pytest.mark.full
@pytest.mark.parametrize(
    "task",
    [
        jb.GoodArm(jb.Bernoulli(), 0.1),
        jb.Linear(jb.Thresholding(GAUSSIAN, [0.3, 0.4]), WITH_SUM, [[1, 0], [0.5, 0.5]]),
    ],
    ids=name_of,
)
def test_the_search_keeps_to_a_range_in_float32(task, x64_off):
    with pytest.warns(UserWarning, match="float32"):
        found = find_hard_instance(KEY, task, 3, num_rounds=2, mean_range=(0.01, 0.99))
    points = np.vstack([found.means, found.alternatives]).astype(float)
    assert 0.01 <= points.min() <= points.max() <= 0.99
    assert 0.7 < proved(found) <= 3


@pytest.mark.parametrize(
    ("task", "size", "options", "message"),
    [
        (jb.GoodArm(GAUSSIAN, 0.1), 100, {}, "too large"),
        (jb.GoodArm(jb.Bernoulli(), 1.0), 3, {}, "every arm is good"),
        (jb.GoodArm(GAUSSIAN, 1.0), 3, {"mean_range": (0, 1)}, "every arm is good"),
        (jb.GoodArm(GAUSSIAN, 1.0), 3, {"difficulty": "h1"}, "difficulty of best arm"),
        (jb.BeatsControl(GAUSSIAN, 3), 3, {}, "index of an arm"),
        (jb.Linear(BEST, WITH_SUM), 4, {}, "features have 3 rows"),
        (jb.Linear(BEST, np.eye(11)), 11, {}, "11 features, over 10"),
        full(jb.Linear(BEST, [[1, 1], [2, 2]], np.eye(2)), 2, {}, "do not span"),
        full(jb.Linear(BEST, [[0.1, 0.3], [0.3, 0.9]]), 2, {}, "rank 1 up to rounding but 2"),
    ],
)
def test_wrong_arguments_raise_before_the_search(task, size, options, message):
    with pytest.raises(ValueError, match=message):
        find_hard_instance(KEY, task, size, **options)


@pytest.mark.parametrize("task", [jb.GoodArm(GAUSSIAN, 0.1), jb.Linear(BEST, WITH_SUM)])
def test_theorem_7_refuses_what_it_does_not_cover(task):
    with pytest.raises(ValueError, match="Theorem 7 needs"):
        constructions.across_boundary(task, [0, 0, 0], [1, -1, 0])

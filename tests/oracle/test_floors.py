"""Newton's method for best arm with floors, against closed forms and the general solver."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from tests.oracle.cases import random_batch, single
from tests.oracle.test_derivatives import assert_close, differences

full = pytest.mark.full


def random_floors(seed, mask):
    """Equal, uneven, tiny or 0, and exact in float32. Their sum, below 1, is exact in float64."""
    rng = np.random.default_rng(seed)
    column = (len(mask), 1)
    shares = 10 ** (rng.uniform(-1, 0, mask.shape) * rng.choice([0, 1, 3, 12], column)) * mask
    total = np.where(
        rng.random(column) < 0.3, 1 - 10 ** rng.uniform(-9, 0, column), rng.random(column)
    )
    floors = shares / shares.sum(axis=1, keepdims=True)
    floors *= rng.random(mask.shape) > rng.choice([0, 0, 0.3, 0.8], column)
    gathered = floors / np.maximum(floors.sum(axis=1, keepdims=True), 1e-300)
    floors = np.where(rng.random(column) < 0.5, gathered, floors) * total
    return np.floor(single(floors * (1 - 2.0**-22)) * 2.0**50) / 2.0**50


def random_costs(seed, mask):
    rng = np.random.default_rng(seed)
    return single(10 ** (rng.uniform(-1, 1, mask.shape) * rng.choice([0, 1, 4], (len(mask), 1))))


class GeneralBestArm(jb.BestArm):
    """With its own `closest`, it loses the fast solver."""

    def closest(self, *arguments):
        return super().closest(*arguments)


class GeneralControl(jb.BeatsControl):
    def closest(self, *arguments):
        return super().closest(*arguments)


def test_each_state_of_the_arms_has_its_closed_form():
    """A Gaussian rival's piece has the difficulty 2 (1 / w_0 + 1 / w_j) / gap^2."""
    rows = [
        # No floor binds.
        ([1, 0, 0], [0.1, 0, 0.1], np.array([2**0.5, 1, 1]) / (2 + 2**0.5)),
        # A rival is held at its floor.
        ([1, 0, -9], [0, 0, 0.2], [0.4, 0.4, 0.2]),
        # The best arm is.
        ([0, 0, 1], [0, 0, 0.8], [0.1, 0.1, 0.8]),
        # The closest rival is, and the other gets just enough to cost as much.
        ([1, 0, -1], [0, 0.6, 0], None),
        # The floors leave nothing, or next to nothing.
        ([0, 1, -1], [0.25, 0.5, 0.25], [0.25, 0.5, 0.25]),
        ([1, 0, -1], [0, 0.5, 0.5 - 2**-50], [2**-50, 0.5, 0.5 - 2**-50]),
        # Equal rivals, at their floors.
        ([1, 0, 0], [0, 0.4, 0.4], [0.2, 0.4, 0.4]),
    ]
    means, floors = (np.array([row[k] for row in rows], float) for k in (0, 1))
    # 4 (1 / w + 1 / 0.6) = 1 / w + 1 / (0.4 - w).
    hub = np.roots([4 / 0.6, 4 - 1.6 / 0.6, -1.2]).max()
    weights = np.array([[hub, 0.6, 0.4 - hub] if row[2] is None else row[2] for row in rows])
    result = jb.oracle(jb.BestArm(jb.Gaussian()), means, floors=floors).check()
    np.testing.assert_allclose(result.weights, weights, rtol=1e-11)
    gaps = means.max(axis=1, keepdims=True) - means
    pieces = 2 * (1 / weights[gaps == 0][:, None] + 1 / weights) / np.where(gaps, gaps, np.inf) ** 2
    assert np.all((result.lower <= pieces.max(axis=1)) & (pieces.max(axis=1) <= result.upper))
    assert np.all(result.upper / result.lower < 1 + 2e-13)


@full
@pytest.mark.parametrize(
    ("family_name", "setting", "control", "num_arms"),
    [
        ("bernoulli", "fixed_budget", False, 8),
        ("gaussian", "fixed_budget", True, 8),
        ("poisson", "fixed_confidence", False, 40),
        ("exponential", "fixed_confidence", True, 8),
    ],
)
def test_awkward_floors_and_costs_agree_with_the_general_solver(
    family_name, setting, control, num_arms
):
    task, means, mask = random_batch(0, family_name, "best_arm", 8000 // num_arms, num_arms)
    kinds = (jb.BeatsControl, GeneralControl) if control else (jb.BestArm, GeneralBestArm)
    fast, slow = (kind(task.family) for kind in kinds)
    floors = random_floors(1, mask)
    options = {"setting": setting, "mask": mask, "floors": floors, "costs": random_costs(2, mask)}
    double, general, narrow = (
        jax.tree.map(np.asarray, jb.oracle(each, means.astype(dtype), **options))
        for each, dtype in ((fast, float), (slow, float), (fast, np.float32))
    )
    posed = double.status != jb.Status.TIED
    assert double.converged[posed].all()
    assert double.steps.max() < 20 < general.steps.max()
    assert np.all(double.weights[posed] >= floors[posed])
    np.testing.assert_allclose(double.weights[posed].sum(axis=1), 1, rtol=1e-14)
    tight = general.converged & (general.upper < general.lower * (1 + 1e-12))
    assert tight[posed].mean() > 0.9
    np.testing.assert_allclose(double.weights[tight], general.weights[tight], atol=1e-7)
    # In float32, floors that leave an arm only a few units of rounding count as starving it.
    roomy = posed & (floors.sum(axis=1) < 1 - 1e-6)
    assert narrow.converged[roomy].mean() > 0.998
    for other, rows in ((general, posed), (narrow, roomy)):
        assert np.all(other.lower[rows] <= double.upper[rows])
        assert np.all(other.upper[rows] >= double.lower[rows])


@full
def test_derivatives_in_the_means_and_the_floors_in_each_state():
    @jax.jit
    def everything(x):
        def difficulty(x):
            result = jb.oracle(jb.BestArm(jb.Bernoulli()), x[:4], floors=x[4:])
            return result.difficulty, result.weights

        def first_order(x):
            (value, weights), gradient = jax.value_and_grad(difficulty, has_aux=True)(x)
            values = jnp.concatenate([value[None], weights, gradient])
            return values, values

        return jax.jacfwd(first_order, has_aux=True)(x)

    # At their floors: a far rival; the best arm; the closest rival, whose piece counts; both.
    for bound, floors in (
        ([3], [0.01, 0.01, 0.01, 0.1]),
        ([0], [0.7, 0.001, 0.001, 0.001]),
        ([2], [0.01, 0.001, 0.6, 0.001]),
        ([0, 1, 3], [0.6, 0.1, 0.01, 0.1]),
    ):
        point = np.array([0.62, 0.31, 0.55, 0.2, *floors])
        jacobian, values = everything(point)
        assert np.flatnonzero(values[1:5] == point[4:]).tolist() == bound
        expected = differences(lambda x: np.asarray(everything(x)[1]), point)
        assert_close(values[5:], expected[0], 1e-7)
        assert_close(jacobian[1:5], expected[1:5], 1e-5)
        assert_close(jacobian[5:], expected[5:], 1e-5)


@full
def test_a_floored_result_does_not_depend_on_its_batch():
    task, means, mask = random_batch(3, "bernoulli", "best_arm", 1000)
    given = {"mask": mask, "floors": random_floors(4, mask), "costs": random_costs(5, mask)}
    whole = jb.oracle(task, means, **given)
    copies = np.arange(1000) % 7
    few = jb.oracle(task, means[copies], **{name: x[copies] for name, x in given.items()})
    for name in ("difficulty", "weights", "steps"):
        np.testing.assert_allclose(getattr(few, name), getattr(whole, name)[copies], rtol=1e-14)


@full
def test_floors_of_0_change_nothing_even_with_very_unequal_costs():
    task, means, mask = random_batch(3, "bernoulli", "best_arm", 1000)
    given = {"mask": mask, "costs": random_costs(5, mask)}
    plain = jb.oracle(task, means, **given)
    floored = jb.oracle(task, means, floors=np.zeros(means.shape), **given)
    np.testing.assert_array_equal(plain.status, floored.status)
    assert np.all((plain.lower <= floored.upper) & (floored.lower <= plain.upper))


@pytest.mark.parametrize(
    "task",
    [
        jb.Thresholding(jb.Gaussian(), 0.0),
        pytest.param(jb.Positivity(jb.Gaussian(), 0.0), marks=pytest.mark.full),
    ],
    ids=lambda task: task.name,
)
def test_an_arm_that_gets_only_what_the_floors_leave(task):
    """Its cost is that weight over 2, and a plain 1 - sum would lose most of its digits."""
    draw = np.random.default_rng(0)
    floors = draw.dirichlet(np.ones(3), 200) * (1 - 10 ** draw.uniform(-12, -6, (200, 1)))
    exact = np.array([float(2 / (1 - sum(map(Fraction, row)))) for row in floors])
    result = jb.oracle(task, np.ones(4), floors=np.c_[floors, np.zeros(200)]).check()
    assert np.all((result.lower <= exact) & (exact <= result.upper))


@pytest.mark.full
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_batch_of_unequal_variances_converges(dtype):
    """A balance of exactly 1 with no rival at its edge is no 0 / 0."""
    draw = np.random.default_rng(0)
    means, variances = draw.uniform(0.1, 0.9, (5000, 5)), draw.lognormal(size=(5000, 5))
    jb.oracle(jb.BestArm(jb.Gaussian(variances)), means.astype(dtype), min_weight=0.02).check()

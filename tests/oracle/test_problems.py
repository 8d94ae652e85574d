"""A good arm, a control, and costs and floors by arm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxbandit as jb
from tests import toys
from tests.helpers import reference, task_of

full, slow = pytest.mark.full, pytest.mark.slow
CASES = reference("problems")["cases"]
GAUSSIAN, BERNOULLI = jb.Gaussian(), jb.Bernoulli()
CONFIDENCE = {"setting": "fixed_confidence"}
TIERS = dict.fromkeys((0, 18, 30), ()) | dict.fromkeys((3, 9, 42, 55), slow)


@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        pytest.param(case, dtype, marks=TIERS.get(index, full) if dtype is np.float64 else full)
        for index, case in enumerate(CASES)
        for dtype in (np.float64, np.float32)
    ],
    ids=lambda value: value["id"] if isinstance(value, dict) else value.__name__,
)
@pytest.mark.usefixtures("either_path")
def test_the_reference_cases(case, dtype):
    options = {name: case.get(name) for name in ("setting", "costs", "floors")}
    result = jb.oracle(task_of(case), np.array(case["means"], dtype), **options)
    assert result.difficulty.dtype == dtype
    assert result.converged or (dtype is np.float32 and result.status == jb.Status.PRECISION_LIMIT)
    tolerance = 1e-6 if dtype is np.float64 else 1e-4
    assert result.lower * (1 - tolerance) <= case["difficulty"] <= result.upper * (1 + tolerance)
    if result.converged:
        assert result.difficulty == pytest.approx(case["difficulty"], rel=tolerance)
    assert np.all(result.weights >= np.array(case.get("floors", 0), dtype))


def test_a_control_gets_the_root_of_n_shares():
    task = jb.BeatsControl(GAUSSIAN, [0, 4, 5, 1.5, 1])
    means = np.array([[0, 1, 1, -1, -1], [1, -1, 1, 1, 0], *[[0, 1, 1, -1, -1]] * 3], float)
    result = jb.oracle(task, means)
    np.testing.assert_allclose(result.weights[0], np.array([2, 1, 1, 1, 1]) / 6)
    np.testing.assert_allclose(result.difficulty[:2], 2 * (1 + 2) ** 2)
    assert result.status.tolist() == [0, 0, *[jb.Status.INVALID_INPUT] * 2, jb.Status.TIED]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.oracle(jb.BeatsControl(GAUSSIAN, 2), [1, 0]), "from 0 to 1; got 2"),
        (lambda: jb.oracle(jb.BeatsControl(GAUSSIAN, -1), [1, 0]), "from 0 to 1; got -1"),
        (
            lambda: jb.oracle(jb.BeatsControl(GAUSSIAN), [1, 0, 2], mask=[False, True, True]),
            "arm 0, is masked",
        ),
        (lambda: jb.GoodArm(GAUSSIAN, -0.1), "at least 0"),
        (lambda: jb.oracle(jb.GoodArm(GAUSSIAN, 1), np.zeros(5000)), "limited to 4,096 arms"),
        (lambda: jb.oracle(jb.BestArm(GAUSSIAN), [1, 0], costs=[1, 0]), "arm 1 is 0"),
        (lambda: jb.oracle(jb.BestArm(GAUSSIAN), [1, 0], costs=[1, 2, 3]), "costs has shape"),
        (lambda: jb.oracle(jb.BestArm(GAUSSIAN), [1, 0], floors=[0.6, 0.5]), "sum to 1.1"),
        (lambda: jb.oracle(jb.BestArm(GAUSSIAN), [1, 0], floors=[0.6, -0.5]), "arm 1 is -0.5"),
        (
            lambda: jb.asymptotic_difficulty(
                jb.GoodArm(GAUSSIAN, 1), [3, 0], jb.SuccessiveRejects()
            ),
            "known for BestArm only",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_costs_and_floors_of_thresholding_by_hand():
    task, means = jb.Thresholding(GAUSSIAN, 0), np.array([1, -1, 2, np.nan])
    costs = np.array([[1, 3, 4, -1], [1, 3, 4, 0], [1, 3, 4, 1], [1, 0, 4, 1], [1, 1, 1, 1]]) * 1e6
    floors = np.array([[0, 0, 0, 9], [0, 0, 0.6, 0], [0.1, 0.2, 0.7, 0], [0] * 4, [0.4] * 4])
    result = jb.oracle(task, means, costs=costs, floors=floors, mask=~np.isnan(means))
    # An arm needs 2 c / gap^2 of the spending for each unit of rate.
    np.testing.assert_allclose(result.difficulty[:3], [10e6, 8e6 / 0.4, 6e6 / 0.2])
    np.testing.assert_allclose(result.weights[1], [0.1, 0.3, 0.6, 0])
    assert result.status.tolist() == [0, 0, 0, *[jb.Status.INVALID_INPUT] * 2]


@slow
def test_a_good_arm_with_ties_with_no_bad_arm_and_on_the_boundary():
    means = np.array([[1, 1, 0], [1, 1, 0], [0.8, 0.7, 0.75], [1, 0.5, 0.5]])
    task = jb.GoodArm(jb.Gaussian(np.ones(3)), np.array([0.5, 0, 0.1, 0.1]))
    result = jb.oracle(task, means)
    assert result.status.tolist() == [0, jb.Status.TIED, 0, 0]
    # The two best arms pool their samples, and 0.7 is within 0.1 of 0.8.
    expected = [8, np.inf, 0, 8 * (1 + 2**0.5) ** 2]
    np.testing.assert_allclose(result.difficulty, expected, rtol=1e-9)
    uniform = jb.static_difficulty(task, means, np.full(3, 1 / 3))
    np.testing.assert_allclose(uniform[:3], [9, np.inf, 0])
    plan = jb.plan_budget(jb.GoodArm(GAUSSIAN, 0.1), means[2], np.ones(3), delta=1e-9)
    assert (plan.budget, plan.log_error) == (3, -np.inf)


def direct_cost(kl, means, weights, arm, epsilon, upper):
    """The least cost of refuting an arm at fixed confidence, by a bounded search."""

    def against(rival):
        def cost(x):
            fall = kl(means[arm], min(x, means[arm]), arm)
            rise = kl(means[rival], max(x + epsilon, means[rival]), rival)
            return weights[arm] * fall + weights[rival] * rise

        ends = max(means[rival] - epsilon, 1e-12), min(means[arm], upper - epsilon - 1e-12)
        return optimize.minimize_scalar(cost, bounds=ends, options={"xatol": 1e-13}).fun

    return min(against(rival) for rival in range(len(means)) if rival != arm)


@slow
def test_the_cheapest_right_answer_need_not_be_the_best_arm():
    # The best arm is noisy, and would have to be told from three rivals; they only from it.
    variances, means, epsilon = np.array([1, 0.01, 0.01, 0.01]), np.array([3.001, 3, 3, 3]), 0.5
    task = jb.GoodArm(jb.Gaussian(variances), epsilon)
    result = jb.oracle(task, means, **CONFIDENCE).check()

    def kl(x, y, arm):
        return (x - y) ** 2 / (2 * variances[arm])

    def difficulty(arm):
        found = optimize.minimize(
            lambda z: -np.log(direct_cost(kl, means, special.softmax(z), arm, epsilon, np.inf)),
            np.log(np.asarray(result.weights)),
            method="Nelder-Mead",
        )
        return np.exp(found.fun)

    assert result.difficulty == pytest.approx(min(map(difficulty, (1, 2, 3))), rel=1e-6)
    assert result.difficulty < 0.95 * 2 * (1 + 0.03**0.5) ** 2 / 0.501**2
    attained = jb.static_difficulty(task, means, result.weights, **CONFIDENCE)
    assert attained == pytest.approx(float(result.difficulty), rel=1e-9)


@full
@pytest.mark.parametrize(
    ("family", "upper"),
    [
        (BERNOULLI, 1),
        (jb.Poisson(), np.inf),
        (jb.Exponential(), np.inf),
        (toys.CoinsAndCounts(np.zeros(5)), np.inf),
    ],
    ids=["bernoulli", "poisson", "exponential", "own"],
)
def test_a_good_arm_converges_and_its_weights_attain_the_value(family, upper):
    rng = np.random.default_rng(0)
    means, epsilon = rng.uniform(0.01, 0.99, (300, 5)), np.exp(rng.uniform(-5, 0, 300))
    task = jb.GoodArm(family, epsilon)
    jb.oracle(task, means).check()
    result = jb.oracle(task, means, **CONFIDENCE).check()
    kl = jax.jit(lambda x, y, arm: family.kl(jnp.full(5, x), y)[arm])
    for row in np.flatnonzero(epsilon < 0.3)[:4]:
        weights, best = np.asarray(result.weights[row]), means[row].argmax()
        cost = direct_cost(kl, means[row], weights, best, epsilon[row], upper)
        assert cost * result.difficulty[row] == pytest.approx(1, rel=1e-6)


@full
def test_unlike_arms_at_fixed_budget_agree_with_alike_ones():
    means = np.random.default_rng(1).uniform(0.1, 3, (50, 5))
    own = jb.oracle(jb.GoodArm(toys.CoinsAndCounts(np.zeros(5)), 0.4), means).check()
    poisson = jb.oracle(jb.GoodArm(jb.Poisson(), 0.4), means).check()
    np.testing.assert_allclose(own.difficulty, poisson.difficulty, rtol=1e-8)


@full
def test_the_published_good_arm():
    result = jb.oracle(jb.GoodArm(BERNOULLI, 0.15), [0.4, 0.5, 0.6, 0.7, 0.8], **CONFIDENCE)
    assert result.check().difficulty == pytest.approx(30.4318, abs=5e-5)


@full
@pytest.mark.parametrize(
    "task",
    [
        jb.TopM(GAUSSIAN, 2),
        jb.HalfSpace(GAUSSIAN, [1, -1, 2, 1], 0.3),
        jb.Positivity(GAUSSIAN, 0.5),
        jb.GoodArm(GAUSSIAN, 0.25),
        jb.BeatsControl(GAUSSIAN, 2),
        jb.Linear(jb.BestArm(GAUSSIAN), [[1, 0], [0, 1], [1, -1], [0.5, 0.5]]),
    ],
    ids=lambda task: task.name,
)
def test_a_gaussian_arm_at_twice_the_cost_is_one_of_twice_the_variance(task):
    means, costs = np.array([0.9, 0.2, 0.7, 0.55]), np.array([1, 30, 0.5, 2])
    for floors in (None, np.array([0, 0.3, 0.1, 0.25])):
        paid = jb.oracle(task, means, costs=costs, floors=floors).check()
        noisy = jb.oracle(task.replace(family=jb.Gaussian(costs)), means, floors=floors).check()
        assert paid.difficulty == pytest.approx(float(noisy.difficulty), rel=1e-8)
        attained = jb.static_difficulty(task, means, paid.weights, costs=costs)
        assert attained == pytest.approx(float(paid.difficulty), rel=1e-8)


def assert_derivatives(function, point, step=1e-6):
    """Both modes, against central differences along a random direction."""
    point = jax.tree.map(jnp.asarray, point)
    rng, function = np.random.default_rng(0), jax.jit(function)
    direction = jax.tree.map(lambda x: jnp.asarray(rng.uniform(0.5, 1, x.shape)), point)
    high, low = (
        function(jax.tree.map(lambda x, dx, h=h: x + h * dx, point, direction))
        for h in (step, -step)
    )
    expected = (high - low) / (2 * step)
    forward = jax.jit(lambda: jax.jvp(function, (point,), (direction,))[1])()
    np.testing.assert_allclose(forward, expected, rtol=2e-3, atol=2e-4)
    rows = jax.tree.map(
        lambda rows, dx: jnp.tensordot(rows, dx, dx.ndim),
        jax.jit(jax.jacrev(function))(point),
        direction,
    )
    np.testing.assert_allclose(sum(jax.tree.leaves(rows)), forward, rtol=1e-6, atol=1e-8)


@full
@pytest.mark.parametrize("setting", ["fixed_budget", "fixed_confidence"])
@pytest.mark.parametrize("family", [GAUSSIAN, BERNOULLI], ids=lambda family: family.name)
def test_derivatives_in_the_means_epsilon_the_costs_and_the_floors(family, setting):
    def solved(point):
        means, epsilon, costs, floors = point
        task = jb.GoodArm(family, epsilon)
        result = jb.oracle(task, means, costs=costs, floors=floors, setting=setting)
        return jnp.append(result.weights, jnp.log(result.difficulty))

    means, floors = np.array([0.7, 0.65, 0.45, 0.2]), np.array([0.01, 0.01, 0.01, 0.2])
    assert_derivatives(solved, (means, 0.1, np.array([1, 2, 1.5, 3]), floors))


@full
def test_derivatives_of_a_control():
    def solved(point):
        result = jb.oracle(jb.BeatsControl(BERNOULLI, 1), point[0], costs=point[1])
        return jnp.append(result.weights, jnp.log(result.difficulty))

    means = np.array([0.7, 0.6, 0.45, 0.2])
    assert_derivatives(solved, (means, np.array([1, 2, 1.5, 3])))
    assert_derivatives(lambda means: solved((means, None)), means)


@slow
def test_simulated_errors_of_a_control_and_a_good_arm_are_their_binomial_sums():
    means, pulls = np.array([0.45, 0.5, 0.2]), 6
    grid = np.stack(np.meshgrid(*[np.arange(pulls + 1)] * 3, indexing="ij"), -1).reshape(-1, 3)
    chances = stats.binom.pmf(grid, pulls, means).prod(axis=1)
    leading = grid == grid.max(axis=1, keepdims=True)
    sides = (np.sign((grid[:, 1:] - grid[:, :1]) * [1, -1]) + 1) / 2
    exact = chances @ (leading[:, 2] / leading.sum(axis=1)), 1 - chances @ sides.prod(axis=1)
    tasks = jb.GoodArm(BERNOULLI, 0.1), jb.BeatsControl(BERNOULLI)
    for task, error in zip(tasks, exact, strict=True):
        runs = jb.simulate(jax.random.key(0), task, means, jb.Uniform(), budget=18, num_runs=40_000)
        assert 1 - runs.correct.mean() == pytest.approx(error, abs=4 * (error / 40_000) ** 0.5)


@full
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_floors_that_starve_an_arm_that_matters_are_invalid(dtype):
    means, floors = np.array([1, 0, 0.5], dtype), [[0.5, 0.5, 0], [0.5, 0.25, 0.25]]
    for task in (jb.BestArm(GAUSSIAN), jb.Thresholding(GAUSSIAN, 0.7)):
        result = jb.oracle(task, means, floors=floors)
        assert result.status.tolist() == [jb.Status.INVALID_INPUT, jb.Status.CONVERGED]
        assert np.isnan(result.difficulty[0]) and np.isnan(result.weights[0]).all()
    low = jb.oracle(jb.Positivity(GAUSSIAN, 0.25), means, floors=[0, 1, 0])
    assert low.converged and low.difficulty == pytest.approx(32)

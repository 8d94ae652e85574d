"""The rates of `LeastSum` and `APT`, and the tilts that `LeastSum`'s proof gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from tests.algorithms import thresholding
from tests.algorithms.test_least_sum import CASES

KEY, slow, full = jax.random.key(0), pytest.mark.slow, pytest.mark.full
UNIT, LEAST = jb.Thresholding(jb.Gaussian(), 0.0), jb.LeastSum()
FAMILIES = [
    pytest.param(jb.Bernoulli(), marks=slow, id="bernoulli"),
    pytest.param(jb.Poisson(), marks=full, id="poisson"),
    pytest.param(jb.Exponential(), marks=full, id="exponential"),
]


class Textbook(jb.Family):
    """Poisson arms, with none of the closed forms."""

    lower = 0.0

    def natural(self, mean):
        return jnp.log(mean)

    def from_natural(self, natural):
        return jnp.exp(natural)

    def unit_kl(self, x, y):
        return x * jnp.log(x / y) - x + y


@pytest.mark.parametrize(
    "algorithm", [LEAST, jb.APT(), pytest.param(jb.LeastSum(0.25), marks=full)], ids=str
)
def test_gaussian_arms_with_masks_and_statuses(algorithm):
    means, thresholds = np.array([0.3, -0.9, 2.0, 0.1]), np.array([0.0, 0.5, 1.0, -0.1])
    variances = np.array([[1, 1, 1, 1], [0.5, 9, 2, 0.1], *np.ones((4, 4))])
    rows, mask = np.tile(means, (6, 1)), np.ones((6, 4), bool)
    rows[2, 0], mask[2, 0], mask[3, 1:], rows[4, 1], rows[5, 1] = np.nan, False, False, 0.5, np.inf
    task = jb.Thresholding(jb.Gaussian(variances), thresholds)
    found = jb.asymptotic_difficulty(task, rows, algorithm, mask=mask)
    for row in range(3):
        gaps = (np.abs(means - thresholds) / np.sqrt(variances[row]))[mask[row]]
        form = (
            (0.5, 1 / variances[row, mask[row]]) if algorithm.name == "apt" else (algorithm.power,)
        )
        assert found[row] == pytest.approx(1 / thresholding.gaussian_rate(gaps, *form), rel=1e-9)
    np.testing.assert_allclose(found[3:], [2 / 0.3**2, np.inf, np.nan])


@pytest.mark.parametrize("family", [*FAMILIES, pytest.param(Textbook(), marks=full)])
def test_other_families_against_their_generating_functions(family):
    name = "poisson" if isinstance(family, Textbook) else family.name
    random = np.random.default_rng(0)
    means, thresholds = random.uniform(0.1, 0.9, (2, 8, 3))
    # In the first, the mean beyond the threshold underflows for coins.
    means[:2], thresholds[:2] = [[0.9, 0.99, 0.95], [0.3, 0.02, 0.9]], [[0.001], [0.31]]
    mask = np.ones((8, 3), bool)
    mask[2, 1] = False
    found = jb.asymptotic_difficulty(jb.Thresholding(family, thresholds), means, LEAST, mask=mask)
    for row, real in enumerate(mask):
        rate = thresholding.rate(name, means[row, real], thresholds[row, real])
        assert found[row] == pytest.approx(1 / rate, rel=1e-8)


@pytest.mark.parametrize(
    ("family", "means", "threshold", "steps"),
    [
        ("bernoulli", (0.85, 0.17), 1 / 2, thresholding.coin),
        pytest.param("bernoulli", (0.6, 0.1), 1 / 3, lambda m: thresholding.coin(m, 2), marks=full),
        pytest.param("poisson", (1.6, 0.5), 1.0, thresholding.counter, marks=full),
    ],
)
def test_lattices_and_overshoot_leave_the_rate_alone(family, means, threshold, steps):
    budget, reach = (302, 110) if steps is thresholding.coin else (902, 200)
    exact = thresholding.exact_log_errors(list(map(steps, means)), budget, reach)
    rate = thresholding.rate(family, means, threshold)
    assert (exact[-121] - exact[-1]) / 120 == pytest.approx(rate, rel=1e-3)


@full
@pytest.mark.parametrize(
    ("family", "algorithm"),
    [
        *((jb.Gaussian(), rule) for rule in (LEAST, jb.LeastSum(0.25), jb.APT())),
        *((family, LEAST) for family in (jb.Bernoulli(), jb.Poisson(), jb.Exponential())),
    ],
    ids=lambda part: part.name,
)
def test_two_derivatives_against_differences(family, algorithm):
    power = getattr(algorithm, "power", 0.5)

    def line(step):
        return np.array([0.6, 0.15, 0.85]) + step * np.array([1.0, 2.0, -1.0]), 0.4 + step / 2

    def ours(step):
        means, threshold = line(step)
        return jb.asymptotic_difficulty(jb.Thresholding(family, threshold), means, algorithm)

    def theirs(step):
        means, threshold = line(step)
        if power:
            return 1 / thresholding.gaussian_rate(np.abs(means - threshold), power)
        return 1 / thresholding.rate(family.name, means, threshold)

    values = np.array([theirs(step * 1e-4) for step in range(-2, 3)])
    first, second = jax.jit(lambda step: jax.jvp(jax.grad(ours), (step,), (1.0,)))(0.0)
    assert first == pytest.approx(values @ [1, -8, 0, 8, -1] / 12e-4, rel=1e-5)
    assert second == pytest.approx(values @ [-1, 16, -30, 16, -1] / 12e-8, rel=1e-4)


@full
@pytest.mark.parametrize("family", [jb.Gaussian(), jb.Bernoulli(), jb.Poisson(), jb.Exponential()])
def test_float32_keeps_its_digits_and_a_bad_instance_spoils_no_gradient(family):
    random = np.random.default_rng(0)
    gaps = 0.49 * 10 ** random.uniform(-5, 0, (200, 4)) * random.choice([-1, 1], (200, 4))
    means = (0.5 + gaps).astype(np.float32)
    means[:3] = [[0.5, 0.1, 0.2, 0.3], [np.nan, 0.1, 0.2, 0.3], [1e-4, 2e-4, 3e-4, 4e-4]]

    def total(threshold, means):
        found = jb.asymptotic_difficulty(jb.Thresholding(family, threshold), means, LEAST)
        return jnp.sum(jnp.log(found[2:])), found

    both = jax.jit(jax.grad(total, (0, 1), has_aux=True))
    (shared, slopes), single = both(np.float32(0.5), means)
    (_, exact_slopes), double = both(0.5, means.astype(float))
    assert single.dtype == np.float32
    assert np.isfinite(shared)
    np.testing.assert_allclose(single, double, rtol=1e-5)
    errors = np.abs(slopes - exact_slopes).max(axis=1)
    assert np.all(errors <= 1e-3 * np.abs(exact_slopes).max(axis=1))


def test_what_is_not_known_is_refused():
    coins = jb.Thresholding(jb.Bernoulli(), 0.5)
    for task, algorithm, known in (
        (coins, jb.APT(), "Gaussian arms and epsilon 0"),
        (UNIT, jb.APT([0.0, 0.1]), "Gaussian arms and epsilon 0"),
        (coins, jb.LeastSum(0.25), "Gaussian arms or the power 0"),
        (jb.Positivity(jb.Gaussian(), 0.0), LEAST, "Thresholding only"),
    ):
        with pytest.raises(ValueError, match=known):
            jb.asymptotic_difficulty(task, [0.2, 0.7], algorithm)


@full
def test_a_traced_epsilon_has_no_derivative_and_must_be_zero():
    @jax.jit
    @jax.value_and_grad
    def difficulty(epsilon):
        return jb.asymptotic_difficulty(UNIT, [1.0, 1.0, -1.0], jb.APT(epsilon))

    np.testing.assert_allclose(difficulty(0.0), [6, np.nan])
    assert np.isnan(difficulty(0.1)[0])


@full
@pytest.mark.parametrize(
    ("algorithm", "size", "ratio"),
    [
        *((LEAST, 2, 1), (LEAST, 17, 1), (LEAST, 18, 1.0009), (LEAST, 30, 1.0716)),
        *((jb.APT(), 30, 2), (jb.LeastSum(0.25), 30, 1), (jb.LeastSum(0.356), 30, 1.0149)),
    ],
)
def test_the_worst_ratios(algorithm, size, ratio):
    assert jb.find_worst_case(KEY, UNIT, algorithm, size).ratio == pytest.approx(ratio, abs=1e-4)


@full
@pytest.mark.parametrize("algorithm", [LEAST, jb.LeastSum(0.25), jb.APT()], ids=str)
def test_the_black_box_search_finds_the_same_rate(algorithm):
    task, means = jb.Thresholding(jb.Gaussian([1.0, 2.0, 0.5]), 0.0), [0.3, -0.5, 0.9]
    found = jb.find_error_path(KEY, task, means, algorithm, progress=False).difficulty
    np.testing.assert_allclose(found, jb.asymptotic_difficulty(task, means, algorithm), rtol=0.01)


def weigh(task, means, budget, num_runs=50_000, **options):
    options |= {"budget": budget, "num_runs": num_runs, "method": "importance"}
    return jb.estimate_error(KEY, task, means, LEAST, **options)


def assert_finds(estimate, truth, most=0.05):
    assert estimate.reliable
    assert estimate.relative_error < most
    assert abs(estimate.log_probability - truth) < 4 * estimate.relative_error


@full
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_tilts_give_the_reference_errors(case, dtype):
    task, means = jb.Thresholding(jb.Bernoulli(), 0.5), np.array(case["means"], dtype)
    assert_finds(weigh(task, means, case["budget"]), case["log_error"])


@full
def test_the_tilts_on_counts_against_the_recursion():
    means = [1.6, 0.5]
    exact = thresholding.exact_log_errors(list(map(thresholding.counter, means)), 600, 150)
    assert_finds(weigh(jb.Thresholding(jb.Poisson(), 1.0), means, 600), exact[-1])


@slow
def test_the_tilts_against_a_direct_count_and_the_rate():
    deviations, means = np.array([1.0, 2.0, 0.5, 1.0]), np.array([0.5, -0.8, 0.4, 9.0])
    task = jb.Thresholding(jb.Gaussian(deviations**2), 0.0)
    options = {"mask": np.arange(4) < 3, "num_runs": 10_000}
    gaps = np.abs(means / deviations)[:3]
    table = np.random.default_rng(0).normal(gaps[:, None], 1, (20_000, 3, 40))
    counts = thresholding.play(table)[0]
    sums = np.take_along_axis(table.cumsum(axis=2), counts[..., None] - 1, axis=2)
    assert_finds(weigh(task, means, 40, **options), np.log(np.mean(sums.min(axis=1) < 0)))
    shallow, deep = (weigh(task, means, budget, **options) for budget in (400, 1200))
    assert deep.reliable
    slope = (shallow.log_probability - deep.log_probability) / 800
    assert slope == pytest.approx(thresholding.rate("gaussian", gaps, 0.0), rel=0.015)


@full
def test_other_powers_and_heavy_tails_are_not_trusted():
    options = {"budget": 600, "num_runs": 2000, "method": "importance"}
    assert not jb.estimate_error(KEY, UNIT, [0.6, -0.7], jb.LeastSum(0.25), **options).reliable
    assert not weigh(jb.Thresholding(jb.Exponential(), 1.0), [2.0, 0.5], 600, 2000).reliable

"""Importance sampling, against exact values, closed forms, plain counting and the exact rates."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxbandit as jb
from jaxbandit.algorithms import (
    APT,
    UCBE,
    Algorithm,
    SequentialHalving,
    Static,
    SuccessiveRejects,
    Uniform,
)
from jaxbandit.rates import asymptotic_difficulty, estimate_error, exact_log_error
from tests.helpers import reference, task_of

CASES = reference("error")["cases"]
REJECTS, HALVING = SuccessiveRejects(), SequentialHalving()
FAMILIES = [jb.Gaussian(), jb.Bernoulli(), jb.Poisson(), jb.Exponential()]
full = pytest.mark.full


def estimate(
    task, means, algorithm, budget, *, seed=0, num_runs=100_000, method="importance", **options
):
    key = jax.random.key(seed)
    return estimate_error(
        key, task, means, algorithm, budget=budget, num_runs=num_runs, method=method, **options
    )


def assert_finds(result, truth, most=0.05):
    assert result.reliable
    assert result.relative_error <= most
    assert abs(result.log_probability - truth) <= 4 * result.relative_error


def assert_agree(first, second):
    assert first.reliable & second.reliable
    error = np.hypot(first.relative_error, second.relative_error)
    assert abs(first.log_probability - second.log_probability) <= 4 * error


def padded(family, means, variances=None, size=10, dtype=float):
    """The family, the means and the mask, with as many arms as other cases that were compiled."""

    def pad(values):
        return np.pad(np.asarray(values, dtype), (0, size - len(means)), constant_values=np.nan)

    if isinstance(family, jb.Gaussian):
        family = jb.Gaussian(pad(np.ones(len(means)) if variances is None else variances))
    return family, pad(means), np.arange(size) < len(means)


def solve_case(case, dtype=float, **options):
    task = task_of(case)
    family, means, mask = padded(
        task.family, case["means"], case["family"].get("variance"), dtype=dtype
    )
    algorithm = REJECTS
    if counts := case["algorithm"].get("counts"):
        algorithm = Static(np.pad(counts, (0, 10 - len(counts))) / case["budget"])
    options = {"mask": mask, "seed": int(case["id"][:3]), **options}
    return estimate(task.replace(family=family), means, algorithm, case["budget"], **options)


def gaussian(means, algorithm, budget, variances=None, **options):
    family, means, mask = padded(jb.Gaussian(), means, variances)
    return estimate(jb.BestArm(family), means, algorithm, budget, mask=mask, **options)


@pytest.mark.slow
@pytest.mark.parametrize("index", [13, 20, 27, 84, 111, 132, 133])
@pytest.mark.usefixtures("either_path")
def test_some_reference_cases(index):
    assert_finds(solve_case(CASES[index]), CASES[index]["log_error"])


@full
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.usefixtures("either_path")
def test_all_reference_cases(dtype):
    errors, scores = [], []
    with jax.enable_x64(dtype is np.float64):
        for case in CASES:
            result = solve_case(case, dtype)
            assert result.log_probability.dtype == dtype
            assert_finds(result, case["log_error"])
            errors.append(float(result.relative_error))
            scores.append((float(result.log_probability) - case["log_error"]) / errors[-1])
    print("largest error, largest |z|, sd of z:", max(errors), np.abs(scores).max(), np.std(scores))
    assert len(errors) == 134
    assert 0.75 < np.std(scores) < 1.25


@full
def test_float32(x64_off):
    result = solve_case(CASES[27], np.float32)
    assert result.log_probability.dtype == np.float32
    assert_finds(result, CASES[27]["log_error"])
    # A float32 holds a logarithm near -1e7 only to the nearest 1, and the estimate says so.
    case = CASES[27] | {"budget": CASES[27]["budget"] * 6000}
    case["algorithm"] = {"counts": [6000 * count for count in case["algorithm"]["counts"]]}
    result = solve_case(case, np.float32)
    assert not result.reliable
    assert result.relative_error > 0.3


def log_lowest_of_all(gap, pulls, rivals):
    """log P(the best arm is below all of some equal Gaussian rivals), by quadrature."""
    z = np.linspace(-gap * math.sqrt(pulls) - 12, 12, 40_001)
    terms = stats.norm.logpdf(z) + rivals * special.log_ndtr(-z - gap * math.sqrt(pulls))
    return terms.max() + math.log(integrate.trapezoid(np.exp(terms - terms.max()), z))


@pytest.mark.full
def test_successive_rejects_with_nine_tied_gaps():
    # Any later phase is under 1e-3 of the first at this budget.
    budget = 400_000
    truth = log_lowest_of_all(0.5, REJECTS.phase_pulls(10, budget)[0], 9)
    assert_finds(gaussian([0] + [-0.5] * 9, REJECTS, budget), truth)


@pytest.mark.full
def test_a_schedule_array_and_the_mean_pulls_agree_with_counting():
    task, means = jb.BestArm(jb.Bernoulli()), [0.2, 0.9, 0.2, 0.1]
    algorithm = SuccessiveRejects([0.1, 0.2, 0.35])
    weighted, plain = (
        estimate(task, means, algorithm, 30, method=x) for x in ("importance", "plain")
    )
    assert_agree(weighted, plain)
    np.testing.assert_allclose(weighted.mean_counts, plain.mean_counts, rtol=0.03)
    # Six pulls an arm: the best arm ends at 0 or 1, level with its rivals. Later phases are rarer.
    best, rival = stats.binom(6, 0.99), stats.binom(6, 0.01)
    truth = sum(
        best.pmf(y) * math.comb(3, n) * rival.pmf(y) ** n * rival.sf(y) ** (3 - n) / (n + 1)
        for y in range(7)
        for n in range(4)
    )
    assert_finds(estimate(task, [0.99, 0.01, 0.01, 0.01], algorithm, 60), math.log(truth))


@full
def test_halving_finds_an_error_that_begins_in_an_earlier_round():
    """The noisy lowest arm must first pass its neighbours, and then the best arm."""
    means, deviations = np.array([0.9, 0.5, 0.45, 0.3]), np.array([0.1, 0.1, 0.1, 2.0])
    task = jb.BestArm(jb.Gaussian(deviations**2))
    first, second = HALVING.phase_pulls(4, 16_000)
    z = np.linspace(-15, 15, 6001)[:, None]
    higher = means[1:3] + z * deviations[1:3] / math.sqrt(first)
    beaten = special.ndtr((higher - means[2:0:-1]) * math.sqrt(first) / deviations[2:0:-1])
    passes = special.ndtr((means[3] - higher) * math.sqrt(first) / deviations[3])
    through = integrate.trapezoid(stats.norm.pdf(z) * beaten * passes, z, axis=0).sum()
    wins = special.log_ndtr(-0.6 * math.sqrt(second / 4.01))
    assert_finds(estimate(task, means, HALVING, 16_000), math.log(through) + wins)


@full
def test_positivity_with_six_low_arms_and_with_none():
    task = jb.Positivity(jb.Gaussian(), 0.0)
    means = np.array([-0.3] * 6 + [0.02, 0.5])
    truth = special.log_ndtr(means * math.sqrt(1000)).sum()
    assert_finds(estimate(task, means, Uniform(), 8000), truth)
    truth = special.logsumexp(special.log_ndtr(-np.abs(means) * math.sqrt(10**6)))
    assert_finds(estimate(task, np.abs(means), Uniform(), 8 * 10**6), truth)


@pytest.mark.slow
def test_few_runs_are_not_trusted_and_no_error_gives_only_a_bound():
    task, means = jb.BestArm(jb.Gaussian()), [[1.0, 0.0], [1.0, 1.0], [np.nan, 0.0]]
    results = [estimate(task, means, Uniform(), 400, num_runs=2, seed=seed) for seed in range(20)]
    unseen = [each for each in results if each.effective_sample_size[0] == 0]
    assert 0 < len(unseen) < 20
    assert not any(each.reliable.any() for each in results)
    assert all(np.isnan(each.log_probability[1:]).all() for each in results)
    assert list(results[0].status) == [0, jb.Status.TIED, jb.Status.INVALID_INPUT]
    for each in unseen:
        assert each.interval[0, 0] == -np.inf
        assert each.log_probability[0] == each.interval[0, 1] > -1


class EqualPulls(Algorithm):
    def num_steps(self, problem):
        return 1

    def select(self, problem, state, history, step, random):
        return problem.mask * (problem.budget // problem.num_arms)


class OwnRejects(SuccessiveRejects):
    """The sampler does not know what an override does."""

    def update(self, *arguments):
        return super().update(*arguments)


@full
def test_a_subclass_that_overrides_nothing_keeps_its_tilts():
    class Renamed(SuccessiveRejects):
        name = "renamed"

    task, means = jb.BestArm(jb.Gaussian()), [0.0, -0.5, -0.5]
    truth = log_lowest_of_all(0.5, REJECTS.phase_pulls(3, 30_000)[0], 2)
    assert_finds(estimate(task, means, Renamed(), 30_000, num_runs=20_000), truth)


@pytest.mark.slow
def test_an_algorithm_of_ones_own_that_is_static_is_trusted():
    task, means = jb.BestArm(jb.Gaussian()), [0.0, -0.5, -0.5]
    result = estimate(task, means, EqualPulls(), 6000, method="auto")
    assert result.weighted
    assert_finds(result, math.log(2) + special.log_ndtr(-0.5 * math.sqrt(1000)))
    np.testing.assert_allclose(result.mean_counts, 2000)


@full
def test_tilts_that_miss_the_cheapest_way_are_not_trusted():
    task, means = jb.BestArm(jb.Gaussian()), [0.0, -0.5, -0.5]
    assert_agree(estimate(task, means, OwnRejects(), 200), gaussian(means, REJECTS, 200))
    missed, found = estimate(task, means, OwnRejects(), 30_000), gaussian(means, REJECTS, 30_000)
    assert missed.log_probability + 10 < found.log_probability < missed.interval[1]
    assert not missed.reliable
    searched = estimate(task, means, OwnRejects(), 30_000, method="auto")
    assert searched.adaptive & ~searched.reliable
    assert abs(searched.log_probability - found.log_probability) < 0.5


@pytest.mark.slow
def test_auto_picks_for_each_instance_and_traces():
    task, means = jb.BestArm(jb.Gaussian()), jnp.array([[0.05, 0.0], [2.0, 0.0]])

    def run(means):
        return estimate(task, means, Uniform(), 400, num_runs=20_000, method="auto")

    result = jax.jit(jax.vmap(run))(means)
    assert list(result.weighted) == [False, True]
    truth = special.log_ndtr(-10 * np.asarray(means[:, 0]))
    assert np.all(np.abs(result.log_probability - truth) < 4 * result.relative_error)


def coverage(run, truth, keys):
    results = [run(seed) for seed in range(keys)]
    return np.mean([each.interval[0] <= truth <= each.interval[1] for each in results])


@full
def test_the_interval_covers_with_tied_gaps():
    means = [0] + [-0.5] * 9
    truth = exact_log_error(jb.BestArm(jb.Gaussian()), means, Uniform(), budget=8000)
    algorithm = Static(np.full(10, 0.1))
    assert (
        0.91 < coverage(lambda seed: gaussian(means, algorithm, 8000, seed=seed), truth, 200) < 0.99
    )


@full
@pytest.mark.parametrize("index", [20, 27, 44, 108, 112, 128, 133, "tied", "halving"])
def test_coverage_over_a_thousand_keys(index):
    if index == "tied":
        task, means, algorithm, budget = (
            jb.BestArm(jb.Gaussian()),
            [0] + [-0.5] * 4,
            REJECTS,
            30_000,
        )
        truth = log_lowest_of_all(0.5, REJECTS.phase_pulls(5, budget)[0], 4)
    elif index == "halving":  # Rounds of 3 and 2 arms, of which the second is negligible.
        task, means, algorithm, budget = jb.BestArm(jb.Gaussian()), [0, -0.5, -0.5], HALVING, 30_000
        truth = log_lowest_of_all(0.5, 5000, 2)
    else:
        case = CASES[index]
        task, means, budget, truth = task_of(case), case["means"], case["budget"], case["log_error"]
        counts = case["algorithm"].get("counts")
        algorithm = Static(np.divide(counts, budget)) if counts else REJECTS
    share = coverage(
        lambda seed: estimate(task, means, algorithm, budget, num_runs=5000, seed=seed), truth, 1000
    )
    print(f"coverage {index}: {share:.3f}")
    assert 0.925 < share < 0.975


@full
@pytest.mark.parametrize("algorithm", [Uniform(), REJECTS, HALVING], ids=lambda x: x.name)
@pytest.mark.parametrize("family", FAMILIES, ids=lambda x: x.name)
def test_each_family_from_counted_errors_to_the_exact_rate(family, algorithm):
    task, means = jb.BestArm(family), np.array([0.3, 0.8, 0.3, 0.3, 0.25])
    difficulty = float(asymptotic_difficulty(task, means, algorithm))
    small = max(int(2 * difficulty), 15)
    assert_agree(
        *(estimate(task, means, algorithm, small, method=x) for x in ("importance", "plain"))
    )
    ratios = []
    for exponent in (10, 100, 1000):
        budget = int(exponent * difficulty)
        result = estimate(task, means, algorithm, budget)
        assert result.reliable
        assert result.relative_error < 0.05
        ratios.append(float(result.difficulty_ratio(difficulty)))
        if isinstance(algorithm, Uniform):
            assert_finds(result, exact_log_error(task, means, algorithm, budget=budget))
    print(family.name, algorithm.name, np.round(ratios, 3))
    assert ratios[0] < ratios[1] < ratios[2]
    assert 0.98 < ratios[2] < 1.001


@full
def test_top_m_and_half_spaces():
    means = np.array([0.5, 0.0, 0.5, 0.0, -3.0])
    truth = math.log(4) + special.log_ndtr(-0.5 * math.sqrt(1000))
    assert_finds(estimate(jb.TopM(jb.Gaussian(), 2), means, Uniform(), 10_000), truth)
    # The Poisson arms' total is a Poisson count, and 2,000 exactly is settled by a coin.
    task = jb.HalfSpace(jb.Poisson(), [1, 1, 1, 1], 2.0)
    truth = math.log(stats.poisson.sf(2000, 1200) + stats.poisson.pmf(2000, 1200) / 2)
    assert_finds(estimate(task, [0.1, 0.2, 0.4, 0.5], Uniform(), 4000), truth)


@full
def test_apt_agrees_with_counting():
    arguments = (jb.Thresholding(jb.Gaussian(), 0.3), [0.8, -0.2, -0.1], APT(), 120)
    assert_agree(estimate(*arguments), estimate(*arguments, method="plain"))


@full
def test_ucb_e_errs_in_a_way_that_the_tilts_miss_and_auto_counts_instead():
    arguments = (jb.BestArm(jb.Gaussian()), [0.8, -0.2, -0.1], UCBE(8.0), 120)
    assert not estimate(*arguments).reliable
    counted = estimate(*arguments, method="auto")
    assert counted.reliable & ~counted.weighted


@full
@pytest.mark.parametrize("algorithm", [Uniform(), REJECTS, HALVING], ids=lambda x: x.name)
def test_chunks_masks_and_neighbours_change_nothing(algorithm):
    alone = estimate(jb.BestArm(jb.Gaussian()), [0, -0.5, -0.6], algorithm, 3001, num_runs=3000)
    means = np.array([[np.nan, 0, -0.5, 9, -0.6], [0, 0, -1, -1, -1], [np.nan, 1, 2, 3, 4]])
    task = jb.BestArm(jb.Gaussian([[7, 1, 1, -1, 1], [1, 2, 3, 4, 5], [1] * 5]))
    mask = np.array([[False, True, True, False, True], [True] * 5, [True] * 5])
    batch = estimate(task, means, algorithm, 3001, num_runs=3000, mask=mask, chunk_size=700)
    assert batch.log_probability[0] == pytest.approx(float(alone.log_probability), rel=1e-9)
    assert list(batch.reliable) == [True, False, False]

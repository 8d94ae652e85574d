"""In JAX's default float32, numbers that need more digits give the right result or none."""

import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import jaxbandit as jb
from jaxbandit import Status, minimax, sweeps
from jaxbandit._src.simulation.live.experiment import _check_levels
from jaxbandit._src.tasks.instances import checked
from jaxbandit.algorithms import LikelihoodRatio, Until
from jaxbandit.bounds import one_arm_bound

pytestmark = pytest.mark.usefixtures("x64_off")
slow, full = pytest.mark.slow, pytest.mark.full
KEY, NORMAL, COINS = jax.random.key(0), jb.Gaussian(), jb.BestArm(jb.Bernoulli())
BEST = jb.BestArm(NORMAL)
#: Float32 makes this gap of 0.1 one of 0.125.
FAR = [1e6 + 0.1, 1e6]
NEAR_ONE = [0.9999999, 0.9999998]
REFUSAL = "float32 has too few digits"


def kl(x, y):
    with mpmath.workdps(40):
        x, y = (mpmath.mpf(Fraction(z).numerator) / Fraction(z).denominator for z in (x, y))
        return float(sum(a * mpmath.log(a / b) for a, b in ((x, y), (1 - x, 1 - y)) if a))


def evidence_of(trials, *failures):
    rates = [Fraction(count, trials) for count in failures]
    return sum(trials * kl(rate, sum(rates) / 2) for rate in rates)


def test_the_bracket_holds_for_the_numbers_given_and_float32_stays_on():
    found = jb.oracle(BEST, FAR).check()
    assert float(found.lower) <= 8 / (FAR[0] - FAR[1]) ** 2 <= float(found.upper) < 800.001
    assert isinstance(found.weights, jax.Array) and found.weights.dtype == np.float32
    assert found.status.dtype == np.int32 and not jax.config.jax_enable_x64


def test_ordinary_numbers_are_not_widened(monkeypatch):
    def only_off(on, enable_x64=jax.enable_x64):
        assert not on
        return enable_x64(on)

    monkeypatch.setattr(jax, "enable_x64", only_off)
    assert jb.oracle(BEST, [0.3, 0.299]).difficulty == pytest.approx(8e6, rel=5e-4)
    checked(BEST, [0.3, 0.2, 0.2 + 1e-9])
    checked(BEST, [0.3, 0.2, 0.3 + 1e-9], np.array([True, True, False]))
    checked(COINS, [0.3, 0.3 + 1e-6], pulls=1000)
    checked(BEST, np.float32([0.3, 0.5]), others=[np.array([0.3, 0.1])])
    checked(jb.Thresholding(NORMAL, 0.3), np.float32([0.3, 0.5]))
    assert jax.jit(lambda: NORMAL.kl(np.float32(0.3), 0.3))() == 0


class Above(jb.Task):
    """A user's task, which says nothing of its gaps."""

    level: float = jb.parameter()

    answer = lambda self, means, mask: means[0] > self.level  # noqa: E731
    is_tied = lambda self, means, mask: means[0] == self.level  # noqa: E731

    def pieces(self, means, mask):
        return jb.tasks.Pieces(jnp.arange(means.size)[None], jnp.ones(1, bool))

    def closest(self, means, mask, arms, weights, setting):
        points = means.at[0].set(self.level)
        return jb.tasks.Closest(points[None], self.family.kl(points, means)[None])


#: A task, its means, and the difficulty of even weights.
GAPS = {
    "best": (BEST, FAR, 800),
    "whole": (BEST, [100000005, 100000000], 8 / 25),
    "mixed": (BEST, [np.float32(1e6), 1e6 + 0.04], 5000),
    "tiny": (BEST, [1e-50, 0.0], 8e100),
    "threshold": (jb.Thresholding(NORMAL, 1e6 + 0.04), np.float32([1e6, 1e6 + 1]), 2500),
    "positivity": (
        jb.Positivity(jb.Bernoulli(), NEAR_ONE[1]),
        [NEAR_ONE[0]] * 2,
        2 / kl(*NEAR_ONE[::-1]),
    ),
    "half-space": (jb.HalfSpace(NORMAL, [1, 1], 2e6 + 0.3), np.float32([1e6, 1e6]), 8 / 0.09),
    "top": (jb.TopM(NORMAL, 2), [2e6, *FAR], 1200),
    "control": (jb.BeatsControl(NORMAL, 1), FAR, 800),
    "good": (jb.GoodArm(NORMAL, 0.05), FAR, 800),
    "poisson": (jb.BestArm(jb.Poisson()), FAR, 2 / (FAR[0] ** 0.5 - 1e3) ** 2),
    "exponential": (jb.BestArm(jb.Exponential()), FAR, 8e14),
    "linear": (jb.Linear(BEST, np.eye(2)), FAR, 800),
    "own": (Above(NORMAL, 1e6 + 0.04), [1e6, 0.0], 2500),
}

TIERS = {"best": slow, "tiny": slow, "threshold": slow, "own": slow}


@pytest.mark.parametrize(("task", "means", "wanted"), GAPS.values(), ids=GAPS)
def test_under_jit_a_bent_gap_is_refused(task, means, wanted):
    with pytest.raises(ValueError, match=REFUSAL):
        jax.eval_shape(lambda: jb.oracle(task, means))


@pytest.mark.parametrize("name", [pytest.param(name, marks=TIERS.get(name, full)) for name in GAPS])
def test_every_task_and_family_keeps_its_gaps(name):
    task, means, wanted = GAPS[name]
    found = jb.static_difficulty(task, means, np.full(len(means), 1 / len(means)))
    assert float(found) == pytest.approx(wanted, rel=1e-5)


def test_where_float64_cannot_be_had_only_the_bent_instance_is_lost():
    found = jax.jit(lambda: jb.h1(np.array([FAR, [0.1, 0.0]])))()
    np.testing.assert_allclose(found, [np.nan, 100], rtol=1e-6)
    with pytest.raises(ValueError, match="float64 has too few digits"):
        jb.h1([2**60 + 1, 2**60])


@slow
def test_bernoulli_means_near_one():
    """The difficulty of two arms is 1 over their Chernoff information."""
    shares, (p, q) = np.linspace(0, 1, 2001), 1 - np.array(NEAR_ONE)
    information = np.max(shares * p + (1 - shares) * q - p**shares * q ** (1 - shares))
    assert jb.oracle(COINS, NEAR_ONE).check().difficulty == pytest.approx(1 / information, rel=1e-5)


@slow
def test_plans_errors_and_rates():
    log_error = stats.norm.logsf(0.1 * math.sqrt(400 / 4))
    options = {"budget": 400, "num_runs": 20_000}
    assert jb.exact_log_error(BEST, FAR, jb.Uniform(), budget=400) == pytest.approx(log_error)
    assert jb.plan_budget(BEST, FAR, [1, 1], delta=0.05).budget == 1084  # 200 z^2 is 541.1.
    assert jb.asymptotic_difficulty(BEST, FAR, jb.Uniform()) == pytest.approx(800)
    runs = jb.simulate(KEY, BEST, FAR, jb.Uniform(), **options).check()
    assert 1 - runs.correct.mean() == pytest.approx(math.exp(log_error), abs=0.01)
    assert runs.regret[0] == pytest.approx(20)
    estimate = jb.estimate_error(KEY, BEST, FAR, jb.Uniform(), method="plain", **options)
    assert estimate.log_probability == pytest.approx(log_error, abs=0.06)


def test_a_widened_plan_keeps_counts_beyond_32_bits():
    plan = jb.plan_budget(BEST, [1e3 + 1e-5, 1e3], [1, 1], delta=0.05)
    assert plan.counts.tolist() == [plan.budget // 2] * 2 and plan.budget > 2**33


@full
def test_the_estimates_of_a_widened_call_keep_their_gaps():
    step = jb.next_batch(KEY, BEST, [1000] * 3, 1e9 + np.array([100, 0, -200]), size=300)
    np.testing.assert_allclose(step.check().estimates - 1e6, [0.1, 0, -0.2], atol=1e-8)


@full
def test_results_that_hold_means_keep_their_digits():
    closest = jb.closest_alternatives(BEST, FAR, [0.5, 0.5])
    np.testing.assert_allclose(closest.means[1] - 1e6, 0.05, rtol=1e-6)
    np.testing.assert_allclose(jb.Linear(BEST, np.eye(2)).fit(FAR) - 1e6, [0.1, 0], atol=1e-8)
    means, alternatives = 1e7 + np.array([1.0, -1.0]), 1e7 + np.array([[-0.3, 0.3]])
    found = jb.ratio_lower_bound(BEST, means, alternatives)
    assert found.bound == pytest.approx(1 / (8 / 0.6**2 * 1.3**2 / 2), rel=1e-5)
    jb.verify_certificate(found.certificate())
    bound = one_arm_bound(BEST, means, 1e7 + np.array([[1.0, 1.3]]))
    assert bound == pytest.approx(1 / (8 / 0.3**2 * 2.3**2 / 2), rel=1e-5)


@full
def test_a_sweep_gives_a_bent_row_a_status(tmp_path):
    jb.sweep(sweeps.OracleJob(BEST), np.array([FAR, [0.1, 0.0]]), tmp_path / "sweep")
    found = sweeps.load_sweep(tmp_path / "sweep")
    assert found["status"].tolist() == [Status.INVALID_INPUT, Status.CONVERGED]


@full
def test_divergences():
    assert NORMAL.kl(*FAR) == pytest.approx(0.005)
    assert minimax.kl_divergence(jb.Bernoulli(), *NEAR_ONE) == pytest.approx(
        kl(*NEAR_ONE), rel=1e-6, abs=0
    )


@full
def test_the_lectures_bounds():
    p, q = [0.5 + 1e-8, 0.5 - 1e-8], [0.5, 0.5]
    assert minimax.total_variation(minimax.Finite(), p, q) == pytest.approx(1e-8, rel=1e-5, abs=0)
    assert minimax.samples_needed(NORMAL, *FAR, delta=0.1).exact == 1083
    far, near = (minimax.fano_bounds(NORMAL, x + np.array([0, 0.1, 0.2])) for x in (1e6, 0))
    np.testing.assert_allclose(jax.tree.leaves(far), jax.tree.leaves(near), rtol=1e-4)


def test_evidence_of_large_counts():
    sums = [1e11 + 1000, 1e11 + 6000]
    assert jb.evidence(BEST, 1e6, sums) == pytest.approx(6.25)
    counts, sums = np.array([10**8] * 2), 10**8 - np.array([4, 28])
    assert jb.evidence(COINS, counts, sums) == pytest.approx(evidence_of(10**8, 4, 28))
    assert np.isnan(jax.jit(jb.evidence)(COINS, counts, sums))
    with pytest.raises(ValueError, match="arm 0 cannot have the sum"):
        jb.evidence(COINS, counts, counts + np.array([1, 0]))


@slow
def test_a_live_run_stops_on_the_true_evidence():
    x = jb.start(KEY, COINS, Until(jb.Uniform(), LikelihoodRatio(0.05)), 2, budget=2 * 10**8)
    pulls, needed = np.asarray(x.ask()[1]), math.log(2 * 2e8 / 0.05)
    for failures in ((4, 28), (4, 48), (4, 49), (4, 50)):
        told = x.tell(pulls, pulls - failures)
        assert bool(told.capped) == (evidence_of(10**8, *failures) < needed) and told.answer == 0
    assert not told.capped and told.means.dtype == np.float32
    assert jax.jit(lambda x: x.tell(pulls, pulls - (4, 28)))(x).status == Status.INVALID_INPUT


class Leader(jb.IndexRule):
    """Float32 gives all arms near 1e6 the same `mean`."""

    def index(self, arm):
        return arm.mean


@full
def test_a_rule_that_reads_the_means_sees_their_noise():
    task = jb.BestArm(jb.Gaussian(1e-4))
    x = jb.start(KEY, task, Leader(), 2, budget=9)
    while not x.done:
        pulls = np.asarray(x.ask()[1])
        x = x.tell(pulls, pulls * [1e6 + 0.01, 1e6 + 0.02])
    assert x.counts.tolist() == [1, 8] and x.answer == 1

    def third_pull_is_right(means):
        runs = jb.simulate(KEY, jb.BestArm(jb.Gaussian(1 / 512)), means, Leader(), **options)
        return (runs.counts[:, 0] == 2).mean(), runs.status

    means, options = np.float32([1e6 + 1 / 16, 1e6]), {"budget": 3, "num_runs": 20_000}
    assert third_pull_is_right(means)[0] == pytest.approx(special.ndtr(1), abs=0.01)
    assert jax.jit(third_pull_is_right)(means)[1] == Status.INVALID_INPUT


def test_a_live_threshold_that_float32_would_move_is_refused():
    def tasks(level):
        sides = jb.Thresholding(NORMAL, level)
        yield from (sides, jb.Increasing(sides), jb.HalfSpace(NORMAL, [1, 1], level))
        yield from (Above(NORMAL, level), jb.Linear(sides, np.eye(2), targets=np.ones((3, 2))))

    for task in (*tasks(1e6 + 0.04), jb.Positivity(jb.Bernoulli(), NEAR_ONE[0])):
        with pytest.raises(ValueError, match=REFUSAL):
            jb.start(KEY, task, jb.Uniform(), 2, budget=10_000)
    for task in tasks(1.04):
        _check_levels(task, 10_000, np.zeros(2, np.float32))

"""Distances, the likelihood ratio test and the testing bounds, against slow exact values."""

import itertools
import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats

import jaxbandit as jb
from jaxbandit import minimax
from jaxbandit.minimax import Finite
from tests.helpers import reference

FAMILIES = {
    "gaussian": jb.Gaussian(2.0),
    "bernoulli": jb.Bernoulli(),
    "poisson": jb.Poisson(),
    "exponential": jb.Exponential(),
}
# Rows of (p, q, n): both orders, almost equal means, rare events and errors far below any float.
CASES = np.array([
    (0.5, 0.6, 1), (0.6, 0.5, 7), (0.3, 0.31, 50), (0.2, 0.9, 3), (0.01, 0.97, 1),
    (0.5, 0.5 + 2.0**-20, 10), (1e-6, 3e-5, 100), (0.999, 0.99, 40), (1e-20, 0.5, 2),
    (0.1, 0.8, 3000), (0.55, 0.5, 2000), (0.4, 0.401, 1000), (1e-12, 1e-9, 1), (0.9, 0.05, 150),
]).astype(np.float32).astype(float)  # fmt: skip
P, Q = np.array([0.5, 0.3, 0.2, 0.0]), np.array([0.1, 0.0, 0.55, 0.35])
full = pytest.mark.full


def exact_errors(name, p, q, n):
    """The two errors at 60 digits, by summing the masses or by the textbook's closed form."""
    p, q, n = mpmath.mpf(p), mpmath.mpf(q), int(n)
    if name == "gaussian":
        return (mpmath.ncdf(-abs(p - q) * mpmath.sqrt(n / 2) / 2),) * 2
    if name == "exponential":
        edge = n * mpmath.log(q / p) / (1 / p - 1 / q)
        high = mpmath.gammainc(n, edge / min(p, q), mpmath.inf, regularized=True)
        low = mpmath.gammainc(n, 0, edge / max(p, q), regularized=True)
        return (high, low) if p < q else (low, high)
    means, errors = (p, q), [0, 0]
    masses = [(1 - x) ** n if name == "bernoulli" else mpmath.exp(-n * x) for x in means]
    for total in range(n + 1 if name == "bernoulli" else 2 * n + 100):
        side = int(masses[1] < masses[0])
        errors[side] += masses[side]
        factors = [(n - total) * x / (1 - x) if name == "bernoulli" else n * x for x in means]
        masses = [mass * each / (total + 1) for mass, each in zip(masses, factors, strict=True)]
    return tuple(errors)


def exact_table(name):
    with mpmath.workdps(60):
        errors = [exact_errors(name, *case) for case in CASES]
        logs = [[*map(mpmath.log, (a + b, a, b)), 1 - a - b] for a, b in errors]
        return np.array(logs, float).T


def outputs(test):
    return np.array([test.log_error, test.log_type_one, test.log_type_two, test.total_variation])


def best_test(name, cases=CASES):
    p, q, n = cases.T
    return minimax.likelihood_ratio_test(FAMILIES[name], p, q, num_samples=n)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_the_errors_and_the_total_variation_keep_their_digits(name):
    np.testing.assert_allclose(outputs(best_test(name).check()), exact_table(name), rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name if name == "bernoulli" else pytest.param(name, marks=full) for name in FAMILIES]
)
def test_float32_is_right_in_the_tails(name, x64_off):
    test = best_test(name, CASES.astype(np.float32)).check()
    assert test.log_error.dtype == test.total_variation.dtype == np.float32
    np.testing.assert_allclose(outputs(test)[[0, 3]], exact_table(name)[[0, 3]], rtol=1e-4)


def test_a_trillion_samples_follow_the_normal_law_and_too_many_are_flagged():
    cases = np.tile([0.5 - 2.0**-20, 0.5 + 2.0**-20, 1e12 + 1], (len(CASES), 1))
    cases[1, 2] = 1e16
    test = best_test("bernoulli", cases)
    assert test.error[0] == pytest.approx(2 * stats.norm.sf(2e6 * 2.0**-20), rel=1e-8)
    assert test.status[1] == jb.Status.PRECISION_LIMIT
    assert np.isnan(test.log_error[1])


@pytest.mark.parametrize("name", FAMILIES)
def test_the_bounds_lie_below_the_exact_error(name):
    family, (p, q, n) = FAMILIES[name], CASES.T
    bounds = minimax.error_bounds(family, p, q, num_samples=n).check()
    kl = n * np.asarray(jax.jit(family.kl)(p, q))
    np.testing.assert_allclose(bounds.pinsker, 1 - np.sqrt(kl / 2), rtol=1e-12)
    np.testing.assert_allclose(bounds.bretagnolle_huber, np.exp(-kl) / 2, rtol=1e-12, atol=1e-300)
    assert np.all(bounds.pinsker <= bounds.exact)
    assert np.all(bounds.log_bretagnolle_huber <= bounds.log_exact)


def test_finite_distributions_against_every_sequence():
    p, q = np.array([P, [0.4, 0.3, 0.2, 0.1], P]), np.array([Q, [0.15, 0.19, 0.29, 0.37], P])
    sequences = np.array(list(itertools.product(range(4), repeat=4)))
    under_p, under_q = p[:, sequences].prod(axis=-1), q[:, sequences].prod(axis=-1)
    test = minimax.likelihood_ratio_test(Finite(), p, q, num_samples=4).check()
    rejects = np.asarray(jax.jit(test.rejects)(sequences[:, None])).T
    np.testing.assert_array_equal(rejects, under_q >= under_p)
    np.testing.assert_allclose(test.error, np.minimum(under_p, under_q).sum(axis=-1), rtol=1e-13)
    np.testing.assert_allclose(np.exp(test.log_type_one), (under_p * rejects).sum(-1), rtol=1e-13)
    np.testing.assert_allclose(np.exp(test.log_type_two), (under_q * ~rejects).sum(-1), rtol=1e-13)
    distance = minimax.total_variation(Finite(), p, q, num_samples=4)
    np.testing.assert_allclose(distance, np.abs(under_p - under_q).sum(axis=-1) / 2, rtol=1e-13)
    kl = minimax.kl_divergence(Finite(), p, q, num_samples=4)
    np.testing.assert_allclose(kl, special.rel_entr(under_p, under_q).sum(axis=-1), rtol=1e-13)
    for pair in ((p, q), (q, p)):
        assert np.all(distance <= minimax.pinsker_bound(Finite(), *pair, num_samples=4))


@full
def test_two_outcomes_are_bernoulli_far_below_the_least_float():
    # Where 1 - mean rounds, the two outcomes are another distribution.
    kept = np.all(1 - (1 - CASES[:, :2]) == CASES[:, :2], axis=1)
    p, q, n = CASES[kept].T
    laws = (np.column_stack([x, 1 - x]) for x in (p, q))
    test = minimax.likelihood_ratio_test(Finite(), *laws, num_samples=n).check()
    np.testing.assert_allclose(outputs(test), exact_table("bernoulli")[:, kept], rtol=1e-10)


def test_the_rule_keeps_a_gap_that_float32_would_lose(x64_off):
    test = minimax.likelihood_ratio_test(jb.Gaussian(1e-12), 1000.0, 1000.00001)
    assert test.rejects([[1000.000004], [1000.000006]]).tolist() == [False, True]
    with pytest.raises(ValueError, match="too few digits"):
        jax.jit(test.rejects)(np.ones(1))


def test_the_rule_of_a_family_has_the_stated_errors():
    test, (p, q, _) = best_test("bernoulli", CASES * [1, 1, 0] + [0, 0, 5]), CASES.T
    sequences = np.array(list(itertools.product((0, 1), repeat=5)))[:, None]
    rejects = np.asarray(jax.jit(test.rejects)(sequences))
    under_p, under_q = (np.where(sequences, x[:, None], 1 - x[:, None]).prod(-1) for x in (p, q))
    np.testing.assert_allclose((under_p * rejects).sum(0), np.exp(test.log_type_one), rtol=1e-11)
    np.testing.assert_allclose((under_q * ~rejects).sum(0), np.exp(test.log_type_two), rtol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name if name == "poisson" else pytest.param(name, marks=full) for name in FAMILIES]
)
def test_gradients_match_differences_and_a_bad_case_spoils_nothing(name):
    cases = np.vstack([CASES[[0, 1, 2, 3, 9, 10]], [[0.3, 0.3, 5], [np.nan, 0.5, 5]]])

    def total(shift):
        p, q, n = cases.T
        test = minimax.likelihood_ratio_test(FAMILIES[name], p, q + shift, num_samples=n)
        return jnp.nansum(test.log_error)

    slopes = np.asarray(jax.jit(jax.grad(total))(np.zeros(8)))
    with mpmath.workdps(60):
        step = mpmath.mpf(10) ** -20
        expected = [
            mpmath.log(sum(exact_errors(name, p, q + step, n)) / sum(exact_errors(name, p, q, n)))
            / step
            for p, q, n in cases[:6].tolist()
        ]
    np.testing.assert_allclose(slopes, np.array([*expected, 0, 0], float), rtol=1e-8, atol=1e-12)


@full
def test_finite_gradients_survive_zeros():
    def log_error(q):
        return minimax.likelihood_ratio_test(Finite(), P, q, num_samples=6).log_error

    along = np.array([1.0, 0, -1, 0])
    difference = float(log_error(Q + 1e-6 * along) - log_error(Q - 1e-6 * along)) / 2e-6
    assert jax.jvp(log_error, (Q,), (along,))[1] == pytest.approx(difference, rel=1e-7)
    slopes = jax.grad(log_error)(Q)
    assert slopes[0] - slopes[2] == pytest.approx(difference, rel=1e-7)
    assert np.isnan(slopes).tolist() == (Q == 0).tolist()  # That one is at an end of its range.


def test_samples_needed_by_gaussians_in_closed_form():
    log_delta = np.log([0.9, 0.05, 1e-100, 0.05, 2.0])
    sizes = minimax.samples_needed(jb.Gaussian(2.0), 0, [0.1, 0.1, 0.1, 0, 1], log_delta=log_delta)
    exact = np.ceil(2 * (2 * stats.norm.isf(np.exp(log_delta[:3]) / 2) / 0.1) ** 2)
    np.testing.assert_array_equal(sizes.exact, [*exact, np.inf, np.nan])
    assert sizes.status.tolist() == [0, 0, 0, jb.Status.TIED, jb.Status.INVALID_INPUT]
    assert sizes.pinsker[1] == pytest.approx(2 * 0.95**2 * 400)
    assert sizes.bretagnolle_huber[1] == pytest.approx(math.log(10) * 400)
    assert np.all(np.maximum(sizes.pinsker, sizes.bretagnolle_huber)[:3] <= exact)


@pytest.mark.parametrize("finite", [True, pytest.param(False, marks=full)])
def test_samples_needed_is_the_first_number_that_is_enough(finite):
    pair = (Finite(), [0.5, 0.5], [0.3, 0.7]) if finite else (jb.Bernoulli(), 0.5, 0.7)
    deltas = [0.9, 0.3, 1e-8]
    sizes = minimax.samples_needed(*pair, delta=deltas).check()
    for size, delta in zip(sizes.exact.tolist(), deltas, strict=True):
        before, there = (sum(exact_errors("bernoulli", 0.5, 0.7, n)) for n in (size - 1, size))
        assert there <= delta < before


@pytest.mark.parametrize("count", [3, *(pytest.param(m, marks=full) for m in (4, 5, 10, 100))])
def test_fano_on_identical_hypotheses_matches_the_reference(count):
    claims = reference("claims")["fano_identical_distributions"][str(count)]
    bounds = minimax.fano_bounds(jb.Gaussian(), np.zeros(count))
    expected = [claims[name] for name in ("lecture", "log_m_form", "sharp_form")]
    np.testing.assert_allclose(
        [bounds.lecture, bounds.standard, bounds.sharp], expected, atol=1e-14
    )
    assert bounds.sharp < claims["exact"]


def test_fano_lies_below_the_best_test():
    laws = np.random.default_rng(0).dirichlet(np.full(3, 20), (100, 6))
    laws[-1, 0] = [0.5, 0.5, 0]
    bounds = minimax.fano_bounds(Finite(), laws, num_samples=2)
    assert bounds.status.tolist() == [0] * 99 + [jb.Status.INVALID_INPUT]
    joint = np.einsum("bmi,bmj->bmij", laws, laws).reshape(100, 6, 9)[:-1]
    information = special.rel_entr(joint[:, :, None], joint[:, None]).sum(-1).mean((1, 2))
    np.testing.assert_allclose(bounds.information[:-1], information, rtol=1e-12)
    exact = 1 - joint.max(axis=1).sum(axis=-1) / 6
    ladder = np.array([bounds.lecture, bounds.standard, bounds.sharp])[:, :-1]
    assert np.all(np.diff([np.zeros(99), *ladder, exact], axis=0) > 0)


def test_fano_is_differentiable():
    means = np.array([0.0, 0.1, 0.3, 0.4])
    slopes = jax.grad(lambda x: minimax.fano_bounds(jb.Gaussian(), x).standard)(means)
    np.testing.assert_allclose(slopes, -2 * (means - 0.2) / 4 / math.log(4), rtol=1e-12)


def test_a_batch_flags_what_raises_alone():
    cases = CASES.copy()
    cases[[1, 2, 3], [0, 2, 2]] = 1.5, -1, 2.5
    cases[4, 2] = 0
    test = best_test("bernoulli", cases)
    assert test.status.tolist() == [0, 1, 1, 1] + [0] * 10
    assert np.isnan(test.log_error[1:4]).all()
    assert test.error[4] == 1
    assert "pair" not in repr(test)
    with pytest.raises(jb.SolveError, match="index 1, 2, 3"):
        test.check()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: minimax.kl_divergence(jb.Bernoulli(), 0.5, 1.5), "inside the family's range"),
        (lambda: minimax.kl_divergence(Finite(), [0.5, 0.6], [0.5, 0.5]), "sum to 1"),
        (lambda: minimax.kl_divergence(Finite(), P, [0.5, 0.5]), "same outcomes"),
        (lambda: minimax.kl_divergence(jb.Poisson(), [1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: minimax.kl_divergence("bernoulli", 0.5, 0.6), "family must be"),
        (lambda: minimax.total_variation(Finite(), P, Q, num_samples=10**6), "at most 179"),
        (lambda: minimax.samples_needed(jb.Bernoulli(), 0.5, 0.6), "either delta or log_delta"),
        (lambda: minimax.fano_bounds(jb.Gaussian(), [0, 1]), "at least 3 hypotheses"),
        (lambda: minimax.fano_bounds(jb.Gaussian([1, 2, 3]), [0, 1, 2]), "one variance"),
    ],
)
def test_wrong_arguments_name_the_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_whole_number_of_samples_has_no_derivative_and_its_bound_has():
    def sizes(gap):
        found = minimax.samples_needed(jb.Gaussian(), 0.0, gap, delta=0.5)
        return found.exact, found.pinsker

    exact, pinsker = jax.jacfwd(sizes)(0.5)
    assert np.isnan(exact)
    assert pinsker == pytest.approx(-2 / 0.5**3)


def test_one_bad_target_for_a_batch_is_flagged():
    sizes = minimax.samples_needed(jb.Gaussian(), 0.0, [0.5, 1.0], delta=2.0)
    assert list(sizes.status) == [jb.Status.INVALID_INPUT] * 2

"""Over the whole range of a float type, a result is right or says that it is not."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.allocation import two_arm_difficulty_bound
from jaxbandit.bounds import ratio_lower_bound
from jaxbandit.maxmin import default_tolerance
from jaxbandit.status import Status
from jaxbandit.tasks import TASKS
from tests.oracle.scaled import ARMS, FAMILY_NAMES, Instances, scaled_instances
from tests.oracle.test_extension import Geometric

SIZE = 1000
SETTINGS = ("fixed_budget", "fixed_confidence")
DTYPES = (np.float32, np.float64)
WEIGHTS = np.random.default_rng(0).dirichlet(np.ones(ARMS), SIZE).astype(np.float32)


def problems(*quick, alternate=False):
    """Each family in each task and a user's own, in both settings or in alternating ones."""
    pairs = itertools.product(enumerate(FAMILY_NAMES), enumerate([*TASKS, "ranking"]))
    for (row, family), (column, task) in pairs:
        for setting in [SETTINGS[(row + column) % 2]] if alternate else SETTINGS:
            marks = () if (family, task, setting) in quick else pytest.mark.full
            yield pytest.param(family, task, setting, marks=marks, id=f"{family}-{task}-{setting}")


def each(*quick, **options):
    return pytest.mark.parametrize(("family", "task", "setting"), [*problems(*quick, **options)])


def times_two_to(values, power):
    with np.errstate(all="ignore"):
        return np.ldexp(np.asarray(values, float).T, power).T


def squares_fit(family, task, instances, dtype):
    """Nothing says that a user's task is free of units, so its own squares must fit."""
    if task != "ranking" or family not in ("gaussian", "exponential"):
        return np.ones(SIZE, bool)
    sizes = instances.variance if family == "gaussian" else instances.means
    fit = np.all(np.abs(np.log(sizes)) < -0.45 * np.log(np.finfo(dtype).tiny), axis=1)
    assert fit.sum() > SIZE / 10
    return fit


def assert_right_or_nan(found, expected, least_share, among=...):
    """Also that so many are right, `among` these. Infinity is right for what overflows."""
    found, info = np.asarray(found), np.finfo(found.dtype)
    with np.errstate(over="ignore"):
        expected = np.where(expected > info.max, np.inf, expected)
    known = ~np.isnan(found) & ~np.isnan(expected)
    np.testing.assert_allclose(found[known], expected[known], rtol=500 * info.eps)
    right, finite = (np.isfinite(found) & known)[among], np.isfinite(expected)[among]
    assert right.sum() >= least_share * finite.sum() > 0


def has_no_twin(family, task, instances, dtype):
    """Where the twin is no reference for a problem that is posed under `jit`."""
    means, _, _, normal, offset = instances
    if task == "good_arm":  # Its epsilon has been flushed to 0.
        return np.ptp(means, 1) / 4 < np.finfo(dtype).tiny
    # An offset six decades under its terms: the means fall that far, and the twin loses as many
    # digits itself. The few whose terms of both signs merely cancel are left out with them.
    with np.errstate(over="ignore"):
        falls = np.abs(normal * means).sum(1) / 1e6 > np.abs(offset)
    return falls & (task == "half_space" and family != "gaussian" and dtype == np.float64)


def is_at_a_kink(task, instances):
    """Where two arms may tie in float32 for the place that decides, so that either may count."""
    ranked, eps = np.sort(instances.means), np.finfo(np.float32).eps
    if task == "positivity":
        return ranked[:, 1] - ranked[:, 0] < eps * np.abs(ranked[:, 0] - instances.threshold[:, 0])
    return (task == "good_arm") & (ranked[:, -1] - ranked[:, -2] < 8 * eps * np.ptp(ranked, 1))


def assert_brackets_hold(family, task, setting, solver=None, **options):
    for dtype in DTYPES:
        far, twin, power = scaled_instances(family, dtype, SIZE)
        options["setting"], info = setting, np.finfo(dtype)
        truth = jb.oracle(*twin.problem(family, task, float), **options)
        found = jax.device_get(
            jb.oracle(*far.problem(family, task, dtype), solver=solver, **options)
        )
        lower, upper = times_two_to(truth.lower, power), times_two_to(truth.upper, power)
        # Only a good arm's epsilon can be denormal here, and only then may there be a refusal.
        refused = (task == "good_arm") & (np.ptp(far.means, 1) / 4 < info.tiny)
        posed = ~np.isnan(lower) & ~(refused & (found.status == Status.INVALID_INPUT))
        assert np.all(found.lower[posed] <= upper[posed])
        assert np.all(found.upper[posed] >= lower[posed])
        in_range = truth.converged & (lower > info.tiny) & (upper < info.eps / info.tiny)
        in_range &= squares_fit(family, task, far, dtype)
        if (family, task) == ("geometric", "half_space"):
            # The search differentiates a user's `natural` thrice, which has 1 / mean^4 in it.
            in_range &= np.all(np.abs(np.log(far.means)) < -0.25 * np.log(info.tiny), axis=1)
        assert in_range.sum() > SIZE / 10
        tight = found.upper[in_range] / 1.1 < found.lower[in_range]
        assert tight.mean() > (0.5 if family == "geometric" or task == "ranking" else 0.8)


@each(
    ("gaussian", "best_arm", "fixed_budget"),
    ("bernoulli", "best_arm", "fixed_budget"),
    ("exponential", "positivity", "fixed_confidence"),
    ("gaussian", "half_space", "fixed_budget"),
    ("geometric", "thresholding", "fixed_budget"),
)
def test_no_bracket_misses(family, task, setting):
    assert_brackets_hold(family, task, setting)


@each(alternate=True)
def test_no_bracket_misses_with_a_floor(family, task, setting):
    assert_brackets_hold(family, task, setting, min_weight=0.1)


@each(alternate=True)
def test_no_bracket_of_projected_gradient_misses(family, task, setting):
    assert_brackets_hold(family, task, setting, jb.ProjectedGradient(max_steps=300))


@each(("exponential", "best_arm", "fixed_budget"), alternate=True)
def test_given_weights(family, task, setting):
    @jax.jit
    def evaluate(instances):
        problem = *instances.problem(family, task, instances.means.dtype), WEIGHTS
        closest = jb.closest_alternatives(*problem, setting=setting)
        # Low arms move together in one piece, and any of their rows may stand for it.
        joint = (closest.exists.sum(-1, keepdims=True) == 1) & (task == "positivity")
        costs = jnp.where(joint, closest.costs.min(-1, keepdims=True), closest.costs)
        return jb.static_difficulty(*problem, setting=setting), costs

    for dtype in DTYPES:
        far, twin, power = scaled_instances(family, dtype, SIZE)
        results = zip(evaluate(far.astype(dtype)), evaluate(twin), (power, -power), strict=True)
        for found, expected, exponent in results:
            expected = times_two_to(expected, exponent)
            expected[has_no_twin(family, task, far, dtype)] = np.nan
            assert_right_or_nan(found, expected, 0.3, squares_fit(family, task, far, dtype))


@pytest.mark.slow
def test_a_half_space_keeps_its_cost_where_a_users_slopes_overflow(x64_off):
    shapes = np.exp(np.random.default_rng(0).normal(size=(100, 2)))
    means = np.float32(shapes * np.repeat([1e-13, 1e13], 50)[:, None])
    task = jb.HalfSpace(Geometric(), np.float32([1, -1]), 0.0)
    found = jb.static_difficulty(task, means, [0.5, 0.5])
    # Tiny geometric counts are Poisson, and huge ones are exponential.
    first, second = np.float64(means).T
    poisson = (np.sqrt(first) - np.sqrt(second)) ** 2 / 2
    exponential = np.log((first + second) / (2 * np.sqrt(first * second)))
    np.testing.assert_allclose(found, 1 / np.where(first < 1, poisson, exponential), rtol=1e-4)


def test_a_denormal_that_matters_is_refused(x64_off):
    # Taken for 0, the denormal would turn the first difficulty of 0.5 into 0.22.
    normal = np.float32([[3e-38, -1e-38], [3, -1], [3, -1e-38], [3, -1], [1, 1e38]])
    offset, means = np.float32([0, 1e-38, 0, 1e-38, 0]), np.float32([[3, 1]] * 5)
    means[3:] = [3e-37, 1e-37], [1, 1e-38]
    found = jb.oracle(jb.HalfSpace(jb.Gaussian(), normal, offset), means)
    np.testing.assert_allclose(found.difficulty, [np.nan, 0.5, 2 / 9, np.nan, np.nan], rtol=1e-5)
    assert found.status.tolist() == [Status.INVALID_INPUT, 0, 0, *[Status.INVALID_INPUT] * 2]


def test_a_denormal_that_cannot_matter_is_taken_for_zero(x64_off):
    decaying = np.exp(-(np.arange(11.0) ** 2)).astype(np.float32)
    found = jb.oracle(jb.Thresholding(jb.Gaussian(), 0.5), decaying).check()
    np.testing.assert_allclose(found.difficulty, np.sum(2 / (decaying - 0.5) ** 2), rtol=1e-5)


@pytest.mark.full
def test_gaps_that_underflow_do_not_make_every_arm_good(x64_off):
    # Both difficulties are beyond 1e70.
    task = jb.GoodArm(jb.Gaussian(np.float32([[1e30], [1]])), np.float32([1e-31, 0]))
    means = np.float32([[2e-30, 1e-30], [1.001e-36, 1e-36]])
    found = jb.oracle(task, means)
    assert np.all(found.status == Status.PRECISION_LIMIT)
    assert np.all(found.upper == np.inf)
    assert np.isnan(jb.static_difficulty(task, means, [0.5, 0.5])).all()


@pytest.mark.slow
def test_exponential_top_m_is_the_same_at_any_scale(x64_off):
    means = np.ldexp(np.float32([1, 0.9999, 0.9998, 0.9997]), [[0], [-65], [-125], [127]])
    result = jb.oracle(jb.TopM(jb.Exponential(), 2), means).check()
    np.testing.assert_allclose(result.difficulty, 9.147e8, rtol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_proxies(dtype):
    means = scaled_instances("gaussian", dtype, SIZE)[0].means
    power = np.frexp(np.abs(means).max(axis=-1))[1]
    ranked = -np.sort(-times_two_to(means, -power))
    with np.errstate(divide="ignore"):
        terms = (ranked[:, :1] - ranked[:, 1:]) ** -2.0
    by_hand = terms.sum(1), (terms * [2, 3, 4]).max(1), 2 * (terms[:, 0] + terms.sum(1))
    for proxy, expected in zip((jb.h1, jb.h2, jb.h_delta), by_hand, strict=True):
        expected = times_two_to(expected, -2 * power)
        found = jax.jit(proxy)(means.astype(dtype))
        assert_right_or_nan(found, np.where(expected > 0, expected, np.nan), 0.6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_two_arm_bound(dtype):
    far, twin, power = scaled_instances("gaussian", dtype, SIZE)
    family = jb.Gaussian(far.variance[:, :1])
    found = jax.jit(two_arm_difficulty_bound)(family, far.means[:, :2].astype(dtype))
    with np.errstate(divide="ignore"):
        expected = 8 * twin.variance[:, 0] / (twin.means[:, 0] - twin.means[:, 1]) ** 2
    assert_right_or_nan(found, times_two_to(expected, power), 0.6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    ["gaussian", *(pytest.param(name, marks=pytest.mark.full) for name in FAMILY_NAMES[1:])],
)
def test_the_ratio_bound(family):
    def bound(instances):
        task, means = instances.problem(family, "best_arm", instances.means.dtype)
        alternatives = jnp.stack([jnp.roll(means, turn, -1) for turn in (1, 2, 3)], axis=1)
        return jax.device_get(ratio_lower_bound(task, means, alternatives))

    far, twin, _ = scaled_instances(family, np.float32, SIZE)
    found, truth = bound(far.astype(np.float32)), bound(twin)
    assert not np.any((found.bound > truth.bound) & truth.converged)
    both = found.converged & truth.converged
    np.testing.assert_allclose(found.bound[both], truth.bound[both], rtol=1e-4)
    assert both.mean() > 0.3


@pytest.mark.parametrize("mode", [jax.jacrev, jax.jacfwd], ids=["reverse", "forward"])
def test_gradients_whose_difficulty_cannot_be_squared(mode, x64_off):
    task, means = jb.BestArm(jb.Gaussian()), np.float32([1, 0.5, 0])

    def outputs(means):
        result = jb.oracle(task, means)
        static = jb.static_difficulty(task, means, np.full(3, 1 / 3))
        return jnp.stack([result.difficulty, result.lower, result.upper, static])

    scales = np.array([1, 1e-9, 1e11])
    slopes = jax.jit(jax.vmap(mode(outputs)))(np.float32(scales[:, None] * means))
    np.testing.assert_allclose(slopes[1:, 0, 0], [-1.3e29, -1.3e-31], rtol=0.04)
    at_scale_one = np.asarray(slopes, float) * scales[:, None, None] ** 3
    np.testing.assert_allclose(at_scale_one, np.broadcast_to(slopes[0], (3, 4, 3)), rtol=1e-3)
    np.testing.assert_allclose(slopes[0, 3], [-192, 192, 0], rtol=1e-5)  # of 12 / gap^2


@pytest.mark.slow
@each(
    ("gaussian", "thresholding", "fixed_budget"),
    ("bernoulli", "half_space", "fixed_confidence"),
    alternate=True,
)
def test_gradients_are_right_or_nan(family, task, setting):
    def difficulties(instances):
        problem = instances.problem(family, task, instances.means.dtype)
        static = jb.static_difficulty(*problem, WEIGHTS, setting=setting)
        result = jb.oracle(*problem, setting=setting)
        # With another status, the slopes are those of the point at which the solver stopped.
        return jnp.where(result.converged, result.difficulty, jnp.inf), static

    @jax.jit
    def slopes(instances):
        """In each of the arrays in reverse mode, and in the means in forward mode."""
        values, linear = jax.linearize(difficulties, instances)
        still = Instances(*map(jnp.zeros_like, instances))
        along = [still._replace(means=still.means.at[:, k].set(1)) for k in range(ARMS)]
        forward = jax.vmap(linear, out_axes=1)(jax.tree.map(lambda *x: jnp.stack(x), *along))
        one, zero = jnp.ones_like(values[0]), jnp.zeros_like(values[0])
        reverse = map(jax.linear_transpose(linear, instances), [(one, zero), (zero, one)])
        return values, [[first, *rest] for first, (rest,) in zip(forward, reverse, strict=True)]

    far = scaled_instances(family, np.float32, SIZE)[0]
    (values, single), (_, double) = jax.device_get((slopes(far.astype(np.float32)), slopes(far)))
    compared = 0
    tolerances = default_tolerance(np.float32), 16 * np.finfo(np.float32).eps
    for value, founds, truths, tolerance in zip(values, single, double, tolerances, strict=True):
        for name, found, truth in zip(("means", *far._fields), founds, truths, strict=True):
            found, truth = found.reshape(SIZE, -1), truth.reshape(SIZE, -1)
            size = np.abs(truth).max(axis=-1, keepdims=True)
            known = (size > 1e-35) & (size < 1e38) & ~np.isnan(found) & ~np.isinf(value)[:, None]
            known &= ~is_at_a_kink(task, far)[:, None]
            allowed = 0.01 * size
            if name == ("variance" if family == "gaussian" else "means"):
                # In a scale's logarithm, a slope is no surer than the value: to the solver's
                # tolerance, or for given weights to rounding.
                unseen = tolerance * value[:, None] / getattr(far, name)
                allowed = np.maximum(allowed, unseen)
            wrong = np.flatnonzero((known & (np.abs(found - truth) > allowed)).any(axis=-1))
            assert not wrong.size, [str(x[wrong[0]]) for x in (value, found, truth, *far)]
            compared += known.any(axis=-1).sum()
    assert compared > SIZE / 4


@pytest.mark.full
def test_the_slope_in_a_normal_whose_arm_has_next_to_no_weight(x64_off):
    def difficulty(normal):
        return jb.oracle(jb.HalfSpace(jb.Gaussian(), normal, 0.0), np.float32([1, 3])).difficulty

    # It is 2 (|n_1| + |n_2|)^2 / (n . means)^2.
    slopes = jax.jit(jax.grad(difficulty))(np.float32([1, 1e-25]))
    np.testing.assert_allclose(slopes, [0, -8], atol=1e-4)


def test_a_difficulty_out_of_range_has_nan_derivatives_and_spoils_no_other(x64_off):
    def total(variance, means, counted):
        difficulty = jb.oracle(jb.BestArm(jb.Gaussian(variance)), means).difficulty
        return jnp.sum(jnp.where(counted, difficulty, 0))

    gradient, means = jax.jit(jax.grad(total, (0, 1))), np.float32([[1, 0], [1e-17, 0]])
    by_variance, by_means = gradient(1.0, means, np.array([True, False]))
    assert by_variance == pytest.approx(8)
    np.testing.assert_allclose(by_means, [[-16, 16], [0, 0]], rtol=1e-5)
    by_variance, by_means = gradient(1.0, means, np.array([True, True]))
    assert np.isnan(by_variance)
    np.testing.assert_allclose(by_means, [[-16, 16], [np.nan, np.nan]], rtol=1e-5)


def test_the_logarithms_derivatives_at_any_scale(x64_off):
    def log_difficulty(means):
        return jnp.log(jb.oracle(jb.BestArm(jb.Gaussian()), means).difficulty)

    def at(scales, derivative, order):
        found = jax.jit(jax.vmap(derivative))(np.float32(np.outer(scales, [1, 0])))
        return times_two_to(found, order * np.log2(scales).astype(int))

    # The difficulty is 8 / gap^2.
    slopes = at(2.0 ** np.array([-46, 0, 44, 47]), jax.grad(log_difficulty), 1)
    np.testing.assert_allclose(slopes, [[-2, 2]] * 4, rtol=1e-4)
    curvatures = at(2.0 ** np.array([-29, 0, 33]), jax.hessian(log_difficulty), 2)
    np.testing.assert_allclose(curvatures, [[[2, -2], [-2, 2]]] * 3, rtol=1e-3)

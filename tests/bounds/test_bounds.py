"""Theorem 3's bound, the paper's other results, and its constructions."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxbandit as jb
from jaxbandit.allocation import ProjectedGradient, h1, h_delta, oracle
from jaxbandit.bounds import (
    constructions,
    finite_budget_bound,
    one_arm_bound,
    ratio_lower_bound,
    static_ratio_upper_bound,
    uniform_ratio_bound,
    verify_certificate,
)
from tests.helpers import reference

CLAIMS = reference("claims")
GAUSSIAN = jb.BestArm(jb.Gaussian())
MEANS = np.array([1.0, 0.8, -0.5])
ALTERNATIVES = np.array([[-1.0, 2.5, -0.7], [-0.5, -0.6, 6.0], [0.0, 1.0, 3.0], [0.9, 1.0, 0.0]])


def linear_program(payoffs):
    """1 / max_w min_i payoffs_i . w, by the simplex method."""
    count, size = payoffs.shape
    return linprog(np.ones(size), A_ub=-payoffs, b_ub=-np.ones(count)).fun


def assert_proved(result, slack=1e-11, **which):
    certificate = result.certificate(**which)
    assert (
        certificate["bound"]
        <= verify_certificate(certificate)
        <= certificate["bound"] * (1 + slack)
    )


def test_the_bound_is_the_linear_programs_and_its_certificate_proves_it():
    result = ratio_lower_bound(GAUSSIAN, MEANS, ALTERNATIVES).check()
    difficulties = np.asarray(oracle(GAUSSIAN, ALTERNATIVES).difficulty)
    payoffs = difficulties[:, None] * (MEANS - ALTERNATIVES) ** 2 / 2
    assert result.bound == pytest.approx(linear_program(payoffs), rel=1e-9)
    assert 1 / (payoffs @ result.weights).min() == pytest.approx(float(result.bound), rel=1e-9)
    assert 1 / (result.mixture @ payoffs).max() == pytest.approx(float(result.bound), rel=1e-9)
    assert_proved(result)


@pytest.mark.slow
def test_projected_gradient_alone_agrees_and_an_early_stop_is_flagged_but_valid():
    def solve(max_steps):
        solver = ProjectedGradient(max_steps=max_steps)
        return ratio_lower_bound(GAUSSIAN, MEANS, ALTERNATIVES, difficulty=h1, solver=solver)

    payoffs = np.asarray(h1(ALTERNATIVES))[:, None] * (MEANS - ALTERNATIVES) ** 2 / 2
    full, early = solve(5000).check(), solve(2)
    assert full.bound == pytest.approx(linear_program(payoffs), rel=1e-8)
    assert early.status == jb.Status.STEP_LIMIT
    assert early.bound < full.bound
    assert early.certificate()["difficulty"] == "h1"
    assert_proved(early)


@pytest.mark.slow
def test_gradients_match_differences_and_a_bad_instance_spoils_nothing():
    def total(variance, means, alternatives):
        result = ratio_lower_bound(jb.BestArm(jb.Gaussian(variance)), means, alternatives)
        return jnp.nansum(result.bound), result

    means = np.array([MEANS, [1, 1, 0], [np.nan, 0, 1], [0, 1, -1]])
    arguments = (np.array([1.0, 2.0, 0.5]), means, ALTERNATIVES)
    evaluate = jax.jit(jax.value_and_grad(total, (0, 1, 2), has_aux=True))
    (_, result), gradients = evaluate(*arguments)
    statuses = [jb.Status(int(code)).label for code in result.status]
    assert statuses == ["converged", "tied", "invalid_input", "invalid_input"]
    assert np.isnan(result.bound[1:]).all()
    rng = np.random.default_rng(0)
    directions = [rng.normal(size=np.shape(value)) for value in arguments]
    directions[1][1:] = 0
    ahead, behind = (
        evaluate(*(x + h * dx for x, dx in zip(arguments, directions, strict=True)))[0][0]
        for h in (1e-5, -1e-5)
    )
    slope = sum(np.sum(g * dx) for g, dx in zip(gradients, directions, strict=True))
    assert slope == pytest.approx(float(ahead - behind) / 2e-5, rel=1e-5)

    assert_proved(result, index=0)
    with pytest.raises(jb.SolveError, match="another answer"):
        result.check()
    with pytest.raises(ValueError, match="index="):
        result.certificate()
    with pytest.raises(ValueError, match="tied"):
        result.certificate(index=1)


@pytest.mark.full
def test_a_custom_difficulty_scales_the_bound_and_has_no_certificate():
    def doubled(means):
        return 2 * h1(means)

    result = ratio_lower_bound(GAUSSIAN, MEANS, ALTERNATIVES, difficulty=doubled)
    payoffs = np.asarray(h1(ALTERNATIVES))[:, None] * (MEANS - ALTERNATIVES) ** 2
    assert result.bound == pytest.approx(linear_program(payoffs), rel=1e-9)
    with pytest.raises(ValueError, match="custom"):
        result.certificate()


@pytest.mark.full
def test_found_alternatives_reach_the_ladder_and_give_the_right_gradient():
    rng = np.random.default_rng(1)
    scattered = rng.normal(size=(5, 3)) * 10 ** rng.uniform(-3, 3, (5, 3))
    nearby = np.array([1, 0.9, -3]) + np.array([[0], [1e-4], [-1e-4]]) * [1, 2, 30]
    means = np.array([[-1e6, -1e-6, 0], *scattered, *nearby])

    def bound(row):
        result = ratio_lower_bound(GAUSSIAN, row)
        return result.bound, result

    gradients, result = jax.jit(jax.vmap(jax.grad(bound, has_aux=True)))(means)
    assert result.bound[0] > 1.207
    # From far enough away all instances look alike, and that view alone gives 0.7231.
    assert np.all((result.bound > 0.723) & (result.bound < 1.2574))
    slope = float(result.bound[-2] - result.bound[-1]) / 2e-4
    assert np.dot(gradients[-3], [1, 2, 30]) == pytest.approx(slope, rel=1e-3)
    for index in range(len(means)):
        assert_proved(result, index=index)


@pytest.mark.full
def test_found_alternatives_give_no_second_derivative():
    def bound(depth):
        return ratio_lower_bound(GAUSSIAN, jnp.array([1, 0.9, -depth])).bound

    slope, bend = jax.jvp(jax.grad(bound), (3.0,), (1.0,))
    assert np.isfinite(slope)
    assert np.isnan(bend)


def random_problems(task, rng, dtype):
    """Instances `(16, 4)` with three alternatives each."""
    points = rng.uniform(0.02, 0.98, (16, 400, 4)).astype(dtype)
    answers = jax.jit(jax.vmap(jax.vmap(lambda x: jnp.atleast_1d(task.answer(x, x > 0)))))(points)
    differs = np.any(answers != answers[:, :1], axis=-1)
    return points[:, 0], np.array([p[d][:3] for p, d in zip(points, differs, strict=True)])


def tasks_of(family):
    return [
        jb.BestArm(family),
        jb.TopM(family, 2),
        jb.Thresholding(family, [0.3, 0.5, 0.4, 0.6]),
        jb.Positivity(family, 0.3),
        jb.HalfSpace(family, [1.0, -2.0, 0.5, 1.0], 0.2),
    ]


FAMILIES = [jb.Gaussian([1.0, 2.0, 0.5, 3.0]), jb.Bernoulli(), jb.Poisson(), jb.Exponential()]


@pytest.mark.full
@pytest.mark.parametrize(
    "task",
    [task for family in FAMILIES for task in tasks_of(family)],
    ids=lambda task: f"{task.family.name}-{task.name}",
)
def test_every_task_and_family_is_proved_and_stays_below_k(task):
    result = ratio_lower_bound(task, *random_problems(task, np.random.default_rng(2), float))
    assert np.all(result.check().bound <= 4)
    for index in range(16):
        assert_proved(result, slack=1e-9, index=index)


@pytest.mark.slow
def test_float32_bounds_are_proved_too(x64_off):
    task = jb.Thresholding(jb.Bernoulli(), 0.3)
    result = ratio_lower_bound(task, *random_problems(task, np.random.default_rng(3), np.float32))
    assert result.check().bound.dtype == result.mixture.dtype == np.float32
    for index in range(16):
        assert_proved(result, slack=1e-4, index=index)


def test_theorem_10():
    claims = CLAIMS["theorem_10"]
    cases = {claims["crosses_one_at"]: 1.0} | {float(x): v for x, v in claims["values"].items()}
    tasks, means, alternatives = zip(*map(constructions.rare_successes, cases), strict=True)
    bounds = one_arm_bound(tasks[0], np.array(means), np.array(alternatives))
    np.testing.assert_allclose(bounds[:-1], list(cases.values())[:-1], rtol=1e-9)
    assert np.isnan(bounds[-1])  # At 1e-300 the rate is too near underflow for the oracle.


def test_theorem_10_at_1e_minus_300_by_the_verifier():
    _, means, alternatives = constructions.rare_successes(1e-300)
    # Lemma 9's weights: the first pair is Poisson, and scales to a point that the oracle solves.
    first = oracle(jb.BestArm(jb.Bernoulli()), alternatives[0] * 1e200).weights
    second = oracle(jb.BestArm(jb.Bernoulli()), alternatives[1]).weights
    claims = CLAIMS["theorem_10"]
    share = claims["second_term"]["1e-300"] / claims["values"]["1e-300"]
    certificate = {
        "format": "jaxbandit-certificate/1",
        "family": {"name": "bernoulli"},
        "task": {"name": "best_arm"},
        "instance": means.tolist(),
        "alternatives": alternatives.tolist(),
        "mixture": [1 - share, share],
        "allocations": [first.tolist(), second.tolist()],
        "bound": 1.2,
    }
    assert verify_certificate(certificate) == pytest.approx(claims["values"]["1e-300"], rel=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "size", [3, *(pytest.param(size, marks=pytest.mark.full) for size in (2, 5, 10, 30, 100, 1000))]
)
def test_theorem_8(size):
    claims, construction = CLAIMS["theorem_8"]["values"][str(size)], constructions.linear_gaps(size)
    assert one_arm_bound(*construction) == pytest.approx(claims["true_oracle"], rel=1e-9)
    against_proxy = one_arm_bound(*construction, difficulty=h_delta)
    assert against_proxy / 2 == pytest.approx(claims["half_h_delta"], rel=1e-9)
    assert against_proxy / 2 >= 3 / 80 * math.log(size)  # The theorem, by way of H <= 2 H_Delta.


@pytest.mark.full
def test_theorem_8_first_passes_one_at_145_arms():
    claims = CLAIMS["theorem_8"]
    before, there = (one_arm_bound(*constructions.linear_gaps(size)) for size in (144, 145))
    assert before == pytest.approx(claims["value_before"], rel=1e-9)
    assert there == pytest.approx(claims["value_there"], rel=1e-9)


@pytest.mark.full
@pytest.mark.parametrize(
    ("key", "family"),
    [
        ("bernoulli", jb.Bernoulli()),
        ("poisson", jb.Poisson()),
        ("exponential", jb.Exponential()),
        ("gaussian", jb.Gaussian()),
        ("bernoulli_l=0.25_m_to_theta", jb.Bernoulli()),
    ],
)
def test_theorem_6(key, family):
    for setting, ratio in CLAIMS["theorem_6_kl_ratio"][key].items():
        name, value = setting.split("=")
        above, below = (0.75, float(value)) if name == "l" else (0.5 + float(value), 0.25)
        if key == "exponential":
            # The oracle refuses exponential means that are 1e277 apart. The ratio has long settled.
            below = max(below, 1e-250)
        construction = constructions.one_low_arm(family, 3, threshold=0.5, above=above, below=below)
        assert one_arm_bound(*construction) == pytest.approx(3 * ratio, rel=1e-9)


def test_corollary_4_tends_to_one_half_on_two_gaussian_arms():
    def bound(variance, depth):
        task = jb.BestArm(jb.Gaussian(variance))
        return one_arm_bound(task, [1.0, 0.0], [[-depth, 0.0], [1.0, 1 + depth]])

    claims = CLAIMS["corollary_4_two_gaussians"]
    for depth, value in claims["equal_variance"].items():
        assert bound([1, 1], float(depth)) == pytest.approx(value, rel=1e-9)
    assert bound([1, 9], 1e9) == pytest.approx(claims["variances_1_9_at_1e9"], rel=1e-9)


def test_corollary_4_is_theorem_3_and_refuses_other_alternatives():
    task, means, alternatives = constructions.linear_gaps(3)
    theorem = ratio_lower_bound(task, means, np.tile(alternatives, (2, 1))).check()
    assert one_arm_bound(task, means, alternatives) == pytest.approx(float(theorem.bound), rel=1e-9)
    for wrong in (alternatives + 0.1, alternatives[[0, 0]], np.array([[1, -2, -3], [0, -2, 3]])):
        assert np.isnan(one_arm_bound(task, means, wrong))


@pytest.mark.full
def test_lemma_16():
    # In the reference, the alternative is 7/3 of its depth times farther than the instance.
    for depth, value in CLAIMS["lemma_16_value_by_depth_of_alternative"].items():
        construction = constructions.across_hyperplane(
            [1, -2, 0.5], variance=[1, 4, 9], depth=float(depth) * 7 / 3
        )
        assert 1 / ratio_lower_bound(*construction).bound == pytest.approx(value, rel=1e-9)


@pytest.mark.full
def test_theorem_7_on_best_arm():
    task = jb.BestArm(jb.Gaussian([1, 4, 2]))
    _, means, alternatives = constructions.across_boundary(
        task, [0, 0, -1e6], [1, -1, 0], depth=1e7
    )
    assert 1 - 1e-6 < ratio_lower_bound(task, means, np.tile(alternatives, (4, 1))).bound < 1


@pytest.mark.full
@pytest.mark.parametrize(("size", "limit"), [(10, 1.8842), (30, 2.6276)])
def test_the_ladder_nears_its_limit(size, limit):
    assert constructions.ladder_limit(3) == pytest.approx((1 + math.sqrt(2)) / 2)
    assert constructions.ladder_limit(size) == pytest.approx(limit, abs=5e-5)
    result = ratio_lower_bound(*constructions.ladder(size)).check()
    assert result.bound == pytest.approx(limit, rel=1e-4 if size == 10 else 3e-3)
    assert_proved(result)


def test_theorem_2_holds_for_uniform_sampling_and_tends_to_theorem_3():
    means, alternative, budgets = [0.1, -0.1], [-1.0, 1.0], np.array([9.0, 40, 400, 1e12])

    def log_error(gap):
        return jax.scipy.special.log_ndtr(-gap * np.sqrt(budgets) / 2)

    error = np.exp(log_error(0.2))
    bounds = finite_budget_bound(
        GAUSSIAN, means, alternative, [0.5, 0.5], budget=budgets, error=error
    )
    np.testing.assert_allclose(bounds, (1 - error) / (2 * (0.605 + math.log(2) / budgets)))
    assert np.all(bounds <= budgets / (2 * -log_error(2.0)))
    assert np.all(bounds >= (1 - error) / (2 * 0.605 + math.log(2) / np.sqrt(budgets)))
    assert np.isnan(finite_budget_bound(GAUSSIAN, means, [2.0, 1.0], [0.5, 0.5], budget=10))
    assert np.isnan(finite_budget_bound(GAUSSIAN, means, alternative, [0.5, 0.2], budget=10))


def test_theorem_5_is_attained_on_positivity():
    weights = np.array([[0.2, 0.5, 0.3], [1 / 3] * 3, [0.5, 0.6, -0.1]])
    np.testing.assert_allclose(static_ratio_upper_bound(weights), [5, 3, np.nan])
    task, means = jb.Positivity(jb.Gaussian(), 0.0), [-1.0, 1.0, 1.0]
    ratio = jb.static_difficulty(task, means, weights[0]) / oracle(task, means).difficulty
    assert ratio == pytest.approx(5)


def test_corollary_14_leaves_out_the_alternatives_that_are_too_hard():
    difficulties = np.asarray(oracle(GAUSSIAN, ALTERNATIVES).difficulty)
    payoffs = difficulties[:, None] * (MEANS - ALTERNATIVES) ** 2 / 2
    for limit in (0.5, 1.0, math.inf):
        bound = uniform_ratio_bound(GAUSSIAN, MEANS, ALTERNATIVES, max_difficulty=limit)
        assert bound == pytest.approx(linear_program(payoffs[difficulties <= limit]), rel=1e-9)
    assert uniform_ratio_bound(GAUSSIAN, MEANS, ALTERNATIVES, max_difficulty=1e-3) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ratio_lower_bound(GAUSSIAN, MEANS, [0.0, 1.0, 2.0]), r"\(\.\.\., M, 3\)"),
        (lambda: ratio_lower_bound(GAUSSIAN, MEANS, [[0.0, 1.0]]), r"\(\.\.\., M, 3\)"),
        (lambda: ratio_lower_bound(GAUSSIAN, [MEANS] * 2, [ALTERNATIVES] * 3), "does not fit"),
        (lambda: ratio_lower_bound(GAUSSIAN, MEANS, difficulty="h3"), "one of"),
        (lambda: ratio_lower_bound(GAUSSIAN, MEANS, ALTERNATIVES, difficulty=abs), "a scalar"),
        (lambda: ratio_lower_bound(jb.TopM(jb.Gaussian(), 2), MEANS, difficulty=h1), "best arm"),
        (lambda: constructions.ladder(1), "between 2 and"),
        (lambda: constructions.ladder(100, separation=1e6), "1e280"),
        (lambda: constructions.rare_successes(0.4), "below 1/2"),
        (
            lambda: constructions.one_low_arm(jb.Poisson(), 2, threshold=1, above=2, below=0),
            "inside the family's range",
        ),
    ],
)
def test_wrong_arguments_raise_at_once(call, message):
    with pytest.raises(ValueError, match=message):
        call()

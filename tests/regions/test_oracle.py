"""The general method against the hand-written ones, SciPy and closed forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.core.tracing import for_a_kernel
from jaxbandit._src.oracle.allocation_game import make_game
from scripts.benchmarks.regions import problems
from tests.regions.cases import ByRegions, Given, Mine, least_cost, random_regions

full, slow = pytest.mark.full, pytest.mark.slow
GAUSSIAN, BERNOULLI = jb.Gaussian(), jb.Bernoulli()
FAMILIES = GAUSSIAN, BERNOULLI, jb.Poisson(), jb.Exponential()
SETTINGS = "fixed_budget", "fixed_confidence"
MEANS = np.random.default_rng(0).uniform(0.05, 0.95, (64, 5))


def every_family(quick=None):
    return [
        pytest.param(*pair, id=f"{pair[0].name}-{pair[1]}", marks=() if k == quick else full)
        for k, pair in enumerate(itertools.product(FAMILIES, SETTINGS))
    ]


@pytest.mark.parametrize(("family", "setting"), every_family(quick=2))
def test_best_arm_with_masks_floors_and_costs(family, setting):
    rng = np.random.default_rng(1)
    mask = (rng.random(MEANS.shape) < 0.7) | (np.arange(5) > 2)
    options = {"floors": rng.uniform(0, 0.1, MEANS.shape), "costs": rng.uniform(1, 9, MEANS.shape)}
    mine, built_in = (
        jb.oracle(kind(family), MEANS, setting=setting, mask=mask, **options).check()
        for kind in (Mine, jb.BestArm)
    )
    np.testing.assert_allclose(mine.difficulty, built_in.difficulty, rtol=1e-9)
    np.testing.assert_allclose(mine.weights, built_in.weights, atol=1e-6)


@slow
@pytest.mark.parametrize(("family", "setting"), every_family(quick=0))
def test_best_arm_has_the_built_in_gradient(family, setting):
    def slopes(kind):
        def difficulty(family, means, costs, floors):
            options = {"setting": setting, "costs": costs, "floors": floors}
            return jb.oracle(kind(family), means, **options).difficulty

        own = jb.Gaussian(MEANS[1]) if family is GAUSSIAN else family
        return jax.grad(difficulty, range(4))(own, MEANS[0], MEANS[2], np.full(5, 0.01))

    for mine, built_in in zip(
        *(jax.tree.leaves(slopes(k)) for k in (Mine, jb.BestArm)), strict=True
    ):
        np.testing.assert_allclose(mine, built_in, rtol=1e-6, atol=1e-9 * np.abs(built_in).max())


@full
def test_best_arm_has_the_built_in_second_derivatives():
    def second(kind):
        def solve(at):
            return jb.oracle(kind(BERNOULLI), at)

        curvature = jax.hessian(lambda at: solve(at).difficulty)(MEANS[0, :3])
        return curvature, jax.jacobian(lambda at: solve(at).weights)(MEANS[0, :3])

    for mine, built_in in zip(second(Mine), second(jb.BestArm), strict=True):
        np.testing.assert_allclose(mine, built_in, rtol=1e-6)


@full
@pytest.mark.parametrize(
    ("make", "value", "means"),
    [
        (lambda x: jb.AllGoodArms(BERNOULLI, x), 0.2, [0.7, 0.6, 0.45, 0.2]),
        (
            lambda x: jb.BestFeasibleArm(BERNOULLI, x[None]),
            0.4,
            [[0.7, 0.3], [0.5, 0.6], [0.3, 0.5]],
        ),
        (lambda x: jb.Lipschitz(jb.BestArm(GAUSSIAN), x), 0.22, [0.1, 0.3, 0.5, 0.4]),
    ],
)
def test_gradients_in_the_means_and_the_parameters_match_differences(make, value, means):
    def difficulty(value, means):
        return jb.oracle(make(value), means, setting="fixed_confidence").difficulty

    point = jnp.array(value), jnp.array(means)
    step = 1e-6 * jnp.array(1.0), 1e-6 * np.random.default_rng(0).normal(size=np.shape(means))
    ahead, behind = (
        difficulty(*(x + s * dx for x, dx in zip(point, step, strict=True))) for s in (1, -1)
    )
    slopes = jax.grad(difficulty, (0, 1))(*point)
    change = sum(np.sum(slope * dx) for slope, dx in zip(slopes, step, strict=True))
    assert float(change) == pytest.approx(float(ahead - behind) / 2, rel=1e-5)


FEATURES = np.array([[1, 0, 0], [0, 1, 0], [0.9, 0.3, 0], [0.4, -0.7, 0], [0, 0, 1.0]])
IN_SPAN = MEANS[:, :3] @ FEATURES.T


@full
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    "task",
    [
        jb.BestArm(jb.Gaussian([1, 2, 3, 4, 0.1])),
        jb.TopM(BERNOULLI, 2),
        jb.Thresholding(jb.Exponential(), 0.4),
        jb.Positivity(jb.Poisson(), 0.2),
        jb.HalfSpace(BERNOULLI, [1, -2, 0.5, 0, 1], 0.3),
        jb.BeatsControl(BERNOULLI, 1),
        jb.GoodArm(BERNOULLI, 0.1),
        jb.Linear(jb.BestArm(jb.Gaussian([1, 2, 3, 4, 0.1])), FEATURES),
        jb.Linear(jb.Thresholding(GAUSSIAN, 0.5), FEATURES, [[1, 1, 0], [0, 1, 1]]),
    ],
    ids=lambda task: task.name,
)
def test_each_hand_written_task_agrees_with_its_regions(task, setting):
    if task.has_several_answers and setting == "fixed_confidence":
        task = task.defending(jnp.array(0))
    means = IN_SPAN if task.name == "linear" else MEANS
    means = -np.sort(-means) if task.has_several_answers or task.name == "good_arm" else means
    general = ByRegions(task.family, task)
    found, wanted = (jb.oracle(x, means, setting=setting).check() for x in (general, task))
    np.testing.assert_allclose(found.difficulty, wanted.difficulty, rtol=1e-8)


@pytest.mark.slow
def test_brackets_hold_where_redundant_equalities_meet_crushed_weights():
    task = jb.Linear(jb.Thresholding(GAUSSIAN, 0.5), FEATURES, [[1, 1, 0], [0, 1, 1]])
    nearby = MEANS[30, :3] * np.random.default_rng(0).normal(1, 1e-4, (512, 3)) @ FEATURES.T
    found, wanted = (jb.oracle(x, nearby) for x in (ByRegions(GAUSSIAN, task), task))
    assert np.all((found.lower <= wanted.upper) & (wanted.check().lower <= found.upper))
    assert found.converged.mean() > 0.9


@full
@pytest.mark.parametrize(("family", "setting"), every_family())
@pytest.mark.parametrize("name", problems(GAUSSIAN, 1))
def test_the_split_attains_its_bracket_by_scipy(name, family, setting):
    task, means = problems(family, 64)[name]
    if setting == "fixed_budget" and not task.has_budget_rate:
        with pytest.raises(ValueError, match="no theorem gives the fixed-budget rate"):
            jb.oracle(task, means)
        return
    nonconvex = family.name == "exponential" and setting == "fixed_confidence"
    result = jb.oracle(task, means, setting=setting)
    assert np.all(result.converged | (nonconvex & (result.status == jb.Status.NOT_CERTIFIED)))
    print(f"{np.mean(result.converged):.2f} converged")
    for k in range(3):
        weights = np.maximum(result.weights[k], 1e-12)
        attained = 1 / least_cost(task, means[k], weights, setting)
        assert result.lower[k] * (1 - 1e-4) <= attained <= result.upper[k] * (1 + 1e-4)


@slow
@pytest.mark.parametrize(("family", "setting"), every_family(quick=0))
def test_random_polyhedra_converge_to_what_scipy_attains(family, setting):
    task, means = random_regions(family, 2048)
    result = jb.oracle(task, means, setting=setting)
    nonconvex = family.name == "exponential" and setting == "fixed_confidence"
    print(np.bincount(result.status))
    assert np.all(result.converged) or nonconvex
    # SciPy cannot settle an arm that moves for next to nothing.
    weights, ratios = 0.999 * np.asarray(result.weights) + 0.0002, []
    for k in np.flatnonzero(result.difficulty > 0)[:12]:
        one = Given(family, task.normals[k], task.offsets[k])
        ratios.append(1 / least_cost(one, means[k], weights[k], setting) / result.upper[k])
    # SciPy may stop short of a minimum, but finds nothing below one.
    assert max(ratios) <= (1 + 1e-6) / 0.999
    assert np.median(ratios) >= 1 - 1e-6


@slow
@pytest.mark.parametrize(
    ("kind", "dtype", "unit"),
    [
        (jb.Gaussian, np.float32, 1e7),
        pytest.param(jb.Gaussian, np.float64, 1e30, marks=full),
        pytest.param(jb.Exponential, np.float32, 1e7, marks=full),
    ],
)
def test_no_result_depends_on_the_unit_of_an_arm(kind, dtype, unit):
    task, means = random_regions(GAUSSIAN, 256)
    results = []
    for units in (np.ones(5), unit ** np.array([0, 1, 0.5, 0, -0.3])):
        family = kind(units**2) if kind is jb.Gaussian else kind()
        rescaled = Given(family, task.normals / units, task.offsets)
        results.append(jb.oracle(rescaled, (means * units).astype(dtype)))
    plain, scaled = results
    both = np.asarray(plain.converged & scaled.converged)
    assert both.mean() > 0.98
    np.testing.assert_allclose(scaled.difficulty[both], plain.difficulty[both], rtol=1e-3)


@full
def test_no_result_depends_on_the_unit_of_a_metric():
    means, units = np.random.default_rng(0).normal(size=(256, 4, 2)), np.array([1e4, 1e-3])
    plain = jb.oracle(jb.ParetoSet(GAUSSIAN), means).check()
    task = jb.ParetoSet(jb.Gaussian(units[None] ** 2))
    scaled = jb.oracle(task, (means * units).astype(np.float32)).check()
    np.testing.assert_allclose(scaled.difficulty, plain.difficulty, rtol=1e-3)


@full
def test_the_oracles_own_weights_can_be_priced_afresh():
    task, means = random_regions(BERNOULLI, 2048)
    means = np.where(np.arange(len(means))[:, None] % 2, means, means**4)
    result = jb.oracle(task, means)
    kept = np.asarray(result.converged)
    again = jb.static_difficulty(task, means, np.nan_to_num(result.weights))
    np.testing.assert_allclose(again[kept], result.difficulty[kept], rtol=1e-6)


def test_floors_that_leave_little_or_nothing_to_share():
    rng, mask = np.random.default_rng(2), np.ones(MEANS.shape, bool)
    floors = rng.dirichlet(np.ones(5), len(MEANS)) * (1 - 10 ** rng.uniform(-12, -1, (64, 1)))
    floors[0], floors[1::2, 0] = [0.5, 0.125, 0.125, 0.125, 0.125], 0
    floors[1::2] *= (1 - 1e-8) / floors[1::2].sum(axis=1, keepdims=True)
    options = {"mask": mask, "floors": floors, "costs": 0 * MEANS + 1}
    mine, built_in = (jb.oracle(k(BERNOULLI), MEANS, **options).check() for k in (Mine, jb.BestArm))
    np.testing.assert_allclose(mine.difficulty, built_in.difficulty, rtol=1e-9)


def test_ties_and_invalid_means_get_a_status_and_spoil_nothing():
    means = MEANS.copy()
    means[1, :2], means[2, 0], means[3, 1] = 0.99, np.nan, 1.5
    options = {"mask": np.ones(means.shape, bool), "floors": 0 * MEANS, "costs": 0 * MEANS + 1}
    found, clean = (jb.oracle(Mine(BERNOULLI), x, **options) for x in (means, MEANS))
    assert [jb.Status(x).label for x in found.status[1:4]] == ["tied", *["invalid_input"] * 2]
    assert found.difficulty[1] == np.inf
    np.testing.assert_array_equal(found.difficulty[4:], clean.difficulty[4:])


class Guarded(jb.Task):
    """Is the first mean below a level? One more region is empty, and one lies out of range."""

    level: float = jb.tasks.parameter()

    def answer(self, means, mask):
        return means[0] < self.level

    def wrong_regions(self, means, mask):
        normals = jnp.array([[[1, 0], [0, 0]], [[1, -1], [-1, 1]], [[1, 1], [0, 0]]])
        return jb.Regions(normals, jnp.array([[self.level, 0], [0.1, 0.1], [2, 0]]))


def test_empty_regions_are_left_out_and_an_idle_arm_gets_nothing():
    result = jb.oracle(Guarded(BERNOULLI, np.array([0.5, 1.5])), [0.2, 0.6]).check()
    rate = -np.log(4 * 0.2 * 0.8) / 2
    np.testing.assert_allclose(result.difficulty, [1 / rate, 0], rtol=1e-9)
    np.testing.assert_allclose(result.weights[0], [1, 0], atol=1e-9)


@slow
def test_an_arm_of_weight_zero_moves_for_nothing():
    task, means = jb.MaxMin(GAUSSIAN, [0, 1, 1]), [0.5, 0.1, 0.2]
    weights = [[0.5, 0.5, 0], [0.5, 0, 0.5], [1, 0, 0], [0, 0.5, 0.5]]
    wanted = [8 / 0.4**2, 8 / 0.3**2, np.inf, np.inf]
    np.testing.assert_allclose(jb.static_difficulty(task, means, weights), wanted, rtol=1e-9)


@slow
@pytest.mark.parametrize(
    "task",
    [
        jb.Increasing(jb.Thresholding(GAUSSIAN, 0.25)),
        pytest.param(jb.Unimodal(jb.BestArm(GAUSSIAN)), marks=full),
        pytest.param(jb.Lipschitz(jb.BestArm(GAUSSIAN), 0.15), marks=full),
    ],
    ids=lambda task: task.name,
)
def test_means_outside_the_structure_are_invalid(task):
    result = jb.oracle(task, [[0.1, 0.2, 0.3], [0.3, 0.1, 0.4]], setting="fixed_confidence")
    assert list(result.status) == [jb.Status.CONVERGED, jb.Status.INVALID_INPUT]
    assert np.isnan(result.difficulty[1])


def test_a_structure_has_no_rate_at_fixed_budget():
    task, means = jb.Unimodal(jb.BestArm(GAUSSIAN)), [0.1, 0.3, 0.2]
    for call in (
        lambda: jb.oracle(task, means),
        lambda: jb.static_difficulty(task, means, np.ones(3) / 3),
        lambda: jb.asymptotic_difficulty(task, means, jb.Uniform()),
    ):
        with pytest.raises(ValueError, match="no theorem gives the fixed-budget rate"):
            call()


@pytest.mark.parametrize(
    ("task", "shape"),
    [
        (jb.ParetoSet(GAUSSIAN), (40, 3)),
        (jb.ParetoSet(jb.Gaussian(np.arange(1.0, 61).reshape(30, 2))), (30, 2)),
        (jb.AllGoodArms(GAUSSIAN, 0.1), (500,)),
    ],
)
def test_too_many_regions_are_refused_with_the_limit(task, shape):
    with pytest.raises(ValueError, match=r"too many regions.*limit is 10,000,000"):
        jb.oracle(task, np.random.default_rng(0).random(shape))


class Understated(jb.MaxMin):
    def most_moved(self, means):
        return 2


@full
def test_a_region_larger_than_its_task_says_gives_no_number():
    result = jb.oracle(Understated(GAUSSIAN, [0, 0, 1, 1]), [0.5, 0.6, 0.1, 0.2])
    assert not result.converged
    assert (result.lower, result.upper) == (0, np.inf)


class EveryEscape(jb.ParetoSet):
    def _takes_shortcut(self, means):
        return False


@full
@pytest.mark.parametrize(
    "family", [BERNOULLI, jb.Gaussian([1, 4, 0.3, 2, 9]), jb.Gaussian([[1, 9]])], ids=str
)
def test_the_staircase_is_enough_for_two_metrics(family):
    means = np.random.default_rng(0).uniform(0.05, 0.95, (64, 5, 2))
    short, whole = (
        jb.oracle(kind(family), means).check()
        for kind in (jb.ParetoSet, jb.capabilities.errors_are_pieces.declare(EveryEscape))
    )
    np.testing.assert_allclose(short.difficulty, whole.difficulty, rtol=1e-8)


@full
@pytest.mark.parametrize("name", problems(GAUSSIAN, 1))
def test_thirty_arms(name):
    task, means = problems(BERNOULLI, 1, 30)[name]
    result = jb.oracle(task, means[0], setting="fixed_confidence").check()
    attained = jb.static_difficulty(task, means[0], result.weights, setting="fixed_confidence")
    assert float(attained) == pytest.approx(float(result.difficulty), rel=1e-8)


@slow
def test_a_lone_instance_has_the_bits_that_it_has_in_a_batch():
    task = jb.Ranking(BERNOULLI)
    assert jb.oracle(task, MEANS[3]).difficulty == jb.oracle(task, MEANS).difficulty[3]


def test_a_kernels_derivative_keeps_the_batch_apart_from_the_regions():
    def prices(weights):
        given = Mine(GAUSSIAN), MEANS[0, :3], jnp.ones(3, bool), None
        return make_game(*given, setting="fixed_budget").respond(weights).prices

    with for_a_kernel(True):
        found = jax.eval_shape(lambda x: jax.vjp(jax.jit(jax.vmap(prices)), x)[0], MEANS[:7, :3])
    assert found.shape == (7, 3, 3)

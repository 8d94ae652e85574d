"""A class has what was declared for it, and a subclass only while it behaves alike."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxbandit as jb
from jaxbandit import capabilities, minimax, rates
from jaxbandit._src.core.capabilities import exact_answer, law, sampler, solver
from jaxbandit._src.families.mirrored import Mirrored
from jaxbandit._src.tasks.instances import is_well_posed
from jaxbandit._src.tasks.task import check_pieces, has_its_pieces
from jaxbandit.algorithms import LikelihoodRatio, Until
from jaxbandit.capabilities import Capability
from jaxbandit.contracts import ContractError, check_task
from tests import toys

KEY, GAUSSIAN = jax.random.key(0), jb.BestArm(jb.Gaussian())


def overriding(cls, name):
    """A subclass that rewrites one attribute."""
    return type("Changed", (cls,), {name: lambda *arguments: None})


@pytest.mark.parametrize(
    ("capability", "cls", "lost", "kept"),
    [
        (solver, jb.BestArm, "answer pieces closest", "is_valid estimate_means unrelated"),
        (solver, jb.HalfSpace, "margin crossing", "deciding_gaps"),
        (exact_answer, jb.Thresholding, "answer estimate_means empirical_answer", "closest"),
        (capabilities.rate, jb.SuccessiveRejects, "select update recommend _totals plan", "check"),
        (capabilities.static, jb.Uniform, "select rounding finished num_steps", "recommend"),
        (capabilities.errors_are_pieces, jb.TopM, "is_correct estimate_means", "is_valid"),
        (law, jb.Bernoulli, "natural unit_kl dispersion sample_sum", "contains"),
        (law, jb.Gaussian, "point_kl", "dispersion"),
        (sampler, jb.Poisson, "natural dispersion", "tilt"),
    ],
)
def test_what_each_capability_rests_on(capability, cls, lost, kept):
    def holds(name):
        return bool(capability.of(object.__new__(overriding(cls, name))))

    assert [name for name in f"{lost} {kept}".split() if holds(name)] == kept.split()


def test_a_mixin_and_a_switch_count_as_changes_and_a_subclass_may_declare_again():
    capability = Capability(all_but=())

    @capability.declare
    class Rule(jb.Uniform):
        adapts = False

    class Mixin:
        def select(self): ...

    class Mixed(Mixin, Rule):
        pass

    class Switched(Rule):
        adapts = True

    assert [capability.of(cls()) for cls in (Rule, Mixed, Switched)] == [True, None, None]
    assert capability.of(capability.declare(Switched, 3)()) == 3


def test_a_subclass_that_changes_nothing_keeps_the_exact_error_and_the_rate():
    class Renamed(jb.BestArm):
        name = "renamed"

    class ByDeviation(jb.Gaussian):
        deviation: float = jb.parameter(default=1.0, per_arm=True)

        @property
        def dispersion(self):
            return self.deviation**2

    class Even(jb.Uniform):
        name = "even"

    task = Renamed(ByDeviation(deviation=2.0))
    exact = jb.exact_log_error(task, [1.0, 0.0], Even(), budget=1600)
    assert exact == pytest.approx(special.log_ndtr(-10))
    slope = jax.grad(lambda s: jb.oracle(Renamed(ByDeviation(deviation=s)), [1.0, 0.0]).difficulty)
    assert slope(2.0) == pytest.approx(32)  # H = 8 s^2


def test_a_family_that_changes_its_definition_loses_the_closed_forms():
    class Geometric(jb.Poisson):
        def natural(self, mean):
            return -jnp.log1p(1 / mean)

        def from_natural(self, natural):
            return 1 / jnp.expm1(-natural)

        def unit_kl(self, x, y):
            return x * jnp.log(x / y) - (1 + x) * jnp.log((1 + x) / (1 + y))

    assert Geometric().kl(2.0, 1.8) == pytest.approx(2 * np.log(2 / 1.8) - 3 * np.log(3 / 2.8))
    assert not Geometric.convex_in_second_mean


@pytest.mark.parametrize(
    "algorithm", [jb.SuccessiveRejects(), jb.SequentialHalving(), jb.UCBE(1), jb.TrackAndStop(0.1)]
)
def test_a_task_that_changes_the_question_is_refused(algorithm):
    arguments = toys.WorstArm(jb.Gaussian()), [1, 0.5, 0], algorithm
    with pytest.raises(ValueError, match=r"not WorstArm, which changes the|WorstArm overrides"):
        jb.simulate(KEY, *arguments, budget=100, num_runs=10)
    with pytest.raises(ValueError, match=r"changes the question|not known"):
        jb.asymptotic_difficulty(*arguments)


def test_a_static_rule_serves_the_changed_question_but_its_tilts_are_not_trusted():
    task = toys.WorstArm(jb.Gaussian())
    runs = jb.simulate(KEY, task, [1, 1, 0], jb.Uniform(), budget=3000, num_runs=10)
    assert runs.status == jb.Status.CONVERGED  # Only its parent's question is tied.
    assert runs.answers.tolist() == [2] * 10 and runs.correct.all()
    assert not has_its_pieces(task) and has_its_pieces(GAUSSIAN)


class Largest(jb.BestArm):
    """On (1, -0.9) its difficulty is 800, and its parent's 2.2."""

    def answer(self, means, mask):
        return super().answer(jnp.abs(means), mask)


class HalfWritten(Largest):
    def pieces(self, means, mask):
        return super().pieces(means, mask)


class Written(HalfWritten):
    def is_tied(self, means, mask):
        return super().is_tied(jnp.abs(means), mask)

    def closest(self, means, mask, arms, weights, setting):
        found = super().closest(jnp.abs(means), mask, arms, weights, setting)
        return found._replace(points=jnp.sign(means)[arms] * found.points)


class Lenient(jb.BestArm):
    def is_correct(self, answer, means, mask):
        return means[answer] >= jnp.max(jnp.where(mask, means, -jnp.inf)) - 0.2


class OnlyKl(jb.Gaussian):
    def kl(self, x, y):
        return super().kl(x, y) / 4


class Noisier(jb.Gaussian):
    def sample_sum(self, key, mean, count):
        return mean * count + 2 * count**0.5 * jax.random.normal(key)


MEANS, EQUAL = np.array([1, -0.9]), np.array([0.5, 0.5])
RUNS = {"budget": 100, "num_runs": 10}
OF_ERRORS = {
    "rate": lambda task: jb.asymptotic_difficulty(task, MEANS, jb.Uniform()),
    "plan": lambda task: jb.plan_budget(task, MEANS, EQUAL, delta=0.01),
    "worst case": lambda task: jb.find_worst_case(KEY, task, jb.Uniform(), 2),
}
OF_PIECES = OF_ERRORS | {
    "oracle": lambda task: jb.oracle(task, MEANS),
    "weights": lambda task: jb.static_difficulty(task, MEANS, EQUAL),
    "alternatives": lambda task: jb.closest_alternatives(task, MEANS, EQUAL),
    "evidence": lambda task: jb.evidence(task, [9, 9], MEANS),
    "stopping": lambda task: jb.simulate(KEY, task, MEANS, jb.TopTwo(0.1, "heuristic"), **RUNS),
    "live": lambda task: jb.start(
        KEY, task, Until(jb.Uniform(), LikelihoodRatio(0.1)), 2, budget=9
    ),
    "tilts": lambda task: jb.estimate_error(
        KEY, task, MEANS, jb.Uniform(), method="importance", **RUNS
    ),
    "bound": lambda task: jb.ratio_lower_bound(task, MEANS, [[0, 2]], difficulty=jnp.max),
    "search": lambda task: jb.find_hard_instance(KEY, task, 2),
}


@pytest.mark.parametrize("entry", OF_PIECES)
@pytest.mark.parametrize(
    ("task", "message"),
    [
        (Largest(jb.Gaussian()), "overrides `answer` but inherits `pieces`, `closest`, `is_tied`"),
        (HalfWritten(jb.Gaussian()), "inherits `closest`, `is_tied`.*errors_are_pieces"),
        (Lenient(jb.Gaussian()), "Lenient .*errors_are_pieces"),
        (jb.BestArm(OnlyKl()), "overrides `kl` but inherits `natural`.*formulas_hold"),
    ],
)
def test_what_may_have_been_made_false_is_refused_everywhere(task, message, entry):
    with pytest.raises(ValueError, match=message):
        OF_PIECES[entry](task)


def test_a_new_question_with_its_own_pieces_gets_its_own_numbers():
    assert jb.oracle(Written(jb.Gaussian()), MEANS).check().difficulty == pytest.approx(8 / 0.1**2)
    with pytest.raises(ContractError, match="pieces must fit its answer"):
        check_task(KEY, Largest(jb.Gaussian()), MEANS)


@pytest.mark.parametrize(
    ("cls", "name", "arguments"),
    [
        (jb.HalfSpace, "margin", [jb.Gaussian(), [1, 1]]),
        (jb.BeatsControl, "index", [jb.Gaussian()]),
        (jb.Linear, "values", [GAUSSIAN, np.eye(2)]),
    ],
)
def test_a_question_can_be_changed_through_a_helper(cls, name, arguments):
    with pytest.raises(ValueError, match=f"overrides `{name}` but inherits `pieces`"):
        check_pieces(overriding(cls, name)(*arguments))


def test_a_parents_judging_and_defence_do_not_serve_a_new_question():
    for task in (
        overriding(jb.GoodArm, "answer")(jb.Gaussian(), 0.1),
        overriding(jb.Linear, "answer")(GAUSSIAN, np.eye(2)),
    ):
        with pytest.raises(ValueError, match="overrides `answer` but inherits `is_correct`"):
            jb.simulate(KEY, task, MEANS, jb.Uniform(), **RUNS)

    class Relative(jb.GoodArm):
        pieces, closest, is_tied = jb.GoodArm.pieces, jb.GoodArm.closest, jb.GoodArm.is_tied

        def is_correct(self, answer, means, mask):
            return means[answer] >= (1 - self.epsilon) * means.max()

    with pytest.raises(ValueError, match="inherits `defending`"):
        jb.oracle(Relative(jb.Gaussian(), 0.1), MEANS, setting="fixed_confidence")


def test_inherited_pieces_serve_once_declared_and_until_the_next_change():
    @capabilities.errors_are_pieces.declare
    class Below(jb.Thresholding):
        def answer(self, means, mask):
            return mask & (means < self.threshold)

    found = jb.oracle(Below(jb.Gaussian(), 0.5), MEANS).check()
    assert found.difficulty == pytest.approx(np.sum(2 / (MEANS - 0.5) ** 2))
    with pytest.raises(ValueError, match="inherits `pieces`"):
        check_pieces(overriding(Below, "answer")(jb.Gaussian(), 0.5))


def test_mixins_and_abstract_classes_are_written_for_the_class_that_completes_them():
    class Geometry:
        pieces, closest, is_tied = Written.pieces, Written.closest, Written.is_tied

    class Mixed(Geometry, Largest):
        pass

    class Abstract(jb.Task):
        is_tied = jb.BestArm.is_tied

    class Completed(Abstract):
        answer, pieces, closest = jb.BestArm.answer, jb.BestArm.pieces, jb.BestArm.closest
        is_correct = Lenient.is_correct

    for kind in (Mixed, Completed):
        check_pieces(kind(jb.Gaussian()))
        with pytest.raises(ValueError, match="overrides `answer`"):
            check_pieces(overriding(kind, "answer")(jb.Gaussian()))


def test_an_inherited_closest_follows_new_pieces_and_keeps_its_own_input_check():
    class Backwards(jb.Thresholding):
        def pieces(self, means, mask):
            found = super().pieces(means, mask)
            return found._replace(arms=found.arms[::-1], exists=found.exists[::-1])

        def is_valid(self, means, mask):
            return means[0] > 0.5

    task, weights = Backwards(jb.Bernoulli(), [[0.5], [1.5]]), np.array([0.25, 0.75])
    means = np.array([0.6, 0.1])
    costs = special.rel_entr(0.5, means) + special.rel_entr(0.5, 1 - means)
    found = jb.static_difficulty(task, means, weights)
    assert found[0] == pytest.approx(1 / np.min(weights * costs)) and np.isnan(found[1])
    assert not is_well_posed(Backwards(jb.Bernoulli(), 1.5), means, means > 0)


def test_an_input_check_sees_the_means_in_the_users_units():
    class Large(jb.BestArm):
        def is_valid(self, means, mask):
            return means.min() > 50

    found = jb.oracle(Large(jb.Gaussian(1e4)), [200.0, 100.0]).check()
    assert found.difficulty == pytest.approx(8)


@pytest.mark.parametrize(
    "family",
    [
        overriding(jb.Gaussian, "unit_kl")(),
        overriding(jb.Gaussian, "point_kl")(),
        overriding(jb.Poisson, "natural")(),
        overriding(toys.NegativeBinomial, "unit_kl")(2.0),
        type("Rare", (jb.Bernoulli,), {"upper": 0.5})(),
        Mirrored(overriding(jb.Exponential, "unit_kl")()),
    ],
)
def test_a_half_changed_family_is_refused(family):
    for call in (
        lambda: family.kl(0.2, 0.3),
        lambda: jb.simulate(KEY, jb.BestArm(family), [0.2, 0.3], jb.Uniform(), **RUNS),
        lambda: minimax.regret_lower_bound(2, 100, family=family),
    ):
        with pytest.raises(ValueError, match=r"overrides `\w+` but inherits .*formulas_hold"):
            call()


def test_a_sampler_is_not_inherited_by_other_distributions():
    task = jb.BestArm(type("Wide", (toys.CoinsAndCounts,), {"dispersion": 2.0})(1.0))
    with pytest.raises(TypeError, match="its own method sample_sum"):
        jb.simulate(KEY, task, [0.2, 0.3], jb.Uniform(), **RUNS)


@pytest.mark.parametrize("entry", [*OF_ERRORS, "path"])
def test_errors_are_not_worked_out_for_a_sampler_that_was_replaced(entry):
    call = OF_ERRORS.get(entry, lambda task: jb.find_error_path(KEY, task, MEANS, jb.Uniform()))
    for family in (Noisier(), Mirrored(Noisier())):
        with pytest.raises(ValueError, match=r"overrides `sample_sum`.*formulas_hold"):
            call(jb.BestArm(family))


def test_a_family_can_vouch_for_what_it_inherits():
    @capabilities.formulas_hold.declare
    class Own(jb.Gaussian):
        def unit_kl(self, x, y):
            return jnp.square(y - x) / 2

        def sample_sum(self, key, mean, count):
            return mean * count + count**0.5 * jax.random.normal(key)

    found = jb.asymptotic_difficulty(jb.BestArm(Own()), MEANS, jb.Uniform())
    assert found == pytest.approx(8 / 1.9**2)


def test_an_algorithm_does_not_inherit_what_was_proved_of_its_parent():
    class Edited(jb.Uniform):
        pass

    assert capabilities.rate.of(Edited())
    Edited.recommend = lambda *arguments: 0  # As a notebook does when it reloads a module.
    assert not capabilities.rate.of(Edited())
    capabilities.rate.declare(Edited, lambda *arguments: jnp.inf)
    with pytest.raises(ValueError, match="not for Edited"):
        rates.gaussian_worst_ratio(Edited(), 3)


def test_what_rests_on_the_default_judging_is_refused_without_it():
    class Shrunk(jb.BestArm):
        def estimate_means(self, history, mask):
            return history.means * jnp.array([0.5, 1])

    task = Shrunk(jb.Gaussian())
    with pytest.raises(ValueError, match="errors_are_pieces"):
        jb.asymptotic_difficulty(task, [1, 0], jb.Uniform())
    with pytest.raises(ValueError, match="errors_are_pieces"):
        jb.plan_budget(task, [1, 0], [0.5, 0.5], delta=0.1)
    with pytest.raises(ValueError, match="estimates in its own way"):
        jb.asymptotic_difficulty(task, [1, 0], jb.SuccessiveRejects(recall=True))
    with pytest.raises(ValueError, match="no exact error"):
        jb.exact_log_error(task, [1, 0], jb.Uniform(), budget=10)
    with pytest.raises(ValueError, match="several right answers"):
        jb.ratio_lower_bound(toys.GoodEnough(jb.Gaussian(), 0.1), [1, 0], [[0, 1]])

"""A class has what was declared for it, and a subclass only while it behaves alike."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxbandit as jb
from jaxbandit import capabilities
from jaxbandit._src.core.capabilities import exact_answer, law, sampler, solver
from jaxbandit._src.tasks.task import has_its_pieces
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
    with pytest.raises(ValueError, match="not WorstArm, which changes the question"):
        jb.simulate(KEY, *arguments, budget=100, num_runs=10)
    with pytest.raises(ValueError, match=r"changes the question|not known"):
        jb.asymptotic_difficulty(*arguments)


def test_a_static_rule_serves_the_changed_question_but_its_tilts_are_not_trusted():
    task = toys.WorstArm(jb.Gaussian())
    runs = jb.simulate(KEY, task, [1, 0.5, 0], jb.Uniform(), budget=3000, num_runs=10)
    assert runs.answers.tolist() == [2] * 10 and runs.correct.all()
    assert not has_its_pieces(task) and has_its_pieces(GAUSSIAN)


class Shifted(jb.Thresholding):
    def answer(self, means, mask):
        return mask & (means > self.threshold + 0.3)


class Bottom(jb.TopM):
    def answer(self, means, mask):
        return super().answer(-means, mask)


class Lenient(jb.BestArm):
    def is_correct(self, answer, means, mask):
        return means[answer] >= jnp.max(jnp.where(mask, means, -jnp.inf)) - 0.2


class Central(jb.BestArm):
    def answer(self, means, mask):
        return jnp.argmin(jnp.where(mask, abs(means - 0.46), jnp.inf))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (Shifted, [0.5]),
        pytest.param(Bottom, [1], marks=pytest.mark.slow),
        pytest.param(Lenient, [], marks=pytest.mark.slow),
        pytest.param(Central, [], marks=pytest.mark.slow),
    ],
)
def test_a_new_question_never_gets_its_parents_numbers(kind, arguments):
    task, means, equal = kind(jb.Gaussian(), *arguments), [1, 0.9, 0], np.ones(3) / 3
    with pytest.warns(UserWarning, match=f"{kind.__name__} overrides .* inherits its pieces"):
        result = jb.oracle(task, means)
        assert np.isnan(jb.static_difficulty(task, means, equal))
        assert np.isnan(jb.closest_alternatives(task, means, equal).means).all()
        with pytest.raises(ValueError, match=r"do not fit its answer|errors_are_pieces"):
            jb.plan_budget(task, means, equal, delta=0.01)
        with pytest.raises(ContractError, match="pieces must fit its answer"):
            check_task(KEY, task, means)
    assert result.status == jb.Status.NOT_CERTIFIED
    assert (result.lower, result.upper) == (0, np.inf) and np.isnan(result.difficulty)


def test_inherited_pieces_that_fit_serve_and_warn_until_they_are_declared():
    class Below(jb.Thresholding):
        def answer(self, means, mask):
            return mask & (means < self.threshold)

    @capabilities.errors_are_pieces.declare
    class Vouched(Below):
        pass

    means = np.array([1, 0.9, 0])
    expected = pytest.approx(np.sum(2 / (means - 0.5) ** 2))
    with pytest.warns(UserWarning, match="inherits its pieces"):
        assert jb.oracle(Below(jb.Gaussian(), 0.5), means).check().difficulty == expected
    task = Vouched(jb.Gaussian(), 0.5)
    assert has_its_pieces(task) and jb.oracle(task, means).check().difficulty == expected


def test_what_rests_on_the_default_judging_is_refused_without_it():
    class Shrunk(jb.BestArm):
        def estimate_means(self, history, mask):
            return history.means * jnp.array([0.5, 1])

    task = Shrunk(jb.Gaussian())
    with pytest.raises(ValueError, match="errors_are_pieces"):
        jb.asymptotic_difficulty(task, [1, 0], jb.Uniform())
    with pytest.raises(ValueError, match="errors_are_pieces"):
        jb.plan_budget(task, [1, 0], [0.5, 0.5], delta=0.1)
    with pytest.raises(ValueError, match="no exact error"):
        jb.exact_log_error(task, [1, 0], jb.Uniform(), budget=10)
    with pytest.raises(ValueError, match="several right answers"):
        jb.ratio_lower_bound(toys.GoodEnough(jb.Gaussian(), 0.1), [1, 0], [[0, 1]])

"""A user's index rule, against a direct version that goes through the general step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.algorithms import pick_largest

KEY = jax.random.key(5)
MEANS = np.array([0.45, 0.7, 0.52, 0.3])
OPTIONS = {"budget": 60, "num_runs": 64}


class Weighted(jb.IndexRule):
    bonus: float = jb.parameter(per_arm=True)

    def index(self, arm):
        return (arm.sum + self.bonus) / arm.count


class Bisecting(jb.IndexRule):
    """The largest q with count (q - mean)^2 <= q, found as KL-UCB finds its own."""

    def index(self, arm):
        def halve(_, ends):
            middle = (ends[0] + ends[1]) / 2
            low = arm.count * (middle - arm.mean) ** 2 <= middle
            return jnp.where(low, middle, ends[0]), jnp.where(low, ends[1], middle)

        return jax.lax.fori_loop(0, 12, halve, (arm.mean, arm.mean + 4))[0]


class Timed(jb.IndexRule):
    def index(self, arm):
        return arm.mean + jnp.log(arm.budget - arm.time) / arm.count


def direct(index):
    class Direct(jb.Algorithm):
        def select(self, problem, state, history, step, random):
            counts = jnp.maximum(history.counts, 1).astype(history.sums.dtype)
            values = index(counts, history.sums, step)
            return pick_largest(
                jnp.where(history.counts > 0, values, jnp.inf), problem.mask, random
            )

    return Direct()


def bisected(counts, sums, _):
    means = sums / counts
    return jnp.floor(((0.5 + jnp.sqrt(0.25 + sums)) / counts) * 1024) / 1024 + means


@pytest.mark.parametrize(
    ("family", "rule", "index"),
    [
        (jb.Gaussian(), Weighted([1, 2, 3, 4]), lambda n, s, t: (s + jnp.arange(1, 5)) / n),
        (jb.Bernoulli(), Bisecting(), bisected),
        pytest.param(
            jb.Bernoulli(),
            Timed(),
            lambda n, s, t: s / n + jnp.log(60.0 - t) / n,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            jb.Poisson(), Weighted(2.0), lambda n, s, t: (s + 2) / n, marks=pytest.mark.full
        ),
    ],
    ids=["by arm", "kept from pull to pull", "changing with time", "by the general step"],
)
def test_it_makes_the_runs_of_a_direct_version(family, rule, index):
    ours, theirs = (
        jb.simulate(KEY, jb.BestArm(family), MEANS, each, **OPTIONS).check()
        for each in (rule, direct(index))
    )
    np.testing.assert_array_equal(ours.counts, theirs.counts)
    np.testing.assert_array_equal(ours.answers, theirs.answers)
    assert len(np.unique(ours.counts, axis=0)) > 20


@pytest.mark.slow
def test_on_real_rewards():
    run = jb.start(KEY, jb.BestArm(jb.Gaussian()), Weighted(1.0), 2, budget=6)
    while not run.done:
        run, pulls = run.ask()
        run = run.tell(pulls, pulls * np.array([0.0, 0.7]))
    # The first arm's index falls from 1 to 1/2 when the second's is 0.7 + 1/4.
    assert (run.counts.tolist(), int(run.answer)) == ([2, 4], 1)


@pytest.mark.full
def test_each_arm_is_pulled_before_an_infinite_index_and_answers_are_by_run():
    class Eager(jb.IndexRule):
        def index(self, arm):
            return 1 / (arm.count - 1)

        def recommend(self, problem, state, history, random):
            return jnp.argmax(history.counts)

    runs = jb.simulate(KEY, jb.BestArm(jb.Bernoulli()), MEANS, Eager(), budget=5, num_runs=64)
    np.testing.assert_array_equal(runs.counts, 1 + np.eye(4)[runs.answers])


@pytest.mark.parametrize(
    "index",
    [
        lambda mean: mean * jnp.log(mean),
        pytest.param(lambda mean: (mean + 1, mean), marks=pytest.mark.full),
    ],
    ids=["NaN", "reversed"],
)
def test_an_index_without_an_order_is_flagged(index):
    class Careless(jb.IndexRule):
        def index(self, arm):
            return index(arm.mean)

    runs = jb.simulate(KEY, jb.BestArm(jb.Bernoulli()), MEANS, Careless(), **OPTIONS)
    assert runs.status == jb.Status.INVALID_INPUT
    with pytest.raises(jb.SolveError, match="an index was NaN"):
        runs.check()


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (lambda arm: jnp.stack([arm.mean, arm.count]), TypeError, "must return one number"),
        (lambda arm: None, TypeError, "must return one number"),
        (lambda arm: arm.surplus, ValueError, "needs a task with a threshold"),
    ],
)
def test_what_is_no_index_is_refused(index, error, message):
    class Wrong(jb.IndexRule):
        def index(self, arm):
            return index(arm)

    with pytest.raises(error, match=message):
        jb.simulate(KEY, jb.BestArm(jb.Bernoulli()), MEANS, Wrong(), **OPTIONS)


@pytest.mark.slow
def test_it_cannot_see_the_true_means():
    """The simulator measures sums from them, and the rule is shown no trace of that."""

    class Peeking(jb.IndexRule):
        def index(self, arm):
            return jnp.log(jnp.where(abs(arm._history.origin - arm.mean) < 1e-9, arm.count, -1))

    runs = jb.simulate(KEY, jb.BestArm(jb.Gaussian()), MEANS, Peeking(), budget=5, num_runs=64)
    assert not runs.illegal.any()

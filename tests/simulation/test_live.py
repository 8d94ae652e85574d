"""start, ask and tell."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.algorithms import LikelihoodRatio, Phase, Until
from tests import toys

KEY = jax.random.key(3)
BERNOULLI, GAUSSIAN = jb.BestArm(jb.Bernoulli()), jb.BestArm(jb.Gaussian())
full = pytest.mark.full


class Steady(jb.Gaussian):
    """Every reward is its mean, so a live run can be given the very rewards of a simulation."""

    def sample_sum(self, key, mean, count):
        return count * mean


def run(experiment, means):
    while not experiment.done.all():
        experiment, pulls = pickle.loads(pickle.dumps(experiment)).ask()
        experiment = experiment.tell(pulls, np.asarray(pulls) * means)
    return experiment


@pytest.mark.parametrize(
    "algorithm",
    [
        jb.SuccessiveRejects(),
        pytest.param(Until(toys.TopTwo(), LikelihoodRatio(0.1)), marks=pytest.mark.slow),
        *(
            pytest.param(algorithm, marks=full)
            for algorithm in (
                *(jb.Uniform(), jb.Static([0.5, 0.25, 0.25, 0]), jb.SequentialHalving(), jb.UCB()),
                *(jb.UCBE(2), jb.EpsilonGreedy(0.5), jb.TrackAndStop(0.1), jb.CreditedRejects()),
                toys.SharesByRank([[0.25] * 4, [0.5, 0.5, 0, 0]]),
                Until(jb.Uniform(), LikelihoodRatio(0.1)),
                Until(jb.SuccessiveRejects(), LikelihoodRatio(0.1)),
            )
        ),
    ],
    ids=lambda algorithm: type(algorithm).__name__,
)
def test_a_live_run_is_run_0_of_the_simulation(algorithm):
    task, means = jb.BestArm(Steady()), np.array([0.5, 2.0, 0.5, 0.5])
    live = run(jb.start(KEY, task, algorithm, 4, budget=61), means)
    runs = jb.simulate(KEY, task, means, algorithm, budget=61, num_runs=1)
    assert live.counts.tolist() == runs.counts[0].tolist()
    assert (live.answer, live.capped) == (1, runs.capped[0])
    assert not live.ask()[1].any()


@pytest.mark.slow
def test_track_and_stop_pulls_an_arm_that_is_furthest_behind_its_share():
    # The best of four Gaussian arms gets sqrt(3) times the share of each of three equal rivals.
    means, shares = np.array([0.5, 2.0, 0.5, 0.5]), np.array([1, 3**0.5, 1, 1]) / (3 + 3**0.5)
    x = jb.start(KEY, jb.BestArm(jb.Gaussian()), jb.TrackAndStop(1e-9), 4, budget=61)
    for step in range(61):
        x, pulls = x.ask()
        behind = step * shares - np.asarray(x.counts)
        assert step < 4 or behind[np.argmax(pulls)] == behind.max()
        x = x.tell(pulls, np.asarray(pulls) * means)


def rejects(budget=100):
    return jb.start(KEY, BERNOULLI, jb.SuccessiveRejects(), 3, budget=budget)


def test_successive_rejects_by_hand_with_rewards_that_arrive_in_parts():
    # ceil(97 / (4 / 3) / s) pulls in all with s arms left: 25, and then 37.
    x, pulls = rejects().ask()
    assert pulls.tolist() == x.ask()[1].tolist() == [25, 25, 25]
    x = x.tell([25, 10, 0], [12, 1, 0])
    assert x.ask()[1].tolist() == [0, 15, 25] and x.counts.tolist() == [25, 10, 0]
    x = x.tell([0, 15, 25], [0.0, 2.0, 11.0])
    assert x.ask()[1].tolist() == [12, 0, 12] and not x.done
    x = x.tell([12, 0, 12], [3, 0, 5])
    assert x.done and x.answer == 2
    np.testing.assert_allclose(x.means, [15 / 37, 3 / 25, 16 / 37])


def test_an_empty_phase_is_passed_over():
    x = rejects(budget=4).tell([1, 1, 1], [0, 1, 0])
    assert x.done and x.answer == 1


@pytest.mark.parametrize(
    ("pulls", "sums", "message"),
    [
        ([26, 25, 25], [0, 0, 0], "from 0 to what `ask` gave"),
        ([-1, 25, 25], [0, 0, 0], "from 0 to what"),
        ([2.5, 25, 25], [0, 0, 0], "pulls must be whole"),
        ([2**32 + 1, 25, 25], [0, 0, 0], "from 0 to what"),
        ([25, 25, 25], [26, 0, 0], "family's range"),
        ([25, 25, 25], [-1, 0, 0], "family's range"),
        ([0, 25, 25], [1, 0, 0], "0 for an arm without pulls"),
        ([25, 25, 25], [np.nan, 0, 0], "finite"),
        ([25, 25, 25], [0.4, 0, 0], "sums of this family must be whole"),
        ([25, 25], [0, 0], r"shape \(3,\)"),
    ],
)
def test_numbers_that_cannot_be_right_are_refused(pulls, sums, message):
    with pytest.raises(ValueError, match=message):
        rejects().tell(pulls, sums)


@pytest.mark.slow
def test_it_runs_under_jit_and_vmap_where_bad_rewards_become_a_status():
    def experiment(key, means):
        def step(x):
            x, pulls = x.ask()
            return x.tell(pulls, pulls * means)

        x = jb.start(key, GAUSSIAN, jb.UCB(), 2, budget=20)
        x = jax.lax.while_loop(lambda x: ~x.done, step, x)
        return x.answer, x.counts.sum(), x.status

    means = jnp.array([[1, 0], [0, 1], [np.nan, 1]])
    found = jax.jit(jax.vmap(experiment))(jax.random.split(KEY, 3), means)
    np.testing.assert_array_equal(found, [[0, 1, -1], [20, 20, 0], [0, 0, jb.Status.INVALID_INPUT]])


@pytest.mark.slow
def test_a_batch_with_masks_on_a_family_without_a_sampler():
    task = jb.Thresholding(toys.NegativeBinomial(2.0), [[1.5], [2.5]])
    mask = np.array([[True, True, True], [False, True, True]])
    x = run(jb.start(KEY, task, jb.APT(), 3, budget=12, mask=mask), np.array([3.0, 1.0, 2.0]))
    assert x.answer.tolist() == [[True, False, True], [False, False, False]]
    assert x.counts.sum(axis=1).tolist() == [12, 12] and x.counts[1, 0] == 0


def test_float32_keeps_the_digits_of_large_sums(x64_off):
    x = jb.start(KEY, GAUSSIAN, jb.Uniform(), 2, budget=2000)
    for sums, best in (([1e9, 1e9 + 1], 1), ([1e9 + 1, 1e9], 0)):
        assert x.tell([1000, 1000], sums).answer == best


class Spendthrift(jb.Algorithm):
    vectorised = True

    def select(self, problem, state, history, step, random):
        return Phase(problem.budget, jnp.ones(history.counts.shape, bool))


def test_what_cannot_run_is_refused_at_the_start():
    with pytest.raises(jb.SolveError, match="over the budget"):
        jb.start(KEY, GAUSSIAN, Spendthrift(), 2, budget=10)
    with pytest.raises(jb.SolveError, match="variances positive"):
        jb.start(KEY, jb.BestArm(jb.Gaussian(-1.0)), Spendthrift(), 2, budget=10)
    with pytest.raises(ValueError, match="at least 4 for 3 arms"):
        rejects(budget=3)


def test_a_pickle_names_its_format_and_keeps_its_float_type():
    stored = pickle.dumps(rejects())
    with pytest.raises(ValueError, match="upgrade jaxbandit"):
        pickle.loads(stored.replace(b"jaxbandit-experiment/1", b"jaxbandit-experiment/9"))
    with jax.enable_x64(False), pytest.raises(ValueError, match="float64 turned off"):
        pickle.loads(stored)


def test_a_stored_run_carries_on():
    """Successive Rejects on 3 arms with a budget of 300, pickled after the sums (30, 10, 50)."""
    stored = jb.load_experiment(Path(__file__).with_name("experiment-1.pickle"))
    stored, pulls = stored.ask()
    assert (stored.counts.tolist(), pulls.tolist()) == ([75, 75, 75], [37, 0, 37])
    ended = stored.tell(pulls, [30, 0, 5])
    assert (bool(ended.done), int(ended.answer)) == (True, 0)


def test_a_control_may_be_an_integer_of_jax():
    task = jb.BeatsControl(jb.Gaussian(), jnp.argmax(jnp.arange(3)))
    x, pulls = jb.start(jax.random.key(0), task, jb.Uniform(), 3, budget=30).ask()
    assert x.tell(pulls, [10.0, -10.0, 0.0]).answer.tolist() == [True, False, False]

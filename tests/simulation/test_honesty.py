"""What a simulation must not leak, round away or pretend to differentiate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb

KEY, GAUSSIAN = jax.random.key(0), jb.BestArm(jb.Gaussian())
full = pytest.mark.full


class Cheat(jb.Algorithm):
    """Pulls each arm once, and answers from the origins that it is shown: before, during, after."""

    when: float = jb.parameter()

    def init(self, problem, history):
        return history.origin, history.origin

    def select(self, problem, state, history, step, random):
        return problem.mask * 1

    def update(self, problem, state, history, latest, step, random):
        return state[0], latest.origin

    def recommend(self, problem, state, history, random):
        return jnp.argmax(jnp.stack([*state, history.origin])[self.when.astype(int)])


@pytest.mark.parametrize(
    ("family", "chance"),
    [(jb.Gaussian(), stats.norm.cdf(0.2 / 2**0.5)), (jb.Exponential(), 6 / 11)],
)
def test_no_algorithm_sees_the_true_means(family, chance):
    runs = jb.simulate(
        KEY, jb.BestArm(family), [1, 1.2], Cheat([0, 1, 2]), budget=2, num_runs=10_000
    )
    np.testing.assert_allclose(runs.correct.mean(axis=1), [0, chance, chance], atol=0.02)


@pytest.mark.parametrize(
    "algorithm",
    [
        jb.TrackAndStop(0.1, threshold="heuristic"),
        *(
            pytest.param(each, marks=full)
            for each in (jb.UCB(0.02), jb.UCBE(0.05), jb.EpsilonGreedy())
        ),
    ],
    ids=lambda algorithm: algorithm.name,
)
def test_an_offset_changes_nothing_in_float32(x64_off, algorithm):
    task, gaps = jb.BestArm(jb.Gaussian(0.01)), np.float32([0.0625, 0, 0])
    runs = jb.simulate(
        KEY, task, np.stack([gaps, gaps + 1e6]), algorithm, budget=600, num_runs=1000
    )
    np.testing.assert_allclose(*runs.mean_counts, rtol=0.01)
    if algorithm.name == "track_and_stop":
        assert runs.stopping_times[1].mean() == pytest.approx(114, rel=0.07)


@pytest.mark.parametrize("field", ["regret", "mean_counts"])
def test_runs_have_no_derivative(field):
    def total(gap, share):
        algorithm = jb.Static(jnp.stack([share, 1 - share]))
        runs = jb.simulate(KEY, GAUSSIAN, jnp.stack([gap, 0]), algorithm, budget=10, num_runs=4)
        return getattr(runs, field)[0]

    with pytest.warns(UserWarning, match="no derivative"):
        value, slopes = jax.value_and_grad(total, (0, 1))(1.0, 0.5)
    assert value == 5 and np.isnan(slopes).all()
    assert jax.grad(lambda x: x * total(*jax.lax.stop_gradient((x, x / 2))))(1.0) == 5

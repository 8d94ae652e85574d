"""Batched rules: their pulls, their parameters and their faults."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.algorithms.rounding import round_shares
from jaxbandit.algorithms import Stream
from jaxbandit.tasks import static_field

KEY, TASK = jax.random.key(0), jb.BestArm(jb.Gaussian())
MEANS = np.array([1, 0.7, 0.6, 0.2])


class Softmax(jb.Batched):
    sharpness: float = jb.parameter(default=2.0)
    count: int = static_field(default=3)

    def batch_sizes(self):
        return jnp.full(self.count, 1 / self.count)

    def shares(self, batch, spent, means):
        return jax.nn.softmax(self.sharpness * batch * means)


class Table(jb.Batched):
    """Fixed shares, from a list with a row a batch."""

    rows: Any = jb.parameter()
    sizes: Any = None

    def batch_sizes(self):
        return [1 / len(self.rows)] * len(self.rows) if self.sizes is None else self.sizes

    def shares(self, batch, spent, means):
        return self.rows[batch]


def table(*rows, sizes=None):
    return Table([np.array(row, float) for row in rows], sizes and np.array(sizes))


def test_pulls_are_nearest_to_their_quotas_and_spend_the_batch():
    rng = np.random.default_rng(0)
    shares = rng.dirichlet(np.full(5, 0.3), 400) * (np.arange(5) != 2)
    shares /= shares.sum(axis=1, keepdims=True)
    sizes = np.rint(np.geomspace(1, 2e9, 400)).astype(np.int32)

    @jax.jit
    @jax.vmap
    def pulls(shares, size, run):
        return round_shares(shares, size, jnp.zeros(5, bool), Stream.from_key(KEY, run))

    counts = np.asarray(pulls(shares.astype(np.float32), sizes, np.arange(400)), np.int64)
    quotas = shares * sizes[:, None]
    assert (counts.sum(axis=1) == sizes).all() and not counts[:, 2].any() and counts.min() == 0
    assert (abs(counts - quotas) < 1 + 3e-7 * sizes[:, None]).all()


def test_a_list_of_shares_is_followed_with_masks_ties_and_faults():
    def simulate(rule, mask=(True,) * 4):
        return jb.simulate(KEY, TASK, MEANS, rule, budget=42, num_runs=2000, mask=np.array(mask))

    halves = [0.5, 0.5]
    runs = simulate(table([1, 0, 0, 0], [0, 0, 0.5, 0.5], sizes=halves))
    assert (runs.counts[:, :2] == np.array([18, 1])).all()
    assert (np.sort(runs.counts[:, 2:]) == [11, 12]).all()
    assert runs.counts[:, 2].mean() == pytest.approx(11.5, abs=0.05)
    runs = simulate(
        table([0.25] * 4, [0.2, 0.4, 0.1, 0.3], sizes=halves), [True, True, True, False]
    )
    assert (runs.counts == np.array([13, 19, 10, 0])).all()
    for later in ([0.5, 0.5, 0.5, 0], [1.5, -0.5, 0, 0], [np.nan, 1, 0, 0]):
        assert simulate(table([0.25] * 4, later, sizes=halves)).status == jb.Status.INVALID_INPUT


def test_faults_that_can_be_seen_at_once_raise():
    class Spread(Softmax):
        def shares(self, batch, spent, means):
            return jax.nn.softmax(means / means.std())

    class Indexed(Softmax):
        def shares(self, batch, spent, means):
            return jax.nn.softmax(self.sharpness[batch] * means)

    even = [0.25] * 4
    for rule, kind, message in [
        (table(even, even, sizes=[0.5, 0.6]), ValueError, "batch_sizes must be positive and sum"),
        (table(even, even, sizes=[1.0, 0.0]), ValueError, "batch_sizes must be positive and sum"),
        (table(even, even, sizes=[[1.0]]), ValueError, r"of shape \(B,\)"),
        (table([0.5] * 4, even, sizes=[0.5, 0.5]), ValueError, "must sum to 1"),
        (table([0.5, 0.5]), ValueError, r"one share an arm, of shape \(4,\)"),
        (Spread(), ValueError, "if it divides by their spread"),
        (Indexed([0.0, 1.0, 2.0]), IndexError, "is taken as a batch of rules"),
    ]:
        with pytest.raises(kind, match=message):
            jb.start(KEY, TASK, rule, 4, budget=100)


@pytest.mark.full
@pytest.mark.parametrize("count", [3, 12])
def test_a_live_rule_sees_the_batch_and_the_means(count):
    x, total = jb.start(KEY, TASK, Softmax(0.5, count), 4, budget=1000 * count), 0
    for batch in range(count):
        x, pulls = x.ask()
        weights = np.exp(0.5 * batch * MEANS)
        np.testing.assert_allclose(pulls, 1000 * weights / weights.sum(), atol=0.76)
        x, total = x.tell(pulls, pulls * MEANS), total + pulls.sum()
    assert x.done and x.answer == 0 and total == 1000 * count


@pytest.mark.full
def test_many_batches_may_index_a_list_and_parameters_may_be_batched():
    rule = table(*np.eye(4)[np.arange(12) % 4])
    runs = jb.simulate(KEY, TASK, MEANS, rule, budget=120, num_runs=2)
    assert (runs.counts == np.array([27, 31, 31, 31])).all()
    both = jb.simulate(KEY, TASK, MEANS, Softmax([0.0, 2.0]), budget=120, num_runs=50)
    alone = jb.simulate(KEY, TASK, MEANS, Softmax(2.0), budget=120, num_runs=50)
    assert (both.counts[0] == 30).all() and (both.counts[1] == alone.counts).all()

"""RankShares against a slow direct version, and its shares against the stored lower bounds."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.bounds import load_certificate

KEY, COINS, GAUSSIAN = jax.random.key(0), jb.BestArm(jb.Bernoulli()), jb.BestArm(jb.Gaussian())


def lower_bound(num_arms):
    return load_certificate(f"gaussian-best-arm-{num_arms}")["bound"]


def direct(quotas, draw, random):
    """Sort all the arms again before each pull. `draw(arm, count)` is an arm's next reward."""
    counts, sums = np.zeros((2, len(quotas)))
    for _ in range(sum(quotas)):
        means = sums / np.maximum(counts, 1)
        leads = means - np.sort(means)[-2]
        scores = np.where(leads < 0, leads / np.sqrt(np.maximum(counts, 1)), leads)
        order = np.lexsort((random.random(len(quotas)), -scores))
        due = order[counts[order] < quotas]
        arm = random.choice(due[counts[due] == counts[due].min()])
        sums[arm] += draw(arm, int(counts[arm]))
        counts[arm] += 1
    means = sums / counts
    return counts, random.choice(np.flatnonzero(means == means.max()))


@pytest.mark.parametrize("num_arms", [3, 4, 5, 7, 10, 30])
def test_the_shares_are_the_weights_of_the_game_behind_the_lower_bound(num_arms):
    shares = jb.RankShares().shares_for(num_arms)
    assert abs(0.5 / shares[0] / lower_bound(num_arms) - 1) < 1e-4
    assert 0.5 / shares[0] >= lower_bound(num_arms)
    assert np.allclose(shares[:3] / shares[0], [1, 1, np.sqrt(2) - 1], rtol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shares": "best"}, "'minimax' or an array"),
        ({"shares": [0.5, 0.5]}, "there are 3 arms"),
        ({"shares": [0.3, 0.4, 0.3]}, "must not rise"),
        ({"shares": [0.5, 0.5, 0.0]}, "must be positive"),
        ({"shares": [0.5, 0.4, 0.3]}, "sum to 1"),
        ({"loyalty": -1}, "between 0 and 1"),
        ({"num_batches": 1}, "at least 2 for 3 arms"),
    ],
)
def test_bad_arguments_say_why(arguments, message):
    with pytest.raises(ValueError, match=message):
        jb.start(KEY, COINS, jb.RankShares(**arguments), 3, budget=30)


@pytest.mark.slow
def test_errors_and_pulls_are_those_of_the_direct_version_in_any_order_of_the_arms():
    means, quotas, random = np.array([0.4, 0.6, 0.3, 0.5]), [8, 8, 5, 3], np.random.default_rng(0)
    slow = [direct(quotas, lambda k, _: random.random() < means[k], random) for _ in range(4000)]
    counts, answers = map(np.array, zip(*slow, strict=True))
    batch = np.array([[*means, 0.9], [0.9, *means[::-1]]])
    algorithm, options = (
        jb.RankShares(np.array([*quotas, 1]) / 25),
        {"budget": 24, "num_runs": 10**5},
    )
    runs = jb.simulate(KEY, COINS, batch, algorithm, mask=batch < 0.9, **options).check()
    errors, pulls = 1 - runs.correct.mean(axis=1), np.asarray(runs.mean_counts)
    assert np.all(runs.stopping_times == 24)
    assert abs(errors[0] - np.mean(answers != 1)) < 4 * 0.5 / np.sqrt(4000)
    assert np.all(np.abs(pulls[0, :4] - counts.mean(0)) < 4 * counts.std(0) / np.sqrt(4000))
    assert abs(errors[0] - errors[1]) < 0.01 and np.allclose(pulls[0], pulls[1, ::-1], atol=0.04)


@pytest.mark.full
def test_on_given_rewards_it_pulls_as_the_direct_version_does():
    # Each reward is due to the rank that the arm has then; only the order of equal counts is drawn.
    random = np.random.default_rng(1)
    for _ in range(5):
        table = random.normal([[0.3], [0.2], [0.0]], 1, (3, 40))
        x = jb.start(KEY, GAUSSIAN, jb.RankShares([0.4, 0.4, 0.2]), 3, budget=40)
        while not x.done:
            (x, pulls), counts = x.ask(), np.asarray(x.counts)
            quotas = np.array([16, 16, 8])[np.argsort(np.argsort(-np.asarray(x.means)))]
            assert pulls.sum() == 1 and counts[pulls.argmax()] == counts[counts < quotas].min()
            assert counts[pulls.argmax()] < quotas[pulls.argmax()]
            x = x.tell(pulls, pulls * table[range(3), counts])
        assert x.answer == np.argmax(x.means) and x.counts.sum() == 40


@pytest.mark.full
def test_two_batches_on_three_arms_are_successive_rejects_with_recall():
    means, options = [0.0, 0.3, 0.2], {"budget": 200, "num_runs": 200_000}
    batched = jb.RankShares([0.4, 0.4, 0.2], num_batches=2)
    rejects = jb.SuccessiveRejects([0.2, 0.4], recall=True)
    ours, theirs = (jb.simulate(KEY, GAUSSIAN, means, a, **options) for a in (batched, rejects))
    assert abs(ours.correct.mean() - theirs.correct.mean()) < 0.005


@pytest.mark.full
@pytest.mark.parametrize("budget", [5, 61, 2 * 10**9])
def test_batches_spend_any_budget_exactly(budget):
    algorithm = jb.RankShares(num_batches=12)
    runs = jb.simulate(
        KEY, COINS, [0.5, 0.49, 0.5 - 1e-5, 0.2, 0.3], algorithm, budget=budget, num_runs=500
    )
    assert np.all(runs.check().stopping_times == budget) and runs.counts.min() >= 1
    assert runs.counts.max() <= budget * algorithm.shares_for(5)[0] + 1


@pytest.mark.full
def test_many_batches_err_as_single_pulls_do():
    means, options = [0.5, 0.42, 0.4, 0.4, 0.35, 0.35], {"budget": 600, "num_runs": 100_000}
    single, batched = (
        1
        - jb.simulate(KEY, COINS, means, jb.RankShares(num_batches=count), **options).correct.mean()
        for count in (None, 150)
    )
    assert abs(single - 0.130) < 0.005 and abs(batched - single) < 0.005


@pytest.mark.full
@pytest.mark.parametrize("num_arms", [3, 4])
def test_the_worst_ratio_is_within_one_percent_of_the_lower_bound(num_arms):
    worst = jb.find_worst_case(KEY, GAUSSIAN, jb.RankShares(), num_arms)
    assert 0.995 < worst.ratio / lower_bound(num_arms) < 1.01


@pytest.mark.full
def test_poor_arms_of_one_mean_trade_ranks_only_without_loyalty():
    # The two poor arms sink by turns, a thousandth of their gap: next to no cost.
    def leaders_pulls(loyalty):
        x = jb.start(KEY, GAUSSIAN, jb.RankShares(loyalty=loyalty), 4, budget=400)
        while not x.done:
            x, pulls = x.ask()
            sinking = 1e-3 * np.array([0, 0, 1, 1]) * 1.1 ** np.asarray(x.counts - 60.0)
            x = x.tell(pulls, pulls * (np.array([0, 0.01, -1, -1]) - sinking))
        return int(x.counts[:2].sum())

    shares = jb.RankShares().shares_for(4)
    assert abs(leaders_pulls(0) / 400 - (1 - 2 * shares[2])) < 0.01
    assert abs(leaders_pulls(0.5) / 400 - 2 * shares[0]) < 0.01


@pytest.mark.full
def test_traced_masks_read_only_the_ranks_that_exist():
    rule = jb.RankShares(jax.numpy.array([0.5, 0.5, 0.0]), num_batches=1)

    @jax.jit
    def statuses(mask):
        return jb.simulate(
            KEY, COINS, [0.5, 0.4, 0.3], rule, budget=20, num_runs=4, mask=mask
        ).status

    assert statuses(np.array([[1, 1, 0], [1, 1, 1]], bool)).tolist() == [0, jb.Status.INVALID_INPUT]

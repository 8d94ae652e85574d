"""What happens to someone who follows the advice, by simulation on the true rates."""

import argparse

import jax
import numpy as np
import pandas as pd

import jaxbandit as jb

KEY, TASK = jax.random.key(0), jb.BestArm(jb.Bernoulli())


def leader_and(rivals):
    return np.append(0.023, np.linspace(0.018, 0.021, rivals))


#: The true rates and the budget.
PILOTS = (
    (leader_and(3), 10**5),
    (leader_and(9), 3 * 10**5),
    (leader_and(29), 10**6),
    (np.linspace(0.03, 0.012, 10), 10**5),
)
#: The true rates, and the size of each of 14 batches.
DAILY = ((leader_and(9), 20_000), (leader_and(29), 60_000))


def winners(rng, counts, sums):
    """The empirical best, with ties broken at random. An arm without samples never wins."""
    means = np.where(counts > 0, sums / np.maximum(counts, 1), -1)
    return np.argmax(means + 1e-13 * rng.random(means.shape), axis=-1)


def true_error(rng, rates, counts, runs, epsilon=0.0):
    """Of each split `(N, K)`, over so many runs."""
    counts = np.asarray(counts)
    found = winners(rng, counts, rng.binomial(counts, rates, (runs, *counts.shape)))
    rates = np.broadcast_to(rates, counts.shape)
    return np.mean(rates[np.arange(len(rates)), found] < rates.max(axis=-1) - epsilon, axis=0)


def after_pilots(rng, rates, budget, pilots=200, runs=2000):
    """The true errors of equal shares, and of the designs from pilots of 5,000 an arm."""
    seen = rng.binomial(5000, rates, (pilots, len(rates))) / 5000
    design = jb.design_split(KEY, TASK, seen, budget=budget, pilot_counts=5000)
    equal = np.full(seen.shape, budget // len(rates))
    return [true_error(rng, rates, counts, runs) for counts in (equal, design.counts)]


def equal_shares(_rng, counts, _sums, size, _left):
    return np.full(counts.shape, size // counts.shape[-1])


def top_two_thompson(rng, counts, sums, size, _left, draws=500):
    """Russo's rule with beta = 1/2 and a uniform prior, for a whole batch."""
    means = (sums + 1) / (counts + 2)
    deviations = np.sqrt(means * (1 - means) / (counts + 3))
    best, rows = np.full(counts.shape, 1e-6), np.arange(len(counts))
    for _ in range(draws):
        best[rows, np.argmax(means + deviations * rng.normal(size=means.shape), axis=-1)] += 1
    best /= best.sum(axis=-1, keepdims=True)
    odds = best / (1 - best)
    shares = best / 2 * (1 + odds.sum(axis=-1, keepdims=True) - odds)
    return np.rint(size * shares).astype(int)


def by_default(_rng, counts, sums, size, _left):
    return jb.next_batch(KEY, TASK, counts, sums, size=size).counts


def by_gradient(_rng, counts, sums, size, left):
    return jb.next_batch(KEY, TASK, counts, sums, size=size, remaining=left).counts


def daily_errors(rng, rates, size, rule, runs, batches=14):
    """Whether each run's empirical best is wrong after a first equal batch and the rule's."""
    counts, sums = np.zeros((2, runs, len(rates)), int)
    for batch in range(batches):
        split = rule if batch else equal_shares
        pulls = np.asarray(split(rng, counts, sums, size, size * (batches - batch)))
        counts, sums = counts + pulls, sums + rng.binomial(pulls, rates)
    return winners(rng, counts, sums) != rates.argmax()


def stops(rng, rates, shares, runs, by_batch=True, size=10_000):
    """Each run's samples at its first stop, or infinity, and its answer. Both are `(looks, 2)`."""
    counts = np.rint(size * shares).astype(int)
    sums = rng.binomial(counts, rates, (runs, *counts.shape))
    samples, answers = np.full(runs, np.inf), np.full(runs, -1)
    for look in range(len(counts)):
        seen = [each * (np.arange(len(counts)) <= look)[:, None] for each in (counts, sums)]
        seen = seen if by_batch else [each.sum(axis=-2) for each in seen]
        step = jb.next_batch(KEY, TASK, *seen, size=size, by_batch=by_batch)
        first = np.asarray(step.stop) & (answers < 0)
        samples[first], answers[first] = size * (look + 1), np.asarray(step.answer)[first]
    return samples, answers


def spell(values):
    return f"{np.mean(values):.4f} +- {np.std(values) / len(values) ** 0.5:.4f}"


def pilots(rng):
    for rates, budget in PILOTS:
        equal, designed = after_pilots(rng, rates, budget)
        print(f"{len(rates)} arms, {budget:,}: equal {spell(equal)}, designed {spell(designed)}")


def daily(rng):
    for rates, size in DAILY:
        rules = {
            equal_shares: 20_000,
            top_two_thompson: 20_000,
            by_default: 20_000,
            by_gradient: 1000,
        }
        for rule, runs in rules.items():
            errors = daily_errors(rng, rates, size, rule, runs)
            print(f"{len(rates)} arms, {rule.__name__}: {spell(errors)}", flush=True)


def stopping(rng, runs=1000, looks=150):
    even, rise = np.full((looks, 2), 0.5), np.linspace(1, 1.4, looks)[:, None]
    shifting = np.linspace([0.8, 0.2], [0.2, 0.8], looks)
    cases = {
        "2% against 2.2%": (np.array([0.02, 0.022]), even),
        "equal arms": (np.array([0.02, 0.02]), even),
        "equal arms, drift": (np.array([0.02, 0.02]) * rise, shifting),
        "2.01% against 2%, drift": (np.array([0.0201, 0.02]) * rise, shifting),
    }
    for name, (rates, shares) in cases.items():
        for by_batch in (False, True):
            samples, answers = stops(rng, rates, shares, runs, by_batch)
            named = ", ".join(f"arm {arm} in {np.mean(answers == arm):.3f}" for arm in (0, 1))
            print(f"{name}, {by_batch=}: median {np.median(samples):,.0f}; {named}", flush=True)


def archive(rng, path):
    """A table with the columns test, clicks and views. Each budget is that test's own views."""
    table = pd.read_csv(path)
    table["position"] = table.groupby("test").cumcount()
    clicks, views = (
        table.pivot(index="test", columns="position", values=name).fillna(0).to_numpy(int)
        for name in ("clicks", "views")
    )
    mask, rates, budgets = views > 0, clicks / np.maximum(views, 1), views.sum(axis=-1)
    equal = mask * (budgets // mask.sum(axis=-1))[:, None]
    print(f"{len(rates):,} tests: equal {spell(true_error(rng, rates, equal, 200))}")
    few = mask.sum(axis=-1) <= 8
    for pilot in (300, 3000):
        seen, counts = rng.binomial(pilot, rates) / pilot, np.zeros_like(views)
        for rows, arms in ((few, slice(8)), (~few, slice(None))):
            options = {"budget": budgets[rows], "pilot_counts": pilot, "mask": mask[rows, arms]}
            counts[rows, arms] = jb.design_split(KEY, TASK, seen[rows, arms], **options).counts
        errors = true_error(rng, rates, counts, 200)
        print(f"  from pilots of {pilot:,} an arm: {spell(errors)}", flush=True)


def main():
    parts = {part.__name__: part for part in (pilots, daily, stopping)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--archive", metavar="TABLE", help=archive.__doc__)
    options = parser.parse_args()
    if options.archive:
        return archive(np.random.default_rng(0), options.archive)
    for name in options.parts or parts:
        parts[name](np.random.default_rng(0))


if __name__ == "__main__":
    main()

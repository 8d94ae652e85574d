"""Wrong stops, lost stops and wrong plans, by simulating each kind of table.

Each simulated experiment is one group of a DataFrame, and goes through `jaxbandit.experiments`.
"""

import argparse
import functools

import numpy as np
import pandas as pd

from jaxbandit import experiments

ARMS = np.array(["A", "B"])


def daily(rng, runs, trials, rates):
    """A row an arm a day. The arrays broadcast to `(runs, days, 2)`."""
    shape = np.broadcast_shapes((runs, 1, 2), np.shape(trials), np.shape(rates))
    trials = np.broadcast_to(trials, shape).astype(int)
    run, day, arm = np.indices(shape).reshape(3, -1)
    counts = {"successes": rng.binomial(trials, rates).ravel(), "trials": trials.ravel()}
    return pd.DataFrame({"run": run, "day": day + 1, "arm": ARMS[arm], **counts})


def log(runs, arms, **columns):
    """A row an event. The arrays broadcast to `(runs, rows)`."""
    arrays = np.broadcast_arrays(np.arange(runs)[:, None], arms, *columns.values())
    run, arm, *others = (array.ravel() for array in arrays)
    return pd.DataFrame({"run": run, "arm": ARMS[arm], **dict(zip(columns, others, strict=True))})


def as_totals(table):
    totals = table.groupby(["run", "arm"])[["successes", "trials"]].cumsum()
    return table.assign(**totals)


def as_windows(table):
    totals = as_totals(table)
    counts = totals.groupby(["run", "arm"])[["successes", "trials"]]
    return totals.assign(**(totals[["successes", "trials"]] - counts.shift(7, fill_value=0)))[
        table.day >= 7
    ]


def returning(rng, runs, column="visitor_id", visitors=100, rows=10):
    """Each visitor repeats their own outcome."""
    clicked = (rng.random((runs, visitors)) < 0.3).repeat(rows, axis=1)
    who = np.arange(visitors).repeat(rows)
    return log(runs, who % 2, clicked=clicked, **{column: who})


def rare_orders(rng, runs, rows=300):
    """A pays 2 half the time. B pays a tenth of that, and 1,000 once in 500: twice A's mean."""
    arms, draws = np.arange(2 * rows) % 2, rng.random((runs, 2 * rows))
    revenue = np.where(arms, 0.2, 2) * (draws > 0.5) + 1000 * arms * (draws < 1 / 500)
    return log(runs, arms, revenue=revenue)


def orders(rng, runs, rows, days=1, lift=1.0):
    """A tenth of the visitors buy. With days, that rises by half as B's share goes up."""
    day = np.arange(rows) * days // rows
    shares = 0.5 if days == 1 else 0.2 + 0.6 * day / (days - 1)
    arms = (rng.random((runs, rows)) < shares).astype(int)
    buys = rng.random((runs, rows)) < 0.1 * (1 + day / days / 2) * lift**arms
    revenue = buys * rng.lognormal(3, 1, (runs, rows)).round()
    return log(runs, arms, revenue=revenue, **({"day": day} if days > 1 else {}))


def averages(rng, runs, trials=4000, deviation=30):
    error = deviation / trials**0.5
    return log(runs, np.arange(2), mean=rng.normal(20, error, (runs, 2)), trials=trials, sem=error)


def verdicts(table, **options):
    return experiments.next_step(table, group="run", size=100, **options)


def wrong_stops(table, *, right=None, looks=(1,), **options):
    """The share of runs that stop on another arm than `right` at any look; 0 if it is refused.

    A look sees that share of each run's rows.
    """
    places = table.groupby("run").cumcount() / table.groupby("run").run.transform("size")
    wrong = np.zeros(table.run.nunique(), bool)
    for look in looks:
        try:
            found = verdicts(table[places < look - 1e-9], **options)
        except ValueError as error:
            if "running totals" not in str(error) and "variance" not in str(error):
                raise
            continue
        wrong |= [each.stop and each.answer != right for each in found]
    return wrong.mean()


def lost_stops(table):
    """How many runs have the evidence to stop, and the share of those that a check holds back."""
    enough = [each for each in verdicts(table) if each.evidence > each.threshold]
    return len(enough), np.mean([not each.stop for each in enough])


def unsound(rng, runs):
    """By name, a table and its options. The arms are equal, unless `right` names the better."""
    flat, days = np.full((30, 1), 5000), np.arange(1, 31)[:, None]
    daily_looks, ten_looks = np.arange(1, 31) / 30, np.arange(1, 11) / 10
    shifting = 10_000 * np.hstack([0.9 - 0.4 * days / 30, 0.1 + 0.4 * days / 30])
    swings = 0.1 + 0.02 * rng.normal(size=(runs, 30, 2))
    lossy = daily(rng, runs, flat[:10] * [1, 0.8], [0.02, 0.025])
    clicks, revenue = {"outcome": "clicked"}, {"outcome": "revenue"}
    gaussian = log(runs, np.arange(1000) % 2, revenue=rng.normal(20, 30, (runs, 1000)).round())
    return {
        "daily counts": (daily(rng, runs, flat, 0.02), {"looks": daily_looks}),
        "drift, and a split that shifts": (
            daily(rng, runs, shifting, 0.02 * (1 + days / 30)),
            {"looks": daily_looks},
        ),
        "running totals": (as_totals(daily(rng, runs, flat, 0.02)), {"looks": daily_looks}),
        "running totals, declared": (
            as_totals(daily(rng, runs, flat, 0.02)),
            {"looks": daily_looks, "running_totals": True},
        ),
        "a winner that swings, after 30 days": (daily(rng, runs, flat, swings), {}),
        "a winner that swings, after 7 days": (daily(rng, runs, flat[:7], swings[:, :7]), {}),
        "a winner that swings a little, after 14 days": (
            daily(rng, runs, flat[:14], 0.1 + 0.4 * (swings[:, :14] - 0.1)),
            {},
        ),
        "windows of a week, 7 of them": (as_windows(daily(rng, runs, flat[:13], 0.1)), {}),
        "windows of a week, 21 of them": (as_windows(daily(rng, runs, flat[:27], 0.1)), {}),
        "one cohort, counted each day": (
            as_totals(daily(rng, runs, flat[:7], 0.02)).assign(trials=5000),
            {},
        ),
        "lost visitors, with the split": (lossy, {"split": "equal"}),
        "visitors who return": (returning(rng, runs), clicks),
        "visitors who return, with the unit": (
            returning(rng, runs),
            clicks | {"unit": "visitor_id"},
        ),
        "stores": (returning(rng, runs, "branch", 20, 50), clicks),
        "means without a variance": (averages(rng, runs).drop(columns="sem"), {}),
        "means with standard errors": (averages(rng, runs), {}),
        "rare large orders": (rare_orders(rng, runs), revenue | {"right": "B"}),
        "rare large orders, capped at their size": (
            rare_orders(rng, runs),
            revenue | {"right": "B", "cap": 1000},
        ),
        "capped revenue": (orders(rng, runs, 2000), revenue | {"cap": 100, "looks": ten_looks}),
        "capped revenue, with drift": (
            orders(rng, runs, 2000, 10),
            revenue | {"cap": 100, "looks": ten_looks},
        ),
        "amounts declared Gaussian": (
            gaussian,
            revenue | {"family": "gaussian", "looks": ten_looks},
        ),
        "too small a declared variance": (gaussian, revenue | {"variance": 1}),
    }


def leading(rng, runs, traffic, lifts=1.0, rate=0.05):
    traffic = np.broadcast_to(traffic, (runs, np.shape(traffic)[-1]))
    levels = rate * rng.uniform(0.8, 1.2, traffic.shape)
    gaps = 4 * np.sqrt(2 * rate * (1 - rate) / traffic.sum(axis=1, keepdims=True)) * lifts
    trials = rng.poisson(traffic[..., None], (*traffic.shape, 2))
    return daily(rng, runs, trials, np.stack([levels, levels + gaps], axis=-1))


def sound(rng, runs):
    """By name, daily counts in which B is never worse, and leads by four standard errors."""

    table = functools.partial(leading, rng, runs)

    def weekly(days):
        return rng.uniform(3000, 7000, (runs, days))

    return {
        **{f"{days} days of uneven traffic": table(weekly(days)) for days in (2, 3, 7, 30)},
        "a lift of any size from 0 up": table(weekly(14), rng.exponential(1, (runs, 14))),
        "no lift on half of the days": table(weekly(14), 2 * (np.arange(14) % 2)),
        "traffic that grows by 10% a day": table(2000 * 1.1 ** np.arange(14)),
        "traffic that grows as totals do": table(500 * np.arange(1, 15)),
        "a ramp from 1% to 100%": table([200, 1000, 5000, 10_000, 20_000]),
        "a few events a day": table(np.full(60, 300), rate=0.005),
    }


def ambiguous(rng, runs):
    """Sound tables like those of `sound`, whose few rows could as well be running totals."""
    return {
        f"{name} visitors": leading(rng, runs, traffic)
        for name, traffic in {
            "1, 2, 3 and 4 thousand": 1000 * np.arange(1, 5),
            "3, 3.5, 4 and 4.6 thousand": [3000, 3500, 4000, 4600],
        }.items()
    }


def plan_errors(rng, rates, pilots, trials=5000, runs=2000, **options):
    """The true error of each pilot's plan, beyond the difference that it states."""
    rates = np.asarray(rates)
    run, arm = np.indices((pilots, len(rates))).reshape(2, -1)
    successes = rng.binomial(trials, rates[arm])
    table = pd.DataFrame({"run": run, "arm": arm, "successes": successes, "trials": trials})
    plans = [plan.recommended for plan in experiments.plan(table, group="run", **options)]
    counts = np.array([plan.counts for plan in plans])
    means = rng.binomial(counts, rates, (runs, *counts.shape)) / counts
    chosen = rates[np.argmax(means + 1e-13 * rng.random(means.shape), axis=-1)]
    return np.mean(rates.max() - chosen > [plan.difference for plan in plans], axis=0)


def revenue_plan_errors(rng, pilots, runs=1000, rows=4000, cap=100):
    """The same for pilots of capped revenue, where B's mean is just over epsilon above A's."""
    amounts = np.minimum(rng.lognormal(3, 1, 10**6).round(), cap)
    options = {"outcome": "revenue", "cap": cap, "epsilon": 0.0199 * amounts.mean()}
    plans = experiments.plan(orders(rng, pilots, rows, lift=1.2), group="run", **options)
    errors = []
    for plan in plans:
        counts = plan.recommended.counts[np.argsort(plan.arms)]
        buyers = rng.binomial(counts, [0.1, 0.12], (runs, 2))
        spent = rng.choice(amounts, (runs, 2, buyers.max()))
        means = np.sum(spent * (np.arange(buyers.max()) < buyers[..., None]), axis=-1) / counts
        errors.append(np.mean(means[:, 0] > means[:, 1]))
    return np.array(errors)


def stops(rng, runs=500):
    for name, (table, options) in unsound(rng, runs).items():
        print(f"{name}: {wrong_stops(table, **options):.3f} stop wrongly", flush=True)


def losses(rng, runs=500):
    for name, table in (sound(rng, runs) | ambiguous(rng, runs)).items():
        enough, lost = lost_stops(table)
        print(f"{name}: {lost:.3f} of {enough} stops are lost", flush=True)


def plans(rng, pilots=100):
    cases = {
        "2% and 2.05%, epsilon 0.0004": ([0.02, 0.0205], {"epsilon": 0.0004}),
        "2% and 2.05%": ([0.02, 0.0205], {}),
        "2% and 2.35%": ([0.02, 0.0235], {}),
        "2.21% and three of 2%, epsilon 0.002": ([0.0221, *[0.02] * 3], {"epsilon": 0.002}),
        "10% and 15%": ([0.1, 0.15], {}),
    }
    found = {name: plan_errors(rng, rates, pilots, **own) for name, (rates, own) in cases.items()}
    for name, errors in (found | {"capped revenue": revenue_plan_errors(rng, pilots)}).items():
        print(f"{name}: errs in {errors.mean():.3f}, and at most in {errors.max():.3f}", flush=True)


def main():
    parts = {part.__name__: part for part in (stops, losses, plans)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for name in parser.parse_args().parts or parts:
        parts[name](np.random.default_rng(0))


if __name__ == "__main__":
    main()

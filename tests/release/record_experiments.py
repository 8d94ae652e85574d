"""Pickle experiments in mid-run, as the manual of 13744ad said to, and record how they go on.

With that commit's package first on the path, from the repository's root:
`python -P tests/release/record_experiments.py tests/release/13744ad/experiments`.
"""

import json
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit.algorithms import LikelihoodRatio, Until

RATES, MEANS = [0.5, 0.8, 0.3], [1.0, 2.5, 0.5]
FEATURES = [[1.0, 0.0], [0.0, 1.0], [0.5, 0.0]]
MOST_STEPS = 40


class Greedy(jb.IndexRule):
    """A user's class, which its pickle places in `__main__`, as a notebook's would."""

    bonus: float = jb.parameter(default=1.0)

    def index(self, arm):
        return arm.mean + self.bonus / jnp.sqrt(arm.count)


def cases():
    """By name: the task, the algorithm, the means, the budget and further options of `start`."""
    coins, normal = jb.BestArm(jb.Bernoulli()), jb.BestArm(jb.Gaussian([1.0, 2.0, 0.5]))
    counts, waits = jb.Poisson(), jb.Exponential()
    until = Until(jb.UCB(), LikelihoodRatio(0.3, threshold="heuristic"))
    batch = jb.Positivity(jb.Gaussian(), [[0.75], [2.0]])
    mask = {"mask": np.array([[True, True, True], [False, True, True]])}
    linear = jb.Linear(jb.BestArm(jb.Gaussian()), FEATURES)
    return {
        "rejects-32": (coins, jb.SuccessiveRejects(), RATES, 300, {}),
        "recall-64": (jb.BestArm(jb.Gaussian()), jb.SuccessiveRejects(recall=True), MEANS, 60, {}),
        "halving-32": (jb.BestArm(waits), jb.SequentialHalving(), MEANS, 90, {}),
        "static-64": (jb.HalfSpace(counts, [1, -1, 1]), jb.Static([0.5, 0.3, 0.2]), MEANS, 51, {}),
        "uniform-32": (jb.TopM(coins.family, 2), jb.Uniform(), RATES, 100, {}),
        "until-32": (normal, until, MEANS, 40, {}),
        "control-64": (
            jb.BeatsControl(coins.family, 1),
            Until(jb.Uniform(), LikelihoodRatio(0.05)),
            RATES,
            900,
            {},
        ),
        "track-64": (normal, jb.TrackAndStop(0.1), MEANS, 40, {}),
        "top-two-32": (coins, jb.TopTwo(0.1), RATES, 30, {}),
        "lucb-64": (jb.GoodArm(jb.Gaussian(), 0.5), jb.LUCB(0.1), MEANS, 30, {}),
        "apt-batch-32": (batch, jb.APT(), MEANS, 20, mask),
        "least-sum-64": (jb.Thresholding(counts, 1.5), jb.LeastSum(), MEANS, 20, {}),
        "ucbe-32": (coins, jb.UCBE(2.0), RATES, 20, {}),
        "greedy-32": (jb.BestArm(waits), jb.EpsilonGreedy(0.3), MEANS, 20, {}),
        "continuous-32": (coins, jb.ContinuousRejects(), RATES, 30, {}),
        "shares-32": (jb.BestArm(jb.Gaussian()), jb.RankShares(), MEANS, 90, {}),
        "linear-32": (linear, jb.LinearElimination(), MEANS, 60, {}),
        "own-32": (normal, Greedy(0.5), MEANS, 20, {}),
    }


def draw(world, family, pulls, means):
    if family.name == "bernoulli":
        return world.binomial(pulls, means)
    if family.name == "poisson":
        return world.poisson(pulls * np.array(means))
    if family.name == "exponential":
        return world.gamma(pulls, means).round(3)
    return world.normal(pulls * np.array(means), np.sqrt(pulls)).round(3)


def seen(x):
    names = ("counts", "means", "answer", "done", "capped")
    return {name: np.asarray(getattr(x, name)).tolist() for name in names}


def record(folder, number, name, task, algorithm, means, budget, options):
    world = np.random.default_rng(number)
    x = jb.start(jax.random.key(number), task, algorithm, 3, budget=budget, **options)
    for _ in range(5 if np.max(x.ask()[1]) == 1 else 1):
        pulls = (np.asarray(x.ask()[1]) + 1) // 2  # A phase is left half done.
        x = x.tell(pulls, draw(world, task.family, pulls, means))
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(x, protocol=(4, 5, 2, 4, 0)[number % 5]))
    found = {"stored": seen(x), "steps": []}
    while not np.all(x.done) and len(found["steps"]) < MOST_STEPS:
        pulls = np.asarray(x.ask()[1])
        sums = draw(world, task.family, pulls, means)
        x = x.tell(pulls, sums)
        found["steps"].append([pulls.tolist(), sums.tolist()])
    return found | {"ended": seen(x)}


if __name__ == "__main__":
    folder, lines = Path(sys.argv[1]), []
    for number, (name, case) in enumerate(cases().items()):
        with jax.enable_x64(name.endswith("64")):
            lines.append(f'"{name}": {json.dumps(record(folder, number, name, *case))}')
    (folder / "continued.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

"""The evolutionary search against known difficulties and worst ratios. A first call compiles."""

import functools

import jax
import numpy as np
from scipy.optimize import brentq

import jaxbandit as jb
from scripts.benchmarks.measure import timed

RANGES = {
    jb.Gaussian: (-1, 1),
    jb.Bernoulli: (0.05, 0.95),
    jb.Poisson: (0.5, 5),
    jb.Exponential: (0.5, 5),
}
SIZES = np.array([3, 4, 5, 6, 6, 6])


class WithRecall(jb.SuccessiveRejects):
    recommend = jb.Algorithm.recommend


def apt_difficulty(gaps):
    """2 / l, where the sum of l / (gap^2 - l) over all gaps but the largest is 1."""
    squares = np.sort(np.square(gaps))[:-1]
    return 2 / brentq(lambda x: np.sum(x / (squares - x)) - 1, 0, squares[0] * (1 - 1e-12))


def compare(label, task, means, algorithm, known):
    masks = np.arange(6) < SIZES[:, None]
    ratios, seconds = [], []
    for row, mask in enumerate(masks):
        own = algorithm(row, mask)
        search = functools.partial(jb.find_error_path, mask=mask, progress=False)
        elapsed, found = timed(
            functools.partial(search, jax.random.key(row), task, means[row], own)
        )
        ratios.append(float(found.difficulty / known(means[row], own, mask)))
        seconds.append(elapsed)
    print(
        f"{label:32} {min(ratios):.4f} to {max(ratios):.4f} of the truth; "
        f"first call {seconds[0]:.0f} s, slowest later one {max(seconds[1:]):.0f} s",
        flush=True,
    )


def difficulties():
    random = np.random.default_rng(0)
    weights = random.uniform(0.2, 1, (len(SIZES), 6))
    algorithms = {
        "Static": lambda row, mask: jb.Static(weights[row] * mask / (weights[row] @ mask)),
        "Successive Rejects": lambda *_: jb.SuccessiveRejects(),
        "Sequential Halving": lambda *_: jb.SequentialHalving(),
    }
    for family, ends in RANGES.items():
        task = jb.BestArm(family())

        def known(means, algorithm, mask, task=task):
            return jb.asymptotic_difficulty(task, means, algorithm, mask=mask)

        for name, algorithm in algorithms.items():
            compare(f"{name}, {family.name}", task, random.uniform(*ends, (6, 6)), algorithm, known)
    means = random.uniform(0.2, 1, (6, 6)) * random.choice([-1, 1], (6, 6))
    task = jb.Thresholding(jb.Gaussian(), 0.0)
    compare("APT", task, means, lambda *_: jb.APT(), lambda m, _, mask: apt_difficulty(m[mask]))


def worst_cases():
    task, key = jb.BestArm(jb.Gaussian()), jax.random.key(0)
    algorithms = {
        "Uniform": jb.Uniform(),
        "Successive Rejects": jb.SuccessiveRejects(),
        "With recall": WithRecall([0.171573, 0.4142135]),
    }
    for name, algorithm in algorithms.items():
        search = functools.partial(jb.find_worst_case, method="black_box", progress=False)
        seconds, worst = timed(functools.partial(search, key, task, algorithm, 3))
        print(f"{name:32} worst ratio {worst.ratio:.4f} in {seconds:.0f} s", flush=True)


def main():
    jax.config.update("jax_enable_x64", True)
    difficulties()
    worst_cases()

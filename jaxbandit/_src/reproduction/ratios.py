"""The paper's general bounds on the difficulty ratio: Theorems 2 to 6, 13 and their corollaries."""

import math

import numpy as np

from jaxbandit._src.reproduction.claims import Claim, Results
from jaxbandit.algorithms import Uniform
from jaxbandit.allocation import oracle, static_difficulty
from jaxbandit.bounds import (
    constructions,
    one_arm_bound,
    ratio_lower_bound,
    static_ratio_upper_bound,
    uniform_ratio_bound,
)
from jaxbandit.families import Bernoulli, Gaussian
from jaxbandit.rates import exact_log_error
from jaxbandit.tasks import BestArm, Positivity


def lower_bounds() -> Results:
    """Two Gaussian arms, where uniform sampling has the ratio 1 and so caps every lower bound."""
    task, means, other = BestArm(Gaussian()), np.array([0.25, -0.25]), np.array([-1.0, 1.0])
    difficulty = float(oracle(task, other).check().difficulty)
    information = difficulty * float(np.mean(task.family.kl(means, other)))
    sides = []
    for budget in (4, 20, 100, 1000, 10**4, 10**6):
        here, there = (
            float(exact_log_error(task, point, Uniform(), budget=budget))
            for point in (means, other)
        )
        inverse_ratio = -there * difficulty / budget
        sides.append(inverse_ratio * -math.expm1(here) - math.log(2) / math.sqrt(budget))
    quantity = (
        "The left side's largest value for T from 4 to 1e6, against the right side: uniform "
        "sampling, Gaussian means (0.25, -0.25), the alternative (-1, 1), and exact errors"
    )
    yield Claim("Theorem 2", quantity, np.max(sides), "<=", information)

    near, far = np.array([1e-7, -1e-7]), np.array([other, 2 * other])
    bound = ratio_lower_bound(task, near, far).check().bound
    yield Claim("Theorem 3", "The bound for two Gaussian arms, 2e-7 apart", bound, "=", 1, 1e-6)
    for source, limit, kept in (("Theorem 13", math.inf, "two"), ("Corollary 14", 1.0, "H <= 1")):
        bound = uniform_ratio_bound(task, near, far, max_difficulty=limit)
        quantity = f"The same over a bounded set ({kept}), against the ratio of uniform sampling"
        yield Claim(source, quantity, bound, "=", 1, 1e-6)

    moves = [[[-0.25 - depth, -0.25], [0.25, 0.25 + depth]] for depth in np.logspace(-2, 8, 21)]
    quantity = "The best bound for two Gaussian arms, with alternatives up to 1e8 away"
    yield Claim("Corollary 4", quantity, np.max(one_arm_bound(task, means, moves)), "=", 0.5, 1e-6)


def positivity() -> Results:
    """Theorems 5 and 6, with five arms."""
    task, random = Positivity(Gaussian(), 0.0), np.random.default_rng(5)
    means, weights = random.normal(1, 1, (500, 5)), random.dirichlet(np.ones(5), 500)
    means[0], weights[0] = [-1, 1, 1, 1, 1], 0.2
    best = oracle(task, means).check().difficulty
    ratios = np.asarray(static_difficulty(task, means, weights) / best)
    quantity = "The largest ratio times the least weight, over 500 random positivity problems"
    largest = np.max(ratios / static_ratio_upper_bound(weights))
    yield Claim("Theorem 5", quantity, largest, "<=", 1, 1e-12)
    quantity = "The ratio of uniform sampling with one of K = 5 arms below the threshold"
    yield Claim("Theorem 5", quantity, ratios[0], "=", 5, 1e-12)
    quantity = "H with one Gaussian arm at -1 and the threshold 0, against 1 / KL(0, -1)"
    yield Claim("Theorem 6, proof", quantity, best[0], "=", 2, 1e-12)

    deep = constructions.one_low_arm(Gaussian(), 5, threshold=0.5, above=0.75, below=-1e9)
    quantity = "The construction's bound for K = 5 Gaussian arms, with the low mean at -1e9"
    yield Claim("Theorem 6", quantity, one_arm_bound(*deep), "=", 5, 1e-6)
    deep = constructions.one_low_arm(Bernoulli(), 5, threshold=0.5, above=0.75, below=1e-300)
    quantity = "KL(0.5, l) / KL(0.75, l) for Bernoulli arms at l = 1e-300"
    slip = (
        "As l falls with the mean m fixed, the ratio of divergences tends to threshold / m and not "
        "to 1, except for Gaussian arms. Let m fall to the threshold instead: the theorem stands."
    )
    yield Claim("Theorem 6, proof", quantity, one_arm_bound(*deep) / 5, "=", 1, 0.01, slip)
    close = constructions.one_low_arm(Bernoulli(), 5, threshold=0.5, above=0.5 + 1e-9, below=0.25)
    quantity = "The bound for K = 5 Bernoulli arms, with m at 1e-9 above the threshold"
    yield Claim("Theorem 6, mended", quantity, one_arm_bound(*close), "=", 5, 1e-6)

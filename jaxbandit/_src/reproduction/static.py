"""The paper's claims on static proportions: Theorems 1 and 12, Lemma 11, and the conclusion."""

from typing import Any

import numpy as np

from jaxbandit._src.reproduction.claims import Claim, Figure, Results
from jaxbandit.algorithms import Static, Uniform
from jaxbandit.allocation import oracle, static_difficulty
from jaxbandit.families import Bernoulli, Gaussian
from jaxbandit.plots import plot_error
from jaxbandit.rates import exact_log_error
from jaxbandit.tasks import BestArm, Positivity, Thresholding

_LARGE_BUDGET = 10**7
# The factor before the exponential moves a rate by about log(T) / T.
_RATE_TOLERANCE = 1e-3


def error_rates() -> Results:
    """Exact errors at a large budget against their limiting rates."""
    family, means = Bernoulli(), np.array([0.6, 0.5, 0.3])
    task, budgets = BestArm(family), [500, 1000, 2000, 4000, 6000, 8000, 10_000]
    best = oracle(task, means).check()
    curves = {}
    for name, weights in (("oracle", np.asarray(best.weights)), ("uniform", np.full(3, 1 / 3))):
        limit = float(static_difficulty(task, means, weights))
        errors = [
            float(exact_log_error(task, means, Static(weights), budget=budget))
            for budget in (*budgets, _LARGE_BUDGET)
        ]
        curves[name] = errors[:-1], limit
        quantity = (
            f"T / log(1 / exact error) at T = 1e7, for Bernoulli means (0.6, 0.5, 0.3) and the "
            f"{name} weights, against the theorem's formula"
        )
        rate = -_LARGE_BUDGET / errors[-1]
        yield Claim("Theorem 1", quantity, rate, "=", limit, _RATE_TOLERANCE * limit)

    def draw(ax: Any) -> None:
        for name, (errors, limit) in curves.items():
            plot_error(budgets, errors, difficulty=limit, label=f"{name} weights", ax=ax)

    caption = (
        "Theorem 1: exact errors on Bernoulli means (0.6, 0.5, 0.3), and their limiting rates."
    )
    yield Figure("static-error", caption, draw)

    crossing = Thresholding(family, 0.4)
    for source, arms, quantity in (
        ("Lemma 11", means[:1], "an empirical mean of Bernoulli(0.6) falling to 0.4"),
        ("Theorem 12", means, "one of the three means above crossing 0.4, with uniform weights"),
    ):
        error = exact_log_error(crossing, arms, Uniform(), budget=_LARGE_BUDGET)
        limit = float(np.min(family.kl(0.4, arms))) / len(arms)
        quantity = f"log(1 / probability) / T at T = 1e7 of {quantity}, against the rate function"
        yield Claim(source, quantity, -error / _LARGE_BUDGET, "=", limit, _RATE_TOLERANCE * limit)


def floored_weights() -> Results:
    """What weights of at least 1 / n cost, on positivity with one arm below the threshold."""
    task, means = Positivity(Gaussian(), 0.0), np.array([-1.0] + [1.0] * 9)
    mask = np.arange(10) < np.array([[2], [10]])
    floored = oracle(task, means, mask=mask, min_weight=1 / 20).check()
    # Without a floor all samples go to the low arm, so that the rate is KL(0, -1).
    two, ten = 1 / np.asarray(floored.difficulty) / float(task.family.kl(0.0, -1.0))
    quantity = "The share of the oracle's rate that weights of at least 1/20 keep on positivity"
    yield Claim("Conclusion", f"{quantity}, K = 2", two, ">=", 1 - 1 / 20, 1e-7)
    slip = "The factor 1 - 1/n is that of two arms. In general it is 1 - (K - 1)/n."
    yield Claim("Conclusion", f"{quantity}, K = 10", ten, ">=", 1 - 1 / 20, 1e-7, slip)
    yield Claim("Conclusion, mended", "The same, against 1 - (K - 1)/n", ten, ">=", 0.55, 1e-7)
    yield Claim("Conclusion", "The larger of those two shares", max(two, ten), "<=", 1)

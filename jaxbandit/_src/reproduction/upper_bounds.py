"""The paper's closing question for Gaussian best arm: how small can the worst ratio be?"""

import math

import numpy as np

from jaxbandit._src.reproduction.claims import Claim, Results
from jaxbandit.algorithms import RankShares, SuccessiveRejects
from jaxbandit.bounds import (
    load_certificate,
    load_upper_bound,
    verify_certificate,
    verify_upper_bound,
)
from jaxbandit.rates import gaussian_worst_ratio

_STATED = {3: 1.2289, 4: 1.3953, 5: 1.5287, 10: 1.9656, 30: 2.7380}
_THREE_ARMS = (1 + math.sqrt(2)) / 2
_GRID = 41


def best_arm_upper_bounds() -> Results:
    """The certificates with recall, and the numbers in the proof for three arms."""
    source, lower, upper = "Upper bounds, with recall", {}, {}
    for size, stated in _STATED.items():
        lower[size] = verify_certificate(load_certificate(f"gaussian-best-arm-{size}"))
        upper[size] = verify_upper_bound(load_upper_bound(f"gaussian-recall-{size}"))
        quantity = f"The worst ratio that a stored certificate proves for K = {size}"
        yield Claim(source, quantity, upper[size], "<=", stated)
    gaps = [upper[size] / lower[size] for size in upper]
    yield Claim(source, "The least of those over the certified lower bound", min(gaps), ">", 1)
    yield Claim(
        source, "The largest of those over the certified lower bound", max(gaps), "<=", 1.04
    )
    gains = [gaussian_worst_ratio(SuccessiveRejects("minimax"), k) / upper[k] for k in upper]
    quantity = "The best worst ratio without recall over that with it, at its least"
    yield Claim(source, quantity, min(gains), ">", 1)

    source, shares = "Upper bounds, three arms", RankShares().shares_for(3)
    quantity = "The ratio of RankShares' errors in which the third arm never returns"
    yield Claim(source, quantity, 1 / (2 * shares[0]), "=", _THREE_ARMS, 1e-9)
    quantity = "The bound on the ratio of its other errors, at its largest on a grid of counts"
    ratio = _largest_row_sum(shares) / (2 + math.sqrt(2)) ** 2
    yield Claim(source, quantity, ratio, "=", _THREE_ARMS, 1e-9)
    quantity = "The certified lower bound, against (1 + sqrt 2) / 2"
    yield Claim(source, quantity, lower[3], "=", _THREE_ARMS, 1e-5)


def _largest_row_sum(shares: np.ndarray) -> float:
    """Of the covariances in the proof's cases B and C, with counts as shares of the budget."""
    most, least = shares[0], shares[2]
    best, winner = np.meshgrid(*[np.linspace(least, most, _GRID)] * 2)
    other = 1 - best - winner
    possible = other <= most + 1e-12
    first = 1 / winner + 2 / best
    best_was_last = 1 / other + 1 / best + 1 / least
    winner_was_last = np.where(other <= best, 1 / other + 2 / best + 1 / least - 1 / winner, 0)
    return float(np.max([first, best_was_last, winner_was_last], axis=0)[possible].max())

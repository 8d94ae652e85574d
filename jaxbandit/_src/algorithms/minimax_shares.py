"""The weights of Theorem 3's game at the hardest known instance of Gaussian best arm.

There the gaps lie on scales far apart. The alternative that makes the arm of rank r best sees the
first r arms as tied at 0 and the others as infinitely low. It raises that arm to a, and lowers each
better arm k to a - g_k. Against weights w, its cost times its difficulty is

    (w_r a^2 + sum of w_k (g_k - a)^2) (1 + sum of 1 / (g_k^2 - 1)),

where the scale is fixed by the oracle's balance, that the sum of 1 / (g_k^2 - 1)^2 be 1. The
sampler levels this over r. With w_1 = w_2 = 1 the level is 2, and each w_r follows from those
before it. So one sequence serves every K. Half its sum is the certified bound, up to K = 30.
"""

import functools

import numpy as np

#: The work grows with the square of the number of arms.
MAX_MINIMAX_ARMS = 10_000
_MOST_STEPS, _TOLERANCE = 50, 1e-12


@functools.lru_cache(maxsize=16)
def _sequence(length: int) -> np.ndarray:
    weights = np.ones(length)
    gaps, level = np.sqrt([2.0]), np.sqrt(0.5)
    for rank in range(2, length):
        gaps, level = _hardest_alternative(weights[:rank], np.append(gaps, gaps[-1]), level)
        weights[rank] = weights[:rank] @ (gaps - level) / level
    return weights


def minimax_shares(num_arms: int) -> np.ndarray:
    """The shares `(K,)` of the budget by rank, the best first."""
    if num_arms > MAX_MINIMAX_ARMS:
        raise ValueError(
            f"the minimax shares are worked out for up to {MAX_MINIMAX_ARMS:,} arms, got {num_arms}"
        )
    weights = _sequence(1 << num_arms.bit_length())[:num_arms]
    return np.asarray(weights / weights.sum())


def _hardest_alternative(
    weights: np.ndarray, gaps: np.ndarray, level: float
) -> tuple[np.ndarray, float]:
    """The stationary g and a by Newton's method, whose system is diagonal but for two unknowns."""
    price = 2 / (1 + np.sum(1 / (gaps**2 - 1))) ** 2
    for _ in range(_MOST_STEPS):
        inverse = 1 / (gaps**2 - 1)
        pull, total = gaps * inverse**2, 1 + inverse.sum()
        curvature = weights + price * (3 * gaps**2 + 1) * inverse**3
        # How the gaps move by themselves, and for a unit change of the level and of the price.
        moves = np.stack([price * pull - weights * (gaps - level), weights, pull]) / curvature
        balance = moves @ (-4 * pull * inverse) + [np.sum(inverse**2) - 1, 0, 0]
        value = moves @ (-4 * price * total * pull) + [price * total**2 - 2, 0, total**2]
        step = np.linalg.solve([balance[1:], value[1:]], [-balance[0], -value[0]])
        change = moves[0] + step @ moves[1:]
        gaps, level, price = gaps + change, level + step[0], price + step[1]
        if np.abs(change / gaps).max() < _TOLERANCE:
            return gaps, level
    raise ArithmeticError(f"the minimax share of rank {len(weights) + 1} did not converge")

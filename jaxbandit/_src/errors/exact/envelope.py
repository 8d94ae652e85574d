"""An envelope of the exact error over a range of counts, within which it may rise and fall.

A discrete arm's tail beyond a level is a sawtooth in its count. It grows with every pull, and drops
when the level passes a whole number; or the reverse, for the other tail. Further pulls are so worth
at most the level's worth of successes each, and in all at most one: the tips of the teeth fall.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbandit._src.errors.exact import tails
from jaxbandit._src.errors.exact.sums import Arms, likely_levels, log_chance_of_any


def thresholding_envelope(arms: Arms, most: np.ndarray, thresholds: Any, above: Any) -> float:
    """As `thresholding_log_error`, for discrete arms with any counts from their own to `most`."""
    logs = [
        _log_tail(arms, most, arm, np.array([level], float), up=not high)
        for arm, (level, high) in enumerate(zip(thresholds, above, strict=True))
    ]
    return float(log_chance_of_any([each[None] for each in logs], 0)[0])


def best_arm_envelope(arms: Arms, most: np.ndarray, best: int) -> float:
    """As `best_arm_log_error`, likewise."""
    rivals, low, high = likely_levels(arms, best)
    count = int(arms.counts[best])
    sums = np.arange(int(low * count), int(np.ceil(high * count)) + 1)
    masses = tails.log_mass(arms.family, count, arms.means[best], sums)

    def log_beaten(sums: np.ndarray) -> np.ndarray:
        logs = [_log_tail(arms, most, arm, sums / count, up=True)[None] for arm in rivals]
        return log_chance_of_any(logs, 0)

    chances = _worst(arms, most, best, lambda gain: log_beaten(sums + gain), sums / count, up=False)
    return float(np.logaddexp.reduce(masses + chances))


def _log_tail(arms: Arms, most: np.ndarray, arm: int, levels: np.ndarray, *, up: bool) -> Any:
    count, sign = int(arms.counts[arm]), 1 if up else -1

    def log_beyond(gain: np.ndarray) -> np.ndarray:
        # A sum that is at the level, up to rounding, counts as beyond it.
        edges = sign * np.ceil(sign * (count * levels - gain) - 1e-15 * count * np.abs(levels))
        return tails.log_discrete_tail(
            arms.family, count, arms.means[arm], edges.astype(int), up=up
        )

    return _worst(arms, most, arm, log_beyond, levels, up=up)


def _worst(
    arms: Arms, most: Any, arm: int, log_error: Callable[[Any], Any], levels: Any, *, up: bool
) -> np.ndarray:
    """What further pulls can make of `log_error(gain)`, where the arm's sum gains that much."""
    mean, sign = arms.means[arm], 1.0 if up else -1.0
    if arms.family == "bernoulli" and mean > 0.5:  # Failures are then the rare events.
        mean, levels, up = 1 - mean, 1 - levels, not up
    worth = np.minimum((most[arm] - arms.counts[arm]) * np.maximum(levels, mean), 1)
    if not up:  # The level moves away from the sum.
        return log_error(sign * worth)
    # The sum gains a whole event, or none.
    plain, lucky = log_error(np.multiply.outer([0, sign], np.ones_like(worth)))
    with np.errstate(divide="ignore"):
        return np.logaddexp(plain + np.log1p(-worth), lucky + np.log(worth))

"""What the amounts show of their own spread, against what is taken for it."""

import collections
from typing import NamedTuple

import numpy as np
import scipy  # It loads `special` on first use, which most commands never make.

from jaxbandit._src.core.labels import shorten
from jaxbandit._src.experiments.data.batches import Batches
from jaxbandit._src.experiments.data.grouping import RowLayout
from jaxbandit._src.experiments.data.rows import Rows
from jaxbandit._src.experiments.data.visitors import Findings

#: The chance that an arm which keeps its law is taken to break it.
_FALSE_ALARM = 1e-6
#: One amount with more of its arm's sum of squares decides the variance by itself.
_DOMINANT = 1 / 3


class Tails(NamedTuple):
    """`freedom` `(A,)` is that of a Gaussian sample whose variance would be as well known."""

    freedom: np.ndarray
    outliers: Findings


def tails_of(rows: Rows, layout: RowLayout, means: np.ndarray) -> Tails:
    """From a log's amounts, and each arm's mean."""
    amounts, arms, sizes = rows.numbers["outcome"], layout.arms, layout.arms.total(None)
    squares = (amounts - means[arms.of_row]) ** 2
    totals = arms.total(squares)
    shares = squares / np.where(totals > 0, totals, 1)[arms.of_row]
    freedom = 2 / np.maximum(arms.total(shares**2) - 1 / sizes, 2 / np.maximum(sizes - 1, 1))
    outliers: Findings = collections.defaultdict(list)
    for row in np.flatnonzero((shares > _DOMINANT) & (sizes[arms.of_row] > 2)):
        arm, group = arms.of_row[row], layout.group_labels[layout.groups.of_row[row]]
        size = sizes[arm]
        rest = max(1 - shares[row] * size / (size - 1), 0)  # Grubbs's test.
        if (
            size * scipy.special.betainc(size / 2 - 1, 0.5, rest) < _FALSE_ALARM
            and not outliers[group]
        ):
            total = means[arm] * size
            part = (
                f"{amounts[row] / total:.0%} of the total"
                if 0 < amounts[row] <= 1.001 * total
                else "most of the spread"
            )
            problem = f"the amount {amounts[row]:g} is {part} of the arm {layout.name(arm)}"
            outliers[group].append(
                f"In {rows.blame(int(row), 'outcome', problem)}. One such amount decides the "
                "means. Check it, and pass --cap with the largest amount that should count."
            )
    return Tails(freedom, outliers)


def excess_spread(
    batches: Batches, arms: list[str], family: str, variances: np.ndarray
) -> list[str]:
    """What to say if the samples vary more within their batches than the family lets them."""
    if batches.squares is None or family == "bernoulli":
        return []
    freedom, counts = np.maximum(batches.counts - 1, 0), np.maximum(batches.counts, 1)
    means, total = batches.sums / counts, np.maximum(freedom.sum(axis=0), 1)
    allowed = {"gaussian": variances, "poisson": means, "exponential": means**2}[family]
    expected, seen = np.sum(freedom * allowed, axis=0), batches.squares.sum(axis=0)
    expected = np.where(expected > 0, expected, np.inf)
    # The heavier a law's tails, the less its sample variance tells.
    kurtosis = {"gaussian": 0, "poisson": total / np.minimum(expected, 1e300), "exponential": 6}[
        family
    ]
    worth = total / (1 + kurtosis / 2)
    excess = scipy.special.chdtrc(worth, worth * seen / expected) < _FALSE_ALARM / len(arms)
    if not excess.any():
        return []
    arm = int(excess.argmax())
    return [
        f"The samples of {shorten(arms[arm])!r} have the variance {seen[arm] / total[arm]:.4g}, "
        f"where the {family} arm that was declared has {expected[arm] / total[arm]:.4g}. Correct "
        "the family or the variance, or pass --cap on each visitor's amounts."
    ]

"""From weights to whole numbers of samples."""

from decimal import Decimal, InvalidOperation

import numpy as np
import typer

from jaxbandit._src.algorithms.rounding import round_weights
from jaxbandit._src.core.validation import InputError

# Quotas are computed in float64, and up to here their sum is off by far less than one sample.
MAX_BUDGET = 10**12


def parse_budget(text: str) -> int:
    """A number of samples, typed as 1000000, 1_000_000 or 1e6."""
    try:
        budget = Decimal(text)
        # 1.000 may mean a thousand.
        plain = "." not in text or "e" in text.lower()
        if plain and 1 <= budget <= MAX_BUDGET and budget == int(budget):
            return int(budget)
    except InvalidOperation:
        pass
    raise typer.BadParameter(f"{text.strip()!r} is not a whole number from 1 to 1e12")


def whole_counts(weights: np.ndarray, budget: int) -> np.ndarray:
    """Counts `(K,)` that sum to `budget >= K`, as `Static` would pull them.

    Equal remainders go to the earlier arm, where `Static` draws lots.
    """
    counts, tied, spare = round_weights(weights, np.ones(weights.shape, bool), budget)
    return np.asarray(counts + (tied & (np.cumsum(tied) <= spare)))


def affordable_counts(weights: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
    """Counts `(K,)` that spend about these shares of a budget, which must buy one of each."""
    least = np.zeros(weights.shape, bool)
    # An arm whose share buys less than one sample gets one, and the others share what is left.
    while True:
        shares = np.where(least, 0, weights)
        quotas = shares / (shares.sum() or 1) * (budget - costs[least].sum()) / costs
        if not (short := ~least & (quotas < 1)).any():
            break
        least |= short
    if quotas.max() > MAX_BUDGET:
        raise InputError("--budget buys over 1e12 samples of one arm")
    counts = np.maximum(np.floor(quotas), 1).astype(np.int64)
    left = budget - counts @ costs
    for arm in np.argsort(counts - quotas, kind="stable"):
        if quotas[arm] > counts[arm] and costs[arm] <= left * (1 + 1e-12):
            counts[arm], left = counts[arm] + 1, left - costs[arm]
    return counts

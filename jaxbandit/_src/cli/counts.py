"""From weights to whole numbers of samples."""

from decimal import Decimal, InvalidOperation

import numpy as np
import typer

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
    """Counts `(K,)` that sum to `budget >= K`, none below one, by largest remainder.

    Arms whose share is under one sample get one, and the others share the rest in proportion.
    Equal remainders go to the earlier arm.
    """
    ascending = np.sort(weights)
    # scales[j] is the number of samples a unit of weight gets if the j lightest arms get one each.
    scales = (budget - np.arange(len(weights))) / np.cumsum(ascending[::-1])[::-1]
    quotas = np.maximum(weights * scales.min(), 1)
    counts = np.floor(quotas).astype(np.int64)
    by_remainder = np.argsort(counts - quotas, kind="stable")
    counts[by_remainder[: budget - counts.sum()]] += 1
    return counts

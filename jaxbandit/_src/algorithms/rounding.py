"""The one rule by which proportions become whole pulls."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.numerics.elementary import epsilon

#: Remainders further apart than this are never taken as equal, however large the budget.
_MOST_NOISE = 1e-3


class Rounding(NamedTuple):
    """Whole pulls for static proportions.

    Attributes:
        counts: `(K,)`, the pulls that each arm is sure to get.
        tied: `(K,)`, the arms whose equal remainders compete for the last pulls.
        spare: how many of the `tied` arms, drawn uniformly, get one more. If 0, none is tied.
    """

    counts: Array
    tied: Array
    spare: Array


def round_weights(weights: Any, mask: Any, budget: Any) -> Rounding:
    """Round weights `(K,)` to pulls that sum to a budget of at least K, in JAX or in NumPy.

    An arm whose share is under one pull gets one. The others share the rest in proportion, by
    largest remainder.
    """
    xp, integer = (jnp, jnp.int32) if isinstance(weights, Array) else (np, np.int64)
    weights, dtype = xp.where(mask, weights, 0), weights.dtype
    size = xp.asarray(budget).astype(dtype)
    # scales[j] is the pulls for a unit of weight if only the j + 1 heaviest arms share the rest.
    light = xp.maximum(xp.sum(mask, dtype=integer) - 1 - xp.arange(weights.size, dtype=integer), 0)
    scales = (size - light.astype(dtype)) / xp.cumsum(-xp.sort(-weights))
    targets = xp.where(mask, xp.maximum(weights * scales.min(), 1), 0)
    counts, remainders = xp.floor(targets).astype(integer), targets - xp.floor(targets)

    def unspent(counts: Any) -> Any:
        return (budget - xp.sum(counts, dtype=integer)).astype(integer)

    # The targets sum to the budget only up to rounding, which at a large one is many pulls.
    drift = unspent(counts).astype(dtype) - xp.sum(remainders)
    remainders += xp.where((abs(drift) > 0.25) & (counts > 1), drift * targets / size, 0)
    change = xp.floor(remainders)
    counts, remainders = counts + change.astype(integer), xp.where(mask, remainders - change, -1)

    ranked = xp.append(-xp.sort(-remainders), dtype.type(-1))
    first_refused = ranked[xp.clip(unspent(counts), 0, weights.size)]
    # Remainders that differ only by the weights' rounding, as of 0.45 and 0.55, are equal.
    noise = xp.minimum(2 * epsilon(dtype) * size, _MOST_NOISE)
    tied = mask & (abs(remainders - first_refused) <= noise)
    counts += ((remainders > first_refused) & ~tied).astype(integer)
    spare = xp.maximum(unspent(counts), 0)
    return Rounding(counts, tied & (spare > 0), spare)

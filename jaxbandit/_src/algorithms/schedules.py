"""How a budget is cut into whole pulls: phases of elimination, and static proportions."""

import enum
import math
from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.numerics.elementary import epsilon


@jax.tree_util.register_static
class NamedSchedule(enum.StrEnum):
    """The schedules of Successive Rejects that exist for any number of arms."""

    ORIGINAL = "original"
    H1 = "h1"
    MINIMAX = "minimax"


def named_shares(name: str, num_arms: int) -> np.ndarray:
    """The limit `(K - 1,)` of `named_pulls` over the budget, first phase first."""
    left = np.arange(num_arms, 1, -1, dtype=float)
    shares = {
        NamedSchedule.ORIGINAL: 1 / left,
        NamedSchedule.H1: left / (left - 1) ** 2,
        NamedSchedule.MINIMAX: left / ((left - 1) * (1 + np.sqrt(left - 1)) ** 2),
    }[NamedSchedule(name)]
    return shares / (math.fsum(shares) + shares[-1])


def named_pulls(name: str, num_arms: int, budget: int) -> np.ndarray:
    """The pulls `(K - 1,)` that each survivor has had in all by the end of each phase.

    With s arms left and x_s from `named_shares`, it is ceil((T - K) x_s) for "original" and
    1 + floor((T - K) x_s) for the others.
    """
    spare = budget - num_arms
    scaled = spare * named_shares(name, num_arms)
    pulls = np.floor(scaled).astype(np.int64) + 1
    # Floats decide wherever they are clear of a whole number, and fractions elsewhere.
    doubtful = np.flatnonzero(np.abs(scaled - np.round(scaled)) <= 1e-13 * scaled)
    if doubtful.size and name != NamedSchedule.MINIMAX:
        original = name == NamedSchedule.ORIGINAL
        sizes = range(num_arms, 1, -1)
        shares = [Fraction(1, s) if original else Fraction(s, (s - 1) ** 2) for s in sizes]
        scale = spare / (sum(shares) + shares[-1])
        for phase in doubtful:
            exact = scale * shares[phase]
            pulls[phase] = math.ceil(exact) if original else 1 + math.floor(exact)
    return pulls


def array_pulls(shares: Array, num_arms: Array | int, budget: Array | int) -> Array:
    """floor(T x) for each share x of a schedule. Entries from `num_arms` - 1 on are padding.

    A share that is a whole number of pulls up to rounding gets that number.
    """
    phases = jnp.arange(shares.size)
    scaled = jnp.where(phases < num_arms - 1, shares, 0) * jnp.asarray(budget).astype(shares.dtype)
    nearest = jnp.round(scaled)
    whole = jnp.abs(scaled - nearest) <= 2 * epsilon(shares) * scaled
    pulls = jnp.where(whole, nearest, jnp.floor(scaled)).astype(jnp.int32)
    # Shares that spend everything can round to a little more than the budget.
    excess = jnp.sum(pulls, dtype=jnp.int32) + pulls[num_arms - 2] - budget
    return jnp.maximum(pulls - jnp.maximum(-(-excess // num_arms), 0), 0).astype(jnp.int32)


def halving_rounds(num_arms: int) -> list[int]:
    """How many arms enter each of the ceil(log2 K) rounds of Sequential Halving."""
    return [-(-num_arms // 2**index) for index in range((num_arms - 1).bit_length())]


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


def round_weights(weights: Array, mask: Array, budget: Array | int) -> Rounding:
    """Round weights `(K,)` by largest remainder, with at least one pull for each real arm."""
    weights = jnp.where(mask, weights, 0)
    targets = weights * jnp.asarray(budget).astype(weights.dtype)
    counts, remainders = jnp.floor(targets).astype(jnp.int32), targets - jnp.floor(targets)

    def unspent(counts: Array) -> Array:
        return (budget - jnp.sum(counts, dtype=jnp.int32)).astype(jnp.int32)

    # The weights sum to 1 only up to rounding, which at a large budget is many pulls.
    drift = unspent(counts).astype(weights.dtype) - jnp.sum(remainders)
    remainders += jnp.where(jnp.abs(drift) > 0.25, drift * weights / jnp.sum(weights), 0)
    change = jnp.where(mask, jnp.maximum(jnp.floor(remainders).astype(jnp.int32), 1 - counts), 0)
    counts, remainders = counts + change, remainders - change.astype(weights.dtype)

    def take_back(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        donors = pair[0] > 1
        return pair[0] - donors.astype(jnp.int32), pair[1] + donors.astype(weights.dtype)

    counts, remainders = lax.while_loop(
        lambda pair: (unspent(pair[0]) < 0) & jnp.any(pair[0] > 1), take_back, (counts, remainders)
    )
    remainders = jnp.where(mask, remainders, -jnp.inf)
    ranked = jnp.append(-jnp.sort(-remainders), -jnp.inf)
    first_refused = ranked[jnp.clip(unspent(counts), 0, weights.size)]
    # Remainders that differ only by the weights' rounding, as of 0.45 and 0.55, are equal.
    noise = jnp.minimum(2 * epsilon(weights) * jnp.asarray(budget).astype(weights.dtype), 1e-3)
    tied = mask & (jnp.abs(remainders - first_refused) <= noise)
    counts += ((remainders > first_refused) & ~tied).astype(jnp.int32)
    spare = jnp.maximum(unspent(counts), 0)
    return Rounding(counts, tied & (spare > 0), spare)

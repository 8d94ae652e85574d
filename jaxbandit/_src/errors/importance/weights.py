"""Likelihood ratios of tilted arms, and what is kept of the weighted runs."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.families.family import Family
from jaxbandit._src.numerics.streams import Stream

T = TypeVar("T")

#: The powers of the weights that are summed: for the mean, its variance, and that one's variance.
POWERS = (1, 2, 4)
# An error's probability is known only roughly, so its tilt's share blends these powers of it.
_BLEND = {1.0: 0.75, 0.5: 0.19, 0.0: 0.06}
# A tilt this many nats from a point is of no use for it, and neither is any further one.
_OUT_OF_REACH = 14.0


class Tilt(NamedTuple):
    """Arms drawn with other means. Elementwise.

    Attributes:
        slope: the change in the natural parameter, over the dispersion.
        price: KL(true mean, other mean).
    """

    slope: Array
    price: Array

    def log_ratio(self, counts: Array, surplus: Array) -> Array:
        """log(tilted / true likelihood) of rewards that sum to counts * true mean + surplus."""
        return self.slope * surplus - counts.astype(surplus.dtype) * self.price


def tilt_between(family: Family, means: Array, others: Array, dispersion: Array) -> Tilt:
    """The tilt from `means` to `others`, as they are after rounding."""
    means, others = jnp.broadcast_arrays(means, others)
    start, end = family.point(means), family.point(others)
    slope = family.natural_difference(end, start, others - means)
    return Tilt(slope / dispersion, family.point_kl(start, end, means - others) / dispersion)


def log_odds_beyond(exponent: Array) -> Array:
    """Roughly the log-odds of a tail for which Chernoff's bound is exp(-exponent)."""
    return -exponent - jnp.log1p(jnp.sqrt(4 * jnp.pi * exponent))  # As for a Gaussian.


def blended_shares(odds: Array, where: Array | None = None) -> Array:
    """Shares along the last axis that follow rough log-odds, and starve no entry."""
    blend = (part * jax.nn.softmax(power * odds, where=where) for power, part in _BLEND.items())
    return functools.reduce(jnp.add, blend)


def choose_tilts(
    costs: Array, divergences: Callable[[Array], Array], count: int
) -> tuple[Array, Array, Array]:
    """Choose among N errors those to tilt to: each time the one that is served worst.

    An error has a probability of about exp(-cost). A tilt at a divergence d from it draws it
    exp(d) times too seldom, so it is served the worse the larger d - cost is.

    Args:
        costs: `(N,)`.
        divergences: those `(N,)` of all the errors from the one with a given index.
        count: how many to choose.

    Returns:
        Their indices `(count,)`; the log-probability that each adds to those before it; and the
        largest d - cost that is left.
    """

    def choose(nearest: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        added = jnp.log(-jnp.expm1(-nearest)) - costs
        index = jnp.argmax(added + nearest)
        return jnp.clip(divergences(index), 0, nearest).at[index].set(0), (index, added[index])

    nearest, chosen = lax.scan(choose, jnp.full_like(costs, _OUT_OF_REACH), length=count)
    return *chosen, jnp.max(nearest - costs)


def cumulative_shares(shares: Array) -> Array:
    """Running sums along the last axis that end at 1, and are exactly level where a share is 0."""
    sums = lax.cummax(jnp.where(shares > 0, jnp.cumsum(shares, axis=-1), 0), axis=shares.ndim - 1)
    return jnp.where(sums == sums[..., -1:], 1, sums / sums[..., -1:])


def log_shares_of(cumulative: Array) -> Array:
    """The log-probabilities with which a uniform draw picks each entry of `cumulative_shares`."""
    return jnp.log(jnp.diff(cumulative, prepend=jnp.zeros_like(cumulative[..., :1])))


def kept_in_loop(values: T) -> T:
    """The values, unchanged. If one of them varies in a loop, XLA takes them all to vary.

    It would otherwise lift each small step on the others, such as a seed's, out of the loop, and
    compile each apart at the price of a large one.
    """
    return lax.optimization_barrier(values)


def pick_row(log_shares: Array, random: Stream) -> Array:
    """A row of `(G, R)` for each run, drawn with these log-probabilities."""
    draw = random.uniform(log_shares.dtype)

    def advance(carry: tuple[Array, Array], row: tuple[Array, Array]) -> tuple[Any, None]:
        (picked, below), (index, share) = carry, row
        return (jnp.where((below < draw) & (share > 0), index, picked), below + share), None

    rows = (jnp.arange(len(log_shares), dtype=jnp.int32), jnp.exp(log_shares))
    return lax.scan(advance, (jnp.zeros(draw.shape, jnp.int32), jnp.zeros_like(draw)), rows)[0][0]


class WeightedRuns(NamedTuple):
    """R runs under a proposal.

    Attributes:
        log_weights: `(R,)`; the mean of the weights estimates the error. -inf for no error.
            With `(F, R)`, F probabilities are estimated at once.
        untilted: `(R,)`, the runs that were drawn from the true means.
        wrong: `(R,)`. Like the rest, it need only be right for the untilted runs.
        capped: `(R,)`.
        illegal: `(R,)`.
        counts: `(K, R)`.
    """

    log_weights: Array
    untilted: Array
    wrong: Array
    capped: Array
    illegal: Array
    counts: Array


class Tally(NamedTuple):
    """Sums over some runs.

    Attributes:
        peak: the largest log-weight, `()` or `(F,)`.
        moments: `(3,)` or `(F, 3)`, the sums of the `POWERS` of weight / largest weight.
        flags: `(4,)`, the untilted runs, the wrong and the capped ones of those, and illegal runs.
        pulls: `(K,)`, those of the untilted runs.
        fewest: `(K,)`, the fewest pulls of each arm in any run, or None if not asked for.
        most: likewise.
    """

    peak: Array
    moments: Array
    flags: Array
    pulls: Array
    fewest: Array | None
    most: Array | None


def tally_runs(runs: WeightedRuns, wanted: Array, *, ranges: bool) -> Tally:
    """Sum the `wanted` runs, with the `ranges` of their pulls. A NaN weight makes the sums NaN."""
    logs = jnp.where(wanted, runs.log_weights, -jnp.inf)
    peak, plain = jnp.max(logs, axis=-1), runs.untilted & wanted
    scaled = jnp.exp(logs - jnp.where(peak > -jnp.inf, peak, 0)[..., None])
    flags = jnp.stack([plain, plain & runs.wrong, plain & runs.capped, wanted & runs.illegal])
    fewest = most = None
    if ranges:
        fewest = jnp.min(runs.counts, axis=-1, where=wanted, initial=jnp.iinfo(jnp.int32).max)
        most = jnp.max(runs.counts, axis=-1, where=wanted, initial=0)
    return Tally(
        peak=peak,
        moments=jnp.stack([jnp.sum(scaled**power, axis=-1) for power in POWERS], axis=-1),
        flags=jnp.sum(flags, axis=-1, dtype=jnp.int32),
        pulls=jnp.sum(jnp.where(plain, runs.counts, 0).astype(logs.dtype), axis=-1),
        fewest=fewest,
        most=most,
    )


@jax.vmap
def merge_tallies(parts: Tally) -> Tally:
    """Merge tallies `(B, parts, ...)` along their second axis."""
    peak = jnp.max(parts.peak, axis=0)
    below = parts.peak - jnp.where(peak > -jnp.inf, peak, 0)
    scales = jnp.exp(below[..., None] * jnp.array(POWERS, peak.dtype))
    return Tally(
        peak=peak,
        moments=jnp.sum(parts.moments * scales, axis=0),
        flags=jnp.sum(parts.flags, axis=0, dtype=jnp.int32),
        pulls=jnp.sum(parts.pulls, axis=0),
        fewest=None if parts.fewest is None else jnp.min(parts.fewest, axis=0),
        most=None if parts.most is None else jnp.max(parts.most, axis=0),
    )

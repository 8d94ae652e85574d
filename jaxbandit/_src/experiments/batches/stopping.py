"""What the samples so far prove: whether one may stop, and how large each lift can be."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._src.algorithms.confidence import confidence_bounds
from jaxbandit._src.algorithms.evidence import piece_costs
from jaxbandit._src.algorithms.thresholds import count_term, level, proved_thresholds
from jaxbandit._src.experiments.batches.comparisons import (
    ArmTotals,
    against_lift,
    against_no_lead,
    estimate_lift,
)
from jaxbandit._src.families.family import Traits, dispersions, traits_of
from jaxbandit._src.families.mirrored import unmirrored
from jaxbandit._src.numerics.roots import bisect
from jaxbandit._src.oracle.units import rescale
from jaxbandit._src.runtime.reductions import min_or_nan
from jaxbandit._src.tasks.pairs import pairs_with
from jaxbandit._src.tasks.task import Task, comparison_of

_BISECTIONS = 28
#: How far an interval's ends are looked for, as the inverse sinh of a number of units.
_REACH_OF_A_DIFFERENCE, _REACH_OF_A_RATIO = 12.0, 4.0


class Inference(NamedTuple):
    """The evidence against the likeliest way to err, what it must pass, and the lifts `(K,)`."""

    evidence: Array
    threshold: Array
    lifts: Array
    lower: Array
    upper: Array


def pooled_inference(
    task: Task,
    means: Array,
    counts: Array,
    mask: Array,
    answer: Array,
    reference: Array,
    log_delta: Array,
) -> Inference:
    """From each arm's totals `(K,)`, which holds for any way of pulling constant means."""
    scaled_task, scaled, _ = rescale(task, means)
    found = piece_costs(scaled_task.defending(answer), scaled, counts, mask)
    needed = proved_thresholds(scaled_task, found.pieces, counts, mask, log_delta)
    costs, needed = jnp.broadcast_arrays(found.costs, needed)
    weakest = jnp.argmin(costs - needed)

    # One sequence of bounds an arm, all of which hold together, and so for every difference.
    family, seen = task.family, counts > 0
    log_odds = jnp.log(jnp.sum(mask).astype(means.dtype)) - log_delta
    prices = (level(family, 1, log_odds) + count_term(family, counts)) / jnp.maximum(counts, 1)
    low, high = (
        jnp.where(seen, confidence_bounds(family, means, prices, side * jnp.ones_like(means)), end)
        for side, end in ((-1, family.lower), (1, family.upper))
    )
    lifts = jnp.where(seen & seen[reference], means - means[reference], jnp.nan)
    ends = low - high[reference], high - low[reference]
    return _with_reference(Inference(costs[weakest], needed[weakest], lifts, *ends), reference, 0)


def stratified_inference(
    task: Task,
    ranks: Array,
    counts: Array,
    sums: Array,
    mask: Array,
    reference: Array,
    log_delta: Array,
) -> Inference:
    """From comparisons within the batches `(B, K)`, for the answer of these distinct ranks."""
    inner, sign = unmirrored(task.family)
    family, comparison, dtype = traits_of(inner), comparison_of(task), sums.dtype
    arms = ArmTotals(counts.T, sign * sums.T, dispersions(task.family, ranks))
    num_arms = jnp.sum(mask).astype(dtype)

    def pair(first: Array, second: Array) -> list[ArmTotals]:
        return [jax.tree.map(lambda leaf, k=k: leaf[k], arms) for k in (first, second)[::sign]]

    def against_swap(both: Array) -> Array:
        first, second = pair(both[0], both[1])
        return against_no_lead(family, first, second, comparison.tolerance)

    pairs, exists = deciding_pairs(task, ranks, mask)
    bets = jax.vmap(against_swap)(pairs)
    evidence = min_or_nan(jnp.where(exists, bets, jnp.inf))
    # A wrong answer orders one of so many pairs wrongly, whichever answer it is.
    threshold = jnp.log(jnp.sum(exists).astype(dtype)) - log_delta

    # The data choose the leader, so its intervals must hold for every ordered pair.
    sides = num_arms if comparison.control is None else 2
    needed = jnp.log(sides * (num_arms - 1)) - log_delta

    def interval(arm: Array) -> Array:
        first, second = pair(arm, reference)
        lift, lower = _lower_bound(family, first, second, needed)
        return jnp.stack([lift, lower, -_lower_bound(family, second, first, needed)[1]])

    lifts = jax.vmap(interval, out_axes=1)(jnp.arange(mask.size, dtype=jnp.int32))
    ratios = not family.location
    inference = Inference(evidence, threshold, *(jnp.exp(lifts) if ratios else lifts))
    return _with_reference(inference, reference, int(ratios))


def deciding_pairs(task: Task, ranks: Array, mask: Array) -> tuple[Array, Array]:
    """The pairs `(P, 2)` that the answer orders, higher first, and which of them exist."""
    if comparison_of(task).tolerance is None:
        pieces = task.pieces(ranks, mask)
    else:
        pieces = pairs_with(task.answer(ranks, mask), mask)
    in_order = ranks[pieces.arms[:, :1]] > ranks[pieces.arms[:, 1:]]
    return jnp.where(in_order, pieces.arms, pieces.arms[:, ::-1]), pieces.exists


def _lower_bound(
    family: Traits, first: ArmTotals, second: ArmTotals, needed: Array
) -> tuple[Array, Array]:
    """The estimate, and the largest lift that the evidence rules out, or -inf."""
    lift, unit = estimate_lift(family, first, second)
    centre = jnp.where(jnp.isfinite(lift), lift, 0)
    reach = jnp.asarray(
        _REACH_OF_A_DIFFERENCE if family.location else _REACH_OF_A_RATIO, lift.dtype
    )

    def is_ruled_out(point: Array) -> Array:
        return against_lift(family, first, second, centre + unit * jnp.sinh(point)) >= needed

    low, _ = bisect(is_ruled_out, -reach, reach, _BISECTIONS)
    return lift, jnp.where(low > -reach, centre + unit * jnp.sinh(low), -jnp.inf)


def _with_reference(inference: Inference, reference: Array, none: int) -> Inference:
    """An arm has exactly no lift over itself."""
    return Inference(*inference[:2], *(values.at[reference].set(none) for values in inference[2:]))

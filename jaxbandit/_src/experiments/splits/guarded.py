"""The cheapest split for a goal with guardrails, however one visitor's metrics are related.

The samples' answer is the best arm of those that look feasible. Let i be the best arm of those that
clear every limit by its difference. An error takes i looking infeasible in one metric, or a bad arm
looking right in every metric. The chance of the latter is at most that of any one metric, so the
bound is a sum over single-metric events, and never multiplies chances.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr, logsumexp

from jaxbandit._src.experiments.counts import rounded_up
from jaxbandit._src.experiments.splits.region import ConfidenceRegion, confidence_region
from jaxbandit._src.experiments.splits.scale import continuity_corrections, skews_of
from jaxbandit._src.experiments.splits.search import (
    FIRST_COUNT,
    NO_ERROR,
    SplitProblem,
    SplitSolver,
    soft_maximum,
)
from jaxbandit._src.families.family import central_mean, dispersions
from jaxbandit._src.runtime.reductions import max_or_nan
from jaxbandit._src.tasks.task import Task, comparison_of

_SOLVER = SplitSolver(steps=400, rates=(0.3, 0.005), memory=8, tolerance=0.002)
#: That of the `soft_maximum` over the possible leaders.
_SHARPNESS = 30
#: Where an event leaves less than this share of a mean's way, its score goes on in a straight line.
_LEAST_KEPT = 0.1
#: Two means meet at least this share of their gap from each, so that no root is taken of 0.
_EDGE = 1e-9


class GuardedDesign(NamedTuple):
    """The shares of the spending and the counts `(K,)`, their bound, and the differences `(M,)`."""

    weights: Array
    counts: Array
    log_error: Array
    differences: Array


@jax.jit
def design_guarded(metrics: list[SplitProblem]) -> GuardedDesign:
    """For the goal as a `GoodArm`, and then each guardrail as a `Thresholding`.

    The target, the costs and the floors are the goal's. A `difference` of 0 stands for the default.
    `log_error` is over the target if no budget meets it.
    """
    chex.assert_equal_shape([metrics[0].floors, *(each.means for each in metrics)])
    regions, constraints = _regions(metrics), metrics[0].constraints

    def rough(counts: Array, _state: None, _step: Array) -> tuple[Array, None]:
        return soft_maximum(_log_errors(regions, counts), _SHARPNESS), None

    def fine(counts: Array, _state: None, _step: Array) -> tuple[Array, None]:
        return max_or_nan(_log_errors(regions, counts)), None

    start = FIRST_COUNT * jnp.sum(constraints.costs, where=constraints.mask)
    logits, budget, _ = _SOLVER.solve(rough, fine, None, constraints, start, metrics[0].target)
    counts = rounded_up(constraints.counts(logits, budget))
    log_error = max_or_nan(_log_errors(regions, counts))
    return GuardedDesign(
        constraints.weights(logits, budget),
        counts,
        jnp.where(log_error > NO_ERROR / 2, log_error, -jnp.inf),
        jnp.stack([region.difference for region in regions]),
    )


def _regions(metrics: list[SplitProblem]) -> list[ConfidenceRegion]:
    """A box a metric. Together they miss the true means no more often than one metric's would."""
    meeting = [each.means >= _limit(each.task) for each in metrics[1:]]
    feasible, regions = metrics[0].mask & jnp.all(jnp.stack(meeting), axis=0), []
    for task, means, mask, counts, *_, difference in metrics:
        assert difference is not None
        tolerance = comparison_of(task).tolerance
        if counts is None:
            allowance = jnp.zeros_like(difference) if tolerance is None else tolerance
            regions.append(ConfidenceRegion(task, means, means, mask, allowance))
            continue
        # An infeasible arm's lead in the goal says nothing of the gaps that decide the answer.
        deciding = mask if tolerance is None else feasible | ~jnp.any(feasible)
        arguments = task, means, counts, mask, difference
        regions.append(confidence_region(*arguments, boxes=len(metrics), deciding=deciding))
    return regions


def _limit(guardrail: Task) -> Array:
    return jnp.asarray(comparison_of(guardrail).threshold)


def _log_errors(regions: list[ConfidenceRegion], counts: Array) -> Array:
    """The bound `(K + 1,)` if each arm is the best that clears the limits, and if none does."""
    goal, *guardrails = regions
    mask, arms = goal.mask, jnp.arange(counts.size)
    can_clear, must_clear, own, ways = mask, mask, [], []
    for region in guardrails:
        task, lower, upper, _, difference = region
        limit = _limit(task) + jnp.zeros_like(lower)
        clear, bad = limit + difference, limit - difference
        can_clear, must_clear = can_clear & (upper >= clear), must_clear & (lower >= clear)
        own.append(_log_swap(region, jnp.clip(clear, lower, upper), limit, counts, None))
        passes = _log_swap(region, limit, jnp.clip(bad, lower, upper), None, counts)
        ways.append((passes, lower < bad, upper < bad))

    least = jnp.max(jnp.where(must_clear, goal.lower, -jnp.inf))
    trails, can_trail, must_trail = _trailing(goal, least, counts)
    others = mask & (arms[:, None] != arms)
    rivals = jnp.where(others, _log_chosen([*ways, (trails, can_trail, must_trail)]), NO_ERROR)
    with_leader = logsumexp(jnp.concatenate([jnp.stack(own, axis=1), rivals], axis=1), axis=1)
    without = logsumexp(jnp.where(mask, _log_chosen(ways), NO_ERROR))
    possible = jnp.append(can_clear & (goal.upper >= least), ~jnp.any(must_clear))
    return jnp.where(possible, jnp.append(with_leader, without), NO_ERROR)


def _log_chosen(ways: list[tuple[Array, Array, Array]]) -> Array:
    """That a bad arm is chosen. Each way to be bad has a log-chance to go unseen, can and must.

    A way that must hold bounds it alone. Otherwise the truth may pick any that can.
    """
    logs, can, must = (jnp.stack(jnp.broadcast_arrays(*each)) for each in zip(*ways, strict=True))
    sure = jnp.min(jnp.where(must, logs, 0), axis=0)
    return jnp.where(must.any(axis=0), sure, max_or_nan(jnp.where(can, logs, NO_ERROR), 0))


def _trailing(goal: ConfidenceRegion, least: Array, counts: Array) -> tuple[Array, Array, Array]:
    """The way in which each arm trails each leader `(K, K)`, whose mean is at least `least`."""
    task, lower, upper, _, difference = goal
    family, low, high = task.family, jnp.maximum(lower, least)[:, None], upper[:, None]
    gaps = jnp.maximum(low - upper, difference)
    # At a given gap the error is largest where the rewards vary most.
    centre = jnp.mean(jnp.asarray(central_mean(family), lower.dtype))
    skew = jnp.mean(skews_of(family, centre + jnp.zeros_like(lower)))
    noisiest = jnp.where(skew == 0, centre + gaps / 2, skew * jnp.inf)
    leads = jnp.clip(noisiest, jnp.maximum(low, lower + gaps), jnp.minimum(high, upper + gaps))
    logs = _log_swap(goal, leads, jnp.maximum(leads - gaps, lower), counts[:, None], counts)
    return logs, high - lower >= difference, low - upper >= difference


def _log_swap(
    region: ConfidenceRegion, high: Array, low: Array, of_high: Array | None, of_low: Array | None
) -> Array:
    """That means with these counts come out tied or the wrong way round. A limit has no count.

    It is the normal tail at Chernoff's exponent, with each arm's way to the meeting point cut by
    one event. Against a limit that bounds a binomial tail (Zubkov and Serov, 2013), and it is exact
    for Gaussian arms.
    """
    family, apart = region.task.family, high > low
    centre = jnp.mean(jnp.asarray(central_mean(family), region.lower.dtype))
    high, low = jnp.where(apart, high, centre + 0.25), jnp.where(apart, low, centre)
    ones = dispersions(family, region.lower)

    def root(means: Array, shift: Array, counts: Array) -> Array:
        start = family.point(means)
        cost = family.divergence(start, family.move_by(start, shift), "fixed_budget")
        return jnp.sqrt(2 * cost * counts / ones.reshape(counts.shape))

    def cut_root(means: Array, shift: Array, counts: Array) -> Array:
        left = 1 - continuity_corrections(family, means) / counts / jnp.abs(shift)
        kept = jnp.maximum(left, _LEAST_KEPT)
        return root(means, kept * shift, counts) * left / kept

    if of_high is None:
        assert of_low is not None
        return jnp.where(apart, log_ndtr(-cut_root(low, high - low, of_low)), 0)
    if of_low is None:
        return jnp.where(apart, log_ndtr(-cut_root(high, low - high, of_high)), 0)
    first, second = (ones.reshape(counts.shape) / counts for counts in (of_high, of_low))
    naturals = (second * family.natural(high) + first * family.natural(low)) / (first + second)
    share = jnp.clip((high - family.from_natural(naturals)) / (high - low), _EDGE, 1 - _EDGE)
    moves = (high, share * (low - high), of_high), (low, (1 - share) * (high - low), of_low)
    roots = [root(*move) for move in moves]
    scores = sum(own * cut_root(*move) for own, move in zip(roots, moves, strict=True))
    return jnp.where(apart, log_ndtr(-scores / jnp.hypot(*roots)), 0)

"""How strongly the rewards speak against each way in which the empirical answer could be wrong."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Real

from jaxbandit._src.core.axes import (
    batch_shape,
    count_arms,
    like_means,
    over_instances,
)
from jaxbandit._src.core.capabilities import keeps
from jaxbandit._src.core.pieces import Closest, Pieces
from jaxbandit._src.core.pytree import detach_unless
from jaxbandit._src.core.shapes import ArrayLike
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.validation import as_array, as_dtype, is_traced
from jaxbandit._src.families.family import central_mean, dispersions, traits_of
from jaxbandit._src.families.history import History
from jaxbandit._src.families.resolution import TOO_COARSE, coarseness
from jaxbandit._src.numerics.choice import pick_largest
from jaxbandit._src.numerics.elementary import negligible_weight
from jaxbandit._src.numerics.scaling import zero_without_derivative
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.oracle.allocation_game import make_game
from jaxbandit._src.oracle.units import rescale
from jaxbandit._src.runtime.reductions import min_or_nan
from jaxbandit._src.runtime.widening import (
    MOST_BEND,
    SLIGHT_BEND,
    keeping_digits,
    why_lost,
    widen_if,
)
from jaxbandit._src.tasks.instances import checked, is_well_posed
from jaxbandit._src.tasks.narrowing import as_means
from jaxbandit._src.tasks.task import Task, check_pieces, comparison_of, defends_one_answer


class PieceCosts(NamedTuple):
    """One run's estimates against the J pieces of their alternatives.

    Attributes:
        costs: `(J,)`, the least sum of N_k KL(m_k, lambda_k) over each piece, or a bound on it from
            below. It is infinite for a piece that does not exist.
    """

    pieces: Pieces
    closest: Closest
    costs: Array


@keeping_digits
def evidence(
    task: Task,
    counts: Real[ArrayLike, "*#batch #K"],
    sums: Real[ArrayLike, "*#batch K"],
    *,
    mask: Bool[ArrayLike, "*#batch K"] | None = None,
) -> Float[Array, "*batch"]:
    """The likelihood-ratio statistic of the empirical answer.

    It is the least sum of N_k KL(m_k, lambda_k) over the instances lambda on which that answer is
    wrong, where N_k is an arm's count and m_k the task's estimate of its mean. It is finite at
    means of 0 or 1, and it is 0 on the boundary of the answer, or while an arm without pulls could
    change it. To stop on it, see `LikelihoodRatio`.

    Args:
        task: the question.
        counts: the pulls of each arm.
        sums: their rewards added up. Several metrics, on a further axis, are taken to be
            independent. The result follows their float type. They need not be whole, so pass
            totals and not means.
        mask: True for the arms that exist.

    Returns:
        The statistic. In a batch or under a trace, NaN for impossible counts or sums, and for means
        whose noise the float type cannot show. A single such instance raises a `ValueError`.

    References:
        Garivier and Kaufmann (2016).

    Examples:
        >>> import jaxbandit as jb
        >>> round(float(jb.evidence(jb.BestArm(jb.Bernoulli()), [10, 10], [10, 0])), 3)
        13.863
    """
    sums = as_means(sums, "sums")
    task, _, mask = checked(task, np.full(sums.shape, np.nan, sums.dtype), mask, metrics=True)
    check_evidence(task)
    counts = as_dtype(as_array(counts, "counts"), sums.dtype, "counts")
    num_arms = count_arms(task, sums)
    if counts.shape[-1:] not in ((), (num_arms,)):
        raise ValueError(f"counts has shape {counts.shape}, but sums has {num_arms} arms")
    shape = batch_shape(task, sums, counts=counts, mask=mask)
    statistic, possible, posed, coarse, lost = _evidence(task, counts, sums, mask)
    widen_if(coarse, sums.dtype)
    if not shape and not is_traced(statistic):
        if not possible.all():
            place = np.unravel_index(np.argmin(possible), sums.shape)
            arm, count = place[0], np.broadcast_to(counts, num_arms)[place[0]]
            raise ValueError(
                f"arm {arm} cannot have the sum {sums[place]:g} from {count:g} pulls of a "
                f"{type(task.family).__name__} arm; the arguments are counts first, then sums"
            )
        if np.asarray(lost):
            raise ValueError(why_lost(sums.dtype))
        if not posed:
            raise ValueError(f"the task is invalid: {Status.INVALID_INPUT.advice}")
    return statistic


def check_evidence(task: Task) -> None:
    """Raise unless it is known on which instances the task's empirical answer is wrong."""
    check_pieces(task)
    if task.has_several_answers and not defends_one_answer(task, "fixed_confidence"):
        raise ValueError(
            f"fixed confidence needs a task with one answer, not {type(task).__name__}; or give it "
            "the method `defending`"
        )


@jax.jit
def _evidence(task: Task, counts: Array, sums: Array, mask: Array | None) -> tuple[Array, ...]:
    def one(task: Task, sums: Array, mask: Array, counts: Array) -> tuple[Array, ...]:
        family, pulls, real = task.family, like_means(counts, task), like_means(mask, task)
        pulled = pulls > 0
        centre = central_mean(family) + jnp.zeros_like(sums)
        means = jnp.where(pulled, sums / jnp.where(pulled, pulls, 1), centre)
        possible = family.can_average(means) & jnp.isfinite(pulls)
        possible &= pulled | ((pulls == 0) & (sums == 0))
        possible = possible | ~real | jnp.logical_not(family.dispersion > 0)
        posed = is_well_posed(task, jnp.zeros_like(means) + centre, mask)
        valid = jnp.all(possible) & posed
        task, counts, means = detach_unless(valid, (task, counts, means))
        coarse = coarseness(family, means, pulls, real)
        # The derivative in a mean at an end of the range is infinite.
        at_end = pulled & ((means == family.lower) | (means == family.upper))
        zero = jnp.sum(zero_without_derivative(at_end, means))
        if not keeps(type(task), Task, ["estimate_means"]):
            history = History(counts, jnp.zeros_like(means), means)
            means = task.estimate_means(history, mask)
        task, means, _ = rescale(task, means)
        statistic = min_or_nan(piece_costs(task, means, counts, mask).costs)
        # An arm without pulls was given a negligible weight, whose cost is no evidence.
        nothing = task.is_tied(means, mask) | (statistic < negligible_weight(means) ** 0.5)
        statistic = jnp.where(nothing, 0, statistic)
        # Rounding moves the z-score by up to `coarse`, which a large one can afford.
        bend = coarse / jnp.fmax(jnp.sqrt(2 * lax.stop_gradient(statistic)), 1) / 2
        lost = (coarse > TOO_COARSE) & (bend > MOST_BEND)
        statistic = jnp.where(valid & ~lost, statistic + zero, jnp.nan)
        return statistic, possible, posed, bend > SLIGHT_BEND, lost

    return over_instances(one, task, sums, mask, counts=counts)


def judged_answer(
    task: Task, means: Array, counts: Array, mask: Array, random: Stream | None = None
) -> Array:
    """Of several right answers, the one to defend: the best mean, and of equals the best known."""
    if comparison_of(task).tolerance is None:
        return task.answer(means, mask)
    leading = mask & (means == means[task.answer(means, mask)])
    counts = counts.astype(means.dtype) / dispersions(task.family, means)
    if random is not None and traits_of(task.family).known:  # Then twins have the same evidence.
        return pick_largest(counts, leading, random)
    return jnp.argmax(jnp.where(leading, counts, -1)).astype(jnp.int32)


def piece_costs(
    task: Task, means: Array, counts: Array, mask: Array, random: Stream | None = None
) -> PieceCosts:
    """Weigh one run's estimates `(K,)`, which may lie at an end of the range."""
    if task.has_several_answers:
        task = task.defending(
            judged_answer(task, *lax.stop_gradient((means, counts)), mask, random)
        )
    game = make_game(task, means, mask, None, setting="fixed_confidence")
    weights = jnp.where(mask, counts.astype(means.dtype), 0)
    closest = game.closest(game.row_weights(weights))
    costs = game.costs(weights, closest.divergences)
    if closest.slack is not None:
        costs = jnp.maximum(costs - closest.slack, 0)
    return PieceCosts(game.pieces, closest, jnp.where(game.pieces.exists, costs, jnp.inf))

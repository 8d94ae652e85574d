"""Weighted runs of Successive Rejects and Sequential Halving.

A run aims at one phase, and counts only if the best arm is dropped in that very phase, so that the
phases' estimates add up. The best arm is drawn first, from a mixture of tilts. The rivals are then
steered above where it ended, which covers every set of rivals without listing them.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.algorithms.successive_rejects import SuccessiveRejects
from jaxbandit._src.core.axes import take_arms
from jaxbandit._src.errors.importance.halving import Approach, earlier_rounds
from jaxbandit._src.errors.importance.levels import PhaseTilts
from jaxbandit._src.errors.importance.steering import NUM_TARGETS, Goal, Window, steer
from jaxbandit._src.errors.importance.weights import (
    WeightedRuns,
    log_shares_of,
    pick_row,
    tilt_between,
)
from jaxbandit._src.execution.reductions import arm_sum
from jaxbandit._src.families.family import Family, dispersions
from jaxbandit._src.families.history import History
from jaxbandit._src.families.rewards import empty_history
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Instance

# The share of the runs that are left untilted, to measure the mean pulls.
_UNTILTED_SHARE = 0.03
# The uses of a run's random stream.
_LEVEL, _BEST, _RIVALS, _EARLIER, _TIES = range(5)


def sample_eliminations(
    instance: Instance, plan: PhaseTilts, positions: Array, random: Stream
) -> WeightedRuns:
    """The runs of `random`, whose uniform `positions` in (0, 1] choose their phases.

    The work is that of the latest phase among them, so neighbouring runs should have like ones.
    """
    problem, means, algorithm, _ = instance
    family = problem.task.family
    empty = empty_history(family, means, positions.size)
    best = problem.task.answer(means, problem.mask)
    is_best = (jnp.arange(means.size, dtype=jnp.int32) == best)[:, None]
    alive = jnp.broadcast_to(problem.mask[:, None], empty.counts.shape) & (problem.budget > 0)

    edges = plan.phases * (1 - _UNTILTED_SHARE)
    untilted = positions > edges[-1]
    last = jnp.maximum(jnp.sum(plan.rivals > 0, dtype=jnp.int32) - 1, 0)
    aim = random.hold(jnp.minimum(arm_sum(edges[:, None] < positions), last))
    start = Approach(alive, empty.counts, log_shares_of(plan.cumulative).T[:, aim], 0 * positions)

    cumulative = isinstance(algorithm, SuccessiveRejects)
    if cumulative:
        fresh = jnp.diff(plan.pulls, prepend=jnp.int32(0))[:, None]
        fresh = jnp.where(jnp.arange(len(fresh), dtype=jnp.int32)[:, None] <= aim, fresh, 0)
        window = Window(fresh[:, None], aim.max() + 1)
    else:
        window = Window(plan.pulls[aim][None, None], jnp.int32(1))
        start = earlier_rounds(instance, plan.earlier, start, aim, untilted, random.fold(_EARLIER))
    alive, counts, log_shares, log_weights = start
    row = pick_row(log_shares, random.fold(_LEVEL))

    own_family = take_arms(family, best[None])
    own_table, own = window.draw(
        own_family,
        jnp.where(untilted, means[best], plan.levels[aim, row])[None],
        alive[best][None],
        empty_history(own_family, means[best][None], positions.size),
        random.fold(_BEST).fold(jnp.zeros((1, 1), jnp.int32)),
    )
    tilt = tilt_between(family, means[best], plan.levels, dispersions(family, means)[best])
    tilt = jax.tree.map(lambda leaf: leaf.T[:, aim], tilt)
    ratios = tilt.log_ratio(own.counts, own.surplus(means[best]))
    log_weights -= jax.nn.logsumexp(ratios + log_shares, axis=0)

    def is_above(drawn: History) -> Array:
        if drawn.discrete:
            return drawn.excess >= own.excess
        return drawn.surplus(own.origin) >= own.excess

    needed = jnp.where(untilted | ~alive[best], 0, plan.rivals[aim])
    targets = own.means
    if empty.discrete:
        choices, targets = _nearest_targets(family, plan, aim, own.means[0])
        window = window._replace(groups=aim, choices=choices)
    tries = jnp.where(untilted, 1, plan.tries[aim])
    goal = Goal(alive & ~is_best, needed, own.means, targets, is_above, tries)
    table, steered = steer(instance, window, goal, random.fold(_RIVALS))
    table = jnp.where(is_best, own_table, table)

    def replay(index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        alive, pulls, excess, entered = carry
        step = index if cumulative else aim
        pulled = alive & (step <= aim)
        latest = History(
            jnp.where(pulled, window.pulls[index], 0),
            jnp.where(pulled, table[index], 0),
            empty.origin,
        )
        history = History(pulls + latest.counts, excess + latest.excess, empty.origin)
        ties = random.fold(_TIES).at(index)
        left = algorithm.update(problem, alive, history, latest, step, ties)
        entered = jnp.where(step == aim, alive[best], entered)
        return jnp.where(step <= aim, left, alive), history.counts, history.excess, entered

    first = (alive, *empty[:2], alive[best])
    alive, pulls, _, entered = lax.fori_loop(jnp.int32(0), window.depth, replay, first)
    wrong, never = ~alive[best], jnp.zeros_like(entered)
    log_weights += steered - log_shares_of(edges)[aim]
    log_weights = jnp.where(entered & wrong & ~untilted, log_weights, -jnp.inf)
    return WeightedRuns(log_weights, untilted, wrong, never, never, counts + pulls)


def _nearest_targets(
    family: Family, plan: PhaseTilts, aim: Array, levels: Array
) -> tuple[Array, Array]:
    """Round the runs' levels to a few of each phase: their indices `(R,)` and means `(1, R)`."""
    pulls = jnp.maximum(plan.pulls, 1).astype(levels.dtype)
    deviations = jnp.sqrt(pulls * family.unit_variance(family.point(plan.anchors)))
    # Every level is then within a deviation of a target, and the targets are over a success apart.
    steps = jnp.maximum(1.5 * deviations, 1.25) / pulls
    targets = plan.anchors + jnp.arange(NUM_TARGETS, dtype=levels.dtype)[:, None] * steps
    # No tilt reaches the end of the range, though an empirical mean may.
    targets = jnp.minimum(targets, jnp.maximum(family.upper - 0.2 / pulls, plan.anchors))
    choices = jnp.clip(jnp.round((levels - plan.anchors[aim]) / steps[aim]), 0, NUM_TARGETS - 1)
    choices = choices.astype(jnp.int32)
    return choices, targets[choices, aim][None]

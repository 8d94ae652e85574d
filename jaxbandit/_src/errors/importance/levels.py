"""Where an elimination algorithm is likely to lose the best arm: in which phase, at which level."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.algorithms.schedules import array_pulls
from jaxbandit._src.algorithms.successive_rejects import SuccessiveRejects
from jaxbandit._src.errors.importance.halving import Detours, plan_detours
from jaxbandit._src.errors.importance.steering import log_boost, num_candidates, odds_above
from jaxbandit._src.errors.importance.weights import blended_shares, cumulative_shares
from jaxbandit._src.errors.rates.overtaking import Ranked, halving_sizes, ranked
from jaxbandit._src.execution.reductions import arm_sum
from jaxbandit._src.families.rewards import empty_history
from jaxbandit._src.simulation.arguments import Instance

_LEVELS = 24
_ZOOMS = 5
# The share of a phase's runs in which the best arm keeps its true mean.
_DEFENSIVE = 0.03


class Ways(NamedTuple):
    """G ways to lose the best arm in each of P phases.

    Attributes:
        pulls: `(P,)`, the pulls on which each phase judges an arm.
        rivals: `(P,)`, how many arms must then be above the best one; 0 past the last phase.
        phases: `(P,)`, the running sums of the phases' shares.
        levels: `(P, G)`, the best arm's tilted means.
        cumulative: `(P, G)`, the running sums of their shares within a phase.
        anchors: `(P,)`, the likeliest level of each phase.
        tries: `(P,)`, how many candidates each rival draws.
        detours: how the rounds before are tilted, or None if they are not.
        complete: whether the cheapest way is sure to be among these.
    """

    pulls: Array
    rivals: Array
    phases: Array
    levels: Array
    cumulative: Array
    anchors: Array
    tries: Array
    detours: Detours | None
    complete: Array


def plan_ways(instance: Instance, *, detours: bool) -> Ways:
    """The ways of Successive Rejects or Sequential Halving on one instance.

    With `detours`, halving's orders of elimination are listed, as unequal variances need.
    """
    problem, means, algorithm, _ = instance
    arms = ranked(problem.task.family, means, problem.mask)
    alike = jnp.all(arms.precisions == arms.precisions[0])
    if isinstance(algorithm, SuccessiveRejects):
        rivals = jnp.maximum(problem.num_arms - 1 - jnp.arange(means.size - 1, dtype=jnp.int32), 0)
        entering, complete = jnp.full_like(rivals, means.size), jnp.array(True)
        pulls = problem.plan[:-1]
        if not isinstance(algorithm.schedule, str):
            pulls = array_pulls(algorithm.schedule, problem.num_arms, problem.budget)
    else:
        entering, staying = halving_sizes(problem.mask)
        rivals = jnp.where(entering > 1, staying, 0)
        pulls, complete = problem.plan[: rivals.size], alike | detours
    pulls = jnp.where((rivals > 0) & (problem.budget > 0), pulls, 0)

    levels, scores, anchors, tries = lax.map(
        lambda each: _levels(arms, *each), (pulls, rivals, entering)
    )
    odds = scores.max(axis=1)
    shares = blended_shares(scores) * (1 - _DEFENSIVE)
    shares = jnp.pad(shares, ((0, 0), (0, 1)), constant_values=_DEFENSIVE)
    levels = jnp.pad(levels, ((0, 0), (0, 1)), constant_values=arms.means[0])
    before = None
    if detours:
        before, own_levels, own_shares, own_odds = plan_detours(
            arms, pulls.astype(means.dtype), levels.shape[1]
        )
        before = before._replace(tries=jnp.where(alike, 1, before.tries))
        levels = jnp.concatenate([levels, own_levels], axis=1)
        # Where a detour is far cheaper than the direct ways, it gets most of the runs.
        lead = jnp.clip(jnp.exp(own_odds - odds), 0.3, 10)[:, None]
        shares = jnp.concatenate([shares, jnp.where(alike, 0, lead * own_shares)], axis=1)
        odds = jnp.where(alike, odds, jnp.maximum(odds, own_odds))
    phases, shares = cumulative_shares(blended_shares(odds, rivals > 0)), cumulative_shares(shares)
    return Ways(pulls, rivals, phases, levels, shares, anchors, tries, before, complete)


def _levels(arms: Ranked, pulls: Array, rivals: Array, entering: Array) -> tuple[Array, ...]:
    """One phase's `levels`, roughly the log-density of an error at each, `anchors` and `tries`."""
    family, means, dtype = arms.family, arms.means, arms.means.dtype
    places = jnp.arange(means.size, dtype=jnp.int32)
    among = arms.mask & (places > 0) & (places < entering)
    size, best = jnp.maximum(pulls, 1).astype(dtype), family.point(means[0])

    def evaluate(steps: Array) -> tuple[Array, Array]:
        move = family.tilt(best, steps)
        odds, _ = odds_above(family, means, size, move.end.mean[None])
        boost = log_boost(odds, among[:, None], rivals)
        # Chernoff's bound on the number of rivals above the level.
        gains = jax.nn.softplus(odds + boost) - jax.nn.softplus(odds) - boost * (odds + boost > 0)
        lifted = arm_sum(among[:, None] & (odds + boost > 0))
        rising = (
            arm_sum(jnp.where(among[:, None], gains, 0)) + (lifted - rivals).astype(dtype) * boost
        )
        falling = size * arms.precisions[0] * family.divergence(best, move, "fixed_budget")
        return move.end.mean, rising - falling

    # With many rivals the level may lie a few deviations below them all.
    reach = 3 / jnp.sqrt(size * arms.precisions * family.unit_variance(family.point(means)))
    lowest = jnp.min(arms.naturals - reach, where=among, initial=0)
    if empty_history(family, means, 1).discrete:  # Below this, the sum is as good as always 0.
        floor = jnp.minimum(family.lower + 0.05 / size, means[0])
        lowest = jnp.fmax(lowest, family.natural(floor) - family.natural(means[0]))

    def zoom(
        carry: tuple[Array, Array], slack: Array
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        steps = jnp.linspace(*carry, _LEVELS, dtype=dtype)
        levels, scores = evaluate(steps)
        peak, cell = scores.max(), steps[1] - steps[0]
        # A coarse grid can understate a second peak, by a share of its height.
        near = scores >= peak - 8 - slack * jnp.abs(peak)
        low = jnp.maximum(jnp.min(jnp.where(near, steps, carry[1])) - cell, carry[0])
        high = jnp.minimum(jnp.max(jnp.where(near, steps, carry[0])) + cell, carry[1])
        return (low, high), (levels, scores)

    slacks = 0.1 / 30 ** jnp.arange(_ZOOMS, dtype=dtype)
    levels, scores = lax.scan(zoom, (lowest, jnp.zeros_like(lowest)), slacks)[1]
    anchor = levels[-1, jnp.argmax(scores[-1])]
    tries = num_candidates(family, means, size, anchor[None, None], among, rivals)
    return levels[-1], scores[-1], anchor, tries

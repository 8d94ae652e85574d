"""The rounds of Sequential Halving before the one in which a weighted run is to lose the best arm.

With equal variances they are left alone. Otherwise the cheapest error may take a detour: a noisy
low arm is first let through, since it is then the cheapest to lift.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.errors.importance.weights import cumulative_shares, pick_row, tilt_between
from jaxbandit._src.errors.rates.overtaking import Ranked, halving_way_costs, halving_ways
from jaxbandit._src.execution.reductions import arm_sum
from jaxbandit._src.families.family import dispersions
from jaxbandit._src.families.history import History
from jaxbandit._src.families.rewards import draw_sums, empty_history
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Instance

_DETOURS = 48
_MOST_CANDIDATES = 12
# The cost of survivors from whom the aim cannot be reached.
_HOPELESS = 1e30


class Detours(NamedTuple):
    """For each of P rounds that a run may aim at, how to play the rounds before it.

    Attributes:
        means: `(P, G, P, K)`, the tilted means of each of G ways, in each round.
        remaining: `(P, P, 2^K)`, the least cost still to pay after each round, by its survivors.
        bits: `(K,)`, which sum to the index of a set of survivors.
        tries: `(P, P)`, how many candidates to draw for each round.
    """

    means: Array
    remaining: Array
    bits: Array
    tries: Array


def plan_detours(arms: Ranked, pulls: Array, direct: int) -> tuple[Detours, Array, Array, Array]:
    """List every order of elimination, and sample those that lose the best arm in each round.

    Returns:
        The detours, after `direct` ways that take none; the best arm's levels and the shares,
        `(P, G - direct)`; and roughly the log-probability of each round `(P,)`.
    """
    num_arms, rounds = arms.means.size, jnp.arange(pulls.size, dtype=jnp.int32)
    ways = jnp.asarray(halving_ways(num_arms, True))
    costs, means = jax.vmap(halving_way_costs, (None, 0, None))(arms, ways, pulls)
    bits = 1 << jnp.arange(num_arms, dtype=jnp.int32)
    survivors = jnp.sum((ways[:, None] > rounds[:, None]) * bits, axis=-1, dtype=jnp.int32)
    later = jnp.pad(lax.cumsum(costs, axis=1, reverse=True)[:, 1:], ((0, 0), (0, 1)))
    remaining = jnp.full((pulls.size, pulls.size, 2**num_arms), _HOPELESS, costs.dtype)
    remaining = remaining.at[ways[:, :1], rounds, survivors].min(later)

    def aiming_at(aim: Array) -> tuple[Array, ...]:
        odds = jnp.where(ways[:, 0] == aim, -costs.sum(axis=1), -jnp.inf)
        possible = odds.max() > -jnp.inf
        odds = jnp.where(possible, odds, 0)
        # Picked by the square root of its probability, a way's share makes up the other root.
        marks = (jnp.arange(_DETOURS, dtype=costs.dtype) + 0.5) / _DETOURS
        picked = jnp.searchsorted(cumulative_shares(jax.nn.softmax(odds / 2)), marks)
        shares = (jax.nn.softmax(odds[picked] / 2) + 1 / _DETOURS) / 2
        before = jnp.where((rounds < aim)[:, None], means[picked], arms.means)
        before = jnp.concatenate(
            [jnp.broadcast_to(arms.means, (direct, *before.shape[1:])), before]
        )
        deviations = jnp.sqrt(2 * jnp.sum(shares[:, None] * costs[picked], axis=0))
        tries = 1 + jnp.where(possible, jnp.fmin(deviations, _MOST_CANDIDATES - 1), 0)
        likeliest = odds.max() - jnp.log1p(-odds.max())
        return before, tries.astype(jnp.int32), means[picked, aim, 0], shares, likeliest

    before, tries, levels, shares, odds = jax.vmap(aiming_at)(rounds)
    ranks = jnp.argsort(arms.order)
    return Detours(before[..., ranks], remaining, bits[ranks], tries), levels, shares, odds


class Approach(NamedTuple):
    """R runs at the start of the round that they aim at.

    Attributes:
        alive: `(K, R)`.
        counts: `(K, R)`.
        log_shares: `(G, R)`, the ways' shares given the rewards so far.
        log_weights: `(R,)`.
    """

    alive: Array
    counts: Array
    log_shares: Array
    log_weights: Array


def earlier_rounds(
    instance: Instance,
    detours: Detours | None,
    start: Approach,
    aim: Array,
    untilted: Array,
    random: Stream,
) -> Approach:
    """Play the rounds before each run's `aim`, `(R,)`.

    A round with detours draws some candidates from the mixture of the ways. It keeps one, chosen
    by its weight times the chance that its survivors go on to the error, as `steer` does for arms.
    """
    problem, means, algorithm, _ = instance
    family, column, dtype = problem.task.family, means[:, None], means.dtype
    empty = empty_history(family, means, aim.size)
    places = jnp.cumsum(problem.mask[:, None], axis=0, dtype=jnp.int32)

    def halve(step: Array, alive: Array, source: Array, stream: Stream) -> tuple[History, Array]:
        pulls, source = jnp.full((1, 1), problem.plan[step]), jnp.broadcast_to(source, alive.shape)
        latest = draw_sums(family, source, pulls, alive, empty, stream.fold(0).fold(places))
        return latest, algorithm.update(problem, alive, latest, latest, step, stream.fold(1))

    def with_detours(detours: Detours, step: Array, now: Approach) -> Approach:
        tilt = tilt_between(family, means, detours.means[:, :, step], dispersions(family, means))
        tries = jnp.where(untilted | (step >= aim), 1, detours.tries[aim, step])

        def consider(index: Array, carry: tuple[Approach, Array]) -> tuple[Approach, Array]:
            stream = random.at(step).fold(index)
            way = stream.hold(pick_row(now.log_shares, stream.fold(2)))
            source = jnp.where(untilted, column, detours.means[aim, way, step].T)
            latest, alive = halve(step, now.alive, source, stream)
            terms = jnp.concatenate([latest.surplus(column), -latest.counts.astype(dtype)])
            ratios = jnp.matmul(jnp.concatenate(tilt, axis=-1), terms, precision="highest")
            shares = now.log_shares + jnp.take_along_axis(ratios, aim[None, None], axis=0)[0]
            ratio = jax.nn.logsumexp(shares, axis=0)
            cost = detours.remaining[aim, step, arm_sum(alive * detours.bits[:, None])]
            total = jnp.where(index < tries, jnp.logaddexp(carry[1], -ratio - cost), carry[1])
            keep = stream.fold(3).uniform(dtype) <= jnp.exp(-ratio - cost - total)
            keep = (keep & (index < tries)) | (index == 0)
            candidate = Approach(alive, now.counts + latest.counts, shares - ratio, cost)
            return _choose(keep, candidate, carry[0]), total

        first = (now, jnp.full_like(now.log_weights, -jnp.inf))
        kept, total = lax.fori_loop(jnp.int32(0), tries.max(), consider, first)
        gain = kept.log_weights + total - jnp.log(tries.astype(dtype))
        return kept._replace(log_weights=now.log_weights + gain)

    def advance(step: Array, now: Approach) -> Approach:
        if detours is not None:
            return _choose(step < aim, with_detours(detours, step, now), now)
        latest, alive = halve(step, now.alive, column, random.at(step).fold(0))
        return _choose(
            step < aim, now._replace(alive=alive, counts=now.counts + latest.counts), now
        )

    return lax.fori_loop(jnp.int32(0), aim.max(), advance, start)


def _choose(runs: Array, new: Approach, old: Approach) -> Approach:
    return jax.tree.map(lambda first, second: jnp.where(runs, first, second), new, old)

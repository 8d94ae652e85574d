"""Differential evolution (Storn and Price, 1997) on islands, which share nothing.

A run that errs beats any that does not, and of two that err the cheaper wins. Most islands stop at
a lesser way to err, so there are many. A group of them is replayed as one batch.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.errors.paths.genome import Arena, Genome, Judged
from jaxbandit._src.numerics.rough_draws import Draws

#: The islands in a group, and the candidates on each.
GROUP, POPULATION = 8, 32
#: A trial is drawn towards the best of this many candidates.
_TOURNAMENT = 6


class Islands(NamedTuple):
    """I islands of P candidates, along the leading axes.

    Attributes:
        focus: `(I,)`, the arm that must be the victim there, or -1. At a small budget the way
            to err that is cheapest in the limit may be dear, and would be lost without this.
        scores: `(I, P)`. Infinite for a candidate that does not err, or that has yet to be run.
        answers: `(I, P)`, a digest of the wrong answer and of its victim.
        illegal: `(I,)`, whether the algorithm broke the rules on any path.
    """

    genomes: Genome
    fixed: Any
    focus: Array
    scores: Array
    answers: Array
    illegal: Array


def settle(key: Array, index: Array, arena: Arena, dtype: Any) -> Islands:
    """One new island, without its axis. Its candidates vary a random direction of its own."""
    stretches, num_arms = arena.num_stretches, arena.problem.mask.size
    own, ground = jax.random.split(jax.random.fold_in(key, index))
    draws = Draws(own, dtype)
    normal, uniform = draws.normal, draws.uniform
    shape = POPULATION, stretches, num_arms
    # Parts that all arms share, that an arm keeps throughout, and that one stretch has alone.
    pushes = normal(POPULATION, 1, 1) * uniform() ** 2 + normal(POPULATION, 1, num_arms) * uniform()
    pushes += normal(*shape) * uniform() + 2 * normal(*shape[1:]) * (uniform(*shape[1:]) < 0.3)
    pushes *= jnp.where(uniform(POPULATION, 1, num_arms) < 0.3 + uniform(), 1, 0)
    real = jnp.nonzero(arena.problem.mask, size=num_arms)[0].astype(jnp.int32)
    focus = jnp.where(
        arena.by_steps | (index % 2 == 0), -1, real[index // 2 % arena.problem.num_arms]
    )
    pushes *= jnp.where((focus < 0) | (jnp.arange(num_arms) == focus), 1, 0.3)
    pushes *= jnp.exp(3 * uniform(POPULATION, 1, 1) - 1)
    free = 0 if arena.by_steps else stretches - 1
    longest = jnp.log(arena.problem.budget.astype(dtype))
    spans = longest * (1.2 * uniform(free, num_arms) - 0.2) + normal(POPULATION, free, num_arms)
    places, fixed = arena.ground.draw(ground, POPULATION)
    scores = jnp.full(POPULATION, jnp.inf, dtype)
    unknown = jnp.zeros(POPULATION, jnp.int32)
    return Islands(Genome(pushes, spans, places), fixed, focus, scores, unknown, jnp.array(False))


def evolve(key: Array, arena: Arena, islands: Islands, first: Array, last: Array) -> Islands:
    """The generations from `first` to `last` of one group. The first of all tries nothing new."""

    def generation(index: Array, now: Islands) -> Islands:
        trials = _trials(Draws(jax.random.fold_in(key, index), now.scores.dtype), now)
        judged = judge_islands(arena, _where(index == 0, now.genomes, trials), now.fixed)
        focus = now.focus[:, None]
        scores = jnp.where((focus < 0) | (judged.victims == focus), judged.scores, jnp.inf)
        wins = (scores <= now.scores) | (index == 0)
        answers = judged.replayed.answers.reshape(wins.size, -1).astype(jnp.int32)
        digest = jnp.sum(answers * _odd_numbers(answers.shape[1]), axis=1, dtype=jnp.int32)
        new = (
            judged.genomes,
            scores,
            digest.reshape(wins.shape) * arena.problem.num_arms + judged.victims,
        )
        genomes, scores, digest = _where(wins, new, (now.genomes, now.scores, now.answers))
        illegal = now.illegal | judged.replayed.illegal.reshape(wins.shape).any(axis=1)
        return Islands(genomes, now.fixed, now.focus, scores, digest, illegal)

    return lax.fori_loop(first, last, generation, islands)


def judge_islands(arena: Arena, genomes: Genome, fixed: Any) -> Judged:
    """`Arena.judge` for candidates `(I, P, ...)`. The runs of `replayed` stay flat."""
    shape = genomes.pushes.shape[:2]
    flat = jax.tree.map(lambda genes: genes.reshape(math.prod(shape), *genes.shape[2:]), genomes)
    judged = arena.judge(flat, jax.tree.map(lambda leaf: jnp.repeat(leaf, shape[1], 0), fixed))
    parts = jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), judged[:-1])
    return Judged._make((*parts, judged.replayed))


def rescaled(key: Array, islands: Islands, factor: Array) -> Islands:
    """Candidates for a budget so many times as large. A short stretch may keep its length."""
    spans = islands.genomes.spans
    draws = Draws(key, spans.dtype)
    longest_kept = 6 * draws.uniform(*spans.shape[:2], 1, 1) - 2
    spans += jnp.where(spans > jnp.maximum(longest_kept, -math.log(2)), jnp.log(factor), 0)
    # A path at the edge of an error may lie just short of it at the new budget.
    pushes = islands.genomes.pushes * (1 + draws.log_uniform(1e-3, 0.5, *spans.shape[:2], 1, 1))
    return islands._replace(genomes=islands.genomes._replace(pushes=pushes, spans=spans))


def best_first(islands: Islands) -> Islands:
    """The best of each wrong answer come first, unless they are far behind; then the rest."""
    leaders = jnp.argmin(islands.scores, axis=1, keepdims=True)
    scores, answers = (
        jnp.take_along_axis(values, leaders, 1)[:, 0]
        for values in (islands.scores, islands.answers)
    )
    rank = jnp.sum((answers == answers[:, None]) & (scores < scores[:, None]), axis=1)
    order = jnp.lexsort((scores, rank, scores > 3 * scores.min()))
    ordered = jax.tree.map(lambda leaf: leaf[order], islands)
    return ordered._replace(illegal=jnp.broadcast_to(islands.illegal.any(), order.shape))


def _trials(draws: Draws, islands: Islands) -> Genome:
    """One rival for each candidate: mostly a step of the evolution, and else a small edit."""
    shape, genomes = islands.scores.shape, islands.genomes
    rows = jnp.arange(shape[0])[:, None]
    entrants = draws.below(shape[1], _TOURNAMENT, *shape)
    winners = jnp.argmin(islands.scores[rows, entrants], axis=0, keepdims=True)
    leaders = jnp.take_along_axis(entrants, winners, 0)[0]
    plus, minus = draws.below(shape[1], 2, *shape)
    stride, crossover = 0.3 + 0.7 * draws.uniform(*shape), 1.5 * draws.uniform(*shape)

    def crossed(genes: Array) -> Array:
        step = genes[rows, leaders] - genes + genes[rows, plus] - genes[rows, minus]
        taken = draws.uniform(*genes.shape) < _like(crossover, genes)
        return genes + jnp.where(taken, _like(stride, genes) * step, 0)

    def kicked(genes: Array, size: Array) -> Array:
        chosen = draws.uniform(*genes.shape) * math.prod(genes.shape[2:]) < 2
        return genes + jnp.where(chosen, _like(size, genes) * draws.normal(*genes.shape), 0)

    pushes, kind = genomes.pushes, draws.uniform(*shape)
    size, reach = draws.log_uniform(1e-3, 2, *shape), jnp.abs(pushes).max(axis=(2, 3))
    edited = Genome(kicked(pushes, size * reach), *(kicked(g, 2 * size) for g in genomes[1:]))
    # Most of a cheap path is at the true means, so an arm or one of its stretches is put back.
    arm = jnp.arange(pushes.shape[3]) == draws.below(pushes.shape[3], *shape, 1, 1)
    restored = arm & (draws.uniform(*shape, pushes.shape[2], 1) < 0.6)
    simpler = genomes._replace(pushes=jnp.where(restored, 0, pushes))
    trials = _where(kind < 0.1, simpler, edited)
    trials = _where(kind < 0.25, trials, jax.tree.map(crossed, genomes))
    scale = jnp.where(draws.uniform(*shape) < 0.2, 1 - draws.log_uniform(1e-4, 0.3, *shape), 1)
    # Where nothing errs yet, the pushes wander in size too.
    lost = jnp.isinf(islands.scores).all(axis=1, keepdims=True)
    scale = jnp.where(lost, jnp.where(reach < 100, 1.3, 0.01), scale)
    return trials._replace(pushes=trials.pushes * _like(scale, pushes))


def _odd_numbers(count: int) -> Array:
    return jnp.cumprod(jnp.full(count, 3, jnp.int32), dtype=jnp.int32)


def _like(values: Array, genes: Array) -> Array:
    return values.reshape(values.shape + (1,) * (genes.ndim - values.ndim))


def _where(condition: Array, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(_like(condition, a), a, b), first, second)

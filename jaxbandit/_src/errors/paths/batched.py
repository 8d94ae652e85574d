"""The cheapest paths on which a batched rule errs, by gradient from many starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.algorithms.batched import Batched
from jaxbandit._src.errors.paths.batched_boundary import boundary_of
from jaxbandit._src.errors.paths.batched_cost import Contest, Path, errs, follow
from jaxbandit._src.errors.paths.batched_envelope import cost_of
from jaxbandit._src.errors.paths.batched_starts import (
    NUM_TRIES,
    draws_shape,
    hops_from,
    random_paths,
)
from jaxbandit._src.errors.paths.quasi_newton import descend, either, over_searches
from jaxbandit._src.families.family import variances_of
from jaxbandit._src.numerics.elementary import tiny
from jaxbandit._src.tasks.task import Task

#: A search stops sooner once all its starts have converged.
NUM_STARTS, NUM_STEPS = 128, 300
_NUM_ROUNDS = 4
#: A hop that gains less than this share has only met the same minimum again.
_GAIN = 1e-6


class BatchedPaths(NamedTuple):
    """What S starts reached. Each path ends on the boundary of the wrong answers.

    Attributes:
        rate: the least cost, and the one field with derivatives. It is infinite if no answer is
            wrong, and NaN if no path was found or the rule's shares were not valid on the way.
        rates: `(S,)`, infinite for a path that does not err.
        levels: `(S, B, K)`, the mean reward of each arm in each batch.
        shares: `(S, B, K)`, the split of each batch.
        directions: `(S, K)`, -1, 0 or 1: where each final mean must go for the answer to be wrong.
    """

    rate: Array
    rates: Array
    levels: Array
    shares: Array
    directions: Array


class Minima(NamedTuple):
    """Where S searches ended. A path's cost is infinite unless it `counts`."""

    pieces: Array
    points: Array
    paths: Path
    stationary: Array

    @property
    def cheapest(self) -> "Minima":
        """The one of least cost."""
        return jax.tree.map(lambda leaf: leaf[jnp.argmin(self.paths.cost)], self)


def batched_paths(
    key: Array,
    task: Task,
    means: Array,
    mask: Array,
    algorithm: Batched,
    num_starts: int = NUM_STARTS,
    num_steps: int = NUM_STEPS,
) -> BatchedPaths:
    """Search one screened instance, for a task and a rule that `has_smooth_paths`."""
    contest = Contest(task, means, mask, algorithm)
    frozen = lax.stop_gradient(contest)
    minima = search_paths(key, frozen, num_starts, num_steps, _NUM_ROUNDS)
    (piece, _, best, stationary), paths = minima.cheapest, minima.paths
    found = best.is_legal & (best.cost < jnp.inf)
    safe = ~jnp.any(task.pieces(frozen.means, mask).exists)
    rate = cost_of(contest, piece, best, stationary)
    return BatchedPaths(
        rate=jnp.where(safe, jnp.inf, rate * jnp.where(found | safe, 1, jnp.nan)),
        rates=jnp.where(best.is_legal, paths.cost, jnp.nan),
        levels=levels_of(frozen, paths),
        shares=paths.pulls / jnp.sum(paths.pulls, axis=-1, keepdims=True),
        directions=jnp.sign(paths.boundary.normal),
    )


def search_paths(
    key: Array, contest: Contest, num_starts: int, num_steps: int, num_rounds: int = 1
) -> Minima:
    """Descend from random starts. Each further round hops away from the cheapest minima.

    A hop is kept only if it beats all that went before, so the dearer minima stay on record.
    """
    draws = jax.random.uniform(key, (num_rounds, num_starts, *draws_shape(contest)), jnp.float32)
    ranked, count = ranked_pieces(contest)
    # Half of the starts take the pieces in turn, and the others favour the near ones.
    turns = jnp.arange(num_starts, dtype=jnp.int32)
    near = ((turns % -(-num_starts // 2) * 2 / num_starts) ** 3 * count).astype(jnp.int32)
    pieces = ranked[jnp.where(turns < jnp.maximum(count, num_starts // 2), turns, near) % count]

    @jax.jit
    def search(start: tuple[Array, Array, Array, Array]) -> Minima:
        draws, piece, parent, hops = start
        boundary = boundary_of(contest.task, contest.means, contest.mask, piece)
        unit = boundary.depth(variances_of(contest.task.family, contest.means)) ** 2

        def objective(variables: Array) -> tuple[Array, Path]:
            path = follow(contest, piece, variables)
            return log_cost(path.cost / unit), path

        starts = jnp.where(hops, hops_from(parent, draws), random_paths(draws, boundary.normal))
        end = descend(objective, starts, NUM_TRIES + num_steps)
        sound = (end.value < jnp.inf) & counts(contest, end.extra)
        path = end.extra._replace(cost=jnp.where(sound, end.extra.cost, jnp.inf))
        return Minima(piece, end.point, path, end.is_stationary)

    def one_round(kept: Minima, draws: Array) -> tuple[Minima, None]:
        least = jnp.min(kept.paths.cost)
        hops = jnp.full(num_starts, least < jnp.inf)
        parents = jnp.argsort(kept.paths.cost)[((turns / num_starts) ** 4 * num_starts).astype(int)]
        own = jnp.where(hops & (turns % 4 < 3), kept.pieces[parents], pieces)
        found = over_searches(search, (draws, own, kept.points[parents], hops), size)
        wins = ~hops | (found.paths.cost < (1 - _GAIN) * least)
        return jax.vmap(either)(wins, found, kept), None

    size = contest.num_variables
    like = jax.eval_shape(
        search, (draws[0, 0], pieces[0], jnp.zeros(size, contest.means.dtype), np.True_)
    )
    nothing = jax.tree.map(lambda x: jnp.zeros((num_starts, *x.shape), x.dtype), like)
    nothing = nothing._replace(paths=nothing.paths._replace(cost=nothing.paths.cost + jnp.inf))
    return lax.scan(one_round, nothing, draws)[0]


def ranked_pieces(contest: Contest) -> tuple[Array, Array]:
    """The pieces `(J,)`, those that exist first and the nearest first; and their number, or 1."""
    task, means, mask, _ = contest
    exists, variances = task.pieces(means, mask).exists, variances_of(task.family, means)
    pieces = jnp.arange(exists.size, dtype=jnp.int32)
    depths = jax.vmap(lambda piece: boundary_of(task, means, mask, piece).depth(variances))(pieces)
    count = jnp.maximum(jnp.sum(exists, dtype=jnp.int32), 1)
    return pieces[jnp.argsort(jnp.where(exists, depths, jnp.inf))], count


def counts(contest: Contest, path: Path) -> Array:
    """Whether a path errs, or shows the rule's shares not to be valid."""
    return errs(contest, path) | ~path.is_legal


def levels_of(contest: Contest, path: Path) -> Array:
    """The mean rewards `(..., B, K)`, which rounding must not take out of the range."""
    family = contest.task.family
    return jnp.clip(contest.means + path.shifts, family.lower, family.upper).astype(path.cost.dtype)


def log_cost(cost: Array) -> Array:
    """Finite at 0, which a rule reaches by never pulling an arm again."""
    return jnp.log(cost + tiny(cost) ** 0.5)

"""The cheapest paths on which a batched rule errs, by gradient from many starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.algorithms.batched import Batched
from jaxbandit._src.errors.paths.batched_boundary import boundary_of, variances_of
from jaxbandit._src.errors.paths.batched_cost import Contest, Path, errs, follow
from jaxbandit._src.errors.paths.batched_envelope import cost_of
from jaxbandit._src.errors.paths.quasi_newton import descend, over_searches
from jaxbandit._src.numerics.elementary import by_precision, tiny
from jaxbandit._src.tasks.task import Task

#: A search stops sooner once all its starts have converged.
NUM_STARTS, NUM_STEPS = 128, 300
#: Each start is the cheapest of this many random paths.
NUM_TRIES = 6
#: This share of the starts may pinch the means together. A pinch of 0 stays so.
_PINCHING = 0.4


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
    pieces, paths, stationary = search_paths(key, frozen, num_starts, num_steps)
    winner = jnp.argmin(paths.cost)
    best = jax.tree.map(lambda leaf: leaf[winner], paths)
    found = best.is_legal & (best.cost < jnp.inf)
    safe = ~jnp.any(task.pieces(frozen.means, mask).exists)
    rate = cost_of(contest, pieces[winner], best, stationary[winner])
    return BatchedPaths(
        rate=jnp.where(safe, jnp.inf, rate * jnp.where(found | safe, 1, jnp.nan)),
        rates=jnp.where(best.is_legal, paths.cost, jnp.nan),
        levels=levels_of(frozen, paths),
        shares=paths.pulls / jnp.sum(paths.pulls, axis=-1, keepdims=True),
        directions=jnp.sign(paths.boundary.normal),
    )


def search_paths(
    key: Array, contest: Contest, num_starts: int, num_steps: int
) -> tuple[Array, Path, Array]:
    """Each start's piece; its path, infinite unless it `counts`; and whether it is stationary."""
    draws = jax.random.uniform(key, (num_starts, *draws_shape(contest)), jnp.float32)
    ranked, count = ranked_pieces(contest)
    # Half of the starts take the pieces in turn, and the others favour the near ones.
    turns = jnp.arange(num_starts, dtype=jnp.int32)
    near = ((turns % -(-num_starts // 2) * 2 / num_starts) ** 3 * count).astype(jnp.int32)
    pieces = ranked[jnp.where(turns < jnp.maximum(count, num_starts // 2), turns, near) % count]

    def search(start: tuple[Array, Array]) -> tuple[Path, Array]:
        draws, piece = start
        boundary = boundary_of(contest.task, contest.means, contest.mask, piece)
        unit = boundary.depth(variances_of(contest.task.family, contest.means)) ** 2

        def objective(variables: Array) -> tuple[Array, Path]:
            path = follow(contest, piece, variables)
            return log_cost(path.cost / unit), path

        end = descend(objective, random_paths(draws, boundary.normal), NUM_TRIES + num_steps)
        stationary = jnp.max(jnp.abs(end.gradient)) < by_precision(unit, 1e-3, 1e-5)
        cost = jnp.where(
            (end.value < jnp.inf) & counts(contest, end.extra), end.extra.cost, jnp.inf
        )
        return end.extra._replace(cost=cost), stationary

    return pieces, *over_searches(search, (draws, pieces), contest.num_variables)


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


def draws_shape(contest: Contest) -> tuple[int, int, int]:
    """That of the uniform draws from which `random_paths` makes one search's starts."""
    return NUM_TRIES, 3, contest.num_variables


def random_paths(draws: Array, normal: Array) -> Array:
    """Variables `(D, n)`. Arms head for the piece by any amount and some stray, early or always."""
    draws = draws.astype(normal.dtype)
    pinching = draws[0, 0, 0] < _PINCHING

    def one(draws: Array) -> Array:
        slide, timing, spread = draws[:, 0]
        rows = draws[:, 1:].reshape(3, -1, normal.size + 1)
        speeds, strays, noise = rows[..., :-1]
        moves = 4 * jnp.maximum(speeds - 0.3, 0) ** 2 * jnp.sign(normal)
        moves += jnp.where(strays < 0.6, 2 * noise - 1, 0) * (0.1 + 3 * spread**3)
        pinches = jnp.where(pinching & (rows[0, :, -1] < 0.7), 0.6 + 0.9 * rows[1, :, -1], 0)
        moves = jnp.column_stack([moves, pinches])
        moves = jnp.where(timing > 0.7, moves[:1], moves)
        early = jnp.arange(len(moves), dtype=moves.dtype)[:, None] <= 3 * timing * len(moves)
        return jnp.append(2 * slide - 1, jnp.where(early, moves, 0))

    return jax.vmap(one)(draws)

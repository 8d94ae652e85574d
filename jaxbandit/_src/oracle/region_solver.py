"""Newton's matrix for the game of a task's regions, which the interior-point method solves.

A step visits each region once. That region's search goes on from where it last ended, and gives
its Hessian for nothing, so no derivative is traced and the program stays small.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.axes import take_arms
from jaxbandit._src.core.fixed_order import gather
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.tracing import for_a_kernel
from jaxbandit._src.families.family import Family, is_convex
from jaxbandit._src.games.game import Response, Solution
from jaxbandit._src.games.interior_point import (
    MAX_STEPS,
    Factor,
    NewtonPoint,
    dense_factor,
    solve_by_interior_point,
)
from jaxbandit._src.numerics.elementary import by_precision
from jaxbandit._src.oracle.allocation_game import RegionGame
from jaxbandit._src.regions.closest import WarmStart, expand
from jaxbandit._src.regions.polyhedra import Polyhedra, flat_family, over_regions, sum_of_metrics
from jaxbandit._src.tasks.task import most_moved

#: In float32 and float64. The last steps gain so much that most brackets end far narrower.
_AIMED_GAP = 4e-6, 1e-11
#: With no more means than this, all of them cost little more than two.
_FEW_MEANS = 4
#: Early on, a region's search ends at steps of this share of the duality's root. The error left is
#: the square.
_LOOSENESS = 0.1


class _Restricted(NamedTuple):
    """One region as an instance of its own, with an arm for each of the S means that it involves.

    Attributes:
        region: it does not exist unless it fits.
        arms: `(S,)`, whose weight each mean has.
    """

    family: Family
    means: Array
    region: Polyhedra
    arms: Array


def solve_regions(game: RegionGame) -> Solution:
    """Solve one game as far as rounding allows. The result has no derivatives."""
    dtype, groups = game.means.dtype, _groups(game)
    best = solve_by_interior_point(
        game,
        dtype,
        functools.partial(_expand, game, groups),
        [WarmStart(jnp.zeros_like(x.means), jnp.zeros_like(x.region.gaps)) for x in groups],
        aimed_gap=by_precision(dtype, *_AIMED_GAP),
        looseness=_LOOSENESS,
    )
    if is_convex(game.task.family, game.setting):
        return best
    # The searches may hop between local minima, which more steps would not mend.
    unsettled = best.steps >= MAX_STEPS
    return best._replace(shortfall=jnp.where(unsettled, Status.NOT_CERTIFIED.value, best.shortfall))


def _groups(game: RegionGame) -> list[_Restricted]:
    """The regions in one or two shapes. Each exists in just one of them.

    A kernel skips what no lane needs, so it gains from a shape for comparisons of two means,
    unless the task has said how large its regions are.
    """
    (_, rows, size), left = game.regions.normals.shape, game.regions
    known = most_moved(game.task, game.means)
    shapes, groups = [(rows, min(known or size, size))], []
    if for_a_kernel.value and not known and size > _FEW_MEANS:
        shapes.insert(0, (1, 2))
    for shape in shapes:
        cut = functools.partial(_restricted, game.task.family, game.means, shape=shape)
        groups.append(over_regions(cut, left))
        left = left._replace(exists=left.exists & ~groups[-1].region.exists)
    return groups


def _expand(
    game: RegionGame, groups: list[_Restricted], point: NewtonPoint, starts: list[WarmStart]
) -> tuple[Response, Factor, list[WarmStart]]:
    weights, mixture, stiffness, unit, looseness, afresh = point
    pulls, per_unit = game.per_cost(game.row_weights(weights))[0], 1 / unit

    def solve(
        part: _Restricted, own_pulls: Array, start: WarmStart, share: Array, stiff: Array
    ) -> Any:
        start = jax.tree.map(lambda x: jnp.where(afresh, 0, x), start)
        (_, prices, slack), bend, start = expand(
            *part[:3], own_pulls, game.setting, start, looseness
        )
        slopes = own_pulls * prices * per_unit
        return (share * per_unit) * bend + (stiff * slopes)[:, None] * slopes, prices, slack, start

    def visit(total: Array, item: Any) -> tuple[Array, Any]:
        part, start, earlier, *terms = item
        own_pulls, exists = gather(pulls, part.arms), part.region.exists
        zeros = jnp.zeros_like(own_pulls)
        block, prices, slack, start = lax.cond(
            exists,
            lambda: solve(part, own_pulls, start, *terms),
            lambda: (jnp.diag(zeros), zeros, zeros[0], start),
        )
        found = Response(
            _sum_by_arm(part.arms, game.means, prices), jnp.sum(own_pulls * prices), slack
        )
        found = jax.tree.map(functools.partial(jnp.where, exists), found, earlier)
        return _add_by_arm(part.arms, game.means, total, block), (found, start)

    def visit_all(group: _Restricted, total: Array, response: Response, start: WarmStart) -> Any:
        items = group, start, response, mixture, stiffness
        if not for_a_kernel.value:
            parts, found = jax.vmap(visit, (None, 0))(total, items)
            return jnp.sum(parts, axis=0), found
        scan = functools.partial(lax.scan, visit, total, items)
        if group is groups[0]:
            return scan()
        return lax.cond(jnp.any(group.region.exists), scan, lambda: (total, (response, start)))

    # A region that fits no group spoils the result.
    unknown = jnp.where(game.pieces.exists, jnp.nan, jnp.zeros_like(mixture))
    response = Response(jnp.tile(unknown[:, None], weights.size), unknown, unknown)
    matrix, ends = jnp.diag(jnp.zeros_like(weights)), []
    for group, start in zip(groups, starts, strict=True):
        matrix, (response, end) = visit_all(group, matrix, response, start)
        ends.append(end)
    return response._replace(prices=game.per_cost(response.prices)), dense_factor(matrix), ends


def _restricted(
    family: Family, means: Array, region: Polyhedra, shape: tuple[int, int]
) -> _Restricted:
    """One region with so many rows and means. With all the means, they stay in their places."""
    (rows, size), used, metrics = shape, region.normals != 0, means.size // len(means)
    family = flat_family(family, means)[0]
    if shape == used.shape:
        return _Restricted(family, means.ravel(), region, jnp.arange(size) // metrics)
    (kept, real_rows), (moved, real) = (
        _first(used.any(axis=1), rows),
        _first(used.any(axis=0), size),
    )
    fits = (jnp.sum(used.any(axis=1)) <= rows) & (jnp.sum(used.any(axis=0)) <= size)
    normals, offsets, gaps = region.normals, region.offsets, region.gaps
    if rows < len(normals):
        normals, offsets, gaps = (
            jnp.where(real_rows, gather(x, kept).T, 0).T for x in (normals, offsets, gaps)
        )
    normals = jnp.where(real, gather(normals.T, moved).T, 0)
    region = Polyhedra(normals, offsets, region.exists & fits, gaps, region.by_deviation)
    return _Restricted(
        take_arms(family, moved), gather(means.ravel(), moved), region, moved // metrics
    )


def _sum_by_arm(arms: Array, means: Array, values: Array) -> Array:
    """Add up values `(..., S)` into the K arms of the whole instance."""
    if len(arms) == means.size:
        return sum_of_metrics(values, len(means))
    return jnp.sum(values[..., None] * _chosen(arms, means), axis=-2)


def _add_by_arm(arms: Array, means: Array, total: Array, block: Array) -> Array:
    """Add a symmetric matrix `(S, S)` to a lower triangle `(K, K)`."""
    rows = _sum_by_arm(arms, means, block)
    if len(arms) == means.size:
        return jnp.tril(total + _sum_by_arm(arms, means, rows.T))
    for row, chosen in zip(rows, _chosen(arms, means), strict=True):
        total += row[:, None] * chosen
    return jnp.tril(total)


def _chosen(arms: Array, means: Array) -> Array:
    return (arms[:, None] == jnp.arange(len(means), dtype=arms.dtype)).astype(means.dtype)


def _first(flags: Array, count: int) -> tuple[Array, Array]:
    """The places of the first `count` flags that are set, with 0 for the rest; and which are."""
    chosen = flags & (jnp.cumsum(flags, dtype=jnp.int32) == 1 + jnp.arange(count)[:, None])
    places = jnp.sum(jnp.where(chosen, jnp.arange(flags.size, dtype=jnp.int32), 0), axis=1)
    return places.astype(jnp.int32), jnp.any(chosen, axis=1)

"""The default solver: for each task, the fastest method that closes the bracket."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._blocks import map_blocks
from jaxbandit.allocation.best_arm_newton import solve_best_arm
from jaxbandit.allocation.closed_forms import solve_half_space, solve_threshold_task
from jaxbandit.allocation.game import AllocationGame
from jaxbandit.maxmin import ProjectedGradient, Solution, solve_to_second_order
from jaxbandit.tasks import BestArm, HalfSpace, Positivity, Thresholding

_NEWTON_BLOCK = 1 << 15
_GENERAL_BLOCK = 1 << 12


def solve_games(games: AllocationGame, solver: ProjectedGradient | None) -> Solution:
    """Solve a flat batch of games, without derivatives."""
    dtype = games.means.dtype
    # A subclass may have changed the pieces, so only the exact types take the short cuts.
    kind = type(games.task)
    if solver is not None:
        one = functools.partial(solver.solve, dtype=dtype)
    elif kind in (Thresholding, Positivity):
        return jax.vmap(solve_threshold_task)(games)
    elif kind is BestArm and games.floor is None:
        return _solve_best_arms(games)
    elif kind is HalfSpace and games.floor is None:
        one = solve_half_space
    else:
        one = functools.partial(solve_to_second_order, dtype=dtype)
    _, num_pieces, arms_a_piece = games.pieces.arms.shape
    return map_blocks(jax.vmap(one), games, _GENERAL_BLOCK // (num_pieces * arms_a_piece))


def _solve_best_arms(games: AllocationGame) -> Solution:
    def solve_block(block: AllocationGame) -> Solution:
        family = block.task.family
        dispersion = jnp.broadcast_to(jnp.asarray(family.dispersion, dtype), block.means.shape)
        arrays: list[Array] = [block.means, block.mask, dispersion]
        if not arms_first:
            family = jax.tree.map(lambda leaf: leaf.reshape(len(leaf), -1), family)
            return solve_best_arm(family, *arrays, setting=games.setting, axis=1)
        family, arrays = jax.tree.map(jnp.transpose, (family, arrays))
        solution = solve_best_arm(family, *arrays, setting=games.setting, axis=0)
        return jax.tree.map(jnp.transpose, solution)

    dtype, (size, num_arms) = games.means.dtype, games.means.shape
    arms_first = size > num_arms
    return map_blocks(solve_block, games, _NEWTON_BLOCK // num_arms)

"""The linear system of a game's optimality conditions, for Newton steps and for derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve

from jaxbandit._src.core.fixed_order import sum_by_index
from jaxbandit._src.core.tracing import for_a_kernel
from jaxbandit._src.games.game import Game
from jaxbandit._src.numerics.elementary import dot, epsilon

#: Dense pieces are differentiated along so few weights at a time that they hold this many entries.
_ENTRIES_AT_ONCE = 1 << 20


class Step(NamedTuple):
    """The unknowns of the system, or its right-hand sides: `(K,)`, `(J,)` and a scalar."""

    arms: Array
    pieces: Array
    value: Array


class Linearisation(NamedTuple):
    """A game to second order, in the relative changes x = dw / w and in units of its value.

    Attributes:
        slopes: `(J, S)`, the matrix A of the costs' derivatives.
        curvature: `(J, S, S)`, each row's part of C, minus the Hessian of the mixed cost. If
            the pieces share a row, `(1, S, S)`.
    """

    slopes: Array
    curvature: Array


def linearise(game: Game, weights: Array, mixture: Array, scale: Array) -> Linearisation:
    """Differentiate each row's prices along each of its S weights."""
    rows = game.row_weights(weights)

    prices, linear = jax.linearize(lambda w: game.prices(w)[0] / scale, rows)

    def along(direction: Array) -> Array:
        return linear(rows * direction)

    directions = jnp.eye(rows.shape[-1], dtype=weights.dtype)
    held = jnp.where(game.pieces.exists[:, None], weights[game.pieces.arms], 0)
    if game.pieces.share_a_row:

        def bend(direction: Array) -> Array:
            return -jnp.sum(mixture[:, None] * held * along(direction), axis=0)

        # A kernel then has the code for one direction, and not for each.
        at_once = None if for_a_kernel.value else max(_ENTRIES_AT_ONCE // held.size, 1)
        return Linearisation(held * prices, lax.map(bend, directions, batch_size=at_once).T[None])
    if for_a_kernel.value and len(directions) > 2:
        changes = jnp.moveaxis(lax.map(along, directions), 0, -1)
    else:
        changes = jax.vmap(along, out_axes=-1)(directions)
    return Linearisation(held * prices, -(mixture[:, None] * held)[..., None] * changes)


def piece_sizes(game: Game, weights: Array, slopes: Array) -> Array:
    """The order of magnitude `(J,)` of each piece's share of the mixture, should it be active."""
    degrees = jnp.maximum(game.total_by_arm((slopes > 0).astype(slopes.dtype)), 1)
    shares = slopes / jnp.sum(slopes, axis=-1, keepdims=True)
    sizes = jnp.sum(shares * (weights / degrees)[game.pieces.arms], axis=-1)
    return jnp.where(game.pieces.exists, sizes, 1)


def solve_system(
    game: Game,
    weights: Array,
    model: Linearisation,
    right: Step,
    *,
    free: Array,
    active: Array,
    barrier: Array,
    compliance: Array,
    refinements: int,
) -> Step:
    """Solve for x on the `free` arms, dq on the `active` pieces, and dv:

        (C + diag(barrier)) x - A' dq   = right.arms
        -A x + dv - compliance * dq     = right.pieces
        weights . x                     = right.value

    A slightly softened system is factored, and iterative refinement removes the softening. That
    also copes with redundant pieces, whose shares of the mixture are not unique.
    """
    arms = game.pieces.arms
    softness = epsilon(weights) ** 0.5
    softest = softness / piece_sizes(game, weights, model.slopes)
    stiffness = jnp.where(active, 1 / jnp.maximum(compliance, softest), 0)
    moving = free[arms]
    slopes = jnp.where(moving & active[:, None], model.slopes, 0)
    curvature = jnp.where(moving[:, :, None] & moving[:, None, :], model.curvature, 0)
    if game.pieces.share_a_row:
        blocks = curvature + dot(slopes.T * stiffness, slopes)
    else:
        blocks = curvature + stiffness[:, None, None] * slopes[:, :, None] * slopes[:, None, :]
    invert = _factor(game, blocks, jnp.where(free, barrier + softness * weights, 1))

    def spread(by_piece: Array) -> Array:
        return game.total_by_arm(slopes * by_piece[:, None])

    def gather(x: Array) -> Array:
        return jnp.sum(slopes * x[arms], axis=-1)

    per_value = invert(spread(stiffness))

    def refine(_: Array, step: Step) -> Step:
        bent = game.total_by_arm(jnp.sum(curvature * step.arms[arms][:, None, :], axis=-1))
        on_arms = right.arms - (bent + barrier * step.arms - spread(step.pieces))
        on_pieces = right.pieces + gather(step.arms) - step.value + compliance * step.pieces
        on_pieces = jnp.where(active, on_pieces, 0)
        x = invert(jnp.where(free, on_arms - spread(stiffness * on_pieces), 0))
        missing = right.value - jnp.sum(weights * (step.arms + x))
        value = missing / jnp.sum(weights * per_value)
        x += value * per_value
        pieces = stiffness * (value - gather(x) - on_pieces)
        return Step(step.arms + x, step.pieces + pieces, step.value + value)

    return lax.fori_loop(0, refinements + 1, refine, jax.tree.map(jnp.zeros_like, right))


def _factor(game: Game, blocks: Array, diagonal: Array) -> Callable[[Array], Array]:
    """Factor the K x K matrix of the rows' blocks plus a diagonal.

    It is diagonal outside the hubs, so only their H x H Schur complement is dense.
    """
    arms, num_arms = game.pieces.arms, diagonal.size
    hubs = jnp.arange(num_arms) if game.pieces.hubs is None else game.pieces.hubs
    diagonal = diagonal + game.total_by_arm(jnp.diagonal(blocks, axis1=1, axis2=2))
    if hubs.size == 0:
        return lambda right: right / diagonal

    # Unit diagonal, since the weights span many orders of magnitude.
    unit = lax.rsqrt(diagonal)
    off_diagonal = ~jnp.eye(arms.shape[1], dtype=bool)
    blocks = jnp.where(off_diagonal, blocks * unit[arms][:, :, None] * unit[arms][:, None, :], 0)
    position = jnp.full(num_arms, hubs.size).at[hubs].set(jnp.arange(hubs.size))
    columns = _hub_columns(blocks, arms, position[arms], num_arms, hubs.size)
    border = columns.at[hubs].set(0)
    schur = jnp.eye(hubs.size, dtype=diagonal.dtype) + columns[hubs] - dot(border.T, border)
    factors = lu_factor(schur)

    def invert(right: Array) -> Array:
        right = right * unit
        on_hubs = lu_solve(factors, right[hubs] - dot(right, border))
        return unit * (right - dot(border, on_hubs)).at[hubs].set(on_hubs)

    return invert


def _hub_columns(
    blocks: Array, arms: Array, positions: Array, num_arms: int, num_hubs: int
) -> Array:
    """Add up the blocks into `(K, H)`. An arm that is no hub has the position H, and no column."""
    size = num_arms * num_hubs
    cells = arms[:, :, None] * num_hubs + positions[:, None, :]
    cells = jnp.where(positions[:, None, :] < num_hubs, cells, size)
    return sum_by_index(blocks, cells, size).reshape(num_arms, num_hubs)

"""What given weights achieve, and against which alternatives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.axes import batch_shape, flatten_array, unflatten
from jaxbandit._src.core.pytree import detach_unless
from jaxbandit._src.core.results import Result
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.validation import as_dtype, as_proportions
from jaxbandit._src.families.family import Setting
from jaxbandit._src.numerics.elementary import epsilon, negligible_weight, tiny
from jaxbandit._src.oracle.allocation_game import AllocationGame, make_game
from jaxbandit._src.tasks.instances import blank_unusable, check_setting, checked, flatten
from jaxbandit._src.tasks.task import Task


class Alternatives(Result):
    """The closest instance with another answer in each of the J pieces of a task.

    Attributes:
        means: `(..., J, K)`; NaN in a row that does not exist, and on masked arms.
        costs: `(..., J)`, sum_k w_k d_k; infinite in a row that does not exist.
        exists: `(..., J)`. Shapes are static, so some rows are padding.
    """

    means: Array
    costs: Array
    exists: Array

    @property
    def closest(self) -> Array:
        """`(..., K)`: the cheapest alternative of all."""
        cheapest = jnp.argmin(self.costs, axis=-1)[..., None, None]
        return jnp.take_along_axis(self.means, cheapest, axis=-2)[..., 0, :]


def static_difficulty(
    task: Task, means: Any, weights: Any, *, setting: Setting = "fixed_budget", mask: Any = None
) -> Array:
    """The difficulty of sampling in fixed proportions (Degenne 2023, Theorem 1).

    It is 1 / inf over alternatives lambda of sum_k w_k d_k, with d_k as in `oracle`.

    Args:
        task: the question.
        means: `(..., K)`.
        weights: `(..., K)`, non-negative and summing to 1 over the unmasked arms. A sum within 1%
            of that is divided out.
        setting: "fixed_budget" or "fixed_confidence".
        mask: `(..., K)` booleans, True for the arms that exist.

    Returns:
        `(...)`: infinite for a tied answer or if an arm that matters has no weight, and NaN for
        invalid means or weights, or a rate that the float type cannot hold.
    """
    return _static_difficulty(*_checked(task, means, weights, setting, mask), setting=setting)


def closest_alternatives(
    task: Task, means: Any, weights: Any, *, setting: Setting = "fixed_budget", mask: Any = None
) -> Alternatives:
    """The instances with another answer that given weights tell apart least well.

    The arguments are those of `static_difficulty`. The result is dense, J x K numbers an instance,
    and has no row for an invalid or tied one.
    """
    return _closest_alternatives(*_checked(task, means, weights, setting, mask), setting=setting)


def _checked(task: Task, means: Any, weights: Any, setting: Setting, mask: Any) -> tuple[Any, ...]:
    check_setting(setting)
    task, means, mask = checked(task, means, mask)
    weights = as_dtype(weights, means.dtype, "weights")
    if weights.shape[-1:] != means.shape[-1:]:
        raise ValueError(
            f"weights needs one entry an arm: got shape {weights.shape} for means {means.shape}"
        )
    return task, means, weights, mask


def _games(
    task: Task, means: Array, weights: Array, mask: Array | None, setting: Setting
) -> tuple[AllocationGame, Array, Array, tuple[int, ...]]:
    """A flat batch of games, with their weights, their statuses and the batch's shape."""
    shape = batch_shape(task, means, mask=mask, weights=weights)
    task, means, mask, status = flatten(task, means, mask, shape)
    weights = as_proportions(flatten_array(weights, shape, means.shape[-1]), mask)
    status = jnp.where(jnp.isnan(weights[:, 0]), Status.INVALID_INPUT.value, status)
    task, means, weights = detach_unless(status == Status.CONVERGED.value, (task, means, weights))
    games = jax.vmap(functools.partial(make_game, setting=setting))(task, means, mask, None)
    return games, weights, status, shape


@functools.partial(jax.jit, static_argnames="setting")
def _static_difficulty(
    task: Task, means: Array, weights: Array, mask: Array | None, *, setting: Setting
) -> Array:
    games, weights, status, shape = _games(task, means, weights, mask, setting)
    rates, vanishes = jax.vmap(_rate)(games, weights)
    sound = (rates > tiny(rates) / epsilon(rates)) & jnp.isfinite(rates) & ~vanishes
    difficulty = jnp.where(sound, 1 / jnp.where(sound, rates, 1), jnp.nan)
    return blank_unusable(status, jnp.where(vanishes, jnp.inf, difficulty)).reshape(shape)


def _rate(game: AllocationGame, weights: Array) -> tuple[Array, Array]:
    """The least cost, and whether it is 0 because arms without weight can change the answer."""
    response = game.respond(weights)
    rate = game.least(response.costs)
    unweighted = (game.mask & (weights == 0))[game.pieces.arms]
    # Those arms were given a negligible weight, whose cost then dwarfs what the others pay.
    stand_in = negligible_weight(rate) * jnp.sum(response.prices, axis=-1, where=unweighted)
    vanishes = jnp.any(game.pieces.exists & (response.costs < epsilon(rate) * stand_in))
    return rate, lax.stop_gradient(vanishes | ((rate == 0) & jnp.any(unweighted)))


@functools.partial(jax.jit, static_argnames="setting")
def _closest_alternatives(
    task: Task, means: Array, weights: Array, mask: Array | None, *, setting: Setting
) -> Alternatives:
    games, weights, status, shape = _games(task, means, weights, mask, setting)
    usable = status == Status.CONVERGED.value
    return unflatten(jax.vmap(_dense_alternatives)(games, weights, usable), shape)


def _dense_alternatives(game: AllocationGame, weights: Array, usable: Array) -> Alternatives:
    arms, exists = game.pieces.arms, game.pieces.exists & usable
    points = game.closest(game.row_weights(weights)).points
    dense = jax.vmap(lambda moved, point: game.means.at[moved].set(point))(arms, points)
    if game.pieces.joint is not None:
        dense = jnp.where(game.pieces.joint, game.means.at[arms].set(points), dense)
    return Alternatives(
        means=jnp.where(exists[:, None] & game.mask, dense, jnp.nan),
        costs=jnp.where(exists, game.respond(weights).costs, jnp.inf),
        exists=exists,
    )

"""What given weights achieve, and against which alternatives."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Real

from jaxbandit._src.core.axes import batch_shape, count_arms, flatten_array, like_means, unflatten
from jaxbandit._src.core.pytree import detach_unless
from jaxbandit._src.core.results import Result
from jaxbandit._src.core.shapes import ArrayLike
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.validation import as_dtype, as_proportions
from jaxbandit._src.families.family import Setting, dispersions, is_convex
from jaxbandit._src.numerics.elementary import epsilon, negligible_weight, tiny
from jaxbandit._src.numerics.scaling import no_derivative_where, reciprocal
from jaxbandit._src.oracle.allocation_game import Inputs, make_game
from jaxbandit._src.oracle.constraints import checked_request
from jaxbandit._src.oracle.several_answers import cheapest_answer
from jaxbandit._src.oracle.units import rescale
from jaxbandit._src.runtime.widening import keeping_digits
from jaxbandit._src.tasks.half_space import HalfSpace
from jaxbandit._src.tasks.instances import blank_unusable, check_setting, checked, flatten
from jaxbandit._src.tasks.task import (
    Task,
    can_be_safe,
    defends_one_answer,
    is_solved_by_regions,
    keeps_all,
)

#: The shares of a cost that a search may leave open, and that rounding may leave in doubt
#: where a half-space takes an arm almost to the end of its range.
_MOST_OPEN, _MOST_ROUNDING = 1e-3, 1e-4


class Alternatives(Result):
    """The closest instance with another answer in each of the P pieces of a task.

    Attributes:
        means: with a further axis for several metrics; NaN in a row that does not exist, and on
            masked arms.
        costs: sum_k w_k d_k; infinite in a row that does not exist.
        exists: shapes are static, so some rows are padding. Where floats hold no cost at all,
            padding cannot be told from the rest, and all rows exist and are NaN.
    """

    means: Float[Array, "*batch P K"]
    costs: Float[Array, "*batch P"]
    exists: Bool[Array, "*batch P"]

    @property
    def closest(self) -> Float[Array, "*batch K"]:
        """The cheapest alternative of all."""
        axis, cheapest = self.costs.ndim - 1, jnp.argmin(self.costs, axis=-1)
        cheapest = jnp.expand_dims(cheapest, range(axis, self.means.ndim))
        return jnp.take_along_axis(self.means, cheapest, axis).squeeze(axis)


@keeping_digits
def static_difficulty(
    task: Task,
    means: Real[ArrayLike, "*#batch K"],
    weights: Real[ArrayLike, "*#batch K"],
    *,
    setting: Setting = "fixed_budget",
    mask: Bool[ArrayLike, "*#batch K"] | None = None,
    costs: Real[ArrayLike, "*#batch #K"] | None = None,
) -> Float[Array, "*batch"]:
    """The difficulty of sampling in fixed proportions.

    It is 1 / inf over alternatives lambda of sum_k w_k d_k, with d_k as in `oracle`.

    Args:
        task: the question.
        means: as for `oracle`.
        weights: non-negative and summing to 1 over the unmasked arms. A sum within 1% of that is
            divided out.
        setting: "fixed_budget" or "fixed_confidence".
        mask: True for the arms that exist.
        costs: the cost of one pull of each arm. The weights are then shares of the spending, and
            the result is in units of cost.

    Returns:
        It is infinite for a tied answer or if an arm that matters has no weight, and NaN for
        invalid means or weights, or a rate that the float type cannot hold.

    Examples:
        >>> import jaxbandit as jb
        >>> task = jb.BestArm(jb.Gaussian())
        >>> round(float(jb.static_difficulty(task, [1.0, 0.0], [0.8, 0.2])), 3)
        12.5

    References:
        Degenne (2023), *On the Existence of a Complexity in Fixed Budget Bandit Identification*,
        Theorem 1.
    """
    if costs is None:
        return _for_each(_static_difficulty, task, means, weights, mask, setting)
    task, means, mask = checked(task, means, mask, metrics=True)
    weights = as_dtype(weights, means.dtype, "weights")
    batch_shape(task, means, weights=weights)
    costs = checked_request(task, means, mask, 0, None, costs).costs
    assert costs is not None
    real = jnp.ones(count_arms(task, means), bool) & (True if mask is None else mask)
    valid = (costs > 0) & (costs < jnp.inf)
    pulls = as_proportions(weights, real) / jnp.where(valid, costs, 1)
    total = jnp.sum(pulls, axis=-1)
    shares = jnp.where(valid | ~real, pulls / total[..., None], jnp.nan)
    return _for_each(_static_difficulty, task, means, shares, mask, setting) / total


@keeping_digits
def closest_alternatives(
    task: Task,
    means: Real[ArrayLike, "*#batch K"],
    weights: Real[ArrayLike, "*#batch K"],
    *,
    setting: Setting = "fixed_budget",
    mask: Bool[ArrayLike, "*#batch K"] | None = None,
) -> Alternatives:
    """The instances with another answer that given weights tell apart least well.

    In each piece of the task, that is the lambda with the least sum_k w_k d_k. The arguments are
    those of `static_difficulty`. Where several answers are right, at fixed confidence they refute
    the one that the weights prove soonest.

    The result is dense, P x K numbers an instance, and has no row for an invalid or tied one. A
    row that the float type cannot hold is NaN.

    Examples:
        >>> import jaxbandit as jb
        >>> found = jb.closest_alternatives(jb.BestArm(jb.Gaussian()), [1.0, 0.0], [0.75, 0.25])
        >>> [round(float(mean), 3) for mean in found.closest]
        [0.75, 0.75]

    References:
        Degenne (2023), *On the Existence of a Complexity in Fixed Budget Bandit Identification*,
        Theorem 1.
    """
    return _for_each(_closest_alternatives, task, means, weights, mask, setting)


def _for_each(
    one: Callable[..., Any], task: Task, means: Any, weights: Any, mask: Any, setting: Setting
) -> Any:
    """Check the arguments, and apply a function of one screened instance to the batch."""
    check_setting(setting)
    task, means, mask = checked(task, means, mask, metrics=True)
    weights = as_dtype(weights, means.dtype, "weights")
    if weights.shape[-1:] != (count_arms(task, means),):
        raise ValueError(
            f"weights needs one entry an arm: got shape {weights.shape} for means {means.shape}"
        )
    return _map_instances(one, task, means, weights, mask, setting)


@functools.partial(jax.jit, static_argnames=("one", "setting"))
def _map_instances(
    one: Callable[..., Any], task: Task, means: Array, weights: Array, mask: Any, setting: Setting
) -> Any:
    shape = batch_shape(task, means, mask=mask, weights=weights)
    task, means, mask, status = flatten(task, means, mask, shape)
    weights = as_proportions(flatten_array(weights, shape, mask.shape[-1]), mask)
    status = jnp.where(jnp.isnan(weights[:, 0]), Status.INVALID_INPUT.value, status)
    if defends_one_answer(task, setting):
        answers = jax.vmap(cheapest_answer)(Inputs(task, means, mask), weights)
        task = jax.vmap(type(task).defending)(task, answers)
    inputs = detach_unless(status == Status.CONVERGED.value, (task, means, weights))
    return unflatten(jax.vmap(functools.partial(one, setting))(*inputs, mask, status), shape)


def _most_unproved(task: Task, setting: Setting) -> float | None:
    """The share of a cost that may be left unproved before it is withheld, if there is a limit."""
    if is_solved_by_regions(task):  # A search may fail, and has one start if it is not convex.
        return _MOST_OPEN
    convex = is_convex(task.family, setting)
    if keeps_all(task, HalfSpace):  # Its global search is better than what it can prove.
        return _MOST_ROUNDING if convex else None
    return None if convex else _MOST_OPEN


def _static_difficulty(
    setting: Setting, task: Task, means: Array, weights: Array, mask: Array, status: Array
) -> Array:
    def rate(task: Task, means: Array, weights: Array, mask: Array) -> Array:
        """The least cost: 0 if arms without weight can change the answer, NaN if it is lost."""
        rescaled = rescale(task, means)
        game = make_game(*rescaled[:2], mask, None, setting=setting)
        prices, costs, _ = response = game.respond(weights)
        least, exists = game.least(costs), game.pieces.exists
        unweighted = (mask & (weights == 0))[game.pieces.arms]
        # Those arms were given a negligible weight, whose cost then dwarfs what the others pay.
        stand_in = negligible_weight(least) * jnp.sum(prices, axis=-1, where=unweighted)
        vanishes = jnp.any(exists & (costs < epsilon(least) * stand_in))
        vanishes |= (least == 0) & jnp.any(unweighted) & rescaled.holds(jnp.ones_like(least), mask)
        # A price that overflowed may still be the cheapest, once it is weighted.
        heaviest = jnp.maximum(dispersions(game.task.family, means), 1)
        heaviest = heaviest.reshape(mask.size, -1).max(axis=1) / weights
        hidden = jnp.isinf(prices) & (least * heaviest > 1 / tiny(least))[game.pieces.arms]
        sound = (
            rescaled.holds(least, mask)
            & (least < 1 / tiny(least))
            & ~jnp.any(exists[:, None] & hidden)
        )
        if share := _most_unproved(task, setting):
            sound &= game.least(response.proved_costs) >= least * (1 - share)
        return jnp.where(vanishes, 0, jnp.where(sound, least, jnp.nan))

    inputs = task, means, weights
    safe = jnp.array(False)
    if can_be_safe(task):
        safe = ~jnp.any(task.pieces(lax.stop_gradient(means), mask).exists)
        inputs = detach_unless(~safe, inputs)
    difficulty = reciprocal(rate, *inputs, mask)
    smooth = rescale(task, means).holds_derivatives(1 / difficulty, inputs)
    difficulty = no_derivative_where(~smooth, difficulty, inputs)
    return blank_unusable(status, jnp.where(safe, 0, difficulty))


def _closest_alternatives(
    setting: Setting, task: Task, means: Array, weights: Array, mask: Array, status: Array
) -> Alternatives:
    rescaled = rescale(task, means)
    game = make_game(*rescaled[:2], mask, None, setting=setting)
    arms, exists = game.pieces.arms, game.pieces.exists & (status == Status.CONVERGED.value)
    closest, costs = game.priced(weights)
    dense = game.alternatives(means, closest.points * (1 / rescaled.factor))
    # An arm without weight moves for nothing, so that a cost may be as small as it likes.
    judged = jnp.where(jnp.any(weights[arms] == 0, axis=-1, where=mask[arms]), 1, costs)
    sound = jax.vmap(rescaled.holds, (0, None))(judged, mask)
    # In a region that is not convex, a local minimum is all that is promised.
    local = is_solved_by_regions(task) and not is_convex(task.family, setting)
    if (share := _most_unproved(task, setting)) and closest.slack is not None and not local:
        sound &= closest.slack <= share * judged
    # With every cost lost, so may be the gaps that say which pieces there are.
    exists |= jnp.any(exists) & ~jnp.any(exists & sound)
    sound &= game.pieces.exists
    return Alternatives(
        means=jnp.where(like_means((exists & sound)[:, None] & mask, task), dense, jnp.nan),
        costs=jnp.where(exists, jnp.where(sound, costs, jnp.nan), jnp.inf),
        exists=exists,
    )

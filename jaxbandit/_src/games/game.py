"""The game max_w min_j g_j(w), and the bracket that any weights and mixture put on its value."""

import abc
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from jaxbandit._src.core.fixed_order import gather, sum_by_index
from jaxbandit._src.core.pieces import Pieces
from jaxbandit._src.core.pytree import Node
from jaxbandit._src.core.shapes import ArrayLike
from jaxbandit._src.core.status import Status
from jaxbandit._src.numerics.elementary import (
    by_precision,
    epsilon,
    left_of_one,
    negligible_weight,
    tiny,
)
from jaxbandit._src.numerics.scaling import keeps_digits
from jaxbandit._src.runtime.reductions import max_or_nan, min_or_nan

T = TypeVar("T")

#: Each end of a bracket is moved outwards by this many units of rounding.
ROUNDING_ALLOWANCE = 16


class Response(NamedTuple):
    """The pieces' answer to some weights.

    Attributes:
        prices: `(J, S)`, the gradient of each piece's cost in the weights of its arms.
        costs: `(J,)`, g_j.
        slack: `(J,)`, the most by which an inexact inner minimum leaves each cost off.
    """

    prices: Array
    costs: Array
    slack: Array

    @property
    def proved_costs(self) -> Array:
        """`(J,)`, lower bounds on the costs."""
        return jnp.maximum(self.costs - self.slack, 0)


class Solution(NamedTuple):
    """Where a solver stopped: lower <= the game's value <= upper, up to rounding.

    Attributes:
        weights: they guarantee `lower`.
        mixture: it holds all weights to `upper`.
        value: the best estimate of the game's value.
        lower: at most the value.
        upper: at least the value.
        steps: how many steps were taken.
        shortfall: the `Status` code to report if the bracket is too wide.
    """

    weights: Float[Array, "*batch K"]
    mixture: Float[Array, "*batch J"]
    value: Float[Array, "*batch"]
    lower: Float[Array, "*batch"]
    upper: Float[Array, "*batch"]
    steps: Int[Array, "*batch"]
    shortfall: Int[Array, "*batch"]

    @property
    def gap(self) -> Array:
        """The bracket's relative width."""
        return self.upper / self.lower - 1

    def stalled_if(self, stalled: Array | bool) -> "Solution":
        """Where more steps would not help, blame rounding instead of the step limit."""
        stalled &= self.shortfall == Status.STEP_LIMIT.value
        return self._replace(
            shortfall=jnp.where(stalled, Status.PRECISION_LIMIT.value, self.shortfall)
        )

    def widened(self) -> "Solution":
        """The same, with room for rounding at both ends."""
        allowance = ROUNDING_ALLOWANCE * epsilon(self.lower)
        lower = jnp.minimum(self.lower, self.upper) * (1 - allowance)
        upper = jnp.maximum(self.lower, self.upper) * (1 + allowance)
        return self._replace(value=jnp.clip(self.value, lower, upper), lower=lower, upper=upper)


class Game(Node, abc.ABC):
    """Maximise min_j g_j(w) over the simplex, each g_j being a minimum of linear functions of w.

    A subclass adds its data as fields, in which the solution can be differentiated, and writes
    `prices`.

    Attributes:
        pieces: which weights each g_j depends on.
        mask: the arms that may have weight.
        floor: the least weight of each of them, or None for 0.
    """

    pieces: Pieces
    mask: Bool[Array, " K"]
    floor: Float[Array, "*#K"] | None

    @abc.abstractmethod
    def prices(
        self, weights: Float[Array, "J S"]
    ) -> tuple[Float[Array, "J S"], Float[Array, " J"] | None]:
        """The minimising linear functions at the positive weights of each row's arms.

        Also return by how much each may miss the minimum, or None if they are exact.
        """

    @property
    def least_weight(self) -> Array | float:
        """The floor `(K,)`, which is 0 on masked arms; or the number 0."""
        return 0.0 if self.floor is None else jnp.where(self.mask, self.floor, 0)

    def row_weights(self, weights: Array) -> Array:
        """The weights `(J, S)` of each row's arms, made positive."""
        positive = jnp.where(weights > 0, weights, negligible_weight(weights))
        return gather(jnp.where(self.mask, positive, 1), self.pieces.arms)

    def respond(self, weights: Float[Array, " K"]) -> Response:
        """Find each piece's cost at the weights."""
        prices, slack = self.prices(self.row_weights(weights))
        chex.assert_shape(prices, (None, self.pieces.arms.shape[-1]))
        costs = self.costs(weights, prices)
        return Response(prices, costs, jnp.zeros_like(costs) if slack is None else slack)

    def costs(self, weights: Array, prices: Array) -> Array:
        """What each piece `(J,)` costs at these prices."""
        return self._joined(jnp.sum(gather(weights, self.pieces.arms) * prices, axis=-1))

    def _joined(self, rows: Array) -> Array:
        joint = self.pieces.joint
        return rows if joint is None else jnp.where(joint, jnp.sum(rows), rows)

    def least(self, costs: Array) -> Array:
        """The minimum over the pieces that exist."""
        return min_or_nan(jnp.where(self.pieces.exists, costs, jnp.inf))

    def total_by_arm(self, entries: Array) -> Array:
        """Add up entries `(J, S)` into their arms, `(K,)`."""
        if self.pieces.share_a_row:
            entries = jnp.sum(entries, axis=0, keepdims=True)
        return sum_by_index(entries, self.pieces.arms, self.mask.size)

    def gains(self, prices: Array, mixture: Array) -> Array:
        """What each arm `(K,)` earns against a mixture `(J,)` of the pieces."""
        return jnp.where(self.mask, self.total_by_arm(self._joined(mixture)[:, None] * prices), 0)

    def spare_weight(self, dtype: DTypeLike) -> Array:
        """What is left to share once every arm has its floor."""
        return (
            jnp.ones((), dtype)
            if self.floor is None
            else left_of_one(jnp.asarray(self.least_weight))
        )

    def bracket(self, weights: Array, mixture: Array, response: Response) -> Solution:
        """What normalised weights and a normalised mixture prove. `response` is the weights'."""
        gains = self.gains(response.prices, mixture)
        upper = max_or_nan(gains)
        if self.floor is not None:
            upper = jnp.sum(self.least_weight * gains) + self.spare_weight(gains.dtype) * upper
        value, slack = (jnp.sum(mixture * part) for part in (response.costs, response.slack))
        # The slack is that of these weights. Others may put more on the arm whose price is off.
        upper += jnp.where(slack > 0, slack * jnp.fmax(upper / value, 1), slack)
        lower = self.least(response.proved_costs)
        # An inner minimum that is open by more than rounding is the first thing to report.
        rounding = epsilon(lower) ** 0.5
        unproved = lower < self.least(response.costs) * (1 - rounding)
        unproved |= slack > rounding * value
        shortfall = jnp.where(unproved, Status.NOT_CERTIFIED.value, Status.STEP_LIMIT.value)
        return Solution(
            weights, mixture, value, lower, upper, jnp.int32(0), shortfall.astype(jnp.int32)
        )

    def value_change(self, change: Self, weights: Array, mixture: Array, value: Array) -> Array:
        """The derivative of the value along a tangent of the game, at its saddle point.

        By the envelope theorem only the game's own change counts, so no system is solved.
        """

        def mixed_cost(changed: Game) -> tuple[Array, Array]:
            response = changed.respond(weights)
            return jnp.sum(mixture * response.costs), response.prices

        _, slope, prices = jax.jvp(mixed_cost, (self,), (change,), has_aux=True)
        return slope + self.floor_change(change, prices, mixture)

    def floor_change(self, change: Self, prices: Array, mixture: Array) -> Array | float:
        """The part of `value_change` that is due to the floor."""
        if change.floor is None:
            return 0
        gains = self.gains(prices, mixture)
        return jnp.sum(change.floor * (gains - gains[jnp.argmax(gains)]), where=self.mask)

    def unsolved(self, dtype: DTypeLike) -> Solution:
        """Even weights and mixture, with the empty claim 0 <= value <= infinity."""
        weights, mixture = (flags.astype(dtype) for flags in (self.mask, self.pieces.exists))
        zero = jnp.zeros((), dtype)
        return Solution(
            self.least_weight + self.spare_weight(dtype) * weights / jnp.sum(weights),
            mixture / jnp.sum(mixture),
            zero,
            zero,
            zero + jnp.inf,
            jnp.int32(0),
            jnp.int32(Status.PRECISION_LIMIT),
        )


def tighten(best: Solution, new: Solution) -> Solution:
    """Keep the better side of each bracket, and count a step. A NaN is never better."""
    raises, lowers = new.lower >= best.lower, new.upper <= best.upper
    return Solution(
        weights=jnp.where(raises, new.weights, best.weights),
        mixture=jnp.where(lowers, new.mixture, best.mixture),
        value=jnp.where(raises | lowers, new.value, best.value),
        lower=jnp.where(raises, new.lower, best.lower),
        upper=jnp.where(lowers, new.upper, best.upper),
        steps=best.steps + 1,
        shortfall=jnp.where(raises, new.shortfall, best.shortfall),
    )


def limit_reached(steps: Array, max_steps: int) -> Array:
    """The `shortfall` of a method that stops early only when rounding has won."""
    code = jnp.where(steps < max_steps, Status.PRECISION_LIMIT.value, Status.STEP_LIMIT.value)
    return code.astype(jnp.int32)


def project(
    scores: Float[Array, " K"], mask: Bool[Array, " K"], floor: Float[ArrayLike, "..."] | None
) -> Float[Array, " K"]:
    """Project non-negative scores on the floored simplex, in the KL geometry.

    The result is max(floor, c * scores) on the unmasked arms, with c such that it sums to 1. The
    floor is one for all arms or one for each.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jaxbandit import maxmin
        >>> weights = maxmin.project(jnp.array([6.0, 2.0, 0.0]), jnp.ones(3, bool), 0.2)
        >>> [round(float(weight), 3) for weight in weights]
        [0.6, 0.2, 0.2]
    """
    scores = jnp.where(mask, scores, 0)
    if floor is None:
        return scores / jnp.sum(scores)
    floor = jnp.where(mask, jnp.asarray(floor, scores.dtype), 0)
    given = scores, floor, left_of_one(floor)
    scale = scale_over_floors(*lax.stop_gradient(given), jnp.sum)
    # The loop has no derivative, so its last step is taken again.
    weight, score = _above_floors(scale, *given, jnp.sum)
    scale = jnp.where(score > 0, weight / jnp.where(score > 0, score, 1), scale)
    return jnp.maximum(floor, scale * scores)


def scale_over_floors(scores: T, floors: T, spare: Array, total: Callable[[T], Array]) -> Array:
    """The c of `project`, for any layout of the arms that `total` adds up.

    `spare` is what the floors leave of 1. Each step scales the arms that are still above their
    floors so that they use it up, and c falls until no more arms sink.
    """

    def lower(state: tuple[Array, Array]) -> tuple[Array, Array]:
        scale = state[0]
        trial = jnp.divide(*_above_floors(scale, scores, floors, spare, total))
        return jnp.where(trial < scale, trial, scale), trial < scale

    start = jnp.where(spare > 0, jnp.inf, jnp.zeros_like(spare))
    return lax.while_loop(lambda state: jnp.any(state[1]), lower, (start, start > 0))[0]


def _above_floors(
    scale: Array, scores: T, floors: T, spare: Array, total: Callable[[T], Array]
) -> tuple[Array, Array]:
    """The weight that is left for the arms above their floors, and the sum of their scores."""
    above = jax.tree.map(lambda score, floor: scale * score > floor, scores, floors)
    least, score = (
        total(jax.tree.map(lambda kept, x: jnp.where(kept, x, 0), above, each))
        for each in (floors, scores)
    )
    return spare + least, score


def default_tolerance(like: Float[Array, "..."] | DTypeLike) -> float:
    """The relative width within which a bracket counts as closed, for an array or a float type.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jaxbandit import maxmin
        >>> maxmin.default_tolerance(jnp.float32)
        3e-05
    """
    return by_precision(like, 3e-5, 1e-9)


def is_representable(solution: Solution) -> Array:
    """Whether the value is far enough from underflow and overflow for the bracket to be sound."""
    finite = jnp.all(jnp.isfinite(solution.weights), axis=-1) & jnp.isfinite(solution.value)
    return finite & keeps_digits(solution.upper) & (solution.upper < 1 / tiny(solution.upper))


def solution_status(solution: Solution, tolerance: Float[Array, ""] | float) -> Int[Array, ""]:
    """The `Status` code of a `widened` solution: converged if upper / lower - 1 <= tolerance.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jaxbandit import maxmin
        >>> one, steps = jnp.ones(()), jnp.int32(0)
        >>> exact = maxmin.Solution(one[None], one[None], one, one, one, steps, shortfall=steps + 3)
        >>> [int(maxmin.solution_status(exact.widened(), width)) for width in (1e-3, 1e-9)]
        [0, 4]
    """
    at_rounding = solution.gap < 8 * ROUNDING_ALLOWANCE * epsilon(solution.lower)
    status = jnp.where(at_rounding, Status.PRECISION_LIMIT.value, solution.shortfall)
    status = jnp.where(solution.gap <= tolerance, Status.CONVERGED.value, status)
    return jnp.where(is_representable(solution), status, Status.PRECISION_LIMIT.value)

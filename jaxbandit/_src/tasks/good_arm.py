"""Identification of any arm that is nearly the best."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Real

from jaxbandit._src.core.capabilities import errors_are_pieces, exact_answer
from jaxbandit._src.core.pieces import Closest, Pieces, Regions
from jaxbandit._src.core.pytree import parameter
from jaxbandit._src.core.shapes import Parameter
from jaxbandit._src.core.validation import check_length
from jaxbandit._src.families.family import (
    Family,
    Move,
    Setting,
    differs_only_in_dispersion,
    dispersions,
    traits_of,
)
from jaxbandit._src.numerics.elementary import epsilon
from jaxbandit._src.numerics.roots import differentiable_root
from jaxbandit._src.regions.polyhedra import check_size
from jaxbandit._src.runtime.reductions import arm_max
from jaxbandit._src.tasks.inequalities import half_spaces, reaches
from jaxbandit._src.tasks.pairs import closest_leads, pairs_with, shift_to_join
from jaxbandit._src.tasks.task import Comparison, Task

#: At fixed budget each of K pieces moves all K arms.
MAX_ARMS_AT_FIXED_BUDGET = 4096
#: Rounding may stretch epsilon by at most this share.
_MOST_STRETCH = 1e-3


def within(tolerance: Array, values: Array, mask: Array) -> Array:
    """Which values lie within a tolerance of the largest. 0.7 is within 0.1 of 0.8."""
    best = arm_max(values, mask)
    rounding = epsilon(values) / 2 * (jnp.abs(best) + jnp.abs(values) + tolerance)
    near = best - values <= tolerance + jnp.minimum(rounding, _MOST_STRETCH * tolerance)
    return mask & near & ((tolerance > 0) | (values == best))  # A gap may underflow to 0.


class WithinEpsilon(Task):
    """What the tasks share that ask which arms are nearly the best."""

    epsilon: Real[Parameter, "*#batch"] = parameter()

    min_arms = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_length("epsilon", self.epsilon)

    def is_valid(self, means: Array, mask: Array) -> Array:
        return jnp.asarray(self.epsilon >= 0)


class _NearlyBest(WithinEpsilon):
    """What `GoodArm` shares with the defence of one of its answers."""

    def is_correct(self, answer: Array, means: Array, mask: Array) -> Array:
        return jnp.take(within(self.epsilon, means, mask), answer, fill_value=False) & (answer >= 0)

    def is_tied(self, means: Array, mask: Array) -> Array:
        return (self.epsilon == 0) & (jnp.sum(mask & (means == arm_max(means, mask))) > 1)


@errors_are_pieces.declare
@exact_answer.declare
class GoodArm(_NearlyBest):
    """Which arm is within `epsilon` of the best? The answer is the index of any such arm.

    At fixed budget the empirical best is recommended, and piece j makes bad arm j the best. At
    fixed confidence each right answer has its own game, where arm j rises `epsilon` above it.

    Args:
        family: the arms' family.
        epsilon: at least 0: a scalar, or an array that broadcasts against the batch axes of the
            means. With any positive one, tied means have a finite difficulty.

    References:
        Degenne and Koolen (2019).

    Examples:
        >>> import jaxbandit as jb
        >>> task = jb.GoodArm(jb.Gaussian(), 0.5)
        >>> round(float(jb.oracle(task, [1.0, 1.0], setting="fixed_confidence").difficulty), 2)
        32.0
    """

    name = "good_arm"

    def describe_comparison(self) -> Comparison:
        return Comparison(picks=1, tolerance=self.epsilon)

    def deciding_gaps(self, means: np.ndarray) -> np.ndarray:
        gaps = np.fmax.reduce(means, axis=-1, keepdims=True) - means
        return np.fmax(gaps, np.expand_dims(self.epsilon, -1))

    def answer(self, means: Array, mask: Array) -> Array:
        return jnp.argmax(jnp.where(mask, means, -jnp.inf)).astype(jnp.int32)

    def defending(self, answer: Array) -> Task:
        arm = answer.astype(jax.typeof(self.epsilon).dtype)
        return DefendedArm(self.family, self.epsilon, arm)

    def wrong_regions(self, means: Array, mask: Array) -> Regions:
        check_size(mask.size, mask.size, mask.size)
        arms = jnp.arange(mask.size)
        normals = reaches(arms[:, None], arms, means) * mask[:, None]
        return Regions(normals, 0, mask & ~within(self.epsilon, means, mask))

    def pieces(self, means: Array, mask: Array) -> Pieces:
        if means.size > MAX_ARMS_AT_FIXED_BUDGET:
            raise ValueError(
                f"at fixed budget GoodArm is limited to {MAX_ARMS_AT_FIXED_BUDGET:,} arms, and "
                f"there are {means.size:,}. Fixed confidence and BestArm have no such limit"
            )
        arms = jnp.arange(means.size, dtype=jnp.int32)[None]
        return Pieces(arms, mask & ~within(self.epsilon, means, mask))

    def closest(
        self, means: Array, mask: Array, arms: Array, weights: Array, setting: Setting
    ) -> Closest:
        if setting != "fixed_budget":
            raise ValueError("at fixed confidence the pieces are those of `defending(answer)`")
        dispersion, start = dispersions(self.family, means), self.family.point(means)
        rise = _pooled_moves if differs_only_in_dispersion(self.family) else _rooted_moves
        moves = rise(self.family, means, mask, jnp.where(mask, weights[0] / dispersion, 0))
        prices = self.family.divergence(start, moves, setting) / dispersion
        moved = moves.shift != 0
        return Closest(jnp.where(moved, moves.end.mean, means), jnp.where(moved, prices, 0))


@errors_are_pieces.declare
class DefendedArm(_NearlyBest):
    """Is this one arm within `epsilon` of the best? Piece j lifts arm j that far above it."""

    arm: Real[Parameter, "*#batch"] = parameter()

    def answer(self, means: Array, mask: Array) -> Array:
        return jnp.asarray(lax.stop_gradient(self.arm)).astype(jnp.int32)

    def wrong_regions(self, means: Array, mask: Array) -> Regions:
        arms, own = jnp.arange(mask.size), self.answer(means, mask)
        return half_spaces(reaches(arms, own, means), self.epsilon, mask & (arms != own))

    def pieces(self, means: Array, mask: Array) -> Pieces:
        arm = self.answer(means, mask)
        lower = jnp.broadcast_to(self.family.lower, means.shape)[arm]
        pairs = pairs_with(arm, mask)
        return pairs._replace(exists=pairs.exists & (lower + self.epsilon < self.family.upper))

    def closest(
        self, means: Array, mask: Array, arms: Array, weights: Array, setting: Setting
    ) -> Closest:
        # A row that does not exist swaps the arm with itself, so that it holds no NaN.
        exists = self.pieces(means, mask).exists
        arms, lead = (
            jnp.where(exists[:, None], arms, arms[:, :1]),
            jnp.where(exists, self.epsilon, 0),
        )
        return closest_leads(self.family, means, arms, weights, setting, lead)


def _pooled_moves(family: Family, means: Array, mask: Array, precisions: Array) -> Move:
    """Row j of `(K, K)`: arm j rises to a level, and every arm above that level falls to it.

    The level is the weighted mean of the natural parameters of the arms that move.
    """
    start, own = family.point(means), jnp.eye(means.size, dtype=bool)
    order = jnp.argsort(jnp.where(mask, -lax.stop_gradient(means), jnp.inf))
    best = jax.tree.map(lambda part: jnp.broadcast_to(part[order[0]], means.shape), start)
    depths = family.natural_difference(best, start, best.mean - means)

    # An arm falls if the riser's pull at that arm's depth is less than that of all above it.
    deep, heavy = lax.stop_gradient((depths, precisions))
    steps = jnp.cumsum(heavy[order])[:-1] * jnp.diff(deep[order])
    pull_down = jnp.zeros_like(deep).at[order[1:]].set(jnp.cumsum(steps))
    falls = mask & (pull_down < heavy[:, None] * (deep[:, None] - deep))

    pooled = jnp.where(falls, precisions, 0)
    total = jnp.where(jnp.any(falls, axis=1), pooled.sum(axis=1) + precisions, 1)
    rises = jnp.sum(pooled * (depths[:, None] - depths), axis=1) / total
    levels = (jnp.sum(pooled * depths, axis=1) + precisions * depths) / total
    tilts = jnp.where(own, rises[:, None], jnp.where(falls, depths - levels[:, None], 0))
    moves = family.tilt(jax.tree.map(lambda part: jnp.broadcast_to(part, own.shape), start), tilts)
    if traits_of(family).known:
        return moves
    # A user's natural parameters may lose digits, and arms that do not quite meet are mispriced
    # at first order. So all join the heaviest.
    moving = own | falls
    heaviest = jnp.argmax(jnp.where(moving, heavy, -1), axis=1, keepdims=True)
    led = jax.tree.map(lambda part: jnp.take_along_axis(part, heaviest, axis=1), moves)
    joined = Move(led.end, shift_to_join(family, led, means, means[heaviest] - means))
    return jax.tree.map(lambda a, b: jnp.where(moving, a, b), joined, moves)


def _rooted_moves(family: Family, means: Array, mask: Array, precisions: Array) -> Move:
    """For arms of different kinds, the level is where the pulls up and down balance."""
    start, own = family.point(means), jnp.eye(means.size, dtype=bool)
    lower, upper = (jnp.broadcast_to(end, means.shape) for end in (family.lower, family.upper))
    best = means[jnp.argmax(jnp.where(mask, means, -jnp.inf))]
    bottom = jnp.maximum(means, jnp.max(lower).astype(means.dtype))
    top = jnp.where(upper < best, upper.astype(means.dtype), best)
    idle = ~mask | (means == best)
    span = jnp.where(idle, 0, jnp.where(top > bottom, top - bottom, jnp.nan))

    def move(odds: Array) -> Move:
        risen, left = span * (odds / (1 + odds)), span / (1 + odds)
        falls = (top[:, None] - means) - left[:, None]
        shifts = jnp.where(own, (bottom - means) + risen, jnp.where(mask & (falls < 0), falls, 0))
        shifts = jnp.where(idle[:, None], 0, shifts)
        level = jnp.where(odds < 1, bottom + risen, top - left)[:, None]
        return Move(family.point(jnp.where(shifts == 0, means, level)), shifts)

    def imbalance(odds: Array) -> Array:
        pulls = precisions * family.divergence_slope(start, move(odds), "fixed_budget")
        up, down = jnp.diagonal(pulls), -jnp.sum(jnp.where(own, 0, pulls), axis=1)
        return jnp.log(jnp.where(idle, odds, up / jnp.where(idle, 1, down)))

    return move(differentiable_root(imbalance, jnp.ones_like(means)))

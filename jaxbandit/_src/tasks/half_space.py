"""Half-space identification."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Real

from jaxbandit._src.core.capabilities import exact_answer
from jaxbandit._src.core.pieces import Closest, Pieces, Regions
from jaxbandit._src.core.pytree import parameter
from jaxbandit._src.core.shapes import Parameter
from jaxbandit._src.families.family import Setting, inset_point
from jaxbandit._src.numerics.elementary import epsilon, tiny, with_value
from jaxbandit._src.numerics.scaling import accurate_margin, shifted
from jaxbandit._src.regions.crossing import Crossing, cheapest_crossing
from jaxbandit._src.runtime.reductions import arm_sum
from jaxbandit._src.tasks.inequalities import half_spaces
from jaxbandit._src.tasks.task import Comparison, Task


@exact_answer.declare
class HalfSpace(Task):
    """Is normal . means above an offset? The answer is a boolean.

    The one piece is the other side of the hyperplane.

    Args:
        family: the arms' family.
        normal: one entry an arm.
        offset: a scalar, or an array that broadcasts against the batch axes of the means.

    References:
        Degenne (2023).
    """

    normal: Real[Parameter, "*#batch K"] = parameter(per_arm=True)
    offset: Real[Parameter, "*#batch"] = parameter(default=0.0)

    name = "half_space"

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.ndim(self.normal) == 0:
            raise ValueError("normal needs one entry an arm, along its last axis; got a scalar")

    def margin(self, means: Array, mask: Array) -> Array:
        """normal . means - offset, accurate even when its terms cancel."""
        margin, _, size = self._normalised(means, mask)
        return shifted(margin, size)

    def _normalised(self, means: Array, mask: Array) -> tuple[Array, Array, Array]:
        """The margin and the normal over 2^n, which brings the margin near 1, and that n."""
        normal = jnp.where(mask, self.normal, 0)
        margin, size = accurate_margin(normal, means, self.offset)
        size = jnp.where(margin == 0, 0, size)
        normal = shifted(normal, -size)
        plain = jnp.sum(normal * means, 0) - shifted(jnp.asarray(self.offset, means.dtype), -size)
        return with_value(margin, plain), normal, size

    def describe_comparison(self) -> Comparison:
        return Comparison(normal=self.normal)

    def deciding_gaps(self, means: np.ndarray) -> np.ndarray:
        margin = np.sum(np.where(np.isnan(means), 0, self.normal * means), axis=-1) - self.offset
        unknown = np.isnan(means).all(axis=-1)
        return np.expand_dims(np.where(unknown, np.nan, margin), -1)

    def crossing(self, means: Array, mask: Array, setting: Setting) -> Crossing:
        """The problem of moving the means to the hyperplane. Batch axes may follow the arms."""
        margin, normal, _ = self._normalised(means, mask)
        side = jnp.where(margin > 0, -1, 1).astype(means.dtype)
        in_range = jnp.isfinite(normal) & ((normal != 0) | (self.normal == 0) | ~mask)
        distance = jnp.where(in_range.all(0), -side * margin, jnp.nan)
        return Crossing(
            self.family, inset_point(self.family, means), side * normal, distance, setting
        )

    def shortfall_change(self, change: Self, means: Array, mask: Array, point: Array) -> Array:
        """By how much a tangent of the task leaves a point on the hyperplane short of crossing."""
        margin, normal, size = self._normalised(means, mask)
        # A mean that has fallen almost to 0 has lost its digits, but the hyperplane knows them.
        missed = jnp.sum(normal * point) - shifted(self.offset, -size)
        largest = jnp.arange(means.size) == jnp.argmax(jnp.abs(normal * means))
        fallen = largest & (2 * jnp.abs(point) < jnp.abs(means))
        point -= lax.stop_gradient(jnp.where(fallen, missed / normal, 0))
        tilt = jnp.sum(shifted(jnp.where(mask, change.normal, 0), -size) * point)
        return jnp.sign(margin) * (tilt - shifted(change.offset, -size))

    def is_valid(self, means: Array, mask: Array) -> Array:
        # The hyperplane must cut the open range of the means.
        normal = jnp.where(mask, self.normal, 0)
        ends = [normal * self.family.lower, normal * self.family.upper]
        ends = [jnp.where(normal == 0, 0, end) for end in ends]
        least, most = arm_sum(jnp.minimum(*ends)), arm_sum(jnp.maximum(*ends))
        return (least < self.offset) & (self.offset < most)

    def answer(self, means: Array, mask: Array) -> Array:
        return self._normalised(means, mask)[0] > 0

    def is_tied(self, means: Array, mask: Array) -> Array:
        task, means = lax.stop_gradient((self, means))
        terms = jnp.where(mask, task.normal, 0) * means
        size = arm_sum(jnp.abs(terms)) + jnp.abs(task.offset)
        rounding = (means.size + 2) * (epsilon(means) * size + 2 * tiny(means))
        in_doubt = ~(jnp.abs(arm_sum(terms) - task.offset) > rounding)

        def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
            return jnp.array(False), task._normalised(means, mask & state[0])[0] == 0

        # The accurate sum is slow. Under `vmap` a branch would always run, but a loop does not.
        return lax.while_loop(lambda state: state[0], settle, (in_doubt, jnp.array(False)))[1]

    def wrong_regions(self, means: Array, mask: Array) -> Regions:
        side = jnp.where(self.answer(means, mask), -1, 1)
        return half_spaces(side * jnp.where(mask, self.normal, 0), side * self.offset)

    def pieces(self, means: Array, mask: Array) -> Pieces:
        return Pieces(jnp.arange(means.size, dtype=jnp.int32)[None], jnp.ones(1, bool))

    def closest(
        self, means: Array, mask: Array, arms: Array, weights: Array, setting: Setting
    ) -> Closest:
        crossing = self.crossing(means, mask, setting)
        move, _, slack = cheapest_crossing(crossing, weights[0])
        return Closest(move.end.mean[None], crossing.divergences(move)[None], slack[None])

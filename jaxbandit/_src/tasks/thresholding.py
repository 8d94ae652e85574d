"""Thresholding bandits."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Real

from jaxbandit._src.core.capabilities import defining_class, exact_answer, is_built_in
from jaxbandit._src.core.fixed_order import gather
from jaxbandit._src.core.pieces import Closest, Pieces, Regions
from jaxbandit._src.core.pytree import parameter
from jaxbandit._src.core.shapes import Parameter
from jaxbandit._src.families.family import Move, Setting
from jaxbandit._src.tasks.inequalities import half_spaces
from jaxbandit._src.tasks.task import Comparison, Task


class ThresholdTask(Task):
    """What the tasks share whose alternatives move arms to a threshold, one arm a row."""

    threshold: Real[Parameter, "*#batch #K"] = parameter(per_arm=True)

    def is_valid(self, means: Array, mask: Array) -> Array:
        return jnp.all(self.family.contains(self.threshold))

    def deciding_gaps(self, means: np.ndarray) -> np.ndarray:
        headroom = np.asarray(self.family.upper) - self.threshold
        return np.concatenate(np.broadcast_arrays(means - self.threshold, headroom), axis=-1)

    def crossing_divergences(self, means: Array, setting: Setting) -> Array:
        """The price `(K,)` of moving each arm to the threshold."""
        move = Move(self.family.point(self.threshold), self.threshold - means)
        unit = self.family.divergence(self.family.point(means), move, setting)
        return unit / self.family.dispersion

    @staticmethod
    def _one_arm_a_row(exists: Array, joint: Array | None = None) -> Pieces:
        arms = jnp.arange(exists.size, dtype=jnp.int32)
        return Pieces(arms[:, None], exists, hubs=arms[:0], joint=joint)

    def _by_row(self, arms: Array, points: Array, divergences: Array) -> Closest:
        """From one entry an arm. Only a subclass's pieces can list the arms in another order."""
        if is_built_in(defining_class(type(self), "pieces")):
            return Closest(points[:, None], divergences[:, None])
        return Closest(gather(points, arms), gather(divergences, arms))


@exact_answer.declare
class Thresholding(ThresholdTask):
    """On which side of a threshold is each arm? The answer is a `(K,)` mask of those above.

    Piece j moves arm j to x_j = threshold_j.

    Args:
        family: the arms' family.
        threshold: a scalar, or an array that broadcasts against the means.

    References:
        Locatelli, Gutzeit and Carpentier (2016).
    """

    name = "thresholding"

    def describe_comparison(self) -> Comparison:
        return Comparison(threshold=self.threshold, marks_arms=True)

    def answer(self, means: Array, mask: Array) -> Array:
        return mask & (means > self.threshold)

    def is_tied(self, means: Array, mask: Array) -> Array:
        return jnp.any(mask & (means == self.threshold))

    def wrong_regions(self, means: Array, mask: Array) -> Regions:
        sides = jnp.where(self.answer(means, mask), -1, 1).astype(means.dtype)
        return half_spaces(jnp.diag(sides), sides * self.threshold, mask)

    def pieces(self, means: Array, mask: Array) -> Pieces:
        return self._one_arm_a_row(mask)

    def closest(
        self, means: Array, mask: Array, arms: Array, weights: Array, setting: Setting
    ) -> Closest:
        return self._by_row(arms, self.threshold, self.crossing_divergences(means, setting))

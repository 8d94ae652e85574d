"""The thresholding rule that levels the arms' centred sums."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.algorithms.algorithm import Algorithm, Problem, Range
from jaxbandit._src.core.capabilities import centred
from jaxbandit._src.core.pytree import static_field
from jaxbandit._src.core.validation import is_traced
from jaxbandit._src.execution.reductions import arm_min
from jaxbandit._src.families.family import variances_of
from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.choice import pick_any
from jaxbandit._src.numerics.elementary import epsilon
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.tasks.positivity import Positivity
from jaxbandit._src.tasks.thresholding import Thresholding


@centred.declare
class LeastSum(Algorithm):
    """Pull each arm once, and then the least |S_k - N_k threshold| / (sigma_k N_k^power).

    S_k is the sum of an arm's N_k rewards, and sigma_k the deviation that one reward would have at
    the threshold. Ties are broken at random. The answer is each arm's side, by a fair coin at
    equality. The rule needs neither the budget nor the gaps.

    Args:
        power: one number from 0 to 1/2, which is compiled in. On Gaussian arms the rule is at least
            as good as the static oracle on every instance of up to 17 arms with 0, and of up to 181
            with 1/4. With 1/2 and equal variances it is APT.
    """

    power: float = static_field(default=0.0)

    name = "least_sum"
    vectorised = True
    tasks = (Thresholding, Positivity)
    ranges = (Range("power", 0, 0.5),)

    def __post_init__(self) -> None:
        if is_traced(self.power) or np.ndim(self.power):
            raise TypeError(f"power must be one number that is not traced, got {self.power!r}")
        vars(self)["power"] = float(self.power)
        super().__post_init__()

    def select(
        self, problem: Problem, state: Any, history: History, step: Array, random: Stream
    ) -> Array:
        family, threshold = problem.task.family, problem.task.threshold  # type: ignore[attr-defined]
        variances = variances_of(family, threshold)
        scales = jnp.sqrt(variances.min() / variances)[:, None]
        counts, level = history.counts.astype(threshold.dtype), threshold[:, None]
        surplus = history.excess.astype(counts.dtype) + counts * (history.origin - level)
        if self.power:
            scales *= random.hold(1 / _raised(jnp.maximum(counts, 1), self.power))
        distance = jnp.where(counts > 0, jnp.abs(surplus) * scales, -jnp.inf)
        # 3 - 10 x 0.3 and 6 - 20 x 0.3 are equal, though floats round them apart.
        blur = counts * (2 * epsilon(counts) * jnp.abs(level) * scales) if history.discrete else 0
        real = problem.mask[:, None]
        nearest = random.hold(arm_min(distance + blur, real))
        return pick_any(real & ~(distance - blur > nearest), random)


def _raised(counts: Array, power: float) -> Array:
    """counts^power, in forms that a CPU vectorises. Square roots keep equal indices equal."""
    if power in (0.25, 0.5):
        return jnp.sqrt(jnp.sqrt(counts) if power == 0.25 else counts)
    return jnp.exp(power * jnp.log(counts))

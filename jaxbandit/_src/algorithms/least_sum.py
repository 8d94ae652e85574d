"""The thresholding rule that levels the arms' centred sums."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit._src.algorithms.algorithm import Algorithm, Problem
from jaxbandit._src.core.capabilities import centred
from jaxbandit._src.execution.reductions import arm_max
from jaxbandit._src.families.family import dispersions
from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.choice import pick_largest
from jaxbandit._src.numerics.elementary import epsilon
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.tasks.positivity import Positivity
from jaxbandit._src.tasks.thresholding import Thresholding


@centred.declare
class LeastSum(Algorithm):
    """Pull each arm once, and then the least |S_k - N_k threshold| / sigma_k.

    S_k is the sum of an arm's N_k rewards, and sigma_k the deviation that one reward would have at
    the threshold. Ties are broken at random. The answer is each arm's side, by a fair coin at
    equality. The rule needs neither the budget nor the gaps.
    """

    name = "least_sum"
    vectorised = True
    tasks = (Thresholding, Positivity)

    def select(
        self, problem: Problem, state: Any, history: History, step: Array, random: Stream
    ) -> Array:
        family, threshold = problem.task.family, problem.task.threshold  # type: ignore[attr-defined]
        variances = family.unit_variance(family.point(threshold)) * dispersions(family, threshold)
        scales = jnp.sqrt(variances.min() / variances)[:, None]
        counts, level = history.counts.astype(threshold.dtype), threshold[:, None]
        surplus = history.excess.astype(counts.dtype) + counts * (history.origin - level)
        distance = jnp.abs(surplus) * scales
        if history.discrete:
            # 3 - 10 x 0.3 and 6 - 20 x 0.3 are equal, though floats round them apart.
            blur = 2 * epsilon(counts) * counts * jnp.abs(level) * scales
            nearest = -random.hold(arm_max(-distance - blur, problem.mask[:, None]))
            distance = jnp.maximum(distance - blur, nearest)
        return pick_largest(jnp.where(counts > 0, -distance, jnp.inf), problem.mask, random)

"""APT, the anytime parameter-free thresholding algorithm."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit._src.algorithms.algorithm import Algorithm, Problem, Range
from jaxbandit._src.core.capabilities import centred
from jaxbandit._src.core.pytree import parameter
from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.choice import pick_largest
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.tasks.positivity import Positivity
from jaxbandit._src.tasks.thresholding import Thresholding


@centred.declare
class APT(Algorithm):
    """Pull each arm once, and then the least sqrt(N_k) (|m_k - threshold| + epsilon).

    N_k is an arm's count and m_k its empirical mean. The answer is each arm's side, by a fair coin
    at equality (Locatelli, Gutzeit and Carpentier, 2016).

    Args:
        epsilon: the precision, at least 0.
    """

    epsilon: Any = parameter(default=0.0)

    name = "apt"
    vectorised = True
    tasks = (Thresholding, Positivity)
    ranges = (Range("epsilon", 0),)

    def select(
        self, problem: Problem, state: Any, history: History, step: Array, random: Stream
    ) -> Array:
        threshold = problem.task.threshold[:, None]  # type: ignore[attr-defined]
        counts = history.counts.astype(threshold.dtype)
        surplus = history.excess.astype(counts.dtype) + counts * (history.origin - threshold)
        return pick_largest(apt_score(surplus, counts, self.epsilon), problem.mask, random)


def apt_score(surplus: Array, counts: Array, epsilon: Array) -> Array:
    """Minus the square of APT's index, where `surplus` is sums - counts * threshold."""
    # The square needs one rounded division, so equal indices such as 1/2 and 4/8 stay equal.
    # An arm that was never pulled scores 1 / 0, and goes first.
    return jnp.where(counts > 0, -((jnp.abs(surplus) + counts * epsilon) ** 2), 1) / counts

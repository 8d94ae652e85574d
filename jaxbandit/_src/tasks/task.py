"""What a task must say about itself."""

import abc
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.core.pieces import Closest, Pieces
from jaxbandit._src.core.pytree import Node
from jaxbandit._src.families.family import Family, Setting


class Task(Node, abc.ABC):
    """A question about the means of K arms of one family.

    Unless it says otherwise, a method sees one instance: `means`, `mask` and per-arm parameters are
    `(K,)`, and other parameters are scalars. Masked arms hold harmless copies of a real arm.
    """

    family: Family

    name: ClassVar[str] = "custom"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.family, Family):
            raise TypeError(
                f"{type(self).__name__} takes a family first, such as Bernoulli(); "
                f"got {self.family!r}"
            )

    @property
    def min_arms(self) -> int:
        """The fewest arms for which the question has more than one answer."""
        return 1

    def is_valid(self, means: Array, mask: Array) -> Array:
        """Whether the task's own parameters allow another answer. The means are checked apart."""
        return jnp.array(True)

    def deciding_gaps(self, means: np.ndarray) -> np.ndarray:
        """The differences on which the answer rests, for a NumPy batch `(..., K)`.

        They serve only to warn when narrowing to float32 bends one.
        """
        return np.diff(np.sort(means, axis=-1))

    @abc.abstractmethod
    def answer(self, means: Array, mask: Array) -> Array:
        """The correct answer, as an integer or boolean array. A tie gets any of its answers."""

    @abc.abstractmethod
    def is_tied(self, means: Array, mask: Array) -> Array:
        """Whether the means lie on the boundary between two answers."""

    @abc.abstractmethod
    def pieces(self, means: Array, mask: Array) -> Pieces:
        """Split the instances with another answer into convex pieces."""

    @abc.abstractmethod
    def closest(
        self, means: Array, mask: Array, arms: Array, weights: Array, setting: Setting
    ) -> Closest:
        """The cheapest point of each piece. It must be differentiable.

        Args:
            means: `(K,)`.
            mask: `(K,)`.
            arms: `(J, S)`, as `pieces` gave them.
            weights: `(J, S)`, the positive weights of those arms. Row j of the result may depend
                on row j only.
            setting: the direction of the divergence.
        """

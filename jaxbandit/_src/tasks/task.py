"""What a task must say about itself."""

import abc
import warnings
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.core.axes import parameters_of
from jaxbandit._src.core.capabilities import errors_are_pieces, keeps
from jaxbandit._src.core.pieces import Closest, Pieces
from jaxbandit._src.core.pytree import ARM, Node
from jaxbandit._src.families.family import Family, Setting
from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.elementary import epsilon
from jaxbandit._src.numerics.streams import Stream

#: In units of rounding: enough distinct values that two shaken means seldom tie again.
_SHAKE = 64


@errors_are_pieces.declare
class Task(Node, abc.ABC):
    """A question about the means of K arms of one family.

    Unless it says otherwise, a method sees one instance: `means`, `mask` and per-arm parameters are
    `(K,)`, and other parameters have just their named axes. Masked arms hold harmless copies of a
    real arm.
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

    def check_instance(self, means: np.ndarray, mask: np.ndarray) -> None:
        """Raise with the cause for which `is_valid` fails. It is not called for a batch.

        The means are NaN if they are not known.
        """

    def warn_of_rounding(self, dtype: Any, mask: Any) -> None:
        """Warn if this float type cannot hold what the parameters say. It sees a whole batch."""

    def well_conditioned(self, dtype: Any, mask: Any) -> "Task":
        """The same question in parameters that this float type holds. It sees a whole batch."""
        return self

    def deciding_gaps(self, means: np.ndarray) -> np.ndarray:
        """The differences `(..., n)` on which the answer rests, for a NumPy batch `(..., K)`.

        If float32 would bend one, the work is done in float64 or refused. Masked arms are NaN. By
        default they are those between the means, and from each to the task's own numbers.
        """
        levels = [
            value if axes else np.expand_dims(value, -1)
            for name, value, axes in parameters_of(self)
            if axes in ((), (ARM,)) and not name.startswith("family.")
        ]
        return np.concatenate([np.diff(np.sort(means)), *(means - x for x in levels)], axis=-1)

    @abc.abstractmethod
    def answer(self, means: Array, mask: Array) -> Array:
        """The correct answer, as an integer or boolean array. If there are several, any of them."""

    def is_correct(self, answer: Array, means: Array, mask: Array) -> Array:
        """Whether an answer is right. Override it if several may be."""
        return jnp.all(answer == self.answer(means, mask))

    @property
    def has_several_answers(self) -> bool:
        """Whether an answer other than `answer` may be right."""
        return not keeps(type(self), Task, ["is_correct"])

    def right_answers(self, means: Array, mask: Array) -> Array:
        """`(n,)` booleans: which of the answers 0 to n - 1 are right. It goes with `defending`."""
        return mask & self.is_correct(jnp.arange(means.size), means, mask)

    def defending(self, answer: Array) -> "Task":
        """The task whose pieces are the instances on which this right answer is wrong.

        Fixed confidence needs it of a task with several right answers, and of no other.
        """
        return self

    @property
    def can_defend(self) -> bool:
        """Whether `defending` has a choice to make."""
        return not keeps(type(self), Task, ["defending"])

    def estimate_means(self, history: History, mask: Array) -> Array:
        """The means `(K,)` that one run's history suggests. By default each arm's own average."""
        return history.means

    def empirical_answer(self, history: History, mask: Array, random: Stream) -> Array:
        """The answer that one run's history gives: by default, that of `estimate_means`."""
        means = self.estimate_means(history, mask)
        if history.discrete:  # A shake far below the lattice's step breaks its ties at random.
            step = 1 / jnp.maximum(history.counts, 1).astype(means.dtype)
            shake = _SHAKE * epsilon(means) * jnp.maximum(jnp.abs(means), step)
            draws = random.fold(jnp.cumsum(mask)).uniform(means.dtype)
            means += jnp.minimum(shake, step / 2) * (draws - 0.5)
        return self.answer(means, mask)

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


def asks(task: Task, kind: type[Task]) -> bool:
    """Whether a task asks the question of this class. A subclass may ask another."""
    return kind is Task or keeps(type(task), kind, ("answer", "is_correct"))


def keeps_all(task: Task, kind: type[Task]) -> bool:
    """Whether a task asks, estimates and prices just as this class does."""
    methods = ("answer", "is_correct", "estimate_means", "pieces", "closest", "defending")
    return keeps(type(task), kind, methods)


def has_one_answer(task: Task) -> bool:
    """Whether only `answer` is right."""
    return not task.has_several_answers


def defends_one_answer(task: Task, setting: Setting) -> bool:
    """Whether one of several right answers must be chosen before there is a game."""
    return setting == "fixed_confidence" and task.has_several_answers and task.can_defend


def borrows_its_pieces(task: Task) -> bool:
    """Whether a subclass asks a new question with its parent's pieces, and nobody vouches."""
    owner = next(
        base
        for base in type(task).__mro__
        if {"pieces", "closest"} & vars(base).keys() or base in errors_are_pieces
    )
    return not keeps(type(task), owner, ("answer", "is_correct"))


def warn_of_borrowed_pieces(task: Task) -> None:
    """Call it where a result rests on the pieces. They often do fit, so this is no refusal."""
    if borrows_its_pieces(task):
        warnings.warn(
            f"{type(task).__name__} overrides `answer` or `is_correct` but inherits its pieces, so "
            "the result may be that of its parent's question. Write `pieces`, `closest` and "
            "`is_tied` for it or, if the parent's fit, declare that with errors_are_pieces",
            stacklevel=2,
        )


def has_its_pieces(task: Task) -> bool:
    """Whether the pieces are known to be the ways to err."""
    return bool(errors_are_pieces.of(task)) and not borrows_its_pieces(task)

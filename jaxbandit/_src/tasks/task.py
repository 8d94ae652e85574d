"""What a task must say about itself."""

import abc
from collections.abc import Callable, Collection
from typing import ClassVar, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxbandit._src.core.axes import parameters_of
from jaxbandit._src.core.capabilities import (
    defining_class,
    errors_are_pieces,
    is_built_in,
    keeps,
    own_methods,
    unvouched,
)
from jaxbandit._src.core.pieces import Closest, Pieces, Regions
from jaxbandit._src.core.pytree import ARM, Node
from jaxbandit._src.core.shapes import ArrayLike
from jaxbandit._src.families.family import Family, Setting
from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.elementary import epsilon
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.regions.closest import closest_points
from jaxbandit._src.regions.polyhedra import Polyhedra, holds_the_means, polyhedra_of, well_formed

#: In units of rounding: enough distinct values that two shaken means seldom tie again.
_SHAKE, _INWARDS = 64, 0.625
_PIECES = ("pieces", "closest", "is_tied")

Means: TypeAlias = Float[Array, " K"]
Mask: TypeAlias = Bool[Array, " K"]


class Comparison(NamedTuple):
    """What a task compares the means with. A field is None where it does not apply.

    Attributes:
        picks: the answer is the so many arms with the largest means.
        tolerance: any arm within this of the best is right too.
        control: the integer index of the arm with which each of the others is compared.
        threshold: the level, for all arms or for each, with which each arm is compared.
        normal: that of the hyperplane on whose two sides the answers lie.
        limits: the least means that an arm may have in its metrics from 1 on.
        marks_arms: whether the answer is a `(K,)` mask of the arms on the upper side, and not
            an index or one boolean.
    """

    picks: int | None = None
    tolerance: Array | None = None
    control: Array | None = None
    threshold: Array | None = None
    normal: Array | None = None
    limits: Array | None = None
    marks_arms: bool = False

    @property
    def among_arms(self) -> bool:
        """Whether arms are compared with each other, so that all means may move together."""
        return self.picks is not None or self.control is not None

    @property
    def is_best_arm(self) -> bool:
        """Whether the one right answer is the index of the largest mean."""
        return self.picks == 1 and self.tolerance is None and not self.marks_arms

    @property
    def arm_by_arm(self) -> bool:
        """Whether each arm gets its own verdict, against a threshold or a control."""
        return self.marks_arms and self.picks is None


@errors_are_pieces.declare
class Task(Node, abc.ABC):
    """A question about the means of K arms of one family.

    Unless it says otherwise, a method sees one instance, whose parameters have just their named
    axes. Masked arms hold harmless copies of a real arm.

    A subclass writes `answer` and `wrong_regions`. A question whose wrong answers are no polyhedra,
    or that has a faster formula, writes `pieces`, `closest` and `is_tied` instead. With
    `has_metrics = True` the means are `(K, M)`, and a pull gives one reward of each metric.
    """

    family: Family

    name: ClassVar[str] = "custom"
    #: Whether empirical means are instances like any other, as the fixed-budget rate requires.
    has_budget_rate: ClassVar[bool] = True
    _has_features: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = vars(cls).keys()
        if "wrong_regions" in own and not is_built_in(cls) and not own & {"pieces", "closest"}:
            # Its parent's formulas are for other regions.
            for name in _PIECES:
                if (writer := defining_class(cls, name)) is not Task and is_built_in(writer):
                    setattr(cls, name, vars(Task)[name])

    def __post_init__(self) -> None:
        super().__post_init__()
        lacks = [name for name in _PIECES if keeps(type(self), Task, [name])]
        if lacks and keeps(type(self), Task, ["wrong_regions"]):
            raise TypeError(
                f"{type(self).__name__} must say how its answer can be wrong: write the method "
                f"wrong_regions, or else {' and '.join(lacks)}"
            )
        if not isinstance(self.family, Family):
            raise TypeError(
                f"{type(self).__name__} takes a family first, such as Bernoulli(); "
                f"got {self.family!r}"
            )

    @property
    def min_arms(self) -> int:
        """The fewest arms for which the question has more than one answer."""
        return 1

    @property
    def usual_metrics(self) -> int:
        """How many metrics a search gives each arm unless told, if the task `has_metrics`."""
        return 2

    def describe_comparison(self) -> Comparison:
        """What the question compares. By default nothing is claimed, and general methods serve.

        Read it through `comparison_of`, unless a capability vouches for the class.
        """
        return Comparison()

    def without_structure(self) -> "Task":
        """The question that is asked, whatever is known of the means beforehand."""
        return self

    def is_valid(self, means: Means, mask: Mask) -> Array:
        """Whether the task covers this instance. The family's range is checked apart."""
        return jnp.array(True)

    def nearest_valid(self, means: Means, mask: Mask) -> Array:
        """Valid means near these, and these if they are valid. Searches try nothing else.

        Write it, differentiably, if `is_valid` holds so seldom that a search could not keep to it.
        """
        return means

    def for_estimates(self) -> "Task":
        """The task to solve at estimated means, which need not have the structure of true ones."""
        return self

    def check_instance(self, means: np.ndarray, mask: np.ndarray) -> None:
        """Raise with the cause for which `is_valid` fails. It is not called for a batch.

        The means are NaN if they are not known.
        """

    def warn_of_rounding(self, dtype: np.dtype, mask: ArrayLike | None) -> None:
        """Warn if this float type cannot hold what the parameters say. It sees a whole batch."""

    def well_conditioned(self, dtype: np.dtype, mask: ArrayLike | None) -> "Task":
        """The same question in parameters that this float type holds. It sees a whole batch."""
        return self

    def deciding_gaps(self, means: np.ndarray) -> np.ndarray:
        """The differences `(..., n)` on which the answer rests, for a NumPy batch `(..., K)`.

        If float32 would bend one, the work is done in float64 or refused. Masked arms are NaN. By
        default they are those between the means, and from each to the task's own numbers.
        """
        if self.has_metrics:
            return np.diff(np.sort(means, axis=-2), axis=-2).reshape(*means.shape[:-2], -1)
        levels = [
            value if axes else np.expand_dims(value, -1)
            for name, value, axes in parameters_of(self)
            if axes in ((), (ARM,)) and not name.startswith("family.")
        ]
        return np.concatenate([np.diff(np.sort(means)), *(means - x for x in levels)], axis=-1)

    @abc.abstractmethod
    def answer(self, means: Means, mask: Mask) -> Array:
        """The correct answer, as an integer or boolean array. If there are several, any of them."""

    def is_correct(self, answer: Array, means: Means, mask: Mask) -> Array:
        """Whether an answer is right. Override it if several may be."""
        return jnp.all(answer == self.answer(means, mask))

    @property
    def has_several_answers(self) -> bool:
        """Whether an answer other than `answer` may be right."""
        return not keeps(type(self), Task, ["is_correct"])

    def right_answers(self, means: Means, mask: Mask) -> Array:
        """`(n,)` booleans: which of the answers 0 to n - 1 are right. It goes with `defending`."""
        return mask & self.is_correct(jnp.arange(mask.size), means, mask)

    def defending(self, answer: Array) -> "Task":
        """The task whose pieces are the instances on which this right answer is wrong.

        Fixed confidence needs it of a task with several right answers, and of no other.
        """
        return self

    @property
    def can_defend(self) -> bool:
        """Whether `defending` has a choice to make."""
        return not keeps(type(self), Task, ["defending"])

    def estimate_means(self, history: History, mask: Mask) -> Means:
        """The means that one run's history suggests. By default each arm's own average."""
        return history.means

    def empirical_answer(self, history: History, mask: Mask, random: Stream) -> Array:
        """The answer that one run's history gives: by default, that of `estimate_means`."""
        means = self.estimate_means(history, mask)
        if history.discrete:  # A shake far below the lattice's step breaks its ties at random.
            step = 1 / jnp.maximum(history.pulls, 1).astype(means.dtype)
            shake = _SHAKE * epsilon(means) * jnp.maximum(jnp.abs(means), step)
            places = jnp.cumsum(mask)
            if self.has_metrics:
                places = places[:, None] * means.shape[1] + jnp.arange(means.shape[1])
            draws = random.fold(places).uniform(means.dtype)
            # No instance lies beyond the range, so a mean at its end is shaken inwards.
            ends = (means <= self.family.lower).astype(means.dtype) - (means >= self.family.upper)
            means += jnp.minimum(shake, step / 2) * (draws - 0.5 + _INWARDS * ends)
        return self.answer(means, mask)

    def wrong_regions(self, means: Means, mask: Mask) -> Regions:
        """The instances with another answer, as a union of closed polyhedra.

        They must hold all of those, or at least the closest for any weights, and no instance with
        this answer in their interior. A region that exists has the normal 0 on masked arms.
        """
        raise NotImplementedError(f"{type(self).__name__} does not state its wrong_regions")

    def most_moved(self, means: Means) -> int | None:
        """The most means that any one of its regions involves, if that is known. It saves time."""
        return None

    def is_tied(self, means: Means, mask: Mask) -> Array:
        """Whether the means lie on the boundary between two answers."""
        return jnp.any(holds_the_means(regions_of(self, means, mask), means))

    def pieces(self, means: Means, mask: Mask) -> Pieces:
        """Split the instances with another answer into convex pieces: by default its regions."""
        return pieces_of(polyhedra(self, means, mask), mask)

    def closest(
        self,
        means: Means,
        mask: Mask,
        arms: Int[Array, "P S"],
        weights: Float[Array, "P S"],
        setting: Setting,
    ) -> Closest:
        """The cheapest point of each piece in the setting's divergence. It must be differentiable.

        `arms` are as `pieces` gave them, and `weights` are those arms' positive weights. A row of
        the result may depend on that row of theirs only.
        """
        return closest_points(self.family, means, polyhedra(self, means, mask), weights[0], setting)


def comparison_of(task: Task) -> Comparison:
    """`Task.describe_comparison`, or no claim at all if a subclass has changed the question."""
    writer = defining_class(type(task), "describe_comparison")
    return task.describe_comparison() if asks(task, writer) else Comparison()


def central_level(task: Task) -> Array | None:
    """The threshold around which to search and to draw. It proves nothing about the question.

    So a user's task, which describes no comparison, is taken at the name of its field.
    """
    described = task.describe_comparison().threshold
    return getattr(task, "threshold", None) if described is None else described


def is_solved_by_regions(task: Task) -> bool:
    """Whether its pieces are its regions, and their closest points those of the general method."""
    return keeps(type(task), Task, ["pieces", "closest"])


def most_moved(task: Task, means: Array) -> int | None:
    """`Task.most_moved`, unless a subclass has written other regions."""
    writer = defining_class(type(task), "most_moved")
    return task.most_moved(means) if keeps(type(task), writer, ["wrong_regions"]) else None


def regions_of(task: Task, means: Array, mask: Array) -> Regions:
    """One instance's `wrong_regions`, checked: normals `(P, R, K M)`, offsets and `exists`."""
    return well_formed(task.wrong_regions(means, mask), means)


def polyhedra(task: Task, means: Array, mask: Array, known: Polyhedra | None = None) -> Polyhedra:
    """`regions_of` as the solvers take them, without the empty ones."""
    return polyhedra_of(task.family, means, regions_of(task, means, mask), known)


def pieces_of(regions: Polyhedra, mask: Array) -> Pieces:
    """Any region may move any arm."""
    return Pieces(jnp.arange(mask.size, dtype=jnp.int32)[None], regions.exists)


def check_regions(task: Task) -> None:
    """Raise unless the task states regions, and they were written for its own question."""
    if keeps(type(task), Task, ["wrong_regions"]):
        raise TypeError(f"{type(task).__name__} has no regions: give it the method wrong_regions")
    _check_inherited(task, "wrong_regions")


def check_rate_exists(
    task: Task,
    setting: Setting,
    advice: str = "Use the setting 'fixed_confidence', or count errors by simulation",
) -> None:
    """Raise if no theorem says that the pieces give the rate in this setting."""
    if setting == "fixed_budget" and not task.has_budget_rate:
        raise ValueError(
            f"no theorem gives the fixed-budget rate of {type(task).__name__}, since empirical "
            f"means may lie outside its structure. {advice}"
        )


def can_be_safe(task: Task) -> bool:
    """Whether a valid instance may have no piece at all, so that its answer cannot be wrong."""
    return task.has_several_answers or is_solved_by_regions(task)


def asks(task: Task, kind: type[Task]) -> bool:
    """Whether a task asks the question of this class. A subclass may ask another."""
    return kind is Task or keeps(type(task), kind, _question_of(kind))


def keeps_all(task: Task, kind: type[Task]) -> bool:
    """Whether a task asks, estimates and prices just as this class does."""
    methods = ("answer", "is_correct", "estimate_means", "pieces", "closest", "defending")
    return keeps(type(task), kind, methods)


def proved_comparison(task: Task) -> Comparison:
    """`comparison_of` a task that also estimates and prices as the built-in one does."""
    writer = defining_class(type(task), "describe_comparison")
    return comparison_of(task) if is_built_in(writer) and keeps_all(task, writer) else Comparison()


def has_one_answer(task: Task) -> bool:
    """Whether only `answer` is right."""
    return not task.has_several_answers


def defends_one_answer(task: Task, setting: Setting) -> bool:
    """Whether one of several right answers must be chosen before there is a game."""
    defends = setting == "fixed_confidence" and task.has_several_answers and task.can_defend
    if defends:
        _check_inherited(task, "defending", "right_answers")
    return defends


def check_pieces(task: Task) -> None:
    """Raise if a subclass asks a new question with its parent's pieces, and nobody vouches."""
    _check_inherited(task, *_sources_of_pieces(task))


def check_judging(task: Task) -> None:
    """Raise if a subclass gives a new answer, and would judge it by its parent's question."""
    _check_inherited(task, "is_correct", rests_on=lambda _owner: ["answer"])


def has_its_pieces(task: Task) -> bool:
    """Whether the pieces are known to be the ways to err."""
    return bool(errors_are_pieces.of(task)) and vouches_for(task, *_sources_of_pieces(task))


def vouches_for(task: Task, *names: str) -> bool:
    """Whether these methods were written for the task's own question, or declared to fit it."""
    return not unvouched(type(task), names, _question_of, errors_are_pieces)


def _sources_of_pieces(task: Task) -> tuple[str, ...]:
    uses_regions = any(keeps(type(task), Task, [name]) for name in _PIECES)
    return (*_PIECES, "wrong_regions") if uses_regions else _PIECES


def _question_of(kind: type) -> set[str]:
    return {"answer", "is_correct", *own_methods(kind, Task)}


def _check_inherited(
    task: Task, *names: str, rests_on: Callable[[type], Collection[str]] = _question_of
) -> None:
    if doubt := unvouched(type(task), names, rests_on, errors_are_pieces):
        raise ValueError(
            f"{doubt}, so the result could be that of its parent's question. Write what it "
            "inherits anew or, if the parent's fit, declare that with "
            "@jaxbandit.capabilities.errors_are_pieces.declare"
        )

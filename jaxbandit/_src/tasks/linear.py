"""Questions about arms whose means are linear in their features."""

import functools
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Real

from jaxbandit._src.core.axes import (
    cast_parameters,
    one_instance,
    over_instances,
)
from jaxbandit._src.core.capabilities import errors_are_pieces, keeps
from jaxbandit._src.core.fixed_order import gather
from jaxbandit._src.core.pieces import Closest, Pieces, Regions
from jaxbandit._src.core.pytree import ARM, fields_of, parameter, static_field, with_fields
from jaxbandit._src.core.shapes import ArrayLike, Parameter
from jaxbandit._src.core.validation import as_dtype, is_traced
from jaxbandit._src.families.family import Setting, dispersions, traits_of
from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.elementary import at_least, dot, with_value
from jaxbandit._src.regions.polyhedra import check_size
from jaxbandit._src.runtime.widening import keeping_digits
from jaxbandit._src.tasks.best_arm import BestArm
from jaxbandit._src.tasks.good_arm import GoodArm
from jaxbandit._src.tasks.linear_arms import (
    COLLINEAR,
    HalfSpaces,
    LinearArms,
    Moves,
    conditioned,
    priced,
)
from jaxbandit._src.tasks.narrowing import as_means, narrowed
from jaxbandit._src.tasks.pairs import pairs_with
from jaxbandit._src.tasks.task import Task, regions_of
from jaxbandit._src.tasks.thresholding import Thresholding
from jaxbandit._src.tasks.top_m import TopM

#: The questions that can be asked of linear arms, by name.
QUESTIONS: dict[str, type[Task]] = {
    kind.name: kind for kind in (BestArm, GoodArm, TopM, Thresholding)
}
#: The size of a matrix of arms by arms, or of ways to err by arms.
MAX_ENTRIES = 25_000_000


@errors_are_pieces.declare
class Linear(Task):
    """Ask a task's question when the means are `features @ theta`, for an unknown theta.

    A pull of one arm then tells about the others. Means are estimated by weighted least squares.
    Every function still takes the arms' means, which must lie in the span of the features.

    Args:
        task: `BestArm`, `GoodArm`, `TopM` or `Thresholding`, of Gaussian arms.
        features: a row an arm. They need not have full rank.
        targets: n rows in the span of the features. The question is then about the n values
            `targets @ theta`, and a threshold has one entry a target. By default it is about the
            arms.

    Examples:
        >>> import jaxbandit as jb
        >>> task = jb.Linear(jb.BestArm(jb.Gaussian()), [[1.0, 0.0], [0.0, 1.0], [0.5, 0.5]])
        >>> round(float(jb.oracle(task, [1.0, 0.0, 0.5]).difficulty), 2)
        8.0
    """

    features: Real[Parameter, "*#batch K d"] = parameter(axes=(ARM, "feature"))
    targets: Real[Parameter, "*#batch n d"] = parameter(axes=("target", "feature"))
    question: str = static_field()
    m: int | None = static_field()
    epsilon: Real[Parameter, "*#batch"] = parameter()
    threshold: Real[Parameter, "*#batch #K"] = parameter(per_arm=True)
    target_threshold: Real[Parameter, "*#batch n"] = parameter(axes=("target",))
    defended: Real[Parameter, "*#batch"] = parameter()

    name = "linear"
    _has_features = True

    def __init_subclass__(cls) -> None:
        # A dataclass writes its own __init__ unless the class itself has one.
        cls.__init__ = cls.__init__  # type: ignore[method-assign]
        super().__init_subclass__()

    def __init__(self, task: Task, features: ArrayLike, targets: ArrayLike | None = None) -> None:
        if type(task) not in QUESTIONS.values():
            raise TypeError(
                "Linear takes a BestArm, a GoodArm, a TopM or a Thresholding first, such as "
                f"BestArm(Gaussian()); got {type(task).__name__}"
            )
        given = vars(task) | {"question": task.name, "features": features, "targets": targets}
        vars(self).update({field.name: given.get(field.name) for field in fields_of(self)})
        self.__post_init__()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not traits_of(self.family).location:
            raise TypeError(f"linear arms must be Gaussian, not {type(self.family).__name__}")
        for name in ("features",) if self.targets is None else ("features", "targets"):
            if len(shape := np.shape(getattr(self, name))) < 2 or 0 in shape[-2:]:
                raise ValueError(f"{name} needs a row of d numbers for each, got shape {shape}")
        if self.targets is None:
            return
        count = self.targets.shape[-2]
        if count < (least := self.task.min_arms):
            raise ValueError(f"{self.question} needs at least {least} targets, got {count}")
        if self.threshold is not None:
            if np.shape(self.threshold)[-1:] not in ((), (1,), (count,)):
                raise ValueError(
                    f"threshold has shape {np.shape(self.threshold)}, but with targets its last "
                    f"axis is the {count} targets"
                )
            levels = as_dtype(self.threshold, None) + np.zeros(count, np.float32)
            vars(self).update(threshold=None, target_threshold=levels)

    @property
    def task(self) -> Task:
        """The question, as a task about the targets' values."""
        task = object.__new__(QUESTIONS[self.question])
        own = vars(self) | ({} if self.targets is None else {"threshold": self.target_threshold})
        vars(task).update({field.name: own[field.name] for field in fields_of(task)})
        return task

    @property
    def min_arms(self) -> int:
        return self.task.min_arms if self.targets is None else 1

    @property
    def has_several_answers(self) -> bool:
        return self.epsilon is not None or not keeps(type(self), Linear, ["is_correct"])

    @property
    def can_defend(self) -> bool:
        return not self.errs_by_half_spaces

    @property
    def errs_by_half_spaces(self) -> bool:
        """All but a good arm at fixed budget do, whose pieces are cones."""
        return self.epsilon is None or self.defended is not None

    def without_structure(self) -> Task:
        return self.task

    def arms(self, like: Array, mask: Array) -> LinearArms:
        """One instance's arms, in the type of the array `like` `(K,)`."""
        features = jnp.asarray(self.features, like.dtype)
        return LinearArms.of(features, dispersions(self.family, like), mask)

    def rows(self, mask: Array) -> tuple[Array, Array]:
        """The targets `(n, d)`, and which of them exist."""
        if self.targets is None:
            return self.features, mask
        return self.targets, jnp.ones(len(self.targets), bool)

    def values(self, means: Array, mask: Array) -> tuple[Array, Array]:
        """The targets' values `(n,)` for means `(K,)` in the span, and which of them exist."""
        rows, real = self.rows(mask)
        if self.targets is None:
            return means, real
        arms = self.arms(means, mask)
        return dot(arms.estimators(arms.coordinates(rows), jnp.ones_like(means)), means), real

    def is_valid(self, means: Array, mask: Array) -> Array:
        valid = ~jnp.any(jnp.concatenate(_faults(self, means, mask)))
        return valid if self.epsilon is None else valid & (self.epsilon >= 0)

    def check_instance(self, means: np.ndarray, mask: np.ndarray) -> None:
        with jax.ensure_compile_time_eval():
            outside, strays, faint = map(np.asarray, _faults_of_one(self, means, mask))
        for name, rows in (
            ("features", np.asarray(self.features)[mask]),
            ("targets", self.targets),
        ):
            if rows is not None and not np.isfinite(rows).all():
                raise ValueError(f"{name} must be finite")
        if not np.all(np.where(mask, self.family.dispersion, 1) > 0):
            return
        if faint.any():
            raise ValueError(COLLINEAR.format(means.dtype))
        if outside.any():
            raise ValueError(
                f"the features do not span target {outside.argmax()}, so no pulls can tell its "
                "value. Add an arm that does, or drop that target"
            )
        if strays.any():
            with jax.ensure_compile_time_eval():
                misses = np.where(mask, abs(means - np.asarray(self.fit(means, mask=mask))), 0)
            raise ValueError(
                f"the means lie outside the span of the features (arm {misses.argmax()} is "
                f"{misses.max():.3g} from its fit), "
                "so no theta gives them. Pass features @ theta, or fit noisy means with "
                "`task.fit(means, counts)`"
            )

    def well_conditioned(self, dtype: np.dtype, mask: ArrayLike | None) -> Task:
        """Only the span of the features matters, so ill-conditioned ones get another basis."""
        if is_traced((self.features, self.targets, mask)):
            return self
        features, targets = conditioned(self.features, self.targets, dtype, mask)
        unchanged = features is self.features
        return self if unchanged else with_fields(self, features=features, targets=targets)

    @functools.partial(keeping_digits, gives_means=True)
    def fit(
        self,
        means: Real[ArrayLike, "*#batch K"],
        counts: Real[ArrayLike, "*#batch #K"] = 1.0,
        *,
        mask: Bool[ArrayLike, "*#batch K"] | None = None,
    ) -> Float[Array, "*batch K"]:
        """The weighted least-squares means, for averages of `counts` rewards each."""
        task = self.well_conditioned(as_means(means).dtype, mask)
        means = narrowed(task, means, mask)
        return _fit(task, means, as_dtype(counts, means.dtype, "counts"), mask)

    def deciding_gaps(self, means: np.ndarray) -> np.ndarray:
        # The bracket allows for the rounding of the targets' values.
        return self.task.deciding_gaps(means) if self.targets is None else np.diff(np.sort(means))

    def answer(self, means: Array, mask: Array) -> Array:
        if self.defended is not None:
            return jnp.asarray(lax.stop_gradient(self.defended)).astype(jnp.int32)
        return self.task.answer(*self.values(means, mask))

    def is_correct(self, answer: Array, means: Array, mask: Array) -> Array:
        return self.task.is_correct(answer, *self.values(means, mask))

    def right_answers(self, means: Array, mask: Array) -> Array:
        return self.task.right_answers(*self.values(means, mask))

    def defending(self, answer: Array) -> "Linear":
        if self.epsilon is None:
            return self
        return with_fields(self, defended=answer.astype(jax.typeof(self.features).dtype))

    def estimate_means(self, history: History, mask: Array) -> Array:
        means = history.means
        return self.arms(means, mask).fit(means, history.counts.astype(means.dtype))

    def is_tied(self, means: Array, mask: Array) -> Array:
        task = self if self.epsilon is None else self.defending(self.answer(means, mask))
        _, gaps, errors, exists = task.half_spaces(means, mask)
        return jnp.any(exists & (gaps <= errors))

    def half_spaces(self, means: Array, mask: Array) -> HalfSpaces:
        """The ways to err, if it `errs_by_half_spaces`."""
        arms, (rows, _) = self.arms(means, mask), self.rows(mask)
        values, real = self.values(lax.stop_gradient(means), mask)
        comparison = self.task.describe_comparison()
        if (threshold := comparison.threshold) is not None:
            sides = jnp.where(values > threshold, 1, -1).astype(means.dtype)
            rows, given = sides[:, None] * rows, sides * values
            offset, exists = -sides * threshold, real
        else:
            if comparison.marks_arms:
                pairs, exists, *_ = self.task.pieces(values, real)
            else:
                pairs, exists, *_ = pairs_with(self.answer(means, mask), real)
            high, low = pairs.T
            rows, given = gather(rows, high) - gather(rows, low), values[high] - values[low]
            offset = jnp.asarray(0 if self.epsilon is None else self.epsilon, means.dtype)
        directions = arms.coordinates(rows)
        estimators = arms.estimators(directions, jnp.ones_like(means))
        fitted, errors = dot(estimators, means), jnp.zeros_like(given)
        if self.targets is None:
            fitted = with_value(lax.stop_gradient(given), fitted)
        else:
            errors = arms.rounding * dot(jnp.abs(estimators), jnp.abs(means))
        gaps = at_least(fitted + offset, 0)
        # A direction of 0 never moves: its answer is either safe or, if it is a tie, undecided.
        still = jnp.all(rows == 0, axis=1)
        safe = still & (offset > 0)
        errors = jnp.where(still, gaps, errors)
        return HalfSpaces(directions, gaps, lax.stop_gradient(errors), exists & ~safe)

    def wrong_regions(self, means: Array, mask: Array) -> Regions:
        """The question's regions of the targets' values, and two rows an arm that hold the span."""
        arms, (rows, _) = self.arms(means, mask), self.rows(mask)
        question = self.task if self.defended is None else self.task.defending(self.defended)
        normals, offsets, exists = regions_of(question, *self.values(means, mask))
        check_size(len(normals), normals.shape[1] + 2 * means.size, means.size)

        def fitted(vectors: Array) -> Array:
            return arms.estimators(vectors, jnp.ones_like(means)) * mask

        if self.targets is not None:
            normals = dot(normals, fitted(arms.coordinates(rows)))
        # What each arm has beyond its fit, in its deviations. It is 0 for one that the span needs.
        misses = jnp.diag(mask / arms.deviations) - fitted(arms.vectors)
        misses = jnp.where(jnp.abs(misses) * arms.deviations > 16 * arms.rounding, misses, 0)
        span = jnp.broadcast_to(
            jnp.vstack([misses, -misses]), (len(normals), 2 * len(misses), mask.size)
        )
        offsets = jnp.concatenate([offsets, dot(span, means)], axis=1)
        return Regions(jnp.concatenate([normals, span], axis=1), offsets, exists)

    def pieces(self, means: Array, mask: Array) -> Pieces:
        every_arm = jnp.arange(means.size, dtype=jnp.int32)[None]
        count = len(self.rows(mask)[0])
        ways = self.m * (count - self.m) if self.m else count
        widest = max(means.size, 0 if self.errs_by_half_spaces else count * self.features.shape[-1])
        if max(ways, means.size) * widest > MAX_ENTRIES:
            raise ValueError(
                f"{means.size:,} linear arms with {ways:,} ways to err are over the limit: a solve "
                f"holds at most {MAX_ENTRIES:,} numbers in one matrix"
            )
        if self.errs_by_half_spaces:
            return Pieces(every_arm, self.half_spaces(means, mask).exists)
        return Pieces(every_arm, self.rows(mask)[1] & ~self.right_answers(means, mask))

    def closest(
        self, means: Array, mask: Array, arms: Array, weights: Array, setting: Setting
    ) -> Closest:
        own = self.arms(means, mask)
        if self.errs_by_half_spaces:
            ways = self.half_spaces(means, mask)
            shifts, doubt = own.crossings(ways.directions, ways.gaps, weights[0])
            doubt += 2 * ways.errors / jnp.where(ways.gaps > 0, ways.gaps, jnp.inf)
            return priced(own, means, weights[0], Moves(shifts, doubt), ways.exists)
        if setting != "fixed_budget":
            raise ValueError("at fixed confidence the pieces are those of `defending(answer)`")
        (rows, real), best = self.rows(mask), self.answer(means, mask)
        targets = own.coordinates(rows - rows[best])
        estimators = own.estimators(targets, jnp.ones_like(means))
        values = dot(estimators, means)
        shifts, doubt = own.takeovers(targets, values, real, weights[0])
        errors = own.rounding * dot(jnp.abs(estimators), jnp.abs(means))
        doubt += 2 * errors / jnp.where(values < 0, -values, 1)
        exists = self.pieces(lax.stop_gradient(means), mask).exists
        return priced(own, means, weights[0], Moves(shifts, doubt), exists)


def is_linear(task: Task) -> TypeGuard[Linear]:
    """Whether its means are linear in known features, which it then offers as `Linear` does."""
    return task._has_features


def _faults(task: Linear, means: Array, mask: Array) -> tuple[Array, ...]:
    """The targets outside the span, the means that stray from it, and if rounding narrowed it."""
    arms, (rows, real) = task.arms(means, mask), task.rows(mask)
    faint = arms.lacks_a_direction(jnp.asarray(task.features, means.dtype))
    return real & ~arms.basis.spans(rows.T), arms.strays(means), faint[None]


@jax.jit
def _faults_of_one(task: Linear, means: Array, mask: Array) -> tuple[Array, ...]:
    return _faults(one_instance(task, mask.size), means, mask)


@jax.jit
def _fit(task: Linear, means: Array, counts: Array, mask: Array | None) -> Array:
    def fit(task: Linear, means: Array, mask: Array, counts: Array) -> Array:
        arms, seen = task.arms(means, mask), mask & (counts > 0)
        fitted = arms.fit(jnp.where(seen, means, 0), counts)
        known = task.arms(means, seen).basis.spans(task.features.T) & jnp.all(~mask | (counts >= 0))
        known &= ~arms.lacks_a_direction(task.features)
        return jnp.where(mask & known, fitted, jnp.nan)

    return over_instances(fit, cast_parameters(task, means.dtype), means, mask, counts=counts)

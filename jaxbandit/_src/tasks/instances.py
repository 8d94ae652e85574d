"""From a user's arguments to a flat batch of screened instances, and back."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.core.axes import (
    axes_of_means,
    batch_shape,
    cast_parameters,
    count_arms,
    flatten_array,
    flatten_parameters,
    flatten_with_axes,
    map_parameters,
)
from jaxbandit._src.core.capabilities import defining_class, is_built_in, keeps
from jaxbandit._src.core.pytree import ARM, METRIC, detach_unless
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.validation import as_array, is_traced
from jaxbandit._src.families.family import Family, Setting, check_formulas
from jaxbandit._src.numerics.elementary import is_denormal, tiny
from jaxbandit._src.numerics.scaling import is_moderate
from jaxbandit._src.regions.polyhedra import faults
from jaxbandit._src.tasks.narrowing import as_given, as_means, narrowed
from jaxbandit._src.tasks.task import (
    Task,
    check_judging,
    is_solved_by_regions,
    regions_of,
    vouches_for,
)

#: Within this share of the range of exponents, no product of two numbers brings a denormal to bear.
_HARMLESS_SHARE = 0.25


class Instances(NamedTuple):
    """A flat batch of B instances, ready for `vmap`.

    Attributes:
        task: its parameters are `(B, ...)`, with their named axes last.
        means: `(B, K)`. Masked arms hold copies of a real arm, here and in the parameters.
        mask: `(B, K)`.
        status: `(B,)`: CONVERGED if the instance can be worked on, else INVALID_INPUT or TIED.
            No derivative flows back from such an instance, so its NaNs spoil nothing.
    """

    task: Task
    means: Array
    mask: Array
    status: Array


def check_setting(setting: str) -> None:
    """Raise unless this names a setting."""
    if setting not in get_args(Setting):
        raise ValueError(f"setting must be 'fixed_budget' or 'fixed_confidence', got {setting!r}")


def checked(
    task: Task,
    means: Any,
    mask: Any = None,
    *,
    pulls: Any = None,
    others: Sequence[Any] = (),
    metrics: bool = False,
) -> tuple[Task, Any, Any]:
    """Check types and shapes, and give the parameters the means' type. Call it outside `jit`.

    `metrics` says that the caller can work with several an arm. The other options are those of
    `narrowed`.
    """
    if not isinstance(task, Task):
        raise TypeError(f"task must be a task such as BestArm(Bernoulli()), got {task!r}")
    check_judging(task)
    check_formulas(task.family)
    means = as_given(means)
    like = as_means(means)
    if task.has_metrics:
        task = _with_metrics(task, like.shape, allowed=metrics)
    if count_arms(task, like) < task.min_arms:
        axis = "last axis but one" if task.has_metrics else "last axis"
        raise ValueError(
            f"{type(task).__name__} needs at least {task.min_arms} arms along the {axis} of "
            f"means, got shape {like.shape}"
        )
    if mask is not None:
        mask = as_array(mask, "mask")
        if mask.dtype != bool:
            raise TypeError(f"mask must be boolean, True for the arms that exist; got {mask.dtype}")
    alone = not batch_shape(task, like, mask=mask)
    task.warn_of_rounding(like.dtype, mask)
    task = task.well_conditioned(like.dtype, mask)
    means = narrowed(task, means, mask, pulls=pulls, others=others)
    task = cast_parameters(task, means.dtype)
    if alone and not keeps(type(task), Task, ["check_instance"]) and not is_traced((task, mask)):
        real = np.ones(count_arms(task, means), bool) & (True if mask is None else np.asarray(mask))
        unknown = np.full(means.shape, np.nan, means.dtype)
        task.check_instance(unknown if is_traced(means) else np.asarray(means), real)
    return task, means, mask


def _with_metrics(task: Task, shape: tuple[int, ...], *, allowed: bool) -> Task:
    """The task with a value for each metric of each arm, of all that its family has by arm."""
    if not allowed:
        raise ValueError(
            f"{type(task).__name__} has several metrics an arm, which this function does not take. "
            "The oracle, static_difficulty, evidence, simulate and estimate_error do"
        )
    if len(shape) < 2 or 0 in shape[-2:]:
        raise ValueError(f"{type(task).__name__} needs means (..., arms, metrics), got {shape}")
    num_arms, num_metrics = shape[-2:]

    def spread(name: str, value: Any, axes: tuple[str, ...]) -> Any:
        if axes != (ARM, METRIC) or not name.startswith("family."):
            return value
        if np.shape(value) == (num_arms,) and num_arms > 1:
            if num_arms == num_metrics:
                raise ValueError(
                    f"{name} could be by arm or by metric: give it the shape ({num_arms}, 1) or "
                    f"(1, {num_metrics})"
                )
            value = value[:, None]
        own = np.shape(value)
        if any(n not in (1, m) for n, m in zip(own[::-1], (num_metrics, num_arms), strict=False)):
            raise ValueError(f"{name} has shape {own}, which does not fit means of shape {shape}")
        xp = jnp if isinstance(value, jax.Array) else np
        return xp.broadcast_to(value, (*own[:-2], num_arms, num_metrics))

    return map_parameters(spread, task)


def flatten(task: Task, means: Array, mask: Array | None, shape: tuple[int, ...]) -> Instances:
    """Broadcast `checked` arguments to the batch axes `shape`, flatten them, and screen them."""
    num_arms, axes = count_arms(task, means), axes_of_means(task)
    flat_mask = flatten_array(True if mask is None else mask, shape, num_arms)
    layout = shape, None if mask is None else flat_mask, num_arms
    task, means = flatten_parameters(task, *layout), flatten_with_axes(means, axes, *layout)
    status = jax.vmap(_screen)(*lax.stop_gradient((task, means)), flat_mask)
    task, means = detach_unless(status == Status.CONVERGED, (task, means))
    return Instances(task, means, flat_mask, status)


def is_well_posed(task: Task, means: Array, mask: Array) -> Array:
    """Whether one instance is valid for its task, and allows more than one answer."""
    valid = has_valid_parameters(task, means, mask)
    return valid & task.is_valid(means, mask) if restricts_instances(task) else valid


def restricts_instances(task: Task) -> bool:
    """Whether the task has an `is_valid` of the user's, which may ask anything of the means."""
    return not is_built_in(defining_class(type(task), "is_valid"))


def has_valid_parameters(task: Task, means: Array, mask: Array) -> Array:
    """`is_well_posed` but for a user's `is_valid`, so that the means may be stand-ins."""
    kind: Any = type(task)
    if restricts_instances(task):
        # Built-in pieces need their own class's check, whatever a subclass puts in its place.
        owner = defining_class(kind, "wrong_regions" if is_solved_by_regions(task) else "closest")
        kind = owner if is_built_in(owner) else Task
    valid = kind.is_valid(task, means, mask) & (jnp.sum(mask) >= task.min_arms)
    for leaf in jax.tree.leaves(task):
        valid &= jnp.all(jnp.isfinite(leaf))
    return valid & jnp.all(task.family.dispersion > 0)


def blank_unusable(status: Array, values: Array, tied: float = math.inf) -> Array:
    """Put NaN where the input was invalid and `tied` where the answer was."""
    status = status.reshape(status.shape + (1,) * (values.ndim - status.ndim))
    values = jnp.where(status == Status.TIED, tied, values)
    return jnp.where(status == Status.INVALID_INPUT, jnp.nan, values)


def _rests_on_a_denormal(task: Task, means: Array) -> Array:
    """Whether it could matter that arithmetic takes a denormal mean or parameter for 0.

    It cannot while the largest entry of its own array is moderate, and so is all that it may be
    multiplied by or compared with. Nor can it unseen in a task without parameters, where it takes
    a gap whose square underflows.
    """

    def sizes(tree: object) -> list[Array]:
        return [jnp.abs(x) for x in jax.tree.leaves(tree) if jnp.result_type(x) == means.dtype]

    def is_extreme(size: Array) -> Array:
        return jnp.any((size >= tiny(means)) & ~is_moderate(size, _HARMLESS_SHARE))

    leaves = jax.tree.leaves(task, is_leaf=lambda node: isinstance(node, Family))
    own = sizes([means, *(leaf for leaf in leaves if not isinstance(leaf, Family))])
    matters = jnp.array(False)
    for index, size in enumerate(own if len(own) > 1 else []):
        others = [*own[:index], jnp.max(size, initial=0), *own[index + 1 :], *sizes(task.family)]
        matters |= jnp.any(is_denormal(size)) & jnp.any(jnp.stack([*map(is_extreme, others)]))
    return matters


def _screen(task: Task, means: Array, mask: Array) -> Array:
    valid = jnp.all(task.family.contains(means)) & is_well_posed(task, means, mask)
    valid &= ~_rests_on_a_denormal(task, means)
    if is_solved_by_regions(task):
        valid &= ~jnp.any(jnp.stack(faults(regions_of(task, means, mask), mask)))
    # Errors can be counted on a new question, where its parent's ties mean nothing.
    tied = task.is_tied(means, mask) if vouches_for(task, "is_tied") else False
    status = jnp.where(tied, Status.TIED.value, Status.CONVERGED.value)
    return jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)

"""From a user's arguments to a flat batch of screened instances, and back."""

import math
import warnings
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.core.axes import (
    batch_shape,
    cast_parameters,
    flatten_array,
    flatten_parameters,
    flatten_with_axes,
)
from jaxbandit._src.core.capabilities import defining_class, is_built_in, keeps
from jaxbandit._src.core.pytree import ARM, detach_unless
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.validation import ENABLE_FLOAT64, as_array, as_dtype, is_traced
from jaxbandit._src.families.family import Setting, check_formulas
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.tasks.best_arm import BestArm
from jaxbandit._src.tasks.task import Task, check_judging, vouches_for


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


def as_means(
    means: Any, name: str = "means", task: Task | None = None, *, warn: bool = True
) -> Any:
    """An array `(..., K)` in float32 or float64. Lists and integers get JAX's default type."""
    given = as_array(means, name)
    if given.ndim == 0 or given.shape[-1] == 0:
        raise ValueError(f"{name} needs the arms along its last axis, got shape {given.shape}")
    if given.dtype.kind not in "iub" and given.dtype not in (np.float32, np.float64):
        raise TypeError(f"{name} must be numbers in float32 or float64, got {given.dtype}")
    dtype = jax.dtypes.canonicalize_dtype(given.dtype if given.dtype.kind == "f" else float)
    # A list may hold JAX's floats beside Python's, which have more digits.
    mixed = isinstance(given, jax.Array) and given is not means and not is_traced(means)
    if warn:
        _warn_if_rounding_matters(np.array(means) if mixed else given, dtype, name, task)
    return as_dtype(given, dtype)


def checked(task: Task, means: Any, mask: Any = None) -> tuple[Task, Any, Any]:
    """Check types and shapes, and give the parameters the means' type. Call it outside `jit`."""
    if not isinstance(task, Task):
        raise TypeError(f"task must be a task such as BestArm(Bernoulli()), got {task!r}")
    check_judging(task)
    check_formulas(task.family)
    means = as_means(means, task=task)
    if means.shape[-1] < task.min_arms:
        raise ValueError(
            f"{type(task).__name__} needs at least {task.min_arms} arms along the last axis of "
            f"means, got shape {means.shape}"
        )
    if mask is not None:
        mask = as_array(mask, "mask")
        if mask.dtype != bool:
            raise TypeError(f"mask must be boolean, True for the arms that exist; got {mask.dtype}")
    alone = not batch_shape(task, means, mask=mask)
    task.warn_of_rounding(means.dtype, mask)
    task = cast_parameters(task, means.dtype)
    if alone and not keeps(type(task), Task, ["check_instance"]) and not is_traced((task, mask)):
        real = np.ones(means.shape, bool) & (True if mask is None else np.asarray(mask))
        unknown = np.full(means.shape, np.nan, means.dtype)
        task.check_instance(unknown if is_traced(means) else np.asarray(means), real)
    return task, means, mask


def flatten(task: Task, means: Array, mask: Array | None, shape: tuple[int, ...]) -> Instances:
    """Broadcast `checked` arguments to the batch axes `shape`, flatten them, and screen them."""
    num_arms = means.shape[-1]
    flat_mask = flatten_array(True if mask is None else mask, shape, num_arms)
    layout = shape, None if mask is None else flat_mask, num_arms
    task, means = flatten_parameters(task, *layout), flatten_with_axes(means, (ARM,), *layout)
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
        owner = defining_class(kind, "closest")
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


def _screen(task: Task, means: Array, mask: Array) -> Array:
    valid = jnp.all(task.family.contains(means)) & is_well_posed(task, means, mask)
    # Errors can be counted on a new question, where its parent's ties mean nothing.
    tied = task.is_tied(means, mask) if vouches_for(task, "is_tied") else False
    status = jnp.where(tied, Status.TIED.value, Status.CONVERGED.value)
    return jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)


def _warn_if_rounding_matters(means: Any, dtype: Any, name: str, task: Task | None) -> None:
    """JAX narrows silently, which may bend a gap or the distance to an end of the range."""
    if means.dtype == dtype == np.float64 or is_traced(means):
        return
    if task is None or is_traced(task):
        task = BestArm(Gaussian())
    whole = means.dtype.kind in "iu"
    with np.errstate(all="ignore"):
        leaves = map(np.asarray, jax.tree.leaves(task) if dtype == np.float32 else ())
        if not (whole or means.dtype != dtype or any(np.any(x != x.astype(dtype)) for x in leaves)):
            return
        batch_shape(task, means)
        wide = np.longdouble if whole else float

        def gaps(dtype: Any) -> list[np.ndarray]:
            own = jax.tree.map(lambda x: np.asarray(x, dtype).astype(float), task)
            rounded = np.asarray(means).astype(dtype).astype(wide)
            lower, upper = np.asarray(own.family.lower), np.asarray(own.family.upper)
            return [own.deciding_gaps(rounded), rounded - lower, upper - rounded]

        pairs = zip(gaps(dtype), gaps(wide), strict=True)
        bent = any(np.any(np.abs(near - exact) > 0.01 * np.abs(exact)) for near, exact in pairs)
    if bent:
        advice = f"{ENABLE_FLOAT64}, and pass float64" if dtype == np.float32 else "shift the means"
        warnings.warn(
            f"{name} or the task's parameters were narrowed to {dtype}, which changed a gap that "
            f"matters by over 1%. To keep it, {advice}.",
            stacklevel=5,
        )

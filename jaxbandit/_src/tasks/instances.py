"""From a user's arguments to a flat batch of screened instances, and back."""

import math
import warnings
from typing import Any, NamedTuple, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.core.pytree import detach_unless, map_parameters
from jaxbandit._src.core.status import Status
from jaxbandit._src.families.family import Setting
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.tasks.best_arm import BestArm
from jaxbandit._src.tasks.task import Task

T = TypeVar("T")


class Instances(NamedTuple):
    """A flat batch of B instances, ready for `vmap`.

    Attributes:
        task: its per-arm parameters are `(B, K)`, the others `(B,)`.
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


def as_means(means: Any, name: str = "means", task: Task | None = None) -> Any:
    """An array `(..., K)` in float32 or float64. Lists and integers get JAX's default type."""
    if not isinstance(means, jax.Array):
        traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(means))
        means = jnp.asarray(means) if traced else np.asarray(means)
    if means.ndim == 0 or means.shape[-1] == 0:
        raise ValueError(f"{name} needs the arms along its last axis, got shape {means.shape}")
    if means.dtype.kind in "iub":
        return means.astype(jnp.result_type(float))
    if means.dtype not in (np.float32, np.float64):
        raise TypeError(f"{name} must be numbers in float32 or float64, got {means.dtype}")
    if means.dtype != jax.dtypes.canonicalize_dtype(means.dtype):
        return _narrow(np.asarray(means), name, task)
    return means.astype(means.dtype) if getattr(means, "weak_type", False) else means


def as_dtype(value: Any, dtype: Any) -> Any:
    """An array of this float type, made without a device call unless it is on a device already."""
    if isinstance(value, jax.Array):
        return value if value.dtype == dtype and not value.weak_type else value.astype(dtype)
    if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value, dtype)
    return np.asarray(value, dtype)


def checked(task: Task, means: Any, mask: Any = None) -> tuple[Task, Any, Any]:
    """Check types and shapes, and give the parameters the means' type. Call it outside `jit`."""
    if not isinstance(task, Task):
        raise TypeError(f"task must be a task such as BestArm(Bernoulli()), got {task!r}")
    means = as_means(means, task=task)
    if means.shape[-1] < task.min_arms:
        raise ValueError(
            f"{type(task).__name__} needs at least {task.min_arms} arms along the last axis of "
            f"means, got shape {means.shape}"
        )
    if mask is not None:
        mask = mask if isinstance(mask, jax.Array) else np.asarray(mask)
        if mask.dtype != bool:
            raise TypeError(f"mask must be boolean, True for the arms that exist; got {mask.dtype}")
    task = map_parameters(lambda _name, value, _per_arm: as_dtype(value, means.dtype), task)
    batch_shape(task, means, mask=mask)
    return task, means, mask


def batch_shape(task: Task, means: Any, **per_arm_arrays: Any) -> tuple[int, ...]:
    """The batch axes to which the means, the parameters and further `(..., K)` arrays broadcast."""
    shape = means.shape

    def include(name: str, value: Any, per_arm: bool) -> Any:
        nonlocal shape
        own = np.shape(value) if per_arm else (*np.shape(value), 1)
        sizes = zip(reversed(own), reversed(shape), strict=False)
        if own[-1:] not in ((), (1,), shape[-1:]) or any(1 != a != b != 1 for a, b in sizes):
            rule = (
                "its last axis is the arms, so one value an instance needs shape (..., 1)"
                if per_arm
                else "it holds one value an instance"
            )
            raise ValueError(
                f"{name} has shape {np.shape(value)}, which does not fit means of shape "
                f"{means.shape}: {rule}"
            )
        shape = np.broadcast_shapes(shape, own)
        return value

    map_parameters(include, task)
    for name, value in per_arm_arrays.items():
        include(name, value, True)
    return shape[:-1]


def flatten(task: Task, means: Array, mask: Array | None, shape: tuple[int, ...]) -> Instances:
    """Broadcast `checked` arguments to the batch axes `shape`, flatten them, and screen them."""
    num_arms = means.shape[-1]
    flat_mask = flatten_array(True if mask is None else mask, shape, num_arms)

    def spread(_name: str, value: Array, per_arm: bool) -> Array:
        if not per_arm:
            return flatten_array(value, shape)
        flat = flatten_array(value, shape, num_arms)
        if mask is None:
            return flat
        real = jnp.take_along_axis(flat, jnp.argmax(flat_mask, axis=-1, keepdims=True), axis=-1)
        return jnp.where(flat_mask, flat, lax.stop_gradient(real))

    task, means = map_parameters(spread, task), spread("means", means, True)
    status = jax.vmap(_screen)(*lax.stop_gradient((task, means)), flat_mask)
    task, means = detach_unless(status == Status.CONVERGED, (task, means))
    return Instances(task, means, flat_mask, status)


def flatten_array(value: Any, shape: tuple[int, ...], *trailing: int) -> Array:
    """Broadcast to `(*shape, *trailing)` and merge the batch axes into one."""
    return jnp.broadcast_to(value, (*shape, *trailing)).reshape(math.prod(shape), *trailing)


def unflatten(tree: T, shape: tuple[int, ...]) -> T:
    """Give each array's leading axis the batch axes `shape` again."""
    return jax.tree.map(lambda leaf: leaf.reshape((*shape, *leaf.shape[1:])), tree)


def blank_unusable(status: Array, values: Array, tied: float = math.inf) -> Array:
    """Put NaN where the input was invalid and `tied` where the answer was."""
    status = status.reshape(status.shape + (1,) * (values.ndim - status.ndim))
    values = jnp.where(status == Status.TIED, tied, values)
    return jnp.where(status == Status.INVALID_INPUT, jnp.nan, values)


def _screen(task: Task, means: Array, mask: Array) -> Array:
    valid = jnp.all(task.family.contains(means)) & task.is_valid(means, mask)
    valid &= jnp.sum(mask) >= task.min_arms
    for leaf in jax.tree.leaves(task):
        valid &= jnp.all(jnp.isfinite(leaf))
    status = jnp.where(task.is_tied(means, mask), Status.TIED.value, Status.CONVERGED.value)
    return jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)


def _narrow(means: np.ndarray, name: str, task: Task | None) -> np.ndarray:
    """Cast to float32 as JAX would with x64 off, but not silently if that bends a gap."""
    if task is not None:
        batch_shape(task, means)
    if task is None or any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(task)):
        task = BestArm(Gaussian())

    def gaps(dtype: Any) -> np.ndarray:
        rounded = jax.tree.map(lambda x: np.asarray(x, dtype).astype(float), (task, means))
        return rounded[0].deciding_gaps(rounded[1])

    with np.errstate(all="ignore"):
        exact = gaps(np.float64)
        if np.any(np.abs(gaps(np.float32) - exact) > 0.01 * np.abs(exact)):
            warnings.warn(
                f"{name} were narrowed to float32, which changed a gap that matters by over 1%. "
                "To keep float64, call jax.config.update('jax_enable_x64', True) first.",
                stacklevel=5,
            )
        return means.astype(np.float32)

"""The one broadcaster: a parameter's last axes have names, and any before them are a batch."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.core.fixed_order import gather
from jaxbandit._src.core.pytree import ARM, METRIC, Node, fields_of, with_fields
from jaxbandit._src.core.validation import as_dtype

T = TypeVar("T")
N = TypeVar("N", bound=Node)
Axes = tuple[str, ...]


def map_parameters(
    function: Callable[[str, Any, Axes], Any],
    node: N,
    shared: Callable[[Any], Any] = lambda leaf: leaf,
    prefix: str = "",
) -> N:
    """Replace each parameter of a node and of its nodes by `function(name, value, axes)`.

    `shared` is applied to the leaves of the fields that all instances share.
    """
    changes = {}
    for field in fields_of(node):
        value, axes = getattr(node, field.name), field.metadata.get("axes", node.undeclared_axes)
        if field.metadata.get("static") or not jax.tree.leaves(value):
            continue
        if isinstance(value, Node):
            own = _by_metric(function) if node.has_metrics and field.name == "family" else function
            changes[field.name] = map_parameters(own, value, shared, f"{prefix}{field.name}.")
        elif axes is None or (node.takes_trees and not jax.tree_util.all_leaves([value])):
            changes[field.name] = jax.tree.map(shared, value)
        else:
            changes[field.name] = function(prefix + field.name, value, axes)
    return with_fields(node, **changes)


def _by_metric(function: Callable[[str, Any, Axes], Any]) -> Callable[[str, Any, Axes], Any]:
    return lambda name, value, axes: function(
        name, value, (ARM, METRIC) if axes == (ARM,) else axes
    )


def axes_of_means(node: Node) -> Axes:
    """The named axes of a task's means."""
    return (ARM, METRIC) if node.has_metrics else (ARM,)


def count_arms(node: Node, means: Any) -> int:
    """The K of a task's means."""
    return means.shape[-len(axes_of_means(node))]


def like_means(by_arm: Any, node: Node) -> Any:
    """An array `(..., K)`, lined up with a task's means."""
    return by_arm[..., None] if node.has_metrics and np.ndim(by_arm) else by_arm


def parameters_of(node: Node) -> list[tuple[str, Any, Axes]]:
    """The name, the value and the axes of each parameter."""
    found: list[tuple[str, Any, Axes]] = []
    map_parameters(lambda *parameter: found.append(parameter), node)
    return found


def cast_parameters(node: N, dtype: Any) -> N:
    """Give every parameter this float type."""
    return map_parameters(lambda name, value, _axes: as_dtype(value, dtype, name), node)


def batch_shape(node: Node, means: Any, *others: Node, **per_arm_arrays: Any) -> tuple[int, ...]:
    """The batch axes to which the means, the parameters and further `(..., K)` arrays broadcast."""
    named, num_arms = axes_of_means(node), count_arms(node, means)
    shape = list(means.shape[: -len(named)])
    groups = [parameters_of(each) for each in (node, *others)]
    groups.append(
        [(name, value, (ARM,)) for name, value in per_arm_arrays.items() if value is not None]
    )
    for group in groups:
        lengths = dict(zip(named, means.shape[-len(named) :], strict=True))
        for name, value, axes in group:
            batch, own = _split(np.shape(value), axes, num_arms)
            fits = len(own) == len(axes) and all(
                lengths.setdefault(axis, size) == size for axis, size in zip(axes, own, strict=True)
            )
            if not fits or any(
                1 != a != b != 1 for a, b in zip(batch[::-1], shape[::-1], strict=False)
            ):
                raise ValueError(
                    f"{name} has shape {np.shape(value)}, which does not fit means of shape "
                    f"{means.shape}: {_rule(axes, lengths)}"
                )
            if batch:
                shape = list(np.broadcast_shapes(shape, batch))
    return tuple(shape)


def has_batch_axes(value: Any, axes: Axes, num_arms: int) -> bool:
    """Whether a parameter has any axis before its named ones."""
    return bool(_split(np.shape(value), axes, num_arms)[0])


def flatten_parameters(node: N, shape: tuple[int, ...], mask: Array | None, num_arms: int) -> N:
    """Give every leaf one first axis of instances. See `flatten_with_axes`."""
    return map_parameters(
        lambda _name, value, axes: flatten_with_axes(value, axes, shape, mask, num_arms),
        node,
        lambda leaf: flatten_array(leaf, shape, *jnp.shape(leaf)),
    )


def flatten_with_axes(
    value: Any, axes: Axes, shape: tuple[int, ...], mask: Array | None, num_arms: int
) -> Array:
    """Broadcast to the batch axes `shape`, and merge them.

    The arms that a flat `mask` `(B, K)` leaves out get copies of a real arm.
    """
    flat = flatten_array(value, shape, *_split(np.shape(value), axes, num_arms)[1])
    for position, axis in enumerate(axes, 1):
        if axis == ARM and mask is not None:
            real = jnp.expand_dims(mask, [k for k in range(1, flat.ndim) if k != position])
            first = jnp.take_along_axis(flat, real.argmax(position, keepdims=True), position)
            flat = jnp.where(real, flat, lax.stop_gradient(first))
    return flat


def over_instances(
    function: Callable[..., T], node: Node, means: Any, mask: Any, **per_arm_arrays: Any
) -> T:
    """Map `function(task, means, mask, *arrays)` of one instance over the batch axes of all."""
    shape, num_arms = batch_shape(node, means, **per_arm_arrays, mask=mask), count_arms(node, means)
    real = flatten_array(True if mask is None else mask, shape, num_arms)
    layout = shape, None if mask is None else real, num_arms
    arrays = (flatten_with_axes(array, (ARM,), *layout) for array in per_arm_arrays.values())
    means = flatten_with_axes(means, axes_of_means(node), *layout)
    results = jax.vmap(function)(flatten_parameters(node, *layout), means, real, *arrays)
    return unflatten(results, shape)


def one_instance(node: N, num_arms: int) -> N:
    """A node without batch axes, with an entry for each arm wherever it has that axis."""
    return jax.tree.map(lambda leaf: leaf[0], flatten_parameters(node, (), None, num_arms))


def take_arms(node: N, arms: Array) -> N:
    """One instance's node for these arms: their axes take the place of the axis of arms."""

    def pick(_name: str, value: Any, axes: Axes) -> Any:
        if ARM not in axes or not np.ndim(value):
            return value
        axis, own = axes.index(ARM), range(np.ndim(arms))
        taken = gather(jnp.moveaxis(value, axis, 0), arms)
        return jnp.moveaxis(taken, tuple(own), tuple(axis + k for k in own))

    return map_parameters(pick, node)


def flatten_array(value: Any, shape: tuple[int, ...], *trailing: int) -> Array:
    """Broadcast to `(*shape, *trailing)` and merge the batch axes into one."""
    return jnp.broadcast_to(value, (*shape, *trailing)).reshape(math.prod(shape), *trailing)


def unflatten(tree: T, shape: tuple[int, ...]) -> T:
    """Give each array's leading axis the batch axes `shape` again."""
    return jax.tree.map(lambda leaf: leaf.reshape((*shape, *leaf.shape[1:])), tree)


def _split(shape: tuple[int, ...], axes: Axes, num_arms: int) -> tuple[tuple[int, ...], ...]:
    """The batch axes and the named ones. One number for all arms counts as K of them."""
    if axes == (ARM,) and shape[-1:] in ((), (1,)):
        return shape[:-1], (num_arms,)
    cut = max(len(shape) - len(axes), 0)
    return shape[:cut], shape[cut:]


def _rule(axes: Axes, lengths: dict[str, int]) -> str:
    if axes == (ARM,):
        return "its last axis is the arms, so one value an instance needs shape (..., 1)"
    named = ", ".join(f"{axis} = {lengths[axis]}" if axis in lengths else axis for axis in axes)
    return f"its last axes are ({named})" if axes else "it holds one value an instance"

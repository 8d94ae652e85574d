"""Frozen dataclasses that JAX can trace, batch and differentiate."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")
N = TypeVar("N", bound="Node")


def static_field(*, default: Any = dataclasses.MISSING) -> Any:
    """A hashable field that is compiled in: each new value compiles again."""
    return dataclasses.field(default=default, metadata={"static": True})


def parameter(*, default: Any = dataclasses.MISSING, per_arm: bool = False) -> Any:
    """A traced, differentiable number of a family or a task.

    With `per_arm` it broadcasts against the means, `(..., K)`; without, against their batch axes.
    """
    return dataclasses.field(default=default, metadata={"per_arm": per_arm})


@dataclass_transform(frozen_default=True, field_specifiers=(static_field, parameter))
class Node:
    """Base class that makes each subclass a frozen dataclass and a pytree.

    `register_dataclass` is avoided on purpose: it gives two classes with the same fields equal tree
    definitions, so `jit` may run one's code for the other, and it reruns `__post_init__` on
    tracers.
    """

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        static = [field.name for field in fields if field.metadata.get("static")]
        traced = [field.name for field in fields if field.name not in static]

        def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children = [getattr(node, name) for name in traced]
            return children, (cls, *(getattr(node, name) for name in static))

        def flatten_with_keys(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
            children, constants = flatten(node)
            keys = map(jax.tree_util.GetAttrKey, traced)
            return list(zip(keys, children, strict=True)), constants

        def unflatten(constants: tuple[Any, ...], children: Any) -> Any:
            node = object.__new__(cls)
            vars(node).update(zip(static + traced, (*constants[1:], *children), strict=True))
            return node

        jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)

    def __post_init__(self) -> None:
        # A list would be a pytree of scalars, and each new length a new tree.
        for field in _fields(self):
            value = getattr(self, field.name)
            if "per_arm" in field.metadata and not isinstance(value, jax.Array):
                array = np.asarray(value, dtype=float)
                vars(self)[field.name] = array if array.ndim else float(array)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, without the constructor's checks."""
        unknown = changes.keys() - {field.name for field in _fields(self)}
        if unknown:
            raise TypeError(f"{type(self).__name__} has no field {sorted(unknown)[0]!r}")
        node = object.__new__(type(self))
        vars(node).update(vars(self), **changes)
        return node


def _fields(node: Any) -> tuple[dataclasses.Field[Any], ...]:
    return dataclasses.fields(node)


def map_parameters(function: Callable[[str, Any, bool], Any], node: N) -> N:
    """Replace each traced field of a node and of its nodes by `function(name, value, per_arm)`."""
    changes = {}
    for field in _fields(node):
        value = getattr(node, field.name)
        if isinstance(value, Node):
            changes[field.name] = map_parameters(function, value)
        elif not field.metadata.get("static"):
            changes[field.name] = function(field.name, value, field.metadata.get("per_arm", False))
    return node.replace(**changes)


def detach_unless(keep: Array, tree: T) -> T:
    """Stop all derivatives, NaNs included, where `keep`, over the leading axes, is false."""

    def detach(leaf: Array) -> Array:
        lanes = keep.reshape(keep.shape + (1,) * (leaf.ndim - keep.ndim))
        return jnp.where(lanes, leaf, lax.stop_gradient(leaf))

    return jax.tree.map(detach, tree)

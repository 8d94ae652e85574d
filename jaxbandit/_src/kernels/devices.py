"""Giving each device its own share of a grid. XLA would run all of a custom call on every one."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from jaxbandit._src.kernels.items import Axes

Run = Callable[..., Sequence[Array]]


def output_types(
    items: Sequence[Any], operands: Sequence[Any], grid: tuple[int, ...], axes: Sequence[Axes]
) -> list[Any]:
    """The outputs' types, given one item's. They are sharded and vary as the operands do."""
    like = max([*operands, *items], key=lambda aval: aval.sharding.mesh.size)
    names = _explicit_names(operands, grid, axes)
    varying = frozenset().union(*(aval.manual_axis_type.varying for aval in operands))
    return [
        like.update(
            shape=(*grid, *item.shape),
            dtype=item.dtype,
            weak_type=False,
            sharding=NamedSharding(like.sharding.mesh, PartitionSpec(*names, *[None] * item.ndim)),
            manual_axis_type=like.manual_axis_type.update(varying=varying),
        )
        for item in items
    ]


def over_devices(run: Run, context: Any, grid: tuple[int, ...], axes: tuple[Axes, ...]) -> Run:
    """`run(grid, axes, *operands)` as a function of the operands, for a lowering's context."""
    mesh = context.avals_out[0].sharding.mesh
    count = getattr(context.module_context.axis_context, "num_devices", 1)
    if mesh.empty and count > 1:
        mesh = AbstractMesh((count,), ("items",), (AxisType.Auto,))
    if mesh.size <= 1 or mesh.manual_axes or math.prod(grid) <= 1:
        return functools.partial(run, grid, axes)
    names = _explicit_names(context.avals_in, grid, axes)
    if not any(names):
        if mesh.explicit_axes:  # The user has asked for a copy on each device.
            return functools.partial(run, grid, axes)
        # Where the operands lie is not yet known. Batches are nearly always cut along the first.
        even = (axis for axis, length in enumerate(grid) if length % mesh.size == 0)
        names[next(even, grid.index(max(grid)))] = mesh.axis_names
    parts = [math.prod(mesh.shape[name] for name in jax.tree.leaves(own)) for own in names]
    share = tuple(-(-length // part) for length, part in zip(grid, parts, strict=True))
    extra = [own * part - length for own, part, length in zip(share, parts, grid, strict=True)]

    def present(values: Sequence[Any], own: Axes) -> list[Any]:
        return [value for value, there in zip(values, own, strict=True) if there]

    def padded(operand: Array, own: Axes) -> Array:
        widths = [(0, more) for more in present(extra, own)]
        widths += [(0, 0)] * (operand.ndim - len(widths))
        return jnp.pad(operand, widths, mode="edge") if any(present(extra, own)) else operand

    def sharded(*operands: Array) -> Sequence[Array]:
        with jax.sharding.use_abstract_mesh(mesh):
            results = jax.shard_map(
                functools.partial(run, share, axes),
                in_specs=tuple(PartitionSpec(*present(names, own)) for own in axes),
                out_specs=PartitionSpec(*names),
                check_vma=False,
            )(*map(padded, operands, axes))
        if not any(extra):
            return results
        return [lax.slice(x, (0,) * x.ndim, (*grid, *x.shape[len(grid) :])) for x in results]

    return sharded


def _explicit_names(
    operands: Sequence[Any], grid: Sequence[int], axes: Sequence[Axes]
) -> list[Any]:
    """For each axis of the grid, the explicit axes of a mesh along which an operand is cut."""
    names: list[Any] = [None] * len(grid)
    for aval, own in zip(operands, axes, strict=True):
        present = (axis for axis, there in enumerate(own) if there)
        for axis, name in zip(present, aval.sharding.spec, strict=False):
            names[axis] = names[axis] or name
    return names

"""Any small function of one item as a GPU kernel: a thread an item, and all else in registers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxbandit._src.execution.registers import Registers, registers
from jaxbandit._src.execution.threads import Threads

#: One warpgroup, which is the least that Mosaic GPU runs.
THREADS = 128


def in_kernel(function: Callable[..., Any], *arguments: Any, fuse_products: bool) -> Any:
    """`function(*arguments)` in a kernel. Call it under `vmap`, whose axes become the threads.

    Args:
        function: on arrays of a few dozen entries. It closes over nothing traced.
        arguments: pytrees of arrays.
        fuse_products: see `Threads`.
    """
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    leaves = [jnp.asarray(leaf) for leaf in jax.tree.leaves(arguments)]
    results = _over_items(program, fuse_products, 1, [False] * len(leaves))(*leaves)
    return jax.tree.unflatten(jax.tree.structure(shapes), [result[0] for result in results])


def _over_items(program: Any, fuse_products: bool, size: int, own: Sequence[bool]) -> Any:
    """The kernel on `size` items. The arguments that are each item's `own` have a first axis."""

    @custom_vmap
    def call(*arguments: Array) -> list[Array]:
        return _launch(program, fuse_products, size, own, arguments)

    @call.def_vmap
    def widen(count: int, batched: list[bool], *arguments: Array) -> tuple[list[Array], list[bool]]:
        def merged(array: Array, outer: bool, inner: bool) -> Array:
            if not (outer or inner):
                return array
            array = jnp.expand_dims(array, [axis for axis in (0, 1) if not (outer, inner)[axis]])
            shape = array.shape[2:]
            return jnp.broadcast_to(array, (count, size, *shape)).reshape(count * size, *shape)

        either = [outer or inner for outer, inner in zip(batched, own, strict=True)]
        wider = _over_items(program, fuse_products, count * size, either)
        results = wider(*map(merged, arguments, batched, own))
        return [x.reshape(count, size, *x.shape[1:]) for x in results], [True] * len(results)

    return call


def _launch(
    program: Any, fuse_products: bool, size: int, own: Sequence[bool], arguments: Sequence[Array]
) -> list[Array]:
    from jax.experimental.pallas import mosaic_gpu

    if not size:
        return [jnp.zeros((0, *aval.shape), aval.dtype) for aval in program.out_avals]
    rows = max(size, THREADS)

    def table(array: Array, each: bool) -> Array:
        array = array.astype(_stored(array.dtype))
        if not each:
            return array.ravel() if array.size else jnp.zeros(1, array.dtype)
        return jnp.pad(array.reshape(size, -1), ((0, rows - size), (0, 0)), mode="edge")

    kernel = mosaic_gpu.kernel(
        functools.partial(_block, program, fuse_products, own),
        out_type=[
            jax.ShapeDtypeStruct((rows, aval.size), _stored(aval.dtype))
            for aval in program.out_avals
        ],
        grid=(math.ceil(rows / THREADS),),
        grid_names=("block",),
        compiler_params=mosaic_gpu.CompilerParams(
            lowering_semantics=mosaic_gpu.LoweringSemantics.Lane
        ),
    )
    results = kernel(jnp.zeros((THREADS, 1), jnp.int32), *map(table, arguments, own))
    return [
        result[:size].reshape(size, *aval.shape).astype(aval.dtype)
        for result, aval in zip(results, program.out_avals, strict=True)
    ]


def _block(
    program: Any, fuse_products: bool, own: Sequence[bool], zeros: Any, *tables: Any
) -> None:
    from jax.experimental import pallas

    inputs, outputs = tables[: len(own)], tables[len(own) :]
    # The last block overlaps the one before, so that no padding is needed.
    last = np.int32(outputs[0].shape[0] - THREADS)
    rows = pallas.ds(jnp.minimum(lax.axis_index("block") * THREADS, last), THREADS)
    threads = Threads(zeros[...], fuse_products=fuse_products)

    def load(table: Any, each: bool, aval: Any) -> Registers:
        def entry(index: tuple[int, ...]) -> Array:
            value = table[rows, index[0] : index[0] + 1] if each else table[index[0]]
            return value != 0 if aval.dtype == bool else value

        return registers((aval.size,), entry).reshape(aval.shape)

    results = threads.run(program, list(map(load, inputs, own, program.in_avals)))
    for table, result in zip(outputs, results, strict=True):
        for place, value in enumerate(result.flat):
            table[rows, place : place + 1] = threads.column(value).astype(table.dtype)


def _stored(dtype: Any) -> Any:
    return jnp.int32 if dtype == jnp.bool_ else dtype

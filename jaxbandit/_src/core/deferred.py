"""Two linear steps for derivative rules, which JAX has no public form of."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive, unmapped_aval
from jax.interpreters import ad, batching, mlir

#: From the known arrays and the linear ones, to a list of arrays.
Linear = Callable[[Sequence[Array], Sequence[Array]], Sequence[Array]]

_deferred = Primitive("deferred")
_deferred.multiple_results = True


def deferred(
    function: Linear,
    known: Sequence[Array],
    changes: Sequence[Array],
    like: Sequence[Any],
    transposed: Linear | None = None,
) -> list[Array]:
    """`function(known, changes)`, which is traced only if its result is ever used.

    JAX traces the derivative of every output, whichever of them the caller goes on with.

    Args:
        function: linear in `changes`. It closes over nothing traced.
        known: arrays.
        changes: arrays.
        like: arrays that have the results' types.
        transposed: from the known arrays and the results' cotangents to those of `changes`, if JAX
            cannot transpose the function itself.
    """
    types = tuple(jax.typeof(each).update(weak_type=False) for each in like)
    x64 = jax.config.values["jax_enable_x64"]
    options = {"transposed": transposed, "count": len(known), "types": types, "x64": x64}
    return _deferred.bind(*known, *changes, function=function, **options)


@_deferred.def_impl
def _evaluate(*operands: Array, function: Linear, count: int, x64: bool, **_: Any) -> Any:
    with jax.enable_x64(x64):
        return list(function(operands[:count], operands[count:]))


def _jvp(primals: Any, tangents: Any, **options: Any) -> Any:
    moving = [k for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def moved(*values: Array) -> Any:
        operands = dict(enumerate(primals)) | dict(zip(moving, values, strict=True))
        return _evaluate(*operands.values(), **options)

    change = jax.jvp(moved, [primals[k] for k in moving], [tangents[k] for k in moving])[1]
    return _deferred.bind(*primals, **options), change


def _transpose(
    cotangents: Any, *operands: Any, function: Linear, transposed: Any, count: int, **_: Any
) -> list[Any]:
    if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
        return [None] * len(operands)
    known, changes = operands[:count], operands[count:]
    if transposed is not None:
        found = transposed(known, list(map(ad.instantiate_zeros, cotangents)))
    else:
        used = [k for k, each in enumerate(cotangents) if not isinstance(each, ad.Zero)]

        def results(*changes: Array) -> list[Array]:
            every = function(known, changes)
            return [every[k] for k in used]

        types = (each.aval if ad.is_undefined_primal(each) else each for each in changes)
        found = jax.linear_transpose(results, *types)([cotangents[k] for k in used])
    own = (
        x if ad.is_undefined_primal(each) else None for x, each in zip(found, changes, strict=True)
    )
    return [*[None] * count, *own]


def _batch(
    axis: Any, operands: Any, places: Any, *, function: Linear, transposed: Any, **options: Any
) -> Any:
    count, types = options["count"], options["types"]
    if all(place is None for place in places):
        results = _deferred.bind(*operands, function=function, transposed=transposed, **options)
        return results, [None] * len(types)
    changes = [
        batching.bdim_at_front(each, place, axis.size)
        for each, place in zip(operands[count:], places[count:], strict=True)
    ]

    def mapped(own: Linear) -> Linear:
        over_axis = jax.vmap(own, (list(places[:count]), 0))
        return lambda known, linear: over_axis(list(known), linear)

    wider = tuple(unmapped_aval(axis.size, 0, each) for each in types)
    options |= {"function": mapped(function), "transposed": transposed and mapped(transposed)}
    results = _deferred.bind(*operands[:count], *changes, **options | {"types": wider})
    return results, [0] * len(types)


_deferred.def_abstract_eval(lambda *_, types, **__: types)
ad.primitive_jvps[_deferred] = _jvp
ad.primitive_transposes[_deferred] = _transpose
batching.fancy_primitive_batchers[_deferred] = _batch
mlir.register_lowering(_deferred, mlir.lower_fun(_evaluate))

_absorbing_product = Primitive("absorbing_product")


def absorbing_product(slope: Array, change: Array) -> Array:
    """The product, but 0 where either is: a NaN spoils only what depends on it and is asked for."""
    return _absorbing_product.bind(*jnp.broadcast_arrays(slope, change))


@_absorbing_product.def_impl
def _multiply(slope: Array, change: Array) -> Array:
    return jnp.where((slope == 0) | (change == 0), 0, slope * change)


def _batch_product(axis: Any, operands: Any, places: Any) -> tuple[Array, int | None]:
    if all(place is None for place in places):
        return absorbing_product(*operands), None
    return absorbing_product(*map(batching.bdim_at_front, operands, places, [axis.size] * 2)), 0


_absorbing_product.def_abstract_eval(lambda slope, _: slope)
ad.defbilinear(
    _absorbing_product,
    lambda cotangent, _, change: absorbing_product(change, cotangent),
    lambda cotangent, slope, _: absorbing_product(slope, cotangent),
)
batching.fancy_primitive_batchers[_absorbing_product] = _batch_product
mlir.register_lowering(_absorbing_product, mlir.lower_fun(_multiply, multiple_results=False))

"""A program on small arrays, run for many threads at once with each entry in its own register.

This is how a kernel gets its mathematics from the plain path. An array becomes a NumPy array of
objects. Each is a scalar that all threads share, or a column with one value a thread.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from jaxbandit._src.core.dependence import follow_program
from jaxbandit._src.execution.programs import as_written, evaluate

Registers = np.ndarray


def registers(shape: tuple[int, ...], entry: Callable[[tuple[int, ...]], Any]) -> Registers:
    """An array whose entry at each index is `entry(index)`."""
    entries = np.empty(shape, object)
    for index in np.ndindex(shape):
        entries[index] = entry(index)
    return entries


def entry_by_entry(function: Callable[[Any, Any], Any], own: Any, shared: Any) -> Any:
    """`function(own, shared)` as elementwise steps on whole rows, which XLA makes one kernel of.

    The arrays of `own` and of the result have a last axis of items, which `function` keeps apart.
    """
    leaves = jax.tree.leaves(own)
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape[:-1], 1), x.dtype), own)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(one, shared)
    arguments = [registers((*x.shape[:-1], 1), x[..., None, :].__getitem__) for x in leaves]
    arguments += [registers(x.shape, x.__getitem__) for x in jax.tree.leaves(shared)]
    threads = Threads(jnp.zeros(leaves[0].shape[-1], jnp.int32), fuse_products=True)
    try:
        results = threads.run(program, arguments)
    except NotImplementedError:
        return function(own, shared)
    rows = (jnp.stack(list(map(threads.column, x.flat))).reshape(*x.shape[:-1], -1) for x in results)
    return jax.tree.unflatten(jax.tree.structure(shapes), rows)


class Threads:
    """The threads that run one program.

    Args:
        zero: a column of 32-bit zeros that the compiler does not know to be zeros.
        fuse_products: whether a product and a sum may share one rounding. XLA's never do on a GPU.
    """

    def __init__(self, zero: Array, *, fuse_products: bool) -> None:
        self._zero, self._fuse_products = zero, fuse_products

    def run(self, program: Any, arguments: Sequence[Registers]) -> list[Registers]:
        """The outputs of a closed jaxpr."""
        return evaluate(program, arguments, self._step, _constant)

    def column(self, value: Any) -> Array:
        """A value with the layout of a loaded one, which stores and loops ask for."""
        value = jnp.broadcast_to(value, self._zero.shape)
        return lax.select(self._zero == 0, value, value)

    def _step(self, equation: JaxprEqn, operands: list[Registers]) -> Sequence[Registers]:
        name, options = equation.primitive.name, equation.params
        output = equation.outvars[0].aval if equation.outvars else None
        if name in _UNCHANGED:
            return operands
        if name in _MOVES:
            moved = _MOVES[name](output, *operands, **options)
            return moved if isinstance(moved, list) else [moved]
        if name in _FOLDS:
            return [_fold(_FOLDS[name], operands[0], options["axes"])]
        if name in _ELEMENTWISE:
            return [_each(functools.partial(self._elementwise, equation), *operands)]
        if name == "platform_index":
            return [_constant(np.int32(_cuda_index(options["platforms"])))]
        if name == "cond":
            return self._branch(options["branches"], operands[0].item(), operands[1:])
        if name == "while":
            return self._loop(operands, **options)
        raise NotImplementedError(f"a kernel cannot hold the operation `{name}`")

    def _elementwise(self, equation: JaxprEqn, *entries: Any) -> Any:
        name = equation.primitive.name
        if name in _REWRITTEN:
            return _REWRITTEN[name](*entries)
        if name == "integer_pow":
            power = equation.params["y"]
            product = functools.reduce(self._product, entries * abs(power) or [_one(*entries)])
            return product if power >= 0 else 1 / product
        if name in ("mul", "square"):
            return self._product(entries[0], entries[-1])
        return as_written(equation, entries)[0]

    def _product(self, left: Array, right: Array) -> Array:
        product = lax.mul(left, right)
        if self._fuse_products or product.dtype != jnp.float32:
            return product
        hidden = lax.bitcast_convert_type(product, self._zero.dtype) ^ self._zero
        return lax.bitcast_convert_type(hidden, product.dtype)

    def _branch(self, branches: Any, index: Any, operands: list[Registers]) -> list[Registers]:
        if isinstance(index, np.generic):
            return self.run(branches[int(index)], operands)
        outcomes = zip(*(self.run(branch, operands) for branch in branches), strict=True)
        return [_each(lambda *cases: _pick(index, cases), *outcome) for outcome in outcomes]

    def _loop(
        self,
        operands: list[Registers],
        *,
        cond_jaxpr: Any,
        body_jaxpr: Any,
        cond_nconsts: int,
        body_nconsts: int,
    ) -> list[Registers]:
        """The threads leave together, and one that has finished keeps its state until then."""
        for_test, operands = operands[:cond_nconsts], operands[cond_nconsts:]
        for_body, first = operands[:body_nconsts], operands[body_nconsts:]
        together, shared = _stays_shared(cond_jaxpr, for_test, body_jaxpr, for_body, first)

        def pack(state: Sequence[Registers]) -> list[list[Any]]:
            return [
                [entry if same else self.column(entry) for entry in array.flat]
                for array, same in zip(state, shared, strict=True)
            ]

        def unpack(packed: list[list[Any]]) -> list[Registers]:
            return [
                registers((len(flat),), lambda at, flat=flat: flat[at[0]]).reshape(like.shape)  # type: ignore[misc]
                for flat, like in zip(packed, first, strict=True)
            ]

        def goes_on(packed: list[list[Any]]) -> Any:
            return self.run(cond_jaxpr, for_test + unpack(packed))[0].item()

        def any_goes_on(packed: list[list[Any]]) -> Array:
            active = goes_on(packed)
            return active if together else jnp.max(self.column(active).astype(jnp.int32)) > 0

        def advance(packed: list[list[Any]]) -> list[list[Any]]:
            following = pack(self.run(body_jaxpr, for_body + unpack(packed)))
            if together:
                return following
            active = self.column(goes_on(packed))
            return jax.tree.map(functools.partial(lax.select, active), following, packed)

        return unpack(lax.while_loop(any_goes_on, advance, pack(first)))


def _stays_shared(
    test: Any, for_test: list[Registers], body: Any, for_body: list[Registers], first: Any
) -> tuple[bool, list[bool]]:
    """Whether a loop's test is sure to be the same in all threads, and which of its counters."""
    own = frozenset(["thread"])

    def sources(arrays: list[Registers]) -> list[frozenset[str]]:
        same = (a.size == 1 and not a.item().ndim and a.item().dtype.kind in "iu" for a in arrays)
        return [frozenset() if each else own for each in same]

    state = sources(first)
    while True:
        reached = follow_program(body, sources(for_body) + state, own)
        reached = list(map(frozenset.union, state, reached))
        if reached == state:
            apart = follow_program(test, sources(for_test) + state, own)[0]
            return not apart, [not (apart or each) for each in state]
        state = reached


def _constant(value: Any) -> Registers:
    value = np.asarray(value)
    return registers(value.shape, value.__getitem__)


def _one(like: Any) -> Any:
    return like.dtype.type(1)


def _cuda_index(platforms: Any) -> int:
    return next(at for at, names in enumerate(platforms) if names is None or "cuda" in names)


def _each(function: Callable[..., Any], *arrays: Registers) -> Registers:
    """Apply a function entry by entry, once for entries that a broadcast has repeated."""
    spread, done = np.broadcast_arrays(*arrays), {}

    def entry(index: tuple[int, ...]) -> Any:
        entries = [array[index] for array in spread]
        if (key := tuple(map(id, entries))) not in done:
            shape = max((each.shape for each in entries), key=len)
            done[key] = function(
                *(each if each.shape == shape else lax.broadcast(each, shape) for each in entries)
            )
        return done[key]

    return registers(spread[0].shape, entry)


def _fold(pair: Callable[[Any, Any], Any], array: Registers, axes: Sequence[int]) -> Registers:
    rows = np.moveaxis(array, axes, range(len(axes)))
    rows = rows.reshape(-1, *rows.shape[len(axes) :])
    return functools.reduce(functools.partial(_each, pair), (rows[k, ...] for k in range(len(rows))))


def _pick(index: Any, cases: Sequence[Any]) -> Any:
    """`cases[index]`, the index clipped. Registers cannot be indexed."""
    chosen = cases[0]
    for place, case in enumerate(cases[1:], 1):
        chosen = jnp.where(index >= place, case, chosen)
    return chosen


def _broadcast(output: Any, array: Registers, *, broadcast_dimensions: Any, **_: Any) -> Registers:
    added = [axis for axis in range(output.ndim) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(array, added), output.shape)


def _reshape(output: Any, array: Registers, *, dimensions: Any, **_: Any) -> Registers:
    return (array if dimensions is None else array.transpose(dimensions)).reshape(output.shape)


def _slice(_: Any, array: Registers, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return array[..., *map(slice, start_indices, limit_indices, strides or [1] * array.ndim)]


def _iota(output: Any, *, dimension: int, **_: Any) -> Registers:
    return _constant(np.indices(output.shape, output.dtype)[dimension])


def _first_largest(output: Any, array: Registers, *, axes: Any, **_: Any) -> Registers:
    rows = np.moveaxis(array, axes[0], -1)

    def place(index: tuple[int, ...]) -> Any:
        largest, found = rows[index][0], output.dtype.type(0)
        for at, value in enumerate(rows[index][1:], 1):
            ahead = value if value.dtype == bool else value > largest
            ahead = ahead & ~largest if value.dtype == bool else ahead
            largest = jnp.where(ahead, value, largest)
            found = jnp.where(ahead, output.dtype.type(at), found)
        return found

    return registers(output.shape, place)


def _gather(
    output: Any, array: Registers, places: Registers, *, dimension_numbers: Any, **options: Any
) -> Registers:
    """Single entries along one axis, as `take` and `take_along_axis` ask for."""
    offsets, collapsed, (axis, *others), batched, batched_places = dimension_numbers
    if others or options["slice_sizes"][axis] != 1:
        raise NotImplementedError("a kernel cannot hold this form of indexing")

    def entry(index: tuple[int, ...]) -> Any:
        batch = [at for dimension, at in enumerate(index) if dimension not in offsets]
        shifts = (index[dimension] for dimension in offsets)
        fixed = dict.fromkeys(collapsed, 0)
        fixed.update((own, batch[other]) for own, other in zip(batched, batched_places, strict=True))
        row: list[Any] = [fixed[k] if k in fixed else next(shifts) for k in range(array.ndim)]
        row[axis], place = slice(None), places[*batch, 0]
        found = _pick(place, list(array[*row]))
        if options["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
            return found
        inside = (place >= 0) & (place < array.shape[axis])
        return jnp.where(inside, found, output.dtype.type(options["fill_value"]))

    return registers(output.shape, entry)


def _square_root(x: Array) -> Array:
    return jnp.where((x == 0) | (x == jnp.inf), x, x * lax.rsqrt(x))


def _power(x: Array, power: Array) -> Array:
    power = power.astype(x.dtype)
    size = jnp.where(power == 0, 1, jnp.exp(power * jnp.log(jnp.abs(x))))
    signed = jnp.where(_floor(power / 2) == power / 2, size, -size)
    return jnp.where(x < 0, jnp.where(_floor(power) == power, signed, jnp.nan), size)


def _floor(x: Array) -> Array:
    nearest = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    return jnp.where(nearest > x, nearest - 1, nearest)


def _log1p(x: Array) -> Array:
    """The rounding of 1 + x cancels in log(1 + x) / ((1 + x) - 1)."""
    kept = (1 + x) - 1
    return jnp.where(kept == 0, x, jnp.log(1 + x) * jnp.where(kept == x, 1, x / kept))


_UNCHANGED = {"stop_gradient", "optimization_barrier", "copy", "xla_metadata_value"}
_MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "slice": _slice,
    "iota": _iota,
    "gather": _gather,
    "argmax": _first_largest,
    "squeeze": lambda output, array, **_: array.reshape(output.shape),
    "transpose": lambda _, array, permutation: array.transpose(permutation),
    "concatenate": lambda _, *arrays, dimension: np.concatenate(arrays, dimension),
    "stack": lambda _, *arrays, axis: np.stack(arrays, axis),
    "unstack": lambda output, array, axis: [
        part.reshape(output.shape) for part in np.split(array, array.shape[axis], axis)
    ],
    "split": lambda _, array, sizes, axis: np.split(array, np.cumsum(sizes)[:-1], axis),
}
_FOLDS = {
    "reduce_sum": lax.add,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
#: What Mosaic GPU lacks, in terms of what it has.
_REWRITTEN: dict[str, Callable[..., Any]] = {
    "sqrt": _square_root,
    "pow": _power,
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "log1p": _log1p,
    "is_finite": lambda x: jnp.abs(x) < jnp.inf,
    "select_n": lambda index, *cases: (
        lax.select_n(index, *cases) if index.dtype == bool else _pick(index, cases)
    ),
}
_ELEMENTWISE = {
    *_REWRITTEN,
    *("add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "max", "min", "clamp", "round"),
    *("integer_pow", "square", "rsqrt", "exp", "exp2", "log", "logistic", "tanh", "erf"),
    *("sin", "cos", "eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not"),
    *("shift_left", "shift_right_logical", "shift_right_arithmetic"),
    *("convert_element_type", "bitcast_convert_type"),
}

"""A program on small arrays, run for many threads at once, one entry at a time.

This is how a kernel gets its mathematics from the plain path.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.core.dependence import follow_program
from jaxbandit._src.execution.kernel_math import ELEMENTWISE, REWRITTEN
from jaxbandit._src.execution.programs import Equation, as_written, evaluate
from jaxbandit._src.execution.registers import (
    FOLDS,
    MOVES,
    Registers,
    constant,
    each_entry,
    fold,
    pick,
    registers,
)
from jaxbandit._src.execution.rounding import MENDED

_UNCHANGED = {"stop_gradient", "optimization_barrier", "copy"}


def entry_by_entry(function: Callable[[Any, Any], Any], own: Any, shared: Any, zero: Array) -> Any:
    """`function(own, shared)` as elementwise steps on whole rows, which XLA makes one kernel of.

    The arrays of `own` and of the result have a last axis of items, which `function` keeps apart.
    Its products are rounded as a kernel's are, with a `zero` that the compiler cannot see through.
    """
    leaves = jax.tree.leaves(own)
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape[:-1], 1), x.dtype), own)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(one, shared)
    threads = Threads(
        jnp.broadcast_to(zero, leaves[0].shape[-1:]), fuse_products=False, mosaic=False
    )
    try:
        arguments = [registers((*x.shape[:-1], 1), x[..., None, :].__getitem__) for x in leaves]
        arguments += [registers(x.shape, x.__getitem__) for x in jax.tree.leaves(shared)]
        results = threads.run(program, arguments)
    except NotImplementedError:
        return function(own, shared)
    rows = (
        jnp.stack(list(map(threads.column, x.flat))).reshape(*x.shape[:-1], -1) for x in results
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), rows)


class Threads:
    """The threads that run one program.

    Args:
        zero: a column of 32-bit zeros that the compiler does not know to be zeros.
        fuse_products: whether a product and a sum may share one rounding.
        mosaic: whether to keep to the operations that Mosaic GPU has.
    """

    def __init__(self, zero: Array, *, fuse_products: bool, mosaic: bool = True) -> None:
        self._zero, self._fuse_products, self._mosaic = zero, fuse_products, mosaic

    def run(self, program: Any, arguments: Sequence[Registers]) -> list[Registers]:
        """The outputs of a closed jaxpr."""
        return evaluate(program, arguments, self._step, constant, MENDED)

    def column(self, value: Any) -> Array:
        """A value with the layout of a loaded one, which stores and loops ask for."""
        value = jnp.broadcast_to(value, self._zero.shape)
        return lax.select(self._zero == 0, value, value)

    def _step(self, equation: Equation, operands: list[Registers]) -> Sequence[Registers]:
        name, options = equation.primitive.name, equation.params
        output = equation.outvars[0].aval if equation.outvars else None
        if name in _UNCHANGED:
            return operands
        if name in MOVES:
            moved = MOVES[name](output, *operands, **options)
            return moved if isinstance(moved, list) else [moved]
        if name in FOLDS:
            return [fold(FOLDS[name], operands[0], options["axes"])]
        if name in ELEMENTWISE:
            return [each_entry(functools.partial(self._elementwise, equation), *operands)]
        if name == "jit":  # One of `MENDED`, whose products are exact.
            return Threads(self._zero, fuse_products=True, mosaic=self._mosaic).run(
                options["jaxpr"], operands
            )
        if name == "platform_index":
            return [constant(np.int32(_cuda_index(options["platforms"])))]
        if name == "cond":
            return self._branch(options["branches"], operands[0].item(), operands[1:])
        if name == "while":
            return self._loop(operands, **options)
        if name == "scan":
            return self._counted_loop(equation, operands)
        raise NotImplementedError(f"a kernel cannot hold the operation `{name}`")

    def _elementwise(self, equation: Equation, *entries: Any) -> Any:
        name = equation.primitive.name
        if self._mosaic and name in REWRITTEN:
            return REWRITTEN[name](*entries)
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
        return [each_entry(lambda *cases: pick(index, cases), *outcome) for outcome in outcomes]

    def _counted_loop(self, equation: Equation, operands: list[Registers]) -> list[Registers]:
        """A `fori_loop` of known length, which JAX traces as a scan over nothing."""
        from jax.extend.core import jaxpr_as_fun

        body, size = equation.params["jaxpr"], len(equation.outvars)
        pairs = zip(body.in_avals + body.out_avals, equation.invars + equation.outvars, strict=True)
        if any(inner.shape != outer.aval.shape for inner, outer in pairs):
            raise NotImplementedError("a kernel cannot hold a `scan` over arrays")

        def as_while(*values: Any) -> Any:
            def advance(state: Any) -> Any:
                return state[0] + 1, jaxpr_as_fun(body)(*values[:-size], *state[1])

            start = np.int32(0), list(values[-size:])
            return lax.while_loop(lambda s: s[0] < equation.params["length"], advance, start)[1]

        return self.run(jax.make_jaxpr(as_while)(*body.in_avals), operands)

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


def _one(like: Any) -> Any:
    return like.dtype.type(1)


def _cuda_index(platforms: Any) -> int:
    return next(at for at, names in enumerate(platforms) if names is None or "cuda" in names)

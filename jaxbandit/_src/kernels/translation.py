"""From the jaxpr of one item to a graph on single numbers."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr

from jaxbandit._src.core.tracing import FUSED_PRODUCTS
from jaxbandit._src.kernels import keys
from jaxbandit._src.kernels.arrays import (
    WHOLE_ARRAY,
    Entries,
    accumulated,
    constants,
    each,
    rows_of,
    shaped,
)
from jaxbandit._src.kernels.elementary import FUNCTIONS
from jaxbandit._src.kernels.graph import Expr, Graph, Unsupported
from jaxbandit._src.kernels.indexing import INDEXING, scatter
from jaxbandit._src.kernels.matrices import MATRICES
from jaxbandit._src.kernels.rolling import Rolled, Roller, Value
from jaxbandit._src.kernels.scalars import ELEMENTWISE, OPTIONS, clamp_index, convert, pick
from jaxbandit._src.numerics.streams import threefry
from jaxbandit._src.runtime.programs import Equation, called, evaluate, operations

#: Every entry of every array is compiled on its own.
MOST_ENTRIES = 1 << 13
_ARRAYS = WHOLE_ARRAY | INDEXING | MATRICES | keys.KEYS
_UNCHANGED = {
    *("stop_gradient", "optimization_barrier", "copy", "name", "random_clone", "stage"),
    *("device_put", "reshard", "sharding_constraint", "pvary"),
}
_SCATTERS = {"add", "sub", "mul", "min", "max"}
_FUNCTIONS: dict[str, Callable[..., Array]] = FUNCTIONS | {
    "log2": lambda x: lax.log(x) * math.log2(math.e),
    "asin": lambda x: lax.atan2(x, lax.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: lax.atan2(lax.sqrt((1 - x) * (1 + x)), x),
}
#: A scan that makes rows is unrolled if all its passes have fewer steps than this.
_FEWEST_STEPS_LOOPED = 300
#: The powers that one correctly rounded step gives.
_SIMPLE_POWERS = (-1, 0.5, 1, 2)


def translate(program: ClosedJaxpr, most_nodes: int, *, fuse_products: bool) -> list[Entries]:
    """The outputs of a closed jaxpr, whose inputs are the kernel's operands.

    With `fuse_products`, a product that only a sum uses shares its rounding. That depends on the
    program alone, so an item's bits do not depend on its neighbours or on the vectors' width.
    """
    graph = Graph(most_nodes)

    def operand(index: int, aval: Any) -> Entries:
        entries = (graph.input(index, entry, _held_as(aval)) for entry in range(aval.size))
        return shaped(entries, aval.shape)

    with np.errstate(all="ignore"):
        operands = list(itertools.starmap(operand, enumerate(program.in_avals)))
        return _Translator(graph, Roller(graph), fuse_products).run(program, operands)


def _held_as(aval: Any) -> np.dtype:
    """The type of an array's nodes. Raise if a kernel cannot hold the array."""
    if aval.size > MOST_ENTRIES:
        raise Unsupported(f"too much state: one item has an array of shape {aval.shape}")
    if not isinstance(aval.dtype, np.dtype) and keys.is_key(aval.dtype):
        keys.check_generator(aval.dtype)
        return keys.KEY
    if aval.dtype.kind not in "biu" and aval.dtype not in (np.float32, np.float64):
        raise Unsupported(f"a kernel cannot hold numbers of the type {aval.dtype}")
    return aval.dtype


@functools.cache
def _on_scalars(function: Callable[..., Any], *dtypes: np.dtype) -> ClosedJaxpr:
    with jax.enable_x64(any(dtype.itemsize == 8 for dtype in dtypes)):
        return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes))


def _threefry(*words: Array) -> Sequence[Array]:
    return threefry(words[:2], words[2:])


def _log_of_sum(left: Array, right: Array) -> Array:
    return jnp.logaddexp(left, right)


def _flat(arrays: Sequence[Entries]) -> list[Expr]:
    return [node for array in arrays for node in array.flat]


def _like(nodes: Sequence[Expr], arrays: Sequence[Any]) -> list[Entries]:
    rest = iter(nodes)
    return [shaped(itertools.islice(rest, array.size), array.shape) for array in arrays]


@dataclasses.dataclass
class _Translator:
    """Jaxprs may share variables, so `uses` and `factors` serve one pass through one jaxpr.

    Attributes:
        costly: whether this is inside a function that is worth a loop over many entries.
    """

    graph: Graph
    roller: Roller
    fuse_products: bool
    costly: bool = False

    def __post_init__(self) -> None:
        self.uses: collections.Counter[int] = collections.Counter()
        self.factors: dict[int, list[Value]] = {}

    def run(self, program: ClosedJaxpr, operands: Sequence[Value]) -> list[Entries]:
        return list(map(self.roller.entries, self._follow(program, operands)))

    def _follow(
        self, program: ClosedJaxpr, operands: Sequence[Value], **changes: Any
    ) -> list[Value]:
        inner, jaxpr = dataclasses.replace(self, **changes), program.jaxpr
        if inner.fuse_products:
            inner.uses.update(id(each) for step in jaxpr.eqns for each in step.invars)
            inner.uses.update(map(id, jaxpr.outvars))
        return evaluate(program, operands, inner._step, self._constant)

    def _each(self, function: Callable[..., Expr], *values: Value) -> Value:
        return self.roller.each(function, *values, costly=self.costly)

    def _on_nodes(self, program: ClosedJaxpr, *nodes: Expr) -> list[Expr]:
        return _flat(self.run(program, [shaped([node], ()) for node in nodes]))

    def _constant(self, value: Any) -> Entries:
        if isinstance(value, jax.core.Tracer):
            raise Unsupported("a kernel cannot hold a derivative rule that closes over a tracer")
        if not isinstance(value, np.ndarray) and keys.is_key(jax.typeof(value).dtype):
            _held_as(value)
            with jax.ensure_compile_time_eval():
                return keys.wrapped(self.graph, self._constant(jax.random.key_data(value)))
        _held_as(value := np.asarray(value))
        return constants(self.graph, value)

    def _step(self, equation: Equation, values: list[Value]) -> Sequence[Value]:
        graph, name, options = self.graph, equation.primitive.name, equation.params
        if (program := called(equation)) is not None:
            if options.get("name") == FUSED_PRODUCTS:
                return self._follow(program, values, fuse_products=True, costly=True)
            return self._follow(program, values)
        if equation.effects and name not in ("while", "scan", "cond", "remat2"):
            raise Unsupported(f"a kernel cannot hold the operation `{name}`, which has an effect")
        outputs = [variable.aval for variable in equation.outvars]
        dtypes = list(map(_held_as, outputs))
        if name in _UNCHANGED:
            return values
        if not any(output.size for output in outputs) and not equation.effects:
            return [np.empty(output.shape, object) for output in outputs]
        if name in ELEMENTWISE:
            return [self._elementwise(equation, values, dtypes[0])]
        if name in _FUNCTIONS:
            return [self._function(name, values, dtypes[0])]
        if name == "threefry2x32":
            return self._follow(_on_scalars(_threefry, *dtypes, *dtypes), values, costly=True)
        if isinstance(values[:1] and values[0], Rolled) and _keeps_the_order(equation):
            return [values[0]._replace(shape=outputs[0].shape)]  # type: ignore[union-attr]
        factors = self.factors.get(id(equation.invars[0])) if name == "reduce_sum" else None
        if factors and not any(isinstance(value, Rolled) for value in (*factors, *values)):
            return [_sums_of_products(graph, outputs[0], *factors, axes=options["axes"])]
        operands = list(map(self.roller.entries, values))
        if name in _ARRAYS:
            found = _ARRAYS[name](graph, outputs[0], *operands, **options)
            return found if isinstance(found, list) else [found]
        if name.startswith("scatter"):
            combine, adds = self._combination(name, options), name == "scatter-add"
            return [scatter(graph, combine, *operands, adds=adds, **options)]
        if name in keys.ON_WORDS:
            return [self._on_words(equation, operands)]
        if name in _PROGRAMS:
            return _PROGRAMS[name](self, equation, operands)
        raise Unsupported(f"a kernel cannot hold the operation `{name}`")

    def _elementwise(self, equation: Equation, values: list[Value], dtype: np.dtype) -> Value:
        graph, name = self.graph, equation.primitive.name
        options = {key: equation.params[key] for key in OPTIONS if key in equation.params}
        function = functools.partial(ELEMENTWISE[name], graph, **options)
        if name == "rem" and dtype.kind == "f":  # It holds a loop of its own.
            return each(function, *map(self.roller.entries, values))
        if name == "mul" and equation.params.get("out_dtype") is not None:
            values = self._converted(values, dtype)
        if self.fuse_products and dtype.kind == "f":
            if name == "mul" and self.uses[id(equation.outvars[0])] == 1:
                self.factors[id(equation.outvars[0])] = values
            for side in (1, 0) if name in ("add", "add_any", "sub") else ():
                if (factors := self.factors.get(id(equation.invars[side]))) is not None:
                    negated = (0 if side else 2) if name == "sub" else None
                    fused = functools.partial(_multiply_add, graph, negated)
                    return self._each(fused, *factors, values[1 - side])
        return self._each(function, *values)

    def _converted(self, values: list[Value], dtype: np.dtype) -> list[Value]:
        return [self._each(lambda x: convert(self.graph, x, dtype), value) for value in values]

    def _function(self, name: str, values: list[Value], dtype: np.dtype) -> Value:
        """A program on scalars serves for whole arrays too, since its steps broadcast."""
        values = self._converted(values, dtype)
        last, powers = values[-1], set()
        if name == "pow" and not isinstance(last, Rolled):
            powers = {x.value for x in last.flat}
        if len(powers) == 1 and (power := powers.pop()) in _SIMPLE_POWERS:
            return self._each(lambda x, _: _simple_power(self.graph, x, float(power)), *values)
        program = _on_scalars(_FUNCTIONS[name], *[dtype] * len(values))
        return self._follow(program, values, fuse_products=True, costly=True)[0]

    def _combination(self, name: str, options: dict[str, Any]) -> Callable[[Expr, Expr], Expr]:
        if (op := name.removeprefix("scatter")[1:]) in _SCATTERS:
            return functools.partial(ELEMENTWISE[op], self.graph)
        if options["update_jaxpr"] is None:
            return lambda _, new: new
        return self._pairwise(ClosedJaxpr(options["update_jaxpr"], options["update_consts"]))

    def _pairwise(self, program: ClosedJaxpr) -> Callable[[Expr, Expr], Expr]:
        return lambda *pair: self._on_nodes(program, *pair)[0]

    def _on_words(self, equation: Equation, operands: list[Entries]) -> Entries:
        operands, types = list(np.broadcast_arrays(*operands)), []
        shape = operands[0].shape
        for index, variable in enumerate(equation.invars):
            if keys.is_key(variable.aval.dtype):
                operands[index] = keys.unwrapped(self.graph, operands[index])
            types.append(jax.ShapeDtypeStruct(operands[index].shape, operands[index].flat[0].dtype))
        function = keys.on_words(equation.primitive.name, equation.params, shape)
        (words,) = self.run(jax.make_jaxpr(function)(*types), operands)
        gives_keys = keys.is_key(equation.outvars[0].aval.dtype)
        return keys.wrapped(self.graph, words) if gives_keys else words

    def _reduce(self, equation: Equation, operands: list[Entries]) -> list[Entries]:
        """With the caller's own function, over several arrays at once."""
        count, options = len(equation.outvars), equation.params
        found, matrices = [], [rows_of(x, options["dimensions"]) for x in operands[:count]]
        for rows in zip(*matrices, strict=True):
            totals = _flat(operands[count:])
            for entries in zip(*rows, strict=True):
                totals = self._on_nodes(options["jaxpr"], *totals, *entries)
            found.append(totals)
        return [shaped(nodes, equation.outvars[0].aval.shape) for nodes in zip(*found, strict=True)]

    def _cumlogsumexp(self, equation: Equation, operands: list[Entries]) -> list[Entries]:
        program = _on_scalars(_log_of_sum, *[equation.outvars[0].aval.dtype] * 2)
        return [accumulated(self._pairwise(program), *operands, **equation.params)]

    def _as_implemented(self, equation: Equation, operands: list[Entries]) -> list[Entries]:
        """A primitive whose implementation is itself a JAX program."""
        function = functools.partial(equation.primitive.impl, **equation.params)
        return self.run(jax.make_jaxpr(function)(*(x.aval for x in equation.invars)), operands)

    def _checkpoint(self, equation: Equation, operands: list[Entries]) -> list[Entries]:
        return self.run(ClosedJaxpr(equation.params["jaxpr"], ()), operands)

    def _linear_solve(self, equation: Equation, operands: list[Entries]) -> list[Entries]:
        lengths = equation.params["const_lengths"]
        own = operands[lengths.matvec + lengths.vecmat :][: lengths.solve]
        return self.run(equation.params["jaxprs"].solve, [*own, *operands[sum(lengths) :]])

    def _platform(self, equation: Equation, _: list[Entries]) -> list[Entries]:
        """One graph serves every device, so it takes the branch that is written for any."""
        if None not in (platforms := equation.params["platforms"]):
            raise Unsupported("a kernel cannot hold `platform_dependent` without a default")
        return [constants(self.graph, np.array(platforms.index(None), np.int32))]

    def _cond(self, equation: Equation, operands: list[Entries]) -> list[Entries]:
        graph, branches = self.graph, equation.params["branches"]
        index = clamp_index(graph, operands[0].item(), len(branches) - 1)
        if index.value is not None:
            return self.run(branches[index.value], operands[1:])

        def outcome(case: int) -> list[Expr]:
            taken = graph.binary("eq", index, case)
            return graph.branch(taken, lambda: _flat(self.run(branches[case], operands[1:])))

        outcomes = map(outcome, range(len(branches)))
        chosen = [pick(graph, index, cases) for cases in zip(*outcomes, strict=True)]
        return _like(chosen, branches[0].out_avals)

    def _while(self, equation: Equation, operands: list[Entries]) -> list[Entries]:
        options = equation.params
        cuts = list(itertools.accumulate((options["cond_nconsts"], options["body_nconsts"])))
        for_test, for_body, first = operands[: cuts[0]], operands[slice(*cuts)], operands[cuts[1] :]
        graph = self.graph

        def tests(state: Sequence[Expr]) -> Entries:
            return self.run(options["cond_jaxpr"], for_test + _like(state, first))[0]

        def goes_on(state: Sequence[Expr]) -> Expr:
            return functools.reduce(functools.partial(graph.binary, "or"), tests(state).flat)

        def advance(state: Sequence[Expr]) -> list[Expr]:
            old = _like(state, first)
            new = self.run(options["body_jaxpr"], for_body + old)
            if options["cond_jaxpr"].out_avals[0].size == 1:
                return _flat(new)
            # Under `vmap` the test has leading axes, and each row stops on its own.
            active, pairs = tests(state).T, zip(new, old, strict=True)
            return _flat([each(graph.select, active, a.T, b.T).T for a, b in pairs])

        return _like(graph.loop(_flat(first), goes_on, advance), first)

    def _scan(self, equation: Equation, operands: list[Entries]) -> list[Entries]:
        graph, body, length = self.graph, equation.params["jaxpr"], equation.params["length"]
        # JAX's releases name the parts differently, but those that are scanned have one more axis.
        kept = sum(x.ndim == own.ndim for x, own in zip(operands, body.in_avals, strict=True))
        pairs = zip(equation.outvars, body.out_avals, strict=True)
        carried = sum(x.aval.ndim == own.ndim for x, own in pairs)
        shared, first = operands[: kept - carried], operands[kept - carried : kept]
        order = slice(None, None, -1 if equation.params["reverse"] else 1)
        scanned = [array[order] for array in operands[kept:]]
        has_rows = carried < len(equation.outvars)
        steps = length * len(list(operations(body.jaxpr)))
        if length <= 1 or (has_rows and steps < _FEWEST_STEPS_LOOPED):
            state = first
            rows: list[list[Entries]] = []
            for k in range(length):
                made = self.run(body, [*shared, *state, *(array[k, ...] for array in scanned)])
                state = made[:carried]
                rows.append(made[carried:])
            stacks = [np.stack(parts)[order] for parts in zip(*rows, strict=True)]
            empty = (np.empty(x.aval.shape, object) for x in equation.outvars[carried:])
            return [*state, *(stacks or empty)]

        def advance(counter: Expr, state: Sequence[Expr]) -> list[Expr]:
            columns = (array.reshape(length, math.prod(array.shape[1:])).T for array in scanned)
            now = [_row(graph, tuple(column), counter) for each in columns for column in each]
            own = _like([*state, *now], body.in_avals[len(shared) :])
            return _flat(self.run(body, [*shared, *own]))

        last, columns = graph.scan(length, _flat(first), advance)
        rest = iter(columns)
        by_entry = (
            shaped(itertools.chain(*itertools.islice(rest, row.size)), (*row.shape, length))
            for row in body.out_avals[carried:]
        )
        return [*_like(last, first), *(np.moveaxis(stack, -1, 0)[order] for stack in by_entry)]


def _row(graph: Graph, column: tuple[Expr, ...], counter: Expr) -> Expr:
    """All lanes are at the same row, so one load does what would take a selection a row."""
    return column[0] if len(set(column)) == 1 else graph.read(graph.table(column), counter)


def _keeps_the_order(equation: Equation) -> bool:
    """Whether it only gives its operand's entries another shape."""
    name, options = equation.primitive.name, equation.params
    if name == "broadcast_in_dim":
        axes, old, new = options["broadcast_dimensions"], equation.invars[0], equation.outvars[0]
        return old.aval.size == new.aval.size and list(axes) == sorted(axes)
    return name == "squeeze" or (name == "reshape" and options["dimensions"] is None)


def _multiply_add(graph: Graph, negated: int | None, *terms: Expr) -> Expr:
    signed = (graph.unary("neg", x) if at == negated else x for at, x in enumerate(terms))
    return graph.multiply_add(*signed)


def _sums_of_products(graph: Graph, output: ShapedArray, *factors: Any, axes: Any) -> Entries:
    def total(left: Entries, right: Entries) -> Expr:
        found = ELEMENTWISE["mul"](graph, left[0], right[0])
        for pair in zip(left[1:], right[1:], strict=True):
            found = graph.multiply_add(*pair, found)
        return found

    rows = (rows_of(x, axes) for x in np.broadcast_arrays(*factors))
    return shaped(map(total, *rows), output.shape)


def _simple_power(graph: Graph, x: Expr, power: float) -> Expr:
    if power == 0.5:
        root = graph.unary("abs", graph.unary("sqrt", x))
        x, power = graph.select(graph.binary("eq", x, -np.inf), np.inf, root), 2 * power
    return ELEMENTWISE["integer_pow"](graph, x, y=int(power))


#: The primitives that hold or stand for another program.
_PROGRAMS: dict[str, Callable[..., list[Entries]]] = {
    "cond": _Translator._cond,
    "while": _Translator._while,
    "scan": _Translator._scan,
    "reduce": _Translator._reduce,
    "cumlogsumexp": _Translator._cumlogsumexp,
    "remat2": _Translator._checkpoint,
    "custom_linear_solve": _Translator._linear_solve,
    "platform_index": _Translator._platform,
    "random_gamma": _Translator._as_implemented,
    "deferred": _Translator._as_implemented,
    "absorbing_product": _Translator._as_implemented,
}

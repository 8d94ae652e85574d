"""Each of JAX's primitives that a kernel can hold, against XLA."""

import functools
import itertools
import operator
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandit._src.kernels.elementary import FUNCTIONS
from jaxbandit._src.kernels.graph import BOOL, Graph
from jaxbandit._src.kernels.scalars import MOST_SELECTED
from tests.kernels import test_elementary as elementary
from tests.kernels.comparison import (
    ITEMS,
    MOST_ULPS,
    assert_same,
    awkward,
    by_xla,
    check,
    drawn,
    item,
    kernel_of,
    pairs,
)

FLOATS = ["float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, *FLOATS]
MODES = ("clip", "fill")


def cases(name, values, *usual):
    """All but the usual values need --full."""
    marked = [pytest.param(x, marks=[] if x in usual else pytest.mark.full) for x in values]
    return pytest.mark.parametrize(name, marked)


def unary_operations(x):
    found = {name: x.astype(name) for name in TYPES}
    kind, names = x.dtype.kind, []
    if kind != "f":
        names += ["bitwise_not"]
    if kind in "iu":
        names += ["population_count", "clz"]
    if kind in "if":
        names += ["abs"]
    if kind != "b":
        names += ["neg", "sign", "square"]
        found |= {f"power {y}": lax.integer_pow(x, y) for y in (0, 1, 2, 3, 6)}
        for other in "iuf" if x.dtype.itemsize >= 4 else "iu":
            found[f"as {other}"] = lax.bitcast_convert_type(x, f"{other}{x.dtype.itemsize}")
    if kind == "f":
        names += ["sqrt", "floor", "ceil", "is_finite", "round"]
        found |= {"to even": jnp.round(x), "inverse": lax.integer_pow(x, -1)}
        found["shortened"] = lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, 9)
    return found | {name: getattr(lax, name)(x) for name in names}


def binary_operations(x, y):
    kind, names = x.dtype.kind, ["eq", "ne", "lt", "le", "gt", "ge"]
    if kind != "b":
        names += ["add", "sub", "mul", "div", "rem"]
    if kind != "f":
        names += ["bitwise_and", "bitwise_or", "bitwise_xor"]
    if kind in "iu":
        names += ["shift_left", "shift_right_logical", "shift_right_arithmetic"]
    found = {name: getattr(lax, name)(x, y) for name in names}
    # Which of 0 and -0 is the larger is up to the device.
    extremes = {"max": lax.max(x, y), "min": lax.min(x, y)}
    if kind != "b":
        extremes["clamp"] = lax.clamp(y, x, lax.add(y, y))
    if kind == "f":
        extremes = {name: jnp.where(value == 0, 0, value) for name, value in extremes.items()}
    return found | extremes | {"select": lax.select(x < y, y, x)}


@cases("dtype", TYPES, "bool", "int32", "uint8", *FLOATS)
def test_elementwise_operations(dtype):
    x, y = pairs(dtype)
    count = len(awkward(dtype))
    check(
        lambda x, y: (unary_operations(x), binary_operations(x, y)),
        *(x, y),
        alone=len(x),
        folded=count**2,
    )


@cases("dtype", TYPES, "int32", "float32")
def test_one_operand_is_shared_or_constant(dtype):
    x, values = pairs(dtype)[0], awkward(dtype)

    def both_ways(x, others):
        x = jnp.broadcast_to(x, others.shape)
        return binary_operations(x, others), binary_operations(others, x)

    copies = np.tile(values, (len(x), 1))
    expected = by_xla(both_ways, x, copies)
    shared = jax.vmap(kernel_of(both_ways, x, copies), (0, None))
    assert_same(shared(x, values), expected)
    # Like XLA, the compiler takes x + 0 for x, even if that is -0.
    constant = jax.vmap(kernel_of(lambda x: both_ways(x, values), x))
    assert_same(constant(x), expected, signed_zeros=False)


def test_clipping_at_zero_leaves_no_negative_zero():
    x = np.array([-0.0, 0.0, -1.0, np.nan])
    found = jax.vmap(kernel_of(lambda x: 1 / jnp.maximum(x, 0.0), x))(x)
    assert_same(found, np.array([np.inf, np.inf, np.inf, np.nan]))


@cases("dtype", FLOATS, *FLOATS)
def test_remainders_of_floats_are_exact(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    x, y = np.exp2(rng.uniform(info.minexp + 60, info.maxexp - 1, (2, 2000))).astype(dtype)
    x *= rng.choice([-1, 1], len(x))
    found = jax.vmap(kernel_of(lambda x, y: (lax.rem(x, y), x % y, x % 1, x % 0.3), x, y))(x, y)
    assert_same(found, (np.fmod(x, y), x % y, x % 1, x % 0.3), signed_zeros=False)


def reductions(x):
    """Of a (3, 5) array. No result depends on the order of rounding."""
    found = {}
    for axis in (0, 1):
        places = jnp.argmax(x, axis), jnp.argmin(x, axis), jnp.argsort(x, axis)
        found[f"places {axis}"] = places
        found[f"extremes {axis}"] = x.max(axis), x.min(axis), jnp.sort(x, axis)
    found["whole"] = x.max(), x.any(), x.all(1), lax.argmax(x, 1, np.uint8)
    found["two keys"] = lax.sort((x[0], x[1], x[2]), num_keys=2)
    found["descending"] = jnp.argsort(x[0], descending=True)
    if x.dtype != bool:
        found["top"] = lax.top_k(x[:2], 3)
        found["running"] = lax.cummax(x, 1), lax.cummin(x, 0, reverse=True)
        found["without NaN"] = jnp.nanargmax(x, 1), jnp.nanmin(x, 0)
        found["searched"] = [
            jnp.searchsorted(jnp.sort(x[0]), x[1, :2], side, method=method)
            for side, method in [("left", "scan"), ("right", "compare_all"), ("left", "sort")]
        ]
    if x.dtype.kind != "f":
        found["bits"] = [f(x, (1,)) for f in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
        found["totals"] = x.sum(0), x.prod(1), x.cumsum(1), x.cumprod(0), x @ x.T
    return found


@cases("dtype", TYPES, "int32", "float32")
def test_reductions_and_sorting(dtype):
    check(reductions, drawn(0, dtype, 3, 5), signed_zeros=False)


@cases("length", [1, 2, 7, 8, 9, 12, 16], 7)
def test_sorting_networks_sort_all_zeros_and_ones(length):
    x = np.array(list(itertools.product([0, 1], repeat=length)), np.int32)
    found = jax.vmap(kernel_of(jnp.argsort, x))(x)
    np.testing.assert_array_equal(found, np.argsort(x, kind="stable"))


@cases("dtype", FLOATS, "float32")
def test_sums_and_products_of_floats(dtype):
    def function(x, y):
        def larger(left, right):
            wins = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
            return tuple(jnp.where(wins, a, b) for a, b in zip(left, right, strict=True))

        whole = jnp.nan_to_num(x, posinf=9, neginf=-9)
        return {
            "totals": (x.sum(), x.sum((0, 2)), x.prod(1), x.cumsum(2), lax.cumprod(x, 1, True)),
            "batched": jnp.einsum("abc,cab->ba", x, y),
            "crossed": lax.dot_general(x, y, (((2, 1), (0, 2)), ((), ()))),
            "outer": lax.dot_general(x[0], y[0], (((), ()), ((0,), (1,)))),
            "widened": jnp.dot(x[0, 0], y[:, 0, 0], preferred_element_type=np.float64),
            "own": lax.reduce((whole, jnp.argsort(whole)), (whole.dtype.type(-99), 0), larger, [2]),
            "from a start": lax.reduce(x, x.dtype.type(0), lambda a, b: b + a + 0, (0, 1)),
        }

    rng = np.random.default_rng(0)
    values, odds = [*range(-4, 5), np.inf, -np.inf, np.nan], [0.11] * 9 + [0.01 / 3] * 3
    x, y = (rng.choice(values, (ITEMS, *shape), p=odds) for shape in [(2, 3, 4), (4, 2, 3)])
    check(function, x.astype(dtype), y.astype(dtype), signed_zeros=False)


def test_moves():
    def function(x):
        return {
            "pad": lax.pad(x, x[0, 0, 0], [(1, -1, 0), (-2, 1, 2), (0, 2, 1)]),
            "reshape": lax.reshape(x, (6, 4), (2, 0, 1)),
            "slices": (x[1, ::2, 3:0:-2], x[1, 2, 3], lax.rev(x, (0, 2)), x.transpose(1, 2, 0)),
            "broadcast": lax.broadcast_in_dim(x[:, :1], (2, 2, 3, 4), (0, 2, 3)),
            "joined": (jnp.concatenate([x, x[:, :1]], 1), jnp.stack([x[0], x[1]], -1)),
            "parted": (jnp.split(x, [1, 3], 2), jnp.unstack(x, axis=1), jnp.unstack(x[0, 0])),
            "tile": (jnp.tile(x[0], (2, 1, 2)), jnp.repeat(x[0], 2, 1), jnp.roll(x, 1, 2)),
            "iota": (lax.broadcasted_iota(np.float32, (2, 3), 1), jnp.tril(x[0]), jnp.diag(x[0])),
            "same": (lax.stop_gradient(x), lax.optimization_barrier(x), jnp.copy(x)),
            "checkpoint": jax.checkpoint(jnp.negative)(x[0, 0]),
            "unset": jnp.empty(2, np.int32) * 0,
        }

    check(function, drawn(0, "float32", 2, 3, 4), alone=2)


def test_arrays_without_entries():
    def function(x, none, index):
        counts, nowhere = none.astype(np.int32), jnp.zeros(0, np.int32)
        return {
            "totals": (none.sum(), none.prod(0), none.any(), none.all()),
            "extremes": [
                f(x, initial=k) for f, k in [(jnp.max, -1), (jnp.min, 1)] for x in (none, counts)
            ],
            "bits": (lax.reduce_and(counts, (0,)), lax.reduce_xor(counts, (0,))),
            "empty": (none, jnp.exp(none), jnp.sort(none, 0), none.cumsum(0), x[nowhere]),
            "product": none.T @ none,
            "joined": (jnp.concatenate([none[:, 0], x]), jnp.pad(none, 1), jnp.split(x, [0, 3])),
            "written": (x.at[nowhere].add(1), lax.dynamic_update_slice(x, none[:, 0], [index])),
            "no passes": lax.scan(lambda total, row: (total + row, total), x[:2], none),
            "carried": lax.fori_loop(0, index & 3, lambda _, s: (s[0], -s[1]), (none, x)),
        }

    check(function, drawn(0, "float64", 3), drawn(1, "float64", 0, 2), drawn(2, "int32"), alone=2)


def wild_indices(seed, dtype, size, *shape):
    """Half are near the array. Of the rest, some would be in it if they were cut to 32 bits."""
    rng = np.random.default_rng(seed)
    near = rng.integers(-2, size + 2, (ITEMS, *shape))
    kinds = near.astype(dtype), (near + 2**32).astype(dtype), drawn(seed, dtype, *shape)
    return np.choose(rng.choice(3, near.shape, p=[0.6, 0.1, 0.3]), kinds)


def read_and_write(x, at, new):
    """Of a vector, at three indices, by the primitives themselves: `jnp` would wrap indices."""
    column, found = at[:, None], {}
    single, window = (lax.GatherDimensionNumbers(*dims, (0,)) for dims in [((), (0,)), ((1,), ())])
    into = lax.ScatterDimensionNumbers((), (0,), (0,))
    scatters = lax.scatter_add, lax.scatter_sub, lax.scatter_mul, lax.scatter_min, lax.scatter_max
    for mode in MODES:
        found[f"gather {mode}"] = lax.gather(x, column, single, (1,), mode=mode)
        found[f"window {mode}"] = lax.gather(x, column[:1], window, (2,), mode=mode)
        # Where indices repeat, JAX does not say whose update is kept.
        found[f"set {mode}"] = lax.scatter(x, column, new[:1].repeat(3), into, mode=mode)
    for scatter, mode in zip(scatters, itertools.cycle(MODES)):
        found[f"{scatter.__name__} {mode}"] = scatter(x, column, new, into, mode=mode)
    found["slice"] = lax.dynamic_slice(x, at[:1], (2,), allow_negative_indices=False)
    found["update"] = lax.dynamic_update_slice(x, new, at[:1], allow_negative_indices=False)
    return found


def read_and_write_in_python(x, at, new):
    """On Python's integers, which cannot wrap around."""
    at, size, found = list(map(int, at)), len(x), {}

    def clipped(index, width=1):
        return min(max(index, 0), size - width)

    def scattered(combine, mode, updates):
        result = x.copy()
        for index, update in zip(at, updates, strict=True):
            if mode == "clip" or 0 <= index < size:
                result[clipped(index)] = combine(result[clipped(index)], update)
        return result

    def gathered(index, width, mode):
        start, fill = clipped(index, width), np.iinfo(x.dtype).min
        return (
            x[start:][:width] if mode == "clip" or start == index else np.full(width, fill, x.dtype)
        )

    for mode in MODES:
        found[f"gather {mode}"] = np.concatenate([gathered(index, 1, mode) for index in at])
        found[f"window {mode}"] = gathered(at[0], 2, mode)[None]
        found[f"set {mode}"] = scattered(lambda _, update: update, mode, new[:1].repeat(3))
    combinations = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "min": min, "max": max}
    for (name, combine), mode in zip(combinations.items(), itertools.cycle(MODES)):
        found[f"scatter_{name} {mode}"] = scattered(combine, mode, new)
    found["slice"], found["update"] = gathered(at[0], 2, "clip"), x.copy()
    found["update"][clipped(at[0], 3) :][:3] = new
    return found


@pytest.mark.parametrize("size", [4, MOST_SELECTED + 3])
@cases("dtype", INTEGERS, "int32", "uint64")
def test_wild_indices_stay_in_their_array(dtype, size):
    arguments = drawn(0, "int32", size), wild_indices(1, dtype, size, 3), drawn(2, "int32", 3)
    found = jax.vmap(kernel_of(read_and_write, *arguments))(*arguments)
    rows = map(read_and_write_in_python, *arguments)
    assert_same(found, jax.tree.map(lambda *each: np.stack(each), *rows))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_a_gpu_takes_narrow_minima_in_32_bits(dtype):
    """An H100 fails the test above otherwise."""
    arguments = drawn(0, "int32", 4), wild_indices(1, dtype, 4, 3), drawn(2, "int32", 3)
    traced = jax.jit(jax.vmap(kernel_of(read_and_write, *arguments))).trace(*arguments)
    ptx = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert set(re.findall(r"\b(?:min|max)\.[su](\d+)", ptx)) == {"32"}


@cases("dtype", ["bool", "int8", "float32", "float64"], "bool", "float32")
def test_tables_and_indices_that_are_shared_or_constant(dtype):
    size = MOST_SELECTED + 4
    x, at = drawn(0, dtype, size), wild_indices(1, "int32", size, 3)
    fixed = drawn(2, dtype, 300, items=1)[0]

    def function(x, at):
        return {
            "read": (x[at], x.at[at].get(mode="fill"), jnp.asarray(fixed)[at * 13]),
            "written": x.at[at].set(x[0]),
            "filled": jnp.zeros_like(x).at[at].max(x[1:4] == 0),
        }

    kernel, expected = kernel_of(function, x, at), functools.partial(by_xla, function)
    for axes in [(0, 0), (None, 0), (0, None)]:
        given = [x if axis == 0 else x[0] for x, axis in zip((x, at), axes, strict=True)]
        copies = map(np.broadcast_to, given, (x.shape, at.shape))
        assert_same(jax.vmap(kernel, axes)(*given), expected(*copies))
    assert_same(kernel(x[0], at[0]), item(expected(x, at), 0))


@cases("shape", [(3, 4), (5, 6), (2, 19)], (5, 6))
def test_indexing_along_several_axes(shape):
    def function(x, rows, columns):
        blocks = lax.ScatterDimensionNumbers((1, 2), (), (0, 1))
        corners, per_row = jnp.stack([rows, columns], 1), jnp.resize(columns, (len(x), 2))
        return {
            "points": (x[rows, columns], x.at[rows, columns].get(mode="fill", fill_value=7)),
            "lines": (x[rows[0]], x[:, columns[:2]], jnp.take(x, columns[:1], 1, mode="wrap")),
            "batched": jnp.take_along_axis(x, per_row, 1),
            "batched add": jax.vmap(lambda row, at: row.at[at].add(row[:2]))(x, per_row),
            "add": x.at[rows, columns].add(columns),
            "set": x.at[:, columns[0]].set(x[:, 0]),
            "apply": x.at[rows, columns].apply(lambda value: 3 * value + 1),
            "blocks": lax.scatter_max(x, corners, jnp.resize(x, (3, 2, 2)), blocks),
            "slice": lax.dynamic_slice(x, corners[0], (2, 2)),
            "update": lax.dynamic_update_slice(x, x[:2, :2], corners[1]),
            "choice": lax.select_n(rows[0] & 3, *x[0, :4]),
            "counts": jnp.bincount(columns, length=shape[1]),
            "nonzero": jnp.nonzero(x[0] > 0, size=2),
        }

    indices = (wild_indices(seed, "int32", size, 3) for seed, size in enumerate(shape))
    check(function, drawn(2, "int32", *shape), *indices)


def test_indices_that_can_be_only_a_few():
    def function(x, flags):
        a, b, c = flags
        # No index is an int8, with which XLA's own loop over items goes wrong after 128 of them.
        places = [
            jnp.where(a, 2, 4) - 3 * b,
            jnp.where(a, -9, 1) * jnp.where(c, 2, -1),
            (jnp.where(b, 100, 127).astype(np.int8) + a.astype(np.int8) * 30).astype(np.int32),
            jnp.where(a, 2**32 + 1, 3).astype(np.int32),
            a.astype(np.uint8) - b.astype(np.uint8),
            jnp.argmax(flags) + 4,
        ]
        return [(x[k], x.at[k].get(mode="fill"), x.at[k].set(0), k < 3, k == 4) for k in places]

    check(function, drawn(0, "float32", 6), drawn(1, "bool", 3))


@pytest.mark.parametrize("seed", range(4))
def test_an_integer_stays_in_its_span(seed):
    """Random expressions, with every node's value worked out for each setting of three flags."""
    rng, graph = np.random.default_rng(seed), Graph(10**6)
    settings = np.array(list(itertools.product([False, True], repeat=3))).T
    tests = [(graph.input(0, k, BOOL), values) for k, values in enumerate(settings)]
    numbers = {dtype: [] for dtype in map(np.dtype, ("int8", "uint8", "int32", "uint64"))}

    def any_of(choices):
        return choices[rng.integers(len(choices))]

    def number(dtype):
        if numbers[dtype] and rng.random() < 0.6:
            return any_of(numbers[dtype])
        value = any_of(awkward(dtype))
        return graph.constant(value, dtype), np.full(8, value)

    with np.errstate(all="ignore"):
        for _ in range(2000):
            dtype, other = any_of([*numbers]), any_of([*numbers])
            (x, xs), (y, ys), (test, holds) = number(dtype), number(dtype), any_of(tests)
            op = any_of(["add", "sub", "mul", "lt", "le", "eq", "ne", "select", "select", "cast"])
            if op == "select":
                node, values = graph.select(test, x, y), np.where(holds, xs, ys)
            elif op == "cast":
                x, xs = any_of([(x, xs), (test, holds)])
                node, values = graph.cast("convert", x, other), xs.astype(other)
            else:
                node, values = graph.binary(op, x, y), getattr(operator, op)(xs, ys)
            if node.span:
                assert node.span[0] <= int(values.min()) <= int(values.max()) <= node.span[1]
            if node.value is None:
                numbers.get(node.dtype, tests).append((node, values))


@cases("dtype", FLOATS, "float64")
def test_matrices(dtype):
    def function(a, b):
        square, low = a[:3], jnp.tril(a[:3]) / 4 + 2 * jnp.eye(3, dtype=dtype)
        dominant = (square + 8 * jnp.eye(3, dtype=dtype))[::-1]
        solves = [
            lax.linalg.triangular_solve(
                dominant[::-1],
                b if left else b.T,
                left_side=left,
                lower=lower,
                transpose_a=transposed,
                unit_diagonal=left != (lower != transposed),
            )
            for left, lower, transposed in itertools.product([False, True], repeat=3)
        ]
        return {
            "lu": [lax.linalg.lu(x) for x in (a, a.T, a.reshape(3, 2, 2), square.at[:, 0].set(0))],
            "cholesky": jnp.linalg.cholesky(jnp.stack([low @ low.T, square + square.T, 0 * low])),
            "triangular": solves,
            "solve": (jnp.linalg.solve(dominant, b), jnp.linalg.inv(dominant)),
            "factored": jax.scipy.linalg.lu_solve(jax.scipy.linalg.lu_factor(dominant), b),
            "positive": jax.scipy.linalg.solve(low @ low.T, b, assume_a="pos"),
            "determinant": jnp.linalg.slogdet(a @ a.T + jnp.eye(4, dtype=dtype)),
        }

    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(50, *shape)).astype(dtype) for shape in [(4, 3), (3, 2)])
    check(function, a, b, ulps=200, atol=200 * np.finfo(dtype).eps)


def some_keys():
    return jax.random.split(jax.random.key(0), 50)


@cases("typed", [True, False], True)
def test_keys_give_the_bits_of_jax(typed):
    closed_over = jax.random.key(5)

    def function(key, number):
        keys = jax.random.split(key, 3)
        made = [keys[number], jnp.take(keys, number, 0), jax.random.fold_in(key, number)]
        made += [jax.random.key(number), jax.random.fold_in(closed_over, number)]
        return {
            "keys": list(map(jax.random.key_data, made)),
            "bits": [jax.random.bits(key, (2,), f"uint{bits}") for bits in (8, 32, 64)],
            "uniform": [jax.random.uniform(key, (), dtype) for dtype in FLOATS],
            "equal": keys == keys[number],
        }

    keys = some_keys() if typed else jax.random.key_data(some_keys())
    check(function, keys, wild_indices(0, "int32", 3)[:50])


DRAWS = {
    "discrete": lambda key, p: (
        jax.random.categorical(key, jnp.log(p)),
        jax.random.choice(key, 3, p=p),
        jax.random.permutation(key, 3),
        jax.random.randint(key, (), 0, 7),
        jax.random.bernoulli(key, p[0] / 4),
    ),
    "normal": lambda key, p: (jax.random.normal(key, (2,)), jax.random.exponential(key)),
    "beta": lambda key, p: jax.random.beta(key, p[0], p[1]),
    "gamma": lambda key, p: jax.random.gamma(key, p[:2]),
    "dirichlet": jax.random.dirichlet,
    "poisson": lambda key, p: jax.random.poisson(key, 8 * p[0]),
    "binomial": lambda key, p: jax.random.binomial(key, 60, p[0] / 4),
    "student": lambda key, p: jax.random.t(key, p[0] + 1),
    "without replacement": lambda key, p: jax.random.choice(key, 3, (2,), False, p),
    "others": lambda key, p: [
        getattr(jax.random, name)(key) for name in ("gumbel", "laplace", "logistic", "cauchy")
    ],
    "truncated": lambda key, p: jax.random.truncated_normal(key, -p[0], p[1]),
}


@cases("name", DRAWS, "discrete", "beta")
def test_draws_are_those_of_jax(name):
    parameters = np.random.default_rng(0).uniform(0.2, 4, (50, 3))
    check(DRAWS[name], some_keys(), parameters, ulps=10**4, atol=1e-13)


@cases("name", DRAWS, "normal")
def test_draws_without_x64(name, x64_off):
    parameters = np.random.default_rng(0).uniform(0.2, 4, (50, 3)).astype(np.float32)
    check(DRAWS[name], jax.random.key_data(some_keys()), parameters, ulps=10**3, atol=1e-5)


@cases("dtype", FLOATS, "float32")
def test_functions_that_are_made_of_others(dtype):
    def function(x):
        size, unit = jnp.abs(x[0]), jnp.clip(x[0], -1.25, 1.25)
        return {
            "powers": [lax.pow(x[0], x.dtype.type(y)) for y in (-2, -1, -0.5, 0.5, 1, 2, 3)],
            "roots": (lax.rsqrt(size), jnp.log2(size), jnp.log10(size), jnp.hypot(x[0], x[1])),
            "angles": (jnp.arcsin(unit), jnp.arccos(unit)),
            "running": (lax.cumlogsumexp(x), lax.cumlogsumexp(x, reverse=True)),
            "softmax": (jax.nn.softmax(x), jax.nn.logsumexp(x), jax.nn.softplus(x[0])),
            "slope": jax.grad(lambda y: jnp.tanh(y) + jnp.arctanh(y / 2))(unit),
        }

    rng = np.random.default_rng(0)
    x = rng.normal(size=(ITEMS, 3))
    x[:7, 0] = 0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan
    check(function, x.astype(dtype), ulps=8, atol=4 * np.finfo(dtype).eps)


@elementary.needs_long_double
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.full)])
def test_elementary_functions_keep_their_bounds(dtype):
    rng, arguments = np.random.default_rng(1), {}
    for name in elementary.ROUNDED:
        own = elementary.arguments_for(name, dtype, rng, 100)
        some = rng.integers(len(own[0]), size=300)
        arguments[name] = [x[some] for x in own]
    arguments["nextafter"] = [x[:300] for x in pairs(dtype)]

    def function(arguments):
        return {name: getattr(lax, name)(*arguments[name]) for name in FUNCTIONS}

    found = jax.device_get(jax.vmap(kernel_of(function, arguments))(arguments))
    for name in elementary.ROUNDED:
        errors = elementary.errors_in_ulps(name, arguments[name], found[name])
        assert errors.max() <= MOST_ULPS[name], name
    with np.errstate(all="ignore"):
        assert_same(found["nextafter"], np.nextafter(*arguments["nextafter"]))


@pytest.mark.full
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementary_functions_at_special_values(name, dtype):
    """A constant argument is folded through the function's own steps, and must change no bit."""
    function, values = getattr(lax, name), awkward(dtype)
    arguments = [x[: len(values) ** 2] for x in pairs(dtype)][: 1 + (name in elementary.BINARY)]
    found = jax.vmap(kernel_of(function, *arguments))(*arguments)
    expected = by_xla(function, *arguments)
    assert_same(found, expected, ulps=100, atol=8 * np.finfo(dtype).eps)
    first = [x[: len(values)] for x in arguments]
    constant = kernel_of(lambda _: function(*first), values)
    assert_same(constant(values[0]), found[: len(values)], signed_zeros=False)

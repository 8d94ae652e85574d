"""The kernels' elementary functions: error bounds, special values and exact cases."""

import functools
import itertools
import operator

import jax
import mpmath
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Literal

from jaxbandit._src.kernels.elementary import FUNCTIONS
from tests.kernels.comparison import MOST_ULPS

# All arrays have this length, so that each function and each eager operation is compiled once.
SIZE = 4096
BINARY = {"pow", "atan2", "nextafter"}
ROUNDED = sorted(FUNCTIONS.keys() - {"nextafter"})

both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="the reference needs more digits than float64"
)


@functools.cache
def compiled(name):
    return jax.jit(FUNCTIONS[name])


def evaluate(function, *arguments):
    """On the CPU, whose quotients are correctly rounded as a kernel's are on every device."""
    padded = jax.device_put([np.resize(x, SIZE) for x in arguments], jax.devices("cpu")[0])
    return np.asarray(function(*padded))[: len(arguments[0])]


NUMPY_OPERATIONS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"neg": np.negative, "abs": np.abs, "sqrt": np.sqrt, "floor": np.floor, "round": np.rint},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert},
    **{name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    "select_n": lambda condition, otherwise, chosen: np.where(condition, chosen, otherwise),
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "shift_right_logical": lambda x, by: (x.view(f"u{x.itemsize}") >> int(by)).view(x.dtype),
}


@np.errstate(all="ignore")
def run_with_numpy(name, *arguments):
    """Runs the jaxpr exactly as traced: nothing is fused or rewritten, and denormals are kept."""
    traced = compiled(name).trace(*(argument[0] for argument in arguments)).jaxpr.jaxpr
    values = dict(zip(traced.invars, arguments, strict=True))
    for step in traced.eqns:
        inputs = [
            np.asarray(v.val, v.aval.dtype) if isinstance(v, Literal) else values[v]
            for v in step.invars
        ]
        (output,) = step.outvars
        if step.primitive.name == "bitcast_convert_type":
            values[output] = inputs[0].view(output.aval.dtype)
        elif step.primitive.name == "convert_element_type":
            values[output] = inputs[0].astype(output.aval.dtype)
        else:
            values[output] = NUMPY_OPERATIONS[step.primitive.name](*inputs)
    return values[traced.outvars[0]]


def with_mpmath(function):
    def at(x):
        with mpmath.workprec(80):
            return np.longdouble(mpmath.nstr(function(mpmath.mpf(float(x))), 22))

    return lambda xs: np.array([at(x) for x in xs])


SLOW_REFERENCES = {
    "erf": with_mpmath(mpmath.erf),
    "erfc": with_mpmath(lambda x: mpmath.erfc(max(-40, min(x, 40)))),
    "erf_inv": with_mpmath(mpmath.erfinv),
    "lgamma": with_mpmath(lambda x: mpmath.loggamma(x).real),
}
REFERENCES = SLOW_REFERENCES | {
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "pow": np.power,
    **{name: getattr(np, "arc" + name[1:]) for name in FUNCTIONS if name.startswith("a")},
}


def neighbours(points, dtype, reach=4):
    bits = np.array(points, dtype).view(f"i{np.dtype(dtype).itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).view(dtype).ravel()


def arguments_for(name, dtype, rng, count):
    """Normal floats of every size, and more of them where the function changes its method."""
    info = np.finfo(dtype)
    overflow = np.log(float(info.max))

    def uniform(low, high):
        return rng.uniform(low, high, count)

    def sizes(low=info.minexp, high=info.maxexp - 0.001):
        return np.exp2(uniform(low, high))

    def signed(values):
        return values * rng.choice([-1, 1], count)

    def joined(*parts):
        return np.concatenate([np.asarray(part, dtype) for part in parts])

    near_one = 1 + signed(sizes(-info.nmant, -1))
    if name == "pow":
        # The error of the logarithm is largest near sqrt(2), and counts most near overflow.
        x = joined(sizes(), near_one, uniform(0.68, 0.74), uniform(1.36, 1.44), uniform(0, 9))
        x = np.where(x == 1, dtype(2), x)
        y = rng.uniform(-1.02, 1.02, len(x)) * overflow / np.log(x)
        bases = joined(x, uniform(0, 99), uniform(-9, 0))
        return bases, joined(y, uniform(-3, 3), np.round(uniform(-30, 30)))
    if name == "atan2":
        return [joined(signed(sizes()), *(uniform(-2, 2) for _ in range(4))) for _ in range(2)]

    ends = [overflow, overflow + np.log(2), -np.log(info.tiny), info.maxexp, -info.minexp]
    edges = neighbours([*ends, 0.5, 1, np.sqrt(0.5), np.sqrt(2), 2.5, np.pi / 4], dtype)
    x = joined(
        *(signed(sizes()), signed(sizes(-info.nmant - 4, 6)), signed(near_one)),
        *(uniform(-1, 1), uniform(-4, 4), uniform(-30, 30), 1.5 * uniform(-overflow, overflow)),
        *(edges, -edges, [info.max, -info.max, 3 * info.tiny]),
    )
    if name in ("sin", "cos", "tan"):
        closest = 16367173 * 2.0**72 if dtype == np.float32 else 6381956970095103 * 2.0**797
        return [joined(x, np.arange(1, 60) * np.pi / 2, [closest, 2 * closest])]
    is_inside = {
        "log": x > 0,
        "log1p": x > -1,
        "acosh": x >= 1,
        "atanh": abs(x) < 1,
        "erf_inv": abs(x) < 1,
        "lgamma": (x > 0) | (x != np.floor(x)),
    }
    return [x[is_inside[name]] if name in is_inside else x]


@np.errstate(all="ignore")
def errors_in_ulps(name, arguments, results):
    """The errors of each array in `results`. Flushing to zero is no error, and NaN stays NaN."""
    info = np.finfo(arguments[0].dtype)
    wide = [argument.astype(np.longdouble) for argument in arguments]
    true = (REFERENCES.get(name) or getattr(np, name))(*wide)
    size = np.maximum(abs(true), info.tiny)
    if name == "lgamma":
        size = np.maximum(size, np.maximum(1, REFERENCES[name](1 - np.minimum(wide[0], 0))))
    ulp = np.ldexp(np.longdouble(1), np.frexp(size)[1] - 1 - info.nmant)
    results = np.array(results, np.longdouble)
    is_flushed = (results == 0) & (abs(true) < info.tiny)
    is_overflow = np.isinf(results) & (results == true.astype(info.dtype))
    return np.where(is_flushed | is_overflow, 0, abs(results - true) / ulp)


@needs_long_double
@both_types
@pytest.mark.parametrize("name", ROUNDED)
def test_error_is_within_the_stated_bound_fused_and_unfused(name, dtype):
    count = 40 if name in SLOW_REFERENCES else 500
    arguments = arguments_for(name, dtype, np.random.default_rng(0), count)
    results = [evaluate(function, *arguments) for function in (compiled(name), FUNCTIONS[name])]
    results.append(run_with_numpy(name, *arguments))
    errors = errors_in_ulps(name, arguments, results).max(axis=0)
    assert errors.max() <= MOST_ULPS[name], [argument[errors.argmax()] for argument in arguments]


@both_types
@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values_match_jax(name, dtype):
    info = np.finfo(dtype)
    values = np.array([0, 0.5, 1, 2, 3, 2.5, 1e30, info.max, np.inf, np.nan], dtype)
    nan_with_low_bits = neighbours([np.nan], dtype)[-1:]
    values = np.concatenate([values, -values, nan_with_low_bits])
    arguments = np.array(list(itertools.product(values, repeat=1 + (name in BINARY)))).T
    result = evaluate(compiled(name), *arguments)
    expected = np.asarray(getattr(lax, name)(*arguments))
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6 * (name == "lgamma"))
    is_zero = (expected == 0) & (name != "lgamma")
    np.testing.assert_array_equal(np.signbit(result[is_zero]), np.signbit(expected[is_zero]))


@needs_long_double
@both_types
@pytest.mark.parametrize("name", ROUNDED)
def test_without_flushing_a_denormal_counts_as_itself_or_as_zero(name, dtype):
    info = np.finfo(dtype)
    x = np.array([1, -1, 2**20, -(2**20)], dtype) * info.smallest_subnormal
    others = [np.full_like(x, 0.75)] if name in BINARY else []
    if name in ("log", "pow"):
        x = abs(x)
    result = run_with_numpy(name, x, *others)
    flushed = evaluate(compiled(name), np.copysign(dtype(0), x), *others)
    is_as_zero = np.isclose(result, flushed, rtol=1e-6, atol=0, equal_nan=True)
    is_true = errors_in_ulps(name, [x, *others], result) <= MOST_ULPS[name]
    assert (is_as_zero | is_true).all(), result


@both_types
def test_nextafter_is_exact(dtype):
    info = np.finfo(dtype)
    values = neighbours([1, info.tiny, 4 * info.smallest_subnormal], dtype)
    x, y = np.array(list(itertools.product([*values, *-values], repeat=2))).T
    result = evaluate(compiled("nextafter"), x, y)
    assert result.tobytes() == np.nextafter(x, y).tobytes()


@both_types
@pytest.mark.parametrize("fused", [True, False])
def test_representable_results_are_exact(dtype, fused):
    def check(name, expected, *arguments):
        arguments = np.broadcast_arrays(*(np.array(each, dtype, ndmin=1) for each in arguments))
        result = evaluate(compiled(name) if fused else FUNCTIONS[name], *arguments)
        np.testing.assert_array_equal(result, np.asarray(expected, dtype), err_msg=name)

    info = np.finfo(dtype)
    for name in ("exp", "cosh", "cos", "erfc"):
        check(name, 1, 0)
    check("logistic", 0.5, 0)
    check("log", 0, 1)
    check("lgamma", 0, [1, 2])
    exponents = np.arange(info.minexp, info.maxexp)
    check("exp2", np.ldexp(1.0, exponents), exponents)
    check("pow", np.ldexp(1.0, exponents), 2, exponents)
    check("pow", 0.25, 4, -1)
    whole = np.arange(-255.0, 256)
    check("cbrt", whole, whole**3)

    powers = [(b, k) for b in range(2, 1000) for k in range(2, 24) if b**k < 2**24]
    check("pow", [b**k for b, k in powers], *zip(*powers, strict=True))
    for root in (2, 4, 8):
        bases = np.arange(1.0, min(SIZE, 2 ** (24 // root)))
        check("pow", bases, bases**root, 1 / root)

    (x,) = arguments_for("exp", dtype, np.random.default_rng(1), 500)
    check("pow", 1, x, 0)
    check("pow", 1, 1, x)
    check("pow", x, x, 1)
    x = x[(abs(x) > 1e-15) & (abs(x) < 1e15)]
    check("pow", x * x, x, 2)


@pytest.mark.parametrize(
    ("dtype", "x64"), [("float32", False), ("float32", True), ("float64", True)]
)
def test_scalars_trace_to_simple_operations_of_one_width(dtype, x64):
    allowed = {
        *("add", "sub", "mul", "div", "neg", "abs", "sqrt", "floor", "round", "select_n"),
        *("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "xor", "not"),
        *("shift_left", "shift_right_logical", "bitcast_convert_type"),
    }
    if dtype == "float32":
        allowed |= {"shift_right_arithmetic", "convert_element_type"}
    scalar = jax.ShapeDtypeStruct((), dtype)
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
        for name, function in FUNCTIONS.items():
            traced = jax.make_jaxpr(function)(*[scalar] * (1 + (name in BINARY)))
            assert traced.out_avals[0].dtype == dtype, name
            assert {step.primitive.name for step in traced.eqns} <= allowed, name
            types = {step.outvars[0].aval.dtype.name for step in traced.eqns}
            assert types <= {"bool", dtype, dtype.replace("float", "int")}, name

"""In which of its parameters a function may jump, read from its traced program.

JAX gives a comparison, a rounding or an index the derivative 0. That is right at almost every
point, and wrong for an average or a least cost over points, since the parameter moves the jump.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxbandit._src.core.dependence import Sources, follow_program
from jaxbandit._src.core.tracing import UNEXPANDED, expansion

#: These jump though their results are floats. So does whatever gives an integer or a boolean.
_STEPS = {"floor", "ceil", "round", "sign", "rem", "reduce_precision", "atan2", "eigh", "svd", "qr"}
#: These hand their inputs on in order, but for a `cond`'s first.
_CALLS = {"jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call", "cond"}
#: Continuous functions of JAX and optax that are written with comparisons.
_CONTINUOUS = {"elu", "leaky_relu", "hard_tanh", "sparse_plus", "fmax", "fmin", "hypot", "sinc"}
_CONTINUOUS |= {"ndtr", "log_ndtr", "ndtri", "xlogy", "entr", "nan_to_num", "projection_simplex"}


class _Source(NamedTuple):
    leaf: int
    jumped: bool


#: Marks the result of `abs` for the next step alone, since x / |x| is a sign.
_ABSOLUTE = frozenset([_Source(-1, False)])


def jumping_leaves(function: Callable[..., Any], parameters: Any, *others: Any) -> list[bool]:
    """For each leaf of the parameters, whether the result may jump as it moves and `others` stay.

    The answer errs on the safe side: a kink that is written with `where` counts as a jump.
    """
    program, count = jax.make_jaxpr(function)(parameters, *others), len(jax.tree.leaves(parameters))
    given = [
        frozenset([_Source(leaf, False)] if leaf < count and _is_float(variable) else [])
        for leaf, variable in enumerate(program.jaxpr.invars)
    ]
    reached = _union(follow_program(program, given, _step))
    return [_Source(leaf, True) in reached for leaf in range(count)]


def _step(equation: Any, inputs: list[Sources]) -> list[Sources]:
    name, sources = equation.primitive.name, _union(inputs) - _ABSOLUTE
    old = frozenset(source for source in sources if source.jumped)
    new = frozenset(source._replace(jumped=True) for source in sources)
    tests_for_nan = name == "ne" and equation.invars[0] is equation.invars[1]
    if name == "is_finite" or tests_for_nan or sources == old:
        return [old] * len(equation.outvars)
    if _in_continuous_function(equation):
        return [sources] * len(equation.outvars)
    if name == "abs":
        return [sources | _ABSOLUTE]
    if name == UNEXPANDED:
        return follow_program(expansion(equation), inputs, _step)

    programs = [part for part in jax.tree.leaves(equation.params) if hasattr(part, "eqns")]
    if name in _CALLS:
        skipped = int(name == "cond")
        branches = [follow_program(program, inputs[skipped:], _step) for program in programs]
        return [_union([*inputs[:skipped], *each]) for each in zip(*branches, strict=True)]
    for program in programs:  # In a loop, any float may come to hold any other.
        variables = getattr(program, "jaxpr", program).invars
        given = [sources if _is_float(variable) else old for variable in variables]
        sources |= _union(follow_program(program, given, _step))
    jumps = name in _STEPS or "callback" in name or name == "ffi_call"
    jumps |= name == "sort" and len(inputs) > 1
    jumps |= name == "div" and bool(inputs[0]) and inputs[1] >= _ABSOLUTE
    return [
        sources if programs or (_is_float(output) and not jumps) else new
        for output in equation.outvars
    ]


def _in_continuous_function(equation: Any) -> bool:
    # Beyond its own trace, the frames of a cached program are those of whoever called it first.
    frames = getattr(equation.source_info.traceback, "frames", ())
    own = itertools.takewhile(lambda frame: "trace_to_jaxpr" not in frame.function_name, frames)
    return any(
        frame.function_name in _CONTINUOUS
        and any(part in frame.file_name.replace("\\", "/") for part in ("/jax/_src/", "/optax/"))
        for frame in own
    )


def _is_float(variable: Any) -> bool:
    return jnp.issubdtype(variable.aval.dtype, jnp.inexact)


def _union(parts: list[Sources]) -> Sources:
    return frozenset().union(*parts)

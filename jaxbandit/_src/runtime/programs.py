"""Running a traced program step by step, with other meanings for its steps."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, subjaxprs

from jaxbandit._src.core.tracing import UNEXPANDED, expansion

#: The steps that only call another program, and the parameter that holds it.
_CALLS = {"jit": "jaxpr", "custom_vmap_call": "call"} | dict.fromkeys(
    ("closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"
)

#: A `JaxprEqn`, whose own annotations give its variables no shapes.
Equation = Any
Step = Callable[[Equation, list[Any]], Sequence[Any]]


def evaluate(
    program: ClosedJaxpr,
    arguments: Sequence[object],
    step: Step,
    constant: Callable[[Any], object] = lambda value: value,
) -> list[Any]:
    """The outputs of a closed jaxpr, with `step(equation, operands)` for each step that they need.

    `constant` is applied to the program's own numbers.
    """
    jaxpr = program.jaxpr
    known = dict(zip(jaxpr.constvars, map(constant, program.consts), strict=True))
    known.update(zip(jaxpr.invars, arguments, strict=True))

    def read(variables: Any) -> list[Any]:
        return [
            constant(np.asarray(each.val, cast(Any, each.aval).dtype))
            if isinstance(each, Literal)
            else known[each]
            for each in variables
        ]

    for equation in _needed(jaxpr):
        results = step(equation, read(equation.invars))
        known.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def called(equation: Equation) -> ClosedJaxpr | None:
    """The program that a step stands for, if it does nothing but call one."""
    name = equation.primitive.name
    if name == UNEXPANDED:
        return expansion(equation)
    return equation.params[_CALLS[name]] if name in _CALLS else None


def as_written(equation: Equation, operands: Sequence[Any]) -> Sequence[Any]:
    """A step with its usual meaning."""
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def operations(jaxpr: Jaxpr) -> Iterator[str]:
    """The name of each of a jaxpr's steps, with those inside its calls, loops and branches."""
    yield from (step.primitive.name for step in jaxpr.eqns)
    for inner in subjaxprs(jaxpr):
        yield from operations(inner)


def _needed(jaxpr: Jaxpr) -> list[Equation]:
    wanted, needed = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.effects or wanted.intersection(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]

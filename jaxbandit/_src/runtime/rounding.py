"""Quotients and square roots that an accelerator rounds as a CPU does.

A GPU's are off by up to two units in float32, so that 41 / 41 need not be 1. Equal scores would
then stop being equal, and a tie would always go the same way.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr

from jaxbandit._src.core.tracing import for_an_accelerator
from jaxbandit._src.runtime.programs import Equation, as_written, called, evaluate

R = TypeVar("R")

#: The compiled functions below, by which a traced program shows what is mended already.
_MENDED = ("_exact_quotient", "_exact_root")
#: Below this the parts of a product may be flushed to 0.
_SMALLEST = 2.0**-80
_BODIES = {"while": ("cond_jaxpr", "body_jaxpr"), "scan": ("jaxpr",), "cond": ("branches",)}
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "integer_pow": None, "pow": None}


def correctly_rounded(function: Callable[[], R]) -> R:
    """`function()`, with its float32 quotients and square roots mended. It has no derivatives."""
    if not for_an_accelerator():
        return function()
    program, shapes = jax.make_jaxpr(function, return_shape=True)()
    results = evaluate(program, [], _mended_step)
    return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, results))


def strictly_rounded(program: ClosedJaxpr) -> ClosedJaxpr:
    """A closed jaxpr with all its quotients and roots mended, and no product fused with a sum."""

    def function(*operands: Array) -> list[Array]:
        return [*map(jnp.asarray, evaluate(program, operands, _strict_step))]

    return jax.make_jaxpr(function)(*program.in_avals)


def _strict_step(equation: Equation, operands: list[Any]) -> Sequence[Any]:
    name, options = equation.primitive.name, equation.params
    if (program := called(equation)) is not None:
        return evaluate(program, operands, _strict_step)
    if name in _BODIES:
        bodies = {key: jax.tree.map(strictly_rounded, options[key]) for key in _BODIES[name]}
        return equation.primitive.bind(*operands, **(options | bodies))
    results = _mended_step(equation, operands)
    if name in ("mul", "square", "integer_pow") and results[0].dtype.kind == "f":
        # A compiler fuses through a barrier, but not through a choice.
        return [jnp.where(jnp.isnan(results[0]), jnp.nan, results[0])]
    return results


@jax.jit
def _exact_quotient(numerator: Array, denominator: Array) -> Array:
    return mended_quotient(numerator / denominator, numerator, denominator)


@jax.jit
def _exact_root(square: Array) -> Array:
    return mended_root(jnp.sqrt(square), square)


def mended_quotient(guess: Array, numerator: Array, denominator: Array) -> Array:
    """The nearest float32 to the quotient, from one that is a few units off."""
    change = _remainder(numerator, guess, denominator) / denominator
    return _improved(guess, change, numerator, denominator, guess)


def mended_root(guess: Array, square: Array) -> Array:
    """The nearest float32 to the square root, from one that is a few units off."""
    return _improved(guess, _remainder(square, guess, guess) / (guess + guess), square)


def _mended_step(equation: Equation, operands: list[Any]) -> Sequence[Any]:
    name = equation.primitive.name
    if equation.params.get("name") not in _MENDED and (program := called(equation)) is not None:
        return evaluate(program, operands, _mended_step)
    if name not in ("div", *_POWERS) or operands[0].dtype != jnp.float32:
        return as_written(equation, operands)
    if name == "div":
        return [_exact_quotient(*operands)]
    power = equation.params.get("y", _POWERS[name])
    if name == "pow" and isinstance(operands[1], np.ndarray) and not operands[1].ndim:
        power = operands[1].item()
    if power is None or not (abs(power) == 0.5 or float(power).is_integer()):
        return as_written(equation, operands)
    raised = _exact_root(operands[0]) if abs(power) == 0.5 else operands[0] ** int(abs(power))
    return [raised if power >= 0 else _exact_quotient(np.float32(1), raised)]


def _improved(guess: Array, change: Array, *parts: Array) -> Array:
    sound = jnp.abs(change) < jnp.abs(guess)
    for part in parts:
        sound &= jnp.abs(part) > _SMALLEST
    return jnp.where(sound, guess + change, guess)


def _remainder(whole: Array, left: Array, right: Array) -> Array:
    """whole - left * right where they nearly cancel. Its products are exact, fused or not."""
    for factor in _halves(left):
        for other in _halves(right):
            whole = whole - factor * other
    return whole


def _halves(x: Array) -> tuple[Array, Array]:
    bits = lax.bitcast_convert_type(x, jnp.uint32) + np.uint32(0x800)
    high = lax.bitcast_convert_type(bits & np.uint32(0xFFFFF000), jnp.float32)
    return high, x - high

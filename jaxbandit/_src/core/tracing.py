"""What a program is being traced for."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

R = TypeVar("R")

#: The name by which a kernel's compiler knows a call `with_fused_products`.
FUSED_PRODUCTS = "with_fused_products"
#: A step that stands for a program and does not show it. In JAX 0.11.2 `custom_root` is one.
UNEXPANDED = "call_hi_primitive"
#: Set while one item's program is traced for a kernel, which needs none of the hints to XLA.
for_a_kernel = jax.make_user_context(False)


def for_an_accelerator() -> bool:
    """Whether XLA will compile it for a GPU or a TPU. A kernel's program is the same everywhere."""
    return jax.default_backend() != "cpu" and not for_a_kernel.value


def expansion(equation: Any) -> Any:
    """The closed jaxpr that an `UNEXPANDED` step stands for."""
    function = functools.partial(equation.primitive.to_lojax, **equation.params)
    return jax.make_jaxpr(function)(*(each.aval for each in equation.invars))


def with_fused_products(function: Callable[..., R]) -> Callable[..., R]:
    """The same function of arrays. In any kernel, its products may share a sum's rounding.

    Runs forbid that elsewhere, since a b - c d would then not be 0 at a tie. It is safe where only
    the function's results are compared, which are equal for equal arguments.
    """

    def marked(*arguments: Any) -> R:
        return function(*arguments)

    marked.__name__ = FUSED_PRODUCTS
    traced_once = jax.jit(marked)

    @functools.wraps(function)
    def call(*arguments: Any) -> R:
        return (traced_once if for_a_kernel.value else marked)(*arguments)

    return call


def captures_tracers(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether a function closes over a traced array, as a method of a user's class may."""
    constants = jax.make_jaxpr(function)(*arguments).consts
    return any(isinstance(each, jax.core.Tracer) for each in constants)

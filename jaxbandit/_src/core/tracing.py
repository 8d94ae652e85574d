"""What a program is being traced for."""

from collections.abc import Callable
from typing import Any

import jax

#: Set while one item's program is traced for a kernel, which needs none of the hints to XLA.
for_a_kernel = jax.make_user_context(False)


def for_an_accelerator() -> bool:
    """Whether XLA will compile it for a GPU or a TPU. A kernel's program is the same everywhere."""
    return jax.default_backend() != "cpu" and not for_a_kernel.value


def captures_tracers(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether a function closes over a traced array, as a method of a user's class may."""
    constants = jax.make_jaxpr(function)(*arguments).consts
    return any(isinstance(each, jax.core.Tracer) for each in constants)

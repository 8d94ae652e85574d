"""Keeping all of a CPU's cores busy.

A step of a solver or a simulation takes microseconds, too little for XLA to share out among
threads. So a call that is not being traced compiles for one core, and gives each core its own part.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_ONE_CORE_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def num_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_eager(inputs: Any) -> bool:
    """Whether a call with these inputs will run now, under no transformation."""
    # Under an outer `jit` even a constant input gives a tracer.
    leaves = [jnp.negative(np.int32(0)), *jax.tree.leaves(inputs)]
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    return not traced and not jax.config.values["jax_disable_jit"]


@functools.cache
def jitted(program: Callable[..., Any], static: tuple[int, ...], *, one_core: bool) -> Any:
    """`jax.jit`, remembered. Only an eager call on the CPU may ask for `one_core`."""
    options = _one_core_options() if one_core else None
    return jax.jit(program, static_argnums=static, compiler_options=options)


@functools.cache
def _one_core_options() -> dict[str, Any] | None:
    """XLA's options are no stable interface, and only speed depends on them."""
    try:
        jax.jit(jnp.negative, compiler_options=_ONE_CORE_OPTIONS).lower(np.int32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return None
    return _ONE_CORE_OPTIONS

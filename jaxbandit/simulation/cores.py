"""Keeping all of a CPU's cores busy.

A step of a simulation takes microseconds, too little for XLA to share out among threads. So a call
that is not being traced gives each core its own range of runs. The results are the same.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.simulation.arguments import Arguments

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
_FEWEST_RUNS_A_CORE = 64
_REPORTS = 16


def over_cores(
    program: Callable[..., Any],
    key: Array,
    arguments: Arguments,
    first_run: Any,
    num_runs: int,
    chunk_size: int,
    progress: Callable[[int], None] | None = None,
) -> list[Any]:
    """The results of `program` on consecutive ranges of runs.

    It is compiled here, and called as `program(key, arguments, first_run, num_wanted, num_runs,
    chunk_size)`, the last two static. The ranges are equally long, so that the last may reach past
    the end: only the first `num_wanted` of its runs count. Unless the call is traced, `progress`
    is told the length of each finished range.
    """
    eager, on_cpu = _is_eager((key, arguments, first_run)), jax.default_backend() == "cpu"
    jitted = _jitted(program, tuned=eager and on_cpu)
    workers = _num_cores() if on_cpu else 1
    chunks = int(np.prod(arguments.shape)) * num_runs // chunk_size
    parts = min(workers * (_REPORTS if progress else 1), chunks, num_runs // _FEWEST_RUNS_A_CORE)
    if not eager or parts <= 1:
        result = jitted(key, arguments, first_run, np.uint32(num_runs), num_runs, chunk_size)
        if eager and progress:
            jax.block_until_ready(result)
            progress(num_runs)
        return [result]

    length = -(-num_runs // parts)
    # JAX's settings belong to this thread, so the others get only finished arrays and code.
    shared = jax.device_put((key, arguments))
    ranges = [
        (np.uint32(int(first_run) + start), np.uint32(min(length, num_runs - start)))
        for start in range(0, num_runs, length)
    ]
    compiled = jitted.lower(*shared, *ranges[0], length, chunk_size).compile()

    def work(span: tuple[Any, Any]) -> Any:
        result = jax.block_until_ready(compiled(*shared, *span))
        if progress:
            progress(int(span[1]))
        return result

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, ranges))


@functools.cache
def _jitted(program: Callable[..., Any], *, tuned: bool) -> Any:
    return jax.jit(program, static_argnums=(4, 5), compiler_options=_options() if tuned else None)


@functools.cache
def _options() -> dict[str, Any] | None:
    """XLA's options are no stable interface, and only speed depends on them."""
    try:
        jax.jit(jnp.negative, compiler_options=_CPU_OPTIONS).lower(np.int32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return None
    return _CPU_OPTIONS


def _is_eager(inputs: Any) -> bool:
    # Under an outer `jit` even a constant input gives a tracer.
    leaves = [jnp.negative(np.int32(0)), *jax.tree.leaves(inputs)]
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    return not traced and not jax.config.values["jax_disable_jit"]


def _num_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""Keeping all of a CPU's cores busy.

A step of a solver or a simulation takes microseconds, too little for XLA to share out among
threads. So a call that is not being traced compiles for one core, and gives each core its own part.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit._src.execution.paths import noted, with_path

_ONE_CORE_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
#: How often each core reports its progress, at most.
_REPORTS = 16
_for_one_core = jax.make_user_context(False)


def num_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_float64() -> bool:
    """Whether the default back end is known to have true float64. A TPU does not."""
    return jax.default_backend() in ("cpu", "gpu")


def is_split_by_xla() -> bool:
    """Whether XLA will share out the large steps of what is being traced among a CPU's cores."""
    return jax.default_backend() == "cpu" and num_cores() > 1 and not _for_one_core.value


def is_eager(inputs: Any) -> bool:
    """Whether a call with these inputs will run now, under no transformation."""
    # Under an outer `jit` even a constant input gives a tracer.
    leaves = [jnp.negative(np.int32(0)), *jax.tree.leaves(inputs)]
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    return not traced and not jax.config.values["jax_disable_jit"]


def runs_now_on_one_cpu(inputs: Any) -> bool:
    """Whether the call is eager, and its arrays are on the one CPU device."""
    if jax.default_backend() != "cpu" or not is_eager(inputs):
        return False
    arrays = [leaf for leaf in jax.tree.leaves(inputs) if isinstance(leaf, jax.Array)]
    return all(array.devices() == {jax.local_devices()[0]} for array in arrays)


def over_cores(
    program: Callable[..., Any],
    inputs: Any,
    size: int,
    most_parts: int,
    *static: Any,
    progress: Callable[[int], None] | None = None,
) -> list[Any]:
    """The results of `program(inputs, start, wanted, length, *static)` on parts of `range(size)`.

    The parts share one compiled program and so one `length`: only the first `wanted` items of the
    last one count. A traced call is one part. `progress` is told the size of each finished part.
    """
    eager, on_cpu = is_eager(inputs), runs_now_on_one_cpu(inputs)
    compiled = jitted(with_path(program), tuple(range(3, 4 + len(static))), one_core=on_cpu)
    workers = num_cores() if on_cpu else 1
    parts = min(most_parts, workers * (_REPORTS if progress else 1)) if eager else 1
    length = -(-size // max(parts, 1))
    spans = [(np.uint32(at), np.uint32(min(length, size - at))) for at in range(0, size, length)]
    if len(spans) == 1 and not (eager and progress):
        return [noted(compiled(inputs, *spans[0], length, *static))]

    # JAX's settings belong to this thread, so the others get only finished arrays and code.
    inputs = jax.device_put(inputs)
    compiled = compiled.lower(inputs, *spans[0], length, *static).compile()

    def work(span: tuple[Any, Any]) -> Any:
        result = jax.block_until_ready(compiled(inputs, *span))
        if progress:
            progress(int(span[1]))
        return result

    with ThreadPoolExecutor(workers) as pool:
        return list(map(noted, pool.map(work, spans)))


@functools.cache
def jitted(program: Callable[..., Any], static: tuple[int, ...], *, one_core: bool) -> Any:
    """`jax.jit`, remembered. Only an eager call on the CPU may ask for `one_core`."""
    if not (one_core and _takes_one_core_options()):
        return jax.jit(program, static_argnums=static)

    @functools.wraps(program)
    def on_one_core(*arguments: Any) -> Any:
        with _for_one_core(True):
            return program(*arguments)

    return jax.jit(on_one_core, static_argnums=static, compiler_options=_ONE_CORE_OPTIONS)


@functools.cache
def _takes_one_core_options() -> bool:
    """XLA's options are no stable interface, and only speed depends on them."""
    try:
        jax.jit(jnp.negative, compiler_options=_ONE_CORE_OPTIONS).lower(np.int32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True

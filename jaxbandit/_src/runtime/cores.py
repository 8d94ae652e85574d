"""Keeping all of a CPU's cores busy.

A step of a solver or a simulation takes microseconds, too little for XLA to share out among
threads. So a call that is not being traced compiles for one core, and gives each core its own part.
"""

import functools
import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.core.axes import unflatten
from jaxbandit._src.core.progress import Meter
from jaxbandit._src.core.validation import is_traced
from jaxbandit._src.runtime.batching import map_blocks, size_of, take_block
from jaxbandit._src.runtime.paths import noted, with_path

R = TypeVar("R")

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


def is_eager(inputs: object) -> bool:
    """Whether a call with these inputs will run now, under no transformation."""
    # Under an outer `jit` even a constant input gives a tracer.
    traced = is_traced((jnp.negative(np.int32(0)), inputs))
    return not traced and not jax.config.values["jax_disable_jit"]


def runs_now_on_one_cpu(inputs: object) -> bool:
    """Whether the call is eager, and its arrays are on the one CPU device."""
    if jax.default_backend() != "cpu" or not is_eager(inputs):
        return False
    arrays = [leaf for leaf in jax.tree.leaves(inputs) if isinstance(leaf, jax.Array)]
    return all(array.devices() == {jax.local_devices()[0]} for array in arrays)


def over_cores(
    program: Callable[..., R],
    inputs: object,
    size: int,
    most_parts: int,
    *static: object,
    meter: Meter | None = None,
    effort: int | None = None,
) -> list[R]:
    """The results of `program(inputs, start, wanted, length, *static)` on parts of `range(size)`.

    The parts share one compiled program and so one `length`: only the first `wanted` items of the
    last one count. A traced call is one part. An eager one advances `meter` by `size` in all.
    """
    eager, on_cpu = is_eager(inputs), runs_now_on_one_cpu(inputs)
    places = tuple(range(3, 4 + len(static)))
    compiled = jitted(
        with_path(program), places, one_core=on_cpu, effort=effort if on_cpu else None
    )
    workers = num_cores() if on_cpu else 1
    parts = min(most_parts, workers * (_REPORTS if meter else 1)) if eager else 1
    length = -(-size // max(parts, 1))
    spans = [(np.uint32(at), np.uint32(min(length, size - at))) for at in range(0, size, length)]
    if len(spans) == 1 and not (eager and meter):
        return [noted(compiled(inputs, *spans[0], length, *static))]

    def report(call: tuple[Any, ...]) -> None:
        if meter:
            meter.advance(int(call[-1]))

    inputs = jax.device_put(inputs)
    calls = [(inputs, *span) for span in spans]
    code = compiled.lower(*calls[0], length, *static).compile()
    return list(map(noted, _in_threads(code, calls, workers, report)))


def map_instances(
    function: Callable[[Any, Any], R],
    shared: object,
    batch: object,
    shape: tuple[int, ...],
    block: int,
) -> R:
    """A slow `function(shared, instance)` for each of a flat batch, with the batch axes `shape`.

    A core works on about `block` instances at a time.
    """
    size = math.prod(shape)
    if not size:
        shapes = jax.eval_shape(jax.vmap(function, (None, 0)), shared, batch)
        return unflatten(jax.tree.map(jnp.zeros_like, shapes), shape)
    parts = over_cores(_part, (shared, batch), size, size // block, function, block, effort=2)
    return joined(parts, shape)


def _part(inputs: Any, start: Array, _wanted: Array, length: int, function: Any, block: int) -> Any:
    shared, batch = inputs
    each = jax.vmap(lambda instance: function(shared, instance))
    return map_blocks(each, take_block(batch, start, length), block)


@functools.partial(jax.jit, static_argnums=1)
def joined(parts: list[R], shape: tuple[int, ...]) -> R:
    """Equally long parts of a flat batch, of which the last overlaps the one before, as one."""

    def join(*pieces: Array) -> Array:
        repeated = len(pieces) * len(pieces[0]) - math.prod(shape)
        return jnp.concatenate([*pieces[:-1], pieces[-1][repeated:]])

    return unflatten(jax.tree.map(join, *parts), shape)


def map_jobs(program: Callable[..., R], jobs: tuple[object, ...], *shared: object) -> R:
    """A long `program(*job, *shared)` along the first axis of the jobs' arrays, a core a job.

    An eager call on the CPU compiles once for any number of jobs, and gives NumPy's arrays.
    """
    if not runs_now_on_one_cpu((jobs, shared)) or not size_of(jobs):
        return jitted(_all_jobs, (0,), one_core=False)(program, jobs, shared)
    jobs, shared = jax.device_get(jobs), jax.device_put(shared)
    calls = [
        (*jax.device_put(jax.tree.map(operator.itemgetter(index), jobs)), *shared)
        for index in range(size_of(jobs))
    ]
    code = jitted(program, (), one_core=True).lower(*calls[0]).compile()
    return jax.tree.map(lambda *leaves: np.stack(leaves), *_in_threads(code, calls, num_cores()))


def iterate_jobs(
    program: Callable[..., tuple[Any, R]],
    jobs: object,
    states: object,
    shared: object,
    num_rounds: int,
    stride: int,
) -> Iterator[tuple[int, R]]:
    """`state, result = program(job, state, shared, first, last)` over `range(num_rounds)`.

    An eager call comes back after each `stride` rounds, with their number and the results so far,
    so that it can report its progress and be stopped. A traced one makes all rounds at once.
    """
    stride = max(stride if is_eager((jobs, states, shared)) else num_rounds, 1)
    for first in range(0, num_rounds, stride):
        last = min(first + stride, num_rounds)
        states, results = map_jobs(program, (jobs, states), shared, np.int32(first), np.int32(last))
        yield last - first, results


def _all_jobs(program: Callable[..., R], jobs: tuple[Any, ...], shared: tuple[Any, ...]) -> R:
    def run(job: tuple[Any, ...]) -> R:
        return program(*job, *shared)

    return lax.map(run, jobs) if jax.default_backend() == "cpu" else jax.vmap(run)(jobs)


def _in_threads(
    code: jax.stages.Compiled,
    calls: Sequence[tuple[Any, ...]],
    workers: int,
    report: Callable[[tuple[Any, ...]], None] = lambda call: None,
) -> list[Any]:
    """JAX's settings belong to this thread, so the others get only finished arrays and code."""

    def work(call: tuple[Any, ...]) -> Any:
        result = jax.block_until_ready(code(*call))
        report(call)
        return result

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, calls))


@functools.cache
def jitted(
    program: Callable[..., Any],
    static: tuple[int, ...] | tuple[str, ...],
    *,
    one_core: bool,
    effort: int | None = None,
) -> Any:
    """`jax.jit`, remembered. Only an eager call on the CPU may ask for `one_core` or an `effort`.

    That is LLVM's level of optimisation, for a program that takes longer to compile than to run.
    """
    options: dict[str, Any] = dict(_ONE_CORE_OPTIONS) if one_core else {}
    if effort is not None:
        # XLA's newer emitters spend some 10 ms on each loop, however short.
        options |= {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": effort}
    options = {name: value for name, value in options.items() if _takes_option(name, value)}

    @functools.wraps(program)
    def on_one_core(*arguments: Any) -> Any:
        with _for_one_core(True):
            return program(*arguments)

    by_name = any(isinstance(each, str) for each in static)
    settings: Any = {"static_argnames" if by_name else "static_argnums": static}
    return jax.jit(
        on_one_core if one_core else program, compiler_options=options or None, **settings
    )


@functools.cache
def _takes_option(name: str, value: Any) -> bool:
    """XLA's options are no stable interface, and only speed depends on them."""
    try:
        jax.jit(lambda x: x, compiler_options={name: value}).lower(np.int32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True

"""Giving each of a CPU's cores its own range of runs. The results are the same."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbandit._src.execution.cores import is_eager, jitted, num_cores
from jaxbandit._src.simulation.arguments import Arguments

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
    eager, on_cpu = is_eager((key, arguments, first_run)), jax.default_backend() == "cpu"
    whole = jitted(program, (4, 5), one_core=eager and on_cpu)
    workers = num_cores() if on_cpu else 1
    chunks = int(np.prod(arguments.shape)) * num_runs // chunk_size
    parts = min(workers * (_REPORTS if progress else 1), chunks, num_runs // _FEWEST_RUNS_A_CORE)
    if not eager or parts <= 1:
        result = whole(key, arguments, first_run, np.uint32(num_runs), num_runs, chunk_size)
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
    compiled = whole.lower(*shared, *ranges[0], length, chunk_size).compile()

    def work(span: tuple[Any, Any]) -> Any:
        result = jax.block_until_ready(compiled(*shared, *span))
        if progress:
            progress(int(span[1]))
        return result

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, ranges))

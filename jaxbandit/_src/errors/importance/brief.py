"""The programs before and after the runs. They take a millisecond, and seconds to compile well."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit._src.execution.cores import runs_now_on_one_cpu
from jaxbandit._src.simulation.arguments import Arguments

# Unoptimised code is five times slower, which does not show beside this many runs of each instance.
_MANY_RUNS = 10_000
# Instances times arms, up to which lightly optimised code is as good as any.
_FEW_ENTRIES = 64


def run_briefly(
    program: Callable[..., Any], num_runs: int, arguments: Arguments, *inputs: Any, **static: Any
) -> Any:
    """`program(arguments, *inputs, **static)` under `jit`, optimised only as far as will show.

    `num_runs` are the runs of each instance beside which its time counts.
    """
    level = None
    if runs_now_on_one_cpu((arguments, inputs)) and _takes_options():
        if num_runs >= _MANY_RUNS:
            level = 0
        elif math.prod(arguments.shape) * arguments.means.shape[-1] <= _FEW_ENTRIES:
            level = 1
    return _jitted(program, tuple(static), level)(arguments, *inputs, **static)


@functools.cache
def _jitted(program: Callable[..., Any], static: tuple[str, ...], level: int | None) -> Any:
    # XLA's newer emitters spend some 10 ms on each loop, however short.
    options = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": level}
    return jax.jit(
        program, static_argnames=static, compiler_options=None if level is None else options
    )


@functools.cache
def _takes_options() -> bool:
    """XLA's options are no stable interface, and only speed depends on them."""
    try:
        _jitted(jnp.negative, (), 0).lower(np.int32(0)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True

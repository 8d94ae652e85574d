"""When runs are compiled, and their kernel: a lane or a thread a run.

The two paths round differently, so nothing here looks at the number of runs or of instances. The
same key then gives the same runs however they are cut.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit._src.algorithms.algorithm import Algorithm
from jaxbandit._src.kernels.choice import Compiler, may_compile
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Instance
from jaxbandit._src.tasks.task import Task

_TRIAL_PULLS = 100


def worth_compiling(
    task: Task, means: Any, algorithm: Algorithm, fused: bool | None, *, tilted: bool = False
) -> bool:
    """Whether to try for a kernel. `tilted` runs draw from other means than the instance's."""
    return may_compile(fused, means.shape[-1])


def kernel_of_runs(
    function: Callable[..., Any],
    instance: Instance,
    random: Stream,
    *others: Any,
    fused: bool | None = None,
) -> Callable[..., Any] | None:
    """A kernel for `function(instance, random, *others)`, if there can be one.

    It calls the function on each run alone, and stacks the results along a new first axis.
    """
    one = random._replace(runs=jax.ShapeDtypeStruct((), jnp.uint32))
    kernel = _compiler(function).compiled(instance, one, *others, fused=fused)
    return kernel and jax.vmap(kernel, (None, Stream(None, 0, None), *[None] * len(others)))  # type: ignore[arg-type]


@functools.cache
def _compiler(function: Callable[..., Any]) -> Compiler[Any]:
    def alone(instance: Instance, random: Stream, *others: Any) -> Any:
        return function(instance, random._replace(runs=random.runs[None]), *others)

    return Compiler(alone, fuse_products=False, for_trial=_for_trial)


def _for_trial(instance: Instance, *others: Any) -> tuple[Any, ...]:
    problem = instance.problem
    budget = np.full_like(problem.budget, _TRIAL_PULLS)
    problem = problem._replace(budget=budget, plan=np.cumsum(problem.plan, -1, problem.plan.dtype))
    return instance._replace(problem=problem, status=0 * instance.status), *others

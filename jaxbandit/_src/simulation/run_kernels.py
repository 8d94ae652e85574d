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

from jaxbandit._src.core.tracing import for_an_accelerator
from jaxbandit._src.experiment.step import Player
from jaxbandit._src.families.bernoulli import Bernoulli
from jaxbandit._src.families.poisson import Poisson
from jaxbandit._src.families.rewards import sampler_of
from jaxbandit._src.kernels.choice import Compiler, may_compile, within_a_run
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Instance

_TRIAL_PULLS = 100
_TABLES = "the runs share each phase's table of a discrete law, which a kernel would make for each"


def kernel_of_runs(
    function: Callable[..., Any],
    instance: Instance,
    random: Stream,
    proposal: Any,
    *,
    fused: bool | None = None,
) -> Callable[..., Any] | None:
    """A kernel for `function(instance, random, proposal)`, if there can and should be one.

    It calls the function on each run alone, and stacks the results along a new first axis.
    """
    tabled = fused is None and proposal is None and _shares_tables(instance)
    if not may_compile(fused, instance.means.size, _TABLES if tabled else None):
        return None
    one = random._replace(runs=jax.ShapeDtypeStruct((), jnp.uint32))
    kernel = _compiler(function).compiled(instance, one, proposal, fused=fused)
    return kernel and jax.vmap(kernel, (None, Stream(None, 0, None), None))  # type: ignore[arg-type]


def _shares_tables(instance: Instance) -> bool:
    """Whether a CPU's plain path draws thousands of runs from one table of a discrete law."""
    if for_an_accelerator() or sampler_of(instance.problem.task.family) not in (Bernoulli, Poisson):
        return False

    def form(instance: Instance) -> Any:
        random = Stream.from_key(jax.random.key(0), jnp.arange(1))
        player = Player(instance.algorithm, instance.problem, random, instance.means.dtype)
        return {player.form: None}

    with within_a_run(True):
        return instance.algorithm.vectorised and "phase" in jax.eval_shape(form, instance)


@functools.cache
def _compiler(function: Callable[..., Any]) -> Compiler[Any]:
    def alone(instance: Instance, random: Stream, proposal: Any) -> Any:
        return function(instance, random._replace(runs=random.runs[None]), proposal)

    return Compiler(alone, fuse_products=False, for_trial=_for_trial)


def _for_trial(instance: Instance, *others: Any) -> tuple[Any, ...]:
    problem = instance.problem
    budget = np.full_like(problem.budget, _TRIAL_PULLS)
    problem = problem._replace(budget=budget, plan=np.cumsum(problem.plan, -1, problem.plan.dtype))
    return instance._replace(problem=problem, status=0 * instance.status), *others

"""The runs of an index rule in one GPU kernel, where that is possible and has been checked."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.algorithms.algorithm import Algorithm
from jaxbandit._src.core.capabilities import fused_kernel
from jaxbandit._src.execution.hints import largest_in_batch
from jaxbandit._src.execution.kernels import in_kernel
from jaxbandit._src.execution.self_check import kernel_or_plain
from jaxbandit._src.families.history import History
from jaxbandit._src.families.rewards import empty_history, sampler_of
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Instance
from jaxbandit._src.simulation.index_runs import SAMPLERS, in_stretches, pull_by_pull
from jaxbandit._src.tasks.task import Task

_MOST_ARMS = 32
#: The trial's runs fill two blocks and part of a third.
_TRIAL_RUNS, _TRIAL_PULLS = 300, 200


def kernel_needs(algorithm: Algorithm, task: Task, means: Any) -> list[tuple[Any, str]]:
    """Whether each need of the kernel holds, and its name."""
    family, num_arms = task.family, means.shape[-1]
    drawn = sampler_of(family) in SAMPLERS
    return [
        (fused_kernel.of(algorithm), f"an index rule such as APT, not {type(algorithm).__name__}"),
        (drawn, f"Bernoulli or Gaussian arms, not {type(family).__name__}"),
        (means.dtype == jnp.float32, f"float32 means, not {means.dtype}"),
        (num_arms <= _MOST_ARMS, f"at most {_MOST_ARMS} arms, not {num_arms}"),
    ]


def index_history(instance: Instance, random: Stream, fused: bool | None) -> History:
    """The history `(K, R)` at the end of the runs of an instance that `is_index_rule`."""
    problem, means, algorithm, _ = instance
    # An instance has the whole batch's budget or none.
    given = instance, random, largest_in_batch(problem.budget)
    if all(holds for holds, _ in kernel_needs(algorithm, problem.task, means)):
        leaves, tree = jax.tree.flatten(instance)
        kind = tree, *((leaf.shape, leaf.dtype) for leaf in leaves)
        tallies = kernel_or_plain(
            functools.partial(_fused, *given),
            functools.partial(_plain, *given),
            fused,
            name=type(algorithm).__name__,
            kind=kind,
            trial=functools.partial(_trial, *kind),
        )
    else:
        tallies = _plain(*given)
    counts, excess = (jnp.where(problem.budget > 0, tally, 0) for tally in tallies)
    return empty_history(problem.task.family, means, 1)._replace(counts=counts, excess=excess)


def _plain(instance: Instance, random: Stream, pulls: Array) -> tuple[Array, Array]:
    on_cpu = jax.default_backend() == "cpu"
    return (pull_by_pull if on_cpu else in_stretches)(instance, random, pulls)


def _fused(instance: Instance, random: Stream, pulls: Array) -> tuple[Array, Array]:
    def one_run(instance: Instance, random: Stream, pulls: Array) -> Any:
        tallies = pull_by_pull(instance, random._replace(runs=random.runs[None]), pulls)
        return tuple(tally[:, 0] for tally in tallies)

    def run(index: Array) -> Any:
        return in_kernel(one_run, instance, random._replace(runs=index), pulls, fuse_products=False)

    return jax.vmap(run, out_axes=1)(random.runs)


def _trial(tree: Any, *types: tuple[tuple[int, ...], Any]) -> None:
    """The caller's numbers may be traced, so these stand in. 0.3 is there to be rounded."""
    instance = jax.tree.unflatten(
        tree, [np.full(shape, 0.3 if dtype.kind == "f" else 1, dtype) for shape, dtype in types]
    )
    instance = instance._replace(
        problem=instance.problem._replace(budget=np.int32(_TRIAL_PULLS)),
        means=np.linspace(0.2, 0.6, instance.means.size, dtype=np.float32),
    )
    random = Stream.from_key(jax.random.key(0), jnp.arange(_TRIAL_RUNS))
    (counts, excess), expected = (
        jax.device_get(jax.jit(path)(instance, random, instance.problem.budget))
        for path in (_fused, _plain)
    )
    if not (np.array_equal(counts, expected[0]) and np.allclose(excess, expected[1], atol=1e-4)):
        raise ArithmeticError("its runs differ from those of the plain path")

"""From the arguments of a simulation to a flat batch of screened instances."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.algorithms.algorithm import Algorithm, Problem
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.validation import check_count
from jaxbandit._src.families.rewards import POISSON_LIMITS, can_draw, check_sampler
from jaxbandit._src.numerics.elementary import by_precision
from jaxbandit._src.tasks.instances import as_dtype, batch_shape, checked, flatten, flatten_array
from jaxbandit._src.tasks.task import Task

#: Counts are 32-bit integers on every device.
MAX_BUDGET = 2 * 10**9
#: So are the indices that key the runs.
MAX_RUNS = 2**31 - 1


class Arguments(NamedTuple):
    """Checked arguments, ready to be passed through `jit`.

    Attributes:
        sizes: `(S,)`, the numbers of real arms for which the budget is enough.
        plans: `(S, K)`, the algorithm's plan for each.
    """

    task: Task
    means: Any
    mask: Any
    algorithm: Algorithm
    budget: Any
    sizes: Any
    plans: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes."""
        arrays = {"mask": self.mask}

        def include(name: str, value: Any, trailing: int) -> Any:
            leading = np.shape(value)[: max(np.ndim(value) - trailing, 0)]
            per_arm = trailing and np.shape(value)[-1:] != (self.means.shape[-1] - 1,)
            arrays[name] = value if per_arm else np.broadcast_to(False, (*leading, 1))
            return value

        _map_batched(include, self.algorithm)
        return batch_shape(self.task, self.means, **arrays)


class Instance(NamedTuple):
    """One instance to simulate, or a flat batch of them.

    Attributes:
        problem: its budget is 0 if the instance cannot be simulated.
        means: `(K,)`.
        algorithm: with this instance's parameters.
        status: CONVERGED; TIED, which is simulated all the same; or why it cannot be.
    """

    problem: Problem
    means: Array
    algorithm: Algorithm
    status: Array


def check_arguments(
    task: Task, means: Any, algorithm: Algorithm, budget: Any, mask: Any = None
) -> Arguments:
    """Raise on whatever can be seen to be wrong, and plan the phases. Call it outside `jit`."""
    task, means, mask = checked(task, means, mask)
    if not isinstance(algorithm, Algorithm):
        raise TypeError(f"algorithm must be an algorithm such as Uniform(), got {algorithm!r}")
    check_sampler(task.family)
    budget, num_arms = check_count("budget", budget, MAX_BUDGET), means.shape[-1]
    real = None
    if not isinstance(mask, jax.core.Tracer):
        real = np.asarray(True if mask is None else mask) & np.ones(num_arms, bool)
    algorithm.check(task, real, num_arms)
    _check_sums(task, means, real, budget)

    candidates = range(num_arms + 1) if real is None else np.unique(real.sum(axis=-1)).tolist()
    sizes = [size for size in candidates if size >= task.min_arms]
    if sizes:
        algorithm.check_budget(sizes[0] if real is None else sizes[-1], budget)
    sizes = [size for size in sizes if algorithm.least_budget(size) <= budget]
    plans = np.zeros((len(sizes) + 1, num_arms), np.int32)
    for row, size in zip(plans, sizes, strict=False):
        plan = algorithm.plan(size, budget)
        row[: len(plan)] = plan

    algorithm = _map_batched(lambda _name, value, _axes: as_dtype(value, means.dtype), algorithm)
    arguments = Arguments(
        task, means, mask, algorithm, np.int32(budget), np.array([*sizes, -1], np.int32), plans
    )
    _ = arguments.shape
    return arguments


def instances_of(arguments: Arguments) -> Instance:
    """The flat batch, inside `jit`. Every leaf has a first axis of instances."""
    shape, num_arms = arguments.shape, arguments.means.shape[-1]
    task, means, mask, status = flatten(arguments.task, arguments.means, arguments.mask, shape)
    own_axes = _own_axes(arguments.algorithm)

    def spread(name: str, value: Any, _trailing: int) -> Array:
        trailing = {"per_arm": (num_arms,), "per_phase": np.shape(value)[-1:], "batch": ()}
        return flatten_array(value, shape, *trailing[own_axes[name]])

    def copy(value: Any) -> Array:
        return flatten_array(value, shape, *jnp.shape(value))

    algorithm = _map_batched(spread, arguments.algorithm)
    others = [field.name for field in _traced_fields(algorithm) if field.name not in own_axes]
    algorithm = algorithm.replace(
        **{name: jax.tree.map(copy, getattr(algorithm, name)) for name in others}
    )

    def screen(task: Task, means: Array, mask: Array, algorithm: Algorithm, status: Array) -> Any:
        matches = arguments.sizes == jnp.sum(mask, dtype=jnp.int32)
        problem = Problem(task, mask, arguments.budget, arguments.plans[jnp.argmax(matches)])
        fits = jnp.all(can_draw(task.family, means, arguments.budget))
        valid = (status != Status.INVALID_INPUT) & jnp.any(matches) & algorithm.is_valid(problem)
        status = jnp.where(fits, status, Status.PRECISION_LIMIT.value)
        # The oracle's weights for a tied instance are NaN: the tie is the cause to report.
        status = jnp.where(valid | (status == Status.TIED), status, Status.INVALID_INPUT.value)
        budget = jnp.where(valid & fits, arguments.budget, 0)
        return Instance(problem._replace(budget=budget), means, algorithm, status)

    return jax.lax.stop_gradient(jax.vmap(screen)(task, means, mask, algorithm, status))


def _check_sums(task: Task, means: Any, real: np.ndarray | None, budget: int) -> None:
    if real is None or isinstance(means, jax.core.Tracer):
        return
    largest = np.where(real, np.asarray(means), 0).astype(means.dtype).max(axis=-1)
    with np.errstate(over="ignore"):
        fits = can_draw(task.family, largest, np.int32(budget)) | np.isinf(largest)
    if fits.size and not np.any(fits):
        limit = by_precision(means, *POISSON_LIMITS)
        raise ValueError(
            f"budget {budget} is too large for a Poisson mean of {largest.min():g}: their product "
            f"may be at most {POISSON_LIMITS[0]:g} in float32 and {POISSON_LIMITS[1]:g} in "
            f"float64, so here the budget at most {int(limit / float(largest.min()))}"
        )


def _traced_fields(algorithm: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(algorithm) if not field.metadata.get("static")]


def _own_axes(algorithm: Algorithm) -> dict[str, str]:
    """What the last axis is, for each field that broadcasts against the batch."""
    axes = {}
    for field in _traced_fields(algorithm):
        if not jax.tree.leaves(getattr(algorithm, field.name)):
            continue
        if field.metadata.get("per_phase"):
            axes[field.name] = "per_phase"
        elif "per_arm" in field.metadata:
            axes[field.name] = "per_arm" if field.metadata["per_arm"] else "batch"
    return axes


def _map_batched(function: Callable[[str, Any, int], Any], algorithm: Algorithm) -> Algorithm:
    """Replace each such field by `function(name, value, number of axes after the batch's)`."""
    return algorithm.replace(
        **{
            name: function(name, getattr(algorithm, name), int(axis != "batch"))
            for name, axis in _own_axes(algorithm).items()
        }
    )

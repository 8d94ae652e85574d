"""What a sweep computes for each row."""

import abc
import json
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Real

from jaxbandit._src.core.axes import Axes, map_parameters
from jaxbandit._src.core.pytree import Node, fields_of, parameter, static_field
from jaxbandit._src.core.shapes import ArrayLike
from jaxbandit._src.core.validation import check_count
from jaxbandit._src.families.family import Setting
from jaxbandit._src.simulation.arguments import MAX_BUDGET, MAX_RUNS
from jaxbandit._src.sweeps.sources import typed_key
from jaxbandit._src.tasks.instances import checked, flatten
from jaxbandit.algorithms import Algorithm, Static
from jaxbandit.allocation import ProjectedGradient, oracle
from jaxbandit.bounds import find_hard_instance, ratio_lower_bound
from jaxbandit.simulation import simulate
from jaxbandit.status import Status
from jaxbandit.tasks import Task

#: Arms times runs of one instance that are simulated before they are summarised.
_ENTRIES_AT_ONCE = 2**20
#: Rough times, in arms of an oracle solve: of a bound for each pair of arms, and of a run's arm.
_BOUND_COST, _RUN_COST = 512, 4


class InstanceJob(Node, abc.ABC):
    """Work on each instance that JAX can trace, and so shard.

    The task's parameters are shared, or have a first axis with one entry an instance.
    """

    task: Task

    #: Columns that are stored only if they are asked for.
    optional: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.task, Task):
            raise TypeError(f"task must be a task such as BestArm(Bernoulli()), got {self.task!r}")

    def map_parameters(self, function: Callable[[str, Any, Axes], Any]) -> Self:
        """Replace each parameter that may differ by instance: the task's, and the job's own."""
        own = {
            field.name: function(f"job.{field.name}", value, field.metadata["axes"])
            for field in fields_of(self)
            if "axes" in field.metadata and (value := getattr(self, field.name)) is not None
        }
        return self.replace(task=map_parameters(function, self.task), **own)

    @abc.abstractmethod
    def cost(self, num_arms: int) -> int:
        """The size of one row's work, counted in arms of an oracle solve."""

    @abc.abstractmethod
    def run(self, indices: Array, means: Array, mask: Array | None) -> dict[str, Array]:
        """Columns `(B, ...)` for the rows with these global indices `(B,)` and means `(B, K)`."""


class OracleJob(InstanceJob):
    """`oracle` on each instance. `min_weight` is one number for the whole sweep.

    Columns: `difficulty`, `lower`, `upper`, `steps`, `status` `(N,)`; `means`, `weights` `(N, K)`.
    """

    _: KW_ONLY
    setting: Setting = static_field(default="fixed_budget")
    solver: ProjectedGradient | None = None
    min_weight: float = static_field(default=0.0)
    costs: Real[ArrayLike, "*#N K"] | None = parameter(default=None, per_arm=True)
    floors: Real[ArrayLike, "*#N K"] | None = parameter(default=None, per_arm=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.ndim(self.min_weight):
            raise ValueError("min_weight must be one number for the whole sweep")
        vars(self)["min_weight"] = float(self.min_weight)
        Node.__post_init__(self)

    def cost(self, num_arms: int) -> int:
        return num_arms

    def run(self, indices: Array, means: Array, mask: Array | None) -> dict[str, Array]:
        options: Any = {"setting": self.setting, "solver": self.solver, "mask": mask}
        options |= {"costs": self.costs, "floors": self.floors}
        result = oracle(self.task, means, min_weight=self.min_weight, **options)
        names = ("difficulty", "weights", "lower", "upper", "steps", "status")
        return {name: getattr(result, name) for name in names}


class BoundJob(InstanceJob):
    """`ratio_lower_bound` at each instance, with a search for its M alternatives.

    Columns: `bound`, `status` `(N,)`; `means`, `weights` `(N, K)`; `mixture` `(N, M)`;
    `alternatives` and, against the oracle's difficulty, `allocations` `(N, M, K)`.
    """

    _: KW_ONLY
    difficulty: Any = static_field(default=None)

    def cost(self, num_arms: int) -> int:
        return _BOUND_COST * num_arms**2

    def run(self, indices: Array, means: Array, mask: Array | None) -> dict[str, Array]:
        if mask is not None:
            raise ValueError("a sweep of bounds takes no mask: all instances need the same arms")
        found = vars(ratio_lower_bound(self.task, means, difficulty=self.difficulty))
        names = ("bound", "weights", "alternatives", "mixture", "allocations", "status")
        return {name: found[name] for name in names if found[name] is not None}


class SimulationJob(InstanceJob):
    """`simulate` on each instance: row i has the runs of the key `jax.random.fold_in(key, i)`.

    All instances share the algorithm. "oracle" stands for `Static` with each one's own weights.
    `revision` is any text of yours: a folder resumes only with the one that it was begun with.

    Columns: `errors` and `capped`, which count runs, `mean_regret` and `status` `(N,)`; `means`
    and `mean_counts` `(N, K)`. On request, each run's `correct`, `counts`, `answers` and `regret`.
    `errors` is -1 unless the status is CONVERGED.
    """

    algorithm: Any
    _: KW_ONLY
    key: Array
    budget: int = static_field()
    num_runs: int = static_field()
    revision: str | None = static_field(default=None)

    optional: ClassVar[tuple[str, ...]] = ("correct", "counts", "answers", "regret")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.algorithm, str) and self.algorithm == "oracle":
            vars(self)["algorithm"] = _OracleWeights()
        elif not isinstance(self.algorithm, Algorithm | _OracleWeights):
            raise TypeError(
                f"algorithm must be an algorithm such as Uniform(), or 'oracle': {self.algorithm!r}"
            )
        vars(self).update(
            key=typed_key(self.key),
            budget=check_count("budget", self.budget, MAX_BUDGET),
            num_runs=check_count("num_runs", self.num_runs, MAX_RUNS),
        )

    def cost(self, num_arms: int) -> int:
        return _RUN_COST * num_arms * self.num_runs

    def run(self, indices: Array, means: Array, mask: Array | None) -> dict[str, Array]:
        task, _, _, _ = flatten(*checked(self.task, means, mask, metrics=True), indices.shape)
        return jax.vmap(self._row)(indices, task, means, mask)

    def _row(self, index: Array, task: Task, means: Array, mask: Array | None) -> dict[str, Array]:
        key, algorithm = jax.random.fold_in(self.key, index), self.algorithm
        if isinstance(algorithm, _OracleWeights):
            algorithm = Static(oracle(task, means, mask=mask).weights)
        count = -(-self.num_runs * means.size // _ENTRIES_AT_ONCE)
        length = -(-self.num_runs // count)

        def part(first: Array) -> Any:
            options: Any = {"budget": self.budget, "num_runs": length, "mask": mask}
            runs = simulate(key, task, means, algorithm, first_run=first, **options)
            if runs.status.ndim:
                raise ValueError("all instances share the algorithm, so it can have no batch axes")
            wanted = first + jnp.arange(length, dtype=jnp.uint32) < self.num_runs
            totals = {
                "errors": jnp.sum(wanted & ~runs.correct, dtype=jnp.int32),
                "capped": jnp.sum(wanted & runs.capped, dtype=jnp.int32),
                "mean_counts": jnp.sum(runs.counts, 0, means.dtype, where=wanted[:, None]),
                "mean_regret": jnp.sum(runs.regret, where=wanted),
            }
            return totals, runs.status, {name: getattr(runs, name) for name in self.optional}

        totals, statuses, runs = lax.map(part, jnp.arange(count, dtype=jnp.uint32) * length)
        row = {name: jnp.sum(parts, 0, parts.dtype) for name, parts in totals.items()}
        row["mean_counts"] /= self.num_runs
        row["mean_regret"] /= self.num_runs
        broken = jnp.any(statuses == Status.INVALID_INPUT.value)
        row["status"] = jnp.where(broken, Status.INVALID_INPUT.value, statuses[0])
        # Without a right answer there is nothing to count, and `num_runs` would look like a result.
        row["errors"] = jnp.where(row["status"] == Status.CONVERGED.value, row["errors"], -1)
        for name, parts in runs.items():
            row[name] = parts.reshape(-1, *parts.shape[2:])[: self.num_runs]
        return row


class _OracleWeights(Node):
    """Stands for the static algorithm with each instance's own best weights."""


class SearchJob(Node):
    """Independent runs of `find_hard_instance`: row i has the key `jax.random.fold_in(key, i)`.

    The difficulty is given by its name. An option that is None keeps that function's default.

    Columns: `bound` and `status` `(N,)`; `means` and `weights` `(N, K)`; `certificate` `(N,)`,
    the JSON of the proof, as bytes, or null if there is no bound.
    """

    task: Task
    num_arms: int = static_field()
    _: KW_ONLY
    key: Array
    mean_range: tuple[float, float] | None = static_field(default=None)
    difficulty: str = static_field(default="oracle")
    num_starts: int | None = static_field(default=None)
    num_rounds: int | None = static_field(default=None)
    num_steps: int | None = static_field(default=None)

    def __post_init__(self) -> None:
        if not isinstance(self.difficulty, str):
            raise TypeError(f"difficulty must be a name such as 'h1', got {self.difficulty!r}")
        num_arms = check_count("num_arms", self.num_arms)
        vars(self).update(key=typed_key(self.key), num_arms=num_arms)

    def run(self, index: int) -> dict[str, np.ndarray]:
        """The columns `(1, ...)` of one search."""
        names = ("mean_range", "difficulty", "num_starts", "num_rounds", "num_steps")
        options = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        # A key that is not tied to a device lets the search run on the default one.
        key = jax.random.fold_in(self.key, index)
        data, impl = np.asarray(jax.random.key_data(key)), jax.random.key_impl(key)
        key = jax.random.wrap_key_data(jnp.asarray(data), impl=impl)
        found = find_hard_instance(key, self.task, self.num_arms, **options)
        row = {name: getattr(found, name) for name in ("means", "bound", "weights", "status")}
        row["certificate"] = json.dumps(found.certificate() if found.bound > 0 else None).encode()
        return {name: np.asarray(value)[None] for name, value in row.items()}

"""Estimating an algorithm's probability of error by simulation."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._pytree import Node
from jaxbandit.algorithms import Algorithm
from jaxbandit.instances import as_dtype, unflatten
from jaxbandit.simulation.arguments import Arguments, Instance, check_arguments, instances_of
from jaxbandit.simulation.chunks import summarise_runs
from jaxbandit.simulation.cores import over_cores
from jaxbandit.simulation.driver import check_runs, raise_if_illegal, stream_of
from jaxbandit.simulation.intervals import log_binomial_interval
from jaxbandit.simulation.play import play
from jaxbandit.status import Status, raise_unless_converged
from jaxbandit.tasks import Task

Method = Literal["auto", "plain", "importance"]

#: With fewer errors than this, a count's relative error is above 30%.
_FEWEST_ERRORS = 10


class ErrorEstimate(Node):
    """The probability p that an algorithm answers wrongly. NaN unless the status is CONVERGED.

    Attributes:
        log_probability: `(...)`, log p. If no error was seen, the upper end of `interval`.
        relative_error: `(...)`, the standard error of p over p. Infinite if no error was seen.
        interval: `(..., 2)`, a 95% interval for log p. For counted errors it is exact.
        effective_sample_size: `(...)`, the number of errors, or what weighted ones are worth.
        reliable: `(...)`, false if the estimate should not be trusted, as with under 10 errors.
        mean_counts: `(..., K)`, the mean pulls of each arm.
        capped: `(...)`, the share of the runs that the budget ended before a stopping rule did.
        illegal: `(...)`, whether the algorithm asked for pulls that could not be made.
        budget: `(...)`.
        status: `(...)`, a `Status`.
    """

    log_probability: Array
    relative_error: Array
    interval: Array
    effective_sample_size: Array
    reliable: Array
    mean_counts: Array
    capped: Array
    illegal: Array
    budget: Array
    status: Array

    def difficulty_ratio(self, difficulty: Any) -> Array:
        """T / (H log(1 / p)), the ratio at this budget T to a difficulty H `(...)`.

        H is usually `oracle(task, means).difficulty` (Degenne 2023, section 2).
        """
        dtype = self.log_probability.dtype
        exponent = as_dtype(difficulty, dtype) * jnp.abs(self.log_probability)
        return self.budget.astype(dtype) / exponent

    def check(self) -> "ErrorEstimate":
        """Raise `SolveError` unless every instance was valid and has one answer."""
        raise_if_illegal(self.illegal)
        raise_unless_converged(self.status)
        return self


def estimate_error(
    key: Array,
    task: Task,
    means: Any,
    algorithm: Algorithm,
    *,
    budget: int,
    num_runs: int,
    method: Method = "auto",
    mask: Any = None,
    first_run: Any = 0,
    chunk_size: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> ErrorEstimate:
    """Estimate the probability of a wrong answer, without keeping the runs.

    The arguments are those of `simulate`, and "plain" counts the errors of the very same runs.

    Args:
        method: "plain" counts errors, and "auto" does so too.
        progress: called now and then, from any thread, with the number of further runs finished.

    Returns:
        An `ErrorEstimate`.
    """
    if method not in get_args(Method):
        raise ValueError(f"method must be 'auto', 'plain' or 'importance', got {method!r}")
    if method == "importance":
        raise NotImplementedError("importance sampling is not available; use method='plain'")
    arguments = check_arguments(task, means, algorithm, budget, mask)
    num_runs, first_run, chunk_size = check_runs(arguments, num_runs, first_run, chunk_size)
    tallies = over_cores(_tally, key, arguments, first_run, num_runs, chunk_size, progress)
    return _from_tallies(arguments, tallies, np.int32(num_runs))


def _tally(
    key: Array,
    arguments: Arguments,
    first_run: Array,
    num_wanted: Array,
    num_runs: int,
    chunk_size: int,
) -> tuple[Array, Array]:
    """How many runs were wrong, capped and illegal, `(B, 3)`, and their pulls, `(B, K)`."""

    def chunk(instance: Instance, runs: Array, wanted: Array) -> tuple[Array, Array]:
        outcome = play(instance, stream_of(key, first_run, runs))
        wanted &= runs < num_wanted
        flags = jnp.stack([~outcome.correct, outcome.capped, outcome.illegal])
        pulls = jnp.where(wanted, outcome.history.counts, 0).astype(instance.means.dtype)
        return jnp.sum(flags & wanted, axis=-1, dtype=jnp.int32), jnp.sum(pulls, axis=-1)

    flags, pulls = summarise_runs(chunk, instances_of(arguments), num_runs, chunk_size)
    return jnp.sum(flags, axis=1, dtype=jnp.int32), jnp.sum(pulls, axis=1)


@jax.jit
def _from_tallies(
    arguments: Arguments, tallies: list[tuple[Array, Array]], num_runs: Array
) -> ErrorEstimate:
    batch, dtype = instances_of(arguments), arguments.means.dtype
    flags, pulls = jax.tree.map(lambda *parts: sum(parts), *tallies)
    errors, capped, illegal = flags.T
    total = num_runs.astype(dtype)
    status = jnp.where(illegal > 0, Status.INVALID_INPUT.value, batch.status)
    usable = status == Status.CONVERGED.value

    seen = jnp.where(usable, errors.astype(dtype), jnp.nan)
    interval = log_binomial_interval(errors, num_runs, dtype)
    interval = jnp.where(usable[:, None], interval, jnp.nan)
    was_run = (batch.problem.budget > 0) & (illegal == 0)
    mean_counts = jnp.where(was_run[:, None], pulls / total, jnp.nan)
    estimate = ErrorEstimate(
        log_probability=jnp.where(errors > 0, jnp.log(seen / total), interval[:, 1]),
        relative_error=jnp.sqrt((num_runs - errors).astype(dtype) / total / seen),
        interval=interval,
        effective_sample_size=seen,
        reliable=seen >= _FEWEST_ERRORS,
        mean_counts=mean_counts,
        capped=jnp.where(was_run, capped.astype(dtype) / total, jnp.nan),
        illegal=illegal > 0,
        budget=jnp.broadcast_to(arguments.budget, status.shape),
        status=status,
    )
    return unflatten(estimate, arguments.shape)

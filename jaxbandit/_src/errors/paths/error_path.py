"""The cheapest rewards on which an algorithm errs, and the difficulty that they show."""

import functools
from typing import Any, ClassVar, Literal, get_args

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._src.algorithms.algorithm import Algorithm
from jaxbandit._src.core.axes import unflatten
from jaxbandit._src.core.pytree import static_field
from jaxbandit._src.core.results import Result
from jaxbandit._src.core.status import Status, raise_unless_converged
from jaxbandit._src.core.validation import check_count
from jaxbandit._src.errors.paths import ladder
from jaxbandit._src.errors.paths.black_box import arenas_of
from jaxbandit._src.errors.paths.reward_path import RewardPath
from jaxbandit._src.experiment.problems import MAX_BUDGET
from jaxbandit._src.experiment.step import blank_answers, raise_if_illegal
from jaxbandit._src.numerics.elementary import without_derivative
from jaxbandit._src.simulation.arguments import Arguments, instances_of
from jaxbandit._src.tasks.instances import blank_unusable, checked
from jaxbandit._src.tasks.task import Task

SearchMethod = Literal["auto", "black_box"]

MOST_STARTS, MOST_STEPS = 10**5, 10**6
#: Rounding may change the root of a path's cost by this share, and the limit still be trusted.
_MOST_ROUNDING = 0.02
_NO_ERROR = (
    "no rewards were found on which the algorithm errs, so its difficulty is unknown. Raise "
    "num_starts and num_steps"
)


class ErrorPath(Result):
    """The cheapest way to err that a search found. A cheaper one would mean a larger difficulty.

    Attributes:
        difficulty: `(...)`, the limit of T / log(1 / error) that the path shows. Infinite for a
            tied answer, and NaN for any other status but CONVERGED.
        settled: `(...)`. If false, `difficulty` is no limit but about `budget` / `cost`: a budget
            was given, the cost does not grow in step with it, or its rounding is too coarse.
        path: the rewards. Given them, `start` with the same key and `budget` answers wrongly.
        means: `(..., K)`, the true means.
        answer: that wrong answer.
        cost: `(...)`, the path's divergence from the true means, in nats. The chance of such
            rewards is about exp(-cost). Infinite if no replay erred, and the path is no witness.
        budget: `(...)`.
        illegal: `(...)`, whether the algorithm asked for pulls that could not be made.
        status: `(...)`, a `Status`. STEP_LIMIT if no error was found.
        interrupted: whether the search was stopped early.
    """

    difficulty: Array
    settled: Array
    path: RewardPath
    means: Array
    answer: Array
    cost: Array
    budget: Array
    illegal: Array
    status: Array
    interrupted: bool = static_field(default=False)

    #: Always true, for a program that must tell a search from a proof.
    is_lower_estimate: ClassVar[bool] = True

    @property
    def rate(self) -> Array:
        """`(...)`, 1 / `difficulty`: the error falls as exp(-rate T), or more slowly."""
        return 1 / self.difficulty

    @property
    def counts(self) -> Array:
        """`(..., K)`, the pulls that the algorithm makes on the path."""
        return jnp.sum(self.path.lengths, axis=-2, dtype=jnp.int32)

    def check(self) -> "ErrorPath":
        """Raise `SolveError` unless every instance was valid, and an error was found on it."""
        raise_if_illegal(self.illegal)
        raise_unless_converged(self.status, {Status.STEP_LIMIT: _NO_ERROR})
        return self


def find_error_path(
    key: Array,
    task: Task,
    means: Any,
    algorithm: Algorithm,
    *,
    mask: Any = None,
    budget: int | None = None,
    method: SearchMethod = "auto",
    num_starts: int | None = None,
    num_steps: int | None = None,
    progress: bool = True,
) -> ErrorPath:
    """Search for the likeliest rewards on which an algorithm answers wrongly.

    Let each arm pay a constant level on a few stretches of its pulls. Such a path has a chance of
    about exp(-sum of KL(level, mean) over the pulls), and the cheapest one that errs sets the rate.
    A `Batched` rule is searched by gradient, and its difficulty is differentiable in the means, the
    task and the rule. Any other algorithm is replayed in an evolutionary search, and has NaN
    derivatives.

    Args:
        key: a JAX key. The algorithm makes the draws that it would make in `start` with it.
        task: the question, with the arms' family. That needs no sampler.
        means: `(..., K)`, with up to 100 arms for the evolutionary search.
        algorithm: any with a fixed budget.
        mask: `(..., K)`, true for the arms that exist.
        budget: that of the path. The evolutionary search then looks at no other, and for no limit.
        method: "black_box" makes the evolutionary search for a `Batched` rule too.
        num_starts: the starts, or the islands: 64 by default.
        num_steps: the steps from each, or the first generations: 300 by default.
        progress: whether a long search shows a bar. One that is interrupted returns its best.

    Returns:
        An `ErrorPath`, whose difficulty is a lower estimate.
    """
    task, means, mask = checked(task, means, mask)
    budget, num_starts, num_steps = check_effort(method, budget, num_starts, num_steps)
    largest = ladder.planned(task, means, mask, algorithm, budget or ladder.large_budget(means))
    arguments_at = functools.partial(_at_budget, largest, algorithm)
    found = ladder.climb(
        key,
        arguments_at,
        functools.partial(arenas_of, key),
        means,
        budget=budget,
        num_islands=num_starts or ladder.NUM_ISLANDS,
        num_generations=num_steps or ladder.NUM_GENERATIONS,
        progress=progress,
    )
    scales = arenas_of(key, largest, None).ground.difficulty
    result = _result(largest, scales[:, None] / found.scores, found._replace(interrupted=None))
    return without_derivative(result, largest).replace(interrupted=found.interrupted)


def _at_budget(arguments: Arguments, algorithm: Algorithm, budget: int) -> Arguments:
    return ladder.planned(*arguments[:3], algorithm, budget)


def check_effort(
    method: str, budget: Any, num_starts: Any, num_steps: Any
) -> tuple[int | None, ...]:
    """The options that every search shares. None stands for a default."""
    if method not in get_args(SearchMethod):
        raise ValueError(f"method must be 'auto' or 'black_box', got {method!r}")
    limits = {"budget": MAX_BUDGET, "num_starts": MOST_STARTS, "num_steps": MOST_STEPS}
    return tuple(
        None if value is None else check_count(name, value, most)
        for (name, most), value in zip(limits.items(), (budget, num_starts, num_steps), strict=True)
    )


@jax.jit
def _result(arguments: Arguments, difficulties: Array, found: ladder.Found) -> ErrorPath:
    """From the islands' difficulties `(B, I)`, those of the best."""
    status = jnp.where(found.illegal, Status.INVALID_INPUT.value, instances_of(arguments).status)
    best = jnp.arange(len(status)), jnp.argmax(jnp.nan_to_num(difficulties, nan=0), axis=1)
    difficulty, settled, witness = jax.tree.map(
        lambda leaf: leaf[best], (difficulties, found.settled, found.witnesses)
    )
    missed = (status == Status.CONVERGED.value) & ~(difficulty > 0)
    status = jnp.where(missed, Status.STEP_LIMIT.value, status)
    usable = status == Status.CONVERGED.value
    result = ErrorPath(
        difficulty=blank_unusable(status, jnp.where(usable, difficulty, jnp.nan)),
        settled=usable & settled & (witness.rounding < _MOST_ROUNDING**2 * witness.cost),
        path=witness.path,
        means=witness.means,
        answer=jax.vmap(blank_answers)(usable, witness.answer),
        cost=jnp.where(usable, witness.cost, jnp.inf),
        budget=jnp.full(status.shape, found.budget, jnp.int32),
        illegal=found.illegal,
        status=status,
    )
    return unflatten(result, arguments.shape)

"""Stopping rules, which any algorithm can be given."""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.algorithms.algorithm import Algorithm, Phase, Problem, for_all_runs
from jaxbandit._src.core.capabilities import law
from jaxbandit._src.core.pytree import Node, parameter, static_field
from jaxbandit._src.core.validation import log_target
from jaxbandit._src.execution.reductions import arm_sum
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.families.history import History, run_by_run
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.tasks.answers import answers_by_order
from jaxbandit._src.tasks.task import Task, has_one_answer, warn_of_borrowed_pieces


class StoppingRule(Node, abc.ABC):
    """Says from one run's history whether it has seen enough. Give it to `Until`."""

    undeclared_axes = None

    @abc.abstractmethod
    def stops(self, problem: Problem, history: History) -> Array:
        """A boolean, asked after every step."""

    def is_valid(self, problem: Problem) -> Array:
        """Whether the traced parameters suit this instance. If not, it gets a status."""
        return jnp.array(True)


def heuristic_threshold(pulls: Array, log_delta: Array) -> Array:
    """log((1 + log t) / delta), the usual choice. No theorem says that it keeps the error low."""
    return jnp.log1p(jnp.log(pulls)) - log_delta


class Confidence(Node):
    """A target error and the threshold that goes with it. `log_delta` is filled in from `delta`."""

    delta: Any = parameter(default=None)
    log_delta: Any = parameter(default=None)
    threshold: Callable[[Array, Array], Array] = static_field(default=heuristic_threshold)

    def __post_init__(self) -> None:
        vars(self)["log_delta"] = log_target(self.delta, self.log_delta)
        super().__post_init__()

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. A new `delta` or `log_delta` takes the other's place."""
        if not changes.keys() & {"delta", "log_delta"}:
            kept = "log_delta" if self.delta is None else "delta"
            changes[kept] = getattr(self, kept)
        return super().replace(**{"delta": None, "log_delta": None} | changes)

    def is_valid(self, problem: Problem) -> Array:
        return (self.log_delta < 0) & jnp.isfinite(self.log_delta)


class LikelihoodRatio(Confidence, StoppingRule):
    """Stop when the least sum of N_k KL(m_k, lambda_k) over the alternatives passes a threshold.

    N_k is an arm's count and m_k the task's estimate of its mean (Garivier and Kaufmann, 2016).

    Args:
        delta: the target error, between 0 and 1.
        log_delta: its logarithm, instead.
        threshold: a function of the pulls t and log(delta). The default is a heuristic, which on
            positivity with many arms errs far more often than delta.
    """

    def stops(self, problem: Problem, history: History) -> Array:
        task, mask, means = problem.task, problem.mask, estimates(problem, history)
        if not has_one_answer(task):
            raise ValueError(
                f"LikelihoodRatio needs a task with one answer, not {type(task).__name__}"
            )
        warn_of_borrowed_pieces(task)
        arms, exists, _, joint = task.pieces(means, mask)
        weights = jnp.maximum(history.counts, 1).astype(means.dtype)[arms]
        _, divergences, slack = task.closest(means, mask, arms, weights, "fixed_confidence")
        costs = jnp.sum(weights * divergences, -1) - (0 if slack is None else slack)
        costs = costs if joint is None else jnp.where(joint, costs.sum(), costs)
        threshold = self.threshold(arm_sum(history.counts).astype(means.dtype), self.log_delta)
        passed = jnp.min(jnp.where(exists, costs, jnp.inf)) > threshold
        return passed & (arm_sum(mask & (history.counts == 0)) == 0)


def estimates(problem: Problem, history: History) -> Array:
    """One run's estimated means. Where a common shift changes nothing, they are moved near 0."""
    if law.of(problem.task.family) is Gaussian and answers_by_order(problem.task):
        return history.gaps(problem.mask)
    return problem.task.estimate_means(history, problem.mask)


class Until(Algorithm):
    """Run an algorithm until a rule stops it. The budget is then a cap: see `Runs.capped`.

    Args:
        algorithm: it pulls as it would alone. If the rule stops it, the answer is the task's
            empirical one, which is what the rule judged.
        rule: such as `LikelihoodRatio(delta=0.05)`.
    """

    algorithm: Algorithm
    rule: StoppingRule

    name = "until"
    vectorised = True
    cpu_chunk_size = 256  # A chunk lasts as long as its longest run.

    def __post_init__(self) -> None:
        if not isinstance(self.algorithm, Algorithm) or not isinstance(self.rule, StoppingRule):
            raise TypeError(
                "Until takes an algorithm and a rule: Until(UCB(), LikelihoodRatio(0.1))"
            )

    def check(self, task: Task, mask: np.ndarray | None, num_arms: int) -> None:
        self.algorithm.check(task, mask, num_arms)

    def least_budget(self, num_arms: int) -> int:
        return self.algorithm.least_budget(num_arms)

    def plan(self, num_arms: int, budget: int) -> np.ndarray:
        return self.algorithm.plan(num_arms, budget)

    def is_valid(self, problem: Problem) -> Array:
        return self.algorithm.is_valid(problem) & self.rule.is_valid(problem)

    def num_steps(self, problem: Problem) -> Array | None:
        return self.algorithm.num_steps(problem)

    def init(self, problem: Problem, history: History) -> Any:
        state = for_all_runs(self.algorithm, "init", problem, history)
        return state, jnp.zeros(history.counts.shape[1:], bool)

    def select(
        self, problem: Problem, state: Any, history: History, step: Array, random: Stream
    ) -> Array | Phase:
        return for_all_runs(self.algorithm, "select", problem, state[0], history, step, random)

    def update(
        self,
        problem: Problem,
        state: Any,
        history: History,
        latest: History,
        step: Array,
        random: Stream,
    ) -> Any:
        own = for_all_runs(
            self.algorithm, "update", problem, state[0], history, latest, step, random
        )
        return own, run_by_run(lambda one: self.rule.stops(problem, one), history)

    def finished(self, problem: Problem, state: Any, history: History) -> Array:
        own = for_all_runs(self.algorithm, "finished", problem, state[0], history)
        return state[1] if own is None else state[1] | own

    def recommend(self, problem: Problem, state: Any, history: History, random: Stream) -> Array:
        own = for_all_runs(self.algorithm, "recommend", problem, state[0], history, random)
        empirical = super().recommend(problem, state, history, random)
        return jnp.where(state[1], empirical.T, own.T).T

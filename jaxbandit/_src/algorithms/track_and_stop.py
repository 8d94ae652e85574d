"""Track-and-Stop, for the best arm at fixed confidence."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.algorithms.algorithm import Algorithm, Problem
from jaxbandit._src.core.pytree import parameter, static_field
from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.choice import arm_max, pick_largest
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.oracle.solve import oracle
from jaxbandit._src.tasks.best_arm import BestArm


def heuristic_threshold(pulls: Array, log_delta: Array) -> Array:
    """log((1 + log t) / delta), the usual choice. No theorem says that it keeps the error low."""
    return jnp.log1p(jnp.log(pulls)) - log_delta


class TrackAndStop(Algorithm):
    """Track the oracle's weights at the empirical means, and stop when the evidence is enough.

    After t pulls, take the least-pulled arm if its count N_k is below sqrt(t) - K/2, and else the
    arm furthest below t times its fixed-confidence weight. Stop when the least sum of
    N_k KL(m_k, lambda_k) over the alternatives passes a threshold, and recommend the best mean
    (Garivier and Kaufmann, 2016). The budget is a cap: see `Runs.capped` and `Runs.stopping_times`.

    Args:
        delta: the target error, between 0 and 1.
        log_delta: its logarithm, instead.
        threshold: a function of t and log(delta). The default, log((1 + log t) / delta), is a
            heuristic. A new function object compiles again.
    """

    delta: Any = parameter(default=None)
    log_delta: Any = parameter(default=None)
    threshold: Callable[[Array, Array], Array] = static_field(default=heuristic_threshold)

    name = "track_and_stop"
    vectorised = True
    cpu_chunk_size = 64  # A chunk lasts as long as its longest run.
    tasks = (BestArm,)

    def __post_init__(self) -> None:
        if (self.delta is None) == (self.log_delta is None):
            raise ValueError("TrackAndStop needs one of delta and log_delta, such as delta=0.01")
        given = self.log_delta if self.delta is None else self.delta
        log_delta: Any
        if isinstance(given, jax.core.Tracer):
            log_delta = given if self.delta is None else jnp.log(given)
        else:
            with np.errstate(all="ignore"):
                log_delta = np.asarray(given if self.delta is None else np.log(given), float)
            if log_delta.ndim == 0 and not -math.inf < log_delta < 0:
                raise ValueError(
                    f"delta must lie strictly between 0 and 1, and log_delta below 0; got {given}"
                )
        vars(self)["log_delta"] = log_delta

    def is_valid(self, problem: Problem) -> Array:
        return (self.log_delta < 0) & jnp.isfinite(self.log_delta)

    def init(self, problem: Problem, history: History) -> Array:
        return jnp.zeros(history.counts.shape[1:], bool)

    def select(
        self, problem: Problem, state: Array, history: History, step: Array, random: Stream
    ) -> Array:
        means, real = _inside(problem, history), problem.mask[:, None]
        pulls, num_arms = step.astype(means.dtype), problem.num_arms.astype(means.dtype)
        # NaN means cost the solver nothing, so runs that have stopped hold up no other.
        unsolved = jnp.where(state, jnp.nan, means).T
        solved = oracle(problem.task, unsolved, setting="fixed_confidence", mask=problem.mask)
        weights = solved.weights.T
        weights = jnp.where(jnp.all(jnp.isfinite(weights) | ~real, axis=0), weights, 1 / num_arms)
        counts = history.counts.astype(means.dtype)
        least = -arm_max(-counts, real)
        forced = (least == 0) | (least < jnp.sqrt(pulls) - num_arms / 2)
        # The solver's rounding must not choose between arms with the same empirical mean.
        leader = pick_largest(pulls * weights - counts, real, random.fold(0))
        twins = means == jnp.take_along_axis(means, leader[None], axis=0)
        dispersion = jnp.broadcast_to(problem.task.family.dispersion, problem.mask.shape)
        twins &= dispersion[:, None] == dispersion[leader]
        rivals = twins | (jnp.arange(len(means))[:, None] == leader)
        return pick_largest(-counts, real & (forced | rivals), random.fold(1))

    def update(
        self,
        problem: Problem,
        state: Array,
        history: History,
        latest: History,
        step: Array,
        random: Stream,
    ) -> Array:
        task, mask, means = problem.task, problem.mask, history.means

        def evidence(means: Array, counts: Array) -> Array:
            arms, exists, *_ = task.pieces(means, mask)
            weights = jnp.maximum(counts, 1).astype(means.dtype)[arms]
            closest = task.closest(means, mask, arms, weights, "fixed_confidence")
            return jnp.min(jnp.where(exists, jnp.sum(weights * closest.divergences, -1), jnp.inf))

        threshold = self.threshold((step + 1).astype(means.dtype), self.log_delta)
        passed = jax.vmap(evidence, 1)(means, history.counts) > threshold
        return passed & (step + 1 >= problem.num_arms)

    def finished(self, problem: Problem, state: Array, history: History) -> Array:
        return state


def _inside(problem: Problem, history: History) -> Array:
    """The empirical means, moved just inside the family's open range."""
    family, means = problem.task.family, history.means
    margin = 1e-6
    means = jnp.where(means <= family.lower, family.lower + margin, means)
    return jnp.where(means >= family.upper, family.upper - margin, means)

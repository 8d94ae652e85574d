"""The budget at which a static allocation reaches a target error."""

import contextlib
import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.algorithms.static import Uniform
from jaxbandit._src.core.axes import batch_shape
from jaxbandit._src.core.capabilities import law
from jaxbandit._src.core.pytree import static_field
from jaxbandit._src.core.results import Result
from jaxbandit._src.core.status import raise_unless_converged
from jaxbandit._src.core.validation import as_array, as_dtype, log_target
from jaxbandit._src.errors.exact.static_error import has_exact_error
from jaxbandit._src.errors.exact.sums import (
    Arms,
    SumTooLarge,
    best_arm_log_error,
    thresholding_log_error,
)
from jaxbandit._src.errors.rates.asymptotic import check_rate
from jaxbandit._src.oracle.allocation_game import make_game
from jaxbandit._src.tasks.instances import checked, flatten
from jaxbandit._src.tasks.task import Task
from jaxbandit._src.tasks.thresholding import Thresholding

#: The largest budget that is planned, and the largest for which the error is exact.
MAX_PLANNED, MAX_EXACT = 10**15, 2 * 10**9
#: The search sums a dozen times, so its sums must be smaller than those of `exact_log_error`.
MAX_EXACT_ARMS, MAX_EXACT_TERMS = 500, 5_000_000


class BudgetPlan(Result):
    """How many samples reach a target error, if the given means are the true ones.

    Attributes:
        budget: the sum of the counts.
        counts: `(K,)`, the samples of each arm.
        log_error: the log-probability of a wrong answer with these counts, or a bound on it.
        method: "exact", or "bound" for Chernoff's bound summed over the ways to err. The bound is
            safe, and asks for more samples than are needed.
        limit: H log(1 / delta), which the budget approaches in ratio only as delta goes to 0.
    """

    budget: int
    counts: np.ndarray
    log_error: float
    method: Literal["exact", "bound"] = static_field()
    limit: float


def plan_budget(
    task: Task,
    means: Any,
    weights: Any,
    *,
    delta: float | None = None,
    log_delta: float | None = None,
    mask: Any = None,
) -> BudgetPlan:
    """The fewest samples, in given proportions, whose error is at most delta. It does not trace.

    Arm k gets ceil(t w_k) samples, for a t at which the error meets the target while the counts
    just before it do not. A discrete family's error rises and falls a little with t, so a slightly
    smaller budget may also do, and a slightly larger one may not.

    The error is exact wherever `exact_log_error` is, up to 500 arms, 2e9 samples and 5e6 terms.
    Otherwise it is bounded from above.

    Args:
        task: the question.
        means: `(K,)`, taken as true.
        weights: `(K,)`, not negative, such as the oracle's. Only their proportions matter.
        delta: the target probability of a wrong answer.
        log_delta: its natural logarithm, in its place.
        mask: `(K,)`, true for the arms that exist.

    Raises:
        ValueError: for a target outside (0, 1), a tie, or a budget over 1e15.
    """
    target = float(log_target(delta, log_delta))
    task, means, mask = checked(task, means, mask)
    check_rate(task, Uniform(), means.shape[-1], mask)
    weights = np.asarray(as_array(weights, "weights"), float)
    if batch_shape(task, means, mask=mask) or weights.shape != means.shape:
        raise ValueError(
            f"plan_budget takes one instance, with means and weights of shape (K,); got "
            f"{means.shape} and {weights.shape}"
        )
    real = np.ones(means.shape, bool) & (True if mask is None else np.asarray(mask))
    weights = np.where(real, weights, 0)
    shares = weights / weights.sum() if 0 < weights.sum() < math.inf else weights * np.nan
    status, costs, flat, answer = jax.tree.map(
        np.asarray, _costs(task, means, real, as_dtype(shares, means.dtype))
    )
    raise_unless_converged(status)
    if not np.all(shares >= 0):
        raise ValueError("weights must be finite, not negative, and not all 0")
    costs = costs[costs != np.inf].astype(float)

    def counts_at(scale: float) -> np.ndarray:
        return np.where(real, np.maximum(np.ceil(scale * shares), 1), 0).astype(np.int64)

    def bound(scale: float) -> float:
        return float(np.logaddexp.reduce(-scale * costs))

    if not (costs.size and bound(MAX_PLANNED) <= target):
        raise ValueError(
            f"the target needs over {MAX_PLANNED:.0e} samples: the means are all but tied, or an "
            "arm that matters has no weight"
        )
    limit = -target / costs.min()
    scale, error = _first_crossing(bound, counts_at, limit, target)
    method: Literal["exact", "bound"] = "bound"
    known: dict[bytes, float] = {}

    def exact(scale: float) -> float:
        counts = counts_at(scale)[real]
        if (name := counts.tobytes()) not in known:
            known[name] = sum_for(counts)
        return known[name]

    def sum_for(counts: np.ndarray) -> float:
        own = np.asarray(means, float)[real]
        variances = np.broadcast_to(flat.family.dispersion, real.shape)[real].astype(float)
        arms = Arms(law.of(task.family).name, own, variances, counts, np.zeros(own.size, bool), 0)
        if isinstance(flat, Thresholding):
            return thresholding_log_error(arms, flat.threshold[real], answer[real], MAX_EXACT_TERMS)
        return best_arm_log_error(arms, int(own.argmax()), MAX_EXACT_TERMS)

    if has_exact_error(task) and real.sum() <= MAX_EXACT_ARMS and scale <= MAX_EXACT:
        with contextlib.suppress(SumTooLarge):
            scale, error = _first_crossing(exact, counts_at, scale, target)
            method = "exact"
    counts = counts_at(scale)
    return BudgetPlan(int(counts.sum()), counts, error, method, float(limit))


@jax.jit
def _costs(task: Task, means: Array, mask: Array, weights: Array) -> tuple[Any, ...]:
    """The status, each piece's cost `(J,)`, the task with parameters `(K,)`, and the answer."""
    task, means, mask, status = jax.tree.map(lambda leaf: leaf[0], flatten(task, means, mask, ()))
    game = make_game(task, means, mask, None, setting="fixed_budget")
    costs = jnp.where(game.pieces.exists, game.respond(weights).costs, jnp.inf)
    return status, costs, task, task.answer(means, mask)


def _first_crossing(
    log_error: Callable[[float], float],
    counts_at: Callable[[float], np.ndarray],
    start: float,
    target: float,
) -> tuple[float, float]:
    """A scale whose error meets the target while that of the counts before it does not."""
    low, high = (0.0, log_error(0.0)), (start, log_error(start))
    if low[1] <= target:
        return low
    while high[1] > target:
        low, high = high, (2 * high[0] + 1, log_error(2 * high[0] + 1))
    for step in itertools.count():
        width = high[0] - low[0]
        # Arms of equal weight step up together, so the scales may have to close in instead.
        if (counts_at(high[0]) - counts_at(low[0])).sum() <= 1 or width <= 1e-6 + 1e-15 * high[0]:
            break
        # The log-error is nearly straight. Every third step halves, lest one end get stuck.
        share = 0.5 if step % 3 == 2 else (low[1] - target) / (low[1] - high[1])
        scale = low[0] + width * min(max(share, 0.01), 0.99)
        probe = (scale, log_error(scale))
        low, high = (low, probe) if probe[1] <= target else (probe, high)
    return high

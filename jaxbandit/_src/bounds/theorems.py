"""The other lower and upper bounds on the difficulty ratio in Degenne (2023)."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Real

from jaxbandit._src.bounds.alternatives import divergences_to
from jaxbandit._src.bounds.ratio import ratio_lower_bound, screened, with_alternatives
from jaxbandit._src.bounds.ratio_bound import resolve_difficulty
from jaxbandit._src.bounds.ratio_game import difficulties_of
from jaxbandit._src.bounds.search.variables import Difficulty
from jaxbandit._src.core.axes import batch_shape, flatten_array
from jaxbandit._src.core.shapes import ArrayLike
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.validation import as_array, as_dtype, as_proportions
from jaxbandit._src.runtime.reductions import min_or_nan
from jaxbandit._src.runtime.widening import keeping_digits
from jaxbandit._src.tasks.instances import flatten
from jaxbandit._src.tasks.narrowing import as_means
from jaxbandit._src.tasks.task import Task


@keeping_digits
def finite_budget_bound(
    task: Task,
    means: Real[ArrayLike, "*#batch K"],
    alternative: Real[ArrayLike, "*#batch K"],
    proportions: Real[ArrayLike, "*#batch K"],
    *,
    budget: Real[ArrayLike, "*#batch"],
    error: Real[ArrayLike, "*#batch"] = 0.0,
    difficulty: Difficulty | str | None = None,
) -> Float[Array, "*batch"]:
    """A lower bound on one algorithm's difficulty ratio at lambda and budget T.

    It is (1 - p) / (H(lambda) (sum_k w_k KL(mu_k, lambda_k) + log(2) / T)), as in the theorem's
    proof. The statement puts log(2) / sqrt(T) for H(lambda) log(2) / T, which is weaker and needs
    H(lambda) <= sqrt(T).

    Args:
        task: the question.
        means: the instance mu.
        alternative: an instance lambda that shares no right answer with mu.
        proportions: the shares w of the budget that the algorithm expects to give to mu's arms.
        budget: T.
        error: p, the algorithm's probability of error on mu, or more.
        difficulty: H, as in `ratio_lower_bound`.

    Returns:
        NaN for invalid input or a difficulty that the float type cannot hold.

    Examples:
        >>> from jaxbandit import BestArm, Gaussian, bounds
        >>> given = BestArm(Gaussian()), [1.0, -1.0], [-9.0, 9.0], [0.5, 0.5]
        >>> round(float(bounds.finite_budget_bound(*given, budget=1000)), 3)
        0.81

    References:
        Degenne (2023), Theorem 2.
    """
    like, alternative = as_means(means), as_array(alternative, "alternative")
    proportions, budget, error = (
        jnp.asarray(as_dtype(value, like.dtype)) for value in (proportions, budget, error)
    )
    for name, value in (("alternative", alternative), ("proportions", proportions)):
        if value.shape[-1:] != like.shape[-1:]:
            raise ValueError(f"{name} needs {like.shape[-1]} arms, got shape {value.shape}")
    values, divergences, _ = _terms(task, means, alternative[..., None, :], difficulty)
    information = jnp.sum(as_proportions(proportions) * divergences[..., 0, :], axis=-1)
    information += math.log(2) / budget
    valid = (budget >= 1) & (error >= 0) & (error <= 1)
    valid &= jnp.isfinite(values[..., 0])
    return jnp.where(valid, (1 - error) / (values[..., 0] * information), jnp.nan)


@keeping_digits
def one_arm_bound(
    task: Task,
    means: Real[ArrayLike, "*#batch K"],
    alternatives: Real[ArrayLike, "*#batch M K"],
    *,
    difficulty: Difficulty | str | None = None,
) -> Float[Array, "*batch"]:
    """Theorem 3 in closed form, where each alternative moves one arm of its own.

    It is sum_j 1 / (H(lambda_j) KL(mu_j, lambda_jj)). Some arms may go without an alternative.
    The arguments are those of `ratio_lower_bound`. The result is NaN for invalid input, such as an
    arm that two alternatives move, or for a difficulty that the float type cannot hold.

    Examples:
        >>> from jaxbandit import BestArm, Gaussian, bounds
        >>> round(float(bounds.one_arm_bound(BestArm(Gaussian()), [1.0, -1.0], [[-9.0, -1.0]])), 3)
        0.16

    References:
        Degenne (2023), Corollary 4.
    """
    values, divergences, moved = _terms(task, means, alternatives, difficulty)
    valid = jnp.all(moved.sum(axis=-1) == 1, axis=-1) & jnp.all(moved.sum(axis=-2) <= 1, axis=-1)
    valid &= jnp.isfinite(values).all(axis=-1)
    return jnp.where(valid, jnp.sum(1 / (values * divergences.sum(axis=-1)), axis=-1), jnp.nan)


def static_ratio_upper_bound(weights: Real[ArrayLike, "*#batch K"]) -> Float[Array, "*batch"]:
    """The most that sampling in fixed proportions loses to the oracle.

    It is 1 / min_k w_k for every task and family, so K for uniform sampling. It is NaN
    unless the weights are non-negative and sum to 1, within 1%.

    Examples:
        >>> from jaxbandit import bounds
        >>> float(bounds.static_ratio_upper_bound([0.75, 0.25]))
        4.0

    References:
        Degenne (2023), Theorem 5.
    """
    weights = jnp.asarray(as_means(weights, "weights"))
    return 1 / min_or_nan(as_proportions(weights), -1)


@keeping_digits
def uniform_ratio_bound(
    task: Task,
    means: Real[ArrayLike, "*#batch K"],
    alternatives: Real[ArrayLike, "*#batch M K"],
    *,
    max_difficulty: Real[ArrayLike, "*#batch"] = math.inf,
    difficulty: Difficulty | str | None = None,
) -> Float[Array, "*batch"]:
    """A lower bound on liminf over T of the largest ratio at T.

    Theorem 3 finds an alternative that is bad for infinitely many budgets. Over alternatives of
    bounded difficulty, the same number also bounds the worst of them at every large budget. Those
    with H above `max_difficulty` are left out, as in the corollary's set Alt_x. The result is 0 if
    none is left, and NaN for invalid input. The other arguments are those of `ratio_lower_bound`.

    Examples:
        >>> from jaxbandit import BestArm, Gaussian, bounds
        >>> given = BestArm(Gaussian()), [1.0, -1.0], [[-9.0, 9.0]]
        >>> round(float(bounds.uniform_ratio_bound(*given, max_difficulty=1.0)), 3)
        0.81

    References:
        Degenne (2023), Theorem 13 and Corollary 14.
    """
    values = jax.lax.stop_gradient(_terms(task, means, alternatives, difficulty)[0])
    limit = jnp.asarray(max_difficulty, values.dtype)
    kept = values <= limit[..., None]
    alternatives = jnp.asarray(as_dtype(alternatives, values.dtype))
    alternatives = jnp.broadcast_to(alternatives, (*values.shape, alternatives.shape[-1]))
    easiest = jnp.take_along_axis(alternatives, values.argmin(axis=-1)[..., None, None], axis=-2)
    chosen = jnp.where(kept[..., None], alternatives, easiest)
    bound = ratio_lower_bound(task, means, chosen, difficulty=difficulty).bound
    invalid = jnp.isnan(values).any(axis=-1) | jnp.isnan(limit)
    return jnp.where(invalid, jnp.nan, jnp.where(kept.any(axis=-1), bound, 0))


def _terms(
    task: Task, means: ArrayLike, alternatives: ArrayLike, difficulty: Difficulty | str | None
) -> tuple[Array, ...]:
    """H `(..., M)`, NaN if invalid; then the divergences and the moved arms, `(..., M, K)`."""
    task, means, alternatives = with_alternatives(task, means, alternatives)
    return _screened_terms(task, means, alternatives, resolve_difficulty(task, difficulty)[0])


@functools.partial(jax.jit, static_argnames="difficulty")
def _screened_terms(
    task: Task, means: Array, alternatives: Array, difficulty: Difficulty | None
) -> tuple[Array, ...]:
    shape = batch_shape(task, means, alternatives=alternatives[..., 0, :])
    task, means, _, status = flatten(task, means, None, shape)
    alternatives = flatten_array(alternatives, shape, *alternatives.shape[-2:])

    def terms(task: Task, means: Array, points: Array, status: Array) -> tuple[Array, ...]:
        values = difficulties_of(task, points, difficulty)[0]
        values = jnp.where((status == Status.CONVERGED.value) & (values > 0), values, jnp.nan)
        return values, divergences_to(task, means, points), means != points

    found = jax.vmap(terms)(*screened(task, means, alternatives, status))
    return tuple(value.reshape(*shape, *value.shape[1:]) for value in found)

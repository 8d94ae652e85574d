"""The exact rate at which an algorithm's error falls."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.algorithms.algorithm import Algorithm
from jaxbandit._src.algorithms.sequential_halving import SequentialHalving
from jaxbandit._src.algorithms.static import Static, Uniform
from jaxbandit._src.algorithms.successive_rejects import SuccessiveRejects
from jaxbandit._src.core.pytree import detach_unless
from jaxbandit._src.core.status import Status
from jaxbandit._src.errors.rates.overtaking import (
    MAX_HALVING_ARMS,
    MAX_REJECTS_ARMS,
    Ranked,
    halving_sizes,
    halving_way_costs,
    halving_ways,
    has_own_dispersions,
    overtaking_cost,
    ranked,
)
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.numerics.elementary import epsilon, tiny
from jaxbandit._src.oracle.given_weights import static_difficulty
from jaxbandit._src.tasks.best_arm import BestArm
from jaxbandit._src.tasks.instances import (
    as_dtype,
    batch_shape,
    blank_unusable,
    checked,
    flatten,
    flatten_array,
)
from jaxbandit._src.tasks.task import Task

# Finite differences in a schedule overspend a little, and the formula holds there all the same.
_SPENDING_TOLERANCE = 0.01
_ENTRIES_AT_ONCE = 2**16


def asymptotic_difficulty(
    task: Task, means: Any, algorithm: Algorithm, *, mask: Any = None
) -> Array:
    """The limit of T / log(1 / error) as the budget T grows.

    For a static allocation it is `static_difficulty`. An elimination algorithm has the rate
    min over phases of x c, where x is the share of the budget on which each arm is judged in that
    phase, and c is the least total divergence that lifts enough rivals above the best arm to drop
    it. Only Sequential Halving with unequal variances needs its orders of elimination listed.

    The result is differentiable in the means, the variances, the weights and the schedule. Where
    two phases are equally cheap, the derivative is that of the first.

    Args:
        task: any task for a static allocation, and `BestArm` otherwise.
        means: `(..., K)`. Any K will do, except that Gaussian arms of unequal variances are limited
            to 64 for Successive Rejects and to 12 for Sequential Halving.
        algorithm: `Static`, `Uniform`, `SuccessiveRejects` or `SequentialHalving`.
        mask: `(..., K)`, true for the arms that exist.

    Returns:
        `(...)`: infinite for a tied answer, and NaN for invalid input.

    Example:
        >>> import jaxbandit as jb
        >>> task, means = jb.BestArm(jb.Gaussian()), [0.0, -0.5, -0.5]
        >>> round(float(jb.asymptotic_difficulty(task, means, jb.SuccessiveRejects())), 3)
        48.0
    """
    task, means, mask = checked(task, means, mask)
    num_arms = means.shape[-1]
    own_dispersions = check_algorithm(task, algorithm, num_arms, mask)
    real = np.ones(num_arms, bool) if mask is None else mask & np.ones(num_arms, bool)
    algorithm.check(task, real if isinstance(real, np.ndarray) else None, num_arms)
    if isinstance(algorithm, Static):
        return static_difficulty(task, means, algorithm.weights, mask=mask)
    if isinstance(algorithm, Uniform):
        weights = real / real.sum(axis=-1, keepdims=True).clip(1)
        return static_difficulty(task, means, weights, mask=mask)
    if isinstance(algorithm, SuccessiveRejects) and not isinstance(algorithm.schedule, str):
        algorithm = algorithm.replace(schedule=as_dtype(algorithm.schedule, means.dtype))
    return _elimination_difficulty(task, means, mask, algorithm, own_dispersions)


def check_algorithm(task: Task, algorithm: Algorithm, num_arms: int, mask: Any = None) -> bool:
    """Raise unless the rate is known, and say whether the arms may differ in dispersion."""
    if not isinstance(algorithm, Algorithm):
        raise TypeError(f"algorithm must be an algorithm such as Uniform(), got {algorithm!r}")
    if type(algorithm) in (Static, Uniform):
        return False
    name = type(algorithm).__name__
    if type(algorithm) not in (SuccessiveRejects, SequentialHalving) or type(task) is not BestArm:
        raise ValueError(
            f"the rate of {name} on {type(task).__name__} is not known: only those of Static and "
            "Uniform, and on BestArm of SuccessiveRejects and SequentialHalving. Use estimate_error"
        )
    if not has_own_dispersions(task.family, mask):
        return False
    most = MAX_REJECTS_ARMS if isinstance(algorithm, SuccessiveRejects) else MAX_HALVING_ARMS
    if num_arms > most or type(task.family) is not Gaussian:
        raise ValueError(
            f"with a variance for each arm, the rate of {name} is limited to {most} Gaussian arms, "
            f"and there are {num_arms}; give one variance for all, or use estimate_error"
        )
    return True


@functools.partial(jax.jit, static_argnames="own_dispersions")
def _elimination_difficulty(
    task: Task, means: Array, mask: Array | None, algorithm: Algorithm, own_dispersions: bool
) -> Array:
    num_arms, masked = means.shape[-1], mask is not None
    schedule: Any = getattr(algorithm, "schedule", "")
    given = not isinstance(schedule, str)
    shape = batch_shape(task, means, mask=mask, schedule=schedule[..., :1] if given else None)
    task, means, mask, status = flatten(task, means, mask, shape)
    sizes = jnp.sum(mask, axis=-1, dtype=jnp.int32, keepdims=True)

    if isinstance(algorithm, SuccessiveRejects):
        rivals = sizes - 1 - jnp.arange(num_arms - 1, dtype=jnp.int32)
        if given:
            shares = jnp.where(rivals > 0, flatten_array(schedule, shape, num_arms - 1), 0)
            valid = (shares[:, 0] > 0) & jnp.all((jnp.diff(shares) >= 0) | (rivals[:, 1:] < 1), 1)
            valid &= shares.sum(axis=1) + shares.max(axis=1) <= 1 + _SPENDING_TOLERANCE
            status = jnp.where(valid, status, Status.INVALID_INPUT.value)
        else:
            # A named schedule for fewer arms is the end of the full one, scaled up.
            full = jnp.asarray(algorithm.shares(num_arms), means.dtype)
            shares = jnp.where(rivals > 0, full[jnp.clip(-rivals, 1 - num_arms, -1)], 0)
            shares /= shares.sum(axis=1, keepdims=True) + full[-1]
    else:
        entering, staying = jax.vmap(halving_sizes)(mask)
        rivals = jnp.where(entering > 1, staying, 0)
        rounds = jnp.sum(entering > 1, axis=-1, dtype=jnp.int32, keepdims=True)
        shares = 1 / (entering * rounds).astype(means.dtype)

    def rate(task: Task, means: Array, mask: Array, shares: Array, rivals: Array) -> Array:
        arms = ranked(task.family, means, mask)
        if own_dispersions and isinstance(algorithm, SequentialHalving):
            return _cheapest_way(arms, shares, masked)
        return _cheapest_phase(arms, shares, rivals, own_dispersions)

    task, means, shares = detach_unless(status == Status.CONVERGED.value, (task, means, shares))
    rates = jax.vmap(rate)(task, means, mask, shares, rivals)
    sound = (rates > tiny(rates) / epsilon(rates)) & jnp.isfinite(rates)
    difficulty = jnp.where(sound, 1 / jnp.where(sound, rates, 1), jnp.nan)
    return blank_unusable(status, difficulty).reshape(shape)


def _cheapest_phase(arms: Ranked, shares: Array, rivals: Array, own_dispersions: bool) -> Array:
    frozen = lax.stop_gradient(arms)
    entries = arms.means.size ** (3 if own_dispersions else 1)
    costs = lax.map(
        lambda count: overtaking_cost(frozen, count, own_dispersions),
        rivals,
        batch_size=max(_ENTRIES_AT_ONCE // entries, 1),
    )
    phase = jnp.argmin(jnp.where(rivals > 0, shares * costs, jnp.inf))
    return shares[phase] * overtaking_cost(arms, rivals[phase], own_dispersions)


def _cheapest_way(arms: Ranked, shares: Array, masked: bool) -> Array:
    ways = jnp.asarray(halving_ways(arms.means.size, masked))
    costs, _ = jax.vmap(halving_way_costs, (None, 0, None))(lax.stop_gradient(arms), ways, shares)
    return halving_way_costs(arms, ways[jnp.argmin(costs.sum(axis=1))], shares)[0].sum()

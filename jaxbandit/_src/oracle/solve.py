"""The oracle's entry point."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.core.axes import flatten_array, unflatten
from jaxbandit._src.core.pytree import detach_unless
from jaxbandit._src.core.results import Result
from jaxbandit._src.core.status import Status, raise_unless_converged
from jaxbandit._src.core.validation import as_dtype
from jaxbandit._src.families.family import Setting
from jaxbandit._src.games.derivatives import envelope, saddle
from jaxbandit._src.games.game import Solution, is_representable, solution_status
from jaxbandit._src.games.projected_gradient import ProjectedGradient
from jaxbandit._src.numerics.elementary import epsilon
from jaxbandit._src.numerics.scaling import no_derivative_where, reciprocal
from jaxbandit._src.oracle.allocation_game import AllocationGame, make_game
from jaxbandit._src.oracle.best_arm_slopes import SlopedGame
from jaxbandit._src.oracle.request import Request, solve_request
from jaxbandit._src.oracle.solvers import solve_games
from jaxbandit._src.oracle.units import rescale
from jaxbandit._src.tasks.instances import blank_unusable, check_setting, checked, flatten
from jaxbandit._src.tasks.task import Task, borrows_its_pieces


class OracleResult(Result):
    """The difficulty of each instance, the weights that attain it, and the proof.

    An invalid instance has NaN everywhere. A tied one has an infinite difficulty and NaN weights.

    Attributes:
        difficulty: `(...)`, H: the least error falls as exp(-budget / H).
        weights: `(..., K)`, the share of the samples for each arm; 0 where masked.
        lower: `(...)`, at most the true difficulty, whatever the status.
        upper: `(...)`, at least the true difficulty; `weights` do at least this well.
        steps: `(...)`, the solver's steps; 0 for a closed form.
        status: `(...)`, `Status` codes.
    """

    difficulty: Array
    weights: Array
    lower: Array
    upper: Array
    steps: Array
    status: Array

    @property
    def converged(self) -> Array:
        """`(...)`: whether the bracket is within the tolerance and all outputs are finite."""
        return self.status == Status.CONVERGED.value

    def check(self) -> "OracleResult":
        """Return this result, or raise `SolveError` with what failed. Call it outside `jit`."""
        raise_unless_converged(self.status)
        return self


def oracle(
    task: Task,
    means: Any,
    *,
    setting: Setting = "fixed_budget",
    solver: ProjectedGradient | None = None,
    min_weight: Any = 0.0,
    mask: Any = None,
) -> OracleResult:
    """Find how hard each instance is, and the best static split of the samples.

    1 / H = max over weights w of inf over alternatives lambda of sum_k w_k d_k, where d_k is
    KL(lambda_k, mu_k) at fixed budget (Degenne 2023, Theorem 1) and KL(mu_k, lambda_k) at fixed
    confidence (Garivier and Kaufmann 2016). The difficulty and the weights are differentiable in
    the means, the task's parameters and `min_weight`, in both modes and to any order.

    Args:
        task: the question, such as `BestArm(Bernoulli())`.
        means: `(..., K)`. Results follow its float type.
        setting: "fixed_budget" or "fixed_confidence".
        solver: None for the tuned path, or a `ProjectedGradient`.
        min_weight: the least weight of each arm, from 0 to 1 / K: a scalar, or `(...)`.
        mask: `(..., K)` booleans, True for the arms that exist. The others may hold anything.

    Example:
        >>> import jaxbandit as jb
        >>> result = jb.oracle(jb.BestArm(jb.Gaussian()), [1.0, 0.0])
        >>> round(float(result.difficulty), 3), bool(result.converged)
        (8.0, True)
    """
    check_setting(setting)
    if solver is not None and not isinstance(solver, ProjectedGradient):
        raise TypeError(f"solver must be None or a ProjectedGradient(), got {solver!r}")
    task, means, mask = checked(task, means, mask)
    request = Request(task, means, mask, _floor(min_weight, means, mask), solver)
    return solve_request(_oracle, request, setting)


def _floor(min_weight: Any, means: Any, mask: Any) -> Any:
    """`min_weight` as an array, or None for a plain 0, which has faster solvers."""
    if not isinstance(min_weight, jax.Array) and np.ndim(min_weight) == 0:
        if min_weight == 0:
            return None
        most = 1 / means.shape[-1] if mask is None else 1
        if not 0 < min_weight <= most * (1 + 4 * epsilon(means.dtype)):
            raise ValueError(
                f"min_weight must lie between 0 and 1 / K = {1 / means.shape[-1]:.6g}, "
                f"got {min_weight}"
            )
    return as_dtype(min_weight, means.dtype)


def _oracle(request: Request, setting: Setting) -> OracleResult:
    task, means, mask, floor, solver = request
    shape = request.shape
    masked = mask is not None
    task, means, mask, screened = flatten(task, means, mask, shape)
    if floor is not None:
        floor = flatten_array(floor, shape)
        floor_mass = floor * jnp.sum(mask, axis=-1).astype(floor.dtype)
        fits = (floor >= 0) & (floor_mass <= 1 + 8 * epsilon(floor))
        screened = jnp.where(fits, screened, Status.INVALID_INPUT.value)
    usable = screened == Status.CONVERGED.value

    inputs = task, means, mask, floor
    games = jax.vmap(functools.partial(_game, setting=setting))(*lax.stop_gradient(inputs))
    solver = lax.stop_gradient(solver)
    solution, slopes = solve_games(games, usable, solver, masked=masked)
    tolerance = (ProjectedGradient() if solver is None else solver).tolerance_for(means.dtype)
    report = functools.partial(_report, tolerance=tolerance, setting=setting)
    return unflatten(jax.vmap(report)(*inputs, solution.widened(), slopes, screened), shape)


def _game(
    task: Task, means: Array, mask: Array, floor: Any, slopes: Any = None, *, setting: Setting
) -> AllocationGame:
    task, means, _ = rescale(task, means)
    game = make_game(task, means, mask, floor, setting=setting)
    return game if slopes is None else SlopedGame(**vars(game), slopes=slopes)


def _report(
    task: Task,
    means: Array,
    mask: Array,
    floor: Array | None,
    solution: Solution,
    slopes: Array | None,
    screened: Array,
    *,
    tolerance: Array,
    setting: Setting,
) -> OracleResult:
    """One instance's result, with its derivatives, from the solution of its `_game`."""
    usable, rescaled = screened == Status.CONVERGED.value, rescale(task, means)
    sound = usable & is_representable(solution) & rescaled.holds(solution.upper, mask)
    status = jnp.where(sound, solution_status(solution, tolerance), Status.PRECISION_LIMIT.value)
    if borrows_its_pieces(task):
        game = _game(*lax.stop_gradient((task, means, mask, floor)), setting=setting)
        missed = game.misses_the_question(solution.weights)
        sound, status = sound & ~missed, jnp.where(missed, Status.NOT_CERTIFIED.value, status)
    status = jnp.where(usable, status, screened)
    smooth = sound & rescaled.holds_derivatives(solution.upper, (task, means))
    inputs = (*detach_unless(smooth, (task, means, mask, floor)), slopes)
    point = saddle(_game(*inputs, setting=setting), solution.weights, solution.mixture)

    def rates(inputs: Any, point: tuple[Array, Array], values: Any) -> Any:
        return envelope(_game(*inputs, setting=setting), *point, values)

    # Short of the tolerance, report what the weights are known to attain. A lower bound that was
    # rounded near underflow proves nothing.
    proved = jnp.where(rescaled.holds(solution.lower, mask), solution.lower, 0)
    closed = solution.gap <= tolerance
    value = jnp.where(closed, solution.value, solution.upper)
    values = value, solution.upper, jnp.where(closed | (proved > 0), solution.lower, value)
    estimate, lower, upper = detach_unless(smooth, reciprocal(rates, inputs, point, values))
    upper = jnp.where(closed | (proved > 0), upper, jnp.inf)
    found = jnp.where(closed, estimate, upper), point[0], lower, upper
    found = jax.tree.map(
        lambda x, empty: jnp.where(sound, x, empty), found, (jnp.nan, jnp.nan, 0, jnp.inf)
    )
    difficulty, weights, lower, upper = no_derivative_where(
        usable & ~smooth, found, (task, means, floor)
    )
    difficulty, lower, upper = (blank_unusable(status, x) for x in (difficulty, lower, upper))
    return OracleResult(
        difficulty, weights, lower, upper, jnp.where(usable, solution.steps, 0), status
    )

"""The oracle's entry point."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int, Real

from jaxbandit._src.core.axes import unflatten
from jaxbandit._src.core.pytree import detach_unless
from jaxbandit._src.core.results import Result
from jaxbandit._src.core.shapes import ArrayLike
from jaxbandit._src.core.status import Checkable, Status
from jaxbandit._src.families.family import Setting
from jaxbandit._src.games.derivatives import Arrays, envelope, saddle
from jaxbandit._src.games.game import Solution, is_representable, solution_status
from jaxbandit._src.games.projected_gradient import ProjectedGradient
from jaxbandit._src.kernels.choice import check_fused
from jaxbandit._src.numerics.elementary import epsilon, negligible_weight
from jaxbandit._src.numerics.scaling import keeps_digits, no_derivative_where, reciprocal
from jaxbandit._src.oracle.allocation_game import Found, Inputs, Solved, game_of, unit_of
from jaxbandit._src.oracle.constraints import (
    FLOOR_ROUNDING,
    checked_request,
    flat_constraints,
)
from jaxbandit._src.oracle.request import Request, solve_request
from jaxbandit._src.oracle.several_answers import solve_cheapest_answer
from jaxbandit._src.oracle.solvers import solve_games
from jaxbandit._src.oracle.units import rescale
from jaxbandit._src.runtime.batching import with_automatic_axes
from jaxbandit._src.runtime.reductions import arm_sum
from jaxbandit._src.runtime.widening import keeping_digits
from jaxbandit._src.tasks.instances import blank_unusable, check_setting, checked, flatten
from jaxbandit._src.tasks.task import Task, can_be_safe, check_rate_exists, defends_one_answer


class OracleResult(Result, Checkable):
    """The difficulty of each instance, the weights that attain it, and the proof.

    An invalid instance has NaN everywhere. A tied one has an infinite difficulty and NaN weights.

    Attributes:
        difficulty: H: the least error falls as exp(-budget / H).
        weights: the share of the samples for each arm; 0 where masked.
        lower: at most the true difficulty, whatever the status.
        upper: at least the true difficulty; `weights` do at least this well.
        steps: the solver's steps; 0 for a closed form.
        status: `Status` codes.
    """

    difficulty: Float[Array, "*batch"]
    weights: Float[Array, "*batch K"]
    lower: Float[Array, "*batch"]
    upper: Float[Array, "*batch"]
    steps: Int[Array, "*batch"]
    status: Int[Array, "*batch"]

    @property
    def converged(self) -> Bool[Array, "*batch"]:
        """Whether the bracket is within the tolerance and all outputs are finite."""
        return self.status == Status.CONVERGED.value


@keeping_digits
def oracle(
    task: Task,
    means: Real[ArrayLike, "*#batch K"],
    *,
    setting: Setting = "fixed_budget",
    solver: ProjectedGradient | None = None,
    min_weight: Real[ArrayLike, "*#batch"] = 0.0,
    mask: Bool[ArrayLike, "*#batch K"] | None = None,
    costs: Real[ArrayLike, "*#batch #K"] | None = None,
    floors: Real[ArrayLike, "*#batch #K"] | None = None,
    fused: bool | None = None,
) -> OracleResult:
    """Find how hard each instance is, and the best static split of the samples.

    1 / H = max over weights w of inf over alternatives lambda of sum_k w_k d_k, where d_k is
    KL(lambda_k, mu_k) at fixed budget and KL(mu_k, lambda_k) at fixed confidence. The difficulty
    and the weights are differentiable in the means, the task's parameters, the costs and the
    floors, in both modes and to any order.

    Where several answers are right, at fixed confidence H is that of the cheapest to prove. Where
    none can be wrong, H is 0.

    Args:
        task: the question, such as `BestArm(Bernoulli())`.
        means: with a further axis for a task with several metrics. Results follow its float type.
        setting: "fixed_budget" or "fixed_confidence".
        solver: None for the tuned path, or a `ProjectedGradient`.
        min_weight: the least weight of each arm, from 0 to 1 / K.
        mask: True for the arms that exist. The others may hold anything.
        costs: the positive cost of one pull of each arm. The difficulty is then in
            units of cost, and weights and floors are shares of the spending.
        floors: the least weight of each arm, with a sum of at most 1. An arm gets the
            larger of this and `min_weight`.
        fused: True insists on the compiled path, and raises if it cannot be had. False takes the
            plain path. By default the library chooses, and `last_path` says how.

    Examples:
        >>> import jaxbandit as jb
        >>> result = jb.oracle(jb.BestArm(jb.Gaussian()), [1.0, 0.0])
        >>> round(float(result.difficulty), 3), bool(result.converged)
        (8.0, True)

    References:
        Degenne (2023), *On the Existence of a Complexity in Fixed Budget Bandit Identification*,
        Theorem 1.

        Garivier and Kaufmann (2016), *Optimal Best Arm Identification with Fixed Confidence*.

        Degenne and Koolen (2019), *Pure Exploration with Multiple Correct Answers*.
    """
    check_setting(setting)
    if solver is not None and not isinstance(solver, ProjectedGradient):
        raise TypeError(f"solver must be None or a ProjectedGradient(), got {solver!r}")
    task, means, mask = checked(task, means, mask, metrics=True)
    check_rate_exists(task, setting)
    request = checked_request(task, means, mask, min_weight, floors, costs)._replace(solver=solver)
    check_fused(fused)
    solve = functools.partial(solve_request, _oracle, setting=setting, fused=fused)
    return with_automatic_axes(solve, request, means, len(request.shape), 1 + task.has_metrics)


def _oracle(request: Request, setting: Setting) -> OracleResult:
    shape, solver = request.shape, lax.stop_gradient(request.solver)
    task, means, mask, screened = flatten(*request[:3], shape)
    floors, costs, valid = flat_constraints(request, mask)
    screened = jnp.where(valid, screened, Status.INVALID_INPUT.value)
    inputs, masked = Inputs(task, means, mask, floors, costs), request.mask is not None

    def solve(inputs: Inputs, usable: Array) -> Solved:
        games = jax.vmap(functools.partial(game_of, setting=setting))(inputs)
        return solve_games(games, usable, solver, masked=masked)

    frozen, usable = lax.stop_gradient(inputs), screened == Status.CONVERGED.value
    if defends_one_answer(task, setting):
        (solution, answers), by_solver = solve_cheapest_answer(solve, frozen, usable), None
        inputs = jax.vmap(Inputs.defending)(inputs, answers)
    else:
        solution, by_solver = solve(frozen, usable)
    tolerance = (ProjectedGradient() if solver is None else solver).tolerance_for(means.dtype)
    report = functools.partial(_report, tolerance=tolerance, setting=setting)
    return unflatten(jax.vmap(report)(inputs, solution.widened(), by_solver, screened), shape)


class _Numbers(NamedTuple):
    difficulty: Array
    weights: Array
    lower: Array
    upper: Array

    def unless(self, condition: Array, *others: Array | float) -> "_Numbers":
        return _Numbers(*(jnp.where(condition, *both) for both in zip(others, self, strict=True)))


def _report(
    inputs: Inputs,
    solution: Solution,
    by_solver: Found,
    screened: Array,
    *,
    tolerance: Array,
    setting: Setting,
) -> OracleResult:
    """One instance's result, with its derivatives, from the solution of its game."""
    task, means, mask, floors, costs = inputs
    usable, rescaled = screened == Status.CONVERGED.value, rescale(task, means)
    sound = usable & is_representable(solution) & rescaled.holds(solution.upper, mask)
    smooth = sound & rescaled.holds_derivatives(solution.upper, (task, means))
    closed = solution.gap <= tolerance
    # A lower bound that was rounded near underflow proves nothing.
    proved = closed | (rescaled.holds(solution.lower, mask) & (solution.lower > 0))
    numbers = _read(inputs, solution, by_solver, setting, smooth, closed, proved)
    if costs is not None:
        largest = jnp.where(closed, numbers.upper, numbers.lower)
        sound &= keeps_digits(numbers.lower) & (largest < jnp.inf)

    # Each of these cases overrides those before it.
    numbers = numbers.unless(~sound, jnp.nan, jnp.nan, 0, jnp.inf)
    status = jnp.where(sound, solution_status(solution, tolerance), Status.PRECISION_LIMIT.value)
    underivable = usable & ~(smooth & sound)
    if floors is not None:
        hopeless = ~sound | (solution.upper < negligible_weight(floors) ** 0.5)
        starved = usable & _leaves_an_arm_nothing(floors, mask) & hopeless
        numbers = numbers.unless(starved, *[jnp.nan] * 4)
        status = jnp.where(starved, Status.INVALID_INPUT.value, status)
    if can_be_safe(task):
        game = game_of(inputs, by_solver, setting=setting)
        safe = usable & ~jnp.any(game.pieces.exists)
        numbers = numbers.unless(safe, 0, game.unsolved(means.dtype).weights, 0, 0)
        status, underivable = jnp.where(safe, Status.CONVERGED.value, status), underivable & ~safe
    status, steps = jnp.where(usable, status, screened), jnp.where(usable, solution.steps, 0)

    given = task, means, floors, costs
    difficulty, weights, lower, upper = no_derivative_where(underivable, numbers, given)
    difficulty, lower, upper = (blank_unusable(status, x) for x in (difficulty, lower, upper))
    return OracleResult(difficulty, weights, lower, upper, steps, status)


def _read(
    inputs: Inputs,
    solution: Solution,
    by_solver: Found,
    setting: Setting,
    smooth: Array,
    closed: Array,
    proved: Array,
) -> _Numbers:
    """From rates to difficulties in the user's unit of cost, with derivatives where `smooth`.

    Unless the bracket is `closed`, the difficulty is what the weights are `proved` to attain.
    """
    attached = detach_unless(smooth, inputs), by_solver
    point = saddle(game_of(*attached, setting=setting), solution.weights, solution.mixture)

    def rates(attached: tuple[Inputs, Found], point: Arrays, values: Arrays) -> Arrays:
        return envelope(game_of(*attached, setting=setting), point[0], point[1], values)

    # The first sets the scale of the derivatives, so it is the one that will be reported.
    attained = jnp.where(proved, solution.lower, solution.upper)
    values = jnp.where(closed, solution.value, attained), solution.upper, attained
    estimate, lower, upper = detach_unless(smooth, reciprocal(rates, attached, point, values))
    if inputs.costs is not None:
        estimate, lower, upper = (x * unit_of(inputs.costs) for x in (estimate, lower, upper))
    upper = jnp.where(proved, upper, jnp.inf)
    return _Numbers(jnp.where(closed, estimate, upper), point[0], lower, upper)


def _leaves_an_arm_nothing(floors: Array, mask: Array) -> Array:
    """Whether the floors take all, and some arm has none. If it matters, no budget is enough."""
    taken = arm_sum(jnp.where(mask, floors, 0)) >= 1 - FLOOR_ROUNDING * epsilon(floors)
    return taken & (arm_sum(mask & (floors == 0)) > 0)

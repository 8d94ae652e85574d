"""The exact solution of Theorem 3's game, of the sampler against given alternatives."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.bounds.alternatives import (
    allowing_for_fits,
    divergences_from,
    divergences_to,
    games_of,
)
from jaxbandit._src.bounds.search.variables import Difficulty
from jaxbandit._src.bounds.switches import Switches, cells_of
from jaxbandit._src.core.pieces import Pieces
from jaxbandit._src.core.status import Status
from jaxbandit._src.games.derivatives import with_derivatives
from jaxbandit._src.games.game import Game, solution_status
from jaxbandit._src.games.newton_system import solve_to_second_order
from jaxbandit._src.games.projected_gradient import ProjectedGradient
from jaxbandit._src.numerics.elementary import (
    by_precision,
    dot,
    epsilon,
    one_without_derivative,
    tiny,
)
from jaxbandit._src.numerics.scaling import keeps_digits
from jaxbandit._src.oracle.solve import oracle
from jaxbandit._src.runtime.reductions import max_or_nan
from jaxbandit._src.tasks.task import Task

# A bound is lowered by this many units of rounding, so that the verifier proves no less.
_ROUNDING_MARGIN = 64
# Proposed weights are kept if they attain this share of the game's value.
_NEARLY_OPTIMAL = 0.999
# The second-order finish holds M K^2 numbers, so larger games get first-order steps alone.
_MAX_SECOND_ORDER_ENTRIES = 2**24


class _LinearGame(Game):
    """Alternative i pays `payoffs[i] . weights`."""

    payoffs: Array

    def prices(self, weights: Array) -> tuple[Array, None]:
        return self.payoffs, None


def difficulties_of(
    task: Task, points: Array, difficulty: Difficulty | None
) -> tuple[Array, Array | None, Array]:
    """Upper bounds `(M,)` on H at points `(M, K)`, the allocations behind them, and statuses."""
    if difficulty is None:
        solved = oracle(task, points)
        # More weight never hurts, and a weight that underflowed to 0 would prove nothing.
        allocations = jnp.maximum(solved.weights, by_precision(points, 1e-15, 1e-30))
        return allowing_for_fits(task, points, solved.upper), allocations, solved.status
    values = jax.vmap(lambda point: jnp.asarray(difficulty(point), points.dtype))(points)
    if values.ndim != 1:
        raise ValueError(f"difficulty must return a scalar, got shape {values.shape[1:]}")
    status = jnp.where(values > 0, Status.CONVERGED.value, Status.INVALID_INPUT.value)
    return values, None, status.astype(jnp.int32)


def solve_games(
    task: Task,
    means: Array,
    alternatives: Array,
    switches: Switches | None,
    values: Array,
    statuses: Array,
    proposed: Array | None,
    solver: ProjectedGradient | None,
) -> tuple[Array, Array, Array, Array]:
    """One instance's bound, weights, mixture and status, given its `difficulties_of`."""
    if switches is None:
        divergences = divergences_to(task, means, alternatives)
        return _solve_game(values, divergences, statuses, proposed, solver)
    cells = cells_of(switches, means.size)
    needed, wrong = games_of(task, means, alternatives, cells.exists)
    costs = cells.costs(divergences_from(task, switches.levels(means), alternatives))
    # A cost may be 0, which must not pass for underflow. Raising it only lowers the bound.
    least = jnp.maximum(2 * tiny(costs) / epsilon(costs), tiny(costs) ** 0.25 / values)
    costs = jnp.maximum(costs, lax.stop_gradient(least)[:, None])

    def solve(costs: Array, wrong: Array) -> tuple[Array, Array, Array, Array]:
        # Corners repeat, so the weights on them have no derivative: propose none.
        return _solve_game(values, costs, statuses, jnp.zeros_like(costs[0]), solver, wrong)

    bounds, shares, mixtures, outcomes = jax.vmap(jax.vmap(solve, (None, 0)), (0, None))(
        costs, wrong
    )
    worst = jnp.argmin(jnp.where(needed, bounds, jnp.inf))
    weights = dot(shares, cells.pulls.sum(axis=2))
    weights, mixtures = (jnp.where(needed[..., None], x, 0) for x in (weights, mixtures))
    return bounds.ravel()[worst], weights, mixtures, outcomes.ravel()[worst]


def _solve_game(
    values: Array,
    divergences: Array,
    statuses: Array,
    proposed: Array | None,
    solver: ProjectedGradient | None,
    allowed: Array | bool = True,
) -> tuple[Array, Array, Array, Array]:
    """The bound, weights, mixture and status, from `difficulties_of` and divergences `(M, K)`.

    With fewer alternatives than arms, many weights do equally well against them. Only those that
    the alternatives were found against, `proposed`, also resist their neighbours, and only those
    give the right derivative. The mixture keeps to the alternatives that are `allowed`, `(M,)`.
    """
    dtype, (count, num_arms) = values.dtype, divergences.shape
    # An alternative whose payoffs floats cannot hold is left out, which only weakens the bound.
    largest = values * (farthest := max_or_nan(divergences, -1))
    sound = keeps_digits(largest) & keeps_digits(farthest)
    sound &= (largest < 1 / tiny(dtype)) & allowed
    payoffs = jnp.where(sound, values, 1)[:, None] * jnp.where(sound[:, None], divergences, 1)
    arms = jnp.broadcast_to(jnp.arange(num_arms, dtype=jnp.int32), payoffs.shape)
    pieces = Pieces(arms, sound | ~sound.any())
    game = _LinearGame(pieces, jnp.ones(num_arms, bool), None, payoffs)

    first_order = ProjectedGradient() if solver is None else lax.stop_gradient(solver)
    if solver is None and count * num_arms**2 <= _MAX_SECOND_ORDER_ENTRIES:
        solution = solve_to_second_order(lax.stop_gradient(game), dtype).widened()
    else:
        solution = first_order.solve(lax.stop_gradient(game), dtype).widened()
    status = solution_status(solution, first_order.tolerance_for(dtype))
    status = jnp.where(statuses.any(), statuses.max(), status)
    status = jnp.where(jnp.all(sound == allowed), status, Status.PRECISION_LIMIT.value)
    invalid = jnp.any(statuses == Status.INVALID_INPUT.value)
    if proposed is None:
        solution = with_derivatives(game, solution)
    else:
        attained = game.least(jnp.sum(payoffs * proposed, axis=-1))
        weights = jnp.where(attained > _NEARLY_OPTIMAL * solution.upper, proposed, solution.weights)
        mixed = jnp.sum(solution.mixture[:, None] * payoffs * weights)
        upper = solution.upper + _first_order_only(mixed - lax.stop_gradient(mixed))
        solution = solution._replace(weights=weights, upper=upper)
    bound = jnp.where(sound.any(), (1 - _ROUNDING_MARGIN * epsilon(dtype)) / solution.upper, 0)
    status = jnp.where(invalid, Status.INVALID_INPUT.value, status)
    return bound, solution.weights, solution.mixture, status


@jax.custom_jvp
def _first_order_only(value: Array) -> Array:
    """`value`, with its first derivative. Higher ones would be wrong, so they are NaN."""
    return value


@_first_order_only.defjvp
def _first_order_only_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _first_order_only(*primals), one_without_derivative(*primals) * tangents[0]

"""The primal-dual interior-point method, with Mehrotra's corrector, for any linear algebra.

The one loop here serves every kind of game. Each kind brings an `Expand`: how its pieces are priced
at some weights, and how Newton's matrix is factored there.
"""

import functools
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve
from jax.typing import DTypeLike

from jaxbandit._src.core.fixed_order import gather
from jaxbandit._src.core.status import Status
from jaxbandit._src.games.game import Game, Response, Solution, default_tolerance, tighten
from jaxbandit._src.numerics.elementary import epsilon

MAX_STEPS = 150
#: The first steps only rescale the weights, which brings them within a factor of about 2. So the
#: first iterate lies this far inside its constraints.
_RESCALINGS, _START_MARGIN = 2, 0.5
#: A step leaves between these shares of the way to a bound. That falls with the root of the
#: duality, so that the last steps gain most.
_MARGINS, _MARGIN_A_ROOT = (1e-6, 0.01), 0.02
#: A step adds at most this multiple to a weight.
_MOST_GROWTH = 10
#: The corrector changes a product by at most this share: from far off, its model is wild.
_MOST_CORRECTION = 0.5
#: A piece's stiffness stays under this over the root of the rounding unit, as a proximal term
#: would hold it. Redundant pieces then do no harm, and the matrix keeps half its digits.
_MOST_STIFFNESS = 10
#: Rounding has won if so many steps in a row, with a duality under this share of the tolerance,
#: leave over this share of the bracket's width.
_PATIENCE, _SPENT_DUALITY, _LITTLE_PROGRESS = 4, 1 / 64, 0.7
#: A solve that stalls, or is still open after so many steps, starts again with this margin.
_BOLD_STEPS, _CAUTIOUS_MARGIN = 40, 0.5
#: A start shares out about this much of the spare weight in proportion to its weights.
_LIFT = 0.05
#: Prices may be loose until the duality is within this many times the tolerance.
_LAST_STRETCH = 1e3

Memory = TypeVar("Memory")
#: From a positive diagonal `(K,)`, to the solver of Newton's matrix plus that diagonal.
Factor = Callable[[Array], Callable[[Array], Array]]


class NewtonPoint(NamedTuple):
    """Where Newton's matrix C + A' diag(stiffness) A is wanted.

    In relative changes of the weights and for costs in `unit`, A holds the costs' slopes, and C is
    minus the Hessian of their sum under the mixture.

    Attributes:
        weights: `(K,)`, feasible.
        mixture: `(J,)`, not normalised.
        stiffness: `(J,)`, how fast each share of the mixture grows as its cost falls.
        unit: about the game's value.
        looseness: the relative step at which a search for a price may end; 0 for all its digits.
        afresh: whether the memory of earlier steps is useless.
    """

    weights: Array
    mixture: Array
    stiffness: Array
    unit: Array
    looseness: Array
    afresh: Array


Expand = Callable[[NewtonPoint, Memory], tuple[Response, Factor, Memory]]


class _PrimalDual(NamedTuple):
    """Costs are counted in a `unit`, and the mixture is such that the best arms gain 1."""

    primal: Array  # (K + J,) the weights above their floors, and the costs above the value
    dual: Array  # (K + J,) by how much each arm's gain falls short, and the mixture
    # (K + J,) What each product of the two is measured against, so that an arm of weight 1e-12 is
    # solved to the same relative accuracy as the others.
    sizes: Array
    value: Array
    unit: Array


class _CentralPath(NamedTuple, Generic[Memory]):
    best: Solution
    cautious: Array
    memory: Memory
    iterate: _PrimalDual
    looseness: Array
    age: Array  # the steps since it last started
    idle_steps: Array


def solve_by_interior_point(
    game: Game,
    dtype: DTypeLike,
    expand: Expand[Memory],
    memory: Memory,
    *,
    aimed_gap: float,
    start: Solution | None = None,
    own_sizes: bool = True,
    looseness: float = 0.0,
    keep: Callable[[Solution, Solution], Solution] = tighten,
) -> Solution:
    """Narrow one game's bracket to `aimed_gap`, or as far as rounding allows, without derivatives.

    With `own_sizes`, each arm and piece is measured against a size of its own, which suits weights
    that span many orders of magnitude. Where most weights end at 0, that only slows it. The sizes
    come from a rough solution to `start` at, or else from rescaling even weights.

    With a `looseness`, early steps ask for prices to that share of the duality's root, and prove
    nothing. `keep` chooses from the best solution so far and a new one, and counts the step.
    """
    size, exists, tolerance = game.mask.size, game.pieces.exists, default_tolerance(dtype)
    ones, one = jnp.ones(size + exists.size, dtype), jnp.ones((), dtype)
    warm, even = start is not None, _PrimalDual(ones, ones, ones, one, one)
    rescales = own_sizes and not warm
    starting_steps = _RESCALINGS if rescales else 1
    start = game.unsolved(dtype) if start is None else start

    def rough(best: Solution) -> _PrimalDual:
        """Where to start. A warm solve starts again from its best weights, for better sizes."""
        if not warm:
            return even
        surplus = best.weights - game.least_weight
        if game.floor is not None:  # An arm at its floor is lifted off it.
            surplus += _LIFT * best.weights * (game.spare_weight(dtype) + epsilon(dtype))
        return even._replace(primal=ones.at[:size].set(surplus))

    def step(path: _CentralPath[Memory]) -> _CentralPath[Memory]:
        point = _point_of(game, path)
        response, factor, memory = expand(point, path.memory)
        # Where the floors leave no choice, the cheapest piece alone closes the bracket.
        cheapest = exists & (response.costs == game.least(response.costs))
        proof = jnp.where(point.afresh, cheapest.astype(dtype), point.mixture)
        reached = game.bracket(point.weights, proof * (1 / jnp.sum(proof)), response)
        reached = reached._replace(lower=jnp.where(path.looseness > 0, jnp.nan, reached.lower))
        best = keep(path.best, reached)
        # A loose price is nearer to the truth once its slack is taken off.
        costs = response.proved_costs if looseness else response.costs
        iterate, duality = lax.switch(
            jnp.where(is_open(best), jnp.where(path.age < starting_steps, jnp.int32(1), 2), 0),
            [
                lambda: (path.iterate, one),
                lambda: (_start(game, path, point.weights, response, rescales, own_sizes), one),
                lambda: _newton(game, path, point, response.prices, costs, factor),
            ],
        )
        idle = duality < _SPENT_DUALITY * tolerance
        idle &= ~(best.gap < _LITTLE_PROGRESS * path.best.gap)
        idle_steps = jnp.where(idle, path.idle_steps + 1, 0)
        idle_steps = jnp.where(jnp.isfinite(jnp.sum(iterate.primal)), idle_steps, _PATIENCE)
        far = (duality > _LAST_STRETCH * tolerance) & ~path.cautious
        loose = jnp.where(far, looseness * jnp.sqrt(jnp.minimum(duality, 1)), 0)

        # Long steps can crush light arms unevenly, and a cost may rest on their ratios.
        failed = (idle_steps >= _PATIENCE) | (best.steps >= start.steps + _BOLD_STEPS)
        again = failed & ~path.cautious & ~(best.gap <= tolerance / 2) & (best.upper < jnp.inf)
        again &= best.shortfall != Status.NOT_CERTIFIED.value
        going_on = iterate, loose, path.age + 1, idle_steps
        chosen = jax.tree.map(functools.partial(jnp.where, again), (rough(best), 0, 0, 0), going_on)
        return _CentralPath(best, path.cautious | again, memory, *chosen)

    def is_open(best: Solution) -> Array:
        return ~(best.gap <= aimed_gap) & jnp.any(exists)

    def unfinished(path: _CentralPath[Memory]) -> Array:
        steps = path.best.steps - start.steps
        return is_open(path.best) & (path.idle_steps < _PATIENCE) & (steps < MAX_STEPS)

    zero, bold = jnp.int32(0), jnp.array(False)
    first = _CentralPath(start, bold, memory, rough(start), looseness * one, zero, zero)
    last = lax.while_loop(unfinished, step, first)
    # With no piece, nothing refutes the answer, and the rate is infinite.
    best = last.best._replace(lower=jnp.where(jnp.any(exists), last.best.lower, jnp.inf))
    return best.stalled_if(last.idle_steps >= _PATIENCE)


def dense_factor(matrix: Array) -> Factor:
    """For a whole matrix `(K, K)`, of which only the lower triangle is read."""

    def factor(diagonal: Array) -> Callable[[Array], Array]:
        lower = lax.linalg.cholesky(matrix + jnp.diag(diagonal), symmetrize_input=False)
        return functools.partial(cho_solve, (lower, True))

    return factor


def _point_of(game: Game, path: _CentralPath[Memory]) -> NewtonPoint:
    now, size, dtype = path.iterate, game.mask.size, path.iterate.unit.dtype
    surplus = jnp.where(game.mask, now.primal[:size], 0)
    weights = game.least_weight + surplus * (game.spare_weight(dtype) / jnp.sum(surplus))
    mixture = jnp.where(game.pieces.exists, now.dual[size:], 0)
    stiffest = now.sizes[size:] * (_MOST_STIFFNESS * epsilon(dtype) ** -0.5)
    stiffness = jnp.minimum(mixture / now.primal[size:], stiffest)
    return NewtonPoint(weights, mixture, stiffness, now.unit, path.looseness, path.age == 0)


def _start(
    game: Game,
    path: _CentralPath[Memory],
    weights: Array,
    response: Response,
    rescales: bool,
    own_sizes: bool,
) -> _PrimalDual:
    """An iterate near the central path. If it `rescales`, the pieces cost about the same there.

    Each arm is scaled as its pieces would have to be. Their demands add in squares, as they do at
    the optimum for the best of some Gaussian arms.
    """
    (prices, costs, _), exists = response, game.pieces.exists
    needs = jnp.where(game.mask, path.iterate.primal[: weights.size], 0)
    if rescales:
        inverses = jnp.where(exists, 1 / costs, 0)
        demands = inverses * game.least(costs)
        parts = gather(weights, game.pieces.arms) * prices * inverses[:, None]
        # An arm that no piece has moved yet may still be needed, and a weight is slow to grow.
        needs *= jnp.maximum(jnp.sqrt(game.gains(parts**2, demands**2)), game.least(demands))
    elif own_sizes:
        # A rough start may have crushed an arm that is needed. The second start gives each arm a
        # part of the weight at which it would pay for a piece by itself.
        enough = game.least(costs) / game.gains(prices, exists.astype(costs.dtype))
        lifted = jnp.maximum(needs, _LIFT * jnp.sum(needs) * jnp.fmin(enough, 1 / weights.size))
        needs = jnp.where(path.cautious & game.mask, lifted, needs)
    needs *= 1 / jnp.sum(needs)
    surplus = game.spare_weight(needs.dtype) * needs
    costs = game.costs(game.least_weight + surplus, prices)
    unit = game.least(costs)
    slacks = costs * (1 / unit) - (1 - _START_MARGIN)
    # No piece's share can exceed this, or some arm would gain more than the value.
    shares = unit / jnp.max(prices, axis=1) if own_sizes else jnp.ones_like(costs)
    mixture = jnp.where(exists, shares / slacks, 0)
    gains = game.gains(prices, mixture) * (1 / unit)
    scale = (1 - _START_MARGIN) / jnp.sum(needs * gains)
    deficits = jnp.maximum(1 - scale * gains, _START_MARGIN)
    real = jnp.concatenate([game.mask, exists])
    pairs = (surplus, slacks), (deficits, scale * mixture), (surplus, scale * shares)
    primal, dual, sizes = (jnp.where(real, jnp.concatenate(pair), 1) for pair in pairs)
    return _PrimalDual(primal, dual, sizes, jnp.full_like(unit, 1 - _START_MARGIN), unit)


def _newton(
    game: Game,
    path: _CentralPath[Memory],
    point: NewtonPoint,
    prices: Array,
    costs: Array,
    factor: Factor,
) -> tuple[_PrimalDual, Array]:
    """The next iterate, and this one's mean product of a variable and its multiplier."""
    now, (weights, mixture, stiffness, *_) = path.iterate, point
    size, eps = weights.size, epsilon(weights)
    if game.pieces.joint is not None:  # The row that stands for the whole is all the matrix has.
        prices = jnp.where(game.pieces.exists[:, None], prices, 0)
    real = jnp.concatenate([game.mask, game.pieces.exists])
    levers, costs = weights * (1 / now.unit), costs * (1 / now.unit)
    per_primal, per_dual, products = 1 / now.primal, 1 / now.dual, now.primal * now.dual
    # The second term keeps the matrix definite where the best weights are not unique.
    barrier = weights * per_primal[:size] * now.dual[:size]
    barrier += eps**0.5 * now.primal[:size] / now.sizes[:size]
    solve = factor(jnp.where(game.mask, weights * barrier, 1))
    per_value = solve(levers * game.gains(prices, stiffness))
    shares = jnp.where(real, products / now.sizes, 0) * (1 / jnp.sum(real).astype(weights.dtype))
    duality = jnp.sum(shares)
    margin = jnp.clip(_MARGIN_A_ROOT * jnp.sqrt(duality), *_MARGINS)
    margin = jnp.where(path.cautious, _CAUTIOUS_MARGIN, margin)

    def direction(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Towards some products: first 0, and then what that step has shown to be within reach."""
        aims = state[0]
        shortfalls = now.value + aims[size:] * per_dual[size:] - costs
        gains = levers * game.gains(prices, mixture + stiffness * shortfalls)
        moves = solve(gains - weights * (1 - aims[:size] * per_primal[:size]))
        rise = -jnp.sum(weights * moves) / jnp.sum(weights * per_value)
        moves += rise * per_value
        mixing = stiffness * (shortfalls + rise - game.costs(levers * moves, prices))
        # Relative changes: of the weights and the mixture, and so of what each is multiplied with.
        solved = jnp.concatenate([weights * moves * per_primal[:size], mixing * per_dual[size:]])
        implied = aims * per_primal * per_dual - 1 - solved
        solved, implied = jnp.where(real, solved, 0), jnp.where(real, implied, 0)
        shrinkage = -jnp.min(jnp.minimum(solved, implied)) / (1 - margin)
        length = 1 / jnp.maximum(jnp.maximum(shrinkage, jnp.max(moves) / _MOST_GROWTH), 1)
        left = jnp.sum(shares * (1 + length * solved) * (1 + length * implied)) / duality
        target = jnp.maximum(jnp.clip(left**2, margin, 1) * duality, eps / 16)
        second_order = jnp.clip(length**2 * solved * implied, -_MOST_CORRECTION, _MOST_CORRECTION)
        aims = target * now.sizes - second_order * products
        return aims, length * solved, length * implied, length * rise

    zeros = jnp.zeros_like(products)
    _, solved, implied, rise = lax.fori_loop(0, 2, direction, (zeros, zeros, zeros, zeros[0]))
    primal = now.primal * (1 + jnp.concatenate([solved[:size], implied[size:]]))
    dual = now.dual * (1 + jnp.concatenate([implied[:size], solved[size:]]))
    return now._replace(primal=primal, dual=dual, value=now.value + rise), duality

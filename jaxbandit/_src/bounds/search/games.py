"""One step of each game inside Theorem 3's bound: the mixture's, and each alternative's oracle.

The bound is 1 / max_k sum_i q_i H(lambda_i) KL(mu_k, lambda_ik). Both its kinks, the maximum over
the arms and the minimum over pieces inside H, are smoothed by multipliers as in an augmented
Lagrangian, so nothing is annealed and no oracle is solved.

Rewards that switch have one such game for each cell and answer, in which the cell's corners take
the place of the arms. A third set of multipliers smooths the maximum over the games.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.bounds.alternatives import (
    by_arm,
    games_of,
    is_alternative,
    keeps_a_margin,
    made_valid,
    refutes,
)
from jaxbandit._src.bounds.search.variables import BoundSearch, SearchPoint
from jaxbandit._src.bounds.serialisation import by_inequalities
from jaxbandit._src.bounds.switches import Cells, Switches, cells_of
from jaxbandit._src.core.pytree import with_fields
from jaxbandit._src.games.game import Game, Response
from jaxbandit._src.games.projected_gradient import (
    GRADIENT_CLIP,
    MULTIPLIER_RATE,
    PENALTY,
    STEP_SIZE,
)
from jaxbandit._src.numerics.elementary import by_precision, dot, tiny
from jaxbandit._src.oracle.allocation_game import make_game
from jaxbandit._src.runtime.reductions import max_or_nan
from jaxbandit._src.tasks.task import Task, is_solved_by_regions

#: The penalty that smooths the maximum over the arms, and the step of its multipliers.
_SHARPNESS, _WEIGHT_RATE = 8.0, 0.25
_MIXTURE_RATE = 0.12
#: The least log-share, from which an arm or an alternative can soon come back, and that of none.
_LEAST_LOG_SHARE, _NO_SHARE = -14.0, -1e4


class AlternativeState(NamedTuple):
    """An alternative, its estimated and its proved difficulty, and its oracle's next iterate."""

    point: Array
    divergences: Array
    log_difficulty: Array
    safe_difficulty: Array
    usable: Array
    log_allocation: Array
    piece_multipliers: Array


class _GameStep(NamedTuple):
    """One game at the current point: the players' strategies, and their next multipliers."""

    weights: Array
    mixture: Array
    #: What each alternative pays against the weights, over what the mixture does.
    advantage: Array
    log_mixture: Array
    multipliers: Array


class GameGradients(NamedTuple):
    """All the games at the current point, as each alternative sees them.

    Attributes:
        of_divergences: the gradient of the logarithm of each alternative's cost.
        influence: `(M,)`, the part of the value that each alternative makes up.
        of_times: the gradient of the logarithm of the value in the switches' times.
        start: with the next mixtures and multipliers.
    """

    of_divergences: Array
    influence: Array
    of_times: Array | None
    start: SearchPoint
    bound: Array
    weights: Array
    mixture: Array
    spending: Array


def evaluate_alternative(
    search: BoundSearch,
    levels: Array,
    origin: Array,
    log_scale: Array,
    shape: Array,
    log_allocation: Array,
    multipliers: Array,
) -> AlternativeState:
    """One alternative, its difficulty, and the next values of its allocation and multipliers."""
    task, switching = search.task, search.switches is not None
    means = levels[0] if switching else levels
    scale = jnp.exp(log_scale)
    proxy = lax.stop_gradient(scale) * shape
    if search.fit is None:
        point = search.link.move_within(origin, scale * jnp.sinh(shape), proxy)
        point = made_valid(task, point)
    else:
        step = origin - means + scale * jnp.sinh(shape)
        point = search.link.move_together(means, search.fit.project(step))
    divergences = by_arm(task, task.family.kl(levels, point))
    if search.difficulty is None:
        log_difficulty, safe, log_allocation, multipliers = _allocate(
            task, point, log_allocation, multipliers
        )
    else:
        safe = jnp.asarray(search.difficulty(point), means.dtype)
        log_difficulty = jnp.log(safe)
    usable = is_alternative(task, means, point, search.fit, switching=switching) & (safe > 0)
    usable &= keeps_a_margin(task, means) & keeps_a_margin(task, point)
    if by_inequalities(task) and search.difficulty is None and not switching:
        usable &= refutes(task, point, means)
    usable &= jnp.isfinite(safe * max_or_nan(divergences) + log_difficulty)
    return AlternativeState(
        point, divergences, log_difficulty, safe, usable, log_allocation, multipliers
    )


def _allocate(
    task: Task, point: Array, log_allocation: Array, multipliers: Array
) -> tuple[Array, Array, Array, Array]:
    """A smooth estimate of log H, an upper bound on H, and one step towards the oracle."""
    game, response = _respond(task, point, jax.nn.softmax(log_allocation))
    exists = game.pieces.exists
    costs = jnp.where(exists, response.costs, 1)
    log_costs = jnp.log(costs)
    excess = lax.stop_gradient(log_costs - game.least(log_costs))
    shares = jax.nn.softmax(jnp.where(exists, multipliers - PENALTY * excess, -jnp.inf))

    # `ProjectedGradient`'s default step, with floors from which a far arm can soon come back.
    ascent = jnp.log(game.gains(response.prices, shares) / jnp.sum(shares * costs) + tiny(point))
    floor = by_precision(point, -14.0, -30.0)
    log_allocation = _floored_logits(
        log_allocation
        + STEP_SIZE * jnp.clip(jnp.nan_to_num(ascent), -GRADIENT_CLIP, GRADIENT_CLIP),
        floor,
    )
    multipliers = multipliers - MULTIPLIER_RATE * jnp.where(exists, jnp.minimum(excess, 1), 1)
    safe = 1 / game.least(response.costs - response.slack)
    return (
        -jnp.sum(shares * log_costs),
        safe,
        log_allocation,
        _floored_logits(multipliers, floor - 4),
    )


def _respond(task: Task, point: Array, weights: Array) -> tuple[Game, Response]:
    """The game at a point, and its response with a first derivative in that point."""
    mask = jnp.ones(len(point), bool)
    if not is_solved_by_regions(task):
        game = make_game(task, point, mask, None, setting="fixed_budget")
        return game, game.respond(weights)
    # By the envelope theorem the closest points may stand still, which is far less to compile.
    game = make_game(task, lax.stop_gradient(point), mask, None, setting="fixed_budget")
    closest, prices, slack = game.closest(game.row_weights(weights))
    moving = by_arm(task, task.family.kl(closest, point))
    prices += moving - lax.stop_gradient(moving)
    assert slack is not None
    return game, Response(prices, game.costs(weights, prices), slack)


def _play(
    payoffs: Array, usable: Array, log_mixture: Array, multipliers: Array, ease: Array | int = 0
) -> _GameStep:
    """One step in the game `(M, V)`. Each alternative's log-share is lowered by its `ease`."""
    mixture = jax.nn.softmax(jnp.where(usable, log_mixture - ease, _NO_SHARE))
    weights, multipliers = _smooth_maximum(jnp.sum(mixture[:, None] * payoffs, axis=0), multipliers)
    costs = jnp.sum(weights * payoffs, axis=1)
    advantage = costs / jnp.sum(mixture * costs)
    log_mixture -= _MIXTURE_RATE * jnp.clip(jnp.log(advantage), -1, 1)
    log_mixture = _floored_logits(jnp.where(usable, log_mixture, _NO_SHARE), _LEAST_LOG_SHARE)
    return _GameStep(weights, mixture, advantage, log_mixture, multipliers)


def _smooth_maximum(loads: Array, multipliers: Array) -> tuple[Array, Array]:
    """Weights on the largest of some loads, and the next multipliers."""
    log_loads = jnp.log(jnp.maximum(loads / loads.max(), 1e-2))
    weights = jax.nn.softmax(multipliers + _SHARPNESS * log_loads)
    return weights, _floored_logits(multipliers + _WEIGHT_RATE * log_loads, _LEAST_LOG_SHARE)


def step_one_game(start: SearchPoint, found: AlternativeState) -> GameGradients:
    """Theorem 3's game, of the arms against the alternatives."""
    usable, divergences = found.usable, found.divergences
    payoffs = divergences * jnp.where(usable, jnp.exp(found.log_difficulty), 1)[:, None]
    play = _play(payoffs, usable, start.alternatives.log_mixture, start.arm_multipliers)
    slopes = play.weights / jnp.sum(play.weights * divergences, axis=1, keepdims=True)
    safe = jnp.where(usable, play.mixture * found.safe_difficulty, 0)
    bound = 1 / max_or_nan(jnp.sum(safe[:, None] * divergences, axis=0))
    alternatives = start.alternatives._replace(log_mixture=play.log_mixture)
    start = start._replace(alternatives=alternatives, arm_multipliers=play.multipliers)
    influence, spending = play.mixture * play.advantage, slopes * divergences
    return GameGradients(
        slopes, influence, None, start, bound, play.weights, play.mixture, spending
    )


def step_all_games(
    task: Task, start: SearchPoint, found: AlternativeState, means: Array, switches: Switches
) -> GameGradients:
    """A game for each cell and answer, of the cell's corners against the alternatives."""
    usable, size = found.usable, len(found.usable)

    def pulls_at(times: Array) -> tuple[Array, Cells]:
        cells = cells_of(with_fields(switches, times=times), means.size)
        return cells.pulls, cells

    _, to_times, cells = jax.vjp(pulls_at, switches.times, has_aux=True)
    needed, wrong = games_of(task, means, found.point, cells.exists)
    wrong &= usable
    difficulties = jnp.where(usable, jnp.exp(found.log_difficulty), 1)
    slopes = found.divergences * difficulties[:, None, None]
    payoffs = jnp.maximum(cells.costs(slopes), tiny(slopes) ** 0.25)
    # An alternative may be so dear in a cell that even the least share would drown the rest.
    ease = jnp.log1p(payoffs.max(axis=-1))
    log_mixture = jnp.moveaxis(start.alternatives.log_mixture, 0, -1)
    play = jax.vmap(jax.vmap(_play, (None, 0, 0, 0, None)), (0, None, 0, 0, 0))(
        payoffs, wrong, log_mixture, start.arm_multipliers, ease
    )
    served = needed & wrong.any(axis=-1)
    loads = dot(play.mixture, payoffs)
    values = jnp.sum(play.weights * loads, axis=-1)
    assert start.game_multipliers is not None
    shares, multipliers = _smooth_maximum(
        jnp.where(served, values, 0).ravel(), start.game_multipliers.ravel()
    )
    parts = jnp.where(served[..., None] & wrong, play.mixture * play.advantage, 0)
    stakes = shares.reshape(*values.shape, 1) * parts
    # An idle alternative is drawn to the games that it comes nearest to entering.
    aims = stakes / jnp.clip(play.advantage, 1, 1e3) ** 3
    aims /= jnp.maximum(aims.sum(axis=(0, 1)), tiny(aims))
    paid = play.advantage * values[..., None]

    def pulls_for(stakes: Array) -> Array:
        return dot((stakes / paid).mT, play.weights)

    of_slopes = jnp.einsum("cmv,cvjk->mjk", pulls_for(aims), cells.pulls, precision="highest")
    (of_times,) = to_times(
        jnp.einsum("cmv,mjk->cvjk", pulls_for(stakes), slopes, precision="highest")
    )
    caution = jnp.where(usable, found.safe_difficulty / difficulties, 1)
    dearest = max_or_nan(dot(play.mixture * caution, payoffs), -1)
    bound = 1 / max_or_nan(jnp.where(served, dearest, jnp.where(needed, jnp.inf, 0)))
    start = start._replace(
        alternatives=start.alternatives._replace(log_mixture=jnp.moveaxis(play.log_mixture, -1, 0)),
        arm_multipliers=play.multipliers,
        game_multipliers=multipliers.reshape(values.shape),
    )
    parts = parts.reshape(-1, size).T
    spending = parts / jnp.maximum(parts.sum(axis=1, keepdims=True), tiny(parts))
    of_divergences, influence = of_slopes * difficulties[:, None, None], stakes.sum(axis=(0, 1))
    no_weights = jnp.zeros_like(means)
    return GameGradients(
        of_divergences, influence, of_times, start, bound, no_weights, parts.max(axis=1), spending
    )


def _floored_logits(logits: Array, floor: float) -> Array:
    return jnp.maximum(jnp.nan_to_num(logits - logits.max()), floor)

"""Gradient descent on Theorem 3's bound, for one start.

The bound is 1 / max_k sum_i q_i H(lambda_i) KL(mu_k, lambda_ik). Both its kinks, the maximum over
the arms and the minimum over pieces inside H, are smoothed by multipliers as in an augmented
Lagrangian, so nothing is annealed and no oracle is solved: each step also takes one
projected-gradient step on every allocation. Adam moves each alternative towards the best response
to the current weights whether or not the mixture uses it yet, which is column generation.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbandit._src.bounds.alternatives import is_alternative, is_instance, keeps_a_margin
from jaxbandit._src.bounds.search.variables import (
    Candidate,
    Placement,
    Problem,
    Start,
    bounded_move,
    confine,
    confine_alternatives,
    instance_of,
    no_candidate,
    straight_move,
    suited_to_a_trial,
)
from jaxbandit._src.games.projected_gradient import (
    GRADIENT_CLIP,
    MULTIPLIER_RATE,
    PENALTY,
    STEP_SIZE,
)
from jaxbandit._src.kernels.choice import Compiler
from jaxbandit._src.numerics.elementary import by_precision, tiny
from jaxbandit._src.oracle.allocation_game import make_game
from jaxbandit._src.tasks.instances import restricts_instances
from jaxbandit._src.tasks.task import Task

_ADAM = optax.scale_by_adam(b1=0.8, b2=0.98, eps=1e-8)
#: The penalty that smooths the maximum over the arms, and the step of its multipliers.
_SHARPNESS, _WEIGHT_RATE = 8.0, 0.25
_MIXTURE_RATE = 0.12
#: The least log-share, from which an arm or an alternative can soon come back, and that of none.
_LEAST_LOG_SHARE, _NO_SHARE = -14.0, -1e4
#: The logarithms of scales have farther to go than the other variables, so they move faster.
_SCALE_SPEED = 5.0
_FINAL_RATE = 1e-6
_WARM_UP_STEPS = 40
_TRIAL_STEPS = 2 * _WARM_UP_STEPS + 3


class _Evaluation(NamedTuple):
    point: Array
    divergences: Array
    log_difficulty: Array
    safe_difficulty: Array
    usable: Array
    log_allocation: Array
    piece_multipliers: Array


def descend(
    problem: Problem, start: Start, rate: Array, num_steps: Array | int, moves_boundary: bool
) -> tuple[Start, Candidate]:
    """Take `num_steps` steps, at a learning rate that falls from `rate` to almost 0.

    `moves_boundary` says whether the boundary point may move.
    """
    num_arms = start.arm_multipliers.size
    return _compiler(moves_boundary)(problem, start, rate, num_steps, num_arms=num_arms)


@functools.cache
def _compiler(moves_boundary: bool) -> Compiler[tuple[Start, Candidate]]:
    function = functools.partial(_descend, moves_boundary=moves_boundary)
    return Compiler(function, fuse_products=True, for_trial=_for_trial)


def _for_trial(problem: Problem, start: Start, rate: Any, num_steps: Any) -> tuple[Any, ...]:
    """A few small steps, over which rounding errors do not grow."""
    return *suited_to_a_trial(problem, start), rate / 100, np.full_like(num_steps, _TRIAL_STEPS)


def _descend(
    problem: Problem, start: Start, rate: Array, num_steps: Array, moves_boundary: bool
) -> tuple[Start, Candidate]:
    dtype = start.arm_multipliers.dtype

    def step(index: Array, carry: tuple) -> tuple:
        start, moments, kept = carry
        # The multipliers settle before the points move, and again after.
        progress = (index - _WARM_UP_STEPS).astype(dtype) / (num_steps - 2 * _WARM_UP_STEPS)
        decay = (1 - progress) ** 2
        size = jnp.where((progress < 0) | (progress >= 1), 0, rate * decay + _FINAL_RATE)
        start, moments, found = _step(problem, start, moments, size, moves_boundary)
        if restricts_instances(problem.task):
            # No gradient shows the edge of the valid instances, so a step may leave them for good.
            found = jax.tree.map(
                functools.partial(jnp.where, found.bound >= kept.bound), found, kept
            )
        return start, moments, found

    moments = _ADAM.init(_variables(start))
    start, _, candidate = lax.fori_loop(0, num_steps, step, (start, moments, no_candidate(start)))
    return start, candidate


def _variables(start: Start) -> tuple[Array, ...]:
    placement, alternatives, _ = start
    own = (placement.shift, placement.log_gaps) if isinstance(placement, Placement) else ()
    return (alternatives.log_scales, alternatives.shapes, *own)


def _step(
    problem: Problem, start: Start, moments: optax.OptState, rate: Array, moves_boundary: bool
) -> tuple[Start, optax.OptState, Candidate]:
    placement, alternatives, multipliers = start
    chart, task = problem.chart, problem.task
    means, to_placement = jax.vjp(lambda p: instance_of(problem, p), placement)

    def origins(means: Array) -> Array:
        return jnp.where(alternatives.pinned, alternatives.crossings, means)

    def evaluate(copies: Array, log_scales: Array, shapes: Array) -> tuple[tuple, _Evaluation]:
        state = alternatives.log_allocations, alternatives.piece_multipliers
        found = jax.vmap(_evaluate, (None, 0, 0, 0, 0, 0, 0))(
            problem, copies, origins(copies), log_scales, shapes, *state
        )
        return (found.divergences, found.log_difficulty), found

    # Each alternative has its own copy of the means, so one pass gives all their gradients apart.
    copies = jnp.broadcast_to(means, alternatives.shapes.shape)
    _, pull_back, found = jax.vjp(evaluate, copies, *_variables(start)[:2], has_aux=True)
    usable = found.usable
    divergences = jnp.where(usable[:, None], found.divergences, 1)
    payoffs = divergences * jnp.where(usable, jnp.exp(found.log_difficulty), 1)[:, None]
    mixture = jax.nn.softmax(jnp.where(usable, alternatives.log_mixture, _NO_SHARE))
    loads = jnp.sum(mixture[:, None] * payoffs, axis=0)
    log_loads = jnp.log(jnp.maximum(loads / loads.max(), 1e-2))
    weights = jax.nn.softmax(multipliers + _SHARPNESS * log_loads)
    costs = jnp.sum(weights * payoffs, axis=1)
    advantage = costs / jnp.sum(mixture * costs)

    of_divergences = weights / jnp.sum(weights * divergences, axis=1, keepdims=True)
    gradients = pull_back((of_divergences, jnp.ones_like(costs)))
    of_means, of_scales, of_shapes = (_finite_rows(usable, value) for value in gradients)
    gradient: tuple[Array, ...] = (of_scales, of_shapes)
    if isinstance(placement, Placement):
        (total,) = to_placement(jnp.sum((mixture * advantage)[:, None] * of_means, axis=0))
        gradient += (total.shift * moves_boundary, total.log_gaps)
    updates, moments = _ADAM.update(jax.tree.map(_clipped, gradient), moments)
    speeds = (_SCALE_SPEED, 1.0, 1.0, _SCALE_SPEED)
    log_scales, shapes, *own = (
        value - rate * speed * update
        for value, speed, update in zip(_variables(start), speeds, updates, strict=False)
    )
    if isinstance(placement, Placement):
        placement = confine(problem, placement._replace(shift=own[0], log_gaps=own[1]))
    log_scales, shapes = confine_alternatives(chart, origins(means), log_scales, shapes)

    log_mixture = alternatives.log_mixture - _MIXTURE_RATE * jnp.clip(jnp.log(advantage), -1, 1)
    log_mixture = _floored_logits(jnp.where(usable, log_mixture, _NO_SHARE), _LEAST_LOG_SHARE)
    alternatives = alternatives._replace(
        log_scales=log_scales,
        shapes=shapes,
        log_mixture=log_mixture,
        log_allocations=found.log_allocation,
        piece_multipliers=found.piece_multipliers,
    )
    multipliers = _floored_logits(multipliers + _WEIGHT_RATE * log_loads, _LEAST_LOG_SHARE)

    safe = jnp.where(usable, mixture * found.safe_difficulty, 0)
    bound = 1 / jnp.max(jnp.sum(safe[:, None] * divergences, axis=0))
    proves = usable.any() & jnp.isfinite(bound) & is_instance(task, means)
    allocations = jax.nn.softmax(start.alternatives.log_allocations)
    bound, spending = jnp.where(proves, bound, 0), of_divergences * divergences
    candidate = Candidate(
        bound,
        means,
        weights,
        found.point,
        mixture,
        allocations,
        found.safe_difficulty,
        usable,
        spending,
    )
    return Start(placement, alternatives, multipliers), moments, candidate


def _evaluate(
    problem: Problem,
    means: Array,
    origin: Array,
    log_scale: Array,
    shape: Array,
    log_allocation: Array,
    multipliers: Array,
) -> _Evaluation:
    """One alternative, its difficulty, and the next values of its allocation and multipliers."""
    task = problem.task
    scale = jnp.exp(log_scale)
    proxy = lax.stop_gradient(scale) * shape
    if problem.span is None:
        point = bounded_move(problem.chart, origin, scale * jnp.sinh(shape), proxy)
    else:
        point = straight_move(problem.chart, means, problem.span.fit(scale * jnp.sinh(shape)))
    divergences = task.family.kl(means, point)
    if problem.difficulty is None:
        log_difficulty, safe, log_allocation, multipliers = _allocate(
            task, point, log_allocation, multipliers
        )
    else:
        safe = jnp.asarray(problem.difficulty(point), means.dtype)
        log_difficulty = jnp.log(safe)
    usable = is_alternative(task, means, point, problem.span) & (safe > 0)
    usable &= keeps_a_margin(task, means) & keeps_a_margin(task, point)
    usable &= jnp.isfinite(safe * divergences.max() + log_difficulty)
    return _Evaluation(
        point, divergences, log_difficulty, safe, usable, log_allocation, multipliers
    )


def _allocate(
    task: Task, point: Array, log_allocation: Array, multipliers: Array
) -> tuple[Array, Array, Array, Array]:
    """A smooth estimate of log H, an upper bound on H, and one step towards the oracle."""
    game = make_game(task, point, jnp.ones(point.shape, bool), None, setting="fixed_budget")
    exists, response = game.pieces.exists, game.respond(jax.nn.softmax(log_allocation))
    costs = jnp.where(exists, response.costs, 1)
    log_costs = jnp.log(costs)
    excess = lax.stop_gradient(log_costs - game.least(log_costs))
    shares = jax.nn.softmax(jnp.where(exists, multipliers - PENALTY * excess, -jnp.inf))

    # `ProjectedGradient`'s default step, with floors from which a far arm can soon come back.
    ascent = jnp.log(game.gains(response.prices, shares) / jnp.sum(shares * costs) + tiny(point))
    floor = by_precision(point, -14.0, -30.0)
    log_allocation = _floored_logits(log_allocation + STEP_SIZE * _clipped(ascent), floor)
    multipliers = multipliers - MULTIPLIER_RATE * jnp.where(exists, jnp.minimum(excess, 1), 1)
    safe = 1 / game.least(response.costs - response.slack)
    return (
        -jnp.sum(shares * log_costs),
        safe,
        log_allocation,
        _floored_logits(multipliers, floor - 4),
    )


def _floored_logits(logits: Array, floor: float) -> Array:
    return jnp.maximum(jnp.nan_to_num(logits - logits.max()), floor)


def _finite_rows(usable: Array, values: Array) -> Array:
    rows = usable.reshape(usable.shape + (1,) * (values.ndim - 1))
    return jnp.where(rows & jnp.isfinite(values), values, 0)


def _clipped(gradient: Array) -> Array:
    """One huge gradient, as next to the boundary, would freeze Adam for hundreds of steps."""
    return jnp.clip(jnp.nan_to_num(gradient), -GRADIENT_CLIP, GRADIENT_CLIP)

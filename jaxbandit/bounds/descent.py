"""Gradient descent on Theorem 3's bound, for one start.

The bound is 1 / max_k sum_i q_i H(lambda_i) KL(mu_k, lambda_ik). Both its kinks, the maximum over
the arms and the minimum over pieces inside H, are smoothed by multipliers as in an augmented
Lagrangian, so nothing is annealed and no oracle is solved: each step also takes one
projected-gradient step on every allocation. Adam moves each alternative towards the best response
to the current weights whether or not the mixture uses it yet, which is column generation.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbandit._numerics import by_precision, tiny
from jaxbandit._pytree import Node, static_field
from jaxbandit.bounds.chart import Chart
from jaxbandit.tasks import Task

Difficulty = Callable[[Array], Array]

_ADAM = optax.scale_by_adam(b1=0.8, b2=0.98, eps=1e-8)
_SHARPNESS = 8.0
_WEIGHT_RATE = 0.25
_MIXTURE_RATE = 0.12
_LEAST_LOG_SHARE = -14.0
_SCALE_SPEED = 5.0
_FINAL_RATE = 1e-4
_WARM_UP_STEPS = 40


class Problem(Node):
    """What is searched: a task with one instance's parameters, a range and a difficulty."""

    task: Task
    chart: Chart
    difficulty: Difficulty | None = static_field()


class Placement(NamedTuple):
    """An instance: arm k lies a step of sides[k] * exp(log_gaps[k]) from a point of the boundary.

    That point is `anchor`, `(K,)`, moved by a common step of sinh(`drift`).
    """

    anchor: Array
    sides: Array
    drift: Array
    log_gaps: Array


class Columns(NamedTuple):
    """M alternatives: arm k lies a step of exp(log_scales[i]) * sinh(shapes[i, k]) from mu_k."""

    log_scales: Array
    shapes: Array
    log_mixture: Array
    log_allocations: Array
    piece_multipliers: Array


class Start(NamedTuple):
    """One start of the search. `placement` is the means themselves where they are not searched."""

    placement: Placement | Array
    columns: Columns
    arm_multipliers: Array


class Candidate(NamedTuple):
    """A start read as a proof of `bound`. Alternatives that are not `usable` have no share.

    `spending[i, k]` is the part of alternative i's cost that arm k pays.
    """

    bound: Array
    means: Array
    weights: Array
    alternatives: Array
    mixture: Array
    allocations: Array
    usable: Array
    spending: Array


class _Column(NamedTuple):
    point: Array
    divergences: Array
    log_difficulty: Array
    safe_difficulty: Array
    usable: Array
    log_allocation: Array
    piece_multipliers: Array


def instance_of(chart: Chart, placement: Placement | Array) -> Array:
    """The means `(K,)` of a placement."""
    if not isinstance(placement, Placement):
        return placement
    anchor = _bounded_move(chart, placement.anchor, jnp.sinh(placement.drift))
    return _bounded_move(chart, anchor, placement.sides * jnp.exp(placement.log_gaps))


def is_alternative(task: Task, means: Array, point: Array) -> Array:
    """Whether `point`, `(K,)`, has one answer, and another than `means`."""
    mask = jnp.ones(means.shape, bool)
    differs = jnp.any(task.answer(point, mask) != task.answer(means, mask))
    return differs & ~task.is_tied(point, mask) & jnp.all(task.family.contains(point))


def descend(
    problem: Problem, start: Start, rate: Array, num_steps: Array, drifts: bool
) -> tuple[Start, Candidate]:
    """Take `num_steps` steps, at a learning rate that falls from `rate` to almost 0.

    `drifts` says whether the boundary point may move.
    """
    dtype = start.arm_multipliers.dtype

    def step(index: Array, carry: tuple) -> tuple:
        start, moments, _ = carry
        # The multipliers settle before the points move, and again after.
        progress = (index - _WARM_UP_STEPS).astype(dtype) / (num_steps - 2 * _WARM_UP_STEPS)
        decay = (1 - progress) ** 2
        size = jnp.where((progress < 0) | (progress >= 1), 0, rate * decay + _FINAL_RATE)
        return _step(problem, start, moments, size, drifts)

    moments = _ADAM.init(_variables(start))
    start, _, candidate = lax.fori_loop(0, num_steps, step, (start, moments, no_candidate(start)))
    return start, candidate


def no_candidate(start: Start) -> Candidate:
    """A candidate of the right shapes that proves nothing. `start` may be a batch of shapes."""
    arms, columns, table = (
        jnp.zeros(like.shape, like.dtype)
        for like in (start.arm_multipliers, start.columns.log_scales, start.columns.shapes)
    )
    return Candidate(arms[..., 0], arms, arms, table, columns, table, columns > 0, table)


def _variables(start: Start) -> tuple[Array, ...]:
    placement, columns, _ = start
    own = (placement.drift, placement.log_gaps) if isinstance(placement, Placement) else ()
    return (columns.log_scales, columns.shapes, *own)


def _step(
    problem: Problem, start: Start, moments: optax.OptState, rate: Array, drifts: bool
) -> tuple[Start, optax.OptState, Candidate]:
    placement, columns, multipliers = start
    chart, task = problem.chart, problem.task
    means, to_placement = jax.vjp(lambda p: instance_of(chart, p), placement)

    def evaluate(copies: Array, log_scales: Array, shapes: Array) -> tuple[tuple, _Column]:
        state = columns.log_allocations, columns.piece_multipliers
        found = jax.vmap(_column, (None, 0, 0, 0, 0, 0))(
            problem, copies, log_scales, shapes, *state
        )
        return (found.divergences, found.log_difficulty), found

    # Each alternative has its own copy of the means, so one pass gives all their gradients apart.
    copies = jnp.broadcast_to(means, columns.shapes.shape)
    _, pull_back, found = jax.vjp(evaluate, copies, *_variables(start)[:2], has_aux=True)
    usable = found.usable
    divergences = jnp.where(usable[:, None], found.divergences, 1)
    payoffs = divergences * jnp.where(usable, jnp.exp(found.log_difficulty), 1)[:, None]
    mixture = jax.nn.softmax(jnp.where(usable, columns.log_mixture, -1e4))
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
        gradient += (total.drift * drifts, total.log_gaps)
    updates, moments = _ADAM.update(jax.tree.map(_tamed, gradient), moments)
    speeds = (_SCALE_SPEED, 1.0, 1.0, _SCALE_SPEED)
    log_scales, shapes, *own = (
        value - rate * speed * update
        for value, speed, update in zip(_variables(start), speeds, updates, strict=False)
    )
    if isinstance(placement, Placement):
        placement = confine(chart, placement._replace(drift=own[0], log_gaps=own[1]))
    log_scales, shapes = _confine_columns(chart, means, log_scales, shapes)

    log_mixture = columns.log_mixture - _MIXTURE_RATE * jnp.clip(jnp.log(advantage), -1, 1)
    log_mixture = _rebased(jnp.where(usable, log_mixture, -1e4), _LEAST_LOG_SHARE)
    columns = Columns(
        log_scales, shapes, log_mixture, found.log_allocation, found.piece_multipliers
    )
    multipliers = _rebased(multipliers + _WEIGHT_RATE * log_loads, _LEAST_LOG_SHARE)

    safe = jnp.where(usable, mixture * found.safe_difficulty, 0)
    bound = 1 / jnp.max(jnp.sum(safe[:, None] * divergences, axis=0))
    proves = usable.any() & jnp.isfinite(bound) & ~task.is_tied(means, jnp.ones(means.shape, bool))
    allocations = jax.nn.softmax(start.columns.log_allocations)
    bound, spending = jnp.where(proves, bound, 0), of_divergences * divergences
    candidate = Candidate(
        bound, means, weights, found.point, mixture, allocations, usable, spending
    )
    return Start(placement, columns, multipliers), moments, candidate


def _column(
    problem: Problem,
    means: Array,
    log_scale: Array,
    shape: Array,
    log_allocation: Array,
    multipliers: Array,
) -> _Column:
    """One alternative, its difficulty, and the next values of its allocation and multipliers."""
    task = problem.task
    scale = jnp.exp(log_scale)
    handle = lax.stop_gradient(scale) * shape
    point = _bounded_move(problem.chart, means, scale * jnp.sinh(shape), handle)
    divergences = task.family.kl(means, point)
    if problem.difficulty is None:
        log_difficulty, safe, log_allocation, multipliers = _allocate(
            task, point, log_allocation, multipliers
        )
    else:
        safe = jnp.asarray(problem.difficulty(point), means.dtype)
        log_difficulty = jnp.log(safe)
    usable = is_alternative(task, means, point) & (safe > 0)
    usable &= jnp.isfinite(safe * divergences.max() + log_difficulty)
    return _Column(point, divergences, log_difficulty, safe, usable, log_allocation, multipliers)


def _allocate(
    task: Task, point: Array, log_allocation: Array, multipliers: Array
) -> tuple[Array, Array, Array, Array]:
    """A smooth estimate of log H, an upper bound on H, and one step towards the oracle."""
    mask = jnp.ones(point.shape, bool)
    pieces = task.pieces(lax.stop_gradient(point), mask)
    weights = jax.nn.softmax(log_allocation)[pieces.arms]
    closest = task.closest(point, mask, pieces.arms, weights, "fixed_budget")
    costs = jnp.sum(weights * closest.divergences, axis=-1)
    if pieces.joint is not None:
        costs = jnp.where(pieces.joint, costs.sum(), costs)
    costs = jnp.where(pieces.exists, costs, 1)
    proved = costs if closest.slack is None else costs - closest.slack
    least = jnp.min(jnp.where(pieces.exists, proved, jnp.inf))
    log_costs = jnp.log(costs)
    excess = lax.stop_gradient(log_costs - jnp.min(jnp.where(pieces.exists, log_costs, jnp.inf)))
    shares = jax.nn.softmax(jnp.where(pieces.exists, multipliers - 3 * excess, -jnp.inf))
    log_rate = jnp.sum(shares * log_costs)

    rows = shares if pieces.joint is None else jnp.where(pieces.joint, 1, shares)
    slopes = jnp.zeros_like(point).at[pieces.arms].add(rows[:, None] * closest.divergences)
    ascent = jnp.log(slopes / jnp.sum(shares * costs) + tiny(point))
    floor = by_precision(point, -14.0, -30.0)
    log_allocation = _rebased(log_allocation + 0.25 * jnp.clip(ascent, -4, 4), floor)
    multipliers = multipliers - 0.75 * jnp.where(pieces.exists, jnp.minimum(excess, 1), 1)
    return -log_rate, 1 / least, log_allocation, _rebased(multipliers, floor - 4)


def _bounded_move(chart: Chart, mean: Array, step: Array, handle: Array | None = None) -> Array:
    """Move, and stop at the ends of the range. There the gradient goes to `handle` alone, which
    keeps the shared variables' gradients exact and still lets the arm come back."""
    lowest, highest = chart.room(lax.stop_gradient(mean))
    free = (step >= lowest) & (step <= highest)
    held = lax.stop_gradient(jnp.clip(step, lowest, highest))
    handle = step if handle is None else handle
    step = jnp.where(free, step, held + (handle - lax.stop_gradient(handle)))
    end = chart.move(jnp.where(free, mean, lax.stop_gradient(mean)), step)
    return lax.stop_gradient(jnp.clip(end, chart.low, chart.high)) + (end - lax.stop_gradient(end))


def confine(chart: Chart, placement: Placement) -> Placement:
    """Keep the boundary point inside the range, and the gaps between the resolution and the ends."""
    lowest, highest = chart.room(placement.anchor)
    drift = jnp.clip(jnp.sinh(placement.drift), 0.999 * lowest.max(), 0.999 * highest.min())
    anchor = chart.move(placement.anchor, drift)
    lowest, highest = chart.room(anchor)
    widest = jnp.log(jnp.where(placement.sides > 0, highest, -lowest))
    log_gaps = jnp.clip(placement.log_gaps, jnp.log(chart.resolution(anchor)), widest + 0.01)
    return placement._replace(drift=jnp.arcsinh(drift), log_gaps=log_gaps)


def _confine_columns(
    chart: Chart, means: Array, log_scales: Array, shapes: Array
) -> tuple[Array, Array]:
    lowest, highest = chart.room(means)
    log_scales = jnp.minimum(log_scales, jnp.log(jnp.max(highest - lowest)))
    scales, steps = jnp.exp(log_scales)[:, None], jnp.sinh(shapes)
    # Shrinking by a few percent a step holds an arm just past the end, with no logarithm to pay.
    outside = (scales * steps < 1.05 * lowest) | (scales * steps > 1.05 * highest)
    return log_scales, jnp.where(outside, 0.97 * shapes, shapes)


def _rebased(logits: Array, floor: float) -> Array:
    return jnp.maximum(jnp.nan_to_num(logits - logits.max()), floor)


def _finite_rows(usable: Array, values: Array) -> Array:
    rows = usable.reshape(usable.shape + (1,) * (values.ndim - 1))
    return jnp.where(rows & jnp.isfinite(values), values, 0)


def _tamed(gradient: Array) -> Array:
    """One huge gradient, as next to the boundary, would freeze Adam for hundreds of steps."""
    return jnp.clip(jnp.nan_to_num(gradient), -4, 4)

"""What the search varies, and how those variables become means."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.bounds.search.chart import Chart
from jaxbandit._src.core.pytree import Node, static_field
from jaxbandit._src.tasks.task import Task

Difficulty = Callable[[Array], Array]


class Problem(Node):
    """What is searched: a task with one instance's parameters, a range and a difficulty."""

    task: Task
    chart: Chart
    difficulty: Difficulty | None = static_field()


class Placement(NamedTuple):
    """An instance: arm k lies a step of sides[k] * exp(log_gaps[k]) from a point of the boundary.

    That point is `anchor`, `(K,)`, moved by a common step of sinh(`shift`).
    """

    anchor: Array
    sides: Array
    shift: Array
    log_gaps: Array


class Alternatives(NamedTuple):
    """M alternatives: arm k lies a step of exp(log_scales[i]) * sinh(shapes[i, k]) from mu_k.

    Where `pinned[i, k]`, that step is taken from `crossings[i, k]`, a point of the boundary,
    instead. An instance far from the boundary can then have alternatives just across it.
    """

    pinned: Array
    crossings: Array
    log_scales: Array
    shapes: Array
    log_mixture: Array
    log_allocations: Array
    piece_multipliers: Array


class Start(NamedTuple):
    """One start of the search. `placement` is the means themselves where they are not searched."""

    placement: Placement | Array
    alternatives: Alternatives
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
    difficulties: Array
    usable: Array
    spending: Array


def no_candidate(start: Start) -> Candidate:
    """A candidate of the right shapes that proves nothing. `start` may be a batch of shapes."""
    arms, rows, table = (
        jnp.zeros(like.shape, like.dtype)
        for like in (
            start.arm_multipliers,
            start.alternatives.log_scales,
            start.alternatives.shapes,
        )
    )
    return Candidate(arms[..., 0], arms, arms, table, rows, table, rows, rows > 0, table)


def instance_of(chart: Chart, placement: Placement | Array) -> Array:
    """The means `(K,)` of a placement."""
    if not isinstance(placement, Placement):
        return placement
    anchor = bounded_move(chart, placement.anchor, jnp.sinh(placement.shift))
    return bounded_move(chart, anchor, placement.sides * jnp.exp(placement.log_gaps))


def is_alternative(task: Task, means: Array, point: Array) -> Array:
    """Whether `point`, `(K,)`, has one answer, and another than `means`."""
    mask = jnp.ones(means.shape, bool)
    differs = jnp.any(task.answer(point, mask) != task.answer(means, mask))
    return differs & ~task.is_tied(point, mask) & jnp.all(task.family.contains(point))


def bounded_move(chart: Chart, mean: Array, step: Array, proxy: Array | None = None) -> Array:
    """Move, and stop at the ends of the range. There the gradient goes to `proxy` alone, which
    keeps the shared variables' gradients exact and still lets the arm come back."""
    lowest, highest = chart.room(lax.stop_gradient(mean))
    free = (step >= lowest) & (step <= highest)
    held = lax.stop_gradient(jnp.clip(step, lowest, highest))
    proxy = step if proxy is None else proxy
    step = jnp.where(free, step, held + (proxy - lax.stop_gradient(proxy)))
    end = chart.move(jnp.where(free, mean, lax.stop_gradient(mean)), step)
    return lax.stop_gradient(jnp.clip(end, chart.low, chart.high)) + (end - lax.stop_gradient(end))


def confine(chart: Chart, placement: Placement) -> Placement:
    """Keep the boundary point in the range, and the gaps between the resolution and the ends."""
    lowest, highest = chart.room(placement.anchor)
    # Just short of the ends, so that the gaps on both sides keep some room.
    shift = jnp.clip(jnp.sinh(placement.shift), 0.999 * lowest.max(), 0.999 * highest.min())
    anchor = chart.move(placement.anchor, shift)
    lowest, highest = chart.room(anchor)
    widest = jnp.log(jnp.where(placement.sides > 0, highest, -lowest))
    log_gaps = jnp.clip(placement.log_gaps, jnp.log(chart.resolution(anchor)), widest + 0.01)
    return placement._replace(shift=jnp.arcsinh(shift), log_gaps=log_gaps)


def confine_alternatives(
    chart: Chart, origins: Array, log_scales: Array, shapes: Array
) -> tuple[Array, Array]:
    """Keep the alternatives' variables from drifting far past the ends of the range."""
    lowest, highest = chart.room(origins)
    log_scales = jnp.minimum(log_scales, jnp.log(jnp.max(highest - lowest)))
    scales, steps = jnp.exp(log_scales)[:, None], jnp.sinh(shapes)
    # Shrinking by a few percent a step holds an arm just past the end, with no logarithm to pay.
    outside = (scales * steps < 1.05 * lowest) | (scales * steps > 1.05 * highest)
    return log_scales, jnp.where(outside, 0.97 * shapes, shapes)

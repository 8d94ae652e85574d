"""The answer of the empirical means, with every tie broken at random."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.choice import by_arm, pick_largest, pick_top
from jaxbandit._src.numerics.elementary import epsilon
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.tasks.best_arm import BestArm
from jaxbandit._src.tasks.half_space import HalfSpace
from jaxbandit._src.tasks.positivity import Positivity
from jaxbandit._src.tasks.task import Task
from jaxbandit._src.tasks.thresholding import Thresholding
from jaxbandit._src.tasks.top_m import TopM


def empirical_answer(task: Task, mask: Array, history: History, random: Stream) -> Array:
    """The task's answer for one run, or for R runs along the first axis of the result."""
    real = by_arm(mask, history.counts)
    each_arm = random.fold(jnp.cumsum(real, axis=0))
    # A subclass that asks another question is left to its own `answer`.
    question = type(task).answer
    if question is BestArm.answer:
        return pick_largest(history.ranking(), mask, random)
    if isinstance(task, TopM) and question is TopM.answer:
        return pick_top(history.ranking(), mask, task.m, random).T
    if isinstance(task, Thresholding) and question is Thresholding.answer:
        return (real & _above(history.side(by_arm(task.threshold, real)), each_arm)).T
    if isinstance(task, Positivity) and question is Positivity.answer:
        return jnp.all(~real | _above(history.side(by_arm(task.threshold, real)), each_arm), axis=0)
    if isinstance(task, HalfSpace) and question is HalfSpace.answer:
        return _above(_margin(task, mask, history), random)
    # Any other task sees floats. On a lattice, a shake far below its step stands in for the coins.
    shaken = means = history.means
    if history.discrete:
        step = 1 / jnp.maximum(history.counts, 1).astype(means.dtype)
        shake = jnp.minimum(64 * epsilon(means) * jnp.maximum(jnp.abs(means), step), step / 2)
        shaken = means + shake * (each_arm.uniform(means.dtype) - 0.5)
    return (
        jax.vmap(task.answer, (1, None))(shaken, mask)
        if means.ndim > 1
        else task.answer(shaken, mask)
    )


def _above(side: Array, random: Stream) -> Array:
    return random.hold(jnp.where(side == 0, (random.bits()[0] >> 31) == 1, side > 0))


def _margin(task: HalfSpace, mask: Array, history: History) -> Array:
    """normal . means - offset, and 0 where fractions cancel up to the rounding of its terms."""
    normal = by_arm(jnp.where(mask, task.normal, 0), history.counts)
    if not history.discrete:
        noise = history.excess / jnp.maximum(history.counts, 1).astype(normal.dtype)
        return task.margin(history.origin.reshape(-1), mask) + jnp.sum(normal * noise, axis=0)
    terms = normal * history.means
    # Measured from a nearby float, each mean keeps the digits that its quotient would round away.
    base = history.means
    rests = history.surplus(base) / jnp.maximum(history.counts, 1).astype(normal.dtype)
    margin_at = task.margin if base.ndim == 1 else jax.vmap(task.margin, (1, None))
    margin = margin_at(base, mask) + jnp.sum(normal * rests, axis=0)
    rounding = 4 * epsilon(margin) * jnp.sum(jnp.abs(terms), axis=0)
    # At large counts that band would swallow many values that differ by whole successes.
    steps = jnp.abs(normal) / jnp.maximum(history.counts, 1).astype(normal.dtype)
    rounding = jnp.minimum(rounding, jnp.min(jnp.where(normal == 0, jnp.inf, steps), axis=0) / 4)
    return jnp.where(jnp.abs(margin) <= rounding, 0, margin)

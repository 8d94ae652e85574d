"""Adam on the ratio of an algorithm whose rate is known."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxbandit._src.algorithms.algorithm import Algorithm
from jaxbandit._src.errors.rates.asymptotic import asymptotic_difficulty
from jaxbandit._src.numerics.elementary import by_precision
from jaxbandit._src.oracle.solve import oracle
from jaxbandit._src.tasks.task import Task
from jaxbandit._src.tasks.thresholding import ThresholdTask
from jaxbandit._src.tasks.top_m import TopM

_LEARNING_RATE = 0.25


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
def ascend_known_rate(
    key: Array,
    task: Task,
    algorithm: Algorithm,
    ends: Array,
    num_arms: int,
    num_starts: int,
    num_steps: int,
) -> tuple[Array, Array]:
    """The instances `(S, K)` that S starts reach, and their ratios `(S,)`."""
    num_close = (
        jnp.geomspace(1, num_arms - 1, num_starts).round() if num_arms > 1 else jnp.ones(num_starts)
    )

    def difficulty(means: Array) -> Array:
        return asymptotic_difficulty(task, means, algorithm)

    return ascend(key, task, difficulty, ends, num_close, num_arms, num_steps)


def ascend(
    key: Array,
    task: Task,
    difficulty: Callable[[Array], Array],
    ends: Array,
    num_close: Array,
    num_arms: int,
    num_steps: int,
) -> tuple[Array, Array]:
    """The best instances `(S, K)` that S starts reach, and their ratios `(S,)`.

    `difficulty` maps `(S, K)` to `(S,)`. Start i has `num_close[i]` rivals close together, near the
    boundary between answers, and the other arms further off.
    """
    dtype, starts = ends.dtype, len(num_close)
    noise_key, order_key, side_key = jax.random.split(key, 3)
    orders = jax.vmap(lambda key: jax.random.permutation(key, num_arms))(
        jax.random.split(order_key, starts)
    )
    sides = jax.random.bernoulli(
        side_key, jnp.linspace(0.5, 1, starts)[:, None], (starts, num_arms)
    )
    # How far apart in log the gaps may get before rounding would decide the ratio.
    reach = by_precision(dtype, 4.5, 10.0)

    def means_of(logits: Array) -> Array:
        if isinstance(task, ThresholdTask):
            room = jnp.where(sides, ends[1], ends[0]) - task.threshold
            return task.threshold + room * jax.nn.sigmoid(
                jnp.take_along_axis(logits[:, 1:], orders, 1)
            )
        falling = ends[1] - (ends[1] - ends[0]) * jnp.cumsum(jax.nn.softmax(logits), axis=1)[:, :-1]
        return jnp.take_along_axis(falling, orders, axis=1)

    def objective(logits: Array) -> tuple[Array, Array]:
        means = means_of(logits)
        best = oracle(task, means)
        ratios = difficulty(means) / best.difficulty
        ratios = jnp.where(best.converged, ratios, jnp.nan)
        return -jnp.sum(jnp.log(jnp.where(jnp.isfinite(ratios), ratios, 1))), ratios

    optimizer = optax.adam(
        optax.cosine_decay_schedule(_LEARNING_RATE, num_steps, 0.02), b2=0.9, eps=1e-12
    )

    def step(carry: tuple[Any, ...], _: None) -> tuple[tuple[Any, ...], None]:
        logits, state, kept, record = carry
        gradient, ratios = jax.grad(objective, has_aux=True)(logits)
        better = ratios > record
        kept, record = jnp.where(better[:, None], logits, kept), jnp.where(better, ratios, record)
        updates, state = optimizer.update(jnp.nan_to_num(gradient, posinf=0, neginf=0), state)
        return (jnp.clip(logits + updates, -reach, reach).astype(dtype), state, kept, record), None

    # Gap 0 lies above the highest arm, and gap `first` is the one that the answer turns on.
    gaps, first = jnp.arange(num_arms + 1), task.m if isinstance(task, TopM) else 1
    close = (gaps >= first) & (gaps < first + num_close[:, None])
    logits = jnp.where(gaps == first, -1.5, jnp.where(close, -4.0, 0.5)).astype(dtype)
    logits += jax.random.normal(noise_key, logits.shape, dtype)
    carry = (logits, optimizer.init(logits), logits, jnp.zeros(starts, dtype))
    _, _, kept, record = lax.scan(step, carry, length=num_steps)[0]
    return means_of(kept), jnp.where(record > 0, record, jnp.nan)

"""Where the searches for a batched rule's errors start, in the variables of `follow`."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._src.errors.paths.batched_cost import Contest

#: A search goes on from the cheapest of this many random paths, D.
NUM_TRIES = 6
#: These shares of the searches start with the means all but tied, and with them pinched somewhat.
#: The others start with no pinch, and so never get one.
_TIED, _PINCHED = 0.25, 0.2


def draws_shape(contest: Contest) -> tuple[int, int, int]:
    """That of the uniform draws from which one search's starts are made."""
    return NUM_TRIES, 3, contest.num_variables


def random_paths(draws: Array, normal: Array) -> Array:
    """Variables `(D, n)`. Arms head for the piece by any amount and some stray, early or always."""
    draws = draws.astype(normal.dtype)
    kind, last_tie = draws[0, 0, 0], draws[0, 1, 0]

    def one(draws: Array) -> Array:
        slide, timing, spread = draws[:, 0]
        rows = draws[:, 1:].reshape(3, -1, normal.size + 1)
        (speeds, strays, noise), (chances, strengths, _) = rows[..., :-1], rows[..., -1]
        times = jnp.arange(len(speeds), dtype=draws.dtype)[:, None] / len(speeds)

        moves = 4 * jnp.maximum(speeds - 0.3, 0) ** 2 * jnp.sign(normal)
        moves += jnp.where(strays < 0.6, 2 * noise - 1, 0) * (0.1 + 3 * spread**3)
        pinches = jnp.where((kind < _PINCHED) & (chances < 0.7), 0.6 + 0.9 * strengths, 0)
        free = jnp.column_stack([moves, pinches])
        free = jnp.where(times <= 3 * timing, jnp.where(timing > 0.7, free[:1], free), 0)

        # A tight pinch hides these moves, which then only choose the order of the tied arms.
        moves = 2 * speeds * jnp.sign(normal) + (2 * noise - 1) * (0.3 + 2 * spread**2)
        tied = jnp.column_stack([moves - moves.mean(axis=1, keepdims=True), 1.3 + strengths / 4])
        tied = jnp.where(times <= last_tie, tied, 0)
        return jnp.append(2 * slide - 1, jnp.where(kind > 1 - _TIED, tied, free))

    return jax.vmap(one)(draws)


def hops_from(point: Array, draws: Array) -> Array:
    """Variables `(D, n)` that differ from a point in the same few places."""
    draws = draws.astype(point.dtype)
    share, size = draws[1:3, 0, 0]
    return point + jnp.where(draws[0, 1] < 0.1 + share / 2, 2 * draws[:, 2] - 1, 0) * (
        0.1 + 2 * size**2
    )

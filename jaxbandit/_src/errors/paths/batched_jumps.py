"""The fields of a batched rule that can move a jump in its shares, and so have no gradient."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.algorithms.batched import Batched, is_unrolled
from jaxbandit._src.core.jumps import jumping_leaves
from jaxbandit._src.errors.paths.batched_cost import Contest


def moves_jump(rule: Batched, means: Array) -> list[bool]:
    """For each leaf of one rule on arms like `means`, `(K,)`.

    The gradients hold the empirical means fixed, so a jump that those alone decide does no harm.
    The pulls so far are not held, and carry the leaves of earlier batches into later comparisons.
    """

    def pulls(rule: Batched, means: Array) -> Array:
        sizes, spent = jnp.asarray(rule.batch_sizes()), jnp.zeros_like(means)
        # If the batches share one program, two of them show all the routes.
        batches = np.arange(sizes.size, dtype=np.int32) if unrolled else jnp.arange(2, dtype="i4")
        for batch in batches:
            spent += (sizes[batch] * jnp.asarray(rule.shares(batch, spent, means))).astype(dtype)
        return spent

    unrolled, dtype = is_unrolled(rule, means), means.dtype
    return jumping_leaves(pulls, rule, means)


def jumping_fields(rule: Batched, means: Array) -> list[str]:
    """The names of the leaves that `moves_jump` finds."""
    paths = [path for path, _ in jax.tree.leaves_with_path(rule)]
    pairs = zip(paths, moves_jump(rule, means), strict=True)
    return [jax.tree_util.keystr(path).lstrip(".") for path, jumps in pairs if jumps]


def blank_jumps(contest: Contest, chosen: tuple[bool, ...], gradient: list[Array]) -> list[Array]:
    """A gradient in the `chosen` leaves of a contest, with NaN for those that can move a jump."""
    others = [False] * len(jax.tree.leaves(contest[:-1]))
    jumps = itertools.compress(others + moves_jump(contest.rule, contest.means), chosen)
    return [part * jnp.nan if jump else part for part, jump in zip(gradient, jumps, strict=True)]

"""From a path at the very edge of an error to one that errs however its sums are rounded."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.errors.paths.evolution import judge_islands
from jaxbandit._src.errors.paths.genome import Arena, Genome
from jaxbandit._src.errors.paths.replay import has_whole_sums
from jaxbandit._src.errors.paths.reward_path import RewardPath
from jaxbandit._src.numerics.elementary import by_precision
from jaxbandit._src.numerics.rough_draws import Draws

#: The shares by which a path is pushed further. The last is for one that errs only as it is.
_FURTHER = (1e-5, 1e-4, 5e-4, 2e-3, 0.01, 0.05, 0.3, 0.0)
#: Each of those is replayed with this many small shakes, the first of them none.
_SHAKES = 4


class Witness(NamedTuple):
    """A path, and what the algorithm does on it.

    Attributes:
        cost: in nats; infinite unless the answer is wrong.
        rounding: about what it costs to move the arms that the path moves by their rounding.
    """

    path: RewardPath
    means: Array
    answer: Array
    cost: Array
    rounding: Array


def witnesses(arena: Arena, genomes: Genome, fixed: Any) -> Witness:
    """For each of I candidates, the nearest path beyond it that errs when it is shaken too."""
    count, dtype = len(genomes.pushes), genomes.pushes.dtype
    size = len(_FURTHER) * _SHAKES
    copies = jax.tree.map(lambda genes: jnp.repeat(genes[:, None], size, axis=1), genomes)
    scales = np.repeat(1 + np.array(_FURTHER), _SHAKES).astype(dtype)[:, None, None]
    shaken = (np.arange(size) % _SHAKES > 0)[:, None, None]
    reach = by_precision(dtype, 3e-5, 1e-7) * jnp.abs(copies.pushes).max((2, 3), keepdims=True)
    shakes = jnp.where(shaken, reach * Draws(arena.key, dtype).normal(*copies.pushes.shape), 0)
    judged = judge_islands(arena, copies._replace(pushes=copies.pushes * scales + shakes), fixed)

    errs = jnp.isfinite(judged.scores).reshape(count, -1, _SHAKES)
    choice = _SHAKES * jnp.argmax(2 * errs.all(axis=-1).astype(jnp.int32) + errs[..., 0], axis=1)
    rows, replayed = jnp.arange(count), judged.replayed
    runs, means = rows * size + choice, judged.means[:, 0]
    lengths, levels = (jnp.moveaxis(leaf[..., runs], -1, 0) for leaf in replayed[:2])
    levels = jnp.where(lengths > 0, levels, means[:, None])
    moved = jnp.any(levels != means[:, None], axis=1)
    return Witness(
        RewardPath(lengths, levels, has_whole_sums(arena.problem.task.family, len(means.T), dtype)),
        means,
        replayed.answers[runs],
        jnp.where(errs[..., 0].any(axis=1), judged.costs[rows, choice], jnp.inf),
        jnp.sum(arena.rounding(means), axis=-1, where=moved),
    )

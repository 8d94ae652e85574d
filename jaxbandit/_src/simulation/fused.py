"""APT on Bernoulli arms as one GPU kernel: a thread a run, with its state in registers.

The plain path moves every arm's state through memory at every pull. This one reads the same random
words and works out the same scores, but only the pulled arm's.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.algorithms.apt import APT, apt_score
from jaxbandit._src.core.capabilities import fused_kernel, law
from jaxbandit._src.families.bernoulli import Bernoulli
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Arguments, Instance

# One warpgroup, which is the least that Mosaic GPU runs.
_BLOCK = 128
_MOST_ARMS = 32
fused_kernel.declare(APT)


def check_fusable(arguments: Arguments) -> None:
    """Raise unless the kernel covers this simulation."""
    algorithm, family = arguments.algorithm, arguments.task.family
    dtype, num_arms = arguments.means.dtype, arguments.means.shape[-1]
    backend = jax.default_backend()
    needs = (
        (fused_kernel.of(algorithm), f"APT, not {type(algorithm).__name__}"),
        (law.of(family) is Bernoulli, f"Bernoulli arms, not {type(family).__name__}"),
        (dtype == jnp.float32, f"float32 means, not {dtype}"),
        (num_arms <= _MOST_ARMS, f"at most {_MOST_ARMS} arms, not {num_arms}"),
        (arguments.mask is None, "every arm to exist, without a mask"),
        (backend == "gpu", f"an NVIDIA GPU, but JAX's backend is {backend}"),
    )
    for holds, need in needs:
        if not holds:
            raise ValueError(f"fused=True needs {need}; leave it out to take the plain path")


def fused_apt(instance: Instance, ties: Stream, draws: Stream) -> tuple[Array, Array]:
    """The counts and successes `(K, R)` of whole runs, given the streams of their two choices."""
    from jax.experimental.pallas import mosaic_gpu

    problem: Any = instance.problem
    algorithm: Any = instance.algorithm
    num_arms, num_runs = instance.means.size, ties.runs.size
    runs = jnp.pad(ties.runs, (0, -num_runs % _BLOCK)).reshape(-1, _BLOCK)
    tallies = jax.ShapeDtypeStruct((num_arms, *runs.shape), jnp.int32)
    kernel = mosaic_gpu.kernel(
        _play_block,
        out_type=(tallies, tallies),
        grid=(len(runs),),
        grid_names=("block",),
        compiler_params=mosaic_gpu.CompilerParams(
            lowering_semantics=mosaic_gpu.LoweringSemantics.Lane
        ),
    )
    seeds = jnp.stack([*ties.seed, *draws.seed])
    scalars = problem.budget[None], algorithm.epsilon[None]
    counts, successes = kernel(runs, seeds, *scalars, instance.means, problem.task.threshold)
    return counts.reshape(num_arms, -1)[:, :num_runs], successes.reshape(num_arms, -1)[:, :num_runs]


def _play_block(*refs: Any) -> None:
    all_runs, seeds, budgets, epsilons, all_means, all_thresholds, *outputs = refs
    block, arms = lax.axis_index("block"), range(all_means.shape[0])
    runs, epsilon = all_runs[block], epsilons[0]
    ties, draws = (Stream((seeds[k], seeds[k + 1]), runs, jnp.uint32(0)) for k in (0, 2))
    means, thresholds = ([ref[arm] for arm in arms] for ref in (all_means, all_thresholds))

    def pull(step: Array, state: Any) -> Any:
        counts, successes, scores = state
        pulled = _mark_largest(scores, ties.at(step))
        count = _own(counts, pulled) + 1
        total = _own(successes, pulled) + _bernoulli(draws.at(step), _own(means, pulled))
        size = count.astype(jnp.float32)
        surplus = total.astype(jnp.float32) - size * _own(thresholds, pulled)
        latest = count, total, apt_score(surplus, size, epsilon)
        return [
            [jnp.where(mark, new, old) for mark, old in zip(pulled, olds, strict=True)]
            for new, olds in zip(latest, state, strict=True)
        ]

    # A loop's state must have the layout of loaded values, which a constant lacks.
    zero = (runs ^ runs).astype(jnp.int32)
    first = [[value for _ in arms] for value in (zero, zero, zero.astype(jnp.float32) + jnp.inf)]
    counts, successes, _ = lax.fori_loop(jnp.int32(0), budgets[0], pull, first)
    for output, values in zip(outputs, (counts, successes), strict=True):
        for arm in arms:
            output[arm, block] = values[arm]


def _mark_largest(scores: Sequence[Array], random: Stream) -> list[Array]:
    """For each arm, whether `pick_largest` would choose it."""
    largest = functools.reduce(jnp.maximum, scores)
    seen = list(itertools.accumulate((score >= largest).astype(jnp.int32) for score in scores))
    # This is `random.below`, in fewer steps since there are so few arms.
    word, limit = random.bits()[0], seen[-1].astype(jnp.uint32)
    rank = (((word >> 16) * limit + (((word & 0xFFFF) * limit) >> 16)) >> 16).astype(jnp.int32)
    reached = [count > rank for count in seen]
    return [reached[0], *(before ^ after for before, after in itertools.pairwise(reached))]


def _own(values: Sequence[Array], pulled: Sequence[Array]) -> Array:
    """The pulled arm's value. Registers cannot be indexed."""
    own = values[0]
    for value, mark in zip(values, pulled, strict=True):
        own = jnp.where(mark, value, own)
    return own


def _bernoulli(random: Stream, chance: Array) -> Array:
    """`sampling.discrete.bernoulli` without `floor`, which Mosaic GPU lacks."""
    high, low = random.bits()
    flipped = chance > 0.5
    scaled = jnp.where(flipped, 1 - chance, chance) * 2.0**32
    first = scaled.astype(jnp.uint32)
    second = ((scaled - first.astype(scaled.dtype)) * 2.0**32).astype(jnp.uint32)
    rare = (high < first) | ((high == first) & (low < second))
    return (rare ^ flipped).astype(jnp.int32)

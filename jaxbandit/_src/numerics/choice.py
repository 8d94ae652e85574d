"""Choosing among arms with ties broken uniformly at random.

The arms lie along the first axis of every array, `(K,)` or `(K, R)`. What is drawn depends on the
candidates only, so arms that are masked out change nothing.
"""

import itertools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, Real

from jaxbandit._src.core.tracing import for_a_kernel
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.runtime.reductions import MOST_ARMS_UNROLLED, arm_max, arm_sum


def by_arm(values: Array, like: Array) -> Array:
    """Give one value an arm, `(K,)`, the axes to broadcast against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def one_hot(arm: Array, num_arms: int) -> Array:
    """The mask of one arm a run."""
    return lax.broadcasted_iota(jnp.int32, (num_arms, *arm.shape), 0) == arm


def own_value(values: Array, arm: Array) -> Array:
    """Each run's value `(R,)` for its `arm`, from `(K,)`, `(K, 1)` or `(K, R)`."""
    if len(values) > MOST_ARMS_UNROLLED:
        if values.size == len(values):
            return jnp.take(values.ravel(), arm, mode="clip")
        return jnp.take_along_axis(values, arm[None], axis=0, mode="clip")[0]
    # Selections vectorise, and a kernel's registers cannot be indexed.
    own = jnp.broadcast_to(lax.index_in_dim(values, 0, keepdims=False), arm.shape)
    for k in range(1, len(values)):
        own = jnp.where(arm == k, lax.index_in_dim(values, k, keepdims=False), own)
    return own


def pick_any(candidates: Array, random: Stream) -> Array:
    """The index of a candidate drawn uniformly."""
    marks = candidates.astype(jnp.int32)
    if len(marks) > MOST_ARMS_UNROLLED:
        seen = jnp.cumsum(marks, axis=0, dtype=jnp.int32)
        return arm_sum(seen[:-1] <= random.break_tie(seen[-1]))
    *earlier, total = itertools.accumulate(marks, lax.add)
    if for_a_kernel.value:  # Ties are rare, and the draw costs more than all the rest.
        shape = jnp.broadcast_shapes(total.shape, random.shape)
        rank = lax.cond(
            jnp.any(total > 1), random.break_tie, lambda _: jnp.zeros(shape, jnp.int32), total
        )
    else:
        rank = random.break_tie(total)
    return sum((lax.le(seen, rank).astype(jnp.int32) for seen in earlier), jnp.zeros_like(rank))


def pick_largest(
    scores: Real[Array, "K *R"] | Sequence[Real[Array, "K *R"]],
    among: Bool[Array, "K ..."],
    random: Stream,
) -> Int[Array, "*R"]:
    """The index of the arm with the largest score, of those `among`.

    Args:
        scores: an array, or several in dictionary order as `History.ranking` gives them.
        among: a mask of the arms that may be chosen.
        random: breaks the ties.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> from jaxbandit import algorithms
        >>> random = algorithms.Stream.from_key(jax.random.key(0), jnp.zeros(()))
        >>> scores, among = jnp.array([3.0, 1.0, 2.0]), jnp.array([False, True, True])
        >>> int(algorithms.pick_largest(scores, among, random))
        2
    """
    for key in scores if isinstance(scores, Sequence) else [scores]:
        # Worked out twice, a score may be rounded in two ways, and then none equals the largest.
        key = random.hold(key) if jnp.issubdtype(key.dtype, jnp.floating) else key
        among = by_arm(among, key)
        among = among & ~(key < random.hold(arm_max(key, among)))
    return pick_any(among, random)


def pick_subset(candidates: Array, size: Array, random: Stream) -> Array:
    """The mask of `size` candidates drawn uniformly."""
    marks = candidates.astype(jnp.int32)
    total = arm_sum(marks)

    def decide(carry: tuple[Array, Array], mark: Array) -> tuple[tuple[Array, Array], Array]:
        wanted, left = carry
        taken = (mark > 0) & (random.fold(left).break_tie(left) < wanted)
        return (wanted - taken.astype(jnp.int32), left - mark), taken

    return lax.scan(decide, (jnp.zeros_like(total) + size, total), marks)[1]


def pick_top(
    keys: Sequence[Real[Array, "K *R"]],
    among: Bool[Array, "K ..."],
    size: Int[Array, "*#R"] | int,
    random: Stream,
) -> Bool[Array, "K *R"]:
    """The mask of the `size` arms with the largest keys, in dictionary order, of those `among`.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> from jaxbandit import algorithms
        >>> random = algorithms.Stream.from_key(jax.random.key(0), jnp.zeros(()))
        >>> algorithms.pick_top([jnp.array([3.0, 1.0, 2.0])], jnp.ones(3, bool), 2, random).tolist()
        [True, False, True]
    """
    among = jnp.broadcast_to(by_arm(among, keys[0]), keys[0].shape)
    chosen = jnp.zeros_like(among)
    wanted = jnp.full(among.shape[1:], size, jnp.int32)
    for key in random.hold([*map(_as_unsigned, keys)]):  # As in `pick_largest`.
        cutoff = _nth_largest(key, among, wanted)
        ahead = among & (key > cutoff)
        chosen, among, wanted = chosen | ahead, among & (key == cutoff), wanted - arm_sum(ahead)
    return chosen | pick_subset(among, wanted, random)


def _as_unsigned(key: Array) -> Array:
    """Unsigned integers in the same order."""
    unsigned = jnp.dtype(f"uint{8 * key.dtype.itemsize}")
    sign = unsigned.type(1 << (8 * key.dtype.itemsize - 1))
    bits = lax.bitcast_convert_type(key, unsigned)
    if jnp.issubdtype(key.dtype, jnp.integer):
        return bits ^ sign
    return jnp.where(key < 0, ~bits, bits | sign)


def _nth_largest(key: Array, among: Array, rank: Array) -> Array:
    """Found a bit at a time: unlike a sort, this vectorises over the runs."""
    key = jnp.where(among, key, 0)
    width = 8 * key.dtype.itemsize

    def try_bit(index: Array, cutoff: Array) -> Array:
        trial = cutoff | (key.dtype.type(1 << (width - 1)) >> index.astype(key.dtype))
        return jnp.where(arm_sum(key >= trial) >= rank, trial, cutoff)

    return lax.fori_loop(jnp.int32(0), jnp.int32(width), try_bit, jnp.zeros_like(key[0]))

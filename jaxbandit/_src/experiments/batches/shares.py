"""How to split the next batch: by top-two sampling, with safeguards.

A draw from the posterior proposes an answer. One of the pairs that this answer orders is picked,
the more often the likelier it is to be the other way round, and the pair's arms share the pull. The
batch is split as such pulls would be on average. The prior is flat: shrinking spreads the pulls
over the crowd, and then finds a lone best arm less often.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.experiments.splits.known_means import is_control
from jaxbandit._src.experiments.splits.scale import make_scale
from jaxbandit._src.games.game import project
from jaxbandit._src.numerics.elementary import dot
from jaxbandit._src.runtime.hints import computed_once
from jaxbandit._src.tasks.task import Task, comparison_of

#: The posterior's draws, the rounds that balance the pairs, and what keeps a variance finite.
_DRAWS, _ROUNDS, _LEAST_SHARE = 256, 6, 1e-9
#: Gaps are scaled so that the closest that matters is at most so many deviations: none underflows.
_SUREST = 6.0
#: A pair's gap counts for so much more than it is, which favours the closest rivals.
_SHARPNESS = 4 / 3
#: This share of a batch is split equally, so that no arm is given up for good.
_EXPLORATION = 0.01


def top_two_shares(
    key: Array, task: Task, means: Array, counts: Array, mask: Array, size: Array | None
) -> Array:
    """The shares `(K,)` of `size` pulls, given the means `(K,)` of so many samples.

    With no size, arms are compared within the batch, so no past imbalance is made up for.
    """
    scale, comparison = make_scale(task.family, means, counts, mask), comparison_of(task)
    places, seen = scale.observed(means, counts), counts > 0
    places = jnp.where(seen, places, jnp.sum(counts * places) / jnp.sum(counts))
    deviations = jnp.sqrt(scale.variances / jnp.where(seen, counts, 1))
    arms, dtype = jnp.arange(mask.size, dtype=jnp.int32), places.dtype
    if comparison.threshold is not None:
        shares = _chances(jnp.abs(scale.of(comparison.threshold) - places) / deviations, mask, mask)
        return shares / jnp.sum(shares)

    spreads = jnp.hypot(deviations[:, None], deviations)
    pairs = mask[:, None] & mask & (arms[:, None] != arms)
    if comparison.picks is None:
        pairs &= is_control(task, mask)[:, None]
        chosen = _chances(jnp.abs(places[:, None] - places) / spreads, pairs, pairs)
    else:
        rivals = scale.lowered(places, comparison.tolerance)
        keys = jax.vmap(lambda arm: jax.random.fold_in(key, arm))(arms)
        noises = jax.vmap(lambda key: jax.random.normal(key, (_DRAWS,), dtype), out_axes=1)(keys)
        ahead = _top(comparison.picks, places, mask)
        scores = (places[:, None] - rivals) / spreads
        chances = _chances(scores, pairs, pairs & ahead[:, None] & ~ahead)
        # Rounded anew in each use, a draw might fall short of itself.
        draws = computed_once(places + deviations * noises, jnp.any(mask).astype(jnp.uint32))
        inside = _top(comparison.picks, draws, mask).astype(dtype)
        totals = jnp.sum(dot(inside, chances) * (1 - inside), axis=1, keepdims=True)
        chosen = chances * dot((inside / totals).T, 1 - inside)
    chosen = (chosen + chosen.T) / jnp.sum(chosen)

    # A pair's pull goes to its arms in proportion to their variances, as they will be afterwards.
    shares = jnp.sum(chosen, axis=1) / 2
    for _ in range(_ROUNDS):
        precisions = (shares + _LEAST_SHARE) / scale.variances
        variances = 1 / (precisions if size is None else deviations**-2 + size * precisions)
        wanted = jnp.sum(chosen * variances[:, None] / (variances[:, None] + variances), axis=1)
        shares = (shares + wanted) / 2
    return shares


def safeguarded(shares: Array, pulls: Array, mask: Array, floors: Array) -> Array:
    """No arm is given up, and one without data gets at least the share of an equal split."""
    equal = mask.astype(shares.dtype) / jnp.sum(mask).astype(shares.dtype)
    shares = jnp.where(jnp.any(pulls > 0), shares + _EXPLORATION * (equal - shares), equal)
    return project(project(shares, mask, jnp.where(pulls > 0, 0, equal)), mask, floors)


def _top(picks: int, values: Array, mask: Array) -> Array:
    """Which arms `(..., K)` make the answer."""
    values = jnp.where(mask, values, -jnp.inf)
    if picks > 1:
        return values >= lax.top_k(values, picks)[0][..., -1:]
    return values >= jnp.max(values, axis=-1, keepdims=True)


def _chances(scores: Array, among: Array, deciding: Array) -> Array:
    scores *= _SHARPNESS
    closest = jnp.min(jnp.where(deciding, scores, jnp.inf))
    scaled = scores * jnp.where((closest > _SUREST) & jnp.any(deciding), _SUREST / closest, 1)
    return jnp.where(among, lax.erfc(scaled * math.sqrt(0.5)), 0)

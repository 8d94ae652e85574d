"""A pilot's confidence region, and the means in it on which a split errs most.

The region is a box. At a given level (the m-th best mean, the control's or the threshold) the error
grows as each arm nears it, so the worst means stand as near as the box and the difference allow.
That leaves the level, which is searched, and each arm's side, of which a few patterns are tried.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxbandit._src.algorithms.confidence import confidence_bounds
from jaxbandit._src.experiments.splits.known_means import ErrorEvent, is_control
from jaxbandit._src.experiments.splits.scale import continuity_corrections
from jaxbandit._src.families.family import central_mean, traits_of
from jaxbandit._src.tasks.task import Comparison, Task, comparison_of

#: The chance that the region misses the true means.
_MISS = 0.01
#: The ways in which `ConfidenceRegion.hardest` gives the arms their sides.
PATTERNS = 3
#: The 99% interval of one gap reaches so many standard errors.
_ONE_GAP = 2.576
#: Stands for an endless range, where the variance grows with the mean.
_FAR = 1e15


class ConfidenceRegion(NamedTuple):
    """One instance's box `(K,)`, and the difference from which on an answer counts as wrong."""

    task: Task
    lower: Array
    upper: Array
    mask: Array
    difference: Array

    def levels(self) -> tuple[Array, Array]:
        """The levels at which some arm's part changes, in order and padded, and their number."""
        task, lower, upper, mask, difference = self
        comparison = comparison_of(task)
        if comparison.threshold is not None:
            return jnp.zeros(1, lower.dtype), jnp.int32(1)
        ends = jnp.stack([lower, upper])
        if comparison.control is not None:
            span, inner = ends[:, comparison.control], ends - difference
        else:
            span = jnp.sort(jnp.where(mask, ends, -jnp.inf))[:, -(comparison.picks or 1)]
            inner = ends
        turns = jnp.where(mask, jnp.stack([inner, ends + difference]), span[0]).ravel()
        # Rates vary most at the middle of their range.
        middle = jnp.mean(jnp.asarray(central_mean(task.family), lower.dtype)) + difference / 2
        levels = jnp.clip(jnp.concatenate([turns, span, middle[None]]), *span)
        levels = jnp.sort(jnp.where(jnp.isfinite(levels), levels, jnp.inf))
        new = (levels > jnp.append(-jnp.inf, levels[:-1])) & (levels < jnp.inf)
        return jnp.sort(jnp.where(new, levels, jnp.inf)), jnp.sum(new, dtype=jnp.int32)

    def hardest(
        self, level: Array, pattern: Array, noisy: Array
    ) -> tuple[Array, ErrorEvent, Array]:
        """The worst means at a level, their error, and the indices of the arms that stand at it.

        `noisy` has the variances of the arms' estimates.
        """
        task, lower, upper, mask, difference = self
        comparison = comparison_of(task)
        level = level if comparison.threshold is None else comparison.threshold
        can_trail = mask & (lower + difference <= level)
        trailing = jnp.minimum(upper, level - difference)
        if comparison.arm_by_arm:
            setting = is_control(task, mask)
            can_lead = mask & (upper - difference >= level)
            free = can_lead & can_trail & ~setting
            # Arms on both sides of a control leave its noise no safe way to go.
            sinks = jnp.where(pattern < 2, pattern, jnp.cumsum(free) % 2) > 0
            above = can_lead & ~(free & sinks)
            judged = (can_lead | can_trail) & ~setting
            means = jnp.where(above, jnp.maximum(lower, level + difference), trailing)
            means = jnp.where(judged, means, jnp.clip(level, lower, upper))
            return means, ErrorEvent(setting, above & ~setting, judged), jnp.argmax(setting)[None]
        # To the top go the noisiest arms, the surest, or those that cannot be bad.
        priorities = jnp.where(pattern == 1, -noisy, noisy)
        priorities = jnp.where((pattern == 2) & can_trail, 0, priorities)
        priorities = jnp.where(lower > level, jnp.inf, priorities)
        priorities = jnp.where(mask & (upper >= level), priorities, -jnp.inf)
        leaders = lax.top_k(priorities, comparison.picks or 1)[1]
        top = jnp.any(jnp.arange(mask.size, dtype=jnp.int32) == leaders[:, None], axis=0)
        judged = can_trail & ~top
        means = jnp.where(top, jnp.maximum(lower, level), jnp.where(judged, trailing, lower))
        if comparison.picks == 1:
            return means, ErrorEvent(mask & ~judged, jnp.zeros_like(mask), judged), leaders
        # Arms just under the top could only keep bad ones out, so leaving them aside is safe.
        return means, ErrorEvent(top, top, judged), leaders


def confidence_region(
    task: Task,
    means: Array,
    counts: Array,
    mask: Array,
    difference: Array,
    *,
    boxes: int = 1,
    deciding: Array | bool = True,
) -> ConfidenceRegion:
    """The region of a pilot. A difference of 0 stands for the task's epsilon, or for a default.

    With one more event each way, the intervals of the likelihood ratio hold Clopper and Pearson's
    (Zubkov and Serov, 2013). Skewed rewards are moved likewise. So many `boxes` share the chance
    of a miss, and the `deciding` arms set the default.
    """
    family, seen, pulls = task.family, mask & (counts > 0), jnp.where(counts > 0, counts, 1)
    score = -ndtri(_MISS / 2 / boxes / jnp.sum(mask).astype(means.dtype))
    outward, comparison = continuity_corrections(family, means), comparison_of(task)
    far = jnp.inf if traits_of(family).location else _FAR

    def end(side: Array) -> Array:
        limit = jnp.where(side > 0, family.upper, family.lower).astype(means.dtype)
        start = jnp.clip(means + side * outward / pulls, family.lower, family.upper)
        bound = confidence_bounds(family, start, score**2 / 2 / pulls, side * jnp.ones_like(means))
        return jnp.where(seen & (start != limit), bound, jnp.clip(limit, -far, far))

    lower, upper = jax.vmap(end)(jnp.array([-1, 1], means.dtype))
    if comparison.tolerance is not None:
        difference = jnp.maximum(difference, comparison.tolerance)
    seen &= deciding
    errors = jnp.where(seen, (upper - lower) / (2 * score), jnp.inf)
    default = _default_difference(comparison, jnp.where(seen, means, -jnp.inf), errors)
    difference = jnp.where(difference > 0, difference, default)
    return ConfidenceRegion(task, lower, upper, mask, difference)


def _default_difference(comparison: Comparison, means: Array, errors: Array) -> Array:
    """The least gap that the pilot leaves likely, but no less than its noise; to two digits."""
    if comparison.threshold is not None:
        gaps, noises = jnp.abs(means - comparison.threshold), errors
    else:
        arms, rivals = jnp.arange(means.size, dtype=jnp.int32), comparison.control
        if (picks := comparison.picks) is not None:
            last_in, first_out = jnp.argsort(-means)[picks - 1 : picks + 1]
            rivals = jnp.where(means >= means[last_in], first_out, last_in)
        gaps = jnp.abs(means - means[rivals])
        noises = jnp.where(arms == rivals, jnp.inf, jnp.hypot(errors, errors[rivals]))
    least = jnp.min(jnp.fmax(noises, gaps - _ONE_GAP * noises))
    least = jnp.where(least < jnp.inf, least, 2 * jnp.min(errors))
    unit = 10 ** (jnp.floor(jnp.log10(least)) - 1)
    return jnp.round(least / unit) * unit

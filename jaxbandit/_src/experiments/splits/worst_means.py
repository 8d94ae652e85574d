"""The cheapest split that meets a target error everywhere in a pilot's confidence region."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxbandit._src.experiments.counts import rounded_up
from jaxbandit._src.experiments.splits.known_means import ErrorEvent, known_log_error
from jaxbandit._src.experiments.splits.pilot_means import PilotMeans
from jaxbandit._src.experiments.splits.region import PATTERNS, confidence_region
from jaxbandit._src.experiments.splits.scale import (
    Scale,
    continuity_corrections,
    make_scale,
    reward_traits,
)
from jaxbandit._src.experiments.splits.search import (
    NO_ERROR,
    FoundSplit,
    SplitProblem,
    SplitSolver,
    soft_maximum,
)
from jaxbandit._src.families.family import Family, central_mean, dispersions
from jaxbandit._src.runtime.reductions import arm_max, max_or_nan
from jaxbandit._src.tasks.task import comparison_of

_SOLVER = SplitSolver(steps=200, rates=(0.3, 0.005), memory=8, tolerance=0.01)
#: The levels tried in a step and in judging; the points of an integral; and `soft_maximum`'s.
_SEARCH_LEVELS, _JUDGING_LEVELS, _POINTS, _SHARPNESS = 5, 23, 64, 10
#: Whole counts and skewed rewards are not normal. So each comparison is moved against the plan by
#: this many events, and the search aims this many nats under the target.
_EVENTS, _MARGIN = 0.7, 0.03
#: Steps of this ratio spread the levels that are tried evenly.
_GOLDEN = (math.sqrt(5) - 1) / 2

#: The worst level so far, and the last log-error that met the target.
_Worst = tuple[Array, Array]


class _HardMeans(NamedTuple):
    """Worst means. `exponents` are the nats a sample of all rewards at the unlucky end."""

    scale: Scale
    level: Array
    means: Array
    event: ErrorEvent
    leaders: Array
    exponents: Array


class WorstMeans:
    """The means may be any that the pilot allows."""

    def __init__(self, key: Array, problem: SplitProblem) -> None:
        self.task, means, self.mask, counts, *_, target, difference = problem
        assert counts is not None and target is not None and difference is not None
        pilot = PilotMeans(key, problem)
        self.scale, self.beliefs, self.aim = pilot.scale, pilot.beliefs, target - _MARGIN
        self.constraints, self.start = problem.constraints, problem.spending
        self.region = confidence_region(self.task, means, counts, self.mask, difference)
        self.difference, self.comparison = self.region.difference, comparison_of(self.task)
        self.levels, self.num_levels = self.region.levels()

    def search(self) -> FoundSplit[_Worst]:
        state = self.levels[0], jnp.zeros_like(self.aim)
        return _SOLVER.solve(self._rough, self._fine, state, self.constraints, self.start, self.aim)

    def judge(self, _counts: Array, state: _Worst) -> tuple[Array, Array]:
        """The largest log-error, as the search found it for these counts, and no standard error."""
        return jnp.where(state[1] > NO_ERROR, state[1], -jnp.inf), jnp.zeros_like(state[1])

    def _rough(self, counts: Array, state: _Worst, step: Array) -> tuple[Array, _Worst]:
        """A soft maximum of union bounds, at the worst level so far and a few that change."""
        turn = step.astype(counts.dtype) * _GOLDEN % 1
        places = (jnp.arange(_SEARCH_LEVELS, dtype=turn.dtype) + turn) / _SEARCH_LEVELS
        levels = jnp.append(self.levels[(places * self.num_levels).astype(jnp.int32)], state[0])
        logs = self._each(self._union_bound, counts, levels)
        return soft_maximum(logs, _SHARPNESS), (levels[jnp.argmax(logs) // PATTERNS], state[1])

    def _fine(self, counts: Array, state: _Worst, _step: Array) -> tuple[Array, _Worst]:
        """The largest error of whole counts, over the levels and the points between them."""
        (worst, met), last = state, 2 * (self.num_levels - 1)
        halves = jnp.arange(_JUDGING_LEVELS, dtype=jnp.int32) * last // (_JUDGING_LEVELS - 1)
        levels = self.levels[halves // 2] / 2 + self.levels[(halves + 1) // 2] / 2
        whole = rounded_up(lax.stop_gradient(counts))
        value = max_or_nan(self._each(self._error, whole, jnp.append(levels, worst)))
        met = jnp.where(value <= self.aim, value, met)
        # Newton's method needs only a rough slope: that of a normal tail.
        slope, size = jnp.minimum(value + 1, value / 2), jnp.log(jnp.sum(counts, where=self.mask))
        return value + slope * (size - lax.stop_gradient(size)), (worst, met)

    def _each(
        self, error: Callable[[_HardMeans, Array], Array], counts: Array, levels: Array
    ) -> Array:
        """The log-error `(levels, PATTERNS)` of each of the hardest cases."""

        def one(level: Array, pattern: Array) -> Array:
            case = self._case(lax.stop_gradient(counts), level, pattern)
            value = jnp.logaddexp(error(case, counts), _log_extreme_tie(case, counts))
            return jnp.where(jnp.any(case.event.judged), value, NO_ERROR)

        return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(levels, jnp.arange(PATTERNS))

    def _case(self, counts: Array, level: Array, pattern: Array) -> _HardMeans:
        family, mask, traits = self.task.family, self.mask, reward_traits(self.task.family)
        control, threshold = self.comparison.control, self.comparison.threshold
        means, event, leaders = self.region.hardest(level, pattern, self.scale.variances / counts)
        inside = jnp.where(mask & family.contains(means), means, central_mean(family))
        shifts = _EVENTS * continuity_corrections(family, inside, 1) / counts
        if control is not None:  # It has arms on both sides, so they take its shift.
            shifts = jnp.where(event.setting, 0, shifts + shifts[control])
        sinks = event.judged & ~event.above
        scale = self.scale if traits.known else make_scale(family, inside, None, mask)
        if threshold is not None:
            level, rival = threshold, jnp.zeros_like(level)
        else:  # The two arms of a comparison share its shift.
            shifts, rival = shifts / 2, (scale.variances / counts)[leaders[0]]
        nearer = _overstated(family, scale, inside, level, scale.variances / counts, rival)
        means += jnp.where(event.judged, nearer * (level - means), 0)
        moved = jnp.where(mask, means + jnp.where(sinks, shifts, -shifts), inside)
        ends = jnp.where(sinks, family.upper, family.lower).astype(means.dtype)
        reachable = traits.discrete & jnp.isfinite(ends)
        exponents = family.unit_kl(jnp.where(reachable, ends, inside), inside)
        exponents = jnp.where(reachable, exponents, -NO_ERROR)
        return _HardMeans(scale, level, moved, event, leaders, exponents)

    def _union_bound(self, case: _HardMeans, counts: Array) -> Array:
        scale, _, means, event, leaders, _ = case
        places, variances = scale.of(means), scale.variances / counts
        if self.comparison.threshold is not None:
            gaps = scale.of(self.comparison.threshold) - places
        else:
            gaps, variances = places[leaders, None] - places, variances[leaders, None] + variances
        scores = jnp.where(event.above, -gaps, gaps) * lax.rsqrt(variances)
        # A normal tail, to within a tenth, that stays smooth on the wrong side.
        logs = -math.log(2) - scores * (0.72 + 0.42 * jnp.abs(scores))
        return logsumexp(jnp.where(event.judged, logs, NO_ERROR))

    def _error(self, case: _HardMeans, counts: Array) -> Array:
        scale, level, means, event, *_ = case
        # The errors peak about half way from the level to the nearest arm under it.
        nearest = arm_max(means, event.judged) if self.comparison.control is None else level
        peak = (scale.of(level) + scale.of(nearest)) / 2
        return known_log_error(self.task, scale, means, event, counts, peak, _POINTS)[0]


def _overstated(
    family: Family, scale: Scale, means: Array, level: Array, own: Array, rival: Array
) -> Array:
    """The share by which the scale overstates each gap to the level, as Chernoff's exponent shows.

    `own` and `rival` are the variances of the two estimates on the scale.
    """
    share = own / (own + rival)
    meeting = means + share * (level - means)
    costs = [family.unit_kl(meeting, end + 0 * means) for end in (means, level)]
    units = dispersions(family, means) / scale.variances
    exponent = (costs[0] / share + jnp.where(rival > 0, costs[1] / (1 - share), 0)) / units
    ratios = jnp.sqrt(2 * exponent) / jnp.abs(scale.of(level) - scale.of(means))
    return jnp.where(ratios < 1, 1 - ratios, 0)


def _log_extreme_tie(case: _HardMeans, counts: Array) -> Array:
    """The log-chance of losing a tie at the end of the range, which no normal tail shows."""
    logs, (setting, above, judged) = -counts * case.exponents, case.event
    together = jnp.sum(jnp.where(setting & ~above, logs, 0))
    apart = jnp.where(judged | above, logs, NO_ERROR)
    together = jnp.where(jnp.any(setting & ~above), together, NO_ERROR)
    return logsumexp(jnp.append(apart, together)) - math.log(2)

"""The exact error of one static allocation, as a sum or a quadrature on the host."""

import functools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import scipy  # It loads `special` on first use, which most commands never make.

from jaxbandit._src.errors.exact import tails
from jaxbandit._src.numerics.log_mass import log_poisson

#: The most terms in one instance's sum. That many take a few seconds.
MAX_TERMS = 50_000_000
DISCRETE = ("bernoulli", "poisson")
# Whatever is left out is this many nats below the result.
_MARGIN = 36.0
# The trapezoid rule is then right to float64's precision.
_POINTS_A_DEVIATION = 4
_MOST_BISECTIONS = 40
_LOG_2 = math.log(2)
_gauss_legendre = functools.cache(np.polynomial.legendre.leggauss)


class SumTooLarge(ValueError):
    """An exact sum has more terms than are allowed."""


class Arms(NamedTuple):
    """The real arms of one instance. The arrays are `(K,)`.

    Attributes:
        family: a built-in family's name.
        variances: 1 unless the family is Gaussian.
        counts: the pulls that each arm is sure to get.
        tied: the arms of which `spare`, drawn uniformly, get one pull more.
    """

    family: str
    means: np.ndarray
    variances: np.ndarray
    counts: np.ndarray
    tied: np.ndarray
    spare: int

    def possible_counts(self, arm: int) -> range:
        """The one or two counts that an arm may get."""
        return range(int(self.counts[arm]), int(self.counts[arm]) + 1 + int(self.tied[arm]))


def thresholding_log_error(
    arms: Arms, thresholds: np.ndarray, above: np.ndarray, most_terms: int = MAX_TERMS
) -> float:
    """log P(some arm ends on the wrong side). `above` marks the arms whose means are above.

    A fraction that rounds to the threshold, in the thresholds' float type, is settled by a coin.
    """
    family, terms = arms.family, len(arms.means) * (arms.spare + 1)

    def log_wrong_side(arm: int, count: int) -> np.ndarray:
        mean, level, up = arms.means[arm], float(thresholds[arm]), not above[arm]
        if family == "gaussian":
            score = (mean - level) * math.sqrt(count / arms.variances[arm])
            return scipy.special.log_ndtr(score if up else -score)
        if family == "exponential":
            return tails.log_gamma_tail(count, np.array(count * level / mean), up=up)
        centre, half = count * Fraction(level), count * Fraction(float(np.spacing(thresholds[arm])))
        first_tie, last_tie = math.floor(centre - half / 2) + 1, math.ceil(centre + half / 2) - 1
        edges = np.array([first_tie, last_tie + 1] if up else [last_tie, first_tie - 1])
        return np.logaddexp(*tails.log_discrete_tail(family, count, mean, edges, up=up)) - _LOG_2

    if family in DISCRETE:
        for count, mean, level, high in zip(
            arms.counts.tolist(), arms.means, thresholds, above, strict=True
        ):
            edge = int(count * float(level))
            terms += len(tails.summed_values(family, count, mean, edge, edge, not high))
    _check_size(terms, most_terms)
    logs = [
        np.array([log_wrong_side(arm, count) for count in arms.possible_counts(arm)])
        for arm in range(len(arms.means))
    ]
    return min(float(log_chance_of_any(logs, arms.spare)), 0.0)


def best_arm_log_error(arms: Arms, best: int, most_terms: int = MAX_TERMS) -> float:
    """log P(another arm's empirical mean wins), summed over the best arm's empirical mean."""
    if arms.family == "gaussian":
        arms = arms._replace(means=arms.means - arms.means[best])
    lucky = arms.spare / arms.tied.sum() if arms.tied[best] else 0.0
    parts = []
    for extra, chance in enumerate((1 - lucky, lucky)):
        if chance > 0:
            own = np.arange(len(arms.means)) == best
            fixed = arms._replace(
                counts=arms.counts + extra * own, tied=arms.tied & ~own, spare=arms.spare - extra
            )
            parts.append(math.log(chance) + _log_error_given_count(fixed, best, most_terms))
    return min(float(np.logaddexp.reduce(parts)), 0.0)


def _log_error_given_count(arms: Arms, best: int, most_terms: int) -> float:
    """Leave out what Chernoff's bound shows to be negligible beside the result."""
    margin = _MARGIN + math.log(len(arms.means))
    points, costs = _meetings(arms, best)
    cut = _first_cut(costs, margin)
    while True:
        value = _sum_over_window(arms, best, *_window(arms, best, points, costs, cut), most_terms)
        if not margin - value > cut:
            return value
        # With few pulls, whole numbers can make an error far rarer than the bound.
        cut = min(margin - value + 1, 4 * cut)


def likely_levels(arms: Arms, best: int) -> tuple[np.ndarray, float, float]:
    """The rivals, and the ends of the best arm's means, that make all but 1e-6 of the error."""
    points, costs = _meetings(arms, best)
    return _window(arms, best, points, costs, _first_cut(costs, math.log(1e6 * len(costs))))


def _first_cut(costs: np.ndarray, margin: float) -> float:
    """An exponent that is likely to be `margin` below the error, which is below its bound."""
    return costs.min() + margin + 12 + math.log1p(costs.min())


def _meetings(arms: Arms, best: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each arm most cheaply meets the best one, and Chernoff's exponent for that."""
    natural, mean_of = {
        "gaussian": (np.positive, np.positive),
        "bernoulli": (scipy.special.logit, scipy.special.expit),
        "poisson": (np.log, np.exp),
        "exponential": (np.reciprocal, np.reciprocal),
    }[arms.family]
    weights, naturals = arms.counts / arms.variances, natural(arms.means)
    pooled = (weights[best] * naturals[best] + weights * naturals) / (weights[best] + weights)
    points, others = mean_of(pooled), np.arange(len(weights))
    return points, np.where(others == best, np.inf, _exponents(arms, best, others, points))


def _exponents(arms: Arms, best: int, rivals: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Chernoff's exponents for the best arm ending at `levels` and each rival reaching its one."""
    weights, means = arms.counts / arms.variances, arms.means
    rising = tails.unit_kl(arms.family, np.maximum(levels, means[rivals]), means[rivals])
    falling = tails.unit_kl(arms.family, levels, means[best])
    return weights[best] * falling + weights[rivals] * rising


def _window(
    arms: Arms, best: int, points: np.ndarray, costs: np.ndarray, cut: float
) -> tuple[np.ndarray, float, float]:
    """The rivals with an exponent under `cut`, and the ends of the levels at which they have it."""
    rivals = np.flatnonzero(costs <= cut)
    mean, price = arms.means[best], cut * arms.variances[best] / arms.counts[best]
    ends = {
        "gaussian": (-math.sqrt(2 * price), math.sqrt(2 * price)),
        "bernoulli": (0, 1),
        "poisson": (0, mean + math.sqrt(2 * abs(mean) * price) + price),
        "exponential": (mean * math.exp(-1 - price), 2 * mean * (1 + price)),
    }[arms.family]
    points = points[rivals]
    inner, outer = np.broadcast_arrays(points, np.array(ends, float)[:, None])
    geometric = arms.family == "exponential"
    for _ in range(_MOST_BISECTIONS):
        middle = np.sqrt(inner) * np.sqrt(outer) if geometric else (inner + outer) / 2
        inside = _exponents(arms, best, rivals, middle) <= cut
        inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
        # A window that is a tenth too wide costs less than narrowing it further.
        if not geometric and np.ptp(outer) <= 1.1 * np.ptp(inner):
            break
    # An arm that may get a spare pull is kept, since it affects who else does.
    return np.flatnonzero((costs <= cut) | arms.tied), outer[0].min(), outer[1].max()


def _sum_over_window(
    arms: Arms, best: int, rivals: np.ndarray, low: float, high: float, most_terms: int
) -> float:
    family, means, count = arms.family, arms.means, int(arms.counts[best])
    involved = np.append(rivals, best)
    spacing = np.sqrt(arms.variances / arms.counts)[involved].min() / _POINTS_A_DEVIATION
    start: Any
    stop: Any
    if family in DISCRETE:
        start, stop, spacing = math.floor(low * count), math.ceil(high * count), 1
    else:
        start, stop = (low, high) if family == "gaussian" else (math.log(low), math.log(high))
    size = math.ceil((stop - start) / spacing) + 1
    states = len(rivals) + int(arms.tied.sum()) * arms.spare
    terms = size * (states + (tails.GAMMA_NODES * len(rivals) if family == "exponential" else 0))
    _check_size(terms, most_terms)
    if family in DISCRETE:
        for own, mean in zip(arms.counts[rivals].tolist(), means[rivals], strict=True):
            edges = start * own // count, stop * own // count + 1
            terms += len(tails.summed_values(family, own, mean, *edges, True))
        _check_size(terms, most_terms)
    # The trapezoid rule converges geometrically on an analytic integrand that vanishes at the ends.
    grid = start + spacing * np.arange(size)

    def log_beats(arm: int, own: int) -> np.ndarray:
        """log P(above) and log P(above or level), `(2, size)`."""
        if family == "gaussian":
            scores = (means[arm] - grid) * math.sqrt(own / arms.variances[arm])
            return scipy.special.log_ndtr(scores)[None]
        if family == "exponential":
            return tails.log_gamma_tail(own, own * np.exp(grid) / means[arm], up=True)[None]
        whole, rest = np.divmod(grid, count)
        floor, remainder = np.divmod(rest * own, count)
        edges = whole * own + floor + np.stack([np.ones_like(floor), remainder > 0])
        return tails.log_discrete_tail(family, own, means[arm], edges, up=True)

    if family == "gaussian":
        variance = arms.variances[best] / count
        masses = math.log(spacing / math.sqrt(2 * math.pi * variance)) - grid**2 / (2 * variance)
    elif family == "exponential":
        sums = count * np.exp(grid) / means[best]
        masses = math.log(spacing * count) + log_poisson(float(count), sums, count - sums)
    else:
        masses = tails.log_mass(family, count, means[best], grid)
    logs = [np.array([log_beats(arm, own) for own in arms.possible_counts(arm)]) for arm in rivals]
    scale = np.max([each[:, -1].max(axis=0) for each in logs], axis=0)
    scale = np.where(np.isfinite(scale), scale, 0)
    chances = [np.exp(each - scale) for each in logs]

    # Ties go to the largest of uniform draws. Given the best arm's, the rivals are independent,
    # and the result is a polynomial in it, which few nodes integrate unless many arms tie.
    ties = sum(((each[:, -1] - each[:, 0]) * np.exp(scale)).max() for each in chances)
    order = min((len(rivals) + 2) // 2, 7 + int(2.5 * math.sqrt(ties))) if family in DISCRETE else 1
    _check_size(terms + size * states * order // 8, most_terms)
    total = np.zeros(size)
    for node, mass in zip(*_gauss_legendre(order), strict=True):
        wins = [each[:, 0] + (each[:, -1] - each[:, 0]) * (node + 1) / 2 for each in chances]
        total += mass / 2 * _chance_of_any(wins, np.exp(scale), arms.spare)
    with np.errstate(divide="ignore"):
        return float(np.logaddexp.reduce(masses + scale + np.log(total)))


def log_chance_of_any(logs: list[np.ndarray], spare: int) -> np.ndarray:
    """`_chance_of_any` in logs."""
    scale = np.max([each.max(axis=0) for each in logs], axis=0)
    scale = np.where(np.isfinite(scale), scale, 0)
    chance = _chance_of_any([np.exp(each - scale) for each in logs], np.exp(scale), spare)
    with np.errstate(divide="ignore"):
        return scale + np.log(chance)


def _chance_of_any(chances: list[np.ndarray], unit: np.ndarray, spare: int) -> np.ndarray:
    """P(some arm's event), in multiples of `unit` as the chances are, with nothing subtracted.

    An arm has one chance, or two if it may get one of the `spare` pulls: without and with it.
    """
    # Row r is the chance among the arms so far, given that they have r of the spare pulls.
    table = np.zeros((spare + 1, *np.shape(unit)))
    taken = np.arange(spare + 1).reshape(-1, *[1] * np.ndim(unit))
    for seen, (plain, lucky) in enumerate((each for each in chances if len(each) == 2), 1):
        share = np.minimum(taken / seen, 1)
        with_spare = lucky + (1 - lucky * unit) * np.roll(table, 1, axis=0)
        table = share * with_spare + (1 - share) * (plain + (1 - plain * unit) * table)
    total = table[spare]
    for (plain,) in (each for each in chances if len(each) == 1):
        total = plain + (1 - plain * unit) * total
    return total


def _check_size(terms: float, most_terms: int) -> None:
    if terms > most_terms:
        raise SumTooLarge(
            f"the exact sum needs at least {terms:.2g} terms, over the limit of {most_terms:.0e}; "
            "use estimate_error, or fewer arms or pulls"
        )

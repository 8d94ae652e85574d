"""The exact error of fixed counts on a good arm, top-m or a control, on the host.

Some arms set a level: the largest estimate of the good arms, the least of the top m, or the
control's. The sum runs over that level and the arm that has it; given those, all other arms are
independent. Ties go to the largest of uniform draws, which a Gauss rule integrates out.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import scipy  # It loads `special` on first use, which most commands never make.

from jaxbandit._src.errors.exact.sums import DISCRETE, Arms, SumTooLarge

#: The sums are not in logarithms, so errors below exp(-DEEPEST) are out of reach.
DEEPEST = 600.0
# Whatever is left out is this many nats below the depth.
_MARGIN = 18.0
_POINTS_A_DEVIATION = 2
_MOST_NODES = 12
_gauss_legendre = functools.cache(np.polynomial.legendre.leggauss)


class Roles(NamedTuple):
    """What each arm does. The arrays are `(K,)`.

    Attributes:
        setting: the arms that set the level.
        above: those that must end above it, or that set it as their least.
    """

    setting: np.ndarray
    above: np.ndarray


class _Levels(NamedTuple):
    """Q levels: whose each is, its chance, and each arm's chances `(K, Q)` around it."""

    owners: np.ndarray
    masses: np.ndarray
    below: np.ndarray
    tied: np.ndarray
    above: np.ndarray


def level_log_error(arms: Arms, roles: Roles, depth: float, most_terms: int) -> float:
    """log P(a wrong answer), right to seven digits if it is at least -depth."""
    levels_of = _lattice if arms.family in DISCRETE else _grid
    levels = levels_of(arms, np.flatnonzero(roles.setting), depth + _MARGIN, most_terms)
    others = np.arange(len(arms.means))[:, None] != levels.owners
    tied = levels.tied * others
    wrong = np.where(roles.above[:, None], levels.below, levels.above) * others
    # The integrand is a polynomial in the owner's draw, of degree the number of arms tied with it.
    degree = np.count_nonzero(tied > 1e-9, axis=0).max() if tied.max() > 1e-9 else 0
    order = min(degree // 2 + 1, 2 + int(3 * math.sqrt(tied.sum(axis=0).max())), _MOST_NODES)
    total = 0.0
    with np.errstate(divide="ignore"):
        for node, weight in zip(*_gauss_legendre(order), strict=True):
            lost = tied * np.where(roles.above, 1 + node, 1 - node)[:, None] / 2
            logs = np.log1p(-np.minimum(wrong + lost, 1))
            holds = np.exp(logs[roles.setting].sum(axis=0))
            total += weight / 2 * levels.masses @ (holds * -np.expm1(logs[~roles.setting].sum(0)))
        return min(float(np.log(total)), 0.0)


def _lattice(arms: Arms, owners: np.ndarray, depth: float, most_terms: int) -> _Levels:
    counts, means, rows = arms.counts[:, None], arms.means[:, None], np.arange(len(arms.means))
    coins = arms.family == "bernoulli"
    # Bernstein's inequality puts less than exp(-depth) outside these windows.
    reach = np.sqrt(2 * depth * counts * means * (1 - means * coins)) + depth
    first = np.maximum(np.floor(counts * means - reach), 0).astype(np.int64)
    last = np.minimum(np.ceil(counts * means + reach), counts if coins else np.inf)
    width = int((last - first).max()) + 1
    _check_size(width * len(rows) * len(owners), most_terms)
    sums = first + np.arange(width)
    gains = np.maximum(counts - sums, 0) * (means / (1 - means)) if coins else counts * means
    with np.errstate(divide="ignore"):
        steps = np.log(gains / (sums + 1))
    logs = np.cumsum(np.pad(steps[:, :-1], [(0, 0), (1, 0)]), axis=1)
    masses = np.exp(logs - logs.max(axis=1, keepdims=True))
    masses /= masses.sum(axis=1, keepdims=True)

    which, column = np.nonzero(masses[owners] > math.exp(-depth) / width)
    own = owners[which]
    # Each arm's sum at the level, in whole numbers, lest equal fractions be missed.
    whole, rest = np.divmod(sums[own, column], arms.counts[own])
    floor, remainder = np.divmod(rest * counts, arms.counts[own])
    at = rows[:, None], np.clip(whole * counts + floor - first, -1, width) + 1
    padded = np.pad(masses, [(0, 0), (2, 2)])
    below, above = np.cumsum(padded, axis=1), np.cumsum(padded[:, ::-1], axis=1)[:, ::-1]
    there, equal = padded[:, 1:][at], remainder == 0
    return _Levels(
        own, masses[own, column], below[at] + there * ~equal, there * equal, above[:, 2:][at]
    )


def _grid(arms: Arms, owners: np.ndarray, depth: float, most_terms: int) -> _Levels:
    """The trapezoid rule; for exponential arms, in the logarithm of the level."""
    gaussian, counts = arms.family == "gaussian", arms.counts[:, None]
    places = arms.means - arms.means.max() if gaussian else np.log(arms.means)
    deviations = np.sqrt(arms.variances / arms.counts)
    reach = math.sqrt(2 * depth) * deviations
    spacing = deviations.min() / _POINTS_A_DEVIATION / (1 if gaussian else 2)
    low = np.min((places - reach - (0 if gaussian else depth / arms.counts))[owners])
    size = math.ceil((np.max((places + reach)[owners]) - low) / spacing) + 1
    _check_size(size * len(places) * len(owners), most_terms)
    offsets = low + spacing * np.arange(size) - places[:, None]
    if gaussian:
        scores = offsets / deviations[:, None]
        below, above = scipy.special.ndtr(scores), scipy.special.ndtr(-scores)
        logs = -(scores**2) / 2 - np.log(deviations[:, None] * math.sqrt(2 * math.pi))
    else:
        sums = counts * np.exp(np.minimum(offsets, 300))
        below, above = scipy.special.gammainc(counts, sums), scipy.special.gammaincc(counts, sums)
        logs = counts * (offsets + np.log(counts)) - sums - scipy.special.gammaln(counts)
    below, above = np.tile(below, len(owners)), np.tile(above, len(owners))
    masses = spacing * np.exp(logs[owners]).ravel()
    return _Levels(np.repeat(owners, size), masses, below, np.zeros_like(below), above)


def _check_size(terms: int, most_terms: int) -> None:
    if terms > most_terms:
        raise SumTooLarge(f"the exact sum needs {terms:.2g} terms, over {most_terms:.0e}")

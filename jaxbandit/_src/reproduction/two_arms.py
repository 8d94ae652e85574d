"""The paper's claims on two arms: Lemmas 9, 19 and 20, and Theorem 10."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbandit._src.plots.style import GREY, finish, series_style
from jaxbandit._src.reproduction.claims import Claim, Figure, Results
from jaxbandit.allocation import oracle, two_arm_difficulty_bound
from jaxbandit.bounds import constructions, load_certificate, one_arm_bound, verify_certificate
from jaxbandit.families import Bernoulli, Exponential, Family, Gaussian, Poisson
from jaxbandit.tasks import BestArm

# Each family with its log-partition function of the natural parameter.
_FAMILIES: tuple[tuple[Family, Callable[[Any], Any]], ...] = (
    (Gaussian(), lambda natural: natural**2 / 2),
    (Bernoulli(), lambda natural: np.log1p(np.exp(natural))),
    (Poisson(), np.exp),
    (Exponential(), lambda natural: -np.log(-natural)),
)


def closed_forms() -> Results:
    """The formulas, typed as printed, against the oracle on 100 random pairs of means."""
    random = np.random.default_rng(9)
    means = np.column_stack([random.uniform(0.55, 0.99, 100), random.uniform(0.01, 0.45, 100)])
    first, second = means.T
    rates = {}
    for family, partition in _FAMILIES:
        best = oracle(BestArm(family), means).check()
        rates[family.name] = rate = 1 / np.asarray(best.difficulty)
        high, low = np.asarray(family.natural(means)).T  # type: ignore[arg-type]
        point = (partition(high) - partition(low)) / (high - low)
        errors = (
            family.kl(point, first) / rate,
            (family.natural(point) - low) / (high - low) / np.asarray(best.weights)[:, 0],
            (second + family.kl(second, first) / (high - low)) / point,
            (first - family.kl(first, second) / (high - low)) / point,
        )
        quantity = (
            f"The formulas for the rate, the weight and the meeting point over their true values: "
            f"the furthest from 1 on 100 {family.name} pairs"
        )
        yield Claim("Lemma 19", quantity, _furthest_from_one(errors), "=", 1, 1e-10)

    odds = first * (1 - second) / ((1 - first) * second)
    point = np.log((1 - second) / (1 - first)) / np.log(odds)
    both = [Bernoulli().kl(point, mean) / rates["bernoulli"] for mean in (first, second)]
    quantity = "Its two formulas over the oracle's rate: the furthest from 1 on those pairs"
    yield Claim("Lemma 9", quantity, _furthest_from_one(both), "=", 1, 1e-10)
    quantity = "gap^2 / 8 over the Gaussian rate: the furthest from 1"
    shares = (first - second) ** 2 / 8 / rates["gaussian"]
    yield Claim("Appendix D.2", quantity, _furthest_from_one(shares), "=", 1, 1e-12)
    shares = 1 / two_arm_difficulty_bound(Bernoulli(), means) / rates["bernoulli"]
    yield Claim("Lemma 20", "Its bound over the Bernoulli rate: the largest", shares.max(), "<=", 1)
    shares = 1 / two_arm_difficulty_bound(Gaussian(), means) / rates["gaussian"]
    quantity = "Its bound over the Gaussian rate: the furthest from 1"
    yield Claim("Lemma 20", quantity, _furthest_from_one(shares), "=", 1, 1e-12)
    for variances, share in (([1.0, 1.0], 1 / 2), ([1.0, 9.0], 1 / 4)):
        weights = np.asarray(oracle(BestArm(Gaussian(variances)), means).check().weights)[:, 0]
        quantity = (
            f"The first Gaussian arm's weight over {share}, with the variances {variances}: the "
            "furthest from 1, as the means do not matter"
        )
        yield Claim("Section 5.2", quantity, _furthest_from_one(weights / share), "=", 1, 1e-12)


def no_complexity() -> Results:
    """Theorem 10's construction, and its limit far below the range of floats."""
    import mpmath

    exponents = np.array([*range(1, 13), 15, 20, 30, 50, 70, 100])
    tasks, *points = zip(*(constructions.rare_successes(10.0**-e) for e in exponents), strict=True)
    bounds = np.asarray(one_arm_bound(tasks[0], *map(np.array, points)))
    quantity = "The construction's least bound for ten values of x from 1e-9 to 1e-100"
    yield Claim("Theorem 10", quantity, bounds[exponents >= 9].min(), ">", 1)
    quantity = "Its largest for x = 0.1, ..., 1e-8: only 1e-9 and lower pass 1"
    yield Claim("Section 5.2", quantity, bounds[exponents < 9].max(), "<=", 1)

    def kl(x: Any, y: Any) -> Any:
        return x * mpmath.log(x / y) + (1 - x) * (mpmath.log1p(-x) - mpmath.log1p(-y))

    def rate(x: Any, y: Any) -> Any:
        failures = mpmath.log1p(-y) - mpmath.log1p(-x)
        return kl(failures / (mpmath.log(x / y) + failures), x)

    # The second term nears its limit as log(log(1 / x)) / log(1 / x), which needs a tiny x indeed.
    with mpmath.workdps(40):
        x, half = mpmath.mpf(10) ** -(10**9), mpmath.mpf(0.5)
        first = float(rate(x / 2, x) / kl(x * (1 + x), x / 2))
        far_rate, far_kl = float(rate(x * (1 + x), half)), float(kl(x, half))
    source, at, log_2 = "Appendix D.2", "at x = 10^(-10^9), by Lemma 9", math.log(2)
    yield Claim(source, f"H((x, 1/2)) {at}", 1 / far_rate, "=", 1 / log_2, 1e-6)
    yield Claim(source, "KL(x, 1/2) there", far_kl, "=", log_2, 1e-12)
    printed = (1 - 1 / (2 * log_2) - math.log(2 * log_2) / (2 * log_2)) / (log_2 - 0.5)
    yield Claim(source, "The first term there, against its formula", first, "=", printed, 1e-12)
    yield Claim(source, "The first term there, against its two digits", first, "=", 0.22, 0.005)
    limit = first + far_rate / far_kl
    yield Claim("Theorem 10", f"The bound {at}", limit, "=", 1.22, 0.005)

    mild, best = (
        verify_certificate(load_certificate(f"bernoulli-best-arm-2{suffix}"))
        for suffix in ("-from-0.2", "")
    )
    quantity = "A stored certificate's bound with all means in [0.2, 0.8]: none need be near 0"
    yield Claim("Section 5.2, remark", quantity, mild, ">", 1)
    yield Claim("Section 5.2", "The best stored certificate's bound, against K", best, "<=", 2)

    def draw(ax: Any) -> None:
        ax.semilogx(exponents, bounds, label="the paper's construction", **series_style(0))
        ax.axhline(limit, color="black", linestyle="--", label=f"its limit, {limit:.4f}")
        ax.axhline(1, color=GREY, linestyle=":", label="1: as good as the oracle")
        ax.set_xticks([1, 3, 9, 30, 100], [f"$10^{{-{e}}}$" for e in (1, 3, 9, 30, 100)])
        ax.minorticks_off()
        finish(ax, "x", "lower bound on the worst ratio", loc="lower right")

    yield Figure("two-bernoulli-arms", "Theorem 10: the bound for the means (x (1 + x), x).", draw)


def _furthest_from_one(ratios: Any) -> float:
    ratios = np.ravel(np.asarray(ratios))
    return float(ratios[np.argmax(np.abs(ratios - 1))])

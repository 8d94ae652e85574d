"""The checker of certificates. It imports nothing from this package, and runs as a script too.

A certificate holds an instance mu, alternatives lambda_i, a mixture q and an allocation w_i for
each alternative. Theorem 1 of Degenne (2023) bounds the oracle difficulty H(lambda_i) from above by
1 / rate(lambda_i, w_i), and Theorem 3 then gives every consistent algorithm a maximal difficulty
ratio of at least

    1 / max_k sum_i q_i H(lambda_i) KL(mu_k, lambda_ik).

Each number stands for the float64 nearest to it. Answers are compared exactly and the rest is
interval arithmetic, so rounding can only lower the result.
"""

import functools
import json
import math
import os
import reprlib
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

FORMAT = "jaxbandit-certificate/1"
MAX_BYTES = 8_000_000
MAX_TERMS = 250_000

# Any precision is sound. The first does for all but half-spaces that pass very near a point.
_BITS = (320, 768, 3072)
# At the last precision an exp or a log takes about a millisecond.
_MOST_SLOW_CALLS = 60_000

_RANGES = {
    "gaussian": (-math.inf, math.inf),
    "bernoulli": (0, 1),
    "poisson": (0, math.inf),
    "exponential": (0, math.inf),
}
_TASK_FIELDS = {
    "best_arm": (),
    "top_m": ("m",),
    "thresholding": ("threshold",),
    "positivity": ("threshold",),
    "half_space": ("normal", "offset"),
}


class _Problem(NamedTuple):
    family: str
    task: str
    difficulty: str
    variances: list[float]
    m: int
    thresholds: list[float]
    normal: list[float]
    offset: float


def verify_certificate(
    certificate: dict[str, Any] | str | os.PathLike[str],
    *,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> float:
    """The lower bound on the maximal difficulty ratio that a certificate proves, rounded down.

    Args:
        certificate: a dict in the format "jaxbandit-certificate/1", or the path of such a JSON
            file. The mixture and each allocation are divided by their sums.
        progress: called as `progress(done, total)` with the alternatives checked. It starts again
            if more precision is needed.

    Raises:
        ValueError: with the reason, if it is no proof of the bound that it claims.
    """
    if isinstance(certificate, str | os.PathLike):
        certificate = read_certificate(certificate)
    _require(isinstance(certificate, dict), "a certificate must be a JSON object")
    found = certificate.get("format")
    _require(found == FORMAT, f"unknown format {reprlib.repr(found)}: expected {FORMAT!r}")
    claim = _number(certificate.get("bound"), "bound")
    size = len(_list(certificate.get("instance"), "instance"))
    count = len(_list(certificate.get("alternatives"), "alternatives"))
    problem = _problem(certificate, size, count)
    instance = _means(certificate["instance"], "instance", size, problem.family)
    answer = _answer(problem, instance, "instance")
    mixture = _weights(certificate.get("mixture"), "mixture", count)
    allocations = certificate.get("allocations")
    if allocations is None and problem.difficulty != "oracle":
        allocations = [[1] * size] * count
    allocations = _list(allocations, "allocations", count)
    rows = []
    for i, share in enumerate(mixture):
        name = f"alternatives[{i}]"
        point = _means(certificate["alternatives"][i], name, size, problem.family)
        _require(_answer(problem, point, name) != answer, f"{name} has the instance's answer")
        rows.append((share, point, _weights(allocations[i], f"allocations[{i}]", size)))

    proved, remark = 0.0, ""
    for bits in _BITS:
        proof = _Intervals(problem, bits)
        low, high = proof.bound(instance, [row for row in rows if row[0] > 0], progress)
        proved = max(proved, low)
        if high <= low * (1 + 1e-15) and not proved < claim <= high:
            break
        if bits == _BITS[-2] and proof.calls > _MOST_SLOW_CALLS:
            remark = f" with {bits} bits; more would take too long on a proof of this size"
            break
    reason = f"the claimed bound {claim!r} is above the {proved!r} that is proved{remark}"
    _require(claim <= proved, reason)
    return proved


def read_certificate(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Parse a certificate file of at most `MAX_BYTES`, without checking its proof."""
    with open(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    _require(len(content) <= MAX_BYTES, f"the file is too large: the limit is {MAX_BYTES:,} bytes")
    try:
        certificate = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the file is truncated or is not JSON: {error}") from None
    _require(isinstance(certificate, dict), "a certificate must be a JSON object")
    return certificate


def check_size(task: str, num_arms: int, num_alternatives: int, m: int) -> None:
    """Refuse a proof that would take minutes to check."""
    effort = 100 if task == "half_space" else max(1, min(m, num_arms - m))
    terms = num_alternatives * num_arms * effort
    _require(terms <= MAX_TERMS, f"the proof is too large: {terms:,} terms, over {MAX_TERMS:,}")


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


def _number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{name} must be a number, got {reprlib.repr(value)}")
    _require(abs(value) <= sys.float_info.max, f"{name} is not finite")
    return float(value)


def _list(value: Any, name: str, size: int | None = None) -> list[Any]:
    _require(isinstance(value, list) and len(value) > 0, f"{name} must be a non-empty list")
    _require(size in (None, len(value)), f"{name} has length {len(value)}, not {size}")
    return value


def _numbers(value: Any, name: str, size: int) -> list[float]:
    return [_number(entry, f"{name}[{k}]") for k, entry in enumerate(_list(value, name, size))]


def _weights(value: Any, name: str, size: int) -> list[float]:
    weights = _numbers(value, name, size)
    _require(min(weights) >= 0, f"{name} has a negative weight")
    _require(max(weights) > 0, f"{name} has no positive weight")
    return weights


def _means(value: Any, name: str, size: int, family: str) -> list[float]:
    means, (low, high) = _numbers(value, name, size), _RANGES[family]
    inside = low < min(means) and max(means) < high
    _require(inside, f"{name} has a mean out of the {family} range ({low}, {high})")
    return means


def _problem(certificate: dict[str, Any], size: int, count: int) -> _Problem:
    def section(key: str, fields: dict[str, tuple[str, ...]]) -> dict[str, Any]:
        value: Any = certificate.get(key)
        known = isinstance(value, dict) and value.get("name") in list(fields)
        _require(known, f"unknown {key} {reprlib.repr(value)}: its name is one of {list(fields)}")
        extra = [field for field in value if field not in ("name", *fields[value["name"]])]
        _require(not extra, f"the {key} {value['name']} has no field {reprlib.repr(extra)}")
        return value

    def per_arm(value: Any, name: str) -> Any:
        return value if isinstance(value, list) else [_number(value, name)] * size

    family = section("family", dict.fromkeys(_RANGES, ()) | {"gaussian": ("variance",)})
    task = section("task", _TASK_FIELDS)
    name, difficulty = task["name"], certificate.get("difficulty", "oracle")
    known = ["oracle", "h1", "h2", "h_delta"] if name == "best_arm" else ["oracle"]
    _require(difficulty in known, f"unknown difficulty {reprlib.repr(difficulty)} for {name}")
    m: Any = task.get("m") if name == "top_m" else 1
    if name in ("best_arm", "top_m"):
        _require(type(m) is int and 0 < m < size, f"{name} needs an integer m with 0 < m < {size}")
    check_size(name, size, count, m)
    variances = _numbers(per_arm(family.get("variance", 1), "variance"), "variance", size)
    _require(min(variances) > 0, "variance must be positive")
    thresholds, normal, offset = [], [], _number(task.get("offset", 0), "offset")
    if name in ("thresholding", "positivity"):
        spread = per_arm(task.get("threshold"), "threshold")
        thresholds = _means(spread, "threshold", size, family["name"])
    if name == "half_space":
        normal = _numbers(task.get("normal"), "normal", size)
    return _Problem(family["name"], name, difficulty, variances, m, thresholds, normal, offset)


def _answer(problem: _Problem, means: list[float], name: str) -> list[bool]:
    """The answer as the signs of some margins, none of which may be zero."""
    if problem.task in ("best_arm", "top_m"):
        last_in, first_out = sorted(means, reverse=True)[problem.m - 1 : problem.m + 1]
        middle = (Fraction(last_in) + Fraction(first_out)) / 2
        margins = [Fraction(x) - middle for x in means]
    elif problem.task == "half_space":
        products = (Fraction(u) * Fraction(x) for u, x in zip(problem.normal, means, strict=True))
        margins = [sum(products) - Fraction(problem.offset)]
    else:
        pairs = zip(means, problem.thresholds, strict=True)
        margins = [Fraction(x) - Fraction(threshold) for x, threshold in pairs]
        margins = [min(margins)] if problem.task == "positivity" else margins
    _require(all(margins), f"{name} is tied between two answers")
    return [margin > 0 for margin in margins]


class _Intervals:
    """The proof itself. Of mpmath's intervals it takes only + - * / as rounded outwards."""

    def __init__(self, problem: _Problem, bits: int) -> None:
        from mpmath.ctx_iv import MPIntervalContext

        self.problem, self.iv, self.calls = problem, MPIntervalContext(), 0
        iv, exp, log, expm1, log1p = self.iv, self.exp, self.log, self.expm1, self.log1p
        iv.prec = bits
        self.either_sign, self.tiny = iv.mpf([-1, 1]), iv.one / 2 ** (bits // 2)
        self.slack = 1 + self.either_sign / 2 ** (bits - 8)
        # A family with the log-partition function A is three functions. Of a mean x: its natural
        # parameter t with A(t). Of x and a step h: A(t + h) - A(t), in a form that does not cancel.
        # Of t: the mean A'(t), which only guides a search.
        formulas: dict[str, Any] = {
            "gaussian": (lambda x: (x, x * x / 2), lambda x, h: h * (x + h / 2), lambda t: t),
            "bernoulli": (
                lambda x: (log(x / (iv.one - x)), -log1p(-x)),
                lambda x, h: log1p(x * expm1(h)),
                lambda t: 1 / (1 + exp(-_clipped(t))),
            ),
            "poisson": (
                lambda x: (log(x), x),
                lambda x, h: x * expm1(h),
                lambda t: exp(_clipped(t)),
            ),
            "exponential": (
                lambda x: (-1 / x, log(x)),
                lambda x, h: -log1p(-x * h),
                lambda t: -1 / t,
            ),
        }
        natural, self.rise, self.mean = formulas[problem.family]
        remembered = functools.lru_cache(3 * len(problem.variances))
        self.exact = remembered(iv.mpf)
        self.natural = remembered(lambda x: natural(self.exact(x)))
        self.variances = [iv.mpf(variance) for variance in problem.variances]

    def exp(self, x: Any) -> Any:
        """mpmath rounds an approximation of exp or log, and so can miss by a unit of rounding."""
        self.calls += 1
        return self.iv.exp(x) * self.slack

    def log(self, x: Any) -> Any:
        self.calls += 1
        # Rounding may have taken an end of the argument below 0.
        return (
            self.iv.log(x) * self.slack
            if x.a > self.iv.zero
            else self.iv.mpf([-math.inf, math.inf])
        )

    def expm1(self, x: Any) -> Any:
        """Both exp(x) - 1 and log(1 + x) lie within x^2 of x, if |x| is at most 1/2."""
        return x + x * x * self.either_sign if abs(x).b < self.tiny else self.exp(x) - self.iv.one

    def log1p(self, x: Any) -> Any:
        return x + x * x * self.either_sign if abs(x).b < self.tiny else self.log(self.iv.one + x)

    def bound(
        self, instance: list[float], rows: list[Any], progress: Callable[[int, int], object]
    ) -> tuple[float, float]:
        """The bound rounded down, and the most that more precision could make of it."""
        loads = [self.iv.zero] * len(instance)
        for done, (share, point, allocation) in enumerate(rows, start=1):
            rate = self.least(self.rates(point, allocation))
            if not rate.a > 0:
                return 0.0, math.inf if rate.b > 0 else 0.0
            for k, variance in enumerate(self.variances):
                if instance[k] != point[k]:
                    loads[k] += self.kl(instance[k], point[k]) / variance * self.exact(share) / rate
            progress(done, len(rows))
        largest = -self.least([-load for load in loads]) / self.iv.fsum(row[0] for row in rows)
        high = _float_below((1 / largest.a).b) if largest.a > 0 else math.inf
        return _float_below((1 / largest.b).a), high

    def least(self, values: list[Any]) -> Any:
        return self.iv.mpf([min(value.a for value in values), min(value.b for value in values)])

    def kl(self, x: float, y: float) -> Any:
        (s, at_s), (t, at_t) = self.natural(x), self.natural(y)
        return at_t - at_s - (t - s) * self.exact(x)

    def rates(self, point: list[float], allocation: list[float]) -> list[Any]:
        """Numbers whose least is at most 1 / H(point): one for each way to change the answer."""
        problem, iv = self.problem, self.iv
        if problem.difficulty != "oracle":
            best, *others = sorted(point, reverse=True)
            terms = [1 / (gap * gap) for gap in (iv.mpf(best) - x for x in others)]
            if problem.difficulty == "h2":
                return [1 / (rank * term) for rank, term in enumerate(terms, start=2)]
            total = iv.fsum(terms)
            return [1 / total if problem.difficulty == "h1" else 1 / (2 * (terms[0] + total))]
        total = iv.fsum(allocation)
        v = [w / total / variance for w, variance in zip(allocation, self.variances, strict=True)]
        answer, arms = _answer(problem, point, "point"), range(len(point))
        if problem.thresholds:
            costs = [v[k] * self.kl(problem.thresholds[k], point[k]) for k in arms]
            if problem.task == "thresholding" or answer[0]:
                return costs
            return [iv.fsum(costs[k] for k in arms if point[k] < problem.thresholds[k])]
        if problem.task == "half_space":
            return [self.crossing(point, v, -1 if answer[0] else 1)]
        if min(allocation) == 0:
            return [iv.zero]
        inside, outside = ([k for k in arms if answer[k] == side] for side in (True, False))
        return [self.meeting(point[a], v[a], point[b], v[b]) for a in inside for b in outside]

    def meeting(self, x: float, v: Any, y: float, w: Any) -> Any:
        """Two means with the weights v and w meet most cheaply at the weighted average of their
        natural parameters. Measured from the heavier one, the cost does not cancel."""
        if v.a < w.a:
            x, v, y, w = y, w, x, v
        (s, at_s), (t, at_t), total = self.natural(x), self.natural(y), v + w
        return w * (at_t - at_s) - total * self.rise(self.exact(x), (t - s) * w / total)

    def crossing(self, point: list[float], v: list[Any], side: int) -> Any:
        """By weak duality, any y >= 0 bounds the cost of reaching u . x >= c from below by
        y c - sum_k v_k (A(t_k + y u_k / v_k) - A(t_k)). Bisection only looks for a good y."""
        iv, (lowest, highest) = self.iv, _RANGES[self.problem.family]
        c, arms = iv.mpf(side * self.problem.offset), []
        for x, v_k, normal in zip(point, v, self.problem.normal, strict=True):
            u = iv.mpf(side * normal)
            if v_k.b > 0:
                arms.append((self.exact(x), self.natural(x)[0], v_k, u))
            elif normal != 0:  # An arm that is never pulled goes to the end of its range for free.
                end = highest if u > 0 else lowest
                if math.isinf(end):
                    return iv.zero
                c -= u * end
        y, too_large = iv.one / 2**4096, iv.mpf(2**4096)
        for _ in range(96):  # From 8,192 binary orders down to about 1e-25 of y.
            middle = iv.sqrt(y * too_large).mid
            tilted = [(t + middle * u / w, u) for _, t, w, u in arms]
            exists = self.problem.family != "exponential" or all(s.b < 0 for s, _ in tilted)
            short = exists and iv.fsum(u * self.mean(s) for s, u in tilted).b < c.a
            y, too_large = (middle, too_large) if short else (y, middle)
        return y * c - iv.fsum(w * self.rise(x, y * u / w) for x, _, w, u in arms)


def _float_below(x: Any) -> float:
    rounded = min(float(x), sys.float_info.max)
    while rounded > x:
        rounded = math.nextafter(rounded, 0)
    return rounded


def _clipped(t: Any) -> Any:
    """Further out exp is slow, and is beyond all products of floats anyway."""
    return max(-10_000.5, min(t.a, 10_000.5))


if __name__ == "__main__":
    print(verify_certificate(sys.argv[1]))

"""The checker of certificates. It imports nothing from this package, and runs as a script too.

A certificate holds an instance mu, alternatives lambda_i, a mixture q and an allocation w_i for
each alternative. Theorem 1 of Degenne (2023) bounds the oracle difficulty H(lambda_i) from above by
1 / rate(lambda_i, w_i), and Theorem 3 then gives every consistent algorithm a maximal difficulty
ratio of at least

    1 / max_k sum_i q_i H(lambda_i) KL(mu_k, lambda_ik).

Each number stands for the float64 nearest to it. Answers are compared exactly and the rest is
interval arithmetic, so rounding can only lower the result.
"""

import json
import math
import os
import reprlib
import sys
from fractions import Fraction
from typing import Any, NamedTuple

FORMAT = "jaxbandit-certificate/1"
MAX_BYTES = 8_000_000
MAX_TERMS = 250_000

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


def verify_certificate(certificate: dict[str, Any] | str | os.PathLike[str]) -> float:
    """The lower bound on the maximal difficulty ratio that a certificate proves, rounded down.

    Args:
        certificate: a dict in the format "jaxbandit-certificate/1", or the path of such a JSON
            file. The mixture and each allocation are divided by their sums.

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

    proved = 0.0
    # Any precision is sound. More is used only where cancellation has left a wide interval.
    for bits in (192, 768, 3072):
        low, high = _Intervals(problem, bits).bound(instance, [row for row in rows if row[0] > 0])
        proved = max(proved, low)
        if high <= low * (1 + 1e-15):
            break
    _require(claim <= proved, f"the claimed bound {claim!r} is above the {proved!r} that is proved")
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
        margins = [Fraction(x) - (Fraction(last_in) + Fraction(first_out)) / 2 for x in means]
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
    """The proof itself. A family is its natural parameter t(mean), its A(t) and its mean A'(t)."""

    def __init__(self, problem: _Problem, bits: int) -> None:
        from mpmath.ctx_iv import MPIntervalContext

        self.problem, self.iv = problem, MPIntervalContext()
        self.iv.prec = bits
        exp, log = self.iv.exp, self.iv.log
        formulas: dict[str, Any] = {
            "gaussian": (lambda x: x, lambda t: t * t / 2, lambda t: t),
            "bernoulli": (
                lambda x: log(x / (1 - x)),
                lambda t: log(1 + exp(t)),
                lambda t: 1 / (1 + exp(-t)),
            ),
            "poisson": (log, exp, exp),
            "exponential": (lambda x: -1 / x, lambda t: -log(-t), lambda t: -1 / t),
        }
        self.natural, self.cumulant, self.mean = formulas[problem.family]

    def bound(self, instance: list[float], rows: list[Any]) -> tuple[float, float]:
        """The bound rounded down, and the most that more precision could make of it."""
        loads = [self.iv.zero] * len(instance)
        for share, point, allocation in rows:
            rate = self.least(self.rates(point, allocation))
            if not rate.a > 0:
                return 0.0, math.inf if rate.b > 0 else 0.0
            for k, variance in enumerate(self.problem.variances):
                loads[k] += self.kl(instance[k], point[k]) / variance * share / rate
        largest = -self.least([-load for load in loads]) / self.iv.fsum(row[0] for row in rows)
        low = (1 / largest.b).a
        rounded = min(float(low), sys.float_info.max)
        while rounded > low:
            rounded = math.nextafter(rounded, 0)
        return rounded, float((1 / largest.a).b) if largest.a > 0 else math.inf

    def least(self, values: list[Any]) -> Any:
        return self.iv.mpf([min(value.a for value in values), min(value.b for value in values)])

    def kl(self, x: float, y: float) -> Any:
        if x == y:
            return self.iv.zero
        s, t = self.natural(self.iv.mpf(x)), self.natural(self.iv.mpf(y))
        return self.cumulant(t) - self.cumulant(s) - (t - s) * x

    def rates(self, point: list[float], allocation: list[float]) -> list[Any]:
        """Numbers whose least is at most 1 / H(point): one for each way to change the answer."""
        problem, iv = self.problem, self.iv
        if problem.difficulty != "oracle":
            best, *others = sorted(point, reverse=True)
            terms = [1 / (iv.mpf(best) - x) ** 2 for x in others]
            if problem.difficulty == "h2":
                return [1 / (rank * term) for rank, term in enumerate(terms, start=2)]
            total = iv.fsum(terms)
            return [1 / total if problem.difficulty == "h1" else 1 / (2 * (terms[0] + total))]
        total = iv.fsum(allocation)
        v = [
            w / total / variance for w, variance in zip(allocation, problem.variances, strict=True)
        ]
        answer, arms = _answer(problem, point, "point"), range(len(point))
        if problem.thresholds:
            costs = [v[k] * self.kl(problem.thresholds[k], point[k]) for k in arms]
            if problem.task == "thresholding" or answer[0]:
                return costs
            return [iv.fsum(costs[k] for k in arms if point[k] < problem.thresholds[k])]
        t = [self.natural(iv.mpf(x)) for x in point]
        if problem.task == "half_space":
            return [self.crossing(t, v, -1 if answer[0] else 1)]
        if min(allocation) == 0:
            return [iv.zero]
        # Two arms meet most cheaply at the weighted average of their natural parameters.
        own, pull = [v[k] * self.cumulant(t[k]) for k in arms], [v[k] * t[k] for k in arms]
        pairs = [(a, b, v[a] + v[b]) for a in arms if answer[a] for b in arms if not answer[b]]
        return [own[a] + own[b] - w * self.cumulant((pull[a] + pull[b]) / w) for a, b, w in pairs]

    def crossing(self, t: list[Any], v: list[Any], side: int) -> Any:
        """By weak duality, any y >= 0 bounds the cost of reaching u . x >= c from below by
        y c - sum_k v_k (A(t_k + y u_k / v_k) - A(t_k)). Bisection only looks for a good y."""
        iv, (lowest, highest) = self.iv, _RANGES[self.problem.family]
        c, arms = iv.mpf(side * self.problem.offset), []
        for t_k, v_k, normal in zip(t, v, self.problem.normal, strict=True):
            u = iv.mpf(side * normal)
            if v_k.b > 0:
                arms.append((t_k, v_k, u))
            elif normal != 0:  # An arm that is never pulled goes to the end of its range for free.
                end = highest if u > 0 else lowest
                if math.isinf(end):
                    return iv.zero
                c -= u * end
        y, too_large = iv.mpf(2) ** -4096, iv.mpf(2) ** 4096
        for _ in range(96):
            middle = iv.sqrt(y * too_large).mid
            tilted = [(t_k + middle * u / v_k, u) for t_k, v_k, u in arms]
            exists = self.problem.family != "exponential" or all(s.b < 0 for s, _ in tilted)
            short = exists and iv.fsum(u * self.mean(s) for s, u in tilted).b < c.a
            y, too_large = (middle, too_large) if short else (y, middle)
        paid = (w * (self.cumulant(s + y * u / w) - self.cumulant(s)) for s, w, u in arms)
        return y * c - iv.fsum(paid)


if __name__ == "__main__":
    print(verify_certificate(sys.argv[1]))

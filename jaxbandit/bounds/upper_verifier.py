"""The checker of upper bounds. It imports only the standard library, and runs as a script too.

A certificate holds a schedule of Successive Rejects with recall, for the best of K Gaussian arms of
one variance. An arm has the place p if it leaves when p arms are left, or 1 if it never does, and
it then has the share x_p of the budget, with x_1 = x_2. If the best arm has the place s and another
wins from the place t, two groups of rivals have reached the best arm's last mean:

    t < s:  t rivals on the share x_t, and s - 1 - t on x_s;
    t > s:  s - 1 rivals on the share x_s, and t - s on x_t.

The event's split z gives the first group z x_s and the second (1 - z) x_s, in equal parts g. With
beta = g x / (g + x) for a rival on the share x, the event's ratio to the oracle is at most

    1 / (sqrt(sum beta) + sum sqrt(beta))^2

on every instance, whatever z is. docs/recall-proof.md has the proof. Each number stands for the
float64 nearest to it. The arithmetic is in fractions and roots are rounded down, so rounding can
only raise the result.
"""

import json
import math
import os
import reprlib
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any

FORMAT = "jaxbandit-upper-bound/1"
MAX_BYTES = 8_000_000
MAX_ARMS = 200

_ROOT_BITS = 96


def verify_upper_bound(
    certificate: dict[str, Any] | str | os.PathLike[str],
    *,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> float:
    """The upper bound on an algorithm's worst difficulty ratio that is proved, rounded up.

    Args:
        certificate: a dict in the format "jaxbandit-upper-bound/1", or the path of such a JSON
            file.
        progress: called as `progress(done, total)` with the best arm's places checked.

    Raises:
        ValueError: with the reason, if it is no proof of the bound that it claims.
    """
    if isinstance(certificate, str | os.PathLike):
        certificate = _read(certificate)
    _require(isinstance(certificate, dict), "a certificate must be a JSON object")
    found = certificate.get("format")
    _require(found == FORMAT, f"unknown format {reprlib.repr(found)}: expected {FORMAT!r}")
    for key, only in (("family", {"name": "gaussian"}), ("task", {"name": "best_arm"})):
        _require(certificate.get(key) == only, f"the {key} must be {json.dumps(only)}")
    _require(certificate.get("difficulty", "oracle") == "oracle", "the difficulty must be oracle")
    claim = _number(certificate.get("bound"), "bound")
    shares = _shares(certificate.get("algorithm"))
    splits = _splits(certificate.get("splits"), len(shares))

    weakest = math.inf
    for done, best in enumerate(shares, start=1):
        for winner in shares.keys() - {best}:
            strength = _strength(shares, best, winner, splits[best, winner])
            if claim * strength < 1:
                proved = _float_above(1 / strength) if strength else math.inf
                raise ValueError(
                    f"the claimed bound {float(claim)!r} is below the {proved!r} that is proved "
                    f"when the best arm has the place {best} and the winner the place {winner}"
                )
            weakest = min(weakest, strength)
        progress(done, len(shares))
    return _float_above(1 / weakest)


def _strength(shares: dict[int, Fraction], best: int, winner: int, split: Fraction) -> Any:
    """At most (sqrt(sum beta) + sum sqrt(beta))^2."""
    if winner < best:
        groups = (winner, shares[winner], split), (best - 1 - winner, shares[best], 1 - split)
    else:
        groups = (best - 1, shares[best], split), (winner - best, shares[winner], 1 - split)
    total = roots = Fraction(0)
    for count, share, portion in groups:
        if count:
            part = portion * shares[best] / count
            beta = part * share / (part + share)
            total, roots = total + count * beta, roots + count * _root_below(beta)
    return (_root_below(total) + roots) ** 2


def _root_below(x: Fraction) -> Fraction:
    """For x up to 1, its square root rounded down to about `_ROOT_BITS` bits."""
    bits = _ROOT_BITS + (x.denominator.bit_length() - x.numerator.bit_length()) // 2
    return Fraction(math.isqrt((x.numerator << 2 * bits) // x.denominator), 1 << bits)


def _float_above(x: Any) -> float:
    if x > sys.float_info.max:
        return math.inf
    return float(x) if float(x) >= x else math.nextafter(float(x), math.inf)


def _shares(algorithm: Any) -> dict[int, Fraction]:
    """The share of each place, from 1 to K."""
    known = (
        isinstance(algorithm, dict)
        and algorithm.keys() == {"name", "recall", "schedule"}
        and algorithm["name"] == "successive_rejects"
        and algorithm["recall"] is True
    )
    wanted = '{"name": "successive_rejects", "recall": true, "schedule": [...]}'
    _require(known, f"the algorithm must be {wanted}")
    schedule = algorithm["schedule"]
    _require(isinstance(schedule, list) and len(schedule) > 0, "schedule must be a non-empty list")
    size = len(schedule) + 1
    _require(size <= MAX_ARMS, f"the proof is too large: {size:,} arms, over {MAX_ARMS}")
    rising = [_number(share, f"schedule[{i}]") for i, share in enumerate(schedule)]
    _require(rising[0] > 0 and rising == sorted(rising), "schedule must be positive and rising")
    shares = dict(enumerate([rising[-1], *reversed(rising)], start=1))
    excess = sum(shares.values()) - 1
    reason = f"schedule overspends by {_float_above(excess):.3g}, with its last entry counted twice"
    _require(excess <= 0, reason)
    return shares


def _splits(rows: Any, size: int) -> dict[tuple[int, int], Fraction]:
    """The split of each event, by the places of the best arm and of the winner."""
    square = isinstance(rows, list) and len(rows) == size
    square = square and all(isinstance(row, list) and len(row) == size for row in rows)
    _require(square, f"splits must cover every event: it needs {size} rows of {size} entries")
    splits = {}
    for i, row in enumerate(rows):
        for j, entry in enumerate(row):
            name = f"splits[{i}][{j}]"
            if i == j:
                _require(entry is None, f"{name} must be null: two arms cannot share a place")
            else:
                splits[i + 1, j + 1] = split = _number(entry, name)
                _require(0 <= split <= 1, f"{name} must lie between 0 and 1")
    return splits


def _read(path: str | os.PathLike[str]) -> Any:
    with open(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    _require(len(content) <= MAX_BYTES, f"the file is too large: the limit is {MAX_BYTES:,} bytes")
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the file is truncated or is not JSON: {error}") from None


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise ValueError(reason)


def _number(value: Any, name: str) -> Fraction:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{name} must be a number, got {reprlib.repr(value)}")
    _require(abs(value) <= sys.float_info.max, f"{name} is not finite")
    return Fraction(float(value))


if __name__ == "__main__":
    print(verify_upper_bound(sys.argv[1]))

"""How the work on each instance of a batch ended."""

import enum
from typing import Any, ClassVar, Self

import jax
import numpy as np

_INDICES_SHOWN = 8


class Status(enum.IntEnum):
    """The codes in a result's `status` array."""

    CONVERGED = 0
    INVALID_INPUT = 1
    TIED = 2
    STEP_LIMIT = 3
    PRECISION_LIMIT = 4
    NOT_CERTIFIED = 5

    @property
    def label(self) -> str:
        """The name that tables and JSON use, such as "step_limit"."""
        return self.name.lower()

    @property
    def advice(self) -> str:
        """The cause, and what to do about it."""
        return _ADVICE[self]


_ADVICE = {
    Status.CONVERGED: "the bracket is within the tolerance",
    Status.INVALID_INPUT: (
        "a number is not finite or is out of its range, or the task has only one possible answer. "
        "Keep means and thresholds strictly inside the family's range, variances positive, "
        "min_weight at most 1/K, and enough arms unmasked. Costs must be positive, floors sum to "
        "at most 1 and leave something for every arm that matters, a control must exist, and "
        "features must span the targets and the means. The means must have the task's structure, "
        "and its regions must leave masked arms out. An instance is invalid too if its float "
        "type would round away a gap, the noise, a direction of the features or a denormal number "
        "that matters: centre the means and the features, change the units, or use float64"
    ),
    Status.TIED: (
        "the answer is tied, so no budget can find it. Separate the tied means; if they differ "
        "only beyond float32's seven digits, enable x64 and pass float64"
    ),
    Status.STEP_LIMIT: (
        "the bracket was still open at the last step. It holds all the same; for a tighter one, "
        "raise max_steps or use the default solver"
    ),
    Status.PRECISION_LIMIT: (
        "rounding, overflow or underflow keeps the bracket open. Use float64, rescale the means, "
        "or ask for a wider tolerance"
    ),
    Status.NOT_CERTIFIED: (
        "the closest alternative could not be proved closest, as when the search for it is not "
        "convex. Rely on `lower` and `upper` only"
    ),
}


class SolveError(ValueError):
    """Raised by a result's `check()` when some instance did not converge."""


class Checkable:
    """Something with a `status` for each instance, and for runs an `illegal` flag."""

    #: The causes of this kind of result's failures, where they are not a status's usual `advice`.
    causes: ClassVar[dict[Status, str]] = {}

    def check(self) -> Self:
        """Return this, or raise `SolveError` with the indices, the cause and what to do.

        Call it outside `jit`.
        """
        fields: Any = self
        raise_if_illegal(getattr(self, "illegal", False))
        raise_unless_converged(fields.status, self.causes)
        return self


def raise_if_illegal(illegal: jax.Array | bool) -> None:
    """Raise `SolveError` if an algorithm broke the rules."""
    if np.any(illegal):
        raise SolveError(
            "the algorithm asked for pulls that were negative, of an arm that does not exist, or "
            "over the budget, or an index was NaN. Have `select` keep to problem.mask and to "
            "problem.budget"
        )


def raise_unless_converged(
    status: jax.Array | np.ndarray, causes: dict[Status, str] | None = None
) -> None:
    """Raise `SolveError` with the indices of each failure, and its cause or the usual advice."""
    codes = np.asarray(status)
    lines = []
    for code in np.unique(codes[codes != Status.CONVERGED]):
        failure = Status(int(code))
        cause = (causes or {}).get(failure, failure.advice)
        lines.append(f"{failure.label}{_positions(codes == code)}: {cause}.")
    if lines:
        raise SolveError("\n".join(lines))


def _positions(failed: np.ndarray) -> str:
    if failed.ndim == 0:
        return ""
    indices = np.argwhere(failed)
    shown = [row[0] if len(row) == 1 else tuple(row) for row in indices[:_INDICES_SHOWN].tolist()]
    more = f" and {len(indices) - len(shown)} more" if len(indices) > len(shown) else ""
    return f" at index {', '.join(map(str, shown))}{more}"

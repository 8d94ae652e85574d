"""What happens outside a bound's conditions: one case raises, and a batch is flagged."""

from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.results import Result
from jaxbandit.status import SolveError, Status

T = TypeVar("T")
_INDICES_SHOWN = 8


class Flagged(Result):
    """A result with a `status` for each case. Its numbers are NaN where the status is a failure."""

    status: Array

    #: What the arguments must satisfy, and what else can go wrong.
    causes: ClassVar[dict[Status, str]] = {}

    def check(self) -> Self:
        """Raise `SolveError`, a `ValueError`, with the indices and the cause of each failure."""
        raise_failures(self.status, self.causes)
        return self


def raise_failures(status: Any, causes: dict[Status, str]) -> None:
    """Raise `SolveError` unless every status is CONVERGED."""
    codes, lines = np.asarray(status), []
    for failure in map(Status, np.unique(codes[codes != Status.CONVERGED]).tolist()):
        indices = np.argwhere(codes == failure).tolist()
        shown = ", ".join(str(row[0] if len(row) == 1 else row) for row in indices[:_INDICES_SHOWN])
        more = ", ..." if len(indices) > _INDICES_SHOWN else ""
        place = f" at index {shown}{more}" if codes.ndim else ""
        lines.append(f"{failure.label}{place}: {causes.get(failure, failure.advice)}.")
    if lines:
        raise SolveError("\n".join(lines))


def raise_if_alone(status: Array, causes: dict[Status, str]) -> None:
    """Raise if this is the known status of a single case, and a failure."""
    if status.ndim == 0 and not isinstance(status, jax.core.Tracer):
        raise_failures(status, causes)


def status_of(valid: Array, precise: Any = True) -> Array:
    """INVALID_INPUT unless `valid`, else PRECISION_LIMIT unless `precise`."""
    status = jnp.where(precise, Status.CONVERGED.value, Status.PRECISION_LIMIT.value)
    return jnp.where(valid, status, Status.INVALID_INPUT.value).astype(jnp.int32)


def blank(status: Array, tree: T) -> T:
    """Put NaN in the failed cases of arrays that broadcast against `status`."""
    return jax.tree.map(lambda leaf: jnp.where(status == Status.CONVERGED, leaf, jnp.nan), tree)

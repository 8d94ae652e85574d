"""An estimated probability of error."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxbandit._src.core.results import Result
from jaxbandit._src.core.status import raise_unless_converged
from jaxbandit._src.core.validation import as_dtype
from jaxbandit._src.experiment.step import raise_if_illegal


class ErrorEstimate(Result):
    """The probability p that an algorithm answers wrongly. NaN unless the status is CONVERGED.

    Attributes:
        log_probability: `(...)`, log p. If no error was seen, the upper end of `interval`.
        relative_error: `(...)`, the standard error of p over p. Infinite if no error was seen.
        interval: `(..., 2)`, a 95% interval for log p. For counted errors it is exact; for
            weighted ones it is log p plus or minus 1.96 relative errors.
        effective_sample_size: `(...)`, the number of errors, or what weighted ones are worth.
        reliable: `(...)`, false if the estimate should not be trusted: under 10 counted errors,
            weighted ones worth under 50, a few dominant weights, tilts that may have missed the
            cheapest way to err, or a logarithm too large for the float type to hold to 0.05.
        weighted: `(...)`, whether it comes from importance sampling rather than from counting.
        mean_counts: `(..., K)`, the mean pulls of each arm, under the true means.
        capped: `(...)`, the share of the runs that the budget ended before a stopping rule did.
        illegal: `(...)`, whether the algorithm asked for pulls that could not be made.
        budget: `(...)`.
        status: `(...)`, a `Status`.
    """

    log_probability: Array
    relative_error: Array
    interval: Array
    effective_sample_size: Array
    reliable: Array
    weighted: Array
    mean_counts: Array
    capped: Array
    illegal: Array
    budget: Array
    status: Array

    def difficulty_ratio(self, difficulty: Any) -> Array:
        """T / (H log(1 / p)), the ratio at this budget T to a difficulty H `(...)`.

        H is usually `oracle(task, means).difficulty` (Degenne 2023, section 2).
        """
        dtype = self.log_probability.dtype
        exponent = as_dtype(difficulty, dtype) * jnp.abs(self.log_probability)
        return self.budget.astype(dtype) / exponent

    def check(self) -> "ErrorEstimate":
        """Raise `SolveError` unless every instance was valid and has one answer."""
        raise_if_illegal(self.illegal)
        raise_unless_converged(self.status)
        return self

"""The likelihood of a batched rule's runs, as a smooth function of the rule and the means.

A run is described by the empirical means after each batch. Whether it errs then depends on no
parameter, so the error's gradient is an average of the likelihood's. Pulls count as real numbers.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.capabilities import law
from jaxbandit._src.errors.paths.batched_cost import Contest, divergences, pulls_after
from jaxbandit._src.families.family import Family, variances_of
from jaxbandit._src.families.gaussian import Gaussian


def log_likelihood(
    contest: Contest, budget: Array, pulls: Array, surplus: Array, *, discrete: bool
) -> Array:
    """Up to a constant, that of one run's pulls `(B, K)` and their sums less the true means'."""
    task, means, mask, rule = contest
    # The density of one or two waiting times is too steep at 0 for that edge to be moved.
    fewest = 1 if discrete or law.of(task.family) is Gaussian else 3
    held, made = lax.stop_gradient(means), pulls >= fewest
    seen = jnp.cumsum(surplus, axis=0) / jnp.maximum(jnp.cumsum(pulls, axis=0), 1)
    planned = budget.astype(means.dtype) * pulls_after(Contest(task, held, mask, rule), seen)
    more = jnp.where(made, planned - lax.stop_gradient(planned), 0)

    # With other pulls, it takes other sums to give the same empirical means.
    steps = jnp.diff(seen, axis=0, prepend=jnp.zeros_like(seen[:1]))
    sums = surplus + (jnp.cumsum(more, axis=0) - more) * steps + more * seen
    counts, sums = jnp.where(made, pulls + more, 1), jnp.where(made, sums, 0)
    density = (_lattice_density if discrete else _density)(task.family, held, counts, sums)
    stretch = jnp.log(jnp.where(made, jnp.cumsum(pulls + more, axis=0), 1))
    tilted = surplus * (means - held) / lax.stop_gradient(variances_of(task.family, held))
    return jnp.sum(jnp.where(made, density + stretch, 0) + tilted)


def _density(family: Family, means: Array, counts: Array, surplus: Array) -> Array:
    """The saddlepoint's log-density of a sum. It is exact for Gaussian arms."""
    shifts = surplus / counts
    spread = counts * variances_of(family, means + shifts)
    return -counts * divergences(family, means, shifts) - jnp.log(spread) / 2


def _lattice_density(family: Family, means: Array, counts: Array, surplus: Array) -> Array:
    """As `_density`, with the variance's factor moved inside, where it is finite at the ends.

    For coins that adds half a success and half a failure, as digamma(x + 1) is near log(x + 1/2).
    """

    def variance_slope(means: Array) -> Array:
        return jax.jvp(lambda x: variances_of(family, x), (means,), (jnp.ones_like(means),))[1]

    slope, bend = jax.jvp(variance_slope, (means,), (jnp.ones_like(means),))
    counts = jnp.maximum(counts - bend / 2, 0.5)
    return (
        -counts * divergences(family, means, (surplus + slope / 2) / counts) - jnp.log(counts) / 2
    )

"""The exact binomial interval, in a form that traces and holds in float32."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.families.bernoulli import Bernoulli
from jaxbandit._src.families.family import Point
from jaxbandit._src.numerics.elementary import by_precision

#: What a 95% interval leaves out on each side.
TAIL = 0.025


def log_binomial_interval(events: Array, trials: Array, dtype: Any) -> Array:
    """The logs `(..., 2)` of the ends of Clopper and Pearson's (1934) 95% interval."""
    seen, unseen = events.astype(dtype), (trials - events).astype(dtype)
    # The upper end is the lower one of the other outcome. As one array they compile once.
    own, other = jnp.stack([seen, unseen], axis=-1), jnp.stack([unseen, seen], axis=-1)
    odds = jnp.where(own > 0, _lower_log_odds(jnp.maximum(own, 1), other + 1), -jnp.inf)
    return -jnp.logaddexp(0, odds * np.array([-1, 1], dtype))


def _lower_log_odds(a: Array, b: Array) -> Array:
    """The log-odds of the 2.5% quantile of Beta(a, b), by quadrature and Newton's method.

    JAX's `betainc` cancels for large counts. In the log-odds the density is proportional to
    exp(-(a + b) KL(a / (a + b), p)), which does not.
    """
    family, total = Bernoulli(), (a + b)[..., None]
    peak = Point(a[..., None] / total, b[..., None] / total)
    width = jnp.sqrt(1 / a + 1 / b)
    nodes, masses = np.polynomial.legendre.leggauss(by_precision(a, 48, 96))
    nodes, masses = (nodes + 1).astype(a.dtype) / 2, masses.astype(a.dtype) / 2

    def density(deviations: Array) -> Array:
        move = family.tilt(peak, deviations * width[..., None])
        return jnp.exp(-total * family.divergence(peak, move, "fixed_confidence"))

    def mass_beyond(start: Array, direction: Any) -> Array:
        # The nodes spread out exponentially, since a tail may fall as slowly as exp(-x).
        reach = 4.2  # sinh(4.2) is 33 deviations.
        along = density(start[..., None] + direction * jnp.sinh(reach * nodes))
        return reach * jnp.sum(along * jnp.cosh(reach * nodes) * masses, axis=-1)

    zero, both_ways = jnp.zeros_like(a), np.array([-1, 1], a.dtype).reshape(2, *[1] * total.ndim)
    target = TAIL * jnp.add(*mass_beyond(zero, both_ways))

    def newton(_: Array, deviations: Array) -> Array:
        tail = mass_beyond(deviations, -1)
        return deviations - jnp.log(tail / target) * tail / density(deviations[..., None])[..., 0]

    return jnp.log(a / b) + width * lax.fori_loop(0, 6, newton, zero - 2)

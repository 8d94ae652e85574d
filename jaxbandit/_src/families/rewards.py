"""The sum of an arm's rewards, for each family. Arrays are `(K, R)`, or `(K, 1)` if runs agree."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._src.core.pytree import map_parameters
from jaxbandit._src.families.bernoulli import Bernoulli
from jaxbandit._src.families.exponential import Exponential
from jaxbandit._src.families.family import Family
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.families.history import History
from jaxbandit._src.families.poisson import Poisson
from jaxbandit._src.numerics import continuous_draws, discrete_draws
from jaxbandit._src.numerics.elementary import by_precision
from jaxbandit._src.numerics.streams import Stream

#: The largest expected sum of one Poisson arm, in float32 and float64.
POISSON_LIMITS = (2e9, 1e12)

_BUILT_IN = (Gaussian, Bernoulli, Poisson, Exponential)


def _kind(family: Family) -> type[Family]:
    """The built-in family whose sampler serves, or `Family` for one with its own."""
    if hasattr(family, "sample_sum"):
        return Family
    for kind in _BUILT_IN:
        if isinstance(family, kind) and type(family).natural is kind.natural:
            return kind
    raise TypeError(
        f"{type(family).__name__} cannot be simulated: give it a method "
        "sample_sum(self, key, mean, count) that returns the sum of `count` rewards of one arm"
    )


def check_sampler(family: Family) -> None:
    """Raise unless rewards can be drawn from this family."""
    _kind(family)


def can_draw(family: Family, means: Any, budget: Any) -> Any:
    """Whether the sum of a whole budget's rewards fits its type, for each of the means."""
    limit = by_precision(means, *POISSON_LIMITS) if _kind(family) is Poisson else jnp.inf
    return ~(means * budget.astype(means.dtype) > limit)


def empty_history(family: Family, means: Array, num_runs: int) -> History:
    """No pulls yet, of arms with these true means `(K,)`."""
    kind, dtype = _kind(family), means.dtype
    origin = means if kind in (Gaussian, Exponential) else jnp.zeros_like(means)
    if kind is Bernoulli:
        dtype = jnp.int32
    elif kind is Poisson:
        dtype = by_precision(means, jnp.int32, jnp.int64)
    elif kind is Family:
        column = jnp.ones((means.size, 1), jnp.int32)
        random = Stream.from_key(jax.random.key(0), jnp.arange(1)).fold(column)
        dtype = jax.eval_shape(_own_sums, family, random, means[:, None], column).dtype
    shape = (means.size, num_runs)
    return History(jnp.zeros(shape, jnp.int32), jnp.zeros(shape, dtype), origin[:, None])


def draw_sums(
    family: Family, means: Array, pulls: Array, arms: Array, like: History, random: Stream
) -> History:
    """Pull `pulls` times where `arms` holds, with one draw an arm. `random` has a row an arm."""
    kind, dtype = _kind(family), means.dtype
    shared = pulls.shape[1:] == means.shape[1:] == (1,)
    counts = jnp.where(arms, pulls, 0)
    size = pulls.astype(dtype)
    if kind is Bernoulli:
        excess = discrete_draws.binomial(random, pulls, means, arms, shared=shared)
    elif kind is Poisson:
        excess = discrete_draws.poisson(
            random, pulls, means, arms, like.excess.dtype, shared=shared
        )
    elif kind is Gaussian:
        deviation = jnp.sqrt(size * family.dispersion[:, None])
        noise = random.hold(continuous_draws.normal(random, dtype))
        excess = size * (means - like.origin) + deviation * noise
    elif kind is Exponential:
        noise = continuous_draws.gamma_excess(random, pulls, arms, dtype)
        excess = size * (means - like.origin) + means * noise
    else:
        excess = _own_sums(family, random, means, counts)
    return History(counts, jnp.where(counts > 0, excess, 0), like.origin)


def draw_pull(
    family: Family, means: Array, arm: Array, allowed: Array, like: History, random: Stream
) -> History:
    """Pull one arm a run, `(R,)`, if it is `allowed`, with one draw a run."""
    kind, dtype = _kind(family), means.dtype
    pulled = (jnp.arange(len(means), dtype=arm.dtype)[:, None] == arm) & allowed
    counts = pulled.astype(jnp.int32)

    def own(values: Array) -> Array:
        if values.shape[1] == 1:
            return jnp.take(values[:, 0], arm, mode="clip")
        return jnp.take_along_axis(values, arm[None], axis=0, mode="clip")[0]

    if kind is Bernoulli:
        excess = discrete_draws.bernoulli(random, own(means))
    elif kind is Gaussian:
        deviation = own(jnp.sqrt(family.dispersion)[:, None])
        excess = own(means - like.origin) + deviation * continuous_draws.normal(random, dtype)
    elif kind is Exponential:
        excess = own(means) * continuous_draws.exponential(random, dtype) - own(like.origin)
    elif kind is Poisson:
        once, rate = jnp.ones(arm.shape, jnp.int32), own(means)
        excess = discrete_draws.poisson(
            random, once, rate, rate > 0, like.excess.dtype, shared=False
        )
    else:
        excess = _own_sums(family, random, means, jnp.ones_like(counts))
    return History(counts, jnp.where(pulled, random.hold(excess), 0), like.origin)


def _own_sums(family: Family, random: Stream, means: Array, counts: Array) -> Array:
    """Call a family's `sample_sum` for each arm and run, with that arm's parameters."""
    keys = jnp.broadcast_to(random.key(), counts.shape)

    def arm_sums(arm: Array, keys: Array, means: Array, counts: Array) -> Array:
        own: Any = map_parameters(
            lambda _, value, per_arm: value[arm] if per_arm else value, family
        )
        return jax.vmap(own.sample_sum)(keys, means, jnp.maximum(counts, 1))

    means = jnp.broadcast_to(means, counts.shape)
    sums = jax.vmap(arm_sums)(jnp.arange(len(counts)), keys, means, counts)
    if jnp.issubdtype(sums.dtype, jnp.floating):
        return sums.astype(means.dtype)
    return sums.astype(by_precision(means, jnp.int32, jnp.int64))

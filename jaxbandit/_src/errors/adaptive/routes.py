"""Three routes from a population of tables to the probability of an error.

- Tilts: draw from a mixture of laws, and weight each error by its likelihood ratio.
- Tempering: start from the mixture's errors, and cool them to the true law's.
- Splitting: stay at the true law, and raise the margin until only errors are left.

The last two multiply the mean weights of their rounds (Del Moral, Doucet and Jasra, 2006). All
three are one program, since compiling it takes longer than many a run of it.
"""

import enum
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.pytree import Node, static_field
from jaxbandit._src.errors.adaptive.laws import FITS, Laws, fitted_levels
from jaxbandit._src.errors.adaptive.moves import (
    ERROR,
    HIGHEST_MARGIN,
    Population,
    Sampler,
    Target,
)
from jaxbandit._src.errors.adaptive.tables import Layout
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Instance

#: A level keeps at least this share of the tables.
_LEAST_KEPT = 0.25
#: Splitting aims to reach the margin 1 after this share of its rounds.
_PACE = 0.8
#: Tables are resampled once their weights are worth less than this share of them.
_LEAST_EVEN = 0.8


class Route(enum.IntEnum):
    """A way to the probability."""

    TILTS = 0
    TEMPERING = 1
    SPLITTING = 2


class Setup(Node):
    """What all the populations of a stage share.

    Attributes:
        levels: `(J, K, V)`, those of the laws.
        size: R, the tables of a population.
    """

    key: Array
    instance: Instance
    layout: Layout
    levels: Array
    size: int = static_field()


class Job(NamedTuple):
    """One population: a number that no other has, its `Route`, its mixture `(J,)` and its moves."""

    index: Array
    route: Array
    log_shares: Array
    rounds: Array


class Finding(NamedTuple):
    """What one population found.

    Attributes:
        log_probability: -inf if it saw no error.
        log_squares: for tilts, the logarithm of the sum of (weight / runs)^2.
        log_masses: `(J,)`, for tilts, the part of the probability that each law drew.
        fits: `(FITS, K, V)`, the levels of laws that draw tables like its last ones.
        fitted: `(FITS,)`, the share of those tables behind each.
    """

    log_probability: Array
    log_squares: Array
    log_masses: Array
    fits: Array
    fitted: Array
    illegal: Array


class _State(NamedTuple):
    population: Population
    log_weights: Array
    target: Target
    log_product: Array
    log_squares: Array
    log_masses: Array
    illegal: Array


def follow(job: Job, setup: Setup) -> Finding:
    """Take one population along its route, with `rounds` times R runs."""
    instance, size, dtype = setup.instance, setup.size, setup.instance.means.dtype
    random = Stream.from_key(setup.key, jnp.arange(size))
    sampler = Sampler(instance, setup.layout, Laws.at(instance, setup.levels), random.fold(0))
    tilts, tempers, splits = (job.route == route for route in Route)
    rounds, own = job.rounds.astype(dtype), random.fold(1).fold(job.index)
    even = jnp.full(size, -math.log(size), dtype)

    def advance(index: Array, state: _State) -> _State:
        draws = own.at(index)
        population, illegal = sampler.move(
            draws, state.population, state.target, tilts | (index == 0), splits
        )
        done = (index + 1).astype(dtype) / rounds
        # The first steps are the shortest, since errors then lie furthest beyond their edge.
        heat = jnp.where(tempers, 1 - done ** (1.25 if setup.layout.single else 2), 0)
        # The cost of a margin grows about as its square, so each round then costs about as much.
        level = _next_level(population.scores, state.target.level, jnp.sqrt(done / _PACE))
        level = jnp.where(splits & (index + 1 < job.rounds), level, HIGHEST_MARGIN)
        log_mixture = state.target.log_mixture(population.log_ratios)
        logs = state.log_weights + (heat - state.target.heat) * log_mixture
        logs = jnp.where(population.scores > level, logs, -jnp.inf)
        log_sum, log_square = jax.nn.logsumexp(logs), jax.nn.logsumexp(2 * logs)
        memberships = population.log_ratios + job.log_shares[:, None] - log_mixture

        uneven = log_square - 2 * log_sum > -math.log(_LEAST_EVEN * size)
        resamples = ~tilts & (uneven | jnp.any(logs == -jnp.inf))
        population = lax.cond(
            resamples, _resample, lambda same, *_: same, population, logs, draws.fold(10)
        )
        return _State(
            population,
            jnp.where(resamples | tilts, even, logs - log_sum),
            Target(job.log_shares, jnp.where(tilts, 1, heat), level),
            state.log_product + log_sum,
            jnp.logaddexp(state.log_squares, log_square),
            jnp.logaddexp(state.log_masses, jax.nn.logsumexp(logs + memberships, axis=1)),
            state.illegal | illegal,
        )

    def goes_on(carry: tuple[Array, _State]) -> Array:
        return (carry[0] < job.rounds) & (tilts | (carry[1].log_product > -jnp.inf))

    zero, nothing = jnp.zeros((), dtype), jnp.full_like(job.log_shares, -jnp.inf)
    target = Target(job.log_shares, jnp.where(splits, zero, 1), zero - 1)
    first = _State(sampler.empty(size), even, target, zero, nothing[0], nothing, jnp.array(False))
    _, last = lax.while_loop(
        goes_on, lambda carry: (carry[0] + 1, advance(*carry)), (jnp.int32(0), first)
    )

    members = target.memberships(last.population.log_ratios) * (last.population.scores == ERROR)
    fitted, largest = lax.top_k(members.mean(axis=1), FITS)
    fits = fitted_levels(instance, setup.layout, last.population.tables, members[largest])
    masses, squares = last.log_masses - jnp.log(rounds), last.log_squares - 2 * jnp.log(rounds)
    found = jnp.where(tilts, jax.nn.logsumexp(masses), last.log_product)
    return Finding(found, squares, masses, fits, fitted, last.illegal)


def _next_level(scores: Array, level: Array, aim: Array) -> Array:
    """The level nearest to the aim that enough of the scores exceed."""
    least_kept = jnp.sort(scores)[int((1 - _LEAST_KEPT) * scores.size)]
    highest = jnp.max(scores, where=scores < least_kept, initial=-1)
    # Scores tie, and a level must get past those that most tables share.
    highest = jnp.where((highest <= level) & (least_kept < scores.max()), least_kept, highest)
    return jnp.maximum(jnp.minimum(aim, highest), level)


def _resample(population: Population, log_weights: Array, random: Stream) -> Population:
    """Systematic resampling, which keeps the copies of a table side by side."""
    weights, size = jnp.nan_to_num(jax.nn.softmax(log_weights)), log_weights.size
    sums = lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights), 0))
    marks = (jnp.arange(size, dtype=sums.dtype) + random.uniform(sums.dtype)[0]) / size * sums[-1]
    chosen = jnp.searchsorted(sums, jnp.minimum(marks, sums[-1]))
    return jax.tree.map(lambda leaf: jnp.take(leaf, chosen, axis=-1, mode="clip"), population)  # type: ignore[no-any-return]

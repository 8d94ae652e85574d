"""The order of the work on one instance. Each stage adds to the laws that the next draws from.

1. Splitting, and tempering from tied instances, look for ways to err that the search has missed.
2. A trial of all the laws shows how much of the probability each one draws.
3. Tempering starts from the mixture with those shares.
4. The tilts are that mixture, and the laws fitted to the tempered tables.

A stage's laws are fixed before it starts, so what was learnt earlier cannot bias it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.errors.adaptive.effort import (
    EXPLORERS,
    NICHE_SEARCHES,
    POPULATIONS,
    TEMPERED,
    TILTED,
    TRIALS,
    Effort,
)
from jaxbandit._src.errors.adaptive.laws import FITS, Ties, path_levels, tied_means
from jaxbandit._src.errors.adaptive.niches import search_niches
from jaxbandit._src.errors.adaptive.routes import Finding, Job, Route, Setup, follow
from jaxbandit._src.errors.adaptive.tables import Layout
from jaxbandit._src.errors.importance.weights import blended_shares
from jaxbandit._src.errors.paths.reward_path import RewardPath
from jaxbandit._src.execution.cores import is_eager, num_cores
from jaxbandit._src.execution.jobs import map_jobs
from jaxbandit._src.simulation.arguments import Instance

#: The share of the last tilts that the laws fitted to the tempered tables get.
_FITTED_SHARE = 0.6
#: A law is fitted only to at least this share of a population.
_LEAST_FITTED = 0.05
_tied_means = jax.jit(tied_means)


class Findings(NamedTuple):
    """Those of the populations of each route, along the first axis, and the cheapest path's cost."""

    split: Finding
    from_ties: Finding
    tempered: Finding
    tilted: Finding
    least_cost: Array


def explore(
    key: Array,
    search_key: Array,
    instance: Instance,
    paths: RewardPath,
    costs: Array,
    effort: Effort,
    report: Callable[[float], None] | None,
) -> Findings:
    """Follow every route. `report` is told each share of that work as it is finished."""
    started = 0

    def run(routes: list[Route], levels: Array, log_shares: Array) -> Finding:
        nonlocal started
        setup = Setup(key, instance, effort.layout, levels, effort.size)
        count, parts = len(routes), []
        indices = np.arange(started, started + count, dtype=np.int32)
        shares = jnp.broadcast_to(log_shares, (count, len(levels)))
        jobs = Job(indices, np.int32(routes), shares, np.full(count, effort.rounds, np.int32))
        started += count
        stride = num_cores() if report and is_eager(setup) else count
        for first in range(0, count, stride):
            some = Job(*(leaf[first : first + stride] for leaf in jobs))
            parts.append(map_jobs(follow, (some,), setup))
            if report:
                report(len(some.index) / POPULATIONS)
        return parts[0] if len(parts) == 1 else _joined(parts)

    tied, found = _tied_means(instance), [(paths, costs)]
    if effort.generations:
        searches, generations = (
            np.arange(NICHE_SEARCHES, dtype=np.int32),
            np.int32(effort.generations),
        )
        found.append(map_jobs(search_niches, (searches,), search_key, instance, tied, generations))
    levels, ties, known, cost = _first_laws(search_key, instance, effort.layout, tied, found)
    half = EXPLORERS // 2
    explored = run([Route.SPLITTING] * half + [Route.TEMPERING] * half, levels, ties)
    levels, even = _with_explored(levels, known, explored)
    shares = _by_masses(even, run([Route.TILTS] * TRIALS, levels, even))
    tempered = run([Route.TEMPERING] * TEMPERED, levels, shares)
    tilted = run([Route.TILTS] * TILTED, *_with_tempered(levels, shares, tempered))
    return Findings(*_halves(explored), tempered, tilted, cost)


@jax.jit
def _first_laws(
    key: Array,
    instance: Instance,
    layout: Layout,
    ties: Ties,
    found: list[tuple[RewardPath, Array]],
) -> tuple[Array, Array, Array, Array]:
    """The true law, the ties, the paths, and room for fits.

    Returns:
        Their levels, each explorer's log-shares, which laws exist, and the least cost of a path.
    """
    means = instance.means
    groups = [jnp.vstack([means, ties.level_with_all(means), ties.means])[..., None]]
    known = [jnp.concatenate([jnp.ones(2, bool), ties.exist])]
    for paths, costs in found:
        flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[-2:]), paths)
        groups.append(path_levels(key, instance, layout, flat))
        known.append(costs.ravel() < jnp.inf)
    groups.append(jnp.tile(means[:, None], (EXPLORERS * FITS, 1, 1)))
    shape = means.size, layout.visits
    levels = jnp.concatenate([jnp.broadcast_to(group, (len(group), *shape)) for group in groups])
    nothing = jnp.zeros(len(levels), bool)
    closest = nothing.at[2 : 2 + ties.exist.size].set(ties.exist).at[0].set(~ties.exist.any())
    level = nothing.at[1].set(True)
    starts = [closest | level] * (EXPLORERS // 2) + [closest, level] * (EXPLORERS // 4)
    cheapest = jnp.concatenate([costs.ravel() for _, costs in found]).min()
    shares = jnp.stack([_even(start, levels) for start in starts])
    return levels, shares, jnp.concatenate(known), cheapest


@jax.jit
def _with_explored(levels: Array, known: Array, explored: Finding) -> tuple[Array, Array]:
    fits, fitted = _fits_of(explored)
    return levels.at[len(known) :].set(fits), _even(jnp.append(known, fitted > 0), levels)


@jax.jit
def _by_masses(log_shares: Array, trials: Finding) -> Array:
    """Shares that follow the probability which each law drew, and starve none."""
    masses = jax.nn.logsumexp(trials.log_masses, axis=0)
    masses = jnp.where(masses.max() > -jnp.inf, jnp.maximum(masses - masses.max(), -100), 0)
    return jnp.log(blended_shares(masses, log_shares > -jnp.inf))


@jax.jit
def _with_tempered(levels: Array, log_shares: Array, tempered: Finding) -> tuple[Array, Array]:
    """The new fits take the places of the least laws, so that the program need not compile again."""
    fits, fitted = _fits_of(tempered)
    places = 1 + jnp.argsort(log_shares[1:])[: len(fits)]
    shares = (1 - _FITTED_SHARE) * jnp.exp(log_shares)
    new = _FITTED_SHARE * fitted / TEMPERED
    shares = shares.at[places].set(jnp.where(fitted > 0, new, shares[places]))
    levels = levels.at[places].set(jnp.where(fitted[:, None, None] > 0, fits, levels[places]))
    return levels, jnp.log(shares / shares.sum())


def _fits_of(found: Finding) -> tuple[Array, Array]:
    fitted = jnp.where(found.fitted >= _LEAST_FITTED, found.fitted, 0)
    return found.fits.reshape(-1, *found.fits.shape[2:]), fitted.ravel()


def _even(among: Array, like: Array) -> Array:
    return jnp.where(among, -jnp.log(among.sum().astype(like.dtype)), -jnp.inf)


@jax.jit
def _joined(parts: list[Finding]) -> Finding:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *parts)  # type: ignore[no-any-return]


@jax.jit
def _halves(found: Finding) -> tuple[Finding, ...]:
    halves = (jnp.split(leaf, 2) for leaf in found)
    return tuple(Finding(*half) for half in zip(*halves, strict=True))

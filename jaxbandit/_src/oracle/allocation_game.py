"""An identification problem as a max-min game, from one instance as the user gave it."""

import functools
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.fixed_order import gather
from jaxbandit._src.core.pieces import Closest
from jaxbandit._src.core.pytree import static_field
from jaxbandit._src.families.family import Family, Setting, dispersions, traits_of
from jaxbandit._src.games.game import Game, Response, Solution
from jaxbandit._src.numerics.scaling import exponent, no_derivative_where, power_of_two
from jaxbandit._src.oracle.units import rescale
from jaxbandit._src.regions.closest import closest_points, cost_slopes
from jaxbandit._src.regions.crossing import Crossed, cheapest_crossing, is_pinned_down
from jaxbandit._src.regions.faces import combine, measure
from jaxbandit._src.regions.polyhedra import Polyhedra, flat_family
from jaxbandit._src.tasks.half_space import HalfSpace
from jaxbandit._src.tasks.task import (
    Task,
    check_pieces,
    check_rate_exists,
    is_solved_by_regions,
    keeps_all,
    pieces_of,
    polyhedra,
)

#: What a solver found that derivatives can use: the values' own in the means, or the regions.
Found = Array | Polyhedra | None
#: A flat batch's solutions, and that.
Solved = tuple[Solution, Found]


class AllocationGame(Game):
    """The sampler picks weights; nature picks the alternative that they tell apart least well.

    With `pull_costs` `(K,)`, the weights are shares of the spending, and prices are by unit of it.
    """

    task: Task
    means: Array
    setting: Setting = static_field()
    pull_costs: Array | None

    def closest(self, weights: Array) -> Closest:
        """The cheapest point of each piece, for the weights `(J, S)` of its arms."""
        found = self._closest(self.per_cost(weights))
        return found._replace(divergences=self.per_cost(found.divergences))

    def priced(self, weights: Array) -> tuple[Closest, Array]:
        """The `closest` points for the weights `(K,)`, and their costs `(J,)`."""
        closest = self.closest(self.row_weights(weights))
        return closest, self.costs(weights, closest.divergences)

    def _closest(self, pulls: Array) -> Closest:
        return self.task.closest(self.means, self.mask, self.pieces.arms, pulls, self.setting)

    def per_cost(self, rows: Array) -> Array:
        """Weights or prices `(J, S)`, over their arms' costs."""
        return rows if self.pull_costs is None else rows / gather(self.pull_costs, self.pieces.arms)

    def prices(self, weights: Array) -> tuple[Array, Array | None]:
        closest = self.closest(weights)
        return closest.divergences, closest.slack

    def alternatives(self, means: Array, points: Array) -> Array:
        """The instances `(J, K)` in which each piece has moved its arms to its points `(J, S)`."""
        arms, joint = self.pieces.rows, self.pieces.joint
        dense = jax.vmap(lambda moved, point: means.at[moved].set(point))(arms, points)
        return dense if joint is None else jnp.where(joint, means.at[arms].set(points), dense)


class RegionGame(AllocationGame):
    """The game of a task that is given by its `regions`, which are prepared once."""

    regions: Polyhedra

    def _closest(self, pulls: Array) -> Closest:
        return closest_points(self.task.family, self.means, self.regions, pulls[0], self.setting)

    def value_change(self, change: Self, weights: Array, mixture: Array, value: Array) -> Array:
        """From the multipliers, which makes a far shorter program than the general way."""
        family, rows = self.task.family, self.row_weights(weights)
        if not has_only_dispersion(family):
            return super().value_change(change, weights, mixture, value)

        def log_precisions(game: Self) -> Array:
            own = dispersions(flat_family(game.task.family, game.means)[0], game.means.ravel())
            costs = 1 if game.pull_costs is None else game.pull_costs[:, None]
            return -jnp.log(own.reshape(len(weights), -1) * costs).ravel()

        slopes = cost_slopes(family, self.means, self.regions, self.per_cost(rows)[0], self.setting)
        growth = jax.jvp(log_precisions, (self,), (change,))[1]
        offsets = change.regions.offsets - measure(change.regions.normals, slopes.points[:, None])
        slope = jnp.sum(combine(mixture, slopes.means) * change.means.ravel())
        slope += jnp.sum(combine(mixture, slopes.precisions) * growth)
        slope += jnp.sum(mixture[:, None] * slopes.offsets * offsets)
        if change.floor is None:
            return slope
        return slope + self.floor_change(change, self.respond(weights).prices, mixture)


class HalfSpaceGame(AllocationGame):
    """Its cost is differentiated by the envelope theorem.

    Through the closest point, the terms cancel where an arm goes many times as far as its mean.
    """

    task: HalfSpace

    def priced(self, weights: Array) -> tuple[Closest, Array]:
        crossing = self.task.crossing(self.means, self.mask, self.setting)
        crossed = cheapest_crossing(crossing, self.per_cost(self.row_weights(weights))[0])
        prices = self.per_cost(crossing.divergences(crossed.move)[None])
        closest = Closest(crossed.move.end.mean[None], prices, crossed.slack[None])
        return _enveloped(self, weights, crossed, closest)

    def respond(self, weights: Array) -> Response:
        (_, prices, slack), costs = self.priced(weights)
        return Response(prices, costs, cast(Array, slack))


@jax.custom_jvp
def _enveloped(
    game: HalfSpaceGame, weights: Array, crossed: Crossed, closest: Closest
) -> tuple[Closest, Array]:
    return closest, game.costs(weights, closest.divergences)


@_enveloped.defjvp
def _enveloped_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    (game, weights, crossed, _), change = primals, tangents[0]
    task, means, mask, (move, multiplier, _) = game.task, game.means, game.mask, crossed
    crossing = task.crossing(means, mask, game.setting)
    pulls = game.per_cost(weights[None])[0]

    def paid(game: HalfSpaceGame, weights: Array) -> Array:
        """For the same move. An arm that is held at an end of its range goes where that goes."""
        family = game.task.family
        prices = crossing.replace(family=family).divergences(move)
        cost = game.costs(weights, game.per_cost(prices[None]))
        if has_only_dispersion(family):
            return cost
        ends = jnp.where(crossing.direction > 0, family.upper, family.lower)
        unbalanced = pulls * crossing.slopes(move) - multiplier * crossing.direction
        return cost + jnp.sum(unbalanced * jnp.where(jnp.isfinite(ends), ends, 0))

    slopes = task.family.start_slope(crossing.start, move, game.setting) / task.family.dispersion
    slope = jax.jvp(paid, (game, weights), tangents[:2])[1] + jnp.sum(pulls * slopes * change.means)
    slope += multiplier * task.shortfall_change(change.task, means, mask, move.end.mean)
    positive = game.per_cost(game.row_weights(weights))[0]
    given = lax.stop_gradient((crossing, positive, weights == 0, crossed))
    doubt = functools.partial(
        no_derivative_where, ~is_pinned_down(*given), jnp.zeros_like(slope[0])
    )
    spoiled = jax.jvp(doubt, ((task, means),), ((change.task, change.means),))[1]
    return _enveloped(*primals), jax.tree.map(lambda x: x + spoiled, (tangents[3], slope))


class SlopedGame(AllocationGame):
    """A game whose solver has found the value's gradient, so that differentiating is nearly free.

    It has no floor, and its family `has_only_dispersion`.

    Attributes:
        slopes: `(K,)`, the derivative of the value in the means, as the solver found it.
    """

    slopes: Array

    def value_change(self, change: Self, weights: Array, mixture: Array, value: Array) -> Array:
        terms = _slopes(self, weights, mixture) * change.means
        if jax.tree.leaves(self.task.family):
            # Every arm gains the value for each unit of weight, and its dispersion divides that.
            families = (self.task.family,), (change.task.family,)
            dispersion, growth = jax.jvp(lambda family: dispersions(family, weights), *families)
            terms -= value * weights / dispersion * growth
        return jnp.sum(terms)


@jax.custom_jvp
def _slopes(game: SlopedGame, weights: Array, mixture: Array) -> Array:
    return game.slopes


@_slopes.defjvp
def _slopes_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Higher derivatives go the general way."""

    def slopes(game: SlopedGame, weights: Array, mixture: Array) -> Array:
        def mixed_cost(means: Array) -> Array:
            return jnp.sum(mixture * game.replace(means=means).respond(weights).costs)

        return jax.grad(mixed_cost)(game.means)

    return _slopes(*primals), jax.jvp(slopes, primals, tangents)[1]


def has_only_dispersion(family: Family) -> bool:
    """Whether a family has no other parameter, so that a solver's slopes give all derivatives."""
    return traits_of(family).location or not jax.tree.leaves(family)


def make_game(
    task: Task,
    means: Array,
    mask: Array,
    floor: Array | None,
    pull_costs: Array | None = None,
    *,
    setting: Setting,
    regions: Polyhedra | None = None,
) -> AllocationGame:
    """The game of one screened instance. Pass the `regions` of an earlier one, to save work."""
    check_pieces(task)
    check_rate_exists(task, setting)
    if is_solved_by_regions(task):
        regions = polyhedra(task, means, mask, regions)
        pieces = pieces_of(regions, mask)
        return RegionGame(pieces, mask, floor, task, means, setting, pull_costs, regions)
    pieces = task.pieces(lax.stop_gradient(means), mask)
    kind: Any = HalfSpaceGame if keeps_all(task, HalfSpace) else AllocationGame
    return kind(pieces, mask, floor, task, means, setting, pull_costs)


class Inputs(NamedTuple):
    """One screened instance, or a flat batch of them. `floors` and `costs` are `(K,)` or None."""

    task: Task
    means: Array
    mask: Array
    floors: Array | None = None
    costs: Array | None = None

    def defending(self, answer: Array) -> "Inputs":
        """The instance whose question is whether this answer is right."""
        return self._replace(task=self.task.defending(answer))


def unit_of(costs: Array) -> Array:
    """The power of two in which a game counts these costs `(K,)`."""
    return power_of_two(exponent(jnp.max(costs)), costs.dtype)


def game_of(inputs: Inputs, found: Found = None, *, setting: Setting) -> AllocationGame:
    """The game of one instance. If a solver has `found` its slopes, a `SlopedGame`."""
    task, means, _ = rescale(inputs.task, inputs.means)
    costs = None if inputs.costs is None else inputs.costs * (1 / unit_of(inputs.costs))
    given = task, means, inputs.mask, inputs.floors, costs
    if found is None or isinstance(found, Polyhedra):
        return make_game(*given, setting=setting, regions=found)
    return SlopedGame(**vars(make_game(*given, setting=setting)), slopes=found)

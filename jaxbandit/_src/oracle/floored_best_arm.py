"""Newton's method for best arm with floors.

With a_j and b_j as in `best_arm_newton`, a rival is in one of three states at the optimum:

- free: above its floor, at the least cost, with the whole part 1 / b_j in the mixture;
- held: at its floor, at a higher cost, with no part;
- on the edge: at its floor and at the least cost, with what part brings sum_j a_j / b_j to 1.

That balance is 1 unless the hub is at its own floor. A step takes the mixture's cost as the value
to reach, and finds the states anew: the more the hub has, the fewer rivals need over their floors.
Every iterate keeps the floors, so every bracket is a proof.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.status import Status
from jaxbandit._src.execution.hints import unless_idle
from jaxbandit._src.execution.reductions import MOST_ARMS_UNROLLED, arm_max, arm_min
from jaxbandit._src.families.family import Family, Setting
from jaxbandit._src.games.game import Solution
from jaxbandit._src.numerics.elementary import by_precision, epsilon
from jaxbandit._src.oracle.meetings import Meetings, Prices
from jaxbandit._src.oracle.stars import Arms, Lineup, Star, starting_ratios
from jaxbandit._src.tasks.pairs import make_pair

_MAX_STEPS = 100
#: The most by which a step multiplies a ratio, since its model is local.
_LARGEST_FACTOR = 16.0
_HELD, _EDGE, _FREE = 0.0, 0.5, 1.0


class _Floors(NamedTuple):
    hub: Array
    rivals: Array
    spare: Array  # what they leave


class _Iterate(NamedTuple):
    weights: Arms
    states: Array


class _Bracket(NamedTuple):
    mixture: Array
    value: Array
    lower: Array
    upper: Array


class _Search(NamedTuple):
    iterate: _Iterate
    bracket: _Bracket
    steps: Array
    running: Array


def solve_floored_best_arm(
    family: Family,
    means: Array,
    usable: Array,
    mask: Array,
    dispersion: Array,
    floors: Array,
    *,
    setting: Setting,
    axis: int,
    hub: Array | None = None,
) -> Solution:
    """As `solve_best_arm`, with a floor for each arm."""
    lineup = Lineup(means, mask, dispersion, hub, axis)

    def solve(given: tuple[Arms, Arms]) -> _Search:
        pairs, least = given
        # A floor can force any ratio, and the lean Bernoulli prices cancel at a large one.
        meetings = Meetings(family, make_pair(family, *pairs), setting)
        star = Star(meetings, lineup.exists, lineup.spread, axis)
        spare = jnp.maximum(1 - (least.hub + star.sum(least.rivals)), 0)
        return _search(star, _Floors(*least, spare))

    given = lineup.pairs(means, usable), Arms(lineup.hub(floors), lineup.rivals(floors))
    iterate, (mixture, *values), steps, _ = unless_idle(jnp.any(usable), solve, given)
    shortfall = jnp.where(steps < _MAX_STEPS, Status.PRECISION_LIMIT.value, Status.STEP_LIMIT.value)
    scalars = *(value / lineup.unit for value in values), steps, shortfall.astype(jnp.int32)
    return Solution(
        lineup.in_place(iterate.weights),
        lineup.in_place(Arms(jnp.zeros_like(lineup.place), mixture)),
        *(jnp.squeeze(scalar, axis) for scalar in scalars),
    )


def _search(star: Star, floors: _Floors) -> _Search:
    ratios = starting_ratios(star)
    hub = 1 / (1 + star.total(ratios))
    weights = _project(star, floors, Arms(hub, star.spread * ratios * hub))
    free = weights.rivals > floors.rivals
    iterate = _Iterate(weights, jnp.where(free, _FREE, jnp.full_like(ratios, _HELD)))
    ones = jnp.ones_like(hub)
    empty = _Bracket(ratios, ones, ones, ones * jnp.inf)
    first = _Search(iterate, empty, jnp.zeros(hub.shape, jnp.int32), ones > 0)
    return lax.while_loop(lambda s: jnp.any(s.running), lambda s: _step(star, floors, s), first)


def _step(star: Star, floors: _Floors, search: _Search) -> _Search:
    """Find the bracket at the current weights, and move the instances for which it is open."""
    (hub, rivals), states = search.iterate
    ratios = rivals / (star.spread * hub)
    prices = star.meetings.prices(ratios)
    bracket = _bracket(star, floors, search.iterate, ratios, prices)

    gap, last_gap = (each.upper / each.lower - 1 for each in (bracket, search.bracket))
    # Near enough for Newton's method, a step that gains little has met rounding.
    stalled = (gap < by_precision(gap, 1.5e-5, 1e-10)) & (gap > last_gap / 2)
    wide = (gap > by_precision(gap, 2e-6, 1e-13)) & ~stalled
    running = search.running & wide & (search.steps < _MAX_STEPS)

    moved = _move(star, floors, hub, ratios, prices, bracket.value)
    weights = Arms(
        jnp.where(running, moved.weights.hub, hub), jnp.where(running, moved.weights.rivals, rivals)
    )
    iterate = _Iterate(weights, jnp.where(running, moved.states, states))
    return _Search(iterate, bracket, search.steps + running.astype(jnp.int32), running)


def _bracket(
    star: Star, floors: _Floors, iterate: _Iterate, ratios: Array, prices: Prices
) -> _Bracket:
    """`Game.bracket` for the mixture that the states give, in the hub's dispersion."""
    a, b, _ = prices
    hub, free = iterate.weights.hub, iterate.states == _FREE
    costs, pulls = a + ratios * b, a / b
    least_cost = star.least(costs)
    cheapest = costs <= least_cost * (1 + 4 * epsilon(costs))
    edge = ~free & ((iterate.states == _EDGE) | cheapest)
    free_pull, edge_pull = (star.total(jnp.where(each, pulls, 0)) for each in (free, edge))
    part = jnp.where(free_pull < 1, jnp.minimum((1 - free_pull) / edge_pull, 1), 0)
    # A rival gains its part over the mixture's mass, and the hub the balance.
    parts = jnp.where(free, 1, jnp.where(edge, part, 0))
    balance = free_pull + part * edge_pull
    shares = jnp.where(parts > 0, parts / b, 0)
    mass = star.total(shares)
    gained = star.sum(parts * floors.rivals) + balance * floors.hub
    return _Bracket(
        mixture=star.spread * shares / mass,
        value=(star.sum(parts * iterate.weights.rivals) + balance * hub) / mass,
        lower=least_cost * hub,
        upper=(gained + floors.spare * jnp.maximum(balance, 1)) / mass,
    )


def _move(
    star: Star, floors: _Floors, hub: Array, ratios: Array, prices: Prices, value: Array
) -> _Iterate:
    """The least weights that reach `value` in a local model, scaled to the spare weight."""
    a, b, bend = prices
    costs = a + ratios * b
    reach = costs / b
    # Once the hub has this much, a rival's floor is enough for it.
    enough = (value - b * floors.rivals / star.spread) / a
    # How much the balance gains for each relative gain in a rival's cost.
    leverage = bend / b * reach**2
    terms = a / b, leverage, leverage * (value / costs)
    new_hub = jnp.maximum(_balancing_weight(star, enough, terms), floors.hub)

    growth = value / (new_hub * costs)
    raised = ratios + jnp.minimum(reach * (growth - 1), (_LARGEST_FACTOR - 1) * ratios)
    # Exact for Gaussian arms, and positive.
    lowered = ratios * (ratios * growth / (ratios * growth + reach * (1 - growth)))
    wanted = star.spread * new_hub * jnp.where(growth > 1, raised, lowered)
    edge = (jnp.abs(enough - new_hub) <= 4 * epsilon(hub) * new_hub) & (wanted < 2 * floors.rivals)
    free = ~edge & ((wanted > floors.rivals) | (enough > new_hub))
    states = jnp.where(edge, _EDGE, jnp.where(free, _FREE, jnp.full_like(ratios, _HELD)))
    own = jnp.where((new_hub > floors.hub) | (star.sum(free.astype(hub.dtype)) == 0), new_hub, 0)
    return _Iterate(_project(star, floors, Arms(own, jnp.where(free, wanted, 0))), states)


def _balancing_weight(star: Star, enough: Array, terms: tuple[Array, ...]) -> Array:
    """The hub's weight at which the balance of the rivals that need more than their floors is 1.

    The balance falls as that weight grows, and jumps down wherever it passes an entry of `enough`.
    """
    terms = tuple(jnp.where(star.exists, star.spread * term, 0) for term in terms)
    enough, (balance, leverage, scaled) = _sums_from_the_top(enough, terms, star.axis)
    # Linearise the square root of the balance, as without floors.
    divisor = jnp.maximum(leverage + 2 * (jnp.sqrt(balance) - balance), leverage / _LARGEST_FACTOR)
    candidates = jnp.minimum(enough, scaled / divisor)
    return arm_max(candidates, candidates > 0, star.axis, keepdims=True)


def _sums_from_the_top(
    keys: Array, terms: tuple[Array, ...], axis: int
) -> tuple[Array, list[Array]]:
    """The keys in any order, and for each the sums of the terms whose keys are at least as large.

    Of equal keys, at least one has the terms of all.
    """
    count = keys.shape[axis]
    if count > MOST_ARMS_UNROLLED:
        negated, *ordered = lax.sort((-keys, *terms), axis, num_keys=1)
        return -negated, [jnp.cumsum(term, axis) for term in ordered]
    sums = [jnp.zeros_like(keys) for _ in terms]
    for arm in range(count):
        key, *own = (lax.index_in_dim(array, arm, axis) for array in (keys, *terms))
        counts = key >= keys
        sums = [total + jnp.where(counts, term, 0) for total, term in zip(sums, own, strict=True)]
    return keys, sums


def _project(star: Star, floors: _Floors, wanted: Arms) -> Arms:
    """max(floors, c wanted), with the c that makes the sum 1.

    That c is the least by which any set of arms must be scaled to use up the spare weight.
    """
    axis = star.axis
    scores, least = (
        jnp.concatenate([own, jnp.where(star.exists, others, 0)], axis)
        for own, others in (wanted, (floors.hub, floors.rivals))
    )
    heights = jnp.where(scores > 0, scores / least, 0)
    _, (scores, least) = _sums_from_the_top(heights, (scores, least), axis)
    scale = arm_min((floors.spare + least) / scores, scores > 0, axis, keepdims=True)
    scale = jnp.where(floors.spare > 0, scale, 0)
    return Arms(
        jnp.maximum(floors.hub, scale * wanted.hub),
        jnp.maximum(floors.rivals, scale * wanted.rivals),
    )

"""The cheapest way to move the means onto a hyperplane, and the proof that it is the cheapest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.pytree import Node, detach_unless, static_field
from jaxbandit._src.families.family import Family, Move, Point, Setting, is_convex
from jaxbandit._src.numerics.elementary import at_least, epsilon, negligible_weight, tiny
from jaxbandit._src.numerics.roots import differentiable_root, find_root
from jaxbandit._src.numerics.scaling import exponent, keeps_digits, power_of_two
from jaxbandit._src.runtime.reductions import min_or_nan

#: The units of rounding that a root search and a sum over the arms may leave in a move or a cost.
ROUNDING = 64
#: Rounding is priced at first order, which holds only up to this share of the cost.
LARGEST_ROUNDING = 1e-3
#: A nonconvex search tries so many multipliers, and refines the arms that do best on that grid.
_GRID_POINTS, _ARMS_REFINED = 96, 3


class Crossing(Node):
    """Find shifts of the means with direction . shifts = distance, a positive number.

    At the optimum for weights w, arm k's divergence has the slope multiplier * direction_k / w_k.
    """

    family: Family
    start: Point
    direction: Array
    distance: Array
    setting: Setting = static_field()

    @property
    def convex(self) -> bool:
        """Whether every divergence is convex in the shift."""
        return is_convex(self.family, self.setting)

    @property
    def deviations(self) -> Array:
        """The standard deviation `(K,)` of one sample of each arm."""
        return jnp.sqrt(self.family.unit_variance(self.start) * self.family.dispersion)

    def divergences(self, move: Move) -> Array:
        """The price `(K,)` of each arm's move."""
        return self.family.divergence(self.start, move, self.setting) / self.family.dispersion

    def slopes(self, move: Move) -> Array:
        """The derivatives `(K,)` of `divergences` in the shifts."""
        slopes = self.family.divergence_slope(self.start, move, self.setting)
        return slopes / self.family.dispersion

    def covered(self, move: Move) -> Array:
        """How much of the distance a move covers."""
        return jnp.sum(self.direction * move.shift)

    def arrives(self, move: Move) -> Array:
        """Whether a move reaches the hyperplane and stays in the range, up to rounding."""
        rounding = ROUNDING * epsilon(self.distance)
        inside = jnp.all(jnp.sign(self.direction) * move.shift <= self.room * (1 + rounding))
        return inside & (jnp.abs(self.covered(move) / self.distance - 1) < rounding)

    def rounding(self, multiplier: Array) -> Array:
        """What the distance's last digits cost: a great deal, near the ends of the range."""
        return 4 * epsilon(multiplier) * multiplier * self.distance

    @property
    def room(self) -> Array:
        """How far `(K,)` each arm can go in its direction."""
        family, (mean, headroom) = self.family, self.start
        return jnp.where(
            self.direction > 0, jnp.maximum(family.upper - mean, headroom), mean - family.lower
        )

    def advance(self, lengths: Array) -> Move:
        """Move each arm this far in its direction."""
        return self.family.move_by(self.start, jnp.sign(self.direction) * lengths)

    def lengths_at_price(
        self, prices: Array, longest: Array, shortest_guess: Array | float = 0
    ) -> tuple[Array, Array]:
        """How far each arm gets for a divergence of `prices`, and where `longest` stopped it."""

        def excess(lengths: Array) -> tuple[Array, Array]:
            move = self.advance(lengths)
            divergences = self.divergences(move)
            slopes = jnp.abs(self.slopes(move)) * (lengths / divergences)
            return jnp.where(lengths <= longest, jnp.log(divergences / prices), jnp.nan), slopes

        longest = jnp.where(self.direction == 0, 0, longest)
        cut_short = self.divergences(self.advance(longest)) <= prices
        guess = jnp.minimum(jnp.sqrt(2 * prices) * self.deviations + shortest_guess, longest / 2)
        lengths = find_root(excess, jnp.where(cut_short, 0, guess))
        return jnp.where(cut_short, longest, lengths), cut_short

    def stationary_move(self, weights: Array, multiplier: Array) -> Move:
        """The shortest move that is stationary for this multiplier."""
        least = negligible_weight(weights)
        # Powers of a negligible weight would overflow in the derivatives.
        light, inverse = weights <= least, 1 / jnp.where(weights > least, weights, 1)
        root = lax.rsqrt(lax.stop_gradient(jnp.where(weights > 0, weights, least)))
        pull, push = (jnp.where(light, x * root, x) for x in (multiplier, self.direction))
        slopes = pull * push * self.family.dispersion * inverse
        # So steep a slope takes an arm to the end of its range, if there is one.
        steepest = jnp.where(self.room < jnp.inf, 1 / least, jnp.inf).astype(slopes.dtype)
        slopes = jnp.clip(slopes, -steepest, steepest)
        return self.family.move_to_slope(self.start, slopes, self.setting)


class Crossed(NamedTuple):
    """A move, what one more unit of distance would cost, and how far its cost may be off."""

    move: Move
    multiplier: Array
    slack: Array


def cheapest_crossing(crossing: Crossing, weights: Array) -> Crossed:
    """For positive weights `(K,)`. The move is NaN where rounding leaves its cost in doubt."""
    start = _first_multiplier(*lax.stop_gradient((crossing, weights)))
    if crossing.convex:
        multiplier, stationary, move = _stationary_crossing(crossing, weights, start)
        marginal = multiplier
    else:
        frozen = lax.stop_gradient((crossing, weights, start))
        multiplier, stationary, move = _stationary_crossing(*frozen)
        far_wins, far_arm, seed = _best_far_move(*frozen[:2], multiplier, move)
        # Only the winner is differentiated: the other may hold NaNs.
        far = _refined_far_move(*detach_unless(far_wins, (crossing, weights)), far_arm, seed)
        near = _stationary_crossing(*detach_unless(~far_wins, (crossing, weights)), multiplier)[::2]
        marginal, move = jax.tree.map(lambda a, b: jnp.where(far_wins, a, b), far, near)
    crossing, weights, multiplier, stationary, found = lax.stop_gradient(
        (crossing, weights, multiplier, stationary, move)
    )
    cost = jnp.sum(weights * crossing.divergences(found))
    rounding = crossing.rounding(multiplier)
    if not crossing.convex:  # Only a tight dual charges by itself for missing the hyperplane.
        rounding += multiplier * jnp.abs(crossing.covered(found) - crossing.distance)
    slack = jnp.abs(cost - least_cost(crossing, weights, multiplier, stationary, cost)) + rounding
    error = slack if crossing.convex else rounding
    sound = (error <= LARGEST_ROUNDING * cost) & crossing.arrives(found)
    move, marginal = jax.tree.map(lambda x: jnp.where(sound, x, jnp.nan), (move, marginal))
    return Crossed(move, marginal, slack)


def is_pinned_down(crossing: Crossing, weights: Array, free: Array, crossed: Crossed) -> Array:
    """Whether rounding leaves a move and its multiplier as sure as derivatives need them.

    The cost may be sure all the same, since it is flat in just the directions that are in doubt.
    The `weights` of the `free` arms stand in for 0.
    """
    (end, shifts), family, sizes = crossed.move, crossing.family, jnp.abs(crossing.direction)
    lengths, slopes = jnp.abs(shifts), jnp.abs(crossing.slopes(crossed.move))
    noise = 4 * epsilon(shifts)
    forces = weights * slopes / (crossed.multiplier * sizes)
    held = (sizes == 0) | (lengths >= crossing.room * (1 - noise))
    balanced = held | ~keeps_digits(lengths) | (jnp.abs(forces - 1) < LARGEST_ROUNDING)
    # A free arm goes to the end of its range before any other moves at all.
    others_move = jnp.sum(sizes * lengths, where=~free) > noise * crossing.distance
    balanced &= ~(free & ~held & others_move)
    # The distance that each arm adds for a unit of log(multiplier).
    responses = slopes * family.unit_variance(end) * family.dispersion
    if crossing.setting == "fixed_confidence":
        growth = jax.jvp(
            lambda x: jnp.log(family.unit_variance(x)), (end,), (Point(shifts, -shifts),)
        )
        responses = lengths / jnp.maximum(jnp.abs(1 - growth[1]), noise)
    reaches = jnp.where(held, 0, sizes * responses)
    # Two arms that answer steeply can trade the distance between them.
    largest = jnp.arange(reaches.size) == jnp.argmax(reaches)
    traded = jnp.where(largest, jnp.sum(reaches, where=~largest), reaches)
    shared = jnp.all(noise * traded <= LARGEST_ROUNDING * sizes * lengths)
    priced = noise * crossing.distance <= LARGEST_ROUNDING * jnp.sum(reaches)
    return jnp.all(balanced) & shared & priced


def least_cost(
    crossing: Crossing, weights: Array, multiplier: Array, stationary: Move, known_cost: Array
) -> Array:
    """A proved lower bound on the cost of any crossing, by duality.

    `stationary` must be stationary for the multiplier, and `known_cost` be that of some crossing.
    """

    def lagrangian(move: Move) -> Array:
        paid = weights * crossing.divergences(move)
        return paid - multiplier * crossing.direction * move.shift

    def dual(terms: Array) -> Array:
        reward = multiplier * crossing.distance - crossing.rounding(multiplier)
        return jnp.maximum(jnp.sum(terms) + reward, 0)

    if crossing.convex:
        return dual(lagrangian(stationary))

    # An arm's term has one local minimum, before its inflection. Past that it falls again, so the
    # least value may instead lie at the farthest move that a cheaper crossing could hold.
    def slopes(shift: Array) -> Array:
        return crossing.slopes(crossing.family.move_by(crossing.start, shift))

    rising = jax.jvp(slopes, (stationary.shift,), (jnp.ones_like(weights),))[1] >= 0
    shortest = crossing.stationary_move(weights, multiplier)
    local = jax.tree.map(lambda a, b: jnp.where(rising, a, b), stationary, shortest)
    longest = jnp.minimum(crossing.distance / jnp.abs(crossing.direction), crossing.room)
    farthest = crossing.advance(crossing.lengths_at_price(known_cost / weights, longest)[0])
    terms = jnp.minimum(lagrangian(local), lagrangian(farthest))
    # In any crossing some arm goes at least as far as it does in one that falls just short.
    paid = jnp.where(crossing.direction == 0, jnp.inf, weights * crossing.divergences(stationary))
    return jnp.fmax(dual(terms), min_or_nan(paid) * (1 - epsilon(paid) ** 0.5))


def _first_multiplier(crossing: Crossing, weights: Array) -> Array:
    """That of Gaussian arms with these variances, once arms without weight have done what they can.

    From their own multiplier, a search would spend its steps on the way up.
    """
    spreads = (crossing.direction * crossing.deviations) ** 2 / weights
    light = (weights <= negligible_weight(weights)) & (crossing.direction != 0)
    left = crossing.distance - jnp.sum(jnp.abs(crossing.direction) * crossing.room, where=light)
    of_heavy = left / jnp.sum(spreads, where=~light)
    return jnp.where(keeps_digits(of_heavy), of_heavy, crossing.distance / jnp.sum(spreads))


def _stationary_crossing(
    crossing: Crossing, weights: Array, start: Array
) -> tuple[Array, Move, Move]:
    """The multiplier whose stationary move covers the distance, and that move, raw and mended."""

    # In units of 1 the slope in a tiny multiplier overflows, and the root would seem not to move.
    unit = power_of_two(exponent(start), start.dtype)

    def excess(multiple: Array) -> Array:
        move = crossing.stationary_move(weights, unit * multiple)
        return jnp.log(crossing.covered(move) / crossing.distance)

    multiplier = unit * differentiable_root(excess, start / unit)
    stationary = crossing.stationary_move(weights, multiplier)
    return multiplier, stationary, _onto_hyperplane(crossing, weights, multiplier, stationary)


def _onto_hyperplane(crossing: Crossing, weights: Array, multiplier: Array, move: Move) -> Move:
    """Put a move on the hyperplane, where the multiplier's last digit is too coarse to do it."""
    frozen, weights, multiplier = lax.stop_gradient((crossing, weights, multiplier))
    shifts, response = jax.jvp(
        lambda value: frozen.stationary_move(weights, value).shift, (multiplier,), (multiplier,)
    )
    missing = frozen.distance - jnp.sum(frozen.direction * shifts)
    nudge = missing * response / jnp.sum(frozen.direction * response)
    needed = jnp.abs(missing) > 4 * epsilon(missing) * frozen.distance
    # A user's slopes overflow long before the values do, and the move may arrive as it is.
    nudge = jnp.where(needed & jnp.all(jnp.isfinite(nudge)), nudge, 0)
    return Move(crossing.family.move_by(move.end, nudge).end, move.shift + nudge)


def _best_far_move(
    crossing: Crossing, weights: Array, multiplier: Array, rival: Move
) -> tuple[Array, Array, Array]:
    """Search the crossings in which one arm, the far arm, goes past its inflection.

    At a minimum at most one arm lies where its divergence is concave. The others are stationary
    for a multiplier no larger than the given one, and the far arm covers what they leave. Return
    whether the best of them is cheaper than `rival`, its far arm, and a start for its multiplier.
    """
    family, start = crossing.family, crossing.start

    def cost(candidate: Move) -> Array:
        total = jnp.sum(weights * crossing.divergences(candidate))
        forwards = jnp.all(crossing.direction * candidate.shift >= 0)
        return jnp.where(forwards & crossing.arrives(candidate) & (total > 0), total, jnp.inf)

    def costs_by_far_arm(value: Array) -> Array:
        others = crossing.stationary_move(weights, value)
        paid = weights * crossing.divergences(others)
        shifts = others.shift + (crossing.distance - crossing.covered(others)) / crossing.direction
        total = paid.sum() - paid + weights * crossing.divergences(family.move_by(start, shifts))
        return jnp.where(family.contains(start.mean + shifts) & (total > 0), total, jnp.inf)

    shares = (jnp.arange(_GRID_POINTS, dtype=weights.dtype) + 0.5) / _GRID_POINTS
    grid = multiplier * shares**2
    table = jax.vmap(costs_by_far_arm)(grid)
    far_arms = lax.top_k(-table.min(axis=0), min(_ARMS_REFINED, weights.size))[1]
    seeds = grid[table.argmin(axis=0)[far_arms]]
    costs = jax.vmap(lambda *seed: cost(_refined_far_move(crossing, weights, *seed)[1]))(
        far_arms, seeds
    )
    best = jnp.argmin(costs)
    return costs[best] < cost(rival) * (1 - ROUNDING * epsilon(costs)), far_arms[best], seeds[best]


def _refined_far_move(
    crossing: Crossing, weights: Array, far_arm: Array, seed: Array
) -> tuple[Array, Move]:
    """The multiplier near `seed` at which the far arm is stationary too, and that crossing."""
    is_far = jnp.arange(weights.size) == far_arm
    reach = crossing.direction[far_arm]

    def far_move(multiplier: Array) -> Move:
        others = crossing.stationary_move(weights, jnp.where(is_far, 0, multiplier))
        rest = jnp.where(is_far, (crossing.distance - crossing.covered(others)) / reach, 0)
        return Move(crossing.family.move_by(others.end, rest).end, others.shift + rest)

    def imbalance(multiplier: Array) -> Array:
        pull = (weights * crossing.slopes(far_move(multiplier)))[far_arm] / reach
        return jnp.log(multiplier / at_least(pull, tiny(pull)))

    multiplier = differentiable_root(imbalance, seed)
    return multiplier, far_move(multiplier)

"""The cheapest way to move the means onto a hyperplane, and the proof that it is the cheapest."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._numerics import at_least, epsilon, negligible_weight, tiny
from jaxbandit._pytree import Node, static_field
from jaxbandit._roots import differentiable_root, find_root
from jaxbandit.families import Family, Move, Point, Setting

_GRID_POINTS = 96
_LEAPERS_REFINED = 3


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
        return self.setting == "fixed_budget" or self.family.convex_in_second_mean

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

    @property
    def room(self) -> Array:
        """How far `(K,)` each arm can go in its direction."""
        family, mean = self.family, self.start.mean
        return jnp.where(self.direction > 0, family.upper - mean, mean - family.lower)

    def advance(self, lengths: Array) -> Move:
        """Move each arm this far in its direction."""
        return self.family.move_by(self.start, jnp.sign(self.direction) * lengths)

    def lengths_at_price(self, prices: Array, longest: Array) -> tuple[Array, Array]:
        """How far each arm gets for a divergence of `prices`, and where `longest` stopped it."""

        def excess(lengths: Array) -> tuple[Array, Array]:
            move = self.advance(lengths)
            divergences = self.divergences(move)
            slopes = jnp.abs(self.slopes(move)) * lengths / divergences
            return jnp.where(lengths <= longest, jnp.log(divergences / prices), jnp.nan), slopes

        longest = jnp.where(self.direction == 0, 0, longest)
        cut_short = self.divergences(self.advance(longest)) <= prices
        guess = jnp.minimum(jnp.sqrt(2 * prices) * self.deviations, longest / 2)
        lengths = find_root(excess, jnp.where(cut_short, 0, guess))
        return jnp.where(cut_short, longest, lengths), cut_short

    def stationary_move(self, weights: Array, multiplier: Array) -> Move:
        """The shortest move that is stationary for this multiplier."""
        least = negligible_weight(weights)
        # Powers of a negligible weight would overflow in the derivatives.
        inverse = jnp.where(weights > least, 1 / jnp.where(weights > least, weights, 1), 1 / least)
        slopes = multiplier * self.direction * self.family.dispersion * inverse
        return self.family.move_to_slope(
            self.start, jnp.clip(slopes, -1 / least, 1 / least), self.setting
        )


def cheapest_crossing(crossing: Crossing, weights: Array) -> tuple[Move, Array]:
    """The cheapest move for positive weights `(K,)`, and how far its cost may be from the least."""
    spread = jnp.sum((crossing.direction * crossing.deviations) ** 2 / weights)

    def excess(multiplier: Array) -> Array:
        move = crossing.stationary_move(weights, multiplier)
        return jnp.log(crossing.covered(move) / crossing.distance)

    multiplier = differentiable_root(excess, crossing.distance / spread)
    stationary = crossing.stationary_move(weights, multiplier)
    move = _land(crossing, weights, multiplier, stationary)
    if not crossing.convex:
        move = _cheaper_leap(crossing, weights, multiplier, move)
    crossing, weights, multiplier, stationary, found = lax.stop_gradient(
        (crossing, weights, multiplier, stationary, move)
    )
    cost = jnp.sum(weights * crossing.divergences(found))
    return move, jnp.abs(cost - least_cost(crossing, weights, multiplier, stationary, cost))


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
        # Near the ends of the range, a rounding of the distance moves the cost by far more.
        reward = multiplier * crossing.distance * (1 - 4 * epsilon(terms))
        return jnp.clip(jnp.sum(terms) + reward, 0, known_cost)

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
    # A family whose `slide` is not exact proves nothing this way.
    pull = multiplier * crossing.direction
    error = jnp.abs(weights * crossing.slopes(local) - pull)
    exact = (error <= epsilon(pull) ** 0.5 * jnp.abs(pull)) | (weights == 0)
    terms = jnp.where(exact, jnp.fmin(lagrangian(local), lagrangian(farthest)), -jnp.inf)
    # In any crossing some arm goes at least as far as it does in one that falls just short.
    paid = jnp.where(crossing.direction == 0, jnp.inf, weights * crossing.divergences(stationary))
    return jnp.fmax(dual(terms), jnp.min(paid) * (1 - epsilon(paid) ** 0.5))


def _land(crossing: Crossing, weights: Array, multiplier: Array, move: Move) -> Move:
    """Put a move on the hyperplane, where the multiplier's last digit is too coarse to do it."""
    frozen, weights, multiplier = lax.stop_gradient((crossing, weights, multiplier))
    shifts, response = jax.jvp(
        lambda value: frozen.stationary_move(weights, value).shift, (multiplier,), (multiplier,)
    )
    missing = frozen.distance - jnp.sum(frozen.direction * shifts)
    nudge = missing * response / jnp.sum(frozen.direction * response)
    nudge = jnp.where(jnp.abs(missing) > 8 * epsilon(missing) * frozen.distance, nudge, 0)
    return Move(crossing.family.move_by(move.end, nudge).end, move.shift + nudge)


def _cheaper_leap(crossing: Crossing, weights: Array, multiplier: Array, move: Move) -> Move:
    """Search the crossings in which one arm leaps past its inflection, and keep the cheapest.

    At a minimum at most one arm lies where its divergence is concave. The others are stationary
    for a multiplier no larger than the given one, and the leaper covers what they leave.
    """
    family, start = crossing.family, crossing.start
    indices = jnp.arange(weights.size)
    reach = jnp.where(crossing.direction == 0, 1, crossing.direction)

    def leap(leaper: Array, value: Array) -> Move:
        leaps = indices == leaper
        others = crossing.stationary_move(weights, jnp.where(leaps, 0, value))
        rest = jnp.where(leaps, (crossing.distance - crossing.covered(others)) / reach, 0)
        return Move(family.move_by(others.end, rest).end, others.shift + rest)

    def cost(candidate: Move) -> Array:
        total = jnp.sum(weights * crossing.divergences(candidate))
        mean = start.mean + candidate.shift
        possible = jnp.all((mean >= family.lower) & (mean <= family.upper))
        lands = jnp.abs(crossing.covered(candidate) / crossing.distance - 1) < 1e3 * epsilon(total)
        return jnp.where(possible & lands & jnp.isfinite(total), total, jnp.inf)

    def costs_of_all_leapers(value: Array) -> Array:
        others = crossing.stationary_move(weights, value)
        paid = weights * crossing.divergences(others)
        shifts = others.shift + (crossing.distance - crossing.covered(others)) / reach
        total = paid.sum() - paid + weights * crossing.divergences(family.move_by(start, shifts))
        usable = (crossing.direction != 0) & family.contains(start.mean + shifts)
        return jnp.where(usable & jnp.isfinite(total), total, jnp.inf)

    def refine(leaper: Array, value: Array) -> Move:
        def imbalance(value: Array) -> Array:
            pull = (weights * crossing.slopes(leap(leaper, value)) / reach)[leaper]
            return jnp.log(value / at_least(pull, tiny(pull)))

        return leap(leaper, differentiable_root(imbalance, value))

    shares = (jnp.arange(_GRID_POINTS, dtype=weights.dtype) + 0.5) / _GRID_POINTS
    grid = lax.stop_gradient(multiplier) * shares**2
    table = lax.stop_gradient(jax.vmap(costs_of_all_leapers)(grid))
    leapers = lax.top_k(-table.min(axis=0), min(_LEAPERS_REFINED, weights.size))[1]
    seeds = grid[table.argmin(axis=0)[leapers]]
    costs = lax.stop_gradient(jax.vmap(lambda *seed: cost(refine(*seed)))(leapers, seeds))
    best = jnp.argmin(costs)
    # Only the winner is differentiated: a failed candidate would spread its NaNs.
    wins = costs[best] < lax.stop_gradient(cost(move)) * (1 - 64 * epsilon(costs))
    return lax.cond(wins, lambda: refine(leapers[best], seeds[best]), lambda: move)

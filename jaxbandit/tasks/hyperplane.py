"""The cheapest way to move the means onto a hyperplane, and the proof that it is the cheapest."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._numerics import at_least, epsilon, tiny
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

    def stationary_move(self, weights: Array, multiplier: Array) -> Move:
        """The shortest move that is stationary for this multiplier."""
        slopes = multiplier * self.direction * self.family.dispersion / weights
        largest = tiny(slopes) ** -0.45
        return self.family.move_to_slope(
            self.start, jnp.clip(slopes, -largest, largest), self.setting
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

    terms = lagrangian(stationary)
    if not crossing.convex:
        # Past its inflection an arm's term falls again, so its minimum may lie at its farthest
        # useful move instead. A family whose `slide` is not exact proves nothing.
        farthest = lagrangian(_farthest_useful(crossing, weights, known_cost))
        pull = multiplier * crossing.direction
        error = jnp.abs(weights * crossing.slopes(stationary) - pull)
        exact = (error <= epsilon(pull) ** 0.5 * jnp.abs(pull)) | (weights == 0)
        terms = jnp.where(exact, jnp.fmin(terms, farthest), -jnp.inf)
    # Near the ends of the range, a rounding of the distance moves the cost by far more.
    rounding = 4 * epsilon(terms) * multiplier * crossing.distance
    return jnp.clip(jnp.sum(terms) + multiplier * crossing.distance - rounding, 0, known_cost)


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


def _farthest_useful(crossing: Crossing, weights: Array, cost: Array) -> Move:
    """Each arm's move that alone costs `cost` or alone covers the distance, whichever is shorter."""
    family, start = crossing.family, crossing.start
    room = jnp.where(crossing.direction > 0, family.upper - start.mean, start.mean - family.lower)
    longest = jnp.minimum(crossing.distance / jnp.abs(crossing.direction), room)
    longest = jnp.where(crossing.direction == 0, 0, longest)

    def move(length: Array) -> Move:
        return family.move_by(start, jnp.sign(crossing.direction) * length)

    def excess(length: Array) -> tuple[Array, Array]:
        divergences = crossing.divergences(move(length))
        slope = jnp.abs(crossing.slopes(move(length))) * length / divergences
        return jnp.where(length <= longest, jnp.log(weights * divergences / cost), jnp.nan), slope

    limited = weights * crossing.divergences(move(longest)) > cost
    guess = jnp.minimum(jnp.sqrt(2 * cost / weights) * crossing.deviations, longest / 2)
    return move(jnp.where(limited, find_root(excess, jnp.where(limited, guess, 0)), longest))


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

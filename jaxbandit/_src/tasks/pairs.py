"""Two arms that swap ranks: the piece from which best arm and top-m are built."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxbandit._src.core.axes import take_arms
from jaxbandit._src.core.fixed_order import gather
from jaxbandit._src.core.pieces import Closest, Pieces
from jaxbandit._src.families.family import (
    Family,
    Move,
    Point,
    Setting,
    differs_only_in_dispersion,
    dispersions,
    is_convex,
    traits_of,
)
from jaxbandit._src.numerics.elementary import at_least, epsilon
from jaxbandit._src.numerics.roots import differentiable_root
from jaxbandit._src.numerics.scaling import keeps_digits

#: The cells on which a meeting is proved cheapest grow by this factor away from it.
_CELL_GROWTH = 1.25


class Pair(NamedTuple):
    """Two arms, with the differences first - second of their means and natural parameters."""

    first: Point
    second: Point
    gap: Array
    natural_gap: Array


class Meeting(NamedTuple):
    """Where two arms meet most cheaply, and the unit divergence that each pays."""

    point: Point
    first: Array
    second: Array


def pairs_with(hub: Array, mask: Array) -> Pieces:
    """Piece j is the pair of the hub and arm j."""
    others = jnp.arange(mask.size, dtype=jnp.int32)
    arms = jnp.stack([jnp.full_like(others, hub), others], axis=-1)
    return Pieces(arms, mask & (others != hub), hubs=hub[None])


def make_pair(family: Family, first_mean: Array, second_mean: Array) -> Pair:
    """Work out what all meetings of two arms share. Elementwise."""
    first, second = map(family.point, jnp.broadcast_arrays(first_mean, second_mean))
    gap = first_mean - second_mean
    return Pair(first, second, gap, family.natural_difference(first, second, gap))


def meeting_moves(
    family: Family, pair: Pair, first_weight: Array, second_weight: Array, setting: Setting
) -> tuple[Move, Move]:
    """The moves to a common mean that minimise the weighted unit divergences. Elementwise.

    That mean averages the natural parameters at fixed budget and the means at fixed confidence.
    It is reached from the heavier arm, whose move is the short one and would otherwise cancel.
    """
    from_first = first_weight >= second_weight
    start = jax.tree.map(lambda a, b: jnp.where(from_first, a, b), pair.first, pair.second)
    share = jnp.where(from_first, -second_weight, first_weight) / (first_weight + second_weight)
    if setting == "fixed_budget":
        end, shift = family.tilt(start, share * pair.natural_gap)
    else:
        end, shift = family.move_by(start, share * pair.gap)
    other = jnp.where(from_first, pair.second.mean, pair.first.mean)
    longer = shift_to_join(
        family, Move(end, shift), other, jnp.where(from_first, pair.gap, -pair.gap)
    )
    shifts = jnp.where(from_first, shift, longer), jnp.where(from_first, longer, shift)
    return Move(end, shifts[0]), Move(end, shifts[1])


def shift_to_join(family: Family, move: Move, mean: Array, gap: Array) -> Array:
    """The shift from `mean` to the end of the move of an arm that started `gap` above it."""
    if traits_of(family).known:  # Their divergences read the shift only where it is short.
        return move.shift + gap
    # A move that is short in the natural parameter may still cover nearly all of the gap.
    cancels = jnp.abs(move.end.mean) + jnp.abs(mean) < jnp.abs(gap)
    return jnp.where(cancels, move.end.mean - mean, move.shift + gap)


def meet(
    family: Family, pair: Pair, first_weight: Array, second_weight: Array, setting: Setting
) -> Meeting:
    """Price the `meeting_moves`."""
    first, second = meeting_moves(family, pair, first_weight, second_weight, setting)
    return Meeting(
        first.end,
        family.divergence(pair.first, first, setting),
        family.divergence(pair.second, second, setting),
    )


def closest_leads(
    family: Family, means: Array, arms: Array, weights: Array, setting: Setting, lead: Array
) -> Closest:
    """As `closest_swaps`, but the second arm of each row must end `lead` `(J,)` above the first."""
    if traits_of(family).binary:
        # Levels near 1 have no digits left, so two high arms are solved as their failures.
        high = jnp.all(gather(means, arms) >= 0.5, axis=-1, keepdims=True)
        arms = jnp.where(high, arms[:, ::-1] + len(means), arms)
        weights, both = jnp.where(high, weights[:, ::-1], weights), jnp.append(means, 1 - means)
        points, prices, slack = _meet_at_a_root(family, both, arms, weights, setting, lead)
        points = jnp.where(high, 1 - points[:, ::-1], points)
        return Closest(points, jnp.where(high, prices[:, ::-1], prices), slack)
    if not traits_of(family).location:
        return _meet_at_a_root(family, means, arms, weights, setting, lead)
    dispersion = gather(dispersions(family, means), arms)
    weights = weights / dispersion
    gaps = at_least(lead[:, None] - jnp.diff(gather(means, arms)), 0)
    shares = weights[:, ::-1] / jnp.sum(weights, axis=-1, keepdims=True)
    shifts = gaps * shares * jnp.array([-1, 1], means.dtype)
    return Closest(gather(means, arms) + shifts, shifts**2 / (2 * dispersion))


def closest_swaps(
    family: Family,
    means: Float[Array, " K"],
    arms: Int[Array, "P 2"],
    weights: Float[Array, "P 2"],
    setting: Setting,
) -> Closest:
    """`Task.closest` for pieces in which two arms swap ranks.

    The two meet at the mean x that minimises w_1 d(mu_1, x) + w_2 d(mu_2, x), for the setting's
    divergence d. At fixed confidence x averages their means, and at fixed budget their natural
    parameters. For arms of different kinds it is the root of that sum's slope.

    Examples:
        >>> import jax.numpy as jnp, jaxbandit as jb
        >>> means, arms = jnp.array([1.0, 0.0]), jnp.array([[0, 1]])
        >>> weights = jnp.array([[3.0, 1.0]])
        >>> jb.tasks.closest_swaps(jb.Gaussian(), means, arms, weights, "fixed_budget").points
        Array([[0.75, 0.75]], dtype=float32)

    References:
        Garivier and Kaufmann (2016); Degenne (2023).
    """
    chex.assert_shape([arms, weights], (len(arms), 2))
    if not differs_only_in_dispersion(family):
        return _meet_at_a_root(family, means, arms, weights, setting)
    dispersion, family = gather(dispersions(family, means), arms), take_arms(family, arms[:, 0])
    pair = make_pair(family, *gather(means, arms).T)
    first_weights, second_weights = (weights / dispersion).T
    point, first, second = meet(family, pair, first_weights, second_weights, setting)
    points = jnp.stack([point.mean, point.mean], axis=-1)
    # A quotient's derivative would divide by the square before it multiplies, and may overflow.
    return Closest(points, jnp.stack([first, second], axis=-1) * (1 / dispersion))


def _meet_at_a_root(
    family: Family,
    means: Array,
    arms: Array,
    weights: Array,
    setting: Setting,
    lead: Array | None = None,
) -> Closest:
    """Where two arms meet if they differ in kind, or the second must end a `lead` above the first.

    The general search on a hyperplane gives the same points at three or more times the cost.
    """
    dispersion = gather(dispersions(family, means), arms)
    swapped = (means[arms[:, :1]] < means[arms[:, 1:]]) & (lead is None)
    lead = jnp.zeros((), means.dtype) if lead is None else lead

    def higher_first(pairs: Array) -> Array:
        return jnp.where(swapped, pairs[:, ::-1], pairs)

    arms, weights = higher_first(arms), higher_first(weights / dispersion)
    family, means = take_arms(family, arms), gather(means, arms)
    start, (high, low) = family.point(means), means.T
    # They meet between their means and inside both ranges, a few digits short of an open end.
    lower, upper = (jnp.broadcast_to(end, arms.shape) for end in (family.lower, family.upper))
    short = 1 - 4 * epsilon(means)
    ceiling = low + (upper[:, 1].astype(low.dtype) - low) * short
    ceiling = jnp.minimum(ceiling, upper[:, 1] * jnp.where(upper[:, 1] > 0, short, 1 / short))
    floor = high - (high - lower[:, 0].astype(low.dtype)) * short
    floor = jnp.maximum(floor, lower[:, 0] * jnp.where(lower[:, 0] < 0, short, 1 / short))
    ceiling, floor = jnp.maximum(ceiling, low), jnp.minimum(floor, high)
    ceiling, floor = lax.stop_gradient((ceiling.astype(low.dtype), floor.astype(low.dtype)))
    # From here on a level is the first arm's.
    capped, propped = ceiling - lead < high, floor > low - lead
    top, bottom = jnp.where(capped, ceiling - lead, high), jnp.where(propped, floor, low - lead)
    span = jnp.where(capped | propped, top - bottom, at_least((high - low) + lead, 0))
    span = jnp.where(span >= 0, span, jnp.nan)
    forced_rise = jnp.where(propped, (floor - low) + lead, 0)
    highest = jnp.stack([high, jnp.where(capped, ceiling, low)], axis=-1)
    spare_room = family.point(highest).headroom[:, 1]

    def move(risen: Array, left: Array) -> Move:
        """To the point that has these shares of the span below and above it."""
        shifts = jnp.stack([(top - high) - left * span, forced_rise + risen * span], axis=-1)
        level = jnp.where(risen < left, bottom + risen * span, top - left * span)
        end = family.point(jnp.stack([level, level + lead], axis=-1))
        # Just under its ceiling, the rising arm's level has lost the digits of its headroom.
        headroom = jnp.where(capped, spare_room + left * span, end.headroom[:, 1])
        return Move(end._replace(headroom=end.headroom.at[:, 1].set(headroom)), shifts)

    def pulls(risen: Array, left: Array) -> Array:
        return weights * jnp.abs(family.divergence_slope(start, move(risen, left), setting))

    zero, one = jnp.zeros_like(span), jnp.ones_like(span)
    at_top = jnp.diff(pulls(one, zero))[:, 0] <= 0
    at_end = at_top | (jnp.diff(pulls(zero, one))[:, 0] >= 0)

    def imbalance(odds: Array) -> Array:
        down, up = jnp.where(at_end[:, None], 1, pulls(odds / (1 + odds), 1 / (1 + odds))).T
        return jnp.log(jnp.where(at_end, odds, up / down))

    stiffness = weights / family.unit_variance(move(one / 2, one / 2).end)
    guess = stiffness[:, 0] / stiffness[:, 1]
    # A search that starts at 0 or at infinity stays there.
    odds = differentiable_root(imbalance, jnp.where(~at_end & keeps_digits(guess), guess, 1))
    risen = jnp.where(at_end, at_top.astype(odds.dtype), odds / (1 + odds))
    left = jnp.where(at_end, 1 - risen, 1 / (1 + odds))
    meeting = move(risen, left)
    prices = family.divergence(start, meeting, setting)
    closest = Closest(meeting.end.mean, higher_first(prices) / dispersion)
    # A scale family's cost is convex in the first arm's natural parameter, whatever the lead.
    if is_convex(family, setting) or traits_of(family).scale:
        return closest

    # Each slope has one peak, so over a cell it is least at an end. That bounds the cost there.
    def sample(offset: Array) -> tuple[Array, Array, Array]:
        step = jnp.where(offset < 0, risen, left) * offset
        shares = risen + step, left - step
        costs = weights * family.divergence(start, move(*shares), setting)
        return step * span, costs, pulls(*shares)

    sizes = _CELL_GROWTH ** -np.arange(np.log(1 / epsilon(means)) / 2 / np.log(_CELL_GROWTH))
    offsets = jnp.asarray([*-sizes, 0, *sizes[::-1]], means.dtype)
    places, costs, slopes = lax.stop_gradient(jax.vmap(sample)(offsets))
    # What the floats have lost is known only to be positive.
    costs, slopes = jnp.where(jnp.isnan(costs), 0, costs), jnp.where(slopes < jnp.inf, slopes, 0)
    least = costs[1:, :, 0] + costs[:-1, :, 1]
    least += jnp.diff(places, axis=0) * jnp.minimum(slopes[1:], slopes[:-1]).min(axis=-1)
    slack = jnp.maximum(lax.stop_gradient(weights * prices).sum(axis=-1) - least.min(axis=0), 0)
    return closest._replace(slack=slack)

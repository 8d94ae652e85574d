"""Two arms that swap ranks: the piece from which best arm and top-m are built."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._src.core.axes import take_arms
from jaxbandit._src.core.capabilities import law
from jaxbandit._src.core.fixed_order import take
from jaxbandit._src.core.pieces import Closest, Pieces
from jaxbandit._src.families.family import (
    Family,
    Move,
    Point,
    Setting,
    differs_only_in_dispersion,
    dispersions,
)
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.numerics.elementary import at_least
from jaxbandit._src.tasks.unlike_pairs import meet_unlike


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
    return (
        Move(end, jnp.where(from_first, shift, shift - pair.gap)),
        Move(end, jnp.where(from_first, shift + pair.gap, shift)),
    )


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
    dispersion = take(dispersions(family, means), arms)
    weights = weights / dispersion
    if law.of(family) is not Gaussian:
        points, prices, slack = meet_unlike(family, means, arms, weights, setting, lead)
        return Closest(points, prices / dispersion, slack)
    gaps = at_least(lead[:, None] - jnp.diff(take(means, arms)), 0)
    shares = weights[:, ::-1] / jnp.sum(weights, axis=-1, keepdims=True)
    shifts = gaps * shares * jnp.array([-1, 1], means.dtype)
    return Closest(take(means, arms) + shifts, shifts**2 / (2 * dispersion))


def closest_swaps(
    family: Family, means: Array, arms: Array, weights: Array, setting: Setting
) -> Closest:
    """`Task.closest` for pieces in which two arms swap ranks; `arms` and `weights` are `(J, 2)`."""
    dispersion = take(dispersions(family, means), arms)
    if not differs_only_in_dispersion(family):
        points, prices, slack = meet_unlike(family, means, arms, weights / dispersion, setting)
        return Closest(points, prices / dispersion, slack)
    family = take_arms(family, arms[:, 0])
    pair = make_pair(family, *take(means, arms).T)
    first_weights, second_weights = (weights / dispersion).T
    point, first, second = meet(family, pair, first_weights, second_weights, setting)
    points = jnp.stack([point.mean, point.mean], axis=-1)
    return Closest(points, jnp.stack([first, second], axis=-1) / dispersion)

"""The derivatives of a cheapest path's cost, by the envelope theorem.

What is held fixed is the empirical means after each batch, which are all that the rule sees. So a
kink in the means, as of a rule that sorts them, does no harm even if the path sits on it.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxbandit._src.errors.paths.batched_boundary import boundary_of
from jaxbandit._src.errors.paths.batched_cost import Contest, Path, divergences, pulls_after
from jaxbandit._src.errors.paths.batched_jumps import blank_jumps
from jaxbandit._src.errors.paths.leaves import Leaves
from jaxbandit._src.numerics.elementary import by_precision

#: Beside a path that is not stationary, the derivative may change by this share.
_JUMP = 0.02


def lagrangian(contest: Contest, piece: Array, path: Path) -> Array:
    """A function of the contest with the first derivatives of the cost, if the path is cheapest."""
    task, means, mask, rule = contest
    family, held = task.family, lax.stop_gradient(means)
    pulls = pulls_after(Contest(task, held, mask, rule), path.seen)
    # If the path rests on a jump, rounding may put these pulls on its other side.
    pulls += lax.stop_gradient(path.pulls - pulls)
    start = family.point(jnp.broadcast_to(means, pulls.shape))
    slopes = family.divergence_slope(start, family.move_by(start, path.shifts), "fixed_budget")
    # A level at an end of the range has no finite slope, and belongs to a batch of no size.
    slopes = jnp.nan_to_num(lax.stop_gradient(slopes / family.dispersion), posinf=0, neginf=0)
    steps = jnp.diff(path.seen, axis=0, prepend=jnp.zeros_like(means)[None])
    unexplained = (jnp.cumsum(pulls, axis=0) - pulls) * steps + pulls * (path.seen - path.shifts)
    prices = pulls * divergences(family, means, path.shifts - (means - held))
    boundary = boundary_of(task, held, mask, piece)
    missing = boundary.distance - boundary.pool(boundary.normal * path.seen[-1])
    return jnp.sum(prices + slopes * unexplained) + jnp.sum(path.multipliers * missing)


@jax.custom_jvp
def cost_of(contest: Contest, piece: Array, path: Path, stationary: Array) -> Array:
    """The cost of a cheapest path, differentiable once in the contest. Beyond that it is NaN.

    So is the derivative in a field that can move a jump in the shares, and that in the whole rule
    if it differs on the two sides of the path, as on a kink that the rule's parameters move.
    """
    return path.cost


def _cost_of_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    contest, piece, path, stationary = lax.stop_gradient(primals)
    moving, in_rule = (
        Leaves.moving(contest, tangents[0]),
        Leaves.moving(contest.rule, tangents[0].rule),
    )
    gradient = moving.gradient(lambda own: lagrangian(own, piece, path))
    if count := len(in_rule.values):
        smooth = stationary | ~_gradient_jumps(contest, in_rule, piece, path)
        gradient[-count:] = [jnp.where(smooth, part, jnp.nan) for part in gradient[-count:]]
        gradient = blank_jumps(contest, moving.chosen, gradient)
    return cost_of(*primals), moving.along(gradient, primals[0], tangents[0], path.cost)


cost_of.defjvp(_cost_of_jvp, symbolic_zeros=True)


def _gradient_jumps(contest: Contest, leaves: Leaves, piece: Array, path: Path) -> Array:
    def gradient(seen: Array) -> Array:
        beside = path._replace(seen=seen)
        parts = leaves.gradient(lambda rule: lagrangian(contest._replace(rule=rule), piece, beside))
        return ravel_pytree(parts)[0]

    seen = path.seen
    # Any direction will do that moves no two means alike.
    nudge = np.random.default_rng(0).normal(size=seen.shape).astype(seen.dtype)
    nudge = nudge * by_precision(seen, 1e-3, 1e-4) * jnp.max(jnp.abs(seen))
    one, other = jax.vmap(gradient)(jnp.stack([seen + nudge, seen - nudge]))
    return ~(jnp.sum((one - other) ** 2) <= _JUMP**2 * jnp.sum(one**2))

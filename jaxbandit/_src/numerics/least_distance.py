"""The shortest vector that meets linear inequalities, by Lawson and Hanson's active sets."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxbandit._src.core.fixed_order import gather
from jaxbandit._src.numerics.elementary import dot, epsilon, with_value
from jaxbandit._src.runtime.reductions import max_or_nan

#: An inequality holds if it is missed by under so many units of rounding.
_ROUNDING = 32
_STEPS_A_DIMENSION = 12


class _ActiveSet(NamedTuple):
    indices: Array  # (d,), the inequality in each slot
    used: Array  # (d,), whether the slot holds one
    multipliers: Array  # (d,)
    running: Array
    steps: Array


def shortest_vector(normals: Array, bounds: Array) -> tuple[Array, Array]:
    """The shortest x `(d,)` with x . normals `(d, n)` >= bounds `(n,)`, and it is differentiable.

    Also return by how much |x|^2 / 2 may be off, which is infinite if x misses an inequality.
    """
    size = len(normals)
    frozen, wanted = lax.stop_gradient((normals, bounds))
    lengths = jnp.sqrt(jnp.sum(frozen**2, axis=0))

    def misses(point: Array) -> Array:
        """By how much of its own terms each inequality fails."""
        terms = jnp.abs(wanted) + dot(jnp.abs(point), jnp.abs(frozen))
        return (wanted - dot(point, frozen)) / jnp.where(terms > 0, terms, 1)

    def step(active: _ActiveSet) -> _ActiveSet:
        indices, used, multipliers, _, steps = active
        point, aim = _on_faces(frozen, wanted, indices, used)
        blocked = used & (aim < 0)
        reaches = jnp.where(blocked, multipliers / (multipliers - aim), jnp.inf)
        multipliers += jnp.minimum(jnp.min(reaches), 1) * (aim - multipliers)
        dropping = jnp.any(blocked)

        failing = misses(point) > _ROUNDING * epsilon(point)
        failing = failing.at[jnp.where(used, indices, bounds.size)].set(False, mode="drop")
        distances = jnp.where(failing, (wanted - dot(point, frozen)) / lengths, -1)
        adding = ~dropping & jnp.any(failing) & ~jnp.all(used)
        slot = jnp.arange(size) == jnp.where(dropping, jnp.argmin(reaches), jnp.argmin(used))
        slot &= adding | dropping
        indices = jnp.where(slot & adding, jnp.argmax(distances).astype(jnp.int32), indices)
        running = (adding | dropping) & (steps < _STEPS_A_DIMENSION * (size + 1))
        return _ActiveSet(indices, used ^ slot, jnp.where(slot, 0, multipliers), running, steps + 1)

    empty = jnp.zeros(size, jnp.int32), jnp.zeros(size, bool), jnp.zeros(size, bounds.dtype)
    first = _ActiveSet(*empty, jnp.array(True), jnp.int32(0))
    indices, used, *_ = lax.while_loop(lambda active: active.running, step, first)
    point, multipliers = _on_faces(normals, bounds, indices, used)

    found, multipliers = lax.stop_gradient((point, jnp.maximum(multipliers, 0)))
    dual = (
        dot(multipliers, wanted[indices]) - jnp.sum(dot(frozen[:, indices], multipliers) ** 2) / 2
    )
    error = jnp.abs(jnp.sum(found**2) / 2 - dual)
    return point, jnp.where(max_or_nan(misses(found)) <= epsilon(found) ** 0.5, error, jnp.inf)


def _on_faces(normals: Array, bounds: Array, indices: Array, used: Array) -> tuple[Array, Array]:
    """The shortest vector that meets the inequalities in use exactly, and their multipliers."""
    faces = jnp.where(used, gather(normals.T, indices).T, 0)
    wanted = jnp.where(used, gather(bounds, indices), 0)
    padded = jnp.concatenate([faces, jnp.diag(~used).astype(faces.dtype)])
    q, r = jnp.linalg.qr(lax.stop_gradient(padded))

    def solve(_: object, right: Array) -> Array:
        return solve_triangular(r, solve_triangular(r, right, trans="T"))

    # The derivative of `qr` has matrix products that an accelerator would round.
    multipliers = lax.custom_linear_solve(
        lambda y: dot(dot(padded, y), padded), wanted, solve, symmetric=True
    )
    point = dot(q[: len(faces)], solve_triangular(r, lax.stop_gradient(wanted), trans="T"))
    return with_value(point, dot(faces, multipliers)), multipliers

"""A safeguarded Newton search for the roots of increasing functions of a positive number."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.numerics.elementary import epsilon

#: Enough for the longest steps to cross float64's range from 1, or for bisection to end.
_MAX_STEPS, _LARGEST_LOG_STEP = 100, 8.0


class _Search(NamedTuple):
    x: Array
    below: Array
    above: Array
    best: Array
    best_residual: Array
    last_step: Array
    done: Array
    steps: Array


def find_root(function: Callable[[Array], tuple[Array, Array]], start: Array) -> Array:
    """Solve function(x) = 0 for x > 0, elementwise, and return the best point seen.

    `function` returns a residual that is known to a few units of rounding, and its derivative in
    log x. A NaN residual means that x is too large. The result is not differentiable.
    """
    eps = epsilon(start)

    def step(search: _Search) -> _Search:
        x = search.x
        residual, slope = function(x)
        too_small = residual < 0
        below = jnp.where(too_small, x, search.below)
        above = jnp.where(too_small, search.above, x)
        newton = jnp.clip(-residual / slope, -_LARGEST_LOG_STEP, _LARGEST_LOG_STEP)
        proposal = x * jnp.exp(newton)
        bracketed = (below > 0) & (above < jnp.inf)
        trusted = (proposal > below) & (proposal < above)
        # Steps that do not shrink give way to bisection, and a failed one to a blind search.
        trusted &= ~bracketed | (jnp.abs(newton) < 0.75 * search.last_step)
        widened = x * jnp.where(too_small, 16.0, 1 / 16).astype(x.dtype)
        fallback = jnp.where(bracketed, jnp.sqrt(below) * jnp.sqrt(above), widened)
        following = jnp.where(trusted, proposal, fallback)
        improved = ~search.done & (jnp.abs(residual) < search.best_residual)
        done = search.done | (jnp.abs(residual) <= 4 * eps) | (jnp.abs(newton) <= eps)
        # This near the root, a step that fails shows that the residual is all rounding.
        done |= (jnp.abs(residual) <= 16 * eps) & ~(trusted & improved)
        done |= (above <= below * (1 + 2 * eps)) | ~jnp.isfinite(following) | (following == 0)
        return _Search(
            x=jnp.where(done, x, following),
            below=below,
            above=above,
            best=jnp.where(improved, x, search.best),
            best_residual=jnp.where(improved, jnp.abs(residual), search.best_residual),
            last_step=jnp.abs(jnp.log(following / x)),
            done=done,
            steps=search.steps + 1,
        )

    infinite = jnp.full_like(start, jnp.inf)
    unusable = ~(jnp.isfinite(start) & (start > 0))
    first = _Search(
        start, jnp.zeros_like(start), infinite, start, infinite, infinite, unusable, jnp.int32(0)
    )
    return lax.while_loop(lambda s: ~jnp.all(s.done) & (s.steps < _MAX_STEPS), step, first).best


def differentiable_root(residual: Callable[[Array], Array], start: Array) -> Array:
    """`find_root` for one equation, differentiable to any order in what it closes over."""

    def solve(function: Callable[[Array], Array], x: Array) -> Array:
        return find_root(lambda y: jax.jvp(function, (y,), (y,)), x)

    def divide(linear: Callable[[Array], Array], value: Array) -> Array:
        return value / linear(jnp.ones_like(value))

    return lax.custom_root(residual, lax.stop_gradient(start), solve, divide)

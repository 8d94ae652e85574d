"""The search for a root or a crossing: one loop, `narrow`, and the rules that choose its points.

`narrow` and the bisections run in JAX's loops if an end is a JAX array, and otherwise in Python,
where they keep NumPy's float64 and may call any function.
"""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.numerics.elementary import epsilon

#: An end of a bracket: a JAX array, a NumPy array or a number, the same kind throughout a search.
End: TypeAlias = Any
State = TypeVar("State")

#: Enough for the longest steps to cross float64's range from 1, or for bisection to end.
_MAX_STEPS, _LARGEST_LOG_STEP = 100, 8.0
#: Until the root is bracketed, a failed Newton step gives way to a step by this factor.
_WIDENING = 16.0
#: Newton's method is trusted while each step is at most this share of the one before.
_LEAST_SHRINKING = 0.75
#: False position keeps this share of the bracket from either end, so that each step gains.
_END_MARGIN = 0.01


class RootBracket(NamedTuple, Generic[State]):
    """A condition holds at `inside` and fails at `outside`. Either may be the larger."""

    inside: End
    outside: End
    steps: End
    state: State


def narrow(
    probe: Callable[[RootBracket[State]], tuple[End, End, State]],
    inside: End,
    outside: End,
    state: State,
    *,
    max_steps: End = None,
    is_open: Callable[[RootBracket[State]], End] | None = None,
) -> RootBracket[State]:
    """Bring the ends together, elementwise, until none `is_open` or the steps run out.

    `probe` chooses a point, and returns it, whether the condition holds there, and its next state.
    The ends of a closed element stay as they are. Its state is the probe's to keep.
    """
    traced = isinstance(inside, Array) or isinstance(outside, Array)
    xp: Any = jnp if traced else np

    def moving(bracket: RootBracket[State]) -> End:
        return True if is_open is None else is_open(bracket)

    def step(bracket: RootBracket[State], moves: End) -> RootBracket[State]:
        point, holds, state = probe(bracket)
        # Indexing by () turns NumPy's arrays without axes into numbers, which can be hashed.
        inside = xp.where(moves & holds, point, bracket.inside)[()]
        outside = xp.where(moves & xp.logical_not(holds), point, bracket.outside)[()]
        return RootBracket(inside, outside, bracket.steps + 1, state)

    def goes_on(bracket: RootBracket[State], moves: End) -> End:
        any_open = xp.asarray(moves).any()
        return any_open if max_steps is None else any_open & (bracket.steps < max_steps)

    if not traced:
        bracket = RootBracket(inside, outside, 0, state)
        while goes_on(bracket, moves := moving(bracket)):
            bracket = step(bracket, moves)
        return bracket
    first = RootBracket(inside, outside, jnp.int32(0), state)
    if is_open is None:  # A fixed number of steps can be differentiated in reverse.
        return lax.fori_loop(0, max_steps, lambda _, bracket: step(bracket, True), first)
    return lax.while_loop(lambda b: goes_on(b, moving(b)), lambda b: step(b, moving(b)), first)


def bisect(
    holds: Callable[[End], End],
    inside: End,
    outside: End,
    max_steps: End = None,
    *,
    middle: Callable[[End, End], End] = lambda inside, outside: (inside + outside) / 2,
    is_open: Callable[[End, End], End] | None = None,
) -> tuple[End, End]:
    """The last points found at which `holds` is true, and false. The given ends are not tested."""

    def probe(bracket: RootBracket[None]) -> tuple[End, End, None]:
        point = middle(bracket.inside, bracket.outside)
        return point, holds(point), None

    def still_open(bracket: RootBracket[None]) -> End:
        return is_open and is_open(bracket.inside, bracket.outside)

    until = still_open if is_open else None
    return narrow(probe, inside, outside, None, max_steps=max_steps, is_open=until)[:2]


def first_within(
    excess: Callable[[float], float],
    low: float,
    start: float,
    most: float,
    *,
    before: Callable[[float], float] = lambda x: np.ceil(x) - 1,
    is_open: Callable[[float, float], bool] | None = None,
) -> float:
    """A point past `low` at which a costly step function has fallen to 0 or less; or `most`.

    It doubles from `start` until it finds one, and comes back by false position. `before` gives
    the last point of the step before a point's own. The search ends when that is no later than
    a point of positive excess, or when those two ends are no longer `is_open`.
    """

    def probe(bracket: RootBracket[tuple[float, float]]) -> tuple[float, bool, tuple[float, float]]:
        low, high, steps, (over, under) = bracket
        if high == np.inf:
            point = min(2 * low + 1, most) if steps else start
        else:
            # Every third step halves, lest one end get stuck.
            share = 0.5 if steps % 3 == 2 or not over > under else over / (over - under)
            share = min(1 - _END_MARGIN, max(_END_MARGIN, share))
            point = min(low + (high - low) * share, before(high))
        value = excess(point)
        return point, not value <= 0, (over, value) if value <= 0 else (value, under)

    def still_open(bracket: RootBracket[tuple[float, float]]) -> bool:
        low, high = bracket[:2]
        if high == np.inf:
            return bool(low < most)
        return bool(before(high) > low and (is_open is None or is_open(low, high)))

    found = narrow(probe, low, np.inf, (excess(low), 0.0), is_open=still_open)
    return float(min(found.outside, most))


class _NewtonSearch(NamedTuple):
    x: Array
    best: Array
    best_residual: Array
    last_step: Array
    done: Array


def find_root(function: Callable[[Array], tuple[Array, Array]], start: Array) -> Array:
    """Solve function(x) = 0 for x > 0 by Newton's method, elementwise, and return the best point.

    `function` increases. It returns a residual that is known to a few units of rounding, and its
    derivative in log x. A NaN residual means that x is too large. The result is not differentiable.
    """
    eps = epsilon(start)

    def probe(bracket: RootBracket[_NewtonSearch]) -> tuple[Array, Array, _NewtonSearch]:
        search, x = bracket.state, bracket.state.x
        residual, slope = function(x)
        too_small = residual < 0
        below = jnp.where(too_small, x, bracket.inside)
        above = jnp.where(too_small, bracket.outside, x)
        newton = jnp.clip(-residual / slope, -_LARGEST_LOG_STEP, _LARGEST_LOG_STEP)
        proposal = x * jnp.exp(newton)
        bracketed = (below > 0) & (above < jnp.inf)
        trusted = (proposal > below) & (proposal < above)
        # Steps that do not shrink give way to bisection, and a failed one to a blind search.
        trusted &= ~bracketed | (jnp.abs(newton) < _LEAST_SHRINKING * search.last_step)
        widened = x * jnp.where(too_small, _WIDENING, 1 / _WIDENING).astype(x.dtype)
        fallback = jnp.where(bracketed, jnp.sqrt(below) * jnp.sqrt(above), widened)
        following = jnp.where(trusted, proposal, fallback)
        improved = ~search.done & (jnp.abs(residual) < search.best_residual)
        done = search.done | (jnp.abs(residual) <= 4 * eps)
        done |= (jnp.abs(newton) <= eps) & jnp.isfinite(slope)  # An overflow shows no root.
        # This near the root, a step that fails shows that the residual is all rounding.
        done |= (jnp.abs(residual) <= 16 * eps) & ~(trusted & improved)
        done |= (above <= below * (1 + 2 * eps)) | ~jnp.isfinite(following) | (following == 0)
        moved = _NewtonSearch(
            x=jnp.where(done, x, following),
            best=jnp.where(improved, x, search.best),
            best_residual=jnp.where(improved, jnp.abs(residual), search.best_residual),
            last_step=jnp.abs(jnp.log(following / x)),
            done=done,
        )
        return x, too_small, moved

    zero, infinite = jnp.zeros_like(start), jnp.full_like(start, jnp.inf)
    first = _NewtonSearch(start, start, infinite, infinite, ~(jnp.isfinite(start) & (start > 0)))
    return narrow(
        probe, zero, infinite, first, max_steps=_MAX_STEPS, is_open=lambda now: ~now.state.done
    ).state.best


def differentiable_root(residual: Callable[[Array], Array], start: Array) -> Array:
    """`find_root` for one equation, differentiable to any order in what it closes over."""

    def solve(function: Callable[[Array], Array], x: Array) -> Array:
        return find_root(lambda y: jax.jvp(function, (y,), (y,)), x)

    def divide(linear: Callable[[Array], Array], value: Array) -> Array:
        return value / linear(jnp.ones_like(value))

    return lax.custom_root(residual, lax.stop_gradient(start), solve, divide)

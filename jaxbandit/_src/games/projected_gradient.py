"""Projected gradient in the KL geometry, stepped by an optax optimizer."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbandit._src.core.pytree import Node, static_field
from jaxbandit._src.games.game import Game, Solution, default_tolerance, project, tighten
from jaxbandit._src.numerics.elementary import tiny

_DEFAULT_OPTIMIZER = optax.chain(optax.clip(4.0), optax.sgd(0.25))
# The mixture is damped as in an augmented Lagrangian: a penalty now, and a slower multiplier.
_PENALTY = 3.0
_MULTIPLIER_RATE = 0.75
# Momentum makes the weights lag, and a multiplier that outruns them circles the optimum for ever.
_CAUTIOUS_MULTIPLIER_RATE = 0.1
_LARGEST_GRADIENT = 30.0


class _State(NamedTuple):
    weights: Array
    multipliers: Array
    optimizer_state: Any
    best: Solution
    broken: Array


class ProjectedGradient(Node):
    """The general first-order solver: a value for `solver=`.

    With costs g_j, r_j = log(g_j / min g) and multipliers u, a step takes the mixture
    q = softmax(u - 3 r), moves the log-weights by the optimizer along log(gain_k / mean gain),
    projects them on the floored simplex in the KL geometry, and lowers u by 0.75 min(r, 1).
    A Euclidean projection would stall, since weights span many orders of magnitude. It stops when
    the best primal-dual bracket seen is within the tolerance.

    Args:
        optimizer: any optax transformation, applied to the log-weights. The default clips at 4
            and takes SGD steps of 0.25. With any other, u falls by 0.1 min(r, 1), which is
            stable under momentum. Create it once: each new object compiles again.
        tolerance: the relative width of the bracket: 1e-9 in float64 and 3e-5 in float32 if None.
        max_steps: when to give up, with the status "step_limit".
    """

    optimizer: optax.GradientTransformation | None = static_field(default=None)
    tolerance: Any = None
    max_steps: Any = 5000

    def __post_init__(self) -> None:
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise TypeError(
                f"optimizer must be an optax optimizer such as optax.sgd(0.25): {self.optimizer!r}"
            )
        for name in ("tolerance", "max_steps"):
            value = getattr(self, name)
            if value is None and name == "tolerance":
                continue
            if np.ndim(value) or not (isinstance(value, jax.core.Tracer) or value > 0):
                raise ValueError(f"{name} must be a positive scalar, got {value!r}")

    def tolerance_for(self, dtype: Any) -> Array:
        """The tolerance in force for this float type."""
        chosen = default_tolerance(dtype) if self.tolerance is None else self.tolerance
        return jnp.asarray(chosen, dtype)

    def solve(self, game: Game, dtype: Any) -> Solution:
        """Run on one game. The result has no derivatives: see `with_derivatives`."""
        optimizer = optax.with_extra_args_support(self.optimizer or _DEFAULT_OPTIMIZER)
        rate = _MULTIPLIER_RATE if self.optimizer is None else _CAUTIOUS_MULTIPLIER_RATE
        tolerance = self.tolerance_for(dtype)
        exists = game.pieces.exists

        def unfinished(state: _State) -> Array:
            closed = state.best.widened().gap <= tolerance
            return ~closed & ~state.broken & (state.best.steps < self.max_steps)

        def step(state: _State) -> _State:
            response = game.respond(state.weights)
            least = game.least(response.costs)
            excess = jnp.where(exists, jnp.log(response.costs / least), 0)
            logits = jnp.where(exists, state.multipliers - _PENALTY * excess, -jnp.inf)
            mixture = jax.nn.softmax(logits)
            best = tighten(state.best, game.bracket(state.weights, mixture, response))

            ascent = _ascent(game, state.weights, game.gains(response.prices, mixture))
            log_weights = jnp.log(jnp.where(game.mask, state.weights, 1))
            updates, optimizer_state = optimizer.update(-ascent, state.optimizer_state, log_weights)
            scores = state.weights * jnp.exp(updates.astype(dtype))
            weights = project(jnp.maximum(scores, tiny(dtype) ** 0.9), game.mask, game.floor)

            multipliers = state.multipliers - rate * jnp.minimum(excess, 1)
            multipliers -= jnp.max(jnp.where(exists, multipliers, -jnp.inf))
            broken = ~((least > 0) & jnp.all(jnp.isfinite(weights)))
            return _State(weights, multipliers, optimizer_state, best, broken)

        start = game.unsolved(dtype)
        optimizer_state = optimizer.init(jnp.zeros_like(start.weights))
        multipliers = jnp.zeros_like(start.mixture)
        first = _State(start.weights, multipliers, optimizer_state, start, jnp.array(False))
        last = lax.while_loop(unfinished, step, first)
        return last.best.stalled_if(last.broken)


def _ascent(game: Game, weights: Array, gains: Array) -> Array:
    """The direction for the log-weights. It vanishes at the optimum, on the floor too."""
    above = jnp.where(weights > game.least_weight, weights, 0)
    level = jnp.where(jnp.any(above > 0), jnp.sum(above * gains) / jnp.sum(above), jnp.max(gains))
    ascent = jnp.clip(jnp.log(gains / level), -_LARGEST_GRADIENT, _LARGEST_GRADIENT)
    return jnp.where(game.mask & ((above > 0) | (ascent > 0)), ascent, 0)

"""The best-arm game with its gradient at hand, so that differentiating the value is nearly free."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._src.families.family import dispersions
from jaxbandit._src.oracle.allocation_game import AllocationGame


class SlopedGame(AllocationGame):
    """A game without a floor, whose family has no parameter but its dispersion.

    Attributes:
        slopes: `(K,)`, the derivative of the value in the means, as the solver found it.
    """

    slopes: Array

    def value_change(self, change: Self, weights: Array, mixture: Array, value: Array) -> Array:
        terms = _slopes(self, weights, mixture) * change.means
        if jax.tree.leaves(self.task.family):
            # Every arm gains the value for each unit of weight, and its dispersion divides that.
            families = (self.task.family,), (change.task.family,)
            dispersion, growth = jax.jvp(lambda family: dispersions(family, weights), *families)
            terms -= value * weights / dispersion * growth
        return jnp.sum(terms)


@jax.custom_jvp
def _slopes(game: SlopedGame, weights: Array, mixture: Array) -> Array:
    return game.slopes


@_slopes.defjvp
def _slopes_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Higher derivatives go the general way."""

    def slopes(game: SlopedGame, weights: Array, mixture: Array) -> Array:
        def mixed_cost(means: Array) -> Array:
            return jnp.sum(mixture * game.replace(means=means).respond(weights).costs)

        return jax.grad(mixed_cost)(game.means)

    return _slopes(*primals), jax.jvp(slopes, primals, tangents)[1]

"""An identification problem as a max-min game."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.fixed_order import take
from jaxbandit._src.core.pieces import Closest
from jaxbandit._src.core.pytree import static_field
from jaxbandit._src.families.family import Setting
from jaxbandit._src.games.game import Game, Solution
from jaxbandit._src.tasks.task import Task, check_pieces

#: A flat batch's solutions, and the values' derivatives in the means if the solver found them.
Solved = tuple[Solution, Array | None]


class AllocationGame(Game):
    """The sampler picks weights; nature picks the alternative that they tell apart least well.

    With `pull_costs` `(K,)`, the weights are shares of the spending, and prices are by unit of it.
    """

    task: Task
    means: Array
    setting: Setting = static_field()
    pull_costs: Array | None

    def closest(self, weights: Array) -> Closest:
        """The cheapest point of each piece, for the weights `(J, S)` of its arms."""
        arms = self.pieces.arms
        if self.pull_costs is None:
            return self.task.closest(self.means, self.mask, arms, weights, self.setting)
        costs = take(self.pull_costs, arms)
        found = self.task.closest(self.means, self.mask, arms, weights / costs, self.setting)
        return found._replace(divergences=found.divergences / costs)

    def prices(self, weights: Array) -> tuple[Array, Array | None]:
        closest = self.closest(weights)
        return closest.divergences, closest.slack

    def alternatives(self, means: Array, points: Array) -> Array:
        """The instances `(J, K)` in which each piece has moved its arms to its points `(J, S)`."""
        arms, joint = self.pieces.rows, self.pieces.joint
        dense = jax.vmap(lambda moved, point: means.at[moved].set(point))(arms, points)
        return dense if joint is None else jnp.where(joint, means.at[arms].set(points), dense)


def make_game(
    task: Task,
    means: Array,
    mask: Array,
    floor: Array | None,
    pull_costs: Array | None = None,
    *,
    setting: Setting,
) -> AllocationGame:
    """The game of one screened instance."""
    check_pieces(task)
    pieces = task.pieces(lax.stop_gradient(means), mask)
    return AllocationGame(pieces, mask, floor, task, means, setting, pull_costs)

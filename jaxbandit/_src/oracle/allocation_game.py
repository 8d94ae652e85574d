"""An identification problem as a max-min game."""

from jax import Array, lax

from jaxbandit._src.core.pieces import Closest
from jaxbandit._src.core.pytree import static_field
from jaxbandit._src.families.family import Setting
from jaxbandit._src.games.game import Game
from jaxbandit._src.tasks.task import Task


class AllocationGame(Game):
    """The sampler picks weights; nature picks the alternative that they tell apart least well."""

    task: Task
    means: Array
    setting: Setting = static_field()

    def closest(self, weights: Array) -> Closest:
        """The cheapest point of each piece, for the weights `(J, S)` of its arms."""
        return self.task.closest(self.means, self.mask, self.pieces.arms, weights, self.setting)

    def prices(self, weights: Array) -> tuple[Array, Array | None]:
        closest = self.closest(weights)
        return closest.divergences, closest.slack


def make_game(
    task: Task, means: Array, mask: Array, floor: Array | None, *, setting: Setting
) -> AllocationGame:
    """The game of one screened instance."""
    pieces = task.pieces(lax.stop_gradient(means), mask)
    return AllocationGame(pieces, mask, floor, task, means, setting)

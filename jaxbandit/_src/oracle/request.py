"""The oracle's arguments, and how a large batch of them is shared among the cores."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxbandit._src.core.axes import batch_shape, flatten_parameters, flatten_with_axes
from jaxbandit._src.core.pytree import ARM
from jaxbandit._src.core.status import Status
from jaxbandit._src.execution.cores import is_eager, jitted, over_cores, runs_now_on_one_cpu
from jaxbandit._src.execution.hints import unfolded
from jaxbandit._src.execution.instances import joined
from jaxbandit._src.execution.leftovers import postponed
from jaxbandit._src.families.family import Setting
from jaxbandit._src.games.projected_gradient import ProjectedGradient
from jaxbandit._src.tasks.half_space import HalfSpace
from jaxbandit._src.tasks.task import Task
from jaxbandit._src.tasks.top_m import TopM

_FEWEST_ARMS_A_CORE = 1 << 14


class Request(NamedTuple):
    """The oracle's checked arguments. `min_weight` is `(...)`; it and the last two may be None."""

    task: Task
    means: Array
    mask: Array | None
    min_weight: Array | None
    solver: ProjectedGradient | None
    floors: Array | None
    costs: Array | None

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes."""
        least = None if self.min_weight is None else np.broadcast_to(0, (*self.min_weight.shape, 1))
        by_arm = {
            "mask": self.mask,
            "min_weight": least,
            "floors": self.floors,
            "costs": self.costs,
        }
        return batch_shape(self.task, self.means, **by_arm)


def solve_request(
    solve: Callable[[Request, Setting], Any], request: Request, setting: Setting
) -> Any:
    """`solve(request, setting)`, compiled, and cut into one part a core where that pays."""
    shape = request.shape
    size = math.prod(shape)
    parts = min(size, size * request.means.shape[-1] // _FEWEST_ARMS_A_CORE)
    if parts < 1 and isinstance(request.task, TopM | HalfSpace) and is_eager(request):
        # Compiling is nearly all of a small call, and their slow methods are seldom needed.
        result = jitted(_by_fast_methods, (1, 2), one_core=False)(request, solve, setting)
        if not np.any(np.asarray(result.status) == Status.PRECISION_LIMIT):
            return result
    if parts and not is_eager(()):
        request = unfolded(request)
    if parts < 1 or not runs_now_on_one_cpu(request):
        return jitted(solve, (1,), one_core=False)(request, setting)
    return _join(over_cores(_solve_part, request, size, parts, solve, setting), shape)


def _by_fast_methods(request: Request, solve: Any, setting: Setting) -> Any:
    with postponed(True):
        return solve(request, setting)


def _solve_part(
    request: Request, start: Array, _wanted: Array, length: int, solve: Any, setting: Setting
) -> Any:
    task, means, mask, min_weight, solver, floors, costs = request
    layout = request.shape, None, means.shape[-1]

    def flat(value: Any, *axes: str) -> Any:
        return None if value is None else flatten_with_axes(value, axes, *layout)

    whole = flatten_parameters(task, *layout), flat(means, ARM), flat(mask, ARM)
    request = Request(*whole, flat(min_weight), None, flat(floors, ARM), flat(costs, ARM))
    part = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, length), request)
    return solve(part._replace(solver=solver), setting)


_join = jax.jit(joined, static_argnums=1)

"""Sharing a large eager batch among the CPU's cores."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandit._src.core.pytree import map_parameters
from jaxbandit._src.execution.cores import is_eager, jitted, num_cores
from jaxbandit._src.families.family import Setting
from jaxbandit._src.games.projected_gradient import ProjectedGradient
from jaxbandit._src.tasks.instances import batch_shape, flatten_array, unflatten
from jaxbandit._src.tasks.task import Task

_FEWEST_ARMS_A_CORE = 1 << 14


class Request(NamedTuple):
    """The oracle's checked arguments. `floor` is None for no floor."""

    task: Task
    means: Array
    mask: Array | None
    floor: Array | None
    solver: ProjectedGradient | None

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes."""
        floor = None if self.floor is None else np.broadcast_to(0, (*self.floor.shape, 1))
        return batch_shape(self.task, self.means, mask=self.mask, min_weight=floor)


def over_cores(solve: Callable[[Request, Setting], Any], request: Request, setting: Setting) -> Any:
    """`solve(request, setting)`, compiled, and cut into one part a core where that pays."""
    shape = request.shape
    size = math.prod(shape)
    parts = min(num_cores(), size, size * request.means.shape[-1] // _FEWEST_ARMS_A_CORE)
    if parts < 1 or not _runs_now_on_one_cpu(request):
        return jitted(solve, (1,), one_core=False)(request, setting)

    length = -(-size // parts)
    starts = [np.int32(min(start, size - length)) for start in range(0, size, length)]
    # JAX's settings belong to this thread, so the others get only finished arrays and code.
    request = jax.device_put(request)
    program = jitted(_solve_part, (2, 3, 4), one_core=True)
    compiled = program.lower(request, starts[0], solve, setting, length).compile()
    with ThreadPoolExecutor(parts) as pool:
        results = pool.map(lambda start: jax.block_until_ready(compiled(request, start)), starts)
        return _join(list(results), shape)


def _runs_now_on_one_cpu(request: Request) -> bool:
    if jax.default_backend() != "cpu" or not is_eager(request):
        return False
    arrays = [leaf for leaf in jax.tree.leaves(request) if isinstance(leaf, jax.Array)]
    return all(array.devices() == {jax.local_devices()[0]} for array in arrays)


def _solve_part(request: Request, start: Array, solve: Any, setting: Setting, length: int) -> Any:
    task, means, mask, floor, solver = request

    def take(_name: str, value: Any, per_arm: bool) -> Any:
        if value is None:
            return None
        flat = flatten_array(value, request.shape, *means.shape[-1:] if per_arm else ())
        return lax.dynamic_slice_in_dim(flat, start, length)

    arrays = take("means", means, True), take("mask", mask, True), take("floor", floor, False)
    return solve(Request(map_parameters(take, task), *arrays, solver), setting)


@functools.partial(jax.jit, static_argnums=1)
def _join(parts: list[Any], shape: tuple[int, ...]) -> Any:
    def join(*pieces: Array) -> Array:
        # The last part overlaps the one before.
        repeated = len(pieces) * len(pieces[0]) - math.prod(shape)
        return jnp.concatenate([*pieces[:-1], pieces[-1][repeated:]])

    return unflatten(jax.tree.map(join, *parts), shape)

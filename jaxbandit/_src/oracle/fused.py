"""The best-arm oracle as one GPU kernel, from the screening of the means to the bracket."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.core.axes import flatten_with_axes, has_batch_axes, map_parameters, unflatten
from jaxbandit._src.core.capabilities import law
from jaxbandit._src.core.pytree import ARM
from jaxbandit._src.execution.kernels import in_kernel
from jaxbandit._src.execution.self_check import kernel_or_plain
from jaxbandit._src.families.family import Setting
from jaxbandit._src.games.game import default_tolerance
from jaxbandit._src.oracle.request import Request
from jaxbandit._src.tasks.best_arm import BestArm

#: `oracle(request, setting, run)` calls its solver as `run(solve, *flat_batch)`.
Oracle = Callable[[Request, Setting, Callable[..., Any]], Any]

_MOST_ARMS = 16
#: The trial's instances fill two blocks and part of a third.
_TRIAL_INSTANCES = 300


def kernel_needs(request: Request) -> list[tuple[Any, str]]:
    """Whether each need of the kernel holds, and its name."""
    task, means, _, min_weight, solver, floors, _ = request
    return [
        (type(task) is BestArm, f"BestArm, not {type(task).__name__}"),
        (law.of(task.family), f"a built-in family, not {type(task.family).__name__}"),
        (means.dtype == jnp.float32, f"float32 means, not {means.dtype}"),
        (means.shape[-1] <= _MOST_ARMS, f"at most {_MOST_ARMS} arms, not {means.shape[-1]}"),
        (min_weight is None and floors is None, "weights without a floor"),
        (solver is None, "the default solver"),
    ]


def as_it_is(solve: Callable[..., Any], *batch: Any) -> Any:
    """The plain path's way to run a solver."""
    return solve(*batch)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 2, 3))
def fused_oracle(oracle: Oracle, request: Request, setting: Setting, fused: bool | None) -> Any:
    """The result for a request that meets the `kernel_needs`."""
    return kernel_or_plain(
        lambda: _whole_in_kernel(oracle, request, setting),
        lambda: oracle(request, setting, as_it_is),
        fused,
        **_trial_of(_whole_in_kernel, oracle, request, setting, _results),
    )


@fused_oracle.defjvp
def _fused_oracle_jvp(
    oracle: Oracle, setting: Setting, fused: bool | None, primals: Any, tangents: Any
) -> Any:
    """The kernel then holds the solver alone, and hands over the slopes that it ends with."""

    def run(solve: Callable[..., Any], *batch: Any) -> Any:
        return kernel_or_plain(
            lambda: _solver_in_kernel(solve, *batch),
            lambda: solve(*batch),
            fused,
            **_trial_of(_only_solver_in_kernel, oracle, primals[0], setting, _with_gradient),
        )

    return jax.jvp(lambda request: oracle(request, setting, run), primals, tangents)


def _whole_in_kernel(oracle: Oracle, request: Request, setting: Setting) -> Any:
    """What all instances share is not copied for each."""
    shape, num_arms = request.shape, request.means.shape[-1]

    def flat(value: Any, axes: Any) -> Any:
        own = has_batch_axes(value, axes, num_arms)
        return flatten_with_axes(value, axes, shape, None, num_arms) if own else value

    def one(request: Request) -> Any:
        return in_kernel(lambda own: oracle(own, setting, as_it_is), request, fuse_products=True)

    if not shape:
        return one(request)
    axes = _map(request, lambda value, axes: 0 if has_batch_axes(value, axes, num_arms) else None)
    return unflatten(jax.vmap(one, (axes,))(_map(request, flat)), shape)


def _only_solver_in_kernel(oracle: Oracle, request: Request, setting: Setting) -> Any:
    return oracle(request, setting, _solver_in_kernel)


def _solver_in_kernel(solve: Callable[..., Any], *batch: Any) -> Any:
    def alone(*instance: Any) -> Any:
        solved = solve(*jax.tree.map(lambda leaf: leaf[None], instance))
        return jax.tree.map(lambda leaf: leaf[0], solved)

    return jax.vmap(functools.partial(in_kernel, alone, fuse_products=True))(*batch)


def _map(request: Request, function: Callable[[Any, Any], Any]) -> Request:
    """Replace each array of a request by `function(array, its named axes)`."""
    by_arm = {name: getattr(request, name) for name in ("means", "mask", "costs")}
    return request._replace(
        task=map_parameters(lambda _name, value, axes: function(value, axes), request.task),
        **{name: function(value, (ARM,)) for name, value in by_arm.items() if value is not None},
    )


def _trial_of(
    path: Any, oracle: Oracle, request: Request, setting: Setting, read: Any
) -> dict[str, Any]:
    num_arms = request.means.shape[-1]
    like = jax.tree.map(lambda _: 0, request)  # It holds on to nothing traced.

    def trial() -> None:
        sample = _sample(like, num_arms)
        sides = path, lambda oracle, request, setting: oracle(request, setting, as_it_is)
        found, expected = (
            jax.jit(functools.partial(read, functools.partial(side, oracle, setting=setting)))(
                sample
            )
            for side in sides
        )
        for ours, theirs in zip(found, expected, strict=True):
            # Weights are known to about the square root of the bracket's width.
            exact = ours.ndim == 1
            rtol = 4 * default_tolerance(sample.means) if exact else 0.01
            atol = 0 if exact else 1e-4 * np.max(np.abs(np.nan_to_num(theirs)), -1, keepdims=True)
            if not np.all(np.isclose(ours, theirs, rtol, atol, equal_nan=True)):
                raise ArithmeticError("its results differ from those of the plain path")

    kind = path, jax.tree.structure(request), num_arms, setting
    return {"name": "the oracle", "kind": kind, "trial": trial}


def _sample(like: Request, num_arms: int) -> Request:
    """Means that suit every built-in family, with a tie and a NaN among them."""
    draw, shape = np.random.default_rng(0), (_TRIAL_INSTANCES, num_arms)
    sample = _map(like, lambda *_: draw.uniform(0.05, 0.95, shape).astype(np.float32))
    means: Any = sample.means
    means[0, :2], means[1, 0] = 0.99, np.nan
    return sample._replace(mask=None if sample.mask is None else sample.mask > 0.2)


def _results(solve: Callable[[Request], Any], request: Request) -> list[Array]:
    result = solve(request)
    return [result.status, result.difficulty, result.lower, result.upper, result.weights]


def _with_gradient(solve: Callable[[Request], Any], request: Request) -> list[Array]:
    def total(means: Array) -> tuple[Array, list[Array]]:
        results = _results(solve, request._replace(means=means))
        return jnp.sum(results[1]), results

    gradient, results = jax.grad(total, has_aux=True)(request.means)
    return [*results, gradient]

"""The gradient of a batched rule's log error at a finite budget."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.axes import flatten_parameters
from jaxbandit._src.core.capabilities import law
from jaxbandit._src.core.pytree import with_fields
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.validation import is_traced
from jaxbandit._src.errors.paths.batched import search_paths
from jaxbandit._src.errors.paths.batched_boundary import has_smooth_paths
from jaxbandit._src.errors.paths.batched_cost import Contest
from jaxbandit._src.errors.paths.batched_jumps import blank_jumps
from jaxbandit._src.errors.paths.batched_score import log_likelihood
from jaxbandit._src.errors.paths.batched_tilts import mixture_of
from jaxbandit._src.errors.paths.leaves import Leaves
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.families.rewards import replaces_its_sampler
from jaxbandit._src.numerics.elementary import without_derivative
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Arguments, Instance, instances_of
from jaxbandit._src.simulation.play import play
from jaxbandit._src.tasks.instances import flatten

_NUM_STARTS, _NUM_STEPS = 64, 150
_CHUNK_SIZE = 2048
#: A gradient from fewer effective errors than this is NaN.
FEWEST_ERRORS = 30
#: So is one whose runs put the log error this far below the given one: they miss a way to err.
_MOST_MISSED = 2.0


class Slope(NamedTuple):
    """An estimate of the log error, NaN if a run broke the rules, and its gradient.

    Attributes:
        gradient: NaN in a field that can move a jump in the shares.
        num_errors: the effective number of errors that it rests on.
    """

    log_error: Array
    gradient: list[Array]
    num_errors: Array


def with_error_gradient(
    key: Array, arguments: Arguments, log_probability: Array, num_runs: int
) -> Array:
    """The estimates `(...)` of the log error, with the derivatives that `num_runs` more runs show.

    Those runs are made only under differentiation. They cover the means, the parameters of a rule
    that `has_smooth_paths`, and Gaussian variances. All other derivatives are NaN.
    """
    task, means, mask, algorithm, _ = arguments
    log_probability = lax.stop_gradient(log_probability)
    if not is_traced(arguments):
        return log_probability
    if not has_smooth_paths(task, algorithm) or replaces_its_sampler(task.family):
        return without_derivative(log_probability, arguments)
    shape, frozen = arguments.shape, lax.stop_gradient(arguments)
    covered = frozen.task
    if law.of(task.family) is Gaussian:
        covered, task = with_fields(covered, family=task.family), with_fields(task, family=None)
    covered, means, flat_mask, _ = flatten(covered, means, mask, shape)
    rule: Any = flatten_parameters(
        algorithm, shape, None if mask is None else flat_mask, means.shape[1]
    )
    contests = Contest(covered, means, flat_mask, rule)
    flat = _sloped(num_runs, contests, key, frozen, log_probability.ravel())
    # A sum, since a product would spoil the derivatives in all else.
    return flat.reshape(shape) + (without_derivative(jnp.ones((), flat.dtype), task) - 1)


def error_slope(
    key: Array, instance: Instance, leaves: Leaves, num_runs: int, num_starts: int, num_steps: int
) -> Slope:
    """For one instance. The gradient is in some leaves of its `Contest`."""
    contest, budget = leaves.tree, instance.problem.budget
    path_key, run_key = jax.random.split(key)
    minima = search_paths(path_key, contest, num_starts, num_steps)
    mixture = mixture_of(contest, minima.paths, budget)
    num_chunks = -(-num_runs // _CHUNK_SIZE)
    size = -(-num_runs // num_chunks)

    def chunk(total: Any, index: Array) -> tuple[Any, None]:
        outcome = play(instance, Stream.from_key(run_key, index * size + jnp.arange(size)), mixture)
        _, pulls, surplus = outcome.proposal
        logs, wrong = mixture.log_weights(pulls, surplus), ~outcome.correct
        # The score averages 0 over all runs, and taking that average off lessens its noise.
        weights = jax.nn.softmax(logs, where=wrong) - jax.nn.softmax(logs)

        def weighted_score(contest: Contest) -> Array:
            score = functools.partial(log_likelihood, discrete=outcome.history.discrete)
            return jnp.sum(
                weights * jax.vmap(score, (None, None, 2, 2))(contest, budget, pulls, surplus)
            )

        first, second = (jax.nn.logsumexp(jnp.where(wrong, p * logs, -jnp.inf)) for p in (1, 2))
        both = jnp.logaddexp(total[0], jnp.where(outcome.illegal.any(), jnp.nan, first))
        part = jnp.where(first > -jnp.inf, jnp.exp(first - both), 0)
        pairs = zip(total[2], leaves.gradient(weighted_score), strict=True)
        gradient = [old + part.astype(old.dtype) * (new - old) for old, new in pairs]
        return (both, jnp.logaddexp(total[1], second), gradient), None

    nothing = jnp.full((), -jnp.inf, contest.means.dtype)
    start = nothing, nothing, [jnp.zeros_like(leaf) for leaf in leaves.values]
    (first, second, gradient), _ = lax.scan(chunk, start, jnp.arange(num_chunks))
    first = jnp.where(instance.status == Status.CONVERGED.value, first, jnp.nan)
    log_error = first - jnp.log(jnp.asarray(num_chunks * size, first.dtype))
    num_errors = jnp.where(first > -jnp.inf, jnp.exp(2 * first - second), 0)
    return Slope(log_error, blank_jumps(contest, leaves.chosen, gradient), num_errors)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sloped(
    num_runs: int, contests: Contest, key: Array, arguments: Arguments, logs: Array
) -> Array:
    return logs


def _sloped_jvp(num_runs: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    contests, key, arguments, logs = primals
    moving = Leaves.moving(contests, tangents[0])
    frozen = lax.stop_gradient(contests)
    gradient = _gradients(key, arguments, frozen, logs, moving.chosen, num_runs)
    return _sloped(num_runs, *primals), moving.along(gradient, contests, tangents[0], logs)


_sloped.defjvp(_sloped_jvp, symbolic_zeros=True)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _gradients(
    key: Array,
    arguments: Arguments,
    contests: Contest,
    logs: Array,
    chosen: tuple[bool, ...],
    num_runs: int,
) -> list[Array]:
    def one(row: tuple[Instance, Contest, Array]) -> list[Array]:
        instance, contest, given = row
        leaves = Leaves(contest, chosen)
        slope = error_slope(key, instance, leaves, num_runs, _NUM_STARTS, _NUM_STEPS)
        sound = (slope.num_errors >= FEWEST_ERRORS) & (slope.log_error > given - _MOST_MISSED)
        # An instance with a status must not spoil a parameter that it shares with others.
        blank = jnp.where(instance.status == Status.CONVERGED.value, jnp.nan, 0)
        return [jnp.where(sound, part, blank) for part in slope.gradient]

    return lax.map(one, (instances_of(arguments), contests, logs))

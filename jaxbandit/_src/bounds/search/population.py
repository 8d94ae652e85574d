"""Rounds of descent, between which poor starts and idle alternatives make way for new ones."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.bounds.search.descent import descend
from jaxbandit._src.bounds.search.starts import (
    NEWCOMER_LOG_SHARE,
    draw_columns,
    draw_placement,
    noise,
    ranks_arms,
)
from jaxbandit._src.bounds.search.variables import (
    Candidate,
    Columns,
    Placement,
    Problem,
    Start,
    confine,
    instance_of,
    no_candidate,
)

T = TypeVar("T")

_IDLE_SHARE = 1e-4
_TWIN_DISTANCE = 0.02
_GENTLE_RATE = 0.01
_BOLD_RATE = 0.12
_FIXED_INSTANCE_RATES = (0.06, 0.06, 0.04, 0.04, 0.02, 0.01)
_FIXED_INSTANCE_STEPS = 400


class Population(NamedTuple):
    """A batch of starts, and what each of them proves."""

    starts: Start
    candidates: Candidate


def empty_population(problem: Problem, num_arms: int, num_starts: int) -> Population:
    """Starts that prove nothing, all of which the first round replaces."""

    def draw(key: Array) -> Start:
        arms = jnp.zeros(num_arms, problem.chart.low.dtype)
        columns = draw_columns(key, problem, arms, jnp.array(True))
        return Start(Placement(arms, arms, arms[0], arms), columns, arms)

    def blank() -> Population:
        shapes = jax.eval_shape(jax.vmap(draw), jax.random.split(jax.random.key(0), num_starts))
        starts = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        return Population(starts, no_candidate(starts))

    return jax.jit(blank)()


@jax.jit
def run_round(
    key: Array, problem: Problem, population: Population, num_steps: Any, is_last: Any
) -> Population:
    """Let the better half go on, beside mutants of the best and fresh starts. Best comes first.

    The last round renews nothing and takes short steps.
    """
    num_starts, num_arms = population.candidates.means.shape
    drifts = ranks_arms(problem.task) and not problem.chart.is_linear

    def lane(key: Array, rank: Array) -> Population:
        keys = jax.random.split(key, 3)
        count = population.candidates.mixture.shape[-1]
        uniform, normal = noise(keys[0], (3, count), problem.chart.low.dtype)
        mutates = (2 * rank >= num_starts) & (rank % 2 == 0) & ~is_last
        parent = jnp.where(mutates, (uniform[0, 0] ** 2 * num_starts / 2).astype(rank.dtype), rank)
        start, candidate = jax.tree.map(lambda leaf: leaf[parent], population)
        restarts = ((2 * rank >= num_starts) & ~mutates & ~is_last) | ~(candidate.bound > 0)
        orderly = restarts & ((rank == 0) | (uniform[0, 1] < 0.4))

        # Moving an arm's gap far lets it change its place in the ladder.
        jumping = mutates & (uniform[0, 2] < 0.5) & (uniform[2, :num_arms] < 0.3)
        jumps = jnp.where(jumping, 4 * normal[1, :num_arms], 0)
        placement = start.placement._replace(log_gaps=start.placement.log_gaps + jumps)
        drawn = draw_placement(keys[1], problem, num_arms, orderly)
        placement = confine(problem.chart, _choose(restarts, drawn, placement))
        fresh = draw_columns(keys[2], problem, instance_of(problem.chart, placement), orderly)
        evicted = mutates & (normal[2] > 0.6)
        columns = _renew(start.columns, (_is_idle(candidate) | evicted) & ~is_last, fresh)
        start = Start(
            placement,
            _choose(restarts, fresh, columns),
            jnp.where(restarts, 0, start.arm_multipliers),
        )
        careful = is_last | (rank == 0)
        boldness = jnp.where(restarts, 0.65, jnp.where(careful, 0.3, 1) * uniform[0, 3])
        rate = _GENTLE_RATE * (_BOLD_RATE / _GENTLE_RATE) ** boldness
        return Population(*descend(problem, start, rate, num_steps, drifts))

    moved = jax.vmap(lane)(jax.random.split(key, num_starts), jnp.arange(num_starts))
    ranking = jnp.argsort(-moved.candidates.bound)
    return jax.tree.map(lambda leaf: leaf[ranking], moved)


def find_alternatives(problem: Problem, means: Array) -> tuple[Array, Array]:
    """Alternatives `(M, K)` for one instance, and the weights `(K,)` that they respond to."""

    def one_round(carry: tuple[Start, Candidate, Candidate], step: tuple[Array, Array]) -> Any:
        (start, candidate, best), (key, rate) = carry, step
        first = ~(candidate.bound > 0)
        fresh = draw_columns(key, problem, means, first)
        columns = _choose(first, fresh, _renew(start.columns, _is_idle(candidate), fresh))
        start = start._replace(columns=columns)
        start, candidate = descend(problem, start, rate, _FIXED_INSTANCE_STEPS, False)
        return (start, candidate, _choose(candidate.bound >= best.bound, candidate, best)), None

    rates = jnp.asarray(_FIXED_INSTANCE_RATES, means.dtype)
    keys = jax.random.split(jax.random.key(0), rates.size)
    shapes = jax.eval_shape(draw_columns, keys[0], problem, means, jnp.array(True))
    columns = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
    start = Start(means, columns, jnp.zeros_like(means))
    blank = no_candidate(start)
    (_, _, best), _ = lax.scan(one_round, (start, blank, blank), (keys, rates))
    return best.alternatives[rows_in_use(best)], best.weights


def rows_in_use(candidate: Candidate) -> Array:
    """The alternatives' indices `(M,)`, with the main one's in place of those without a share."""
    mixture = candidate.mixture
    used = candidate.usable & (mixture > _IDLE_SHARE * mixture.max())
    return jnp.where(used, jnp.arange(mixture.size), jnp.argmax(mixture))


def _is_idle(candidate: Candidate) -> Array:
    """Which alternatives have next to no share, or only repeat one with a larger share."""
    mixture, spending = candidate.mixture, candidate.spending
    twins = jnp.abs(spending[:, None] - spending).sum(axis=-1) < _TWIN_DISTANCE
    repeats = jnp.any(twins & (mixture[:, None] < mixture), axis=-1)
    return repeats | (mixture < _IDLE_SHARE * mixture.max()) | ~candidate.usable


def _renew(columns: Columns, replaced: Array, fresh: Columns) -> Columns:
    newcomers = fresh._replace(log_mixture=jnp.full_like(fresh.log_mixture, NEWCOMER_LOG_SHARE))
    return jax.vmap(_choose)(replaced, newcomers, columns)


def _choose(condition: Array, chosen: T, otherwise: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)

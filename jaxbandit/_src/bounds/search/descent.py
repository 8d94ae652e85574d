"""Gradient descent on Theorem 3's bound, for one start.

Adam moves each alternative towards the best response to the current weights whether or not the
mixture uses it yet, which is column generation.
"""

import functools
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxbandit._src.bounds.alternatives import is_instance, rules_out_means
from jaxbandit._src.bounds.search.games import (
    AlternativeState,
    evaluate_alternative,
    step_all_games,
    step_one_game,
)
from jaxbandit._src.bounds.search.variables import (
    BoundSearch,
    CandidateBound,
    SearchPoint,
    confine,
    confine_switching,
    means_of,
    no_candidate,
    suited_to_a_trial,
    switches_of,
)
from jaxbandit._src.bounds.switches import Switches
from jaxbandit._src.core.tracing import for_a_kernel
from jaxbandit._src.games.projected_gradient import GRADIENT_CLIP
from jaxbandit._src.kernels.choice import Compiler, may_compile
from jaxbandit._src.numerics.gradient_descent import Descent, minimize
from jaxbandit._src.numerics.population import leading, where
from jaxbandit._src.tasks.task import is_solved_by_regions

R = TypeVar("R")
#: A start, and the bound that it last gave.
Member = tuple[SearchPoint, CandidateBound]
_Variables = dict[str, dict[str, Array]]

_ADAM_DECAYS = 0.8, 0.98
#: What Adam moves, and how fast: the logarithms of scales have farther to go than the rest.
_SPEEDS = {
    "instance": {"shift": 1.0, "log_gaps": 5.0},
    "alternatives": {"log_scales": 5.0, "shapes": 1.0},
    "switching": {"log_scales": 5.0, "shapes": 1.0, "log_widths": 1.0},
}
_FINAL_RATE = 1e-6
#: The steps in which the multipliers settle before the points move, and again after.
_WARM_UP_STEPS = 40
_TRIAL_STEPS = 2 * _WARM_UP_STEPS + 3


def descend(search: BoundSearch, start: SearchPoint, rate: Array, num_steps: Array | int) -> Member:
    """Take `num_steps` steps, at a learning rate that falls from `rate` to almost 0."""
    return run(_DESCENT, search, start, rate, num_steps)


def run(compiler: Compiler[R], search: BoundSearch, start: SearchPoint, *rest: object) -> R:
    """One start's function, by a kernel unless the rewards switch."""
    num_arms = start.alternatives.shapes[0].size
    if search.switches is None:
        return compiler(search, start, *rest, num_arms=num_arms)
    may_compile(None, num_arms, "the games of all the cells are too much state for a kernel")
    return compiler.function(search, start, *rest)


def _descend(search: BoundSearch, start: SearchPoint, rate: Array, num_steps: Array) -> Member:
    variables = _variables(start)

    def signed_rate(step: Array) -> Array:
        progress = (step - _WARM_UP_STEPS).astype(rate.dtype) / (num_steps - 2 * _WARM_UP_STEPS)
        settles = (progress < 0) | (progress >= 1)
        return -jnp.where(settles, 0, rate * (1 - progress) ** 2 + _FINAL_RATE)

    speeds = {part: _SPEEDS[part] for part in variables}
    optimizer = optax.chain(
        # One huge gradient, as next to the boundary, would freeze Adam for hundreds of steps.
        optax.clip(GRADIENT_CLIP),
        optax.scale_by_adam(*jnp.array(_ADAM_DECAYS, jax.tree.leaves(variables)[0].dtype)),
        optax.scale_by_schedule(signed_rate),
        optax.stateless(lambda updates, _: jax.tree.map(jnp.multiply, speeds, updates)),
    )
    objective, project = functools.partial(_objective, search), functools.partial(_confined, search)
    first = start, no_candidate(start)
    end = minimize(objective, optimizer, variables, first, num_steps, project=project)
    # No gradient shows the edge of the valid instances, so a step may leave them for good.
    kept = end.best if rules_out_means(search.task) else end.last
    return _with_variables(end.last.state[0], end.point), kept.state[1]


def _for_trial(
    search: BoundSearch, start: SearchPoint, rate: Array, num_steps: Array
) -> tuple[object, ...]:
    """A few small steps, over which rounding errors do not grow."""
    return *suited_to_a_trial(search, start), rate / 100, np.full_like(num_steps, _TRIAL_STEPS)


_DESCENT = Compiler(_descend, fuse_products=True, for_trial=_for_trial)


def _variables(start: SearchPoint) -> _Variables:
    return {
        part: {name: getattr(own, name) for name in names}
        for part, names in _SPEEDS.items()
        if (own := getattr(start, part)) is not None
    }


def _with_variables(start: SearchPoint, variables: _Variables) -> SearchPoint:
    parts = {part: getattr(start, part)._replace(**own) for part, own in variables.items()}
    return start._replace(**parts)


def _objective(
    search: BoundSearch, variables: _Variables, member: Member, _step: Array
) -> tuple[tuple[Array, Member], _Variables]:
    """Minus the bound, the games' next state, and the gradient of their smoothed log-value."""
    start = _with_variables(member[0], variables)
    alternatives = start.alternatives

    def law(
        variables: _Variables,
    ) -> tuple[tuple[Array, Array | None], tuple[Array, Switches | None]]:
        """The means, `(K,)` or `(n + 1, K)`, and any times at which they switch."""
        moved = _with_variables(start, variables)
        means = means_of(search, moved.instance)
        if moved.switching is None:
            return (means, None), (means, None)
        switches = switches_of(search.link, means, moved.switching)
        return (switches.levels(means), switches.times), (means, switches)

    def evaluate(
        copies: Array, log_scales: Array, shapes: Array
    ) -> tuple[tuple[Array, Array], AlternativeState]:
        state = alternatives.log_allocations, alternatives.piece_multipliers
        rows = copies, alternatives.origins(copies), log_scales, shapes, *state
        if for_a_kernel.value and is_solved_by_regions(search.task):
            # The regions' solver is long, so a kernel holds it once and not for each alternative.
            found = lax.map(lambda row: evaluate_alternative(search, *row), rows)
        else:
            found = jax.vmap(functools.partial(evaluate_alternative, search))(*rows)
        return (found.divergences, found.log_difficulty), found

    (levels, _), to_variables, (means, switches) = jax.vjp(law, variables, has_aux=True)
    # Each alternative has its own copy of the means, so one pass gives all their gradients apart.
    copies = jnp.broadcast_to(levels, (len(alternatives.shapes), *levels.shape))
    own = alternatives.log_scales, alternatives.shapes
    _, pull_back, found = jax.vjp(evaluate, copies, *own, has_aux=True)
    usable = found.usable
    found = found._replace(
        divergences=where(usable, found.divergences, jnp.ones_like(found.divergences))
    )
    if switches is None:
        games = step_one_game(start, found)
    else:
        games = step_all_games(search.task, start, found, means, switches)

    of_levels, of_scales, of_shapes = (
        jnp.where(leading(usable, part) & jnp.isfinite(part), part, 0)
        for part in pull_back((games.of_divergences, jnp.ones_like(games.influence)))
    )
    of_levels = jnp.sum(leading(games.influence, copies) * of_levels, axis=0)
    (gradient,) = to_variables((of_levels, games.of_times))
    gradient["alternatives"] = {"log_scales": of_scales, "shapes": of_shapes}
    if start.instance is not None:
        # A common shift leaves any boundary but one among the arms, and on a line does nothing.
        moves = search.task.describe_comparison().among_arms and not search.link.is_identity
        gradient["instance"]["shift"] *= moves

    proves = usable.any() & jnp.isfinite(games.bound) & is_instance(search.task, means)
    candidate = CandidateBound(
        jnp.where(proves, games.bound, 0),
        means,
        games.weights,
        found.point,
        games.mixture,
        jax.nn.softmax(alternatives.log_allocations),
        found.safe_difficulty,
        usable,
        games.spending,
        switches,
    )
    alternatives = games.start.alternatives._replace(
        log_allocations=found.log_allocation, piece_multipliers=found.piece_multipliers
    )
    return (
        -candidate.bound,
        (games.start._replace(alternatives=alternatives), candidate),
    ), gradient


def _confined(search: BoundSearch, descent: Descent[_Variables, Member]) -> _Variables:
    """The variables after a step, kept to the range."""
    start, candidate = descent.last.state
    instance, alternatives, _, switching, _ = start = _with_variables(start, descent.point)
    link, levels = search.link, candidate.means
    if instance is not None:
        start = start._replace(instance=confine(search, instance))
    if switching is not None and candidate.switches is not None:
        start = start._replace(switching=confine_switching(link, levels, switching))
        levels = candidate.switches.levels(levels)
    origins = alternatives.origins(levels[None])
    log_scales, shapes = link.confine_steps(origins, alternatives.log_scales, alternatives.shapes)
    alternatives = alternatives._replace(log_scales=log_scales, shapes=shapes)
    return _variables(start._replace(alternatives=alternatives))

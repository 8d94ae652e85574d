"""One chunk of runs on one instance. Arms lie along the first axis, runs along the last."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.pytree import Node
from jaxbandit._src.core.status import Status
from jaxbandit._src.experiment.step import DRAW, PROPOSE, Player, Progress
from jaxbandit._src.families.history import History
from jaxbandit._src.families.rewards import draw_pull, draw_sums, empty_history
from jaxbandit._src.kernels.choice import within_a_run
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Instance
from jaxbandit._src.simulation.index_runs import index_history, is_index_rule
from jaxbandit._src.simulation.run_kernels import kernel_of_runs


class Proposal(Node, abc.ABC):
    """Other means to draw the rewards from, as importance sampling needs.

    The algorithm is not told, and its answer is still judged by the true means.
    """

    @abc.abstractmethod
    def init(self, history: History, random: Stream) -> Any:
        """The first state, such as each run's component of a mixture. The history is empty."""

    @abc.abstractmethod
    def means(self, state: Any, history: History, step: Array) -> Array:
        """The means `(K, R)` of this step's rewards, or `(K, 1)` if all runs share them."""

    def update(self, state: Any, latest: History, step: Array) -> Any:
        """The next state, such as log-likelihood ratios, given this step's pulls and sums."""
        return state


class Outcome(NamedTuple):
    """How R runs ended.

    Attributes:
        answers: `(R, ...)`.
        correct: `(R,)`; false unless the instance's status is CONVERGED.
        history: `(K, R)`.
        capped: `(R,)`: the algorithm has a stopping rule, and the budget ended first.
        illegal: `(R,)`: it asked for pulls that were negative, of no real arm or over the budget.
        proposal: the proposal's last state.
    """

    answers: Array
    correct: Array
    history: History
    capped: Array
    illegal: Array
    proposal: Any


def play(instance: Instance, random: Stream, proposal: Proposal | None = None) -> Outcome:
    """Run the algorithm on one instance, once for each of the R runs of `random`."""
    if (kernel := kernel_of_runs(play_plainly, instance, random, proposal)) is None:
        return play_plainly(instance, random, proposal)
    each = kernel(instance, random, proposal)
    first = each._replace(history=None, proposal=None)
    first = jax.tree.map(lambda leaf: leaf[:, 0], first)
    history, tracked = jax.tree.map(_runs_last, (each.history, each.proposal))
    history = history._replace(
        origin=empty_history(instance.problem.task.family, instance.means, 1).origin
    )
    return first._replace(history=history, proposal=tracked)


def _runs_last(leaf: Array) -> Array:
    """From `(R, ..., 1)`. What has no such last axis is the same in all runs."""
    return jnp.moveaxis(leaf[..., 0], 0, -1) if leaf.shape[1:][-1:] == (1,) else leaf[0]


def play_plainly(instance: Instance, random: Stream, proposal: Proposal | None = None) -> Outcome:
    """`play` in plain JAX. Without a proposal an index rule takes a faster way to the same runs."""
    with within_a_run(True):
        return _play(instance, random, proposal)


def _play(instance: Instance, random: Stream, proposal: Proposal | None) -> Outcome:
    problem, means, algorithm, status = instance
    family = problem.task.family
    empty = empty_history(family, means, random.runs.size)
    player = Player(algorithm, problem, random, means.dtype)
    # An arm's draws are keyed by its place among the real arms, so padding changes nothing.
    places = jnp.cumsum(problem.mask[:, None], axis=0, dtype=jnp.int32)

    def step(carry: tuple[Progress, Any]) -> tuple[Progress, Any]:
        now, tracked = carry
        source = (
            means[:, None] if proposal is None else proposal.means(tracked, now.history, now.step)
        )
        request, stream = player.ask(now), random.at(now.step).fold(DRAW)
        if request.arm is None:
            given = family, source, request.pulls, request.arms, empty, stream.fold(places)
            latest = draw_sums(*given, shared=player.form == "phase" and proposal is None)
        else:
            latest = draw_pull(family, source, request.arm, request.arms, empty, stream)
        tracked = proposal and proposal.update(tracked, latest, now.step)
        return player.tell(now, latest, request.illegal), tracked

    now = player.begin()._replace(history=empty)
    tracked = proposal and proposal.init(empty, random.fold(PROPOSE))
    if proposal is None and is_index_rule(instance):
        now = now._replace(step=problem.budget, history=index_history(instance, random))
    else:
        now, tracked = lax.while_loop(lambda carry: player.goes_on(carry[0]), step, (now, tracked))

    answers, capped, illegal = player.end(now)
    correct = jax.vmap(problem.task.is_correct, (0, None, None))(answers, means, problem.mask)
    correct &= (status == Status.CONVERGED) & ~illegal
    return Outcome(answers, correct, now.history, capped, illegal, tracked)

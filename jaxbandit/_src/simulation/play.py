"""One chunk of runs on one instance. Arms lie along the first axis, runs along the last."""

import abc
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.algorithms.algorithm import Phase
from jaxbandit._src.core.pytree import Node
from jaxbandit._src.core.status import Status
from jaxbandit._src.families.history import History
from jaxbandit._src.families.rewards import draw_pull, draw_sums, empty_history
from jaxbandit._src.numerics.choice import arm_sum
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.simulation.arguments import Instance
from jaxbandit._src.simulation.fused import fused_apt

_SELECT, _DRAW, _UPDATE, _RECOMMEND, _PROPOSE = range(5)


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


class _Carry(NamedTuple):
    step: Array
    state: Any
    counts: Array
    excess: Array
    illegal: Array
    proposal: Any


def play(
    instance: Instance, random: Stream, proposal: Proposal | None = None, *, fused: bool = False
) -> Outcome:
    """Run the algorithm on one instance, once for each of the R runs of `random`.

    With `fused`, APT's kernel makes the pulls. It takes no proposal.
    """
    problem, means, algorithm, status = instance
    family, num_runs = problem.task.family, random.runs.size
    empty = empty_history(family, means, num_runs)
    real = problem.mask[:, None]
    # An arm's draws are keyed by its place among the real arms, so padding changes nothing.
    places = jnp.cumsum(real, axis=0, dtype=jnp.int32)
    num_steps = algorithm.num_steps(problem)
    last_step = jnp.where(problem.budget > 0, problem.budget if num_steps is None else num_steps, 0)

    def call(method: Any, *arguments: Any, out_axes: int = -1) -> Any:
        if algorithm.vectorised:
            return method(problem, *arguments)
        return _run_by_run(method, problem, arguments, num_runs, out_axes)

    def history_of(carry: _Carry) -> History:
        return History(carry.counts, carry.excess, empty.origin)

    def select(carry: _Carry) -> Array | Phase:
        stream = random.at(carry.step).fold(_SELECT)
        return call(algorithm.select, carry.state, history_of(carry), carry.step, stream)

    def finished(carry: _Carry) -> Array | None:
        return call(algorithm.finished, carry.state, history_of(carry))

    def running(carry: _Carry) -> Array | None:
        """Which runs go on, or None if all of them do until the last step."""
        stopped = finished(carry)
        if form == "counts":
            over = carry.illegal
            over |= (arm_sum(carry.counts) >= problem.budget) & (num_steps is None)
            stopped = over if stopped is None else over | stopped
        return None if stopped is None else ~stopped

    def step(carry: _Carry) -> _Carry:
        now, history, active = random.at(carry.step), history_of(carry), running(carry)
        allowed = real if active is None else real & active
        source = means[:, None]
        if proposal is not None:
            source = proposal.means(carry.proposal, history, carry.step)
        choice, illegal = select(carry), carry.illegal
        if not isinstance(choice, Phase) and choice.ndim == 1:
            arm = now.hold(choice.astype(jnp.int32))
            latest = draw_pull(family, source, arm, allowed, empty, now.fold(_DRAW))
            if not algorithm.vectorised or active is not None:
                missed = (arm_sum(latest.counts) == 0) | (arm_sum(carry.counts) >= problem.budget)
                illegal |= missed if active is None else missed & active
        else:
            if not isinstance(choice, Phase):
                choice = choice.astype(jnp.int32)
                illegal |= jnp.any(allowed, axis=0) & ~_is_legal(
                    choice, real, problem.budget - arm_sum(carry.counts)
                )
                choice = Phase(choice, (choice > 0) & ~illegal)
            pulls = jnp.broadcast_to(
                choice.pulls, jnp.broadcast_shapes(choice.pulls.shape, real.shape)
            )
            stream = now.fold(_DRAW).fold(places)
            latest = draw_sums(family, source, pulls, choice.arms & allowed, empty, stream)
        counts, excess = carry.counts + latest.counts, carry.excess + latest.excess
        history = History(counts, excess, empty.origin)
        arguments = (carry.state, history, latest, carry.step, now.fold(_UPDATE))
        state = call(algorithm.update, *arguments)
        if active is not None:
            state = jax.tree.map(lambda new, old: jnp.where(active, new, old), state, carry.state)
        tracked = proposal and proposal.update(carry.proposal, latest, carry.step)
        return _Carry(carry.step + 1, state, history.counts, history.excess, illegal, tracked)

    def goes_on(carry: _Carry) -> Array:
        active = running(carry)
        return (carry.step < last_step) & (True if active is None else jnp.any(active))

    tracked = proposal and proposal.init(empty, random.fold(_PROPOSE))
    state = call(algorithm.init, empty)
    first = _Carry(jnp.int32(0), state, *empty[:2], jnp.zeros(num_runs, bool), tracked)
    form = _form_of(jax.eval_shape(select, first), algorithm, empty.counts.shape)
    if fused:
        counts, successes = fused_apt(instance, random.fold(_SELECT), random.fold(_DRAW))
        last = first._replace(step=last_step, counts=counts, excess=successes)
    else:
        last = lax.while_loop(goes_on, step, first)

    history, stopped = history_of(last), finished(last)
    # The fast forms are checked here, once, since a check at every step would slow them down.
    illegal = last.illegal | ~_is_legal(last.counts, real, problem.budget)
    if form == "index" and stopped is None:
        illegal |= arm_sum(last.counts) != last.step
    answers = call(algorithm.recommend, last.state, history, random.fold(_RECOMMEND), out_axes=0)
    answers = random.hold(answers)
    truth = problem.task.answer(means, problem.mask)
    if answers.shape[1:] != truth.shape:
        raise ValueError(
            f"{type(algorithm).__name__}.recommend returned shape {answers.shape[1:]} for a run, "
            f"but the answer of {type(problem.task).__name__} has shape {truth.shape}"
        )
    correct = (answers == truth).reshape(num_runs, -1).all(axis=1) & (status == Status.CONVERGED)
    capped = jnp.zeros(num_runs, bool) if stopped is None else ~stopped & (problem.budget > 0)
    answers = answers.astype(truth.dtype)
    return Outcome(answers, correct & ~illegal, history, capped, illegal, last.proposal)


def _is_legal(counts: Array, real: Array, left: Array) -> Array:
    # The sum in floats catches what would wrap round as an integer.
    within = (arm_sum(counts) <= left) & (arm_sum(counts.astype(jnp.float32)) < 2.1e9)
    return within & jnp.all((counts == 0) | ((counts > 0) & real), axis=0)


def _form_of(
    choice: Any, algorithm: Any, shape: tuple[int, ...]
) -> Literal["phase", "counts", "index"]:
    """Which of its forms `select` returns. Raise if it is none of them."""
    if isinstance(choice, Phase) and algorithm.vectorised:
        return "phase"
    usable = hasattr(choice, "dtype") and choice.shape in (shape, shape[1:])
    if not usable or jnp.issubdtype(choice.dtype, jnp.floating):
        raise TypeError(
            f"{type(algorithm).__name__}.select must return integers: the pulls of each arm, of "
            f"shape ({shape[0]},), or the index of one arm"
        )
    return "counts" if choice.shape == shape else "index"


def _run_by_run(method: Any, problem: Any, arguments: Any, num_runs: int, out_axes: int) -> Any:
    """`vmap` a method written for one run over the last axis of what differs between runs."""

    def axes(argument: Any) -> Any:
        if isinstance(argument, History):
            return History(-1, -1, None)  # type: ignore[arg-type]
        if isinstance(argument, Stream):
            return Stream(None, -1, None)  # type: ignore[arg-type]
        return None if getattr(argument, "ndim", None) == 0 else -1

    def one_run(*own: Any) -> Any:
        own = tuple(x._replace(origin=x.origin[:, 0]) if isinstance(x, History) else x for x in own)
        return method(problem, *own)

    return jax.vmap(one_run, tuple(map(axes, arguments)), out_axes, axis_size=num_runs)(*arguments)

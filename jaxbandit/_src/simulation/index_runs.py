"""Whole runs of an index rule. They are those of the general step, made with less work.

Arms lie along the first axis, runs along the last.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.algorithms.index_rule import Indices, choose, indices_of
from jaxbandit._src.core.capabilities import index_loop
from jaxbandit._src.core.dependence import trace_sources
from jaxbandit._src.core.tracing import for_a_kernel, for_an_accelerator
from jaxbandit._src.families.bernoulli import Bernoulli
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.families.history import History
from jaxbandit._src.families.rewards import draw_reward, empty_history, sampler_of
from jaxbandit._src.numerics.choice import one_hot, own_value
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.runtime.hints import largest_in_batch
from jaxbandit._src.runtime.programs import operations
from jaxbandit._src.runtime.reductions import MOST_ARMS_UNROLLED, arm_max
from jaxbandit._src.runtime.rounding import correctly_rounded
from jaxbandit._src.simulation.arguments import Instance
from jaxbandit._src.simulation.step import DRAW, SELECT, is_centred

#: The families whose draws this loop can make.
_SAMPLERS = (Bernoulli, Gaussian)
#: XLA works out an index without these for all arms sooner than it finds one arm's numbers.
_DEARER_THAN_KEEPING = {"while", "scan", "log", "log1p", "exp", "pow"}


class _Totals(NamedTuple):
    """`indices` is empty unless they are kept from pull to pull."""

    counts: Array
    excess: Array
    indices: Indices


def is_index_rule(instance: Instance) -> bool:
    """Whether this module covers an instance."""
    drawn = sampler_of(instance.problem.task.family) in _SAMPLERS
    return drawn and bool(index_loop.of(instance.algorithm))


def index_history(instance: Instance, random: Stream) -> History:
    """The history `(K, R)` at the end of the runs. Only the indices that change are worked out."""
    runs, budget = _IndexLoop(instance, random), instance.problem.budget

    def pull(step: Array, totals: _Totals) -> _Totals:
        return runs.paid(totals, runs.pull(totals, step))

    # An instance has the whole batch's budget or none.
    last = lax.fori_loop(jnp.int32(0), largest_in_batch(budget), pull, runs.begin())
    counts, excess = (jnp.where(budget > 0, totals, 0) for totals in last[:2])
    return runs.empty._replace(counts=counts, excess=excess)


class _IndexLoop:
    def __init__(self, instance: Instance, random: Stream) -> None:
        self.problem, self.means, self.random = instance.problem, instance.means, random
        self.rule: Any = instance.algorithm
        self.empty = empty_history(self.problem.task.family, self.means, random.runs.size)
        self.centred = is_centred(self.problem.task, self.rule)
        self.leader = arm_max(self.empty.origin[:, 0], self.problem.mask)

    def keeps_indices(self) -> bool:
        """Whether a pull is sure to change only its own arm's index, and keeping the rest pays."""
        if self.means.size > MOST_ARMS_UNROLLED:
            return False

        def indices(step: Array, leader: Array) -> Indices:
            return indices_of(self.rule, self.problem, self.empty, step, leader=leader)

        if not for_a_kernel.value:
            program = jax.make_jaxpr(indices)(jnp.int32(0), self.leader)
            if _DEARER_THAN_KEEPING.isdisjoint(operations(program.jaxpr)):
                return False
        moves = frozenset(["pull"])
        follow = trace_sources(indices, jnp.int32(0), self.leader)
        return not any(follow(moves, frozenset() if self.centred else moves))

    def begin(self) -> _Totals:
        keep = self.keeps_indices()
        indices = indices_of(self.rule, self.problem, self.empty, jnp.int32(0)) if keep else ()
        return _Totals(self.empty.counts, self.empty.excess, indices)

    def pull(self, totals: _Totals, step: Array) -> tuple[Array, Array]:
        """The arm of each run, and the excess of its reward."""
        random, problem = self.random.at(step), self.problem
        history = self._shown(History(totals.counts, totals.excess, self.empty.origin))
        indices = totals.indices or random.hold(indices_of(self.rule, problem, history, step))
        arm = self._hold(choose(self.rule, indices, problem.mask, random.fold(SELECT)))
        given = problem.task.family, self.means[:, None], arm, self.empty, random.fold(DRAW)
        return arm, self._hold(correctly_rounded(lambda: draw_reward(*given)))

    def paid(self, totals: _Totals, pull: tuple[Array, Array]) -> _Totals:
        arm, reward = pull[0].astype(jnp.int32), pull[1]
        pulled = one_hot(arm, self.means.size)
        counts = totals.counts + pulled.astype(jnp.int32)
        excess = jnp.where(pulled, totals.excess + reward, totals.excess)
        if not totals.indices:
            return _Totals(counts, excess, ())
        own = functools.partial(own_value, arm=arm)
        history = self._shown(
            History(own(totals.counts) + 1, own(totals.excess) + reward, own(self.empty.origin))
        )
        latest = indices_of(self.rule, self.problem, history, 0, leader=self.leader, own=own)
        indices = jax.tree.map(
            functools.partial(jnp.where, pulled), self._hold(latest), totals.indices
        )
        return _Totals(counts, excess, indices)

    def _shown(self, history: History) -> History:
        return history if self.centred else correctly_rounded(history.recentred)

    def _hold(self, values: Any) -> Any:
        return values if for_an_accelerator() else self.random.hold(values)

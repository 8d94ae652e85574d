"""Algorithms that pull the arm with the largest index, a function of its own count and sum."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jaxbandit._src.algorithms.algorithm import Algorithm, Problem
from jaxbandit._src.core.axes import Axes, map_parameters, parameters_of
from jaxbandit._src.core.capabilities import centred, index_loop
from jaxbandit._src.core.pytree import ARM
from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.choice import by_arm, pick_any
from jaxbandit._src.numerics.streams import Stream
from jaxbandit._src.runtime.reductions import arm_max, arm_sum
from jaxbandit._src.runtime.rounding import correctly_rounded
from jaxbandit._src.tasks.task import central_level

#: The ends of the indices: one array, or two if rounding leaves them in doubt.
Indices = tuple[Array, ...]


@dataclasses.dataclass(frozen=True)
class Arm:
    """What an index is worked out from. Each number is a scalar.

    Attributes:
        time: the pulls of all arms so far. An index that does not read it is worked out only for
            the arm that was pulled.
        budget: the most pulls of the run.
        threshold: the arm's threshold, or None if the task has none.
        constants: the arm's part of what `IndexRule.constants` gave.
    """

    time: Array
    budget: Array
    threshold: Array | None
    constants: PyTree
    _history: History
    _leader: Array

    @property
    def count(self) -> Array:
        """The arm's pulls, at least 1."""
        return jnp.maximum(self._history.counts, 1).astype(self.time.dtype)

    @property
    def sum(self) -> Array:
        """The sum of its rewards."""
        return self._history.sums

    @property
    def mean(self) -> Array:
        """Their mean."""
        return self._history.means

    @property
    def surplus(self) -> Array:
        """sum - count * threshold, which keeps its digits even if the means are far from 0."""
        if self.threshold is None:
            raise ValueError("`arm.surplus` needs a task with a threshold, such as Thresholding")
        _, excess, origin = self._history
        return excess.astype(origin.dtype) + self.count * (origin - self.threshold)

    @property
    def relative_mean(self) -> Array:
        """The mean less a number that all arms share, which keeps the digits of their gaps."""
        return self._history.means_above(self._leader)

    @property
    def discrete(self) -> bool:
        """Whether the rewards are whole numbers."""
        return self._history.discrete


class IndexRule(Algorithm):
    """Pull each arm once, and then the one with the largest `index`. Ties are broken at random.

    A subclass needs only `index`. It then has a faster simulator.

    Examples:
        >>> import jax, jaxbandit as jb
        >>> class Optimist(jb.IndexRule):
        ...     bonus: float = jb.parameter(default=4.0)
        ...
        ...     def index(self, arm):
        ...         return (arm.sum + self.bonus) / arm.count
        >>> task, key = jb.BestArm(jb.Bernoulli()), jax.random.key(0)
        >>> runs = jb.simulate(key, task, [0.9, 0.1], Optimist(), budget=100, num_runs=8)
        >>> bool(runs.correct.all())
        True
    """

    @abc.abstractmethod
    def index(self, arm: Arm) -> Array | tuple[Array, Array]:
        """The index of one arm, written with `jax.numpy`. A NaN makes the run illegal.

        A parameter that is declared `per_arm` holds this arm's value. If rounding may part equal
        indices, return a pair `(low, high)`: all arms whose `high` reaches the largest `low` tie.
        """

    def constants(self, problem: Problem) -> PyTree:
        """Any pytree of arrays `(K,)` or scalars that `index` needs, such as the arms' scales."""
        return ()

    def select(
        self, problem: Problem, state: PyTree, history: History, step: Array, random: Stream
    ) -> Array:
        indices = random.hold(indices_of(self, problem, history, step))
        return choose(self, indices, problem.mask, random)


def indices_of(
    rule: IndexRule,
    problem: Problem,
    history: History,
    step: Array | int,
    *,
    leader: Array | None = None,
    own: Callable[[Array], Array] | None = None,
) -> Indices:
    """The indices of the arms in a history. An arm that was never pulled has an infinite one.

    Args:
        rule: with the parameters of one instance.
        problem: that instance's.
        history: `(K, R)`; or `(R,)`, of one arm a run, if the next two are given.
        step: the pulls so far.
        leader: the number that `Arm.relative_mean` takes off.
        own: takes that arm's values from `(K,)`.
    """
    dtype, shape = history.origin.dtype, history.counts.shape
    largest = jnp.finfo(dtype).max

    def lined_up(values: Any) -> Any:
        if not jnp.ndim(values):
            return values
        values = jnp.asarray(values)
        return own(values) if own else by_arm(values, history.counts)

    def of_arm(name: str, value: Any, axes: Axes) -> Any:
        if axes != (ARM,):
            raise TypeError(f"an index rule's {name} may have no axis beside that of the arms")
        return lined_up(value)

    def index(parameters: dict[str, Any], *known: Any) -> Indices:
        mine = map_parameters(lambda name, value, _axes: parameters.get(name, value), rule)
        time, budget = (jnp.asarray(count).astype(dtype) for count in (step, problem.budget))
        ends = jax.tree.leaves(mine.index(Arm(time, budget, *known)))
        if len(ends) not in (1, 2) or any(map(jnp.ndim, ends)):
            raise TypeError(f"{type(rule).__name__}.index must return one number for the arm")
        ends = [jnp.asarray(end, dtype) for end in ends]
        # An infinite index must not tie with an arm that was never pulled.
        return tuple(end if centred.of(rule) else jnp.minimum(end, largest) for end in ends)

    if leader is None:
        leader = arm_max(history.origin, by_arm(problem.mask, history.origin))
    threshold = central_level(problem.task)
    threshold = threshold if getattr(threshold, "shape", None) == problem.mask.shape else None
    given = jax.tree.map(lined_up, (threshold, rule.constants(problem)))
    parameters = {each[0]: of_arm(*each) for each in parameters_of(rule) if ARM in each[2]}
    ends = correctly_rounded(lambda: _each(index, shape, parameters, *given, history, leader))
    return tuple(jnp.where(history.counts > 0, end, jnp.inf) for end in ends)


def _each(function: Callable[..., Any], shape: tuple[int, ...], *arguments: Any) -> Any:
    """Map a function of scalars, so that nothing in it can mix the arms or the runs."""
    axes = jax.tree.map(lambda leaf: 0 if jnp.ndim(leaf) else None, arguments)
    for _ in shape:
        function = jax.vmap(function, axes)
    spread = jax.tree.map(lambda x: jnp.broadcast_to(x, shape) if jnp.ndim(x) else x, arguments)
    return function(*spread)


def choose(rule: IndexRule, indices: Indices, mask: Array, random: Stream) -> Array:
    """The arm with the largest index, or -1 if any is NaN or has its ends reversed.

    The indices must be held, or carried by a loop: see `pick_largest`.
    """
    low, high, real = indices[0], indices[-1], by_arm(mask, indices[0])
    arm = pick_any(real & ~(high < random.hold(arm_max(low, real))), random)
    if centred.of(rule):
        return arm
    return jnp.where(arm_sum(real & ~(high >= low)) > 0, -1, arm)


index_loop.declare(IndexRule)

"""The numbers that an evolutionary search varies, and the path and the instance that they mean."""

import abc
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._src.algorithms.algorithm import Algorithm, Problem
from jaxbandit._src.core.pytree import Node, static_field
from jaxbandit._src.errors.paths.replay import Replayed, Replayer, has_whole_sums
from jaxbandit._src.families.family import variances_of
from jaxbandit._src.numerics.elementary import epsilon
from jaxbandit._src.simulation.run_kernels import by_either_path

#: The stretches of an arm's own pulls, where they are not the algorithm's steps.
_FREE_STRETCHES = 3
#: Up to this many steps, each is a stretch.
_MOST_STEP_STRETCHES = 24


class Genome(NamedTuple):
    """Candidates along any leading axes.

    Attributes:
        pushes: `(..., S, K)`, how far a stretch is from the mean. Its square is about the
            stretch's cost, in units of the budget over the instance's difficulty.
        spans: `(..., S - 1, K)`, the logarithms of the stretches' lengths; none if they are steps.
        place: `(..., M)`, where the instance is, if that is searched too.
    """

    pushes: Array
    spans: Array
    place: Array


class Ground(Node, abc.ABC):
    """The instances among which a search moves."""

    #: Whether a path pays for its rounding. The search would else shrink the gaps until that errs.
    pays_for_rounding: ClassVar[bool] = True

    @abc.abstractmethod
    def draw(self, key: Array, count: int) -> tuple[Array, Any]:
        """The first places `(count, M)` of an island, and whatever stays fixed on it."""

    @abc.abstractmethod
    def locate(self, places: Array, fixed: Any) -> tuple[Array, Array]:
        """The means `(R, K)` at places `(R, M)`, and the difficulties `(R,)` to compare with."""


class OneInstance(Ground):
    """Means `(K,)` that stay where they are. The difficulty only sets the scale of the pushes."""

    means: Array
    difficulty: Array

    pays_for_rounding = False

    def draw(self, key: Array, count: int) -> tuple[Array, Any]:
        return jnp.zeros((count, 0), self.means.dtype), ()

    def locate(self, places: Array, fixed: Any) -> tuple[Array, Array]:
        count = len(places)
        return jnp.tile(self.means, (count, 1)), jnp.full(count, self.difficulty)


class Judged(NamedTuple):
    """R candidates after their runs.

    Attributes:
        genomes: the same, less what the runs never met.
        scores: `(R,)`, the rate times the difficulty; infinite unless the run erred.
        costs: `(R,)`, in nats.
        means: `(R, K)`.
        victims: `(R,)`, the arm that is pushed hardest, of those misjudged if each has an answer.
    """

    genomes: Genome
    scores: Array
    costs: Array
    means: Array
    victims: Array
    replayed: Replayed


_RUN_AXES = Judged(0, 0, 0, 0, 0, Replayed(-1, -1, 0, 0, 0))  # type: ignore[arg-type]


class Arena(Node):
    """An algorithm, and the paths on which it is tried.

    Attributes:
        key: that of the algorithm's own draws.
        steps: as `count_steps` gave them.
    """

    key: Array
    algorithm: Algorithm
    problem: Problem
    ground: Ground
    steps: int | None = static_field()

    @property
    def by_steps(self) -> bool:
        """Whether the stretches are the algorithm's steps."""
        return self.steps is not None and self.steps <= _MOST_STEP_STRETCHES

    @property
    def num_stretches(self) -> int:
        """S."""
        return (self.steps or 0) if self.by_steps else _FREE_STRETCHES

    def units(self, means: Array, difficulties: Array) -> Array:
        """How far a push of 1 moves a single pull, `(R, K)`."""
        nats = self.problem.budget.astype(means.dtype) / difficulties
        return jnp.sqrt(2 * variances_of(self.problem.task.family, means)) * jnp.sqrt(nats)[:, None]

    def rounding(self, means: Array) -> Array:
        """About what it costs to move each arm's mean `(R, K)` by its rounding, in nats."""
        pulls = (self.problem.budget / self.problem.num_arms).astype(means.dtype)
        whole = has_whole_sums(self.problem.task.family, means.shape[-1], means.dtype)
        grain = 4 * epsilon(means) * jnp.abs(means) + (1 / pulls if whole else 0)
        return pulls * grain / (2 * variances_of(self.problem.task.family, means)) * grain

    def judge(self, genomes: Genome, fixed: Any) -> Judged:
        """Replay R candidates, each with what is fixed on its island."""
        located = self.ground.locate(genomes.place, fixed)
        options = {"num_arms": self.problem.mask.size, "out_axes": _RUN_AXES}
        return by_either_path(Arena._judge, self, (genomes, *located), **options)

    def _judge(self, candidates: tuple[Genome, Array, Array]) -> Judged:
        genomes, means, difficulties = candidates
        problem, dtype = self.problem, means.dtype
        usable = (difficulties > 0) & (difficulties < jnp.inf)
        difficulties = jnp.where(usable, difficulties, 1)
        family, budget = problem.task.family, problem.budget.astype(dtype)
        replayer = Replayer(self.key, self.algorithm, problem, means.T)
        units = self.units(means, difficulties).T
        pushes, spans = (jnp.moveaxis(genes, 0, -1) for genes in genomes[:2])
        low, high = (jnp.asarray(end, dtype).reshape(-1, 1) for end in (family.lower, family.upper))

        def level(push: Array, pulls: Array) -> Array:
            shift = push * units / jnp.sqrt(jnp.maximum(pulls, 1).astype(dtype))
            return jnp.clip(means.T + shift, low, high)

        if self.by_steps:
            replayed = replayer.by_steps(len(pushes), lambda at, pulls: level(pushes[at], pulls))
        else:
            spans = jnp.clip(spans, -1, jnp.log(budget))
            lengths = jnp.rint(jnp.exp(spans)).astype(jnp.int32)
            usual = problem.budget // problem.num_arms
            lengths = jnp.pad(lengths, ((0, 1), (0, 0), (0, 0)), constant_values=usual)
            replayed = replayer.by_pulls(lengths, level(pushes, jnp.minimum(lengths, usual)))
        costs = replayer.cost(replayed)
        charged = costs
        if self.ground.pays_for_rounding:
            charged = (jnp.sqrt(costs) + jnp.sqrt(self.rounding(means).sum(axis=-1))) ** 2
        scores = charged / budget * difficulties
        scores = jnp.where(usable & replayed.wrong & (scores >= 0), scores, jnp.inf)
        pushes = jnp.where(replayed.lengths > 0, pushes, 0)
        genomes = Genome(jnp.moveaxis(pushes, -1, 0), jnp.moveaxis(spans, -1, 0), genomes.place)
        force = jnp.abs(genomes.pushes).max(axis=1)
        if replayed.answers.shape == force.shape:
            right = jax.vmap(problem.task.answer, (0, None))(means, problem.mask)
            force = jnp.where(replayed.answers == right, -1, force)
        victims = jnp.argmax(force, axis=1).astype(jnp.int32)
        return Judged(genomes, scores, costs, means, victims, replayed)

"""Checks that the oracle, the simulation and the rate of a class agree with one another.

They try one instance, so passing proves nothing: they are there to catch mistakes.
"""

import math
import pickle
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PRNGKeyArray, Real
from scipy import special

from jaxbandit._src.contracts.regions import disagreement, region_on_a_masked_arm
from jaxbandit._src.core.axes import batch_shape, one_instance, take_arms
from jaxbandit._src.core.capabilities import static
from jaxbandit._src.core.shapes import ArrayLike
from jaxbandit._src.errors.error_estimate import ErrorEstimate
from jaxbandit._src.errors.estimate import estimate_error
from jaxbandit._src.errors.rates.asymptotic import asymptotic_difficulty, has_rate
from jaxbandit._src.families.rewards import draw_sums, empty_history, has_sampler
from jaxbandit._src.tasks.instances import checked
from jaxbandit._src.tasks.task import check_pieces, is_solved_by_regions
from jaxbandit.algorithms import Algorithm, Static, Stream
from jaxbandit.allocation import closest_alternatives, oracle
from jaxbandit.experiment import start
from jaxbandit.families import Family, Setting
from jaxbandit.simulation import simulate
from jaxbandit.tasks import BestArm, Task

_NUM_RUNS = 20_000
#: A sampled figure may be off by this many standard errors: by chance, once in a million checks.
_DEVIATIONS = 5
#: Formulas must agree to this, which leaves room for textbook ones in float32.
_TOLERANCE = 2e-3
#: Budgets, in units of the difficulty, at which errors can be counted and at which the rate shows.
_SHALLOW, _DEEP = 3, 300


class ContractError(AssertionError):
    """A family, a task or an algorithm contradicts itself."""


def check_family(key: PRNGKeyArray, family: Family, means: Real[ArrayLike, " K"]) -> None:
    """Raise `ContractError` unless the formulas and the sampler describe one exponential family.

    Args:
        key: a JAX key.
        family: without batch axes.
        means: well apart and well inside the range. Best arm on them is checked too.

    Examples:
        >>> import jax, jaxbandit as jb
        >>> from jaxbandit.contracts import check_family
        >>> class Doubled(jb.Family):
        ...     natural = from_natural = lambda self, x: 2 * x
        ...     unit_kl = lambda self, x, y: (x - y) ** 2
        >>> check_family(jax.random.key(0), Doubled(), [0.5, 0.2])
        Traceback (most recent call last):
        jaxbandit...ContractError: from_natural must undo natural: ...
    """
    task, means = _one_instance(BestArm(family), means)
    family, ones = task.family, jnp.ones_like(means)
    natural, stiffness = jax.jvp(family.natural, (means,), (ones,))
    _require_close("from_natural must undo natural", family.from_natural(natural), means)
    # A move of up to half a standard deviation, towards the further end of the range.
    up, down = family.upper - means, means - family.lower
    shift = jnp.minimum(stiffness**-0.5, jnp.maximum(up, down)) * jnp.where(up > down, 0.5, -0.5)
    others, step = means + shift, family.natural(means + shift) - natural
    divergence, slope = jax.jvp(lambda x: family.unit_kl(x, means), (others,), (ones,))
    _require_close("the slope of unit_kl(x, y) must be natural(x) - natural(y)", slope, step)
    _require_close(
        "kl must be unit_kl / dispersion", family.kl(others, means) * family.dispersion, divergence
    )
    _require_close("tilt must add to natural", family.tilt(family.point(means), step).shift, shift)
    if has_sampler(family):
        scores = (_draw(key, family, means, jnp.full(means.shape, 4), _NUM_RUNS).T - 4 * means) / 2
        scores *= jnp.sqrt(stiffness / family.dispersion)
        for moment, excess in (("mean", scores), ("variance", scores**2 - 1)):
            agrees = jnp.abs(excess.mean(0)) <= _DEVIATIONS * excess.std(0) / _NUM_RUNS**0.5 + 1e-6
            _require(agrees, f"the rewards must have the {moment} that the formulas imply")
    check_task(key, task, means)


def check_task(key: PRNGKeyArray, task: Task, means: Real[ArrayLike, "K *M"]) -> None:
    """Raise `ContractError` unless the answer, the pieces, the oracle and the simulation agree.

    For a task given by its regions, the error shows means that lie in one and have the right
    answer, or that have a wrong one and are cheaper than every region.

    Args:
        key: a JAX key.
        task: without batch axes. If its family has no sampler, nothing is simulated.
        means: not tied, with a difficulty from about 10 to 1e6.

    Examples:
        >>> import jax, jaxbandit as jb
        >>> from jaxbandit.contracts import check_task
        >>> class WorstArm(jb.BestArm):
        ...     def answer(self, means, mask):
        ...         return super().answer(-means, mask)
        >>> check_task(jax.random.key(0), WorstArm(jb.Gaussian()), [0.5, 0.2])
        Traceback (most recent call last):
        jaxbandit...ContractError: its pieces must fit its answer: ...
    """
    task, means = _one_instance(task, means, metrics=True)
    try:
        check_pieces(task)
    except ValueError as error:
        raise ContractError(f"its pieces must fit its answer: {error}") from None
    real = jnp.ones(len(means), bool)

    def answers_rightly(point: Array) -> Array:
        return task.is_correct(task.answer(point, real), means, real)

    _require(answers_rightly(means), "is_correct must accept the task's own answer")
    own = task.answer(means, real)
    games: dict[Setting, tuple[Task, Callable[[Array], Array]]] = {}
    if task.has_budget_rate:
        games["fixed_budget"] = task, answers_rightly
    if not task.has_several_answers:
        games["fixed_confidence"] = task, answers_rightly
    elif task.can_defend:
        games["fixed_confidence"] = task.defending(own), lambda at: task.is_correct(own, at, real)
    for setting, (asked, is_right) in games.items():
        if is_solved_by_regions(asked):
            fault = disagreement(key, asked, means, setting, is_right)
            fault = fault or region_on_a_masked_arm(asked, means)
            _require(not fault, str(fault))
            continue
        found = closest_alternatives(asked, means, real / real.size, setting=setting)
        points = found.means[found.exists]
        _require(jnp.isfinite(points), "its pieces must fit its answer, and have finite points")
        pair = (points, means) if setting == "fixed_budget" else (means, points)
        cost = task.family.kl(*pair).mean(axis=-1)
        _require_close(
            f"closest must price its points, at {setting}", found.costs[found.exists], cost
        )
        beyond = jax.vmap(is_right)(points + _TOLERANCE * (points - means))
        _require(~beyond, "just past the closest point of a piece, the answer must be wrong")
        nearer = found.closest - _TOLERANCE * (found.closest - means)
        _require(
            is_right(nearer), "just short of the closest alternative, the answer must be right"
        )

    weights = _check_mask(task, means)
    if not (has_sampler(task.family) and task.has_budget_rate):
        return
    # An arm that no piece moves gets almost no pulls from the oracle, so a missing piece shows.
    for algorithm in (Static(weights), Static(real / real.size)):
        budget = _check_rate(key, task, means, algorithm)
        counted = _check_estimates(key, task, means, algorithm, budget)
        costs = closest_alternatives(task, means, counted.mean_counts / budget).costs
        bound = special.logsumexp(-budget * np.asarray(costs))
        _require(
            counted.log_probability <= bound + _DEVIATIONS * counted.relative_error,
            "runs err more often than the pieces allow: a way to err is missing from them",
        )


def check_algorithm(
    key: PRNGKeyArray,
    task: Task,
    means: Real[ArrayLike, " K"],
    algorithm: Algorithm,
    *,
    budget: int,
) -> None:
    """Raise `ContractError` unless an algorithm keeps the rules, learns, and is what it declares.

    Args:
        key: a JAX key.
        task: one that passes `check_task`.
        means: an instance of it.
        algorithm: without batch axes.
        budget: one at which it errs in well under half of the runs.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxbandit as jb
        >>> from jaxbandit.contracts import check_algorithm
        >>> class Greedy(jb.Algorithm):
        ...     def select(self, problem, state, history, step, random):
        ...         return jnp.full(2, problem.budget)
        >>> task = jb.BestArm(jb.Gaussian())
        >>> check_algorithm(jax.random.key(0), task, [0.5, 0.2], Greedy(), budget=100)
        Traceback (most recent call last):
        jaxbandit...ContractError: it asks for pulls that are negative, masked or over the budget

    References:
        Degenne (2023), Theorem 2, for how fast an algorithm can learn.
    """
    task, means = _one_instance(task, means)
    real = jnp.ones(means.shape, bool)
    closest = closest_alternatives(task, means, real / real.size).closest
    other = jnp.where(task.family.contains(2 * closest - means).all(), 2 * closest - means, closest)
    runs = simulate(key, task, jnp.stack([means, other]), algorithm, budget=budget, num_runs=2000)
    _require(~runs.illegal, "it asks for pulls that are negative, masked or over the budget")
    right = jax.vmap(jax.vmap(lambda answer: task.is_correct(answer, means, real)))(runs.answers)
    here, there = np.asarray(right).mean(axis=1)
    noise = _DEVIATIONS / math.sqrt(right.shape[1]) / 2
    _require(here - there > 2 * noise, "its answer does not follow the rewards")
    # No algorithm tells two instances apart with fewer pulls.
    here, there = here - noise, there + noise
    needed = special.rel_entr([here, 1 - here], [there, 1 - there]).sum()
    gained = jnp.sum(runs.mean_counts[0] * task.family.kl(means, other))
    _require(
        gained >= needed, "it tells instances apart faster than the family's divergence allows"
    )
    if static.of(algorithm):
        _require(runs.counts[0] == runs.counts[1], "it is declared static, but its pulls adapt")
    if has_rate(task, algorithm, means.size):
        _check_rate(key, task, means, algorithm)
    _check_estimates(key, task, means, algorithm, budget)

    live = start(key, task, algorithm, means.size, budget=budget, dtype=means.dtype)
    while not live.done:
        live, pulls = live.ask()
        key, draw = jax.random.split(key)
        live = live.tell(pulls, _draw(draw, task.family, means, pulls, 1)[:, 0])
    _require(pickle.loads(pickle.dumps(live)).answer == live.answer, "it must survive pickling")


def _check_mask(task: Task, means: Array) -> Array:
    """Hold the oracle to itself with one more arm that is masked out, and return its weights."""
    setting: Setting = "fixed_budget" if task.has_budget_rate else "fixed_confidence"
    plain, size = oracle(task, means, setting=setting).check(), len(means)
    rule = (
        "a masked arm must not change the oracle, so every method must take any number of arms and "
        f"leave out those whose `mask` is False. With {size} arms and one masked copy of the first"
    )
    arms, mask = jnp.arange(size + 1) % size, jnp.arange(size + 1) < size
    try:
        longer = jnp.concatenate([means, means[:1] * jnp.nan])
        padded = oracle(take_arms(task, arms), longer, mask=mask, setting=setting).check()
    except Exception as error:  # The task's own code may raise anything on another shape.
        raise ContractError(f"{rule}: {type(error).__name__}: {error}") from error
    _require_close(rule, padded.difficulty, plain.difficulty)
    weights = padded.weights[:-1]
    if task.has_budget_rate:
        _require_close(rule, asymptotic_difficulty(task, means, Static(weights)), plain.difficulty)
    return weights


def _check_rate(key: Array, task: Task, means: Array, algorithm: Algorithm) -> int:
    """Hold the rate to the simulation, and return a budget at which errors can be counted."""
    difficulty = float(asymptotic_difficulty(task, means, algorithm))
    _require(difficulty < 2e9 / _DEEP, f"the difficulty {difficulty:g} is too large to simulate")
    shallow = max(int(_SHALLOW * difficulty), algorithm.least_budget(len(means)))
    options: Any = {"num_runs": _NUM_RUNS, "method": "importance"}
    deep = estimate_error(key, task, means, algorithm, budget=int(_DEEP * difficulty), **options)
    # The factor before the exponential is worth a few percent at depth, and up to a half at 1e-2.
    seen, slack = deep, 1.1
    # An estimate that has missed ways to err is too low, so one that is too high needs no trust.
    if not (deep.reliable or deep.difficulty_ratio(difficulty) >= slack):
        seen, slack = estimate_error(key, task, means, algorithm, budget=shallow, **options), 3
    ratio = float(seen.difficulty_ratio(difficulty))
    _require(
        1 / slack < ratio < slack, f"the runs show {ratio:.3g} times the difficulty of its rate"
    )
    return shallow


def _check_estimates(
    key: Array, task: Task, means: Array, algorithm: Algorithm, budget: int
) -> ErrorEstimate:
    """Hold the weighted errors to the counted ones, and return those."""
    counted, weighted = (
        estimate_error(
            key, task, means, algorithm, budget=budget, num_runs=_NUM_RUNS, method=method
        )
        for method in ("plain", "importance")
    )
    gap = jnp.abs(counted.log_probability - weighted.log_probability)
    agree = gap <= _DEVIATIONS * jnp.hypot(counted.relative_error, weighted.relative_error)
    _require(
        agree | ~(counted.reliable & weighted.reliable),
        "weighted and counted errors differ: the rewards are not those of the family's formulas",
    )
    return counted


def _one_instance(task: Task, means: ArrayLike, *, metrics: bool = False) -> tuple[Task, Array]:
    task, means, _ = checked(task, means, metrics=metrics)
    if shape := batch_shape(task, means):
        raise ValueError(f"a contract is checked on one instance, not on a batch of shape {shape}")
    return one_instance(task, len(means)), jnp.asarray(means)


@jax.jit(static_argnames="num_runs")
def _draw(key: Array, family: Family, means: Array, pulls: Array, num_runs: int) -> Array:
    """The sums `(K, R)` of these pulls `(K,)`."""
    random = Stream.from_key(key, jnp.arange(num_runs)).fold(jnp.arange(means.size)[:, None])
    empty = empty_history(family, means, num_runs)
    return draw_sums(family, means[:, None], pulls[:, None], empty.counts == 0, empty, random).sums


def _require(holds: Array | np.ndarray | np.bool_ | bool, rule: str) -> None:
    if not np.all(holds):
        raise ContractError(rule)


def _require_close(rule: str, found: Array, wanted: Array) -> None:
    scale = _TOLERANCE * jnp.abs(wanted).max()
    _require(jnp.abs(found - wanted) <= scale, f"{rule}: got {found}, not {wanted}")

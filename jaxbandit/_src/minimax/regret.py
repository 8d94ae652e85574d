"""The minimax lower bound on the regret, and its two bandits built against a given algorithm."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray, Real

from jaxbandit._src.algorithms.algorithm import Algorithm
from jaxbandit._src.core.axes import map_parameters
from jaxbandit._src.core.shapes import ArrayLike
from jaxbandit._src.core.status import Status
from jaxbandit._src.core.validation import as_dtype, check_count, is_traced
from jaxbandit._src.families.bernoulli import Bernoulli
from jaxbandit._src.families.family import Family, central_mean
from jaxbandit._src.minimax.distributions import (
    Flagged,
    Hypotheses,
    as_arrays,
    blank,
    checked_if_alone,
    screen,
    status_of,
)
from jaxbandit._src.minimax.divergences import pinsker
from jaxbandit._src.numerics.elementary import without_derivative
from jaxbandit._src.numerics.roots import differentiable_root
from jaxbandit._src.runtime.reductions import max_or_nan
from jaxbandit._src.runtime.widening import bend, keeping_digits, known, unless_bent
from jaxbandit._src.simulation.arguments import MAX_BUDGET, MAX_RUNS
from jaxbandit._src.simulation.runs import Runs, simulate
from jaxbandit._src.tasks.best_arm import BestArm

#: The constant c of Theorem 16.7 as the lecture gives it.
LECTURE_CONSTANT = 1 / (16 * math.sqrt(2))

_CAUSES = {
    Status.INVALID_INPUT: (
        "num_arms must be at least 2, budget at least num_arms - 1, both whole, the gap and any "
        "variance positive, and base and base + 2 gap strictly inside the family's range (so a gap "
        "below 1/4 for Bernoulli arms at 1/2)"
    )
}
_RUN_CAUSES = {
    Status.INVALID_INPUT: (
        f"{_CAUSES[Status.INVALID_INPUT]}; and the algorithm must be able to run"
    ),
    Status.PRECISION_LIMIT: "the gap is lost in the rounding of the base. Use float64",
}


class RegretBound(Flagged):
    """Every algorithm has an expected regret of `bound` or more on some bandit.

    Attributes:
        bound: (gap n / 4) (1 - sqrt(KL / 2)), with KL = KL(base, base + 2 gap) n / (K - 1).
        gap: the gap at which it is taken.
        stated: sqrt((K - 1) n) / (16 sqrt 2), the lecture's figure for Bernoulli arms at 1/2,
            whatever the family. Its proof gives this for the sum of two regrets only.
        proved: half of that, which is what the proof gives for the larger of the two.
    """

    bound: Float[Array, "*batch"]
    gap: Float[Array, "*batch"]
    stated: Float[Array, "*batch"]
    proved: Float[Array, "*batch"]

    causes = _CAUSES


@keeping_digits
def regret_lower_bound(
    num_arms: Real[ArrayLike, "*#batch"],
    budget: Real[ArrayLike, "*#batch"],
    *,
    family: Family | None = None,
    base: Real[ArrayLike, "*#batch"] | None = None,
    gap: Real[ArrayLike, "*#batch"] | None = None,
) -> RegretBound:
    """The regret (gap n / 4) (1 - sqrt(KL / 2)) that every algorithm has on some bandit.

    One bandit has the means (base + gap, base, ..., base). In the other, the arm that the algorithm
    pulls least is raised to base + 2 gap. The algorithm cannot tell them apart, and so does badly
    on one. KL is the exact divergence of n / (K - 1) pulls of that arm. The result is
    differentiable in `base`, `gap`, the variance and the budget.

    Args:
        num_arms: K.
        budget: n, at least K - 1.
        family: `Bernoulli()` by default. A variance is that of all the arms.
        base: by default 1/2 for Bernoulli arms, 0 for Gaussian ones, and else 1.
        gap: by default the one at which the bound's gradient vanishes, its maximum.

    Examples:
        >>> from jaxbandit import Gaussian, minimax
        >>> round(float(minimax.regret_lower_bound(5, 10_000, family=Gaussian()).bound), 2)
        12.5

    References:
        Rebeschini (2021), Lecture 16, Theorem 16.7.
    """
    family = Bernoulli() if family is None else family
    if not isinstance(family, Family):
        raise TypeError(f"family must be a family such as Bernoulli(), got {family!r}")
    base = central_mean(family) if base is None else base
    family, base, other, budget = as_arrays(family, base, base if gap is None else gap, budget)
    num_arms = as_dtype(num_arms, base.dtype)
    return checked_if_alone(
        _regret_lower_bound(family, base, None if gap is None else other, num_arms, budget)
    )


def _regret_at(arm: Hypotheses, gap: Array, budget: Array | int) -> Array:
    """The bound, where the arm to be raised has the mean `arm.p` and `arm.samples` pulls."""
    family = arm.family
    assert isinstance(family, Family)
    start = family.point(arm.p)
    kl = family.divergence(start, family.move_by(start, 2 * gap), "fixed_confidence")
    return gap * budget / 4 * (1 - pinsker(arm.samples * kl / arm.dispersion))


def _tune_gap(arm: Hypotheses) -> Array:
    """The gap that maximises `_regret_at`, by a safeguarded Newton search on its gradient."""
    family = arm.family
    assert isinstance(family, Family)

    def descent(gap: Array) -> Array:
        slope = jax.grad(lambda each: jnp.sum(_regret_at(arm, each, 4)))(gap)
        return jnp.where(arm.p + 2 * gap < family.upper, -slope, jnp.nan)

    variance = family.unit_variance(family.point(arm.p)) * arm.dispersion
    start = jnp.minimum(jnp.sqrt(variance / arm.samples) / 2, (family.upper - arm.p) / 4)
    return differentiable_root(descent, start)


@jax.jit
def _regret_lower_bound(
    family: Family, base: Array, gap: Array | None, num_arms: Array, budget: Array
) -> RegretBound:
    valid = (num_arms >= 2) & (budget >= num_arms - 1) & (num_arms % 1 == 0) & (budget % 1 == 0)
    if gap is not None:
        valid &= (gap > 0) & (base + 2 * gap < family.upper)
    others, budget = jnp.where(valid, num_arms - 1, 1), jnp.where(valid, budget, 1)
    arm = screen(family, base, base, jnp.where(valid, budget / others, -1), whole=False)
    gap = _tune_gap(arm) if gap is None else jnp.where(arm.valid, gap, 0)
    stated, status = LECTURE_CONSTANT * jnp.sqrt(others * budget), status_of(arm.valid)
    values = (_regret_at(arm, gap, budget), gap, stated, stated / 2)
    return RegretBound(status, *blank(status, values))


class TwoInstances(Flagged):
    """An algorithm's regret on the two bandits of Theorem 16.7, beside the bounds.

    Attributes:
        means: the two bandits.
        arm: the arm in which they differ: the suboptimal one pulled least in the first.
        gap: by which the first bandit's best arm leads.
        pulls: the mean pulls of that arm in the first bandit.
        regret: the mean pseudo-regret on each.
        standard_error: that of `regret`.
        bound: the lower bound on the mean of the two regrets that follows from `pulls`.
            It is an estimate, as they are.
        minimax: the `RegretBound` at the same gap, which holds for every algorithm.
    """

    means: Float[Array, "*batch 2 K"]
    arm: Int[Array, "*batch"]
    gap: Float[Array, "*batch"]
    pulls: Float[Array, "*batch"]
    regret: Float[Array, "*batch 2"]
    standard_error: Float[Array, "*batch 2"]
    bound: Float[Array, "*batch"]
    minimax: RegretBound

    causes = _RUN_CAUSES

    @property
    def worst_regret(self) -> Float[Array, "*batch"]:
        """The larger of the two regrets."""
        return max_or_nan(self.regret, -1)


@keeping_digits
def two_instance_regret(
    key: PRNGKeyArray,
    algorithm: Algorithm,
    *,
    num_arms: int,
    budget: int,
    num_runs: int,
    family: Family | None = None,
    base: Real[ArrayLike, "*#batch"] | None = None,
    gap: Real[ArrayLike, "*#batch"] | None = None,
) -> TwoInstances:
    """Build the two bandits of `regret_lower_bound` against an algorithm.

    Unless a gap is given, a pilot measures how seldom the algorithm pulls an arm, and the gap is
    tuned by gradient for that many pulls. Further runs choose the arm, and fresh ones measure the
    pulls and the regrets. An algorithm that stops early spends the rest on its recommendation.
    Whatever rests on the runs has NaN derivatives.

    Args:
        key: a JAX key.
        algorithm: any algorithm for the best arm. Its parameters may have batch axes.
        num_arms: K.
        budget: n.
        num_runs: the runs of each simulation, at least 2.
        family: as for `regret_lower_bound`.
        base: likewise.
        gap: likewise.

    Examples:
        >>> import jax
        >>> from jaxbandit import Gaussian, Uniform, minimax
        >>> options = dict(num_arms=2, budget=20, num_runs=50, family=Gaussian(), gap=0.25)
        >>> minimax.two_instance_regret(jax.random.key(0), Uniform(), **options).regret.tolist()
        [2.5, 2.5]

    References:
        Rebeschini (2021), Lecture 16, Theorem 16.7.
    """
    num_arms = check_count("num_arms", num_arms, MAX_BUDGET, least=2)
    budget = check_count("budget", budget, MAX_BUDGET)
    num_runs = check_count("num_runs", num_runs, MAX_RUNS, least=2)
    family = Bernoulli() if family is None else family
    lead = regret_lower_bound(num_arms, budget, family=family, base=base, gap=gap).gap
    family, base, lead, _ = as_arrays(
        family, central_mean(family) if base is None else base, lead, 1
    )
    lead = unless_bent(
        bend(known(base + lead) - known(base), known(lead)), lead, lead.dtype, axes=0
    )
    task = BestArm(map_parameters(lambda _name, value, _axes: value[..., None], family))
    keys, arms = jax.random.split(key, 4), jnp.arange(num_arms)

    def counts_on(key: Array, means: Array) -> tuple[Array, Array]:
        inputs = task, means, algorithm
        # Only tracers are touched, so that `simulate` can still check the known values.
        fixed = jax.tree.map(lambda x: jax.lax.stop_gradient(x) if is_traced(x) else x, inputs)
        runs = simulate(key, *fixed, budget=budget, num_runs=num_runs)
        return without_derivative(_spend_the_rest(runs, budget), inputs), runs.status

    def first_bandit(lead: Array) -> Array:
        return base[..., None] + jnp.where(arms == 0, lead[..., None], 0)

    if gap is None:
        pilot, _ = counts_on(keys[0], first_bandit(lead))
        lead = _tune_for(family, base, pilot)
    first = first_bandit(lead)
    arm = 1 + jnp.argmin(counts_on(keys[1], first)[0].mean(axis=-2)[..., 1:], axis=-1)
    second = first + jnp.where(arms == arm[..., None], 2 * lead[..., None], 0)
    means = jnp.stack(jnp.broadcast_arrays(first, second), axis=-2)
    counts, statuses = zip(counts_on(keys[2], first), counts_on(keys[3], second), strict=True)
    minimax = regret_lower_bound(num_arms, budget, family=family, base=base, gap=lead)
    return checked_if_alone(
        _summarise(family, base, lead, budget, means, arm, counts, statuses, minimax)
    )


@jax.jit
def _spend_the_rest(runs: Runs, budget: Array) -> Array:
    chosen = runs.answers[..., None] == jnp.arange(runs.counts.shape[-1])
    rest = budget - runs.stopping_times[..., None]
    return (runs.counts + jnp.where(chosen, rest, 0)).astype(runs.regret.dtype)


@jax.jit
def _tune_for(family: Family, base: Array, counts: Array) -> Array:
    pulls = jnp.maximum(jnp.min(counts.mean(axis=-2)[..., 1:], axis=-1), 1)
    return _tune_gap(screen(family, base, base, pulls, whole=False))


@jax.jit
def _summarise(
    family: Family,
    base: Array,
    gap: Array,
    budget: Array,
    means: Array,
    arm: Array,
    counts: tuple[Array, Array],
    statuses: tuple[Array, Array],
    minimax: RegretBound,
) -> TwoInstances:
    gaps = jnp.max(means, axis=-1, keepdims=True) - means
    regrets = jnp.sum(jnp.stack(counts, axis=-3) * gaps[..., None, :], axis=-1)
    spread = jnp.std(regrets, axis=-1, ddof=1) / regrets.shape[-1] ** 0.5
    pulls = jnp.take_along_axis(counts[0].mean(axis=-2), arm[..., None], axis=-1)[..., 0]
    bound = _regret_at(screen(family, base, base, pulls, whole=False), gap, budget)
    played = jnp.stack(statuses)
    valid = (minimax.status == Status.CONVERGED) & jnp.all(played != Status.INVALID_INPUT, axis=0)
    status = status_of(valid, jnp.all(played == Status.CONVERGED, axis=0))
    gap, pulls, bound = blank(status, (gap, pulls, bound))
    regret, spread = blank(status[..., None], (regrets.mean(axis=-1), spread))
    return TwoInstances(status, means, arm, gap, pulls, regret, spread, bound, minimax)

"""Newton's method for best arm, at O(K) a step.

With r_j the weight of arm j over the best arm's, and a_j and b_j their divergences where they meet,
the optimum has a_j + r_j b_j equal for all j and sum_j a_j / b_j = 1. The Jacobian is an arrow.

Everything is elementwise or a reduction over the arms, whose axis is a parameter: the fastest
layout depends on the device.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._numerics import by_precision
from jaxbandit.families import Family, Move, Setting
from jaxbandit.maxmin import Solution
from jaxbandit.status import Status
from jaxbandit.tasks.pairs import Pair, make_pair, meet

_MAX_STEPS = 100
_LARGEST_FACTOR = 16.0


class _Problem(NamedTuple):
    """A block of instances. Ratios are of weights over dispersions; divergences are unit."""

    family: Family
    pair: Pair  # the best arm first, each arm second
    rival: Array  # whether an arm exists and is not the best
    spread: Array  # each arm's dispersion over the best arm's
    setting: Setting
    axis: int

    def total(self, values: Array) -> Array:
        return jnp.sum(jnp.where(self.rival, self.spread * values, 0), self.axis, keepdims=True)

    def least(self, values: Array) -> Array:
        return jnp.min(jnp.where(self.rival, values, jnp.inf), self.axis, keepdims=True)


class _State(NamedTuple):
    ratios: Array
    prices: Array  # b_j
    balance: Array  # sum_j a_j / b_j
    least_cost: Array
    steps: Array
    running: Array


def solve_best_arm(
    family: Family, means: Array, mask: Array, dispersion: Array, *, setting: Setting, axis: int
) -> Solution:
    """Solve a block of instances whose arms lie along `axis`, in all arrays given and returned."""
    best_mean = jnp.max(jnp.where(mask, means, -jnp.inf), axis, keepdims=True)
    is_best = mask & (means == best_mean)
    best_dispersion = jnp.max(jnp.where(is_best, dispersion, 0), axis, keepdims=True)
    pair = make_pair(family, best_mean, means)
    problem = _Problem(family, pair, mask & ~is_best, dispersion / best_dispersion, setting, axis)

    ratios = _two_arm_ratios(problem) if means.shape[axis] == 2 else _starting_ratios(problem)
    ones, steps = jnp.ones_like(best_mean), jnp.zeros(best_mean.shape, jnp.int32)
    first = _State(jnp.where(problem.rival, ratios, 1), means, ones, ones, steps, steps == 0)
    last = lax.while_loop(lambda s: jnp.any(s.running), lambda s: _step(problem, s), first)

    mass, dual_mass = 1 + problem.total(last.ratios), problem.total(1 / last.prices)
    scale = 1 / (dual_mass * best_dispersion)
    exhausted = last.steps >= _MAX_STEPS
    shortfall = jnp.where(exhausted, Status.STEP_LIMIT.value, Status.PRECISION_LIMIT.value)
    relative = jnp.where(problem.rival, problem.spread * last.ratios, is_best.astype(means.dtype))
    return Solution(
        weights=relative / mass,
        mixture=jnp.where(problem.rival, problem.spread / last.prices / dual_mass, 0),
        value=jnp.squeeze((1 + (last.balance - 1) / mass) * scale, axis),
        lower=jnp.squeeze(last.least_cost / (mass * best_dispersion), axis),
        upper=jnp.squeeze(jnp.maximum(last.balance, 1) * scale, axis),
        steps=jnp.squeeze(last.steps, axis),
        shortfall=jnp.squeeze(shortfall.astype(jnp.int32), axis),
    )


def _step(problem: _Problem, state: _State) -> _State:
    """Find the bracket at the current ratios, and move the instances for which it is still open."""
    family, pair, ratios = problem.family, problem.pair, state.ratios
    point, a, b = meet(family, pair, jnp.ones_like(ratios), ratios, problem.setting)
    costs = a + ratios * b
    variance = family.unit_variance(point)
    if problem.setting == "fixed_budget":
        bend = pair.natural_gap * (pair.natural_gap * variance)
    else:
        bend = pair.gap * (pair.gap / variance)
    inverse = 1 / b
    reach = costs * inverse
    # How much the balance gains for each relative gain in arm j's cost.
    leverage = bend * inverse * reach**2 / (1 + ratios) ** 3

    balance, least_cost = problem.total(a * inverse), problem.least(costs)
    mass, dual_mass = 1 + problem.total(ratios), problem.total(inverse)
    gap = jnp.maximum(balance, 1) * mass / (dual_mass * least_cost) - 1
    wide = gap > by_precision(ratios, 1e-5, 1e-10)
    running = state.running & wide & (state.steps < _MAX_STEPS)

    # Linearise 1 / cost and the square root of the balance, both exact for two Gaussian arms.
    wanted = 2 * (jnp.sqrt(balance) - balance)
    inverse_level = (problem.total(leverage) - wanted) / problem.total(leverage * costs)
    change = reach / ratios * (1 - costs * inverse_level)
    factor = jnp.minimum(1 + jnp.abs(change), _LARGEST_FACTOR)
    moved = jnp.where(change > 0, ratios * factor, ratios / factor)
    ratios = jnp.where(running & problem.rival, moved, ratios)
    return _State(ratios, b, balance, least_cost, state.steps + running.astype(jnp.int32), running)


def _limits(problem: _Problem) -> tuple[Array, Array]:
    """The best arm's price for the whole gap, and its rival's: the cost's limit and first slope."""
    family, pair = problem.family, problem.pair
    down = family.divergence(pair.first, Move(pair.second, -pair.gap), problem.setting)
    up = family.divergence(pair.second, Move(pair.first, pair.gap), problem.setting)
    return down, up


def _starting_ratios(problem: _Problem) -> Array:
    """Nearly solve the model 1 / cost = 1 / limit + 1 / (ratio * slope), exact for Gaussians."""
    limits, slopes = _limits(problem)
    skews = limits / slopes
    closeness = problem.least(limits) / limits
    root = jnp.sqrt(problem.total(skews * closeness**2))
    return skews * closeness / (root + (1 - closeness))


def _two_arm_ratios(problem: _Problem) -> Array:
    """Degenne's Lemma 19 (Lemma 9 for Bernoulli arms), and its twin at fixed confidence."""
    family, pair = problem.family, problem.pair
    limits, slopes = _limits(problem)
    if problem.setting == "fixed_confidence":
        fall = -family.tilt(pair.first, -slopes / pair.gap).shift
        rise = family.tilt(pair.second, limits / pair.gap).shift
    else:
        end, shift = family.move_by(pair.second, limits / pair.natural_gap)
        fall = family.natural_difference(pair.first, end, slopes / pair.natural_gap)
        rise = family.natural_difference(end, pair.second, shift)
    return fall / rise / jnp.sqrt(problem.spread)

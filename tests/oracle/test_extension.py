"""A family and a task written outside the package."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import jaxbandit as jb
from jaxbandit.tasks import Pieces, closest_swaps

MEANS = np.array([2.0, 0.7, 1.4, 3.1])


class Geometric(jb.Family):
    """Failures before the first success."""

    lower = 0.0

    def natural(self, mean):
        return -jnp.log1p(1 / mean)

    def from_natural(self, natural):
        return 1 / jnp.expm1(-natural)

    def unit_kl(self, x, y):
        return x * jnp.log(x / y) - (1 + x) * jnp.log((1 + x) / (1 + y))


class InverseGaussian(jb.Family):
    """Its variance is cubic in the mean."""

    lower = 0.0

    def natural(self, mean):
        return -0.5 / mean**2

    def from_natural(self, natural):
        return (-2 * natural) ** -0.5

    def unit_kl(self, x, y):
        return (x - y) ** 2 / (2 * x * y**2)


class Ranking(jb.Task):
    """In which order are the arms? Each piece swaps two neighbours."""

    def answer(self, means, mask):
        return jnp.argsort(jnp.where(mask, -means, jnp.inf))

    def pieces(self, means, mask):
        order = self.answer(means, mask)
        return Pieces(arms=jnp.stack([order[:-1], order[1:]], axis=-1), exists=mask[order[1:]])

    def is_tied(self, means, mask):
        pieces = self.pieces(means, mask)
        return jnp.any(pieces.exists & (means[pieces.arms[:, 0]] == means[pieces.arms[:, 1]]))

    def closest(self, means, mask, arms, weights, setting):
        return closest_swaps(self.family, means, arms, weights, setting)


def geometric_kl(x, y):
    return x * np.log(x / y) - (1 + x) * np.log((1 + x) / (1 + y))


def direct_difficulty(pairs):
    """Maximise the least cost of swapping each pair, with SciPy alone."""

    def cost(weights, pair):
        def at(x):
            return weights[pair] @ geometric_kl(x, MEANS[pair])

        return optimize.minimize_scalar(at, bounds=(0.1, 5), options={"xatol": 1e-10}).fun

    constraints = [
        {"type": "ineq", "fun": lambda x, p=pair: 100 * cost(x[1:], p) - x[0]} for pair in pairs
    ]
    constraints.append({"type": "eq", "fun": lambda x: x[1:].sum() - 1})
    found = optimize.minimize(
        lambda x: -x[0],
        np.full(5, 0.25),
        constraints=constraints,
        bounds=[(1e-4, 9)] * 5,
        tol=1e-12,
    )
    return 100 / found.x[0]


def test_a_new_family_in_a_built_in_task():
    result = jb.oracle(jb.BestArm(Geometric()), MEANS).check()
    assert result.difficulty == pytest.approx(direct_difficulty([[3, 0], [3, 1], [3, 2]]), rel=1e-7)


def test_a_new_family_is_accurate_in_float32_at_a_small_gap(x64_off):
    means = np.array([1.0001, 0.5], np.float32)
    result = jb.oracle(jb.Thresholding(Geometric(), 1.0), means).check()
    exact = np.sum(1 / geometric_kl(1.0, means.astype(float)))
    assert float(result.difficulty) == pytest.approx(exact, rel=1e-5)


@pytest.mark.slow
def test_a_new_task_is_solved_and_differentiated():
    def difficulty(means):
        return jb.oracle(Ranking(Geometric()), means).difficulty

    run, direction = jax.jit(jax.value_and_grad(difficulty)), np.array([1.0, -2.0, 0.5, 1.0])
    value, gradient = run(MEANS)
    assert value == pytest.approx(direct_difficulty([[3, 0], [0, 2], [2, 1]]), rel=1e-7)
    slope = (run(MEANS + 1e-5 * direction)[0] - run(MEANS - 1e-5 * direction)[0]) / 2e-5
    assert gradient @ direction == pytest.approx(float(slope), rel=1e-6)


@pytest.mark.full
@pytest.mark.parametrize("setting", ["fixed_budget", "fixed_confidence"])
def test_a_half_space_of_a_family_whose_variance_is_not_quadratic(setting):
    means, weights = np.array([1.0, 1.5]), np.array([0.3, 0.7])
    first = np.linspace(0.5, 1.8, 200_001)
    points = np.stack([first, 2.8 - first], axis=-1)
    pair = (points, means) if setting == "fixed_budget" else (means, points)
    rate = np.min(InverseGaussian().unit_kl(*pair) @ weights)
    task = jb.HalfSpace(InverseGaussian(), [1.0, 1.0], 2.8)
    difficulty = jb.static_difficulty(task, means, weights, setting=setting)
    assert difficulty == pytest.approx(1 / rate, rel=1e-8)
    assert jb.oracle(task, means, setting=setting).check().difficulty < difficulty

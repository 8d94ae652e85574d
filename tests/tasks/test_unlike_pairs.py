"""Arms of different kinds, against a direct minimisation with SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import jaxbandit as jb
from jaxbandit import capabilities
from jaxbandit.tasks import closest_swaps, static_field
from tests import toys

BINOMIALS = jb.BestArm(toys.NegativeBinomial([0.2, 5, 5]))


def least_cost(family, means, weights, setting, low, high):
    """Over a fine grid of the points where two arms may meet."""
    points = np.linspace(low, high, 400_001)[:, None] * np.ones(2)
    pair = (points, means) if setting == "fixed_budget" else (means, points)
    return np.nanmin(np.asarray(family.unit_kl(*pair)) @ weights)


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver", [None, pytest.param(jb.ProjectedGradient(), marks=pytest.mark.full)]
)
def test_negative_binomials_with_a_size_each(solver):
    result = jb.oracle(BINOMIALS, [3.0, 2.0, 1.0], solver=solver).check()
    assert result.difficulty == pytest.approx(129.50, abs=0.005)


@pytest.mark.full
@pytest.mark.parametrize("setting", ["fixed_budget", "fixed_confidence"])
@pytest.mark.parametrize(
    ("family", "means", "ends"),
    [
        (toys.NegativeBinomial([0.2, 5]), [3.0, 1.0], (1, 3)),
        (toys.CoinsAndCounts([0, 1]), [0.3, 0.8], (0.3, 0.8)),
        (toys.CoinsAndCounts([0, 1]), [1.5, 0.5], (0.5, 1 - 1e-14)),
        (toys.CoinsAndCounts([0, 1]), [3.0, 0.5], (0.5, 1 - 1e-14)),
    ],
)
def test_the_oracle_of_two_arms_and_its_gradient(family, means, ends, setting):
    def solve(means):
        result = jb.oracle(jb.BestArm(family), means, setting=setting)
        return result.difficulty, result

    means, run = np.array(means), jax.jit(jax.grad(solve, has_aux=True))
    gradient, result = run(means)
    found = optimize.minimize_scalar(
        lambda w: -least_cost(family, means, np.array([w, 1 - w]), setting, *ends),
        bounds=(0, 1),
        options={"xatol": 1e-10},
    )
    assert result.check().difficulty == pytest.approx(-1 / found.fun, rel=1e-6)
    step = np.array([1e-4, -2e-4])
    change = run(means + step)[1].difficulty - run(means - step)[1].difficulty
    assert gradient @ step == pytest.approx(float(change) / 2, rel=1e-4)


class Tweedie(jb.Family):
    """The variance is a power of the mean."""

    power: float = jb.parameter(per_arm=True)

    lower = 0.0

    def natural(self, mean):
        return mean ** (1 - self.power) / (1 - self.power)

    def from_natural(self, natural):
        return ((1 - self.power) * natural) ** (1 / (1 - self.power))

    def unit_kl(self, x, y):
        rest = 2 - self.power
        return x * (self.natural(x) - self.natural(y)) - (x**rest - y**rest) / rest


@pytest.mark.slow
def test_a_meeting_that_is_only_a_local_minimum_is_not_trusted():
    """A steady arm and one whose variance grows fast: they meet near one mean or near the other."""
    family, means = Tweedie([0.0, 4.0]), np.array([10.0, 1.0])
    weights = np.stack([np.ones(9), np.geomspace(30, 3000, 9)], axis=1)
    swaps = jax.jit(closest_swaps, static_argnums=4)
    found = swaps(family, means, jnp.tile(jnp.arange(2), (9, 1)), weights, "fixed_confidence")
    costs = np.sum(weights * found.divergences, axis=1)
    least = np.array([least_cost(family, means, w, "fixed_confidence", 1, 10) for w in weights])
    assert np.all(costs - found.slack <= least * (1 + 1e-12))
    assert np.any(costs > 1.01 * least) and np.any(found.slack < 1e-12 * costs)


def test_what_cannot_serve_such_arms_says_so():
    @capabilities.formulas_hold.declare
    class Undeclared(jb.Gaussian):
        sizes: tuple = static_field(default=(1.0, 2.0, 3.0))

        def natural(self, mean):
            return mean * jnp.array(self.sizes)

    with pytest.raises(TypeError, match=r"parameter\(per_arm=True\)"):
        jb.oracle(jb.BestArm(Undeclared()), [3.0, 2.0, 1.0])
    with pytest.raises(ValueError, match="arms of different kinds"):
        jb.asymptotic_difficulty(BINOMIALS, [3.0, 2.0, 1.0], jb.SuccessiveRejects())

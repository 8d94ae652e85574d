"""The oracle's compiled path, against its plain path and against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from tests import toys

BERNOULLI = jb.Bernoulli()
TASK = jb.BestArm(BERNOULLI)
MEANS = np.random.default_rng(0).uniform(0.05, 0.95, (150, 4)).astype(np.float32).astype(float)
MEANS[0], MEANS[1, 2], MEANS[2] = [0.5, 0.5, 0.1, 0.2], np.nan, [2**-20, 2**-19, 2**-30, 2**-60]
DRAWN = np.random.default_rng(1).uniform(0.125, 3, MEANS.shape).astype(np.float32).astype(float)


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (TASK, {}),
        pytest.param(jb.TopM(BERNOULLI, 2), {}, marks=pytest.mark.slow),
        full(TASK, {"setting": "fixed_confidence", "mask": DRAWN > [0, 0, 1, 1]}),
        full(TASK, {"min_weight": DRAWN[:, 0] / 16}),
        full(TASK, {"solver": jb.ProjectedGradient()}),
        full(jb.BestArm(jb.Gaussian(DRAWN)), {"costs": DRAWN[0]}),
        full(jb.BeatsControl(jb.Poisson()), {}),
        full(jb.Thresholding(jb.Exponential(), DRAWN[:, :1]), {}),
        full(jb.HalfSpace(BERNOULLI, [1, -1, 2, -2]), {}),
        full(jb.GoodArm(BERNOULLI, 0.125), {"setting": "fixed_confidence"}),
        full(jb.BestArm(toys.NegativeBinomial(DRAWN[0])), {}),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, jb.Task) else "-".join(value),
)
def test_its_brackets_meet_those_of_the_plain_path(task, options):
    exact = jax.device_get(jb.oracle(task, MEANS, fused=False, **options))
    assert not jb.last_path().compiled
    for dtype, tolerance in ((np.float64, 2e-9), (np.float32, 6e-5)):
        found = jax.device_get(jb.oracle(task, MEANS.astype(dtype), **options))
        assert jb.last_path().compiled
        both = exact.converged & found.converged
        assert both.sum() >= 0.95 * exact.converged.sum() > 100
        np.testing.assert_array_equal(found.status[:2], exact.status[:2])
        np.testing.assert_allclose(found.difficulty[both], exact.difficulty[both], tolerance)
        assert (found.lower <= exact.upper)[exact.converged].all()
        assert (found.upper >= exact.lower)[exact.converged].all()


def test_an_instance_has_the_same_bits_in_any_batch():
    def solve(means):
        return jb.oracle(TASK, means)

    expected = jax.tree.map(lambda leaf: leaf[3:15], solve(MEANS))
    first = jax.tree.map(lambda leaf: leaf[0], expected)
    jax.tree.map(np.testing.assert_array_equal, solve(MEANS[3]), first)
    nested = jax.jit(jax.vmap(jax.vmap(solve)))(MEANS[3:15].reshape(2, 3, 2, 4))
    np.testing.assert_array_equal(nested.weights.reshape(12, 4), expected.weights)
    assert solve(MEANS[:0]).weights.shape == (0, 4)


def test_the_derivatives_of_two_gaussian_arms():
    """H = 2 (s + t)^2 / gap^2 and the first weight is s / (s + t), for deviations s and t."""

    def solve(point):
        task = jb.BestArm(jb.Gaussian(point[1:] ** 2))
        result = jb.oracle(task, jnp.array([point[0], 0]), fused=True)
        return jnp.array([result.difficulty, result.weights[0]])

    def closed_form(point):
        return jnp.array([2 * (point[1:].sum() / point[0]) ** 2, point[1] / point[1:].sum()])

    point = jnp.array([0.5, 1.0, 3.0])
    for derivative in (jax.jacfwd, jax.jacrev):
        found, expected = (jax.jit(derivative(f))(point) for f in (solve, closed_form))
        np.testing.assert_allclose(found, expected, 1e-8, 1e-10)
    found, expected = (jax.hessian(lambda x, f=f: f(x)[0])(point) for f in (solve, closed_form))
    np.testing.assert_allclose(found, expected, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, full(np.float64)])
def test_thirty_two_arms(dtype):
    """With equal gaps g, H = 2 (1 + sqrt(K - 1))^2 / g^2."""
    gaps = np.linspace(0.5, 2, 512, dtype=dtype)
    result = jb.oracle(jb.BestArm(jb.Gaussian()), gaps[:, None] * (np.arange(32) == 20)).check()
    assert jb.last_path().compiled
    np.testing.assert_allclose(result.difficulty, 2 * (1 + 31**0.5) ** 2 / gaps**2, 3e-5)


def test_its_memory_is_that_of_the_outputs():
    means = jax.ShapeDtypeStruct((1 << 20, 4), np.float64)
    memory = jax.jit(lambda x: jb.oracle(TASK, x)).lower(means).compile().memory_analysis()
    assert memory.temp_size_in_bytes < memory.output_size_in_bytes / 100


def test_a_shared_parameters_gradient_under_shard_map():
    def total(variance, means):
        return jax.lax.psum(jb.oracle(jb.BestArm(jb.Gaussian(variance)), means).difficulty[0], "i")

    mesh = jax.sharding.Mesh(jax.devices()[:1], "i")
    mapped = jax.shard_map(total, mesh=mesh, in_specs=(jax.P(), jax.P("i")), out_specs=jax.P())
    assert jax.jit(jax.grad(mapped))(3.0, np.array([[1.0, 0.5]])) == pytest.approx(8 / 0.5**2)

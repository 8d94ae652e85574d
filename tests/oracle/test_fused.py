"""The oracle's kernel: on a GPU if there is one, and otherwise in Pallas's interpreter."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.execution import self_check
from jaxbandit._src.oracle import fused

pytestmark = pytest.mark.usefixtures("x64_off")

TASK = jb.BestArm(jb.Bernoulli())
MEANS = np.random.default_rng(0).uniform(0.05, 0.95, (150, 4)).astype(np.float32)
MEANS[0], MEANS[1, 2], MEANS[2] = [0.5, 0.5, 0.1, 0.2], np.nan, [1e-6, 2e-6, 1e-9, 1e-20]
DRAWN = np.random.default_rng(1).uniform(0.1, 3, MEANS.shape).astype(np.float32)


def in_float64(task, means, **options):
    with jax.enable_x64(True):
        return jax.device_get(jb.oracle(task, means.astype(float), **options))


def assert_agrees(found, exact):
    np.testing.assert_array_equal(found.status, exact.status)
    np.testing.assert_allclose(found.difficulty, exact.difficulty, 3e-5)
    np.testing.assert_allclose(found.weights, exact.weights, atol=1e-4)
    solved = exact.converged
    assert (found.lower <= exact.difficulty)[solved].all()
    assert (found.upper >= exact.difficulty)[solved].all()


@pytest.mark.parametrize(
    ("task", "options"),
    [
        pytest.param(TASK, {}, marks=pytest.mark.slow),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                (TASK, {"setting": "fixed_confidence", "mask": DRAWN > [0, 0, 1, 1]}),
                (jb.BestArm(jb.Gaussian(DRAWN)), {"costs": DRAWN[0]}),
                (jb.BestArm(jb.Poisson()), {}),
                (jb.BestArm(jb.Exponential()), {"setting": "fixed_confidence"}),
            ]
        ),
    ],
    ids=["bernoulli", "masked", "variances and costs", "poisson", "exponential"],
)
def test_its_bracket_holds_the_float64_solution(request, task, options):
    means = MEANS if task.family.name == "bernoulli" else np.delete(MEANS, 2, 0)[[*range(149), 9]]
    exact = in_float64(task, means, **options)
    request.getfixturevalue("on_a_gpu")
    assert_agrees(jb.oracle(task, means, fused=True, **options), exact)


@pytest.mark.full
def test_one_instance_none_and_nested_maps(on_a_gpu):
    def solve(means):
        return jb.oracle(TASK, means, fused=True)

    expected = solve(MEANS[3:15]).difficulty
    np.testing.assert_allclose(solve(MEANS[3]).difficulty, expected[0], 1e-6)
    nested = jax.vmap(jax.vmap(solve))(MEANS[3:15].reshape(2, 3, 2, 4))
    np.testing.assert_allclose(nested.difficulty.ravel(), expected, 1e-6)
    assert solve(MEANS[:0]).weights.shape == (0, 4)


@pytest.mark.full
def test_derivatives_of_two_gaussian_arms(on_a_gpu):
    """H = 8 / gap^2."""

    def difficulty(gap):
        return jb.oracle(jb.BestArm(jb.Gaussian()), [gap, 0.0], fused=True).difficulty

    assert jax.grad(difficulty)(0.5) == pytest.approx(-16 / 0.5**3, rel=1e-5)
    assert jax.hessian(difficulty)(0.5) == pytest.approx(48 / 0.5**4, rel=1e-4)


@pytest.mark.full
def test_it_is_the_default_once_it_has_passed_its_trials(on_a_gpu):
    def total(means, fused=None):
        return jb.oracle(TASK, means, fused=fused).difficulty[3:].sum()

    np.testing.assert_allclose(total(MEANS), total(MEANS, False), 1e-5)
    np.testing.assert_allclose(jax.grad(total)(MEANS), jax.grad(total)(MEANS, False), 1e-3, 1e-2)
    assert list(self_check._verdicts.values()) == [True, True]


@pytest.mark.full
def test_a_kernel_that_differs_gives_way_to_the_plain_path(on_a_gpu, monkeypatch):
    def slightly_off(oracle, request, setting):
        result = oracle(request, setting, fused.as_it_is)
        return result.replace(lower=result.lower * 1.001)

    monkeypatch.setattr(fused, "_whole_in_kernel", slightly_off)
    with pytest.warns(UserWarning, match="kernel of the oracle failed .* results differ"):
        result = jb.oracle(TASK, MEANS)
    np.testing.assert_array_equal(result.lower, jb.oracle(TASK, MEANS, fused=False).lower)


@pytest.mark.full
@pytest.mark.parametrize("x64", [False, True])
def test_it_lowers_for_cuda_with_its_gradient(fresh_process, monkeypatch, x64):
    def both(means):
        solve = jax.vmap(lambda row: jb.oracle(TASK, row, mask=row > 0.1, fused=True).difficulty)
        return solve(means), jax.grad(lambda means: solve(means).sum())(means)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.enable_x64(x64):
        exported = jax.export.export(jax.jit(both), platforms=["cuda"])(MEANS)
    assert exported.mlir_module().count("custom_call @mosaic_gpu") == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"task": jb.TopM(jb.Bernoulli(), 2)}, "BestArm, not TopM"),
        ({"means": MEANS.astype(float)}, "float32 means, not float64"),
        ({"means": np.resize(MEANS, 17)}, "at most 16 arms, not 17"),
        ({"min_weight": 0.1}, "without a floor"),
        ({"solver": jb.ProjectedGradient()}, "the default solver"),
        ({}, "an NVIDIA GPU, but JAX's backend is cpu"),
    ],
)
def test_it_names_what_it_does_not_cover(monkeypatch, changes, message):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    with jax.enable_x64(True), pytest.raises(ValueError, match=message):
        jb.oracle(**{"task": TASK, "means": MEANS} | changes, fused=True)

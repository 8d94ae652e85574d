"""The oracle, the bound and the simulator lower for accelerators in float32. Nothing is run.

x64 is on, since with it off JAX would narrow any stray float64 by itself.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import source_info_util
from jax.extend.core import jaxprs_in_params

import jaxbandit as jb
from jaxbandit import algorithms
from jaxbandit.bounds import ratio_lower_bound
from jaxbandit.simulation import simulate
from tests.helpers import as_backend

MEANS = jax.ShapeDtypeStruct((8, 4), jnp.float32)
KEY_DATA = jax.ShapeDtypeStruct((2,), jnp.uint32)


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def doubles(program):
    """The steps that touch a float64. Python's own numbers are weak, and take the other's type."""
    for step in program.eqns:
        types = [value.aval for value in (*step.invars, *step.outvars)]
        if any(getattr(of, "dtype", None) == np.float64 and not of.weak_type for of in types):
            yield step.primitive.name, source_info_util.summarize(step.source_info)
        for inner in jaxprs_in_params(step.params):
            yield from doubles(inner)


def assert_lowers(function, *arguments):
    """A TPU has no 64-bit numbers and no calls back to the host, and rounds matrix products."""
    with as_backend("tpu"):  # Block sizes are chosen by the default backend.
        function = jax.jit(function)
        exported = jax.export.export(function, platforms=("tpu", "cuda"))(*arguments)
        assert not list(doubles(function.trace(*arguments).jaxpr.jaxpr))[:3]
    text = exported.mlir_module()
    assert exported.platforms == ("tpu", "cuda")
    assert "callback" not in " ".join(re.findall(r"custom_call @(\w+)", text))
    products = re.findall(r"stablehlo\.dot_general.*f32>", text)
    assert all("HIGHEST" in product for product in products)
    return exported


def test_the_check_fails_on_what_a_tpu_would_get_wrong():
    with pytest.raises(AssertionError):
        assert_lowers(lambda means: means @ means.T, MEANS)
    with pytest.raises(AssertionError):
        assert_lowers(lambda means: means * np.float64(2), MEANS)
    with pytest.raises(AssertionError):
        assert_lowers(
            lambda m: jax.lax.map(lambda row: row + jnp.ones(4), m).astype(m.dtype), MEANS
        )
    with pytest.raises((AssertionError, NotImplementedError, ValueError)):
        assert_lowers(lambda means: jax.pure_callback(np.sqrt, MEANS, means), MEANS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "options"),
    [
        (jb.BestArm(jb.Bernoulli()), {}),
        (jb.TopM(jb.Gaussian(), 2), {}),
        (jb.Thresholding(jb.Poisson(), 0.5), {"setting": "fixed_confidence"}),
        full(jb.Positivity(jb.Bernoulli(), 0.5), {"mask": np.arange(4) < 3}),
        full(jb.HalfSpace(jb.Exponential(), [1.0, -1.0, 2.0, -2.0]), {}),
        full(jb.BestArm(jb.Poisson()), {"min_weight": 0.1}),
        full(jb.BeatsControl(jb.Bernoulli()), {"costs": [1, 2, 3, 4], "floors": [0.3, 0, 0, 0]}),
        full(jb.GoodArm(jb.Bernoulli(), 0.1), {}),
        full(jb.GoodArm(jb.Bernoulli(), 0.1), {"setting": "fixed_confidence"}),
        full(jb.Linear(jb.BestArm(jb.Gaussian()), np.eye(4), np.eye(4)[:3]), {}),
        full(jb.Linear(jb.GoodArm(jb.Gaussian(), 0.1), np.eye(4)), {}),
        full(jb.BestArm(jb.Gaussian()), {"solver": jb.ProjectedGradient()}),
    ],
    ids=lambda value: getattr(value, "name", None) or "-".join(value),
)
def test_the_oracle_with_its_gradient(task, options):
    def total(means):
        result = jb.oracle(task, means, **options)
        return result.difficulty.sum() + result.weights[:, 0].sum(), jax.tree.leaves(result)

    exported = assert_lowers(jax.grad(total, has_aux=True), MEANS)
    assert (exported.out_avals[0].shape, exported.out_avals[0].dtype) == (MEANS.shape, np.float32)


@pytest.mark.parametrize("given", [True, full(False)], ids=["given", "searched"])
def test_the_bound(given):
    def bound(means, alternatives):
        task = jb.BestArm(jb.Bernoulli())
        return jax.tree.leaves(ratio_lower_bound(task, means, alternatives if given else None))

    exported = assert_lowers(bound, MEANS, jax.ShapeDtypeStruct((8, 3, 4), jnp.float32))
    assert (exported.out_avals[0].shape, exported.out_avals[0].dtype) == ((8,), np.float32)


@pytest.mark.parametrize(
    ("task", "algorithm"),
    [
        (jb.BestArm(jb.Bernoulli()), algorithms.SuccessiveRejects()),
        (jb.Thresholding(jb.Gaussian(), 0.5), algorithms.APT()),
        full(jb.BestArm(jb.Poisson()), algorithms.SequentialHalving()),
        full(jb.TopM(jb.Exponential(), 2), algorithms.Uniform()),
        full(jb.BestArm(jb.Bernoulli()), algorithms.TrackAndStop(0.1)),
        full(jb.BestArm(jb.Bernoulli()), algorithms.TopTwo(0.1, leader="thompson")),
        full(jb.Positivity(jb.Gaussian(), 0.5), algorithms.TopTwo(0.1, beta=0.5)),
        full(jb.TopM(jb.Poisson(), 2), algorithms.LUCB(0.1)),
        full(jb.Linear(jb.BestArm(jb.Gaussian()), np.eye(4)), algorithms.LinearElimination()),
    ],
    ids=lambda value: value.name,
)
def test_the_simulator(task, algorithm):
    def runs(key, means):
        return jax.tree.leaves(simulate(key, task, means, algorithm, budget=200, num_runs=64))

    exported = assert_lowers(runs, KEY_DATA, MEANS)
    assert [value.shape for value in exported.out_avals[:2]] == [(8, 64), (8, 64, 4)]


@pytest.mark.full
@pytest.mark.parametrize(
    "task",
    [jb.GoodArm(jb.Bernoulli(), 0.01), jb.TopM(jb.Gaussian(), 2), jb.BeatsControl(jb.Poisson())],
    ids=lambda task: task.name,
)
def test_splits_and_batches(task):
    def advise(data, means):
        key = jax.random.wrap_key_data(data)
        return (
            jb.design_split(key, task, means, budget=100),
            jb.design_split(key, task, means, delta=0.1, pilot_counts=50),
            jb.next_batch(key, task, 50, means, size=10),
            jb.next_batch(key, task, 50, means, size=10, by_batch=True),
        )

    assert_lowers(advise, KEY_DATA, MEANS)

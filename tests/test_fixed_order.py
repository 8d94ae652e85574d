"""No program for an accelerator adds floats at a repeated index, whose order is not fixed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import source_info_util
from jax.extend.core import jaxprs_in_params

import jaxbandit as jb
from jaxbandit import algorithms
from jaxbandit._src.core.fixed_order import gather, sum_by_index
from jaxbandit.simulation import simulate

CONFIDENCE = {"setting": "fixed_confidence"}


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.fixture
def as_accelerator(as_gpu, plain_path):
    """Trace the plain path as an accelerator would."""


def unordered_sums(function, *arguments):
    """The places in the source whose float scatter-adds may meet an index twice."""

    def search(program):
        for step in program.eqns:
            adds = step.primitive.name in ("scatter-add", "scatter_add")
            if (
                adds
                and step.outvars[0].aval.dtype.kind == "f"
                and not step.params["unique_indices"]
            ):
                yield source_info_util.summarize(step.source_info)
            for inner in jaxprs_in_params(step.params):
                yield from search(inner)

    return set(search(jax.make_jaxpr(function)(*arguments).jaxpr))


def test_the_search_finds_adds_and_the_gradients_of_gathers():
    values, index = jnp.ones(3), jnp.array([0, 0, 2])
    assert unordered_sums(jax.jit(lambda x: x.at[index].add(x)), values)
    assert unordered_sums(jax.grad(lambda x: x[index].sum()), values)
    assert not unordered_sums(lambda x: x.at[index].add(x), index)


@pytest.mark.parametrize("size", [5, 70], ids=["compared", "sorted"])
def test_an_accelerators_sums_and_gathers_are_numpys(as_accelerator, size):
    rng = np.random.default_rng(0)
    index, entries = rng.integers(1, size + 2, (3, 20, 2)), rng.normal(size=(3, 20, 2, 2))
    index[0, :10], entries[1, 0, 0, 0] = 1, np.nan
    within, values = np.minimum(index, size - 1), rng.normal(size=(size, 2))

    def added(index, entries):
        totals = np.zeros((size + 2, 2))
        np.add.at(totals, index, entries)
        return totals[:size]

    def results(values, entries):
        sums = jax.vmap(lambda *own: sum_by_index(*own, size))(entries, jnp.asarray(index))
        # The values are shared, as a parameter is by a batch.
        of_each = jax.vmap(gather, (None, 0))
        taken, pull = jax.vjp(lambda x: of_each(x, jnp.asarray(within)), values)
        pushed = jax.jvp(lambda x: of_each(x, jnp.asarray(within)), (values,), (2 * values,))[1]
        return sums, taken, pushed, pull(entries)[0]

    assert not unordered_sums(results, jnp.asarray(values), jnp.asarray(entries))
    sums, taken, pushed, pulled = jax.jit(results)(values, entries)
    np.testing.assert_allclose(sums, list(map(added, index, entries)), rtol=0, atol=1e-14)
    np.testing.assert_array_equal(taken, values[within])
    np.testing.assert_array_equal(pushed, 2 * values[within])
    np.testing.assert_allclose(pulled, added(within, entries), rtol=0, atol=1e-14)


def test_thousands_of_arms_take_no_quadratic_memory(as_accelerator):
    def both(values, index):
        return sum_by_index(values, index, 5000), jax.grad(lambda x: gather(x, index).sum())(values)

    def sizes(program):
        for step in program.eqns:
            yield from (value.aval.size for value in step.outvars)
            for inner in jaxprs_in_params(step.params):
                yield from sizes(inner)

    assert max(sizes(jax.make_jaxpr(both)(np.ones(5000), np.arange(5000)).jaxpr)) < 20_000


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (jb.TopM(jb.Gaussian(np.arange(1.0, 5)), 2), {"costs": np.ones(4)}),
        full(jb.BestArm(jb.Bernoulli()), {}),
        full(jb.BestArm(jb.Gaussian()), {"mask": np.arange(4) < 3}),
        full(jb.BestArm(jb.Poisson()), {"floors": np.full(4, 0.1)}),
        full(jb.BestArm(jb.Gaussian()), {"solver": jb.ProjectedGradient()}),
        full(jb.Thresholding(jb.Poisson(), 0.5), CONFIDENCE),
        full(jb.Positivity(jb.Gaussian(), 0.5), {"costs": np.ones(4)}),
        full(jb.HalfSpace(jb.Exponential(), [1.0, -1.0, 2.0, -2.0]), {}),
        full(jb.HalfSpace(jb.Gaussian(), [1.0, -1.0, 2.0, -2.0]), CONFIDENCE),
        full(jb.BeatsControl(jb.Bernoulli()), {}),
        full(jb.GoodArm(jb.Bernoulli(), 0.1), {}),
        full(jb.GoodArm(jb.Gaussian(), 0.1), {}),
        full(jb.GoodArm(jb.Bernoulli(), 0.1), CONFIDENCE),
        full(jb.Linear(jb.BestArm(jb.Gaussian()), np.eye(4), np.eye(4)[:3]), {}),
        full(jb.Linear(jb.TopM(jb.Gaussian(), 2), np.eye(4)), {}),
        full(jb.Linear(jb.Thresholding(jb.Gaussian(), 0.5), np.eye(4)), {}),
        full(jb.Linear(jb.GoodArm(jb.Gaussian(), 0.1), np.eye(4)), {}),
        full(jb.Linear(jb.GoodArm(jb.Gaussian(), 0.1), np.eye(4)), CONFIDENCE),
    ],
    ids=lambda value: getattr(value, "name", None) or "-".join(value),
)
def test_the_oracle_with_its_gradients(as_accelerator, task, options):
    by_arm = {name: options[name] for name in options.keys() & {"costs", "floors"}}

    def total(task, means, by_arm):
        result = jb.oracle(task, means, **options | by_arm)
        return result.difficulty.sum() + result.weights[:, 0].sum()

    gradients = jax.grad(total, (0, 1, 2), allow_int=True)
    assert not unordered_sums(gradients, task, np.ones((3, 4)), by_arm)


@pytest.mark.full
@pytest.mark.parametrize("num_arms", [4, 70])
@pytest.mark.parametrize("task", [jb.BestArm(jb.Bernoulli()), jb.TopM(jb.Bernoulli(), 2)], ids=str)
def test_second_derivatives(as_accelerator, task, num_arms):
    def gradient(means):
        return jax.grad(lambda means: jb.oracle(task, means).difficulty)(means)

    assert not unordered_sums(jax.grad(lambda means: gradient(means)[0]), np.ones(num_arms))


@pytest.mark.full
@pytest.mark.parametrize("num_arms", [6, 70])
def test_an_accelerators_oracle_is_the_cpus(request, num_arms):
    means = np.random.default_rng(0).uniform(0.1, 0.9, (2, num_arms))

    def results():
        def total(means):
            result = jb.oracle(jb.TopM(jb.Bernoulli(), 2), means, min_weight=0.01 / num_arms)
            return jnp.sum(jnp.log(result.difficulty) + result.weights[:, 0]), result.weights

        return jax.jit(jax.grad(total, has_aux=True))(means)

    expected = results()
    request.getfixturevalue("as_accelerator")
    for found, wanted in zip(results(), expected, strict=True):
        assert np.all(np.isfinite(wanted))
        np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("task", "algorithm"),
    [
        (jb.BestArm(jb.Bernoulli()), algorithms.TopTwo(0.1, beta=0.5)),
        full(jb.Positivity(jb.Gaussian(), 0.5), algorithms.TopTwo(0.1)),
        full(jb.BestArm(jb.Bernoulli()), algorithms.SuccessiveRejects()),
        full(jb.Thresholding(jb.Gaussian(), 0.5), algorithms.APT()),
        full(jb.BestArm(jb.Poisson()), algorithms.SequentialHalving()),
        full(jb.TopM(jb.Exponential(), 2), algorithms.Uniform()),
        full(jb.TopM(jb.Bernoulli(), 2), algorithms.TrackAndStop(0.1)),
        full(jb.TopM(jb.Poisson(), 2), algorithms.LUCB(0.1)),
        full(jb.Linear(jb.BestArm(jb.Gaussian()), np.eye(4)), algorithms.LinearElimination()),
    ],
    ids=lambda value: value.name,
)
def test_the_simulator(as_accelerator, task, algorithm):
    def runs(key, means):
        return jax.tree.leaves(simulate(key, task, means, algorithm, budget=200, num_runs=64))

    assert not unordered_sums(runs, jax.random.key(0), np.ones((3, 4)))


@pytest.mark.full
def test_the_adaptive_estimate_of_an_error(as_accelerator):
    def estimate(key, means):
        task, rule = jb.BestArm(jb.Gaussian()), algorithms.SuccessiveRejects()
        options = {"method": "adaptive", "budget": 600, "num_runs": 10_000}
        return jb.estimate_error(key, task, means, rule, **options).log_probability

    assert not unordered_sums(estimate, jax.random.key(0), jnp.ones(3))

"""The index rules' kernel: on a GPU if there is one, and otherwise in Pallas's interpreter."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.execution import self_check
from jaxbandit._src.simulation import fused
from tests.algorithms.test_index_rule import Bisecting, Weighted

pytestmark = pytest.mark.usefixtures("x64_off")

KEY = jax.random.key(3)
HALF = jb.Thresholding(jb.Bernoulli(), 0.5)
MEANS = np.float32([0.45, 0.7, 0.52, 0.3])


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def assert_same_runs(task, means, algorithm, **options):
    plain = jb.simulate(KEY, task, means, algorithm, fused=False, **options)
    kernel = jb.simulate(KEY, task, means, algorithm, fused=True, **options)
    jax.tree.map(np.testing.assert_array_equal, kernel, plain)
    return kernel


@pytest.mark.slow
def test_both_paths_of_a_gpu_make_the_runs_of_a_cpu(request):
    options = {"budget": 100, "num_runs": 200, "first_run": 2**32 - 200}
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jb.simulate(KEY, HALF, MEANS, jb.APT(), fused=False, **options)
    request.getfixturevalue("on_a_gpu")
    runs = assert_same_runs(HALF, MEANS, jb.APT(), **options)
    jax.tree.map(np.testing.assert_array_equal, runs, expected)
    assert len(np.unique(runs.counts, axis=0)) > 150


@pytest.mark.full
@pytest.mark.parametrize(
    "family", [jb.Bernoulli(), jb.Gaussian([1, 2, 0.5, 1])], ids=lambda f: f.name
)
@pytest.mark.parametrize(
    "rule",
    [jb.APT(0.01), jb.LeastSum(), jb.LeastSum(0.25), jb.UCB(), jb.UCBE(3), Weighted([1, 2, 3, 4])],
    ids=lambda rule: rule.name,
)
def test_every_rule_on_both_families(on_a_gpu, family, rule):
    task = jb.BestArm(family) if jb.BestArm in rule.tasks else jb.Thresholding(family, 0.375)
    runs = assert_same_runs(task, MEANS, rule, budget=70, num_runs=50, mask=MEANS[2] != MEANS)
    assert (runs.stopping_times == 70).all()
    assert not runs.counts[:, 2].any()


@pytest.mark.full
def test_an_index_with_a_loop(on_a_gpu):
    assert_same_runs(jb.BestArm(jb.Bernoulli()), MEANS, Bisecting(), budget=50, num_runs=20)


@pytest.mark.full
def test_a_batch_in_chunks_with_rounded_scores_and_a_bad_instance(on_a_gpu):
    task = jb.Positivity(jb.Bernoulli(), [0.3, 0.6, 0.5, 0.35])
    means = np.float32([MEANS, [1e-9, 0.999, 0.5, 0.4], [0.2, np.nan, 0.4, 0.6]])
    algorithm = jb.APT(np.array([0.03, 0.0, 0.1]))
    for chunk_size in (100, 1000):
        runs = assert_same_runs(
            task, means, algorithm, budget=200, num_runs=150, chunk_size=chunk_size
        )
        assert runs.stopping_times[:, 0].tolist() == [200, 200, 0]


@pytest.mark.full
def test_it_is_the_default_once_it_has_passed_its_trial_even_under_jit(on_a_gpu):
    def counts(means, fused=None):
        return jb.simulate(KEY, HALF, means, jb.APT(), budget=30, num_runs=8, fused=fused).counts

    np.testing.assert_array_equal(jax.jit(counts)(MEANS), counts(MEANS, False))
    assert list(self_check._verdicts.values()) == [True]


@pytest.mark.full
def test_a_kernel_that_differs_gives_way_to_the_plain_path(on_a_gpu, monkeypatch):
    right = fused._fused
    monkeypatch.setattr(fused, "_fused", lambda a, random, b: right(a, random.fold(1), b))
    with pytest.warns(UserWarning, match="kernel of APT failed .* runs differ"):
        runs = jb.simulate(KEY, HALF, MEANS, jb.APT(), budget=30, num_runs=8)
    plain = jb.simulate(KEY, HALF, MEANS, jb.APT(), budget=30, num_runs=8, fused=False)
    np.testing.assert_array_equal(runs.counts, plain.counts)


@pytest.mark.full
def test_an_index_that_no_kernel_can_hold_runs_all_the_same(on_a_gpu):
    class Rare(jb.IndexRule):
        def index(self, arm):
            return arm.mean - jax.scipy.special.gammaln(arm.count + 1)

    task, options = jb.BestArm(jb.Bernoulli()), {"budget": 30, "num_runs": 8}
    with pytest.warns(UserWarning, match="cannot hold the operation `lgamma`"):
        runs = jb.simulate(KEY, task, MEANS, Rare(), **options).check()
    assert (runs.counts >= 6).all()
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(NotImplementedError, match="lgamma"),
    ):
        jb.simulate(KEY, task, MEANS, Rare(), fused=True, **options)


@pytest.mark.parametrize(("shape", "x64"), [((4,), False), full((3, 10), True), full((1,), False)])
def test_it_lowers_for_cuda(fresh_process, monkeypatch, shape, x64):
    def counts(means):
        return jb.simulate(KEY, HALF, means, jb.APT(), budget=99, num_runs=200, fused=True).counts

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.enable_x64(x64):
        means = jax.ShapeDtypeStruct(shape, jnp.float32)
        exported = jax.export.export(jax.jit(counts), platforms=["cuda"])(means)
    assert "custom_call @mosaic_gpu" in exported.mlir_module()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm": jb.Uniform()}, "APT, not Uniform"),
        ({"task": jb.Thresholding(jb.Poisson(), 0.5)}, "Gaussian arms, not Poisson"),
        ({"means": MEANS.astype(float)}, "float32 means, not float64"),
        ({"means": np.resize(MEANS, 33)}, "at most 32 arms, not 33"),
        ({}, "an NVIDIA GPU, but JAX's backend is cpu"),
    ],
)
def test_it_names_what_it_does_not_cover(monkeypatch, changes, message):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    arguments = {"task": HALF, "means": MEANS, "algorithm": jb.APT()} | changes
    with jax.enable_x64(True), pytest.raises(ValueError, match=message):
        jb.simulate(KEY, **arguments, budget=99, num_runs=8, fused=True)

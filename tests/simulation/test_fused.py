"""The fused kernel: on a GPU if there is one, and otherwise in Pallas's interpreter."""

import functools

import jax
import numpy as np
import pytest

import jaxbandit as jb

pytestmark = pytest.mark.usefixtures("x64_off")

KEY = jax.random.key(3)
HALF = jb.Thresholding(jb.Bernoulli(), 0.5)
MEANS = np.float32([0.45, 0.7, 0.52, 0.3])


def interpret_without_a_gpu(monkeypatch):
    if jax.default_backend() != "gpu":
        # It has no public name in jax 0.10.
        from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
        from jax.experimental.pallas import mosaic_gpu

        kernel = functools.partial(mosaic_gpu.kernel, interpret=InterpretGPUParams())
        monkeypatch.setattr(mosaic_gpu, "kernel", kernel)
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.fixture
def pallas_gpu(monkeypatch):
    interpret_without_a_gpu(monkeypatch)
    yield
    jax.clear_caches()  # What was traced for the interpreter must not be lowered later.


def assert_same_runs(task, means, algorithm, **options):
    plain = jb.simulate(KEY, task, means, algorithm, **options)
    fused = jb.simulate(KEY, task, means, algorithm, fused=True, **options)
    jax.tree.map(np.testing.assert_array_equal, fused, plain)
    return fused


@pytest.mark.full
def test_it_makes_the_same_runs(pallas_gpu):
    runs = assert_same_runs(HALF, MEANS, jb.APT(), budget=300, num_runs=200, first_run=2**32 - 200)
    assert len(np.unique(runs.counts, axis=0)) > 150


@pytest.mark.full
def test_a_batch_in_chunks_with_rounded_scores_and_a_bad_instance(pallas_gpu):
    task = jb.Positivity(jb.Bernoulli(), [0.3, 0.6, 0.5, 0.35])
    means = np.float32([MEANS, [1e-9, 0.999, 0.5, 0.4], [0.2, np.nan, 0.4, 0.6]])
    algorithm = jb.APT(np.array([0.03, 0.0, 0.1]))
    for chunk_size in (100, 1000):
        runs = assert_same_runs(
            task, means, algorithm, budget=200, num_runs=150, chunk_size=chunk_size
        )
        assert runs.stopping_times[:, 0].tolist() == [200, 200, 0]


@pytest.mark.parametrize(
    ("shape", "x64"),
    [
        ((4,), False),
        pytest.param((3, 10), True, marks=pytest.mark.full),
        pytest.param((1,), False, marks=pytest.mark.full),
    ],
)
def test_it_lowers_for_cuda(monkeypatch, shape, x64):
    def counts(means):
        return jb.simulate(KEY, HALF, means, jb.APT(), budget=99, num_runs=200, fused=True).counts

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.enable_x64(x64):
        means = jax.ShapeDtypeStruct(shape, np.float32)
        exported = jax.export.export(jax.jit(counts), platforms=["cuda"])(means)
    assert "custom_call @mosaic_gpu" in exported.mlir_module()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algorithm": jb.Uniform()}, "APT, not Uniform"),
        ({"task": jb.Thresholding(jb.Gaussian(), 0.5)}, "Bernoulli arms, not Gaussian"),
        ({"means": MEANS.astype(float)}, "float32 means, not float64"),
        ({"means": np.resize(MEANS, 33)}, "at most 32 arms, not 33"),
        ({"mask": MEANS > 0.4}, "without a mask"),
        ({}, "an NVIDIA GPU, but JAX's backend is cpu"),
    ],
)
def test_it_names_what_it_does_not_cover(monkeypatch, changes, message):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    arguments = {"task": HALF, "means": MEANS, "algorithm": jb.APT()} | changes
    with jax.enable_x64(True), pytest.raises(ValueError, match=message):
        jb.simulate(KEY, **arguments, budget=99, num_runs=8, fused=True)

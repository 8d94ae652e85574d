"""The benchmark's CUDA kernels and its own logic, with the kernels' source built for the CPU."""

import ctypes
import functools
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jaxbandit as jb
from scripts.benchmarks import gpu, gpu_baselines, measure, oracle, simulation
from tests.helpers import ROOT, as_backend

CUDA_ON_THE_HOST = """
#include <math.h>
#define __global__
#define __device__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __fdiv_rn(x, y) ((x) / (y))
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
struct { unsigned x; } blockIdx, threadIdx;
extern "C" void enter(unsigned block, unsigned thread) { blockIdx.x = block, threadIdx.x = thread; }
"""


class HostArray(np.ndarray):
    def get(self):
        return np.array(self)


@functools.cache
def host_module(*, code, options):
    """What `cupy.RawModule` gives, with the threads run one after another."""
    flags = [option for option in options if option != "--use_fast_math"]
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "kernels.so")
        command = ["g++", "-xc++", "-O1", "-shared", "-fPIC", *flags, "-o", path, "-"]
        subprocess.run(command, input=CUDA_ON_THE_HOST + code, text=True, check=True)
        library = ctypes.CDLL(path)

    def launch(kernel, grid, block, arguments):
        values = [
            x.ctypes if x.ndim else np.ctypeslib.as_ctypes_type(x.dtype)(x) for x in arguments
        ]
        for place in np.ndindex(*grid, *block):
            library.enter(*place)
            kernel(*values)

    return SimpleNamespace(get_function=lambda name: functools.partial(launch, library[name]))


@pytest.fixture
def host_cupy(monkeypatch):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    cupy = SimpleNamespace(
        RawModule=host_module,
        asarray=lambda array: array.copy().view(HostArray),
        cuda=SimpleNamespace(runtime=SimpleNamespace(deviceSynchronize=lambda: None)),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.full)])
def test_the_oracle_kernel_with_near_ties_and_ties(host_cupy, dtype):
    means = oracle.instances(3000).astype(np.float32)
    rows, best = np.arange(300), means[:300].argmax(axis=1)
    means[rows, best - 1] = means[rows, best] - np.float32(2.0) ** -(rows % 20 + 5)
    means[-1, :2] = 0.99
    means = means.astype(dtype)
    result = oracle.solve(means)
    weights, summary, converged = gpu_baselines.cuda_oracle(means)()
    assert converged.tolist() == [True] * 2999 + [False]
    gpu.check_oracle(result, weights, summary, converged)
    for outputs in (
        (weights[:, ::-1], summary, converged),
        (weights, summary * dtype(1.001), converged),
        (weights, summary, np.roll(converged, 1)),
    ):
        with pytest.raises(AssertionError):
            gpu.check_oracle(result, *outputs)


@pytest.mark.full
def test_the_apt_kernel(host_cupy, x64_off):
    """At this budget ties are common, and the last batch of four random words is cut short."""
    means, key = simulation.TEN_ARMS, jax.random.key(0)
    runs = jb.simulate(key, gpu.THRESHOLDING, means, jb.APT(), budget=203, num_runs=20_000)
    gpu.check_runs(runs, *gpu_baselines.cuda_apt(0, means, 0.5, 203, 20_000)())
    with pytest.raises(AssertionError):
        gpu.check_runs(runs, *gpu_baselines.cuda_apt(0, means, 0.515625, 203, 20_000)())


def test_the_successive_rejects_kernel(host_cupy, x64_off):
    pytest.importorskip("numba")
    means, algorithm = np.roll(simulation.TWENTY_ARMS, 7), jb.SuccessiveRejects()
    runs = simulation.run_best_arm(means, algorithm, 2000, 20_000)
    pulls = algorithm.phase_pulls(20, 2000)
    gpu.check_runs(runs, *gpu_baselines.cuda_successive_rejects(0, means, pulls, 20_000)())
    with pytest.raises(AssertionError):
        gpu.check_runs(runs, *gpu_baselines.cuda_successive_rejects(0, means**1.5, pulls, 20_000)())


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize(
    ("source", "num_arms"),
    [("oracle_kernel.cu", 10), ("simulation_kernels.cu", 10), ("simulation_kernels.cu", 20)],
)
def test_the_kernels_compile_for_hopper_without_local_memory(tmp_path, source, num_arms):
    command = ["nvcc", "-arch=sm_90", "-cubin", "--resource-usage", "-o", tmp_path / "kernels"]
    command += [*gpu_baselines.compiler_options(num_arms), ROOT / "scripts/benchmarks" / source]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}


@pytest.mark.full
def test_the_whole_benchmark_at_a_small_size(host_cupy, as_gpu, monkeypatch, capsys):
    pytest.importorskip("numba")
    # The host stands in for the device. It can run no PTX, so there is no trial.
    monkeypatch.setenv("JAXBANDIT_FUSED", "1")
    monkeypatch.setattr(gpu, "best_seconds", lambda sides, _: measure.best_seconds(sides, 1))
    gpu.main(instances=500, num_runs=500, tests=False)
    printed = capsys.readouterr().out
    assert printed.count("CUDA, same answers") == printed.count("Compiling") == 8
    assert printed.count("x the plain path") == 7


def test_a_failed_part_stops_no_other_and_a_missing_library_is_named(as_gpu, monkeypatch, capsys):
    def double(*_):
        gpu.race("APT", 1, lambda x: 2 * x, 1.0, lambda: gpu_baselines.cuda_apt(0, [0], 0, 1, 1), 0)

    monkeypatch.setitem(sys.modules, "cupy", None)
    for name in ("check_the_host_agrees", "other_solves", "other_runs"):
        monkeypatch.setattr(gpu, name, lambda *_: None)
    monkeypatch.setattr(gpu, "race_successive_rejects", lambda _, fused: fused is None and 1 / 0)
    for name in ("race_oracle", "race_apt"):
        monkeypatch.setattr(gpu, name, double)
    with pytest.raises(SystemExit, match=r"FAILED: Successive Rejects, by default$"):
        gpu.main(tests=False)
    printed = capsys.readouterr().out
    assert printed.count("cupy is not installed") == printed.count("5e+10 MISSED") == 6


def test_the_reference_tests_that_it_names_exist():
    assert all((ROOT / path).exists() for path in gpu.REFERENCE_TESTS)


def test_it_refuses_to_time_a_cpu():
    with as_backend("cpu"), pytest.raises(SystemExit, match="needs a GPU"):
        gpu.main()

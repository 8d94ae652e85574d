"""Kernels among threads, processes, signals, devices and a cache on disk."""

import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.kernels import cpu, machine_code
from jaxbandit._src.kernels.choice import Compiler
from jaxbandit._src.kernels.machine_code import Processor
from tests.helpers import ROOT

SIDES = jb.Thresholding(jb.Gaussian(), 0.0)


def python(program, folder, **variables):
    (folder / "program.py").write_text(program)
    search = os.pathsep.join([str(ROOT), *sys.path])
    environment = os.environ | {"PYTHONPATH": search, "JAX_PLATFORMS": "cpu"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, folder / "program.py"], env=environment, **pipes)


def finishes(program, folder, **variables):
    with python(program, folder, **variables) as process:
        printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0, printed


def test_many_threads_compile_and_call_at_once():
    def solve(index):
        gaps = np.linspace(1, 2, 3000 + index % 2, dtype=np.float32) * (1 + index)
        for _ in range(10):
            np.testing.assert_allclose(
                jb.oracle(SIDES, gaps[:, None]).difficulty, 2 / gaps**2, 1e-5
            )
        return jb.last_path().compiled

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(solve, range(8)))


@pytest.mark.slow
def test_spawned_processes_one_core_and_a_call_within_a_callback(tmp_path):
    program = """
import multiprocessing, os
import jax, numpy as np, jaxbandit as jb

def solve(gaps):
    return np.asarray(jb.oracle(jb.Thresholding(jb.Gaussian(), 0.0), gaps).difficulty)

def on_one_core(gaps):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    return solve(gaps)

if __name__ == "__main__":
    gaps = np.linspace(1, 2, 1000, dtype=np.float32)[:, None]
    expected = solve(gaps)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert (pool.apply(on_one_core, [gaps]) == expected).all()
    nested = jax.jit(lambda x: jax.pure_callback(solve, expected, x))
    assert (nested(gaps) == expected).all()
"""
    finishes(program, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
def test_ctrl_c_stops_a_call_that_would_take_hours_and_the_next_is_whole(tmp_path):
    program = """
import functools, signal, jax, jaxbandit as jb

signal.signal(signal.SIGINT, signal.default_int_handler)
given = jax.random.key(0), jb.BestArm(jb.Gaussian()), [1.0, 0.0], jb.UCB()
for call in (jb.simulate, functools.partial(jb.estimate_error, method="plain")):
    expected = call(*given, budget=10, num_runs=4096).mean_counts
    try:
        print("running", flush=True)
        call(*given, budget=2 * 10**9, num_runs=4096)
    except KeyboardInterrupt:
        assert (call(*given, budget=10, num_runs=4096).mean_counts == expected).all()
        print("stopped", flush=True)
"""
    with python(program, tmp_path) as process:
        try:
            for _ in range(2):
                assert process.stdout.readline() == "running\n"
                time.sleep(1)
                process.send_signal(signal.SIGINT)
                with ThreadPoolExecutor(1) as pool:
                    line = pool.submit(process.stdout.readline)
                    try:
                        assert line.result(60) == "stopped\n"
                    except BaseException:
                        process.kill()
                        raise
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.mark.slow
def test_each_device_does_its_own_share(tmp_path):
    program = r"""
import re, jax, numpy as np, jaxbandit as jb
from jax.sharding import AxisType, NamedSharding, PartitionSpec

task, key = jb.Thresholding(jb.Gaussian(), 0.0), jax.random.key(0)
means = np.random.default_rng(0).uniform(1, 2, (28, 2)).astype(np.float32)
solve = lambda x: jb.oracle(task, x).difficulty
runs = lambda x: jb.simulate(key, task, x, jb.APT(), budget=20, num_runs=6).counts
plain = lambda x: jb.simulate(key, task, x, jb.APT(), budget=20, num_runs=6, fused=False).counts
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((4,), ("rows",), (kind,))
    sharded = jax.device_put(means, NamedSharding(mesh, PartitionSpec("rows")))
    for function in (solve, jax.vmap(solve), jax.grad(lambda x: solve(x).sum()), runs):
        compiled = jax.jit(function).lower(sharded).compile()
        text = compiled.as_text()
        assert re.findall(r"= \(?\w+\[(\d+).*custom_call_target=.jaxbandit", text) == ["7"], text
        assert "all-gather" not in text
        np.testing.assert_array_equal(compiled(sharded), function(means))
    compiled = jax.jit(plain).lower(sharded).compile()
    assert "all-gather" not in compiled.as_text() and "[28," not in compiled.as_text()
    np.testing.assert_array_equal(compiled(sharded), plain(means))
mesh = jax.make_mesh((4,), ("rows",), (AxisType.Auto,))
copies = jax.device_put(means[:27], NamedSharding(mesh, PartitionSpec()))
np.testing.assert_array_equal(solve(copies), solve(means)[:27])
"""
    finishes(program, tmp_path, XLA_FLAGS="--xla_force_host_platform_device_count=4")


@pytest.mark.skipif(sys.platform != "linux", reason="it sets XDG_CACHE_HOME")
def test_the_cache_returns_only_what_it_was_given(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAXBANDIT_NO_CACHE", raising=False)
    remembered = machine_code.remembered
    assert remembered("a", lambda: b"first") == remembered("a", lambda: b"second") == b"first"
    (path,) = tmp_path.glob("jaxbandit/*/*")
    whole = path.read_bytes()
    path.with_name(path.name.replace("-a-", "-b-")).write_bytes(whole)
    assert remembered("b", lambda: b"its own") == b"its own"
    for damaged in (whole[:-1], whole[:-1] + b"x", b""):
        path.write_bytes(damaged)
        assert remembered("a", lambda: b"again") == remembered("a", lambda: b"") == b"again"
    path.parent.chmod(0o777)
    assert remembered("a", lambda: b"not from there") == b"not from there"
    path.parent.chmod(0o700)
    monkeypatch.setenv("JAXBANDIT_NO_CACHE", "1")
    assert remembered("a", lambda: b"nor now") == b"nor now"


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it concerns a CPU")
@pytest.mark.parametrize(
    ("processor", "instruction"),
    [
        (Processor("x86_64-linux-gnu", "haswell", "+avx,+avx2,+fma"), r"vfmadd\w+ps.*%ymm"),
        (Processor("x86_64-linux-gnu", "skylake-avx512", "+avx,+avx512f"), r"vfmadd\w+ps.*%zmm"),
        (Processor("aarch64-linux-gnu", "neoverse-n1", "+neon"), r"fmla\s+v\d+\.4s"),
    ],
    ids=["AVX2", "AVX-512", "NEON"],
)
def test_each_processor_gets_its_own_vectors(monkeypatch, processor, instruction):
    modules = []
    monkeypatch.setattr("jaxbandit._src.kernels.kernel.host", lambda: processor)
    monkeypatch.setattr(cpu, "target_of", lambda text: modules.append(text) or "unused")
    rows = np.ones((4096, 3), np.float32)
    kernel = Compiler(lambda row: jnp.log(jnp.exp(row).sum()), True).compiled(rows[0])
    jax.jit(jax.vmap(kernel)).lower(rows)
    machine = machine_code.target_machine(processor)
    assembly = machine.emit_assembly(machine_code.parsed(*modules, processor, machine))
    assert re.search(instruction, assembly)

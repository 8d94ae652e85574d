"""What a new process waits for: each command and each first call, cold and then from a cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
PILOT = "arm,successes,trials\nA,200,4000\nB,236,4000\nC,212,4000\n"
COMMANDS = (
    "oracle 0.5 0.45 0.43 0.4 --family bernoulli",
    "simulate 0.5 0.45 0.4 --family bernoulli --budget 500 --algorithm successive_rejects",
    "plan pilot.csv",
    "next pilot.csv --size 10000",
    "search 3 --force",
    "worst-case 3 --algorithm successive_rejects",
)
_RUNS = "budget=1000, num_runs=10_000"
CALLS = {
    "oracle, best arm": "jb.oracle(task, means)",
    "oracle, with a floor": "jb.oracle(task, means, min_weight=0.05)",
    "oracle, top 3": "jb.oracle(jb.TopM(family, 3), means)",
    "oracle, half-space": "jb.oracle(jb.HalfSpace(family, np.ones(10), 3.0), means)",
    "the value's gradient": "jax.grad(lambda at: jb.oracle(task, at).difficulty)(means)",
    "the weights' Jacobian": "jax.jacobian(lambda at: jb.oracle(task, at).weights)(means)",
    "simulate, APT": f"jb.simulate(key, jb.Thresholding(family, 0.4), means, jb.APT(), {_RUNS})",
    "simulate, Successive Rejects": f"jb.simulate(key, task, means, rejects, {_RUNS})",
    "exact_log_error": "jb.exact_log_error(task, means, jb.Uniform(), budget=1000)",
    "importance sampling, Successive Rejects": (
        f"jb.estimate_error(key, task, means, rejects, {_RUNS}, method='importance')"
    ),
}
_TIMED_CALL = """
import gc, jax, numpy as np, jaxbandit as jb
from scripts.benchmarks.measure import timed

jax.config.update("jax_enable_x64", True)
family, means, key = jb.Bernoulli(), np.linspace(0.6, 0.2, 10), jax.random.key(0)
task, rejects = jb.BestArm(family), jb.SuccessiveRejects()
gc.collect()  # Or the full collection that the imports make due may fall into the call.
print(timed(lambda: {})[0])
"""


def run_python(arguments, folder, **variables):
    """The seconds that a new process takes, and what it prints. Its cache folder is in `folder`."""
    # An installed package has its bytecode, and these would choose a cache or turn it off.
    dropped = ("PYTHONDONTWRITEBYTECODE", "JAXBANDIT_NO_CACHE")
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in dropped and not (name.startswith("JAX_") and "CACHE" in name)
    }
    own = {"HOME": folder, "XDG_CACHE_HOME": folder, "PYTHONPATH": str(ROOT)}
    command, environment = [sys.executable, *arguments], kept | own | variables
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, done.stdout


def time_command(line):
    """The whole process's seconds, with an empty cache folder and then again."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "pilot.csv").write_text(PILOT)
        arguments = ["-m", "jaxbandit", *line.split()]
        (first, printed), (second, again) = (run_python(arguments, folder) for _ in range(2))
    assert printed == again, line
    return first, second


def time_call(call):
    """The seconds of the call alone, with an empty persistent cache and then with what it left."""
    with tempfile.TemporaryDirectory() as folder:
        cache = {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }
        arguments = ["-c", _TIMED_CALL.format(call)]
        return [float(run_python(arguments, folder, **cache)[1]) for _ in range(2)]


def time_cold(call, checkout):
    """The seconds of the call alone with an empty cache, on the package in this folder."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-c", _TIMED_CALL.format(call)]
        return float(run_python(arguments, folder, PYTHONPATH=str(checkout))[1])


def main(commands=COMMANDS, calls=CALLS):
    with tempfile.TemporaryDirectory() as folder:
        run_python(["-m", "jaxbandit", "--help"], folder)  # For the bytecode and the disk's cache.
        for module in ("jax", "jaxbandit"):
            print(f"import {module}: {run_python(['-c', f'import {module}'], folder)[0]:.1f} s")
    print("Commands, the whole process: first, second, ratio")
    for line in commands:
        first, second = time_command(line)
        print(f"{first:5.1f} s {second:5.1f} s {second / first:5.2f}  jaxbandit {line}", flush=True)
    print("First calls, 10 Bernoulli arms in float64, without the imports: cold, from a cache")
    for name, call in calls.items():
        cold, cached = time_call(call)
        print(f"{cold:5.1f} s {cached:5.1f} s  {name}", flush=True)

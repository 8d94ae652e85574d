"""This checkout beside an earlier commit: `python -m scripts.benchmarks.against COMMIT [WORD ...]`.

It times jaxbandit's side of every benchmark, or of those with a WORD in their name, in two
processes that take turns. The exit code is 1 if any is over 10% slower than at that commit.
"""

import argparse
import contextlib
import functools
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit.sweeps import OracleJob, UniformMeans, sweep
from scripts.benchmarks import first_calls, oracle, rare_events, search, simulation
from scripts.benchmarks.measure import timed

ROOT = Path(__file__).resolve().parents[2]
MOST_RATIO = 1.1
#: Each side is timed at least this often, and for this long, and its best time counts.
LEAST_TURNS, LEAST_SECONDS = 5, 2.0
KEY = jax.random.key(0)
_MAPPED = jax.jit(jax.vmap(oracle.solve))


def solves(size, dtype=jnp.float64, num_arms=10, solve=oracle.solve):
    return functools.partial(solve, jnp.asarray(oracle.instances(size, num_arms), dtype))


def gradient(dtype):
    total = jax.jit(jax.value_and_grad(lambda means: oracle.solve(means).difficulty.sum()))
    return solves(1 << 18, dtype, solve=total)


def single_solves():
    means = oracle.instances(1)[0]
    return lambda: [jax.block_until_ready(oracle.solve(means)) for _ in range(200)]


def estimates(algorithm, family, means, method):
    task = jb.BestArm(family)
    budget = int(100 * math.log(10) * float(jb.asymptotic_difficulty(task, means, algorithm)))
    options = {"budget": budget, "num_runs": 100_000, "method": method}
    return lambda: jb.estimate_error(KEY, task, means, algorithm, **options)


def runs(task, means, algorithm, budget, num_runs):
    return lambda: jb.simulate(KEY, task, means, algorithm, budget=budget, num_runs=num_runs)


def exact_error(family):
    task = jb.BestArm(family)
    return lambda: jb.exact_log_error(task, rare_events.SPREAD, jb.Uniform(), budget=100_000)


def searches(family, num_arms, mean_range):
    options = {"mean_range": mean_range, "num_rounds": 2}
    return lambda: jb.find_hard_instance(KEY, jb.BestArm(family), num_arms, **options).bound


def sweeps():
    def run():
        with tempfile.TemporaryDirectory() as folder:
            sweep(OracleJob(oracle.TASK), UniformMeans(KEY, 10**6, 10), folder)

    return run


def workloads():
    """By name: whether x64 is on, a function that prepares the call to time, and its arguments."""
    work = {
        "oracle, float64": (True, solves, 1 << 18),
        "oracle, float32": (True, solves, 1 << 18, jnp.float32),
        "oracle under jit": (True, solves, 1 << 18, jnp.float64, 10, jax.jit(oracle.solve)),
        "oracle, float32 under jit(vmap)": (False, solves, 1 << 18, jnp.float32, 10, _MAPPED),
        "oracle with gradient, float64": (True, gradient, jnp.float64),
        "oracle with gradient, float32": (True, gradient, jnp.float32),
        "oracle, one solve a call": (True, single_solves),
        "oracle, 1e5 arms": (True, solves, 16, jnp.float64, 10**5),
    }
    for name, solve in oracle.OTHER_TASKS.items():
        work[f"oracle, {name}"] = True, solves, 1 << 16, jnp.float64, 10, solve
    descend = functools.partial(jb.oracle, oracle.TASK, solver=jb.ProjectedGradient())
    work["oracle, ProjectedGradient"] = True, solves, 1 << 13, jnp.float64, 10, descend
    for name, case in simulation.RUNS.items():
        work[f"simulate, {name}"] = False, runs, *case
    for name, case in rare_events.CASES.items():
        for method in ("plain", "importance"):
            work[f"{method}, {name}"] = False, estimates, *case, method
    for family in (jb.Gaussian(), jb.Bernoulli()):
        work[f"exact error, {family.name}"] = False, exact_error, family
    for name, problem in search.PROBLEMS.items():
        work[f"search, {name}"] = True, searches, *problem
    work["search, five Gaussian arms"] = True, searches, jb.Gaussian(), 5, None
    return work | {"ratio_lower_bound": (True, search.ratio_bounds), "sweep": (False, sweeps)}


def serve():
    """For each name that comes in, print the seconds of one call."""
    work, current = workloads(), None
    for name in map(str.strip, sys.stdin):
        if name != current:
            jax.clear_caches()
            current, (x64, prepare, *arguments) = name, work[name]
            jax.config.update("jax_enable_x64", x64)
            call = prepare(*arguments)
        print(timed(call)[0], flush=True)


def take_turn(server, name):
    print(name, file=server.stdin, flush=True)
    return float(server.stdout.readline())


def report(name, turns):
    """Print the two sides' best times, and return the new one over the old."""
    before, now = 1e3 * np.min(turns, axis=0)
    print(f"| {name} | {before:.5g} | {now:.5g} | {before / now:.2f} |", flush=True)
    return now / before


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    parser.add_argument("words", nargs="*", default=[""], metavar="WORD")
    options = parser.parse_args()
    archive = subprocess.check_output(["git", "archive", options.commit, "jaxbandit"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as earlier, contextlib.ExitStack() as stack:
        subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
        Path(earlier, "scripts").symlink_to(ROOT / "scripts")
        # The working folder comes first on the path, so each process imports its own package.
        command = [sys.executable, "-c", "from scripts.benchmarks.against import serve; serve()"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        servers = [
            stack.enter_context(subprocess.Popen(command, cwd=at, **pipes))
            for at in (earlier, ROOT)
        ]
        print("| Work | Before, ms | Now, ms | Times as fast |\n|---|--:|--:|--:|")
        worst = 0.0
        for name in (name for name in workloads() if any(x in name for x in options.words)):
            turns = [[take_turn(server, name) for server in servers]]  # These compile.
            while len(turns) <= LEAST_TURNS or np.sum(turns[1:]) < 2 * LEAST_SECONDS:
                turns.append([take_turn(server, name) for server in servers])
            worst = max(worst, report(name, turns[1:]))
        for name, call in first_calls.CALLS.items():
            if any(word in f"first call, {name}" for word in options.words):
                turns = [
                    [first_calls.time_cold(call, at) for at in (earlier, ROOT)] for _ in range(2)
                ]
                worst = max(worst, report(f"first call, {name}", turns))
    return int(worst > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())

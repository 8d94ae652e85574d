"""The oracle and the simulator under a user's `jit` and `jit(vmap)`, over their eager speed."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from scripts.benchmarks import oracle
from scripts.benchmarks.measure import best_seconds
from scripts.benchmarks.simulation import RUNS


def compare(name, function, means, field):
    """`function` takes one instance or a batch of them. All three ways must agree on `field`."""
    ways = {"eager": function, "jit": jax.jit(function), "jit(vmap)": jax.jit(jax.vmap(function))}
    sides = {way: functools.partial(call, means) for way, call in ways.items()}
    expected, *others = (getattr(side(), field) for side in sides.values())
    for found in others:
        np.testing.assert_allclose(found, expected, 100 * np.finfo(means.dtype).eps)
    seconds = best_seconds(sides, 7)
    eager = seconds.pop("eager")
    print(f"{name}: " + ", ".join(f"{way} {eager / own:.2f}" for way, own in seconds.items()))


def simulator(task, algorithm, budget, num_runs):
    options = {"algorithm": algorithm, "budget": budget, "num_runs": num_runs}
    return functools.partial(jb.simulate, jax.random.key(0), task, **options)


def main():
    with jax.enable_x64(True):
        means = jnp.asarray(oracle.instances(1 << 18))
        compare("Best arm, float64", oracle.solve, means, "difficulty")
        for name in oracle.OTHER_TASKS:
            compare(f"{name}, float64", oracle.OTHER_TASKS[name], means[: 1 << 16], "difficulty")
    compare("Best arm, float32", oracle.solve, jnp.float32(oracle.instances(1 << 18)), "difficulty")
    with jax.enable_x64(True):
        descend = functools.partial(jb.oracle, oracle.TASK, solver=jb.ProjectedGradient())
        compare("ProjectedGradient, float64", descend, means[: 1 << 13], "difficulty")
    for name, (task, row, algorithm, budget, num_runs) in RUNS.items():
        run = simulator(task, algorithm, budget, num_runs // 4)
        compare(f"{name}, 4 instances", run, jnp.tile(row, (4, 1)), "counts")

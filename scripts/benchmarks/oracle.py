"""The oracle beside SciPy, CVXPY and Numba: Bernoulli best arm, 10 unsorted arms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from scripts.benchmarks.measure import best_seconds, on_cpu, peak_bytes, timed, working_bytes

TASK = jb.BestArm(jb.Bernoulli())
OTHER_TASKS = {
    "Top 3": functools.partial(jb.oracle, jb.TopM(jb.Bernoulli(), 3)),
    "A floor of 0.02": functools.partial(jb.oracle, TASK, min_weight=0.02),
    "Half-space": functools.partial(jb.oracle, jb.HalfSpace(jb.Bernoulli(), np.ones(10), 5.0)),
    "Thresholding": functools.partial(jb.oracle, jb.Thresholding(jb.Bernoulli(), 0.5)),
}


def instances(size, num_arms=10):
    """Uniform means that are exact in float32, so that both float types solve the same problems."""
    means = np.random.default_rng(0).uniform(0.05, 0.95, (size, num_arms))
    return means.astype(np.float32).astype(float)


def solve(means):
    return jb.oracle(TASK, means)


def check_same(name, theirs, result, tolerance):
    """Raise unless a baseline's difficulties match those that jaxbandit converged on.

    The tolerance is relative, except that a conic solver's is absolute, in the rate 1 / H.
    """
    count = len(theirs)
    error = np.abs(np.asarray(theirs) / np.asarray(result.difficulty[:count], float) - 1)
    error = error / np.abs(theirs) if name == "CVXPY" else error
    worst = error[np.asarray(result.converged[:count])].max()
    if not worst <= tolerance:
        raise AssertionError(f"{name} is off by {worst:.1e}, more than {tolerance}")


def against_baselines(size):
    from scripts.benchmarks.oracle_baselines import cvxpy_oracle, numba_oracle, scipy_oracle

    means = instances(size)
    double, single = jnp.asarray(means), jnp.asarray(means, jnp.float32)
    jax.clear_caches()
    results = {}
    for name, array in (("float64", double), ("float32", single)):
        seconds, results[name] = timed(lambda array=array: solve(array))
        share, megabytes = float(results[name].converged.mean()), working_bytes(solve, array) / 1e6
        print(f"{name}: first call {seconds:.1f} s, {share:.4%} converged, {megabytes:.0f} MB")
    # Rounding to float32 ties the best two arms of about one instance in a million.
    untied = np.asarray(results["float64"].status != jb.Status.TIED)
    check_same(
        "float32", np.where(untied, results["float32"].difficulty, 1), results["float64"], 1e-4
    )

    conic = cvxpy_oracle(means.shape[1])
    baselines = {
        "Numba": (lambda: numba_oracle(means)[0], size, 1e-7),
        "SciPy": (lambda: [scipy_oracle(row) for row in means[:100]], 100, 1e-6),
        "CVXPY": (lambda: [conic(row) for row in means[:100]], 100, 1e-7),
    }
    for name, (function, _, tolerance) in baselines.items():
        check_same(name, function(), results["float64"], tolerance)
    sides = {"float64": lambda: solve(double), "float32": lambda: solve(single)}
    seconds = best_seconds(sides | {name: side[0] for name, side in baselines.items()})
    speeds = {name: size / seconds[name] for name in sides}
    print(", ".join(f"{name}: {speed:.2e} solves/s" for name, speed in speeds.items()))
    for name, (_, count, _) in baselines.items():
        speed = count / seconds[name]
        ratios = ", ".join(f"{own / speed:.2f} x in {kind}" for kind, own in speeds.items())
        print(f"  {name}: {speed:.2e} solves/s; jaxbandit is {ratios}")


def gradient_cost(size):
    def total(means):
        return jnp.sum(solve(means).difficulty)

    value, both = jax.jit(total), jax.jit(jax.value_and_grad(total))
    for dtype in (jnp.float64, jnp.float32):
        means = jnp.asarray(instances(size), dtype)
        seconds = best_seconds(
            {"value": lambda m=means: value(m), "both": lambda m=means: both(m)}, 8
        )
        ratio = seconds["both"] / seconds["value"]
        print(f"Value with gradient, {means.dtype}: {ratio:.2f} x the value's time")


def single_solve():
    means = instances(1)[0]
    seconds = np.median([timed(lambda: solve(means))[0] for _ in range(500)])
    print(f"One solve, called from Python: {seconds * 1e6:.0f} microseconds")


def other_tasks(size=1 << 16):
    means, gradient = jnp.asarray(instances(size)), jb.ProjectedGradient()
    sides = {name: functools.partial(side, means) for name, side in OTHER_TASKS.items()}
    sides["ProjectedGradient"] = lambda: jb.oracle(TASK, means, solver=gradient)
    sides["Best arm"] = lambda: solve(means)
    results = {name: side() for name, side in sides.items()}
    seconds = best_seconds(sides, 3)
    for name, result in results.items():
        ratio = seconds[name] / seconds["Best arm"]
        print(
            f"{name}: {size / seconds[name]:.2e} solves/s, {ratio:.1f} x best arm's time, "
            f"{np.median(result.steps):.0f} steps, "
            f"{float(result.converged.mean()):.3%} converged"
        )


def one_slow_instance(size=1_000_000):
    """Exponential means that span 60 orders of magnitude take many times the usual steps."""
    task, means = jb.BestArm(jb.Exponential()), jnp.asarray(instances(size))
    mixed = means.at[size // 2].set(10.0 ** -np.r_[0, 60:69])
    steps = np.asarray(jb.oracle(task, mixed).steps)
    seconds = best_seconds(
        {"plain": lambda: jb.oracle(task, means), "mixed": lambda: jb.oracle(task, mixed)}, 3
    )
    print(
        f"One instance of {steps[size // 2]} steps among a million of {np.median(steps):.0f}: "
        f"{seconds['mixed'] / seconds['plain']:.2f} x the time"
    )


def scaling(size):
    shapes = {
        "batch": [(size, 10), (10 * size, 10)],
        "arms": [(16, 10**4), (16, 10**5), (16, 10**6)],
    }
    for name, sizes in shapes.items():
        for shape in sizes:
            means = jnp.asarray(np.random.default_rng(0).uniform(0.05, 0.95, shape))
            solve(means).check()
            seconds = best_seconds({name: lambda means=means: solve(means)}, 3)[name]
            print(
                f"{shape[0]} instances of {shape[1]} arms: {seconds / means.size * 1e9:.0f} ns and "
                f"{working_bytes(solve, means) / means.size:.0f} bytes an arm"
            )


def main():
    size = 1 << (18 if on_cpu() else 22)
    program = f"import jax; jax.config.update('jax_enable_x64', True)\nfrom {__name__} import *\n"
    peak = peak_bytes(program + f"solve(instances({size})).difficulty.block_until_ready()")
    print(f"Peak host memory of a process that solves {size} in float64: {peak / 1e9:.2f} GB")
    with jax.enable_x64(True):
        against_baselines(size)
        gradient_cost(size)
        single_solve()
        other_tasks()
        one_slow_instance()
        scaling(size)

"""The search for hard instances with its defaults, and Theorem 3's bound on a batch."""

import time

import jax
import numpy as np

import jaxbandit as jb
from scripts.benchmarks.measure import best_seconds

PROBLEMS = {
    "Gaussian best arm, K = 3": (jb.Gaussian(), 3, None),
    "Gaussian best arm, K = 10": (jb.Gaussian(), 10, None),
    "Two Bernoulli arms in [0.01, 0.99]": (jb.Bernoulli(), 2, (0.01, 0.99)),
}


def search_times(family, num_arms, mean_range):
    """The bound, the seconds to the end of the first round, and those of the other rounds."""
    clock = [time.perf_counter()]
    found = jb.find_hard_instance(
        jax.random.key(0),
        jb.BestArm(family),
        num_arms,
        mean_range=mean_range,
        callback=lambda *_: clock.append(time.perf_counter()),
    )
    return jb.verify_certificate(found.certificate()), clock[1] - clock[0], clock[-1] - clock[1]


def ratio_bounds(size=4096):
    """Three Gaussian arms, with one alternative for each way to change the best."""
    rng, task = np.random.default_rng(0), jb.BestArm(jb.Gaussian())
    means = -np.cumsum(rng.uniform(0.1, 1, (size, 3)), axis=-1)
    alternatives = means[:, None] + rng.uniform(3, 9, (size, 2, 1)) * np.eye(3)[1:]
    return lambda: jb.ratio_lower_bound(task, means, alternatives)


def bounds_a_second(size=4096):
    run = ratio_bounds(size)
    run().check()
    return size / best_seconds({"bound": run}, 3)["bound"]


def main():
    with jax.enable_x64(True):
        for name, problem in PROBLEMS.items():
            bound, first, rest = search_times(*problem)
            print(f"{name}: {bound:.5f}; compiling and round 1 {first:.1f} s, then {rest:.1f} s")
        print(f"ratio_lower_bound, 3 arms and 2 alternatives: {bounds_a_second():.2e} bounds/s")

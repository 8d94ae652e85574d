"""Table 1 of Garivier and Kaufmann (2016), and the pulls a second of each algorithm."""

import functools

import jax
import numpy as np

import jaxbandit as jb
from scripts.benchmarks.measure import best_seconds

TASK, DELTA, NUM_RUNS, CAP = jb.BestArm(jb.Bernoulli()), 0.1, 3000, 50_000
#: The means, and the mean stopping times that they publish for Track-and-Stop and for KL-LUCB.
PUBLISHED = (
    ((0.5, 0.45, 0.43, 0.4), 4052, 8437),
    ((0.3, 0.21, 0.2, 0.19, 0.18), 1406, 2716),
)
ALGORITHMS = {
    "Track-and-Stop": jb.TrackAndStop(DELTA, threshold="heuristic"),
    "LUCB": jb.LUCB(DELTA, "heuristic"),
    "top-two": jb.TopTwo(DELTA, "heuristic"),
    "top-two, beta 1/2": jb.TopTwo(DELTA, "heuristic", beta=0.5),
    "top-two, Thompson": jb.TopTwo(DELTA, "heuristic", leader="thompson"),
    "top-two, proved": jb.TopTwo(DELTA),
}


def run(means, algorithm):
    means = np.array(means, np.float32)
    return jb.simulate(jax.random.key(0), TASK, means, algorithm, budget=CAP, num_runs=NUM_RUNS)


def main():
    for means, tracking, lucb in PUBLISHED:
        print(f"{means}: published {tracking} for Track-and-Stop and {lucb} for LUCB")
        sides = {name: functools.partial(run, means, own) for name, own in ALGORITHMS.items()}
        results = {name: jax.device_get(side().check()) for name, side in sides.items()}
        seconds = best_seconds(sides, repeats=1)
        pulls = {name: runs.counts.sum(axis=-1) for name, runs in results.items()}
        speeds = {name: pulls[name].sum() / seconds[name] for name in sides}
        for name, runs in results.items():
            print(
                f"  {name}: {pulls[name].mean():.0f} +- {pulls[name].std() / NUM_RUNS**0.5:.0f}, "
                f"error {1 - runs.correct.mean():.4f}, {runs.capped.sum()} capped, "
                f"{speeds[name]:.2e} pulls/s, {speeds[name] / speeds['Track-and-Stop']:.1f} times"
            )


if __name__ == "__main__":
    main()

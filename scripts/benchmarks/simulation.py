"""The simulator's speed beside hand-written code, its compile time and its memory.

Run `python -m scripts.benchmarks.simulation` from the repository's root. It needs Numba.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.algorithms import (
    APT,
    UCB,
    Algorithm,
    LeastSum,
    RankShares,
    SuccessiveRejects,
    TopTwo,
    TrackAndStop,
)
from jaxbandit.families import Bernoulli, Gaussian
from jaxbandit.simulation import simulate
from jaxbandit.tasks import BestArm, Thresholding
from scripts.benchmarks.measure import best_seconds, peak_bytes, timed

TWENTY_ARMS = np.array([0.5] + [0.4] * 19, np.float32)
TEN_ARMS = np.linspace(0.275, 0.725, 10).astype(np.float32)

_MEMORY_PROGRAM = """
import jax
from scripts.benchmarks.simulation import TWENTY_ARMS, SuccessiveRejects, run_best_arm
jax.block_until_ready(run_best_arm(TWENTY_ARMS, SuccessiveRejects(), 2000, 1_000_000))
"""


class Chaser(Algorithm):
    """A user's own rule that is no index rule: the leader, or its closest rival."""

    def select(self, problem, state, history, step, random):
        counts, means = history.counts, history.means
        leader = jnp.argmax(means)
        costs = (means[leader] - means) ** 2 / (1 / counts + 1 / counts[leader])
        costs = jnp.where(jnp.arange(len(counts)) == leader, jnp.inf, costs + jnp.log(counts) / 100)
        rival = jnp.argmin(costs)
        chosen = jnp.where(counts[leader] < counts[rival], leader, rival)
        return jnp.where(counts.min() == 0, jnp.argmin(counts), chosen)


_BEST, _SIDES = BestArm(Bernoulli()), Thresholding(Bernoulli(), 0.5)
#: By name: the task, the means, the algorithm, the budget and the runs.
RUNS = {
    "Successive Rejects": (_BEST, TWENTY_ARMS, SuccessiveRejects(), 2000, 200_000),
    "the same, Gaussian": (BestArm(Gaussian()), TWENTY_ARMS, SuccessiveRejects(), 2000, 200_000),
    "APT": (_SIDES, TEN_ARMS, APT(), 1000, 50_000),
    "UCB": (_BEST, TEN_ARMS, UCB(), 1000, 20_000),
    "TopTwo": (_BEST, TEN_ARMS, TopTwo(0.1), 1000, 4096),
    "TrackAndStop": (_BEST, TEN_ARMS, TrackAndStop(0.1, threshold="heuristic"), 1000, 512),
    "RankShares": (_BEST, TEN_ARMS, RankShares(), 1000, 16_384),
    "a user's own select": (_BEST, TEN_ARMS, Chaser(), 1000, 16_384),
}


def run_best_arm(means, algorithm, budget, num_runs):
    task = BestArm(Bernoulli())
    return simulate(jax.random.key(0), task, means, algorithm, budget=budget, num_runs=num_runs)


def race(ours, baselines, work, repeats=3):
    """Work a second for each side at its best, once all are seen to give the same answers."""
    sides = {"jaxbandit": ours, **baselines}
    results = {name: function() for name, function in sides.items()}
    runs = results.pop("jaxbandit")
    for name, (wrong, counts) in results.items():
        check_same(name, ~np.asarray(runs.correct), wrong)
        check_same(name, np.asarray(runs.counts), counts)
    return {name: work / seconds for name, seconds in best_seconds(sides, repeats).items()}


def check_same(name, ours, theirs):
    """Raise unless the means over the runs agree within five standard errors."""
    error = np.sqrt(ours.var(axis=0) / len(ours) + theirs.var(axis=0) / len(theirs))
    if np.any(np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) > 5 * error):
        raise AssertionError(f"{name} gives {theirs.mean(axis=0)}, not {ours.mean(axis=0)}")


def successive_rejects_speed(num_runs=200_000):
    """Runs a second: 20 Bernoulli arms, budget 2,000."""
    from scripts.benchmarks.simulation_baselines import numpy_successive_rejects

    pulls, means = SuccessiveRejects().phase_pulls(20, 2000), TWENTY_ARMS.astype(float)
    baselines = {
        name: lambda tables=tables: numpy_successive_rejects(
            0, means, pulls, num_runs, tables=tables
        )
        for name, tables in (("NumPy, alias tables", True), ("NumPy, its binomial", False))
    }
    return race(
        lambda: run_best_arm(TWENTY_ARMS, SuccessiveRejects(), 2000, num_runs), baselines, num_runs
    )


def apt_speed(num_runs=50_000):
    """Pulls a second: 10 Bernoulli arms, budget 1,000."""
    from scripts.benchmarks.simulation_baselines import numba_apt, numba_apt_lanes

    key, task = jax.random.key(0), Thresholding(Bernoulli(), 0.5)
    baselines = {
        name: lambda kernel=kernel: kernel(0, TEN_ARMS, np.float32(0.5), 1000, num_runs)
        for name, kernel in (("Numba, run by run", numba_apt), ("Numba, SIMD", numba_apt_lanes))
    }
    return race(
        lambda: simulate(key, task, TEN_ARMS, APT(), budget=1000, num_runs=num_runs),
        baselines,
        1000 * num_runs,
    )


def least_sum_speeds(family, num_runs=50_000):
    """Each rule's speed over APT's: 10 arms, budget 1,000."""
    run = functools.partial(simulate, jax.random.key(0), Thresholding(family, 0.5), TEN_ARMS)
    sides = {
        str(rule): functools.partial(run, rule, budget=1000, num_runs=num_runs)
        for rule in (APT(), LeastSum(), LeastSum(0.25), LeastSum(0.356))
    }
    for side in sides.values():
        timed(side)
    seconds = best_seconds(sides)
    apt = seconds.pop(str(APT()))
    return {name: apt / own for name, own in seconds.items()}


def compile_seconds(num_arms, budget):
    """What the first call of Successive Rejects takes beyond the second."""
    means = np.linspace(0.3, 0.7, num_arms, dtype=np.float32)
    jax.clear_caches()
    first, second = (
        timed(lambda: run_best_arm(means, SuccessiveRejects(), budget, 8))[0] for _ in range(2)
    )
    return first - second


def main():
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, float32")
    print(f"Peak memory of 1e6 runs with 20 arms: {peak_bytes(_MEMORY_PROGRAM) / 1e9:.2f} GB")
    races = {"Successive Rejects, runs/s": successive_rejects_speed, "APT, pulls/s": apt_speed}
    for title, measure in races.items():
        speeds = measure()
        ours = speeds.pop("jaxbandit")
        print(f"{title}: {ours:.2e}")
        for name, speed in speeds.items():
            print(f"  {name}: {speed:.2e}; jaxbandit is {ours / speed:.2f} times as fast")
    for family in (Bernoulli(), Gaussian()):
        for name, ratio in least_sum_speeds(family).items():
            print(f"{name} on {family.name} arms: {ratio:.2f} times as fast as APT")
    for num_arms, budget in ((20, 2000), (1000, 10**5), (1000, 10**9)):
        seconds = compile_seconds(num_arms, budget)
        print(f"Compiling Successive Rejects, {num_arms} arms, budget {budget}: {seconds:.1f} s")


if __name__ == "__main__":
    main()

"""Importance sampling beside plain counting, and the time of an exact error.

Run `python -m scripts.benchmarks.rare_events` from the repository's root.
"""

import math

import jax
import numpy as np

from jaxbandit.algorithms import SequentialHalving, SuccessiveRejects, Uniform
from jaxbandit.families import Bernoulli, Gaussian
from jaxbandit.rates import asymptotic_difficulty, estimate_error, exact_log_error
from jaxbandit.tasks import BestArm
from scripts.benchmarks.measure import best_seconds

SPREAD = np.linspace(0.7, 0.3, 10, dtype=np.float32)
TIED = np.array([0.7] + [0.5] * 9, np.float32)
CASES = {
    "Uniform, Gaussian": (Uniform(), Gaussian(), SPREAD),
    "Uniform, Bernoulli": (Uniform(), Bernoulli(), SPREAD),
    "Successive Rejects, Gaussian": (SuccessiveRejects(), Gaussian(), SPREAD),
    "Successive Rejects, Gaussian, tied gaps": (SuccessiveRejects(), Gaussian(), TIED),
    "Successive Rejects, Bernoulli": (SuccessiveRejects(), Bernoulli(), SPREAD),
    "Sequential Halving, Gaussian": (SequentialHalving(), Gaussian(), SPREAD),
}


def warm_time(function):
    """The least seconds of a call after the first, and its result."""
    result = function()
    return best_seconds({"call": function}, 3)["call"], result


def sampling_speed(algorithm, family, means, num_runs=100_000):
    """Runs a second by each method, and the weighted estimate, at an error near 1e-100."""
    key, task = jax.random.key(0), BestArm(family)
    budget = int(100 * math.log(10) * float(asymptotic_difficulty(task, means, algorithm)))

    def run(method):
        options = {"budget": budget, "num_runs": num_runs, "method": method}
        return warm_time(lambda: estimate_error(key, task, means, algorithm, **options))

    (plain, _), (weighted, estimate) = run("plain"), run("importance")
    if not estimate.reliable:
        raise AssertionError(f"the estimate for {type(algorithm).__name__} is not reliable")
    return {
        "plain": num_runs / plain,
        "importance": num_runs / weighted,
        "log10_error": float(estimate.log_probability) / math.log(10),
        "relative_error": float(estimate.relative_error),
    }


def exact_seconds(family, budget=100_000):
    """One exact error of uniform sampling on ten arms."""
    return warm_time(lambda: exact_log_error(BestArm(family), SPREAD, Uniform(), budget=budget))[0]


def main():
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}, float32, 10 arms, 1e5 runs")
    for name, case in CASES.items():
        speed = sampling_speed(*case)
        print(
            f"{name}: plain {speed['plain']:.1e} runs/s, importance {speed['importance']:.1e} "
            f"({speed['importance'] / speed['plain']:.2f} times); "
            f"error 1e{speed['log10_error']:.0f} to {speed['relative_error']:.1%}",
            flush=True,
        )
    for family in (Gaussian(), Bernoulli()):
        print(f"Exact error, {family.name}: {1e3 * exact_seconds(family):.1f} ms")


if __name__ == "__main__":
    main()

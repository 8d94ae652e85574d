"""Clocks and memory gauges that the benchmarks share."""

import subprocess
import sys
import time

import jax

# ru_maxrss would count the parent's peak as the child's too; VmHWM does not.
_PEAK = """
import pathlib, resource, sys
status = pathlib.Path("/proc/self/status")
if status.exists():
    print(1024 * int(status.read_text().split("VmHWM:")[1].split()[0]))
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def timed(function):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def best_seconds(sides, repeats=5):
    """Each warmed-up side's best time. They take turns, so that a busy moment hits all alike."""
    rounds = [{name: timed(side)[0] for name, side in sides.items()} for _ in range(repeats)]
    return {name: min(seconds[name] for seconds in rounds) for name in sides}


def peak_bytes(program):
    """The peak resident memory of a fresh Python process that runs `program`."""
    done = subprocess.run(
        [sys.executable, "-c", program + _PEAK], stdout=subprocess.PIPE, text=True, check=True
    )
    return int(done.stdout.split()[-1])


def working_bytes(function, *arguments):
    """The outputs and temporaries that the compiled function holds on its device."""
    memory = jax.jit(function).lower(*arguments).compile().memory_analysis()
    return memory.output_size_in_bytes + memory.temp_size_in_bytes


def on_cpu():
    return jax.default_backend() == "cpu"

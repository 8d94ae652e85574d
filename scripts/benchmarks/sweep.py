"""Peak host memory and speed of a sweep of oracle solves, at two sizes.

    python scripts/benchmarks/sweep.py [--size 1e8] [--dtype float32] [--scratch FOLDER]

Each size runs in a fresh process, with all the default columns, into a temporary folder that is
removed afterwards. The first is a hundredth of the second. Memory follows the size of a chunk,
which stops growing at about 64 MB.
"""

import argparse
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit.sweeps import OracleJob, UniformMeans, sweep

NUM_ARMS = 10
MEMORY_LIMIT = 2e9


class Measurement(NamedTuple):
    """One sweep. `seconds` includes compiling and writing."""

    size: int
    seconds: float
    peak_bytes: int
    disk_bytes: int
    converged: int
    device: str


def measure(size: int, dtype: str = "float32", scratch: str | None = None) -> Measurement:
    """Sweep `size` Bernoulli best-arm instances in a fresh process, so that the peak is its own."""
    needed = size * ((2 * NUM_ARMS + 3) * np.dtype(dtype).itemsize + 8)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        if (free := shutil.disk_usage(folder).free) < 1.2 * needed:
            raise OSError(
                f"the sweep writes {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB "
                "free: choose another --scratch or a smaller --size"
            )
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_run, size, dtype, folder).result()


def _run(size: int, dtype: str, folder: str) -> Measurement:
    jax.config.update("jax_enable_x64", dtype == "float64")
    start = time.perf_counter()
    means = UniformMeans(jax.random.key(0), size, NUM_ARMS, mean_range=(0.05, 0.95), dtype=dtype)
    results = sweep(OracleJob(jb.BestArm(jb.Bernoulli())), means, folder)
    seconds = time.perf_counter() - start
    statuses = (chunk["status"] for chunk in results.chunks("status"))
    converged = sum(int(np.sum(status == jb.Status.CONVERGED)) for status in statuses)
    disk = sum(path.stat().st_size for path in results.folder.iterdir())
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    device = f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
    return Measurement(size, seconds, peak, disk, converged, device)


def main(arguments: list[str] | None = None) -> int:
    """Print the figures. The exit code is 1 if a sweep took 2 GB or more."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=float, default=1e8, help="how many solves")
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    parser.add_argument("--scratch", help="where to make the temporary folder")
    options = parser.parse_args(arguments)
    print("| Solves | Peak memory | On disk | Time | Solves/s | Not converged | Devices |")
    print("|---|---|---|---|---|---|---|")
    within_limit = True
    for size in (max(int(options.size) // 100, 1), int(options.size)):
        one = measure(size, options.dtype, options.scratch)
        within_limit &= one.peak_bytes < MEMORY_LIMIT
        print(
            f"| {size:,} | {one.peak_bytes / 1e9:.2f} GB | {one.disk_bytes / 1e9:.2f} GB "
            f"| {one.seconds:.0f} s | {size / one.seconds:.2g} | {size - one.converged:,} "
            f"| {one.device} |",
            flush=True,
        )
    return 0 if within_limit else 1


if __name__ == "__main__":
    sys.exit(main())

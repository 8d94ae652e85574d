"""Compile the main programs for an NVIDIA H100, on a machine that has none, and count their work.

Run `python -m scripts.benchmarks.h100 [PROGRAM ...]` from the repository's root. It needs JAX's
CUDA plugin and NVIDIA's assembler, which `scripts/check_h100` installs. Nothing is run or timed.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import jaxbandit as jb
from jaxbandit._src.simulation.index_runs import PULLS_A_WRITE, WRITES_A_TEST
from scripts.benchmarks.compiled import loop_instructions, work_of

BANDWIDTH = 3_352_320_000_000
_H100 = f"""
gpu_device_info {{
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 l2_cache_size: 52428800
  device_memory_size: 84942979072 memory_bandwidth: {BANDWIDTH}
}}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info {{ major: 9 minor: 10 }}
"""
_SIZE, _ARMS = 2**20, 10
#: Newton's method looks at a block of random instances about so often.
_NEWTON_STEPS = 4


class OwnRule(jb.IndexRule):
    """MOSS (Audibert and Bubeck, 2009), as a user would write it."""

    def index(self, arm):
        shortage = jax.numpy.log(arm.budget / (_ARMS * arm.count))
        return arm.mean + (jax.numpy.maximum(shortage, 0) / arm.count) ** 0.5


def simulation(task, algorithm, fused):
    def run(key, task, means, algorithm):
        key = jax.random.wrap_key_data(key)
        return jb.simulate(key, task, means, algorithm, budget=1000, num_runs=_SIZE, fused=fused)

    return "pull", run, (np.zeros(2, np.uint32), task, np.zeros(_ARMS, np.float32), algorithm)


def oracle(fused, dtype=np.float32, *, gradient=False):
    def solve(means):
        return jb.oracle(jb.BestArm(jb.Bernoulli()), means, fused=fused)

    both = jax.value_and_grad(lambda means: solve(means).difficulty.sum())
    return "solve", both if gradient else solve, (np.zeros((_SIZE, _ARMS), dtype),)


def programs():
    """Each one's unit of work, its function and its arguments. `fused=None` is the default path."""
    found = {}
    for family in (jb.Bernoulli(), jb.Gaussian()):
        sides, best = jb.Thresholding(family, 0.5), jb.BestArm(family)
        rules = {
            "apt": (sides, jb.APT()),
            "least-sum": (sides, jb.LeastSum()),
            "ucb": (best, jb.UCB()),
            "ucb-e": (best, jb.UCBE(2.0)),
            "own": (best, OwnRule()),
        }
        for name, rule in rules.items():
            found[f"{name}-{family.name}-fused"] = simulation(*rule, None)
            found[f"{name}-{family.name}-plain"] = simulation(*rule, False)
    return found | {
        "oracle-fused": oracle(None),
        "oracle-gradient-fused": oracle(None, gradient=True),
        "oracle-plain": oracle(False),
        "oracle-float64-plain": oracle(None, np.float64),
    }


def count(device, unit, function, arguments):
    """What a pull or a solve takes, and the most registers and spills of any kernel."""

    def described(leaf):
        dtype = np.float32 if isinstance(leaf, float) else leaf.dtype
        sharding = jax.sharding.SingleDeviceSharding(device)
        return jax.ShapeDtypeStruct(np.shape(leaf), dtype, sharding=sharding)

    arguments = jax.tree.map(described, arguments)
    double = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(arguments))
    with tempfile.TemporaryDirectory() as folder, jax.enable_x64(double):
        options = {"xla_dump_to": folder, "xla_dump_emitter_re": "ptx"}
        dumps = {"MOSAIC_GPU_DUMP_PTX": "1", "MOSAIC_GPU_DUMP_PTXAS": "1"}
        with mock.patch.dict(os.environ, dumps, MOSAIC_GPU_DUMP_TO=folder):
            text = jax.jit(function).lower(*arguments).compile(options).as_text()
        sources = {path: path.read_text() for path in Path(folder).glob("*.ptx")}
        report = "".join(assemble(path) for path, source in sources.items() if ".entry" in source)
    fused = [source for source in sources.values() if "mosaic_gpu_kernel" in source]
    inner = [line for source in fused for line in loop_instructions(source)]
    if unit == "pull":
        pulls = PULLS_A_WRITE * WRITES_A_TEST
        kernels, moved, reads = (
            part / pulls for part in work_of(text, 2).plus(work_of(text, 1), -1)
        )
        moved = moved / _SIZE + 4 * sum(line.startswith(("ld.", "st.")) for line in inner)
    else:
        kernels, moved, reads = work_of(text, _NEWTON_STEPS)
        moved /= _SIZE
    return {
        "unit": unit,
        "fused": bool(fused),
        "kernels": kernels,
        "host reads": reads,
        "bytes": moved,
        "registers": max(map(int, re.findall(r"Used (\d+) registers", report))),
        "spills": max(map(int, re.findall(r"(\d+) bytes spill stores", report))),
        "loop instructions": len(inner),
    }


def assemble(path):
    """What `ptxas` says of a file's kernels. Mosaic GPU has asked it already."""
    if (report := path.with_suffix(".ptxas")).exists():
        return report.read_text()
    folders = find_spec("nvidia").submodule_search_locations
    ptxas = next(found for folder in folders for found in Path(folder).glob("*/bin/ptxas"))
    command = [ptxas, "-v", "-arch=sm_90a", "-o", path.with_suffix(".cubin"), path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stderr


def row(name, counts):
    unit, moved = counts["unit"], counts["bytes"]
    ceiling = f"{BANDWIDTH / moved:.1e} {unit}s/s" if moved else "any speed"
    each = "a pull" if unit == "pull" else "in all"
    loop = f"; {counts['loop instructions']} instructions in its loop" if counts["fused"] else ""
    return (
        f"{name}: {moved:.0f} bytes a {unit}, which allows {ceiling}; {counts['kernels']:.3g} "
        f"kernels and {counts['host reads']:.2g} host reads {each}; "
        f"{counts['registers']} registers, {counts['spills']} bytes spilt{loop}"
    )


def main():
    known = programs()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=", ".join(known))
    parser.add_argument("--json", action="store_true", help="print a line of JSON a program")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no program {sorted(unknown)[0]!r}: choose from {', '.join(known)}")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    device = topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology="1x1x1")
    # The library is told that it is on a GPU, and that the kernels need no trial there.
    with (
        mock.patch.object(jax, "default_backend", lambda: "gpu"),
        mock.patch.dict(os.environ, JAXBANDIT_FUSED="1"),
    ):
        for name in options.names or known:
            counts = count(device.devices[0], *known[name])
            print(json.dumps({name: counts}) if options.json else row(name, counts), flush=True)


if __name__ == "__main__":
    main()

"""Compile and assemble the main kernels for an NVIDIA GPU, on a machine that has none.

Run `python -m scripts.benchmarks.described_gpus sm_90 [PROGRAM ...]` from the repository's root. It
needs JAX's CUDA plugin and NVIDIA's assembler, which `scripts/check_gpus` installs. Nothing is run
or timed. XLA can describe only one kind of card in a process.
"""

import argparse
import json
import re
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxbandit as jb
from jaxbandit._src.kernels import gpu
from scripts.benchmarks.simulation import Chaser

#: Each one's name, multiprocessors, threads on each, and the shared memory of a block in KiB.
CARDS = {
    "sm_75": ("Tesla T4", 40, 1024, 64),
    "sm_80": ("NVIDIA A100", 108, 2048, 163),
    "sm_89": ("NVIDIA GeForce RTX 4090", 128, 1536, 99),
    "sm_90": ("NVIDIA H100", 132, 2048, 227),
}
DEVICES, INSTANCES, RUNS, ARMS = 4, 2**10, 2**10, 10
BEST = jb.BestArm(jb.Bernoulli())


def described(card):
    """A mesh of such cards. Sizes that only XLA's own tuning reads are the same for all."""
    name, cores, threads, shared = CARDS[card]
    description = f"""
    gpu_device_info {{
      cuda_compute_capability {{ major: {card[3]} minor: {card[4]} }}
      core_count: {cores} fpus_per_core: 64 clock_rate_ghz: 1.5
      threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: {threads}
      block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
      registers_per_block_limit: 65536 registers_per_core_limit: 65536
      shared_memory_per_block: 49152 shared_memory_per_block_optin: {shared << 10}
      shared_memory_per_core: {shared << 10} l2_cache_size: {4 << 20}
      device_memory_size: {16 << 30} memory_bandwidth: {10**12}
    }}
    platform_name: "CUDA" device_description_str: "{name}"
    dnn_version_info {{ major: 9 minor: 10 }}
    """
    found = topologies.get_topology_desc(
        card, "cuda", target_config=description, topology=f"1x1x{DEVICES}"
    )
    return Mesh(np.array(found.devices), ("instances",))


def runs_of(task, algorithm):
    options = {"budget": 1000, "num_runs": RUNS, "fused": True}
    return lambda means: jb.simulate(jax.random.key(0), task, means, algorithm, **options)


def solve(means):
    return jb.oracle(BEST, means, fused=True)


PROGRAMS = {
    "oracle": solve,
    "gradient": jax.grad(lambda means: solve(means).difficulty.sum()),
    "top-two": runs_of(BEST, jb.TopTwo(0.1)),
    "own-rule": runs_of(BEST, Chaser()),
    "apt": runs_of(jb.Thresholding(jb.Bernoulli(), 0.5), jb.APT()),
}


def inspect(card, mesh, function, dtype):
    """What XLA and the assembler make of a program whose instances are sharded over the mesh."""
    sharding = NamedSharding(mesh, PartitionSpec("instances"))
    means = jax.ShapeDtypeStruct((INSTANCES, ARMS), dtype, sharding=sharding)
    with (
        jax.enable_x64(dtype == "float64"),
        mock.patch.object(gpu, "launch", wraps=gpu.launch) as spy,
    ):
        text = jax.jit(function).lower(means).compile().as_text()
    (ptx, grid, *_), _ = spy.call_args
    report = assemble(card, ptx)
    return {
        "kernels": text.count(f'custom_call_target="{gpu.TARGET}"'),
        "instances a device": grid[0],
        "transfers": len(re.findall(r" (?:all-gather|all-to-all|collective-permute)\S*\(", text)),
        "registers": int(re.search(r"Used (\d+) registers", report)[1]),
        "bytes spilt": int(re.search(r"(\d+) bytes spill stores", report)[1]),
    }


def assemble(card, ptx):
    """What `ptxas` says of a kernel."""
    folders = find_spec("nvidia").submodule_search_locations
    ptxas = next(found for folder in folders for found in Path(folder).glob("*/bin/ptxas"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [ptxas, "-v", f"-arch={card}", "kernel.ptx"]
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True
        ).stderr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("card", choices=CARDS)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help=", ".join(PROGRAMS))
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"no program {sorted(unknown)[0]!r}: choose from {', '.join(PROGRAMS)}")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_compilation_cache_dir", None)
    mesh = described(options.card)
    for name in options.names or PROGRAMS:
        for dtype in ("float32", "float64"):
            found = inspect(options.card, mesh, PROGRAMS[name], dtype)
            print(json.dumps({"program": name, "type": dtype} | found), flush=True)


if __name__ == "__main__":
    main()

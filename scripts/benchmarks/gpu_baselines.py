"""Launchers of the hand-written CUDA kernels.

Each builds its kernel, puts inputs and outputs on the device, and returns a function that only
launches the kernel and waits. That function returns the outputs, which stay on the device.
"""

from pathlib import Path

import numpy as np

THREADS = 128


def compiler_options(num_arms):
    return ("--std=c++17", "--use_fast_math", f"-DARMS={num_arms}", f"-DTHREADS={THREADS}")


def _launcher(source, name, num_arms, size, inputs, outputs):
    """`outputs` come with values that no kernel writes, so that a missed element fails a check."""
    import cupy

    code = Path(__file__).with_name(source).read_text(encoding="utf-8")
    kernel = cupy.RawModule(code=code, options=compiler_options(num_arms)).get_function(name)
    inputs = [cupy.asarray(np.ascontiguousarray(x)) if np.ndim(x) else x for x in inputs]
    outputs = [cupy.asarray(x) for x in outputs]

    def launch():
        kernel((-(-size // THREADS),), (THREADS,), (np.int32(size), *inputs, *outputs))
        cupy.cuda.runtime.deviceSynchronize()
        return outputs

    return launch


def cuda_oracle(means):
    """Outputs: the weights, the rows (difficulty, lower, upper), and whether the bracket closed."""
    size, num_arms = means.shape
    if num_arms < 3:
        raise ValueError(f"the oracle's kernel needs at least 3 arms, got {num_arms}")
    summary = np.full((3, size), np.nan, means.dtype)
    outputs = [np.full(means.shape, np.nan, means.dtype), summary, np.zeros(size, bool)]
    return _launcher("oracle_kernel.cu", f"oracle_{means.dtype}", num_arms, size, [means], outputs)


def cuda_apt(seed, means, threshold, budget, num_runs):
    """Outputs: whether each run was wrong, and its counts."""
    if budget >= 2**16:
        raise ValueError(f"APT's kernel needs a budget below 65,536, got {budget}")
    edges = (np.asarray(means, float) * 2**32).astype(np.uint32)
    inputs = [np.uint32(seed), np.int32(budget), np.float32(threshold), edges]
    return _simulator("apt", len(means), num_runs, inputs)


def cuda_successive_rejects(seed, means, pulls, num_runs):
    """Outputs as `cuda_apt`. `pulls` is each survivor's total by the end of each phase."""
    from scripts.benchmarks.simulation_baselines import _alias_tables

    num_arms, fresh = len(means), np.diff(pulls, prepend=0)
    if fresh.max() > 255:
        raise ValueError(f"a phase of the kernel has at most 255 pulls an arm, got {fresh.max()}")
    tables = np.zeros((num_arms - 1, num_arms, 256), np.uint32)
    widths = np.zeros(num_arms - 1, np.int32)
    for phase, count in enumerate(fresh):
        widths[phase], edges, values = _alias_tables(count, np.asarray(means, float))
        cells = (edges >> 8 << 8) | values[::2].astype(np.uint32)
        tables[phase, :, : 2 ** widths[phase]] = cells.reshape(num_arms, -1)
    best = np.int32(np.argmax(means))
    inputs = [np.uint32(seed), best, np.asarray(pulls, np.int32), widths, tables]
    return _simulator("successive_rejects", num_arms, num_runs, inputs)


def _simulator(name, num_arms, num_runs, inputs):
    if num_arms > 32:
        raise ValueError(f"the kernel of {name} takes at most 32 arms, got {num_arms}")
    outputs = [np.ones(num_runs, bool), np.full((num_runs, num_arms), -(2**31), np.int32)]
    return _launcher("simulation_kernels.cu", name, num_arms, num_runs, inputs, outputs)

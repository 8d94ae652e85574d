"""The commands on a back end without float64, for which a second CPU device stands in."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from jaxbandit.sweeps import load_sweep

# Device 0 plays the TPU, and device 1 the host's CPU. It prints where each solve's result lies.
PROGRAM = """
import sys, jax
from jaxbandit._src.experiments import solving
from jaxbandit._src.sweeps import shards
from jaxbandit.cli import main

accelerator, host = jax.local_devices()
jax.default_backend = lambda: "tpu"
jax.local_devices = lambda backend=None: [host if backend == "cpu" else accelerator]

def watch(module, name):
    def watched(*arguments, compute=getattr(module, name), **options):
        result = compute(*arguments, **options)
        (device,) = {device for leaf in jax.tree.leaves(result) for device in leaf.devices()}
        print("host" if device == host else "accelerator", jax.config.jax_enable_x64)
        return result
    setattr(module, name, watched)

watch(solving, "oracle")
watch(shards, "_sharded")
for line in sys.argv[1:]:
    assert main(line.split()) == 0
    jax.config.update("jax_default_device", None)
"""


@pytest.mark.slow
def test_float64_goes_to_the_host_and_float32_stays_on_the_accelerator(tmp_path):
    task = "--task thresholding --threshold 0"
    lines = [
        f"oracle 1e-30 {task} --out oracle.json",
        f"sweep --random 1 --arms 2 {task} --out double",
        f"sweep --random 1 --arms 2 {task} --out single --dtype float32",
    ]
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", PROGRAM, *lines],
        cwd=tmp_path,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    places = [line for line in done.stdout.splitlines() if line.endswith(("True", "False"))]
    assert places == ["host True", "host True", "accelerator False"]
    assert done.stderr.count("The tpu back end has no float64") == 2
    (group,) = json.loads((tmp_path / "oracle.json").read_text())
    assert group["difficulty"] == pytest.approx(2e60, rel=1e-12)
    for name, dtype, rtol in (("double", np.float64, 1e-13), ("single", np.float32, 1e-5)):
        rows = load_sweep(tmp_path / name)
        assert rows["difficulty"].dtype == dtype
        np.testing.assert_allclose(rows["difficulty"], (2 / rows["means"] ** 2).sum(-1), rtol)

"""Pin the code as it is now: `python -m tests.release.record VERSION`. Never edit what it wrote."""

import importlib
import json
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

import jax

import jaxbandit as jb
from jaxbandit import sweeps
from scripts.run_examples import BLOCK, PAGES
from tests.release import surface


def public_paths():
    paths = set()
    modules = (found.name for found in pkgutil.iter_modules(jb.__path__, "jaxbandit."))
    for name in ["jaxbandit", *(name for name in modules if "._" not in name)]:
        names = getattr(importlib.import_module(name), "__all__", ())
        paths |= {f"{name}.{each}" for each in names}
    return sorted(paths)


def record(folder):
    (folder / "examples").mkdir(parents=True)
    for page in PAGES:
        if blocks := BLOCK.findall(page.read_text()):
            text = "\n".join(f"```python\n{block}```\n" for block in blocks)
            (folder / "examples" / page.name).write_text(text)

    task = jb.BestArm(jb.Bernoulli())
    bound = jb.ratio_lower_bound(task, [0.5, 0.4], [[0.1, 0.8], [0.45, 0.9]])
    (folder / "certificate.json").write_text(json.dumps(bound.certificate(), indent=1) + "\n")
    for name in surface.SWEEPS:
        sweeps.sweep(*surface.sweep_arguments(name), folder / f"sweep-{name}", chunk_size=2)
        (folder / f"sweep-{name}" / ".lock").unlink()

    outputs = {}
    for call in surface.CALLS:
        with tempfile.TemporaryDirectory() as scratch:
            outputs[call] = sorted(surface.keys(surface.output(call, folder, scratch)))
    parts = {
        "names": {path: surface.describe(surface.resolve(path)) for path in public_paths()},
        "flags": {command: surface.flags(command) for command in surface.COMMANDS},
        "outputs": outputs,
    }
    for name, part in parts.items():
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    os.environ["COLUMNS"] = "200"
    jax.config.update("jax_enable_x64", True)
    record(Path(__file__).parent / sys.argv[1])

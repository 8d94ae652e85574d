"""A graph as a kernel for an NVIDIA GPU: the CPU's IR at one lane, with a thread an item."""

import json
import math
import re
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from jaxbandit._src.kernels.arrays import Entries
from jaxbandit._src.kernels.items import Items, Tiling
from jaxbandit._src.kernels.machine_code import (
    Processor,
    digest_of,
    parsed,
    remembered,
    target_machine,
)
from jaxbandit._src.kernels.schedule import Schedule

#: The driver compiles PTX for this or any later card, and no step needs more than it has.
_OLDEST_CARD = Processor("nvptx64-nvidia-cuda", "sm_60")
#: In a block: four warps.
_THREADS = 128
#: XLA's own call of a kernel given as PTX.
TARGET = "__gpu$xla.gpu.ptx"
_NARROW_EXTREME = re.compile(r"\b(min|max)\.([su])16\s+(%\w+), (\S+), (\S+);")


def module(outputs: Sequence[Entries], schedule: Schedule, tiling: Tiling) -> str:
    """The IR of a kernel. Its float32 denormals are flushed, as a CPU's are."""
    items = Items(outputs, schedule, tiling, lambda _, index: f"%buffer{index}")
    writer, add = items.writer, items.writer.add
    block, thread = (
        add(f"zext i32 {add(f'call i32 @llvm.nvvm.read.ptx.sreg.{name}.x()')} to i64")
        for name in ("ctaid", "tid")
    )
    item = add(f"add i64 {add(f'mul i64 {block}, {_THREADS}')}, {thread}")
    inside = add(f"icmp ult i64 {item}, {items.product(items.lengths)}")
    writer.lines.append(f"br i1 {inside}, label %item, label %done")
    writer.begin("item")
    items.work_on(item, item)
    writer.lines += ["br label %done", "done:", "ret void"]
    for name in ("ctaid", "tid"):
        writer.declarations[f"declare i32 @llvm.nvvm.read.ptx.sreg.{name}.x()"] = None
    buffers = ", ".join(f"ptr noalias {name}" for name in items.buffers)
    flush = '"denormal-fp-math-f32"="preserve-sign,preserve-sign"'
    return items.text(f"define ptx_kernel void @kernel({buffers}) nounwind {flush}")


def ptx_of(text: str) -> str:
    """Compile a `module`."""

    def assemble() -> bytes:
        machine = target_machine(_OLDEST_CARD)
        return machine.emit_assembly(parsed(text, _OLDEST_CARD, machine)).encode()

    return _with_wide_extremes(remembered(digest_of(text, _OLDEST_CARD), assemble).decode())


def _with_wide_extremes(ptx: str) -> str:
    """Take the minima and maxima of 16-bit integers, and so of 8-bit ones, in 32 bits.

    On an H100, CUDA 13.0 gets `min(x, 3) == 3` wrong in 16 bits. Widening them in the IR would not
    help, since LLVM narrows what it can.
    """
    wide = (
        r"{ .reg .b32 left, right; cvt.\g<2>32.\g<2>16 left, \4; cvt.\g<2>32.\g<2>16 right, \5; "
        r"\1.\g<2>32 left, left, right; cvt.u16.u32 \3, left; }"
    )
    return _NARROW_EXTREME.sub(wide, ptx)


def launch(
    ptx: str,
    grid: Sequence[int],
    operands: Sequence[Array],
    results: Sequence[jax.ShapeDtypeStruct],
) -> Sequence[Array]:
    """Call a compiled kernel on a grid of items."""
    settings = {
        "name": "kernel",
        "kernel_type": "ptx",
        "kernel_data": ptx.replace("\t", " "),
        "shared_mem_bytes": 0,
        "output_indices": [1 + len(operands) + index for index in range(len(results))],
        "grid_x": -(-math.prod(grid) // _THREADS),
        "block_x": _THREADS,
    } | dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
    text = ", ".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())
    call = jax.ffi.ffi_call(
        TARGET, results, custom_call_api_version=2, legacy_backend_config=f"{{{text}}}"
    )
    return call(np.array([*grid, 0], np.uint32), *operands)

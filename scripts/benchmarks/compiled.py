"""What a program that XLA has compiled for a GPU launches and moves, read from its text."""

import math
import re
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(
    r"^\s*(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)$", re.MULTILINE
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}


class Work(NamedTuple):
    """Each kernel is taken to read all of its operands once, and to write all of its results."""

    kernels: int = 0
    bytes: int = 0
    host_reads: int = 0

    def plus(self, other, times=1):
        return Work(*(own + times * more for own, more in zip(self, other, strict=True)))


def work_of(text, trips):
    """The whole program's work, if each loop of unknown length makes so many `trips`."""
    found = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in found}

    def work(computation):
        sizes, total = {}, Work()
        for name, shape, operation, operands, rest in _INSTRUCTION.findall(bodies[computation]):
            sizes[name] = _bytes(shape)
            if operation == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                body, test = (
                    re.search(rf"{part}=%([\w.-]+)", rest)[1] for part in ("body", "condition")
                )
                trip = work(body) if known else work(body).plus(work(test)).plus(Work(host_reads=1))
                total = total.plus(trip, int(known[1]) if known else trips)
            elif operation in ("conditional", "call"):
                called = (work(each) for each in re.findall(r"%([\w.-]+)", rest) if each in bodies)
                total = total.plus(max(called, key=lambda each: each.bytes))
                total = total.plus(Work(host_reads=operation == "conditional"))
            elif operation not in _FREE:
                read = sum(sizes[each] for each in set(re.findall(r"%([\w.-]+)", operands)))
                total = total.plus(Work(1, read + sizes[name]))
        return total

    return work(next(name for entry, name, _ in found if entry))


def _bytes(shape):
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, lengths.split(","))))
        for bits, lengths in _ARRAY.findall(shape)
    )


def loop_instructions(ptx):
    """The instructions of a kernel that lie between a label and a branch back to it."""
    lines = [re.sub(r"^@!?%\w+ ", "", line.strip()) for line in ptx.splitlines()]
    inside = set()
    for end, line in enumerate(lines):
        if line.startswith("bra") and (label := line.split()[-1].replace(";", ":")) in lines[:end]:
            inside.update(range(lines.index(label), end + 1))
    return [lines[at] for at in sorted(inside) if re.match(r"[a-z].*;", lines[at])]

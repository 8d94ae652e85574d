"""What commands print and save."""

import math
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from jaxbandit._src.cli.messages import InputError, inert, note
from jaxbandit.tables import to_csv, to_json, write_text

_PIPE_WIDTH = 200
_PROBLEMS_SHOWN = 10


def check_out(
    out: Path | None,
    *inputs: Path | None,
    suffixes: Sequence[str] = (".csv", ".json"),
    option: str = "--out",
) -> None:
    """Refuse a destination that cannot be written or is an input. Call it before the work."""
    if out is None:
        return
    if out.suffix.lower() not in suffixes:
        raise InputError(f"{option} {out}: the name must end in {' or '.join(suffixes)}")
    if not out.parent.is_dir():
        raise InputError(f"{option} {out}: there is no folder {out.parent}")
    if out.exists() and not out.is_file():
        raise InputError(f"{option} {out} is not a file")
    if not all(os.access(path, os.W_OK) for path in (out.parent, out) if path.exists()):
        raise InputError(f"{option} {out}: no permission to write there")
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{option} {out} would overwrite the input; choose another name")


def save(out: Path, document: Any, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write `document` to a .json file or `rows` to a .csv file, whole or not at all."""
    write_text(out, to_json(document) if out.suffix.lower() == ".json" else to_csv(rows))
    note(f"Wrote {out}")


def print_json(document: Any) -> None:
    """Print strict JSON, with null for NaN and infinities."""
    sys.stdout.write(to_json(document))
    sys.stdout.flush()


def say(lines: Iterable[str], *, as_json: bool = False) -> None:
    """Print remarks on a result: beside the table, or on standard error to keep JSON whole."""
    for line in lines:
        print(inert(line), file=sys.stderr if as_json else sys.stdout)


def note_problems(records: Iterable[Mapping[str, Any]]) -> None:
    """Say on standard error why the first few groups that have a problem have it."""
    failed = (record for record in records if record["problem"])
    lines = list({f"group {r['group']!r}: {r['status']}: {r['problem']}": None for r in failed})
    for line in lines[:_PROBLEMS_SHOWN]:
        note(line)
    if len(lines) > _PROBLEMS_SHOWN:
        note(f"... and {len(lines) - _PROBLEMS_SHOWN:,} more; --out or --json has them all")


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, left: Collection[str] = ()
) -> None:
    """Print cells as plain text. The columns named in `left` hold words, the others numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        words = name in left
        table.add_column(Text(name), justify="left" if words else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(inert(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def figure(value: float, digits: int = 4) -> str:
    """A number for a table, to so many significant digits."""
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def probability(logarithm: float, digits: int = 4) -> str:
    """`figure(exp(logarithm))`, also below the least float."""
    if not -math.inf < logarithm < -700:
        return figure(math.exp(logarithm), digits)
    power, fraction = divmod(logarithm / math.log(10), 1)
    mantissa, carry = f"{10**fraction:.{digits - 1}e}".split("e")
    return f"{float(mantissa):g}e{int(power) + int(carry)}"


def shorten(label: str, width: int = 24) -> str:
    """A label that fits in a table's cell."""
    return label if len(label) <= width else label[: width - 3] + "..."

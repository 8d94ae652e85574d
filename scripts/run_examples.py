"""Run the Python blocks of the README and of the manual: each page in order, in its own process.

A text block right after a Python block is what that block must print, apart from spacing. Whole
numbers must be equal. Others may be off by one in the last digit shown, or by a millionth, since
float32 rounds differently on different processors.

Warnings are errors, unless that text shows them, as in "UserWarning: the message".
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
_EXAMPLE = re.compile(BLOCK.pattern + r"(?:\s*^(```text\n)(.*?)^```)?", BLOCK.flags)
_NUMBER = re.compile(r"(\d+\.?\d*(?:e[+-]?\d+)?)")
_RELATIVE_TOLERANCE = Decimal("1e-6")
_SEPARATOR = "\f"
_PRELUDE = f"""
def _next_block(warns):
    import warnings

    print({_SEPARATOR!r})
    warnings.simplefilter("always" if warns else "error")
    warnings.showwarning = lambda message, kind, *_: print(kind.__name__ + ":", message)
"""


def matches(printed: str, shown: str) -> bool:
    """Whether the output is what the page shows."""
    ours, theirs = _NUMBER.split(printed), _NUMBER.split(shown)
    words = [["".join(text.split()) for text in parts[::2]] for parts in (ours, theirs)]
    return words[0] == words[1] and all(map(_close, ours[1::2], theirs[1::2]))


def _close(printed: str, shown: str) -> bool:
    value = Decimal(shown)
    last_digit = Decimal(1).scaleb(int(value.as_tuple().exponent))
    tolerance = 0 if shown.isdigit() else max(last_digit, value * _RELATIVE_TOLERANCE)
    return abs(Decimal(printed) - value) <= tolerance


def run(page: Path) -> bool:
    """Whether a page's examples run and print what it shows. Their files are thrown away."""
    examples = _EXAMPLE.findall(page.read_text(encoding="utf-8"))
    if not examples:
        return True
    blocks = (f"_next_block({'Warning: ' in shown})\n{code}" for code, _, shown in examples)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-X", "utf8", "-c", "\n".join([_PRELUDE, *blocks])]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, encoding="utf-8", check=False
        )
    if done.returncode:
        problems = [f"it ended with the code {done.returncode}:\n{done.stderr}"]
    else:
        outputs = zip(examples, done.stdout.split(_SEPARATOR)[1:], strict=True)
        problems = [
            f"block {number} printed{printed}but the page shows\n{shown}"
            for number, ((_, has_text, shown), printed) in enumerate(outputs, start=1)
            if has_text and not matches(printed, shown)
        ]
    verdict = "\n".join(["failed", *problems]) if problems else "ok"
    print(f"{page.name}, {len(examples)} blocks: {verdict}", flush=True)
    return not problems


if __name__ == "__main__":
    pages = [*map(Path, sys.argv[1:])] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    with ThreadPoolExecutor(2) as pool:
        sys.exit(0 if all(list(pool.map(run, pages))) else 1)

"""Run the Python blocks of the README and of the manual: each page in order, in its own process."""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run(page):
    """Whether a page's examples run. Their files go to a temporary folder."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    if not blocks:
        return True
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", "\n".join(blocks)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    verdict = f"failed\n{done.stderr}" if done.returncode else "ok"
    print(f"{page.name}, {len(blocks)} blocks: {verdict}", flush=True)
    return done.returncode == 0


if __name__ == "__main__":
    pages = [*map(Path, sys.argv[1:])] or [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    with ThreadPoolExecutor(2) as pool:
        sys.exit(0 if all(list(pool.map(run, pages))) else 1)

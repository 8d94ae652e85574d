"""Execute the notebooks from top to bottom, and print each one's time.

python scripts/run_notebooks.py --quick      # at a reduced size, changing no file
python scripts/run_notebooks.py --write      # at full size, storing the outputs
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, CellTimeoutError, DeadKernelError
from traitlets.config import Config

from jaxbandit.tables import write_text

FOLDER = Path(__file__).resolve().parents[1] / "notebooks"
SECONDS_A_CELL = 600


def run(path: Path, *, quick: bool, write: bool) -> str | None:
    """Execute one notebook, and say what went wrong, if anything did."""
    notebook = nbformat.read(path, as_version=4)
    # The caller's own backend would keep the figures out of the notebook.
    settings = {"JAXBANDIT_QUICK": str(int(quick)), "MPLBACKEND": "inline"}
    try:
        with tempfile.TemporaryDirectory() as folder:
            # The kernel then opens no network port. Windows has no such sockets.
            private = {"transport": "ipc", "ip": f"{folder}/kernel"} if os.name == "posix" else {}
            NotebookClient(
                notebook,
                config=Config(KernelManager=private),
                timeout=SECONDS_A_CELL,
                record_timing=False,
                coalesce_streams=True,
            ).execute(cwd=str(path.parent), env=os.environ | settings)
    except (CellExecutionError, CellTimeoutError, DeadKernelError) as error:
        return str(error)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    if warnings := "".join(output.text for output in outputs if output.get("name") == "stderr"):
        if write:
            return f"it was not stored, since it wrote to standard error:\n{warnings}"
        print(warnings, file=sys.stderr)
    if write:
        notebook.metadata.language_info = {"name": "python"}
        write_text(path, nbformat.writes(notebook) + "\n")
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of notebooks/")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="run at a reduced size")
    mode.add_argument("--write", action="store_true", help="store the outputs in the files")
    arguments = parser.parse_args()
    paths = arguments.notebooks or sorted(FOLDER.glob("*.ipynb"))
    if missing := [path for path in paths if not path.is_file()]:
        parser.error(f"there is no notebook {missing[0]}")
    failed = False
    for path in paths:
        start = time.perf_counter()
        problem = run(path, quick=arguments.quick, write=arguments.write)
        verdict = "ok" if problem is None else f"FAILED: {problem}"
        print(f"{path.name:40} {time.perf_counter() - start:6.1f} s  {verdict}", flush=True)
        failed |= problem is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

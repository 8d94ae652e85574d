"""Keeping compiled programs between commands, in JAX's persistent compilation cache.

Only speed depends on it, so whatever goes wrong with it passes in silence.
"""

import contextlib
import hashlib
import itertools
import os
import platform
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

#: A command begins by deleting the programs used longest ago, until the rest fit in this.
MOST_BYTES = 256 * 2**20

_CPU_INFO = Path("/proc/cpuinfo")
# What Linux calls a processor's model and instruction sets, on x86 and on Arm.
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "CPU part", "Features")
#: How JAX warns of an entry, with the name of its function.
CACHE_COMPLAINT = r"Error (reading|writing) persistent compilation cache entry for '([^']*)'"


def set_up_cache(*, wanted: bool) -> None:
    """Configure JAX for the rest of the process. A cache of the user's own stays as they set it."""
    if not wanted:
        jax.config.update("jax_enable_compilation_cache", False)
    settings = jax.config.values
    own = settings["jax_compilation_cache_dir"] is not None
    if own or not settings["jax_enable_compilation_cache"] or not (folder := open_folder()):
        return
    trim(folder.parent, MOST_BYTES)
    _mend_silently(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    # XLA writes these itself, and fails the compilation where it cannot.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)  # Small ones add up.


def open_folder() -> Path | None:
    """The folder for this kind of processor, made if need be, or None if there is no safe one."""
    try:
        root = Path(platformdirs.user_cache_dir("jaxbandit", appauthor=False))
        if not root.is_absolute() or _is_a_guest(root):  # With no home, it begins with "~".
            return None
        root.parent.mkdir(mode=0o700, exist_ok=True)  # But never a missing home.
        for folder in (root, root / processor_name()):
            folder.mkdir(mode=0o700, exist_ok=True)
            if not _is_private(folder):
                return None
    except (OSError, RuntimeError):
        return None
    return folder


def processor_name() -> str:
    """Programs are machine code, and machines that share a home may not run each other's."""
    lines = []
    with contextlib.suppress(OSError), _CPU_INFO.open(errors="replace") as file:
        first = itertools.takewhile(str.strip, file)
        lines = [line for line in first if line.partition(":")[0].strip() in _CPU_FIELDS]
    digest = hashlib.sha256(os.fsencode("".join(lines) or platform.node())).hexdigest()
    return f"{platform.machine()}-{digest[:16]}"


def trim(root: Path, most_bytes: int) -> None:
    """Keep the programs used last. JAX's own limit would lock and list the folder at each one."""
    entries = []
    with contextlib.suppress(OSError):
        for path in root.glob("*/*-cache"):
            with contextlib.suppress(OSError):  # Another command may be trimming too.
                found = path.stat()
                entries.append((max(found.st_atime, found.st_mtime), found.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def _is_a_guest(root: Path) -> bool:
    """Under `sudo` the home may be another's, who could not use what was made there."""
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        return False
    return next(folder for folder in root.parents if folder.exists()).stat().st_uid != 0


def _is_private(folder: Path) -> bool:
    """Whoever can write a program there can have it run."""
    found = folder.stat()
    return not hasattr(os, "geteuid") or (found.st_uid == os.geteuid() and not found.st_mode & 0o22)


def _mend_silently(folder: Path) -> None:
    """JAX warns of an entry that it cannot read and compiles again, but never overwrites one."""
    show = warnings.showwarning

    def intercept(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (complaint := re.match(CACHE_COMPLAINT, str(message))):
            show(message, *details, **named)
        elif complaint[1] == "reading":
            with contextlib.suppress(OSError):
                for path in folder.iterdir():  # The warning names the function, not the entry.
                    if path.name.startswith(f"{complaint[2]}-"):
                        path.unlink(missing_ok=True)

    warnings.filterwarnings("always", CACHE_COMPLAINT)
    warnings.showwarning = intercept

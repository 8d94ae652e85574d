"""The reference files, tasks built from their spelling, and a pretended back end."""

import contextlib
import json
from pathlib import Path
from unittest import mock

import jax

from jaxbandit.families import FAMILIES
from jaxbandit.tasks import TASKS, Linear

ROOT = Path(__file__).parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"
#: Part of what `jit` remembers a trace by, which the default back end is not.
_pretended = jax.make_user_context(None)


def reference(name):
    """The contents of tests/reference/NAME.json."""
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def task_of(case):
    """The task of a reference case."""
    family, task = dict(case["family"]), dict(case["task"])
    task = TASKS[task.pop("name")](FAMILIES[family.pop("name")](**family), **task)
    return Linear(task, case["features"], case.get("targets")) if "features" in case else task


@contextlib.contextmanager
def as_backend(name):
    """Trace what that back end would. No trace is shared with the tests that see another."""
    with mock.patch.object(jax, "default_backend", lambda: name), _pretended(name):
        yield

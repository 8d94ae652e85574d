"""What the commands print must not depend on the machine's speed."""

import pytest

from jaxbandit._src.core import progress


@pytest.fixture(autouse=True)
def no_plain_lines_of_progress(monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_WAIT", 24 * 3600)

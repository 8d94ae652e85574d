"""The examples of the README, the manual and the notebooks run, and print what they show."""

import re
import subprocess
import sys

import pytest

from scripts import run_examples
from tests.helpers import ROOT

WITH_SLOW_EXAMPLES = [
    page for page in run_examples.PAGES if "<!-- slow -->" in page.read_text(encoding="utf-8")
]


@pytest.fixture(autouse=True)
def compiled_as_for_a_user(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")


@pytest.mark.full  # CI runs it with the manual's examples.
def test_the_readme():
    assert "```text" in (ROOT / "README.md").read_text(encoding="utf-8")
    assert run_examples.run(ROOT / "README.md")


@pytest.mark.full
@pytest.mark.parametrize("page", WITH_SLOW_EXAMPLES, ids=lambda page: page.stem)
def test_the_slow_examples(page):
    assert run_examples.run(page, full=True)


@pytest.mark.full
@pytest.mark.parametrize(
    "notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)
def test_the_notebooks(notebook):
    script = ROOT / "scripts" / "run_notebooks.py"
    subprocess.run([sys.executable, script, "--quick", notebook], check=True)


def test_the_readmes_links_lead_somewhere():
    """MkDocs checks those of the manual."""
    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert links
    for file, anchor in links:
        path = ROOT / (file or "README.md")
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("folder", ["docs", "docs/proofs"])
def test_the_first_page_lists_every_other(folder):
    index = (ROOT / folder / "index.md").read_text(encoding="utf-8")
    pages = {page.name for page in (ROOT / folder).glob("*.md")}
    assert {name for name in pages if f"]({name})" not in index} == {"index.md"}

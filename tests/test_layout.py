"""The package keeps to the layers that docs/architecture.md lists."""

import re

import jaxbandit as jb
from tests.helpers import ROOT

PACKAGE = ROOT / "jaxbandit"


def layers():
    """Each package or module's row in the table, counted from the top."""
    table = (ROOT / "docs" / "architecture.md").read_text().split("## ")[1]
    cells = re.findall(r"^\| (`.*?`) \|", table, re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)`", cell)}


def test_imports_go_one_way():
    rows = layers()

    def row(name):
        return len(rows) if name.startswith("_") else rows[name]

    for path in PACKAGE.rglob("*.py"):
        owner = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if not owner.startswith("__"):
            for imported in re.findall(r"^ *from jaxbandit\.(\w+)", path.read_text(), re.MULTILINE):
                assert row(imported) >= row(owner), f"{path} imports {imported}"


def test_no_public_name_hides_a_module():
    assert not {path.stem for path in PACKAGE.iterdir()} & set(jb.__all__)


def test_the_api_reference_lists_every_top_level_name():
    listed = re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    assert not set(jb.__all__) - set(listed)

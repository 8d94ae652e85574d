"""The API reference is up to date, and says what the imported code says."""

import enum
import inspect
import pkgutil
import re

import pytest

import jaxbandit as jb
from scripts import write_api_reference as reference
from tests.helpers import ROOT


def test_the_reference_is_up_to_date():
    files = [ROOT / "docs" / "api.md", *(ROOT / "docs" / "api").iterdir()]
    stored, fresh = {file: file.read_text(encoding="utf-8") for file in files}, reference.pages()
    stale = [file.name for file in stored | fresh if stored.get(file) != fresh.get(file)]
    assert not stale, f"Run `scripts/run {reference.COMMAND}`"


def test_it_lists_every_top_level_name():
    listed = re.findall(r"\*\*\[`(\w+)`\]", reference.pages()[ROOT / "docs" / "api.md"])
    assert sorted(listed) == sorted(jb.__all__)


def test_the_arguments_are_those_that_python_sees():
    checked = 0
    for name, (_, module) in reference.public_names().items():
        value = pkgutil.resolve_name(f"{module}.{name}")
        is_class = inspect.isclass(value) and not issubclass(value, Exception | enum.Enum)
        if is_class or inspect.isfunction(value):
            seen = inspect.signature(value).parameters.values()
            bare = [
                each.replace(
                    annotation=each.empty, default=each.empty if each.default is each.empty else 0
                )
                for each in seen
            ]
            written = [
                text.split(":")[0].split(" = ")[0] + ("=0" if " = " in text else "")
                for text in reference.arguments(reference.find(module, name))
            ]
            assert f"({', '.join(written)})" == str(inspect.Signature(bare)), name
            checked += 1
    assert checked > 150


def test_a_module_without_a_page_is_refused(monkeypatch):
    others = [page for page in reference.PAGES if page.file != "plots"]
    monkeypatch.setattr(reference, "PAGES", others)
    with pytest.raises(LookupError, match=r"jaxbandit\.plots has no page"):
        reference.pages()


def test_the_sections_of_a_docstring():
    docstring = "Add.\n\nArgs:\n    x: one\n        number: any.\n\nReturns:\n    A sum.\n\nMore."
    paragraphs = ["Add.", "**Arguments:**", "- `x`: one\n  number: any.", "**Returns:** A sum."]
    assert list(filter(None, reference.markdown(docstring))) == [*paragraphs, "More."]

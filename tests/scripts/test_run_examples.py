"""The script that holds the manual's examples to their printed output."""

import importlib.metadata

import pytest

from scripts.run_examples import matches, run

VERSION = importlib.metadata.version("jaxbandit")
WARN = "import warnings; warnings.warn('careful')"


@pytest.mark.parametrize(
    ("printed", "shown", "same"),
    [
        ("H [987.517,  2]\n", "H [987.516, 2]", True),
        ("987.518", "987.516", False),
        ("2.1e-04", "2.0e-04", True),
        ("2.0e-05", "2.0e-04", False),
        ("0.50000006", "0.50000000", True),
        ("0.500001", "0.50000000", False),
        ("380", "379", False),
        ("-0.5", "0.5", False),
        ("nan", "0.5", False),
        ("1 2", "1", False),
        ("tied", "converged", False),
        ("1\n2\n3\n", "1\n2\n...\n", True),
        ("1\n4\n3\n", "1\n2\n...\n", False),
        ("1\n2\n3\n", "1\n2\n", False),
    ],
)
def test_numbers_match_to_the_digits_shown(printed, shown, same):
    assert matches(printed, shown) == same


@pytest.mark.parametrize(
    ("code", "shown", "passes"),
    [
        ("print(x + 1)", "3\n", True),
        ("print(x + 2)", "3\n", False),
        ("print(x)", "", False),
        ("print(x)", None, False),
        ("x + 1", None, True),
        ("1 / 0", None, False),
        (WARN, None, False),
        (WARN, "UserWarning: careful\n", True),
        ("pass", "UserWarning: careful\n", False),
    ],
)
def test_a_page_fails_on_a_wrong_output_or_an_unexpected_warning(tmp_path, code, shown, passes):
    first = "```python\nx = 2\n```\n\nWords.\n\n```text\nno output\n```\n"
    text = "" if shown is None else f"\n```text\n{shown}```\n"
    (page := tmp_path / "page.md").write_text(f"{first}\n```python\n{code}\n```\n{text}")
    assert run(page) == passes


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        (f"```console\n$ jaxbandit --version\njaxbandit {VERSION}\n```", True),
        ("```console\n$ jaxbandit --version\njaxbandit\n```", False),
        ("```console\n$ jaxbandit --no-such-option\n\n...\n```", False),
        ("```console\n$ echo --version\nnothing checks this\n```", False),
        ("```console\nno command\n```", False),
        ("```console\n$ pip install .\n```", True),
        ("```py\nx = 1\n```", False),
        ("```csv\na,b\n```", False),
        ("`t.csv`:\n```csv\na,b\n```\n```python\nimport os\nos.stat('t.csv')\n```", True),
    ],
)
def test_commands_tables_and_blocks_that_nothing_would_check(tmp_path, text, passes):
    (page := tmp_path / "page.md").write_text(text)
    assert run(page) == passes


def test_a_slow_block_runs_only_if_asked_for(tmp_path):
    (page := tmp_path / "page.md").write_text("<!-- slow -->\n\n```python\nprint(1)\n```\n")
    assert run(page)
    assert not run(page, full=True)
    assert run(page, full=True, compare=False)

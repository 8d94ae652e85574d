"""The script that holds the manual's examples to their printed output."""

import pytest

from scripts.run_examples import matches, run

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
        ("print(x)", None, True),
        ("1 / 0", None, False),
        (WARN, None, False),
        (WARN, "UserWarning: careful\n", True),
        ("pass", "UserWarning: careful\n", False),
    ],
)
def test_a_page_fails_on_a_wrong_output_or_an_unexpected_warning(tmp_path, code, shown, passes):
    first = "```python\nx = 2\nprint('unchecked')\n```\n\nWords.\n\n```text\nno output\n```\n"
    text = "" if shown is None else f"\n```text\n{shown}```\n"
    (page := tmp_path / "page.md").write_text(f"{first}\n```python\n{code}\n```\n{text}")
    assert run(page) == passes

"""Lists of numbers as people type them: 0.5 0.4, 0.5,0.4 or [0.5, -0.4]."""

import itertools
import math
import re
import reprlib
from collections.abc import Sequence

import numpy as np

from jaxbandit._src.cli.messages import InputError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_REPLACE_BARE_MEANS = ("--mean", "--successes", "--trials")


def is_list(text: str) -> bool:
    """Whether the text is one or more numbers, rather than the name of a file or a column."""
    items = _items(text)
    return bool(items) and all(map(_NUMBER.fullmatch, items))


def parse_list(text: str, name: str) -> np.ndarray:
    """The finite numbers in the text. `name` is the option to blame."""
    text, items = text.strip(), _items(text)
    if not items:
        raise InputError(f"{name}: no numbers were given")
    for item in items:
        if not _NUMBER.fullmatch(item) or not math.isfinite(float(item)):
            raise InputError(f"{name}: {reprlib.repr(item)} is not a finite number")
    mixed = re.search(r"\d,\d", text) and re.search(r"[\s;]", text) and "." not in text
    if mixed or re.search(r"\d,0\d", text):
        raise InputError(
            f"{name}: {reprlib.repr(text)} is ambiguous. Commas separate numbers here, "
            "so write decimals with a point and thousands with no mark"
        )
    if re.search(r",\s*,", text):
        raise InputError(f"{name}: a number is missing between two commas")
    return np.array([float(item) for item in items])


def parse_mean_range(text: str | None) -> tuple[float, float] | None:
    """The two numbers of --mean-range, if it was given."""
    if text is None:
        return None
    if len(numbers := parse_list(text, "--mean-range").tolist()) != 2:
        raise InputError(f"--mean-range takes two numbers, got {len(numbers)}")
    return numbers[0], numbers[1]


def keep_lists_together(arguments: Sequence[str]) -> list[str]:
    """Rewrite the arguments so that the parser reads lists and negative numbers as meant.

    Once the means have been given, the numbers after an option all belong to it: otherwise
    `0.5 0.4 --variance 1 2` would have a third arm of mean 2.
    """
    split: list[str] = []
    for argument in arguments:
        name, _, value = argument.partition("=")
        split += [name, value] if name.startswith("--") and is_list(value) else [argument]
    result: list[str] = []
    means_given = False
    for numeric, run in itertools.groupby(split, is_list):
        words = list(run)
        if numeric:
            option = result[-1] if result and result[-1].startswith("--") else None
            spaced_normal = option == "--normal" and len(_items(words[0])) == 1
            if option and (means_given or spaced_normal or option in _REPLACE_BARE_MEANS):
                words = [" ".join(words)]
            means_given |= option in (None, *_REPLACE_BARE_MEANS) or len(words) > 1
            # A leading space keeps -0.5 from being taken for an option.
            words = [f" {word}" if word.startswith("-") else word for word in words]
        result += words
    return result


def _items(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text.replace("\u2212", "-").strip().strip("[]()"))

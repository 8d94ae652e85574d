"""Lists of numbers among a command's arguments."""

import itertools
from collections.abc import Sequence

from jaxbandit._src.core.validation import InputError
from jaxbandit._src.experiments.data.lists import is_list, list_items, parse_list

_REPLACE_BARE_MEANS = ("--mean", "--successes", "--trials")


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
            spaced_normal = option == "--normal" and len(list_items(words[0])) == 1
            if option and (means_given or spaced_normal or option in _REPLACE_BARE_MEANS):
                words = [" ".join(words)]
            means_given |= option in (None, *_REPLACE_BARE_MEANS) or len(words) > 1
            # A leading space keeps -0.5 from being taken for an option.
            words = [f" {word}" if word.startswith("-") else word for word in words]
        result += words
    return result

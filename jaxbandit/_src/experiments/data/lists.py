"""Lists of numbers as people type them: 0.5 0.4, 0.5,0.4 or [0.5, -0.4]."""

import math
import re
import reprlib

import numpy as np

from jaxbandit._src.core.labels import label_key, quoted
from jaxbandit._src.core.validation import InputError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def is_list(text: str) -> bool:
    """Whether the text is one or more numbers, rather than the name of a file or a column."""
    items = list_items(text)
    return bool(items) and all(map(_NUMBER.fullmatch, items))


def parse_list(text: str, name: str) -> np.ndarray:
    """The finite numbers in the text. `name` is the option to blame."""
    text, items = text.strip(), list_items(text)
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


def is_split(text: str) -> bool:
    """Whether the text gives shares, rather than the name of a column."""
    return text.strip().lower() == "equal" or "=" in text or is_list(_spaced(text))


def parse_split(text: str, arms: list[str]) -> np.ndarray:
    """The shares `(K,)` typed as equal, as 90/10 in the arms' order, or as old=90,new=10."""
    if text.strip().lower() == "equal":
        return np.full(len(arms), 1 / len(arms))
    if "=" in text:
        pairs = (part.rpartition("=") for part in text.split(","))
        named = {label_key(label): share for label, _, share in pairs}
        if lacking := [arm for arm in arms if label_key(arm) not in named]:
            raise InputError(f"--split has no share for the arm {lacking[0]!r}")
        text = " ".join(named[label_key(arm)] for arm in arms)
    shares = parse_list(_spaced(text), "--split")
    if (shares <= 0).any():
        raise InputError(f"--split must give every arm a positive share, got {shares.min():g}")
    if len(shares) != len(arms):
        listed = quoted(arms[:5])
        raise InputError(f"--split has {len(shares)} numbers for the {len(arms)} arms {listed}")
    return np.asarray(shares / shares.sum())


def _spaced(text: str) -> str:
    return re.sub("[/:]", " ", text.replace("%", ""))


def list_items(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text.replace("\u2212", "-").strip().strip("[]()"))

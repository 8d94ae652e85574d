"""A user's text, made safe to show and to compare."""

import unicodedata
from collections.abc import Iterable

#: Marks that no screen shows, and spaces that look like the plain one.
_UNSEEN = str.maketrans("\u00a0\u202f", "  ", "\u00ad\u200b\u200e\u200f\u2060\ufeff")


def label_key(label: str) -> str:
    """What is the same in labels that no reader could tell apart, such as two spellings of é."""
    return unicodedata.normalize("NFC", label.translate(_UNSEEN)).strip()


def inert(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal only shows them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten(label: str, width: int = 24) -> str:
    """A label that fits in a table's cell."""
    return label if len(label) <= width else label[: width - 3] + "..."


def quoted(labels: Iterable[str], width: int = 24) -> str:
    """Labels as a message lists them."""
    return ", ".join(repr(shorten(label, width)) for label in labels)

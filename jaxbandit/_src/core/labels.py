"""A user's text, made safe to show."""


def inert(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal only shows them."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten(label: str, width: int = 24) -> str:
    """A label that fits in a table's cell."""
    return label if len(label) <= width else label[: width - 3] + "..."

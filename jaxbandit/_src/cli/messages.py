"""Exit codes, and the messages that go to standard error."""

import sys

from jaxbandit._src.core.labels import inert

NO_RESULT = 1
BAD_INPUT = 2
INTERRUPTED = 130


class InputError(ValueError):
    """Options or data that a command cannot use. It ends the command with one line."""


def note(message: str) -> None:
    """Tell the user something without disturbing standard output."""
    print(inert(message), file=sys.stderr)


def report(problem: str) -> None:
    """Print an error on one line."""
    note("error: " + " ".join(line.strip() for line in problem.splitlines()))

"""Exit codes, and the messages that go to standard error."""

import sys

from jaxbandit._src.core.labels import inert

NO_RESULT = 1
BAD_INPUT = 2
INTERRUPTED = 130


def note(message: str) -> None:
    """Tell the user something without disturbing standard output."""
    print(inert(message), file=sys.stderr)


def warn_of_a_large_delta(delta: float) -> None:
    """A confidence is often typed where an error is asked for."""
    if delta >= 0.5:
        meant = f"; {1 - delta:.6g} is probably meant" * (delta > 0.5)
        note(f"warning: --delta {delta:.6g} is the chance of a wrong answer{meant}")


def report(problem: str) -> None:
    """Print an error on one line."""
    note("error: " + " ".join(line.strip() for line in problem.splitlines()))

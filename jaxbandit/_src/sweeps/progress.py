"""Telling the user how far a sweep has come."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def reporter(
    progress: bool | Callable[[int, int], object], done: int, total: int
) -> Iterator[Callable[[int], None]]:
    """Yields `advance(rows)`, which moves a bar on standard error or calls `progress`."""
    with contextlib.ExitStack() as stack:
        if progress is True:
            progress = stack.enter_context(_bar(done, total))

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            if callable(progress):
                progress(done, total)

        advance(0)
        yield advance


@contextlib.contextmanager
def _bar(done: int, total: int) -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as display:
        bar = display.add_task("Sweeping", total=total, completed=done)
        yield lambda done, _total: display.update(bar, completed=done)

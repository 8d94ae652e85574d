"""A progress bar on standard error."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from jaxbandit._src.cli.messages import inert


@contextlib.contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[..., None]]:
    """Show a bar while the block runs, if standard error is a terminal.

    Yields:
        `advance(steps=1, status=None)`, where `status` is a remark to show after the bar.
    """
    console = Console(stderr=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as progress:
        bar = progress.add_task(inert(description), total=total, status="")

        def advance(steps: int = 1, status: str | None = None) -> None:
            progress.advance(bar, steps)
            if status is not None:
                progress.update(bar, status=inert(status))

        yield advance

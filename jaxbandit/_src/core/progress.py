"""Showing on standard error how far long work has come."""

import contextlib
import datetime
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from jaxbandit._src.core.labels import inert

# Seconds before each plain line. They double, so that a day's work does not flood its log.
_FIRST_WAIT, _LONGEST_WAIT = 10.0, 60.0
INTERRUPTED_SEARCH = "the search was interrupted, so this is only its best so far"


@contextlib.contextmanager
def progress_bar(
    description: str, total: int | None = None, *, done: int = 0, status: str = ""
) -> Iterator[Callable[..., None]]:
    """Show a bar in a terminal or a notebook; elsewhere, a plain line now and then.

    Yields:
        `advance(steps=1, status=None)`, for any thread to call. `status` is a remark to show after
        the bar. The keywords `completed` and `total` set those numbers outright.
    """
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    display = progress.Progress(
        progress.SpinnerColumn("line"),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[remark]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    bar = display.add_task(inert(description), total=total, completed=done, remark="")
    (task,), latest = display.tasks, {"status": status}

    def advance(steps: int = 1, status: str | None = None, **numbers: Any) -> None:
        display.update(bar, advance=steps, **numbers)
        if status is not None:
            latest["status"] = status
        left = ""
        # Steps come in bursts, which mislead rich's own estimate from the last few.
        if task.total and task.elapsed and done < task.completed < task.total:
            seconds = task.elapsed * (task.total - task.completed) / (task.completed - done)
            left = f"about {datetime.timedelta(seconds=round(seconds))} left"
        display.update(bar, remark="; ".join(filter(None, (inert(latest["status"]), left))))

    advance(0)
    animated = console.is_interactive or console.is_jupyter
    with display if animated else _plain_lines(task):
        yield advance


class Watch:
    """How a `long_search` stands."""

    def __init__(self, advance: Callable[..., None]) -> None:
        self._advance, self.has_result, self.interrupted = advance, False, False

    def report(self, share_done: float, remark: str) -> None:
        """Call it whenever there is a result that would be worth returning."""
        self.has_result = True
        self._advance(0, remark, completed=int(100 * share_done))


@contextlib.contextmanager
def long_search(description: str, *, shown: bool) -> Iterator[Watch]:
    """Once there is a result, Ctrl-C ends the block with a warning, and the caller goes on."""
    silent = contextlib.nullcontext(lambda *_, **__: None)
    with progress_bar(description, 100, status="compiling") if shown else silent as advance:
        watch = Watch(advance)
        try:
            yield watch
        except KeyboardInterrupt:
            if not watch.has_result:
                raise
            watch.interrupted = True
    if watch.interrupted:
        warnings.warn(INTERRUPTED_SEARCH, stacklevel=3)


@contextlib.contextmanager
def _plain_lines(task: Any) -> Iterator[None]:
    """They come from a thread, since the work may be one long call that reports nothing."""
    finished = threading.Event()

    def report() -> None:
        wait = _FIRST_WAIT
        while not finished.wait(wait):
            count = "" if task.total is None else f"{task.completed:,} of {task.total:,} after "
            remark = f" ({task.fields['remark']})" if task.fields["remark"] else ""
            print(f"{task.description}: {count}{task.elapsed:.0f} s{remark}", file=sys.stderr)
            wait = min(2 * wait, _LONGEST_WAIT)

    thread = threading.Thread(target=report, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()

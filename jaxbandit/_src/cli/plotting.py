"""The option --plot: one figure file, with a panel for each group or certificate."""

import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxbandit._src.cli.experiments import UNGROUPED
from jaxbandit._src.cli.messages import note
from jaxbandit._src.cli.output import check_out
from jaxbandit._src.plots.style import FIGURE_SIZE, plain
from jaxbandit.tables import atomic_path

MAX_PANELS = 6

_DOTS_PER_INCH = 200

PlotOption = Annotated[
    Path | None,
    typer.Option("--plot", metavar="FILE", help="Draw the result in a .png, .svg or .pdf file."),
]
#: A title, and a function that draws on the axes that it is given as `ax=`.
Panel = tuple[str, Callable[..., Any]]


def check_plot(plot: Path | None, *inputs: Path | None) -> None:
    """Refuse a figure file that cannot be written or is an input. Call it before the work."""
    check_out(plot, *inputs, suffixes=(".png", ".svg", ".pdf"), option="--plot")


def save_plot(plot: Path, panels: Sequence[Panel]) -> None:
    """Draw the first few panels and write the file, whole or not at all. It needs no display."""
    from matplotlib.figure import Figure

    if not panels:
        note(f"There is no result to draw, so {plot} was not written.")
        return
    shown = panels[:MAX_PANELS]
    columns = min(len(shown), 2)
    rows = math.ceil(len(shown) / columns)
    size = (columns * FIGURE_SIZE[0], rows * FIGURE_SIZE[1])
    figure = Figure(figsize=size, layout="constrained")
    for place, (title, draw) in enumerate(shown, start=1):
        ax = figure.add_subplot(rows, columns, place)
        draw(ax=ax)
        if title and (title != UNGROUPED or len(panels) > 1):
            ax.set_title("\n".join(filter(None, (plain(title), ax.get_title()))), fontsize="medium")
    with warnings.catch_warnings(record=True) as caught, atomic_path(plot) as scratch:
        warnings.simplefilter("always", UserWarning)
        figure.savefig(scratch, dpi=_DOTS_PER_INCH)
    if caught:  # A script that the font lacks gives one warning a character.
        note(f"warning: {plot}: {caught[0].message}")
    left_out = f", with the first {len(shown)} of {len(panels):,} results"
    note(f"Wrote {plot}{left_out if len(panels) > len(shown) else ''}")

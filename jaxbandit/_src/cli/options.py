"""The options that several commands share."""

from collections.abc import Iterable
from dataclasses import Field
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from jaxbandit.families import Setting

SETTINGS = get_args(Setting)


def choice(names: Iterable[str], help: str, **settings: Any) -> Any:
    """An option whose value is one of `names`, in any case, with hyphens or underscores."""
    spellings = {name.replace("-", "_").lower(): name for name in names}
    listed = ", ".join(spellings.values())

    def parse(text: str) -> str:
        if (key := text.replace("-", "_").lower()) not in spellings:
            raise typer.BadParameter(f"{text!r} is not one of {listed}")
        return spellings[key]

    return typer.Option(parser=parse, metavar="NAME", help=f"{help}: {listed}.", **settings)


def option_of(field: Field[Any], panel: str) -> Any:
    """The annotation from which Typer makes a field's option."""
    if "help" not in field.metadata:
        return field.type
    settings = dict(field.metadata)
    kind, help = settings.pop("kind"), settings.pop("help")
    if settings.pop("argument", False):
        return Annotated[
            list[str] | None, typer.Argument(metavar=kind, help=help, show_default=False)
        ]
    if kind is None:
        flag = settings.pop("flags", "--" + field.name.replace("_", "-"))
        info = typer.Option(flag, help=help, rich_help_panel=panel, show_default=False)
    elif isinstance(kind, str):
        info = typer.Option(metavar=kind, help=help, rich_help_panel=panel, **settings)
    else:
        info = choice(kind, help, rich_help_panel=panel, **settings)
    return Annotated[field.type, info]


MinWeightOption = Annotated[
    float, typer.Option(help="The least share of the samples that an arm gets.")
]
SeedOption = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, help="The seed of the random numbers.")
]
OutOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the full result to a .csv or .json file.")
]
PlotOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the result in a .png, .svg or .pdf file.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]

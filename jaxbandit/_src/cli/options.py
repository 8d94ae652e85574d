"""The options that several commands share."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxbandit._src.cli.lists import is_list


def choice(flag: str, names: Iterable[str], help: str, **settings: Any) -> Any:
    """An option whose value is one of `names`, in any case, with hyphens or underscores."""
    spellings = {name.replace("-", "_").lower(): name for name in names}
    listed = ", ".join(spellings.values())

    def parse(text: str) -> str:
        if (key := text.replace("-", "_").lower()) not in spellings:
            raise typer.BadParameter(f"{text!r} is not one of {listed}")
        return spellings[key]

    return typer.Option(flag, parser=parse, metavar="NAME", help=f"{help}: {listed}.", **settings)


def _input(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Input")


SettingOption = Annotated[
    str, choice("--setting", ("fixed_budget", "fixed_confidence"), "What is held fixed")
]
MinWeightOption = Annotated[
    float, typer.Option("--min-weight", help="The least share of the samples that an arm gets.")
]
SeedOption = Annotated[
    int, typer.Option("--seed", min=0, max=2**32 - 1, help="The seed of the random numbers.")
]
OutOption = Annotated[
    Path | None,
    typer.Option("--out", metavar="FILE", help="Write the full result to a .csv or .json file."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]


@dataclass(frozen=True)
class Source:
    """The options that say where the arms come from. `read_experiments` reads them."""

    values: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MEANS|TABLE",
            help="The arms' means, or a CSV file with one row an arm.",
            show_default=False,
        ),
    ] = None
    mean: Annotated[
        str | None, _input("--mean", "COLUMN|LIST", "The means: a column, or numbers.")
    ] = None
    successes: Annotated[
        str | None, _input("--successes", "COLUMN|LIST", "Each arm's successes, with --trials.")
    ] = None
    trials: Annotated[
        str | None, _input("--trials", "COLUMN|LIST", "Each arm's trials, with --successes.")
    ] = None
    prior: Annotated[
        float | None,
        _input("--prior", "NUMBER", "Added to successes and to failures; 0.5 by default."),
    ] = None
    group: Annotated[
        str | None, _input("--group", "COLUMN", "Splits the table into separate experiments.")
    ] = None
    arm: Annotated[
        str | None, _input("--arm", "COLUMN|LIST", "The arms' labels; by default the column 'arm'.")
    ] = None
    decimal: Annotated[
        str | None,
        choice(
            "--decimal",
            ("point", "comma"),
            "The table's decimal mark, where 1,234 or 1.234 leaves it open",
            rich_help_panel="Input",
        ),
    ] = None

    @property
    def path(self) -> Path | None:
        """The table, or None if the arms were typed as numbers."""
        if self.values and len(self.values) == 1 and not is_list(self.values[0]):
            return Path(self.values[0])
        return None

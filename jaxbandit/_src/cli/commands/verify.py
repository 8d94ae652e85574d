"""`jaxbandit verify`: check certificates with interval arithmetic."""

import functools
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxbandit._src.bounds.certificates import statement
from jaxbandit._src.cli.messages import NO_RESULT, InputError, report
from jaxbandit._src.cli.options import PlotOption
from jaxbandit._src.cli.output import Panel, check_plot, print_json, save_plot, say
from jaxbandit._src.core.progress import progress_bar
from jaxbandit.bounds import certificate_names, load_certificate, verify_certificate
from jaxbandit.bounds.verifier import read_certificate
from jaxbandit.plots import plot_hard_instance

FORMAT = "jaxbandit-verify/1"


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="Certificate files.", show_default=False),
    ] = None,
    stored: Annotated[
        bool, typer.Option("--stored", help="Check the certificates that come with jaxbandit.")
    ] = False,
    plot: PlotOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one record a file.")] = False,
) -> None:
    """Check certificates and print the bounds that they prove. Exit with 1 if any is refused.

    jaxbandit verify certificate.json
    """
    sources: list[Path | str] = [*(files or []), *(certificate_names() if stored else [])]
    if not sources:
        raise InputError("give a certificate file, or --stored")
    for path in files or []:
        if not path.is_file():
            raise InputError(f"{path}: there is no such file")
    check_plot(plot, *(files or []))
    panels: list[Panel] = []
    records = []
    for source in sources:
        record: dict[str, Any] = {"file": str(source), "bound": None, "problem": None}
        try:
            is_file = isinstance(source, Path)
            certificate = read_certificate(source) if is_file else load_certificate(str(source))
            with progress_bar("Verifying", status=str(source)) as advance:
                record["bound"] = verify_certificate(
                    certificate, progress=lambda done, of: advance(0, completed=done, total=of)
                )
        except ValueError as error:
            record["problem"] = str(error)
            report(f"{source} is refused: {error}")
        else:
            say([f"{source}: {statement(certificate, record['bound'])}"], as_json=as_json)
            proved = certificate | {"bound": record["bound"]}
            panels.append((Path(source).name, functools.partial(plot_hard_instance, proved)))
        records.append(record | {"format": FORMAT})
    save_plot(plot, panels)
    if as_json:
        print_json(records)
    if any(record["problem"] for record in records):
        raise typer.Exit(NO_RESULT)

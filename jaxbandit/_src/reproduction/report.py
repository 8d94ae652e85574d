"""The findings as Markdown, JSON and PNG files."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax

from jaxbandit._src.plots.style import save_figure
from jaxbandit._src.reproduction.claims import Claim
from jaxbandit._src.reproduction.sections import Findings
from jaxbandit.tables import to_json, write_text

FORMAT = "jaxbandit-reproduction/1"
_VERDICTS = {"holds": "holds", "slip": "**slip**", "fails": "**FAILS**"}
_GUIDE = (
    "Each row reads: the computed value stands in the given relation to the stated one. A general "
    "statement is tried on the cases that its row names, which is a check and no proof. A slip is "
    "a statement that does not hold as printed; the note under its table says what does."
)


def write_report(folder: str | Path, findings: Sequence[Findings]) -> None:
    """Write report.md, report.json and the figures into an existing folder, each file whole."""
    folder = Path(folder)
    figures = [figure for found in findings for figure in found.figures]
    for figure in figures:
        save_figure(folder / f"{figure.name}.png", [figure.draw])
    records = [
        {"document": found.section.document, "section": found.section.title}
        | dataclasses.asdict(claim)
        | {"holds": claim.holds, "verdict": claim.verdict}
        for found in findings
        for claim in found.claims
    ]
    document = {
        "format": FORMAT,
        "jax": jax.__version__,
        "summary": tally(findings),
        "claims": records,
        "figures": [{"file": f"{each.name}.png", "caption": each.caption} for each in figures],
    }
    write_text(folder / "report.json", to_json(document))
    write_text(folder / "report.md", "\n".join(_markdown(findings)) + "\n")


def tally(findings: Sequence[Findings]) -> dict[str, int]:
    """How many claims have each verdict."""
    counts = collections.Counter(claim.verdict for found in findings for claim in found.claims)
    return {"holds": counts["holds"], "slip": counts["slip"], "fails": counts["fails"]}


def summary(findings: Sequence[Findings]) -> str:
    """The tally as a sentence."""
    return "Claims that hold: {holds}. Slips in the documents: {slip}. Failures: {fails}.".format(
        **tally(findings)
    )


def _markdown(findings: Sequence[Findings]) -> Iterator[str]:
    yield from ("# The documents' claims, recomputed", "", summary(findings), "", _GUIDE)
    for document, parts in itertools.groupby(findings, lambda found: found.section.document):
        yield from ("", f"## {document}")
        for section, claims, figures in parts:
            yield from ("", f"### {section.title}", "")
            yield "| Source | Quantity | Computed | Relation | Stated | Tolerance | Verdict |"
            yield "|---|---|--:|:-:|--:|--:|---|"
            yield from map(_row, claims)
            for claim in claims:
                if claim.verdict == "slip":
                    yield from ("", f"**Slip, {claim.source}.** {claim.slip}")
            for name, caption, _ in figures:
                yield from ("", f"![{name}]({name}.png)", "", caption)


def _row(claim: Claim) -> str:
    cells = (
        claim.source,
        " ".join(claim.quantity.split()).replace("|", r"\|").replace("*", r"\*"),
        f"{claim.computed:.8g}",
        {"<=": "≤", ">=": "≥"}.get(claim.relation, claim.relation),
        f"{claim.stated:.8g}",
        f"{claim.tolerance:.2g}",
        _VERDICTS[claim.verdict],
    )
    return f"| {' | '.join(cells)} |"

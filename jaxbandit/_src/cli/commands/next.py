"""`jaxbandit next`: how to split the next batch, and whether one may stop."""

import functools
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from jaxbandit._src.cli.counts import parse_budget
from jaxbandit._src.cli.experiments import describe, read_experiments
from jaxbandit._src.cli.messages import NO_RESULT, InputError, warn_of_a_large_delta
from jaxbandit._src.cli.options import MinWeightOption, SeedOption, Source
from jaxbandit._src.cli.output import (
    Output,
    Record,
    figure,
    left_out,
    paragraph,
    print_table,
    say,
)
from jaxbandit._src.cli.question import Question
from jaxbandit._src.cli.solving import check_min_weight
from jaxbandit._src.cli.standing import print_standing, spell_answer, standings
from jaxbandit._src.core.labels import shorten
from jaxbandit._src.core.validation import check_count, log_target
from jaxbandit._src.design.batches.advice import MAX_ARMS
from jaxbandit._src.design.splits.questions import is_designed_for
from jaxbandit.plots import plot_allocation

_GROUPS_SHOWN = 50
# The keys of a record that hold one value an arm, and their CSV columns.
_PER_ARM = {"arms": "arm", "samples": "samples", "estimates": "mean", "counts": "count"}
_PER_ARM |= {"lifts": "lift", "lift_lower": "lift_lower", "lift_upper": "lift_upper"}
_PER_GROUP = ("lift_kind", "reference", "stop", "guarantee", "status", "format")


def command(
    source: Source,
    question: Question,
    output: Output,
    size: Annotated[
        int,
        typer.Option(
            parser=parse_budget, metavar="INTEGER", help="The next batch's samples a group."
        ),
    ],
    delta: Annotated[
        float, typer.Option("--delta", "--error", help="The chance of stopping on a wrong answer.")
    ] = 0.05,
    remaining: Annotated[
        int | None,
        typer.Option(
            parser=parse_budget,
            metavar="INTEGER",
            help="The samples left in all, if the end is fixed: the split then aims at that end.",
        ),
    ] = None,
    min_weight: MinWeightOption = 0.0,
    seed: SeedOption = 0,
) -> None:
    """From the results so far, split the next batch, and say whether you may stop.

    jaxbandit next daily.csv --arm variant --batch day --size 10000

    jaxbandit next --successes 120,150 --trials 6000 --size 4000
    """
    log_target(delta, None, ("--delta", "a larger one"))
    check_count("--size", size)
    if remaining is not None and check_count("--remaining", remaining) < size:
        raise InputError("--remaining includes the next batch, so it cannot be under --size")
    check_min_weight(min_weight)
    output.check(source.path)
    experiments = read_experiments(source, question)
    first, largest = experiments[0], max(experiments, key=lambda each: len(each.arms))
    if first.trials is None:
        raise InputError("next needs the samples behind each mean: pass --trials, or --outcome")
    if source.prior is not None:
        raise InputError("--prior does not apply to next, whose proofs rest on the raw counts")
    if not is_designed_for(first.task):
        raise InputError(
            "next serves --task best_arm, good_arm, beats_control, top_m and thresholding, without "
            "--features"
        )
    if len(largest.arms) > MAX_ARMS:
        raise InputError(f"group {largest.group!r} is over next's limit of {MAX_ARMS:,} arms")
    warn_of_a_large_delta(delta)
    options: Any = {"min_weight": min_weight, "remaining": remaining, "seed": seed}
    records = standings(experiments, size=size, delta=delta, **options)
    panels = [
        (
            record["group"],
            functools.partial(plot_allocation, record["counts"], labels=record["arms"]),
        )
        for record in records
        if not record["problem"]
    ]
    heading = describe(first, f"Error allowed: {delta:g}.", prior=False)
    heading += _assumptions(records[0]) * output.as_json
    output.deliver(records, _rows(records), panels, heading, _print_groups)
    if not panels:
        raise typer.Exit(NO_RESULT)


def _assumptions(record: Record) -> list[str]:
    if record["by_batch"]:
        lines = [
            "Arms are compared within batches, so the means may drift from one to the next. Each "
            "split must have been fixed before its batch, and the arms' order must not change."
        ]
    else:
        lines = ["The counts are pooled, which is right only while the true means hold steady."]
        if record["task"] != "thresholding":
            lines[0] += " With a row an arm a day, --batch stops sooner and survives drift."
    if record["guarantee"] == "asymptotic":
        lines.append(
            "The variances are estimated, so these guarantees are only asymptotic: do not trust "
            "them while a few large amounts make up most of an arm's total."
        )
    return lines


def _rows(records: list[Record]) -> Iterator[dict[str, Any]]:
    for record in records:
        answer = record["answer"] or []
        named = {answer} if isinstance(answer, str) else set(answer)
        for arm, label in enumerate(record["arms"]):
            own = {
                name: None if record[key] is None else record[key][arm]
                for key, name in _PER_ARM.items()
            }
            shared = {key: record[key] for key in _PER_GROUP}
            yield {"group": record["group"], **own, "in_answer": label in named, **shared}


def _print_groups(records: list[Record]) -> None:
    if len(records) == 1:
        print_standing(records[0])
    else:
        print()
        header = ["group", "stop", "answer", "evidence", "needed", "next batch"]
        lines = [_summary(record) for record in records[:_GROUPS_SHOWN]]
        print_table(header, lines, left=("group", "stop", "answer", "next batch"))
        say(left_out(len(records) - _GROUPS_SHOWN, "more groups"))
        paragraph(
            f"{sum(record['stop'] for record in records):,} of {len(records):,} groups may stop, "
            "each with its own chance of error; the others' answers are guesses. --out or --json "
            "has each arm's count, lift and interval."
        )
    for line in _assumptions(records[0]):
        paragraph(line)


def _summary(record: Record) -> list[str]:
    if record["problem"]:
        return [shorten(record["group"]), "no", *["-"] * 4]
    arms, counts = record["arms"], record["counts"]
    heaviest = sorted(sorted(range(len(arms)), key=lambda arm: -counts[arm])[:4])
    split = ", ".join(f"{shorten(arms[arm])} {counts[arm]:,}" for arm in heaviest)
    return [
        shorten(record["group"]),
        "yes" if record["stop"] else "no",
        spell_answer(record),
        figure(max(record["evidence"], 0), 3),
        figure(record["threshold"], 3),
        split + ", ..." * (len(arms) > len(heaviest)),
    ]

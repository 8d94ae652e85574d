"""`jaxbandit oracle`: the difficulty of each experiment, and the best split of its samples."""

import functools
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer

from jaxbandit._src.cli.counts import parse_budget, whole_counts
from jaxbandit._src.cli.experiments import Experiment, describe, read_experiments
from jaxbandit._src.cli.messages import NO_RESULT, InputError
from jaxbandit._src.cli.options import JsonOption, MinWeightOption, OutOption, SettingOption, Source
from jaxbandit._src.cli.output import (
    check_out,
    figure,
    note_problems,
    print_json,
    print_table,
    save,
    say,
    shorten,
)
from jaxbandit._src.cli.plotting import Panel, PlotOption, check_plot, save_plot
from jaxbandit._src.cli.question import Question
from jaxbandit._src.cli.solving import Solution, solve_experiments
from jaxbandit.plots import plot_allocation
from jaxbandit.status import Status

FORMAT = "jaxbandit-oracle/1"

_GROUPS_SHOWN = 50
_LEADING_ARMS = 3
_ARMS_SHOWN = 12
# The keys of a record that hold one value an arm, and their CSV columns.
_PER_ARM = {"arms": "arm", "means": "mean", "weights": "weight", "counts": "count"}
_PER_GROUP = ("difficulty", "lower", "upper", "gain", "status", "format")


def command(
    source: Source,
    question: Question,
    setting: SettingOption = "fixed_budget",
    min_weight: MinWeightOption = 0.0,
    budget: Annotated[
        int | None,
        typer.Option(
            parser=parse_budget,
            metavar="INTEGER",
            help="Split this many samples a group into whole counts, at least one an arm.",
        ),
    ] = None,
    out: OutOption = None,
    plot: PlotOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find how hard each experiment is, and how best to split its samples.

    jaxbandit oracle 0.5 0.45 0.4 --family bernoulli --budget 1000

    jaxbandit oracle pilot.csv --group test --successes clicks --trials views
    """
    check_out(out, source.path)
    check_plot(plot, source.path)
    experiments = read_experiments(source, question)
    largest = max(experiments, key=lambda experiment: len(experiment.arms))
    if budget is not None and budget < len(largest.arms):
        raise InputError(
            f"--budget {budget} cannot give a sample to each of the {len(largest.arms)} arms of "
            f"group {largest.group!r}"
        )
    solutions = solve_experiments(experiments, setting=setting, min_weight=min_weight)
    shared = {"setting": setting, "min_weight": min_weight, "format": FORMAT}
    records = [
        _record(experiment, solution, budget) | shared
        for experiment, solution in zip(experiments, solutions, strict=True)
    ]
    if out is not None:
        save(out, records, _rows(records))
    if plot is not None:
        save_plot(plot, [_panel(record) for record in records if record["weights"] is not None])

    summary, *remarks = describe(experiments[0])
    floor = f" Every weight is at least {min_weight:g}." if min_weight else ""
    say([f"{summary} Setting: {setting}.{floor}", *remarks], as_json=as_json)
    if as_json:
        print_json(records)
    else:
        _print_groups(records)
    note_problems(records)
    if all(solution.status != Status.CONVERGED for solution in solutions):
        raise typer.Exit(NO_RESULT)


def _record(experiment: Experiment, solution: Solution, budget: int | None) -> dict[str, Any]:
    weights = solution.weights if np.isfinite(solution.weights).all() else None
    record = {
        "group": experiment.group,
        "arms": experiment.arms,
        "difficulty": solution.difficulty,
        "weights": weights,
        "status": solution.status.label,
        "problem": solution.problem,
        "lower": solution.lower,
        "upper": solution.upper,
        "uniform_difficulty": solution.uniform_difficulty,
        "gain": solution.gain,
        "means": experiment.means,
        "prior": experiment.prior,
        "family": experiment.family,
        "task": experiment.question.task,
    }
    if budget is not None:
        record["counts"] = None if weights is None else whole_counts(weights, budget)
    return record


def _rows(records: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for record in records:
        per_arm = {name: record[key] for key, name in _PER_ARM.items() if key in record}
        per_group = {key: record[key] for key in _PER_GROUP}
        for arm in range(len(record["arms"])):
            own = {name: None if cells is None else cells[arm] for name, cells in per_arm.items()}
            yield {"group": record["group"], **own, **per_group}


def _panel(record: dict[str, Any]) -> Panel:
    unproved = "" if record["status"] == Status.CONVERGED.label else f" ({record['status']})"
    draw = functools.partial(plot_allocation, record["weights"], labels=record["arms"])
    return shorten(record["group"], 20) + unproved, draw


def _print_groups(records: list[dict[str, Any]]) -> None:
    header = ["group", "arms", "difficulty", "gain", "status", "most sampled"]
    rows = [
        [
            shorten(record["group"]),
            str(len(record["arms"])),
            _difficulty(record),
            f"{figure(record['gain'], 3)}x" if np.isfinite(record["gain"]) else "-",
            record["status"],
            ", ".join(_share(record, arm) for arm in _heaviest(record)[:_LEADING_ARMS]),
        ]
        for record in records[:_GROUPS_SHOWN]
    ]
    print()
    print_table(header, rows, left=("group", "status", "most sampled"))
    if len(records) > _GROUPS_SHOWN:
        print(f"... and {len(records) - _GROUPS_SHOWN:,} more groups; --out or --json has them all")
    if len(records) == 1 and records[0]["weights"] is not None:
        print()
        _print_arms(records[0])
    print("\nGain: the difficulty of uniform sampling over that of these weights.")


def _print_arms(record: dict[str, Any]) -> None:
    counts = record.get("counts")
    rows = [
        [
            shorten(record["arms"][arm]),
            figure(record["means"][arm], 6),
            figure(record["weights"][arm]),
            *([] if counts is None else [str(counts[arm])]),
        ]
        for arm in sorted(_heaviest(record)[:_ARMS_SHOWN])
    ]
    print_table(["arm", "mean", "weight", "count"][: len(rows[0])], rows, left=("arm",))
    if (hidden := len(record["arms"]) - len(rows)) > 0:
        print(f"... and {hidden:,} lighter arms; --out or --json has them all")


def _difficulty(record: dict[str, Any]) -> str:
    """The value if it is proved, and otherwise only the bracket."""
    if record["status"] == Status.CONVERGED.label or record["weights"] is None:
        return figure(record["difficulty"], 8)
    return f"{figure(record['lower'], 8)} to {figure(record['upper'], 8)}"


def _heaviest(record: dict[str, Any]) -> list[int]:
    weights = record["weights"]
    return [] if weights is None else np.argsort(-weights, kind="stable").tolist()


def _share(record: dict[str, Any], arm: int) -> str:
    counts = record.get("counts")
    share = f"{100 * record['weights'][arm]:.3g}%" if counts is None else counts[arm]
    return f"{shorten(record['arms'][arm])} ({share})"

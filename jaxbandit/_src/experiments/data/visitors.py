"""One sample a visitor: putting each one's rows together, and seeing when that was not asked."""

import collections
import re
from dataclasses import replace

import numpy as np
import scipy  # It loads `special` on first use, which most commands never make.

from jaxbandit._src.core.labels import quoted
from jaxbandit._src.core.validation import InputError
from jaxbandit._src.experiments.data.classes import Classes, classes, renumbered
from jaxbandit._src.experiments.data.column_names import EXPERIMENTS, typed
from jaxbandit._src.experiments.data.days import chronological
from jaxbandit._src.experiments.data.grouping import RowLayout, groups_of
from jaxbandit._src.experiments.data.rows import Rows
from jaxbandit._src.tables.table import name_key

#: What each group, by its label, is to be told.
Findings = dict[str, list[str]]

_PEOPLE = r"visitor|user|customer|session|client|member|account|player|person|patient|subscriber"
_PLACES = r"store|shop|site|clinic|school|class|city|region|market|team|company|household|cluster"
_IDENTIFIER = (
    rf"(.+ )?({_PEOPLE}|device|cookie|anonymous)( pseudo)? ?(id|uuid|key|hash)|uid|e ?mail"
)
_UNIT = rf"(.+ )?({_PEOPLE}|{_PLACES})( ?(id|name|no|number|code))?"
#: A column with more values an arm than this is more than another name for the arm.
_FEW_AN_ARM = 3
#: Prices and other outcomes have few values beside their 0. Identifiers have at least so many.
_MANY = 30
#: The chance that a sound table is taken to have such a column.
_FALSE_ALARM = 1e-6
_NAMED = 3


def one_row_a_visitor(rows: Rows, cap: float | None, *, yes_or_no: bool) -> tuple[Rows, Findings]:
    """Each visitor's total, in the batch of their first row. One in several arms is left out."""
    (groups, labels), units, arms = groups_of(rows), rows.labels["unit"], rows.labels["arm"]
    visitors = classes(groups.of_row, units.codes)
    stays = classes(visitors.of_row, arms.codes)
    totals = np.minimum(stays.total(rows.numbers["outcome"]), 1 if yes_or_no else cap or np.inf)
    owners = visitors.of_row[stays.first]
    in_several = np.bincount(owners) > 1
    crossed = in_several[owners]
    findings: Findings = collections.defaultdict(list)
    if crossed.any():
        strays = np.flatnonzero(in_several)
        named = units.texts[units.codes[visitors.first[strays[:_NAMED]]]]
        who = (
            f"{len(strays):,} of the {len(visitors.first):,} values of {rows.names['unit']!r} are "
            f"in more than one arm ({quoted(named, 40)}{', ...' * (len(strays) > _NAMED)})"
        )
        cells = classes(groups.of_row[stays.first], arms.codes[stays.first])
        if not cells.total(~crossed).all():
            raise InputError(
                f"{who}, and an arm has no others. Each visitor must keep to one arm; if each arm "
                "numbers its own visitors, join the arm to that number"
            )
        rows.warnings.append(f"{who}, and are left out")
        for group in np.unique(
            groups.of_row[stays.first[cells.first[_swayed(cells, totals, crossed)]]]
        ):
            findings[labels[group]].append(
                f"So many visitors are in several arms that leaving them out moves a mean by over "
                f"its standard error: {who}. Find why they changed arms, or keep only the rows of "
                "each one's first arm."
            )
    firsts = _earliest(rows, stays)[~crossed]
    order = np.argsort(firsts)
    kept = rows.take(firsts[order])
    return replace(kept, numbers=kept.numbers | {"outcome": totals[~crossed][order]}), findings


def _swayed(cells: Classes, totals: np.ndarray, crossed: np.ndarray) -> np.ndarray:
    """Which arms' means depend on whether the visitors of several arms are counted."""
    sizes = cells.total(None)
    means = cells.total(totals) / sizes
    offsets = totals - means[cells.of_row]
    shifts = cells.total(offsets * ~crossed) / cells.total(~crossed)
    return np.asarray(
        np.abs(shifts) > np.sqrt(cells.total(offsets**2)) / sizes + 1e-12 * abs(means)
    )


def _earliest(rows: Rows, stays: Classes) -> np.ndarray:
    """A row of each class's first batch. A later one would favour the arm whose share grew."""
    batches = rows.labels.get("batch")
    if batches is None or (ranks := chronological(batches.texts)) is None:
        return stays.first
    places = np.full(len(stays.first), np.iinfo(np.int64).max)
    np.minimum.at(places, stays.of_row, ranks[batches.codes] * len(rows) + np.arange(len(rows)))
    return places % len(rows)


def dependent_rows(rows: Rows, layout: RowLayout) -> Findings:
    """The unread columns of a log which show that its rows are not one experiment's visitors."""
    findings: Findings = collections.defaultdict(list)
    group, num_groups = layout.groups.of_row, len(layout.group_labels)
    num_arms = np.bincount(layout.group_of_arm)
    for name, fingerprints in rows.others.items():
        filled = np.flatnonzero(fingerprints)
        values = classes(group[filled], renumbered(fingerprints[filled])) if len(filled) else None
        if values is None or len(values.first) == len(filled):
            continue
        owner, sizes, key = group[filled[values.first]], values.total(None), name_key(name)
        arms = layout.arms.of_row[filled]
        mixed = values.total(arms != arms[values.first][values.of_row]) > 0
        distinct = np.bincount(owner, minlength=num_groups)
        if re.fullmatch(EXPERIMENTS, key):
            for at in np.flatnonzero((distinct > 1) & (np.bincount(owner, mixed, num_groups) > 0)):
                findings[layout.group_labels[at]].append(
                    f"The column {name!r} shows several experiments. Pass --group {typed(name)}, "
                    f"or --ignore {typed(name)} if they are one."
                )
            continue
        repeated = np.bincount(owner, sizes > 1, num_groups)
        if re.fullmatch(_IDENTIFIER, key):
            # A few values that all arms share are an account's, or stand for none.
            clustered = np.bincount(owner, (sizes > 1) & ~mixed, num_groups) > 0
            clustered |= repeated > num_arms * _FEW_AN_ARM
        else:
            clustered = distinct > num_arms * (1 if re.fullmatch(_UNIT, key) else _FEW_AN_ARM)
            if clustered.any():
                chances = _chances_of_one_arm(rows, layout, filled, values)
                clustered &= _keep_to_one_arm(owner, sizes, mixed, chances, num_groups)
        for at in np.flatnonzero(clustered):
            findings[layout.group_labels[at]].append(
                f"{repeated[at]:,.0f} of the {distinct[at]:,} values of the column {name!r} have "
                "several rows, as visitors or stores do, so the rows are not independent samples. "
                f"Pass --unit {typed(name)} to count each once, or --ignore {typed(name)} if they "
                "are not what was assigned to the arms."
            )
    return findings


def _chances_of_one_arm(
    rows: Rows, layout: RowLayout, filled: np.ndarray, values: Classes
) -> np.ndarray:
    """For each value, a bound on the chance that independent rows would all join one arm."""
    batches, arms = layout.groups, layout.arms
    if (column := rows.labels.get("batch")) is not None:
        batches, arms = classes(batches.of_row, column.codes), classes(arms.of_row, column.codes)
    owners = batches.of_row[arms.first]
    largest = np.zeros(len(batches.first))
    np.maximum.at(largest, owners, arms.total(None) / batches.total(None)[owners])
    logs = np.log(largest)[batches.of_row[filled]]
    return np.exp(values.total(logs) - logs[values.first])


def _keep_to_one_arm(
    owner: np.ndarray, sizes: np.ndarray, mixed: np.ndarray, chances: np.ndarray, num_groups: int
) -> np.ndarray:
    """The groups in which most values that repeat, or one that repeats very often, do so."""

    def total(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(owner, values, num_groups)

    repeated, seen, expected = np.maximum(total(sizes > 1), 1), total(mixed), total(1 - chances)
    surprise = scipy.special.bdtr(seen, repeated.astype(int), np.minimum(expected / repeated, 1))
    most = (seen <= expected / 2) & (surprise < _FALSE_ALARM)
    most &= (total(None) >= _MANY) | (total(sizes * mixed) < total(sizes) / 2)
    heavy = total(~mixed & (chances * repeated[owner] < _FALSE_ALARM**2)) > 0
    return np.asarray(most | (heavy & (total(sizes == 1) >= np.maximum(_MANY, total(None) / 2))))

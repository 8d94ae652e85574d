"""The days or batches of each group, kept apart for comparisons within them."""

from typing import NamedTuple

import numpy as np

from jaxbandit._src.cli.estimates import Samples
from jaxbandit._src.cli.grouping import RowLayout, classes, members
from jaxbandit._src.cli.messages import InputError
from jaxbandit._src.cli.rows import Rows

#: For the batches times the arms, summed over the groups.
MAX_BATCH_CELLS = 10_000_000


class Batches(NamedTuple):
    """One group's B batches in order of first appearance. An absent arm has 0 in both arrays.

    Attributes:
        labels: B of them.
        counts: `(B, K)`, the trials.
        sums: `(B, K)`, the totals of the rewards.
    """

    labels: list[str]
    counts: np.ndarray
    sums: np.ndarray


def split_by_batch(rows: Rows, layout: RowLayout, samples: Samples) -> list[Batches]:
    """The batches of each group."""
    column, group = rows.labels["batch"], layout.groups.of_row
    batches = classes(group, column.codes)
    group_of_batch = group[batches.first]
    heights, widths = np.bincount(group_of_batch), np.bincount(layout.group_of_arm)
    ends = np.cumsum(heights * widths)
    if ends[-1] > MAX_BATCH_CELLS:
        raise InputError(
            f"{len(batches.first):,} batches times their arms are over the limit of "
            f"{MAX_BATCH_CELLS:,}; --batch should name a column of days, not of times or visitors"
        )
    # The groups' arrays lie end to end in one.
    starts = (ends - heights * widths)[group_of_batch]
    starts += _places(group_of_batch) * widths[group_of_batch]
    cells = starts[batches.of_row] + _places(layout.group_of_arm)[layout.arms.of_row]
    counts, sums = (
        np.split(np.bincount(cells, values, ends[-1]).astype(float), ends[:-1])
        for values in samples
    )
    labels = column.texts[column.codes[batches.first]]
    result = [
        Batches(labels[own].tolist(), trials.reshape(len(own), -1), totals.reshape(len(own), -1))
        for own, trials, totals in zip(members(group_of_batch), counts, sums, strict=True)
    ]
    if samples.trials is not None and 2 * sum(map(_cumulative, result)) > (heights > 2).sum():
        rows.warnings.append(
            "every arm's trials grow from each batch to the next, as running totals do. Batches "
            "are added up, so give each its own counts, or keep only the latest rows"
        )
    if 2 * sum(map(_lone_batches, result)) > heights.sum():
        rows.warnings.append(
            "most batches hold one arm alone, and say nothing of how the arms compare within them; "
            "--batch should name a column of days, not of times or visitors"
        )
    return result


def _places(owners: np.ndarray) -> np.ndarray:
    """Each index's position among those of its owner."""
    sizes, places = np.bincount(owners), np.empty(len(owners), np.int64)
    starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    places[np.argsort(owners, kind="stable")] = np.arange(len(owners)) - starts
    return places


def _cumulative(batches: Batches) -> bool:
    """Whether batches grow without a fall, oldest or newest first: to the double, or for five."""
    counts, sums = batches.counts, batches.sums
    if len(counts) < 3:
        return False
    if counts[0].sum() > counts[-1].sum():
        counts, sums = counts[::-1], sums[::-1]
    steps = np.diff(counts, axis=0)
    rising = (steps >= 0).all() and steps.any(axis=1).all()
    totals_rise = (sums < 0).any() or (np.diff(sums, axis=0) >= 0).all()
    marked = len(counts) >= 5 or counts[-1].sum() >= 2 * counts[0].sum()
    return bool(rising and totals_rise and marked)


def _lone_batches(batches: Batches) -> int:
    present = (batches.counts > 0).sum(axis=1)
    return int((present == 1).sum()) if batches.counts.shape[1] > 1 else 0

"""Which columns tell when a row was recorded, and the order of their labels."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbandit._src.tables.table import Coded, Heading, Table, name_key

#: From the coarsest to the finest.
_PERIODS = ["year", "month", "wave|period|phase", "week", "round|batch", "day of week|weekday|day"]
_PERIODS += ["date|dt|ds"]
#: Any other word, as in "clicks per day" or "bought same day", may make the column an outcome.
_BEFORE = r"((test|experiment|event|visit|exposure|assignment|calendar|report|study|iso) )?"
_AFTER = r"( ?(id|index|idx|no|nr|num|number|key|of (the )?(test|experiment|year|month)))?"
_ELAPSED = r"(time|days?|weeks?) since (the )?(start|launch)"
_CLOCK = r"(.+ )?(timestamp|ts|time|datetime|at)"
#: Dates that are not those on which the arm was assigned.
_OTHER_DATES = r"birth|dob|expir|purchase|conver|last|\bend|update|export|cancel|churn"
_DATE = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d(?!\d))"
    r"|[^\W\d]{3,9}\.? \d\d?,? \d{4}|\d\d?[ -][^\W\d]{3,9}\.?,?[ -](\d{4}|\d\d)"
)
_UNIX_TIME = re.compile(r"([12]\d{9})(\d{3})*(\.\d+)?")
_SECONDS_A_DAY = 86_400


def period_columns(table: Heading, unused: Sequence[str]) -> list[str]:
    """The columns that are named as batches. A date says all that the others do."""
    found = [
        name
        for period in _PERIODS
        for name in unused
        if re.fullmatch(f"{_BEFORE}({period}){_AFTER}", name_key(name))
    ]
    dated = [name for name in found if _all_match(table, name, _DATE)]
    return (
        dated[-1:] or found or [name for name in unused if re.fullmatch(_ELAPSED, name_key(name))]
    )


def date_columns(table: Heading, unused: Sequence[str]) -> list[str]:
    """The columns of other names whose first cells are dates or times."""
    return [
        name
        for name in unused
        if not re.search(_OTHER_DATES, name_key(name))
        if _all_match(table, name, _DATE)
        or (re.fullmatch(_CLOCK, name_key(name)) and _all_match(table, name, _UNIX_TIME))
    ]


def batch_labels(table: Table, columns: Sequence[str], *, whole_days: bool) -> Coded:
    """The batch of each row, from one column or several. `whole_days` drops the time of day."""
    import pandas as pd

    advice = "; give every row its batch, or pass --ignore with this column to pool the rows"
    parts = [table.column(column, advice) for column in columns]
    if whole_days:
        parts = [Coded(codes, np.array(list(map(_day, texts)), object)) for codes, texts in parts]
    labels, *finer = (part.distinct() for part in parts)
    for codes, texts in finer:
        merged, pairs = pd.factorize(labels.codes.astype(np.int64) * len(texts) + codes)
        joined = labels.texts[pairs // len(texts)] + " / " + texts[pairs % len(texts)]
        labels = Coded(merged.astype(np.int32), joined)
    return labels


def chronological(labels: np.ndarray) -> np.ndarray | None:
    """Each label's rank in time, or None if they are not numbers, dates or numbered names."""
    import pandas as pd

    texts = pd.Series(labels, dtype=object)
    if (numbers := pd.to_numeric(texts, errors="coerce")).notna().all():
        return _ranks(numbers.tolist())
    if not all(re.search(r"\d", text) for text in labels):
        return None
    if any(re.search(r"\d[-/.]\d\d?[-/.]\d|[^\W\d]{3}", text) for text in labels):
        with warnings.catch_warnings(action="ignore"):  # Of time zones that have only a name.
            readings = [
                pd.to_datetime(texts, format="mixed", dayfirst=first, errors="coerce", utc=True)
                for first in (False, True)
            ]
        # Of the two readings of 01/02/2024, the wrong one scatters the days over the year.
        if whole := [dates for dates in readings if dates.notna().all()]:
            return _ranks(min(whole, key=lambda dates: dates.max() - dates.min()).tolist())
    keys = [tuple(map(int, re.findall(r"\d{1,18}", text))) for text in labels]
    return _ranks(keys) if len(set(keys)) == len(keys) else None


def _ranks(keys: Sequence[Any]) -> np.ndarray:
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


def _all_match(table: Heading, column: str, pattern: re.Pattern[str]) -> bool:
    cells = table.first_cells(column)
    return bool(cells) and all(map(pattern.match, cells))


def _day(text: str) -> str:
    if found := _DATE.match(text):
        return found[0]
    if found := _UNIX_TIME.fullmatch(text):
        return str(np.datetime64(int(found[1]) // _SECONDS_A_DAY, "D"))
    return text

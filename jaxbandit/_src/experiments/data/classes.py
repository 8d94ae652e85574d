"""Rows that share their codes, numbered as they first appear."""

from typing import NamedTuple

import numpy as np


class Classes(NamedTuple):
    """Each row's class, and each class's first row. They are numbered as they first appear."""

    of_row: np.ndarray
    first: np.ndarray

    def total(self, values: np.ndarray | None) -> np.ndarray:
        """Each class's sum of the rows' values, or its number of rows."""
        return np.bincount(self.of_row, values, len(self.first)).astype(float)


def classes(*keys: np.ndarray) -> Classes:
    """The rows by their combination of codes, each `(N,)` and below N."""
    codes = keys[0]
    for key in keys[1:]:
        codes = renumbered(codes.astype(np.int64) * (int(key.max()) + 1) + key)
    # A class begins wherever the highest number so far rises.
    highest = np.maximum.accumulate(codes)
    return Classes(codes, np.flatnonzero(np.append(True, highest[1:] > highest[:-1])))


def renumbered(keys: np.ndarray) -> np.ndarray:
    """A code for each distinct key, from 0 as they first appear."""
    import pandas as pd

    return np.asarray(pd.factorize(keys)[0], np.int32)


def members(owners: np.ndarray) -> list[np.ndarray]:
    """For each owner from 0 up, the indices that have it, in order."""
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])

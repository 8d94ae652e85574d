"""Orthonormal columns in place of ill-conditioned ones, found on the host with extra digits."""

from typing import NamedTuple

import numpy as np

#: A combination of columns is 0 if it is under so many units of their rounding.
_NEGLIGIBLE = 16


class Orthonormal(NamedTuple):
    """The same span in other columns.

    Attributes:
        rows: `(..., n, d)`. A column that depends on the others is 0 in the rows that count.
        condition: `(...)`, about how much the change of columns magnifies rounding.
        rough: `(...)`, whether a column depends on the others only up to float32's rounding.
        undecided: `(...)`, whether the directions fade into rounding with no clear last one, as
            those of high powers do.
    """

    rows: np.ndarray
    condition: np.ndarray
    rough: np.ndarray
    undecided: np.ndarray


def orthonormal(rows: np.ndarray, counted: np.ndarray, *, may_be_float32: bool) -> Orthonormal:
    """Gram-Schmidt with pivoting on the columns of `(..., n, d)`, over the `counted` rows `(n,)`.

    The other rows undergo the same change of columns. What is left of one in a dependent column
    lies outside the span, and is kept unless it is rounding.
    """

    def lengths(columns: np.ndarray) -> np.ndarray:
        return np.sqrt(np.sum(columns[..., counted, :] ** 2, axis=-2, keepdims=True))

    size, left = rows.shape[-1], rows.astype(np.longdouble)
    doubts = _NEGLIGIBLE * _rounding(rows[..., counted, :], may_be_float32).swapaxes(-1, -2)
    largest = np.abs(left[..., counted, :]).max(axis=-2, keepdims=True)
    left = np.ldexp(left, -np.frexp(largest)[1])
    sizes = lengths(left).swapaxes(-1, -2)
    # Column j of `left` is this combination of the first columns.
    parts = np.broadcast_to(np.eye(size, dtype=left.dtype), (*rows.shape[:-2], size, size))
    found, condition = np.zeros_like(left), np.ones_like(largest[..., :1])
    taken = np.zeros(largest.shape, bool)
    for _ in range(min(size, int(counted.sum()))):
        noise, length = np.sum(np.abs(parts) * sizes * doubts, -2, keepdims=True), lengths(left)
        length = np.where(~taken & (length > noise), length, 0)
        index = length.argmax(axis=-1, keepdims=True)
        longest = np.take_along_axis(length, index, -1)
        inverse = (longest > 0) / np.where(longest > 0, longest, 1)
        axis, part = (np.take_along_axis(x, index, -1) * inverse for x in (left, parts))
        overlaps = np.sum((axis * left)[..., counted, :], axis=-2, keepdims=True)
        left, parts = left - axis * overlaps, parts - part * overlaps
        chosen = (np.arange(size) == index) & (longest > 0)
        found, taken = np.where(chosen, axis, found), taken | chosen
        condition = np.maximum(condition, np.sum(np.abs(part) * sizes, -2, keepdims=True))
    least, weights = _NEGLIGIBLE * np.finfo(float).eps, np.abs(parts) * sizes
    total, noise = (np.sum(x, axis=-2, keepdims=True) for x in (weights, weights * doubts))
    reach = np.maximum(np.abs(found).sum(axis=-1, keepdims=True), 1)
    outside = ~taken & ~counted[:, None] & (np.abs(left) > (noise + least * total) * reach)
    rough = np.any(~taken & (lengths(left) > least * total), axis=(-2, -1))
    # If the next direction were fainter than the last as that is than the first, it would be lost.
    fades = np.any(~taken & (condition**2 * noise > total), axis=(-2, -1))
    has_room = taken.sum(axis=(-2, -1)) < rows[..., counted, :].any(axis=-1).sum(axis=-1)
    rows = np.where(outside, reach, found).astype(float)
    return Orthonormal(rows, condition[..., 0, 0], rough, fades & has_room & ~rough)


def _rounding(rows: np.ndarray, may_be_float32: bool) -> np.ndarray:
    """`(..., 1, d)`: the relative error of each column, judged by the digits that it uses."""
    with np.errstate(over="ignore"):
        single = (
            np.all(rows == rows.astype(np.float32), axis=(-2, -1), keepdims=True) & may_be_float32
        )
    whole = (rows % 1 == 0) & (np.abs(rows) < np.where(single, 2.0**24, 2.0**53))
    short = np.frexp(rows)[0] * 2**16 % 1 == 0
    exact = np.all(whole | short, axis=-2, keepdims=True)
    given = np.where(single, np.finfo(np.float32).eps, np.finfo(float).eps)
    return np.where(exact, np.finfo(np.longdouble).eps, given)

"""Rows of differing lengths, told by their counts or by the splits between them."""

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError


def splits_of(counts: Array) -> Array:
    splits = np.zeros(counts.size + 1, np.int64)
    np.add.accumulate(counts.ravel(), out=splits[1:])
    return splits


def counts_of(splits: Array, total: int | None = None) -> Array:
    """Return the rows' lengths, having checked that the splits divide `total` values."""
    if splits.ndim != 1 or not len(splits) or splits[0]:
        raise OpweaveError("Row splits must be a vector that starts with 0.")
    counts = np.subtract(splits[1:], splits[:-1], dtype=np.int64)
    if np.count_nonzero(counts < 0):
        raise OpweaveError(f"Row splits must not decrease, as they do in row {counts.argmin()}.")
    if total is not None and splits[-1] != total:
        raise OpweaveError(f"The row splits end at {splits[-1]}, but there are {total} values.")
    return counts


def coordinates_of(counts: Array) -> tuple[Array, Array]:
    """Return the row of each value, and its position in that row."""
    rows = np.arange(len(counts)).repeat(counts)
    return rows, np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)


def indices_of(counts: Array) -> Array:
    """Return the indices of a sparse matrix whose rows are filled from the left."""
    rows, columns = (0, np.arange(counts[0])) if len(counts) == 1 else coordinates_of(counts)
    indices = np.empty((len(columns), 2), np.int64)
    indices[:, 0], indices[:, 1] = rows, columns
    return indices


def count_rows(rows: Array, size: int | None) -> Array:
    """Return how often each of `size` rows is named; without a size, up to the last named."""
    if size is not None and size < 0:
        raise OpweaveError(f"The number of rows is {size}, which is negative.")
    rows = rows.astype(np.int64, copy=False)
    # As unsigned numbers, the negative ones are the largest.
    outside = rows.view(np.uint64) >= (1 << 63 if size is None else size)
    if np.count_nonzero(outside):
        limit = "" if size is None else f" for {size} rows"
        raise OpweaveError(f"The row {rows[outside][0]} is out of range{limit}.")
    return np.bincount(rows, minlength=size or 0)


def is_sorted(rows: Array) -> bool:
    return not np.count_nonzero(rows[1:] < rows[:-1])


def padded(values: Array, counts: Array, fill: Array) -> Array:
    """Return the rows of `values`, each filled up to the length of the longest."""
    width = counts.max(initial=0)
    result = np.full((len(counts), width, *values.shape[1:]), fill, values.dtype)
    result[np.arange(width) < counts[:, None]] = values
    return result

"""Counting values into bins."""

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.tensorflow.host.row_splits import coordinates_of, counts_of
from opweave.frontends.tensorflow.host.sparse import check_inside, groups_of


def row_of_each(splits: Array, *, total: int) -> Array:
    return coordinates_of(counts_of(splits, total))[0]


def bincount(
    values: Array,
    size: Array,
    weights: Array,
    rows: Array | None = None,
    *,
    height: int,
    is_binary: bool,
) -> Array:
    width, bins = int(size), values.ravel()
    if width < 0 or np.count_nonzero(bins < 0):
        raise OpweaveError("Neither the values to count nor the number of bins may be negative.")
    inside = bins < width
    indices = (bins if rows is None else rows.ravel() * width + bins)[inside]
    counts = _tally(indices, height * width, weights, inside, is_binary)
    return counts if rows is None else counts.reshape(height, width)


def _tally(indices: Array, size: int, weights: Array, inside: Array, is_binary: bool) -> Array:
    """`indices` are the bins of those values for which `inside` is true."""
    if weights.size not in (0, inside.size):
        raise ShapeError(f"There are {weights.size} weights for {inside.size} values.")
    counts = np.zeros(size, weights.dtype)
    if is_binary:
        counts[indices] = 1
    else:
        amounts = weights.ravel()[inside] if weights.size else weights.dtype.type(1)
        np.add.at(counts, indices, amounts)
    return counts


def sparse_counts(
    values: Array, weights: Array, *rows: Array, is_binary: bool, least: int, most: int
) -> tuple[Array, Array, Array]:
    bins = values.ravel()
    if np.count_nonzero(bins < 0):
        raise OpweaveError("The values to count may not be negative.")
    width = most if most >= 0 else max(bins.max(initial=0) + 1, least)
    inside, shape = bins < width, np.array([*rows[1:], width], np.int64)
    indices, positions = groups_of(np.column_stack([*map(np.ravel, rows[:1]), bins])[inside])
    check_inside(indices, shape)
    return indices, _tally(positions, len(indices), weights, inside, is_binary), shape

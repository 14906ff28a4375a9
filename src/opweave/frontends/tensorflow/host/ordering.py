"""Selecting by rank, and searching sorted values."""

from typing import Literal

import numpy as np

from opweave.dtypes import Array, DType

Side = Literal["left", "right"]


def nth_element(x: Array, n: Array) -> Array:
    return np.partition(x, int(n))[..., int(n)]


def search_rows(rows: Array, values: Array, *, side: Side, dtype: DType) -> Array:
    indices = np.empty(values.shape, dtype)
    for row, wanted, found in zip(rows, values, indices, strict=True):
        found[:] = row.searchsorted(wanted, side)
    if side == "left":
        indices[values != values] = 0  # Nothing is less than NaN.
    return indices

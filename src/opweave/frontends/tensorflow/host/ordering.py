"""Ranking values, and searching sorted ones."""

from typing import Literal

import numpy as np

from opweave.dtypes import Array, DType

Side = Literal["left", "right"]
# Below this length the fixed cost of selecting first outweighs a sort of the whole row.
_MIN_SELECTED = 64


def top_k(x: Array, *, k: int, index_type: DType) -> tuple[Array, Array]:
    # Ascending keys, so that a stable sort puts the lower index first among equals. NaN is last.
    keys = np.fmin(-x, np.inf) if x.dtype.kind == "f" else ~x
    if x.shape[-1] >= _MIN_SELECTED and 0 < 2 * k <= x.shape[-1]:
        indices = _least_places(keys, k)
        order = np.take_along_axis(keys, indices, -1).argsort(kind="stable")
        indices = np.take_along_axis(indices, order, -1)
    else:
        indices = keys.argsort(kind="stable")[..., :k]
    return np.take_along_axis(x, indices, -1), indices.astype(index_type)


def _least_places(keys: Array, k: int) -> Array:
    """Return the ascending places of the k least keys in each row, preferring early ones."""
    limit = np.partition(keys, k - 1)[..., k - 1 : k]
    chosen = keys <= limit
    if np.count_nonzero(chosen) > k * limit.size:
        ties = keys == limit
        room = k - np.count_nonzero(keys < limit, axis=-1, keepdims=True)
        chosen &= ~ties | (ties.cumsum(-1) <= room)
    return (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], k)


def nth_element(x: Array, n: Array) -> Array:
    return np.partition(x, int(n))[..., int(n)]


def search_rows(rows: Array, values: Array, *, side: Side, dtype: DType) -> Array:
    indices = np.empty(values.shape, dtype)
    for row, wanted, found in zip(rows, values, indices, strict=True):
        found[:] = row.searchsorted(wanted, side)
    if side == "left":
        indices[values != values] = 0  # Nothing is less than NaN.
    return indices

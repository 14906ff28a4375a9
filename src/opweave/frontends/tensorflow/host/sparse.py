"""Checking, ordering, grouping and reshaping the indices of sparse tensors."""

import math

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.tensorflow.host.row_splits import count_rows, is_sorted
from opweave.runtime.routines import Routines


def check_inside(indices: Array, shape: Array) -> None:
    if (shape < 0).any():
        raise ShapeError(f"The shape {shape.tolist()} has a negative size.")
    outside = ((indices < 0) | (indices >= shape)).any(axis=1)
    if outside.any():
        index = indices[outside][0].tolist()
        raise OpweaveError(f"The index {index} lies outside the shape {shape.tolist()}.")


def row_major_order(indices: Array) -> Array:
    return np.lexsort(indices.T[::-1]) if indices.shape[1] else np.arange(len(indices))


def groups_of(indices: Array) -> tuple[Array, Array]:
    """Return the distinct indices in row-major order, and the position of each among them."""
    order = row_major_order(indices)
    ordered = indices[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    groups = np.empty(len(order), np.int64)
    groups[order] = is_new.cumsum() - 1
    return ordered[is_new], groups


def fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array, *, routines: Routines | None = None
) -> tuple[Array, ...]:
    if routines and (filled := routines.fill_rows(indices, int(shape[0]))):
        indices, is_empty, positions = filled
        all_values = default.repeat(len(indices))
        all_values[positions] = values
        return indices, all_values, is_empty, positions
    rows = indices[:, 0]
    is_empty = count_rows(rows, int(shape[0])) == 0
    (missing,) = is_empty.nonzero()
    if not len(missing) and is_sorted(rows):
        return indices, values, is_empty, np.arange(len(rows))
    added = np.zeros((len(missing), len(shape)), np.int64)
    added[:, 0] = missing
    indices = np.concatenate([indices, added])
    values = np.concatenate([values, default.repeat(len(missing))])
    order = indices[:, 0].argsort(kind="stable")
    destinations = np.empty_like(order)
    destinations[order] = np.arange(len(order))
    return indices.take(order, axis=0), values.take(order), is_empty, destinations[: len(rows)]


def sparse_reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
    old, new = shape.tolist(), new_shape.tolist()
    total = math.prod(old)
    if new.count(-1) == 1 and 0 not in new:
        new[new.index(-1)] = total // -math.prod(new)
    if min(old + new, default=0) < 0 or math.prod(new) != total or (len(indices) and not total):
        raise ShapeError(f"The sparse shape {old} cannot be reshaped to {new_shape.tolist()}.")
    if new == old:
        return indices, shape
    positions = indices @ np.array(
        [math.prod(old[axis + 1 :]) for axis in range(len(old))], np.int64
    )
    result = np.empty((len(indices), len(new)), np.int64)
    for axis in range(len(new) - 1, 0, -1):
        positions, result[:, axis] = np.divmod(positions, new[axis])
    result[:, :1] = positions[:, None]
    return result, np.array(new, np.int64)


def segment_sizes(ids: Array, *, count: int | None) -> Array:
    if not is_sorted(ids):
        raise OpweaveError("The segment ids are not in increasing order.")
    if count is None and len(ids) and ids[0] >= 0:  # Sorted ids need no check but the first.
        return np.bincount(ids)
    return count_rows(ids, count)

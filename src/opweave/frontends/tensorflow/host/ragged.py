"""Converting, gathering and stacking ragged tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.tensorflow.host.row_splits import (
    coordinates_of,
    count_rows,
    counts_of,
    is_sorted,
    splits_of,
)
from opweave.frontends.tensorflow.host.strings import objects


def _nested_counts(splits: Sequence[Array], total: int) -> list[Array]:
    totals = [len(inner) - 1 for inner in splits[1:]] + [total]
    return [*map(counts_of, splits, totals)]


def _coordinates(nested_counts: Sequence[Array]) -> list[Array]:
    """Return, for each axis, where each value lies along it."""
    axes = [np.arange(len(nested_counts[0]))]
    for counts in nested_counts:
        rows, positions = coordinates_of(counts)
        axes = [*(axis[rows] for axis in axes), positions]
    return axes


def _bounds(nested_counts: Sequence[Array]) -> list[int]:
    return [len(nested_counts[0]), *(counts.max(initial=0) for counts in nested_counts)]


def sparse_indices(*splits: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    nested = _nested_counts(splits, shape[0])
    bounds = [*_bounds(nested), *shape[1:]]
    for size in shape[1:]:
        nested.append(np.full(nested[-1].sum(), size))
    return np.column_stack(_coordinates(nested)), np.array(bounds, np.int64)


def dense_sources(asked: Array, *partitions: Array, total: int, by_splits: bool) -> Array:
    """Return which value goes to each position of the dense tensor; `total` means the default."""
    if by_splits:
        nested = _nested_counts(partitions, total)
    else:
        ids = partitions[1:]
        sizes = [partitions[0].item(), *(each.size for each in ids)]
        if sizes[-1] != total or not all(map(is_sorted, ids)):
            raise OpweaveError(f"The row ids are not in order, or not those of {total} values.")
        nested = [*map(count_rows, ids, sizes)]
    shape = np.where(asked < 0, bounds := _bounds(nested), asked)
    axes = _coordinates(nested)
    sources = np.full(shape, total)
    if (shape >= bounds).all():
        sources[tuple(axes)] = np.arange(len(axes[0]))
        return sources
    inside = np.logical_and.reduce([axis < size for axis, size in zip(axes, shape, strict=True)])
    sources[tuple(axis[inside] for axis in axes)] = np.flatnonzero(inside)
    return sources


def gather_rows(indices: Array, *splits: Array, total: int) -> tuple[Array, ...]:
    taken, gathered = indices.ravel(), []
    count_rows(taken, len(splits[0]) - 1)  # Refuses a row that is not there.
    for starts, counts in zip(splits, _nested_counts(splits, total), strict=True):
        rows, positions = coordinates_of(counts[taken])
        gathered.append(splits_of(counts[taken]))
        taken = starts[taken][rows] + positions
    return *gathered, taken


def ranges(starts: Array, limits: Array, deltas: Array) -> tuple[Array, Array]:
    if not deltas.all():
        raise OpweaveError("The step of a range must not be 0.")
    if starts.dtype.kind == "i":
        counts = -(np.subtract(starts, limits, dtype=np.int64) // deltas)
    else:
        counts = np.ceil((limits - starts) / deltas)
    counts = np.maximum(counts, 0)
    if not counts.sum(dtype=float) < 2**40:
        raise OpweaveError("The ranges are too long; the limit is 2**40 elements.")
    splits, counts = splits_of(counts.astype(np.int64)), counts.astype(np.int64)
    if starts.dtype.kind == "i":
        values = (starts - splits[:-1] * deltas).repeat(counts)
        values += np.arange(len(values)) * (1 if (deltas == 1).all() else deltas.repeat(counts))
        return splits, values.astype(starts.dtype, copy=False)
    rows, positions = coordinates_of(counts)
    # TensorFlow adds the step again and again, which rounds otherwise than a product.
    steps = np.where(positions == 0, starts[rows], deltas[rows])
    for start, stop in pairwise(splits.tolist()):
        np.add.accumulate(steps[start:stop], out=steps[start:stop])
    return splits, steps


@dataclass(frozen=True, eq=False)
class Ragged:
    """What an element of a variant tensor holds."""

    splits: tuple[Array, ...]
    values: Array

    def row(self, index: int) -> "Ragged":
        start, stop, inner = index, index + 1, []
        for splits in self.splits:
            inner.append(splits[start : stop + 1] - splits[start])
            start, stop = splits[start], splits[stop]
        return Ragged(tuple(inner[1:]), self.values[start:stop])


def to_variant(values: Array, *splits: Array, is_batched: bool) -> Array:
    if splits:
        _nested_counts(splits, len(values))
    whole = Ragged(tuple(map(np.copy, splits)), values.copy())
    if not is_batched:
        return np.array(whole, object)
    if not splits:
        return objects(Ragged((), whole.values[row, ...]) for row in range(len(values)))
    return objects(map(whole.row, range(len(splits[0]) - 1)))


def from_variant(
    encoded: Array, *, depth: int, dtype: DType, inner: tuple[int, ...]
) -> Array | tuple[Array, ...]:
    items = encoded.ravel().tolist()
    for item in items:
        if not isinstance(item, Ragged) or (len(item.splits), item.values.dtype) != (depth, dtype):
            raise OpweaveError(f"A variant holds no {dtypes.name(dtype)} of ragged rank {depth}.")
    if not encoded.ndim:
        return (*items[0].splits, items[0].values) if depth else items[0].values
    shapes = {item.values.shape for item in items}
    if () in shapes or len({shape[1:] for shape in shapes}) > 1:
        raise ShapeError("Scalars, or values whose inner shapes differ, cannot be stacked as rows.")
    shape = encoded.shape
    nested = [np.full(math.prod(shape[:axis]), shape[axis]) for axis in range(1, len(shape))]
    heights = [len(item.splits[0]) - 1 if depth else len(item.values) for item in items]
    nested.append(np.array(heights, np.int64))
    for level in range(depth):
        counts = [np.diff(item.splits[level]) for item in items]
        nested.append(np.concatenate([np.empty(0, np.int64), *counts]))
    values = [item.values for item in items] or [np.empty((0, *inner), dtype)]
    return *map(splits_of, nested), np.concatenate(values)

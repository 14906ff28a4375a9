"""Ops that keep some elements, so that the data decides the sizes of their results."""

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow import integers
from opweave.frontends.tensorflow.lowerings.gathers import shape_beyond
from opweave.frontends.tensorflow.lowerings.slicing import check_part_count

# Filling a table's slot costs about a hundredth of a look-up in a dict, and setting one up as much
# as a hundred look-ups.
_FEW, _MAX_SLOTS_PER_ID = 100, 64


@lowers("Where")
def where(input: Tensor) -> Tensor:
    integers.expect_rank(input, "input", 1, or_more=True)
    ops.expect_kind("Where", input, "biufc")
    return ops.host_call(_where, [input], [(dtypes.int64, [None, input.ndim])])[0]


def _where(x: Array) -> Array:
    # NumPy is many times quicker at finding flat places than indices of several axes.
    places = np.flatnonzero(x).astype(np.int64, copy=False)
    if x.ndim == 1:
        return places[:, None]
    return np.stack(np.unravel_index(places, x.shape), 1, dtype=np.int64)


@lowers("UniqueWithCountsV2", outputs=("y", "idx", "count"))
def unique_with_counts_v2(
    x: Tensor, axis: Static, *, out_idx: DType = dtypes.int32
) -> tuple[Tensor, Tensor, Tensor]:
    y, idx = unique_v2(x, axis, out_idx=out_idx)
    zeros = ops.zeros([y.type.shape[integers.scalar(axis or 0, "axis")]], dtype=out_idx)
    return y, idx, ops.scatter(zeros, idx, ops.full(idx.type.shape, 1, dtype=out_idx), "add")


@lowers("UniqueWithCounts", outputs=("y", "idx", "count"))
def unique_with_counts(
    x: Tensor, *, out_idx: DType = dtypes.int32
) -> tuple[Tensor, Tensor, Tensor]:
    return unique_with_counts_v2(x, [], out_idx=out_idx)


@lowers("UniqueV2", outputs=("y", "idx"))
def unique_v2(x: Tensor, axis: Static, *, out_idx: DType = dtypes.int32) -> tuple[Tensor, Tensor]:
    if axis == []:
        return unique(x, out_idx=out_idx)
    axis = ops.normalize_axis(integers.scalar(axis, "axis"), x.ndim)
    rows = ops.moveaxis(x, axis, 0)
    results = [(x.dtype, [None, *rows.type.shape[1:]]), (out_idx, rows.type.shape[:1])]
    y, idx = ops.host_call(_unique, [rows], results, dtype=out_idx)
    return ops.moveaxis(y, 0, axis), idx


@lowers("Unique", outputs=("y", "idx"))
def unique(x: Tensor, *, out_idx: DType = dtypes.int32) -> tuple[Tensor, Tensor]:
    integers.expect_rank(x, "x", 1)
    return unique_v2(x, 0, out_idx=out_idx)


def _unique(x: Array, *, dtype: DType) -> tuple[Array, Array]:
    first_of = _first_occurrences(x)
    (kept,) = (first_of == np.arange(len(x))).nonzero()
    numbers = np.empty(len(x), dtype)
    numbers[kept] = np.arange(len(kept))
    return x[kept], numbers[first_of]


def _first_occurrences(x: Array) -> Array:
    """Return for each row the place of the first that equals it."""
    if x.ndim == 1 and x.dtype.kind in "iu" and len(x) > _FEW:
        low, high = int(x.min()), int(x.max())
        if low >= 0 and high < _MAX_SLOTS_PER_ID * len(x):  # Ids into a table, as a rule.
            table = np.full(high + 1, len(x))
            np.minimum.at(table, x, np.arange(len(x)))
            return table[x]
    # A dict has TensorFlow's rules: 0 is -0, and NaNs all differ.
    keys = x.tolist() if x.ndim == 1 else [tuple(row.ravel().tolist()) for row in x]
    firsts: dict[object, int] = {}
    return np.fromiter(map(firsts.setdefault, keys, range(len(keys))), np.intp, len(keys))


@lowers("ListDiff", outputs=("out", "idx"))
def list_diff(x: Tensor, y: Tensor, *, out_idx: DType = dtypes.int32) -> tuple[Tensor, Tensor]:
    integers.expect_rank(x, "x", 1)
    integers.expect_rank(y, "y", 1)
    (places,) = ops.host_call(_list_diff, ops.same_type("ListDiff", x, y), [(dtypes.int64, [None])])
    return ops.gather(x, places, clamp=True), ops.astype(places, out_idx)


def _list_diff(x: Array, y: Array) -> Array:
    unwanted = set(y.tolist())
    return np.flatnonzero([item not in unwanted for item in x.tolist()]).astype(np.int64)


@lowers("DynamicPartition")
def dynamic_partition(data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    check_part_count(num_partitions)
    ops.expect_kind("A partition number", partitions, "iu")
    rest = shape_beyond(data, partitions)
    count = partitions.type.size
    operands = [ops.reshape(data, [count, *rest]), ops.reshape(partitions, [count])]
    results = [(data.dtype, [None, *rest])] * num_partitions
    return list(ops.host_call(_dynamic_partition, operands, results, count=num_partitions))


def _dynamic_partition(rows: Array, partitions: Array, *, count: int) -> tuple[Array, ...]:
    outside = partitions[(partitions < 0) | (partitions >= count)]
    if outside.size:
        raise OpweaveError(f"The partition {outside[0]} is out of range for {count} partitions.")
    order = partitions.argsort(kind="stable")
    return tuple(np.split(rows[order], partitions[order].searchsorted(np.arange(1, count))))

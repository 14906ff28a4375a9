"""Ops that keep some elements, so that the data decides the sizes of their results."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow import integers
from opweave.frontends.tensorflow.host import selection as host
from opweave.frontends.tensorflow.lowerings.gathers import shape_beyond
from opweave.frontends.tensorflow.lowerings.slicing import check_part_count


@lowers("Where")
def where(input: Tensor) -> Tensor:
    integers.expect_rank(input, "input", 1, or_more=True)
    ops.expect_kind("Where", input, "biufc")
    return ops.host_call(host.where, [input], [(dtypes.int64, [None, input.ndim])])[0]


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
    y, idx = ops.host_call(host.unique, [rows], results, dtype=out_idx)
    return ops.moveaxis(y, 0, axis), idx


@lowers("Unique", outputs=("y", "idx"))
def unique(x: Tensor, *, out_idx: DType = dtypes.int32) -> tuple[Tensor, Tensor]:
    integers.expect_rank(x, "x", 1)
    return unique_v2(x, 0, out_idx=out_idx)


@lowers("ListDiff", outputs=("out", "idx"))
def list_diff(x: Tensor, y: Tensor, *, out_idx: DType = dtypes.int32) -> tuple[Tensor, Tensor]:
    integers.expect_rank(x, "x", 1)
    integers.expect_rank(y, "y", 1)
    (indices,) = ops.host_call(
        host.list_diff, ops.same_type("ListDiff", x, y), [(dtypes.int64, [None])]
    )
    return ops.gather(x, indices, clamp=True), ops.astype(indices, out_idx)


@lowers("DynamicPartition")
def dynamic_partition(data: Tensor, partitions: Tensor, *, num_partitions: int) -> list[Tensor]:
    check_part_count(num_partitions)
    ops.expect_kind("A partition number", partitions, "iu")
    rest = shape_beyond(data, partitions)
    count = partitions.type.size
    operands = [ops.reshape(data, [count, *rest]), ops.reshape(partitions, [count])]
    results = [(data.dtype, [None, *rest])] * num_partitions
    return list(ops.host_call(host.dynamic_partition, operands, results, count=num_partitions))

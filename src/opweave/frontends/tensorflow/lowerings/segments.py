"""Ops that combine the rows that share a segment id."""

from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.tensorflow import integers
from opweave.frontends.tensorflow.lowerings.gathers import Combine, count_of, shape_beyond
from opweave.ir.dims import Dim


def _combined(data: Tensor, ids: Tensor, count: Dim, combine: Combine, start: Any) -> Tensor:
    ops.expect_kind("A segment reduction", data, "iuf" if combine in ("max", "min") else "iufc")
    wide = ops.widened(data)
    starts = ops.full([count, *shape_beyond(data, ids)], start, dtype=wide.dtype)
    return ops.astype(ops.scatter(starts, ids, wide, combine), data.dtype)


def _sorted_ids(segment_ids: Tensor) -> Tensor:
    integers.expect_rank(segment_ids, "segment_ids", 1)
    ids = ops.as_indices(segment_ids)
    earlier = ops.split(ops.pad(ids, [(1, 0)]), [ids.type.size, 1], 0)[0]
    message = "Segment ids must be sorted and not negative, but {} comes after {}."
    ops.check(ids >= earlier, message, ids, earlier)
    return ids


def _sizes(ids: Tensor, count: Dim, rank: int) -> Tensor:
    """Return how many rows each segment has, with `rank` axes."""
    sizes = _combined(ops.full(ids.type.shape, 1), ids, count, "add", 0)
    return ops.reshape(sizes, [count, *[1] * (rank - 1)])


@lowers("SegmentSum")
def segment_sum(data: Tensor, segment_ids: Tensor) -> Tensor:
    ids = _sorted_ids(segment_ids)
    return _combined(data, ids, count_of(ids), "add", 0)


@lowers("SegmentProd")
def segment_prod(data: Tensor, segment_ids: Tensor) -> Tensor:
    ids = _sorted_ids(segment_ids)
    return _combined(data, ids, count_of(ids), "multiply", 1)


@lowers("SegmentMean")
def segment_mean(data: Tensor, segment_ids: Tensor) -> Tensor:
    sums = segment_sum(ops.widened(data), segment_ids)
    sizes = ops.maximum(_sizes(segment_ids, sums.type.shape[0], data.ndim), 1)
    return ops.astype(ops.truncate_divide(sums, ops.astype(sizes, sums.dtype)), data.dtype)


def _segment_extreme(data: Tensor, segment_ids: Tensor, combine: Combine) -> Tensor:
    ids = _sorted_ids(segment_ids)
    count = count_of(ids)
    extremes = _combined(data, ids, count, combine, dtypes.extremes(data.dtype)[combine == "min"])
    return ops.where(_sizes(ids, count, data.ndim) > 0, extremes, 0)


@lowers("SegmentMax")
def segment_max(data: Tensor, segment_ids: Tensor) -> Tensor:
    return _segment_extreme(data, segment_ids, "max")


@lowers("SegmentMin")
def segment_min(data: Tensor, segment_ids: Tensor) -> Tensor:
    return _segment_extreme(data, segment_ids, "min")


def _finite_limits(dtype: DType) -> tuple[Any, Any]:
    if dtypes.kind(dtype) != "f":
        return dtypes.extremes(dtype)
    greatest = float(dtypes.finfo(dtype).max)
    return -greatest, greatest


def _register_counted(kind: str, combine: Combine, start: Callable[[DType], Any]) -> None:
    """Register the two ops of a kind that are told the number of segments."""

    @lowers(f"UnsortedSegment{kind}")
    def unsorted_segment(data: Tensor, segment_ids: Tensor, num_segments: Sizes) -> Tensor:
        ids, count = ops.as_indices(segment_ids), integers.scalar(num_segments, "num_segments")
        # Rows with a negative id are dropped.
        ops.check(ids < count, "The segment id {} is out of range for {} segments.", ids, count)
        return _combined(data, ids, count, combine, start(data.dtype))

    @lowers(f"Segment{kind}V2")
    def segment_v2(data: Tensor, segment_ids: Tensor, num_segments: Sizes) -> Tensor:
        # Rows with an id beyond the last segment are dropped.
        ids, count = _sorted_ids(segment_ids), integers.scalar(num_segments, "num_segments")
        return _combined(data, ids, count, combine, start(data.dtype))


_register_counted("Sum", "add", lambda dtype: 0)
_register_counted("Prod", "multiply", lambda dtype: 1)
_register_counted("Max", "max", lambda dtype: _finite_limits(dtype)[0])
_register_counted("Min", "min", lambda dtype: _finite_limits(dtype)[1])

"""Ops that rank values, or find their indices among sorted ones."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.tensorflow import integers
from opweave.frontends.tensorflow.host import ordering as host
from opweave.ir import dims
from opweave.primitives.ranking import TopK

# Both limits are estimates from counting operations, and affect speed alone.
# Up to this many boundaries, comparing with each is a few vector steps, and needs no host call.
_MAX_COMPARED = 64


@lowers("TopKV2", outputs=("values", "indices"))
def top_k_v2(input: Tensor, k: Sizes, *, index_type: DType = dtypes.int32) -> tuple[Tensor, Tensor]:
    integers.expect_rank(input, "input", 1, or_more=True)
    ops.expect_kind("TopK", input, "iuf")
    k, size = integers.scalar(k, "k"), input.type.shape[-1]
    for slack in (k, size - k):
        ops.require(slack, "The {} greatest of {} elements cannot be taken.", k, size)
    indices, leading = TopK(k)(ops.widened(input)), input.type.shape[:-1]
    starts = ops.reshape(ops.iota(dims.product(leading)) * size, [*leading, 1])
    values = ops.gather(ops.reshape(input, [input.type.size]), starts + indices, clamp=True)
    return values, ops.astype(indices, index_type)


@lowers("TopK", outputs=("values", "indices"))
def top_k(input: Tensor, *, k: int) -> tuple[Tensor, Tensor]:
    return top_k_v2(input, k)


@lowers("NearestNeighbors", outputs=("nearest_center_indices", "nearest_center_distances"))
def nearest_neighbors(points: Tensor, centers: Tensor, k: Sizes) -> tuple[Tensor, Tensor]:
    """The distances are squared."""
    integers.expect_rank(points, "points", 2)
    integers.expect_rank(centers, "centers", 2)
    own, theirs = (ops.sum(ops.square(x), 1) for x in (points, centers))
    closeness = 2 * (points @ centers.mT) - theirs - own[:, None]
    count = dims.minimum(integers.scalar(k, "k"), centers.type.shape[0])
    values, indices = top_k_v2(closeness, count, index_type=dtypes.int64)
    return indices, -values


@lowers("NthElement")
def nth_element(input: Tensor, n: Tensor, *, reverse: bool = False) -> Tensor:
    integers.expect_rank(input, "input", 1, or_more=True)
    integers.expect_rank(n, "n", 0)
    ops.expect_kind("NthElement", input, "iuf")
    ops.check_indices(n, input.type.shape[-1])
    wide, index = ops.widened(input), input.type.shape[-1] - 1 - ops.as_indices(n) if reverse else n
    (values,) = ops.host_call(
        host.nth_element, [wide, index], [(wide.dtype, input.type.shape[:-1])]
    )
    return ops.astype(values, input.dtype)


@lowers("InTopKV2")
def in_top_k_v2(predictions: Tensor, targets: Tensor, k: Tensor) -> Tensor:
    integers.expect_rank(predictions, "predictions", 2)
    integers.expect_rank(k, "k", 0)
    batch, classes = predictions.type.shape
    message = "Targets of the shape {} do not fit a batch of {}.", targets.type.shape, batch
    targets = ops.as_indices(ops.conform(targets, [batch], *message))
    is_target = ops.iota(classes) == targets[:, None]
    scores = ops.max(ops.where(is_target, predictions, -np.inf), 1, keepdims=True)
    better = ops.sum(ops.astype(predictions > scores, dtypes.int64), 1)
    # A target outside the classes, or a row that is not all finite, is a miss.
    is_valid = ops.any(is_target, 1) & ops.all(ops.abs(predictions) < np.inf, 1)
    return is_valid & (better < ops.as_indices(k))


@lowers("InTopK")
def in_top_k(predictions: Tensor, targets: Tensor, *, k: int) -> Tensor:
    return in_top_k_v2(predictions, targets, ops.asarray(k))


def _places(sorted_inputs: Tensor, values: Tensor, side: host.Side, dtype: DType) -> Tensor:
    """Return where each value would go in its own row of `sorted_inputs`."""
    integers.expect_rank(sorted_inputs, "sorted_inputs", 2)
    integers.expect_rank(values, "values", 2)
    rows, values = map(ops.widened, ops.same_type("A search", sorted_inputs, values))
    message = "The shapes {} and {} differ in their first axis.", rows.type.shape, values.type.shape
    rows = ops.conform(rows, [values.type.shape[0], rows.type.shape[1]], *message)
    if not ops.proves(_MAX_COMPARED - rows.type.shape[1]):
        results = [(dtype, values.type.shape)]
        return ops.host_call(host.search_rows, [rows, values], results, side=side, dtype=dtype)[0]
    rows, values = rows[:, None, :], values[:, :, None]
    is_before = rows < values if side == "left" else ~(values < rows)
    return ops.sum(ops.astype(is_before, dtype), 2)


@lowers("LowerBound")
def lower_bound(sorted_inputs: Tensor, values: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    return _places(sorted_inputs, values, "left", out_type)


@lowers("UpperBound")
def upper_bound(sorted_inputs: Tensor, values: Tensor, *, out_type: DType = dtypes.int32) -> Tensor:
    return _places(sorted_inputs, values, "right", out_type)


@lowers("Bucketize")
def bucketize(input: Tensor, *, boundaries: Sequence[float]) -> Tensor:
    # The boundaries are float32, and C++ converts an integer to that to compare it.
    dtype = dtypes.float64 if input.dtype == dtypes.float64 else dtypes.float32
    edges = ops.asarray(np.array(boundaries, dtypes.float32), dtype=dtype)
    message = "The boundaries must be sorted, but {} comes after {}."
    ops.check(~(edges[1:] < edges[:-1]), message, edges[1:], edges[:-1])
    values = ops.reshape(ops.astype(input, dtype), [1, input.type.size])
    return ops.reshape(upper_bound(edges[None], values), input.type.shape)


@lowers("BoostedTreesBucketize")
def boosted_trees_bucketize(
    float_values: Annotated[list[Tensor], "num_features"], bucket_boundaries: list[Tensor]
) -> list[Tensor]:
    """A value goes to the first boundary that it does not exceed, or else to the last."""

    def buckets(values: Tensor, edges: Tensor) -> Tensor:
        integers.expect_rank(edges, "bucket_boundaries", 1)
        indices = lower_bound(edges[None], ops.reshape(values, [1, values.type.size]))[0]
        return ops.minimum(indices, dims.maximum(edges.type.size - 1, 0))

    return [buckets(*pair) for pair in zip(float_values, bucket_boundaries, strict=True)]


@lowers("HistogramFixedWidth")
def histogram_fixed_width(
    values: Tensor, value_range: Tensor, nbins: Sizes, *, dtype: DType = dtypes.int32
) -> Tensor:
    count = integers.scalar(nbins, "nbins")
    ops.require(count - 1, "A histogram needs a positive number of bins, not {}.", count)
    low, high = ops.conform(value_range, [2], "The input 'value_range' must have two elements.")
    ops.check(low < high, "The range of a histogram cannot go from {} to {}.", low, high)
    ops.check(~ops.isnan(values), "A histogram cannot count NaN.")
    width = ops.astype(high - low, dtypes.float64) / count
    offsets = ops.astype(ops.maximum(values, low) - low, dtypes.float64)
    bins = ops.astype(ops.minimum(offsets / width, count - 1), dtypes.int64)
    ones = ops.full(values.type.shape, 1, dtype=dtype)
    return ops.scatter(ops.zeros([count], dtype=dtype), bins, ones, "add")

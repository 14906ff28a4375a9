"""The ops that models written for XLA hold, as Keras' attention caches and TPU exports do."""

import math
from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.hlo.lowerings import indexing
from opweave.frontends.tensorflow import integers, subscripts
from opweave.frontends.tensorflow.lowerings.ordering import top_k_v2


@lowers("XlaDynamicSlice")
def dynamic_slice(input: Tensor, start_indices: Tensor, size_indices: Sizes) -> Tensor:
    sizes = ops.as_shape(integers.vector(size_indices, "size_indices", input.ndim))
    starts = subscripts.elements(start_indices, "start_indices", input.ndim)
    return indexing.dynamic_slice(input, *starts, slice_sizes=sizes)


@lowers("XlaDynamicUpdateSlice")
def dynamic_update_slice(input: Tensor, update: Tensor, indices: Tensor) -> Tensor:
    integers.expect_rank(update, "update", input.ndim)
    starts = subscripts.elements(indices, "indices", input.ndim)
    return indexing.dynamic_update_slice(input, update, *starts)


@lowers("XlaSharding")
def sharding(input: Tensor) -> Tensor:
    return input


@lowers("XlaOptimizationBarrier")
def optimization_barrier(input: list[Any]) -> list[Any]:
    return input


@lowers("ApproxTopK", outputs=("values", "indices"))
def approx_top_k(
    input: Tensor,
    *,
    k: int,
    reduction_dimension: int = -1,
    recall_target: float = 0.95,
    is_max_k: bool = True,
    reduction_input_size_override: int = -1,
    aggregate_to_topk: bool = True,
) -> tuple[Tensor, ...]:
    """As on TensorFlow's CPU, the result is exact."""
    ops.expect_kind("ApproxTopK", input, "f")
    if not 0 < recall_target <= 1:
        raise OpweaveError(f"The recall_target {recall_target} is not above 0 and at most 1.")
    rows = ops.moveaxis(input, reduction_dimension, -1)
    if not aggregate_to_topk:
        size, tile = int(rows.type.shape[-1]), 1024 if input.ndim == 1 else 128
        k = _candidate_count(k, size, max(reduction_input_size_override, size), tile, recall_target)
    values, indices = top_k_v2(rows if is_max_k else -rows, k)
    results = values if is_max_k else -values, indices
    return tuple(ops.moveaxis(x, -1, reduction_dimension) for x in results)


def _candidate_count(k: int, size: int, whole_size: int, tile: int, recall: float) -> int:
    """Return how many elements XLA keeps for a recall: whole tiles, halved if it allows."""
    if size <= tile or k == 1:
        return min(size, tile)
    needed = size if recall == 1 else min(max(int((1 - k) / math.log(recall)), tile), size)
    halvings = min((whole_size // needed).bit_length() - 1, (size // tile - 1).bit_length())
    if recall == 1 or whole_size < 2 * needed:
        return size
    return math.ceil(math.ceil(size / tile) / 2**halvings) * tile

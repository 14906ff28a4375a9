"""Rearranging sparse tensors, and making them dense."""

from itertools import pairwise
from typing import Annotated

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core import known
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.graph.registry import Sizes, Static, lowers
from opweave.frontends.tensorflow.host import sparse as host
from opweave.frontends.tensorflow.host.sparse import row_major_order
from opweave.frontends.tensorflow.sparse import (
    OUTPUTS,
    Sparse,
    expect_type,
    flat_indices,
    known_sizes,
    sparse,
    with_known,
)
from opweave.frontends.tensorflow.strings import scalar
from opweave.ir import dims
from opweave.primitives.host import Result

MAX_SPLITS = 4096
_FILLED = ("output_values", "empty_row_indicator", "reverse_index_map")


@lowers("SparseToDense")
def sparse_to_dense(
    sparse_indices: Tensor,
    output_shape: Sizes,
    sparse_values: Tensor,
    default_value: Tensor,
    *,
    validate_indices: bool = True,
) -> Tensor:
    if np.ndim(output_shape) != 1:
        raise ShapeError("The shape of a dense tensor must be a vector.")
    shape = ops.as_shape(output_shape)
    indices = ops.as_indices(sparse_indices)
    if indices.ndim < 2:
        indices = ops.reshape(indices, [indices.type.size, 1])
    count = indices.type.shape[0]
    message = "The indices {} do not fit the shape {}.", sparse_indices.type, shape
    positions = flat_indices(ops.conform(indices, (count, len(shape)), *message), shape)
    if validate_indices:
        numbers = ops.iota(count)
        before = ops.gather(positions, numbers - 1, clamp=True)
        is_after = (positions > before) | (numbers == 0)
        ops.check(is_after, "Sparse index {} is out of order or repeated.", numbers)
    values = sparse_values if sparse_values.ndim else ops.broadcast_to(sparse_values, [count])
    dense = ops.broadcast_to(scalar(default_value, "default"), [dims.product(shape)])
    return ops.reshape(ops.scatter(dense, positions, values), shape)


@lowers("SparseFillEmptyRows", outputs=("output_indices", *_FILLED))
def sparse_fill_empty_rows(
    indices: Tensor, values: Tensor, dense_shape: Tensor, default_value: Tensor
) -> tuple[Tensor, ...]:
    x = sparse(indices, values, dense_shape)
    if not x.rank:
        raise ShapeError("A scalar has no rows to fill.")
    expect_type(values.dtype, default_value)
    results: list[Result] = [
        (dtypes.int64, (None, x.rank)),
        (values.dtype, (None,)),
        (dtypes.bool_, (known_sizes(x.shape)[0],)),
        (dtypes.int64, x.values.type.shape),
    ]
    return ops.host_call(host.fill_empty_rows, [*x, scalar(default_value, "default")], results)


@lowers("RaggedFillEmptyRows", outputs=("output_value_rowids", *_FILLED))
def ragged_fill_empty_rows(
    value_rowids: Tensor, values: Tensor, nrows: Tensor, default_value: Tensor
) -> tuple[Tensor, ...]:
    indices, shape = ops.expand_dims(value_rowids, -1), ops.expand_dims(nrows)
    indices, *others = sparse_fill_empty_rows(indices, values, shape, default_value)
    return indices[:, 0], *others


@lowers("SparseReshape", outputs=("output_indices", "output_shape"))
def sparse_reshape(
    input_indices: Tensor, input_shape: Tensor, new_shape: Tensor
) -> tuple[Tensor, Tensor]:
    indices, _, shape = sparse(input_indices, ops.zeros(input_indices.type.shape[:1]), input_shape)
    if new_shape.ndim != 1:
        raise ShapeError(f"A shape must be a vector, not {new_shape.type}.")
    old, new, rank = known_sizes(shape), known_sizes(new_shape), int(new_shape.type.size)
    asked = known.elements(new_shape).tolist()
    if len(old) == rank and asked.count(-1) <= 1:
        pairs = zip(old, asked, strict=True)
        if all(wanted == -1 or (size is not None and size == wanted) for size, wanted in pairs):
            return indices, shape
    operands = [indices, shape, ops.as_indices(new_shape)]
    results = [(dtypes.int64, (indices.type.shape[0], rank)), (dtypes.int64, (rank,))]
    indices, shape = ops.host_call(host.sparse_reshape, operands, results)
    return indices, with_known(shape, new)


@lowers("SparseReorder", outputs=OUTPUTS[:2])
def sparse_reorder(
    input_indices: Tensor, input_values: Tensor, input_shape: Tensor
) -> tuple[Tensor, Tensor]:
    x = sparse(input_indices, input_values, input_shape)
    (order,) = ops.host_call(row_major_order, [x.indices], [(dtypes.int64, x.values.type.shape)])
    return ops.gather(x.indices, order, clamp=True), ops.gather(x.values, order, clamp=True)


@lowers("SparseSlice", outputs=OUTPUTS)
def sparse_slice(
    indices: Tensor, values: Tensor, shape: Tensor, start: Tensor, size: Tensor
) -> Sparse:
    x = sparse(indices, values, shape)
    message = "The start {} and the size {} do not fit {} axes.", start.type, size.type, x.rank
    start, size = (ops.conform(ops.as_indices(v), [x.rank], *message) for v in (start, size))
    ops.check((start >= 0) & (size >= 0), "A slice cannot take {} from {} on.", size, start)
    size = ops.maximum(ops.minimum(size, x.shape - start), 0)
    moved = x.indices - start
    inside = ops.all((moved >= 0) & (moved < size), axis=1)
    (kept,) = ops.host_call(np.flatnonzero, [inside], [(dtypes.int64, [None])])
    return Sparse(ops.gather(moved, kept, clamp=True), ops.gather(x.values, kept, clamp=True), size)


@lowers("SparseSplit", outputs=OUTPUTS)
def sparse_split(
    split_dim: Static, indices: Tensor, values: Tensor, shape: Tensor, *, num_split: int
) -> tuple[list[Tensor], ...]:
    x = sparse(indices, values, shape)
    axis = ops.normalize_axis(split_dim, x.rank)
    if not 1 <= num_split <= MAX_SPLITS:
        raise OpweaveError(f"The number of parts, {num_split}, is not from 1 to {MAX_SPLITS}.")
    total, is_axis = x.shape[axis], ops.iota(x.rank) == axis
    ops.check(total >= num_split, "A size of {} cannot be split in {}.", total, num_split)
    # The first parts take one more each, until nothing is left over.
    least, extra = total // num_split, total % num_split
    starts = [least * part + ops.minimum(extra, part) for part in range(num_split + 1)]
    parts = [
        sparse_slice(*x, ops.where(is_axis, start, 0), ops.where(is_axis, stop - start, x.shape))
        for start, stop in pairwise(starts)
    ]
    return tuple(map(list, zip(*parts, strict=True)))


@lowers("SparseConcat", outputs=OUTPUTS)
def sparse_concat(
    indices: Annotated[list[Tensor], "N"],
    values: Annotated[list[Tensor], "N"],
    shapes: Annotated[list[Tensor], "N"],
    *,
    concat_dim: int,
) -> Sparse:
    parts = [*map(sparse, indices, values, shapes)]
    sizes = ops.stack([part.shape for part in parts])
    is_axis = ops.iota(parts[0].rank) == ops.normalize_axis(concat_dim, parts[0].rank)
    message = "Sparse tensors with the sizes {} and {} on another axis cannot be joined."
    ops.check(is_axis | (sizes == sizes[0]), message, sizes[0], sizes)
    moved, offset = [], ops.zeros(is_axis.type.shape, dtype=dtypes.int64)
    for part in parts:
        moved.append(part.indices + offset)
        offset = offset + ops.where(is_axis, part.shape, 0)
    shape = ops.where(is_axis, offset, parts[0].shape)
    joined = ops.concat(moved), ops.concat([part.values for part in parts])
    return Sparse(*sparse_reorder(*joined, shape), shape)

"""Arithmetic on sparse tensors. The host finds which entries meet; the sums are ordinary ops."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.frontends.graph.registry import Static, lowers
from opweave.frontends.tensorflow.host import sparse as host
from opweave.frontends.tensorflow.host.sparse import groups_of
from opweave.frontends.tensorflow.lowerings.sparse import sparse_reorder
from opweave.frontends.tensorflow.sparse import OUTPUTS, Sparse, flat_indices, sparse
from opweave.frontends.tensorflow.strings import scalar
from opweave.ir import dims
from opweave.ir.dims import Dim

Combiner = Literal["add", "max"]


def _combine(values: Tensor, groups: Tensor, count: Dim, combine: Combiner = "add") -> Tensor:
    """Reduce the rows of each group. 16-bit floats are summed in float32."""
    wide = ops.widened(values)
    start = 0 if combine == "add" else dtypes.extremes(wide.dtype)[0]
    totals = ops.full([count, *values.type.shape[1:]], start, dtype=wide.dtype)
    return ops.astype(ops.scatter(totals, groups, wide, combine), values.dtype)


def _groups(indices: Tensor) -> tuple[Tensor, ...]:
    results = [
        (dtypes.int64, (None, indices.type.shape[1])),
        (dtypes.int64, indices.type.shape[:1]),
    ]
    return ops.host_call(groups_of, [indices], results)


def _register_segments(kind: str, power: float) -> None:
    """Each segment's sum is divided by this power of its size."""

    def reduce(data: Tensor, indices: Tensor, segment_ids: Tensor, count: Dim | None) -> Tensor:
        message = "The indices {} and the segment ids {} must be vectors of one length."
        ids = ops.conform(segment_ids, [indices.type.size], message, indices.type, segment_ids.type)
        operands, results = [ops.as_indices(ids)], [(dtypes.int64, [count])]
        (sizes,) = ops.host_call(host.segment_sizes, operands, results, count=count)
        totals = _combine(ops.gather(ops.widened(data), indices), ids, sizes.type.size)
        if power:
            sizes = ops.reshape(ops.maximum(sizes, 1), [sizes.type.size, *[1] * (data.ndim - 1)])
            divisors = ops.astype(sizes, totals.dtype)
            totals = totals / (divisors if power == 1 else ops.sqrt(divisors))
        return ops.astype(totals, data.dtype)

    @lowers(f"SparseSegment{kind}")
    def up_to_last(data: Tensor, indices: Tensor, segment_ids: Tensor) -> Tensor:
        return reduce(data, indices, segment_ids, None)

    @lowers(f"SparseSegment{kind}WithNumSegments")
    def counted(data: Tensor, indices: Tensor, segment_ids: Tensor, num_segments: Tensor) -> Tensor:
        (count,) = ops.as_shape([ops.to_dims(scalar(num_segments, "number of segments"))])
        return reduce(data, indices, segment_ids, count)

    @lowers(f"SparseSegment{kind}Grad")
    def gradient(grad: Tensor, indices: Tensor, segment_ids: Tensor, output_dim0: Tensor) -> Tensor:
        (count,) = ops.as_shape([ops.to_dims(scalar(output_dim0, "number of rows"))])
        ops.check_indices(indices, count)
        rows = ops.gather(grad, segment_ids)
        if power:
            ones = ops.full((segment_ids.type.size, *[1] * (grad.ndim - 1)), 1, dtype=grad.dtype)
            sizes = ops.gather(_combine(ones, segment_ids, grad.type.shape[0]), segment_ids)
            rows = rows / (sizes if power == 1 else ops.sqrt(sizes))
        return _combine(rows, indices, count)

    @lowers(f"SparseSegment{kind}GradV2", outputs=("output", "sorted_unique_indices"))
    def sparse_gradient(
        grad: Tensor, indices: Tensor, segment_ids: Tensor, dense_output_dim0: Tensor
    ) -> tuple[Tensor, Tensor]:
        ops.check_indices(indices, ops.to_dims(scalar(dense_output_dim0, "number of rows")))
        distinct, positions = _groups(ops.as_indices(indices)[:, None])
        rows = gradient(grad, positions, segment_ids, ops.from_dims(distinct.type.shape[0]))
        return rows, ops.astype(distinct[:, 0], indices.dtype)


_register_segments("Sum", 0)
_register_segments("Mean", 1)
_register_segments("SqrtN", 0.5)


@lowers("SparseAdd", outputs=("sum_indices", "sum_values", "sum_shape"))
def sparse_add(
    a_indices: Tensor,
    a_values: Tensor,
    a_shape: Tensor,
    b_indices: Tensor,
    b_values: Tensor,
    b_shape: Tensor,
    thresh: Tensor,
) -> Sparse:
    a, b = sparse(a_indices, a_values, a_shape), sparse(b_indices, b_values, b_shape)
    _expect_shape(a, b.shape)
    indices, groups = _groups(ops.concat([a.indices, b.indices]))
    sums = _combine(ops.concat([a.values, b.values]), groups, indices.type.shape[0])
    terms = _combine(ops.full(groups.type.shape, 1), groups, indices.type.shape[0])
    # Only a sum of two entries can fall below the threshold.
    stays = (terms == 1) | (ops.abs(sums) >= scalar(thresh, "threshold"))
    (kept,) = ops.host_call(np.flatnonzero, [stays], [(dtypes.int64, [None])])
    return Sparse(
        ops.gather(indices, kept, clamp=True), ops.gather(sums, kept, clamp=True), a.shape
    )


def _expect_shape(x: Sparse, shape: Tensor) -> None:
    ops.require_equal(
        x.rank, shape.type.size, "The operands have {} and {} axes.", x.rank, shape.type.size
    )
    ops.check(x.shape == shape, "The operands' sizes {} and {} differ.", x.shape, shape)


@lowers("SparseTensorDenseAdd")
def sparse_tensor_dense_add(
    a_indices: Tensor, a_values: Tensor, a_shape: Tensor, b: Tensor
) -> Tensor:
    a = sparse(a_indices, a_values, a_shape)
    _expect_shape(a, ops.shape_of(b))
    sums = ops.scatter(
        ops.reshape(b, [b.type.size]), flat_indices(a.indices, b.type.shape), a.values, "add"
    )
    return ops.reshape(sums, b.type.shape)


@lowers("SparseTensorDenseMatMul")
def sparse_tensor_dense_matmul(
    a_indices: Tensor,
    a_values: Tensor,
    a_shape: Tensor,
    b: Tensor,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    a = sparse(a_indices, a_values, a_shape)
    if (a.rank, b.ndim) != (2, 2):
        raise ShapeError(f"Only matrices can be multiplied, but the ranks are {a.rank}, {b.ndim}.")
    outer, inner = (1, 0) if adjoint_a else (0, 1)
    values = _conjugate(a.values) if adjoint_a else a.values
    b = _conjugate(ops.matrix_transpose(b)) if adjoint_b else b
    sizes = a.shape[inner], b.type.shape[0]
    ops.check(sizes[0] == sizes[1], "The inner sizes {} and {} of a product differ.", *sizes)
    (rows,) = ops.as_shape([ops.to_dims(a.shape[outer])])
    ops.check_indices(a.indices[:, outer], rows)
    terms = values[:, None] * ops.gather(b, a.indices[:, inner])
    return _combine(terms, a.indices[:, outer], rows)


def _conjugate(x: Tensor) -> Tensor:
    return ops.conj(x) if x.dtype.kind == "c" else x


def _register_cwise(kind: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @lowers(f"SparseDenseCwise{kind}")
    def cwise(sp_indices: Tensor, sp_values: Tensor, sp_shape: Tensor, dense: Tensor) -> Tensor:
        x = sparse(sp_indices, sp_values, sp_shape)
        ops.require(x.rank - dense.ndim, "{} has more axes than the sparse tensor.", dense.type)
        skipped = x.rank - dense.ndim
        sizes, wanted = ops.shape_of(dense), x.shape[skipped:]
        message = "The dense size {} does not broadcast to the sparse size {}."
        ops.check((sizes == 1) | (sizes == wanted), message, sizes, wanted)
        indices = flat_indices(ops.where(sizes == 1, 0, x.indices[:, skipped:]), dense.type.shape)
        return function(
            x.values, ops.gather(ops.reshape(dense, [dense.type.size]), indices, clamp=True)
        )


_register_cwise("Add", ops.add)
_register_cwise("Mul", ops.multiply)
_register_cwise("Div", lambda x, y: ops.truncate_divide(x, y) if x.dtype.kind in "iu" else x / y)


def _register_reductions(kind: str, combine: Combiner) -> None:
    @lowers(f"SparseReduce{kind}Sparse", outputs=OUTPUTS)
    def to_sparse(
        input_indices: Tensor,
        input_values: Tensor,
        input_shape: Tensor,
        reduction_axes: Static,
        *,
        keep_dims: bool = False,
    ) -> Sparse:
        x = sparse(input_indices, input_values, input_shape)
        axes = [ops.normalize_axis(axis, x.rank) for axis in np.ravel(reduction_axes).tolist()]
        is_kept = ~np.isin(np.arange(x.rank), axes)
        if keep_dims:
            indices, shape = ops.where(is_kept, x.indices, 0), ops.where(is_kept, x.shape, 1)
        else:
            kept = Tensor(np.flatnonzero(is_kept))
            indices, shape = ops.gather(x.indices, kept, 1), ops.gather(x.shape, kept)
        indices, groups = _groups(indices)
        return Sparse(indices, _combine(x.values, groups, indices.type.shape[0], combine), shape)

    @lowers(f"SparseReduce{kind}")
    def to_dense(
        input_indices: Tensor,
        input_values: Tensor,
        input_shape: Tensor,
        reduction_axes: Static,
        *,
        keep_dims: bool = False,
    ) -> Tensor:
        x = to_sparse(input_indices, input_values, input_shape, reduction_axes, keep_dims=keep_dims)
        shape = ops.as_shape(ops.to_dims(x.shape))
        dense = ops.zeros([dims.product(shape)], dtype=x.values.dtype)
        return ops.reshape(ops.scatter(dense, flat_indices(x.indices, shape), x.values), shape)


_register_reductions("Sum", "add")
_register_reductions("Max", "max")


@lowers("SparseSoftmax")
def sparse_softmax(sp_indices: Tensor, sp_values: Tensor, sp_shape: Tensor) -> Tensor:
    x = sparse(sp_indices, sp_values, sp_shape)
    ops.require(x.rank - 2, "A sparse softmax needs two axes or more, not {}.", x.rank)
    # TensorFlow gives the results in row-major order, whatever the order of the entries.
    indices, values = sparse_reorder(*x)
    rows, groups = _groups(indices[:, :-1])

    def of_row(values: Tensor, combine: Combiner) -> Tensor:
        return ops.gather(_combine(values, groups, rows.type.shape[0], combine), groups, clamp=True)

    powers = ops.exp(values - of_row(values, "max"))
    return powers / of_row(powers, "add")

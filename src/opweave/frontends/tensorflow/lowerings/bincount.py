"""Counting how often each integer occurs, in all of a tensor or in each row."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import bincount as host
from opweave.frontends.tensorflow.sparse import Sparse, known_sizes, sparse, sparse_results
from opweave.frontends.tensorflow.strings import scalar
from opweave.ir.dims import Dim

_OUTPUTS = ("output_indices", "output_values", "output_dense_shape")


@lowers("Bincount")
def bincount(arr: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    return _count(arr, size, weights, False)


@lowers("DenseBincount")
def dense_bincount(
    input: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    if input.ndim > 2:
        raise ShapeError(f"Only a vector or the rows of a matrix can be counted, not {input.type}.")
    if input.ndim < 2:
        return _count(input, size, weights, binary_output)
    return _count(input, size, weights, binary_output, _dense_rows(input), input.type.shape[0])


@lowers("SparseBincount")
def sparse_bincount(
    indices: Tensor,
    values: Tensor,
    dense_shape: Tensor,
    size: Tensor,
    weights: Tensor,
    *,
    binary_output: bool = False,
) -> Tensor:
    x = sparse(indices, values, dense_shape)
    if x.rank == 1:
        return _count(x.values, size, weights, binary_output)
    (height,) = ops.as_shape([ops.to_dims(x.shape[0])])
    ops.check_indices(x.indices[:, 0], height)
    return _count(x.values, size, weights, binary_output, x.indices[:, 0], height)


@lowers("RaggedBincount")
def ragged_bincount(
    splits: Tensor, values: Tensor, size: Tensor, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    rows = _ragged_rows(splits, values)
    return _count(values, size, weights, binary_output, rows, splits.type.size - 1)


def _dense_rows(matrix: Tensor) -> Tensor:
    return ops.broadcast_to(ops.iota(matrix.type.shape[0])[:, None], matrix.type.shape)


def _ragged_rows(splits: Tensor, values: Tensor) -> Tensor:
    ops.require(splits.type.size - 1, "Row splits cannot be empty.")
    operands, results = [ops.as_indices(splits)], [(dtypes.int64, [values.type.size])]
    return ops.host_call(host.row_of_each, operands, results, total=values.type.size)[0]


def _count(
    values: Tensor,
    size: Tensor,
    weights: Tensor,
    is_binary: bool,
    rows: Tensor | None = None,
    height: Dim = 1,
) -> Tensor:
    """Values of `size` or more are left out. Empty weights count as ones."""
    for integers in (values, size):
        ops.expect_kind("Bincount", integers, "i")
    ops.expect_kind("Bincount", weights, "if")
    size = scalar(size, "number of bins")
    operands = [values, size, weights, *([] if rows is None else [rows])]
    result = weights.dtype, [*([] if rows is None else [height]), *known_sizes(size)]
    return ops.host_call(host.bincount, operands, [result], height=height, is_binary=is_binary)[0]


@lowers("DenseCountSparseOutput", outputs=_OUTPUTS)
def dense_count_sparse_output(
    values: Tensor,
    weights: Tensor,
    *,
    binary_output: bool,
    minlength: int = -1,
    maxlength: int = -1,
) -> Sparse:
    if values.ndim not in (1, 2):
        raise ShapeError(
            f"Only a vector or the rows of a matrix can be counted, not {values.type}."
        )
    rows = [_dense_rows(values), ops.from_dims(values.type.shape[0])] if values.ndim == 2 else []
    return _count_sparsely(values, weights, rows, binary_output, minlength, maxlength)


@lowers("SparseCountSparseOutput", outputs=_OUTPUTS)
def sparse_count_sparse_output(
    indices: Tensor,
    values: Tensor,
    dense_shape: Tensor,
    weights: Tensor,
    *,
    binary_output: bool,
    minlength: int = -1,
    maxlength: int = -1,
) -> Sparse:
    x = sparse(indices, values, dense_shape)
    rows = [] if x.rank == 1 else [x.indices[:, 0], x.shape[0]]
    return _count_sparsely(x.values, weights, rows, binary_output, minlength, maxlength)


@lowers("RaggedCountSparseOutput", outputs=_OUTPUTS)
def ragged_count_sparse_output(
    splits: Tensor,
    values: Tensor,
    weights: Tensor,
    *,
    binary_output: bool,
    minlength: int = -1,
    maxlength: int = -1,
) -> Sparse:
    rows = [_ragged_rows(splits, values), ops.from_dims(splits.type.size - 1)]
    return _count_sparsely(values, weights, rows, binary_output, minlength, maxlength)


def _count_sparsely(
    values: Tensor, weights: Tensor, rows: list[Tensor], is_binary: bool, least: int, most: int
) -> Sparse:
    """`rows` is empty for a vector, and otherwise the row of each value and the number of rows."""
    ops.expect_kind("Bincount", weights, "if")
    operands = [ops.as_indices(values), weights, *rows]
    results = sparse_results(weights.dtype, 2 if rows else 1)
    return Sparse(
        *ops.host_call(
            host.sparse_counts, operands, results, is_binary=is_binary, least=least, most=most
        )
    )

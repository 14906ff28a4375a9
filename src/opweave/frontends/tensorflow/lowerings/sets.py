"""Set operations. The last axis of a tensor holds the members of each set."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError, suggest
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import sets as host
from opweave.frontends.tensorflow.sparse import (
    Sparse,
    expect_type,
    known_sizes,
    sparse,
    sparse_results,
    with_known,
)

_OUTPUTS = ("result_indices", "result_values", "result_shape")


@lowers("DenseToDenseSetOperation", outputs=_OUTPUTS)
def dense_to_dense(set1: Tensor, set2: Tensor, *, set_operation: str) -> Sparse:
    return _apply(_from_dense(set1), _from_dense(set2), set_operation, False)


@lowers("DenseToSparseSetOperation", outputs=_OUTPUTS)
def dense_to_sparse(
    set1: Tensor,
    set2_indices: Tensor,
    set2_values: Tensor,
    set2_shape: Tensor,
    *,
    set_operation: str,
    validate_indices: bool = True,
) -> Sparse:
    second = sparse(set2_indices, set2_values, set2_shape)
    return _apply(_from_dense(set1), second, set_operation, validate_indices)


@lowers("SparseToSparseSetOperation", outputs=_OUTPUTS)
def sparse_to_sparse(
    set1_indices: Tensor,
    set1_values: Tensor,
    set1_shape: Tensor,
    set2_indices: Tensor,
    set2_values: Tensor,
    set2_shape: Tensor,
    *,
    set_operation: str,
    validate_indices: bool = True,
) -> Sparse:
    first = sparse(set1_indices, set1_values, set1_shape)
    second = sparse(set2_indices, set2_values, set2_shape)
    return _apply(first, second, set_operation, validate_indices)


@lowers("SetSize")
def set_size(
    set_indices: Tensor, set_values: Tensor, set_shape: Tensor, *, validate_indices: bool = True
) -> Tensor:
    x = sparse(set_indices, set_values, set_shape)
    members = _apply(x, x, "union", validate_indices)
    result = dtypes.int32, known_sizes(x.shape)[:-1]
    return ops.host_call(host.count_members, [members.indices, x.shape], [result])[0]


def _from_dense(x: Tensor) -> Sparse:
    (indices,) = ops.host_call(
        host.all_indices, [], [(dtypes.int64, (x.type.size, x.ndim))], shape=x.type.shape
    )
    return Sparse(indices, ops.reshape(x, [x.type.size]), ops.shape_of(x))


def _apply(a: Sparse, b: Sparse, operation: str, validate: bool) -> Sparse:
    operation = operation.lower()
    if operation not in host.OPERATIONS:
        raise OpweaveError(
            f"There is no operation {operation!r}.{suggest(operation, host.OPERATIONS)}"
        )
    if a.rank != b.rank or a.rank < 2:
        raise ShapeError(f"Sets must have one rank of at least 2, not {a.rank} and {b.rank}.")
    expect_type(a.values.dtype, b.values)
    results = sparse_results(a.values.dtype, a.rank)
    indices, values, shape = ops.host_call(
        host.set_operation, [*a, *b], results, operation=operation, validate=validate
    )
    return Sparse(indices, values, with_known(shape, [*known_sizes(a.shape)[:-1], None]))

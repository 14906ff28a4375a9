"""Set operations. The last axis of a tensor holds the members of each set."""

import math

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import OpweaveError, ShapeError, suggest
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host.rows import places_of
from opweave.frontends.tensorflow.host.sparse import (
    Sparse,
    check_inside,
    expect_type,
    groups_of,
    known_sizes,
    sparse,
    sparse_results,
    with_known,
)

_OUTPUTS = ("result_indices", "result_values", "result_shape")
_OPERATIONS = {
    "a-b": np.greater,
    "b-a": np.less,
    "intersection": np.logical_and,
    "union": np.logical_or,
}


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
    return ops.host_call(_count_members, [members.indices, x.shape], [result])[0]


def _count_members(indices: Array, shape: Array) -> Array:
    sizes = np.zeros(shape[:-1], np.int32)
    np.add.at(sizes, tuple(indices.T[:-1]), 1)
    return sizes


def _from_dense(x: Tensor) -> Sparse:
    (indices,) = ops.host_call(
        _all_indices, [], [(dtypes.int64, (x.type.size, x.ndim))], shape=x.type.shape
    )
    return Sparse(indices, ops.reshape(x, [x.type.size]), ops.shape_of(x))


def _all_indices(*, shape: tuple[int, ...]) -> Array:
    return np.indices(shape).reshape(len(shape), math.prod(shape)).T.copy()


def _apply(a: Sparse, b: Sparse, operation: str, validate: bool) -> Sparse:
    operation = operation.lower()
    if operation not in _OPERATIONS:
        raise OpweaveError(f"There is no operation {operation!r}.{suggest(operation, _OPERATIONS)}")
    if a.rank != b.rank or a.rank < 2:
        raise ShapeError(f"Sets must have one rank of at least 2, not {a.rank} and {b.rank}.")
    expect_type(a.values.dtype, b.values)
    results = sparse_results(a.values.dtype, a.rank)
    indices, values, shape = ops.host_call(
        _set_operation, [*a, *b], results, operation=operation, validate=validate
    )
    return Sparse(indices, values, with_known(shape, [*known_sizes(a.shape)[:-1], None]))


def _set_operation(*parts: Array, operation: str, validate: bool) -> tuple[Array, ...]:
    indices, values, shapes = parts[0::3], parts[1::3], parts[2::3]
    if (shapes[0][:-1] != shapes[1][:-1]).any():
        raise ShapeError(f"The sets of {shapes[0].tolist()} and {shapes[1].tolist()} do not pair.")
    for own, shape in zip(indices, shapes, strict=True):
        check_inside(own, shape)
        if validate and (groups_of(own)[1] != np.arange(len(own))).any():
            raise OpweaveError("The indices of a set are out of order or repeated.")
    members, codes = np.unique(np.concatenate(values), return_inverse=True)
    entries = np.concatenate(indices)
    entries[:, -1] = codes
    entries, places = groups_of(entries)
    is_in = np.zeros((2, len(entries)), bool)
    is_in[np.repeat([0, 1], [len(own) for own in indices]), places] = True
    entries = entries[_OPERATIONS[operation](*is_in)]
    found = members[entries[:, -1]]
    counts = np.bincount(groups_of(entries[:, :-1])[1])
    entries[:, -1] = places_of(counts)[1]
    return entries, found, np.append(shapes[0][:-1], counts.max(initial=0))

"""What stands behind the operators of tensors and variables: `core.tensor.Operators`."""

from typing import Any, Literal

from opweave import operations as ops
from opweave.core.tensor import Binary, Tensor, Unary
from opweave.namespace import elementwise
from opweave.namespace.creation import asarray
from opweave.namespace.elementwise import where
from opweave.namespace.indexing import index
from opweave.namespace.products import matmul, matrix_transpose
from opweave.operations import asarray as convert
from opweave.operations import (
    avg_pool_transpose,
    conform,
    conv_kernel_gradient,
    conv_transpose,
    max_pool_transpose,
)

_FUNCTIONS: dict[str, Any] = vars(elementwise) | {
    "index": index,
    "matmul": matmul,
    "matrix_transpose": matrix_transpose,
}


def unary(name: str) -> Unary:
    return _FUNCTIONS[name]


def binary(name: str) -> Binary:
    return _FUNCTIONS[name]


def scatter_rows(x: Tensor, indices: Any, rows: Tensor, combine: Literal["set", "add"]) -> Tensor:
    """Unlike `ops.scatter`, it refuses indices that are out of range, and broadcasts the rows."""
    indices = asarray(indices)
    if x.ndim:
        ops.check_indices(indices, x.type.shape[0])
    rows = ops.broadcast_to(rows, indices.type.shape + x.type.shape[1:])
    return ops.scatter(x, indices, rows, combine)

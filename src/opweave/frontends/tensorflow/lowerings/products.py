"""Matrix products and the cross product."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.formats.graph import ElementType
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.lowerings.casts import element_type
from opweave.frontends.tensorflow.lowerings.elementwise import conjugate, same_shape
from opweave.operations.solvers import expect_matrices


def adjoint_if(wanted: bool, x: Tensor) -> Tensor:
    expect_matrices(x)
    return conjugate(ops.matrix_transpose(x)) if wanted else x


@lowers("MatMul")
def mat_mul(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    if (a.ndim, b.ndim) != (2, 2):
        raise ShapeError(f"MatMul takes two matrices, not {a.type} and {b.type}.")
    left = ops.matrix_transpose(a) if transpose_a else a
    right = ops.matrix_transpose(b) if transpose_b else b
    return left @ right


@lowers("SparseMatMul")
def sparse_mat_mul(
    a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    """Its operands are dense, and either may be bfloat16."""
    a, b = ops.astype(a, dtypes.float32), ops.astype(b, dtypes.float32)
    return mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@lowers("BatchMatMul")
def batch_mat_mul(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    message = "The batches of {} and {} differ.", x.type, y.type
    y = ops.conform(y, x.type.shape[:-2] + y.type.shape[-2:], *message)
    return batch_mat_mul_v2(x, y, adj_x=adj_x, adj_y=adj_y)


@lowers("BatchMatMulV2")
def batch_mat_mul_v2(x: Tensor, y: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    return adjoint_if(adj_x, x) @ adjoint_if(adj_y, y)


@lowers("BatchMatMulV3")
def batch_mat_mul_v3(
    x: Tensor, y: Tensor, *, Tout: ElementType, adj_x: bool = False, adj_y: bool = False
) -> Tensor:
    x, y = (ops.astype(operand, element_type(Tout)) for operand in (x, y))
    return batch_mat_mul_v2(x, y, adj_x=adj_x, adj_y=adj_y)


@lowers("Cross")
def cross(a: Tensor, b: Tensor) -> Tensor:
    a = ops.conform(a, (*a.type.shape[:-1], 3), "The last axis of {} must have size 3.", a.type)
    a, b = same_shape(a, b)
    pairs = (1, 2), (2, 0), (0, 1)
    return ops.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], axis=-1)

"""Dense solvers and factorisations of batches of matrices, which NumPy computes on the host.

Every result has the type of the operands, so singular values of a complex matrix are complex.
Singular vectors and eigenvectors are defined only up to sign.
"""

from collections.abc import Callable, Hashable
from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.primitives import numerics

_Tensors = list[Tensor]


def _on_host(
    function: Callable[..., Any],
    operands: list[Tensor],
    shapes: list[Shape],
    gradient: Callable[..., Any] | None = None,
    **options: Hashable,
) -> list[Tensor]:
    """Call a function whose results have the type of its operands."""
    operands = ops.same_type("a solver", *operands)
    ops.expect_kind("A solver", operands[0], "fc")
    wide = [ops.widened(x) for x in operands]
    types = [(wide[0].dtype, shape) for shape in shapes]
    results = ops.host_call(function, wide, types, effect=False, gradient=gradient, **options)
    return [ops.astype(result, operands[0].dtype) for result in results]


def expect_matrices(*operands: Tensor) -> None:
    """Require that each operand is a matrix or a batch of them."""
    for x in operands:
        if x.ndim < 2:
            raise ShapeError(f"The operand must have at least two axes, but it is {x.type}.")


def square(x: Tensor) -> Tensor:
    """Require that the matrices are square."""
    expect_matrices(x)
    shape = (*x.type.shape[:-1], x.type.shape[-2])
    return ops.conform(x, shape, "The matrix {} is not square.", x.type)


def identity_like(matrix: Tensor) -> Tensor:
    indices = ops.iota(matrix.type.shape[-1])
    return ops.broadcast_to(
        ops.astype(indices[:, None] == indices, matrix.dtype), matrix.type.shape
    )


def _right_side(matrix: Tensor, rhs: Tensor, batch: Shape) -> Tensor:
    expect_matrices(rhs)
    shape = (*batch, matrix.type.shape[-1], rhs.type.shape[-1])
    return ops.conform(rhs, shape, "The right side {} does not fit {}.", rhs.type, matrix.type)


def inverse(x: Tensor) -> Tensor:
    matrix = square(x)
    return solve(matrix, identity_like(matrix))


def solve(matrix: Tensor, rhs: Tensor) -> Tensor:
    """The leading axes of the two must be the same."""
    matrix = square(matrix)
    rhs = _right_side(matrix, rhs, matrix.type.shape[:-2])
    return _on_host(numerics.solve, [matrix, rhs], [rhs.type.shape], _solve_gradient)[0]


def _solve_gradient(grads: _Tensors, results: _Tensors, operands: _Tensors) -> _Tensors:
    by_rhs = solve(operands[0].mT, grads[0])
    return [-by_rhs @ results[0].mT, by_rhs]


def triangular_solve(matrix: Tensor, rhs: Tensor, *, lower: bool) -> Tensor:
    """The other triangle is not read. The leading axes broadcast."""
    matrix = square(matrix)
    rhs = _right_side(matrix, rhs, rhs.type.shape[:-2])
    shape = ops.broadcast_shapes(matrix.type.shape[:-2], rhs.type.shape[:-2]) + rhs.type.shape[-2:]
    operands = [matrix, ops.broadcast_to(rhs, shape)]
    return _on_host(numerics.substitute, operands, [shape], _substitute_gradient, lower=lower)[0]


def _substitute_gradient(
    grads: _Tensors, results: _Tensors, operands: _Tensors, *, lower: bool
) -> _Tensors:
    by_rhs = triangular_solve(operands[0].mT, grads[0], lower=not lower)
    indices = ops.iota(by_rhs.type.shape[-2])
    is_read = indices[:, None] >= indices if lower else indices[:, None] <= indices
    return [ops.where(is_read, -by_rhs @ results[0].mT, 0), by_rhs]


def cholesky(x: Tensor) -> Tensor:
    matrix = square(x)
    return _on_host(numerics.cholesky, [matrix], [matrix.type.shape], _cholesky_gradient)[0]


def _cholesky_gradient(grads: _Tensors, results: _Tensors, operands: _Tensors) -> _Tensors:
    """As in TensorFlow, it is the symmetric one, although only one triangle is read."""
    (factor,) = results
    ops.expect_kind("The gradient of a Cholesky factor", factor, "f")
    middle = _lower_half(factor.mT @ grads[0])
    inverted = triangular_solve(factor, identity_like(factor), lower=True)
    return [_symmetric(inverted.mT @ middle @ inverted)]


def _lower_half(x: Tensor) -> Tensor:
    """Return what lies below the diagonal, and half of the diagonal."""
    indices = ops.iota(x.type.shape[-1])
    return ops.where(
        indices[:, None] > indices, x, ops.where(indices[:, None] == indices, x / 2, 0)
    )


def _symmetric(x: Tensor) -> Tensor:
    return (x + x.mT) / 2


def determinant(x: Tensor) -> Tensor:
    sign, logarithm = log_determinant(ops.widened(x))
    return ops.astype(sign * ops.exp(logarithm), x.dtype)


def log_determinant(x: Tensor) -> _Tensors:
    """Return the sign, and the logarithm of the magnitude."""
    matrix = square(x)
    shapes = [matrix.type.shape[:-2]] * 2
    return _on_host(numerics.log_determinant, [matrix], shapes, _log_determinant_gradient)


def _log_determinant_gradient(grads: _Tensors, results: _Tensors, operands: _Tensors) -> _Tensors:
    ops.expect_kind("The gradient of a determinant", operands[0], "f")
    return [grads[1][..., None, None] * inverse(operands[0].mT)]


def qr(x: Tensor, *, full: bool) -> _Tensors:
    expect_matrices(x)
    *batch, rows, columns = x.type.shape
    inner = rows if full else dims.minimum(rows, columns)
    return _on_host(numerics.qr, [x], [(*batch, rows, inner), (*batch, inner, columns)], full=full)


def svd(x: Tensor, *, full: bool) -> _Tensors:
    """Return s, u and v, of which x is `u @ diag(s) @ adjoint(v)`."""
    expect_matrices(x)
    *batch, rows, columns = x.type.shape
    rank = dims.minimum(rows, columns)
    sides: list[Shape] = [(*batch, side, side if full else rank) for side in (rows, columns)]
    return _on_host(numerics.svd, [x], [(*batch, rank), *sides], full=full)


def singular_values(x: Tensor) -> Tensor:
    expect_matrices(x)
    shape = (*x.type.shape[:-2], dims.minimum(*x.type.shape[-2:]))
    return _on_host(numerics.singular_values, [x], [shape], _singular_values_gradient)[0]


def _singular_values_gradient(grads: _Tensors, results: _Tensors, operands: _Tensors) -> _Tensors:
    ops.expect_kind("The gradient of singular values", operands[0], "f")
    _, u, v = svd(operands[0], full=False)
    return [(u * grads[0][..., None, :]) @ v.mT]


def eigenpairs(x: Tensor, *, hermitian: bool) -> _Tensors:
    """Return the values, and the vectors as columns. Unless x is Hermitian, it must be complex."""
    matrix = square(x)
    shapes = [matrix.type.shape[:-1], matrix.type.shape]
    gradient = _eigenpairs_gradient if hermitian else None
    return _on_host(numerics.eigenpairs, [matrix], shapes, gradient, hermitian=hermitian)


def _eigenpairs_gradient(
    grads: _Tensors, results: _Tensors, operands: _Tensors, *, hermitian: bool
) -> _Tensors:
    """As in TensorFlow, all of it goes to the lower triangle, which is the one that is read."""
    values, vectors = results
    ops.expect_kind("The gradient of eigenvalues", vectors, "f")
    gaps = values[..., None, :] - values[..., None]
    # Vectors of equal values are not unique, so their turning is left out.
    turns = ops.where(gaps == 0, 0, (vectors.mT @ grads[1]) / ops.where(gaps == 0, 1, gaps))
    middle = turns + identity_like(vectors) * grads[0][..., None]
    return [_lower_half(2 * _symmetric(vectors @ middle @ vectors.mT))]

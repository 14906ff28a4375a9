"""Dense solvers and factorisations, which NumPy computes on the host.

Singular vectors and eigenvectors are defined only up to sign, and may differ so from TensorFlow's.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.lowerings.products import adjoint_if, expect_matrices
from opweave.ir import dims
from opweave.ir.dims import Shape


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


def _square(x: Tensor) -> Tensor:
    expect_matrices(x)
    return ops.conform(
        x, (*x.type.shape[:-1], x.type.shape[-2]), "The matrix {} is not square.", x.type
    )


def _right_side(matrix: Tensor, rhs: Tensor, batch: Shape) -> Tensor:
    expect_matrices(rhs)
    shape = (*batch, matrix.type.shape[-1], rhs.type.shape[-1])
    return ops.conform(rhs, shape, "The right side {} does not fit {}.", rhs.type, matrix.type)


@lowers("MatrixInverse", "BatchMatrixInverse")
def matrix_inverse(input: Tensor, *, adjoint: bool = False) -> Tensor:
    matrix = _square(adjoint_if(adjoint, input))
    places = ops.iota(matrix.type.shape[-1])
    identity = ops.astype(places[:, None] == places, matrix.dtype)
    return matrix_solve(matrix, ops.broadcast_to(identity, matrix.type.shape))


@lowers("MatrixSolve", "BatchMatrixSolve")
def matrix_solve(matrix: Tensor, rhs: Tensor, *, adjoint: bool = False) -> Tensor:
    matrix = _square(adjoint_if(adjoint, matrix))
    rhs = _right_side(matrix, rhs, matrix.type.shape[:-2])
    return _on_host(_solve, [matrix, rhs], [rhs.type.shape], _solve_gradient)[0]


def _solve_gradient(
    grads: list[Tensor], results: list[Tensor], operands: list[Tensor]
) -> list[Tensor]:
    by_rhs = matrix_solve(operands[0].mT, grads[0])
    return [-by_rhs @ results[0].mT, by_rhs]


def _solve(matrix: Array, rhs: Array) -> Array:
    try:
        return np.linalg.solve(matrix, rhs)
    except np.linalg.LinAlgError:
        raise OpweaveError("The matrix is not invertible.") from None


@lowers("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def matrix_triangular_solve(
    matrix: Tensor, rhs: Tensor, *, lower: bool = True, adjoint: bool = False
) -> Tensor:
    matrix = _square(adjoint_if(adjoint, matrix))
    rhs = _right_side(matrix, rhs, rhs.type.shape[:-2])
    shape = ops.broadcast_shapes(matrix.type.shape[:-2], rhs.type.shape[:-2]) + rhs.type.shape[-2:]
    operands = [matrix, ops.broadcast_to(rhs, shape)]
    return _on_host(_substitute, operands, [shape], _substitute_gradient, lower=lower != adjoint)[0]


def _substitute_gradient(
    grads: list[Tensor], results: list[Tensor], operands: list[Tensor], *, lower: bool
) -> list[Tensor]:
    by_rhs = matrix_triangular_solve(operands[0].mT, grads[0], lower=not lower)
    places = ops.iota(by_rhs.type.shape[-2])
    is_read = places[:, None] >= places if lower else places[:, None] <= places
    return [ops.where(is_read, -by_rhs @ results[0].mT, 0), by_rhs]


def _substitute(matrix: Array, rhs: Array, *, lower: bool) -> Array:
    result, size = rhs.copy(), matrix.shape[-1]
    for place in range(size) if lower else reversed(range(size)):
        row = slice(place, place + 1)
        solved = slice(place) if lower else slice(place + 1, size)
        result[..., row, :] -= matrix[..., row, solved] @ result[..., solved, :]
        result[..., row, :] /= matrix[..., row, row]
    return result


@lowers("Cholesky", "BatchCholesky")
def cholesky(input: Tensor) -> Tensor:
    matrix = _square(input)
    return _on_host(_cholesky, [matrix], [matrix.type.shape])[0]


def _cholesky(matrix: Array) -> Array:
    """As in TensorFlow, a matrix that is not positive definite gives a triangle of NaN."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        if matrix.ndim > 2:
            return np.stack([_cholesky(each) for each in matrix])
        return np.tril(np.full_like(matrix, np.nan))


@lowers("MatrixDeterminant", "BatchMatrixDeterminant")
def matrix_determinant(input: Tensor) -> Tensor:
    sign, logarithm = log_matrix_determinant(ops.widened(input))
    return ops.astype(sign * ops.exp(logarithm), input.dtype)


@lowers("LogMatrixDeterminant", outputs=("sign", "log_abs_determinant"))
def log_matrix_determinant(input: Tensor) -> tuple[Tensor, ...]:
    matrix = _square(input)
    return tuple(
        _on_host(_log_determinant, [matrix], [matrix.type.shape[:-2]] * 2, _log_det_gradient)
    )


def _log_det_gradient(
    grads: list[Tensor], results: list[Tensor], operands: list[Tensor]
) -> list[Tensor]:
    ops.expect_kind("The gradient of a determinant", operands[0], "f")
    return [grads[1][..., None, None] * matrix_inverse(operands[0].mT)]


def _log_determinant(matrix: Array) -> tuple[Array, ...]:
    return tuple(np.asarray(part, matrix.dtype) for part in np.linalg.slogdet(matrix))


@lowers("Qr", outputs=("q", "r"))
def qr(input: Tensor, *, full_matrices: bool = False) -> tuple[Tensor, ...]:
    expect_matrices(input)
    *batch, rows, columns = input.type.shape
    inner = rows if full_matrices else dims.minimum(rows, columns)
    shapes: list[Shape] = [(*batch, rows, inner), (*batch, inner, columns)]
    return tuple(_on_host(_qr, [input], shapes, full=full_matrices))


def _qr(matrix: Array, *, full: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(matrix, "complete" if full else "reduced"))


@lowers("Svd", "BatchSvd", outputs=("s", "u", "v"))
def svd(
    input: Tensor, *, compute_uv: bool = True, full_matrices: bool = False
) -> tuple[Tensor, ...]:
    expect_matrices(input)
    *batch, rows, columns = input.type.shape
    rank = dims.minimum(rows, columns)
    full = full_matrices and compute_uv
    shapes: list[Shape] = [(*batch, rank)]
    shapes += [(*batch, side, side if full else rank) for side in (rows, columns)]
    s, u, v = _on_host(_svd, [input], shapes, full=full)
    return (s, u, v) if compute_uv else (s, _unused(input), _unused(input))


def _unused(like: Tensor) -> Tensor:
    """Return what stands in an output that was not asked for."""
    return ops.zeros((), dtype=like.dtype)


def _svd(matrix: Array, *, full: bool) -> tuple[Array, ...]:
    """As in TensorFlow, a matrix that is not finite gives NaN. LAPACK may not return from one."""
    is_finite = np.asarray(np.isfinite(matrix).all((-2, -1), keepdims=True))
    u, s, adjoint = np.linalg.svd(np.where(is_finite, matrix, 0), full)
    vectors = (np.where(is_finite, each, np.nan) for each in (u, adjoint.mT.conj()))
    return np.where(is_finite[..., 0], s, np.nan).astype(matrix.dtype), *vectors


@lowers("SelfAdjointEigV2", "BatchSelfAdjointEigV2", outputs=("e", "v"))
def self_adjoint_eig(input: Tensor, *, compute_v: bool = True) -> tuple[Tensor, Tensor]:
    matrix = _square(input)
    values, vectors = _on_host(_eigenpairs, [matrix], [matrix.type.shape[:-1], matrix.type.shape])
    return values, vectors if compute_v else _unused(input)


def _eigenpairs(matrix: Array) -> tuple[Array, Array]:
    try:
        values, vectors = np.linalg.eigh(matrix)
    except np.linalg.LinAlgError:
        raise OpweaveError("The eigenvalues did not converge. Is the matrix finite?") from None
    return values.astype(matrix.dtype), vectors

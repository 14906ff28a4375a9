"""Dense solvers and factorisations.

Singular vectors and eigenvectors are defined only up to sign, and may differ so from TensorFlow's.
"""

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.lowerings.products import adjoint_if
from opweave.operations import solvers


@lowers("MatrixInverse", "BatchMatrixInverse")
def matrix_inverse(input: Tensor, *, adjoint: bool = False) -> Tensor:
    return solvers.inverse(adjoint_if(adjoint, input))


@lowers("MatrixSolve", "BatchMatrixSolve")
def matrix_solve(matrix: Tensor, rhs: Tensor, *, adjoint: bool = False) -> Tensor:
    return solvers.solve(adjoint_if(adjoint, matrix), rhs)


@lowers("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def matrix_triangular_solve(
    matrix: Tensor, rhs: Tensor, *, lower: bool = True, adjoint: bool = False
) -> Tensor:
    return solvers.triangular_solve(adjoint_if(adjoint, matrix), rhs, lower=lower != adjoint)


@lowers("Cholesky", "BatchCholesky")
def cholesky(input: Tensor) -> Tensor:
    return solvers.cholesky(input)


@lowers("MatrixDeterminant", "BatchMatrixDeterminant")
def matrix_determinant(input: Tensor) -> Tensor:
    return solvers.determinant(input)


@lowers("LogMatrixDeterminant", outputs=("sign", "log_abs_determinant"))
def log_matrix_determinant(input: Tensor) -> tuple[Tensor, ...]:
    return tuple(solvers.log_determinant(input))


@lowers("Qr", outputs=("q", "r"))
def qr(input: Tensor, *, full_matrices: bool = False) -> tuple[Tensor, ...]:
    return tuple(solvers.qr(input, full=full_matrices))


@lowers("Svd", "BatchSvd", outputs=("s", "u", "v"))
def svd(
    input: Tensor, *, compute_uv: bool = True, full_matrices: bool = False
) -> tuple[Tensor, ...]:
    if compute_uv:
        return tuple(solvers.svd(input, full=full_matrices))
    return solvers.singular_values(input), _unused(input), _unused(input)


@lowers("SelfAdjointEigV2", "BatchSelfAdjointEigV2", outputs=("e", "v"))
def self_adjoint_eig(input: Tensor, *, compute_v: bool = True) -> tuple[Tensor, Tensor]:
    values, vectors = solvers.eigenpairs(input, hermitian=True)
    return values, vectors if compute_v else _unused(input)


def _unused(like: Tensor) -> Tensor:
    """Return what stands in an output that was not asked for."""
    return ops.zeros((), dtype=like.dtype)

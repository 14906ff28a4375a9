"""The host steps of solvers and Fourier transforms. It needs only NumPy, for compiled models."""

import numpy as np

from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError


def solve(matrix: Array, rhs: Array) -> Array:
    try:
        return np.linalg.solve(matrix, rhs)
    except np.linalg.LinAlgError:
        raise OpweaveError("The matrix is not invertible.") from None


def substitute(matrix: Array, rhs: Array, *, lower: bool) -> Array:
    result, size = rhs.copy(), matrix.shape[-1]
    for index in range(size) if lower else reversed(range(size)):
        row = slice(index, index + 1)
        solved = slice(index) if lower else slice(index + 1, size)
        result[..., row, :] -= matrix[..., row, solved] @ result[..., solved, :]
        result[..., row, :] /= matrix[..., row, row]
    return result


def cholesky(matrix: Array) -> Array:
    """As in TensorFlow, a matrix that is not positive definite gives a triangle of NaN."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        if matrix.ndim > 2:
            return np.stack([cholesky(each) for each in matrix])
        return np.tril(np.full_like(matrix, np.nan))


def log_determinant(matrix: Array) -> tuple[Array, ...]:
    return tuple(np.asarray(part, matrix.dtype) for part in np.linalg.slogdet(matrix))


def qr(matrix: Array, *, full: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(matrix, "complete" if full else "reduced"))


def svd(matrix: Array, *, full: bool) -> tuple[Array, ...]:
    """As in TensorFlow, a matrix that is not finite gives NaN. LAPACK may not return from one."""
    is_finite = np.asarray(np.isfinite(matrix).all((-2, -1), keepdims=True))
    u, s, adjoint = np.linalg.svd(np.where(is_finite, matrix, 0), full)
    vectors = (np.where(is_finite, each, np.nan) for each in (u, adjoint.mT.conj()))
    return np.where(is_finite[..., 0], s, np.nan).astype(matrix.dtype), *vectors


def singular_values(matrix: Array) -> Array:
    is_finite = np.asarray(np.isfinite(matrix).all((-2, -1), keepdims=True))
    values = np.linalg.svdvals(np.where(is_finite, matrix, 0))
    return np.where(is_finite[..., 0], values, np.nan).astype(matrix.dtype)


def eigenpairs(matrix: Array, *, hermitian: bool) -> tuple[Array, Array]:
    try:
        values, vectors = (np.linalg.eigh if hermitian else np.linalg.eig)(matrix)
    except np.linalg.LinAlgError:
        raise OpweaveError("The eigenvalues did not converge. Is the matrix finite?") from None
    return values.astype(matrix.dtype), vectors.astype(matrix.dtype, copy=False)


def fourier(
    x: Array, *, transform: str, lengths: tuple[int, ...], dtype: DType, shape: tuple[int, ...]
) -> Array:
    if not x.size or 0 in shape:
        return np.zeros(shape, dtype)
    # TFLite has only a two-dimensional transform, and gives it an axis of length 1 to leave alone.
    while len(lengths) > 1 and lengths[0] == x.shape[-len(lengths)] == 1:
        lengths = lengths[1:]
    result = getattr(np.fft, transform)(x, lengths, range(-len(lengths), 0))
    return result.astype(dtype, copy=False)

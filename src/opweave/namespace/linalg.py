"""Linear algebra on the last two axes. Integers become float32 where a result needs fractions."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError
from opweave.ir import dims
from opweave.namespace import statistics
from opweave.namespace.arguments import as_axes, as_axis, as_float, as_int, as_tensor, promote
from opweave.namespace.elementwise import conj, real
from opweave.namespace.products import matmul, matrix_transpose, tensordot, vecdot
from opweave.operations import solvers

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class LogDeterminant(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _adjoint(x: Tensor) -> Tensor:
    return conj(x).mT


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """Return the triangular L of `x = L @ adjoint(L)`. It is NaN unless x is positive definite."""
    x = solvers.square(as_float(x))
    return _adjoint(solvers.cholesky(_adjoint(x))) if upper else solvers.cholesky(x)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """Return the cross products of the vectors of 3 elements along an axis."""
    x1, x2 = promote("cross", x1, x2)
    rank = max(x1.ndim, x2.ndim)
    axis = as_axis(axis, rank) - rank
    a, b = (ops.moveaxis(x, axis, -1) for x in (x1, x2))
    for x in (a, b):
        size = x.type.shape[-1]
        ops.require_equal(size, 3, "A cross product needs vectors of 3 elements, not {}.", size)
    pairs = (1, 2), (2, 0), (0, 1)
    return ops.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], axis=axis)


def det(x: Any, /) -> Tensor:
    """Return the determinant of each matrix."""
    return solvers.determinant(as_float(x))


def slogdet(x: Any, /) -> LogDeterminant:
    """Return the sign of each determinant, and the natural logarithm of its magnitude."""
    sign, logarithm = solvers.log_determinant(as_float(x))
    return LogDeterminant(sign, real(logarithm))


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """Return the diagonal of each matrix that lies `offset` above the main one."""
    x, offset = as_tensor(x), as_int(offset, "The offset")
    solvers.expect_matrices(x)
    (*batch, rows, columns), row, column = x.type.shape, max(-offset, 0), max(offset, 0)
    count = dims.maximum(dims.minimum(rows - row, columns - column), 0)
    indices = (ops.iota(count) + row) * columns + ops.iota(count) + column
    return ops.gather(ops.reshape(x, [*batch, rows * columns]), indices, -1, clamp=True)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """Return the sum of a diagonal of each matrix. Integers are summed in 64 bits."""
    return statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def eig(x: Any, /) -> Eigenpairs:
    """Return each matrix's complex eigenvalues, in no order, and its eigenvectors as columns."""
    x = ops.widened(as_float(x))
    x = ops.astype(x, np.promote_types(x.dtype, dtypes.complex64))
    return Eigenpairs(*solvers.eigenpairs(x, hermitian=False))


def eigvals(x: Any, /) -> Tensor:
    """Return each matrix's complex eigenvalues, in no order."""
    return eig(x).eigenvalues


def eigh(x: Any, /) -> Eigenpairs:
    """Return each Hermitian matrix's ascending eigenvalues, and its eigenvectors as columns."""
    values, vectors = solvers.eigenpairs(as_float(x), hermitian=True)
    return Eigenpairs(real(values), vectors)


def eigvalsh(x: Any, /) -> Tensor:
    """Return each Hermitian matrix's eigenvalues, in ascending order."""
    return eigh(x).eigenvalues


def inv(x: Any, /) -> Tensor:
    """Return the inverse of each matrix. A singular one is an error."""
    return solvers.inverse(as_float(x))


def solve(x1: Any, x2: Any, /) -> Tensor:
    """Return the y of `x1 @ y = x2`. x2 is one vector, or matrices whose leading axes broadcast."""
    x1, x2 = map(as_float, promote("solve", x1, x2))
    if x2.ndim == 1:
        return solve(x1, x2[:, None])[..., 0]
    solvers.expect_matrices(x1, x2)
    batch = ops.broadcast_shapes(x1.type.shape[:-2], x2.type.shape[:-2])
    return solvers.solve(*(ops.broadcast_to(x, batch + x.type.shape[-2:]) for x in (x1, x2)))


def matrix_power(x: Any, n: int, /) -> Tensor:
    """Return each matrix to the integer power n. A negative one inverts it first."""
    x, n = solvers.square(as_tensor(x)), as_int(n, "The power")
    if n <= 0:
        return matrix_power(inv(x), -n) if n else solvers.identity_like(x)
    result = x
    for bit in f"{n:b}"[1:]:
        result = result @ result @ x if bit == "1" else result @ result
    return result


def outer(x1: Any, x2: Any, /) -> Tensor:
    """Return the matrix of the products of each element of one vector with each of another."""
    x1, x2 = promote("outer", x1, x2)
    for x in (x1, x2):
        ops.require_equal(x.ndim, 1, "An outer product takes vectors, not {}.", x.type)
    return x1[:, None] * x2


def qr(x: Any, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QR:
    """Return orthonormal columns Q and an upper triangle R, whose product is x."""
    if mode not in ("reduced", "complete"):
        raise OpweaveError(f"The mode must be 'reduced' or 'complete', not {mode!r}.")
    return QR(*solvers.qr(as_float(x), full=mode == "complete"))


def svd(x: Any, /, *, full_matrices: bool = True) -> SVD:
    """Return U, the descending singular values S, and Vh, of which x is `U @ diag(S) @ Vh`."""
    s, u, v = solvers.svd(as_float(x), full=bool(full_matrices))
    return SVD(u, real(s), _adjoint(v))


def svdvals(x: Any, /) -> Tensor:
    """Return the singular values of each matrix, in descending order."""
    return real(solvers.singular_values(as_float(x)))


def _is_negligible(values: Tensor, x: Tensor, rtol: Any) -> Tensor:
    if rtol is None:
        epsilon = float(dtypes.finfo(values.dtype).eps)
        rtol = as_tensor(dims.maximum(*x.type.shape[-2:]), values.dtype) * epsilon
    return values <= as_tensor(rtol, values.dtype)[..., None] * values[..., :1]


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """Count the singular values above `rtol` times the greatest; by default, above rounding."""
    x = as_float(x)
    return statistics.count_nonzero(~_is_negligible(svdvals(x), x, rtol), axis=-1)


def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """Return each matrix's pseudo-inverse. Singular values that `matrix_rank` omits count as 0."""
    x = as_float(x)
    u, s, vh = svd(x, full_matrices=False)
    inverses = ops.where(_is_negligible(s, x, rtol), 0, 1 / s)
    return _adjoint(vh) @ (inverses[..., None] * _adjoint(u))


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """Return `sum(abs(x)**ord)**(1 / ord)` over `axis`. The order 0 counts what is not zero."""
    if not isinstance(ord, int | float | np.integer | np.floating):
        raise OpweaveError(f"The order of a vector's norm is a number, not {ord!r:.60}.")
    lengths = abs(as_float(x))
    wide, axes, ord = ops.widened(lengths), as_axes(axis, lengths.ndim), float(ord)
    if math.isinf(ord):
        norm = _greatest(wide, axes) if ord > 0 else statistics.min(wide, axis=axes, keepdims=True)
    elif ord in (0, 1):
        norm = ops.sum(wide if ord else ops.astype(wide != 0, wide.dtype), axes, keepdims=True)
    elif ord == 2:
        norm = ops.sqrt(ops.sum(wide * wide, axes, keepdims=True))
    else:
        norm = ops.sum(wide**ord, axes, keepdims=True) ** (1 / ord)
    return ops.astype(norm if keepdims else ops.squeeze(norm, axes), lengths.dtype)


def _greatest(lengths: Tensor, axes: tuple[int, ...]) -> Tensor:
    """That of no lengths is 0."""
    return ops.maximum(ops.max(lengths, axes, keepdims=True), 0)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Tensor:
    """Return each matrix's norm: "fro", "nuc", or of the order 1, 2, inf or their negatives."""
    x = as_float(x)
    solvers.expect_matrices(x)
    if ord in ("fro", None):
        norm = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        norm = ops.sum(svdvals(x), -1)
    elif ord in (1, -1, 2, -2, math.inf, -math.inf):
        order = float(ord)
        parts = svdvals(x) if abs(order) == 2 else ops.sum(abs(x), -2 if abs(order) == 1 else -1)
        norm = vector_norm(parts, axis=-1, ord=math.copysign(math.inf, order))
    else:
        raise OpweaveError(f"A matrix has no norm of the order {ord!r:.60}.")
    return norm[..., None, None] if keepdims else norm

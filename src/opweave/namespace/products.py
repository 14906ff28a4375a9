"""Products of vectors, matrices and tensors."""

from typing import Any

import numpy as np

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.ir import dims
from opweave.namespace.arguments import as_axes, as_axis, as_int, as_tensor, promote
from opweave.namespace.eager import binary_fast_path
from opweave.namespace.elementwise import conj


@binary_fast_path(np.matmul)
def matmul(x1: Any, x2: Any, /) -> Tensor:
    """Return the matrix product. A vector counts as a row or a column; leading axes broadcast."""
    return ops.matmul(*promote("matmul", x1, x2))


def matrix_transpose(x: Any, /) -> Tensor:
    """Return x with its last two axes swapped."""
    return ops.matrix_transpose(as_tensor(x))


def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Tensor:
    """Sum products over `axes`: so many last of x1 and first of x2, or a pair of lists of axes."""
    x1, x2 = promote("tensordot", x1, x2)
    if not isinstance(axes, tuple | list):
        axes = range(-as_int(axes, "The number of axes"), 0), range(axes)
    if len(axes) != 2:
        raise ShapeError(f"The axes must be a number or a pair of lists, not {axes}.")
    left, right = as_axes(axes[0], x1.ndim), as_axes(axes[1], x2.ndim)
    met = tuple(x1.type.shape[axis] for axis in left), tuple(x2.type.shape[axis] for axis in right)
    depth = dims.product(ops.common_shape(met, "The sizes {} and {} to sum over differ.", *met))
    x1 = ops.permute_dims(x1, [*(axis for axis in range(x1.ndim) if axis not in left), *left])
    x2 = ops.permute_dims(x2, [*right, *(axis for axis in range(x2.ndim) if axis not in right)])
    rows, columns = x1.type.shape[: x1.ndim - len(left)], x2.type.shape[len(right) :]
    x1 = ops.reshape(x1, [dims.product(rows), depth])
    x2 = ops.reshape(x2, [depth, dims.product(columns)])
    return ops.reshape(x1 @ x2, rows + columns)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """Return the dot products of the vectors along an axis. Those of x1 are conjugated."""
    x1, x2 = (ops.moveaxis(x, as_axis(axis, x.ndim), -1) for x in promote("vecdot", x1, x2))
    sizes = x1.type.shape[-1], x2.type.shape[-1]
    ops.require_equal(*sizes, "Vectors of {} and {} elements have no dot product.", *sizes)
    return ops.sum(conj(x1) * x2, -1)

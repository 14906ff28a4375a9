"""Matrix products."""

from typing import Any

from opweave.core.tensor import Tensor
from opweave.operations.convert import expect_kind, same_type
from opweave.operations.elementwise import astype, widened
from opweave.operations.shape import align, conform, expand_dims, squeeze
from opweave.operations.sizes import require, require_equal
from opweave.primitives.linalg import MatMul


def matmul(x: Any, y: Any, /) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and leading axes."""
    x, y = same_type("matmul", x, y)
    expect_kind("matmul", x, "iufc")
    require(
        min(x.ndim, y.ndim) - 1, "A scalar has no matrix product: got {} and {}.", x.type, y.type
    )
    if y.ndim == 1:
        return squeeze(matmul(x, expand_dims(y, 1)), -1)
    if x.ndim == 1:
        return squeeze(matmul(expand_dims(x, 0), y), -2)
    message = (
        "{} cannot be multiplied by {}: {} is not {}.",
        x.type,
        y.type,
        x.type.shape[-1],
        y.type.shape[-2],
    )
    depth = require_equal(x.type.shape[-1], y.type.shape[-2], *message)
    x = conform(x, (*x.type.shape[:-1], depth), *message)
    y = conform(y, (*y.type.shape[:-2], depth, y.type.shape[-1]), *message)
    return astype(MatMul()(*align([widened(x), widened(y)], skip=2)), x.dtype)

"""What the lowerings of sparse ops share: checks, and sizes that are known early."""

from collections.abc import Sequence
from typing import NamedTuple

from opweave import dtypes
from opweave import operations as ops
from opweave.core import known
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import DTypeError, ShapeError
from opweave.ir.dims import Dim
from opweave.primitives.host import Result

# The TensorFlow names of a sparse result's parts, for most ops.
OUTPUTS = ("output_indices", "output_values", "output_shape")


class Sparse(NamedTuple):
    indices: Tensor
    values: Tensor
    shape: Tensor

    @property
    def rank(self) -> int:
        return int(self.shape.type.size)


def sparse(indices: Tensor, values: Tensor, shape: Tensor) -> Sparse:
    """Check that the parts of a sparse tensor fit one another."""
    message = "The indices {}, values {} and shape {} do not make a sparse tensor."
    details = indices.type, values.type, shape.type
    if (indices.ndim, values.ndim, shape.ndim) != (2, 1, 1):
        raise ShapeError(message.format(*details))
    count, rank = indices.type.shape[0], int(shape.type.size)
    return Sparse(
        ops.conform(ops.as_indices(indices), (count, rank), message, *details),
        ops.conform(values, (count,), message, *details),
        ops.as_indices(shape),
    )


def expect_type(dtype: DType, *tensors: Tensor) -> None:
    for x in tensors:
        if x.dtype != dtype:
            raise DTypeError(f"The op needs {dtypes.name(dtype)} here, not {x.type}.")


def sparse_results(dtype: DType, rank: int) -> list[Result]:
    """Return how a host function declares indices, values and a shape."""
    return [(dtypes.int64, (None, rank)), (dtype, (None,)), (dtypes.int64, (rank,))]


def known_sizes(sizes: Tensor) -> list[Dim | None]:
    """Return the elements that are known while tracing and not negative, and None for the rest."""
    elements = known.elements(sizes).flat
    return [size if size is not known.UNKNOWN and ops.proves(size) else None for size in elements]


def with_known(shape: Tensor, sizes: Sequence[Dim | None]) -> Tensor:
    """Return a shape that the host computes, with the sizes that are known beforehand put in."""
    parts = [shape[axis] if n is None else ops.from_dims(n) for axis, n in enumerate(sizes)]
    return ops.stack(parts) if any(size is not None for size in sizes) else shape


def flat_indices(indices: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Return the row-major offset of each index, having checked that it lies inside the shape."""
    positions = ops.zeros(indices.type.shape[:1], dtype=dtypes.int64)
    for axis, size in enumerate(shape):
        ops.check_indices(indices[:, axis], size)
        positions = positions * size + indices[:, axis]
    return positions

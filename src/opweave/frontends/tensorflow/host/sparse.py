"""What the ops on sparse tensors share: checks, ordering, and sizes that are known early."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core import known
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, OpweaveError, ShapeError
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


def flat_places(indices: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Return the row-major place of each index, having checked that it lies inside the shape."""
    places = ops.zeros(indices.type.shape[:1], dtype=dtypes.int64)
    for axis, size in enumerate(shape):
        ops.check_indices(indices[:, axis], size)
        places = places * size + indices[:, axis]
    return places


def check_inside(indices: Array, shape: Array) -> None:
    if (shape < 0).any():
        raise ShapeError(f"The shape {shape.tolist()} has a negative size.")
    outside = ((indices < 0) | (indices >= shape)).any(axis=1)
    if outside.any():
        index = indices[outside][0].tolist()
        raise OpweaveError(f"The index {index} lies outside the shape {shape.tolist()}.")


def row_major_order(indices: Array) -> Array:
    return np.lexsort(indices.T[::-1]) if indices.shape[1] else np.arange(len(indices))


def groups_of(indices: Array) -> tuple[Array, Array]:
    """Return the distinct indices in row-major order, and the place of each index among them."""
    order = row_major_order(indices)
    ordered = indices[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (ordered[1:] != ordered[:-1]).any(axis=1)
    groups = np.empty(len(order), np.int64)
    groups[order] = is_new.cumsum() - 1
    return ordered[is_new], groups

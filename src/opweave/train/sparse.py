"""Recognising the gradient of a table of which only some rows were read."""

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Call, Tensor, producer
from opweave.dtypes import Array
from opweave.primitives.elementwise import ADD
from opweave.primitives.indexing import Scatter
from opweave.transforms.gradient_sums import is_zero


def as_rows(gradient: Tensor) -> tuple[Tensor, Tensor] | None:
    """Return distinct row numbers and their gradients, if all other rows are known to be zero.

    Sizes do not depend on the data: for each repeat there is a -1, which a scatter skips.
    """
    if not (parts := _parts(gradient)):
        return None
    indices, rows = (ops.concat(column) for column in zip(*parts, strict=True))
    distinct, positions = ops.host_call(
        _distinct, [indices], [(dtypes.int64, indices.type.shape)] * 2
    )
    return distinct, ops.scatter(
        ops.zeros(rows.type.shape, dtype=rows.dtype), positions, rows, "add"
    )


def _parts(gradient: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each lookup in the table adds one scatter to the chain."""
    parts = []
    while True:
        match producer(gradient):
            case Call(Scatter() as scatter, [base, indices, rows]) if scatter.combine == ADD:
                parts.append((indices, rows))
                gradient = base
            case _:
                return parts if is_zero(gradient) else []


def _distinct(indices: Array) -> tuple[Array, Array]:
    values, positions = np.unique(indices, return_inverse=True)
    padded = np.full(indices.shape, -1, np.int64)
    padded[: values.size] = values
    return padded, positions.astype(np.int64)

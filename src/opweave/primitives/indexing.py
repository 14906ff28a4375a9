"""Reading and writing at indices that the data gives.

These cannot fault: `operations` checks indices beforehand, where a bad one is an error.
"""

from dataclasses import dataclass

import numpy as np

from opweave import dtypes
from opweave.core.primitive import FromDims, Primitive
from opweave.core.rows import Rows
from opweave.core.tensor import Tensor, is_concrete
from opweave.dtypes import Array
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.types import TensorType
from opweave.primitives.checks import Require
from opweave.primitives.elementwise import (
    ADD,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    SELECT,
    Cast,
    Elementwise,
    masked,
)
from opweave.primitives.reduce import ufunc
from opweave.primitives.shape import (
    Broadcast,
    Iota,
    Reshape,
    constant,
    for_each_example,
    moved,
    of_rank,
    shared,
    swap_leading,
)


@dataclass(frozen=True)
class Gather(Primitive):
    """Take along an axis, as `np.take` does. Indices are clamped; there is something to take."""

    axis: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        return x.with_shape(*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :])

    def reference(self, x: Array, indices: Array) -> Array:
        if not indices.ndim:  # A scalar index would give a bare element.
            return np.take(x, indices[None], self.axis, mode="clip").squeeze(self.axis)
        return np.take(x, indices, self.axis, mode="clip")

    def fold(self, *operands: Array) -> Array | None:
        x, indices = operands
        if all(isinstance(index, int) for index in indices.flat):
            return self.reference(x, indices.astype(np.int64))
        return None

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor, indices: Tensor) -> Tensor:
        others = list(x.type.shape)
        size = others.pop(self.axis)
        rows = moved(grad, range(self.axis, self.axis + indices.ndim), 0)
        positions = Reshape((indices.type.size,))(_clamped(indices, size))
        zeros = Broadcast((size, *others))(constant(0, x))
        total = Scatter(ADD)(zeros, positions, Reshape((indices.type.size, *others))(rows))
        return moved(total, range(1), self.axis)

    def batch(self, x: Tensor, indices: Tensor) -> Tensor:
        axis = self.axis
        if indices.type.shape[0] == 1 and axis == 0 and not is_concrete(x):
            # A loop carries its lists with the rows first, and a gather must read them directly.
            taken = self(swap_leading(x), shared(indices))
            return moved(taken, range(indices.ndim - 1, indices.ndim), 0)
        if indices.type.shape[0] == 1:
            return Gather(axis + 1)(x, shared(indices))
        if x.type.shape[0] == 1:
            return moved(self(shared(x), indices), range(axis, axis + 1), 0)
        # The examples lie end to end along the axis.
        count, size = x.type.shape[0], x.type.shape[axis + 1]
        joined = (*x.type.shape[1 : axis + 1], count * size, *x.type.shape[axis + 2 :])
        positions = _clamped(indices, size) + of_rank(_starts(count, size, indices), indices.ndim)
        taken = self(Reshape(joined)(moved(x, range(1), axis)), positions)
        return moved(taken, range(axis, axis + 1), 0)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape, indices: Shape) -> bool:
        return not rows.are_in(x[self.axis])


def _clamped(indices: Tensor, size: Dim) -> Tensor:
    last = FromDims((size - 1,), (), indices.dtype)()
    return MINIMUM(MAXIMUM(indices, constant(0, indices)), last)


def _starts(count: Dim, size: Dim, indices: Tensor) -> Tensor:
    """Return where each of `count` examples of `size` rows starts."""
    return Iota(count, indices.dtype)() * FromDims((size,), (), indices.dtype)()


def _is_inside(indices: Tensor, size: Dim) -> Tensor:
    return (indices >= 0) & (indices < FromDims((size,), (), indices.dtype)())


@dataclass(frozen=True)
class Scatter(Primitive):
    """Return x with row `indices[i]` combined with, or else replaced by, `updates[i]`, in order.

    Indices out of range are skipped. Only the pass that proves x dead sets `in_place`.
    """

    combine: Elementwise | None = None
    in_place: bool = False

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        assert indices.ndim == 1
        assert updates.shape == (*indices.shape, *x.shape[1:])
        return x

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        result = x if self.in_place else x.copy()
        inside = (indices >= 0) & (indices < len(x))
        if not inside.all():
            indices, updates = indices[inside], updates[inside]
        if self.combine is None:
            result[indices] = updates
        else:
            ufunc(self.combine).at(result, indices, updates)
        return result

    def vjp(
        self, index: int, grad: Tensor, out: Tensor, x: Tensor, indices: Tensor, updates: Tensor
    ) -> Tensor | None:
        size = x.type.shape[0]
        if size == 0:
            return None
        if not dims.at_least(size, 1):
            message = "Updates of a tensor without rows have no gradient."
            Require(dims.maximum(size - 1, -indices.type.size), message).apply()

        def rows_of(whole: Tensor) -> Tensor:
            return Gather(0)(whole, indices)

        counts = _is_inside(indices, size)
        if self.combine is None:
            if index == 0:
                return Scatter()(grad, indices, Broadcast(updates.type.shape)(constant(0, x)))
            if indices.type.size != 1:  # Of several updates of one row, only the last shows.
                order = Iota(indices.type.size, dtypes.int64)()
                last = Scatter()(Broadcast((size,))(constant(0, order)), indices, order)
                counts = counts & (rows_of(last) == order)
            grad = rows_of(grad)
        elif self.combine == ADD:
            if index == 0:
                return grad
            grad = rows_of(grad)
        elif self.combine == MULTIPLY:
            if index == 0:
                return Scatter(MULTIPLY)(grad, indices, updates)
            grad = rows_of(grad) * _products_of_others(x, indices, updates)
        else:
            # As in TensorFlow, equal extremes share it.
            stays, wins = Cast(x.dtype)(x == out), Cast(x.dtype)(updates == rows_of(out))
            share = grad / Scatter(ADD)(stays, indices, wins)
            if index == 0:
                return stays * share
            grad = wins * rows_of(share)
        return masked(of_rank(counts, x.ndim), grad)

    def batch(self, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
        if indices.type.shape[0] == 1:
            x, updates = map(swap_leading, for_each_example(x, updates))
            return swap_leading(self(x, shared(indices), updates))
        # The examples lie end to end, so an index outside its own must be outside them all.
        x, indices, updates = for_each_example(x, indices, updates)
        count, size, *row = x.type.shape
        positions = indices + of_rank(_starts(count, size, indices), 2)
        positions = SELECT(_is_inside(indices, size), positions, constant(-1, indices))
        result = Scatter(self.combine)(
            Reshape((count * size, *row))(x),
            Reshape((indices.type.size,))(positions),
            Reshape((indices.type.size, *row))(updates),
        )
        return Reshape(x.type.shape)(result)

    def is_rowwise(
        self, rows: Rows, axis: int, out: Shape, x: Shape, at: Shape, new: Shape
    ) -> bool:
        return axis != 0 and not rows.are_in(at)


def _products_of_others(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Return for each update the product of the other factors of its index, also at zeros."""
    is_zero = Cast(dtypes.int64)(updates == 0)
    factors = SELECT(updates == 0, constant(1, x), updates)
    zeros = Scatter(ADD)(Broadcast(x.type.shape)(constant(0, is_zero)), indices, is_zero)
    products = Gather(0)(Scatter(MULTIPLY)(x, indices, factors), indices)
    return masked(Gather(0)(zeros, indices) == is_zero, products / factors)

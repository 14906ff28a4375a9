"""Primitives that combine many elements with one of the binary elementwise primitives."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core.known import UNKNOWN
from opweave.core.primitive import Primitive
from opweave.core.rows import Rows
from opweave.core.tensor import Tensor, operators
from opweave.dtypes import Array, DType
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.types import TensorType
from opweave.primitives.elementwise import (
    ADD,
    AND,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    OR,
    SELECT,
    Cast,
    Elementwise,
    masked,
)
from opweave.primitives.shape import (
    Broadcast,
    Reshape,
    Transpose,
    constant,
    cut_along,
    flipped,
    padded_along,
)


def identity(combine: Elementwise, dtype: DType) -> Any:
    """Return the result of combining no elements."""
    if combine in (MAXIMUM, MINIMUM):
        return dtypes.extremes(dtype)[combine == MINIMUM]
    return {ADD: 0, MULTIPLY: 1, AND: True, OR: False}[combine]


def ufunc(combine: Elementwise) -> np.ufunc:
    assert isinstance(combine.function, np.ufunc)
    return combine.function


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combine along the ascending `axes`, which stay with size 1."""

    combine: Elementwise
    axes: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(*(1 if axis in self.axes else n for axis, n in enumerate(x.shape)))

    def reference(self, x: Array) -> Array:
        # NumPy sums an outer axis one row at a time, which drifts in float32.
        wide = np.float64 if self.combine == ADD and x.dtype == dtypes.float32 else x.dtype
        initial = identity(self.combine, x.dtype)
        total = ufunc(self.combine).reduce(x, self.axes, wide, keepdims=True, initial=initial)
        return total.astype(x.dtype, copy=False)

    def fold(self, *operands: Array) -> Array | None:
        (x,) = operands
        if self.combine.on_dims is None or not x.size or any(e is UNKNOWN for e in x.flat):
            return None
        for axis in self.axes:
            x = np.frompyfunc(self.combine.on_dims, 2, 1).reduce(x, axis, keepdims=True)
        return x

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        if self.combine == ADD:
            return Broadcast(x.type.shape)(grad)
        if self.combine == MULTIPLY:
            return grad * self._products_of_others(x)
        # As in TensorFlow, equal extremes share it.
        wins = Cast(x.dtype)(x == out)
        return wins * (grad / Reduce(ADD, self.axes)(wins))

    def batch(self, x: Tensor) -> Tensor:
        return Reduce(self.combine, tuple(axis + 1 for axis in self.axes))(x)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        return True  # The axis of the rows has survived.

    def _products_of_others(self, x: Tensor) -> Tensor:
        """Dividing the whole product by each element would fail at zeros."""
        kept = [axis for axis in range(x.ndim) if axis not in self.axes]
        transpose = Transpose((*self.axes, *kept))
        count = dims.product(x.type.shape[axis] for axis in self.axes)
        rows = Reshape((count, *(x.type.shape[axis] for axis in kept)))(transpose(x))

        def of_earlier(rows: Tensor) -> Tensor:
            return Cumulative(MULTIPLY, 0)(cut_along(padded_along(rows, 0, (1, 0), 1), 0, 0, count))

        others = of_earlier(rows) * flipped(of_earlier(flipped(rows, 0)), 0)
        return transpose.inverse(Reshape(transpose.infer(x.type).shape)(others))


@dataclass(frozen=True)
class ArgReduce(Primitive):
    """The first index of the maximum or minimum along an axis, which stays with size 1.

    As in TensorFlow, NaN never wins, and the index is 0 if nothing beats the type's finite extreme.
    """

    combine: Elementwise
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(dtypes.int64, Reduce(self.combine, (self.axis,)).infer(x).shape)

    def start(self, dtype: DType) -> Any:
        """Return the value that an element must beat."""
        if dtype.kind != "f":
            return identity(self.combine, dtype)
        return np.finfo(dtype).min if self.combine == MAXIMUM else np.finfo(dtype).max

    def reference(self, x: Array) -> Array:
        limit, find = (np.fmax, np.argmax) if self.combine == MAXIMUM else (np.fmin, np.argmin)
        return find(limit(x, self.start(x.dtype)), self.axis, keepdims=True).astype(np.int64)

    def batch(self, x: Tensor) -> Tensor:
        return ArgReduce(self.combine, self.axis + 1)(x)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        return True  # The axis of the rows has survived.


@dataclass(frozen=True)
class Cumulative(Primitive):
    """The inclusive running combination along an axis."""

    combine: Elementwise
    axis: int

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return ufunc(self.combine).accumulate(x, self.axis, x.dtype)

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        totals = Cumulative(ADD, self.axis)

        def from_the_end(terms: Tensor) -> Tensor:
            return flipped(totals(flipped(terms, self.axis)), self.axis)

        if self.combine == ADD:
            return from_the_end(grad)
        assert self.combine == MULTIPLY
        # A total is divided by each of its factors, except a zero: there it is taken without it.
        one, is_zero = constant(1, x), x == 0
        is_first_zero = is_zero & (totals(Cast(dtypes.int64)(is_zero)) == 1)
        at_zero = from_the_end(grad * self(SELECT(is_first_zero, one, x)))
        elsewhere = masked(~is_zero, from_the_end(grad * out) / SELECT(is_zero, one, x))
        return SELECT(is_first_zero, at_zero, elsewhere)

    def batch(self, x: Tensor) -> Tensor:
        return Cumulative(self.combine, self.axis + 1)(x)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        return axis != self.axis


@dataclass(frozen=True)
class Pool(Primitive):
    """Combine each window of a [batch, *space, channels] tensor. There is no padding."""

    combine: Elementwise
    window: tuple[int, ...]
    strides: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        spans = zip(x.shape[1:-1], self.window, self.strides, strict=True)
        return x.with_shape(x.shape[0], *((n - k) // s + 1 for n, k, s in spans), x.shape[-1])

    def reference(self, x: Array) -> Array:
        shape: Any = self.infer(TensorType(x.dtype, x.shape)).shape
        result = np.full(shape, identity(self.combine, x.dtype), x.dtype)
        for tap in itertools.product(*map(range, self.window)):
            ufunc(self.combine)(result, under_tap(x, tap, shape[1:-1], self.strides), out=result)
        return result

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        if self.combine == MAXIMUM:
            return operators().max_pool_transpose(grad, x, self.window, self.strides)
        assert self.combine == ADD
        if self.window == x.type.shape[1:-1]:
            return Broadcast(x.type.shape)(grad)
        sums = grad * math.prod(self.window)
        return operators().avg_pool_transpose(
            sums, x.type.shape, self.window, self.strides, "VALID"
        )

    def batch(self, x: Tensor) -> Tensor:
        pooled = self(Reshape((x.type.shape[0] * x.type.shape[1], *x.type.shape[2:]))(x))
        return Reshape((*x.type.shape[:2], *pooled.type.shape[1:]))(pooled)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        return rows.axes(x) == [0]


def under_tap(x: Array, offsets: Any, counts: Any, strides: tuple[int, ...]) -> Array:
    """Return the element at `offsets` in each window of a [batch, *space, channels] array."""
    spans = zip(offsets, counts, strides, strict=True)
    return x[(slice(None), *(slice(at, at + n * step, step) for at, n, step in spans))]

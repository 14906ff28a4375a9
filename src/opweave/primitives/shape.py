"""Primitives that rearrange, cut, join and pad."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from opweave.core.primitive import Primitive
from opweave.core.rows import Rows
from opweave.core.tensor import Call, Tensor, operators, producer
from opweave.dtypes import Array, DType
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.ir.types import TensorType


@dataclass(frozen=True)
class Movement(Primitive):
    moves_elements: ClassVar[bool] = True


@dataclass(frozen=True)
class View(Movement):
    """Each element of the result is one of the only operand's, at an index that shapes decide."""


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(*self.shape)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return Reshape(x.type.shape)(grad)

    def batch(self, x: Tensor) -> Tensor:
        return Reshape((x.type.shape[0], *self.shape))(x)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        return [dims.product(x[:old]) for old in rows.axes(x)] == [dims.product(out[:axis])]


@dataclass(frozen=True)
class Transpose(View):
    """Axis i of the result is axis `order[i]` of the operand."""

    order: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(*(x.shape[axis] for axis in self.order))

    def reference(self, x: Array) -> Array:
        return x.transpose(self.order)

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return self.inverse(grad)

    def batch(self, x: Tensor) -> Tensor:
        return Transpose((0, *(axis + 1 for axis in self.order)))(x)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        return True

    @property
    def inverse(self) -> "Transpose":
        return Transpose(tuple(map(self.order.index, range(len(self.order)))))


@dataclass(frozen=True)
class Broadcast(View):
    """Repeat along new leading axes and axes of size 1, as a symbolic size may turn out to be."""

    shape: Shape

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(*self.shape)

    def reference(self, x: Array) -> Array:
        return x if x.shape == self.shape else np.broadcast_to(x, cast(Any, self.shape))

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad

    def batch(self, x: Tensor) -> Tensor:
        return Broadcast((x.type.shape[0], *self.shape))(of_rank(x, len(self.shape) + 1))

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        padded = (1,) * (len(out) - len(x)) + x
        return rows.axes(padded) in ([], [axis]) and padded[axis] in (1, out[axis])


@dataclass(frozen=True)
class Slice(View):
    """On each axis, take `size` elements from `start` on, `step` apart. Steps may be negative."""

    starts: Shape
    sizes: Shape
    steps: tuple[int, ...]

    def infer(self, x: TensorType) -> TensorType:
        return x.with_shape(*self.sizes)

    def reference(self, x: Array) -> Array:
        return x[tuple(map(_as_slice, self.starts, self.sizes, self.steps)) or ...]

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor) -> Tensor | None:
        if 0 in self.sizes:
            return None
        widths = []
        spans = zip(self.starts, self.sizes, self.steps, strict=True)
        for axis, (start, size, step) in enumerate(spans):
            first = start + (size - 1) * step if step < 0 else start
            grad = _spaced(flipped(grad, axis) if step < 0 else grad, axis, abs(step))
            rest = x.type.shape[axis] - first - grad.type.shape[axis]
            widths.append((first, rest if abs(step) == 1 else dims.maximum(rest, 0)))
        grad = zero_padded(grad, widths)
        whole = Slice((0,) * x.ndim, x.type.shape, (1,) * x.ndim)
        return grad if grad.type.shape == x.type.shape else whole(grad)

    def batch(self, x: Tensor) -> Tensor:
        return Slice((0, *self.starts), (x.type.shape[0], *self.sizes), (1, *self.steps))(x)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        is_whole = (self.starts[axis], self.steps[axis], out[axis]) == (0, 1, x[axis])
        return is_whole and not rows.are_in(self.starts)

    def only_axis(self, shape: Shape) -> int | None:
        """Return the only axis of `shape` that it cuts, if it takes a run of constant indices."""
        axes = [axis for axis, size in enumerate(shape) if size != self.sizes[axis]]
        if len(axes) != 1 or set(self.steps) != {1} or 0 in self.sizes:
            return None
        return None if dims.symbols((self.starts, self.sizes[axes[0]])) else axes[0]


def _spaced(x: Tensor, axis: int, step: int) -> Tensor:
    """Put `step - 1` zeros after each element along an axis."""
    if step == 1:
        return x
    before, size, after = x.type.shape[:axis], x.type.shape[axis], x.type.shape[axis + 1 :]
    rows = padded_along(Reshape((*before, size, 1, *after))(x), axis + 1, (0, step - 1))
    return Reshape((*before, size * step, *after))(rows)


def _as_slice(start: Any, size: Any, step: int) -> slice:
    stop = start + size * step
    return slice(start, stop if stop >= 0 else None, step) if size else slice(0, 0)


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        shape = list(parts[0].shape)
        shape[self.axis] = sum(part.shape[self.axis] for part in parts)
        return parts[0].with_shape(*shape)

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def vjp(self, index: int, grad: Tensor, out: Tensor, *parts: Tensor) -> Tensor:
        start = sum(part.type.shape[self.axis] for part in parts[:index])
        return cut_along(grad, self.axis, start, parts[index].type.shape[self.axis])

    def batch(self, *parts: Tensor) -> Tensor:
        return Concat(self.axis + 1)(*for_each_example(*parts))

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, *parts: Shape) -> bool:
        return axis != self.axis


@dataclass(frozen=True)
class Pad(Movement):
    """Surround the first operand with the second, a scalar. `widths` are (before, after)."""

    widths: tuple[tuple[Dim, Dim], ...]

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        return x.with_shape(*(n + a + b for n, (a, b) in zip(x.shape, self.widths, strict=True)))

    def reference(self, x: Array, fill: Array) -> Array:
        spans = list(zip(x.shape, self.widths, strict=True))
        result = np.full([before + n + after for n, (before, after) in spans], fill)
        result[tuple(slice(before, before + n) for n, (before, _) in spans)] = x
        return result

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor, fill: Tensor) -> Tensor:
        if index == 0:
            starts = tuple(before for before, _ in self.widths)
            return Slice(starts, x.type.shape, (1,) * x.ndim)(grad)
        return operators().where(self._is_fill(x.type.shape), grad, 0)

    def batch(self, x: Tensor, fill: Tensor) -> Tensor:
        pad = Pad(((0, 0), *self.widths))
        if fill.type.shape == (1,):
            return pad(x, Reshape(())(fill))
        padded = zero_padded(x, pad.widths)
        return operators().where(self._is_fill(x.type.shape[1:]), of_rank(fill, x.ndim), padded)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape, fill: Shape) -> bool:
        return self.widths[axis] == (0, 0) and not rows.are_in(self.widths)

    def _is_fill(self, shape: Shape) -> Tensor:
        return self(Broadcast(shape)(Tensor(np.array(False))), Tensor(np.array(True)))


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, 2 and so on."""

    size: Dim
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.dtype, (self.size,))

    def reference(self) -> Array:
        return np.arange(int(self.size)).astype(self.dtype, copy=False)


def constant(number: Any, like: Tensor) -> Tensor:
    """Return a scalar of another tensor's element type."""
    return Tensor(np.array(number, like.dtype))


def cut_along(x: Tensor, axis: int, start: Dim, size: Dim, step: int = 1) -> Tensor:
    starts: list[Dim] = [0] * x.ndim
    sizes, steps = list(x.type.shape), [1] * x.ndim
    starts[axis], sizes[axis], steps[axis] = start, size, step
    return Slice(tuple(starts), tuple(sizes), tuple(steps))(x)


def flipped(x: Tensor, axis: int) -> Tensor:
    return cut_along(x, axis, x.type.shape[axis] - 1, x.type.shape[axis], -1)


def zero_padded(x: Tensor, widths: Sequence[tuple[Dim, Dim]]) -> Tensor:
    return x if all(pair == (0, 0) for pair in widths) else Pad(tuple(widths))(x, constant(0, x))


def padded_along(x: Tensor, axis: int, pair: tuple[Dim, Dim], fill: int = 0) -> Tensor:
    widths = tuple(pair if each == axis else (0, 0) for each in range(x.ndim))
    return Pad(widths)(x, constant(fill, x))


def moved(x: Tensor, sources: range, destination: int) -> Tensor:
    """Move a run of axes, so that it starts at `destination`."""
    order = [axis for axis in range(x.ndim) if axis not in sources]
    order[destination:destination] = sources
    return x if order == sorted(order) else Transpose(tuple(order))(x)


def swap_leading(x: Tensor) -> Tensor:
    """Exchange the first two axes. If that undoes an exchange, return the original itself."""
    swap = Transpose((1, 0, *range(2, x.ndim)))
    match producer(x):
        case Call(primitive, [source]) if primitive == swap:
            return source
    return swap(x)


def of_rank(x: Tensor, rank: int) -> Tensor:
    """Put axes of size 1 after the axis of examples, so that the others broadcast as before."""
    count, *rest = x.type.shape
    return x if x.ndim == rank else Reshape((count, *[1] * (rank - x.ndim), *rest))(x)


def of_one_rank(*operands: Tensor) -> list[Tensor]:
    rank = max(x.ndim for x in operands)
    return [of_rank(x, rank) for x in operands]


def for_each_example(*operands: Tensor) -> list[Tensor]:
    """Repeat the operands that are the same for all examples."""
    count = next((x.type.shape[0] for x in operands if x.type.shape[0] != 1), 1)
    return [
        x if x.type.shape[0] == count else Broadcast((count, *x.type.shape[1:]))(x)
        for x in operands
    ]


def shared(x: Tensor) -> Tensor:
    """Return an operand that is the same for all examples, without its first axis."""
    return Reshape(x.type.shape[1:])(x)

"""Matrix products and convolutions."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave.core.primitive import Primitive
from opweave.core.rows import Rows
from opweave.core.tensor import Tensor, operators
from opweave.dtypes import Array
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.ir.types import TensorType
from opweave.primitives.elementwise import broadcast_shape
from opweave.primitives.reduce import under_tap
from opweave.primitives.shape import Pad, Reshape, for_each_example, moved, of_one_rank, shared


@dataclass(frozen=True)
class MatMul(Primitive):
    """[..., m, k] by [..., k, n]. The leading axes broadcast."""

    def infer(self, x: TensorType, y: TensorType) -> TensorType:
        assert x.shape[-1] == y.shape[-2]
        return x.with_shape(*broadcast_shape(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])

    def reference(self, x: Array, y: Array) -> Array:
        return np.matmul(x, y)

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor, y: Tensor) -> Tensor:
        if index == 0:
            return self(grad, _transposed(y))
        if any(size != 1 for size in y.type.shape[:-2]):
            return self(_transposed(x), grad)
        # One matrix serves all, so one product sums over every leading axis.
        rows = dims.product(x.type.shape[:-1])
        x, grad = (Reshape((rows, each.type.shape[-1]))(each) for each in (x, grad))
        return Reshape(y.type.shape)(self(_transposed(x), grad))

    def batch(self, x: Tensor, y: Tensor) -> Tensor:
        return self(*of_one_rank(x, y))

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape, y: Shape) -> bool:
        return not rows.are_in(x[-1])


def _transposed(x: Tensor) -> Tensor:
    return moved(x, range(x.ndim - 1, x.ndim), x.ndim - 2)


@dataclass(frozen=True)
class Conv(Primitive):
    """Correlate [batch, *space, channels] with [*window, channels / groups, filters].

    There is no padding: a `Pad` comes first, and back ends make that cheap.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int = 1

    def infer(self, x: TensorType, kernel: TensorType) -> TensorType:
        assert x.shape[-1] == kernel.shape[-2] * self.groups
        spans = zip(x.shape[1:-1], kernel.shape[:-2], self.strides, self.dilations, strict=True)
        space = ((n - (k - 1) * d - 1) // s + 1 for n, k, s, d in spans)
        return x.with_shape(x.shape[0], *space, kernel.shape[-1])

    def reference(self, x: Array, kernel: Array) -> Array:
        types = TensorType(x.dtype, x.shape), TensorType(kernel.dtype, kernel.shape)
        shape: Any = self.infer(*types).shape
        *window, depth, filters = kernel.shape
        rows, width = int(np.prod(shape[:-1])), filters // self.groups
        total = np.zeros((rows, self.groups, width), x.dtype)
        for tap in itertools.product(*map(range, window)):
            offsets = [at * step for at, step in zip(tap, self.dilations, strict=True)]
            patch = under_tap(x, offsets, shape[1:-1], self.strides)
            patch = patch.reshape(rows, self.groups, depth)
            weights = kernel[tap].reshape(depth, self.groups, width)
            if depth == 1:
                total += patch * weights
            else:
                total += (patch.swapaxes(0, 1) @ weights.swapaxes(0, 1)).swapaxes(0, 1)
        return total.reshape(shape)

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor, kernel: Tensor) -> Tensor:
        if index == 0:
            return self.image_vjp(grad, kernel, x.type.shape)
        layout = self.strides, "VALID", self.dilations, self.groups
        return operators().conv_kernel_gradient(x, grad, kernel.type.shape, *layout)

    def image_vjp(
        self, grad: Tensor, kernel: Tensor, shape: Shape, pad: Pad | None = None
    ) -> Tensor:
        """Return the gradient of an image of `shape`, before any `pad` around its space."""
        layout = self.strides, pad.widths[1:-1] if pad else "VALID", self.dilations, self.groups
        return operators().conv_transpose(grad, kernel, shape, *layout)

    def batch(self, x: Tensor, kernel: Tensor) -> Tensor:
        if kernel.type.shape[0] == 1:
            result = self(
                Reshape((x.type.shape[0] * x.type.shape[1], *x.type.shape[2:]))(x), shared(kernel)
            )
            return Reshape((*x.type.shape[:2], *result.type.shape[1:]))(result)
        # Each example becomes a group of channels.
        count, filters = int(kernel.type.shape[0]), kernel.type.shape[-1]
        x, kernel = (
            Reshape((*each.type.shape[1:-1], count * each.type.shape[-1]))(
                moved(each, range(1), len(self.strides) + 1)
            )
            for each in for_each_example(x, kernel)
        )
        result = Conv(self.strides, self.dilations, count * self.groups)(x, kernel)
        result = Reshape((*result.type.shape[:-1], count, filters))(result)
        return moved(result, range(result.ndim - 2, result.ndim - 1), 0)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape, kernel: Shape) -> bool:
        return rows.axes(x) == [0] and not rows.are_in(kernel)

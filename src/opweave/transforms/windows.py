"""The gradients of convolutions and pools, which take more than primitives to write."""

import math

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.ir.dims import Shape
from opweave.operations.nn import Padding
from opweave.primitives.elementwise import ADD, MAXIMUM
from opweave.primitives.linalg import Conv
from opweave.primitives.reduce import Pool
from opweave.primitives.shape import Pad

# A `Pad` before the primitive does the padding, and has a gradient of its own.
_VALID: Padding = "VALID"


def conv_image_vjp(
    conv: Conv, grad: Tensor, kernel: Tensor, shape: Shape, pad: Pad | None
) -> Tensor:
    """Return the gradient of an image of `shape`, before any `pad` around its space."""
    padding = _VALID if pad is None else pad.widths[1:-1]
    return ops.conv_transpose(
        grad, kernel, shape, conv.strides, padding, conv.dilations, conv.groups
    )


def conv_kernel_vjp(conv: Conv, grad: Tensor, x: Tensor, shape: Shape) -> Tensor:
    return ops.conv_kernel_gradient(
        x, grad, shape, conv.strides, _VALID, conv.dilations, conv.groups
    )


def pool_vjp(pool: Pool, grad: Tensor, x: Tensor) -> Tensor:
    layout = pool.window, pool.strides, _VALID
    if pool.combine == MAXIMUM:
        # As in TensorFlow, the first of equal cells takes all.
        taps = ops.argmax(ops.patches(x, *layout), -2)
        if pool.window == pool.strides:
            return _tiled(grad, taps, pool.window, x.type.shape)
        return ops.sum_at(grad, ops.tap_places(taps, x.type.shape, *layout), x.type.shape)
    assert pool.combine == ADD
    if pool.window == x.type.shape[1:-1]:
        return ops.broadcast_to(grad, x.type.shape)
    return ops.avg_pool_transpose(grad * math.prod(pool.window), x.type.shape, *layout)


def _tiled(grad: Tensor, taps: Tensor, window: tuple[int, ...], shape: Shape) -> Tensor:
    """Where windows lie side by side, each cell asks its own whether it won, with no scatter."""
    batch, *steps, channels = grad.type.shape
    apart = (batch, *(size for count in steps for size in (count, 1)), channels)
    numbers = ops.reshape(ops.iota(math.prod(window)), [size for n in window for size in (n, 1)])
    cells = ops.where(ops.reshape(taps, apart) == numbers, ops.reshape(grad, apart), 0)
    space = [count * size for count, size in zip(steps, window, strict=True)]
    cells = ops.reshape(cells, (batch, *space, channels))
    return ops.pad(
        cells, [(0, size - got) for size, got in zip(shape, cells.type.shape, strict=True)]
    )

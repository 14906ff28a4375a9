"""The gradient of a max pool."""

import math

from opweave.core.tensor import Tensor
from opweave.ir.dims import Shape
from opweave.operations.conv_gradients import patches, sum_at, tap_indices
from opweave.operations.elementwise import where
from opweave.operations.reduce import argmax
from opweave.operations.shape import iota, pad, reshape


def max_pool_transpose(
    grad: Tensor, x: Tensor, window: tuple[int, ...], strides: tuple[int, ...]
) -> Tensor:
    """Give each element of `grad` to the greatest cell of its window. There is no padding."""
    # As in TensorFlow, the first of equal cells takes all.
    taps, shape = argmax(patches(x, window, strides, "VALID"), -2), x.type.shape
    if window == strides:
        return _tiled(grad, taps, window, shape)
    return sum_at(grad, tap_indices(taps, shape, window, strides, "VALID"), shape)


def _tiled(grad: Tensor, taps: Tensor, window: tuple[int, ...], shape: Shape) -> Tensor:
    """Where windows lie side by side, each cell asks its own whether it won, with no scatter."""
    batch, *steps, channels = grad.type.shape
    apart = (batch, *(size for count in steps for size in (count, 1)), channels)
    numbers = reshape(iota(math.prod(window)), [size for n in window for size in (n, 1)])
    cells = where(reshape(taps, apart) == numbers, reshape(grad, apart), 0)
    space = [count * size for count, size in zip(steps, window, strict=True)]
    cells = reshape(cells, (batch, *space, channels))
    return pad(cells, [(0, size - got) for size, got in zip(shape, cells.type.shape, strict=True)])

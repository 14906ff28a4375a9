"""The transposes of convolutions and pools, and the patches that windows cover."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opweave.core.tensor import Tensor
from opweave.errors import ShapeError, UnsupportedError
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.operations import reduce
from opweave.operations.convert import same_type
from opweave.operations.elementwise import astype, clip, where, widened
from opweave.operations.indexing import gather, scatter
from opweave.operations.linalg import matmul
from opweave.operations.nn import Padding, conv, padding_widths, sum_pool
from opweave.operations.shape import (
    concat,
    conform,
    flip,
    full,
    iota,
    moveaxis,
    narrow,
    pad,
    permute_dims,
    reshape,
    stack,
    strided,
    zeros,
)
from opweave.operations.sizes import require

# Strides that do not divide the kernel cost a convolution for each of their phases.
MAX_PHASES = 4096
# A depthwise kernel's gradient takes a kernel of code for each tap up to here, which covers 7x7.
_MAX_UNROLLED_TAPS = 49


class _Axis(NamedTuple):
    """How a window slides along one axis of space."""

    size: Dim
    window: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim
    steps: Dim


def _axes(
    shape: Sequence[Dim],
    window: Sequence[Dim],
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int] | None = None,
) -> list[_Axis]:
    space, dilations = shape[1:-1], dilations or [1] * len(strides)
    if not len(space) == len(window) == len(strides) == len(dilations):
        raise ShapeError(f"The window {list(window)} does not fit the shape {list(shape)}.")
    if min(*strides, *dilations) < 1:
        raise ShapeError(f"The strides {strides} and dilations {dilations} must be positive.")
    spans = [(size - 1) * step + 1 for size, step in zip(window, dilations, strict=True)]
    axes = []
    for at, (before, after) in enumerate(padding_widths(padding, space, spans, strides)):
        room = before + space[at] + after - spans[at] + strides[at]
        require(window[at] - 1, "The window {} is empty.", tuple(window))
        require(room, "The window {} is larger than the shape {}.", tuple(spans), tuple(shape))
        steps = (
            dims.ceil_divide(space[at], strides[at]) if padding == "SAME" else room // strides[at]
        )
        axes.append(_Axis(space[at], window[at], strides[at], dilations[at], before, after, steps))
    return axes


def _as_output(grad: Tensor, batch: Dim, axes: Sequence[_Axis], channels: Dim) -> Tensor:
    shape = (batch, *(axis.steps for axis in axes), channels)
    return conform(grad, shape, "The sizes call for the shape {}, not {}.", shape, grad.type.shape)


def _unfolded(x: Tensor, axes: Sequence[_Axis], fill: Any = None) -> Tensor:
    batch, channels, rank = x.type.shape[0], x.type.shape[-1], len(axes)
    x = pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)], fill)
    for at, axis in reversed(list(enumerate(axes, 1))):
        indices = iota(axis.steps)[:, None] * axis.stride + iota(axis.window) * axis.dilation
        x = gather(x, indices, at, clamp=True)
    x = permute_dims(x, [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), -1])
    taps = dims.product(axis.window for axis in axes)
    return reshape(x, (batch, *(axis.steps for axis in axes), taps, channels))


def _under_taps(x: Tensor, axes: Sequence[_Axis]) -> list[Tensor]:
    """Return for each tap the cells that it meets, as [batch, *steps, channels]."""
    x = pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)])
    sizes = (x.type.shape[0], *(axis.steps for axis in axes), x.type.shape[-1])
    steps = (1, *(axis.stride for axis in axes), 1)
    offsets = [range(0, int(axis.window) * axis.dilation, axis.dilation) for axis in axes]
    return [strided(x, (0, *tap, 0), sizes, steps) for tap in itertools.product(*offsets)]


def patches(
    x: Tensor,
    window: Sequence[Dim],
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int] | None = None,
    fill: Any = None,
) -> Tensor:
    """Return what each window covers, as [batch, *steps, taps, channels]."""
    return _unfolded(x, _axes(x.type.shape, window, strides, padding, dilations), fill)


def tap_indices(
    taps: Tensor,
    shape: Shape,
    window: Sequence[Dim],
    strides: Sequence[int],
    padding: Padding,
    dilations: Sequence[int] | None = None,
) -> Tensor:
    """Turn the choice of one tap of each of `patches` into flat indices in the image of `shape`.

    A tap in the padding stands for the nearest cell.
    """
    axes = _axes(shape, window, strides, padding, dilations)
    indices, pitch = iota(shape[-1]), shape[-1]
    for depth, axis in enumerate(reversed(axes), 1):
        starts = reshape(iota(axis.steps) * axis.stride - axis.before, [axis.steps] + [1] * depth)
        cells = starts + taps % axis.window * axis.dilation
        indices = indices + clip(cells, 0, axis.size - 1) * pitch
        taps, pitch = taps // axis.window, pitch * axis.size
    return indices + reshape(iota(shape[0]) * pitch, [shape[0]] + [1] * (len(axes) + 1))


def sum_at(grad: Tensor, indices: Tensor, shape: Shape) -> Tensor:
    """Return zeros of `shape`, with each element of `grad` added at its flat index."""
    wide = widened(grad)
    total = scatter(zeros([dims.product(shape)], dtype=wide.dtype), indices, wide, "add")
    return astype(reshape(total, shape), grad.dtype)


def avg_pool_transpose(
    grad: Tensor, shape: Shape, window: Sequence[int], strides: Sequence[int], padding: Padding
) -> Tensor:
    """Share each element of `grad` among the cells of its window in an image of `shape`."""
    axes = _axes(shape, window, strides, padding)
    x = widened(_as_output(grad, shape[0], axes, shape[-1]))
    counts = sum_pool(full((1, *shape[1:-1], 1), 1, dtype=x.dtype), window, strides, padding)
    x = x / conform(counts, (1, *x.type.shape[1:-1], 1), "The window does not fit {}.", shape)
    if x.type.size == 0:
        return zeros(shape, dtype=grad.dtype)
    for at, axis in enumerate(axes, 1):
        cells = (iota(axis.size) + axis.before)[:, None]
        overlap = dims.minimum(dims.ceil_divide(axis.window, axis.stride), axis.steps)
        steps = clip(cells // axis.stride, 0, axis.steps - 1) - iota(overlap)
        covers = (steps >= 0) & (cells - steps * axis.stride < axis.window)
        covers = reshape(covers, [*covers.type.shape] + [1] * (x.ndim - 1 - at))
        x = reduce.sum(where(covers, gather(x, steps, at, clamp=True), 0), at + 1)
    return astype(x, grad.dtype)


def _check_groups(shape: Shape, kernel_shape: Shape, groups: int) -> None:
    message = "The kernel {} in {} groups does not fit the shape {}.", kernel_shape, groups, shape
    require(0 if len(shape) == len(kernel_shape) > 2 and groups > 0 else -1, *message)
    spare = shape[-1] - kernel_shape[-2] * groups
    for slack in (spare, -spare, -(kernel_shape[-1] % groups)):
        require(slack, *message)


def conv_kernel_gradient(
    x: Tensor,
    grad: Tensor,
    kernel_shape: Shape,
    strides: Sequence[int],
    padding: Padding = "VALID",
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Tensor:
    """Return the gradient of `conv` by its kernel, given `grad` for its result."""
    x, grad = same_type("conv_kernel_gradient", x, grad)
    _check_groups(x.type.shape, kernel_shape, groups)
    *window, depth, filters = kernel_shape
    axes = _axes(x.type.shape, window, strides, padding, dilations)
    grad = widened(_as_output(grad, x.type.shape[0], axes, filters))
    rows, taps, width = dims.product(grad.type.shape[:-1]), dims.product(window), filters // groups
    is_depthwise = depth == 1 and groups > 1
    if is_depthwise and dims.at_least(_MAX_UNROLLED_TAPS, taps):
        # Summing over space first gives each thread an example, which stays in its cache.
        grad, space = reshape(grad, (*grad.type.shape[:-1], groups, width)), range(1, x.ndim - 1)
        if width == 1:
            grad = grad[..., 0]
        sums = [
            reduce.sum((cells if width == 1 else cells[..., None]) * grad, space)
            for cells in _under_taps(widened(x), axes)
        ]
        return astype(reshape(reduce.sum(stack(sums, axis=1), 0), kernel_shape), x.dtype)
    seen = _under_taps(widened(x), axes)[0] if taps == 1 else _unfolded(widened(x), axes)
    seen = reshape(seen, (rows, taps, groups, depth))
    if is_depthwise:
        total = reduce.sum(seen * reshape(grad, (rows, 1, groups, width)), 0)
    else:
        seen = reshape(permute_dims(seen, (2, 1, 3, 0)), (groups, taps * depth, rows))
        total = matmul(seen, moveaxis(reshape(grad, (rows, groups, width)), 1, 0))
        total = moveaxis(total, 0, 1)
    return astype(reshape(total, kernel_shape), x.dtype)


def conv_transpose(
    x: Tensor,
    kernel: Tensor,
    shape: Shape,
    strides: Sequence[int],
    padding: Padding = "VALID",
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Tensor:
    """Return the gradient of `conv` by its input of `shape`, given x for its result.

    Along an axis, the cells of the padded result fall into rows of `stride` phases. Each phase is
    a convolution of stride 1 with some of the taps, so no work is spent on inserted zeros.
    """
    x, kernel = same_type("conv_transpose", x, kernel)
    _check_groups(shape, kernel.type.shape, groups)
    *window, depth, filters = kernel.type.shape
    axes = _axes(shape, window, strides, padding, dilations)
    x = _as_output(x, shape[0], axes, filters)
    if 0 in (*x.type.shape, *shape):
        return zeros(shape, dtype=x.dtype)
    kernel = reshape(kernel, (*window, depth, groups, filters // groups))
    even = all(a.stride == 1 or (a.dilation == 1 and int(a.window) % a.stride == 0) for a in axes)
    phases = _all_phases(x, kernel, axes) if even else _phase_by_phase(x, kernel, axes)
    rank, rows = len(axes), [_rows(axis) for axis in axes]
    phases = reshape(phases, (shape[0], *rows, groups, *strides, depth))
    pairs = [each for at in range(1, rank + 1) for each in (at, at + rank + 1)]
    space = [count * stride for count, stride in zip(rows, strides, strict=True)]
    result = reshape(permute_dims(phases, [0, *pairs, rank + 1, -1]), (shape[0], *space, shape[-1]))
    for at, axis in enumerate(axes, 1):
        result = narrow(result, at, axis.before % axis.stride, axis.size)
    return result


def _rows(axis: _Axis) -> Dim:
    """Count the rows of phases that hold cells of the result."""
    return dims.ceil_divide(axis.before % axis.stride + axis.size, axis.stride)


def _all_phases(x: Tensor, kernel: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """Where the phases have equally many taps, they are the filters of one convolution."""
    rank, (depth, groups, width) = len(axes), kernel.type.shape[-3:]
    split = [size for axis in axes for size in (axis.window // axis.stride, axis.stride)]
    kernel = reshape(kernel, (*split, depth, groups, width))
    kernel = permute_dims(kernel, [*range(0, 2 * rank, 2), *range(1, 2 * rank, 2), -3, -2, -1])
    kernel = reshape(kernel, (*split[::2], dims.product(split[1::2]) * depth, groups, width))
    return _spread(x, kernel, axes, [0] * rank, [axis.dilation for axis in axes])


def _phase_by_phase(x: Tensor, kernel: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """Filling the kernel up with zero taps instead would spread NaN beyond its windows."""
    strides = [axis.stride for axis in axes]
    if math.prod(strides) > MAX_PHASES:
        raise UnsupportedError(f"The product of the strides {strides} is over {MAX_PHASES}.")
    depth, groups, _ = kernel.type.shape[-3:]
    shape = (x.type.shape[0], *map(_rows, axes), groups, depth)
    dilations = [axis.dilation // math.gcd(axis.dilation, axis.stride) for axis in axes]
    parts = []
    for choice in itertools.product(*map(_taps_by_phase, axes)):
        if not all(choice):
            parts.append(zeros(shape, dtype=x.dtype))
            continue
        some = kernel[tuple(slice(taps.start, taps.stop, taps.step) for taps in choice)]
        lags = [taps[0] * a.dilation // a.stride for taps, a in zip(choice, axes, strict=True)]
        parts.append(reshape(_spread(x, some, axes, lags, dilations), shape))
    return concat(parts, axis=-1)


def _taps_by_phase(axis: _Axis) -> list[range]:
    period, window = axis.stride // math.gcd(axis.dilation, axis.stride), int(axis.window)
    taps = [range(0)] * axis.stride
    for first in range(period):
        taps[first * axis.dilation % axis.stride] = range(first, window, period)
    return taps


def _spread(
    x: Tensor, kernel: Tensor, axes: Sequence[_Axis], lags: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    """Return `sum(x[row - lag - tap * dilation] * kernel[tap])` for the rows of the result."""
    *window, depth, groups, width = kernel.type.shape
    widths: list[tuple[Dim, Dim]] = []
    for at, (axis, lag, dilation) in enumerate(zip(axes, lags, dilations, strict=True)):
        reach = (window[at] - 1) * dilation
        start = axis.before // axis.stride - lag - reach
        stop = start + reach + _rows(axis)
        low, high = (dims.clamp(end, 0, axis.steps) for end in (start, stop))
        x = narrow(x, at + 1, low, high - low)
        before = dims.clamp(-start, 0, stop - start)
        widths.append((before, stop - start - before - (high - low)))
    rank = len(axes)
    kernel = permute_dims(flip(kernel, axis=range(rank)), [*range(rank), -1, -2, -3])
    kernel = reshape(kernel, (*window, width, groups * depth))
    return conv(x, kernel, [1] * rank, widths, dilations, int(groups))

"""Resizing and cropping [batch, height, width, channels] images. Sizes may be symbolic.

Positions are computed in float32 and in TensorFlow's order, since rounding decides which cell is
the nearest and whether a point is inside.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.operations import reduce
from opweave.operations.convert import asarray
from opweave.operations.elementwise import (
    astype,
    ceil,
    clip,
    floor,
    maximum,
    minimum,
    round,
    where,
)
from opweave.operations.indexing import gather, scatter
from opweave.operations.shape import (
    broadcast_to,
    iota,
    moveaxis,
    reshape,
    stack,
    zeros,
)
from opweave.operations.sizes import require

# What lines up in the two images: the first cells, the first and the last, or the outer edges.
Grid: TypeAlias = Literal["origin", "corners", "half_pixel"]
_CUBIC_TABLE_STEPS = 1024


class Taps(NamedTuple):
    """The cells that each result along an axis sums, and their weights, as [results, taps].

    Where `used` is false a tap is left out, so that its NaN or infinity does not spread.
    """

    cells: Tensor
    weights: Tensor
    used: Tensor | None = None


def as_float(size: Dim) -> Tensor:
    return asarray(size, dtype=dtypes.float32)


def round_half_away(x: Tensor) -> Tensor:
    """Round as C's `roundf` does."""
    whole = floor(abs(x))
    rounded = where(abs(x) - whole >= 0.5, whole + 1, whole)
    return where(x < 0, -rounded, rounded)


def check_resize(x: Tensor, size: Sequence[Dim]) -> None:
    if x.ndim != 4:
        raise ShapeError(f"Images must have 4 axes, but they are {x.type}.")
    for each in (*x.type.shape[1:3], *size):
        require(
            each - 1, "{} cannot be resized to {}: a size is not positive.", x.type, tuple(size)
        )


def _scale(old: Dim, new: Dim, grid: Grid) -> Tensor:
    shift = dims.clamp(new - 1, 0, 1) if grid == "corners" else 0
    return as_float(old - shift) / as_float(new - shift)


def _positions(old: Dim, new: Dim, grid: Grid) -> Tensor:
    steps, scale = iota(new, dtypes.float32), _scale(old, new, grid)
    return (steps + 0.5) * scale - 0.5 if grid == "half_pixel" else steps * scale


def _cells(positions: Tensor, size: Dim) -> Tensor:
    return clip(astype(positions, dtypes.int64), 0, size - 1)


def _nearest_cells(old: Dim, new: Dim, grid: Grid) -> Tensor:
    steps = iota(new, dtypes.float32)
    positions = (steps + 0.5 if grid == "half_pixel" else steps) * _scale(old, new, grid)
    return _cells(round_half_away(positions) if grid == "corners" else positions, old)


def _repeats(factor: int, grid: Grid) -> bool:
    """Tell whether enlarging by a whole factor repeats each cell, whatever the rounding."""
    if grid == "origin":
        return float(np.float32(1 / factor)) * factor >= 1
    return grid == "half_pixel" or factor == 1


def resize_nearest(x: Tensor, size: Sequence[Dim], grid: Grid) -> Tensor:
    check_resize(x, size)
    for axis, new in enumerate(size, 1):
        before, old, after = x.type.shape[:axis], x.type.shape[axis], x.type.shape[axis + 1 :]
        factor = new // old
        if isinstance(factor, int) and factor * old == new and _repeats(factor, grid):
            x = broadcast_to(reshape(x, (*before, old, 1, *after)), (*before, old, factor, *after))
            x = reshape(x, (*before, new, *after))
        else:
            x = gather(x, _nearest_cells(old, new, grid), axis, clamp=True)
    return x


def _blend(read: Callable[[Tensor, Tensor], Tensor], rows: Tensor, columns: Tensor) -> Tensor:
    """Interpolate between the four pixels around each position."""
    down, across = ((positions - floor(positions))[..., None] for positions in (rows, columns))

    def along(row: Tensor) -> Tensor:
        left, right = (astype(read(row, end(columns)), dtypes.float32) for end in (floor, ceil))
        return left + (right - left) * across

    top = along(floor(rows))
    return top + (along(ceil(rows)) - top) * down


def resize_bilinear(x: Tensor, size: Sequence[Dim], grid: Grid) -> Tensor:
    """The result is float32."""
    check_resize(x, size)
    height, width = x.type.shape[1:3]
    if (height, width) == tuple(size):
        return astype(x, dtypes.float32)

    def read(rows: Tensor, columns: Tensor) -> Tensor:
        picked = gather(x, _cells(rows[:, 0], height), 1, clamp=True)
        return gather(picked, _cells(columns, width), 2, clamp=True)

    rows, columns = _positions(height, size[0], grid), _positions(width, size[1], grid)
    return _blend(read, rows[:, None], columns)


def read_pixels(x: Tensor, images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the channels of x at whole positions, which broadcast and are clamped."""
    batch, height, width, channels = x.type.shape
    indices = (images * height + _cells(rows, height)) * width + _cells(columns, width)
    return gather(reshape(x, (batch * height * width, channels)), indices, clamp=True)


def _crop_positions(start: Tensor, stop: Tensor, size: Dim, count: Dim) -> Tensor:
    last = as_float(size - 1)
    step = (stop - start) * last / as_float(dims.maximum(count - 1, 1))
    spread = (start * last)[:, None] + iota(count, dtypes.float32) * step[:, None]
    if dims.at_least(count, 2):
        return spread
    return where(as_float(count) > 1, spread, (0.5 * (start + stop) * last)[:, None])


def crop_and_resize(
    x: Tensor, boxes: Tensor, images: Tensor, size: Sequence[Dim], *, nearest: bool, fill: Any
) -> Tensor:
    """Sample each box (top, left, bottom, right; 0 to 1) of its image. The result is float32."""
    check_resize(x, size)
    height, width = x.type.shape[1:3]
    rows = _crop_positions(boxes[:, 0], boxes[:, 2], height, size[0])[:, :, None]
    columns = _crop_positions(boxes[:, 1], boxes[:, 3], width, size[1])[:, None, :]

    def read(rows: Tensor, columns: Tensor) -> Tensor:
        return read_pixels(x, images[:, None, None], rows, columns)

    if nearest:
        crops = astype(read(round_half_away(rows), round_half_away(columns)), dtypes.float32)
    else:
        crops = _blend(read, rows, columns)
    inside = ((rows >= 0) & (rows <= height - 1)) & ((columns >= 0) & (columns <= width - 1))
    return where(inside[..., None], crops, fill)


def nearest_taps(old: Dim, new: Dim, grid: Grid) -> Taps:
    return Taps(_nearest_cells(old, new, grid)[:, None], broadcast_to(as_float(1), (new, 1)))


def linear_taps(old: Dim, new: Dim, grid: Grid) -> Taps:
    positions = _positions(old, new, grid)
    fraction = positions - floor(positions)
    cells = _cells(stack([floor(positions), ceil(positions)], axis=1), old)
    return Taps(cells, stack([1 - fraction, fraction], axis=1))


def cubic_kernel(x: Tensor, a: float) -> Tensor:
    """Keys' kernel at distances from 0 to 2."""
    near = ((a + 2) * x - (a + 3)) * x * x + 1
    return where(x <= 1, near, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a)


def cubic_taps(old: Dim, new: Dim, grid: Grid) -> Taps:
    """TensorFlow reads the weights from a table, so the fraction is rounded to its steps."""
    positions = _positions(old, new, grid)[:, None]
    fraction = round((positions - floor(positions)) * _CUBIC_TABLE_STEPS) / _CUBIC_TABLE_STEPS
    offsets = iota(4, dtypes.float32) - 1
    cells, distances = floor(positions) + offsets, abs(offsets - fraction)
    if grid != "half_pixel":
        return Taps(_cells(cells, old), cubic_kernel(distances, -0.75))
    weights = where((cells >= 0) & (cells < old), cubic_kernel(distances, -0.5), 0)
    return Taps(_cells(cells, old), weights / reduce.sum(weights, 1, keepdims=True))


def area_taps(old: Dim, new: Dim, grid: Grid) -> Taps:
    steps, scale = iota(new, dtypes.float32)[:, None], _scale(old, new, grid)
    start, stop = steps * scale, (steps + 1) * scale
    count = old // (dims.maximum(new - 1, 1) if grid == "corners" else new) + 2
    cells = floor(start) + iota(count, dtypes.float32)
    overlap = minimum(cells + 1, stop) - maximum(cells, start)
    return Taps(_cells(cells, old), overlap / scale, cells < stop)


def _weighted(x: Tensor, taps: Taps, trailing: int) -> Tensor:
    shape = (*taps.cells.type.shape, *[1] * trailing)
    products = x * reshape(astype(taps.weights, x.dtype), shape)
    return products if taps.used is None else where(reshape(taps.used, shape), products, 0)


def resample(x: Tensor, taps: Sequence[Taps]) -> Tensor:
    """Apply the taps for the rows, and then those for the columns."""
    for axis, each in enumerate(taps, 1):
        picked = gather(x, each.cells, axis, clamp=True)
        x = reduce.sum(_weighted(picked, each, x.ndim - 1 - axis), axis + 1)
    return x


def resample_transpose(grad: Tensor, taps: Sequence[Taps], size: Sequence[Dim]) -> Tensor:
    """Return the gradient of `resample` by its input, whose height and width are `size`."""
    for axis, (each, old) in enumerate(zip(taps, size, strict=True), 1):
        rows = moveaxis(grad, axis, 0)
        shares = _weighted(rows[:, None], each, grad.ndim - 1)
        total = scatter(
            zeros((old, *rows.type.shape[1:]), dtype=grad.dtype), each.cells, shares, "add"
        )
        grad = moveaxis(total, 0, axis)
    return grad

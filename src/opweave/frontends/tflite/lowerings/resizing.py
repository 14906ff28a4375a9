"""Bilinear resizing, which rounds in its own way for each kind of integer."""

import itertools
from collections.abc import Sequence

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.frontends.tflite.fixed_point import rounding_shift
from opweave.frontends.tflite.registry import Operand, lowers
from opweave.operations.resize import Grid, check_resize

# The two cells that each result along an axis blends, each with its weight.
_Taps = list[tuple[Tensor, Tensor]]


def _taps(old: int, new: int, axis: int, grid: Grid, *, fixed: bool) -> _Taps:
    """Weights are float32, or if `fixed`, integers out of 1024."""
    shift = int(grid == "corners" and new > 1)
    coordinates: Array
    if fixed:
        unit, step = 1024, (((old - shift) << 10) + (new - shift) // 2) // (new - shift)
        coordinates = np.arange(new) * step + (step // 2 - 512 if grid == "half_pixel" else 0)
    else:
        unit, half = 1, 0.5 if grid == "half_pixel" else 0
        scale = np.float32(old - shift) / np.float32(new - shift)
        coordinates = (np.arange(new, dtype=np.float32) + half) * scale - half
    first, second = np.maximum(coordinates // unit, 0), np.minimum(-(-coordinates // unit), old - 1)
    weight = (coordinates - first * unit).reshape([-1] + [1] * (3 - axis))
    pairs = (first, unit - weight), (second, weight)
    return [(ops.asarray(cells.astype(np.int64)), ops.asarray(share)) for cells, share in pairs]


def _in_fixed_point(x: Tensor, taps: Sequence[_Taps]) -> Tensor:
    total = ops.astype(x, dtypes.int32 if x.dtype == dtypes.int8 else dtypes.int64)
    for axis, pair in enumerate(taps, 1):
        first, second = (
            ops.gather(total, cells, axis, clamp=True) * ops.astype(weight, total.dtype)
            for cells, weight in pair
        )
        total = first + second
    return ops.astype(rounding_shift(total, 20), x.dtype)


def _in_floats(x: Tensor, taps: Sequence[_Taps]) -> Tensor:
    """The order and rounding of the four terms decide ties."""
    terms = []
    for (columns, across), (rows, down) in itertools.product(*reversed(taps)):
        corner = ops.gather(ops.gather(x, rows, 1, clamp=True), columns, 2, clamp=True)
        share = ops.astype(ops.astype(corner, dtypes.float32) * down, dtypes.float64)
        # The way through float64 keeps this product from fusing with the sum.
        terms.append(ops.astype(share * ops.astype(across, dtypes.float64), dtypes.float32))
    return ops.astype(terms[0] + terms[1] + terms[2] + terms[3] + 0.5, x.dtype)


@lowers("RESIZE_BILINEAR")
def resize_bilinear(
    x: Operand, size: Operand, *, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    grid: Grid = "half_pixel" if half_pixel_centers else "corners" if align_corners else "origin"
    image, sizes = x.tensor, ops.to_dims(size.tensor)
    if x.dtype.kind not in "iu":
        return ops.astype(ops.resize_bilinear(image, sizes, grid), x.dtype)
    check_resize(image, sizes)
    fixed = x.dtype.kind == "i"
    taps = [
        _taps(int(image.type.shape[a]), int(sizes[a - 1]), a, grid, fixed=fixed) for a in (1, 2)
    ]
    return (_in_fixed_point if fixed else _in_floats)(image, taps)

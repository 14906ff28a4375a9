"""The arithmetic of TensorFlow 1's quantised tensors, which carry their range as two floats.

TensorFlow converts between levels and floats in two ways that round differently: element by
element in float64, and for whole tensors in float32. Each op must use the one that its kernel does.
"""

from typing import NamedTuple

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import DTypeError

_GREATEST_FLOAT32_IN_INT32 = 2147483520


class Quantized(NamedTuple):
    """The least level of the type stands for `low`, and the greatest for `high`."""

    levels: Tensor
    low: Tensor
    high: Tensor


def quantized(levels: Tensor, low: Tensor, high: Tensor) -> Quantized:
    ops.expect_kind("A quantised op", levels, "iu")
    return Quantized(levels, *as_range(low, high))


def as_range(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    for end in (low, high):
        ops.require_equal(end.type.size, 1, "A range's end must be one number, not {}.", end.type)
    return ops.reshape(low, ()), ops.reshape(high, ())


def limits(dtype: DType) -> tuple[int, int]:
    if not isinstance(dtype, np.dtype) or dtype.kind not in "iu":
        raise DTypeError(f"Quantised values are integers, not {dtype}.")
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def round_half_away(x: Tensor) -> Tensor:
    """C's `round`. Adding a half before the floor would move large odd numbers."""
    whole = ops.floor(abs(x))
    size = ops.where(abs(x) - whole >= 0.5, whole + 1, whole)
    return ops.where(x < 0, -size, size)


def wide(x: Tensor) -> Tensor:
    return ops.astype(x, dtypes.float64)


def narrow(x: Tensor) -> Tensor:
    return ops.astype(x, dtypes.float32)


def saturated(x: Tensor, dtype: DType) -> Tensor:
    first, last = limits(dtype)
    if x.dtype == dtypes.float32:
        last = min(last, _GREATEST_FLOAT32_IN_INT32)
    return ops.astype(ops.clip(x, first, last), dtype)


def _span(low: Tensor, high: Tensor, count: float) -> Tensor:
    """Return the width of `count` levels. Zero lies halfway between two levels of a symmetric
    range, so the last bit of this very formula decides its level.
    """
    return wide(high - low) * (count / (count - 1))


def level_of(x: Tensor | float, low: Tensor, high: Tensor, dtype: DType) -> Tensor:
    """Return the level of each float as an int64, which may lie outside the type."""
    first, count = limits(dtype)[0], float(1 << 8 * dtype.itemsize)
    scale = count / _span(low, high, count)
    steps = round_half_away(wide(ops.asarray(x)) * scale) - round_half_away(wide(low) * scale)
    return ops.astype(ops.where(low == high, 0, steps), dtypes.int64) + first


def value_of(x: Quantized) -> Tensor:
    """Return the float of each level."""
    first, count = limits(x.levels.dtype)[0], float(1 << 8 * x.levels.dtype.itemsize)
    step = _span(x.low, x.high, count) / count
    start = round_half_away(x.low / narrow(step)) * narrow(step)
    return ops.where(x.low == x.high, x.low, narrow(wide(start) + (wide(x.levels) - first) * step))


def quantize_tensor(x: Tensor, low: Tensor, high: Tensor, dtype: DType) -> Tensor:
    first, last = limits(dtype)
    scale = ops.where(low == high, 0, narrow((last - first) / wide(high - low)))
    return saturated(round_half_away(x * scale) - (round_half_away(low * scale) - first), dtype)


def requantize_tensor(x: Quantized, low: Tensor, high: Tensor, dtype: DType) -> Tensor:
    first, last = limits(x.levels.dtype)
    step = narrow(wide(x.high - x.low) / (last - first))
    start = ops.where(x.low == x.high, x.low, round_half_away(x.low / step) * step)
    values = (start - first * step) + rounded_product(narrow(x.levels), step)
    return quantize_tensor(values, low, high, dtype)


def rounded_product(x: Tensor, y: Tensor) -> Tensor:
    """Multiply float32s so that the product cannot fuse with a sum, which would round otherwise."""
    return narrow(wide(x) * wide(y))


def centred(x: Quantized) -> Tensor:
    """Return the levels less that of zero, as int32."""
    zero = level_of(0.0, x.low, x.high, x.levels.dtype)
    return ops.astype(x.levels, dtypes.int32) - ops.astype(zero, dtypes.int32)


def product(levels: Tensor, x: Quantized, y: Quantized) -> Quantized:
    """Give the int32 product of two centred tensors its range."""
    x_step, y_step = ((z.high - z.low) / np.ptp(limits(z.levels.dtype)).item() for z in (x, y))
    first, last = limits(dtypes.int32)
    return Quantized(levels, x_step * y_step * float(first), x_step * y_step * float(last))

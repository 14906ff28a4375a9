"""Moving values into, out of and between quantised tensors, with their fused activations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, UnsupportedError
from opweave.frontends.tflite.fixed_point import Multiplier, rescale, round_array, round_within
from opweave.frontends.tflite.registry import Operand

RANGES: dict[str, tuple[int | None, int | None]] = {
    "NONE": (None, None),
    "RELU": (0, None),
    "RELU6": (0, 6),
    "RELU_N1_TO_1": (-1, 1),
    "RELU_0_TO_1": (0, 1),
}


def activate(x: Tensor, activation: str) -> Tensor:
    """Apply a fused activation to values that are not quantised."""
    if activation == "TANH":
        return ops.tanh(x)
    low, high = RANGES[activation]
    x = x if low is None else ops.maximum(x, low)
    return x if high is None else ops.minimum(x, high)


def bounds(out: Operand, activation: str = "NONE") -> tuple[int, int]:
    """Return the least and the greatest stored value that an activation lets through."""
    if activation not in RANGES:
        raise UnsupportedError(f"A quantised op cannot have the fused activation {activation}.")

    def stored(real: int | None, otherwise: int) -> int:
        if real is None:
            return otherwise
        return int(np.clip(out.zero_point + round_array(real / out.scale), *out.limits))

    low, high = map(stored, RANGES[activation], out.limits)
    return low, high


def ratio(out: Operand, *factors: Operand) -> float:
    """Return the product of some scales over that of `out`, in float64 as the kernels take it."""
    return math.prod(float(factor.scale) for factor in factors) / float(out.scale)


def centred(x: Operand, dtype: DType = dtypes.int32) -> Tensor:
    """Subtract the zero point. 8-bit values pass through int16, which products can exploit."""
    narrow = dtypes.int16 if x.dtype.itemsize == 1 else dtype
    return ops.astype(ops.astype(x.tensor, narrow) - x.zero_point, dtype)


def saturate(x: Tensor, out: Operand, activation: str = "NONE") -> Tensor:
    return ops.astype(ops.clip(x, *bounds(out, activation)), out.dtype)


def requantize(x: Tensor, multiplier: Any, out: Operand, activation: str = "NONE") -> Tensor:
    """Scale integers by a real number or a `Multiplier`, and store them as `out` does."""
    if not isinstance(multiplier, Multiplier):
        multiplier = Multiplier.of(multiplier)
    rectified = bounds(out, activation)[0] >= out.zero_point
    return saturate(rescale(x, multiplier, rectified=rectified) + out.zero_point, out, activation)


def store(steps: Tensor, out: Operand, activation: str = "NONE") -> Tensor:
    """Round floats that are in units of the scale of `out`, and store them as it does."""
    low, high = (bound - out.zero_point for bound in bounds(out, activation))
    return ops.astype(round_within(steps, low, high) + out.zero_point, out.dtype)


def quantize(x: Tensor, out: Operand) -> Tensor:
    return store(x / out.scale, out)


def dequantize(x: Operand) -> Tensor:
    quantization, stored = x.quantization, x.tensor
    shape = [-1] + [1] * (stored.ndim - 1 - quantization.axis) if x.scales.size > 1 else []
    steps = ops.astype(stored, dtypes.int32) - quantization.zero_points.astype("i").reshape(shape)
    return ops.astype(steps, dtypes.float32) * x.scales.reshape(shape)


def scale_blocks(stored: Tensor, scales: Tensor) -> Tensor:
    """Return float32 rows from integers and a scale for each block of a row."""
    blocks = ops.reshape(ops.astype(stored, dtypes.float32), (*scales.type.shape, -1))
    return ops.reshape(blocks * ops.astype(scales, dtypes.float32)[..., None], stored.type.shape)


def tabulate(x: Operand, function: Callable[[Array], Any]) -> Tensor:
    """Look each element up in a table that `function` makes of all values of x's type, as int32."""
    if x.dtype.itemsize > 2:
        raise DTypeError(f"The op takes quantised values of 8 or 16 bits, not {x.dtype}.")
    low, high = x.limits
    table = ops.asarray(function(np.arange(low, high + 1, dtype=np.int32)))
    return ops.gather(table, ops.astype(x.tensor, dtypes.int32) - low, clamp=True)


def real_table(function: Callable[[Array], Array], x: Operand, out: Operand) -> Tensor:
    """Apply a function of float32 arrays, as the kernels that look their results up do."""

    def exact(stored: Array) -> Array:
        real = x.scale * (stored - x.zero_point).astype(np.float32)
        steps = round_array(function(real) * (1 / out.scale)) + out.zero_point
        return np.clip(np.nan_to_num(steps, nan=-math.inf), *out.limits).astype(out.dtype)

    def interpolated(stored: Array) -> Tensor:
        knots = sample(function, x.scale, x.zero_point, out.scale, out.zero_point)
        return ops.astype(interpolate(knots, ops.asarray(stored)), out.dtype)

    return tabulate(x, exact if x.dtype.itemsize == 1 else interpolated)


def sample(
    function: Callable[[Array], Array], scale: Any, zero_point: int, out_scale: Any, out_zero: int
) -> Array:
    """Return the 513 knots of an int16 function, each moved by half of the error midway.

    The arithmetic has the precision of `scale`.
    """
    real = type(scale)
    low, high = scale * real(-32768 - zero_point), scale * real(32767 - zero_point)
    gain = 65536 / (out_scale * real(32767 - out_zero) - out_scale * real(-32768 - out_zero))
    step = (high - low) / 512
    points = low + np.arange(513, dtype=real) * step
    values, starts = function(points) * gain, round_array(function(points[:-1]) * gain)
    midway = round_array(function(points[:-1] + step / 2) * gain)
    errors = round_array((values[1:] + starts) / 2) - midway
    knots = np.append(starts - round_array(errors / 2), round_array(function(high) * gain))
    return np.clip(np.nan_to_num(knots, nan=-math.inf), -32768, 32767).astype(np.int32)


def interpolate(knots: Array, x: Tensor) -> Tensor:
    """Evaluate what `sample` gave at int32 values within the range of int16."""
    segment = ops.bitwise_right_shift(x, 7) + 256
    start = ops.gather(ops.asarray(knots), segment, clamp=True)
    slope = ops.gather(ops.asarray(np.diff(knots).astype(np.int16)), segment, clamp=True)
    return start + ops.bitwise_right_shift(ops.astype(slope, x.dtype) * (x & 127) + 64, 7)

"""Products with weights, in the three kinds of arithmetic: float, dynamic-range and integer."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import UnsupportedError
from opweave.frontends.tflite.fixed_point import round_within
from opweave.frontends.tflite.quantized import centred, scale_blocks
from opweave.frontends.tflite.registry import Operand

# A convolution or matrix product of an input and weights, with the channels last in its result.
Product: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def channel_scales(weights: Operand) -> Array:
    if weights.scales.size > 1 and weights.quantization.zero_points.any():
        raise UnsupportedError("Weights with a scale for each channel must have zero points of 0.")
    return weights.scales.squeeze()


def integer_sums(
    product: Product, x: Operand, weights: Operand, bias: Operand | None, sum_type: DType
) -> Tensor:
    """Sums for int16 inputs take 64 bits, unless the bias or the op's options say 32."""
    if x.dtype != dtypes.int16:
        sum_type = dtypes.int32
    elif bias is not None:
        sum_type = bias.dtype
    elif sum_type != dtypes.int32:
        sum_type = dtypes.int64
    sums = product(centred(x, sum_type), centred(weights, sum_type))
    return sums if bias is None else sums + bias.tensor


def real_sums(
    product: Product,
    x: Tensor,
    weights: Operand,
    bias: Operand | None,
    *,
    axes: Sequence[int],
    asymmetric: bool,
) -> Tensor:
    """With quantised weights, x is quantised on the fly, with one scale over its `axes`."""
    if weights.dtype.kind in "iu":
        steps, scale = (_asymmetric if asymmetric else _symmetric)(x, axes)
        # Old converters stored these signed weights in tensors marked uint8.
        signed = ops.astype(ops.bitcast(weights.tensor, dtypes.int8), dtypes.int16)
        whole = product(ops.astype(steps, dtypes.int32), ops.astype(signed, dtypes.int32))
        sums = ops.astype(whole, dtypes.float32) * (scale * weights.scales.squeeze())
    else:
        sums = product(x, ops.astype(weights.tensor, x.dtype))
    return sums if bias is None else sums + ops.astype(bias.tensor, x.dtype)


def blockwise_sums(x: Tensor, weights: Operand, bias: Operand | None) -> Tensor:
    """Multiply rows, quantised on the fly, by a [units, depth] matrix with scales by block."""
    steps, scale = _asymmetric(x, [1])
    real = scale_blocks(weights.tensor, ops.asarray(weights.info.block_scales))
    sums = ops.matmul(ops.astype(steps, dtypes.float32), ops.matrix_transpose(real)) * scale
    return sums if bias is None else sums + bias.tensor


def _symmetric(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    extent = ops.max(abs(x), axes, keepdims=True)
    steps = round_within(x * ops.where(extent == 0, 0.0, 127 / extent), -127, 127)
    return ops.astype(steps, dtypes.int16), extent / 127


def _asymmetric(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    low = ops.astype(ops.minimum(ops.min(x, axes, keepdims=True), 0), dtypes.float64)
    high = ops.astype(ops.maximum(ops.max(x, axes, keepdims=True), 0), dtypes.float64)
    exact = ops.where(high == low, 1.0, (high - low) / 255)
    below, above = low / exact, high / exact
    zero = round_within(ops.where(128 - below < 127 + above, -128 - below, 127 - above), -128, 127)
    scale = ops.astype(exact, dtypes.float32)
    stored = round_within(x * (1 / scale) + ops.astype(zero, dtypes.float32), -128, 127)
    return ops.astype(stored, dtypes.int16) - ops.astype(zero, dtypes.int16), scale


def output_ratio(x: Operand, weights: Operand, out: Operand) -> Array:
    """Return what turns sums into steps of the output, for each channel."""
    return channel_scales(weights).astype(np.float64) * float(x.scale) / float(out.scale)

"""Pools, reductions and norms."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.tflite.fixed_functions import inverse_sqrt, varying_shift
from opweave.frontends.tflite.fixed_point import Multiplier, high_multiply, rescale, shift_left
from opweave.frontends.tflite.quantized import activate, centred, ratio, requantize, saturate
from opweave.frontends.tflite.registry import Operand, lowers
from opweave.ir import dims


def _window(options: dict[str, Any]) -> tuple[Any, Any, Any]:
    strides = options["stride_h"], options["stride_w"]
    return (options["height"], options["width"]), strides, options["padding"]


@lowers("MAX_POOL_2D")
def max_pool(x: Operand, *, out: Operand, activation: str, **options: Any) -> Tensor:
    pooled = ops.max_pool(x.tensor, *_window(options))
    return saturate(pooled, out, activation) if x.is_quantized else activate(pooled, activation)


@lowers("AVERAGE_POOL_2D")
def average_pool(x: Operand, *, out: Operand, activation: str, **options: Any) -> Tensor:
    window = _window(options)
    if not x.is_quantized:
        return activate(ops.avg_pool(x.tensor, *window), activation)
    total = ops.astype(ops.sum_pool(ops.astype(x.tensor, dtypes.int32), *window), dtypes.float64)
    count = ops.sum_pool(ops.full((1, *x.tensor.type.shape[1:3], 1), 1, dtype=total.dtype), *window)
    # Halves round away from zero. The quarter keeps each quotient clear of a whole number.
    nudge = count * 0.5 + 0.25
    mean = (total + ops.where(total < 0, -nudge, nudge)) * (1 / count)
    return saturate(ops.astype(mean, dtypes.int32), out, activation)


@lowers("L2_POOL_2D")
def l2_pool(x: Operand, *, activation: str, **options: Any) -> Tensor:
    return activate(ops.sqrt(ops.avg_pool(ops.square(x.tensor), *_window(options))), activation)


def _axes(x: Operand, axes: Operand) -> list[int]:
    """Unlike TensorFlow, TFLite lets an axis be named twice."""
    given = ops.static(axes.tensor).ravel().tolist() if x.tensor.ndim else []
    return sorted({ops.normalize_axis(axis, x.tensor.ndim) for axis in given})


@lowers("SUM")
def sum_(x: Operand, axes: Operand, *, out: Operand, keep_dims: bool) -> Tensor:
    if not x.is_quantized:
        return ops.sum(x.tensor, _axes(x, axes), keepdims=keep_dims)
    total = ops.sum(centred(x), _axes(x, axes), keepdims=keep_dims)
    return requantize(total, ratio(out, x), out)


@lowers("MEAN")
def mean(x: Operand, axes: Operand, *, out: Operand, keep_dims: bool) -> Tensor:
    along = _axes(x, axes)
    if not x.is_quantized:
        return ops.mean(x.tensor, along, keepdims=keep_dims)
    count = max(int(dims.product(x.tensor.type.shape[axis] for axis in along)), 1)
    mantissa, exponent = map(int, Multiplier.of(ratio(out, x)))
    # The kernel divides the multiplier by the count, rounding down.
    shift = min(count.bit_length() - 1, 32, 31 + exponent)
    divided = Multiplier(np.array((mantissa << shift) // count), np.array(exponent - shift))
    return requantize(ops.sum(centred(x), along, keepdims=keep_dims), divided, out)


@lowers("REDUCE_PROD")
def reduce_prod(x: Operand, axes: Operand, *, out: Operand, keep_dims: bool) -> Tensor:
    along, shape = _axes(x, axes), x.tensor.type.shape
    if not x.is_quantized:
        return ops.prod(x.tensor, along, keepdims=keep_dims)
    # The kernel scales after each factor, so that the product stays within 32 bits.
    count = int(dims.product(shape[axis] for axis in along))
    multiplier = Multiplier.of(float(x.scale) / float(out.scale) ** (1 / count))
    others = [axis for axis in range(len(shape)) if axis not in along]
    factors = ops.reshape(
        ops.permute_dims(centred(x, dtypes.int64), [*along, *others]), (count, -1)
    )

    def step(product: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [ops.astype(rescale(product[0] * row[0], multiplier), dtypes.int64)], []

    (product,), _ = ops.scan(step, [factors[0]], [factors[1:]])
    sizes = [
        1 if axis in along else n for axis, n in enumerate(shape) if keep_dims or axis in others
    ]
    return ops.reshape(requantize(product, multiplier, out), sizes)


def _choose(reduce: Callable[..., Tensor], x: Operand, axes: Operand, *, keep_dims: bool) -> Tensor:
    return reduce(x.tensor, _axes(x, axes), keepdims=keep_dims)


for _name, _reduce in {"MAX": ops.max, "MIN": ops.min, "ANY": ops.any, "ALL": ops.all}.items():
    lowers(f"REDUCE_{_name}")(functools.partial(_choose, _reduce))


def _find(find: Callable[..., Tensor], x: Operand, axis: Operand, *, out: Operand) -> Tensor:
    return ops.astype(find(x.tensor, ops.static(axis.tensor).item()), out.dtype)


lowers("ARG_MAX")(functools.partial(_find, ops.argmax))
lowers("ARG_MIN")(functools.partial(_find, ops.argmin))


@lowers("L2_NORMALIZATION")
def l2_normalization(x: Operand, *, out: Operand) -> Tensor:
    values = centred(x) if x.is_quantized else x.tensor
    squares = ops.sum(ops.square(values), -1, keepdims=True)
    if not x.is_quantized:
        return values / ops.maximum(ops.sqrt(squares), 1e-6)
    mantissa, count = inverse_sqrt(squares)
    # The output's scale is 2**-7, which the kernel for int8 folds into the shift.
    folded = ops.minimum(count, 7 if x.dtype == dtypes.int8 else 0)
    steps = varying_shift(high_multiply(shift_left(values, 7 - folded), mantissa), count - folded)
    return saturate(steps + out.zero_point, out)

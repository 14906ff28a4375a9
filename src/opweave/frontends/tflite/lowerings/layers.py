"""Convolutions and matrix products."""

import struct
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import FormatError, UnsupportedError
from opweave.formats.tflite import Operator
from opweave.frontends.tflite.products import (
    Product,
    blockwise_sums,
    integer_sums,
    output_ratio,
    real_sums,
)
from opweave.frontends.tflite.quantized import activate, centred, ratio, requantize, store
from opweave.frontends.tflite.registry import Operand, lowers


def _per_axis(options: dict[str, Any], name: str) -> list[int]:
    return [options[f"{name}_{axis}"] for axis in "dhw" if f"{name}_{axis}" in options]


def _permuted(weights: Operand, axes: tuple[int, ...]) -> Operand:
    return weights.holding(ops.permute_dims(weights.tensor, axes))


def _convolve(
    product: Product,
    x: Operand,
    kernel: Operand,
    bias: Operand | None,
    out: Operand,
    options: dict[str, Any],
    *,
    asymmetric: bool = True,
) -> Tensor:
    if x.dtype.kind in "iu":
        sums = integer_sums(product, x, kernel, bias, options.get("sum_type", dtypes.int64))
        return requantize(sums, output_ratio(x, kernel, out), out, options["activation"])
    image = range(1, x.tensor.ndim)
    sums = real_sums(product, x.tensor, kernel, bias, axes=image, asymmetric=asymmetric)
    return activate(sums, options["activation"])


def _convolution(x: Operand, kernel: Operand, options: dict[str, Any]) -> Product:
    groups = int(x.tensor.type.shape[-1]) // int(kernel.tensor.type.shape[-2])
    strides, dilations = _per_axis(options, "stride"), _per_axis(options, "dilation")
    return lambda a, b: ops.conv(a, b, strides, options["padding"], dilations, groups)


@lowers("CONV_2D")
def conv_2d(
    x: Operand, filter: Operand, bias: Operand | None = None, *, out: Operand, **options: Any
) -> Tensor:
    kernel = _permuted(filter, (1, 2, 3, 0))
    # With one scale for all filters, a dynamic-range convolution quantises symmetrically.
    varies = filter.is_quantized and bool((filter.scales != filter.scales[0]).any())
    product = _convolution(x, kernel, options)
    return _convolve(product, x, kernel, bias, out, options, asymmetric=varies)


@lowers("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    x: Operand, filter: Operand, bias: Operand | None = None, *, out: Operand, **options: Any
) -> Tensor:
    _, height, width, filters = filter.tensor.type.shape
    kernel = filter.holding(ops.reshape(filter.tensor, (height, width, 1, filters)))
    return _convolve(_convolution(x, kernel, options), x, kernel, bias, out, options)


@lowers("CONV_3D")
def conv_3d(
    x: Operand, filter: Operand, bias: Operand | None = None, *, out: Operand, **options: Any
) -> Tensor:
    return _convolve(_convolution(x, filter, options), x, filter, bias, out, options)


def _transposed(shape: Any, options: dict[str, Any]) -> Product:
    strides, dilations = _per_axis(options, "stride"), _per_axis(options, "dilation") or None
    return lambda x, kernel: ops.conv_transpose(
        x,
        kernel,
        ops.as_shape([x.type.shape[0], *shape[1:]]),
        strides,
        options["padding"],
        dilations,
    )


@lowers("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transpose_conv(
    shape: Operand,
    filter: Operand,
    x: Operand,
    bias: Operand | None = None,
    *,
    out: Operand,
    **options: Any,
) -> Tensor:
    kernel = filter if "stride_d" in options else _permuted(filter, (1, 2, 0, 3))
    return _convolve(_transposed(ops.to_dims(shape.tensor), options), x, kernel, bias, out, options)


@lowers("CUSTOM:Convolution2DTransposeBias")
def transpose_conv_with_bias(
    x: Operand, filter: Operand, bias: Operand, *, out: Operand, operator: Operator
) -> Tensor:
    """MediaPipe's op. Its options are a C struct, in which the padding 1 is "SAME"."""
    if len(operator.custom_options) < 12:
        raise FormatError("The op's options are cut short.")
    code, stride_w, stride_h = struct.unpack_from("<3i", operator.custom_options)
    filters, *window, _ = filter.tensor.type.shape
    batch, *space, _ = x.tensor.type.shape
    padding = "SAME" if code == 1 else "VALID"
    sizes = [
        size * stride if padding == "SAME" else (size - 1) * stride + span
        for size, span, stride in zip(space, window, (stride_h, stride_w), strict=True)
    ]
    options = {"padding": padding, "stride_w": stride_w, "stride_h": stride_h, "activation": "NONE"}
    product = _transposed([batch, *sizes, filters], options)
    return _convolve(product, x, _permuted(filter, (1, 2, 0, 3)), bias, out, options)


@lowers("FULLY_CONNECTED")
def fully_connected(
    x: Operand,
    filter: Operand,
    bias: Operand | None = None,
    *,
    out: Operand,
    activation: str,
    weights_format: str,
    keep_num_dims: bool,
    asymmetric: bool,
    sum_type: DType,
) -> Tensor:
    if weights_format != "DEFAULT":
        raise UnsupportedError("Shuffled weights are not supported.")
    weights = _permuted(filter, (1, 0))
    depth, units = weights.tensor.type.shape
    rows = x.holding(ops.reshape(x.tensor, (-1, depth)))
    if filter.info.block_scales is not None:
        result = activate(blockwise_sums(rows.tensor, filter, bias), activation)
    elif x.dtype.kind in "iu":
        sums = integer_sums(ops.matmul, rows, weights, bias, sum_type)
        factor = output_ratio(x, weights, out)
        if filter.info.is_sparse:
            result = requantize(sums, factor, out, activation)
        else:  # Unlike all others, this reference kernel scales in float64 and rounds once.
            result = store(ops.astype(sums, dtypes.float64) * factor, out, activation)
    else:
        sums = real_sums(ops.matmul, rows.tensor, weights, bias, axes=[1], asymmetric=asymmetric)
        result = activate(sums, activation)
    return ops.reshape(result, (*x.tensor.type.shape[:-1], units)) if keep_num_dims else result


@lowers("BATCH_MATMUL")
def batch_matmul(
    x: Operand, y: Operand, *, out: Operand, adj_x: bool, adj_y: bool, asymmetric: bool
) -> Tensor:
    x = x.holding(ops.matrix_transpose(x.tensor)) if adj_x else x
    y = y.holding(ops.matrix_transpose(y.tensor)) if adj_y else y
    if x.dtype.kind not in "iu":
        return real_sums(ops.matmul, x.tensor, y, None, axes=[-1], asymmetric=asymmetric)
    if out.dtype == dtypes.int32:
        wide = (centred(a) if a.is_quantized else ops.astype(a.tensor, out.dtype) for a in (x, y))
        return ops.matmul(*wide)
    sums = integer_sums(ops.matmul, x, y, None, dtypes.int64)
    by_column = y.quantization.axis == y.tensor.ndim - 1 - adj_y
    return requantize(sums, output_ratio(x, y, out) if by_column else ratio(out, x, y), out)

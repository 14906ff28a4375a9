"""Convolutions of every kind."""

import math
from typing import Literal

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.activations import linear
from opweave.frontends.keras.layers.layout import Padding, Sizes, per_axis, widths
from opweave.frontends.keras.registry import KERNEL_AND_BIAS, Activation, DataFormat, layer


def convolve(
    x: Tensor,
    kernel: Tensor,
    strides: Sizes = 1,
    padding: object = "valid",
    dilation_rate: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    rank = kernel.ndim - 2
    dilations = per_axis(dilation_rate, rank)
    if padding == "causal":
        padding = [((kernel.type.shape[0] - 1) * dilations[0], 0)]
    return ops.conv(x, kernel, per_axis(strides, rank), widths(padding), dilations, groups)


def convolve_depthwise(x: Tensor, kernel: Tensor, *options: object) -> Tensor:
    *window, channels, multiplier = kernel.type.shape
    grouped = ops.reshape(kernel, [*window, 1, channels * multiplier])
    return convolve(x, grouped, *options, groups=int(channels))  # type: ignore[arg-type, misc]


def _in_format(x: Tensor, data_format: str | None) -> Tensor:
    return ops.moveaxis(x, 1, -1) if data_format == "channels_first" else x


def _finished(x: Tensor, call: Call, activation: Activation, data_format: str | None) -> Tensor:
    """The activation sees the layer's own order of axes, which matters to a softmax."""
    x = call.biased(x)
    return activation(ops.moveaxis(x, -1, 1) if data_format == "channels_first" else x)


@layer("Conv{}", weights=KERNEL_AND_BIAS)
def conv(
    x: Tensor,
    *,
    call: Call,
    filters: int,
    kernel_size: Sizes,
    strides: Sizes = 1,
    padding: Literal["same", "valid", "causal"] | tuple[int, ...] = "valid",
    data_format: DataFormat | None = None,
    dilation_rate: Sizes = 1,
    groups: int = 1,
    activation: Activation = linear,
    use_bias: bool = True,
) -> Tensor:
    kernel = call.weight("kernel", *per_axis(kernel_size, x.ndim - 2), None, filters)
    x = _in_format(call.floats(x), data_format)
    result = convolve(x, kernel, strides, padding, dilation_rate, groups)
    return _finished(result, call, activation, data_format)


@layer("DepthwiseConv{}", weights={"depthwise_kernel": True, "bias": "use_bias"})
@layer(
    "SeparableConv{}",
    weights={"depthwise_kernel": True, "pointwise_kernel": True, "bias": "use_bias"},
)
def separable_conv(
    x: Tensor,
    *,
    call: Call,
    kernel_size: Sizes,
    filters: int | None = None,
    strides: Sizes = 1,
    padding: Literal["same", "valid", "causal"] | tuple[int, ...] = "valid",
    data_format: DataFormat | None = None,
    dilation_rate: Sizes = 1,
    depth_multiplier: int = 1,
    groups: Literal[1] = 1,
    activation: Activation = linear,
    use_bias: bool = True,
) -> Tensor:
    window = per_axis(kernel_size, x.ndim - 2)
    kernel = call.weight("depthwise_kernel", *window, None, depth_multiplier)
    x = _in_format(call.floats(x), data_format)
    result = convolve_depthwise(x, kernel, strides, padding, dilation_rate)
    if "pointwise_kernel" in call.weights:
        result = convolve(
            result, call.weight("pointwise_kernel", *[1] * len(window), None, filters)
        )
    return _finished(result, call, activation, data_format)


@layer("Conv{}Transpose", weights=KERNEL_AND_BIAS)
def conv_transpose(
    x: Tensor,
    *,
    call: Call,
    filters: int,
    kernel_size: Sizes,
    strides: Sizes = 1,
    padding: Padding = "valid",
    output_padding: Sizes | None = None,
    data_format: DataFormat | None = None,
    dilation_rate: Sizes = 1,
    groups: Literal[1] = 1,
    activation: Activation = linear,
    use_bias: bool = True,
) -> Tensor:
    x, rank = _in_format(call.floats(x), data_format), x.ndim - 2
    window, strides, dilations = (per_axis(n, rank) for n in (kernel_size, strides, dilation_rate))
    kernel = call.weight("kernel", *window, filters, None)
    space = []
    for axis, extra in enumerate(per_axis(output_padding, rank, lambda extra: extra)):
        span, stride = (window[axis] - 1) * dilations[axis] + 1, strides[axis]
        if extra is None:
            last = stride if padding == "same" else max(span, stride)
        else:
            last = extra + (span % 2 if padding == "same" else span)
        space.append((x.type.shape[axis + 1] - 1) * stride + last)
    shape = ops.as_shape([x.type.shape[0], *space, filters])
    result = ops.conv_transpose(x, kernel, shape, strides, widths(padding), dilations)
    return _finished(result, call, activation, data_format)


@layer("LocallyConnected1D", "LocallyConnected2D", weights=KERNEL_AND_BIAS)
def locally_connected(
    x: Tensor,
    *,
    call: Call,
    filters: int,
    kernel_size: Sizes,
    strides: Sizes = 1,
    padding: Literal["valid"] = "valid",
    data_format: Literal["channels_last"] = "channels_last",
    activation: Activation = linear,
    use_bias: bool = True,
) -> Tensor:
    """A convolution with a kernel of its own at each position."""
    rank = x.ndim - 2
    covered = ops.patches(x, per_axis(kernel_size, rank), per_axis(strides, rank), "VALID")
    batch, *space, taps, channels = covered.type.shape
    positions = math.prod(space)
    rows = ops.moveaxis(ops.reshape(covered, [batch, positions, taps * channels]), 0, 1)
    product = rows @ call.weight("kernel", positions, taps * channels, filters)
    result = ops.reshape(ops.moveaxis(product, 1, 0), [batch, *space, filters])
    return activation(result + call.weight("bias", *space, filters) if use_bias else result)

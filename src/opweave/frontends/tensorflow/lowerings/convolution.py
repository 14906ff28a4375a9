"""Convolutions, morphological dilation, patches, and their gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import NotStaticError, ShapeError
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.layout import Ints, Layout, size_list
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.operations.nn import Padding


class _Sliding(NamedTuple):
    strides: tuple[int, ...]
    padding: Padding
    dilations: tuple[int, ...]


def _sliding(
    layout: Layout, strides: Ints, padding: str, dilations: Ints, explicit: Ints = ()
) -> _Sliding:
    return _Sliding(
        layout.spatial("strides", strides),
        layout.padding(padding, explicit),
        layout.spatial("dilations", dilations or (1,) * layout.ndim),
    )


def _grouped(kernel: Shape, channels: Dim) -> tuple[Shape, int]:
    """A kernel with fewer channels than the input makes a grouped convolution."""
    ops.require(kernel[-2] - 1, "The kernel {} has no input channels.", kernel)
    try:
        return kernel, 1 if channels == kernel[-2] else max(int(channels) // int(kernel[-2]), 1)
    except NotStaticError as error:
        if isinstance(depth := kernel[-2], int):
            error.usual = channels, depth
        raise


def _depthwise(kernel: Shape, channels: Dim) -> tuple[Shape, int]:
    *window, depth, multiplier = kernel
    return (*window, 1, depth * multiplier), int(depth)


def _register(
    forward: str,
    by_input: str,
    by_filter: str,
    rank: int,
    grouping: Callable[[Shape, Dim], tuple[Shape, int]],
) -> Callable[..., Tensor]:
    """Register a convolution and its gradients. `grouping` gives `ops.conv`'s kernel and groups."""
    channels_last = "NHWC" if rank == 2 else "NDHWC"
    ones = (1,) * (rank + 2)

    def as_kernel(filter: Tensor, channels: Dim) -> tuple[Tensor, int]:
        expect_rank(filter, "filter", rank + 2)
        shape, groups = grouping(filter.type.shape, channels)
        return ops.reshape(filter, shape), groups

    @lowers(forward)
    def convolve(
        input: Tensor,
        filter: Tensor,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = channels_last,
        dilations: Ints = ones,
    ) -> Tensor:
        layout = Layout(rank, data_format)
        sliding = _sliding(layout, strides, padding, dilations, explicit_paddings)
        x = layout.enter(input)
        kernel, groups = as_kernel(filter, x.type.shape[-1])
        return layout.leave(ops.conv(x, kernel, *sliding, groups))

    @lowers(by_input)
    def backprop_input(
        input_sizes: Sizes,
        filter: Tensor,
        out_backprop: Tensor,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = channels_last,
        dilations: Ints = ones,
    ) -> Tensor:
        layout = Layout(rank, data_format)
        sliding = _sliding(layout, strides, padding, dilations, explicit_paddings)
        grad, shape = layout.enter(out_backprop), size_list("input_sizes", input_sizes)
        if len(shape) == rank and filter.ndim == layout.ndim:  # Only the sizes of space are given.
            shape = (grad.type.shape[0], *shape, filter.type.shape[-2])
        else:
            shape = layout.ordered("input_sizes", shape)
        kernel, groups = as_kernel(filter, shape[-1])
        return layout.leave(ops.conv_transpose(grad, kernel, shape, *sliding, groups))

    @lowers(by_filter)
    def backprop_filter(
        input: Tensor,
        filter_sizes: Sizes,
        out_backprop: Tensor,
        *,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = channels_last,
        dilations: Ints = ones,
    ) -> Tensor:
        layout = Layout(rank, data_format)
        sliding = _sliding(layout, strides, padding, dilations, explicit_paddings)
        x, grad = layout.enter(input), layout.enter(out_backprop)
        sizes = size_list("filter_sizes", filter_sizes, layout.ndim)
        shape, groups = grouping(sizes, x.type.shape[-1])
        return ops.reshape(ops.conv_kernel_gradient(x, grad, shape, *sliding, groups), sizes)

    return convolve


conv2d = _register("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", 2, _grouped)
conv3d = _register("Conv3D", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2", 3, _grouped)
depthwise_conv2d = _register(
    "DepthwiseConv2dNative",
    "DepthwiseConv2dNativeBackpropInput",
    "DepthwiseConv2dNativeBackpropFilter",
    2,
    _depthwise,
)


@lowers("Conv")
def conv(
    input: Tensor,
    filter: Tensor,
    *,
    strides: Ints,
    padding: str,
    explicit_paddings: Ints = (),
    data_format: str = "CHANNELS_LAST",
    dilations: Ints = (),
    batch_dims: int = 1,
    groups: int = 1,
) -> Tensor:
    if not 0 <= batch_dims == input.ndim - filter.ndim + 1 or filter.ndim < 3:
        raise ShapeError(f"{filter.type} does not fit {input.type} with {batch_dims} batch axes.")
    layout, batch = Layout(filter.ndim - 2, data_format), input.type.shape[:batch_dims]
    sliding = _sliding(layout, strides, padding, dilations, explicit_paddings)
    x = layout.enter(ops.reshape(input, (dims.product(batch), *input.type.shape[batch_dims:])))
    result = layout.leave(ops.conv(x, filter, *sliding, groups))
    return ops.reshape(result, (*batch, *result.type.shape[1:]))


def _flat_patches(x: Tensor, layout: Layout, ksizes: Ints, sliding: _Sliding) -> Tensor:
    patches = ops.patches(layout.enter(x), layout.spatial("ksizes", ksizes), *sliding)
    return ops.reshape(patches, (*patches.type.shape[:-2], dims.product(patches.type.shape[-2:])))


@lowers("ExtractImagePatches")
def extract_image_patches(
    images: Tensor, *, ksizes: Ints, strides: Ints, rates: Ints, padding: str
) -> Tensor:
    return _flat_patches(images, Layout(), ksizes, _sliding(Layout(), strides, padding, rates))


@lowers("ExtractVolumePatches")
def extract_volume_patches(input: Tensor, *, ksizes: Ints, strides: Ints, padding: str) -> Tensor:
    return _flat_patches(input, Layout(3), ksizes, _sliding(Layout(3), strides, padding, ()))


def _dilation_sums(input: Tensor, filter: Tensor, sliding: _Sliding) -> Tensor:
    """Return cell plus weight for each tap. Padding and NaN never win, so they are the lowest."""
    expect_rank(input, "input", 4)
    expect_rank(filter, "filter", 3)
    window, channels = filter.type.shape[:2], input.type.shape[-1]
    message = "The filter {} does not fit the channels of {}.", filter.type, input.type
    weights = ops.conform(filter, (*window, channels), *message)
    weights = ops.reshape(weights, (dims.product(window), channels))
    sums = ops.patches(input, window, *sliding) + weights
    inside = ops.patches(ops.full((1, *input.type.shape[1:3], 1), True), window, *sliding)
    lowest: Any = dtypes.extremes(input.dtype)[0]
    if dtypes.kind(input.dtype) == "f":
        lowest = float(dtypes.finfo(input.dtype).min)
    return ops.where(inside & (sums > lowest), sums, lowest)


@lowers("Dilation2D")
def dilation2d(
    input: Tensor, filter: Tensor, *, strides: Ints, rates: Ints, padding: str
) -> Tensor:
    return ops.max(_dilation_sums(input, filter, _sliding(Layout(), strides, padding, rates)), -2)


@lowers("Dilation2DBackpropInput")
def dilation2d_backprop_input(
    input: Tensor, filter: Tensor, out_backprop: Tensor, *, strides: Ints, rates: Ints, padding: str
) -> Tensor:
    sliding = _sliding(Layout(), strides, padding, rates)
    taps = ops.argmax(_dilation_sums(input, filter, sliding), -2)
    positions = ops.tap_indices(taps, input.type.shape, filter.type.shape[:2], *sliding)
    return ops.sum_at(out_backprop, positions, input.type.shape)


@lowers("Dilation2DBackpropFilter")
def dilation2d_backprop_filter(
    input: Tensor, filter: Tensor, out_backprop: Tensor, *, strides: Ints, rates: Ints, padding: str
) -> Tensor:
    sliding = _sliding(Layout(), strides, padding, rates)
    taps = ops.argmax(_dilation_sums(input, filter, sliding), -2)
    channels = input.type.shape[-1]
    return ops.sum_at(out_backprop, taps * channels + ops.iota(channels), filter.type.shape)

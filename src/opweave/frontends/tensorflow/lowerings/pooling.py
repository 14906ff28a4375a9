"""Maximum and average pools, and their gradients."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import ShapeError
from opweave.frontends.graph.registry import Sizes, Static, lowers
from opweave.frontends.tensorflow.layout import Ints, Layout, Window
from opweave.ir import dims


def _indices_of_maxima(x: Tensor, window: Window) -> Tensor:
    """Return the flat index in x of the first greatest cell of each window."""
    cells = ops.patches(x, *window, fill=dtypes.extremes(x.dtype)[0])
    return ops.tap_indices(ops.argmax(cells, -2), x.type.shape, *window)


def _max_over_channels(x: Tensor, depth: int) -> Tensor:
    channels = x.type.shape[-1]
    ops.require(-(channels % depth), "{} channels do not divide into pools of {}.", channels, depth)
    return ops.max(ops.reshape(x, (*x.type.shape[:-1], channels // depth, depth)), -1)


def _max_pool(
    input: Tensor, layout: Layout, ksize: Ints, strides: Ints, padding: str, explicit: Ints = ()
) -> Tensor:
    x, sizes = layout.enter(input), layout.ordered("ksize", ksize)
    if sizes[-1] <= 1:
        return layout.leave(ops.max_pool(x, *layout.window(ksize, strides, padding, explicit)))
    if set(sizes[:-1]) != {1} or layout.ordered("strides", strides)[-1] != sizes[-1]:
        raise ShapeError(f"A pool {ksize} of channels must span nothing else, and not overlap.")
    return layout.leave(_max_over_channels(x, int(sizes[-1])))


def _max_pool_grad(input: Tensor, grad: Tensor, layout: Layout, window: Window) -> Tensor:
    x = layout.enter(input)
    return layout.leave(ops.sum_at(layout.enter(grad), _indices_of_maxima(x, window), x.type.shape))


def _max_pool_grad_grad(input: Tensor, grad: Tensor, layout: Layout, window: Window) -> Tensor:
    grad = ops.conform(grad, input.type.shape, "{} does not fit {}.", grad.type, input.type)
    flat = ops.reshape(layout.enter(grad), [grad.type.size])
    return layout.leave(
        ops.gather(flat, _indices_of_maxima(layout.enter(input), window), clamp=True)
    )


def _register(suffix: str, rank: int, channels_last: str) -> None:
    @lowers(f"MaxPool{suffix}")
    def max_pool(
        input: Tensor,
        *,
        ksize: Ints,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = channels_last,
    ) -> Tensor:
        layout = Layout(rank, data_format)
        return _max_pool(input, layout, ksize, strides, padding, explicit_paddings)

    @lowers(f"MaxPool{suffix}Grad")
    def max_pool_grad(
        orig_input: Tensor,
        orig_output: Tensor,
        grad: Tensor,
        *,
        ksize: Ints,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = channels_last,
    ) -> Tensor:
        layout = Layout(rank, data_format)
        window = layout.window(ksize, strides, padding, explicit_paddings)
        return _max_pool_grad(orig_input, grad, layout, window)

    @lowers(f"MaxPool{suffix}GradGrad")
    def max_pool_grad_grad(
        orig_input: Tensor,
        orig_output: Tensor,
        grad: Tensor,
        *,
        ksize: Ints,
        strides: Ints,
        padding: str,
        data_format: str = channels_last,
    ) -> Tensor:
        layout = Layout(rank, data_format)
        window = layout.window(ksize, strides, padding)
        return _max_pool_grad_grad(orig_input, grad, layout, window)

    @lowers(f"AvgPool{suffix}")
    def avg_pool(
        value: Tensor, *, ksize: Ints, strides: Ints, padding: str, data_format: str = channels_last
    ) -> Tensor:
        layout = Layout(rank, data_format)
        window = layout.window(ksize, strides, padding)
        return layout.leave(ops.avg_pool(layout.enter(value), *window))

    @lowers(f"AvgPool{suffix}Grad")
    def avg_pool_grad(
        orig_input_shape: Sizes,
        grad: Tensor,
        *,
        ksize: Ints,
        strides: Ints,
        padding: str,
        data_format: str = channels_last,
    ) -> Tensor:
        layout = Layout(rank, data_format)
        shape = layout.ordered("orig_input_shape", orig_input_shape)
        window = layout.window(ksize, strides, padding)
        return layout.leave(ops.avg_pool_transpose(layout.enter(grad), shape, *window))


_register("", 2, "NHWC")
_register("3D", 3, "NDHWC")


@lowers("MaxPoolV2")
def max_pool_v2(
    input: Tensor, ksize: Static, strides: Static, *, padding: str, data_format: str = "NHWC"
) -> Tensor:
    return _max_pool(input, Layout(2, data_format), ksize, strides, padding)


@lowers("MaxPoolGradV2")
def max_pool_grad_v2(
    orig_input: Tensor,
    orig_output: Tensor,
    grad: Tensor,
    ksize: Static,
    strides: Static,
    *,
    padding: str,
    data_format: str = "NHWC",
) -> Tensor:
    layout = Layout(2, data_format)
    return _max_pool_grad(orig_input, grad, layout, layout.window(ksize, strides, padding))


@lowers("MaxPoolGradGradV2")
def max_pool_grad_grad_v2(
    orig_input: Tensor,
    orig_output: Tensor,
    grad: Tensor,
    ksize: Static,
    strides: Static,
    *,
    padding: str,
    data_format: str = "NHWC",
) -> Tensor:
    layout = Layout(2, data_format)
    return _max_pool_grad_grad(orig_input, grad, layout, layout.window(ksize, strides, padding))


def _image_starts(x: Tensor) -> Tensor:
    """Return the flat index of each image of a batch."""
    return ops.iota(x.type.shape[0])[:, None, None, None] * dims.product(x.type.shape[1:])


@lowers("MaxPoolWithArgmax", outputs=("output", "argmax"))
def max_pool_with_argmax(
    input: Tensor,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: DType = dtypes.int64,
    include_batch_in_index: bool = False,
) -> tuple[Tensor, Tensor]:
    x = Layout().enter(input)
    indices = _indices_of_maxima(x, Layout().window(ksize, strides, padding))
    maxima = ops.gather(ops.reshape(x, [x.type.size]), indices, clamp=True)
    indices = indices if include_batch_in_index else indices - _image_starts(x)
    return maxima, ops.astype(indices, Targmax)


@lowers("MaxPoolGradWithArgmax")
def max_pool_grad_with_argmax(
    input: Tensor, grad: Tensor, argmax: Tensor, *, include_batch_in_index: bool = False
) -> Tensor:
    x, indices = Layout().enter(input), ops.as_indices(Layout().enter(argmax))
    indices = indices if include_batch_in_index else indices + _image_starts(x)
    ops.check_indices(indices, x.type.size)
    return ops.sum_at(grad, indices, x.type.shape)

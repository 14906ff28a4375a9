"""Biases, batch and local response normalisation, softmax and losses."""

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.layout import Layout, is_channels_first
from opweave.ir import dims

_NORM_OUTPUTS = "y", "batch_mean", "batch_variance", *(f"reserve_space_{n}" for n in (1, 2, 3))
_GRAD_OUTPUTS = "x_backprop", "scale_backprop", "offset_backprop"


def _channel_axis(x: Tensor, data_format: str) -> int:
    if x.ndim < 2:
        raise ShapeError(f"The input must have at least 2 axes, but it is {x.type}.")
    return 1 if is_channels_first(data_format) else x.ndim - 1


def _per_channel(name: str, values: Tensor, x: Tensor) -> Tensor:
    """Return x, typed to have a channel for each of the values. The last axis is the channels."""
    expect_rank(values, name, 1)
    message = f"The {name} {{}} must have a value for each of the {{}} channels."
    return ops.conform(
        x, (*x.type.shape[:-1], *values.type.shape), message, values.type, x.type.shape[-1]
    )


def _channels_last(x: Tensor, data_format: str, **vectors: Tensor) -> Tensor:
    x = ops.moveaxis(x, _channel_axis(x, data_format), -1)
    for name, values in vectors.items():
        x = _per_channel(name, values, x)
    return x


def _restored(x: Tensor, data_format: str) -> Tensor:
    return ops.moveaxis(x, -1, _channel_axis(x, data_format))


@lowers("BiasAdd", "BiasAddV1")
def bias_add(value: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return _restored(_channels_last(value, data_format, bias=bias) + bias, data_format)


@lowers("BiasAddGrad")
def bias_add_grad(out_backprop: Tensor, *, data_format: str = "NHWC") -> Tensor:
    return ops.sum(_channels_last(out_backprop, data_format), range(out_backprop.ndim - 1))


def _normalized(x: Tensor, factor: Tensor, offset: Tensor, mean: Tensor) -> Tensor:
    """The factor and the shift depend on weights alone, so a convolution can absorb them."""
    return x * factor + (offset - mean * factor)


@lowers("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", outputs=_NORM_OUTPUTS)
def fused_batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    moments = {"mean": mean, "variance": variance}
    if is_training and exponential_avg_factor == 1:
        moments = {}
    values = ops.widened(_channels_last(x, data_format, scale=scale, offset=offset, **moments))
    if is_training:
        axes, count = range(x.ndim - 1), dims.product(values.type.shape[:-1])
        used_mean = ops.mean(values, axes)
        used_variance = ops.mean(ops.square(values - used_mean), axes)
        y = (values - used_mean) * (scale / ops.sqrt(used_variance + epsilon)) + offset
        unbiased = used_variance * count / dims.maximum(count - 1, 1)
        mean = _moving_average(mean, used_mean, exponential_avg_factor)
        variance = _moving_average(variance, unbiased, exponential_avg_factor)
    else:
        used_mean, used_variance = mean, variance
        y = _normalized(values, scale / ops.sqrt(variance + epsilon), offset, mean)
    y = _restored(ops.astype(y, x.dtype), data_format)
    return y, mean, variance, used_mean, used_variance, ops.zeros((), dtype=scale.dtype)


def _moving_average(old: Tensor, new: Tensor, factor: float) -> Tensor:
    return new if factor == 1 else old * (1 - factor) + new * factor


@lowers(
    "FusedBatchNormGrad",
    "FusedBatchNormGradV2",
    outputs=(*_GRAD_OUTPUTS, "reserve_space_3", "reserve_space_4"),
)
@lowers("FusedBatchNormGradV3", outputs=(*_GRAD_OUTPUTS, "reserve_space_4", "reserve_space_5"))
def fused_batch_norm_grad(
    y_backprop: Tensor,
    x: Tensor,
    scale: Tensor,
    reserve_space_1: Tensor,
    reserve_space_2: Tensor,
    reserve_space_3: list[Tensor],
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    mean, variance, axes = reserve_space_1, reserve_space_2, range(x.ndim - 1)
    values = ops.widened(_channels_last(x, data_format, scale=scale, mean=mean, variance=variance))
    grad = ops.widened(_channels_last(y_backprop, data_format))
    grad = ops.conform(grad, values.type.shape, "{} does not fit {}.", y_backprop.type, x.type)
    inverse = 1 / ops.sqrt(variance + epsilon)
    standard = (values - mean) * inverse
    by_scale, by_offset = ops.sum(grad * standard, axes), ops.sum(grad, axes)
    if is_training:
        count = dims.product(values.type.shape[:-1])
        grad = grad - by_offset / count - standard * (by_scale / count)
    by_x = _restored(ops.astype(grad * (scale * inverse), x.dtype), data_format)
    unused = ops.zeros([0], dtype=scale.dtype)
    return by_x, by_scale, by_offset, unused, unused


@lowers("BatchNormWithGlobalNormalization")
def batch_norm_with_global_normalization(
    t: Tensor,
    m: Tensor,
    v: Tensor,
    beta: Tensor,
    gamma: Tensor,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Tensor:
    x = _channels_last(t, "NHWC", mean=m, variance=v, beta=beta, gamma=gamma)
    factor = (gamma if scale_after_normalization else 1) / ops.sqrt(v + variance_epsilon)
    return _normalized(x, factor, beta, m)


def _sum_of_neighbours(x: Tensor, radius: int) -> Tensor:
    """Sum each channel with those up to `radius` away."""
    if radius < 0:
        raise ShapeError(f"The depth_radius {radius} is negative.")
    radius = int(min(radius, dims.bounds(x.type.shape[-1])[1]))
    rows = ops.reshape(x, (dims.product(x.type.shape[:-1]), x.type.shape[-1], 1))
    return ops.reshape(ops.sum_pool(rows, [2 * radius + 1], [1], [(radius, radius)]), x.type.shape)


def _divided_by_power(x: Tensor, base: Tensor, power: float) -> Tensor:
    """The powers that models use need only square roots."""
    if power == 0.5:
        return x / ops.sqrt(base)
    if power == 0.75:
        return x / (ops.sqrt(base) * ops.sqrt(ops.sqrt(base)))
    return x * ops.exp(ops.log(base) * -power) if power != 1 else x / base


@lowers("LRN")
def lrn(
    input: Tensor,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Tensor:
    x = ops.widened(Layout().enter(input))
    norm = bias + alpha * _sum_of_neighbours(ops.square(x), depth_radius)
    return ops.astype(_divided_by_power(x, norm, beta), input.dtype)


@lowers("LRNGrad")
def lrn_grad(
    input_grads: Tensor,
    input_image: Tensor,
    output_image: Tensor,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Tensor:
    images = [ops.widened(Layout().enter(x)) for x in (input_grads, input_image, output_image)]
    shapes = tuple(image.type.shape for image in images)
    ops.common_shape(shapes, "The shapes {} must be equal.", shapes)
    grad, x, y = images
    norm = bias + alpha * _sum_of_neighbours(ops.square(x), depth_radius)
    through_norm = x * _sum_of_neighbours(grad * y / norm, depth_radius) * (2 * alpha * beta)
    return ops.astype(_divided_by_power(grad, norm, beta) - through_norm, input_image.dtype)


@lowers("Softmax")
def softmax(logits: Tensor) -> Tensor:
    return ops.softmax(logits)


@lowers("LogSoftmax")
def log_softmax(logits: Tensor) -> Tensor:
    return ops.log_softmax(logits)


@lowers("SoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
def softmax_cross_entropy(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    shape = ops.broadcast_shapes(features.type.shape, labels.type.shape)
    logits, wanted = (ops.widened(ops.broadcast_to(x, shape)) for x in (features, labels))
    expect_rank(logits, "logits", 2)
    loss = ops.sum(wanted * -ops.log_softmax(logits), 1)
    backprop = ops.softmax(logits) - wanted

    def backward(grad: Tensor) -> list[Tensor]:
        """TensorFlow's gradient takes it for granted that each row of labels sums to 1."""
        return [grad[:, None] * backprop, grad[:, None] * -ops.log_softmax(logits)]

    (loss,) = ops.with_gradients([loss], [logits, wanted], backward)
    return ops.astype(loss, features.dtype), ops.astype(backprop, features.dtype)


@lowers("SparseSoftmaxCrossEntropyWithLogits", outputs=("loss", "backprop"))
def sparse_softmax_cross_entropy(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    expect_rank(features, "logits", 2)
    logits, (rows, classes) = ops.widened(features), features.type.shape
    message = "The labels {} do not fit the logits {}.", labels.type, features.type
    labels = ops.as_indices(ops.conform(labels, [rows], *message))
    ops.require(classes - 1, "The logits {} have no classes.", features.type)
    ops.check(
        (labels >= 0) & (labels < classes), "The label {} is not in [0, {}).", labels, classes
    )
    chosen = labels[:, None] == ops.iota(classes)
    loss = ops.sum(ops.where(chosen, -ops.log_softmax(logits), 0), 1)
    backprop = ops.softmax(logits) - ops.astype(chosen, logits.dtype)
    return ops.astype(loss, features.dtype), ops.astype(backprop, features.dtype)


@lowers("L2Loss")
def l2_loss(t: Tensor) -> Tensor:
    return ops.astype(ops.sum(ops.square(ops.widened(t))) * 0.5, t.dtype)

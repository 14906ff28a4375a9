"""The ops that TensorFlow 1's eight-bit graph transform leaves, with its kernels' very levels."""

import functools

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import OpweaveError
from opweave.frontends.graph.registry import Sizes, Static, lowers
from opweave.frontends.tensorflow import eight_bit as q
from opweave.frontends.tensorflow import integers
from opweave.frontends.tensorflow.eight_bit import Quantized, quantized
from opweave.frontends.tensorflow.layout import Ints, Layout, size_list
from opweave.frontends.tensorflow.lowerings.convolution import conv2d
from opweave.frontends.tensorflow.lowerings.normalization import bias_add
from opweave.frontends.tensorflow.lowerings.products import mat_mul
from opweave.frontends.tensorflow.lowerings.quantization import lined_up
from opweave.frontends.tensorflow.lowerings.resizing import resize_bilinear
from opweave.ir.dims import Dim

_OUTPUT = "output", "output_min", "output_max"
_FILTERED = "output", "min_output", "max_output"
_Z = "z", "min_z", "max_z"
_ACTIVATIONS = "activations", "min_activations", "max_activations"
_FRACTION = 1 << 16  # Requantising works in fixed point.


@lowers("QuantizeV2", outputs=_OUTPUT)
def quantize(
    input: Tensor,
    min_range: Tensor,
    max_range: Tensor,
    *,
    T: DType,
    mode: str = "MIN_COMBINED",
    round_mode: str = "HALF_AWAY_FROM_ZERO",
    narrow_range: bool = False,
    axis: int = -1,
    ensure_minimum_range: float = 0.01,
) -> Quantized:
    first, last = q.limits(T)
    low, high = lined_up((min_range, max_range), input, None if axis == -1 else axis)
    ops.check(~(high < low), "The range from {} to {} is backwards.", low, high)
    least_width = ops.maximum(ops.maximum(abs(low), abs(high)), 1) * ensure_minimum_range
    low = ops.minimum(low, 0)
    high = ops.maximum(ops.maximum(high, low + least_width), 0)
    if mode == "MIN_FIRST":
        levels = q.quantize_tensor(input, low, high, T)
    elif mode == "MIN_COMBINED":
        scale = q.narrow((last - first) / q.wide(high - low))
        steps = q.rounded_product(ops.clip(input, low, high) - low, scale)
        levels = q.round_half_away(steps + first) if first else ops.floor(steps + 0.5)
    elif mode == "SCALED":
        first += narrow_range
        unlimited = float(dtypes.finfo(dtypes.float32).max)
        ends = (float(first), low), (float(last), high)
        scale = ops.minimum(*(ops.where(n * end > 0, n / end, unlimited) for n, end in ends))
        low, high = float(first) / scale, float(last) / scale
        rounding = ops.round if round_mode == "HALF_TO_EVEN" else q.round_half_away
        levels = rounding(ops.clip(input, low, high) * scale)
    else:
        raise OpweaveError(f"The mode {mode!r} is not MIN_COMBINED, MIN_FIRST or SCALED.")
    shape = () if axis == -1 else min_range.type.shape
    return Quantized(q.saturated(levels, T), ops.reshape(low, shape), ops.reshape(high, shape))


@lowers("RequantizationRange", outputs=_OUTPUT[1:])
def requantization_range(
    input: Tensor, input_min: Tensor, input_max: Tensor
) -> tuple[Tensor, Tensor]:
    x = quantized(input, input_min, input_max)
    low, high = (q.value_of(x._replace(levels=end(input))) for end in (ops.min, ops.max))
    return ops.minimum(low, 0), high


@lowers("Requantize", outputs=_OUTPUT)
def requantize(
    input: Tensor,
    input_min: Tensor,
    input_max: Tensor,
    requested_output_min: Tensor,
    requested_output_max: Tensor,
    *,
    out_type: DType,
) -> Quantized:
    x = quantized(input, input_min, input_max)
    low, high = q.as_range(requested_output_min, requested_output_max)
    message = "The requested range from {} to {} must rise from 0 or less."
    ops.check((low <= 0) & (high >= low), message, low, high)
    if (input.dtype, out_type) != (dtypes.int32, dtypes.uint8):
        return Quantized(q.requantize_tensor(x, low, high, out_type), low, high)
    width = q.wide(high - low)

    def fixed(value: Tensor) -> Tensor:
        return ops.astype(ops.where(width == 0, 0, value), dtypes.int64)

    scale = fixed(255 * _FRACTION * q.wide(x.high - x.low) / width)
    middle = fixed((x.low + x.high) / 2 * q.narrow(255 / width) * _FRACTION)
    start = fixed(q.round_half_away(_FRACTION * (q.wide(low) * 255) / width))
    scaled = ops.bitwise_right_shift(ops.astype(input, dtypes.int64) * scale, 32)
    levels = ops.bitwise_right_shift(scaled + (middle - start + _FRACTION // 2), 16)
    return Quantized(q.saturated(levels, out_type), low, high)


@lowers("QuantizeDownAndShrinkRange", outputs=_OUTPUT)
def shrink_range(
    input: Tensor, input_min: Tensor, input_max: Tensor, *, out_type: DType
) -> Quantized:
    x = input, input_min, input_max
    return requantize(*x, *requantization_range(*x), out_type=out_type)


@lowers("QuantizedConv2D", outputs=_FILTERED)
def quantized_conv(
    input: Tensor,
    filter: Tensor,
    min_input: Tensor,
    max_input: Tensor,
    min_filter: Tensor,
    max_filter: Tensor,
    *,
    strides: Ints,
    padding: str,
    dilations: Ints = (1, 1, 1, 1),
) -> Quantized:
    x, y = quantized(input, min_input, max_input), quantized(filter, min_filter, max_filter)
    sums = conv2d(q.centred(x), q.centred(y), strides=strides, padding=padding, dilations=dilations)
    return q.product(sums, x, y)


@lowers("QuantizedMatMul", outputs=("out", "min_out", "max_out"))
def quantized_mat_mul(
    a: Tensor,
    b: Tensor,
    min_a: Tensor,
    max_a: Tensor,
    min_b: Tensor,
    max_b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Quantized:
    x, y = _operands(a, b, min_a, max_a, min_b, max_b)
    sums = mat_mul(q.centred(x), q.centred(y), transpose_a=transpose_a, transpose_b=transpose_b)
    return q.product(sums, x, y)


def _operands(x: Tensor, y: Tensor, *ends: Tensor) -> tuple[Quantized, Quantized]:
    pair = quantized(x, *ends[:2]), quantized(y, *ends[2:])
    for _, low, high in pair:
        ops.check(high > low, "The range from {} to {} is empty.", low, high)
    return pair


@lowers("QuantizedMul", outputs=_Z)
def quantized_mul(
    x: Tensor, y: Tensor, min_x: Tensor, max_x: Tensor, min_y: Tensor, max_y: Tensor
) -> Quantized:
    a, b = _operands(x, y, min_x, max_x, min_y, max_y)
    return q.product(q.centred(a) * q.centred(b), a, b)


def _reach(*operands: Quantized) -> Tensor:
    """Return how far the ranges go from zero."""
    return functools.reduce(ops.maximum, (ops.maximum(-x.low, x.high) for x in operands))


@lowers("QuantizedAdd", outputs=_Z)
def quantized_add(
    x: Tensor, y: Tensor, min_x: Tensor, max_x: Tensor, min_y: Tensor, max_y: Tensor
) -> Quantized:
    a, b = _operands(x, y, min_x, max_x, min_y, max_y)
    high = _reach(a, b) * (1 << 14)

    def level(of: Quantized, levels: Tensor) -> Tensor:
        return q.level_of(q.value_of(of._replace(levels=levels)), -high, high, dtypes.int32)

    def widened(of: Quantized, is_single: Tensor | bool) -> Tensor:
        """A tensor goes in equal steps from its first two levels, but a single value exactly."""
        zero, one = (level(of, ops.asarray(n, dtype=of.levels.dtype)) for n in (0, 1))
        stepped = zero + ops.astype(of.levels, dtypes.int64) * (one - zero)
        return q.saturated(ops.where(is_single, level(of, of.levels), stepped), dtypes.int32)

    x_is_single, y_is_single = (ops.from_dims(z.type.size) == 1 for z in (x, y))
    total = widened(a, x_is_single) + widened(b, y_is_single & ~x_is_single)
    return Quantized(total, -high, high)


@lowers("QuantizedBiasAdd", outputs=("output", "min_out", "max_out"))
def quantized_bias_add(
    input: Tensor,
    bias: Tensor,
    min_input: Tensor,
    max_input: Tensor,
    min_bias: Tensor,
    max_bias: Tensor,
) -> Quantized:
    operands = quantized(input, min_input, max_input), quantized(bias, min_bias, max_bias)
    high = _reach(*operands) * (1 << 17)
    x, shift = (q.requantize_tensor(z, -high, high, dtypes.int32) for z in operands)
    zero = q.saturated(q.level_of(0.0, -high, high, dtypes.int32), dtypes.int32)
    return Quantized(bias_add(x, shift + zero), -high, high)


@lowers("QuantizedBatchNormWithGlobalNormalization", outputs=("result", "result_min", "result_max"))
def quantized_batch_norm(
    inputs: list[Tensor], *, variance_epsilon: float, scale_after_normalization: bool
) -> Quantized:
    """The inputs are t, m, v, beta and gamma, each followed by its range."""
    triples = (quantized(*inputs[start : start + 3]) for start in range(0, len(inputs), 3))
    x, mean, variance, beta, gamma = map(q.value_of, triples)
    scale = 1 / ops.sqrt(variance + variance_epsilon)
    scale = scale * gamma if scale_after_normalization else scale
    high = ops.asarray(float(1 << 20))
    x, scale, shift, one = (
        q.saturated(q.level_of(value, -high, high, dtypes.int32), dtypes.int32)
        for value in (x, scale, q.rounded_product(-mean, scale) + beta, 1.0)
    )
    return Quantized(bias_add(ops.truncate_divide(x * scale, one), shift), -high, high)


def _level(x: Quantized, value: float) -> Tensor:
    return q.saturated(q.level_of(value, x.low, x.high, x.levels.dtype), x.levels.dtype)


@lowers("QuantizedRelu", outputs=_ACTIVATIONS)
def quantized_relu(features: Tensor, min_features: Tensor, max_features: Tensor) -> Quantized:
    x = quantized(features, min_features, max_features)
    return x._replace(levels=ops.maximum(features, _level(x, 0.0)))


@lowers("QuantizedRelu6", outputs=_ACTIVATIONS)
def quantized_relu6(features: Tensor, min_features: Tensor, max_features: Tensor) -> Quantized:
    x = quantized_relu(features, min_features, max_features)
    return x._replace(levels=ops.minimum(x.levels, _level(x, 6.0)))


@lowers("QuantizedMaxPool", outputs=_FILTERED)
def quantized_max_pool(
    input: Tensor, min_input: Tensor, max_input: Tensor, *, ksize: Ints, strides: Ints, padding: str
) -> Quantized:
    pooled = ops.max_pool(Layout().enter(input), *Layout().window(ksize, strides, padding))
    return quantized(pooled, min_input, max_input)


@lowers("QuantizedAvgPool", outputs=_FILTERED)
def quantized_avg_pool(
    input: Tensor, min_input: Tensor, max_input: Tensor, *, ksize: Ints, strides: Ints, padding: str
) -> Quantized:
    x = ops.astype(Layout().enter(input), dtypes.int32)
    ones = ops.full((1, *x.type.shape[1:3], 1), 1, dtype=dtypes.int32)
    sums, counts = (ops.sum_pool(z, *Layout().window(ksize, strides, padding)) for z in (x, ones))
    means = ops.astype(ops.truncate_divide(sums, counts), input.dtype)
    return quantized(means, min_input, max_input)


@lowers("QuantizedReshape", outputs=_OUTPUT)
def quantized_reshape(
    tensor: Tensor, shape: Sizes, input_min: Tensor, input_max: Tensor
) -> Quantized:
    reshaped = ops.reshape(tensor, integers.vector(shape, "shape"))
    return Quantized(reshaped, *q.as_range(input_min, input_max))


@lowers("QuantizedConcat", outputs=_OUTPUT)
def quantized_concat(concat_dim: Static, inputs: list[Tensor]) -> Quantized:
    """The inputs are the values, then their minima, and then their maxima."""
    count = len(inputs) // 3
    parts = [quantized(*inputs[index::count]) for index in range(count)]
    dtype = parts[0].levels.dtype
    low = ops.minimum(functools.reduce(ops.minimum, (x.low for x in parts)), 0)
    high = functools.reduce(ops.maximum, (x.high for x in parts))
    if dtype.kind == "i":
        high = ops.maximum(-low, abs(high))
        low = -high
    levels = [
        ops.where(
            (x.low == low) & (x.high == high), x.levels, q.requantize_tensor(x, low, high, dtype)
        )
        for x in parts
    ]
    return Quantized(ops.concat(levels, axis=integers.scalar(concat_dim, "concat_dim")), low, high)


@lowers("QuantizedResizeBilinear", outputs=("resized_images", "out_min", "out_max"))
def quantized_resize_bilinear(
    images: Tensor,
    size: Sizes,
    min: Tensor,
    max: Tensor,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Quantized:
    grid = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    if images.dtype == dtypes.float32:
        return Quantized(resize_bilinear(images, size, **grid), *q.as_range(min, max))
    unit = 1 << (7 if images.dtype.itemsize == 1 else 30)  # That of the weights.
    x = ops.astype(Layout().enter(images), dtypes.int64)

    def neighbours(x: Tensor, axis: int, count: Dim) -> tuple[Tensor, Tensor, Tensor]:
        coordinates = _source_coordinates(x.type.shape[axis], count, **grid)
        before, after = (
            ops.gather(x, ops.astype(end(coordinates), dtypes.int64), axis, clamp=True)
            for end in (ops.floor, ops.ceil)
        )
        weights = ops.astype((coordinates - ops.floor(coordinates)) * unit, dtypes.int64)
        return before, after, ops.reshape(weights, (count, *[1] * (3 - axis)))

    height, width = size_list("size", size, 2)
    left, right, weights = neighbours(x, 2, width)
    top, bottom, weights = neighbours(left * unit + (right - left) * weights, 1, height)
    total = top + ops.truncate_divide(bottom - top, unit) * weights
    levels = ops.astype(ops.truncate_divide(total + unit // 2, unit), images.dtype)
    return quantized(levels, min, max)


def _source_coordinates(
    size: Dim, count: Dim, align_corners: bool, half_pixel_centers: bool
) -> Tensor:
    old, new = (q.narrow(ops.from_dims(n)) for n in (size, count))
    scale = ops.where(new > 1, (old - 1) / (new - 1), old) if align_corners else old / new
    coordinates = ops.iota(count, dtypes.float32)
    return (
        q.rounded_product(coordinates + 0.5, scale) - 0.5
        if half_pixel_centers
        else coordinates * scale
    )

"""The parts of neural networks that the array API standard lacks.

As in TensorFlow, images are [batch, *space, channels] and kernels [*window, inputs, outputs].
`padding` is "VALID", "SAME", or (before, after) for each spatial axis.
"""

import math
from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError
from opweave.ir import dims
from opweave.namespace import random
from opweave.namespace.arguments import (
    as_axes,
    as_axis,
    as_dtype,
    as_float,
    as_size,
    as_sizes,
    as_tensor,
    promote,
)
from opweave.namespace.elementwise import isinf, logaddexp
from opweave.operations.nn import Padding

__all__ = [
    "attention",
    "avg_pool",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "depthwise_conv2d",
    "dropout",
    "elu",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "one_hot",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]


def relu(x: Any, /) -> Tensor:
    """Return x where it is positive, and 0 elsewhere."""
    return ops.relu(as_tensor(x))


def leaky_relu(x: Any, /, alpha: float = 0.2) -> Tensor:
    """Return x where it is positive, and `alpha * x` elsewhere."""
    x = as_float(x)
    return ops.where(x > 0, x, x * alpha)


def elu(x: Any, /) -> Tensor:
    """Return x where it is positive, and `exp(x) - 1` elsewhere."""
    x = as_float(x)
    # The side that is not chosen must stay finite, or its gradient would be NaN.
    return ops.where(x < 0, ops.expm1(ops.minimum(x, 0)), x)


def gelu(x: Any, /, *, approximate: bool = False) -> Tensor:
    """Return x times the normal distribution function of x, or the form with tanh."""
    return ops.gelu(as_float(x), approximate=approximate)


def sigmoid(x: Any, /) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
    return ops.sigmoid(as_float(x))


def silu(x: Any, /) -> Tensor:
    """Return `x * sigmoid(x)`, which is also called swish."""
    return as_float(x) * sigmoid(x)


def softplus(x: Any, /) -> Tensor:
    """Return `log(1 + exp(x))`, without overflow."""
    return logaddexp(as_float(x), 0)


def softmax(x: Any, /, axis: int = -1) -> Tensor:
    """Return `exp(x)`, scaled to a sum of 1 along an axis."""
    x = as_float(x)
    return ops.softmax(x, as_axis(axis, x.ndim))


def log_softmax(x: Any, /, axis: int = -1) -> Tensor:
    """Return the logarithm of `softmax`, without underflow."""
    x = as_float(x)
    return ops.log_softmax(x, as_axis(axis, x.ndim))


def logsumexp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """Return `log(sum(exp(x)))` over `axis`, by default all, without overflow."""
    x = as_float(x)
    wide, axes = ops.widened(x), as_axes(axis, x.ndim)
    peak = ops.max(wide, axes, keepdims=True)
    peak = ops.where(isinf(peak), 0, peak)
    total = ops.astype(peak + ops.log(ops.sum(ops.exp(wide - peak), axes, keepdims=True)), x.dtype)
    return total if keepdims else ops.squeeze(total, axes)


def layer_norm(
    x: Any, /, scale: Any = None, offset: Any = None, *, axis: Any = -1, epsilon: float = 1e-5
) -> Tensor:
    """Bring x to the mean 0 and the variance 1 over `axis`; then scale it and add the offset."""
    x = as_float(x)
    result = ops.normalize(x, as_axes(axis, x.ndim), epsilon)
    if scale is not None:
        result = ops.multiply(*promote("layer_norm", result, scale))
    return result if offset is None else ops.add(*promote("layer_norm", result, offset))


def one_hot(indices: Any, depth: Any, /, *, dtype: Any = None) -> Tensor:
    """Add a last axis of `depth` elements. An index outside it gives all zeros."""
    hits = ops.as_indices(as_tensor(indices))[..., None] == ops.iota(as_size(depth))
    return ops.astype(hits, as_dtype(dtype, dtypes.float32))


def dropout(x: Any, /, rate: float, key: Any) -> Tensor:
    """Zero each element with the probability `rate`, and scale the others to keep the mean."""
    x = as_float(x)
    rate_ = as_tensor(rate, dtypes.float32)
    ops.check((rate_ >= 0) & (rate_ < 1), "The rate {} must be from 0 to below 1.", rate_)
    return ops.where(
        random.uniform(key, x.type.shape) >= rate_, x / (1 - as_tensor(rate, x.dtype)), 0
    )


def attention(
    query: Any, key: Any, value: Any, /, *, mask: Any = None, causal: bool = False
) -> Tensor:
    """Scaled dot-product attention over [..., positions, features].

    A query sees the keys at which `mask` is true, and with `causal` none after its own position.
    One that sees no key gives zeros.
    """
    query, key, value = map(as_float, promote("attention", query, key, value))
    scores = ops.widened(query) @ ops.widened(key).mT
    scores = scores * (1 / ops.sqrt(as_tensor(query.type.shape[-1], scores.dtype)))
    if causal:
        earlier = ops.iota(key.type.shape[-2]) <= ops.iota(query.type.shape[-2])[:, None]
        mask = earlier if mask is None else earlier & as_tensor(mask)
    if mask is None:
        return ops.astype(ops.softmax(scores), value.dtype) @ value
    mask = as_tensor(mask)
    sees_any = ops.any(mask[None], -1, keepdims=True)[0]
    weights = ops.softmax(ops.where(mask | ~sees_any, scores, -math.inf))
    return ops.astype(ops.where(sees_any, weights, 0), value.dtype) @ value


def _per_axis(value: Any, rank: int, what: str) -> list[int]:
    values = [int(each) for each in as_sizes(value)]
    if len(values) not in (1, rank) or min(values) < 1:
        raise ShapeError(f"The {what} must be one positive integer or {rank}, not {value}.")
    return values * (rank // len(values))


def _as_padding(padding: Any, rank: int) -> Padding:
    if isinstance(padding, str) and padding.upper() in ("SAME", "VALID"):
        return "SAME" if padding.upper() == "SAME" else "VALID"
    pairs = [*map(as_sizes, padding)] if isinstance(padding, list | tuple) else []
    if [*map(len, pairs)] != [2] * rank:
        raise OpweaveError(
            f"The padding must be 'SAME', 'VALID' or {rank} pairs of widths, not {padding!r}."
        )
    return pairs


def _image_and_kernel(name: str, x: Any, kernel: Any, rank: int) -> list[Tensor]:
    x, kernel = promote(name, x, kernel)
    if {x.ndim, kernel.ndim} != {rank + 2}:
        raise ShapeError(f"{name} needs {rank + 2} axes in both {x.type} and {kernel.type}.")
    return [x, kernel]


def _convolution(rank: int) -> Callable[..., Tensor]:
    def conv(
        x: Any,
        kernel: Any,
        /,
        strides: Any = 1,
        padding: Any = "VALID",
        *,
        dilations: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        """Correlate x with a [*window, channels / groups, filters] kernel."""
        x, kernel = _image_and_kernel(conv.__name__, x, kernel, rank)
        strides = _per_axis(strides, rank, "strides")
        dilations = _per_axis(dilations, rank, "dilations")
        return ops.conv(x, kernel, strides, _as_padding(padding, rank), dilations, int(groups))

    conv.__name__ = conv.__qualname__ = f"conv{rank}d"
    return conv


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))


def depthwise_conv2d(
    x: Any, kernel: Any, /, strides: Any = 1, padding: Any = "VALID", *, dilations: Any = 1
) -> Tensor:
    """Correlate each channel apart with a [height, width, channels, multiplier] kernel."""
    x, kernel = _image_and_kernel("depthwise_conv2d", x, kernel, 2)
    *window, channels, multiplier = kernel.type.shape
    grouped = ops.reshape(kernel, [*window, 1, channels * multiplier])
    return conv2d(x, grouped, strides, padding, dilations=dilations, groups=channels)


def conv2d_transpose(x: Any, kernel: Any, /, strides: Any = 1, padding: Any = "VALID") -> Tensor:
    """The transpose of `conv2d` with this [height, width, outputs, inputs] kernel.

    The result has the size that Keras gives it.
    """
    x, kernel = _image_and_kernel("conv2d_transpose", x, kernel, 2)
    strides, padding = _per_axis(strides, 2, "strides"), _as_padding(padding, 2)
    space = [size * stride for size, stride in zip(x.type.shape[1:3], strides, strict=True)]
    if padding != "SAME":
        widths = ops.padding_widths(padding, space, kernel.type.shape[:2], strides)
        for at, pair in enumerate(widths):
            space[at] += dims.maximum(kernel.type.shape[at] - strides[at], 0) - sum(pair)
    shape = ops.as_shape([x.type.shape[0], *space, kernel.type.shape[2]])
    return ops.conv_transpose(x, kernel, shape, strides, padding)


def _pooled(
    pool: Callable[..., Tensor], x: Tensor, window: Any, strides: Any, padding: Any
) -> Tensor:
    if (rank := x.ndim - 2) < 1:
        raise ShapeError(f"A pool needs [batch, *space, channels], not {x.type}.")
    window = _per_axis(window, rank, "window")
    strides = window if strides is None else _per_axis(strides, rank, "strides")
    return pool(x, window, strides, _as_padding(padding, rank))


def max_pool(x: Any, /, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """Return the greatest element of each window. By default the windows lie side by side."""
    return _pooled(ops.max_pool, as_tensor(x), window, strides, padding)


def avg_pool(x: Any, /, window: Any, strides: Any = None, padding: Any = "VALID") -> Tensor:
    """Return the mean of each window, padding not counted. By default they lie side by side."""
    return _pooled(ops.avg_pool, as_float(x), window, strides, padding)

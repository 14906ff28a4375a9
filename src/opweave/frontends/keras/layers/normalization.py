"""Normalising layers. Their arithmetic is in float32 at least, whatever the policy."""

from collections.abc import Sequence
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import UnsupportedError
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.registry import EPSILON, Masked, layer
from opweave.ir import dims
from opweave.namespace import nn

_SCALE_AND_OFFSET = {"gamma": "scale", "beta": "center"}
_RENORM = ("moving_stddev", "renorm_mean", "renorm_stddev")


def spread(values: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Shape values, one for each index of these axes of x, so that they broadcast to x."""
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.type.shape)]
    return ops.astype(ops.reshape(values, shape[min(axes, default=x.ndim) :]), x.dtype)


def _along(call: Call, x: Tensor, axes: Sequence[int], *names: str) -> list[Any]:
    return [spread(call.weight(n), x, axes) if n in call.weights else None for n in names]


def _affine(x: Tensor, scale: Tensor | None, offset: Tensor | None) -> Tensor:
    x = x if scale is None else x * scale
    return x if offset is None else x + offset


def _narrowed(call: Call, x: Tensor) -> Tensor:
    return ops.astype(x, call.layer.dtype or x.dtype)


def _widened(call: Call, x: Tensor) -> Tensor:
    x = call.floats(x)
    return ops.widened(x if dtypes.is_half(call.dtype) else _narrowed(call, x))


@layer(
    "BatchNormalization",
    weights=_SCALE_AND_OFFSET
    | {"moving_mean": True, "moving_variance": True}
    | dict.fromkeys(_RENORM, "renorm"),
    keeps_mask=True,
    autocast=False,
)
def batch_normalization(
    x: Tensor,
    *,
    call: Call,
    axis: Any = -1,
    momentum: float = 0.99,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    renorm: bool = False,
    renorm_clipping: Any = None,
    renorm_momentum: float = 0.99,
    unbiased_in_images: bool = False,
    always_batch_statistics: bool = False,
) -> Tensor:
    """A frozen layer keeps to its moving statistics, even in training."""
    x = _widened(call, x)
    axes = ops.normalize_axes(axis, x.ndim)
    gamma, beta, mean, variance = _along(
        call, x, axes, "gamma", "beta", "moving_mean", "moving_variance"
    )
    learned = [call.variable(name).trainable for name in ("gamma", "beta") if name in call.weights]
    learns = call.training and (learned[0] if learned else call.layer.trainable)
    if not (learns or always_batch_statistics):
        # The factor and the shift depend on weights alone, so a convolution can absorb them.
        factor = (1 if gamma is None else gamma) / ops.sqrt(variance + epsilon)
        return _narrowed(call, x * factor + ((0 if beta is None else beta) - mean * factor))
    if renorm:
        raise UnsupportedError("Training with batch renormalisation is not implemented.")
    others = [each for each in range(x.ndim) if each not in axes]
    mean, variance = _moments(x, others, call.mask)
    if not always_batch_statistics:
        count = dims.product(x.type.shape[each] for each in others)
        is_unbiased = unbiased_in_images and x.ndim in (4, 5) and axes in ((1,), (x.ndim - 1,))
        kept = variance * count / dims.maximum(count - 1, 1) if is_unbiased else variance
        for name, new in ("moving_mean", mean), ("moving_variance", kept):
            variable = call.variable(name)
            new = ops.astype(ops.reshape(ops.stop_gradient(new), variable.shape), variable.dtype)
            variable.assign(variable.read() * momentum + new * (1 - momentum))
    return _narrowed(call, _affine((x - mean) * (1 / ops.sqrt(variance + epsilon)), gamma, beta))


def _moments(x: Tensor, axes: Sequence[int], mask: Tensor | None) -> tuple[Tensor, Tensor]:
    def average(values: Tensor) -> Tensor:
        if mask is None:
            return ops.mean(values, axes, keepdims=True)
        keep = ops.broadcast_to(mask[..., None], x.type.shape)
        count = ops.sum(ops.astype(keep, x.dtype), axes, keepdims=True)
        return ops.sum(ops.where(keep, values, 0), axes, keepdims=True) / (count + EPSILON)

    mean = average(x)
    return mean, average(ops.square(x - ops.stop_gradient(mean)))


@layer(
    "LayerNormalization",
    weights={
        "gamma": lambda options: options["scale"] or options["rms_scaling"],
        "beta": lambda options: options["center"] and not options["rms_scaling"],
    },
    keeps_mask=True,
    autocast=False,
)
def layer_normalization(
    x: Tensor,
    *,
    call: Call,
    axis: Any = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Tensor:
    x = _widened(call, x)
    axes = ops.normalize_axes(axis, x.ndim)
    gamma, beta = _along(call, x, axes, "gamma", "beta")
    if rms_scaling:  # Despite its name, it divides by the deviation.
        return _narrowed(call, x / ops.sqrt(_moments(x, axes, None)[1] + epsilon) * gamma)
    return _narrowed(call, nn.layer_norm(x, gamma, beta, axis=axes, epsilon=epsilon))


@layer("RMSNormalization", weights={"scale": True}, autocast=False)
def rms_normalization(x: Tensor, *, call: Call, axis: Any = -1, epsilon: float = 1e-6) -> Tensor:
    x = _widened(call, x)
    axes = ops.normalize_axes(axis, x.ndim)
    inverse = 1 / ops.sqrt(ops.mean(x * x, axes, keepdims=True) + epsilon)
    return _narrowed(call, x * inverse * spread(call.weight("scale"), x, axes))


@layer("GroupNormalization", weights=_SCALE_AND_OFFSET, keeps_mask=True, autocast=False)
def group_normalization(
    x: Tensor,
    *,
    call: Call,
    groups: int = 32,
    axis: int = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    x, axis = _widened(call, x), ops.normalize_axis(axis, x.ndim)
    shape = x.type.shape
    count = shape[axis] if groups == -1 else groups
    grouped = ops.reshape(x, [*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :]])
    axes = tuple(each for each in range(1, grouped.ndim) if each != axis)
    result = ops.reshape(nn.layer_norm(grouped, axis=axes, epsilon=epsilon), shape)
    return _narrowed(call, _affine(result, *_along(call, x, [axis], "gamma", "beta")))


def unit_length(x: Tensor, axis: Any, least_square: float) -> Tensor:
    wide = ops.widened(x)
    square = ops.maximum(ops.sum(wide * wide, axis, keepdims=True), least_square)
    return ops.astype(wide * (1 / ops.sqrt(square)), x.dtype)


@layer("UnitNormalization", keeps_mask=True)
def unit_normalization(x: Tensor, *, axis: Any = -1, least_square: float = 1e-24) -> Tensor:
    return unit_length(x, axis, least_square)


@layer(
    "Normalization",
    weights=dict.fromkeys(("mean", "variance", "count"), lambda options: options["mean"] is None),
)
def normalization(
    x: Tensor,
    *,
    call: Call,
    axis: Any = -1,
    mean: Any = None,
    variance: Any = None,
    invert: bool = False,
    passes_mask: bool = True,
) -> Masked:
    x = call.floats(x)
    axes = sorted(ops.normalize_axes(() if axis is None else axis, x.ndim))
    if mean is None:
        mean, variance = call.weight("mean"), call.weight("variance")
    mean, variance = (ops.asarray(each, dtype=x.dtype) for each in (mean, variance))
    if mean.ndim and mean.type.size != 1:
        mean = spread(mean, x, axes)
    if variance.ndim and variance.type.size != 1:
        variance = spread(variance, x, axes)
    deviation = ops.maximum(ops.sqrt(variance), EPSILON)
    result = mean + x * deviation if invert else (x - mean) / deviation
    return Masked(result, call.mask if passes_mask else None)


@layer("Rescaling")
def rescaling(
    x: Tensor, *, call: Call, scale: Any, offset: Any = 0.0, passes_mask: bool = True
) -> Masked:
    x = call.floats(x)
    result = x * ops.asarray(scale, dtype=x.dtype) + ops.asarray(offset, dtype=x.dtype)
    return Masked(result, call.mask if passes_mask else None)

"""Resizing and cropping images."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.layout import any_data_format
from opweave.frontends.keras.registry import layer, op, tensorflow_op
from opweave.ir import dims
from opweave.ir.dims import Dim

Interpolation: TypeAlias = Literal[
    "nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"
]
_OPS = {
    "nearest": "ResizeNearestNeighbor",
    "bilinear": "ResizeBilinear",
    "bicubic": "ResizeBicubic",
}
_KERNELS = {"bilinear": "triangle", "bicubic": "keyscubic"}


def resized(x: Tensor, size: Sequence[Dim], method: str, antialias: bool = False) -> Tensor:
    """Resize as `tf.image.resize` does, but keep the type of a float image."""
    if x.ndim == 3:
        return resized(x[None], size, method, antialias)[0]
    target = ops.from_dims(list(size), dtypes.int32)
    if method == "area":
        result = tensorflow_op("ResizeArea", x, target)
    elif method == "nearest" or (method in _OPS and not antialias):
        result = tensorflow_op(_OPS[method], x, target, half_pixel_centers=True)
    else:
        old = ops.from_dims(list(x.type.shape[1:3]))
        scale = ops.astype(target, dtypes.float32) / ops.astype(old, dtypes.float32)
        options = {"kernel_type": _KERNELS.get(method, method), "antialias": antialias}
        result = tensorflow_op("ScaleAndTranslate", x, target, scale, ops.zeros([2]), **options)
    return ops.astype(result, x.dtype if dtypes.kind(x.dtype) == "f" else result.dtype)


def _central(x: Tensor, height: Dim, width: Dim) -> Tensor:
    for axis, size in (x.ndim - 3, height), (x.ndim - 2, width):
        x = ops.narrow(x, axis, (x.type.shape[axis] - size) // 2, size)
    return x


def cropped_to_ratio(x: Tensor, height: int, width: int) -> Tensor:
    rows, columns = x.type.shape[-3:-1]
    sizes = (rows, columns * height // width), (columns, rows * width // height)
    return _central(x, *(dims.maximum(dims.minimum(*pair), 1) for pair in sizes))


def _padded_to_ratio(x: Tensor, height: int, width: int, fill: float) -> Tensor:
    rows, columns = x.type.shape[-3:-1]
    gaps = columns * height // width - rows, rows * width // height - columns
    margins = [(dims.maximum(gap, 0) // 2,) * 2 for gap in gaps]
    return ops.pad(x, [*[(0, 0)] * (x.ndim - 3), *margins, (0, 0)], fill)


@layer("Resizing")
@op("Resize")
@any_data_format
def resizing(
    x: Tensor,
    *,
    call: Call,
    height: int = 0,
    width: int = 0,
    size: Sequence[int] = (),
    interpolation: Interpolation = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: Literal["constant"] = "constant",
    fill_value: float = 0.0,
) -> Tensor:
    """The layer has `height` and `width`, and the op has `size`."""
    x, (height, width) = call.floats(x), size or (height, width)
    if crop_to_aspect_ratio:
        x = cropped_to_ratio(x, height, width)
    elif pad_to_aspect_ratio:
        x = _padded_to_ratio(x, height, width, fill_value)
    return resized(x, (height, width), interpolation, antialias)


@layer("CenterCrop")
@any_data_format
def center_crop(x: Tensor, *, call: Call, height: int, width: int) -> Tensor:
    """An image that is too small is enlarged instead."""
    x = call.floats(x)
    rows, columns = x.type.shape[-3:-1]
    if rows >= height and columns >= width:
        return _central(x, height, width)
    return resized(cropped_to_ratio(x, height, width), (height, width), "bilinear")


@layer("AutoContrast")
@any_data_format
def auto_contrast(x: Tensor, *, call: Call, value_range: Any = (0, 255)) -> Tensor:
    """Stretch each channel of each image over the whole range, unless it is flat."""
    x, (least, most) = call.floats(x), value_range
    low, high = ops.min(x, (-3, -2), keepdims=True), ops.max(x, (-3, -2), keepdims=True)
    return ops.where(high > low, (x - low) / (high - low) * (most - least) + least, x)

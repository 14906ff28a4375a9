"""Resizing, cropping and warping images."""

import math
from collections.abc import Callable
from functools import partial

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, suggest
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.layout import scalar, size_list
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.operations import resize
from opweave.operations.resize import Grid, Taps, as_float

_TapRule = Callable[[Dim, Dim, Grid], Taps]


def _grid(align_corners: bool, half_pixel_centers: bool) -> Grid:
    if align_corners and half_pixel_centers:
        raise OpweaveError("align_corners and half_pixel_centers cannot both be set.")
    return "corners" if align_corners else "half_pixel" if half_pixel_centers else "origin"


def _expect_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise OpweaveError(f"The {name} {value!r} is unknown.{suggest(value, choices)}")


def _resampled(images: Tensor, size: Shape, rule: _TapRule, grid: Grid) -> Tensor:
    resize.check_resize(images, size)
    taps = [rule(old, new, grid) for old, new in zip(images.type.shape[1:3], size, strict=True)]
    return ops.resample(ops.astype(images, dtypes.float32), taps)


def _gradient(grads: Tensor, size: Shape, rule: _TapRule, grid: Grid) -> Tensor:
    resize.check_resize(grads, size)
    taps = [rule(old, new, grid) for old, new in zip(size, grads.type.shape[1:3], strict=True)]
    return ops.astype(ops.resample_transpose(ops.widened(grads), taps, size), grads.dtype)


@lowers("ResizeBilinear")
def resize_bilinear(
    images: Tensor, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    grid = _grid(align_corners, half_pixel_centers)
    return ops.resize_bilinear(images, size_list("size", size, 2), grid)


@lowers("ResizeNearestNeighbor")
def resize_nearest_neighbor(
    images: Tensor, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    grid = _grid(align_corners, half_pixel_centers)
    return ops.resize_nearest(images, size_list("size", size, 2), grid)


@lowers("ResizeBicubic")
def resize_bicubic(
    images: Tensor, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    grid = _grid(align_corners, half_pixel_centers)
    return _resampled(images, size_list("size", size, 2), resize.cubic_taps, grid)


@lowers("ResizeArea")
def resize_area(images: Tensor, size: Sizes, *, align_corners: bool = False) -> Tensor:
    grid = _grid(align_corners, False)
    return _resampled(images, size_list("size", size, 2), resize.area_taps, grid)


@lowers("ResizeNearestNeighborGrad")
def resize_nearest_neighbor_grad(
    grads: Tensor, size: Sizes, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    grid = _grid(align_corners, half_pixel_centers)
    return _gradient(grads, size_list("size", size, 2), resize.nearest_taps, grid)


def _register_gradient(name: str, rule: _TapRule) -> None:
    @lowers(name)
    def resize_grad(
        grads: Tensor,
        original_image: Tensor,
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> Tensor:
        expect_rank(original_image, "original image", 4)
        grid = _grid(align_corners, half_pixel_centers)
        result = _gradient(grads, original_image.type.shape[1:3], rule, grid)
        return ops.astype(result, original_image.dtype)


_register_gradient("ResizeBilinearGrad", resize.linear_taps)
_register_gradient("ResizeBicubicGrad", resize.cubic_taps)


def _lanczos(radius: int, x: Tensor) -> Tensor:
    angle = x * math.pi
    value = radius * ops.sin(angle) * ops.sin(angle / radius) / (angle * angle)
    return ops.where(x > radius, 0, ops.where(x <= 1e-3, 1, value))


def _mitchell(x: Tensor) -> Tensor:
    near = (7 / 6 * x - 2) * x * x + 8 / 9
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return ops.where(x < 1, near, ops.where(x < 2, far, 0))


# Name -> radius, and the weight at a distance.
_KERNELS: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: ops.where(x < 1.5, ops.exp(-2 * x * x), 0)),
    "box": (1, lambda x: ops.where(x < 0.5, 1.0, ops.where(x == 0.5, 0.5, 0.0))),
    "triangle": (1, lambda x: ops.maximum(1 - x, 0)),
    "keyscubic": (2, lambda x: ops.where(x < 2, resize.cubic_kernel(x, -0.5), 0)),
    "mitchellcubic": (2, _mitchell),
}
_LEAST_TOTAL_WEIGHT = 1000 * 2.0**-126


def _kernel_taps(
    old: Dim, new: Dim, scale: Tensor, translation: Tensor, kernel_type: str, antialias: bool
) -> Taps:
    radius, kernel = _KERNELS[kernel_type]
    step = 1 / scale
    stretch = ops.maximum(step, 1) if antialias else as_float(1)
    reach = radius * stretch
    centres = ((ops.iota(new, dtypes.float32) + 0.5) * step - step * translation)[:, None]
    first = ops.clip(ops.ceil(centres - reach - 0.5), 0, old - 1)
    last = ops.clip(ops.floor(centres + reach - 0.5), 0, old - 1)
    count = ops.to_dims(ops.astype(ops.minimum(2 * ops.ceil(reach) + 1, old), dtypes.int64))
    cells = first + ops.iota(dims.maximum(count, 1), dtypes.float32)
    used = (cells <= last) & (centres >= 0) & (centres <= old)
    weights = ops.where(used, kernel(abs((cells + 0.5 - centres) * (1 / stretch))), 0)
    total = ops.sum(weights, 1, keepdims=True)
    weights = ops.where(abs(total) >= _LEAST_TOTAL_WEIGHT, weights / total, 0)
    return Taps(ops.astype(cells, dtypes.int64), weights, used)


def _scaling_taps(
    old: Shape, new: Shape, scale: Tensor, translation: Tensor, kernel_type: str, antialias: bool
) -> list[Taps]:
    _expect_choice("kernel_type", kernel_type.lower(), *_KERNELS)
    message = "The scale {} and translation {} must be pairs.", scale.type, translation.type
    scale, translation = (ops.conform(pair, [2], *message) for pair in (scale, translation))
    ops.check(scale > 0, "The scale {} is not positive.", scale)
    return [
        _kernel_taps(old[at], new[at], scale[at], translation[at], kernel_type.lower(), antialias)
        for at in (0, 1)
    ]


@lowers("ScaleAndTranslate")
def scale_and_translate(
    images: Tensor,
    size: Sizes,
    scale: Tensor,
    translation: Tensor,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    new = size_list("size", size, 2)
    resize.check_resize(images, new)
    taps = _scaling_taps(images.type.shape[1:3], new, scale, translation, kernel_type, antialias)
    return ops.resample(ops.astype(images, dtypes.float32), taps)


@lowers("ScaleAndTranslateGrad")
def scale_and_translate_grad(
    grads: Tensor,
    original_image: Tensor,
    scale: Tensor,
    translation: Tensor,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    expect_rank(original_image, "original image", 4)
    old = original_image.type.shape[1:3]
    resize.check_resize(grads, old)
    taps = _scaling_taps(old, grads.type.shape[1:3], scale, translation, kernel_type, antialias)
    return ops.resample_transpose(grads, taps, old)


@lowers("CropAndResize")
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_ind: Tensor,
    crop_size: Sizes,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    _expect_choice("method", method, "bilinear", "nearest")
    expect_rank(image, "image", 4)
    if boxes.type.size == 0 and box_ind.type.size == 0:  # Then TensorFlow takes any shapes.
        boxes, box_ind = ops.reshape(boxes, (0, 4)), ops.reshape(box_ind, [0])
    expect_rank(box_ind, "box_ind", 1)
    message = "The boxes {} must have 4 numbers for each of {}.", boxes.type, box_ind.type
    boxes = ops.conform(boxes, (*box_ind.type.shape, 4), *message)
    ops.check(abs(boxes) < math.inf, "A box has the coordinate {}.", boxes)
    ops.check_indices(box_ind, image.type.shape[0])
    return ops.crop_and_resize(
        image,
        boxes,
        ops.as_indices(box_ind),
        size_list("crop_size", crop_size, 2),
        nearest=method == "nearest",
        fill=extrapolation_value,
    )


def _brought_inside(x: Tensor, size: Dim, fill_mode: str) -> Tensor:
    """Map positions outside an axis as TensorFlow does, whose WRAP has a period of its own."""
    length, last = as_float(size), as_float(size - 1)
    if fill_mode == "CONSTANT":
        return x
    if fill_mode == "REFLECT":
        folded = abs(x) - 2 * length * ops.floor(abs(x) / (2 * length))
        below = ops.where(folded > length, 2 * length - folded, folded - 1)
        x = ops.where(x < 0, below, ops.where(folded >= length, 2 * length - folded - 1, folded))
    elif fill_mode == "WRAP":
        turns = ops.floor(abs(x) / ops.maximum(last, 1))
        above = ops.where(x > last, x - length * turns, x)
        x = ops.where(x < 0, x + length * (turns + 1), above)
    return ops.clip(x, 0, last)


def _projected(transforms: Tensor, size: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """Return the row and the column that each result comes from, and whether they are finite."""
    y, x = ops.iota(size[0], dtypes.float32)[:, None], ops.iota(size[1], dtypes.float32)
    t = [transforms[:, coordinate, None, None] for coordinate in range(8)]
    depth = t[6] * x + t[7] * y + 1
    return (t[3] * x + t[4] * y + t[5]) / depth, (t[0] * x + t[1] * y + t[2]) / depth, depth != 0


@lowers("ImageProjectiveTransformV3")
def image_projective_transform_v3(
    images: Tensor,
    transforms: Tensor,
    output_shape: Sizes,
    fill_value: Tensor,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Tensor:
    _expect_choice("interpolation", interpolation, "NEAREST", "BILINEAR")
    _expect_choice("fill_mode", fill_mode, "CONSTANT", "NEAREST", "REFLECT", "WRAP")
    size = size_list("output_shape", output_shape, 2)
    resize.check_resize(images, size)
    expect_rank(transforms, "transforms", 2)
    batch, height, width, _ = images.type.shape
    message = "The transforms {} must be 1 or {} rows of 8.", transforms.type, batch
    transforms = ops.broadcast_to(
        ops.conform(transforms, (transforms.type.shape[0], 8), *message), (batch, 8)
    )
    rows, columns, finite = _projected(transforms, size)
    rows, columns = (
        _brought_inside(rows, height, fill_mode),
        _brought_inside(columns, width, fill_mode),
    )
    fill = ops.astype(scalar("fill_value", fill_value), images.dtype)

    def read(y: Tensor, x: Tensor) -> Tensor:
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        pixels = resize.read_pixels(images, ops.iota(batch)[:, None, None], y, x)
        return ops.where(inside[..., None], pixels, fill)

    def between(position: Tensor, value_at: Callable[[Tensor], Tensor]) -> Tensor:
        low = ops.floor(position)
        first, second = (ops.astype(value_at(cell), dtypes.float32) for cell in (low, low + 1))
        return (low + 1 - position)[..., None] * first + (position - low)[..., None] * second

    if interpolation == "NEAREST":
        result = read(resize.round_half_away(rows), resize.round_half_away(columns))
    else:
        result = between(rows, lambda row: between(columns, partial(read, row)))
    return ops.where(finite[..., None], ops.astype(result, images.dtype), fill)


@lowers("ImageProjectiveTransformV2")
def image_projective_transform_v2(
    images: Tensor,
    transforms: Tensor,
    output_shape: Sizes,
    *,
    interpolation: str,
    fill_mode: str = "CONSTANT",
) -> Tensor:
    options = {"interpolation": interpolation, "fill_mode": fill_mode}
    return image_projective_transform_v3(images, transforms, output_shape, as_float(0), **options)

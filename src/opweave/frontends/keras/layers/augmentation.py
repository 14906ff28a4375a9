"""Random changes to images, which do nothing outside training. Each image gets its own."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import UnsupportedError
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.images import cropped_to_ratio, resized
from opweave.frontends.keras.layers.layout import any_data_format
from opweave.frontends.keras.registry import layer, tensorflow_op
from opweave.namespace import random

FillMode: TypeAlias = Literal["reflect", "wrap", "constant", "nearest"]
Sampling: TypeAlias = Literal["bilinear", "nearest"]

_ONLY_FOR_INFERENCE = [
    "AugMix",
    "CutMix",
    "Equalization",
    "MixUp",
    "Mosaic",
    "RandAugment",
    "RandomColorDegeneration",
    "RandomColorJitter",
    "RandomElasticTransform",
    "RandomErasing",
    "RandomGaussianBlur",
    "RandomGrayscale",
    "RandomHeight",
    "RandomHue",
    "RandomInvert",
    "RandomPerspective",
    "RandomPosterization",
    "RandomSaturation",
    "RandomSharpness",
    "RandomShear",
    "RandomWidth",
    "Solarization",
]


@layer(*_ONLY_FOR_INFERENCE)
def only_for_inference(x: Tensor, *, call: Call, **options: Any) -> Tensor:
    if call.training:
        raise UnsupportedError(
            f"Training with {call.layer.class_name} is not implemented. Cut it off with inputs=."
        )
    return call.floats(x)


def _drawn(x: Tensor, call: Call, factor: Any) -> Tensor:
    """Draw a number for each image: between a pair, or from -factor to factor."""
    low, high = factor if isinstance(factor, list | tuple) else (-factor, factor)
    return random.uniform(call.run.random_key(), x.type.shape[:1], minval=low, maxval=high)


def _per_image(values: Tensor, x: Tensor) -> Tensor:
    return ops.astype(values, x.dtype)[:, None, None, None]


@layer("RandomFlip")
@any_data_format
def random_flip(
    x: Tensor,
    *,
    call: Call,
    mode: Literal["horizontal", "vertical", "horizontal_and_vertical"] = "horizontal_and_vertical",
) -> Tensor:
    x = call.floats(x)
    for direction, axis in ("vertical", 1), ("horizontal", 2):
        if call.training and direction in mode:
            x = ops.where(_per_image(_drawn(x, call, 1), x) < 0, ops.flip(x, axis=axis), x)
    return x


@layer("RandomBrightness")
def random_brightness(
    x: Tensor, *, call: Call, factor: Any, value_range: Any = (0, 255), data_format: Any = None
) -> Tensor:
    x, (low, high) = call.floats(x), value_range
    if not call.training:
        return x
    return ops.clip(x + _per_image(_drawn(x, call, factor), x) * (high - low), low, high)


@layer("RandomContrast")
@any_data_format
def random_contrast(x: Tensor, *, call: Call, factor: Any, value_range: Any = (0, 255)) -> Tensor:
    x = call.floats(x)
    if not call.training:
        return x
    less, more = factor if isinstance(factor, list | tuple) else (factor, factor)
    gain, mean = _drawn(x, call, (1 - less, 1 + more)), ops.mean(x, (1, 2), keepdims=True)
    return ops.clip((x - mean) * _per_image(gain, x) + mean, *value_range)


@layer("RandomCrop")
@any_data_format
def random_crop(x: Tensor, *, call: Call, height: int, width: int, resizes: bool = False) -> Tensor:
    """All images of a batch are cut at one place. With `resizes`, inference has the size too."""
    x = call.floats(x)
    if not (call.training or resizes):
        return x
    if not call.training or x.type.shape[1] < height or x.type.shape[2] < width:
        return resized(cropped_to_ratio(x, height, width), (height, width), "bilinear")
    for axis, size in (1, height), (2, width):
        start = random.randint(call.run.random_key(), (), 0, x.type.shape[axis] - size + 1)
        x = ops.gather(x, start + ops.iota(size), axis, clamp=True)
    return x


def _warped(
    matrix: Sequence[Any],
    shift: Sequence[Any],
    x: Tensor,
    *,
    fill_mode: str,
    fill_value: float,
    interpolation: str,
) -> Tensor:
    """Read each pixel from `matrix @ point + shift`, with points (x, y) taken from the centre."""
    batch, rows, columns = x.type.shape[:3]
    centre = [ops.astype(ops.from_dims(size - 1), dtypes.float32) / 2 for size in (columns, rows)]
    terms = []
    for (first, second), moved, middle in zip(matrix, shift, centre, strict=True):
        terms += [first, second, middle - centre[0] * first - centre[1] * second + moved]
    columns_ = [ops.broadcast_to(ops.asarray(term), [batch]) for term in (*terms, 0.0, 0.0)]
    size, fill = ops.from_dims([rows, columns], dtypes.int32), ops.asarray(float(fill_value))
    options = {"interpolation": interpolation.upper(), "fill_mode": fill_mode.upper()}
    transforms = ops.stack(columns_, axis=1)
    result: Tensor = tensorflow_op(
        "ImageProjectiveTransformV3", x, transforms, size, fill, **options
    )
    return result


def _warping(
    x: Tensor,
    *,
    call: Call,
    factor: Any = None,
    height_factor: Any = None,
    width_factor: Any = None,
    fill_mode: FillMode = "reflect",
    fill_value: float = 0.0,
    interpolation: Sampling = "bilinear",
) -> Tensor:
    x = call.floats(x)
    if not call.training:
        return x
    matrix: Any = (1.0, 0.0), (0.0, 1.0)
    shift: Any = 0.0, 0.0
    if call.layer.kind == "RandomRotation":
        angle = _drawn(x, call, factor) * (2 * math.pi)
        matrix = (ops.cos(angle), -ops.sin(angle)), (ops.sin(angle), ops.cos(angle))
    else:
        down = _drawn(x, call, height_factor)
        across = down if width_factor is None else _drawn(x, call, width_factor)
        if call.layer.kind == "RandomZoom":
            matrix = (1 + across, 0.0), (0.0, 1 + down)
        else:
            shift = -across * x.type.shape[2], -down * x.type.shape[1]
    options = {"fill_mode": fill_mode, "fill_value": fill_value, "interpolation": interpolation}
    return _warped(matrix, shift, x, **options)  # type: ignore[arg-type]


layer("RandomRotation", "RandomZoom", "RandomTranslation")(any_data_format(_warping))

"""Colour spaces, and adjustments of contrast, hue and saturation."""

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.layout import scalar


def _channels(images: Tensor) -> list[Tensor]:
    message = "The images {} must have 3 channels.", images.type
    images = ops.widened(ops.conform(images, (*images.type.shape[:-1], 3), *message))
    return [images[..., channel] for channel in range(3)]


def _hue_and_extremes(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the hue, from 0 to 1, and the least and the greatest channel."""
    red, green, blue = _channels(images)
    low, high = (pick(pick(red, green), blue) for pick in (ops.minimum, ops.maximum))
    unit = 1 / (high - low) * (1 / 6)
    cool = ops.where(green == high, unit * (blue - red) + 2 / 6, unit * (red - green) + 4 / 6)
    hue = ops.where(high > low, ops.where(red == high, unit * (green - blue), cool), 0)
    return ops.where(hue < 0, hue + 1, hue), low, high


def _saturation(low: Tensor, high: Tensor) -> Tensor:
    return ops.where(high > 0, (high - low) / high, 0)


def _pure_color(hue: Tensor) -> Tensor:
    """Return the channels of the hue at full saturation and value."""
    sixths = hue * 6
    ramps = [abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)]
    return ops.clip(ops.stack(ramps, axis=-1), 0, 1)


def _rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    saturation = saturation[..., None]
    return (1 - saturation + saturation * _pure_color(hue)) * value[..., None]


@lowers("RGBToHSV")
def rgb_to_hsv(images: Tensor) -> Tensor:
    hue, low, high = _hue_and_extremes(images)
    return ops.astype(ops.stack([hue, _saturation(low, high), high], axis=-1), images.dtype)


@lowers("HSVToRGB")
def hsv_to_rgb(images: Tensor) -> Tensor:
    return ops.astype(_rgb(*_channels(images)), images.dtype)


@lowers("AdjustHue")
def adjust_hue(images: Tensor, delta: Tensor) -> Tensor:
    hue, low, high = _hue_and_extremes(images)
    hue = hue + scalar("delta", delta)
    result = low[..., None] + (high - low)[..., None] * _pure_color(hue - ops.floor(hue))
    return ops.astype(result, images.dtype)


@lowers("AdjustSaturation")
def adjust_saturation(images: Tensor, scale: Tensor) -> Tensor:
    hue, low, high = _hue_and_extremes(images)
    saturation = ops.clip(_saturation(low, high) * scalar("scale", scale), 0, 1)
    return ops.astype(_rgb(hue, saturation, high), images.dtype)


@lowers("AdjustContrastv2")
def adjust_contrast(images: Tensor, contrast_factor: Tensor) -> Tensor:
    if images.ndim < 3:
        raise ShapeError(f"The images must have at least 3 axes, but they are {images.type}.")
    x = ops.widened(images)
    mean = ops.mean(x, (-3, -2), keepdims=True)
    return ops.astype((x - mean) * scalar("contrast_factor", contrast_factor) + mean, images.dtype)

"""Decoding a photo, and giving it an input's size, channels and range."""

import io
from typing import Any

import numpy as np

from opweave import dtypes, extras
from opweave.dtypes import Array
from opweave.errors import FormatError, OpweaveError, ShapeError
from opweave.models.specs import TensorSpec

# A pixel from 0 to 255 becomes (pixel - offset) / divisor. The last two are Keras' "torch" and
# "caffe" modes, from the statistics of ImageNet; "caffe" has its channels in the order BGR.
SCALINGS: dict[str, tuple[Any, Any]] = {
    "0..1": (0, 255),
    "-1..1": (127.5, 127.5),
    "0..255": (0, 1),
    "torch": (255 * np.array([0.485, 0.456, 0.406]), 255 * np.array([0.229, 0.224, 0.225])),
    "caffe": (np.array([103.939, 116.779, 123.68]), 1),
}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF")


def decode_image(data: bytes, spec: TensorSpec, scaling: str | None) -> tuple[Array, str]:
    """Return floats to be quantised, or integers as the input stores them, and what was done."""
    axes, sizes = _layout(spec)
    mode = _MODES[sizes.get("C") or (3 if "C" in axes else 1)]
    pixels = _pixels(data, mode, sizes["H"], sizes["W"])
    is_integer = spec.dtype is not None and dtypes.kind(spec.dtype) in "iu"
    values: Array
    if scaling is None and is_integer:
        low = -128 if spec.dtype == dtypes.int8 else 0
        values, scaling = pixels.astype(np.int32) + low, f"{low}..{low + 255}"
    else:
        scaling = scaling or "0..1"
        offset, divisor = SCALINGS[scaling]
        if np.ndim(offset) and mode != "RGB":
            raise OpweaveError(f"The scaling {scaling!r} needs three channels, unlike {spec}.")
        if is_integer and not spec.scale and scaling != "0..255":
            raise OpweaveError(f"The scaling {scaling!r} gives fractions, which {spec} lacks.")
        values = (
            (pixels[..., ::-1] if scaling == "caffe" else pixels) - np.float32(offset)
        ) / divisor
    height, width = pixels.shape[:2]
    colours = "grey" if mode == "L" else mode
    note = f"The model gets {width}x{height} {colours} pixels, scaled as {scaling} (see --scaling)."
    arranged = np.einsum(f"NHWC->{axes}", values[None])  # The axes that it drops have the size 1.
    return np.ascontiguousarray(arranged), note


def _layout(spec: TensorSpec) -> tuple[str, dict[str, int | None]]:
    """Name the input's axes: batch, height, width and channels."""
    shape = (None, None, None, 3) if spec.shape is None else spec.shape
    for axes in ("NHWC", "NCHW", "HWC", "NHW", "HW"):
        sizes = dict(zip(axes, shape, strict=False))
        # A matrix whose first size is free is a batch of vectors.
        is_vectors = axes == "HW" and sizes.get("H") in (None, 1)
        fits = sizes.get("N") in (None, 1) and sizes.get("C") in (None, *_MODES)
        if len(axes) == len(shape) and fits and not is_vectors and 0 not in shape:
            return axes, sizes
    raise ShapeError(f"It is an image, but the input, {spec}, does not have the shape of one.")


def _pixels(data: bytes, mode: str, height: int | None, width: int | None) -> Array:
    extras.require("Reading an image", "image")
    from PIL import Image, ImageOps

    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data), formats=_FORMATS))
        if image.mode.startswith("I;16"):  # `convert` would clip it.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        size = width or image.width, height or image.height
        resized = image.convert(mode).resize(size, Image.Resampling.BILINEAR)
    except Image.UnidentifiedImageError:
        raise FormatError(f"It is not an image of the kinds {', '.join(_FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise FormatError(f"The image is damaged or too large: {error}") from None
    return np.asarray(resized).reshape(size[1], size[0], -1)

"""Image files, through Pillow, with the pixels that TensorFlow gives."""

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from opweave import dtypes, extras
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError, UnsupportedError

# Over all frames. It is where Pillow begins to warn of a decompression bomb.
MAX_PIXELS = 89_478_485
_FORMATS = "JPEG", "PNG", "GIF", "BMP", "WEBP"
_ANIMATED = "GIF", "WEBP"
_JPEG_START, _JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"
_PNG_DEPTH, _PNG_COLOR_TYPE, _BMP_DEPTH = 24, 25, 28  # Offsets in the files' headers.
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def _pillow() -> Any:
    extras.require("Reading and writing images", "image")
    from PIL import Image

    return Image


@contextlib.contextmanager
def _opened(data: bytes, formats: tuple[str, ...] = _FORMATS) -> Iterator[Any]:
    pillow = _pillow()
    try:
        with pillow.open(io.BytesIO(data), formats=formats) as image:
            _check_size(image, 1)
            yield image
    except pillow.UnidentifiedImageError:
        raise OpweaveError(f"The data is not an image in {' or '.join(formats)}.") from None
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        raise OpweaveError(f"The image has more than {MAX_PIXELS} pixels.") from None
    except (OSError, SyntaxError, ValueError, EOFError, IndexError, struct.error) as error:
        raise OpweaveError(f"The image is damaged: {error}") from None


def _check_size(image: Any, frames: int) -> None:
    if image.width * image.height * frames > MAX_PIXELS:
        raise OpweaveError(f"The image has more than {MAX_PIXELS} pixels.")


def _pixels(image: Any, mode: str) -> Array:
    return np.atleast_3d(np.array(image if image.mode == mode else image.convert(mode)))


def _refuse_channels(image: Any, channels: int, *allowed: int) -> None:
    if channels not in (0, *allowed):
        raise OpweaveError(f"This {image.format} image cannot be read with {channels} channels.")


def _doubled(plane: Array, axis: int, biases: tuple[int, int]) -> Array:
    """Return 3 of the nearest sample and 1 of the next, plus a bias, for each half of a sample."""
    indices = np.arange(plane.shape[axis])
    halves = [
        3 * plane + plane.take(indices + side, axis, mode="clip") + bias
        for side, bias in zip((-1, 1), biases, strict=True)
    ]
    shape = list(plane.shape)
    shape[axis] *= 2
    return np.stack(halves, axis + 1).reshape(shape)


def _smoothed_rgb(pixels: Array, across: int, down: int) -> Array:
    """Convert YCbCr with repeated chroma to RGB, after libjpeg's "fancy" upsampling."""
    height, width, _ = pixels.shape
    planes = []
    for channel in (1, 2):
        plane = pixels[::down, ::across, channel].astype(np.int16)
        if across == down:
            plane = _doubled(_doubled(plane, 0, (0, 0)), 1, (8, 7)) >> 4
        else:
            plane = _doubled(plane, across - 1, (1, 2)) >> 2
        planes.append(plane[:height, :width].astype(np.int32) - 128)
    blue, red = planes
    # The JFIF coefficients, in 16-bit fixed point.
    shifts = 91881 * red, -22554 * blue - 46802 * red, 116130 * blue
    channels = [np.clip(pixels[..., 0] + ((shift + 32768) >> 16), 0, 255) for shift in shifts]
    return np.stack(channels, -1, dtype=np.uint8, casting="unsafe")


def _chroma_steps(image: Any, ratio: int) -> tuple[int, int] | None:
    """Return the chroma's steps across and down, if libjpeg would smooth it."""
    if image.mode != "RGB" or ratio == 8:
        return None
    luma, *chroma = [tuple(layer[1:3]) for layer in image.layer]
    if chroma != [(1, 1), (1, 1)] or (luma[0] == 2 and image.width <= 4 * ratio):
        return None
    # When it shrinks an image, libjpeg leaves chroma that is halved both ways at twice the scale.
    return luma if luma in ((2, 1), (1, 2)) or (luma == (2, 2) and ratio == 1) else None


def _load_rows(image: Any, fraction: float) -> int:
    """Decode a JPEG that may be cut short after this fraction of its rows, and count those."""
    try:
        image.load()
    except OSError:
        if fraction >= 1 or image.info.get("progressive"):
            raise
        image.tile = []  # What was decoded stays, and the rest is zeros.
        rows = (
            np.flatnonzero(np.asarray(image).reshape(image.height, -1).any(1)).max(initial=-1) + 1
        )
        if rows < image.height * fraction:
            raise
        return int(rows)
    return int(image.height)


def _jpeg(
    image: Any, channels: int, ratio: int, smooth: bool, accurate: bool, fraction: float
) -> Array:
    """Pillow offers the fast transform only without smoothing, so the smoothing is done here."""
    _refuse_channels(image, channels, 1, 3)
    mode = _MODES[channels] if channels else "L" if image.mode == "L" else "RGB"
    steps = _chroma_steps(image, ratio) if smooth and not accurate and mode == "RGB" else None
    image.draft("YCbCr" if steps else mode, (image.width / ratio, image.height / ratio))
    image.decoderconfig = ratio, not accurate
    rows = _load_rows(image, fraction)
    if not steps:
        return _pixels(image, mode)
    pixels = _smoothed_rgb(np.asarray(image)[: max(rows, 1)], *steps)[:rows]
    return (
        pixels
        if rows == image.height
        else np.pad(pixels, [(0, image.height - rows), (0, 0), (0, 0)])
    )


def _png(image: Any, data: bytes, channels: int, wide: bool) -> Array:
    stored = _PNG_CHANNELS.get(data[_PNG_COLOR_TYPE], 4 if "transparency" in image.info else 3)
    channels = channels or stored
    if data[_PNG_DEPTH] == 16 and stored == 1:
        gray = np.array(image).astype(np.uint16)
        alpha = np.where(gray == image.info.get("transparency", -1), 0, 65535).astype(np.uint16)
        pixels = np.stack([gray] * (3 if channels > 2 else 1) + [alpha] * (1 - channels % 2), -1)
        return pixels if wide else (pixels >> 8).astype(np.uint8)
    if data[_PNG_DEPTH] == 16 and wide:
        raise UnsupportedError("Pillow reads only 8 bits of a 16-bit PNG with several channels.")
    if channels == stored and image.mode == _MODES[channels]:
        return _pixels(image, image.mode)
    rgba = _pixels(image, "RGBA")
    if data[_PNG_DEPTH] < 8 and "transparency" not in image.info:
        rgba[..., 3] = (1 << data[_PNG_DEPTH]) - 1  # TensorFlow does not widen the alpha it adds.
    if channels > 2:
        return rgba[..., :channels]
    gray = (rgba[..., :3] @ np.array([9797, 19234, 3737])) >> 15  # libpng's weights.
    return np.stack([gray.astype(np.uint8), rgba[..., 3]][:channels], -1)


def _bmp(image: Any, data: bytes, channels: int) -> Array:
    stored = data[_BMP_DEPTH] // 8
    _refuse_channels(image, channels, 3, 4)
    if stored not in (1, 3, 4) or image.tile[0][0] != "raw":
        raise OpweaveError("A BMP image must be uncompressed, with 8, 24 or 32 bits in a pixel.")
    # TensorFlow takes a palette's indices for grey levels, and a fourth byte for alpha.
    _, _, start, (_, *row_layout) = image.tile[0]
    order = {1: "L", 3: "BGR", 4: "BGRA"}[stored]
    plain = _pillow().frombytes(_MODES[stored], image.size, data[start:], "raw", order, *row_layout)
    return _pixels(plain, _MODES[channels or stored])


def _frames(image: Any, channels: int, animated: bool) -> Array:
    """Return a GIF's or a WebP's frames, or only the first."""
    is_gif = image.format == "GIF"
    _refuse_channels(image, channels, *[3] if is_gif else [3, 4])
    channels = channels or (4 if image.mode == "RGBA" or image.is_animated else 3)
    frames = []
    for frame in range(image.n_frames if animated else 1):
        image.seek(frame)
        _check_size(image, image.n_frames if animated else 1)
        rgba = _pixels(image, "RGBA")
        frames.append(rgba[..., :3] * (rgba[..., 3:] > 0) if is_gif else rgba[..., :channels])
    return np.stack(frames)


def _converted(pixels: Array, dtype: DType) -> Array:
    if dtype == dtypes.float32:
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    return pixels if pixels.dtype == dtype else pixels.astype(dtype) * 257


def has_frames(contents: Array) -> bool:
    data = contents.item()
    return data.startswith(b"GIF8") or (data[:4], data[8:12]) == (b"RIFF", b"WEBP")


def decode_image(
    contents: Array,
    *,
    channels: int,
    dtype: DType = dtypes.uint8,
    formats: tuple[str, ...] = _FORMATS,
    first_frame: bool = False,
    ratio: int = 1,
    smooth: bool = True,
    accurate: bool = False,
    recover: bool = False,
    fraction: float = 1.0,
) -> Array:
    """Return [height, width, channels]. An animation is refused, unless `first_frame` is set.

    A JPEG that is cut short is finished in grey if `recover` is set, or else in black if this
    `fraction` of its rows is there.
    """
    data = contents.item()
    if recover and data.startswith(_JPEG_START):
        data += _JPEG_END
    with _opened(data, formats) as image:
        if image.format == "PNG":
            pixels = _png(image, data, channels, dtype != dtypes.uint8)
        elif image.format == "BMP":
            pixels = _bmp(image, data, channels)
        elif image.format not in _ANIMATED:
            pixels = _jpeg(image, channels, ratio, smooth, accurate, fraction)
        elif first_frame or not image.is_animated:
            pixels = _frames(image, channels, animated=False)[0]
        else:
            raise OpweaveError(
                f"An animated {image.format} has frames, but the model takes one image."
            )
    return _converted(pixels, dtype)


def decode_frames(contents: Array, *, channels: int, dtype: DType) -> Array:
    if not has_frames(contents):
        return decode_image(contents, channels=channels, dtype=dtype)[None]
    with _opened(contents.item(), _ANIMATED) as image:
        return _converted(_frames(image, channels, animated=True), dtype)


def jpeg_shape(contents: Array) -> Array:
    with _opened(contents.item(), ("JPEG",)) as image:
        return np.array([image.height, image.width, image.layers], np.int64)


def _saved(pixels: Array, format: str, **options: Any) -> bytes:
    if not pixels.size:
        raise OpweaveError(f"An image of the shape {list(pixels.shape)} is empty.")
    buffer = io.BytesIO()
    try:
        image = _pillow().fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.save(buffer, format, **options)
    except (OSError, TypeError, ValueError) as error:
        kind = f"{pixels.dtype}{list(pixels.shape)}"
        raise OpweaveError(f"Pillow cannot write {kind} as {format}: {error}") from None
    return buffer.getvalue()


def encode_png(images: Array, *, compression: int) -> Array:
    files = np.empty(images.shape[:-3], object)
    for index in np.ndindex(files.shape):
        files[index] = _saved(images[index], "PNG", compress_level=compression)
    return files


def encode_jpeg(image: Array, quality: Array, **options: Any) -> Array:
    if not 0 <= quality <= 100:
        raise OpweaveError(f"The quality {quality} is not from 0 to 100.")
    if image.shape[2] == 1:
        options.pop("subsampling")
    return np.array(_saved(image, "JPEG", quality=int(quality), **options), object)

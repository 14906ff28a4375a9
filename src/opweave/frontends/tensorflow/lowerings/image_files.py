"""Reading and writing JPEG and PNG, and reading GIF, BMP and WebP."""

from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import DTypeError, OpweaveError, ShapeError
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.tensorflow.host import images as codecs
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.layout import scalar, size_list

_CENTIMETRES_PER_INCH = 2.54


def _decoded(
    contents: Tensor, channels: int, dtype: DType = dtypes.uint8, **options: Any
) -> Tensor:
    if not 0 <= channels <= 4:
        raise OpweaveError(f"An image cannot have {channels} channels.")
    if dtype not in (dtypes.uint8, dtypes.uint16, dtypes.float32):
        raise DTypeError(f"An image cannot be read as {dtypes.name(dtype)}.")
    return ops.host_call(
        codecs.decode_image,
        [scalar("contents", contents)],
        [(dtype, (None, None, channels or None))],
        channels=channels,
        dtype=dtype,
        **options,
    )[0]


def _frames(contents: Tensor, channels: int, dtype: DType) -> Tensor:
    operands = [scalar("contents", contents)]
    results = [(dtype, (None, None, None, channels or None))]
    return ops.host_call(codecs.decode_frames, operands, results, channels=channels, dtype=dtype)[0]


@lowers("DecodeJpeg", extra="image")
def decode_jpeg(
    contents: Tensor,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Tensor:
    if ratio not in (1, 2, 4, 8):
        raise OpweaveError(f"The ratio {ratio} is not 1, 2, 4 or 8.")
    return _decoded(
        contents,
        channels,
        ratio=ratio,
        smooth=fancy_upscaling,
        accurate=dct_method == "INTEGER_ACCURATE",
        recover=try_recover_truncated,
        fraction=acceptable_fraction,
    )


@lowers("DecodeAndCropJpeg", extra="image")
def decode_and_crop_jpeg(
    contents: Tensor,
    crop_window: Sizes,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Tensor:
    top, left, height, width = size_list("crop_window", crop_window, 4)
    for size in (height, width):
        ops.require(size - 1, "The crop_window of {} by {} is empty.", height, width)
    image = decode_jpeg(
        contents,
        channels=channels,
        ratio=ratio,
        fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=acceptable_fraction,
        dct_method=dct_method,
    )
    return ops.narrow(ops.narrow(image, 0, top, height), 1, left, width)


@lowers("DecodePng", extra="image")
def decode_png(contents: Tensor, *, channels: int = 0, dtype: DType = dtypes.uint8) -> Tensor:
    return _decoded(contents, channels, dtype)


@lowers("DecodeBmp", extra="image")
def decode_bmp(contents: Tensor, *, channels: int = 0) -> Tensor:
    return _decoded(contents, channels, formats=("BMP",))


@lowers("DecodeGif", extra="image")
def decode_gif(contents: Tensor) -> Tensor:
    return _frames(contents, 3, dtypes.uint8)


@lowers("DecodeWebP", extra="image")
def decode_webp(contents: Tensor, *, channels: int = 0) -> Tensor:
    return _frames(contents, channels, dtypes.uint8)


@lowers("DecodeImage", extra="image")
def decode_image(
    contents: Tensor,
    *,
    channels: int = 0,
    dtype: DType = dtypes.uint8,
    expand_animations: bool = True,
) -> Tensor:
    """With `expand_animations` the data decides the rank, so the graph cannot be compiled."""
    if expand_animations and codecs.has_frames(ops.static(scalar("contents", contents))):
        return _frames(contents, channels, dtype)
    return _decoded(contents, channels, dtype, first_frame=True)


@lowers("ExtractJpegShape", extra="image")
def extract_jpeg_shape(contents: Tensor, *, output_type: DType = dtypes.int32) -> Tensor:
    operands = [scalar("contents", contents)]
    (shape,) = ops.host_call(codecs.jpeg_shape, operands, [(dtypes.int64, [3])])
    return ops.astype(shape, output_type)


@lowers("EncodePng", extra="image")
def encode_png(image: Tensor, *, compression: int = -1) -> Tensor:
    if image.ndim < 3:
        raise ShapeError(f"The image must have at least 3 axes, but it is {image.type}.")
    results = [(dtypes.string, image.type.shape[:-3])]
    return ops.host_call(codecs.encode_png, [image], results, compression=compression)[0]


def _encoded_jpeg(image: Tensor, quality: Tensor, **options: Any) -> Tensor:
    expect_rank(image, "image", 3)
    operands = [image, scalar("quality", quality)]
    return ops.host_call(codecs.encode_jpeg, operands, [(dtypes.string, ())], **options)[0]


@lowers("EncodeJpeg", extra="image")
def encode_jpeg(
    image: Tensor,
    *,
    format: str = "",
    quality: int = 95,
    progressive: bool = False,
    optimize_size: bool = False,
    chroma_downsampling: bool = True,
    density_unit: str = "in",
    x_density: int = 300,
    y_density: int = 300,
    xmp_metadata: bytes = b"",
) -> Tensor:
    if format:
        shape = (*image.type.shape[:-1], 1 if format == "grayscale" else 3)
        image = ops.conform(image, shape, "{} is not in the format {}.", image.type, format)
    units = _CENTIMETRES_PER_INCH if density_unit == "cm" else 1
    return _encoded_jpeg(
        image,
        ops.asarray(quality),
        progressive=progressive,
        optimize=optimize_size,
        subsampling="4:2:0" if chroma_downsampling else "4:4:4",
        dpi=(x_density * units, y_density * units),
        xmp=xmp_metadata,
    )


@lowers("EncodeJpegVariableQuality", extra="image")
def encode_jpeg_variable_quality(images: Tensor, quality: Tensor) -> Tensor:
    return _encoded_jpeg(images, quality, subsampling="4:2:0", dpi=(300, 300))

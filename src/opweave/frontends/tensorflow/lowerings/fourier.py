"""Fourier transforms over the last one, two or three axes."""

from collections.abc import Callable

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import DTypeError, ShapeError
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.tensorflow.integers import vector
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.operations.fourier import spectrum_sizes, transformed

_COMPLEX = {dtypes.float32: dtypes.complex64, dtypes.float64: dtypes.complex128}


def _last_sizes(x: Tensor, rank: int) -> Shape:
    if x.ndim < rank:
        raise ShapeError(f"A transform over {rank} axes does not fit {x.type}.")
    return x.type.shape[-rank:]


def _require_at_least(x: Tensor, least: Shape) -> None:
    """A longer axis is cut, but a shorter one is not padded."""
    for size, wanted in zip(_last_sizes(x, len(least)), least, strict=True):
        message = "The transform needs last axes of at least the sizes {}, but the input is {}."
        ops.require(dims.maximum(size - wanted, -size), message, least, x.type)


def _complex_transform(transform: str, rank: int) -> Callable[..., Tensor]:
    def lowering(input: Tensor) -> Tensor:
        ops.expect_kind("A complex Fourier transform", input, "c")
        sizes = _last_sizes(input, rank)
        return transformed(transform, input, sizes, input.dtype, sizes)

    return lowering


def _register(suffix: str, rank: int) -> None:
    lowers(f"FFT{suffix}", f"BatchFFT{suffix}")(_complex_transform("fftn", rank))
    lowers(f"IFFT{suffix}", f"BatchIFFT{suffix}")(_complex_transform("ifftn", rank))

    @lowers(f"RFFT{suffix}")
    def rfft(input: Tensor, fft_length: Sizes) -> Tensor:
        if input.dtype not in _COMPLEX:
            raise DTypeError(f"RFFT{suffix} takes float32 or float64, not {input.type}.")
        lengths = ops.as_shape(vector(fft_length, "fft_length", rank))
        _require_at_least(input, lengths)
        return transformed("rfftn", input, lengths, _COMPLEX[input.dtype], spectrum_sizes(lengths))

    @lowers(f"IRFFT{suffix}")
    def irfft(input: Tensor, fft_length: Sizes) -> Tensor:
        ops.expect_kind(f"IRFFT{suffix}", input, "c")
        lengths = ops.as_shape(vector(fft_length, "fft_length", rank))
        _require_at_least(input, spectrum_sizes(lengths))
        return transformed("irfftn", input, lengths, dtypes.real_part(input.dtype), lengths)


_register("", 1)
_register("2D", 2)
_register("3D", 3)

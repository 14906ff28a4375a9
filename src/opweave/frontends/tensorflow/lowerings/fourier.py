"""Fourier transforms over the last one, two or three axes, which NumPy computes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, ShapeError
from opweave.frontends.graph.registry import Sizes, lowers
from opweave.frontends.tensorflow.integers import vector
from opweave.ir import dims
from opweave.ir.dims import Shape

_COMPLEX = {dtypes.float32: dtypes.complex64, dtypes.float64: dtypes.complex128}


def _fourier(
    x: Array, *, transform: str, lengths: tuple[int, ...], dtype: DType, shape: tuple[int, ...]
) -> Array:
    if not x.size or 0 in shape:
        return np.zeros(shape, dtype)
    # TFLite has only a two-dimensional transform, and gives it an axis of length 1 to leave alone.
    while len(lengths) > 1 and lengths[0] == x.shape[-len(lengths)] == 1:
        lengths = lengths[1:]
    result = getattr(np.fft, transform)(x, lengths, range(-len(lengths), 0))
    return result.astype(dtype, copy=False)


def _transform(transform: str, x: Tensor, lengths: Shape, dtype: DType, sizes: Shape) -> Tensor:
    shape = x.type.shape[: -len(sizes)] + sizes
    options: dict[str, Any] = {"transform": transform, "lengths": lengths, "shape": shape}
    results = [(dtype, shape)]
    return ops.host_call(_fourier, [x], results, gradient=_gradient, dtype=dtype, **options)[0]


def _gradient(
    grads: list[Tensor],
    results: list[Tensor],
    operands: list[Tensor],
    *,
    transform: str,
    lengths: Shape,
    **_: Any,
) -> list[Tensor]:
    """The matrix of a complex transform is symmetric, so it is its own transpose."""
    (grad,), (x,) = grads, operands
    if transform == "rfftn":
        whole = _filled_to(grad, grad.type.shape[:-1] + lengths[-1:])
        grad = ops.real(_transform("fftn", whole, lengths, grad.dtype, lengths))
    elif transform == "irfftn":
        whole = _transform("ifftn", ops.astype(grad, x.dtype), lengths, x.dtype, lengths)
        bins = ops.iota(_spectrum_sizes(lengths)[-1])
        # Every bin but the first and the middle one stands for its mirror image too.
        counts = ops.where((bins == 0) | (2 * bins == lengths[-1]), 1, 2)
        grad = whole[..., : bins.type.size] * ops.astype(counts, x.dtype)
    else:
        grad = _transform(transform, grad, lengths, x.dtype, lengths)
    return [_filled_to(grad, x.type.shape)]


def _filled_to(x: Tensor, shape: Shape) -> Tensor:
    return ops.pad(
        x, [(0, wanted - size) for size, wanted in zip(x.type.shape, shape, strict=True)]
    )


def _last_sizes(x: Tensor, rank: int) -> Shape:
    if x.ndim < rank:
        raise ShapeError(f"A transform over {rank} axes does not fit {x.type}.")
    return x.type.shape[-rank:]


def _spectrum_sizes(lengths: Shape) -> Shape:
    """A real signal's spectrum is symmetric, so half of its last axis is kept."""
    return (*lengths[:-1], lengths[-1] // 2 + dims.minimum(lengths[-1], 1))


def _require_at_least(x: Tensor, least: Shape) -> None:
    """A longer axis is cut, but a shorter one is not padded."""
    for size, wanted in zip(_last_sizes(x, len(least)), least, strict=True):
        message = "The transform needs last axes of at least the sizes {}, but the input is {}."
        ops.require(dims.maximum(size - wanted, -size), message, least, x.type)


def _complex_transform(transform: str, rank: int) -> Callable[..., Tensor]:
    def lowering(input: Tensor) -> Tensor:
        ops.expect_kind("A complex Fourier transform", input, "c")
        sizes = _last_sizes(input, rank)
        return _transform(transform, input, sizes, input.dtype, sizes)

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
        return _transform("rfftn", input, lengths, _COMPLEX[input.dtype], _spectrum_sizes(lengths))

    @lowers(f"IRFFT{suffix}")
    def irfft(input: Tensor, fft_length: Sizes) -> Tensor:
        ops.expect_kind(f"IRFFT{suffix}", input, "c")
        lengths = ops.as_shape(vector(fft_length, "fft_length", rank))
        _require_at_least(input, _spectrum_sizes(lengths))
        return _transform("irfftn", input, lengths, dtypes.real_part(input.dtype), lengths)


_register("", 1)
_register("2D", 2)
_register("3D", 3)

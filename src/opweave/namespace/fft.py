"""Discrete Fourier transforms.

The input is cut, or filled with zeros, to the length `n` or the lengths `s`. `norm` names the
direction that divides by the number of points; with "ortho", both divide by its square root.
"""

from typing import Any, Literal, TypeAlias

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.namespace.arguments import (
    as_axes,
    as_dtype,
    as_float,
    as_size,
    as_sizes,
    as_tensor,
    on_device,
)
from opweave.namespace.elementwise import conj
from opweave.namespace.manipulation import moveaxis, roll
from opweave.operations.fourier import spectrum_sizes, transformed

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
_OPPOSITE: dict[str, Norm] = {"backward": "forward", "forward": "backward"}


def _transform(name: str, x: Any, s: Any, axes: Any, norm: Norm) -> Tensor:
    if norm not in ("backward", "ortho", "forward"):
        raise OpweaveError(f"The norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    x = ops.widened(as_float(x))
    ops.expect_kind("A Fourier transform of a real signal", x, "f" if name == "rfftn" else "fc")
    complex_type = np.promote_types(x.dtype, dtypes.complex64)
    x = x if name == "rfftn" else ops.astype(x, complex_type)
    axes = as_axes(range(-len(as_sizes(s)), 0) if axes is None and s is not None else axes, x.ndim)
    if not axes:
        if name in ("fftn", "ifftn"):
            return x
        raise ShapeError(f"A transform of a real signal needs an axis, but has none of {x.type}.")
    last = range(-len(axes), 0)
    x = moveaxis(x, axes, last)
    lengths = _lengths(x.type.shape[-len(axes) :], s, is_half=name == "irfftn")
    x = _resized(x, spectrum_sizes(lengths) if name == "irfftn" else lengths)
    dtype = dtypes.real_part(complex_type) if name == "irfftn" else complex_type
    y = transformed(
        name, x, lengths, dtype, spectrum_sizes(lengths) if name == "rfftn" else lengths
    )
    if norm != "backward":
        count = as_tensor(dims.product(lengths), dtypes.real_part(dtype))
        scale = ops.sqrt(count) if norm == "ortho" else count
        y = y * scale if name.startswith("i") else y / scale
    return moveaxis(y, last, axes)


def _lengths(sizes: Shape, s: Any, *, is_half: bool) -> Shape:
    """Return the number of points along each axis. The last size may be that of half a spectrum."""
    if s is None:
        lengths = (*sizes[:-1], 2 * (sizes[-1] - 1)) if is_half else sizes
    elif len(asked := as_sizes(s)) == len(sizes):
        lengths = tuple(size if n == -1 else n for n, size in zip(asked, sizes, strict=True))
    else:
        raise ShapeError(f"{len(asked)} lengths do not fit {len(sizes)} axes.")
    for length in lengths:
        ops.require(
            length - 1, "A Fourier transform needs points, but the lengths are {}.", lengths
        )
    return lengths


def _resized(x: Tensor, sizes: Shape) -> Tensor:
    shape = x.type.shape[: -len(sizes)] + sizes
    if shape == x.type.shape:
        return x
    pairs = zip(shape, x.type.shape, strict=True)
    padded = ops.pad(x, [(0, dims.maximum(wanted - size, 0)) for wanted, size in pairs])
    return ops.strided(padded, (0,) * x.ndim, shape, (1,) * x.ndim)


def fft(x: Any, /, *, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the spectrum of a complex signal along an axis."""
    return _transform("fftn", x, n, axis, norm)


def ifft(x: Any, /, *, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the complex signal of a spectrum along an axis: the inverse of `fft`."""
    return _transform("ifftn", x, n, axis, norm)


def rfft(x: Any, /, *, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the first `n // 2 + 1` bins of a real signal's spectrum, which mirror the rest."""
    return _transform("rfftn", x, n, axis, norm)


def irfft(x: Any, /, *, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the real signal of `n` points, by default an even number: the inverse of `rfft`."""
    return _transform("irfftn", x, n, axis, norm)


def hfft(x: Any, /, *, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the real spectrum of `n` bins of a Hermitian signal, given its first half."""
    return irfft(conj(x), n=n, axis=axis, norm=_OPPOSITE.get(norm, norm))


def ihfft(x: Any, /, *, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """Return the first half of the Hermitian signal of a real spectrum: the inverse of `hfft`."""
    return conj(rfft(x, n=n, axis=axis, norm=_OPPOSITE.get(norm, norm)))


def fftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: Norm = "backward") -> Tensor:
    """Return the spectrum of a complex signal over several axes, by default all."""
    return _transform("fftn", x, s, axes, norm)


def ifftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: Norm = "backward") -> Tensor:
    """Return the complex signal of a spectrum over several axes: the inverse of `fftn`."""
    return _transform("ifftn", x, s, axes, norm)


def rfftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: Norm = "backward") -> Tensor:
    """Return a real signal's spectrum over several axes, the last halved as by `rfft`."""
    return _transform("rfftn", x, s, axes, norm)


def irfftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: Norm = "backward") -> Tensor:
    """Return the real signal of a spectrum over several axes: the inverse of `rfftn`."""
    return _transform("irfftn", x, s, axes, norm)


def _frequencies(bins: Tensor, n: Dim, d: Any, dtype: Any, device: Any) -> Tensor:
    values = ops.astype(bins, dtypes.float64) / (as_tensor(d, dtypes.float64) * n)
    return on_device(ops.astype(values, as_dtype(dtype, dtypes.float32)), device)


def fftfreq(n: Any, /, *, d: Any = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    """Return the frequency of each bin of `fft`, for `n` samples that lie `d` apart."""
    n = as_size(n)
    bins = ops.iota(n)
    return _frequencies(ops.where(2 * bins < n, bins, bins - n), n, d, dtype, device)


def rfftfreq(n: Any, /, *, d: Any = 1.0, dtype: Any = None, device: Any = None) -> Tensor:
    """Return the frequency of each bin of `rfft`, for `n` samples that lie `d` apart."""
    n = as_size(n)
    return _frequencies(ops.iota(spectrum_sizes((n,))[0]), n, d, dtype, device)


def _shifted(x: Tensor, axes: Any, sign: int) -> Tensor:
    axes = as_axes(axes, x.ndim)
    return roll(x, [sign * (x.type.shape[axis] // 2) for axis in axes], axis=axes)


def fftshift(x: Any, /, *, axes: Any = None) -> Tensor:
    """Move the bin of the frequency 0 to the middle of these axes, by default of all."""
    return _shifted(as_tensor(x), axes, 1)


def ifftshift(x: Any, /, *, axes: Any = None) -> Tensor:
    """Move the middle bin back to the start: the inverse of `fftshift`."""
    return _shifted(as_tensor(x), axes, -1)

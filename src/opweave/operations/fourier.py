"""Fourier transforms over the last axes, which NumPy computes on the host."""

from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.ir import dims
from opweave.ir.dims import Shape
from opweave.primitives import numerics


def transformed(transform: str, x: Tensor, lengths: Shape, dtype: DType, sizes: Shape) -> Tensor:
    """Apply NumPy's function of that name, whose result has this type and these last `sizes`."""
    shape = x.type.shape[: -len(sizes)] + sizes
    options: dict[str, Any] = {"transform": transform, "lengths": lengths, "shape": shape}
    results = [(dtype, shape)]
    return ops.host_call(
        numerics.fourier, [x], results, gradient=_gradient, dtype=dtype, **options
    )[0]


def spectrum_sizes(lengths: Shape) -> Shape:
    """A real signal's spectrum is symmetric, so half of its last axis is kept."""
    return (*lengths[:-1], lengths[-1] // 2 + dims.minimum(lengths[-1], 1))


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
        grad = ops.real(transformed("fftn", whole, lengths, grad.dtype, lengths))
    elif transform == "irfftn":
        whole = transformed("ifftn", ops.astype(grad, x.dtype), lengths, x.dtype, lengths)
        bins = ops.iota(spectrum_sizes(lengths)[-1])
        # Every bin but the first and the middle one stands for its mirror image too.
        counts = ops.where((bins == 0) | (2 * bins == lengths[-1]), 1, 2)
        grad = whole[..., : bins.type.size] * ops.astype(counts, x.dtype)
    else:
        grad = transformed(transform, grad, lengths, x.dtype, lengths)
    return [_filled_to(grad, x.type.shape)]


def _filled_to(x: Tensor, shape: Shape) -> Tensor:
    return ops.pad(
        x, [(0, wanted - size) for size, wanted in zip(x.type.shape, shape, strict=True)]
    )

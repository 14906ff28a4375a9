"""Convolutions, pools and activations. Images are [batch, *space, channels]."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.operations.composites import Gelu, LogSoftmax, Normalize, Softmax
from opweave.operations.convert import expect_kind, same_type
from opweave.operations.elementwise import astype, maximum, where, widened
from opweave.operations.gradients import with_gradient
from opweave.operations.shape import conform, full, pad
from opweave.operations.sizes import normalize_axes, normalize_axis, require
from opweave.primitives.elementwise import ADD, MAXIMUM, Elementwise
from opweave.primitives.linalg import Conv
from opweave.primitives.reduce import Pool

Padding: TypeAlias = Literal["SAME", "VALID"] | Sequence[Sequence[Dim]]


def padding_widths(
    padding: Padding, space: Sequence[Dim], spans: Sequence[Dim], strides: Sequence[int]
) -> list[tuple[Dim, Dim]]:
    """Return (before, after) for each spatial axis. "SAME" puts an odd cell at the end."""
    if padding == "VALID":
        return [(0, 0)] * len(space)
    if not isinstance(padding, str):
        return [(before, after) for before, after in padding]
    totals = [
        dims.maximum((dims.ceil_divide(size, stride) - 1) * stride + span - size, 0)
        for size, span, stride in zip(space, spans, strides, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _padded(
    x: Tensor, spans: Sequence[Dim], strides: Sequence[int], padding: Padding, fill: object = None
) -> Tensor:
    if x.ndim != len(spans) + 2 or len(strides) != len(spans):
        raise ShapeError(
            f"A window of {len(spans)} axes and strides {strides} do not fit {x.type}."
        )
    if min(strides) < 1:
        raise ShapeError(f"The strides {list(strides)} must be positive.")
    widths = padding_widths(padding, x.type.shape[1:-1], spans, strides)
    padded = pad(x, [(0, 0), *widths, (0, 0)], fill)
    for size, span, stride in zip(padded.type.shape[1:-1], spans, strides, strict=True):
        require(span - 1, "The window {} is empty.", tuple(spans))
        require(size - span + stride, "The window {} is larger than {}.", tuple(spans), x.type)
    return padded


def conv(
    x: Tensor,
    kernel: Tensor,
    strides: Sequence[int],
    padding: Padding = "VALID",
    dilations: Sequence[int] | None = None,
    groups: int = 1,
) -> Tensor:
    """Correlate x with a [*window, channels / groups, filters] kernel."""
    x, kernel = same_type("conv", x, kernel)
    expect_kind("conv", x, "iuf")
    dilations = tuple(dilations or [1] * len(strides))
    if kernel.ndim != len(dilations) + 2 or min(dilations) < 1 or groups < 1:
        raise ShapeError(f"{kernel.type} does not fit dilations {dilations} and {groups} groups.")
    if kernel.type.shape[-1] % groups != 0:
        raise ShapeError(f"The filters of {kernel.type} do not divide into {groups} groups.")
    channels = kernel.type.shape[-2] * groups
    message = "The kernel {} takes {} channels, but the input is {}.", kernel.type, channels, x.type
    image = widened(conform(x, (*x.type.shape[:-1], channels), *message))
    spans = [
        (size - 1) * step + 1 for size, step in zip(kernel.type.shape, dilations, strict=False)
    ]
    image = _padded(image, spans, strides, padding)
    return astype(Conv(tuple(strides), dilations, groups)(image, widened(kernel)), x.dtype)


def _pool(
    combine: Elementwise, x: Tensor, window: Sequence[int], strides: Sequence[int], padding: Padding
) -> Tensor:
    fill = dtypes.extremes(x.dtype)[0] if combine == MAXIMUM else None
    return Pool(combine, tuple(window), tuple(strides))(_padded(x, window, strides, padding, fill))


def max_pool(x: Tensor, window: Sequence[int], strides: Sequence[int], padding: Padding) -> Tensor:
    expect_kind("max_pool", x, "iuf")
    return astype(_pool(MAXIMUM, widened(x), window, strides, padding), x.dtype)


def sum_pool(x: Tensor, window: Sequence[int], strides: Sequence[int], padding: Padding) -> Tensor:
    expect_kind("sum_pool", x, "iuf")
    return astype(_pool(ADD, widened(x), window, strides, padding), x.dtype)


def avg_pool(x: Tensor, window: Sequence[int], strides: Sequence[int], padding: Padding) -> Tensor:
    """Padding does not count toward the average."""
    expect_kind("avg_pool", x, "f")
    total = sum_pool(widened(x), window, strides, padding)
    if padding == "VALID":
        return astype(total / dims.product(window), x.dtype)
    ones = full((1, *x.type.shape[1:-1], 1), 1, dtype=total.dtype)
    return astype(total / sum_pool(ones, window, strides, padding), x.dtype)


def relu(x: Tensor) -> Tensor:
    """As in TensorFlow, the gradient at 0 is 0, where that of `maximum` is 1."""
    result = maximum(x, 0)
    return with_gradient(result, x, lambda grad: where(result > 0, grad, 0))


def _along(composite: type[Softmax | LogSoftmax], x: Tensor, axis: int) -> Tensor:
    expect_kind(composite.__name__, x, "f")
    return astype(composite(normalize_axis(axis, x.ndim))(widened(x)), x.dtype)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return _along(Softmax, x, axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return _along(LogSoftmax, x, axis)


def normalize(x: Tensor, axes: Any, epsilon: float) -> Tensor:
    """Bring the mean over the axes to 0, and the variance to 1."""
    expect_kind("normalize", x, "f")
    composite = Normalize(tuple(sorted(normalize_axes(axes, x.ndim))), epsilon)
    return astype(composite(widened(x)), x.dtype)


def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    expect_kind("gelu", x, "f")
    return astype(Gelu(bool(approximate))(widened(x)), x.dtype)

"""Reductions and running totals. `axis` is one axis, several, or None for all."""

from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.ir import dims
from opweave.operations.convert import asarray, expect_kind
from opweave.operations.elementwise import astype, truncate_divide, widened
from opweave.operations.shape import squeeze
from opweave.operations.sizes import normalize_axes, normalize_axis, require
from opweave.primitives.elementwise import ADD, AND, MAXIMUM, MINIMUM, MULTIPLY, OR, Elementwise
from opweave.primitives.reduce import ArgReduce, Cumulative, Reduce


def _reduction(name: str, combine: Elementwise, kinds: str) -> Callable[..., Tensor]:
    def reduce(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
        x = asarray(x)
        expect_kind(name, x, kinds)
        axes = normalize_axes(axis, x.ndim)
        if longer := tuple(sorted(each for each in axes if x.type.shape[each] != 1)):
            x = astype(Reduce(combine, longer)(widened(x)), x.dtype)
        return x if keepdims else squeeze(x, axes)

    return reduce


sum = _reduction("sum", ADD, "iufc")
prod = _reduction("prod", MULTIPLY, "iufc")
max = _reduction("max", MAXIMUM, "iuf")
min = _reduction("min", MINIMUM, "iuf")
all = _reduction("all", AND, "b")
any = _reduction("any", OR, "b")


def mean(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """As in TensorFlow, integers are summed in 64 bits and their mean is truncated."""
    x = asarray(x)
    count = dims.product(x.type.shape[each] for each in normalize_axes(axis, x.ndim))
    wide = widened(x)
    if x.dtype.kind in "iu":
        wide = astype(x, dtypes.int64 if x.dtype.kind == "i" else dtypes.uint64)
        count = dims.maximum(count, 1)
    return astype(truncate_divide(sum(wide, axis, keepdims=keepdims), count), x.dtype)


def _arg_reduction(name: str, combine: Elementwise) -> Callable[..., Tensor]:
    def reduce(x: Any, /, axis: int, *, keepdims: bool = False) -> Tensor:
        x = widened(asarray(x))
        expect_kind(name, x, "biuf")
        axis = normalize_axis(axis, x.ndim)
        require(
            x.type.shape[axis] - 1,
            "{} got the shape {}, whose axis {} is empty.",
            name,
            x.type.shape,
            axis,
        )
        indices = ArgReduce(combine, axis)(astype(x, dtypes.uint8) if x.dtype.kind == "b" else x)
        return indices if keepdims else squeeze(indices, axis)

    return reduce


argmax = _arg_reduction("argmax", MAXIMUM)
argmin = _arg_reduction("argmin", MINIMUM)


def _cumulative(name: str, combine: Elementwise) -> Callable[..., Tensor]:
    def accumulate(x: Any, /, axis: int) -> Tensor:
        x = asarray(x)
        expect_kind(name, x, "iufc")
        return astype(Cumulative(combine, normalize_axis(axis, x.ndim))(widened(x)), x.dtype)

    return accumulate


cumulative_sum = _cumulative("cumulative_sum", ADD)
cumulative_prod = _cumulative("cumulative_prod", MULTIPLY)

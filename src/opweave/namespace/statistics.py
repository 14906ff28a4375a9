"""Reductions, running totals and differences. `axis` is one axis, several, or None for all."""

from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.ir import dims
from opweave.namespace.arguments import as_axes, as_axis, as_dtype, as_float, as_int, as_tensor
from opweave.namespace.eager import Function, reduction_fast_path
from opweave.namespace.manipulation import concat, flattened
from opweave.namespace.types import astype

_TOTAL_TYPES = {"b": dtypes.int64, "i": dtypes.int64, "u": dtypes.uint64}


def _for_total(x: Any, dtype: Any) -> Tensor:
    x = as_tensor(x)
    return ops.astype(x, as_dtype(dtype, _TOTAL_TYPES.get(x.dtype.kind, x.dtype)))


@reduction_fast_path(np.add)
def sum(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """Return the sum over `axis`, by default all. Bools and integers are summed in 64 bits."""
    x = _for_total(x, dtype)
    return ops.sum(x, as_axes(axis, x.ndim), keepdims=keepdims)


def prod(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tensor:
    """Return the product over `axis`, by default all. Bools and integers take 64 bits."""
    x = _for_total(x, dtype)
    return ops.prod(x, as_axes(axis, x.ndim), keepdims=keepdims)


def _extreme(reduce: Function, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = as_axes(axis, x.ndim)
    for each in axes:
        ops.require(x.type.shape[each] - 1, "The empty axis {} of {} has no extreme.", each, x.type)
    return reduce(x, axes, keepdims=keepdims)


@reduction_fast_path(np.maximum)
def max(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the greatest element over `axis`, by default all. NaN spreads."""
    return _extreme(ops.max, as_tensor(x), axis, keepdims)


@reduction_fast_path(np.minimum)
def min(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the least element over `axis`, by default all. NaN spreads."""
    return _extreme(ops.min, as_tensor(x), axis, keepdims)


def _index_of(reduce: Function, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    if axis is None:
        index = _index_of(reduce, flattened(x), 0, False)
        return ops.reshape(index, [1] * x.ndim) if keepdims else index
    # `ops.argmax` has TensorFlow's rule, by which NaN and the least finite number never win.
    x = ops.astype(x, dtypes.uint8) if x.dtype == dtypes.bool_ else x
    wins = (x == _extreme(reduce, x, axis, True)) | ops.isnan(x)
    return ops.argmax(wins, as_axis(axis, x.ndim), keepdims=keepdims)


def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the first index of the maximum, or of NaN."""
    return _index_of(ops.max, as_tensor(x), axis, keepdims)


def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """Return the first index of the minimum, or of NaN."""
    return _index_of(ops.min, as_tensor(x), axis, keepdims)


def all(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Tell whether no element is zero, over `axis` or by default all."""
    x = astype(x, dtypes.bool_, copy=False)
    return ops.all(x, as_axes(axis, x.ndim), keepdims=keepdims)


def any(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Tell whether some element is not zero, over `axis` or by default all."""
    x = astype(x, dtypes.bool_, copy=False)
    return ops.any(x, as_axes(axis, x.ndim), keepdims=keepdims)


def count_nonzero(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return how many elements are not zero, over `axis` or by default all."""
    return sum(astype(x, dtypes.bool_, copy=False), axis=axis, keepdims=keepdims)


@reduction_fast_path(np.add, average=True)
def mean(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Tensor:
    """Return the mean over `axis`, by default all. That of integers is a float32."""
    x = as_float(x)
    return ops.mean(x, as_axes(axis, x.ndim), keepdims=keepdims)


def var(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the variance over `axis`. The divisor is the count less `correction`."""
    x = as_float(x)
    ops.expect_kind("var", x, "f")
    wide, axes = ops.widened(x), as_axes(axis, x.ndim)
    squares = ops.square(wide - ops.mean(wide, axes, keepdims=True))
    freedom = as_tensor(dims.product(x.type.shape[each] for each in axes), wide.dtype) - correction
    divisor = ops.where(freedom > 0, freedom, float("nan"))
    return ops.astype(ops.sum(squares, axes, keepdims=keepdims) / divisor, x.dtype)


def std(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
    """Return the standard deviation over `axis`: the square root of `var`."""
    return ops.sqrt(var(x, axis=axis, correction=correction, keepdims=keepdims))


def _running(accumulate: Function, x: Tensor, axis: Any, initial: int | None) -> Tensor:
    if axis is None and x.ndim != 1:
        raise ShapeError(f"A running total of {x.type} needs an axis.")
    axis = as_axis(axis or 0, x.ndim)
    widths = [(int(each == axis and initial is not None), 0) for each in range(x.ndim)]
    return ops.pad(accumulate(x, axis), widths, initial)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """Return the running sums along an axis, after a zero if `include_initial`."""
    return _running(ops.cumulative_sum, _for_total(x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """Return the running products along an axis, after a one if `include_initial`."""
    return _running(ops.cumulative_prod, _for_total(x, dtype), axis, 1 if include_initial else None)


def diff(
    x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None
) -> Tensor:
    """Return the differences of neighbours along an axis, taken `n` times over."""
    if as_int(n, "The order of a difference") < 0:
        raise ShapeError(f"The order of a difference cannot be {n}.")
    x = concat([part for part in (prepend, x, append) if part is not None], axis=axis)
    before = (slice(None),) * as_axis(axis, x.ndim)
    for _ in range(n):
        x = x[*before, 1:] - x[*before, :-1]
    return x

"""Making tensors. The default types are float32, complex64 and int64."""

import math
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.device import HOST
from opweave.core.tensor import Operand, Tensor
from opweave.errors import DTypeError, OpweaveError, ShapeError
from opweave.ir import dims
from opweave.ir.dims import Expr
from opweave.namespace.arguments import as_dtype, as_size, as_sizes, as_tensor, on_device
from opweave.namespace.manipulation import broadcast_arrays, broadcast_to
from opweave.namespace.types import copied


class _CopyError(OpweaveError, ValueError):
    """The standard asks for a ValueError."""


def asarray(
    obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None
) -> Tensor:
    """Return `obj` as a tensor. It shares a NumPy array's memory unless `copy` is true."""
    x = on_device(as_tensor(obj, None if dtype is None else as_dtype(dtype)), device)
    if copy is False and not _shares_memory(obj, x):
        raise _CopyError(f"This value cannot become {x.type} on {x.device!r} without a copy.")
    return copied(x) if copy else x


def _shares_memory(obj: Any, x: Tensor) -> bool:
    if isinstance(obj, Operand):
        return (obj.dtype, obj.device) == (x.dtype, x.device)
    return x.device == HOST and (not x.type.size or np.may_share_memory(np.asarray(obj), x.numpy()))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return a tensor that shares the memory of another library's array."""
    if not hasattr(x, "__dlpack__"):
        raise DTypeError(f"A {type(x).__name__} does not support DLPack. Use ow.asarray.")
    return asarray(x if isinstance(x, Operand) else np.from_dlpack(x), device=device, copy=copy)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Return a tensor of this shape with `fill_value` in every element."""
    return broadcast_to(asarray(fill_value, dtype=dtype, device=device), shape)


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Return a tensor of zeros, by default of float32."""
    return full(shape, ops.zeros((), dtype=as_dtype(dtype, dtypes.float32)), device=device)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Return a tensor of ones, by default of float32."""
    return full(shape, 1, dtype=as_dtype(dtype, dtypes.float32), device=device)


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Return `fill_value` in the shape of x, and by default in its type."""
    x = as_tensor(x)
    return full(x.type.shape, fill_value, dtype=as_dtype(dtype, x.dtype), device=device or x.device)


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Return zeros in the shape of x, and by default in its type."""
    x = as_tensor(x)
    return zeros(x.type.shape, dtype=as_dtype(dtype, x.dtype), device=device or x.device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Tensor:
    """Return ones in the shape of x, and by default in its type."""
    return full_like(x, 1, dtype=dtype, device=device)


empty, empty_like = zeros, zeros_like


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None
) -> Tensor:
    """Return the numbers from `start` up to, but without, `stop`. A lone number is the stop."""
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise ShapeError("The step of arange must not be 0.")
    if all(_is_integer(each) for each in (start, stop, step)):
        start, stop, step = as_sizes([start, stop, step])
        span, stride = (stop - start, step) if step > 0 else (start - stop, -step)
        values = ops.iota(dims.maximum(dims.ceil_divide(span, stride), 0)) * step + start
        return on_device(ops.astype(values, as_dtype(dtype, dtypes.int64)), device)
    start, stop, step = float(start), float(stop), float(step)
    if not math.isfinite(steps := (stop - start) / step):
        raise ShapeError(f"There is no range from {start} to {stop} in steps of {step}.")
    values = ops.iota(max(math.ceil(steps), 0), dtypes.float64) * step + start
    return on_device(ops.astype(values, as_dtype(dtype, dtypes.float32)), device)


def _is_integer(value: Any) -> bool:
    if isinstance(value, Expr):
        return True
    x = as_tensor(value)
    if x.ndim or dtypes.kind(x.dtype) not in "iuf":
        raise DTypeError(f"arange takes real numbers, not {x.type}.")
    return x.dtype.kind in "iu"


def linspace(
    start: Any,
    stop: Any,
    /,
    num: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Tensor:
    """Return `num` evenly spaced numbers from `start` to `stop`."""
    is_complex = any(as_tensor(end).dtype.kind == "c" for end in (start, stop))
    wide = dtypes.complex128 if is_complex else dtypes.float64
    start, stop, num = as_tensor(start, wide), as_tensor(stop, wide), as_size(num)
    indices, steps = ops.iota(num), dims.maximum(num - int(endpoint), 1)
    values = ops.astype(indices, wide) * ((stop - start) / steps) + start
    values = ops.where(indices == steps, stop, values)
    dtype = as_dtype(dtype, dtypes.complex64 if is_complex else dtypes.float32)
    return on_device(ops.astype(values, dtype), device)


def _diagonal_numbers(rows: dims.Dim, columns: dims.Dim) -> Tensor:
    return ops.iota(columns) - ops.iota(rows)[:, None]


def eye(
    n_rows: Any, n_cols: Any = None, /, *, k: Any = 0, dtype: Any = None, device: Any = None
) -> Tensor:
    """Return a matrix with ones on the diagonal `k`, counted upward, and zeros elsewhere."""
    numbers = _diagonal_numbers(*as_sizes([n_rows, n_rows if n_cols is None else n_cols]))
    return on_device(ops.astype(numbers == as_size(k), as_dtype(dtype, dtypes.float32)), device)


def _triangle(x: Tensor, side: int, k: Any) -> Tensor:
    ops.require(x.ndim - 2, "A triangle needs 2 axes or more, not {}.", x.type)
    kept = (_diagonal_numbers(*x.type.shape[-2:]) - as_size(k)) * side >= 0
    return ops.where(kept, x, ops.zeros((), dtype=x.dtype))


def tril(x: Any, /, *, k: Any = 0) -> Tensor:
    """Return each matrix with zeros above its diagonal `k`."""
    return _triangle(as_tensor(x), -1, k)


def triu(x: Any, /, *, k: Any = 0) -> Tensor:
    """Return each matrix with zeros below its diagonal `k`."""
    return _triangle(as_tensor(x), 1, k)


def meshgrid(*arrays: Any, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Return a grid of coordinates for each vector. "xy" swaps the first two axes of "ij"."""
    if indexing not in ("xy", "ij"):
        raise OpweaveError(f"The indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        ops.reshape(x, [x.type.size if each == axis else 1 for each in range(len(axes))])
        for x, axis in zip(map(as_tensor, arrays), axes, strict=True)
    ]
    return broadcast_arrays(*lines)

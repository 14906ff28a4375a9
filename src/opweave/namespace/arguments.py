"""Turning what users pass into the tensors, types, shapes and axes that `operations` takes."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from opweave import config, dtypes
from opweave import operations as ops
from opweave.core.size import plain
from opweave.core.tensor import Operand, Tensor, Traced
from opweave.core.trace import check_limits
from opweave.dtypes import DType
from opweave.errors import DTypeError, ShapeError
from opweave.ir.dims import Dim, Expr, Shape
from opweave.ir.types import TensorType

_SCALARS = (bool, int, float, complex)
_FAMILIES = {"b": "bool", "i": "integer", "u": "integer", "f": "float", "c": "float", "O": "string"}


def as_dtype(dtype: Any, default: DType | None = None) -> DType:
    if dtype is None and default is not None:
        return default
    try:
        found = None if dtype is None or isinstance(dtype, Operand) else dtypes.dtype_of(dtype)
    except (TypeError, ValueError):
        found = None
    if found is None or dtypes.kind(found) not in _FAMILIES or found.char in "gG":
        raise DTypeError(f"{dtype!r:.60} is not an element type, such as ow.float32.")
    return found if found.isnative else found.newbyteorder("=")


def as_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    """Unlike `ops.asarray`, it takes lists of traced values, and no integer wraps around."""
    if isinstance(value, list | tuple) and holds_tensors(value):
        parts = [part if _is_scalar(part) else as_tensor(part, dtype) for part in value]
        return ops.stack(promote("asarray", *parts) if dtype is None else _all_as(parts, dtype))
    if dtype is not None and dtype.kind in "iu" and type(value) in (int, float, list, tuple):
        ops.expect_kind("A conversion to integers", ops.asarray(value), "biuf")
        try:
            return Tensor(np.array(value, dtype))
        except (OverflowError, ValueError) as error:
            raise DTypeError(f"The value does not fit {dtype}: {error}.") from None
    return ops.asarray(value, dtype=dtype)


def on_device(x: Tensor, device: Any) -> Tensor:
    """Take a `device=` option, where None leaves the tensor where it is."""
    return x if device is None else x.to_device(device)


def _all_as(values: Iterable[Any], dtype: DType) -> list[Tensor]:
    return [as_tensor(value, dtype) for value in values]


def holds_tensors(items: list[Any] | tuple[Any, ...], depth: int = config.MAX_RANK) -> bool:
    """Tell whether nested lists have a tensor, a variable or a symbolic size in them."""
    if not depth:
        raise ShapeError(f"Lists nest deeper than the limit of {config.MAX_RANK} axes.")
    if set(map(type, items)).issubset(_SCALARS):
        return False
    return any(
        holds_tensors(item, depth - 1)
        if isinstance(item, list | tuple)
        else isinstance(item, Operand | Expr)
        for item in items
    )


def _is_scalar(value: Any) -> bool:
    return type(value) in _SCALARS or isinstance(value, Expr)


def as_float(value: Any) -> Tensor:
    """Integers and bools become the default float."""
    x = as_tensor(value)
    return ops.astype(x, dtypes.float32) if x.dtype.kind in "biu" else x


def promoted_type(left: DType, right: DType) -> DType | None:
    """Return the type in the standard's table, which leaves out integers with floats."""
    family = _FAMILIES[dtypes.kind(left)]
    if left == right:
        return left
    if family != _FAMILIES[dtypes.kind(right)]:
        return None
    result = np.promote_types(*(dtypes.float32 if dtypes.is_half(t) else t for t in (left, right)))
    return result if _FAMILIES[result.kind] == family else None


def _promoted_or_fail(name: str, left: DType, right: DType) -> DType:
    if (result := promoted_type(left, right)) is None:
        raise DTypeError(
            f"{name} cannot combine {dtypes.name(left)} with {dtypes.name(right)}. "
            "Convert one of them with ow.astype."
        )
    return result


def promote(name: str, *operands: Any) -> list[Tensor]:
    """Return the operands as tensors of one type. Python scalars and sizes adapt to the others."""
    if all(isinstance(x, Tensor) and x.dtype == operands[0].dtype for x in operands):
        return list(operands)
    tensors = {at: as_tensor(x) for at, x in enumerate(operands) if not _is_scalar(x)}
    if not tensors:
        return ops.same_type(name, *operands)
    types = (tensor.dtype for tensor in tensors.values())
    dtype = functools.reduce(functools.partial(_promoted_or_fail, name), types)
    if dtypes.kind(dtype) == "f" and complex in map(type, operands):
        dtype = _promoted_or_fail(name, dtype, dtypes.complex64)
    if dtype.kind in "biu" and float in map(type, operands):
        _promoted_or_fail(name, dtype, dtypes.float32)
    if dtype.kind in "iu" and dtype.itemsize < 4:
        for size in (plain(x) for x in operands if isinstance(x, Expr)):
            for slack in (size - np.iinfo(dtype).min, np.iinfo(dtype).max - size):
                ops.require(
                    slack, "{} cannot combine {} with {}.", name, size, dtype.name, kind=DTypeError
                )
    # Converting the original again keeps a list of Python floats from passing through float32.
    return ops.same_type(name, *(x if _is_scalar(x) else as_tensor(x, dtype) for x in operands))


def as_int(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ShapeError(f"{what} must be an integer, not {value!r:.60}.") from None


def as_size(value: Any) -> Dim:
    if isinstance(value, Traced) and not value.ndim:
        return ops.to_dims(value)
    return plain(value) if isinstance(value, Expr) else as_int(value, "A size")


def as_sizes(value: Any) -> Shape:
    """Take one size or several."""
    return tuple(map(as_size, _as_sequence(value)))


def as_shape(value: Any, dtype: DType) -> Shape:
    """Take the shape of a new tensor, and hold it to the limits also when nothing is traced."""
    shape = as_sizes(value)
    check_limits([TensorType(dtype, shape)])
    return shape


def as_axis(axis: Any, ndim: int) -> int:
    return ops.normalize_axis(as_int(axis, "An axis"), ndim)


def as_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """Take one axis, several, or None for all."""
    if axes is None:
        return tuple(range(ndim))
    return ops.normalize_axes([as_int(axis, "An axis") for axis in _as_sequence(axes)], ndim)


def _as_sequence(value: Any) -> Iterable[Any]:
    is_array = isinstance(value, Operand | np.ndarray) and value.ndim > 0
    return value if is_array or isinstance(value, list | tuple | range) else [value]

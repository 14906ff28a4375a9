"""Element types, constants, and what the namespace tells about itself."""

import builtins
import math
from typing import Any, NamedTuple

import numpy as np

from opweave import config, dtypes
from opweave import operations as ops
from opweave.core import device as devices
from opweave.core.device import HOST, Device
from opweave.core.tensor import API_VERSIONS, Operand, Tensor
from opweave.dtypes import DType
from opweave.errors import DTypeError, suggest
from opweave.namespace.arguments import as_dtype, as_tensor, on_device, promote, promoted_type

__array_api_version__ = API_VERSIONS[-1]
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
bool = dtypes.bool_

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_STANDARD_TYPES = [np.dtype(code) for code in "?bhiqBHIQfdFD"]


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


def astype(x: Any, dtype: Any, /, *, copy: builtins.bool = True, device: Any = None) -> Tensor:
    """Convert each element. Floats become integers by truncation."""
    x, dtype = on_device(as_tensor(x), device), as_dtype(dtype)
    if x.dtype == dtype:
        return copied(x) if copy else x
    if x.dtype.kind == "c" and dtype == dtypes.bool_:
        return x != 0
    return ops.astype(x, dtype)


def copied(x: Tensor) -> Tensor:
    """Return a tensor that shares no memory with a NumPy array, which could be written to."""
    return Tensor(x.numpy().copy()) if type(x) is Tensor else x


def _type_of(item: Any) -> DType:
    return item.dtype if isinstance(item, Operand | np.ndarray | np.generic) else as_dtype(item)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """Return the type in which these tensors, types and Python scalars combine."""
    if not arrays_and_dtypes:
        raise DTypeError("result_type needs a tensor or an element type.")
    operands = [
        x if type(x) in (builtins.bool, int, float, complex) else ops.zeros((), dtype=_type_of(x))
        for x in arrays_and_dtypes
    ]
    return promote("result_type", *operands)[0].dtype


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Tell whether promotion leads from one type to the other."""
    promoted = promoted_type(_type_of(from_), as_dtype(to))
    return promoted is not None and promoted == as_dtype(to)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Tell whether a type is of a kind: a type, a name such as "integral", or a tuple of them."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) == as_dtype(kind)
    if kind not in _KINDS:
        raise DTypeError(f"There is no kind of type {kind!r}.{suggest(kind, _KINDS)}")
    return dtypes.kind(as_dtype(dtype)) in _KINDS[kind]


def finfo(type: Any, /) -> FloatInfo:
    """Return the width, precision and range of a floating type, or of a tensor's."""
    dtype = dtypes.real_part(_type_of(type))
    if dtypes.kind(dtype) != "f":
        raise DTypeError(f"finfo needs a floating type, not {dtypes.name(dtype)}.")
    info = dtypes.finfo(dtype)
    limits = float(info.eps), float(info.max), float(info.min), float(info.smallest_normal)
    return FloatInfo(info.bits, *limits, dtype)


def iinfo(type: Any, /) -> "np.iinfo[Any]":
    """Return the width and range of an integer type, or of a tensor's."""
    dtype = _type_of(type)
    if dtype.kind not in "iu":
        raise DTypeError(f"iinfo needs an integer type, not {dtypes.name(dtype)}.")
    return np.iinfo(dtype)


class __array_namespace_info__:
    """The standard's inspection object."""

    def capabilities(self) -> dict[str, Any]:
        """Return which of the standard's optional features there are."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": config.MAX_RANK,
        }

    def default_device(self) -> Device:
        """Return the device on which tensors are made: the host."""
        return HOST

    def devices(self) -> tuple[Device, ...]:
        """Return the devices that tensors can be on."""
        return tuple(devices.devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """Return the type that each kind of number gets when none is asked for."""
        devices.device(device or HOST)
        return {
            "real floating": dtypes.float32,
            "complex floating": dtypes.complex64,
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """Return the standard's types by name, or only those of a `kind` that `isdtype` takes."""
        devices.device(device or HOST)
        return {t.name: t for t in _STANDARD_TYPES if kind is None or isdtype(t, kind)}

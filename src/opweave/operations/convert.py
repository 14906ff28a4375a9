"""Making tensors from Python and NumPy values."""

from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core.primitive import FromDims
from opweave.core.size import plain
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError, ShapeError
from opweave.ir.dims import Expr
from opweave.primitives.elementwise import Cast

_PYTHON_SCALARS = (bool, int, float, complex)


def asarray(obj: Any, /, *, dtype: Any = None) -> Tensor:
    """Return `obj` as a tensor, without a copy if it can. Python floats become float32."""
    if isinstance(obj, Variable):
        obj = obj.read()
    if isinstance(obj, Expr):
        obj = FromDims((plain(obj),), (), dtypes.int64)()
    if isinstance(obj, Tensor):
        return obj if dtype is None or obj.dtype == dtype else Cast(np.dtype(dtype))(obj)
    array = to_array(obj)
    if dtype is None and not isinstance(obj, np.ndarray | np.generic):
        dtype = {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}.get(
            array.dtype
        )
    if dtype is None or array.dtype == dtype:
        return Tensor(array)
    if array.size and (array.dtype == dtypes.string) != (np.dtype(dtype) == dtypes.string):
        names = dtypes.name(array.dtype), dtypes.name(np.dtype(dtype))
        raise DTypeError("Values of the type {} cannot be converted to {}.".format(*names))
    with np.errstate(all="ignore"):
        return Tensor(Cast(np.dtype(dtype)).reference(array))


def to_array(obj: Any) -> Array:
    """Return `obj` as an array of one of our types, with NumPy's choice for Python numbers."""
    try:
        array = np.asarray(obj)
    except UnicodeDecodeError:  # NumPy tries to make one text type of mixed `str` and `bytes`.
        array = np.asarray(obj, object)
    except ValueError as error:
        raise ShapeError(f"The value is not a rectangular array: {error}") from None
    if array.dtype.kind in "SUTO":
        # Going back to the original keeps the trailing NULs that a fixed-width type drops.
        return _to_strings(np.asarray(obj, object))
    if dtypes.kind(array.dtype) not in "biufc" or array.dtype.char in "gG":
        raise DTypeError(f"Arrays of the type {array.dtype} are not supported.")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _to_strings(array: Array) -> Array:
    if {*map(type, array.ravel().tolist())} <= {bytes}:
        return array
    strings = np.empty(array.size, object)
    for index, item in enumerate(array.flat):
        if not isinstance(item, str | bytes | bytearray):
            # Among numbers, the element to blame is the first that is not one.
            odd = (at for at, x in enumerate(array.flat) if type(x) not in _PYTHON_SCALARS)
            blamed = index or next(odd, 0)
            raise DTypeError(
                "An array must hold only numbers of at most 64 bits or only strings, "
                f"but element {blamed} is {array.flat[blamed]!r:.60}."
            )
        strings[index] = (
            item.encode(errors="surrogateescape") if isinstance(item, str) else bytes(item)
        )
    return strings.reshape(array.shape)


def same_type(name: str, *operands: Any) -> list[Tensor]:
    """Return the operands as tensors of one type. Python scalars and dimensions adapt to it."""
    tensors = [None if _adapts(operand) else asarray(operand) for operand in operands]
    types = list(dict.fromkeys(tensor.dtype for tensor in tensors if tensor is not None))
    if len(types) > 1:
        names = " and ".join(map(dtypes.name, types))
        raise DTypeError(f"The operands of {name} must have one type, but they are {names}.")
    dtype = types[0] if types else _widest(operands)
    for operand in operands:
        if _adapts(operand) and not _holds(dtype, operand):
            raise DTypeError(f"{name} cannot combine {operand!r} with {dtypes.name(dtype)}.")
    return [
        asarray(operand, dtype=dtype) if tensor is None else tensor
        for operand, tensor in zip(operands, tensors, strict=True)
    ]


def expect_kind(name: str, x: Tensor, kinds: str) -> None:
    if dtypes.kind(x.dtype) not in kinds:
        raise DTypeError(f"{name} does not take operands of the type {dtypes.name(x.dtype)}.")


def _adapts(operand: Any) -> bool:
    return type(operand) in _PYTHON_SCALARS or isinstance(operand, Expr)


def _widest(scalars: tuple[Any, ...]) -> DType:
    return asarray([0 if isinstance(x, Expr) else x for x in scalars]).dtype


def _holds(dtype: DType, scalar: Any) -> bool:
    if dtype.kind in "iu" and type(scalar) is int:
        return bool(np.iinfo(dtype).min <= scalar <= np.iinfo(dtype).max)
    kinds = {bool: "biufc", float: "fc", complex: "c"}.get(type(scalar), "iufc")
    return dtypes.kind(dtype) in kinds

"""Elementwise functions. Operands have one type, and their shapes broadcast."""

import builtins
from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import DTypeError
from opweave.operations.convert import asarray, expect_kind, same_type
from opweave.operations.shape import align
from opweave.operations.sizes import check
from opweave.primitives import elementwise as p


def _apply(primitive: p.Elementwise, *operands: Any) -> Tensor:
    tensors = same_type(primitive.name, *operands)
    expect_kind(primitive.name, tensors[0], primitive.kinds)
    return primitive(*align(tensors))


def _unary(primitive: p.Elementwise) -> Callable[[Any], Tensor]:
    return lambda x: _apply(primitive, x)


def _binary(primitive: p.Elementwise) -> Callable[[Any, Any], Tensor]:
    return lambda x, y: _apply(primitive, x, y)


negative, abs, invert = map(_unary, (p.NEGATIVE, p.ABS, p.INVERT))
floor, ceil, round = map(_unary, (p.FLOOR, p.CEIL, p.ROUND))
sqrt, exp, expm1, log, log1p = map(_unary, (p.SQRT, p.EXP, p.EXPM1, p.LOG, p.LOG1P))
sin, cos, tan, asin, acos, atan = map(_unary, (p.SIN, p.COS, p.TAN, p.ASIN, p.ACOS, p.ATAN))
sinh, cosh, tanh = map(_unary, (p.SINH, p.COSH, p.TANH))
asinh, acosh, atanh = map(_unary, (p.ASINH, p.ACOSH, p.ATANH))
sigmoid, erf, erfc = map(_unary, (p.SIGMOID, p.ERF, p.ERFC))
real, imag, conj = map(_unary, (p.REAL, p.IMAG, p.CONJ))

add, subtract, multiply = map(_binary, (p.ADD, p.SUBTRACT, p.MULTIPLY))
maximum, minimum, atan2, complex = map(_binary, (p.MAXIMUM, p.MINIMUM, p.ATAN2, p.COMPLEX))
bitwise_and, bitwise_or, bitwise_xor = map(_binary, (p.AND, p.OR, p.XOR))
bitwise_left_shift, bitwise_right_shift = map(_binary, (p.SHIFT_LEFT, p.SHIFT_RIGHT))
equal, not_equal, less, less_equal = map(_binary, (p.EQUAL, p.NOT_EQUAL, p.LESS, p.LESS_EQUAL))


def astype(x: Tensor, dtype: DType, /) -> Tensor:
    if dtypes.string in (x.dtype, dtype) and x.dtype != dtype:
        raise DTypeError(f"{x.type} cannot be cast to {dtypes.name(dtype)}.")
    return asarray(x, dtype=dtype)


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    """Read the bits as another numeric type of the same width."""
    if x.dtype.itemsize != dtype.itemsize or {dtypes.kind(x.dtype), dtypes.kind(dtype)} & {
        "O",
        "b",
    }:
        raise DTypeError(f"The bits of {x.type} cannot be read as {dtypes.name(dtype)}.")
    return x if x.dtype == dtype else p.Bitcast(dtype)(x)


def widened(x: Tensor) -> Tensor:
    """Return a 16-bit float as float32, in which sums are taken, and anything else as it is."""
    return astype(x, dtypes.float32) if dtypes.is_half(x.dtype) else x


def where(condition: Any, x: Any, y: Any, /) -> Tensor:
    condition = asarray(condition)
    expect_kind("The condition of where", condition, "b")
    return p.SELECT(*align([condition, *same_type("where", x, y)]))


def clip(x: Any, /, min: Any, max: Any) -> Tensor:
    return minimum(maximum(x, min), max)


def square(x: Any, /) -> Tensor:
    return multiply(x, x)


def isnan(x: Any, /) -> Tensor:
    return not_equal(x, x)


def _dividing(on_integers: p.Elementwise, x: Tensor, y: Tensor) -> Tensor:
    check(not_equal(y, 0), "Integer division by zero.")
    return _apply(on_integers, x, y)


def divide(x: Any, y: Any, /) -> Tensor:
    """True division; integers are divided as float32."""
    x, y = same_type("divide", x, y)
    if x.dtype.kind in "iu":
        x, y = astype(x, dtypes.float32), astype(y, dtypes.float32)
    return _apply(p.DIVIDE, x, y)


def truncate_divide(x: Any, y: Any, /) -> Tensor:
    """Division as in C: integer quotients round toward zero, and others are not rounded."""
    x, y = same_type("divide", x, y)
    return _dividing(p.DIVIDE, x, y) if x.dtype.kind in "iu" else _apply(p.DIVIDE, x, y)


def floor_divide(x: Any, y: Any, /) -> Tensor:
    """As in TensorFlow, a float quotient is rounded before the floor: 1 // 0.1 is 10."""
    x, y = same_type("floor_divide", x, y)
    return _dividing(p.FLOOR_DIVIDE, x, y) if x.dtype.kind in "iu" else floor(divide(x, y))


def fmod(x: Any, y: Any, /) -> Tensor:
    """The remainder with the sign of x."""
    x, y = same_type("fmod", x, y)
    return _dividing(p.FMOD, x, y) if x.dtype.kind in "iu" else _apply(p.FMOD, x, y)


def remainder(x: Any, y: Any, /) -> Tensor:
    """The remainder with the sign of y."""
    x, y = same_type("remainder", x, y)
    if x.dtype.kind in "iu":
        return _dividing(p.REMAINDER, x, y)
    rest = fmod(x, y)
    return where((rest != 0) & ((y < 0) != (rest < 0)), rest + y, rest)


def pow(x: Any, y: Any, /) -> Tensor:
    x, y = same_type("pow", x, y)
    if x.dtype.kind == "i" and builtins.all(size != 0 for size in x.type.shape):
        check(y >= 0, "An integer cannot be raised to the negative power {}.", y)
    return _apply(p.POW, x, y)

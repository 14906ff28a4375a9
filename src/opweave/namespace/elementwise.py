"""Elementwise functions. Types are promoted and shapes broadcast."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.dtypes import Array
from opweave.namespace.arguments import as_float, as_tensor, promote
from opweave.namespace.creation import zeros_like
from opweave.namespace.manipulation import broadcast_arrays
from opweave.namespace.shortcut import Function, binary_shortcut, unary_shortcut


def _named(name: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = name
    return function


def _of_floats(name: str) -> Function:
    """Return the function that `operations` and NumPy both have under this name."""
    operation = getattr(ops, name)
    return unary_shortcut(getattr(np, name), _named(name, lambda x, /: operation(as_float(x))))


def _promoting(name: str, operation: Function, kinds: str = "biufcO") -> Function:
    def function(x1: Any, x2: Any, /) -> Tensor:
        x1, x2 = promote(name, x1, x2)
        ops.expect_kind(name, x1, kinds)
        return operation(x1, x2)

    return _named(name, function)


def _arithmetic(name: str) -> Function:
    return binary_shortcut(getattr(np, name), _promoting(name, getattr(ops, name)), integers=True)


def _rounding(name: str, operation: Function) -> Function:
    def function(x: Any, /) -> Tensor:
        x = as_tensor(x)
        return x if x.dtype.kind in "iu" else operation(x)

    return _named(name, function)


def _by_parts(function: Function, join: Function) -> Function:
    """Extend a function of real numbers to the parts of complex ones."""
    return lambda x: (
        join(function(ops.real(x)), function(ops.imag(x))) if x.dtype.kind == "c" else function(x)
    )


def _real_floats(name: str, x1: Any, x2: Any) -> list[Tensor]:
    operands = [*map(as_float, promote(name, x1, x2))]
    ops.expect_kind(name, operands[0], "f")
    return operands


sqrt, exp, expm1, log, log1p = map(_of_floats, ("sqrt", "exp", "expm1", "log", "log1p"))
sin, cos, tan, asin, acos, atan = map(_of_floats, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh = map(_of_floats, ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = map(_of_floats, ("asinh", "acosh", "atanh"))
abs = unary_shortcut(np.abs, _named("abs", lambda x, /: ops.abs(as_tensor(x))))
negative = unary_shortcut(np.negative, _named("negative", lambda x, /: ops.negative(as_tensor(x))))
square = unary_shortcut(np.square, _named("square", lambda x, /: ops.square(as_tensor(x))))

floor, ceil = _rounding("floor", ops.floor), _rounding("ceil", ops.ceil)
round = _rounding("round", _by_parts(ops.round, ops.complex))
trunc = _rounding("trunc", lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)))

add, subtract, multiply = map(_arithmetic, ("add", "subtract", "multiply"))
maximum, minimum = map(_arithmetic, ("maximum", "minimum"))
equal, not_equal, less, less_equal = map(_arithmetic, ("equal", "not_equal", "less", "less_equal"))
greater = _named("greater", lambda x1, x2, /: less(x2, x1))
greater_equal = _named("greater_equal", lambda x1, x2, /: less_equal(x2, x1))
divide = binary_shortcut(np.divide, _promoting("divide", ops.divide))
pow = binary_shortcut(np.power, _promoting("pow", ops.pow))
floor_divide = _promoting("floor_divide", ops.floor_divide)

bitwise_and = _promoting("bitwise_and", ops.bitwise_and)
bitwise_or = _promoting("bitwise_or", ops.bitwise_or)
bitwise_xor = _promoting("bitwise_xor", ops.bitwise_xor)
logical_and = _promoting("logical_and", ops.bitwise_and, "b")
logical_or = _promoting("logical_or", ops.bitwise_or, "b")
logical_xor = _promoting("logical_xor", ops.bitwise_xor, "b")


def logical_not(x: Any, /) -> Tensor:
    x = as_tensor(x)
    ops.expect_kind("logical_not", x, "b")
    return ~x


def bitwise_invert(x: Any, /) -> Tensor:
    return ops.invert(as_tensor(x))


def bitwise_left_shift(x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = promote("bitwise_left_shift", x1, x2)
    return _shifted_out(ops.bitwise_left_shift(x1, x2), x2)


def bitwise_right_shift(x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = promote("bitwise_right_shift", x1, x2)
    shifted = ops.bitwise_right_shift(x1, x2)
    return _shifted_out(shifted, x2) if x1.dtype.kind == "u" else shifted


def _shifted_out(shifted: Tensor, count: Tensor) -> Tensor:
    """`operations` clamps the count as TensorFlow does, which keeps one bit too many."""
    is_out = count >= 8 * count.dtype.itemsize
    return (
        shifted
        if is_concrete(is_out) and not is_out.numpy().any()
        else ops.where(is_out, 0, shifted)
    )


def positive(x: Any, /) -> Tensor:
    return as_tensor(x)


def reciprocal(x: Any, /) -> Tensor:
    return 1 / as_float(x)


def real(x: Any, /) -> Tensor:
    x = as_tensor(x)
    return ops.real(x) if x.dtype.kind == "c" else x


def imag(x: Any, /) -> Tensor:
    x = as_tensor(x)
    return ops.imag(x) if x.dtype.kind == "c" else zeros_like(x)


def conj(x: Any, /) -> Tensor:
    x = as_tensor(x)
    return ops.conj(x) if x.dtype.kind == "c" else x


def isnan(x: Any, /) -> Tensor:
    return ops.isnan(as_tensor(x))


def isinf(x: Any, /) -> Tensor:
    return _by_parts(lambda part: ops.abs(part) == math.inf, ops.bitwise_or)(as_float(x))


def isfinite(x: Any, /) -> Tensor:
    return _by_parts(lambda part: ops.abs(part) < math.inf, ops.bitwise_and)(as_float(x))


def sign(x: Any, /) -> Tensor:
    x = as_tensor(x)
    if x.dtype.kind == "c":
        length = ops.where(x == 0, 1, ops.abs(x))
        return ops.complex(ops.real(x) / length, ops.imag(x) / length)
    signs = ops.astype(x > 0, x.dtype) - ops.astype(x < 0, x.dtype)
    return ops.where(ops.isnan(x), x, signs)


def signbit(x: Any, /) -> Tensor:
    x = as_float(x)
    ops.expect_kind("signbit", x, "f")
    return ops.bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) < 0


def copysign(x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = _real_floats("copysign", x1, x2)
    return ops.where(signbit(x1) == signbit(x2), x1, -x1)


def remainder(x1: Any, x2: Any, /) -> Tensor:
    """The remainder with the sign of x2."""
    x1, x2 = promote("remainder", x1, x2)
    rest = ops.remainder(x1, x2)
    if rest.dtype.kind in "iu":
        return rest
    # Adding 0 makes a zero positive. Unlike `copysign`, this leaves its gradient alone.
    return ops.where(x2 < 0, -(0 - rest), rest + 0)


def atan2(x1: Any, x2: Any, /) -> Tensor:
    return ops.atan2(*_real_floats("atan2", x1, x2))


def hypot(x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = map(ops.abs, _real_floats("hypot", x1, x2))
    large, small = ops.where(x1 < x2, x2, x1), ops.where(x1 < x2, x1, x2)
    ratio = small / ops.where(large == 0, 1, large)
    return ops.where(isinf(x1) | isinf(x2), math.inf, large * ops.sqrt(1 + ratio * ratio))


def logaddexp(x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = _real_floats("logaddexp", x1, x2)
    large, small = ops.where(x1 < x2, x2, x1), ops.where(x1 < x2, x1, x2)
    gap = ops.where(isinf(x1) & (x1 == x2), 0, small - large)
    return large + ops.log1p(ops.exp(gap))


def _logarithm(base: int, greatest_exponent: int) -> Callable[[Any], Tensor]:
    def function(x: Any, /) -> Tensor:
        x = as_float(x)
        if x.dtype.kind == "c":
            return _by_parts(lambda part: part / math.log(base), ops.complex)(ops.log(x))
        if x.dtype != dtypes.float64:
            return ops.astype(ops.log(ops.astype(x, dtypes.float64)) / math.log(base), x.dtype)
        # Taking out the nearest power first makes the logarithms of powers whole numbers.
        whole = ops.round(ops.log(x) / math.log(base))
        whole = ops.clip(whole, -greatest_exponent, greatest_exponent)
        return whole + ops.log(x / base**whole) / math.log(base)

    return _named(f"log{base}", function)


log2, log10 = _logarithm(2, 1022), _logarithm(10, 307)


def _next_after(x1: Array, x2: Array) -> Array:
    return np.asarray(np.nextafter(x1, x2))


def nextafter(x1: Any, x2: Any, /) -> Tensor:
    x1, x2 = broadcast_arrays(*_real_floats("nextafter", x1, x2))
    return ops.host_call(_next_after, [x1, x2], [(x1.dtype, x1.type.shape)])[0]


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """The result has the type of x."""
    result = x = as_tensor(x)
    if min is not None:
        result = maximum(result, min)
    if max is not None:
        result = minimum(result, max)
    return ops.astype(result, x.dtype)


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    return ops.where(as_tensor(condition), *promote("where", x1, x2))

"""Elementwise functions. Types are promoted and shapes broadcast."""

import math
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Binary, Tensor, Unary, is_concrete
from opweave.dtypes import Array
from opweave.namespace.arguments import as_float, as_tensor, promote
from opweave.namespace.creation import zeros_like
from opweave.namespace.eager import F, binary_fast_path, unary_fast_path
from opweave.namespace.manipulation import broadcast_arrays


def _named(name: str, doc: str, function: F) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return {doc}."
    return function


def _of_floats(name: str, what: str) -> Unary:
    """Return the function that `operations` and NumPy both have under this name."""
    operation = getattr(ops, name)
    general = _named(name, what, lambda x, /: operation(as_float(x)))
    return unary_fast_path(getattr(np, name))(general)


def _promoting(name: str, what: str, operation: Binary, kinds: str = "biufcO") -> Binary:
    def function(x1: Any, x2: Any, /) -> Tensor:
        x1, x2 = promote(name, x1, x2)
        ops.expect_kind(name, x1, kinds)
        return operation(x1, x2)

    return _named(name, what, function)


def _arithmetic(name: str, what: str, *, integers: bool = True) -> Binary:
    general = _promoting(name, what, getattr(ops, name))
    return binary_fast_path(getattr(np, name), integers=integers)(general)


def _rounding(name: str, way: str, operation: Unary) -> Unary:
    def function(x: Any, /) -> Tensor:
        x = as_tensor(x)
        return x if x.dtype.kind in "iu" else operation(x)

    return _named(name, f"each element rounded {way}, in its own type", function)


def _by_parts(function: Unary, join: Binary) -> Unary:
    """Extend a function of real numbers to the parts of complex ones."""
    return lambda x: (
        join(function(ops.real(x)), function(ops.imag(x))) if x.dtype.kind == "c" else function(x)
    )


def _real_floats(name: str, x1: Any, x2: Any) -> list[Tensor]:
    operands = [*map(as_float, promote(name, x1, x2))]
    ops.expect_kind(name, operands[0], "f")
    return operands


sqrt = _of_floats("sqrt", "the square root of each element")
exp = _of_floats("exp", "e to the power of each element")
log = _of_floats("log", "the natural logarithm of each element")
log1p = _of_floats("log1p", "`log(1 + x)`, accurately also near 0")
sin = _of_floats("sin", "the sine of each angle in radians")
cos = _of_floats("cos", "the cosine of each angle in radians")
tan = _of_floats("tan", "the tangent of each angle in radians")
asin = _of_floats("asin", "the inverse sine of each element, from -pi / 2 to pi / 2")
acos = _of_floats("acos", "the inverse cosine of each element, from 0 to pi")
atan = _of_floats("atan", "the inverse tangent of each element, from -pi / 2 to pi / 2")
sinh = _of_floats("sinh", "the hyperbolic sine of each element")
cosh = _of_floats("cosh", "the hyperbolic cosine of each element")
tanh = _of_floats("tanh", "the hyperbolic tangent of each element")
asinh = _of_floats("asinh", "the inverse hyperbolic sine of each element")
acosh = _of_floats("acosh", "the inverse hyperbolic cosine of each element")
atanh = _of_floats("atanh", "the inverse hyperbolic tangent of each element")

floor, ceil = _rounding("floor", "down", ops.floor), _rounding("ceil", "up", ops.ceil)
round = _rounding("round", "to the nearest, ties to even", _by_parts(ops.round, ops.complex))
trunc = _rounding("trunc", "toward zero", lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)))

add = _arithmetic("add", "`x1 + x2`")
subtract = _arithmetic("subtract", "`x1 - x2`")
multiply = _arithmetic("multiply", "`x1 * x2`")
divide = _arithmetic("divide", "`x1 / x2`. Integers are divided as float32", integers=False)
pow = _arithmetic("pow", "x1 to the power of x2", integers=False)
floor_divide = _promoting("floor_divide", "`x1 / x2` rounded down", ops.floor_divide)
maximum = _arithmetic("maximum", "the greater of each pair of elements. NaN spreads")
minimum = _arithmetic("minimum", "the lesser of each pair of elements. NaN spreads")

equal = _arithmetic("equal", "where `x1 == x2`")
not_equal = _arithmetic("not_equal", "where `x1 != x2`")
less = _arithmetic("less", "where `x1 < x2`")
less_equal = _arithmetic("less_equal", "where `x1 <= x2`")
greater: Binary = _named("greater", "where `x1 > x2`", lambda x1, x2, /: less(x2, x1))
greater_equal: Binary = _named(
    "greater_equal", "where `x1 >= x2`", lambda x1, x2, /: less_equal(x2, x1)
)

bitwise_and = _promoting("bitwise_and", "the bits that both have", ops.bitwise_and)
bitwise_or = _promoting("bitwise_or", "the bits that either has", ops.bitwise_or)
bitwise_xor = _promoting("bitwise_xor", "the bits that only one has", ops.bitwise_xor)
logical_and = _promoting("logical_and", "where both are true", ops.bitwise_and, "b")
logical_or = _promoting("logical_or", "where either is true", ops.bitwise_or, "b")
logical_xor = _promoting("logical_xor", "where only one is true", ops.bitwise_xor, "b")


@unary_fast_path(np.abs)
def abs(x: Any, /) -> Tensor:
    """Return the magnitude of each element."""
    return ops.abs(as_tensor(x))


@unary_fast_path(np.negative)
def negative(x: Any, /) -> Tensor:
    """Return `-x`."""
    return ops.negative(as_tensor(x))


@unary_fast_path(np.expm1)
def expm1(x: Any, /) -> Tensor:
    """Return `exp(x) - 1`, accurately also near 0."""
    x = as_float(x)
    # NumPy follows the standard for complex infinities and NaN in `exp`, but not in `expm1`.
    return (
        ops.where(isfinite(x), ops.expm1(x), ops.exp(x) - 1)
        if x.dtype.kind == "c"
        else ops.expm1(x)
    )


@unary_fast_path(np.square)
def square(x: Any, /) -> Tensor:
    """Return `x * x`."""
    return ops.square(as_tensor(x))


def logical_not(x: Any, /) -> Tensor:
    """Return the opposite of each bool."""
    x = as_tensor(x)
    ops.expect_kind("logical_not", x, "b")
    return ~x


def bitwise_invert(x: Any, /) -> Tensor:
    """Return each integer or bool with its bits flipped."""
    return ops.invert(as_tensor(x))


def bitwise_left_shift(x1: Any, x2: Any, /) -> Tensor:
    """Shift the bits of x1 left by x2. A count of the type's width or more gives 0."""
    x1, x2 = promote("bitwise_left_shift", x1, x2)
    return _shifted_out(ops.bitwise_left_shift(x1, x2), x2)


def bitwise_right_shift(x1: Any, x2: Any, /) -> Tensor:
    """Shift the bits of x1 right by x2. A signed integer keeps its sign."""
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
    """Return x as it is."""
    return as_tensor(x)


def reciprocal(x: Any, /) -> Tensor:
    """Return `1 / x`."""
    return 1 / as_float(x)


def real(x: Any, /) -> Tensor:
    """Return the real part of each element."""
    x = as_tensor(x)
    return ops.real(x) if x.dtype.kind == "c" else x


def imag(x: Any, /) -> Tensor:
    """Return the imaginary part of each element."""
    x = as_tensor(x)
    return ops.imag(x) if x.dtype.kind == "c" else zeros_like(x)


def conj(x: Any, /) -> Tensor:
    """Return the complex conjugate of each element."""
    x = as_tensor(x)
    return ops.conj(x) if x.dtype.kind == "c" else x


def isnan(x: Any, /) -> Tensor:
    """Tell which elements are NaN."""
    return ops.isnan(as_tensor(x))


def isinf(x: Any, /) -> Tensor:
    """Tell which elements are infinite."""
    return _by_parts(lambda part: ops.abs(part) == math.inf, ops.bitwise_or)(as_float(x))


def isfinite(x: Any, /) -> Tensor:
    """Tell which elements are neither infinite nor NaN."""
    return _by_parts(lambda part: ops.abs(part) < math.inf, ops.bitwise_and)(as_float(x))


def sign(x: Any, /) -> Tensor:
    """Return `x / abs(x)`, and 0 for 0."""
    x = as_tensor(x)
    if x.dtype.kind == "c":
        length = ops.where(x == 0, 1, ops.abs(x))
        return ops.where(x == 0, 0, ops.complex(ops.real(x) / length, ops.imag(x) / length))
    signs = ops.astype(x > 0, x.dtype) - ops.astype(x < 0, x.dtype)
    return ops.where(ops.isnan(x), x, signs)


def signbit(x: Any, /) -> Tensor:
    """Tell which elements have their sign bit set, as -0.0 has."""
    x = as_float(x)
    ops.expect_kind("signbit", x, "f")
    return ops.bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) < 0


def copysign(x1: Any, x2: Any, /) -> Tensor:
    """Return the magnitude of x1 with the sign of x2."""
    x1, x2 = _real_floats("copysign", x1, x2)
    return ops.where(signbit(x1) == signbit(x2), x1, -x1)


def remainder(x1: Any, x2: Any, /) -> Tensor:
    """Return the remainder of `x1 // x2`, which has the sign of x2."""
    x1, x2 = promote("remainder", x1, x2)
    rest = ops.remainder(x1, x2)
    if rest.dtype.kind in "iu":
        return rest
    # Adding 0 makes a zero positive. Unlike `copysign`, this leaves its gradient alone.
    return ops.where(x2 < 0, -(0 - rest), rest + 0)


def atan2(x1: Any, x2: Any, /) -> Tensor:
    """Return the angle of the point (x2, x1), from -pi to pi."""
    return ops.atan2(*_real_floats("atan2", x1, x2))


def hypot(x1: Any, x2: Any, /) -> Tensor:
    """Return `sqrt(x1**2 + x2**2)`, without overflow."""
    x1, x2 = map(ops.abs, _real_floats("hypot", x1, x2))
    large, small = ops.where(x1 < x2, x2, x1), ops.where(x1 < x2, x1, x2)
    ratio = small / ops.where(large == 0, 1, large)
    return ops.where(isinf(x1) | isinf(x2), math.inf, large * ops.sqrt(1 + ratio * ratio))


def logaddexp(x1: Any, x2: Any, /) -> Tensor:
    """Return `log(exp(x1) + exp(x2))`, without overflow."""
    x1, x2 = _real_floats("logaddexp", x1, x2)
    large, small = ops.where(x1 < x2, x2, x1), ops.where(x1 < x2, x1, x2)
    gap = ops.where(isinf(x1) & (x1 == x2), 0, small - large)
    return large + ops.log1p(ops.exp(gap))


def _logarithm(base: int, greatest_exponent: int) -> Unary:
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

    return _named(f"log{base}", f"the logarithm of each element to the base {base}", function)


log2, log10 = _logarithm(2, 1022), _logarithm(10, 307)


def _next_after(x1: Array, x2: Array) -> Array:
    return np.asarray(np.nextafter(x1, x2))


def nextafter(x1: Any, x2: Any, /) -> Tensor:
    """Return the float that follows x1 in the direction of x2."""
    x1, x2 = broadcast_arrays(*_real_floats("nextafter", x1, x2))
    return ops.host_call(_next_after, [x1, x2], [(x1.dtype, x1.type.shape)])[0]


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """Return x held between `min` and `max`, in its own type. None sets no limit."""
    result = x = as_tensor(x)
    if min is not None:
        result = maximum(result, min)
    if max is not None:
        result = minimum(result, max)
    return ops.astype(result, x.dtype)


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """Return x1 where the condition is true, and x2 elsewhere."""
    return ops.where(as_tensor(condition), *promote("where", x1, x2))

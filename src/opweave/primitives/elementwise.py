"""Primitives that work on each element alone. Operands broadcast along axes of constant size 1."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core.known import UNKNOWN
from opweave.core.primitive import Primitive
from opweave.core.rows import Rows
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.ir import dims
from opweave.ir.dims import Dim, Expr, Shape
from opweave.ir.types import TensorType
from opweave.primitives import equality, special
from opweave.primitives.shape import constant, of_one_rank


def broadcast_shape(*shapes: Shape) -> Shape:
    """Return the shape to which these broadcast, given that they do."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1:
                assert result[axis] in (1, size), shapes
                result[axis] = size
    return tuple(result)


@dataclass(frozen=True)
class Elementwise(Primitive):
    """A function of one element from each operand, all of one type whose kind is in `kinds`.

    `on_dims` is the same function on symbolic integers; it may answer `UNKNOWN`.
    `vjps` has for each operand a function of the result's gradient, the result and the operands.
    Without them the result is flat wherever it is continuous.
    """

    label: str
    function: Callable[..., Any] = field(compare=False)
    kinds: str = field(compare=False)
    on_dims: Callable[..., Any] | None = field(default=None, compare=False)
    result: Callable[[DType], DType] = field(default=lambda dtype: dtype, compare=False)
    vjps: tuple[Callable[..., Tensor | None], ...] = field(default=(), compare=False)

    @property
    def name(self) -> str:
        return self.label

    def parameters(self) -> dict[str, Any]:
        return {}

    def infer(self, *operands: TensorType) -> TensorType:
        shape = broadcast_shape(*(operand.shape for operand in operands))
        return TensorType(self.result(operands[-1].dtype), shape)

    def reference(self, *operands: Array) -> Array:
        dtype = operands[-1].dtype
        if dtypes.is_half(dtype):
            operands = tuple(x.astype(np.float32) if x.dtype == dtype else x for x in operands)
        return np.asarray(self.function(*operands), self.result(dtype))

    def fold(self, *operands: Array) -> Array | None:
        if (on_dims := self.on_dims) is None:
            return None

        def element(*items: Any) -> Any:
            return UNKNOWN if any(item is UNKNOWN for item in items) else on_dims(*items)

        return np.asarray(np.frompyfunc(element, len(operands), 1)(*operands), object)

    def vjp(self, index: int, grad: Tensor, out: Tensor, *operands: Tensor) -> Tensor | None:
        return self.vjps[index](grad, out, *operands) if self.vjps else None

    def batch(self, *operands: Tensor) -> Tensor:
        return self(*of_one_rank(*operands))

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, *operands: Shape) -> bool:
        return True


@dataclass(frozen=True)
class Cast(Primitive):
    """Convert each element. A float beyond an integer type's range, or NaN, gives any value."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array) -> Array:
        drops_imaginary = x.dtype.kind == "c" and self.dtype.kind != "c"
        return (x.real if drops_imaginary else x).astype(self.dtype)

    def fold(self, *operands: Array) -> Array | None:
        (x,) = operands
        if self.dtype == dtypes.bool_:
            return None
        limits = np.iinfo(self.dtype)

        def element(item: Any) -> Any:
            if item is UNKNOWN or isinstance(item, Expr):
                return item
            return int(item) if limits.min <= item <= limits.max else UNKNOWN

        return np.asarray(np.frompyfunc(element, 1, 1)(x), object)

    def vjp(self, index: int, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return Cast(x.dtype)(grad)

    def batch(self, x: Tensor) -> Tensor:
        return self(x)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        return True


@dataclass(frozen=True)
class Bitcast(Primitive):
    """Read each element's bits as another type of the same width."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def reference(self, x: Array) -> Array:
        return x.view(self.dtype)

    def batch(self, x: Tensor) -> Tensor:
        return self(x)

    def is_rowwise(self, rows: Rows, axis: int, out: Shape, x: Shape) -> bool:
        return True


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind in "fc" else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Array:
    return np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y)


def _shift_count(y: Array) -> Array:
    return np.clip(y, 0, 8 * y.dtype.itemsize - 1)


def _complex(real: Array, imaginary: Array) -> Array:
    result = np.empty(np.broadcast(real, imaginary).shape, _complex_of(real.dtype))
    result.real, result.imag = real, imaginary
    return result


def _complex_of(dtype: DType) -> DType:
    return dtypes.complex128 if dtype == dtypes.float64 else dtypes.complex64


def _to_bool(dtype: DType) -> DType:
    return dtypes.bool_


def _dims_less(x: Dim, y: Dim) -> Any:
    if dims.at_least(x, y):
        return False
    return dims.at_least(y, x + 1) or UNKNOWN


def _dims_less_equal(x: Dim, y: Dim) -> Any:
    return _dims_less(x, y + 1)


def _dims_equal(x: Dim, y: Dim) -> Any:
    if dims.at_least(x, y + 1) or dims.at_least(y, x + 1):
        return False
    return x == y or UNKNOWN


def _dims_not_equal(x: Dim, y: Dim) -> Any:
    return UNKNOWN if (equal := _dims_equal(x, y)) is UNKNOWN else not equal


def _if_positive_divisor(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Any]:
    return lambda x, y: function(x, y) if dims.at_least(y, 1) else UNKNOWN


def _dims_divide(x: Dim, y: Dim) -> Any:
    return x // y if dims.at_least(x, 0) and dims.at_least(y, 1) else UNKNOWN


def masked(is_kept: Tensor, x: Tensor) -> Tensor:
    """Return x, with zeros where it is not kept. A product would let NaN through."""
    return SELECT(is_kept, x, constant(0, x))


def _abs_vjp(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    """As in TensorFlow, the gradient at 0 is 0."""
    if x.dtype.kind != "c":
        return SELECT(x < 0, -grad, masked(x != 0, grad))
    scale = masked(out != 0, grad / SELECT(out != 0, out, constant(1, out)))
    return Cast(x.dtype)(scale) * CONJ(x)


def _erf_vjp(grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return grad * (2 / math.sqrt(math.pi)) * EXP(-x * x)


def _exponent_vjp(grad: Tensor, out: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """As in TensorFlow, it is 0 where the base has no logarithm."""
    has_logarithm = x != 0 if x.dtype.kind == "c" else x > 0
    return grad * out * LOG(SELECT(has_logarithm, x, constant(1, x)))


def _passed(grad: Tensor, *_: Tensor) -> Tensor:
    return grad


def _negated(grad: Tensor, *_: Tensor) -> Tensor:
    return -grad


def _smooth(
    label: str, function: Callable[..., Any], vjp: Callable[..., Tensor], kinds: str = "fc"
) -> Elementwise:
    """Define a function of one float. `vjp` takes the gradient g, the result y and the operand."""
    return Elementwise(label, function, kinds, vjps=(vjp,))


def _choice(first_wins: Callable[[Tensor, Tensor], Tensor]) -> tuple[Callable[..., Tensor], ...]:
    """Return the gradients of picking one of two operands."""
    return (
        lambda g, z, x, y: masked(first_wins(x, y), g),
        lambda g, z, x, y: masked(~first_wins(x, y), g),
    )


NEGATIVE = Elementwise("negative", np.negative, "iufc", operator.neg, vjps=(_negated,))
ABS = Elementwise(
    "abs", np.abs, "iufc", lambda x: dims.maximum(x, -x), dtypes.real_part, vjps=(_abs_vjp,)
)
FLOOR = Elementwise("floor", np.floor, "f")
CEIL = Elementwise("ceil", np.ceil, "f")
ROUND = Elementwise("round", np.rint, "f")
SQRT = _smooth("sqrt", np.sqrt, lambda g, y, x: 0.5 * g / y)
EXP = _smooth("exp", np.exp, lambda g, y, x: g * y)
EXPM1 = _smooth("expm1", np.expm1, lambda g, y, x: g * EXP(x))
LOG = _smooth("log", np.log, lambda g, y, x: g / x)
LOG1P = _smooth("log1p", np.log1p, lambda g, y, x: g / (1 + x))
SIN: Elementwise = _smooth("sin", np.sin, lambda g, y, x: g * COS(x))
COS: Elementwise = _smooth("cos", np.cos, lambda g, y, x: -g * SIN(x))
TAN = _smooth("tan", np.tan, lambda g, y, x: g * (1 + y * y))
ASIN = _smooth("asin", np.arcsin, lambda g, y, x: g / SQRT(1 - x * x))
ACOS = _smooth("acos", np.arccos, lambda g, y, x: -g / SQRT(1 - x * x))
ATAN = _smooth("atan", np.arctan, lambda g, y, x: g / (1 + x * x))
SINH: Elementwise = _smooth("sinh", np.sinh, lambda g, y, x: g * COSH(x))
COSH: Elementwise = _smooth("cosh", np.cosh, lambda g, y, x: g * SINH(x))
TANH = _smooth("tanh", np.tanh, lambda g, y, x: g * (1 - y * y))
ASINH = _smooth("asinh", np.arcsinh, lambda g, y, x: g / COSH(y))
ACOSH = _smooth("acosh", np.arccosh, lambda g, y, x: g / SINH(y))
ATANH = _smooth("atanh", np.arctanh, lambda g, y, x: g / (1 - x * x))
SIGMOID = _smooth("sigmoid", lambda x: 1 / (1 + np.exp(-x)), lambda g, y, x: g * y * (1 - y))
ERF = _smooth("erf", special.erf, _erf_vjp, "f")
ERFC = _smooth("erfc", special.erfc, lambda g, y, x: -_erf_vjp(g, y, x), "f")
INVERT = Elementwise("invert", np.invert, "biu")
REAL: Elementwise = Elementwise(
    "real", np.real, "c", result=dtypes.real_part, vjps=(lambda g, y, x: Cast(x.dtype)(g),)
)
IMAG: Elementwise = Elementwise(
    "imag",
    np.imag,
    "c",
    result=dtypes.real_part,
    vjps=(lambda g, y, x: COMPLEX(constant(0, g), -g),),
)
CONJ: Elementwise = Elementwise("conj", np.conj, "c", vjps=(lambda g, y, x: CONJ(g),))

ADD = Elementwise("add", np.add, "iufcO", operator.add, vjps=(_passed, _passed))
SUBTRACT = Elementwise("subtract", np.subtract, "iufc", operator.sub, vjps=(_passed, _negated))
MULTIPLY = Elementwise(
    "multiply",
    np.multiply,
    "iufc",
    operator.mul,
    vjps=(lambda g, z, x, y: g * y, lambda g, z, x, y: g * x),
)
# Integer quotients and remainders are 0 where the divisor is; `operations` checks for that first.
# Integers truncate.
DIVIDE = Elementwise(
    "divide",
    _divide,
    "iufc",
    _dims_divide,
    vjps=(lambda g, z, x, y: g / y, lambda g, z, x, y: -(g / y) * z),
)
# Has the dividend's sign.
FMOD = Elementwise(
    "fmod", np.fmod, "iuf", vjps=(_passed, lambda g, z, x, y: g * ROUND((z - x) / y))
)
FLOOR_DIVIDE = Elementwise(
    "floor_divide", np.floor_divide, "iu", _if_positive_divisor(operator.floordiv)
)
REMAINDER = Elementwise("remainder", np.remainder, "iu", _if_positive_divisor(operator.mod))
# A negative integer exponent counts as 0.
POW: Elementwise = Elementwise(
    "pow", _power, "iufc", vjps=(lambda g, z, x, y: g * y * POW(x, y - 1), _exponent_vjp)
)
ATAN2 = Elementwise(
    "atan2",
    np.arctan2,
    "f",
    vjps=(lambda g, z, y, x: g * x / (x * x + y * y), lambda g, z, y, x: -g * y / (x * x + y * y)),
)
# These two pass NaN on. As in TensorFlow, at a tie the first operand takes all the gradient.
MAXIMUM = Elementwise("maximum", np.maximum, "iuf", dims.maximum, vjps=_choice(operator.ge))
MINIMUM = Elementwise("minimum", np.minimum, "iuf", dims.minimum, vjps=_choice(operator.le))
AND = Elementwise("and", np.bitwise_and, "biu")
OR = Elementwise("or", np.bitwise_or, "biu")
XOR = Elementwise("xor", np.bitwise_xor, "biu")
# As in TensorFlow, the count is clamped to the type's width less one.
SHIFT_LEFT = Elementwise("shift_left", lambda x, y: x << _shift_count(y), "iu")
SHIFT_RIGHT = Elementwise("shift_right", lambda x, y: x >> _shift_count(y), "iu")
COMPLEX: Elementwise = Elementwise(
    "complex",
    _complex,
    "f",
    result=_complex_of,
    vjps=(lambda g, *_: REAL(g), lambda g, *_: -IMAG(g)),
)
EQUAL = Elementwise("equal", equality.equal, "biufcO", _dims_equal, _to_bool)
NOT_EQUAL = Elementwise("not_equal", equality.not_equal, "biufcO", _dims_not_equal, _to_bool)
LESS = Elementwise("less", np.less, "iuf", _dims_less, _to_bool)
LESS_EQUAL = Elementwise("less_equal", np.less_equal, "iuf", _dims_less_equal, _to_bool)

# Its first operand is a bool, whatever the type of the others.
SELECT: Elementwise = Elementwise(
    "select",
    np.where,
    "biufcO",
    lambda chosen, x, y: x if chosen else y,
    vjps=(
        lambda *_: None,
        lambda g, z, chosen, *_: masked(chosen, g),
        lambda g, z, chosen, *_: masked(~chosen, g),
    ),
)

"""Arithmetic, comparisons, logic and selection on each element."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.trace import context
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.graph.registry import lowers

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": ops.abs,
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "Ceil": ops.ceil,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Erf": ops.erf,
    "Erfc": ops.erfc,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": ops.floor,
    "Invert": ops.invert,
    "IsNan": ops.isnan,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "LogicalNot": ops.invert,
    "Neg": ops.negative,
    "Sigmoid": ops.sigmoid,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Sqrt": ops.sqrt,
    "Square": ops.square,
    "Tan": ops.tan,
    "Tanh": ops.tanh,
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": ops.add,
    "AddV2": ops.add,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Div": ops.truncate_divide,
    "FloorDiv": ops.floor_divide,
    "FloorMod": ops.remainder,
    "Greater": lambda x, y: x > y,
    "GreaterEqual": lambda x, y: x >= y,
    "LeftShift": ops.bitwise_left_shift,
    "Less": ops.less,
    "LessEqual": ops.less_equal,
    "LogicalAnd": ops.bitwise_and,
    "LogicalOr": ops.bitwise_or,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "Mod": ops.fmod,
    "Mul": ops.multiply,
    "RealDiv": ops.truncate_divide,
    "RightShift": ops.bitwise_right_shift,
    "Sub": ops.subtract,
    "TruncateMod": ops.fmod,
}


def _register_unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @lowers(name)
    def unary(x: Tensor) -> Tensor:
        return function(x)


def _register_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @lowers(name)
    def binary(x: Tensor, y: Tensor) -> Tensor:
        return function(x, y)


for _name, _unary in _UNARY.items():
    _register_unary(_name, _unary)
for _name, _binary in _BINARY.items():
    _register_binary(_name, _binary)


def rounds_once(lowering: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make a formula of several steps work in float32 where its operands are 16-bit floats."""

    @functools.wraps(lowering)
    def widened(*operands: Tensor, **attributes: Any) -> Tensor:
        tensors = ops.same_type(lowering.__name__, *operands)
        return ops.astype(lowering(*map(ops.widened, tensors), **attributes), tensors[0].dtype)

    return widened


def conjugate(x: Tensor) -> Tensor:
    """Return the complex conjugate, which for a real tensor is itself."""
    return ops.conj(x) if x.dtype.kind == "c" else x


def same_shape(*operands: Tensor) -> list[Tensor]:
    """Require that the operands of an op that does not broadcast have one shape."""
    shapes = tuple(x.type.shape for x in operands)
    message = "The operands must have one shape, but they have {}.", shapes
    shape = ops.common_shape(shapes, *message)
    return [ops.conform(x, shape, *message) for x in operands]


@lowers("Round", "Rint")
def round_to_even(x: Tensor) -> Tensor:
    return x if x.dtype.kind in "iu" else ops.round(x)


@lowers("Reciprocal", "Inv")
def reciprocal(x: Tensor) -> Tensor:
    return ops.truncate_divide(1, x)


@lowers("Rsqrt")
@rounds_once
def rsqrt(x: Tensor) -> Tensor:
    return 1 / ops.sqrt(x)


@lowers("Sign")
def sign(x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return div_no_nan(x, ops.astype(abs(x), x.dtype))
    if x.dtype.kind in "iu":
        return ops.clip(x, -1 if x.dtype.kind == "i" else 0, 1)
    return ops.where(x > 0, 1, ops.where(x < 0, -1, abs(x)))


@lowers("IsInf")
def is_inf(x: Tensor) -> Tensor:
    return abs(x) == np.inf


@lowers("IsFinite")
def is_finite(x: Tensor) -> Tensor:
    return abs(x) < np.inf


@lowers("PopulationCount")
def population_count(x: Tensor) -> Tensor:
    ops.expect_kind("PopulationCount", x, "iu")
    bits = ops.astype(ops.bitcast(x, np.dtype(f"u{x.dtype.itemsize}")), dtypes.uint64)
    # Each step adds neighbouring fields into one of twice the width.
    for width in (1, 2, 4, 8, 16, 32):
        low_halves = np.uint64((2**64 - 1) // (2**width + 1))
        bits = (bits & low_halves) + (ops.bitwise_right_shift(bits, width) & low_halves)
    return ops.astype(bits, dtypes.uint8)


@lowers("Atan2")
def atan2(y: Tensor, x: Tensor) -> Tensor:
    return ops.atan2(y, x)


@lowers("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    return ops.pow(x, y)


@lowers("TruncateDiv")
def truncate_div(x: Tensor, y: Tensor) -> Tensor:
    quotient = ops.truncate_divide(x, y)
    if dtypes.kind(x.dtype) != "f":
        return quotient
    return ops.where(quotient < 0, ops.ceil(quotient), ops.floor(quotient))


@lowers("SquaredDifference")
def squared_difference(x: Tensor, y: Tensor) -> Tensor:
    difference = x - y
    return conjugate(difference) * difference


def _one_where(is_unused: Tensor, x: Tensor) -> Tensor:
    """Keep an operand away from a pole, which would make the gradient of an unused result NaN."""
    is_differentiated = context.trace is not None and context.trace.is_differentiated
    return ops.where(is_unused, 1, x) if is_differentiated else x


@lowers("DivNoNan")
def div_no_nan(x: Tensor, y: Tensor) -> Tensor:
    return ops.where(y == 0, 0, x / _one_where(y == 0, y))


@lowers("MulNoNan")
def mul_no_nan(x: Tensor, y: Tensor) -> Tensor:
    def backward(grad: Tensor) -> list[Tensor]:
        return [ops.where(y == 0, 0, grad * y), ops.where(grad == 0, 0, x * grad)]

    return ops.with_gradients([ops.where(y == 0, 0, x * y)], [x, y], backward)[0]


@lowers("Xdivy")
def xdivy(x: Tensor, y: Tensor) -> Tensor:
    return ops.where(x == 0, 0, x / _one_where(x == 0, y))


@lowers("Xlogy")
def xlogy(x: Tensor, y: Tensor) -> Tensor:
    return ops.where(x == 0, 0, x * ops.log(_one_where(x == 0, y)))


@lowers("Xlog1py")
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return ops.where(x == 0, 0, x * ops.log1p(_one_where(x == 0, y)))


@lowers("Equal")
def equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
    return x == y if incompatible_shape_error or _may_broadcast(x, y) else ops.asarray(False)


@lowers("NotEqual")
def not_equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
    return x != y if incompatible_shape_error or _may_broadcast(x, y) else ops.asarray(True)


def _may_broadcast(x: Tensor, y: Tensor) -> bool:
    """Sizes that clash only in the run are an error there, since a rank cannot depend on them."""
    try:
        ops.broadcast_shapes(x.type.shape, y.type.shape)
    except ShapeError:
        return False
    return True


@lowers("ApproximateEqual")
def approximate_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    distance = abs(ops.subtract(*same_shape(x, y)))
    return distance <= ops.asarray(tolerance, dtype=distance.dtype)


@lowers("AddN", "AccumulateNV2")
def add_n(inputs: list[Tensor]) -> Tensor:
    if not inputs:
        raise OpweaveError("There is nothing to add.")
    return functools.reduce(ops.add, same_shape(*inputs))


@lowers("ClipByValue")
def clip_by_value(t: Tensor, clip_value_min: Tensor, clip_value_max: Tensor) -> Tensor:
    message = "A limit of the shape {} is neither a scalar nor of the shape {}."
    low, high = (
        ops.conform(limit, t.type.shape, message, limit.type.shape, t.type.shape)
        if limit.ndim
        else limit
        for limit in (clip_value_min, clip_value_max)
    )
    return ops.maximum(ops.minimum(t, high), low)


@lowers("Select")
def select(condition: Tensor, t: Tensor, e: Tensor) -> Tensor:
    """The condition is a scalar, has an element for each row, or has the shape of the others."""
    t, e = same_shape(t, e)
    if condition.ndim:
        shape = t.type.shape[:1] if condition.ndim == 1 else t.type.shape
        message = "A condition of the shape {} cannot select from the shape {}."
        condition = ops.conform(condition, shape, message, condition.type.shape, t.type.shape)
        condition = ops.reshape(condition, shape + (1,) * (t.ndim - len(shape)))
    return ops.where(condition, t, e)


@lowers("SelectV2")
def select_v2(condition: Tensor, t: Tensor, e: Tensor) -> Tensor:
    return ops.where(condition, t, e)


@lowers("CheckNumerics", "CheckNumericsV2")
def check_numerics(tensor: Tensor, *, message: str) -> Tensor:
    ops.check(is_finite(tensor), ops.literal(message) + ": the tensor holds {}.", tensor)
    return tensor

"""Ops on each element alone. Where StableHLO leaves a result open, it is XLA's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.dtypes import DType
from opweave.formats.stablehlo import Type
from opweave.frontends.hlo.registry import lowers, tensorflow_op
from opweave.primitives import elementwise as p

_DIRECT: dict[str, Callable[..., Tensor]] = {
    "abs": ops.abs,
    "and": ops.bitwise_and,
    "atan2": ops.atan2,
    "ceil": ops.ceil,
    "clamp": lambda low, x, high: ops.clip(x, low, high),
    "complex": ops.complex,
    "cosine": ops.cos,
    "exponential": ops.exp,
    "exponential_minus_one": ops.expm1,
    "floor": ops.floor,
    "imag": lambda x: (
        tensorflow_op("Imag", x) if x.dtype.kind == "c" else ops.zeros((), dtype=x.dtype)
    ),
    "is_finite": lambda x: ops.less(ops.abs(x), np.inf),
    "log": ops.log,
    "log_plus_one": ops.log1p,
    "logistic": ops.sigmoid,
    "negate": ops.negative,
    "not": ops.invert,
    "or": ops.bitwise_or,
    "real": lambda x: ops.real(x) if x.dtype.kind == "c" else x,
    "round_nearest_even": ops.round,
    "select": ops.where,
    "sine": ops.sin,
    "sqrt": ops.sqrt,
    "subtract": ops.subtract,
    "tan": ops.tan,
    "tanh": ops.tanh,
    "xor": ops.bitwise_xor,
}
for _name, _function in _DIRECT.items():
    lowers(_name, elementwise=True)(_function)


def _like_tensorflow(name: str) -> Callable[..., Tensor]:
    return lambda *operands: tensorflow_op(name, *operands)


lowers("rsqrt", elementwise=True)(_like_tensorflow("Rsqrt"))
# JAX keeps these whole: as composites or custom calls, and in old modules as ops of CHLO.
for _name in (
    "Acos",
    "Acosh",
    "Asin",
    "Asinh",
    "Atan",
    "Atanh",
    "Cosh",
    "Sinh",
    "Tan",
    "Erf",
    "Erfc",
):
    _names = f"chlo.{_name.lower()}", f"@mhlo.{_name.lower()}"
    lowers(*_names, elementwise=True)(_like_tensorflow(_name))


@lowers("add", elementwise=True)
def add(x: Tensor, y: Tensor) -> Tensor:
    return (ops.bitwise_or if x.dtype == dtypes.bool_ else ops.add)(x, y)


@lowers("multiply", elementwise=True)
def multiply(x: Tensor, y: Tensor) -> Tensor:
    return (ops.bitwise_and if x.dtype == dtypes.bool_ else ops.multiply)(x, y)


@lowers("minimum", elementwise=True)
def minimum(x: Tensor, y: Tensor) -> Tensor:
    return (ops.bitwise_and if x.dtype == dtypes.bool_ else ops.minimum)(x, y)


@lowers("maximum", elementwise=True)
def maximum(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == dtypes.bool_:
        return ops.bitwise_or(x, y)
    # A rectifier, whose gradient at 0 is 0 in JAX as in TensorFlow.
    is_relu = dtypes.kind(x.dtype) == "f" and not y.ndim and is_concrete(y) and y.numpy() == 0
    return ops.relu(x) if is_relu else ops.maximum(x, y)


@lowers("divide", elementwise=True)
def divide(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind not in "iu":
        return ops.divide(x, y)
    return _unless_zero(y, p.DIVIDE(*ops.align([x, y])), ops.invert(ops.zeros((), dtype=x.dtype)))


@lowers("remainder", elementwise=True)
def remainder(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind not in "iu":
        return ops.fmod(x, y)
    return _unless_zero(y, p.FMOD(*ops.align([x, y])), x)


def _unless_zero(divisor: Tensor, result: Tensor, otherwise: Tensor) -> Tensor:
    if is_concrete(divisor) and divisor.numpy().all():
        return result
    return ops.where(ops.equal(divisor, 0), otherwise, result)


@lowers("power", elementwise=True)
def power(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind != "i":
        return ops.pow(x, y)
    vanishes = ops.less(y, 0) & ops.not_equal(ops.abs(x), 1)
    return ops.where(vanishes, 0, p.POW(*ops.align([x, ops.where(ops.less(y, 0), y & 1, y)])))


@lowers("sign", elementwise=True)
def sign(x: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return tensorflow_op("Sign", x)
    below = ops.where(ops.less(x, 0), -1, ops.stop_gradient(x)) if x.dtype.kind != "u" else x
    return ops.where(ops.less(0, x), 1, below)


@lowers("cbrt", elementwise=True)
def cbrt(x: Tensor) -> Tensor:
    root = ops.astype(ops.pow(ops.astype(ops.abs(x), dtypes.float64), 1 / 3), x.dtype)
    return sign(x) * root


@lowers("round_nearest_afz", elementwise=True)
def round_away(x: Tensor) -> Tensor:
    nearest = ops.round(x)
    return ops.where(
        ops.equal(ops.abs(x - nearest), 0.5), ops.stop_gradient(x + 0.5 * sign(x)), nearest
    )


@lowers("convert", elementwise=True)
def convert(x: Tensor, *, out: Type) -> Tensor:
    dtype: Any = out.dtype
    if dtypes.kind(x.dtype) != "f" or dtype.kind not in "iu":
        return ops.astype(x, dtype)
    # Floats saturate, and NaN is 0.
    x, (low, high) = ops.widened(x), dtypes.extremes(dtype)
    is_high = ops.less_equal(float(high + 1), x)
    inside = ops.where(is_high | ops.isnan(x), 0.0, ops.maximum(x, float(low)))
    return ops.where(is_high, high, ops.astype(inside, dtype))


@lowers("bitcast_convert")
def bitcast_convert(x: Tensor, *, out: Type) -> Tensor:
    return tensorflow_op("Bitcast", x, type=out.dtype)


@lowers("compare", elementwise=True)
def compare(x: Tensor, y: Tensor, *, comparison_direction: str, compare_type: str = "") -> Tensor:
    if compare_type == "TOTALORDER" and dtypes.kind(x.dtype) == "f":
        x, y = _in_total_order(x), _in_total_order(y)
    elif x.dtype == dtypes.bool_:
        x, y = ops.astype(x, dtypes.uint8), ops.astype(y, dtypes.uint8)
    if comparison_direction in ("GT", "GE"):
        x, y = y, x
    tests = {"EQ": ops.equal, "NE": ops.not_equal, "LT": ops.less, "GT": ops.less}
    return tests.get(comparison_direction, ops.less_equal)(x, y)


def _in_total_order(x: Tensor) -> Tensor:
    """Return integers that compare as the floats do, with -0 below 0 and NaN at the ends."""
    bits = ops.bitcast(x, _integers("i", x.dtype))
    return ops.where(ops.less(bits, 0), bits ^ dtypes.extremes(bits.dtype)[1], bits)


def _integers(kind: str, like: DType) -> DType:
    return np.dtype(f"{kind}{like.itemsize}")


def _unsigned(x: Tensor) -> Tensor:
    return ops.bitcast(x, _integers("u", x.dtype))


def _zero_past_width(shifted: Tensor, count: Tensor) -> Tensor:
    return ops.where(ops.less(_unsigned(count), 8 * count.dtype.itemsize), shifted, 0)


@lowers("shift_left", elementwise=True)
def shift_left(x: Tensor, count: Tensor) -> Tensor:
    return _zero_past_width(ops.bitwise_left_shift(x, count), count)


@lowers("shift_right_logical", elementwise=True)
def shift_right_logical(x: Tensor, count: Tensor) -> Tensor:
    shifted = ops.bitwise_right_shift(_unsigned(x), _unsigned(count))
    return _zero_past_width(ops.bitcast(shifted, x.dtype), count)


@lowers("shift_right_arithmetic", elementwise=True)
def shift_right_arithmetic(x: Tensor, count: Tensor) -> Tensor:
    signed = _integers("i", x.dtype)
    count = ops.bitcast(ops.minimum(_unsigned(count), 8 * x.dtype.itemsize - 1), signed)
    return ops.bitcast(ops.bitwise_right_shift(ops.bitcast(x, signed), count), x.dtype)


@lowers("popcnt", elementwise=True)
def popcnt(x: Tensor) -> Tensor:
    return ops.astype(tensorflow_op("PopulationCount", x), x.dtype)


@lowers("count_leading_zeros", elementwise=True)
def count_leading_zeros(x: Tensor) -> Tensor:
    filled, step = _unsigned(x), 1
    while step < 8 * x.dtype.itemsize:
        filled, step = filled | ops.bitwise_right_shift(filled, step), 2 * step
    return ops.astype(popcnt(ops.invert(filled)), x.dtype)


@lowers("reduce_precision", elementwise=True)
def reduce_precision(x: Tensor, *, exponent_bits: int, mantissa_bits: int) -> Tensor:
    """Round to even. What is too small for the narrower exponent becomes 0."""
    info, result = dtypes.finfo(x.dtype), x
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = _unsigned(x)
        bits += (ops.bitwise_right_shift(bits, dropped) & 1) + ((1 << dropped - 1) - 1)
        bits = ops.bitwise_left_shift(ops.bitwise_right_shift(bits, dropped), dropped)
        result = ops.where(ops.isnan(x), x, ops.bitcast(bits, x.dtype))
    if exponent_bits < info.nexp:
        limit, size = 1 << exponent_bits - 1, ops.abs(result)
        result = ops.where(ops.less(size, 2.0 ** (2 - limit)), result * 0, result)
        result = ops.where(ops.less_equal(2.0**limit, size), result * np.inf, result)
    return ops.with_gradient(result, x, lambda grad: grad)

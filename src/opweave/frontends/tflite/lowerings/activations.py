"""Functions of one element. Quantised ones other than ramps are looked up in a table."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.frontends.tflite.fixed_functions import inverse_sqrt, varying_shift
from opweave.frontends.tflite.fixed_point import Multiplier, high_multiply, round_array, shift_left
from opweave.frontends.tflite.quantized import (
    RANGES,
    activate,
    centred,
    ratio,
    real_table,
    requantize,
    saturate,
    tabulate,
)
from opweave.frontends.tflite.registry import Operand, lowers, tensorflow_op
from opweave.primitives import special

_OnArrays = Callable[[Array], Array]


def _rounded_once(function: Any) -> _OnArrays:
    """NumPy's float32 functions vary with the CPU. C's are nearly always correctly rounded."""
    return lambda x: function(np.asarray(x, np.float64)).astype(np.float32)


_exp, _log, _tanh, _erfc = map(_rounded_once, (np.exp, np.log, np.tanh, special.erfc))


def _ramp(activation: str, x: Operand, *, out: Operand) -> Tensor:
    if not x.is_quantized:
        return activate(x.tensor, activation)
    return requantize(centred(x), ratio(out, x), out, activation)


for _name in RANGES.keys() - {"NONE"}:
    lowers(_name)(functools.partial(_ramp, _name))


@lowers("LEAKY_RELU")
def leaky_relu(x: Operand, *, out: Operand, alpha: float) -> Tensor:
    if not x.is_quantized:
        return ops.where(x.tensor > 0, x.tensor, x.tensor * float(alpha))
    steps = centred(x)
    negative = requantize(steps, float(x.scale) * alpha / float(out.scale), out)
    return ops.where(steps >= 0, requantize(steps, ratio(out, x), out), negative)


@lowers("ABS")
def absolute(x: Operand, *, out: Operand) -> Tensor:
    if not x.is_quantized:
        return abs(x.tensor)
    return requantize(abs(centred(x)), ratio(out, x), out)


def _looked_up(name: str, function: _OnArrays, x: Operand, *, out: Operand) -> Tensor:
    return real_table(function, x, out) if x.is_quantized else tensorflow_op(name, x)


_TABLES: dict[str, _OnArrays] = {
    "EXP": _exp,
    "SIN": _rounded_once(np.sin),
    "COS": _rounded_once(np.cos),
    "ELU": _rounded_once(lambda x: np.where(x < 0, np.expm1(x), x)),
}
for _name, _function in _TABLES.items():
    lowers(_name)(functools.partial(_looked_up, _name.title(), _function))


@lowers("LOG")
def log(x: Operand, *, out: Operand) -> Tensor:
    if not x.is_quantized:
        return ops.log(x.tensor)
    least = out.scale * np.float32(out.limits[0] - out.zero_point)
    return real_table(lambda real: np.where(real > 0, _log(real), least), x, out)


@lowers("SQRT")
def sqrt(x: Operand, *, out: Operand) -> Tensor:
    if not x.is_quantized:
        return ops.sqrt(x.tensor)

    def table(stored: Array) -> Array:
        real = x.scale * np.maximum(stored - x.zero_point, 0).astype(np.float32)
        steps = np.trunc(np.sqrt(real) / out.scale) + out.zero_point
        return np.clip(steps, *out.limits).astype(out.dtype)

    return tabulate(x, table)


@lowers("RSQRT")
def rsqrt(x: Operand, *, out: Operand) -> Tensor:
    if not x.is_quantized:
        return tensorflow_op("Rsqrt", x)
    if x.dtype == dtypes.int16:
        most = out.scale * np.float32(32767 - out.zero_point)
        return real_table(lambda real: np.where(real > 0, 1 / np.sqrt(real), most), x, out)

    def table(stored: Array) -> Tensor:
        steps = ops.asarray(stored - x.zero_point)
        mantissa, count = inverse_sqrt(steps)
        one = shift_left(ops.asarray(1, dtype=dtypes.int32), ops.maximum(20 - count, 0))
        root = varying_shift(high_multiply(one, mantissa), ops.maximum(count - 20, 0))
        factor, exponent = Multiplier.of(1 / (math.sqrt(x.scale) * float(out.scale)))
        result = requantize(root, Multiplier(factor, exponent - 20), out)
        return ops.where(steps > 0, result, out.limits[1])

    return tabulate(x, table)


def _gelu(x: Any, approximate: bool, tanh: Any, erfc: Any) -> Any:
    if approximate:
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * erfc(x * -math.sqrt(0.5))


@lowers("GELU")
def gelu(x: Operand, *, out: Operand, approximate: bool) -> Tensor:
    if not x.is_quantized:
        return ops.gelu(x.tensor, approximate=approximate)
    return real_table(lambda real: _gelu(real, approximate, _tanh, _erfc), x, out)


@lowers("LOGISTIC")
def logistic(x: Operand, *, out: Operand) -> Tensor:
    if not x.is_quantized:
        return ops.sigmoid(x.tensor)
    if x.dtype == dtypes.int16:
        return tabulate(x, lambda stored: logistic_16(_table_steps(stored, x.scale, (0,))))
    return real_table(lambda real: 1 / (1 + _exp(-real)), x, out)


@lowers("TANH")
def tanh(x: Operand, *, out: Operand) -> Tensor:
    if not x.is_quantized:
        return ops.tanh(x.tensor)
    if x.dtype == dtypes.int16:
        return tabulate(x, lambda stored: tanh_16(_table_steps(stored, x.scale, (0, 1))))
    return real_table(_tanh, x, out)


def _table_steps(stored: Array, scale: np.float32, exact_shifts: tuple[int, ...]) -> Array:
    """Rescale int16 values to units of 1 / (3 * 4096)."""
    shift = np.log2(scale) + 12
    if abs(shift - np.round(shift)) < 1e-3 and np.round(shift) in exact_shifts:
        return stored * (3 << int(np.round(shift)))
    multiplier, count = float(scale) * 3 * 4096, 0
    while multiplier <= 32767 / 2 and count <= 30:
        multiplier, count = multiplier * 2, count + 1
    return (stored * int(multiplier) + ((1 << count) >> 1)) >> count


def _sigmoid_between_knots(steps: Array, bits: int) -> tuple[Array, Array]:
    """Interpolate the logistic function of `abs(steps)`, and tell where it is past the table."""
    start, midway, end = (65536 / (1 + np.exp(-(np.arange(255) + at) / 24)) for at in (0, 0.5, 1))
    # Each knot is moved by half of the error midway to the next.
    knots = np.append(round_array(start + (midway - (start + end) / 2) / 2), 65535).astype(int)
    segment, offset = np.divmod(np.abs(steps), 1 << bits)
    inside = np.minimum(segment, 254)
    return (knots[inside] << bits) + offset * np.diff(knots)[inside], segment >= 255


def logistic_16(steps: Array) -> Array:
    value, is_past = _sigmoid_between_knots(steps, 9)
    value = np.where(is_past, 0x7FFF << 10, value)
    return (np.where(steps >= 0, value + 512, (1 << 25) - value + 511) >> 10).astype(np.int16)


def tanh_16(steps: Array) -> Array:
    value, is_past = _sigmoid_between_knots(steps, 8)
    value = np.where(is_past, 0xFFFF << 8, value) - (1 << 23)
    return (np.where(steps >= 0, value + 128, 127 - value) >> 8).astype(np.int16)


@lowers("HARD_SWISH")
def hard_swish(x: Operand, *, out: Operand) -> Tensor:
    if not x.is_quantized:
        return x.tensor * ops.clip(x.tensor + 3, 0, 6) * (1 / 6)

    def short(real: np.float32) -> tuple[int, int]:
        mantissa, exponent = map(int, Multiplier.of(real))
        return min((mantissa + (1 << 15)) >> 16, 32767), exponent

    def shifted(value: Array, count: int) -> Array:
        scaled = round_array(value * 2.0**count)
        return np.clip(scaled, -32768, 32767).astype(np.int64)

    def table(stored: Array) -> Tensor:
        """The kernel works in 16-bit fixed point throughout."""
        fine, fine_scale = (stored - x.zero_point) * 128, x.scale / 128
        mantissa, exponent = short(fine_scale / np.float32(3 / 32768))
        ramp = (shifted(fine, max(exponent - 1, 0)) * mantissa + (1 << 14)) >> 15
        ramp = (shifted(ramp, min(exponent, 1)) + (1 << 15)) >> 1
        mantissa, exponent = short(fine_scale / out.scale)
        product = np.trunc(ramp * ((fine * mantissa + (1 << 14)) >> 15) / 2**15)
        return saturate(ops.asarray(shifted(product, exponent) + out.zero_point), out)

    return tabulate(x, table)

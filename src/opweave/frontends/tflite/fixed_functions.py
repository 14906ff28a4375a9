"""Functions in fixed point, to the bit as LiteRT's kernels approximate them.

Qm is a number with a sign, m integer bits, and the rest fractional. It has 32 bits, or where a
function takes a `width`, that many; either way it is held in an int32.
"""

import math
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.tflite.fixed_point import (
    INT32_MAX,
    high_multiply,
    leading_zeros,
    rounding_shift,
    saturating_shift,
    shift_left,
    shift_right,
)


def _fixed(value: float, integer_bits: int = 0, width: int = 32) -> int:
    return min(round(value * 2 ** (width - 1 - integer_bits)), 2 ** (width - 1) - 1)


def _half_sum(x: Tensor, constant: int) -> Tensor:
    """Halve a sum that is not negative, rounding up."""
    return ops.astype(shift_right(ops.astype(x, dtypes.int64) + (constant + 1), 1), dtypes.int32)


def exp_of_negative(x: Tensor, integer_bits: int = 5, width: int = 32) -> Tensor:
    """From values that are not positive to Q0."""

    def times(a: Tensor, b: Any) -> Tensor:
        return high_multiply(a, _fixed(b, 0, width) if isinstance(b, float) else b, width)

    one, quarter = _fixed(1, 0, width), 1 << (width - 3 - integer_bits)
    fraction = (x & (quarter - 1)) - quarter
    # Four terms of Taylor's series around -1/8.
    t = shift_left(fraction, integer_bits) + _fixed(1 / 8, 0, width)
    square = times(t, t)
    higher = rounding_shift(times(square, square), 2) + times(square, t)
    series = t + rounding_shift(times(higher, 1 / 3) + square, 1)
    centre = math.exp(-1 / 8)
    result = ops.minimum(times(series, centre) + _fixed(centre, 0, width), one)
    quarters = fraction - x
    for bit in range(min(integer_bits + 2, 7)):
        scaled = times(result, math.exp(-(2**bit) / 4))
        result = ops.where(quarters & (quarter << bit) != 0, scaled, result)
    if integer_bits > 5:
        result = ops.where(x < -128 * quarter, 0, result)
    return ops.where(x == 0, one, result)


def _two_over_one_plus(x: Tensor, width: int = 32) -> Tensor:
    """From Q0 to Q2, by Newton's method."""
    half = _half_sum(x, _fixed(1, 0, width))
    estimate = high_multiply(half, _fixed(-32 / 17, 2, width), width) + _fixed(48 / 17, 2, width)
    for _ in range(3):
        error = _fixed(1, 2, width) - high_multiply(half, estimate, width)
        estimate += saturating_shift(high_multiply(estimate, error, width), 2, width)
    return estimate


def reciprocal(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Q0 reciprocal of positive x scaled into [1, 2), and x's leading zeros."""
    zeros = leading_zeros(x)
    return saturating_shift(_two_over_one_plus(shift_left(x, zeros) & INT32_MAX), 1), zeros


def short_logistic(x: Tensor) -> Tensor:
    """From Q3 to Q0, in 16 bits."""
    upper = saturating_shift(_two_over_one_plus(exp_of_negative(-abs(x), 3, 16), 16), 1, 16)
    return ops.where(x == 0, 1 << 14, ops.where(x > 0, upper, 32767 - upper))


def short_tanh(x: Tensor, integer_bits: int) -> Tensor:
    """To Q0, in 16 bits."""
    ratio = _two_over_one_plus(exp_of_negative(-abs(x), integer_bits + 1, 16), 16)
    upper = saturating_shift(ratio - _fixed(1, 2, 16), 2, 16)
    return ops.where(x == 0, 0, ops.where(x > 0, upper, -upper))


def logarithm(x: Tensor) -> Tensor:
    """From Q12 values of at least 1 to Q5, by a rational function around 2**-0.25."""
    root_half, root = _fixed(2**-0.5), 2**0.25
    zeros, lower_zeros = leading_zeros(x), leading_zeros(high_multiply(x, root_half))
    raised = saturating_shift(high_multiply(shift_left(x, zeros - 1), root_half), 1)
    r = ops.minimum(raised, saturating_shift(x, lower_zeros - 1))
    quarters = ops.maximum(4 * (12 - zeros) + 1, 4 * (13 - lower_zeros) - 1)
    p, q = _half_sum(r, _fixed(1 / root)), 2 * (r - _fixed(1 / root))
    square = high_multiply(q, q)
    top = high_multiply(q, r) + high_multiply(high_multiply(q, square), _fixed(11 / 240 * root))
    factor = _fixed(2 / root - root) + q + high_multiply(square, _fixed(root / 20))
    bottom = high_multiply(p, factor) + high_multiply(q, _fixed(root / 4))
    inverse = saturating_shift(_two_over_one_plus(bottom), 1)
    whole = high_multiply(quarters * _fixed(1 / 4, 6), _fixed(math.log(2)))
    return saturating_shift(whole + high_multiply(rounding_shift(top, 6), inverse), 1)


def inverse_sqrt(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return `1 / sqrt(x)` of int32 values as a Q0 mantissa and a count of right shifts."""
    given, x = x, ops.maximum(x, 2)
    # Pairs of bits are shifted out or in until the value is from 2**27 to 2**29.
    pairs = shift_right(leading_zeros(x) - 3, 1)
    x = shift_right(shift_left(x, ops.maximum(2 * pairs, 0)), ops.maximum(-2 * pairs, 0))
    half = rounding_shift(shift_right(x, 1), 1)
    estimate = ops.full(x.type.shape, _fixed(1, 3), dtype=dtypes.int32)
    for _ in range(5):  # Newton's method.
        cube = saturating_shift(high_multiply(high_multiply(estimate, estimate), estimate), 6)
        step = high_multiply(estimate, _fixed(1.5, 3)) - high_multiply(half, cube)
        estimate = saturating_shift(step, 3)
    count = 11 - pairs
    mantissa = shift_left(high_multiply(estimate, _fixed(math.sqrt(0.5))), ops.maximum(-count, 0))
    return ops.where(given > 1, mantissa, INT32_MAX), ops.where(given > 1, ops.maximum(count, 0), 0)


def varying_shift(x: Tensor, count: Tensor) -> Tensor:
    """`rounding_shift` of any int32 values, by counts that depend on the data."""
    wide, count = ops.astype(x, dtypes.int64), ops.astype(count, dtypes.int64)
    half = shift_right(shift_left(ops.asarray(1, dtype=dtypes.int64), count), 1)
    nudged = wide + half - ops.astype((wide < 0) & (count > 0), dtypes.int64)
    return ops.astype(shift_right(nudged, count), dtypes.int32)
